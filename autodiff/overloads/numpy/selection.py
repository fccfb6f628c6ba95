"""Copies of chosen entries: taking, repeating, rolling, deleting and inserting."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.overloads.numpy.shapes import along, as_shape, broadcast_arrays, contiguous, ravel
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import as_array, concretise_tree, operand, scalar_if_0d, setting
from autodiff.tape import read
from gradients.operation import Array
from gradients.regions import has_order, memory_order
from gradients.rules import shapes
from gradients.rules.arithmetic import cast


def along_or_flat(a: Any, axis: Any) -> tuple[Array, int]:
    """The array and the non-negative axis that `axis` means; None flattens."""
    a = as_array(a)
    if axis is None or not a.ndim:
        a, axis = shapes.reshape(a, shape=(a.size,)), axis or 0
    return a, normalize_axis_index(setting(axis), a.ndim)


def as_indices(indices: Any, length: int, mode: str) -> Array:
    """The integers that `np.take` and `np.put` use on an axis of that length."""
    if isinstance(indices, np.ndarray):
        np.empty(0, indices.dtype).astype(np.intp, casting="same_kind")  # NumPy's own error
    indices = as_array(indices, np.intp)
    if mode == "wrap":
        return as_array(indices % length)
    if mode == "clip":
        return as_array(np.minimum(np.maximum(indices, 0), length - 1))
    if mode != "raise":
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    return indices


def _gather(a: Array, index: tuple[Any, ...]) -> Array:
    if a.dtype.kind not in "biufc":
        return a[concretise_tree(index)]  # labels, chosen by an index that the compiler traces
    return contiguous(read(a, index))


@overload("numpy.take", reason="compiled")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    a, axis = along_or_flat(a, axis)
    return deliver(_gather(a, along(axis, as_indices(indices, a.shape[axis], mode))), out)


@overload("numpy.compress", reason="compiled")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, call_discrete(np.flatnonzero, condition), axis, out)


@overload("numpy.ndarray.compress")
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Array:
    return compress(condition, a, axis, out)


@overload("numpy.choose", reason="compiled")
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Array:
    dtype = np.result_type(*[x if np.isscalar(x) else operand(x) for x in choices])
    which = as_array(call_discrete(np.choose, a, np.arange(len(choices)), mode=mode))
    which, *options = broadcast_arrays(which, *[as_array(x, dtype) for x in choices])
    chosen = read(shapes.stack(*options), (which, *np.indices(which.shape, sparse=True)))
    return deliver(scalar_if_0d(chosen), out)


@overload("numpy.ndarray.choose")
def choose_method(a: Any, *choices: Any, out: Any = None, mode: str = "raise") -> Array:
    return choose(a, choices[0] if len(choices) == 1 else choices, out, mode)


def _spread(a: Array, narrow: Any, wide: Any, shape: Any) -> Array:
    """A new array of `shape`, made by broadcasting `a` from `narrow` to `wide`."""
    a = shapes.broadcast_to(shapes.reshape(a, shape=tuple(narrow)), shape=tuple(wide))
    return shapes.reshape(shapes.copy(a), shape=tuple(shape))


@overload("numpy.repeat", reason="compiled")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    a, axis = along_or_flat(a, axis)
    length, repeats = a.shape[axis], setting(repeats)
    if np.size(repeats) != 1 or a.dtype.kind not in "biufc":
        return _gather(a, along(axis, np.repeat(np.arange(length), repeats)))
    count, before, after = len(np.repeat(False, repeats)), a.shape[:axis], a.shape[axis + 1 :]
    narrow, wide = ((*before, length, n, *after) for n in (1, count))
    return _spread(a, narrow, wide, (*before, length * count, *after))


@overload("numpy.tile", reason="speed")
def tile(A: Any, reps: Any) -> Array:
    a, reps = as_array(A), as_shape(reps)
    pairs = list(zip((1,) * (a.ndim - len(reps)) + reps, (1,) * (len(reps) - a.ndim) + a.shape))
    narrow = [n for _, length in pairs for n in (1, length)]
    return _spread(a, narrow, [n for pair in pairs for n in pair], map(prod, pairs))


def cycled(values: Array, shape: tuple[int, ...]) -> Array:
    """The entries of `values`, repeated or cut off to fill `shape`. It may be a view."""
    size = prod(shape)
    if values.size != size:
        values = ravel(values)
        values = (values if values.size > size else tile(values, -(-size // values.size)))[:size]
    return values if values.shape == shape else shapes.reshape(values, shape=shape)


@overload("numpy.roll", reason="speed")
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = as_array(a)
    if axis is None:
        return shapes.reshape(roll(ravel(a), shift, 0), shape=a.shape)
    axes = normalize_axis_tuple(setting(axis), a.ndim, allow_duplicate=True)
    moves = np.broadcast(setting(shift), axes)
    if moves.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    result = a
    for step, one in moves:
        cut = -int(step) % (a.shape[one] or 1)
        if cut:
            head, tail = result[along(one, slice(cut))], result[along(one, slice(cut, None))]
            result = shapes.concatenate(tail, head, axis=int(one))
    order = None if a.flags.c_contiguous else memory_order(a)
    is_ready = result is not a and (order is None or has_order(result, order))
    return result if is_ready else shapes.copy(result, order=order)


@overload("numpy.delete", reason="compiled")
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    arr, axis = along_or_flat(arr, axis)
    return _gather(arr, along(axis, call_discrete(np.delete, np.arange(arr.shape[axis]), obj)))


@overload("numpy.insert", reason="compiled")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    arr, axis = along_or_flat(arr, axis)
    values = cast(operand(values), arr.dtype)
    # NumPy arranges the entries' numbers, and the entries follow.
    old = np.arange(arr.size).reshape(arr.shape)
    new = np.arange(arr.size, arr.size + values.size).reshape(values.shape)
    entries = shapes.concatenate(ravel(arr), ravel(values), axis=0)
    return _gather(entries, (call_discrete(np.insert, old, obj, new, axis),))
