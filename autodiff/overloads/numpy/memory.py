"""Methods and attributes that deal with an array's memory rather than its numbers."""

import builtins
from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.numpy.shapes import as_shape, ravel, reshape
from autodiff.overloads.opaque import call_descriptive, descriptive
from autodiff.overloads.standins.base import STAND_INS
from autodiff.overloads.standins.subclasses import view_as_class
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import NO_VALUE, as_array, writable_zeros
from autodiff.tape import (
    Tensor,
    borrow,
    concretise_or_refuse,
    concretise_shape,
    fingerprinted,
    is_tracked,
    raw_value,
    rebind,
    unlift,
    view_as,
    wrap,
)
from autodiff.tape.context import note_effect
from autodiff.tape.extend import raw_storage
from gradients.operation import Array

descriptive("numpy", "ndarray.setflags lib.array_utils.byte_bounds")


def raw_memory(tensor: Tensor, how: str) -> Array:
    """The plain array, for code that may read or write its bytes. Refused if it is watched."""
    concretise_or_refuse(tensor, how)
    if is_tracked(tensor):
        note_effect(f"an array was {how}")
    return borrow(tensor)


@overload("numpy.ndarray.tobytes")
def tobytes(a: Any, order: Any = "C") -> bytes:
    return np.asarray(fingerprinted(as_array(a), "turned into bytes by tobytes")).tobytes(order)


@overload("numpy.ndarray.view")
def view(a: Any, dtype: Any = NO_VALUE, type: Any = NO_VALUE) -> Array:
    options = {key: x for key, x in {"dtype": dtype, "type": type}.items() if x is not NO_VALUE}
    for kind in options.values():
        if isinstance(kind, builtins.type) and STAND_INS[kind] and is_tracked(a):
            return view_as_class(a, **options)
    data = concretise_shape(a)
    result = data.view(**options)
    if not _has_the_same_numbers(result, data):
        other = result.dtype if result.dtype != data.dtype else result.__class__.__name__
        return raw_memory(a, f"viewed as {other}").view(**options)
    if result.dtype != data.dtype:
        return view_as(as_array(a), partial(np.ndarray.view, dtype=result.dtype))
    return a[...] if isinstance(a, np.ndarray) else a


def _has_the_same_numbers(view: Array, data: Array) -> bool:
    """Whether it reads memory as `data` does, but for taking two floats as a complex number."""
    kinds = view.dtype.kind + data.dtype.kind
    paired = kinds in ("fc", "cf") and view.real.dtype == data.real.dtype
    return (paired or view.dtype == data.dtype) and type(view) is type(data)


@overload("numpy.ndarray.to_device")
def to_device(a: Any, device: Any, /, *, stream: Any = None) -> Array:
    call_descriptive(np.ndarray.to_device, as_array(a), device, stream=stream)  # NumPy's own error
    return a


def base_of(tensor: Tensor) -> Array:
    """The array that this is a view of, or None."""
    storage = raw_storage(tensor)
    return None if storage is None or storage.data is raw_value(tensor) else storage.whole()


def set_shape(tensor: Tensor, shape: Any) -> None:
    try:
        np.reshape(raw_value(tensor), as_shape(shape), copy=False)
    except ValueError:
        raw_value(tensor).view().shape = as_shape(shape)  # raises what NumPy raises
    if as_shape(shape) != tensor.shape:  # np.ma sets a mask's own shape again
        _become(tensor, reshape(tensor, shape))


def set_dtype(tensor: Tensor, dtype: Any) -> None:
    result = view(tensor, np.dtype(dtype))
    _become(tensor, result if isinstance(result, Tensor) else wrap(result))


@overload("numpy.ndarray.resize")
def resize(a: Any, *new_shape: Any, refcheck: bool = True) -> None:
    shape = as_shape(new_shape[0] if len(new_shape) == 1 else new_shape)
    if not a.flags.forc:
        raise ValueError("resize only works on single-segment arrays")
    order = "F" if a.flags.fnc else "C"
    entries, size = ravel(a, order), np.empty(shape, bool).size
    if size != a.size:
        if base_of(a) is not None:
            raise ValueError("cannot resize this array: it does not own its data")
        kept, entries = entries[:size], writable_zeros(size, a.dtype)
        entries[: len(kept)] = kept
    _become(a, reshape(entries, shape, order))


def _become(tensor: Tensor, other: Tensor) -> None:
    if type(tensor) is not Tensor or unlift(tensor) is not tensor:
        unsupported(
            "Changing the shape of a Variable or of a shared work array in place",
            "Write x = x.reshape(...) instead.",
        )
    rebind(tensor, other)
