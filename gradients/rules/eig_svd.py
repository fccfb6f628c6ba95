"""Eigenvalues, singular values and their vectors. All take stacks of matrices.

The rules follow Giles, "An extended collection of matrix derivative results" (2008). Tied values
share their cotangent equally, and a cotangent that reaches their vectors is refused; see `bases`.
"""

import numpy as np

from gradients.formulas import constant
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules import bases
from gradients.rules.bases import gaps, over, shared, ties, torque_on
from gradients.rules.solves import (
    adjoint,
    conjugate,
    diagonal_matrix,
    folded,
    refuse,
    resolution,
    solve,
)


@primitive("eigh")
def eigh(a: Array, *, lower: bool, driver: str | None = None) -> tuple[Array, Array]:
    """Reads one triangle. The vectors' signs depend on the driver; SciPy's take one matrix."""
    if driver is None:
        return tuple(np.linalg.eigh(a, "L" if lower else "U"))
    return tuple(scipy.linalg.eigh(a, lower=lower, driver=driver, check_finite=False))


@register("eigh", unused_inputs=(0,), default_zeros=False)
def eigh_grad(op: ForwardOperation, by_values: Array, by_vectors: Array) -> tuple[Array]:
    (values, vectors), lower = op.outputs, op.attrs["lower"]
    left = 0 if by_values is None else vectors * shared(by_values, values)[..., None, :]
    if by_vectors is not None:
        tied = ties(values)
        bases.require_simple(op, by_vectors, tied, "eigenvalue")
        if vectors.dtype.kind == "c":
            # The reduction to a real tridiagonal matrix leaves the first or the last row real.
            row = bases.row_mask(vectors.shape[-2], 0 if lower else -1)
            torque = torque_on(vectors, by_vectors)
            by_vectors = bases.anchored(op, vectors, by_vectors, torque, row)
        left = left + vectors @ over(adjoint(vectors) @ by_vectors, gaps(values), tied)
    return (folded(left @ adjoint(vectors), lower),)


@primitive("eig")
def eig(a: Array, *, by_scipy: bool = False) -> tuple[Array, Array]:
    """Always complex, so that the types do not depend on the numbers."""
    dtype = np.result_type(a, np.complex64)
    values, vectors = scipy.linalg.eig(a) if by_scipy else np.linalg.eig(a)  # signs may differ
    return values.astype(dtype, copy=False), vectors.astype(dtype, copy=False)


@primitive("defective", composite=True)
def defective(values: Array, vectors: Array) -> Array:
    """Whether the eigenvectors fail to be a basis, as far as rounding lets one tell."""
    if np.any(np.linalg.slogdet(vectors).sign == 0):
        return np.True_
    left, limit = np.abs(np.linalg.inv(vectors)), np.finfo(values.dtype).eps ** -0.4
    repeated = np.sum(ties(values), -1) > 1
    # Unlike the norm of a left vector, this does not grow when the matrix is badly scaled.
    cancellation = np.sum(left * np.abs(vectors).mT, -1)
    return np.any(~(cancellation < limit) | (repeated & (np.max(left, -1, initial=0) > limit)))


@primitive("largest_real_entries", composite=True)
def largest_real_entries(vectors: Array) -> Array:
    """Marks the entry of each eigenvector that LAPACK made real."""
    real = np.abs(vectors.imag) <= np.finfo(vectors.dtype).eps
    best = np.argmax(np.abs(vectors) + real, -2, keepdims=True)
    return np.arange(vectors.shape[-2])[:, None] == best


constant("defective", "largest_real_entries")


@register("eig", unused_inputs=(0,), default_zeros=False)
def eig_grad(op: ForwardOperation, by_values: Array, by_vectors: Array) -> tuple[Array]:
    values, vectors = op.outputs
    if not values.size:
        return (None,)
    if defective(values, vectors):
        refuse(
            op,
            "This matrix has a repeated eigenvalue with too few eigenvectors, where the "
            "eigenvalues have no derivative.",
            "Use the trace, the determinant or scipy.linalg.expm, which are smooth here, or "
            "perturb the matrix.",
        )
    inner = 0 if by_values is None else diagonal_matrix(shared(by_values, values))
    if by_vectors is not None:
        tied = ties(values)
        bases.require_simple(op, by_vectors, tied, "eigenvalue")
        along = np.sum(conjugate(vectors) * by_vectors, -2)
        by_vectors = bases.anchored(
            op, vectors, by_vectors, np.imag(along), largest_real_entries(vectors)
        )
        by_vectors = by_vectors - vectors * np.real(along)[..., None, :]  # they stay of length 1
        inner = inner + over(adjoint(vectors) @ by_vectors, conjugate(gaps(values)), tied)
    return (solve(adjoint(vectors), inner @ adjoint(vectors)),)


@primitive("svd")
def svd(a: Array, *, full_matrices: bool, driver: str | None = None) -> tuple[Array, Array, Array]:
    """A driver of SciPy's takes one matrix."""
    if driver is None:
        return tuple(np.linalg.svd(a, full_matrices))
    return tuple(scipy.linalg.svd(a, full_matrices, check_finite=False, lapack_driver=driver))


@register("svd", unused_inputs=(0,), default_zeros=False)
def svd_grad(op: ForwardOperation, by_u: Array, by_s: Array, by_vh: Array) -> tuple[Array]:
    """A singular value of zero is at a kink, like |x|, and passes nothing on."""
    all_u, s, all_vh = op.outputs
    count = s.shape[-1]
    u, vh = all_u[..., :count], all_vh[..., :count, :]
    result = 0
    if by_s is not None:
        result = (u * np.where(s == 0, 0, shared(by_s, s))[..., None, :]) @ vh
    if by_u is None and by_vh is None:
        return (result,)

    tied, vanishes = ties(s), s <= resolution(s.dtype) * s[..., :1]
    all_v = adjoint(all_vh)
    by_v = None if by_vh is None else adjoint(by_vh)
    for grad in (by_u, by_v):
        if grad is not None:
            bases.require_simple(op, grad[..., :count], tied, "singular value")
    if u.dtype.kind == "c":
        by_v = _with_fixed_phases(op, all_u, by_u, all_v, by_v, vanishes)
    spin_u, tilt_u = _motions(op, all_u, by_u, s, vanishes)
    spin_v, tilt_v = _motions(op, all_v, by_v, s, vanishes)
    sums, both_vanish = s[..., None, :] + s[..., :, None], tied & vanishes[..., None]
    inner = over(spin_u + spin_v, gaps(s), tied) + over(spin_u - spin_v, sums, both_vanish)
    result = result + (u @ inner + tilt_u) @ vh
    return (result if by_v is None or vh.shape[-1] == count else result + u @ adjoint(tilt_v),)


def _motions(
    op: ForwardOperation, basis: Array, grad: Array, s: Array, vanishes: Array
) -> tuple[Array, Array]:
    """The cotangents of a rotation of the singular vectors within their span, and out of it."""
    if grad is None:
        return 0, 0
    count = s.shape[-1]
    vectors, outside = basis[..., :count], grad[..., :count]
    inner = adjoint(vectors) @ outside
    spin = 0.5 * (inner - adjoint(inner))
    if basis.shape[-2] == count:
        return spin, 0
    if basis.shape[-1] > count:
        outside = outside + bases.through_complement(op, basis, grad, count)
    if bases.reaches(outside, vanishes):
        bases.refuse_repeated(op, "singular value")
    return spin, over(outside - vectors @ inner, s[..., None, :], vanishes[..., None, :])


def _with_fixed_phases(
    op: ForwardOperation, u: Array, by_u: Array, v: Array, by_v: Array, vanishes: Array
) -> Array:
    """A pair of vectors shares a free phase. For a tall matrix, LAPACK keeps V's first row real."""
    count = vanishes.shape[-1]
    torque, grads = 0, []
    for vectors, grad in ((u, by_u), (v, by_v)):
        if grad is not None:
            grads.append(grad[..., :count])
            own = torque_on(vectors[..., :count], grads[-1])
            bases.require_phase_free(op, own, grads[-1], vanishes)
            torque = torque + own
    is_tall = v.shape[-2] == count
    anchor = np.real(v[..., 0, :count])
    loose = np.abs(anchor) < float(np.finfo(v.dtype).eps) ** 0.375 if is_tall else np.True_
    bases.require_phase_free(op, torque, np.concatenate(grads, -2), loose)
    if not is_tall:
        return by_v
    push = np.where(bases.row_mask(count, 0), -1j * over(torque, anchor, loose)[..., None, :], 0)
    return push if by_v is None else by_v + push


@primitive("pinv", composite=True)
def pinv(a: Array, atol: Array, rtol: Array) -> tuple[Array, Array, Array]:
    """Also the rank, and whether the singular values that were cut off are mere rounding."""
    u, s, vh = svd(a, full_matrices=False)
    kept = s > np.expand_dims(atol, -1) + np.expand_dims(rtol, -1) * s[..., :1]
    smallest_kept = np.min(s, -1, where=kept, initial=np.inf, keepdims=True)
    clean = np.all(kept | (s <= np.sqrt(np.finfo(s.dtype).eps) * smallest_kept))
    return (adjoint(vh) * over(1, s, ~kept)[..., None, :]) @ adjoint(u), np.sum(kept, -1), clean


@register("pinv", default_zeros=False)
def pinv_grad(op: ForwardOperation, grad: Array, *_: Array) -> tuple[Array, None, None]:
    """At constant rank, after Golub and Pereyra (1973). No product is larger than the matrix."""
    a, inverse = op.inputs[0], op.outputs[0]
    if a.shape[-2] < a.shape[-1]:
        return _tall_pinv_grad(a.mT, inverse.mT, grad.mT).mT, None, None
    return _tall_pinv_grad(a, inverse, grad), None, None


def _tall_pinv_grad(a: Array, inverse: Array, grad: Array) -> Array:
    back, flipped = adjoint(inverse), adjoint(grad)
    inner = grad @ back
    off_range = (flipped - a @ adjoint(inner)) @ (inverse @ back)
    off_domain = adjoint(inner) - adjoint(inner) @ (inverse @ a)
    return back @ (off_domain - inner) + off_range


@primitive("null_space", composite=True)
def null_space(a: Array, basis: Array, rtol: Array) -> Array:
    """`basis`, which spans the null space of `a`, as a function of `a` at constant rank."""
    return basis.copy()


@register("null_space", unused_inputs=(1,))
def null_space_grad(op: ForwardOperation, grad: Array) -> tuple[Array, None, None]:
    (a, _, rtol), (basis,) = op.inputs, op.outputs
    bases.require_rotation_free(op, basis, grad)
    return -adjoint(pinv(a, 0.0, rtol)[0]) @ grad @ adjoint(basis), None, None
