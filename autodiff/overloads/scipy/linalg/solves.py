"""Linear systems with dense matrices, determinants and norms."""

from functools import cache, partial
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.overloads.numpy import decompositions
from autodiff.overloads.numpy import linalg as numpy_linalg
from autodiff.overloads.opaque import discrete
from autodiff.overloads.scipy.linalg.arguments import batched, by_columns, checked, matrix, square
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, operand
from gradients.operation import Array
from gradients.rules import determinants, factors, solves, structured
from gradients.rules.arithmetic import cast, item
from gradients.rules.solves import adjoint, hermitian_from, triangle

discrete("scipy.linalg", "bandwidth issymmetric ishermitian")


@overload("scipy.linalg.solve", reason="compiled")
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = square(a, check_finite, promote=True), checked(b, check_finite)
    b = b if b.ndim else np.reshape(b, 1)
    if transposed and "c" in (a.dtype.kind, b.dtype.kind):
        raise NotImplementedError("scipy.linalg.solve cannot transpose a complex matrix.")
    if a.size == 1:
        return solves.inv(a).reshape(a.shape[:-2] + (1,) * min(b.ndim, 2)) * b
    solver = partial(_solve_as, assume_a, a, bool(lower), transposed)
    return by_columns(solver, b, a.shape[-1])


def _solve_as(structure: str | None, a: Array, lower: bool, transposed: bool, b: Array) -> Array:
    """Solve with a matrix of that `structure`, reading only the entries that SciPy reads."""
    if structure in ("pos", "positive definite"):
        return _cho_solve(solves.cholesky(a if lower else adjoint(a)), True, b)
    if structure in ("sym", "symmetric"):
        return solves.solve(triangle(a, lower) + triangle(a, lower, strict=True).mT, b)
    if structure in ("her", "hermitian"):
        return solves.solve(hermitian_from(a, lower), b)
    a = a.mT if transposed else a
    if structure in ("lower triangular", "upper triangular"):
        return solves.solve_triangular(a, b, lower=structure.startswith("l") != bool(transposed))
    if structure == "diagonal":
        entries = np.diagonal(a, 0, -2, -1)
        if np.any(entries == 0):
            raise linalg.LinAlgError("A singular matrix detected.")
        return b / entries[..., None]
    if structure == "tridiagonal":
        return _solve_tridiagonal(a, b)
    # "banded" finds its band from the numbers, so an entry outside it counts once it moves.
    if structure not in (None, "gen", "general", "banded"):
        raise ValueError(f"{structure} is not a recognized matrix structure")
    return solves.solve(a, b)


@batched(a=2, b=2)
def _solve_tridiagonal(a: Array, b: Array) -> Array:
    columns = np.arange(len(a))
    rows = np.clip(columns + np.arange(-1, 2)[:, None], 0, len(a) - 1)
    return structured.solve_banded(a[rows, columns], b, lower=1, upper=1)


@overload("scipy.linalg.inv", reason="compiled")
def inv(
    a: Any, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Array:
    a = square(a, check_finite)
    if assume_a is None:
        return solves.inv(a)
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    inverse = _solve_as(assume_a, a, bool(lower), False, identity)
    if assume_a == "diagonal" and linalg.inv(np.ones((2, 2)), assume_a="diagonal").all():
        return np.where(identity == 0, a, inverse)  # this release leaves the rest as it was
    return inverse


@overload("scipy.linalg.det", reason="compiled")
def det(a: Any, check_finite: bool = True) -> Array:
    a = square(a, check_finite)
    return determinants.det(cast(a, np.result_type(a.dtype, float)))


@overload("scipy.linalg.solve_triangular", reason="compiled")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = square(a, check_finite), checked(b, check_finite)
    if trans not in (0, "N"):
        a, lower = _transposed(a, trans), not lower
    options = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    return by_columns(partial(solves.solve_triangular, a, **options), b, a.shape[-1])


def _transposed(a: Array, trans: Any) -> Array:
    if trans not in (1, 2, "T", "C"):
        raise ValueError(f"invalid value of trans: {trans!r}")
    return a.mT if trans in (1, "T") else adjoint(a)


@overload("scipy.linalg.cho_solve", reason="compiled")
def cho_solve(c_and_lower: Any, b: Any, check_finite: bool = True) -> Array:
    factor, sides = c_and_lower
    (lower,) = set(np.ravel(concretise_tree(sides)).tolist())  # a stack of factors has one for each
    factor, b = square(factor, check_finite), checked(b, check_finite)
    return by_columns(partial(_cho_solve, factor, bool(lower)), b, factor.shape[-1])


def _cho_solve(factor: Array, lower: bool, b: Array) -> Array:
    left, right = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
    return solves.solve_triangular(right, solves.solve_triangular(left, b, lower=True), lower=False)


@overload("scipy.linalg.lu_solve", reason="compiled")
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, check_finite: bool = True) -> Array:
    packed, swaps = lu_and_piv
    packed, b = square(packed, False), checked(b, check_finite)
    return by_columns(partial(_lu_solve, packed, operand(swaps), trans), b, packed.shape[-1])


@batched(packed=2, swaps=1, b=2)
def _lu_solve(packed: Array, swaps: Array, trans: int, b: Array) -> Array:
    order, inverse_order = factors.row_orders(swaps, rows=len(packed))
    if trans == 0:
        halfway = solves.solve_triangular(packed, b[order], lower=True, unit_diagonal=True)
        return solves.solve_triangular(packed, halfway, lower=False)
    packed = _transposed(packed, trans)
    halfway = solves.solve_triangular(packed, b, lower=True)
    return solves.solve_triangular(packed, halfway, lower=False, unit_diagonal=True)[inverse_order]


@overload("scipy.linalg.lstsq", reason="compiled")
@batched(a=2, b=2)
def lstsq(
    a: Any, b: Any, cond: Any = None, check_finite: bool = True, lapack_driver: str | None = None
) -> tuple[Array, Array, Array, Array]:
    a, b = matrix(a, check_finite), checked(b, check_finite)
    if len(a) != len(b):
        raise ValueError("Shape mismatch: a and b should have the same number of rows.")
    if lapack_driver not in (None, "gelsd", "gelsy", "gelss"):
        raise ValueError(f'LAPACK driver "{lapack_driver}" is not found')
    if lapack_driver == "gelsy" and cond is not None:
        unsupported("scipy.linalg.lstsq with cond and the driver 'gelsy'", "Use 'gelsd'.")
    cond = np.finfo(np.result_type(a.dtype, b.dtype)).eps if cond is None else cond
    x, residues, rank, s = decompositions.least_squares(a, b, cond)
    s = None if lapack_driver == "gelsy" else s
    if not _lstsq_keeps_shapes():
        is_empty = residues is None or s is None
        return x, np.empty(0, x.dtype) if is_empty else residues, item(rank), s
    if len(a) <= a.shape[1] or s is None:
        residues = np.empty(0, x.dtype)
    elif residues is None:
        residues = np.full(b.shape[1:], np.nan, x.dtype)
    return x, as_array(residues, x.dtype), cast(rank, np.dtype(np.int64)), s


@cache
def _lstsq_keeps_shapes() -> bool:
    """From SciPy 1.18, a matrix of deficient rank has NaN for its residues instead of none."""
    return bool(linalg.lstsq(np.zeros((2, 1)), np.ones(2))[1].size)


@overload("scipy.linalg.pinv", reason="kink")
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    if any(tolerance is not None and tolerance < 0 for tolerance in (atol, rtol)):
        raise ValueError("atol and rtol values must be positive.")
    a = matrix(a, check_finite)
    inverse, rank = decompositions.pseudoinverse(a, 0.0 if atol is None else atol, rtol)
    return (inverse, rank) if return_rank else inverse


@overload("scipy.linalg.pinvh", reason="kink")
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = hermitian_from(square(a, check_finite), bool(lower))
    return pinv(a, atol=atol, rtol=rtol, return_rank=return_rank, check_finite=False)


@overload("scipy.linalg.norm", reason="compiled")
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    a = checked(a, check_finite)
    if a.ndim != 1 or not a.size or axis is not None or keepdims or ord not in (None, 2):
        return numpy_linalg.norm(a, ord, axis, keepdims)
    scale = solves.binary_scale(a, axis=None)  # like BLAS, whose squares do not overflow
    return item(numpy_linalg.norm(a / scale) * scale)
