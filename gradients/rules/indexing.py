"""Reading and writing parts of an array.

`setitem` and `add_at` are the only primitives that write: they change their first input in place
and return it. On the tape, the input is the old version of that array and the output the new one.
"""

from collections.abc import Sequence

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.regions import OPERAND, Cleared, Index, Scattered, Window, filled, has_order
from gradients.registry import ALL, register
from gradients.rules.shapes import copy


@primitive("getitem", aliases=True)
def getitem(x: Array, *arrays: Array, index: Index) -> Array:
    if not arrays:
        return x[index]
    if _takes_rows(x, index, arrays) and arrays[0].ndim == 1:
        return x.take(arrays[0], 0)
    return x[filled(index, arrays)]


@register("getitem", unused_inputs=(0,), unused_outputs=ALL)
def getitem_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    arrays = op.inputs[1:]
    return [Scattered(grad, op.attrs["index"], arrays), *[None] * len(arrays)]


@primitive("as_strided", aliases=True)
def as_strided(base: Array, *, window: Window) -> Array:
    return window.onto(base)


@register("as_strided", unused_inputs=ALL, unused_outputs=ALL)
def as_strided_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    window, base = op.attrs["window"], op.inputs[0]
    if not window.may_overlap:
        return (Scattered(grad, window=window),)
    step = window.dtype.itemsize
    grid = np.indices(window.shape, sparse=True)
    places = (window.offset + sum(i * stride for i, stride in zip(grid, window.strides))) // step
    flat = Window(0, (base.size * base.dtype.itemsize // step,), (step,), *window[3:])
    return (Scattered(grad, (OPERAND,), (places,), flat),)


@primitive("setitem")
def setitem(
    base: Array, value: Array, *arrays: Array, index: Index, window: Window | None
) -> Array:
    (base if window is None else window.onto(base))[filled(index, arrays)] = value
    return base


@primitive("add_at")
def add_at(base: Array, value: Array, *arrays: Array, index: Index, window: Window | None) -> Array:
    """Like `base[index] += value`, but a repeated index adds each time."""
    target = base if window is None else window.onto(base)
    if not arrays:
        target[index] += value
    elif all(np.result_type(array).kind == "b" for array in arrays):
        target[filled(index, arrays)] += value
    elif _takes_rows(target, index, arrays) and np.size(arrays[0]) >= len(target) > 0:
        _add_rows(target, arrays[0], value)
    else:
        add_repeatedly(target, filled(index, arrays), value)
    return base


def _takes_rows(x: Array, index: Index, arrays: Sequence[Array]) -> bool:
    """Whether `x[index]` picks whole rows by number, for which NumPy has faster calls."""
    if index != (OPERAND,) or not (type(x) is type(arrays[0]) is np.ndarray):
        return False
    return x.ndim > 1 and x.flags.c_contiguous and arrays[0].dtype.kind == "i"


def _add_rows(target: np.ndarray, rows: np.ndarray, value: Array) -> None:
    """`np.add.at` is fast only on a vector."""
    width = target[0].size
    if np.may_share_memory(value, target):
        value = np.copy(value)  # or a later column would read what an earlier one wrote
    value = np.broadcast_to(value, rows.shape + target.shape[1:]).reshape(rows.size, width)
    if width <= 12 and rows.size > 1000:
        for column, part in zip(target.reshape(len(target), width).T, value.T):
            np.add.at(column, rows.ravel(), part)
    else:
        starts = np.arange(len(target))[rows].reshape(-1, 1) * width
        np.add.at(target.reshape(-1), (starts + np.arange(width)).ravel(), value.ravel())


def add_repeatedly(target: np.ndarray, index: Index, value: Array) -> None:
    if target.ndim == 1 and np.ndim(value):
        shape = target[index].shape
        if np.shape(value) != shape:  # left to broadcast, NumPy 2.4 reads past the end of `value`
            value = np.broadcast_to(value, shape)
    np.add.at(target, index, value)


@primitive("last_writes")
def last_writes(*arrays: Array, index: Index, shape: tuple[int, ...]) -> Array:
    """Which entries of a write at `index` are not overwritten by a repeat of their index."""
    writer, index = np.empty(shape, np.intp), filled(index, arrays)
    written = writer[index]
    turn = np.arange(written.size).reshape(written.shape)
    writer[index] = turn
    return writer[index] == turn


def _written_part(op: ForwardOperation, grad: Array) -> Array:
    """The cotangent of what a write put down. A copy, since the engine goes on to edit `grad`."""
    window, arrays = op.attrs["window"], op.inputs[2:]
    if window is not None:
        if not grad.ndim or not has_order(grad, window.order):
            grad = copy(grad, order=window.order)
        grad = as_strided(grad, window=window)
    part = getitem(grad, *arrays, index=op.attrs["index"])
    return copy(part) if isinstance(part, np.ndarray) else part


@register("setitem", unused_inputs=(0, 1), unused_outputs=ALL)
def setitem_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    index, window, arrays = op.attrs["index"], op.attrs["window"], op.inputs[2:]
    part = None
    if 1 not in op.skip_input_indices:
        part = _written_part(op, grad)
        if arrays and any(np.size(array) > 1 and array.dtype.kind != "b" for array in arrays):
            shape = (window or op.inputs[0]).shape
            part = np.where(last_writes(*arrays, index=index, shape=shape), part, 0)
    return [Cleared(index, arrays, window), part, *[None] * len(arrays)]


@register("add_at", unused_inputs=(0, 1), unused_outputs=ALL)
def add_at_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    part = None if 1 in op.skip_input_indices else _written_part(op, grad)
    return [Cleared(), part, *[None] * (len(op.inputs) - 2)]
