"""Parts of an array, and cotangents that touch only a part.

A read or a write of a few entries must not cost a whole array in the backward pass. Its rule
returns `Scattered` or `Cleared`, and the engine applies that to one buffer in place.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gradients.operation import Array

Index = tuple[Any, ...]
"""An index with `OPERAND` in the place of each array. The arrays are inputs of the operation."""

Order = tuple[int, ...] | None
"""An array's axes from slowest to fastest in memory; None for C order."""


class _Operand:
    """The type of `OPERAND`."""

    def __repr__(self) -> str:
        return "OPERAND"


OPERAND = _Operand()


_BOUNDS = frozenset({int, type(None)})
FIXED = _BOUNDS | {type(...)}
"""The types, besides slices, of the parts of an index that need no conversion."""


def is_fixed(index: Index) -> bool:
    """Whether `index` has only Python's own integers and slices of them, None and Ellipsis."""
    for part in index:
        if type(part) not in FIXED and not (
            type(part) is slice
            and type(part.start) in _BOUNDS
            and type(part.stop) in _BOUNDS
            and type(part.step) in _BOUNDS
        ):
            return False
    return True


def filled(index: Index, arrays: Sequence[Array]) -> Index:
    """The index as NumPy takes it."""
    if not arrays:
        return index
    remaining = iter(arrays)
    return tuple(next(remaining) if part is OPERAND else part for part in index)


def memory_order(array: Array) -> Order:
    if array.flags.c_contiguous:
        return None
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def has_order(array: Array, order: Order) -> bool:
    """Whether `array` fills its memory without gaps, in that order."""
    if order is None:
        return bool(array.flags.c_contiguous)
    step = array.itemsize
    for axis in reversed(order):
        if array.shape[axis] != 1 and array.strides[axis] != step:
            return False
        step *= array.shape[axis]
    return True


def is_compact(array: Array) -> bool:
    return array.flags.c_contiguous or has_order(array, memory_order(array))


def zeros_in_order(shape: tuple[int, ...], dtype: np.dtype, order: Order) -> np.ndarray:
    if order is None:
        return np.zeros(shape, dtype)
    return np.zeros([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


@lru_cache(maxsize=1024)
def broadcast_axes(small: tuple[int, ...], large: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes of `large` along which `small` is repeated. None if it does not broadcast to it."""
    extra = len(large) - len(small)
    if extra < 0 or any(n not in (1, m) for n, m in zip(small, large[extra:])):
        return None
    return *range(extra), *[extra + i for i, n in enumerate(small) if n != large[extra + i]]


class Window(NamedTuple):
    """Where a view lies in a compact array of the given `order`. Offset and strides are bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    order: Order

    def onto(self, base: np.ndarray) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        memory = base if self.order is None else base.transpose(self.order)
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    @property
    def may_overlap(self) -> bool:
        """Whether two of its entries may be the same memory, as in a broadcast."""
        return 0 not in self.shape and _may_overlap(self.shape, self.strides, self.dtype.itemsize)


@lru_cache(maxsize=256)
def _may_overlap(shape: tuple[int, ...], strides: tuple[int, ...], reach: int) -> bool:
    for stride, length in sorted(zip(map(abs, strides), shape)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


class Scattered(NamedTuple):
    """A cotangent that is `values` added at `[index]` of `window`, and zero elsewhere."""

    values: Array
    where: Index = (...,)
    arrays: Sequence[Array] = ()
    window: Window | None = None


class Cleared(NamedTuple):
    """The output's own cotangent with zeros at `[index]` of `window`; None clears nothing."""

    where: Index | None = None
    arrays: Sequence[Array] = ()
    window: Window | None = None
