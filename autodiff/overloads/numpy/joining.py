"""Joining and splitting. `np.block` and the uncommon forms of `np.r_` are followed."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.overloads.numpy.shapes import along, at_least, moveaxis, ravel
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import as_array, operand, setting
from autodiff.tape import as_operand, concretise_shape, stacked
from gradients.operation import Array
from gradients.rules import shapes


@overload("numpy.concatenate")
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    whole = stacked(arrays, operand) if type(axis) is int and not axis else None
    if whole is not None and whole.ndim > 1 and dtype is None:
        shape = whole.shape[0] * whole.shape[1], *whole.shape[2:]
        return deliver(shapes.reshape(whole, shape=shape), out)
    parts = [ravel(part) if axis is None else operand(part) for part in arrays]
    if dtype is not None:
        parts = [part.astype(dtype, casting=casting, copy=False) for part in parts]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(setting(axis) or 0, parts[0].ndim)
    return deliver(shapes.concatenate(*parts, axis=axis), out)


@overload("numpy.append", reason="compiled")
def append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate((arr, values), axis)


@overload("numpy.stack", reason="speed")
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    whole = stacked(arrays, operand)
    if whole is not None and axis == 0 and dtype is None:
        return deliver(whole, out)
    parts = [operand(part) for part in arrays]
    if len({part.shape for part in parts}) != 1:
        raise ValueError("all input arrays must have the same shape")
    if parts[0].ndim > 1 and not all(part.flags.c_contiguous for part in parts):
        result = concatenate([np.expand_dims(part, axis) for part in parts], axis)  # their layout
    elif axis != 0:
        result = shapes.copy(moveaxis(shapes.stack(*parts), 0, axis))
    else:
        result = shapes.stack(*parts)
    if dtype is not None:
        result = result.astype(dtype, casting=casting, copy=False)
    return deliver(result, out)


@overload("numpy.hstack", reason="speed")
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [at_least(np.atleast_1d, part) for part in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


@overload("numpy.vstack", reason="speed")
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    if dtype is None and (whole := stacked(tup, operand)) is not None and whole.ndim == 2:
        return whole
    return concatenate([at_least(np.atleast_2d, x) for x in tup], dtype=dtype, casting=casting)


@overload("numpy.column_stack", reason="speed")
def column_stack(tup: Any) -> Array:
    return concatenate([_as_columns(as_array(part)) for part in tup], 1)


def _as_columns(part: Array) -> Array:
    return part if part.ndim > 1 else shapes.reshape(part, shape=(part.size, 1))


@overload("numpy.lib._index_tricks_impl.AxisConcatenator.__getitem__", reason="speed")
def join_items(joiner: Any, key: Any) -> Array:
    items = key if isinstance(key, tuple) else (key,)
    if joiner not in (np.r_, np.c_) or any(isinstance(item, str | slice) for item in items):
        return NotImplemented
    items = tuple(map(as_operand, items))
    dtype = np.result_type(*map(concretise_shape, items))  # Python numbers yield to arrays
    parts = [as_array(item, dtype) for item in items]
    if joiner is np.c_:
        return concatenate(map(_as_columns, parts), -1)
    return concatenate(at_least(np.atleast_1d, part) for part in parts)


@overload("numpy.array_split", reason="speed")
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary, cuts = operand(ary), setting(indices_or_sections)
    axis = normalize_axis_index(setting(axis), ary.ndim)
    if not np.iterable(cuts):
        if int(cuts) <= 0:
            raise ValueError("number sections must be larger than 0.")
        length, longer = divmod(ary.shape[axis], int(cuts))
        cuts = [i * length + min(i, longer) for i in range(1, int(cuts))]
    return [ary[along(axis, slice(*ends))] for ends in pairwise([None, *cuts, None])]
