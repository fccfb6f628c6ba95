"""Derivatives of distributions where SciPy's source has the right value but not its slope.

A density written as exp(logpdf) has no slope where it is 0, at the end of its support or of a
parameter's range. A tail written as 1 - cdf has none where it has rounded. Values stay SciPy's.
"""

from collections.abc import Callable
from math import factorial, log, pi
from typing import Any

import numpy as np

from autodiff.overloads.scipy.stats.formulas import generalized_exp, generalized_log
from gradients.operation import Array
from gradients.rules.edges import patched, power_law
from gradients.rules.special.error import normal_density
from gradients.rules.special.tools import near_zero, polynomial, revalue, sp

Formula = Callable[..., Array]

# A density as x ** power * exp(log_factor): the pair, from x and the shapes.
_POWER_LAWS: dict[str, Formula] = {
    "gamma": lambda x, a: (a - 1, -x - sp.gammaln(a)),
    "chi2": lambda x, df: (df / 2 - 1, -(x + df * log(2)) / 2 - sp.gammaln(df / 2)),
    "chi": lambda x, df: (df - 1, (1 - df / 2) * log(2) - x * x / 2 - sp.gammaln(df / 2)),
    "nakagami": lambda x, nu: (2 * nu - 1, log(2) + nu * (np.log(nu) - x * x) - sp.gammaln(nu)),
    "gengamma": lambda x, a, c: (a * c - 1, np.log(np.abs(c)) - x**c - sp.gammaln(a)),
    "weibull_min": lambda x, c: (c - 1, np.log(c) - x**c),
    "exponpow": lambda x, b: (b - 1, np.log(b) + x**b - np.expm1(x**b)),
    "burr12": lambda x, c, d: (c - 1, np.log(c * d) - (d + 1) * np.log1p(x**c)),
    "powerlaw": lambda x, a: (a - 1, np.log(a)),
    "rayleigh": lambda x: (np.ones(()), -x * x / 2),
    "betaprime": lambda x, a, b: (a - 1, -(a + b) * np.log1p(x) - sp.betaln(a, b)),
    "f": lambda x, m, n: (
        m / 2 - 1,
        (m * np.log(m / n) - (m + n) * np.log1p(m * x / n)) / 2 - sp.betaln(m / 2, n / 2),
    ),
}
_POWER_LAWS["erlang"] = _POWER_LAWS["gamma"]


def _log_complement(x: Array) -> Array:
    """log(1 - exp(x))."""
    return np.where(x < -log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _from_log(side: str, log_tail: Formula) -> dict[str, Formula]:
    """Both tails and their logarithms, from the logarithm of the "cdf" or the "sf"."""
    other = "sf" if side == "cdf" else "cdf"
    return {
        f"_log{side}": log_tail,
        f"_{side}": lambda *args: np.exp(log_tail(*args)),
        f"_{other}": lambda *args: -np.expm1(log_tail(*args)),
        f"_log{other}": lambda *args: _log_complement(log_tail(*args)),
    }


def _from_tails(tails: Formula) -> dict[str, Formula]:
    """The same from the pair of the cdf and the sf, of which the smaller has the digits."""
    plain = lambda own, rest: np.where(own < 0.5, own, -rest)
    logged = lambda own, rest: np.where(own < 0.5, np.log(own), np.log1p(-rest))
    return {
        "_cdf": lambda *args: plain(*tails(*args)),
        "_sf": lambda *args: plain(*tails(*args)[::-1]),
        "_logcdf": lambda *args: logged(*tails(*args)),
        "_logsf": lambda *args: logged(*tails(*args)[::-1]),
    }


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def _mass(density: Formula, width: Array, scale: Array, usual: Array) -> Array:
    """The mass between 0 and `width`. If narrow, `usual` cancels and quadrature is exact."""
    terms = lambda: (w / 2 * density(width * (1 + t) / 2) for t, w in zip(_NODES, _WEIGHTS))
    return patched(usual, width * scale < 0.02, lambda: width * sum(terms()))


def _foldnorm(x: Array, c: Array) -> tuple[Array, Array]:
    density = lambda t: normal_density(t - c) + normal_density(t + c)
    below = sp.ndtr(-x - c)
    return _mass(density, x, 1 + c, sp.ndtr(x - c) - below), sp.ndtr(c - x) + below


def _foldcauchy(x: Array, c: Array) -> tuple[Array, Array]:
    gap = 1 + np.where(x > 2 * c, c * c - x * x, (c - x) * (c + x))
    return np.arctan2(2 * x, gap) / pi, np.arctan2(2 * x, -gap) / pi


def _alpha(x: Array, a: Array) -> tuple[Array, Array]:
    usual = sp.ndtr(1 / x - a) - sp.ndtr(-a)
    sf = _mass(lambda t: normal_density(a - t), 1 / x, 1 + a, usual)
    return sp.ndtr(a - 1 / x) / sp.ndtr(a), sf / sp.ndtr(a)


def _skewcauchy(x: Array, a: Array) -> tuple[Array, Array]:
    side = np.where(x < 0, -1, 1)
    width = 1 + side * a
    outer = width * np.arctan2(width, side * x) / pi
    return np.where(x < 0, outer, 1 - outer), np.where(x < 0, 1 - outer, outer)


def _genhalflogistic(x: Array, c: Array) -> tuple[Array, Array]:
    odds = -generalized_log(-x, c)
    return np.tanh(odds / 2), 2 * sp.expit(-odds)


_EXPM1_REMAINDER = [1 / factorial(k + 2) for k in range(9)]


def _genexpon_logsf(x: Array, a: Array, b: Array, c: Array) -> Array:
    rest = near_zero(-c * x, 0.1, _EXPM1_REMAINDER, lambda t: (np.expm1(t) - t) / (t * t))
    return -x * (a + b * c * x * rest)


def _kappa3_logcdf(x: Array, a: Array) -> Array:
    return np.where(x < 1, np.log(x) - np.log(a + x**a) / a, -np.log1p(a * x**-a) / a)


def _dagum(exponents: Formula) -> dict[str, Formula]:
    """The cdf x ** k / (1 + x ** s) ** d, where k = s d. `exponents` gives k, s and d."""

    def logcdf(x: Array, *shapes: Array) -> Array:
        k, s, d = exponents(*shapes)
        return np.where(x < 1, k * np.log(x) - d * np.log1p(x**s), -d * np.log1p(x**-s))

    def factors(x: Array, *shapes: Array) -> tuple[Array, Array]:
        k, s, d = exponents(*shapes)
        small = x ** np.where(x < 1, s, -s)
        return np.where(x < 1, k - 1, -s - 1), np.log(k) - (d + 1) * np.log1p(small)

    def logpdf(x: Array, *shapes: Array) -> Array:
        power, log_factor = factors(x, *shapes)
        return sp.xlogy(power, x) + log_factor

    pdf = lambda x, *shapes: power_law(x, *factors(x, *shapes))
    return _from_log("cdf", logcdf) | {"_pdf": pdf, "_logpdf": logpdf}


def _truncexpon_sf(x: Array, b: Array) -> Array:
    return np.where(
        x < np.minimum(b / 2, 1), -np.expm1(-x), np.exp(-x) * np.expm1(x - b)
    ) / np.expm1(-b)


def _geom_sf(k: Array, p: Array) -> Array:
    return patched(np.exp(k * np.log1p(-p)), p > 0.5, lambda: (1 - p) ** k)


def _argus(x: Array, chi: Array) -> tuple[Array, Array]:
    u = chi * chi / 2
    whole = sp.gammainc(1.5, u)
    root = lambda t: np.sqrt(1 - t * t)
    density = lambda t: 2 * chi**3 * t * root(t) * normal_density(chi * root(t)) / whole
    sf = sp.gammainc(1.5, u * (1 - x) * (1 + x)) / whole
    return _mass(density, x, 1 + chi, 1 - sf), sf


def _jf_skew_t_logpdf(x: Array, a: Array, b: Array) -> Array:
    odds = 2 * np.arcsinh(x / np.sqrt(a + b))
    kernel = (a + 0.5) * sp.log_expit(odds) + (b + 0.5) * sp.log_expit(-odds)
    return kernel - sp.betaln(a, b) - np.log(a + b) / 2


def _kappa4_logcdf(x: Array, h: Array, k: Array) -> Array:
    return generalized_log(-np.exp(generalized_log(-x, k)), h)


def _kappa4_isf(q: Array, h: Array, k: Array) -> Array:
    logcdf = np.log1p(-q)
    return -generalized_exp(np.log(-logcdf) + np.log(sp.exprel(h * logcdf)), k)


# Each may differ from SciPy's method by a constant.
_FORMULAS: dict[str, dict[str, Formula]] = {
    "burr": _dagum(lambda c, d: (c * d, c, d)),
    "fisk": _dagum(lambda c: (c, c, 1)),
    "mielke": _dagum(lambda k, s: (k, s, k / s)),
    "genlogistic": _from_log("cdf", lambda x, c: c * sp.log_expit(x)),
    "exponweib": _from_log("cdf", lambda x, a, c: a * _log_complement(-(x**c))),
    "alpha": _from_tails(_alpha),
    "foldcauchy": _from_tails(_foldcauchy),
    "foldnorm": _from_tails(_foldnorm),
    "genhalflogistic": _from_tails(_genhalflogistic),
    "skewcauchy": _from_tails(_skewcauchy),
    "genexpon": _from_log("sf", _genexpon_logsf),
    "kappa3": _from_log("cdf", _kappa3_logcdf),
    "kappa4": _from_log("cdf", _kappa4_logcdf) | {"_isf": _kappa4_isf},
    "argus": _from_tails(_argus),
    "jf_skew_t": {"_logpdf": _jf_skew_t_logpdf},
    "bradford": {"_isf": lambda q, c: (1 + 1 / c) * np.expm1(-q * np.log1p(c))},
    "truncexpon": {"_sf": _truncexpon_sf},
    "geom": {
        "_sf": _geom_sf,
        "_cdf": lambda k, p: -_geom_sf(k, p),
        "_logcdf": lambda k, p: patched(
            _log_complement(k * np.log1p(-p)), p > 0.5, lambda: np.log1p(-_geom_sf(k, p))
        ),
    },
}


Patch = tuple[Formula, Formula]
"""Where it applies, and the formula there. Both take the method's value, then its arguments."""


def _small_cdf(cdf: Formula) -> dict[str, Patch]:
    """The sf near 0, from a cdf in which the power of x is one factor. Other forms cancel."""
    return {
        "_sf": (lambda sf, x, *_: (x < 1e-3) & (sf > 0.5), lambda _, *args: -cdf(*args)),
        "_logsf": (
            lambda logsf, x, *_: (x < 1e-3) & (logsf > -log(2)),
            lambda _, *args: np.log1p(-cdf(*args)),
        ),
    }


def _gamma_series(a: Array, u: Array) -> Array:
    """gammainc(a, u) / u ** a, for u < 1."""
    terms = [1 / (factorial(k) * (1 + k / a)) for k in range(18)]
    return polynomial(-u, terms) * np.exp(-sp.gammaln(a + 1))


def _newton(step: Formula) -> Patch:
    """One step of Newton's method, for a quantile whose small level SciPy rounds against 1."""
    return lambda x, q, *_: (q < 1e-4) & np.isfinite(x), lambda x, *args: x - step(x, *args)


def _foldnorm_isf_step(x: Array, q: Array, c: Array) -> Array:
    return (q - _foldnorm(x, c)[1]) / (normal_density(x - c) + normal_density(x + c))


def _genexpon_ppf_step(x: Array, q: Array, a: Array, b: Array, c: Array) -> Array:
    return (np.log1p(-q) - _genexpon_logsf(x, a, b, c)) / (a - b * np.expm1(-c * x))


def _truncweibull_ppf(q: Array, c: Array, a: Array, b: Array) -> Array:
    rise = -np.log1p(q * np.expm1(a**c - b**c))
    return a * np.exp(np.log1p(rise / a**c) / c)


def _truncnorm_ppf(q: Array, a: Array, b: Array) -> Array:
    """The quantile's normal tail is a mean of those of `a` and `b`, taken on the nearer side."""
    side = np.where(a > -b, -1.0, 1.0)
    tails = np.log1p(-q) + sp.log_ndtr(side * a), np.log(q) + sp.log_ndtr(side * b)
    return side * sp.ndtri_exp(np.logaddexp(*tails))


def _irwinhall_corner(x: Array, n: Array) -> Array:
    return -(x**n) * np.exp(-sp.gammaln(n + 1.0))


_PATCHES: dict[str, dict[str, Patch]] = {
    "chi": _small_cdf(lambda x, df: (x / 2**0.5) ** df * _gamma_series(df / 2, x * x / 2)),
    "exponweib": _small_cdf(lambda x, a, c: x ** (a * c) * sp.exprel(-(x**c)) ** a),
    "fisk": _small_cdf(lambda x, c: x**c / (1 + x**c)),
    "halfgennorm": _small_cdf(lambda x, beta: x * _gamma_series(1 / beta, x**beta)),
    "kappa3": _small_cdf(lambda x, a: x * (a + x**a) ** (-1 / a)),
    "foldnorm": {"_isf": _newton(_foldnorm_isf_step)},
    "genexpon": {"_ppf": _newton(_genexpon_ppf_step)},
    "truncnorm": {
        "_ppf": (lambda _, q, a, b: q < 1e-4, lambda _, *args: _truncnorm_ppf(*args)),
        "_isf": (lambda _, q, a, b: q < 1e-4, lambda _, q, a, b: -_truncnorm_ppf(q, -b, -a)),
    },
    "truncweibull_min": {
        "_ppf": (
            lambda x, q, c, a, b: (q < 1e-4) & (x < 2 * a),
            lambda _, *args: _truncweibull_ppf(*args),
        )
    },
    "irwinhall": {
        "_cdf": (lambda _, x, n: x > n - 1, lambda _, x, n: _irwinhall_corner(n - x, n)),
        "_sf": (lambda _, x, n: x < 1, lambda _, x, n: _irwinhall_corner(x, n)),
    },
    "trapezoid": {
        "_logsf": (
            lambda _, x, c, d: x > d,
            lambda _, x, c, d: 2 * np.log1p(-x) - np.log1p(-d) - np.log1p(d - c),
        )
    },
}


def vanishes_at_zero(dist: Any, x: Array, *shapes: Array) -> Array:
    """Where a density comes down to 0 at x = 0, which SciPy may leave out of the support."""
    if dist.name not in ("rayleigh", "betaprime"):
        return False
    return (x == 0) & (shapes[0] > 1 if shapes else True)


def with_edges(dist: Any, name: str, value: Array, x: Array, *shapes: Array) -> Array:
    """`value`, which is SciPy's private method `name` at `x`, with its derivatives mended."""
    formula = _FORMULAS.get(dist.name, {}).get(name)
    with np.errstate(all="ignore"):
        if formula is not None:
            value = revalue(formula(x, *shapes), value)
        if patch := _PATCHES.get(dist.name, {}).get(name):
            (applies, local), args = patch, (value, x, *shapes)
            return patched(value, applies(*args), lambda: revalue(local(*args), value))
        if name == "_pdf" and dist.name in _POWER_LAWS:
            law = lambda: power_law(x, *_POWER_LAWS[dist.name](x, *shapes))
            return patched(value, x == 0, lambda: revalue(law(), value))
        if name == "_pmf" and dist.name == "poisson":
            (mu,) = shapes
            return patched(value, mu == 0, lambda: power_law(mu, x, -mu - sp.gammaln(x + 1)))
    return value
