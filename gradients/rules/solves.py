"""Linear systems and the Cholesky factor, and what all rules of linear algebra share.

All take stacks of matrices.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from gradients.errors import refusal
from gradients.formulas import constant
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import register
from gradients.rules.arithmetic import only
from gradients.rules.products import matrix_product

_WHOLE = 96  # the side up to which the rule of `cholesky` does not split the factor
_SMALL = 1024  # entries, up to which NumPy's checks take a good part of the time


def _unchecked(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `np.linalg`. Small matrices of doubles go straight to the ufunc behind it."""
    ufunc = getattr(getattr(np.linalg, "_umath_linalg", None), function.__name__, function)
    strictly = np.errstate(all="raise")(ufunc)

    def call(*matrices: Array) -> Any:
        for a in matrices:
            if type(a) is not np.ndarray or a.dtype.char != "d" or a.ndim < 2 or a.size > _SMALL:
                return function(*matrices)
        try:
            return strictly(*matrices)
        except (FloatingPointError, ValueError):
            pass  # NumPy's own error or warning follows
        return function(*matrices)

    return call


solve = Primitive("solve", _unchecked(np.linalg.solve))
"""The right-hand side is always a matrix, or a stack of them."""
inv = Primitive("inv", _unchecked(np.linalg.inv))
_slogdet = _unchecked(np.linalg.slogdet)
cholesky = Primitive("cholesky", np.linalg.cholesky)


@register("solve", reads=[(0, -1), (0,)], holomorphic=True)
def solve_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    by_b = solve(op.inputs[0].mT, grad)
    return None if 0 in op.skip_input_indices else matrix_product(-by_b, op.outputs[0].mT), by_b


@register("inv", unused_inputs=(0,), holomorphic=True)
def inv_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    inverse = op.outputs[0].mT
    return (-(inverse @ grad @ inverse),)


@primitive("slogdet")
def slogdet(a: Array) -> tuple[Array, Array]:
    sign, magnitude = _slogdet(a)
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
    try:
        inverse = inv(a)
    except np.linalg.LinAlgError:
        raise refusal(
            "This matrix is singular, so the logarithm of its determinant has no derivative.",
            "Add a small multiple of the identity to it, or use np.linalg.det.",
            sites=op.site and [op.site],
        ) from None
    return (by_log[..., None, None] * adjoint(inverse),)


@primitive("solve_triangular")
def solve_triangular(a: Array, b: Array, *, lower: bool, unit_diagonal: bool = False) -> Array:
    """Reads one triangle of `a`. The right-hand side is a matrix, or a stack of them."""
    is_usual = type(a) is type(b) is np.ndarray and a.dtype == b.dtype == float and b.ndim == 2
    if is_usual and b.size and a.shape == (len(b), len(b)):
        # SciPy's own call, without the checks that cost more than a small system does.
        flip = not a.flags.f_contiguous
        x, info = scipy.linalg.lapack.dtrtrs(
            a.T if flip else a, b, lower != flip, flip, unit_diagonal
        )
        if not info:
            return x
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": False}
    return each_system(scipy.linalg.solve_triangular, a, b, **options)


@register("solve_triangular", reads=[(0, -1), (0,)], holomorphic=True)
def solve_triangular_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    a, lower, unit = op.inputs[0], op.attrs["lower"], op.attrs.get("unit_diagonal", False)
    by_b = solve_triangular(a.mT, grad, lower=not lower, unit_diagonal=unit)
    if 0 in op.skip_input_indices:
        return None, by_b
    read = np.tri(a.shape[-1], k=-unit, dtype=bool)
    return only(read if lower else read.T, matrix_product(-by_b, op.outputs[0].mT)), by_b


@register("cholesky", unused_inputs=(0,))
def cholesky_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """From dL = L Φ(L⁻¹ dA L⁻ᴴ), where Φ keeps the lower triangle and halves its diagonal.

    Only the lower triangle of A is read, so the upper one has no gradient.
    """
    return (_half_triangle(_by_hermitian(op.outputs[0], grad), lower=True),)


def _by_hermitian(factor: Array, grad: Array) -> Array:
    """Twice the cotangent of the Hermitian matrix, from the lower triangle of its factor's.

    A large factor is taken as [[A, 0], [B, C]], with B = K₂₁ A⁻ᴴ and C the factor of K₂₂ - B Bᴴ.
    That leaves the zeros out, and takes a fifth of the arithmetic.
    """
    n = factor.shape[-1]
    if n <= _WHOLE:
        upper = adjoint(factor)
        inner = _half_triangle(upper @ triangle(grad, lower=True), lower=True)
        inner = adjoint(solve_triangular(upper, inner, lower=False))
        inner = solve_triangular(upper, inner, lower=False)
        return inner + adjoint(inner)
    first, rest = slice(n // 2), slice(n // 2, n)
    a, b = factor[..., first, first], factor[..., rest, first]
    last = _by_hermitian(factor[..., rest, rest], grad[..., rest, rest])
    by_b = adjoint(grad[..., rest, first]) - adjoint(b) @ last
    beside = solve_triangular(adjoint(a), by_b, lower=False)
    corner = _by_hermitian(a, grad[..., first, first] - beside @ b)
    rows = [corner, beside], [adjoint(beside), last]
    return np.concatenate([np.concatenate(row, axis=-1) for row in rows], axis=-2)


def adjoint(a: Array) -> Array:
    return conjugate(a).mT


def conjugate(a: Array) -> Array:
    return np.conjugate(a) if a.dtype.kind == "c" else a


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    """`a` with zeros outside one triangle."""
    rows, columns = a.shape[-2:]
    if lower:
        return only(np.tri(rows, columns, -strict, dtype=bool), a)
    return np.where(np.tri(rows, columns, strict - 1, dtype=bool), 0, a)


def _half_triangle(a: Array, lower: bool) -> Array:
    whole = triangle(a, lower)
    if type(whole) is np.ndarray and whole.dtype.kind in "fc":
        np.einsum("...ii->...i", whole)[...] *= 0.5
        return whole
    return np.where(np.eye(a.shape[-1], dtype=bool), 0.5 * a, whole)


def folded(grad: Array, lower: bool) -> Array:
    """The cotangent of the triangle from which a Hermitian matrix was read."""
    return _half_triangle(grad + adjoint(grad), lower)


def hermitian_from(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that LAPACK reads from one triangle."""
    half = _half_triangle(a, lower)
    return half + adjoint(half)


def diagonal_matrix(entries: Array) -> Array:
    return np.where(np.eye(entries.shape[-1], dtype=bool), entries[..., None, :], 0)


def each_system(function: Callable[..., Array], *matrices: Array, **options: Any) -> Array:
    """Map a function of plain matrices over stacks. Its result is shaped like the last one."""
    batch = np.broadcast_shapes(*(m.shape[:-2] for m in matrices))
    if not batch:
        return function(*matrices, **options)
    stacks = [np.broadcast_to(m, batch + m.shape[-2:]) for m in matrices]
    result = np.empty(stacks[-1].shape, np.result_type(*stacks, np.float32))
    for place in np.ndindex(batch):
        result[place] = function(*(stack[place] for stack in stacks), **options)
    return result


def resolution(dtype: np.dtype) -> float:
    """The relative gap below which two computed eigenvalues or singular values count as one."""
    return float(np.finfo(dtype).eps) ** 0.75


@primitive("binary_scale", composite=True)
def binary_scale(x: Array, *, axis: tuple[int, ...] | None) -> Array:
    """A power of two near the largest magnitude, to divide by without rounding."""
    largest = np.max(np.abs(x), axis, keepdims=axis is not None, initial=0)
    return np.ldexp(np.ones_like(largest), np.frexp(largest)[1] - 1)


constant("binary_scale")


def refuse(op: ForwardOperation, reason: str, way_out: str) -> NoReturn:
    """Refuse, from within a rule, naming the line that ran the operation."""
    raise refusal(reason, way_out, sites=[op.site] if op.site else None)
