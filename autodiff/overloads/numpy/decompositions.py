"""numpy.linalg: eigenvalues, singular values, QR and least squares."""

from typing import Any

import numpy as np

from autodiff.overloads.numpy.linalg import singular_values, squared
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import NO_VALUE, inexact
from gradients.operation import Array
from gradients.rules import eig_svd, factors
from gradients.rules.arithmetic import cast
from gradients.rules.bases import over
from gradients.rules.solves import adjoint, hermitian_from

_EighResult, _EigResult, _SVDResult, _QRResult = (
    type(function(np.eye(1)))
    for function in (np.linalg.eigh, np.linalg.eig, np.linalg.svd, np.linalg.qr)
)
_EIG_CAN_BE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"  # before NumPy 2.5


@overload("numpy.linalg.eigh", reason="compiled")
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return _EighResult(*eig_svd.eigh(inexact(a), lower=UPLO.upper() == "L"))


@overload("numpy.linalg.eigvalsh", reason="compiled")
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return eigh(a, UPLO)[0]


@overload("numpy.linalg.eig", reason="jit")
def eig(a: Any) -> Any:
    a = inexact(a)
    values, vectors = eig_svd.eig(a)
    if _EIG_CAN_BE_REAL and a.dtype.kind != "c" and np.all(values.imag == 0):
        return _EigResult(values.real, vectors.real)
    return _EigResult(values, vectors)


@overload("numpy.linalg.eigvals", reason="compiled")
def eigvals(a: Any) -> Array:
    return eig(a)[0]


@overload("numpy.linalg._linalg._cond_svdvals", reason="compiled")
def _singular_values_for_cond(x: Any) -> Array:
    return singular_values(inexact(x))


@overload("numpy.linalg.svd", reason="compiled")
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return NotImplemented  # written with eigh
    if not compute_uv:
        return singular_values(inexact(a))
    return _SVDResult(*eig_svd.svd(inexact(a), full_matrices=bool(full_matrices)))


@overload("numpy.linalg.qr", reason="compiled")
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "economic", "e"):
        unsupported(f"numpy.linalg.qr with mode={mode!r}", "Use mode='reduced'.")
    q, r = factors.qr(inexact(a), mode="reduced" if mode == "r" else mode)
    return r if mode == "r" else _QRResult(q, r)


@overload("numpy.linalg.pinv", reason="kink")
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NO_VALUE) -> Array:
    a = inexact(a)
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is NO_VALUE else rtol
    return pseudoinverse(hermitian_from(a, lower=True) if hermitian else a, 0.0, rcond)[0]


def pseudoinverse(a: Array, atol: Any, rtol: Any) -> tuple[Array, Array]:
    """The pseudoinverse and the rank. An `rtol` of None is the size times the precision."""
    if rtol is None:
        rtol = max(a.shape[-2:], default=0) * float(np.finfo(a.dtype).eps)
    inverse, rank, clean = eig_svd.pinv(a, atol, rtol)
    if clean:
        return inverse, rank
    # The singular values that were cut off still steer the vectors of those that were kept.
    u, s, vh = eig_svd.svd(a, full_matrices=False)
    dropped = np.arange(s.shape[-1]) >= rank[..., None]
    return (adjoint(vh) * over(1, s, dropped)[..., None, :]) @ adjoint(u), rank


@overload("numpy.linalg.lstsq", reason="compiled")
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    a, b = inexact(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    if rcond is None:
        rcond = max(a.shape) * np.finfo(float).eps  # NumPy solves in double precision
    x, residues, rank, s = least_squares(a, b, rcond)
    residues = np.empty(0, s.dtype) if residues is None else np.reshape(residues, -1)
    return x, residues, cast(rank, np.dtype(np.int32)), s


def least_squares(a: Array, b: Array, rcond: Any) -> tuple[Array, Array, Array, Array]:
    """The solution, the squared residuals if LAPACK gives them, the rank and singular values."""
    a = cast(a, np.result_type(a.dtype, b.dtype))
    if not 0 < rcond < 1:
        rcond = np.finfo(a.dtype).eps / 2  # as LAPACK does
    inverse, rank = pseudoinverse(a, 0.0, rcond)
    x = inverse @ b
    overdetermined = a.shape[0] > a.shape[1] and rank == a.shape[1]
    return x, np.sum(squared(a @ x - b), 0) if overdetermined else None, rank, singular_values(a)
