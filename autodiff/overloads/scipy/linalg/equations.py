"""The Sylvester, Lyapunov and Riccati equations."""

from typing import Any

import numpy as np
from scipy import linalg

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.arguments import batched, square
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact
from gradients.operation import Array
from gradients.rules import equations
from gradients.rules.solves import adjoint, inv


@overload("scipy.linalg.solve_sylvester", reason="compiled")
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return equations.solve_sylvester(square(a, True), square(b, True), inexact(q))


@overload(
    "scipy.linalg.solve_continuous_lyapunov", "scipy.linalg.solve_lyapunov", reason="compiled"
)
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    a = square(a, True, promote=True)
    return equations.solve_sylvester(a, adjoint(a), square(q, True, promote=True))


@overload("scipy.linalg.solve_continuous_are", reason="compiled")
def solve_continuous_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Array:
    return _riccati(a, b, q, r, e, s, balanced, discrete=False)


@overload("scipy.linalg.solve_discrete_are", reason="compiled")
def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Array:
    return _riccati(a, b, q, r, e, s, balanced, discrete=True)


@batched(a=2, b=2, q=2, r=2, e=2, s=2)
def _riccati(
    a: Any, b: Any, q: Any, r: Any, e: Any, s: Any, balanced: bool, discrete: bool
) -> Array:
    solver = linalg.solve_discrete_are if discrete else linalg.solve_continuous_are
    x = call_discrete(solver, a, b, q, r, e, s, balanced)
    a, b, q, r = np.atleast_2d(*map(inexact, (a, b, q, r)))
    s = np.zeros(b.shape, b.dtype) if s is None else np.atleast_2d(inexact(s))
    if e is None:
        return equations.riccati(a, b, q, r, s, x, discrete=discrete)
    # Eᴴ X E solves the standard equation of E⁻¹ A and E⁻¹ B.
    e = np.atleast_2d(inexact(e))
    inverse = inv(e)
    x = equations.riccati(inverse @ a, inverse @ b, q, r, s, adjoint(e) @ x @ e, discrete=discrete)
    return adjoint(inverse) @ x @ inverse
