"""Linear systems, determinants and the Cholesky factor. All take stacks of matrices."""

import numpy as np
import scipy

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import register

solve = Primitive("solve", np.linalg.solve)
"""The right-hand side is always a matrix, or a stack of them."""
inv = Primitive("inv", np.linalg.inv)
cholesky = Primitive("cholesky", np.linalg.cholesky)


@register("solve", reads=[(0, -1), (0,)], holomorphic=True)
def solve_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    by_b = solve(op.inputs[0].mT, grad)
    return None if 0 in op.skip_input_indices else -by_b @ op.outputs[0].mT, by_b


@register("inv", unused_inputs=(0,), holomorphic=True)
def inv_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    inverse = op.outputs[0].mT
    return (-(inverse @ grad @ inverse),)


@primitive("slogdet")
def slogdet(a: Array) -> tuple[Array, Array]:
    sign, magnitude = np.linalg.slogdet(a)
    return sign, magnitude


@register("slogdet", unused_outputs=(1,), default_zeros=False)
def slogdet_grad(op: ForwardOperation, by_sign: Array, by_log: Array) -> tuple[Array]:
    """The two results are the imaginary and the real part of one holomorphic log det."""
    (a,) = op.inputs
    if by_sign is not None and a.dtype.kind == "c":
        by_phase = 1j * np.imag(np.conjugate(op.outputs[0]) * by_sign)
        by_log = by_phase if by_log is None else by_log + by_phase
    if by_log is None:
        return (None,)
    return (by_log[..., None, None] * adjoint(inv(a)),)


@primitive("solve_triangular")
def solve_triangular(a: Array, b: Array, *, lower: bool, unit_diagonal: bool = False) -> Array:
    """Reads one triangle of `a`. The right-hand side is a matrix, or a stack of them."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": False}
    if not batch:
        return scipy.linalg.solve_triangular(a, b, **options)
    a, b = (np.broadcast_to(m, batch + m.shape[-2:]) for m in (a, b))
    result = np.empty(b.shape, np.result_type(a, b, np.float32))
    for place in np.ndindex(batch):
        result[place] = scipy.linalg.solve_triangular(a[place], b[place], **options)
    return result


@register("solve_triangular", reads=[(0, -1), (0,)], holomorphic=True)
def solve_triangular_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    a, lower, unit = op.inputs[0], op.attrs["lower"], op.attrs.get("unit_diagonal", False)
    by_b = solve_triangular(a.mT, grad, lower=not lower, unit_diagonal=unit)
    if 0 in op.skip_input_indices:
        return None, by_b
    read = np.tri(a.shape[-1], k=-unit, dtype=bool)
    return np.where(read if lower else read.T, -by_b @ op.outputs[0].mT, 0), by_b


@register("cholesky", unused_inputs=(0,))
def cholesky_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """From dL = L Φ(L⁻¹ dA L⁻ᴴ), where Φ keeps the lower triangle and halves its diagonal.

    Only the lower triangle of A is read, so the upper one has no gradient.
    """
    (factor,) = op.outputs
    upper = adjoint(factor)
    lower = np.tri(factor.shape[-1], dtype=bool)
    inner = _half_lower(upper @ np.where(lower, grad, 0), lower)
    inner = adjoint(solve_triangular(upper, inner, lower=False))
    both = solve_triangular(upper, inner, lower=False)
    return (_half_lower(both + adjoint(both), lower),)


def _half_lower(a: Array, lower: np.ndarray) -> Array:
    return np.where(lower, np.where(lower.T, 0.5 * a, a), 0)


def adjoint(a: Array) -> Array:
    return np.conjugate(a).mT if a.dtype.kind == "c" else a.mT
