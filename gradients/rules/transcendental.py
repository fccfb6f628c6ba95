"""Exponentials, logarithms, and circular and hyperbolic functions."""

from math import log, pi

import numpy as np

from gradients.formulas import elementwise
from gradients.operation import Array
from gradients.rules.arithmetic import make_complex
from gradients.rules.edges import patched
from gradients.rules.logistic import expit


def _slope_of_arcsin(x: Array) -> Array:
    if np.iscomplexobj(x):
        # On a branch cut the sign of a zero part picks the side. Only subtracting keeps it.
        return 1 / (np.sqrt(-(x - 1)) * np.sqrt(x - -1))
    return 1 / (np.sqrt(1 - x) * np.sqrt(1 + x))  # 1 - x * x would cancel near the ends


def _slope_of_arcsinh(x: Array) -> Array:
    if np.iscomplexobj(x):
        return _slope_of_arcsin(make_complex(-np.imag(x), np.real(x)))
    return 1 / np.hypot(x, 1)  # x * x may overflow


def _arctan_grad(g: Array, x: Array) -> Array:
    usual = g / (1 + x * x)
    # Far out, the slope of that quotient underflows on the way.
    return usual if type(x) is np.ndarray else patched(usual, np.abs(x) > 1e9, lambda: g / x / x)


_HOLOMORPHIC = {
    "exp": lambda g, out: g * out,
    "exp2": lambda g, out: g * (log(2) * out),
    "expm1": lambda g, x: g * np.exp(x),
    "log": lambda g, x: g / x,
    "log2": lambda g, x: g / x / log(2),
    "log10": lambda g, x: g / x / log(10),
    "log1p": lambda g, x: g / (1 + x),
    "sin": lambda g, x: g * np.cos(x),
    "cos": lambda g, x: -g * np.sin(x),
    "tan": lambda g, out: g * (1 + out * out),
    "sinh": lambda g, x: g * np.cosh(x),
    "cosh": lambda g, x: g * np.sinh(x),
    "arcsin": lambda g, x: g * _slope_of_arcsin(x),
    "arccos": lambda g, x: -g * _slope_of_arcsin(x),
    "arctan": _arctan_grad,
    "arcsinh": lambda g, x: g * _slope_of_arcsinh(x),
    "arccosh": lambda g, x: g / (np.sqrt(x - 1) * np.sqrt(x - -1)),
    "arctanh": lambda g, x: g / ((1 - x) * (1 + x)),
}
for _name, _formula in _HOLOMORPHIC.items():
    elementwise(_name, _formula, holomorphic=True)

for _name in ("deg2rad", "radians"):
    elementwise(_name, lambda g: g * (pi / 180), finite=True)
for _name in ("rad2deg", "degrees"):
    elementwise(_name, lambda g: g * (180 / pi), finite=True)


def over(numerator: Array, radius: Array) -> Array:
    """numerator / radius, and 0 at the origin."""
    return np.where(radius == 0, 0, numerator / radius)


def _turn(g: Array, along: Array, across: Array) -> Array:
    radius = np.hypot(along, across)
    return g * np.where((radius == 0) | np.isinf(radius), 0, across / radius / radius)


def cosine(along: Array, across: Array, radius: Array) -> Array:
    """along / radius, in a form whose own slope does not cancel beside the axis."""
    if type(radius) in (np.ndarray, np.float64):
        return over(along, radius)

    def beside_axis() -> Array:
        size = 1 / np.sqrt(1 + np.square(np.divide(across, along)))
        return np.where(along < 0, -size, size)

    return patched(over(along, radius), np.abs(across) < 0.01 * radius, beside_axis)


elementwise(
    "hypot",
    lambda g, x, y, out: g * cosine(x, y, out),
    lambda g, x, y, out: g * cosine(y, x, out),
)
elementwise("arctan2", lambda g, x, y: _turn(g, x, y), lambda g, x, y: -_turn(g, y, x))


def lead(x: Array, y: Array) -> Array:
    """x - y, where two equal infinities tie."""
    difference = x - y
    if type(difference) is np.ndarray and not np.isnan(np.vdot(difference, difference)):
        return difference
    return np.where(np.isinf(x) & (x == y), 0, difference)


def _share(g: Array, behind: Array) -> Array:
    """What a term gets whose logarithm is that far `behind` the other's."""
    return g / (1 + np.exp(behind)) if type(behind) is np.ndarray else g * expit(-behind)


elementwise(
    "logaddexp", lambda g, x, y: _share(g, lead(y, x)), lambda g, x, y: _share(g, lead(x, y))
)
elementwise(
    "logaddexp2",
    lambda g, x, y: _share(g, log(2) * lead(y, x)),
    lambda g, x, y: _share(g, log(2) * lead(x, y)),
)
