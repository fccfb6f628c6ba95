"""Schur, Hessenberg, LDL and balanced forms.

SciPy's own call gives the values and every discrete choice: order, signs, pivots and scales. The
derivatives come from a smooth construction that makes the same choices.
"""

from typing import Any

import numpy as np
from scipy import linalg

from autodiff.overloads.numpy.linalg import norm
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.arguments import batched, square, with_slope_of
from autodiff.overloads.scipy.linalg.eigenvalues import matching
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import concretise_tree, writable_zeros
from autodiff.tape import detached
from autodiff.tape.context import mark_iteration
from gradients.operation import Array
from gradients.rules import eig_svd, factors, solves
from gradients.rules.arithmetic import cast
from gradients.rules.bases import aligned, ties
from gradients.rules.solves import adjoint, conjugate, resolution, triangle


@overload("scipy.linalg.schur", reason="compiled")
@batched(a=2)
def schur(
    a: Any, output: str = "real", lwork: Any = None, sort: Any = None, check_finite: bool = True
) -> tuple[Any, ...]:
    """The Schur vectors are the eigenvectors, made orthonormal in turn."""
    a = square(a, check_finite)
    t, z, *count = call_discrete(linalg.schur, a, output, lwork, sort=sort, check_finite=False)
    if not a.size:
        return t, z, *count
    values, vectors = eig_svd.eig(a)
    if np.sum(ties(values)) > len(values):
        unsupported(
            "The Schur form of a matrix with a repeated eigenvalue",
            "Call what it is for (expm, sqrtm, logm, or a matrix equation), which is smooth here.",
        )
    vectors = vectors[:, call_discrete(_order_in, t, values)]
    pairs = np.flatnonzero(concretise_tree(np.diagonal(t, -1) != 0))
    if t.dtype.kind == "c":
        basis = aligned(factors.qr(vectors, mode="reduced")[0], z)
    else:
        second = np.isin(np.arange(len(a)), pairs + 1)
        basis = factors.qr(np.where(second, vectors.imag, vectors.real), mode="reduced")[0]
        basis = _standardised(basis @ detached(basis.T @ z), a, pairs)
    filled = np.tri(len(a), dtype=bool).T
    filled[pairs + 1, pairs] = True
    form = np.where(filled, adjoint(basis) @ a @ basis, 0)
    return with_slope_of(t, form), with_slope_of(z, basis), *count


def _order_in(t: np.ndarray, values: np.ndarray) -> np.ndarray:
    coupling = np.sqrt(np.abs(np.diagonal(t, 1))) * np.sqrt(np.abs(np.diagonal(t, -1)))
    return matching(np.diagonal(t) - 1j * np.diff(np.r_[0, -coupling, 0]), values)


def _standardised(z: Array, a: Array, pairs: np.ndarray) -> Array:
    """Turn the plane of each complex pair so that its block keeps equal diagonal entries."""
    if not pairs.size:
        return z
    t, i, j = z.T @ a @ z, pairs, pairs + 1
    shear = t[i, j] + t[j, i]
    if np.any(np.abs(shear) <= resolution(t.dtype) * np.max(np.abs(t))):
        unsupported(
            "A real Schur form with a block that is a pure rotation", "Use output='complex'."
        )
    angle = np.arctan((t[j, j] - t[i, i]) / shear) / 2
    turned = z.copy()
    turned[:, i] = np.cos(angle) * z[:, i] + np.sin(angle) * z[:, j]
    turned[:, j] = np.cos(angle) * z[:, j] - np.sin(angle) * z[:, i]
    return turned


@overload("scipy.linalg.hessenberg", reason="compiled")
@batched(a=2)
def hessenberg(a: Any, calc_q: bool = False, check_finite: bool = True) -> Any:
    """The columns of Q are those of Arnoldi's process from the first unit vector."""
    a = square(a, check_finite)
    if len(a) <= 2:
        return (a, np.eye(len(a))) if calc_q else a
    h, found = call_discrete(linalg.hessenberg, a, True, check_finite=False)
    below = np.real(np.diagonal(h, -1))
    if np.any(np.abs(below) <= resolution(a.dtype) * np.max(np.abs(h))):
        unsupported(
            "A Hessenberg form with a zero below its diagonal",
            "It is not unique. Reduce each diagonal block by itself.",
        )
    q = found[:, :1]
    for k in range(len(a) - 1):
        mark_iteration()
        column = a @ q[:, k]
        column = column - q @ (adjoint(q) @ column)
        column = np.sign(below[k]) * column / norm(column)
        q = np.concatenate([q, with_slope_of(found[:, k + 1], column)[:, None]], 1)
    mark_iteration()
    h = with_slope_of(h, np.triu(adjoint(q) @ a @ q, -1))
    return (h, q) if calc_q else h


@overload("scipy.linalg.ldl", reason="compiled")
@batched(A=2)
def ldl(
    A: Any, lower: bool = True, hermitian: bool = True, check_finite: bool = True
) -> tuple[Array, Array, Array]:
    a = square(A, check_finite, promote=True)
    factor, d, order = call_discrete(linalg.ldl, a, lower, hermitian, check_finite=False)
    if not a.size:
        return factor, d, order
    mirror = adjoint if hermitian else np.transpose
    half = triangle(a, bool(lower), strict=True)
    whole = half + mirror(half) + np.diag(np.diagonal(a.real if hermitian else a))
    turn = np.s_[:] if lower else np.s_[::-1]
    joined = concretise_tree(np.diagonal(d[turn, turn], -1) != 0)
    unit, blocks = _eliminate(whole[order][:, order][turn, turn], joined, hermitian)
    unit = unit[turn, turn][call_discrete(np.argsort, order)]
    return with_slope_of(factor, unit), with_slope_of(d, blocks[turn, turn]), order


def _eliminate(rest: Array, joined: np.ndarray, hermitian: bool) -> tuple[Array, Array]:
    """L and D without pivoting. A row that is `joined` forms one pivot with the next."""
    n, start = len(rest), 0
    unit, blocks = writable_zeros((n, n), rest.dtype), writable_zeros((n, n), rest.dtype)
    while start < n:
        mark_iteration()
        size = 2 if start < n - 1 and joined[start] else 1
        here, pivot, below = slice(start, start + size), rest[:size, :size], rest[size:, :size]
        blocks[here, here] = pivot
        start += size
        if start < n:
            if solves.slogdet(pivot)[0] == 0:
                unsupported("scipy.linalg.ldl with a zero pivot", "Shift the matrix's diagonal.")
            unit[start:, here] = ratios = solves.solve(pivot.T, below.T).T
            rest = rest[size:, size:] - ratios @ (conjugate(below) if hermitian else below).T
    mark_iteration()
    return unit + np.eye(n, dtype=unit.dtype), blocks


@overload("scipy.linalg.matrix_balance", reason="compiled")
@batched(A=2)
def matrix_balance(
    A: Any, permute: bool = True, scale: bool = True, separate: bool = False
) -> tuple[Array, Any]:
    a = square(A, True, promote=True)
    scales, order = call_discrete(linalg.matrix_balance, a, permute, scale, True)[1]
    ratios = cast(scales / scales[:, None], a.dtype)
    transform = call_discrete(linalg.matrix_balance, a, permute, scale, separate)[1]
    return a[order][:, order] * ratios, transform
