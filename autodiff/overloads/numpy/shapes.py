"""Reshaping, transposing, flipping and broadcasting: functions that return views."""

from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds, normalize_axis_index, normalize_axis_tuple

from autodiff.overloads.table import overload, overload_each, unsupported
from autodiff.overloads.tools import as_array, axes_of, operand, setting
from autodiff.tape import (
    Tensor,
    as_operand,
    concretise_shape,
    fast_paths,
    owner_of,
    raw_value,
    view_as,
)
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import memory_order
from gradients.rules import shapes

_INT = frozenset({int})


def as_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is not tuple or not _INT.issuperset(map(type, shape)):
        shape = setting(shape)
    return tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)


def contiguous(a: Array) -> Array:
    """`a` in C order, copied only if it is not."""
    return a if a.flags.c_contiguous else shapes.copy(a)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The index that takes `part` of one axis."""
    return (*(slice(None),) * axis, part)


@overload("numpy.reshape", reason="compiled")
def reshape(a: Any, shape: Any = None, order: str = "C", *, copy: bool | None = None) -> Array:
    a, shape, order = as_operand(a), as_shape(shape), (order or "C").upper()
    if order == "F" or (order == "A" and np.asarray(concretise_shape(a)).flags.fnc):
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    if copy is False:
        np.reshape(concretise_shape(a), shape, copy=False)  # NumPy's own error
    if (
        not copy
        and type(a) is Tensor
        and type(raw_value(a)) is np.ndarray
        and raw_value(a).flags.c_contiguous
    ):
        return _view(shapes.reshape, a, shape=shape)
    return shapes.reshape(shapes.copy(a) if copy else a, shape=shape)


def _view(primitive: Primitive, a: Array, **attrs: Any) -> Array:
    made = fast_paths.part(primitive, a, attrs)
    return primitive(a, **attrs) if made is None else made


@overload("numpy.ndarray.reshape")
def reshape_method(a: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@overload("numpy.ravel", reason="compiled")
def ravel(a: Any, order: str = "C") -> Array:
    a, order = as_array(a), (order or "C").upper()
    if order == "F" or (order == "A" and concretise_shape(a).flags.fnc):
        a = transpose(a)
    elif order == "K":
        # The iterator lays out its own result in the order in which it walks.
        walked = np.nditer([concretise_shape(a), None], ["zerosize_ok"]).operands[1]
        a = transpose(a, memory_order(walked) or range(a.ndim))
    return shapes.reshape(contiguous(a), shape=(a.size,))


@overload("numpy.ndarray.flatten")
def flatten(a: Any, order: str = "C") -> Array:
    return shapes.copy(ravel(a, order))


@overload("numpy.transpose", reason="compiled")
def transpose(a: Any, axes: Any = None) -> Array:
    a = operand(a)
    ndim = a.ndim
    if not ndim:
        return a[...] if isinstance(a, np.ndarray) else a
    axes = range(ndim - 1, -1, -1) if axes is None else normalize_axis_tuple(setting(axes), ndim)
    return _view(shapes.transpose, a, axes=tuple(axes))


@overload("numpy.ndarray.transpose")
def transpose_method(a: Any, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@overload("numpy.swapaxes", reason="compiled")
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    a = operand(a)
    axes = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return shapes.transpose(a, axes=tuple(axes))


def matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -1, -2)


@overload("numpy.moveaxis", reason="speed")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    a = operand(a)
    numbered = np.empty(range(a.ndim))  # each axis has its own number for a length
    return transpose(a, np.moveaxis(numbered, *setting((source, destination))).shape)


@overload("numpy.expand_dims", reason="speed")
def expand_dims(a: Any, axis: Any) -> Array:
    a = as_array(a)
    return shapes.reshape(a, shape=np.expand_dims(concretise_shape(a), setting(axis)).shape)


@overload("numpy.squeeze", reason="compiled")
def squeeze(a: Any, axis: Any = None) -> Array:
    a = operand(a)
    shape = np.squeeze(concretise_shape(a), setting(axis)).shape
    return a if shape == a.shape else shapes.reshape(a, shape=shape)


@overload("numpy.broadcast_to", reason="compiled")
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    return shapes.broadcast_to(as_operand(array), shape=as_shape(shape))


@overload("numpy.broadcast_arrays", reason="compiled")
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(arg) for arg in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple(a if a.shape == shape else shapes.broadcast_to(a, shape=shape) for a in arrays)


def at_least(function: Any, a: Any) -> Array:
    """`a` with the axes that `np.atleast_1d` or one of its relatives would add."""
    a = as_array(a)
    shape = function(concretise_shape(a)).shape
    return a if shape == a.shape else shapes.reshape(a, shape=shape)


def _each_at_least(function: Any, *arys: Any) -> Any:
    results = tuple(at_least(function, a) for a in arys)
    return results[0] if len(results) == 1 else results


overload_each("numpy", "atleast_1d atleast_2d atleast_3d", _each_at_least, reason="speed")


@overload("numpy.flip", reason="speed")
def flip(m: Any, axis: Any = None) -> Array:
    m = operand(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


@overload("numpy.lib.stride_tricks.as_strided", reason="compiled")
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    x = as_array(x)

    def view(data: np.ndarray) -> np.ndarray:
        result = np.lib.stride_tricks.as_strided(data, *setting((shape, strides)), False, writeable)
        if any(stride % data.itemsize for stride in result.strides):
            unsupported("as_strided with a stride that is not a whole number of entries")
        (low, high), (first, last) = byte_bounds(result), byte_bounds(owner_of(data))
        if result.size and (low < first or high > last):
            unsupported("as_strided that reaches beyond the memory of its array")
        return result

    return view_as(x, view)
