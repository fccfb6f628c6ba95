"""What the rules for eigenvectors, singular vectors and orthogonal factors share.

Such vectors are defined only up to a phase, and those of a repeated value only up to a rotation.
A cotangent that depends on such a choice is either given the derivative of LAPACK's choice, or
refused.
"""

from typing import NoReturn

import numpy as np

from gradients.formulas import constant
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.solves import adjoint, conjugate, refuse, resolution


@primitive("ties", composite=True)
def ties(values: Array) -> Array:
    """For each pair of values, whether rounding in the largest could hide their gap."""
    largest = np.max(np.abs(values), -1, initial=0)[..., None, None]
    return np.abs(gaps(values)) <= resolution(values.dtype) * largest


@primitive("equal_pairs", composite=True)
def equal_pairs(values: Array) -> Array:
    """Stricter than `ties`: small values that differ are distinct, however large the others."""
    size = np.abs(values)
    scale = np.maximum(size[..., None, :], size[..., :, None])
    return np.abs(gaps(values)) <= resolution(values.dtype) * scale


@primitive("reaches", composite=True)
def reaches(grad: Array, columns: Array) -> Array:
    """Whether a cotangent is not zero in one of the marked columns."""
    return np.any((grad != 0) & columns[..., None, :])


@primitive("turns", composite=True)
def turns(basis: Array, grad: Array) -> Array:
    """Whether a cotangent feels a rotation of the basis within the space that it spans."""
    inner = adjoint(basis) @ grad
    return np.any(np.abs(inner - adjoint(inner)) > _noise(grad))


@primitive("feels_phase", composite=True)
def feels_phase(torque: Array, grad: Array, columns: Array) -> Array:
    return np.any(columns & (np.abs(torque) > _noise(grad)[..., 0]))


def _noise(grad: np.ndarray) -> np.ndarray:
    largest = np.max(np.abs(grad), (-2, -1), keepdims=True, initial=0)
    return np.sqrt(np.finfo(grad.dtype).eps) * largest


constant("ties", "equal_pairs", "reaches", "turns", "feels_phase")


def gaps(values: Array) -> Array:
    """Entry (i, j) is values[j] - values[i]."""
    return values[..., None, :] - values[..., :, None]


def over(numerator: Array, denominator: Array, left_out: Array) -> Array:
    return np.where(left_out, 0, numerator / np.where(left_out, 1, denominator))


def shared(grad: Array, values: Array) -> Array:
    """The cotangent of sorted values, shared equally among those that tie."""
    equal = equal_pairs(values)
    count = np.sum(np.where(equal, np.ones((), values.dtype), 0), -1)
    return np.sum(np.where(equal, grad[..., None, :], 0), -1) / count


def require_simple(op: ForwardOperation, grad: Array, tied: Array, what: str) -> None:
    if reaches(grad, np.sum(tied, -1) > 1):
        refuse_repeated(op, what)


def refuse_repeated(op: ForwardOperation, what: str) -> NoReturn:
    refuse(
        op,
        f"The result depends on the vectors of a repeated {what}, which have no derivative.",
        "For a function of the matrix, call scipy.linalg.expm, logm, sqrtm, polar or pinv, which "
        f"are smooth here. Otherwise perturb the matrix so that each {what} is distinct.",
    )


def torque_on(vectors: Array, grad: Array) -> Array:
    """For each column, the derivative by its phase."""
    return np.imag(np.sum(conjugate(vectors) * grad, -2))


def require_phase_free(op: ForwardOperation, torque: Array, grad: Array, columns: Array) -> None:
    if feels_phase(torque, grad, columns):
        refuse(
            op,
            "The result depends on the arbitrary phase of a complex eigen- or singular vector.",
            "Fix the phase yourself, for example by dividing the vector by one of its entries.",
        )


def anchored(op: ForwardOperation, vectors: Array, grad: Array, torque: Array, at: Array) -> Array:
    """The cotangent of vectors whose phases are such that the entries marked `at` stay real."""
    anchor = np.real(np.sum(np.where(at, vectors, 0), -2))
    loose = np.abs(anchor) < float(np.finfo(vectors.dtype).eps) ** 0.375
    require_phase_free(op, torque, grad, loose)
    return grad - np.where(at, 1j * over(torque, anchor, loose)[..., None, :], 0)


def row_mask(rows: int, row: int) -> np.ndarray:
    return (np.arange(rows) == row % max(rows, 1))[:, None]


def require_rotation_free(op: ForwardOperation, basis: Array, grad: Array) -> None:
    if turns(basis, grad):
        refuse(
            op,
            "The result depends on which basis LAPACK chose for a null space or a complement. "
            "These are vectors of a repeated singular value, zero, and have no derivative.",
            "Use only the space that they span (Z @ Z.T, say), or ask for the reduced factors.",
        )


def through_complement(op: ForwardOperation, basis: Array, grad: Array, count: int) -> Array:
    """What the columns that complete an orthonormal basis add to the first columns' cotangent.

    They stay orthogonal to the first ones: dQ₂ = -Q₁ dQ₁ᴴ Q₂.
    """
    rest, by_rest = basis[..., count:], grad[..., count:]
    require_rotation_free(op, rest, by_rest)
    return -rest @ (adjoint(by_rest) @ basis[..., :count])


@primitive("aligned", composite=True)
def aligned(vectors: Array, reference: Array) -> Array:
    """`reference`, whose columns are those of `vectors` up to a sign or a phase."""
    return reference.copy()


@register("aligned", unused_inputs=(1,))
def aligned_grad(op: ForwardOperation, grad: Array) -> tuple[Array, None]:
    vectors, result = op.inputs[0], op.outputs[0]
    if result.dtype.kind == "c":
        require_phase_free(op, torque_on(result, grad), grad, np.True_)
    overlap = np.sum(conjugate(result) * vectors, -2, keepdims=True)
    return grad * np.where(overlap == 0, 1, np.sign(overlap)), None
