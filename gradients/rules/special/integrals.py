"""Exponential, trigonometric and elliptic integrals (DLMF 6, 8.19, 19 and 22)."""

from math import factorial, pi

import numpy as np

from gradients.formulas import elementwise
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.edges import patched
from gradients.rules.special.tools import (
    near_zero,
    polynomial,
    raised,
    refuse_if,
    several,
    sp,
    summed,
    weighted,
)

_SINH_RATIO = [0 if k % 2 else 1 / factorial(k + 1) for k in range(13)]
_SIN_RATIO = [(-1) ** (k // 2) * term for k, term in enumerate(_SINH_RATIO)]
_LOG_RATIO = [-1 / (k + 1) for k in range(14)]
_SCALED_EXP1_SLOPE = [
    0,
    *[(-1) ** k * (k - 1) * factorial(k - 1) for k in range(1, 16)],
]  # in 1 / x

elementwise("exp1", lambda g, x: -g * (np.exp(-x) / x), holomorphic=True)
elementwise("expi", lambda g, x: g * (np.exp(x) / x), holomorphic=True)
elementwise(
    "_scaled_exp1",
    lambda g, x, out: (
        g
        * patched(
            out - 1 + out / x, x > 100, lambda: polynomial(np.divide(1, x), _SCALED_EXP1_SLOPE)
        )
    ),
)
elementwise(
    "expn",
    None,
    lambda g, x, y, out: -g * np.where(x < 1, out + out / y, sp.expn(np.maximum(x, 1) - 1, y)),
)
elementwise(
    "spence",
    lambda g, x: g * near_zero(1 - x, 0.05, _LOG_RATIO, lambda t: np.log(x) / t),
    holomorphic=True,
)
several(
    "sici",
    lambda x, si, ci: (near_zero(x, 0.3, _SIN_RATIO, lambda x: np.sin(x) / x), np.cos(x) / x),
)
several(
    "shichi",
    lambda x, shi, chi: (near_zero(x, 0.3, _SINH_RATIO, lambda x: np.sinh(x) / x), np.cosh(x) / x),
)


@primitive("carlson")
def _carlson(*z: Array, powers: tuple[float, ...]) -> Array:
    """The integral over t > 0 of the product of (t + z) ** -power, by trapezoids in log t.

    Every derivative of a symmetric elliptic integral is one of these, also where arguments meet.
    """
    # SciPy gives a principal value at a negative argument of whole power, and NaN at the others.
    outside = any(np.iscomplexobj(x) or (p % 1 == 0 and np.any(x < 0)) for p, x in zip(powers, z))
    refuse_if(outside, "This symmetric elliptic integral, at a complex or negative argument,")

    def terms(*z: Array) -> Array:
        logs = np.log(z)
        seen = np.isfinite(logs)
        low, high = np.min(logs, initial=0, where=seen), np.max(logs, initial=0, where=seen)
        u = np.arange(np.floor(low) - 75, high + 40, 0.375)
        diverges = sum(p * (x == 0) for p, x in zip(powers, z)) >= 1
        exponent = u - sum(p * np.logaddexp(u, x) for p, x in zip(powers, logs))
        return np.where(diverges, np.inf, 0.375 * np.exp(exponent))

    return summed(terms, *z)


def _register_carlson(name: str, factor: float, powers: tuple[float, ...] | None) -> None:
    @register(name, unused_outputs=(0,), elementwise=True)
    def rule(op: ForwardOperation, grad: Array) -> list[Array]:
        own = powers or op.attrs["powers"]
        return [
            None
            if i in op.skip_input_indices
            else grad * (-factor * power * _carlson(*op.inputs, powers=raised(own, i)))
            for i, power in enumerate(own)
        ]


_register_carlson("carlson", 1, None)
_register_carlson("elliprd", 1.5, (0.5, 0.5, 1.5))
_register_carlson("elliprj", 1.5, (0.5, 0.5, 0.5, 1))
_register_carlson("elliprc", 0.5, (0.5, 1))
elementwise(
    "elliprf",
    lambda g, x, y, z: g * (sp.elliprd(y, z, x) / -6),
    lambda g, x, y, z: g * (sp.elliprd(z, x, y) / -6),
    lambda g, x, y, z: g * (sp.elliprd(x, y, z) / -6),
    holomorphic=True,
)


def _slope_of_rg(x: Array, y: Array, z: Array) -> Array:
    return sp.elliprf(x, y, z) / 4 - np.where(x == 0, 0, x * sp.elliprd(y, z, x)) / 12


elementwise(
    "elliprg",
    lambda g, x, y, z: g * _slope_of_rg(x, y, z),
    lambda g, x, y, z: g * _slope_of_rg(y, z, x),
    lambda g, x, y, z: g * _slope_of_rg(z, x, y),
    holomorphic=True,
)


def _slope_of_ellipk(m: Array) -> Array:
    return sp.elliprd(0.0, 1.0, 1 - m) / 6


def _slope_of_ellipe(m: Array) -> Array:
    return sp.elliprd(0.0, 1 - m, 1.0) / -6


def _delta(phi: Array, m: Array) -> Array:
    """1 - m sin²(phi), also where both factors are close to 1."""
    square = np.sin(phi) ** 2
    return patched(1 - m * square, m > 0.5, lambda: np.cos(phi) ** 2 + (1 - m) * square)


def _by_parameter(phi: Array, m: Array, first_kind: bool) -> Array:
    """Whole half turns of the amplitude add complete integrals."""
    turns = np.rint(phi / pi)
    sine, cosine = np.sin(phi - pi * turns), np.cos(phi - pi * turns)
    delta, complete = _delta(phi, m), np.where(turns == 0, 0, m)
    if first_kind:
        return sine**3 * sp.elliprd(cosine**2, 1.0, delta) / 6 + 2 * turns * _slope_of_ellipk(
            complete
        )
    return sine**3 * sp.elliprd(cosine**2, delta, 1.0) / -6 + 2 * turns * _slope_of_ellipe(complete)


def _slope_of_agm(a: Array, b: Array, mean: Array) -> Array:
    return 2 / (3 * pi) * (a / mean) * sp.elliprd(0.0, (b / mean) ** 2, (a / mean) ** 2)


elementwise("ellipk", lambda g, x: g * _slope_of_ellipk(x))
elementwise("ellipkm1", lambda g, x: g * (sp.elliprd(0.0, 1.0, x) / -6))
elementwise("ellipe", lambda g, x: g * _slope_of_ellipe(x))
elementwise(
    "ellipkinc",
    lambda g, x, y: g / np.sqrt(_delta(x, y)),
    lambda g, x, y: g * _by_parameter(x, y, first_kind=True),
)
elementwise(
    "ellipeinc",
    lambda g, x, y: g * np.sqrt(_delta(x, y)),
    lambda g, x, y: g * _by_parameter(x, y, first_kind=False),
)
elementwise(
    "agm",
    lambda g, x, y, out: g * _slope_of_agm(x, y, out),
    lambda g, x, y, out: g * _slope_of_agm(y, x, out),
)


@register("ellipj", default_zeros=False)
def ellipj_grad(op: ForwardOperation, *grads: Array) -> tuple[Array, Array]:
    """The amplitude inverts ellipkinc, and the other three results are functions of it."""
    m, (sn, cn, dn, amplitude) = op.inputs[1], op.outputs
    by_u = weighted(grads, (cn * dn, -sn * dn, -m * sn * cn, dn))
    if 1 in op.skip_input_indices:
        return by_u, None
    direct = weighted(grads[2:3], [-sn * sn / (2 * dn)])
    return by_u, direct + weighted([by_u], [-_by_parameter(amplitude, m, first_kind=True)])
