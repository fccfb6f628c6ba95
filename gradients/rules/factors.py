"""The QR, LU and polar factors."""

import numpy as np

from gradients.formulas import constant, elementwise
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


@primitive("arbitrary_columns", composite=True)
def arbitrary_columns(r: Array) -> Array:
    """Marks Q's columns from the first one on where the matrix adds only rounding to its span."""
    noise = 8 * np.finfo(r.dtype).eps * np.max(np.abs(r), -2, initial=0)
    return np.cumsum(np.abs(np.diagonal(r, 0, -2, -1)) <= noise, -1) > 0


constant("arbitrary_columns")


@primitive("unknown_slope", composite=True)
def unknown_slope(zeros: Array) -> Array:
    """Zeros that were left out of a gradient. If they move, its next derivative is NaN."""
    return np.zeros_like(zeros)


elementwise("unknown_slope", lambda g: g * np.nan)


@register("qr")
def qr_grad(op: ForwardOperation, by_q: Array, by_r: Array) -> tuple[Array]:
    """After Seeger et al., "Auto-differentiating linear algebra" (2017). R's diagonal is real."""
    q, r = op.outputs
    count = min(r.shape[-2:])
    by_r = triangle(by_r, lower=False)
    if np.any(arbitrary := arbitrary_columns(r[..., :count])):
        return (_leading_qr_grad(op, by_q, by_r, arbitrary),)
    if q.shape[-1] > count:
        by_q = by_q[..., :count] + through_complement(op, q, by_q, count)
        q, r, by_r = q[..., :count], r[..., :count, :], by_r[..., :count, :]
    square, by_square, by_rest = r[..., :count], by_r[..., :count], by_r[..., count:]
    if r.shape[-1] > count:  # the columns beyond the square are Qᴴ times those of the matrix
        by_q = by_q + q @ (r[..., count:] @ adjoint(by_rest))
    inner = hermitian_from(square @ adjoint(by_square) - adjoint(by_q) @ q, lower=True)
    by_a = adjoint(solve_triangular(square, adjoint(by_q + q @ inner), lower=False))
    return (np.concatenate([by_a, q @ by_rest], -1),)


def _leading_qr_grad(op: ForwardOperation, by_q: Array, by_r: Array, arbitrary: Array) -> Array:
    """Only Q's columns before the first dependent one count, and those rows of R = Qᴴ A."""
    (a,), (q, r), count = op.inputs, op.outputs, arbitrary.shape[-1]
    columns, rows = arbitrary[..., None, :], arbitrary[..., :, None]
    rest, by_q, by_r = by_q[..., count:], by_q[..., :count], by_r[..., :count, :]
    left_out = rest, np.where(columns, by_q, 0), np.where(rows, by_r, 0)
    if any(np.any(part != 0) for part in left_out):
        refuse(
            op,
            "The result depends on the QR factors at or beyond one of the matrix's dependent "
            "columns, where they have no derivative.",
            "Drop the dependent columns, or use np.linalg.lstsq or pinv.",
        )
    q, by_r = np.where(columns, 0, q[..., :count]), np.where(rows, 0, by_r)
    square = np.where(columns, np.eye(count, dtype=r.dtype), r[..., :count, :count])
    by_q = np.where(columns, 0, by_q) + a @ adjoint(by_r)
    inner = hermitian_from(-adjoint(by_q) @ q, lower=True)
    leading = adjoint(solve_triangular(square, adjoint(by_q + q @ inner), lower=False))
    by_a = q @ by_r + leading @ np.eye(count, a.shape[-1], dtype=r.dtype)
    return by_a + sum(np.sum(unknown_slope(part), (-2, -1), keepdims=True) for part in left_out)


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
