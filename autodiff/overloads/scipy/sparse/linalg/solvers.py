"""scipy.sparse.linalg: linear systems, each differentiated as the system that it solves."""

import inspect
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.scipy.sparse.dense import as_dense
from autodiff.overloads.scipy.sparse.entries import Entries, entries
from autodiff.overloads.solving.calls import solve
from autodiff.overloads.solving.roots import as_root
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.table import name_of, overload, overload_each, unsupported
from autodiff.overloads.tools import concretise_tree, followed, inexact
from autodiff.staging.function import Derived
from autodiff.tape import detached
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import mark_iteration, unfollowed
from gradients.operation import Array
from gradients.rules.solves import conjugate
from gradients.rules.sparse import factored_solve, sparse_solve

_MATRIX_OPERATOR = type(linalg.aslinearoperator(np.eye(1)))
_LARGEST_OPERATOR = 1000


def entries_of(A: Any, caller: str, square: bool = True) -> Entries:
    if isinstance(A, _MATRIX_OPERATOR):
        A = A.A
    if isinstance(A, linalg.LinearOperator):
        A = written_out(A, caller)
    source = entries(A if sparse.issparse(A) else as_dense(A))
    if len(source.shape) != 2 or (square and source.shape[0] != source.shape[1]):
        raise ValueError(f"matrix must be square (has shape {source.shape})")
    return source._replace(values=inexact(source.values))


def written_out(operator: Any, caller: str) -> Array:
    """An operator has no pattern to keep, so only a small one is made a matrix."""
    if operator.shape[1] > _LARGEST_OPERATOR:
        unsupported(
            f"{caller} with a LinearOperator of more than {_LARGEST_OPERATOR} columns",
            "Pass the matrix itself, as a sparse array.",
        )
    matvec, columns = followed(operator.matvec), []
    for unit in np.eye(operator.shape[1]):
        mark_iteration()
        columns.append(as_dense(matvec(unit)))
    mark_iteration()
    return np.stack(columns, 1)


def is_constant(*values: Any) -> bool:
    """Whether nothing watched is among some matrices, operators, vectors and options."""
    for value in values:
        if isinstance(value, linalg.LinearOperator):
            value = followed(value.matvec)(np.ones(value.shape[1]))
        if scan([entries(value).values if sparse.issparse(value) else value]) == Holds.WATCHED:
            return False
    return True


def plain_matrix(a: Entries) -> Any:
    return sparse.csc_array((a.values, a.coords), shape=a.shape)


def _solve(a: Entries, b: Any, transposed: bool = False) -> Array:
    b = entries(b).dense() if sparse.issparse(b) else as_dense(b)
    if b.ndim not in (1, 2) or len(b) != a.shape[0]:
        raise ValueError(f"matrix - rhs dimension mismatch ({a.shape} - {b.shape})")
    return sparse_solve(a.values, *a.coords, b, transposed=transposed)


@overload("scipy.sparse.linalg.spsolve", reason="compiled")
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    """The options choose a way to the same solution."""
    x = _solve(entries_of(A, "spsolve"), b)
    if np.all(np.isnan(x)) and x.size:
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
    if x.ndim == 1 or x.shape[1] == 1:
        return x.reshape(-1)
    return entries(x).matrix(A, "csc") if sparse.issparse(b) else x


@overload("scipy.sparse.linalg.spsolve_triangular", reason="compiled")
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    a = entries_of(A, "spsolve_triangular")
    depth = (a.coords[0] - a.coords[1]) * (1 if lower else -1)
    if np.any(depth < 0) and np.any(a.values[depth < 0] != 0):
        unsupported(
            "scipy.sparse.linalg.spsolve_triangular of a matrix that is not triangular",
            "Take the triangle first, with scipy.sparse.tril or triu.",
        )
    a = a.where(depth >= bool(unit_diagonal))
    x = _solve(a.plus(identity_like(a)) if unit_diagonal else a, b)
    if np.all(np.isnan(x)) and x.size:
        raise np.linalg.LinAlgError("A is singular: zero entry on diagonal.")
    return x


def identity_like(a: Entries) -> Entries:
    return Entries(np.ones(a.shape[0], a.values.dtype), (np.arange(a.shape[0]),) * 2, a.shape)


def _checked_trans(trans: str) -> str:
    if trans.upper() not in ("N", "T", "H"):
        raise ValueError("trans must be N, T, or H")
    return trans.upper()


class Factors:
    """What `splu` returns for a watched matrix."""

    def __init__(self, A: Any, *options: Any, **more: Any) -> None:
        """The options choose a way to the same solutions."""
        source = entries_of(A, "splu")
        self._matrix, self.shape = source._replace(values=np.copy(source.values)), source.shape

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        trans = _checked_trans(trans)
        if trans == "H":
            return conjugate(self.solve(conjugate(as_dense(rhs)), "T"))
        x = _solve(self._matrix, rhs, transposed=trans == "T")
        if np.all(np.isnan(x)) and x.size:
            raise RuntimeError("Factor is exactly singular")
        return x

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "perm_r", "perm_c", "nnz"):
            unsupported(f"SuperLU.{name} of a watched matrix", "Use its solve method.")
        raise AttributeError(name)


overload("scipy.sparse.linalg.splu", reason="compiled")(Factors)


@overload("scipy.sparse.linalg.SuperLU.solve")
def solve_factored(factor: Any, rhs: Any, trans: str = "N") -> Array:
    trans = _checked_trans(trans)
    if trans == "H":
        return conjugate(solve_factored(factor, conjugate(as_dense(rhs)), "T"))
    return factored_solve(as_dense(rhs), factor=factor, trans=trans)


class _Operator(NamedTuple):
    """The products of a LinearOperator, as callbacks."""

    matvec: Any
    rmatvec: Any
    shape: tuple[int, int]
    dtype: Any


def _as_callbacks(operator: Any, count: int | None, watched: Any = None) -> _Operator:
    code = _code_of(operator)  # for the search of captured state, which skips SciPy's classes
    matvec = UserFunction(_product, (operator.matvec, code), count=count, watched=watched)
    rmatvec = UserFunction(_product, (operator.rmatvec, code), count=count, watched=None)
    return _Operator(matvec, rmatvec, operator.shape, operator.dtype)


def _product(x: Array, product: Any, _: Any) -> Array:
    return followed(product)(x)


def _code_of(value: Any) -> list[Any]:
    """The user's functions behind an operator, which may be a sum or a product of others."""
    if type(value) is tuple:
        return [code for part in value for code in _code_of(part)]
    if isinstance(value, linalg.LinearOperator):
        return [value._matvec, *_code_of(tuple(vars(value).values()))]
    return [value] if callable(value) else []


def is_matrix_free(A: Any) -> bool:
    return isinstance(A, linalg.LinearOperator) and not isinstance(A, _MATRIX_OPERATOR)


def run_iteration(solver: Any, A: Any, b: Array, options: dict[str, Any]) -> tuple[Any, Any]:
    """SciPy's result, and `A` as Entries or, if it is matrix-free, as the Callback of its product.

    The Callback is None if nothing in the solve is tracked.
    """
    name, is_free = solver.__name__, is_matrix_free(A)
    a = _as_callbacks(A, 1, (0,)) if is_free else entries_of(A, name, square=False)
    if reports := options.get("callback") is not None:
        options["callback"] = UserFunction(options["callback"], count=None)
    for key in options.keys() & {"M", "M1", "M2"}:
        if isinstance(options[key], linalg.LinearOperator) and (reports or is_free):
            options[key] = _as_callbacks(options[key], None if reports else 1)
        elif isinstance(options[key], linalg.LinearOperator):
            # It may close over watched values, and the solution does not depend on it.
            options[key] = options["maxiter"] = None
        elif options[key] is not None:
            options[key] = entries_of(options[key], name)
    if isinstance(a, _Operator):
        a.matvec.sample = [np.zeros(A.shape[1], b.dtype)]  # for b = 0 it is never called
        result, tracked = solve(_run_plain, solver, a, b, options)
        return result, a.matvec.callback if tracked else None
    if reports:
        return solve(_run_plain, solver, a, b, options).result, a
    return call_discrete(_run_plain, solver, a, b, options), a


def _run_plain(solver: Any, a: Any, b: np.ndarray, options: dict[str, Any]) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, _Operator):
            return linalg.LinearOperator(value.shape, *value[:2], dtype=value.dtype)
        return plain_matrix(value).tocsr() if isinstance(value, Entries) else value

    return solver(plain(a), b, **{name: plain(option) for name, option in options.items()})


def _iterate(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own iterate, with the derivative of the exact solution."""
    options = inspect.signature(solver).bind(*args, **kwargs).arguments
    b, shift = inexact(as_dense(options.pop("b"))).reshape(-1), options.get("shift", 0.0)
    (found, info), a = run_iteration(solver, options.pop("A"), b, options)
    if a is None:
        return found, info
    if isinstance(a, Entries):
        if "shift" in options:
            a = a.plus((one := identity_like(a))._replace(values=-shift * one.values))
        exact = _solve(a, b)
        solved = info == 0 and np.max(np.abs(found - exact)) <= 0.1 * np.max(np.abs(found))
        x = with_slope_of(found, exact)
    else:
        misfit = Derived(a, lambda x, b, shift, *rest: [a.inline(x, *rest)[0] - shift * x - b])
        solved, x = info == 0, as_loose_root(found, misfit, [b, inexact(shift), *a.tensors()])
    if not solved:
        unsupported(
            f"A call of {name_of(solver)} that does not reach a unique solution",
            "Allow it more iterations, tighten rtol, or make the matrix nonsingular.",
        )
    return x, info


def as_loose_root(x: Array, misfit: Derived, parameters: list[Array]) -> Array:
    """`as_root` for an iterate that may miss the solution by a tenth of its size."""
    return as_root(x, misfit, parameters, 100 * np.max(np.abs(detached(x))))


_KRYLOV = "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr"
overload_each("scipy.sparse.linalg", _KRYLOV, _iterate, reason="solver")


def _refuse(name: str, way_out: str, /, *args: Any, **kwargs: Any) -> Any:
    if not is_constant(*args, *kwargs.values()):
        unsupported(f"scipy.sparse.linalg.{name}", way_out)
    if any(isinstance(value, linalg.LinearOperator) for value in (*args, *kwargs.values())):
        return NotImplemented

    def fixed(value: Any) -> Any:
        if not sparse.issparse(value):
            return concretise_tree(value)
        source = entries(value)
        return unfollowed(plain_matrix, source._replace(values=concretise_tree(source.values)))

    options = {key: fixed(value) for key, value in kwargs.items()}
    return unfollowed(getattr(linalg, name), *map(fixed, args), **options)


overload("scipy.sparse.linalg.lobpcg", reason="refusal")(partial(_refuse, "lobpcg", "Use eigsh."))
