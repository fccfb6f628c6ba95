"""Distribution functions and quantiles that have no simpler form: mostly those of scipy.stats."""

from math import pi, sqrt

import numpy as np

from gradients.formulas import constant, elementwise
from gradients.lazy import scipy
from gradients.operation import Array
from gradients.primitive import primitive
from gradients.rules.special.error import normal_density
from gradients.rules.special.tools import partly, sp

_FREEDOM = "the degrees of freedom"

constant("_binom_ppf", "_binom_isf", "_nbinom_ppf", "_nbinom_isf")
elementwise("_cosine_invcdf", lambda g, out: g * pi / np.cos(out / 2) ** 2)


def _skewnorm_density(z: Array, a: Array) -> Array:
    return 2 * normal_density(z) * sp.ndtr(a * z)


@primitive("skewnorm_cdf")
def skewnorm_cdf(z: Array, a: Array) -> Array:
    """SciPy's source clips this at 1 and integrates the short tail, which both spoil its slope."""
    return scipy.stats.skewnorm.cdf(z, a)


elementwise(
    "skewnorm_cdf",
    lambda g, x, y: g * _skewnorm_density(x, y),
    lambda g, x, y: g * (np.exp(-0.5 * x * x * (1 + y * y)) / (-pi * (1 + y * y))),
)


def _skewnorm_quantile_by_a(z: Array, a: Array) -> Array:
    return 1 / (pi * (1 + a * a) * sp.erfcx(-a * z / sqrt(2))) * sqrt(2 * pi)


def _invgauss_density(x: Array, mean: Array, shape: Array) -> Array:
    return np.sqrt(shape / x**3) * normal_density(np.sqrt(shape / x) * (x / mean - 1))


def _invgauss_quantile_by_mean(x: Array, mean: Array, shape: Array) -> Array:
    mills = sqrt(pi / 2) * sp.erfcx(np.sqrt(shape / (2 * x)) * (x / mean + 1))
    return 2 * np.sqrt(shape * x**3) / mean**2 * mills


def _ncx2_by_centrality(x: Array, df: Array, nc: Array) -> Array:
    return -sp._ncx2_pdf(x, df + 2.0, nc)


def _register_tail(sign: int, quantile: str, ncx2: str, ncx2_quantile: str) -> None:
    elementwise(
        f"_skewnorm_{quantile}",
        lambda g, y, z, w, out: sign * g * z / _skewnorm_density((out - y) / z, w),
        lambda g: g,
        lambda g, y, z, out: g * (out - y) / z,
        lambda g, y, z, w, out: g * z * _skewnorm_quantile_by_a((out - y) / z, w),
    )
    partly(
        f"_invgauss_{quantile}",
        lambda g, y, z, out: sign * g / _invgauss_density(out, y, z),
        lambda g, y, z, out: g * _invgauss_quantile_by_mean(out, y, z),
        "its scale",
    )
    partly(
        ncx2,
        lambda g, x, y, z: sign * g * sp._ncx2_pdf(x, y, z),
        _FREEDOM,
        lambda g, x, y, z: sign * g * _ncx2_by_centrality(x, y, z),
    )
    partly(
        ncx2_quantile,
        lambda g, y, z, out: sign * g / sp._ncx2_pdf(out, y, z),
        _FREEDOM,
        lambda g, y, z, out: -g * _ncx2_by_centrality(out, y, z) / sp._ncx2_pdf(out, y, z),
    )


_register_tail(1, "ppf", "chndtr", "chndtrix")
_register_tail(-1, "isf", "_ncx2_sf", "_ncx2_isf")


def _orthant_by_limit(h: Array, k: Array, r: Array) -> Array:
    near = np.where(np.isinf(h), 0, h)
    return -normal_density(h) * sp.ndtr((r * near - k) / np.sqrt(1 - r * r))


def _orthant_by_correlation(h: Array, k: Array, r: Array) -> Array:
    near, spread = np.where(np.isinf(h), 0, h), np.sqrt(1 - r * r)
    return normal_density(h) * normal_density((k - r * near) / spread) / spread


# P(X > h, Y > k) for two standard normal variables with correlation r.
elementwise(
    "normal_orthant",
    lambda g, x, y, z: g * _orthant_by_limit(x, y, z),
    lambda g, x, y, z: g * _orthant_by_limit(y, x, z),
    lambda g, x, y, z: g * _orthant_by_correlation(x, y, z),
)
