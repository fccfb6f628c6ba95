"""The operations that the tracer adds to those of the tape. Views need none.

Each function says what its operation means, and serves as its callback for rare dtypes. One that
updates memory has that memory as its first input and as its output.
"""

from typing import Any

import numpy as np

from gradients.lazy import scipy
from gradients.operation import Array
from gradients.primitive import primitive
from gradients.rules.indexing import add_repeatedly


class GuardFailed(Exception):
    """Raised by `guard` as a callback: a value is not the one that was recorded."""


@primitive("guard")
def guard(value: Array, expected: Array) -> tuple[()]:
    if not np.array_equal(value, expected, equal_nan=True):
        raise GuardFailed
    return ()


@primitive("allocate")
def allocate(*, like: Any) -> Array:
    return np.empty(like.shape, like.dtype)


@primitive("materialise")
def materialise(value: Array) -> Array:
    """The same numbers in a new buffer, whose layout may differ."""
    return value


@primitive("assign")
def assign(target: Array, value: Array) -> Array:
    target[...] = value
    return target


@primitive("accumulate")
def accumulate(target: Array, value: Array) -> Array:
    target += value
    return target


def _index(ndim: int, arrays: tuple[Array, ...], first: int) -> tuple[Any, ...]:
    return (*[slice(None)] * first, *arrays, *[slice(None)] * (ndim - first - len(arrays)))


@primitive("gather")
def gather(source: Array, *arrays: Array, first: int) -> Array:
    """Integer arrays index the adjacent axes from `first` on."""
    return source[_index(source.ndim, arrays, first)]


@primitive("scatter")
def scatter(target: Array, value: Array, *arrays: Array, first: int, add: bool) -> Array:
    if add:
        add_repeatedly(target, _index(target.ndim, arrays, first), value)
    else:
        target[_index(target.ndim, arrays, first)] = value
    return target


@primitive("nonzero")
def nonzero(mask: Array) -> tuple[Array, ...]:
    return np.nonzero(mask)


NONZERO_FUNCTIONS = (np.nonzero, np.flatnonzero)
"""The library calls whose results are as long as a mask has true entries."""

UPDATES = frozenset({assign, accumulate, scatter})


@primitive("factor_band")
def factor_band(band: Any, *, lower: int, upper: int) -> tuple[Any, Any]:
    """LAPACK's gbtrf, with a row of `band` for each of its columns. Pivots count from 1."""
    factor = scipy.linalg.get_lapack_funcs("gbtrf", (band,))
    packed, pivots, info = factor(band.T, lower, upper)
    if info:
        raise np.linalg.LinAlgError
    return np.ascontiguousarray(packed.T), pivots + 1


@primitive("solve_band")
def solve_band(factors: Any, pivots: Any, b: Any, *, lower: int, upper: int, trans: str) -> Any:
    solve = scipy.linalg.get_lapack_funcs("gbtrs", (factors,))
    return solve(factors.T, lower, upper, b, pivots - 1, trans="NT".index(trans))[0]
