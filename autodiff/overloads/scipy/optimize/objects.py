"""SciPy's objects in and out of a solver: bounds, constraints, sparse matrices and operators.

`solve` finds arrays in containers only. So such an object is *packed* into a named tuple on one
side of the call, and unpacked on the other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from autodiff.overloads.scipy.sparse.entries import CLASSES, Entries, entries
from autodiff.overloads.scipy.sparse.linalg.solvers import written_out
from autodiff.overloads.solving.calls import Solution, from_callers_line, solve
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.tools import concretise_tree
from autodiff.tape import walker
from autodiff.tape.context import context

_OBJECTS = (
    optimize.Bounds,
    optimize.LinearConstraint,
    optimize.NonlinearConstraint,
    optimize.LbfgsInvHessProduct,
)


class Fields(NamedTuple):
    """A packed object: its class and its attributes."""

    kind: type
    fields: dict[str, Any]


class Matrix(NamedTuple):
    """A packed sparse matrix: its class and its entries."""

    kind: type
    entries: Entries


class Operator(NamedTuple):
    """A packed LinearOperator: its dense matrix."""

    matrix: Any


def packed(value: Any) -> Any:
    def pack(part: Any) -> Any:
        if isinstance(part, _OBJECTS):
            return Fields(type(part), packed(dict(vars(part))))
        if isinstance(part, LinearOperator):
            return Operator(written_out(part, "A solver"))
        return Matrix(type(part), entries(part)) if sparse.issparse(part) else part

    return walker.mapped(value, pack)


def unpacked(value: Any) -> Any:
    def unpack(part: Any) -> Any:
        if type(part) is Matrix:
            like, (values, coords, shape) = part.kind((1, 1)), part.entries
            return Entries(values, concretise_tree(coords), concretise_tree(shape)).matrix(
                like, like.format
            )
        if type(part) is not Fields:
            return context.follow(aslinearoperator)(part.matrix) if type(part) is Operator else part
        made: Any = object.__new__(part.kind)
        vars(made).update(unpacked(part.fields))
        return made

    return walker.mapped(value, unpack, lambda x: None if type(x) in _PACKED else walker.items(x))


_PACKED = (Fields, Matrix, Operator)


def solve_packed(solver: Callable[..., Any], given: dict[str, Any]) -> Solution:
    """`solve` for arguments that may hold such objects. The result is still packed."""
    return solve(_call_unpacked, from_callers_line(solver), packed(given))


def _call_unpacked(solver: Callable[..., Any], given: dict[str, Any]) -> Any:
    return packed(solver(**unpacked(given)))


class MatrixFunction(UserFunction):
    """A Jacobian or a Hessian of the user's, which may return a sparse matrix or an operator.

    Its Programs return a code for the kind of matrix after its values, and then any pattern.
    """

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, count: int) -> None:
        super().__init__(function, args, kwargs, count=count, watched=None, several=True)
        self.bound.convert = _as_arrays

    def wrap(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        return super().wrap(lambda *args, **kwargs: _as_matrix(*plain(*args, **kwargs)))


_DENSE, _OPERATOR = -1, -2  # any other code is a position in CLASSES


def _as_arrays(matrix: Any) -> tuple[Any, ...]:
    if isinstance(matrix, LinearOperator):
        return written_out(matrix, "A solver"), _OPERATOR
    if not sparse.issparse(matrix):
        return matrix, _DENSE
    values, coords, shape = entries(matrix)
    code = next(i for i, kind in enumerate(CLASSES) if isinstance(matrix, kind))
    return values, code, np.array(coords), np.array(shape)


def _as_matrix(values: Any, code: int, *pattern: np.ndarray) -> Any:
    if code < 0:
        return values if code == _DENSE else aslinearoperator(values)
    coords, shape = pattern
    return CLASSES[code](sparse.coo_array((values, tuple(coords)), shape=tuple(shape)))
