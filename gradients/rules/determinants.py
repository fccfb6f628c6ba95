"""The determinant. It is a polynomial, so its derivatives exist at singular matrices too."""

import numpy as np

from gradients.formulas import constant
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import register
from gradients.rules.solves import adjoint, diagonal_matrix, inv, refuse

det = Primitive("det", np.linalg.det)


@register("det", unused_outputs=(0,), holomorphic=True)
def det_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (grad[..., None, None] * _cofactors(op.inputs[0]),)


def _cofactors(a: Array) -> Array:
    """Written out for the smallest matrices, which come in large stacks and compile well."""
    n = a.shape[-1]
    if n <= 1:
        return np.ones(a.shape, a.dtype)
    if n == 2:
        return a[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]], a.dtype)
    if n > 3:
        return cofactors(a)
    tiled = np.concatenate([a[..., 1:, :], a[..., :2, :]], -2)
    tiled = np.concatenate([tiled[..., 1:], tiled[..., :2]], -1)
    return tiled[..., :3, :3] * tiled[..., 1:, 1:] - tiled[..., :3, 1:] * tiled[..., 1:, :3]


@primitive("cofactors")
def cofactors(a: Array) -> Array:
    """det(A) A⁻ᵀ, and by the SVD where the determinant is zero or out of range."""
    with np.errstate(all="ignore"):
        determinant = np.linalg.det(a)[..., None, None]
        size = np.abs(determinant[..., 0, 0])
        usual = (size >= np.finfo(a.dtype).tiny) & (size < np.inf)
        result = np.full(a.shape, np.nan, a.dtype)
        result[usual] = determinant[usual] * np.linalg.inv(a[usual]).mT
        rest = ~np.isfinite(result).all((-2, -1)) & np.isfinite(a).all((-2, -1))
        if rest.any():
            u, s, vh = np.linalg.svd(a[rest])
            result[rest] = _rotated_back(u, diagonal_matrix(_products_of_others(s)), vh)
    return result


def _products_of_others(x: np.ndarray) -> np.ndarray:
    one = np.ones_like(x[..., :1])
    before = np.cumprod(np.concatenate([one, x[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([one, x[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _rotated_back(u: np.ndarray, middle: np.ndarray, vh: np.ndarray) -> np.ndarray:
    """The cofactors of U M Vᴴ from those of M."""
    phase = np.linalg.det(u) * np.linalg.det(vh)
    return phase[..., None, None] * (u.conj() @ middle @ vh.conj())


@primitive("well_conditioned")
def well_conditioned(a: Array) -> Array:
    """Whether a difference of products of the inverse keeps most of its digits."""
    if not np.isfinite(a).all():
        return np.True_  # the inverse passes the NaN on
    s = np.linalg.svd(a, compute_uv=False)
    return np.all(s[..., -1] > np.finfo(s.dtype).eps ** 0.3 * s[..., 0])


constant("well_conditioned")


@register("cofactors", holomorphic=True)
def cofactors_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    (a,), (result,) = op.inputs, op.outputs
    if not well_conditioned(a):
        return (cofactors_slope(a, grad),)
    inverse = inv(a).mT
    trace = np.sum(inverse * grad, (-2, -1), keepdims=True)
    return (trace * result - result @ grad.mT @ inverse,)


@primitive("cofactors_slope")
def cofactors_slope(a: Array, direction: Array) -> Array:
    """The Hessian of the determinant times `direction`, in the basis that makes `a` diagonal."""
    u, s, vh = np.linalg.svd(a)
    on_diagonal = np.eye(a.shape[-1], dtype=bool)
    pairs = np.where(on_diagonal, 0, _products_of_others(np.where(on_diagonal, 1, s[..., None, :])))
    change = adjoint(u) @ direction @ adjoint(vh)
    along = np.sum(pairs * np.diagonal(change, 0, -2, -1)[..., None, :], -1)
    return _rotated_back(u, diagonal_matrix(along) - pairs * change.mT, vh)


@register("cofactors_slope", unused_inputs=(1,), unused_outputs=(0,), holomorphic=True)
def cofactors_slope_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    if 0 not in op.skip_input_indices:
        refuse(
            op,
            "The third derivative of the determinant of a nearly singular matrix is not supported.",
            "Write the determinant out as a polynomial.",
        )
    return None, cofactors_slope(op.inputs[0], grad)
