"""Reductions. `axis` is always a sorted tuple of non-negative axes."""

from math import prod

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.regions import OPERAND, Scattered
from gradients.registry import register
from gradients.rules.arithmetic import cast
from gradients.rules.scans import cumprod, delayed, flipped, in_range, scaled
from gradients.rules.shapes import broadcast_to, reshape, transpose
from gradients.rules.transcendental import lead, over


@primitive("sum")
def reduce_sum(x: Array, *, axis: tuple[int, ...], keepdims: bool) -> Array:
    if type(x) is np.ndarray and axis == (x.ndim - 1,) and 0 < x.shape[-1] < 12:
        if x.size > 1000 * x.shape[-1] and x.dtype in (float, np.float32) and x.flags.c_contiguous:
            total = _sum_by_columns(x.reshape(-1, x.shape[-1]))
            return total.reshape(x.shape[:-1] + (1,) * keepdims)
    return np.add.reduce(x, axis=axis, keepdims=keepdims)


def _sum_by_columns(rows: np.ndarray) -> np.ndarray:
    """The sums of many short rows, in NumPy's order of additions but faster."""
    totals = np.zeros(len(rows), rows.dtype)
    step = 2**18 // rows.strides[0]  # a block stays in the cache
    for start in range(0, len(rows), step):
        total, c = totals[start : start + step], list(rows[start : start + step].T)
        if len(c) >= 8:
            c[:8] = [((c[0] + c[1]) + (c[2] + c[3])) + ((c[4] + c[5]) + (c[6] + c[7]))]
        for column in c:
            total += column
    return totals


reduce_max = Primitive("max", np.maximum.reduce)
reduce_min = Primitive("min", np.minimum.reduce)
reduce_prod = Primitive("prod", np.multiply.reduce)
reduce_fmax = Primitive("nanmax", np.fmax.reduce)
reduce_fmin = Primitive("nanmin", np.fmin.reduce)
reduce_hypot = Primitive("reduce_hypot", np.hypot.reduce)
reduce_logaddexp = Primitive("reduce_logaddexp", np.logaddexp.reduce)


def as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with those axes merged into a last one."""
    rest = tuple(axis for axis in range(x.ndim) if axis not in axes)
    shape = (*(x.shape[axis] for axis in rest), prod(x.shape[axis] for axis in axes))
    return reshape(transpose(x, axes=rest + axes), shape=shape)


def with_reduced_axes(value: Array, op: ForwardOperation) -> Array:
    """A value shaped like the result of `op`, made to broadcast against its input."""
    if op.attrs["keepdims"] or not value.ndim:
        return value
    axes = op.attrs["axis"]
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(op.inputs[0].shape))
    return reshape(value, shape=shape)


@register("sum", unused_inputs=(0,), unused_outputs=(0,))
def sum_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (broadcast_to(with_reduced_axes(grad, op), shape=getattr(op.inputs[0], "shape", ())),)


@register("max")
@register("min")
def extreme_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """Ties share equally. A NaN is the extreme, as it is in the value."""
    (x,), (extreme,) = op.inputs, op.outputs
    if type(x) is np.ndarray and type(extreme) is x.dtype.type and x.ndim and extreme == extreme:
        ties = np.nonzero(x == extreme)  # a few entries of a plain array need no whole cotangent
        return (Scattered(grad / len(ties[0]), (OPERAND,) * x.ndim, ties),)
    return _shared(op, grad, (x == with_reduced_axes(extreme, op)) | (x != x))


@register("nanmax")
@register("nanmin")
def extreme_number_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return _shared(op, grad, op.inputs[0] == with_reduced_axes(op.outputs[0], op))


def _shared(op: ForwardOperation, grad: Array, chosen: Array) -> tuple[Array]:
    count = reduce_sum(cast(chosen, grad.dtype), axis=op.attrs["axis"], keepdims=True)
    return (np.where(chosen, with_reduced_axes(grad, op) / count, 0),)


@register("prod", holomorphic=True)
def prod_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """The factors before each entry times those after it. Dividing would fail at a zero."""
    (x,), axes = op.inputs, op.attrs["axis"]
    rows = as_rows(x, axes)
    last = rows.ndim - 1
    before = cumprod(delayed(rows, last, 1), axis=last)
    after = flipped(cumprod(delayed(flipped(rows, last), last, 1), axis=last), last)
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    others = reshape(before * after, shape=tuple(x.shape[axis] for axis in order))
    others = transpose(others, axes=tuple(map(order.index, range(x.ndim))))
    others = in_range(others, with_reduced_axes(op.outputs[0], op) / x)
    return (scaled(others, with_reduced_axes(grad, op)),)


@register("reduce_hypot")
def reduce_hypot_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    slope = over(op.inputs[0], with_reduced_axes(op.outputs[0], op))
    return (scaled(slope, with_reduced_axes(grad, op)),)


@register("reduce_logaddexp")
def reduce_logaddexp_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """The weights add up to one already, unless several entries are infinite and tie."""
    weights = np.exp(lead(op.inputs[0], with_reduced_axes(op.outputs[0], op)))
    total = reduce_sum(weights, axis=op.attrs["axis"], keepdims=True)
    return (scaled(weights / total, with_reduced_axes(grad, op)),)
