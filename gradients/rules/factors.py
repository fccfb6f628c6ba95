"""The QR, LU and polar factors."""

import numpy as np

from gradients.formulas import constant
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.bases import through_complement
from gradients.rules.equations import has_zero_eigenvalue, solve_sylvester
from gradients.rules.solves import (
    adjoint,
    hermitian_from,
    refuse,
    solve,
    solve_triangular,
    triangle,
)


@primitive("qr")
def qr(a: Array, *, mode: str) -> tuple[Array, Array]:
    """`mode` is "reduced" or "complete"."""
    return tuple(np.linalg.qr(a, mode))


@primitive("has_dependent_columns")
def has_dependent_columns(r: Array) -> Array:
    """Whether a column of a triangular factor adds only rounding to those before it."""
    noise = 8 * np.finfo(r.dtype).eps * np.max(np.abs(r), -2, initial=0)
    return np.any(np.abs(np.diagonal(r, 0, -2, -1)) <= noise)


constant("has_dependent_columns")


@register("qr", unused_inputs=(0,))
def qr_grad(op: ForwardOperation, by_q: Array, by_r: Array) -> tuple[Array]:
    """After Seeger et al., "Auto-differentiating linear algebra" (2017). R's diagonal is real."""
    q, r = op.outputs
    count = min(r.shape[-2:])
    if q.shape[-1] > count:
        by_q = by_q[..., :count] + through_complement(op, q, by_q, count)
        q, r, by_r = q[..., :count], r[..., :count, :], by_r[..., :count, :]
    if has_dependent_columns(r[..., :count]):
        refuse(
            op,
            "The QR factors of a matrix with dependent columns have no derivative.",
            "Drop the dependent columns, or use np.linalg.lstsq or pinv.",
        )
    by_r = triangle(by_r, lower=False)
    square, by_square, by_rest = r[..., :count], by_r[..., :count], by_r[..., count:]
    if r.shape[-1] > count:  # the columns beyond the square are Qᴴ times those of the matrix
        by_q = by_q + q @ (r[..., count:] @ adjoint(by_rest))
    inner = hermitian_from(square @ adjoint(by_square) - adjoint(by_q) @ q, lower=True)
    by_a = adjoint(solve_triangular(square, adjoint(by_q + q @ inner), lower=False))
    return (np.concatenate([by_a, q @ by_rest], -1),)


@primitive("lu_factor")
def lu_factor(a: Array) -> tuple[Array, Array]:
    """Of one matrix: L and U in one array, and the row swaps."""
    return tuple(scipy.linalg.lu_factor(a, check_finite=False))


@primitive("row_orders")
def row_orders(swaps: Array, *, rows: int) -> tuple[Array, Array]:
    """The permutation p with A[p] = L U, and its inverse."""
    order = list(range(rows))
    for i, j in enumerate(swaps.tolist()):
        order[i], order[j] = order[j], order[i]
    return np.array(order, np.intp), np.argsort(order)


constant("row_orders")


def unpacked(packed: Array) -> tuple[Array, Array]:
    count = min(packed.shape)
    unit = np.eye(len(packed), count, dtype=packed.dtype)
    return triangle(packed[:, :count], True, strict=True) + unit, triangle(packed[:count], False)


@register("lu_factor", unused_inputs=(0,), default_zeros=False, holomorphic=True)
def lu_factor_grad(op: ForwardOperation, grad: Array, _: Array) -> tuple[Array]:
    """From L⁻¹ dA U⁻¹ = L⁻¹ dL + dU U⁻¹, whose two terms fill opposite triangles."""
    packed, swaps = op.outputs
    (rows, columns), count = packed.shape, min(packed.shape)
    lower, upper = unpacked(packed[:count, :count])
    if np.any(np.diagonal(upper) == 0):
        refuse(
            op,
            "The LU factors of a singular matrix are not differentiated.",
            "For a determinant call np.linalg.det, which is smooth here.",
        )
    square, rest = grad[:count, :count], []
    by_lower, by_upper = square, square
    if rows > count:  # L₂ = A₂ U⁻¹
        rest = [solve_triangular(upper, grad[count:].T, lower=False).T]
        by_upper = square - packed[count:].T @ rest[0]
    elif columns > count:  # U₂ = L⁻¹ A₂
        rest = [solve_triangular(lower.T, grad[:, count:], lower=False)]
        by_lower = square - rest[0] @ packed[:, count:].T
    inner = np.where(np.tri(count, k=-1, dtype=bool), lower.T @ by_lower, by_upper @ upper.T)
    inner = solve_triangular(lower.T, inner, lower=False)
    by_square = solve_triangular(upper, inner.T, lower=False).T
    by_a = np.concatenate([by_square, *rest], 0 if rows > count else 1)
    return (by_a[row_orders(swaps, rows=rows)[1]],)


@primitive("polar_factor")
def polar_factor(a: Array) -> Array:
    """The nearest matrix with orthonormal columns to one that is square or tall."""
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


@register("polar_factor")
def polar_factor_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """With A = U P, the rotation Ω = Uᴴ dU solves P Ω + Ω P = Uᴴ dA - dAᴴ U."""
    (a,), (u,) = op.inputs, op.outputs
    stretch, inner = adjoint(u) @ a, adjoint(u) @ grad
    if has_zero_eigenvalue(stretch):
        refuse(
            op,
            "The polar factors of a matrix without full rank have no derivative.",
            "Perturb the matrix, or drop the directions that it does not span.",
        )
    result = u @ solve_sylvester(stretch, stretch, inner - adjoint(inner))
    if a.shape[-2] > a.shape[-1]:
        result = result + adjoint(solve(stretch, adjoint(grad - u @ inner)))
    return (result,)
