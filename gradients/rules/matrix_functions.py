"""The exponential, square root and logarithm of a matrix. No rule goes through eigenvectors."""

import numpy as np

from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.equations import has_zero_eigenvalue, solve_sylvester
from gradients.rules.solves import binary_scale, inv, refuse

_QUADRATURE_NODES = 12  # full precision for the logarithm of exp(X) with |X| <= 1


@primitive("expm")
def expm(a: Array) -> Array:
    return scipy.linalg.expm(a)


def expm_slope(a: Array, direction: Array) -> Array:
    """The derivative of exp(A) along E is the corner of exp([[A, E], [0, A]])."""
    n, scale = a.shape[-1], binary_scale(direction, axis=(-2, -1))
    top = np.concatenate([a, direction / scale], -1)
    bottom = np.concatenate([np.zeros(a.shape, a.dtype), a], -1)
    return expm(np.concatenate([top, bottom], -2))[..., :n, n:] * scale


@register("expm", unused_outputs=(0,), holomorphic=True)
def expm_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (expm_slope(op.inputs[0].mT, grad),)


@primitive("sqrtm")
def sqrtm(a: Array) -> Array:
    """Of one matrix. Always complex, so that the type does not depend on the numbers."""
    return scipy.linalg.sqrtm(a).astype(np.result_type(a, np.complex64))


@register("sqrtm", unused_inputs=(0,), holomorphic=True)
def sqrtm_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    root = op.outputs[0].mT
    _require_regular(op, root, "square root")
    return (solve_sylvester(root, root, grad),)


@primitive("logm")
def logm(a: Array) -> Array:
    """Of one matrix, and complex like `sqrtm`. SciPy's own draws from np.random, so is not pure."""
    t, z = scipy.linalg.schur(a)
    t, z = (t, z) if t.dtype.kind == "c" else scipy.linalg.rsf2csf(t, z)
    if not np.all(np.diagonal(t)):
        return scipy.linalg.logm(a).astype(t.dtype)  # with its warning about a singular matrix
    root, one, scale = t, np.eye(len(t), dtype=t.dtype), 1
    while np.max(np.sum(np.abs(root - one), -1), initial=0) > 0.5:
        root, scale = scipy.linalg.sqrtm(root), 2 * scale
    log, step = np.zeros_like(t), root - one
    for node, weight in zip(*np.polynomial.legendre.leggauss(_QUADRATURE_NODES)):
        log += scale * weight / 2 * scipy.linalg.solve_triangular(one + (1 + node) / 2 * step, step)
    np.fill_diagonal(log, np.log(np.diagonal(t)))
    log = z @ log @ z.conj().T
    on_cut = (np.diagonal(t).imag == 0) & (np.diagonal(t).real < 0)
    return log if a.dtype.kind == "c" or np.any(on_cut) else log.real.astype(t.dtype)


@register("logm", unused_inputs=(0,), holomorphic=True)
def logm_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """Square roots bring A near I, where log(I + Y) = ∫ (I + t Y)⁻¹ Y dt over [0, 1].

    The roots come from the result, so they lie on its side of the branch cut.
    """
    log = op.outputs[0].mT
    root = expm(log / 2)
    _require_regular(op, root, "logarithm")
    size, halvings = np.max(np.sum(np.abs(log), -1), initial=0), 4
    while size > 2**halvings:
        halvings += 4
    grad = solve_sylvester(root, root, 2 * grad)
    for step in range(2, halvings + 1):
        root = expm(log / 2**step)
        grad = solve_sylvester(root, root, 2 * grad)
    nodes, weights = (
        part.astype(log.dtype)[:, None, None]
        for part in np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
    )
    inverses = inv((1 - nodes) / 2 * np.eye(len(log), dtype=log.dtype) + (1 + nodes) / 2 * root)
    return (np.sum(weights / 2 * (inverses @ grad @ inverses), 0),)


def _require_regular(op: ForwardOperation, root: Array, name: str) -> None:
    if has_zero_eigenvalue(root):
        refuse(
            op,
            f"The {name} of a singular matrix has an infinite slope.",
            "Add a small multiple of the identity to the matrix.",
        )
