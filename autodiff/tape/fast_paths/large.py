"""Arithmetic on large arrays, with NumPy's results but less traffic to memory.

In `exp(x - peak)` the difference is a *temporary*: its Tensor has no name, and no rule reads it.
As in NumPy, the next result then takes its memory.
"""

from sys import getrefcount
from typing import Any

import numpy as np
from numpy import ndarray

from autodiff.tape.tensor import Tensor
from gradients.operation import Array

LARGE = 4096
"""Entries, from which a pass over memory costs more than deciding how to shorten it."""

NARROW = 4
"""Entries in a row, up to which NumPy is faster down the columns than along the rows."""

_WEAK = (float, int, bool)  # they take the dtype of the other operand

UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.negative, np.exp, np.sqrt)
}
"""Those whose result has the dtype of a real operand, and whose rule may leave that unread."""


def _references(value: object) -> int:
    return getrefcount(value)


def _references_of_a_temporary() -> int:
    """Zero where Python lends references, as 3.14 does. A name then adds nothing to the count."""
    named, unnamed = object(), _references(object())
    return unnamed if _references(named) > unnamed else 0


TEMPORARY = _references_of_a_temporary()
"""What `getrefcount` says of a parameter that nothing else refers to."""

_HOLDERS = TEMPORARY + 2  # besides the parameter: the Tensor, and the caller's variable


def is_spare(temporary: Any, data: Array) -> bool:
    """Whether `data`, the value of a temporary operand, is large and may be overwritten.

    The caller must hold `data` in exactly one variable, since that is counted on.
    """
    if type(temporary) is not Tensor or type(data) is not ndarray or data.size < LARGE:
        return False
    if getrefcount(data) > _HOLDERS or not data.dtype.isnative or data.dtype.kind != "f":
        return False
    flags = data.flags
    return bool(flags.owndata and flags.writeable and flags.c_contiguous)


def combined(ufunc: np.ufunc, x: Array, y: Array, spare: ndarray | None) -> Array:
    """`ufunc(x, y)`, in the memory of the `spare` operand if the result is like that."""
    if type(x) is not ndarray or type(y) is not ndarray:
        is_weak = type(x) in _WEAK or type(y) in _WEAK
        is_alike = getattr(x, "dtype", None) is getattr(y, "dtype", None)  # a `complex` has none
        fits = spare is not None and (is_weak or is_alike)
        return ufunc(x, y, out=spare) if fits else ufunc(x, y)
    if x.dtype is not y.dtype or not x.dtype.isnative:
        return ufunc(x, y)
    shape = x.shape
    if shape != y.shape:
        try:
            shape = np.broadcast(x, y).shape
        except ValueError:
            return ufunc(x, y)  # which has its own message
    out = spare if spare is not None and spare.shape == shape else None
    if len(shape) == 2 and 1 < shape[1] <= NARROW and _has_short_runs(x, y):
        return ufunc(x, y, out=np.empty(shape, x.dtype) if out is None else out, order="F")
    return ufunc(x, y, out=out)


def _has_short_runs(x: ndarray, y: ndarray) -> bool:
    """Whether NumPy would go through them row by row, and lay the result out in C order."""
    if x.shape == y.shape and x.flags.c_contiguous and y.flags.c_contiguous:
        return False
    return all(a.ndim < 2 or 1 in a.shape or a.strides[0] > a.strides[1] > 0 for a in (x, y))
