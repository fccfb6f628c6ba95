"""Incomplete factors. They have no derivative, and as a solver's preconditioner need none."""

from typing import Any

import numpy as np
from scipy.sparse import linalg

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.sparse.dense import as_dense
from autodiff.overloads.scipy.sparse.entries import Entries
from autodiff.overloads.scipy.sparse.linalg.solvers import (
    Factors,
    entries_of,
    is_constant,
    plain_matrix,
)
from autodiff.overloads.table import overload
from autodiff.overloads.tools import concretise_tree
from autodiff.tape import link
from autodiff.tape.context import unfollowed
from gradients.operation import Array


class IncompleteFactors(Factors):
    """What `spilu` returns for a watched matrix. A gradient through `solve` is refused."""

    def __init__(self, A: Any, *args: Any, **kwargs: Any) -> None:
        source = entries_of(A, "spilu")
        self._matrix, self.shape = source._replace(values=np.copy(source.values)), source.shape
        self._options = args, kwargs

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        rhs = as_dense(rhs)
        x = call_discrete(_solve, self._matrix, rhs, trans, *self._options)
        return link("scipy.sparse.linalg.spilu", [self._matrix.values, rhs], [x], {})[0]


def _solve(a: Entries, rhs: np.ndarray, trans: str, args: Any, kwargs: Any) -> np.ndarray:
    return linalg.spilu(plain_matrix(a), *args, **kwargs).solve(rhs, trans)


@overload("scipy.sparse.linalg.spilu", reason="refusal")
def spilu(A: Any, *args: Any, **kwargs: Any) -> Any:
    if is_constant(A):
        source = entries_of(A, "spilu")
        fixed = source._replace(values=concretise_tree(source.values))
        return unfollowed(lambda: linalg.spilu(plain_matrix(fixed), *args, **kwargs))
    return IncompleteFactors(A, *args, **kwargs)
