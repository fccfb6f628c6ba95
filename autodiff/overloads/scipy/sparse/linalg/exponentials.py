"""scipy.sparse.linalg: the exponential of a matrix, and its product with vectors."""

from typing import Any

import numpy as np
from scipy import sparse

from autodiff.overloads.scipy.sparse.arithmetic import apply_to
from autodiff.overloads.scipy.sparse.dense import as_dense
from autodiff.overloads.scipy.sparse.entries import Entries, entries
from autodiff.overloads.scipy.sparse.linalg.solvers import entries_of, identity_like
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact
from autodiff.tape import detached
from autodiff.tape.context import mark_iteration
from gradients.operation import Array
from gradients.rules import matrix_functions

_TAYLOR_TERMS, _TAYLOR_REACH = 32, 4.0  # the series of exp converges that far with that many


@overload("scipy.sparse.linalg.expm", reason="speed")
def expm(A: Any) -> Any:
    """The exponential of a sparse matrix is dense in all but its format."""
    result = matrix_functions.expm(entries_of(A, "expm").dense())
    return entries(result).matrix(A, A._format) if sparse.issparse(A) else result


@overload("scipy.sparse.linalg.expm_multiply", reason="speed")
def expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: Any = None,
) -> Any:
    """`traceA` only saves SciPy some work."""
    a = entries_of(A, "expm_multiply")
    x = inexact(entries(B).dense() if sparse.issparse(B) else as_dense(B))
    if all(option is None for option in (start, stop, num, endpoint)):
        x = _advance(a, x, 1.0)
        return entries(x).matrix(B, "csc") if sparse.issparse(B) else x
    num = 50 if num is None else num
    step = (stop - start) / (num - (endpoint is None or bool(endpoint)))
    states = [_advance(a, x, start)]
    for _ in range(num - 1):
        states.append(_advance(a, states[-1], step))
    return np.stack(states)


def _advance(a: Entries, x: Array, time: Any) -> Array:
    """exp(time A) x by Taylor series, about the mean of the diagonal."""
    one = identity_like(a)
    shift = detached(np.sum(a.values[a.coords[0] == a.coords[1]])) / a.shape[0]
    a = a.plus(one._replace(values=-shift * one.values)).summed()
    size = np.max(apply_to(a._replace(values=np.abs(detached(a.values))), np.real(one.values)))
    steps = int(size * abs(time) / _TAYLOR_REACH) + 1
    a, growth = a._replace(values=a.values * (time / steps)), np.exp(shift * (time / steps))
    for _ in range(steps):
        term = x
        for order in range(1, _TAYLOR_TERMS):
            mark_iteration()
            term = apply_to(a, term) / order
            x = x + term
        mark_iteration()
        x = x * growth
    return x
