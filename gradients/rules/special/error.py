"""The error function and its relatives."""

from collections.abc import Callable
from math import pi, sqrt

import numpy as np

from gradients.formulas import elementwise
from gradients.operation import Array
from gradients.rules.special.tools import polynomial, several, sp

_TWO_OVER_ROOT_PI = 2 / sqrt(pi)
_ROOT_TWO_PI = sqrt(2 * pi)


def normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / _ROOT_TWO_PI


def _slope_of_log_ndtr(x: Array) -> Array:
    """Density over distribution function. On the left both underflow, but not their ratio."""
    right = np.real(x) > 5
    scaled = sqrt(2 / pi) / sp.erfcx(np.where(right, 0, x) * -sqrt(0.5))
    return np.where(right, normal_density(x) / sp.ndtr(x), scaled)


def _far_slope(x: Array, far: Array, sign: int) -> Array:
    """The asymptotic series of the slopes of erfcx (-1) and Dawson's integral (1), over -1 / x²."""
    step = 0.5 * sign / np.where(far, x, 1) ** 2
    return 2 * sign * step * polynomial(step, (1, 3, 15, 105, 945, 10395, 135135))


def _slope_of_erfcx(x: Array, out: Array) -> Array:
    far = (np.abs(x) > 30) & (np.real(x) >= 0)  # where the two terms below cancel
    return np.where(far, -_far_slope(x, far, -1) / sqrt(pi), 2 * x * out - _TWO_OVER_ROOT_PI)


def _slope_of_dawsn(x: Array, out: Array) -> Array:
    far = np.real(x * x) > 900
    return np.where(far, -0.5 * _far_slope(x, far, 1), 1 - 2 * x * out)


_HOLOMORPHIC: dict[str, Callable[..., Array]] = {
    "erf": lambda g, x: g * (_TWO_OVER_ROOT_PI * np.exp(-x * x)),
    "erfc": lambda g, x: g * (-_TWO_OVER_ROOT_PI * np.exp(-x * x)),
    "erfi": lambda g, x: g * (_TWO_OVER_ROOT_PI * np.exp(x * x)),
    "erfcx": lambda g, x, out: g * _slope_of_erfcx(x, out),
    "dawsn": lambda g, x, out: g * _slope_of_dawsn(x, out),
    "wofz": lambda g, x, out: g * (-1j * _slope_of_erfcx(-1j * x, out)),
    "ndtr": lambda g, x: g * normal_density(x),
    "log_ndtr": lambda g, x: g * _slope_of_log_ndtr(x),
}
for _name, _formula in _HOLOMORPHIC.items():
    elementwise(_name, _formula, holomorphic=True)

elementwise("erfinv", lambda g, out: g * (np.exp(out * out) / _TWO_OVER_ROOT_PI))
elementwise("erfcinv", lambda g, out: g * (np.exp(out * out) / -_TWO_OVER_ROOT_PI))
elementwise("ndtri", lambda g, out: g / normal_density(out))
elementwise("ndtri_exp", lambda g, out: g / _slope_of_log_ndtr(out))
elementwise(
    "owens_t",
    lambda g, x, y: g * (-0.5 * normal_density(x) * sp.erf(x * y * sqrt(0.5))),
    lambda g, x, y: g * (np.exp(-0.5 * x * x * (1 + y * y)) / (2 * pi * (1 + y * y))),
)
several("fresnel", lambda x, s, c: (sp._sinpi(x * x / 2), sp._cospi(x * x / 2)))
