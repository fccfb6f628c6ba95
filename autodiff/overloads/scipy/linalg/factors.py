"""Triangular and orthogonal factorisations."""

from functools import cache, partial
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.arguments import batched, matrix, square
from autodiff.overloads.table import overload, unsupported
from autodiff.tape import detached
from gradients.operation import Array
from gradients.rules import eig_svd, factors, solves
from gradients.rules.arithmetic import cast
from gradients.rules.solves import adjoint, conjugate


@overload("scipy.linalg.cholesky", reason="compiled")
def cholesky(a: Any, lower: bool = False, check_finite: bool = True) -> Array:
    a = square(a, check_finite, promote=True)
    return solves.cholesky(a) if lower else solves.cholesky(a.mT).mT


@overload("scipy.linalg.cho_factor", reason="compiled")
@batched(a=2)
def cho_factor(a: Any, lower: bool = False, check_finite: bool = True) -> tuple[Array, bool]:
    a = square(a, check_finite, promote=True)
    factor = cholesky(a, lower, check_finite=False)
    keeps_other_triangle, flag_is_array = _cho_factor_conventions()
    if keeps_other_triangle:
        filled = np.tri(len(a), dtype=bool)
        factor = np.where(filled if lower else filled.T, factor, a)
    return factor, np.array(lower) if flag_is_array else lower


@cache
def _cho_factor_conventions() -> tuple[bool, bool]:
    """From SciPy 1.18, the other triangle is zeroed and `lower` comes back as an array."""
    factor, flag = linalg.cho_factor(np.eye(2) + 1)
    return bool(factor.all()), isinstance(flag, np.ndarray)


@overload("scipy.linalg.lu_factor", reason="compiled")
@batched(a=2)
def lu_factor(a: Any, check_finite: bool = True) -> tuple[Array, Array]:
    return factors.lu_factor(matrix(a, check_finite))


@overload("scipy.linalg.lu", reason="compiled")
@batched(a=2)
def lu(
    a: Any, permute_l: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Array, ...]:
    packed, swaps = factors.lu_factor(matrix(a, check_finite))
    lower, upper = factors.unpacked(packed)
    order = factors.row_orders(swaps, rows=len(a))[1]
    if permute_l:
        return lower[order], upper
    if p_indices:
        return cast(order, np.dtype(np.int32)), lower, upper
    return cast(order[:, None] == np.arange(len(a)), np.finfo(packed.dtype).dtype), lower, upper


@overload("scipy.linalg.qr", reason="compiled")
@batched(a=2)
def qr(
    a: Any, mode: str = "full", pivoting: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    if mode == "raw":
        unsupported("scipy.linalg.qr with mode='raw'", "Use mode='economic'.")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    a, pivots = matrix(a, check_finite), []
    if pivoting:
        pivots = [call_discrete(linalg.qr, a, mode="r", pivoting=True, check_finite=False)[1]]
        a = a[:, pivots[0]]
    q, r = factors.qr(a, mode="reduced" if mode in ("economic", "r") else "complete")
    if mode == "r":
        return np.concatenate([r, np.zeros((len(a) - len(r), r.shape[1]), r.dtype)]), *pivots
    return q, r, *pivots


@overload("scipy.linalg.rq", reason="compiled")
@batched(a=2)
def rq(a: Any, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic']")
    flipped = adjoint(matrix(a, check_finite))[::-1, ::-1]
    parts = [adjoint(part)[::-1, ::-1] for part in qr(flipped, mode=mode, check_finite=False)]
    return parts[0] if mode == "r" else (parts[1], parts[0])


@overload("scipy.linalg.qr_multiply", reason="compiled")
@batched(a=2, c=2)
def qr_multiply(
    a: Any,
    c: Any,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    if mode not in ("left", "right"):
        raise ValueError(f"Mode argument can only be 'left' or 'right' but not '{mode}'")
    if overwrite_c and mode == "left":
        unsupported("scipy.linalg.qr_multiply with overwrite_c", "Leave overwrite_c out.")
    q, *rest = qr(a, mode="economic", pivoting=pivoting)
    q = np.conjugate(q) if conjugate else q
    return q @ c if mode == "left" else c @ q, *rest


@overload("scipy.linalg.svd", reason="compiled")
@batched(a=2)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    full = bool(full_matrices and compute_uv)
    result = eig_svd.svd(matrix(a, check_finite), full_matrices=full, driver=lapack_driver)
    return result if compute_uv else result[1]


@overload("scipy.linalg.null_space", reason="kink")
@batched(A=2)
def null_space(
    A: Any, rcond: Any = None, *, check_finite: bool = True, lapack_driver: str = "gesdd"
) -> Array:
    a = matrix(A, check_finite)
    rcond = max(a.shape) * float(np.finfo(a.dtype).eps) if rcond is None else rcond
    basis = adjoint(eig_svd.svd(a, full_matrices=True, driver=lapack_driver)[2])
    _, rank, clean = eig_svd.pinv(a, 0.0, rcond)
    basis = basis[:, int(rank) :]
    return eig_svd.null_space(a, detached(basis), rcond) if clean else basis


@overload("scipy.linalg.polar", reason="kink")
def polar(a: Any, side: str = "right") -> tuple[Array, Array]:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    a = matrix(a, True)
    u = factors.polar_factor(a) if a.shape[-2] >= a.shape[-1] else factors.polar_factor(a.mT).mT
    return u, adjoint(u) @ a if side == "right" else a @ adjoint(u)


@overload("scipy.linalg.orthogonal_procrustes", reason="kink")
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> tuple[Array, Array]:
    a, b = matrix(A, check_finite), matrix(B, check_finite)
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"the shapes of A and B differ ({a.shape} vs {b.shape})")
    overlap = adjoint(a) @ b
    rotation = factors.polar_factor(overlap)
    return rotation, np.real(np.sum(conjugate(rotation) * overlap, (-2, -1)))


def _refuse(name: str, /, *args: Any, **kwargs: Any) -> Any:
    unsupported(
        f"scipy.linalg.{name}",
        "Call what the factors are for (eig, expm, sqrtm, solve, qr, or a matrix equation), "
        "or hold the matrix constant with ad.stop_gradient.",
    )


for _name in ("cossin", "ordqz", "qr_delete", "qr_insert", "qr_update", "qz"):
    overload(f"scipy.linalg.{_name}", reason="refusal")(partial(_refuse, _name))
