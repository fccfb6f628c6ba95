"""Making arrays from Tensors, and converting between types."""

from functools import partial, reduce
from itertools import islice
from operator import getitem
from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_descriptive
from autodiff.overloads.private import private
from autodiff.overloads.table import overload, overload_each, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, operand, setting, spelled
from autodiff.tape import (
    Tensor,
    as_entry,
    as_operand,
    assign,
    concretise_shape,
    note_equality,
    walker,
    wrap,
)
from autodiff.tape.arguments import Holds, claimed, replace_tensors, scan
from gradients.operation import Array
from gradients.regions import memory_order
from gradients.rules import arithmetic, shapes

_COPY_MODES: dict[Any, bool | None] = {
    mode: {"ALWAYS": True, "NEVER": False}.get(mode.name)
    for mode in private("numpy._CopyMode") or ()
}


@overload("numpy.array")
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    if (
        type(object) in (list, tuple)
        and dtype is None
        and copy is True
        and order == "K"
        and not ndmin
    ):
        return as_operand(object)  # the commonest call by far
    copy, order = _COPY_MODES.get(copy, copy), order and order.upper()
    if not subok and hasattr(type(object), "__numbers__"):  # a stand-in, as for np.matrix
        object = object.__numbers__()
    given = isinstance(object, np.ndarray)
    holds_objects = given and object.dtype.kind == "O"
    if holds_objects if dtype is None else np.dtype(dtype).kind == "O":
        if holds_objects:
            return np.array(object, copy=copy, order=order, ndmin=ndmin)
        return np.array(_boxed(object), order=order, ndmin=ndmin)
    if dtype is not None and np.dtype(dtype).kind not in "biufc":
        return _of_other_kind(object, np.dtype(dtype), order=order, ndmin=ndmin)
    source = operand(np.ndarray.tolist(object) if holds_objects else object)
    if dtype is not None and source.dtype.kind == "O":  # their `__float__` may give a Tensor
        source = operand(walker.mapped(source.tolist(), as_entry))
    result = as_array(source, dtype)
    if source.dtype.kind == "c" and result.dtype == source.dtype.type(0).real.dtype:
        result = _copy(result)  # so far it is a view of the real part
    laid_out = order in (None, "K", "A") or concretise_shape(result).flags[f"{order}_CONTIGUOUS"]
    if copy is False and not (given and result is source and laid_out):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if not laid_out or (copy and given and result is source):
        result = _copy(result, order or "K")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def _of_other_kind(source: Any, dtype: np.dtype, **options: Any) -> np.ndarray:
    """An array of text or dates, which have no gradient, or of records, which would lose it."""
    if dtype.kind == "V" and scan([source]) == Holds.WATCHED:
        unsupported("An array with named fields", "Use a plain array for each field.")
    result = np.array(concretise_tree(source), dtype, **options)
    return spelled(source, result) if dtype.kind in "SU" else result


def _boxed(source: Any) -> np.ndarray:
    """An array of objects, with a Tensor wherever NumPy would put a number or a ragged row."""
    boxes = np.array(replace_tensors(source, concretise_shape), object)
    for place in np.ndindex(boxes.shape):
        boxes[place] = reduce(getitem, place, source)
    return boxes


@overload("numpy.asarray")
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: Any = None
) -> Array:
    return array(a, dtype, copy=copy, order=order)


@overload("numpy.asanyarray")
def asanyarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: Any = None
) -> Array:
    return array(a, dtype, copy=copy, order=order, subok=True)


@overload("numpy.ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@overload("numpy.asfortranarray")
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@overload("numpy.fromiter", always=True)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Array:
    count = setting(count)
    items = list(iter if count < 0 else islice(iter, count))
    if not scan(items) or np.dtype(dtype).kind == "O":
        return claimed([np.fromiter(items, dtype, count)])
    blank = np.fromiter(
        replace_tensors(items, concretise_shape), dtype, count
    )  # NumPy's own errors
    return as_array(items, blank.dtype).reshape(blank.shape)


@overload("numpy.copy", reason="speed")
def _copy(a: Any, order: str = "K", subok: bool = False) -> Array:
    a, order = as_array(a), (order or "K").upper()
    data = concretise_shape(a)
    if order == "F" or (order == "A" and data.flags.fnc):
        return shapes.copy(a, order=tuple(reversed(range(a.ndim))))
    return shapes.copy(a, order=memory_order(data) if order == "K" else None)


@overload("numpy.ndarray.copy")
def copy_method(a: Tensor, order: str = "C") -> Array:
    return _copy(a, order) if isinstance(a, np.ndarray) else operand(a)


@overload("numpy.ndarray.astype")
def astype_method(
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    np.empty(0, a.dtype).astype(dtype, casting=casting)  # NumPy's own error or warning
    if np.dtype(dtype).kind == "b":
        note_equality(a, 0.0)
    if isinstance(a, np.ndarray):
        if order == "A" and (copy or np.dtype(dtype) != a.dtype):
            order = "F" if concretise_shape(a).flags.fnc else "C"
        return array(a, dtype, copy=copy or None, order=order)
    return arithmetic.cast(operand(a), np.dtype(dtype))


def _convert(kind: type, value: Any) -> Array:
    value = operand(as_entry(value) if issubclass(kind, np.inexact) else value)
    value = asarray(value, kind) if value.ndim else arithmetic.cast(value, np.dtype(kind))
    return value if value.ndim else value[()]


for _kind in {np.dtype(code).type for code in "?bhilqBHILQefdgFDG"}:
    overload(_kind)(partial(_convert, _kind))


def _like(function: Any, *args: Any, **kwargs: Any) -> Array:
    if "shape" in kwargs:
        kwargs["shape"] = setting(kwargs["shape"])
    result = call_descriptive(function, *args, **kwargs)
    return wrap(result) if result.dtype.kind in "fc" else result


overload_each("numpy", "zeros_like ones_like empty_like", _like, reason="flat")


@overload("numpy.ndarray.fill")
def fill(a: Any, value: Any) -> None:
    assign(a, ..., value)


@overload("numpy.ndarray.item")
def item(a: Any, *place: Any) -> Array:
    a = operand(a)
    if len(place) == 1 and isinstance(place[0], tuple):
        place = place[0]
    if not place and a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return arithmetic.item(a[place] if len(place) > 1 else np.ravel(a)[place or 0])


@overload("numpy.ndarray.tolist")
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if np.ndim(a) else arithmetic.item(a)
