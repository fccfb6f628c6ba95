"""Logistic functions, entropies, losses, power transforms and angles in degrees."""

from math import factorial, log, pi

import numpy as np

from gradients.formulas import constant, elementwise
from gradients.operation import Array
from gradients.rules.special.tools import near_zero, partly, ratio, sp

_DEGREE = pi / 180

elementwise("expit", lambda g, out: g * (out * (1 - out)))
elementwise("logit", lambda g, x: g / (x * (1 - x)))
elementwise("log_expit", lambda g, x: g * sp.expit(-x))
elementwise("_log1mexp", lambda g, x: -g / np.expm1(-x))

elementwise("xlogy", lambda g, y: g * np.log(y), lambda g, x, y: g * ratio(x, y), holomorphic=True)
elementwise(
    "xlog1py", lambda g, y: g * np.log1p(y), lambda g, x, y: g * ratio(x, 1 + y), holomorphic=True
)
elementwise("entr", lambda g, x: -g * (np.log(x) + 1))
elementwise(
    "rel_entr", lambda g, x, y: g * (np.log(x) - np.log(y) + 1), lambda g, x, y: -g * ratio(x, y)
)
elementwise(
    "kl_div", lambda g, x, y: g * (np.log(x) - np.log(y)), lambda g, x, y: g * (1 - ratio(x, y))
)

elementwise(
    "huber",
    lambda g, x, y: g * np.where(np.abs(y) <= x, 0, np.abs(y) - x),
    lambda g, x, y: g * np.where(np.abs(y) <= x, y, x * np.sign(y)),
)


def _pseudo_huber_by_delta(g: Array, x: Array, y: Array) -> Array:
    radius = np.hypot(x, y)
    excess = y * ratio(y, radius + x)  # radius - x
    return g * (excess * ratio(excess, radius))


elementwise(
    "pseudo_huber", _pseudo_huber_by_delta, lambda g, x, y: g * (x * ratio(y, np.hypot(x, y)))
)

_EXPREL_SLOPE = [(k + 1) / factorial(k + 2) for k in range(14)]
_LOG1P_RATIO_SLOPE = [(-1) ** (k + 1) * (k + 1) / (k + 2) for k in range(14)]


def _slope_of_exprel(x: Array) -> Array:
    return near_zero(x, 0.3, _EXPREL_SLOPE, lambda x: (np.exp(x) - sp.exprel(x)) / x)


def _boxcox_by_power(logarithm: Array, power: Array) -> Array:
    """The transform is log(x) exprel(power log(x)), and -1 / power at x = 0."""
    at_zero = logarithm == -np.inf
    logarithm = np.where(at_zero, 0, logarithm)
    inside = logarithm * logarithm * _slope_of_exprel(power * logarithm)
    return np.where(at_zero, 1 / np.where(at_zero, power, 1) ** 2, inside)


def _log_of_inverse_by_power(y: Array, power: Array) -> Array:
    slope = lambda t: (1 / (1 + t) - np.log1p(t) / t) / t
    return y * y * near_zero(power * y, 0.05, _LOG1P_RATIO_SLOPE, slope)


elementwise("exprel", lambda g, x: g * _slope_of_exprel(x))
elementwise(
    "boxcox",
    lambda g, x, y: g * np.power(x, y - 1.0),
    lambda g, x, y: g * _boxcox_by_power(np.log(x), y),
)
elementwise(
    "boxcox1p",
    lambda g, x, y: g * np.power(1 + x, y - 1.0),
    lambda g, x, y: g * _boxcox_by_power(np.log1p(x), y),
)
elementwise(
    "inv_boxcox",
    lambda g, y, out: g * np.power(out, 1.0 - y),
    lambda g, x, y, out: g * (out * _log_of_inverse_by_power(x, y)),
)
elementwise(
    "inv_boxcox1p",
    lambda g, y, out: g * np.power(1 + out, 1.0 - y),
    lambda g, x, y, out: g * ((1 + out) * _log_of_inverse_by_power(x, y)),
)
elementwise(
    "powm1",
    lambda g, x, y: g * (y * np.power(x, np.where((x == 0) & (y == 0), 1, y - 1.0))),
    lambda g, x, y: g * sp.xlogy(np.power(x, y * 1.0), x),
)

elementwise("exp10", lambda g, out: g * (log(10) * out))
elementwise("cosm1", lambda g, x: -g * np.sin(x))
elementwise("sindg", lambda g, x: g * (_DEGREE * sp.cosdg(x)))
elementwise("cosdg", lambda g, x: g * (-_DEGREE * sp.sindg(x)))
elementwise("tandg", lambda g, out: g * (_DEGREE * (1 + out * out)))
elementwise("cotdg", lambda g, out: g * (-_DEGREE * (1 + out * out)))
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
elementwise("wrightomega", lambda g, out: g * (out / (1 + out)), holomorphic=True)
