"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from autodiff.overloads.numpy.selection import cycled
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import as_array, operand, setting, writable_zeros
from autodiff.tape import Tensor, Variable, assign, view_as
from gradients.operation import Array
from gradients.rules.arithmetic import where


@overload(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return view_as(as_array(a), lambda data: data.diagonal(setting(offset), axis1, axis2))


@overload(np.diag)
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


@overload(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Array:
    return diag(operand(v).ravel(), k)


@overload(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return deliver(np.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype), out)


@overload(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    val, count = operand(val), min(a.shape)
    if wrap and a.ndim == 2:
        place = np.unravel_index(np.arange(0, a.size, a.shape[1] + 1), a.shape)
        count = len(place[0])
    elif isinstance(a, Tensor) and type(a) is not Variable:  # whose views are read-only
        a, place = view_as(a, _writable_diagonal), ...
    else:
        place = (np.arange(count),) * a.ndim
    if val.size:
        assign(a, place, cycled(val, (count,)) if val.ndim else val)


def _writable_diagonal(data: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(data, (min(data.shape),), (sum(data.strides),))


@overload(np.tril)
def tril(m: Any, k: int = 0) -> Array:
    m = operand(m)
    return where(np.tri(*m.shape[-2:], k=setting(k), dtype=bool), m, m.dtype.type(0))


@overload(np.triu)
def triu(m: Any, k: int = 0) -> Array:
    m = operand(m)
    return where(np.tri(*m.shape[-2:], k=setting(k) - 1, dtype=bool), m.dtype.type(0), m)
