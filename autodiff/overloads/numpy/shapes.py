"""Reshaping, transposing and joining."""

from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import as_array, operand, setting
from autodiff.tape.forward import as_operand
from autodiff.tape.tensor import data_of
from gradients.operation import Array
from gradients.regions import memory_order
from gradients.rules import shapes


def _as_shape(shape: Any) -> tuple[int, ...]:
    shape = setting(shape)
    return tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)


@overload(np.reshape)
def reshape(a: Any, shape: Any = None, order: str = "C", *, copy: bool | None = None) -> Array:
    a, shape = as_operand(a), _as_shape(shape)
    if order == "F" or (order == "A" and np.isfortran(np.asarray(data_of(a)))):
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    if copy is False:
        np.reshape(data_of(a), shape, copy=False)  # NumPy's own error
    return shapes.reshape(shapes.copy(a) if copy else a, shape=shape)


@overload(np.ndarray.reshape)
def reshape_method(a: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@overload(np.ravel)
def ravel(a: Any, order: str = "C") -> Array:
    a = as_array(a)
    if order == "F" or (order == "A" and np.isfortran(data_of(a))):
        a = transpose(a)
    elif order == "K":
        a = transpose(a, memory_order(data_of(a)) or range(a.ndim))
    return shapes.reshape(a if a.flags.c_contiguous else shapes.copy(a), shape=(a.size,))


@overload(np.ndarray.flatten)
def flatten(a: Any, order: str = "C") -> Array:
    return shapes.copy(ravel(a, order))


@overload(np.transpose)
def transpose(a: Any, axes: Any = None) -> Array:
    a = operand(a)
    if not a.ndim:
        return a
    axes = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(setting(axes), a.ndim)
    return shapes.transpose(a, axes=tuple(axes))


@overload(np.ndarray.transpose)
def transpose_method(a: Any, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@overload(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    a = operand(a)
    axes = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return shapes.transpose(a, axes=tuple(axes))


@overload(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -1, -2)


@overload(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    a = operand(a)
    # An array whose axes have their own numbers for lengths shows where each one goes.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


@overload(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    a = as_array(a)
    return shapes.reshape(a, shape=np.expand_dims(data_of(a), setting(axis)).shape)


@overload(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    a = operand(a)
    return shapes.reshape(a, shape=np.squeeze(data_of(a), setting(axis)).shape) if a.ndim else a


@overload(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    return shapes.broadcast_to(as_operand(array), shape=_as_shape(shape))


@overload(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    parts = [ravel(part) if axis is None else operand(part) for part in arrays]
    if dtype is not None:
        parts = [part.astype(dtype, casting=casting, copy=False) for part in parts]
    if not parts or not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(setting(axis) or 0, parts[0].ndim)
    return deliver(shapes.concatenate(*parts, axis=axis), out)


@overload(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    parts = [operand(part) for part in arrays]
    if len({part.shape for part in parts}) != 1:
        raise ValueError("all input arrays must have the same shape")
    result = shapes.stack(*parts)
    if axis != 0:
        result = shapes.copy(moveaxis(result, 0, axis))
    if dtype is not None:
        result = result.astype(dtype, casting=casting, copy=False)
    return deliver(result, out)
