"""Ufuncs that are other special functions in disguise: mostly those behind scipy.stats.

Each keeps SciPy's value, and takes its derivatives from a formula with the same arguments.
"""

from collections.abc import Callable
from functools import partial
from math import log, pi, sqrt
from typing import Any

import numpy as np

from autodiff.overloads.private import private
from autodiff.overloads.table import overload
from autodiff.overloads.tools import operand
from autodiff.tape import apply, detached, is_watched
from gradients.operation import Array
from gradients.primitive import ufunc_primitive
from gradients.rules.arithmetic import cast
from gradients.rules.edges import patched, power_law
from gradients.rules.special.incomplete import beta_law
from gradients.rules.special.tools import polynomial, revalue, sp


def _log_choose(n: Array, k: Array) -> Array:
    return -np.log1p(n) - sp.betaln(n - k + 1, k + 1)


def _binom_sf(k: Array, n: Array, p: Array) -> Array:
    k = np.floor(k)
    return np.where((k < 0) | (k >= n), 0, sp.betainc(k + 1, n - k, p))


def _f_cdf(m: Array, n: Array, x: Array) -> Array:
    """Up to a constant. The argument of betainc is kept below 1/2, where it has all its digits."""
    low = m * x < n
    a, b = np.where(low, m, n) / 2, np.where(low, n, m) / 2
    return np.where(low, 1, -1) * sp.betainc(a, b, np.where(low, m * x, n) / (m * x + n))


def _f_quantile(m: Array, n: Array, p: Array) -> Array:
    return n * sp.betaincinv(m / 2, n / 2, p) / (m * sp.betainccinv(n / 2, m / 2, p))


def _voigt(x: Array, sigma: Array, gamma: Array) -> Array:
    """Far from the centre, in units of sigma, it is a Lorentzian times a series."""
    sharp = 40 * sigma <= np.hypot(x, gamma)
    width = np.where(sharp, 1, sigma) * sqrt(2)
    pole = np.where(sharp, x + 1j * gamma, 1)
    series = polynomial((sigma / pole) ** 2, (1, 1, 3, 15, 105, 945, 10395, 135135))
    lorentzian = np.real(1j / pole * series) / pi
    return np.where(
        sharp, lorentzian, np.real(sp.wofz((x + 1j * gamma) / width)) / width / sqrt(pi)
    )


def _ncx2_pdf(x: Array, df: Array, nc: Array) -> Array:
    order = df / 2 - 1

    def series() -> Array:
        total = 1
        for k in range(7, 0, -1):
            total = 1 + total * x * nc / (4 * k * (order + k))
        return total * power_law(x, order, -(x + nc + df * log(2)) / 2 - sp.gammaln(df / 2))

    exponent = order / 2 * np.log(x / nc) - (np.sqrt(x) - np.sqrt(nc)) ** 2 / 2
    return patched(np.exp(exponent) * sp.ive(order, np.sqrt(x * nc)) / 2, x * nc < 0.1, series)


_FORMULAS: dict[str, Callable[..., Array]] = {
    "chdtr": lambda v, x: sp.gammainc(v / 2, x / 2),
    "chdtrc": lambda v, x: sp.gammaincc(v / 2, x / 2),
    "chdtri": lambda v, p: 2 * sp.gammainccinv(v / 2, p),
    "gdtr": lambda a, b, x: sp.gammainc(b, a * x),
    "gdtrc": lambda a, b, x: sp.gammaincc(b, a * x),
    "gdtrix": lambda a, b, p: sp.gammaincinv(b, p) / a,
    "gdtria": lambda p, b, x: sp.gammaincinv(b, p) / x,
    "pdtr": lambda k, m: sp.gammaincc(np.floor(k) + 1, m),
    "pdtrc": lambda k, m: sp.gammainc(np.floor(k) + 1, m),
    "pdtri": lambda k, y: sp.gammainccinv(np.floor(k) + 1, y),
    "fdtr": _f_cdf,
    "fdtrc": lambda m, n, x: -_f_cdf(m, n, x),
    "fdtri": _f_quantile,
    "bdtr": lambda k, n, p: -_binom_sf(k, np.floor(n), p),
    "bdtrc": lambda k, n, p: _binom_sf(k, np.floor(n), p),
    "bdtri": lambda k, n, y: sp.betainccinv(np.floor(k) + 1, np.floor(n) - np.floor(k), y),
    "nbdtr": lambda k, n, p: sp.betainc(np.floor(n), np.floor(k) + 1, p),
    "nbdtrc": lambda k, n, p: sp.betaincc(np.floor(n), np.floor(k) + 1, p),
    "nbdtri": lambda k, n, y: sp.betaincinv(np.floor(n), np.floor(k) + 1, y),
    "nrdtrimn": lambda p, std, x: x - std * sp.ndtri(p),
    "nrdtrisd": lambda mean, p, x: (x - mean) / sp.ndtri(p),
    "voigt_profile": _voigt,
    "_beta_pdf": lambda x, a, b: beta_law(x, a - 1, b - 1, -sp.betaln(a, b)),
    "_beta_ppf": lambda q, a, b: sp.betaincinv(a, b, q),
    "_binom_pmf": lambda k, n, p: beta_law(p, k, n - k, _log_choose(n, k)),
    "_binom_cdf": lambda k, n, p: -_binom_sf(k, n, p),
    "_binom_sf": _binom_sf,
    "_nbinom_pmf": lambda k, n, p: beta_law(p, n, k, -np.log(n + k) - sp.betaln(n, k + 1)),
    "_nbinom_cdf": lambda k, n, p: sp.betainc(n, k + 1, p),
    "_nbinom_sf": lambda k, n, p: sp.betaincc(n, k + 1, p),
    "_nbinom_mean": lambda n, p: n * (1 - p) / p,
    "_nbinom_variance": lambda n, p: n * (1 - p) / (p * p),
    "_nbinom_skewness": lambda n, p: (2 - p) / np.sqrt(n * (1 - p)),
    "_nbinom_kurtosis_excess": lambda n, p: (6 + p * p / (1 - p)) / n,
    "_cauchy_ppf": lambda q, loc, scale: loc - scale * sp._cospi(q) / sp._sinpi(q),
    "_cauchy_isf": lambda q, loc, scale: loc + scale * sp._cospi(q) / sp._sinpi(q),
    "_cosine_cdf": lambda x: (x + np.sin(x)) / (2 * pi),
    "_ncx2_pdf": _ncx2_pdf,
    "_ncx2_cdf": sp.chndtr,
    "_ncx2_ppf": sp.chndtrix,
}


def _by_formula(ufunc: np.ufunc, formula: Callable[..., Array], *args: Any) -> Array:
    """The formula may differ from the function by a constant."""
    args = tuple(x if isinstance(x, int | float) else operand(x) for x in args)
    if not any(map(is_watched, args)):
        return NotImplemented
    value = apply(ufunc_primitive(ufunc), [detached(x) if is_watched(x) else x for x in args])
    with np.errstate(all="ignore"):
        return revalue(formula(*[cast(operand(x), np.dtype(float)) for x in args]), value)


for _name, _formula in _FORMULAS.items():
    if _ufunc := private(f"scipy.special._ufuncs.{_name}"):
        overload(_ufunc)(partial(_by_formula, _ufunc, _formula))
