"""Logistic functions, entropies, losses, power transforms and angles in degrees."""

from math import factorial, log, pi

import numpy as np

from gradients.formulas import constant, elementwise
from gradients.operation import Array
from gradients.rules.edges import patched, power_at_zero
from gradients.rules.special.tools import near_zero, partly, ratio, sp
from gradients.rules.transcendental import cosine

_DEGREE = pi / 180

elementwise("logit", lambda g, x: g / (x * (1 - x)))
elementwise("log_expit", lambda g, x: g * sp.expit(-x))
elementwise("_log1mexp", lambda g, x: g * (np.exp(x) / np.expm1(x)))


def _slope_of_xlogy(x: Array, y: Array) -> Array:
    """x / y. Where both are 0 it is the slope of y ** x: 0, but infinitely steep in x."""
    if np.iscomplexobj(x) or np.iscomplexobj(y):
        return ratio(x, y)
    both = (x == 0) & (y == 0)
    usual = np.divide(x, patched(y, both, lambda: 1))
    return patched(usual, both, lambda: power_at_zero(y, x, by_x=1))


def _log_ratio(x: Array, y: Array) -> Array:
    close = np.abs(x - y) < 0.1 * y
    return patched(np.log(x) - np.log(y), close, lambda: np.log1p(np.divide(x - y, y)))


def _kl_div_by_y(x: Array, y: Array) -> Array:
    return patched(1 - ratio(x, y), np.abs(x - y) < 0.1 * y, lambda: np.divide(y - x, y))


elementwise(
    "xlogy",
    lambda g, y: g * np.log(y),
    lambda g, x, y: g * _slope_of_xlogy(x, y),
    holomorphic=True,
)
elementwise(
    "xlog1py",
    lambda g, y: g * np.log1p(y),
    lambda g, x, y: g * _slope_of_xlogy(x, 1 + y),
    holomorphic=True,
)
elementwise("entr", lambda g, x: -g * (np.log(x) + 1))
elementwise(
    "rel_entr",
    lambda g, x, y: g * (np.log(x) - np.log(y) + 1),
    lambda g, x, y: -g * _slope_of_xlogy(x, y),
)
elementwise("kl_div", lambda g, x, y: g * _log_ratio(x, y), lambda g, x, y: g * _kl_div_by_y(x, y))

elementwise(
    "huber",
    lambda g, x, y: g * np.where(np.abs(y) <= x, 0, np.abs(y) - x),
    lambda g, x, y: g * np.where(np.abs(y) <= x, y, x * np.sign(y)),
)


def _pseudo_huber_by_delta(g: Array, x: Array, y: Array) -> Array:
    radius = np.hypot(x, y)
    excess = y * ratio(y, radius + x)  # radius - x
    return g * (excess * ratio(excess, radius))


def _pseudo_huber_by_residual(g: Array, x: Array, y: Array) -> Array:
    radius = np.hypot(x, y)
    return g * np.where(np.abs(y) < x, y * cosine(x, y, radius), x * cosine(y, x, radius))


elementwise("pseudo_huber", _pseudo_huber_by_delta, _pseudo_huber_by_residual)

_EXPREL_SLOPE = [(k + 1) / factorial(k + 2) for k in range(14)]
_LOG1P_RATIO_SLOPE = [(-1) ** (k + 1) * (k + 1) / (k + 2) for k in range(14)]


def slope_of_exprel(x: Array) -> Array:
    return near_zero(x, 0.3, _EXPREL_SLOPE, lambda x: (np.exp(x) - sp.exprel(x)) / x)


def slope_of_log1p_ratio(x: Array) -> Array:
    """Of log1p(x) / x."""
    return near_zero(x, 0.05, _LOG1P_RATIO_SLOPE, lambda t: (1 / (1 + t) - np.log1p(t) / t) / t)


def _power(x: Array, power: Array) -> Array:
    return patched(np.power(x, power), x == 0, lambda: power_at_zero(x, power))


def _boxcox_by_power(x: Array, logarithm: Array, power: Array) -> Array:
    """The transform is log(x) exprel(power log(x)), and also (x ** power - 1) / power."""
    t = power * logarithm
    slope = logarithm * logarithm * slope_of_exprel(t)
    slope = patched(slope, t < -1, lambda: (1 + np.exp(t) * (t - 1)) / np.square(power))
    at_zero = lambda: 1 + power * power_at_zero(x, power, by_power=1) - power_at_zero(x, power)
    return patched(slope, x == 0, lambda: at_zero() / np.square(power))


def _inv_boxcox_by_power(y: Array, power: Array, value: Array) -> Array:
    return value * (y * y * slope_of_log1p_ratio(power * y))


def _powm1_by_base(x: Array, y: Array) -> Array:
    return patched(y * np.power(x, y - 1.0), x == 0, lambda: power_at_zero(x, y, by_x=1))


def _powm1_by_exponent(x: Array, y: Array) -> Array:
    usual = np.power(x, y * 1.0) * np.log(x)
    return patched(usual, x == 0, lambda: power_at_zero(x, y, by_power=1))


elementwise("exprel", lambda g, x: g * slope_of_exprel(x))
elementwise(
    "boxcox",
    lambda g, x, y: g * _power(x, y - 1.0),
    lambda g, x, y: g * _boxcox_by_power(x, np.log(x), y),
)
elementwise(
    "boxcox1p",
    lambda g, x, y: g * _power(1 + x, y - 1.0),
    lambda g, x, y: g * _boxcox_by_power(1 + x, np.log1p(x), y),
)
elementwise(
    "inv_boxcox",
    lambda g, y, out: g * np.power(out, 1.0 - y),
    lambda g, x, y, out: g * _inv_boxcox_by_power(x, y, out),
)
elementwise(
    "inv_boxcox1p",
    lambda g, x, y: g * np.power(sp.inv_boxcox(x, y), 1.0 - y),
    lambda g, x, y: g * _inv_boxcox_by_power(x, y, sp.inv_boxcox(x, y)),
)
elementwise(
    "powm1",
    lambda g, x, y: g * _powm1_by_base(x, y),
    lambda g, x, y: g * _powm1_by_exponent(x, y),
)


def _slope_of_cotdg(x: Array, out: Array) -> Array:
    """Beside a pole SciPy's sine has more digits than its cotangent."""
    return -_DEGREE * patched(1 + out * out, np.abs(out) > 1, lambda: sp.sindg(x) ** -2)


elementwise("exp10", lambda g, out: g * (log(10) * out))
elementwise("cosm1", lambda g, x: -g * np.sin(x))
elementwise("sindg", lambda g, x: g * (_DEGREE * sp.cosdg(x)))
elementwise("cosdg", lambda g, x: g * (-_DEGREE * sp.sindg(x)))
elementwise("tandg", lambda g, out: g * (_DEGREE * (1 + out * out)))
elementwise("cotdg", lambda g, x, out: g * _slope_of_cotdg(x, out))
elementwise(
    "radian", lambda g: g * _DEGREE, lambda g: g * (_DEGREE / 60), lambda g: g * (_DEGREE / 3600)
)
elementwise("_sinpi", lambda g, x: g * (pi * sp._cospi(x)), holomorphic=True)
elementwise("_cospi", lambda g, x: g * (-pi * sp._sinpi(x)), holomorphic=True)
constant("round")

partly(
    "_lambertw",
    lambda g, out: g * (np.exp(-out) / (1 + out)),
    "the branch k",
    "the tolerance",
    holomorphic=True,
)
elementwise(
    "wrightomega",
    lambda g, out: g * patched(out / (1 + out), np.abs(out) > 2, lambda: 1 - 1 / (1 + out)),
    holomorphic=True,
)
