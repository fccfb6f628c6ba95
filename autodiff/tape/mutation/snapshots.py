"""Copies of plain arrays, which keep later writes from changing what was recorded."""

import ctypes
import os
from typing import Any

import numpy as np
from numpy import ndarray

from gradients.operation import Array, ShapeDtype

_SMALL = 512  # bytes below which a copy costs less than a comparison
_pointer_at = ctypes.c_void_p.from_address
_memcmp = ctypes.CDLL("msvcrt" if os.name == "nt" else None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


class Constants:
    """The arrays that one tape has saved without watching them."""

    def __init__(self) -> None:
        self._copies: dict[Any, ndarray] = {}

    def operand(self, value: Array, kept: bool) -> Array:
        """What the tape holds of a constant. One copy serves while its bytes are equal."""
        if type(value) is not ndarray:
            return value
        if not kept:
            return ShapeDtype(value.shape, value.dtype)
        if value.nbytes <= _SMALL:
            return value.copy("K")
        key = address(value), value.shape, value.strides
        known = self._copies.get(key)
        if known is None or not same_bytes(known, value):
            known = self._copies[key] = value.copy("K")
        return known

    def clear(self) -> None:
        self._copies.clear()


def snapshot(value: Array) -> Array:
    """A copy of a plain array, in the same memory order. Anything else stays itself."""
    return value.copy("K") if type(value) is ndarray else value


def same_bytes(a: ndarray, b: ndarray) -> bool:
    """Equality that tells -0.0 from 0.0, and takes a NaN as equal to itself."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.itemsize > 8 or a.nbytes <= 16384:
        return a.tobytes() == b.tobytes()
    if a.strides == b.strides and a.flags.forc:
        return not _memcmp(address(a), address(b), a.nbytes)
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())


def _address_by_layout(array: ndarray) -> int:
    """NumPy's C struct keeps the data pointer right after the object's header."""
    return _pointer_at(id(array) + object.__basicsize__).value or 0


def _address_by_interface(array: ndarray) -> int:
    return int(array.ctypes.data)


def _layout_holds() -> bool:
    array = np.zeros(3)
    return all(_address_by_layout(x) == _address_by_interface(x) for x in (array, array[1:]))


address = _address_by_layout if _layout_holds() else _address_by_interface
"""The address of an array's first entry. Reading the struct is ten times as fast as asking."""
