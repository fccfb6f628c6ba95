"""The Sylvester, Lyapunov and Riccati equations, differentiated implicitly."""

import numpy as np

from gradients.errors import refusal
from gradients.formulas import constant
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.solves import adjoint, each_system, resolution, solve


@primitive("solve_sylvester")
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    """X with A X + X B = Q, for stacks too."""
    dtype = np.result_type(a, b, q)  # a real Schur form does not serve a complex equation
    matrices = (m.astype(dtype, copy=False) for m in (a, b, q))
    if not all(np.isfinite(m).all() for m in (a, b)):
        return each_system(lambda a, b, q: np.full_like(q, np.nan), *matrices)
    return each_system(scipy.linalg.solve_sylvester, *matrices)


@register("solve_sylvester", unused_inputs=(2,), holomorphic=True)
def solve_sylvester_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array, Array]:
    (a, b, _), (x,) = op.inputs, op.outputs
    by_q = solve_sylvester(a.mT, b.mT, grad)
    return -by_q @ x.mT, -x.mT @ by_q, by_q


@primitive("has_zero_eigenvalue")
def has_zero_eigenvalue(a: Array) -> Array:
    """Whether A X + X A = Q has no unique solution, for a principal square root A."""
    if not np.isfinite(a).all():
        return np.True_
    size = np.abs(np.linalg.eigvals(a))
    return np.any(size <= resolution(a.dtype) * np.max(size, -1, keepdims=True, initial=0))


constant("has_zero_eigenvalue")


def _solve_stein(a: Array, q: Array) -> Array:
    """X with X = A X Aᴴ + Q, for a stable A. A Cayley transform makes it a Sylvester equation."""
    identity = np.eye(len(a), dtype=a.dtype)
    b = solve(a + identity, a - identity)
    return solve_sylvester(b, adjoint(b), -0.5 * (identity - b) @ q @ adjoint(identity - b))


@primitive("riccati")
def riccati(a: Array, b: Array, q: Array, r: Array, s: Array, x: Array, *, discrete: bool) -> Array:
    """`x`, which solves the algebraic Riccati equation, as a function of its coefficients."""
    return x.copy()


def _check_solves(*terms: Array) -> None:
    """Without a stabilising solution, SciPy may return a matrix that solves nothing."""
    first, second, third = terms
    size = np.max(np.abs(first) + np.abs(second) + np.abs(third), initial=0)
    tolerance = np.finfo(first.dtype).eps ** (1 / 3)
    if np.max(np.abs(first + second + third), initial=0) > tolerance * size + np.finfo(float).tiny:
        raise refusal(
            "SciPy's result does not solve this Riccati equation, so it has no derivative.",
            "Check that the system can be stabilised and that the weights are positive.",
        )


@register("riccati", unused_inputs=(5,))
def riccati_grad(op: ForwardOperation, grad: Array) -> tuple[Array, ...]:
    """The gain is optimal, so X changes as the cost of the closed loop does at a fixed gain.

    Q and R must be Hermitian, and so are their gradients.
    """
    (a, b, q, r, s, _), (x,) = op.inputs, op.outputs
    grad, weighed = 0.5 * (grad + adjoint(grad)), adjoint(b) @ x
    if op.attrs["discrete"]:
        gain = solve(r + weighed @ b, weighed @ a + adjoint(s))
        loop = a - b @ gain
        _check_solves(q - s @ gain, adjoint(a) @ x @ loop, -x)
        by_q = _solve_stein(loop, grad)
        by_a = 2 * x @ loop @ by_q
    else:
        gain = solve(r, weighed + adjoint(s))
        loop = a - b @ gain
        _check_solves(q - s @ gain, adjoint(a) @ x, x @ loop)
        by_q = solve_sylvester(loop, adjoint(loop), -grad)
        by_a = 2 * x @ by_q
    back = adjoint(gain)
    return by_a, -by_a @ back, by_q, gain @ by_q @ back, -2 * by_q @ back, None
