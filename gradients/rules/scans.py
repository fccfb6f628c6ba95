"""Running sums, products and extremes along one non-negative `axis`."""

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import ALL, register
from gradients.rules.arithmetic import cast, silence
from gradients.rules.shapes import concatenate
from gradients.rules.transcendental import lead

cumsum = Primitive("cumsum", np.add.accumulate)
cumprod = Primitive("cumprod", np.multiply.accumulate)
running_extreme = Primitive("running_extreme", lambda x, *, ufunc, axis: ufunc.accumulate(x, axis))
running_logaddexp = Primitive("running_logaddexp", np.logaddexp.accumulate)


def along(x: Array, axis: int, part: Array) -> Array:
    """`x` indexed by `part` on that axis."""
    return x[(*(slice(None),) * axis, part)]


def flipped(x: Array, axis: int) -> Array:
    return along(x, axis, slice(None, None, -1))


def delayed(x: Array, axis: int, first: float) -> Array:
    """`x` moved one place along the axis, with `first` in the place that falls free."""
    start = np.full(along(x, axis, slice(1)).shape, first, x.dtype)
    return concatenate(start, along(x, axis, slice(-1)), axis=axis)


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a * b, where a zero beats an infinity."""
    product = a * b
    product[(a == 0) | (b == 0)] = 0
    return product


def _solve_by_halving(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Two steps make one step of a recurrence half as long, whose solution is the odd entries."""
    y = np.array(b, np.result_type(a, b))
    if len(y) > 1:
        pairs = _times(a[1::2], a[:-1:2]), b[1::2] + _times(a[1::2], b[:-1:2])
        y[1::2] = _solve_by_halving(*pairs)
        y[2::2] += _times(a[2::2], y[1:-1:2])
    return y


@primitive("recurrence")
def recurrence(a: Array, b: Array, *, axis: int) -> Array:
    """y[0] = b[0], and y[i] = a[i] * y[i - 1] + b[i]. It never divides, so zeros are safe."""
    with np.errstate(all="ignore"):
        return _solve_by_halving(a.swapaxes(0, axis), b.swapaxes(0, axis)).swapaxes(0, axis)


def carried_back(a: Array, grad: Array, axis: int) -> Array:
    """The whole cotangent of each step of a scan, given each step's slope `a` by the one before."""
    steps = delayed(flipped(a, axis), axis, 0)
    return flipped(recurrence(steps, flipped(grad, axis), axis=axis), axis)


@register("recurrence", unused_inputs=(1,), holomorphic=True)
def recurrence_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    axis = op.attrs["axis"]
    total = carried_back(op.inputs[0], grad, axis)
    return None if 0 in op.skip_input_indices else total * delayed(op.outputs[0], axis, 0), total


def _summed_back(grad: Array, axis: int) -> Array:
    return flipped(cumsum(flipped(grad, axis), axis=axis), axis)


def scaled(slope: Array, grad: Array) -> Array:
    """slope * grad, where a result that goes unused sends nothing back, whatever its slope."""
    return silence(grad * slope, grad)


def in_range(by_factors: Array, by_division: Array) -> Array:
    """A product's gradient from the other factors, unless they overflow or underflow together."""
    is_lost = ~np.isfinite(by_factors) | (by_factors == 0)
    is_found = np.isfinite(by_division) & (by_division != 0)
    return np.where(is_lost & is_found, by_division, by_factors)


@register("cumsum", unused_inputs=ALL, unused_outputs=ALL)
def cumsum_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (_summed_back(grad, op.attrs["axis"]),)


@register("cumprod", holomorphic=True)
def cumprod_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    (x,), (out,), axis = op.inputs, op.outputs, op.attrs["axis"]
    by_factors = scaled(delayed(out, axis, 1), carried_back(x, grad, axis))
    return (in_range(by_factors, _summed_back(scaled(out, grad), axis) / x),)


@register("running_extreme")
def running_extreme_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """Each result is shared equally by the entries so far that equal it."""
    (x,), (out,), axis = op.inputs, op.outputs, op.attrs["axis"]
    real = np.finfo(grad.dtype).dtype
    holds, chosen = cast(out == delayed(out, axis, np.nan), real), x == out
    count = recurrence(holds, cast(chosen, real), axis=axis)
    return (np.where(chosen, carried_back(holds, grad / np.maximum(count, 1), axis), 0),)


@register("running_logaddexp")
def running_logaddexp_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    (x,), (out,), axis = op.inputs, op.outputs, op.attrs["axis"]
    # Each weight is a ratio to the sum so far. Dividing by their total shares out infinite ties.
    kept, weight = np.exp(lead(delayed(out, axis, -np.inf), out)), np.exp(lead(x, out))
    shares = scaled(1 / recurrence(kept, weight, axis=axis), grad)
    return (scaled(weight, carried_back(kept, shares, axis)),)
