"""Diagonals of matrices."""

from typing import Any

import numpy as np

from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import as_array, operand, setting, writable_zeros
from autodiff.tape import view_as
from gradients.operation import Array


@overload("numpy.diagonal", reason="compiled")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return view_as(as_array(a), lambda data: data.diagonal(setting(offset), axis1, axis2))


@overload("numpy.diag", reason="speed")
def diag(v: Any, k: int = 0) -> Array:
    v, k = operand(v), setting(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    n = len(v) + abs(k)
    result = writable_zeros((n, n), v.dtype)
    result.reshape(-1)[(k if k >= 0 else -k * n) :: n + 1][: len(v)] = v
    return result


@overload("numpy.diagflat", reason="compiled")
def diagflat(v: Any, k: int = 0) -> Array:
    return diag(operand(v).ravel(), k)


@overload("numpy.trace", reason="compiled")
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return deliver(np.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype), out)
