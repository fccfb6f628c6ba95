"""Formulas for distributions whose source is compiled, or has a seam where they are smooth.

SciPy switches to a limiting formula at a shape of exactly 0, which is where a fit often starts.
That formula does not mention the shape, so following it would give a slope of zero. It also goes
through |x| for two-sided densities, which would lose slope and curvature at the centre.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, log, pi
from typing import Any

import numpy as np
from scipy import stats

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.private import private
from autodiff.overloads.table import Reason, overload, unsupported
from autodiff.tape import is_watched
from gradients.operation import Array
from gradients.rules.edges import patched
from gradients.rules.special.error import normal_density
from gradients.rules.special.incomplete import student_log_density
from gradients.rules.special.probability import skewnorm_cdf
from gradients.rules.special.tools import near_zero, revalue, sp

_LOG1P_RATIO = [(-1) ** k / (k + 1) for k in range(9)]
_LOG_ROOT_TWO_PI = log(2 * pi) / 2

# By distribution: the position of a shape, its value at the seam, and how wide the seam is.
_REFUSED: dict[str, list[tuple[int, float, float]]] = {
    "kappa4": [(0, 0, 0), (1, 0, 0)],
    "ncx2": [(1, 0, 0)],
    "pearson3": [(0, 0, 1.6e-5)],
    "triang": [(0, 0, 0), (0, 1, 0)],
    "tukeylambda": [(0, 0, 0)],
}


def refuse_at_seams(dist: Any, shapes: Sequence[Array], order: int = 0) -> None:
    """`order` is that of the highest moment asked for. Moments have seams of their own."""
    in_moments: dict[str, list[tuple[int, float, float]]] = {
        "genextreme": [(0, 0, 1e-7 if order < 3 else 1e-3)],
        "genpareto": [(0, 0, 0)] * (order > 4),
        "truncpareto": [(0, k + 1, 0) for k in range(order)],
    }
    for position, value, width in (in_moments if order else _REFUSED).get(dist.name, ()):
        if is_watched(shapes[position]) and np.any(np.abs(shapes[position] - value) <= width):
            name = dist.shapes.split(",")[position].strip()
            unsupported(
                f"scipy.stats.{dist.name} at {name} = {value}, where SciPy changes formula,",
                f"Start from another value of {name}, or hold it constant with ad.stop_gradient.",
            )


def refuse_at_knots(dist: Any, x: Array, shapes: Sequence[Array]) -> None:
    """The same for points at which SciPy's formula drops the terms that vanish there."""
    if dist.name == "kstwo" and is_watched(x):
        steps = shapes[0] * x
        if np.any((steps > 1) & (x < 0.5) & (np.floor(steps) == steps)):
            unsupported(
                "scipy.stats.kstwo at a multiple of 1 / n, where SciPy changes formula,",
                "Move the point a little, or hold it constant with ad.stop_gradient.",
            )


def generalized_log(x: Array, c: Array) -> Array:
    """log(1 + c x) / c, which is x at c = 0."""
    finite = np.where(np.isinf(x), 0, x)
    inside = finite * near_zero(c * finite, 0.01, _LOG1P_RATIO, lambda t: np.log1p(t) / t)
    return np.where(np.isinf(x), x, inside)


def generalized_exp(x: Array, c: Array) -> Array:
    """Its inverse."""
    return x * sp.exprel(c * x)


def _genextreme_logpdf(x: Array, c: Array) -> Array:
    exponent = generalized_log(-x, c)
    inside = np.where((c == 1) & (x == 1), x - 1, (1 - c) * exponent - np.exp(exponent))
    return np.where(np.isinf(x) | (np.isinf(exponent) & (c != 1)), -inf, inside)


def _genpareto_logpdf(x: Array, c: Array) -> Array:
    return np.where((c == -1) & (x == 1), 0, -(1 + c) * generalized_log(x, c))


def _skewnorm_logpdf(x: Array, a: Array) -> Array:
    return log(2) - _LOG_ROOT_TWO_PI - x * x / 2 + sp.log_ndtr(a * np.where(np.isinf(x), 0, x))


def _cauchy_logpdf(x: Array) -> Array:
    return -log(pi) - np.where(np.abs(x) < 1e100, np.log1p(x * x), 2 * np.log(np.abs(x)))


def _gennorm_logpdf(x: Array, beta: Array) -> Array:
    power = np.where((beta == 2) & (x == 0), x * x, np.abs(x) ** beta)
    return np.log(beta / 2) - sp.gammaln(1 / beta) - power


def _gennorm_cdf(x: Array, beta: Array) -> Array:
    centre = x == 0
    tail = sp.gammaincc(1 / beta, np.abs(np.where(centre, 1, x)) ** beta) / 2
    tangent = 0.5 + np.where(centre, x, 0) * beta / (2 * sp.gamma(1 / beta))
    return np.where(centre, tangent, np.where(x > 0, 1 - tail, tail))


def _gennorm_ppf(q: Array, beta: Array) -> Array:
    centre = q == 0.5
    tail = np.where(centre, 0.25, np.minimum(q, 1 - q))
    size = sp.gammainccinv(1 / beta, 2 * tail) ** (1 / beta)
    return np.where(centre, (2 * q - 1) * sp.gamma(1 / beta) / beta, np.sign(q - 0.5) * size)


def _dweibull_cdf(x: Array, c: Array) -> Array:
    tail = np.exp(-(np.where(x > 0, x, -x) ** c)) / 2
    return np.where(x > 0, 1 - tail, tail)


def _laplace_asymmetric_logpdf(x: Array, kappa: Array) -> Array:
    return x * np.where(x > 0, -kappa, np.where(x < 0, 1 / kappa, 0)) - np.log(kappa + 1 / kappa)


def _scaled_i0(x: Array) -> Array:
    """i0e for x >= 0, where it has no kink."""
    zero = x == 0
    return patched(sp.i0e(patched(x, zero, lambda: 1)), zero, lambda: sp.i0(x) * np.exp(-x))


def _vonmises_logpdf(x: Array, kappa: Array) -> Array:
    return kappa * sp.cosm1(x) - np.log(2 * pi * _scaled_i0(kappa))


def _vonmises_entropy(kappa: Array) -> Array:
    return kappa * (1 - sp.i1e(kappa) / sp.i0e(kappa)) + np.log(2 * pi * _scaled_i0(kappa))


def _log_normal_mass(low: Array, high: Array) -> Array:
    """log(ndtr(high) - ndtr(low)), from whichever tail is nearer."""
    flip = low > -high
    low, high = np.where(flip, -high, low), np.where(flip, -low, high)
    return sp.log_ndtr(high) + np.log(-np.expm1(sp.log_ndtr(low) - sp.log_ndtr(high)))


def _geninvgauss_logpdf(x: Array, p: Array, b: Array) -> Array:
    return (p - 1) * np.log(x) - b * ((x + 1 / x) / 2 - 1) - np.log(2 * sp.kve(p, b))


def _genhyperbolic_logpdf(x: Array, p: Array, a: Array, b: Array) -> Array:
    gap, radius = np.sqrt((a - b) * (a + b)), np.hypot(1, x)
    constant = p * np.log(gap) - _LOG_ROOT_TWO_PI - np.log(sp.kve(p, gap)) + gap
    bessel = np.log(sp.kve(p - 0.5, a * radius)) - a * radius
    return constant + bessel + (p - 0.5) * np.log(radius / a) + b * x


def _vonmises_cdf(x: Array, kappa: Array) -> Array:
    """The Fourier series, whose terms fall like exp(-k² / (2 kappa))."""
    k = np.arange(1.0, 32 * int(1 + np.sqrt(np.max(kappa)) / 3) + 17)
    weights = sp.ive(k, kappa[..., None]) / (k * sp.i0e(kappa)[..., None])
    series = 0.5 + x / (2 * pi) + np.sum(weights * np.sin(k * x[..., None]), axis=-1) / pi
    return revalue(series, call_discrete(stats.vonmises._cdf, x, kappa))


_FORMULAS: dict[str, dict[str, Callable[..., Array]]] = {
    "norm": {
        "_pdf": normal_density,
        "_logpdf": lambda x: -0.5 * np.square(x) - _LOG_ROOT_TWO_PI,
        "_cdf": sp.ndtr,
        "_sf": lambda x: sp.ndtr(-x),
        "_logcdf": sp.log_ndtr,
        "_logsf": lambda x: sp.log_ndtr(-x),
        "_ppf": sp.ndtri,
        "_isf": lambda q: -sp.ndtri(q),
    },
    "genextreme": {
        "_loglogcdf": lambda x, c: generalized_log(-x, c),
        "_logpdf": _genextreme_logpdf,
        "_ppf": lambda q, c: -generalized_exp(np.log(-np.log(q)), c),
        "_isf": lambda q, c: -generalized_exp(np.log(-np.log1p(-q)), c),
    },
    "genpareto": {
        "_logpdf": _genpareto_logpdf,
        "_logsf": lambda x, c: -generalized_log(x, c),
    },
    "skewnorm": {
        "_cdf": skewnorm_cdf,
        "_logpdf": _skewnorm_logpdf,
        "_pdf": lambda x, a: np.exp(_skewnorm_logpdf(x, a)),
    },
    "geninvgauss": {"_logpdf": _geninvgauss_logpdf},
    "genhyperbolic": {
        "_logpdf": _genhyperbolic_logpdf,
        "_pdf": lambda *args: np.exp(_genhyperbolic_logpdf(*args)),
    },
    "vonmises": {
        "_cdf": _vonmises_cdf,
        "_logpdf": _vonmises_logpdf,
        "_pdf": lambda x, kappa: np.exp(_vonmises_logpdf(x, kappa)),
        "_entropy": _vonmises_entropy,
    },
    "rice": {"_pdf": lambda x, b: x * np.exp(-np.square(x - b) / 2) * _scaled_i0(x * b)},
    "genlogistic": {"_logpdf": lambda x, c: np.log(c) + c * sp.log_expit(x) + sp.log_expit(-x)},
    "gennorm": {"_logpdf": _gennorm_logpdf, "_cdf": _gennorm_cdf, "_ppf": _gennorm_ppf},
    "dweibull": {"_cdf": _dweibull_cdf, "_sf": lambda x, c: _dweibull_cdf(-x, c)},
    "laplace_asymmetric": {"_logpdf": _laplace_asymmetric_logpdf},
    "cauchy": {"_logpdf": _cauchy_logpdf},
    "logistic": {"_logpdf": lambda x: sp.log_expit(x) + sp.log_expit(-x)},
    "t": {
        "_logpdf": lambda x, df: student_log_density(df, x),
        "_pdf": lambda x, df: np.exp(student_log_density(df, x)),
    },
}


def _as_method(formula: Callable[..., Array], dist: Any, *args: Array) -> Array:
    with np.errstate(all="ignore"):
        return formula(*args)


# The most used distribution never waits for its source to be read.
_REASONS: dict[str, Reason] = {
    "norm": "speed",
    "geninvgauss": "compiled",
    "genhyperbolic": "compiled",
}
for _dist, _methods in _FORMULAS.items():
    _own = vars(type(private(f"scipy.stats.{_dist}")))
    for _name, _formula in _methods.items():
        overload(_own.get(_name), reason=_REASONS.get(_dist, "kink"))(partial(_as_method, _formula))
overload("scipy.stats._continuous_distns._log_gauss_mass", reason="speed")(
    partial(_as_method, _log_normal_mass, None)
)
