"""The distributions of scipy.stats in mpmath, with points in both tails and at their edges."""

from functools import partial

import numpy as np
from mpmath import mp
from mpmath.libmp import NoConvergence
from scipy import stats

from tests.sweep.functions import (
    bessel_k,
    beta_cdf,
    boxcox,
    expit,
    gamma_cdf,
    inverse,
    log_inv_boxcox,
    ncx2_cdf,
    owens_t,
    student_cdf,
)
from tests.sweep.oracle import Row, exact, grid

exp, log, sqrt, pi, normal = mp.exp, mp.log, mp.sqrt, mp.pi, mp.ncdf
ROWS = []


def _tail_point(mass, centre, end, tail):
    """A point towards `end` with less than `tail` beyond it, or within 0.1% of a finite end."""
    x = centre
    for turn in range(1, 99):
        x = (
            end + (centre - end) / 3**turn
            if np.isfinite(end)
            else x + np.sign(end) * (1 + abs(x) / 3)
        )
        if mass(mp.mpf(x)) < tail or abs(x - end) < 1e-3 * abs(end) < np.inf:
            break
    return float(x)


def _add(dist, method, reference, points, edges=(), unknown=()):
    """Points are left out where SciPy's own value has lost its digits, or is infinite."""
    function = getattr(dist, method)

    def is_sound(point):
        with mp.workdps(70), np.errstate(all="ignore"):
            try:
                value, true = function(*map(float, point)), reference(*map(exact, point))
            except (ValueError, ZeroDivisionError, TypeError, NoConvergence):
                return False
        scale = 1 if method in ("cdf", "sf") else abs(true) + 1e-3 * ("log" in method)
        return np.isfinite(value) and abs(value - true) <= 1e-10 * scale

    lists = points, edges, unknown
    select = lambda: Row(
        name, function, reference, *[list(filter(is_sound, some)) for some in lists], composed=True
    )
    name = f"{dist.name}.{method}"
    ROWS.append((name, select))


def _add_with_logs(dist, references, *lists):
    for method, reference in references.items():
        _add(dist, method, reference, *lists)
        _add(dist, f"log{method}", lambda *args, f=reference: log(f(*args)), *lists)


def continuous(name, cdf, *shapes, pdf=None, edges=(), unknown=()):
    """`shapes` are sets of parameters. `edges` and `unknown` are points for the density alone."""
    dist = getattr(stats, name, None)
    if dist is None:  # it is newer than this SciPy
        return
    tail = 1e-20
    shapes = [some if type(some) is tuple else (some,) for some in shapes] or [()]
    sf = cdf and (lambda *args: 1 - cdf(*args))
    pdf = pdf or (lambda x, *s: mp.diff(lambda x: cdf(x, *s), x))
    points = []
    for some in shapes:
        low, high = dist.support(*some)
        centre = float(
            np.clip(0.4, low + min(0.4, (high - low) / 3), high - min(0.4, (high - low) / 3))
        )
        masses = (cdf, sf) if cdf else (pdf, pdf)
        with mp.workdps(40):
            ends = [
                _tail_point(lambda x, f=f, s=some: f(x, *map(exact, s)), centre, end, tail)
                for f, end in zip(masses, (low, high))
            ]
        points += [(x, *some) for x in (ends[0], centre, ends[1])]
    _add_with_logs(dist, {"pdf": pdf}, points, edges, unknown)
    if cdf:
        _add_with_logs(dist, {"cdf": cdf, "sf": sf}, points)
    for method, mass in (("ppf", cdf), ("isf", sf)) if cdf else ():
        by_last = inverse(
            lambda *args, f=mass: f(args[-1], *args[:-1]),
            lambda *args, m=method: getattr(dist, m)(args[-1], *args[:-1]),
        )
        levels = [(q, *some) for some in shapes for q in (max(tail, 1e-7), 0.3)]
        _add(dist, method, lambda q, *s, f=by_last: f(*s, q), levels)


def discrete(name, pmf, points, edges=(), first=0):
    dist = getattr(stats, name)
    cdf = lambda k, *s: mp.fsum(pmf(j, *s) for j in range(first, k + 1))
    sf = lambda *args: 1 - cdf(*args)
    _add_with_logs(dist, {"pmf": pmf, "cdf": cdf, "sf": sf}, [*points, *edges])


def gamma_pdf(x, a):
    return x ** (a - 1) * exp(-x) * mp.rgamma(a)


def beta_pdf(x, a, b):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)


def weibull(x, c):
    return -mp.expm1(-(x**c))


def weibull_pdf(x, c):
    return c * x ** (c - 1) * exp(-(x**c))


def two_sided(half):
    return lambda x, *s: (1 + mp.sign(x) * half(abs(x), *s)) / 2


def truncated(cdf, x, low, high):
    return (cdf(x) - cdf(low)) / (cdf(high) - cdf(low))


def inverse_gaussian(x, mu):
    return normal((x / mu - 1) / sqrt(x)) + exp(2 / mu) * normal(-(x / mu + 1) / sqrt(x))


def student_pdf(x, df):
    return (1 + x * x / df) ** (-(df + 1) / 2) / (sqrt(df) * mp.beta(df / 2, 0.5))


def at_zero(*shapes):
    return [(0.0, *(some if type(some) is tuple else (some,))) for some in shapes]


# On the whole line
continuous("norm", normal)
continuous("cauchy", lambda x: 0.5 + mp.atan(x) / pi)
continuous("logistic", expit)
continuous("laplace", two_sided(lambda x: -mp.expm1(-x)))
continuous("hypsecant", lambda x: 2 / pi * mp.atan(exp(x)))
continuous("gumbel_r", lambda x: exp(-exp(-x)))
continuous("gumbel_l", lambda x: -mp.expm1(-exp(x)))
continuous("moyal", lambda x: mp.erfc(exp(-x / 2) / sqrt(2)))
continuous("t", lambda x, df: student_cdf(df, x), 3.0, 1e12, pdf=student_pdf)
continuous("genlogistic", lambda x, c: expit(x) ** c, 1.0, 2.5)
continuous("gennorm", two_sided(lambda x, b: gamma_cdf(1 / b, x**b)), 1.5, 2.0)
continuous("dweibull", two_sided(weibull), 1.5)
continuous("dgamma", two_sided(lambda x, a: gamma_cdf(a, x)), 1.5)
continuous("loggamma", lambda x, c: gamma_cdf(c, exp(x)), 1.5)
continuous(
    "skewnorm",
    lambda x, a: normal(x) - 2 * owens_t(x, a),
    0.0,
    4.0,
    pdf=lambda x, a: 2 * mp.npdf(x) * normal(a * x),
)
continuous("powernorm", lambda x, c: 1 - normal(-x) ** c, 1.0, 2.5)
continuous("johnsonsu", lambda x, a, b: normal(a + b * mp.asinh(x)), (0.0, 1.5))
delayed = lambda x, k: exp((0.5 / k - x) / k) * normal(x - 1 / k)
continuous(
    "exponnorm", lambda x, k: normal(x) - delayed(x, k), 1.5, pdf=lambda x, k: delayed(x, k) / k
)
lopsided = lambda x, k: 1 - exp(-x * k) / (1 + k * k) if x > 0 else exp(x / k) / (1 + k**-2)
continuous("laplace_asymmetric", lopsided, 1.0, 2.0)
extreme = lambda x, c: exp(-exp(log_inv_boxcox(-x, c)))
extreme_pdf = lambda x, c: extreme(x, c) * exp((1 - c) * log_inv_boxcox(-x, c))
extreme_pdf_or_end = lambda x, c: extreme_pdf(x, c) if c != 1 else exp(x - 1) if x <= 1 else mp.nan
continuous("genextreme", extreme, 0.0, 1e-9, 0.3, pdf=extreme_pdf_or_end, unknown=[(1.0, 1)])
continuous(
    "vonmises", None, 0.0, 2.0, pdf=lambda x, k: exp(k * mp.cos(x)) / (2 * pi * mp.besseli(0, k))
)


def genhyperbolic_pdf(x, p, a, b):
    gap, radius = sqrt(a * a - b * b), mp.hypot(1, x)
    factor = gap**p / (sqrt(2 * pi) * bessel_k(p, gap)) * (radius / a) ** (p - 0.5)
    return factor * bessel_k(p - 0.5, a * radius) * exp(b * x)


continuous("genhyperbolic", None, (0.25, 1.5, 0.1), pdf=genhyperbolic_pdf)


def norminvgauss_pdf(x, a, b):
    radius = mp.hypot(1, x)
    return a * bessel_k(1, a * radius) / (pi * radius) * exp(sqrt(a * a - b * b) + b * x)


def crystalball_pdf(x, b, m):
    total = m / b / (m - 1) * exp(-b * b / 2) + sqrt(2 * pi) * normal(b)
    tail = lambda: (m / b) ** m * exp(-b * b / 2) * (m / b - b - x) ** -m
    return (exp(-x * x / 2) if x > -b else tail()) / total


def skewcauchy(x, a):
    width = 1 + a * mp.sign(x)
    return (1 - a) / 2 + width / pi * mp.atan(x / width)


def jones_faddy_pdf(x, a, b):
    t = x / sqrt(a + b + x * x)
    return (
        (1 + t) ** (a + 0.5) * (1 - t) ** (b + 0.5) * 2 ** (1 - a - b) / mp.beta(a, b) / sqrt(a + b)
    )


continuous("norminvgauss", None, (1.5, 0.5), pdf=norminvgauss_pdf)
continuous("crystalball", None, (1.5, 2.5), pdf=crystalball_pdf)
continuous("skewcauchy", skewcauchy, 0.0, 0.4)
continuous("jf_skew_t", None, (2.5, 1.5), pdf=jones_faddy_pdf)
pearson_pdf = lambda x, s: 2 / s * gamma_pdf(max(2 / s * (x + 2 / s), 0), 4 / s**2)
continuous("pearson3", None, 0.7, pdf=pearson_pdf)
continuous("kappa4", lambda x, h, k: (1 - h * (1 - k * x) ** (1 / k)) ** (1 / h), (-0.3, 0.2))

# On a half line
continuous("expon", lambda x: -mp.expm1(-x), pdf=lambda x: exp(-x), edges=[(0.0,)])
continuous("halfnorm", lambda x: mp.erf(x / sqrt(2)), edges=[(0.0,)])
continuous("halfcauchy", lambda x: 2 / pi * mp.atan(x), edges=[(0.0,)])
continuous("halflogistic", lambda x: mp.tanh(x / 2), edges=[(0.0,)])
rayleigh_pdf = lambda x: x * exp(-x * x / 2)
continuous("rayleigh", lambda x: -mp.expm1(-x * x / 2), pdf=rayleigh_pdf, edges=[(0.0,)])
maxwell_pdf = lambda x: sqrt(2 / pi) * x * x * exp(-x * x / 2)
continuous("maxwell", lambda x: gamma_cdf(1.5, x * x / 2), pdf=maxwell_pdf, edges=[(0.0,)])
continuous("levy", lambda x: mp.erfc(sqrt(0.5 / x)))
continuous("gibrat", lambda x: normal(log(x)))
continuous("wald", lambda x: inverse_gaussian(x, 1))
POWERS = at_zero(1.0, 2.0, 3.0, 4.5)
continuous("gamma", lambda x, a: gamma_cdf(a, x), 1.0, 30.0, pdf=gamma_pdf, edges=POWERS)
continuous("erlang", lambda x, a: gamma_cdf(a, x), 2, pdf=gamma_pdf, edges=at_zero(2))
chi2_pdf = lambda x, df: gamma_pdf(x / 2, df / 2) / 2
continuous(
    "chi2", lambda x, df: gamma_cdf(df / 2, x / 2), 2.0, pdf=chi2_pdf, edges=at_zero(2.0, 4.0)
)
chi_pdf = lambda x, df: x ** (df - 1) * exp(-x * x / 2) * 2 ** (1 - df / 2) * mp.rgamma(df / 2)
continuous("chi", lambda x, df: gamma_cdf(df / 2, x * x / 2), 1.0, pdf=chi_pdf, edges=POWERS)
nakagami_pdf = lambda x, nu: chi_pdf(x * sqrt(2 * nu), 2 * nu) * sqrt(2 * nu)
nakagami = lambda x, nu: gamma_cdf(nu, nu * x * x)
continuous("nakagami", nakagami, 1.5, pdf=nakagami_pdf, edges=at_zero(0.5, 1.0))
continuous("invgamma", lambda x, a: 1 - gamma_cdf(a, 1 / x), 2.5)
gengamma_pdf = lambda x, a, c: c * x ** (a * c - 1) * exp(-(x**c)) * mp.rgamma(a)
PRODUCTS = at_zero((1.0, 1.0), (1.0, 2.0), (2.0, 1.0))
continuous(
    "gengamma", lambda x, a, c: gamma_cdf(a, x**c), (2.5, 1.5), pdf=gengamma_pdf, edges=PRODUCTS
)
continuous("halfgennorm", lambda x, b: gamma_cdf(1 / b, x**b), 1.5)
continuous("weibull_min", weibull, 1.0, 2.5, pdf=weibull_pdf, edges=POWERS)
continuous("weibull_max", lambda x, c: exp(-((-x) ** c)), 1.0, 2.5)
continuous("invweibull", lambda x, c: exp(-(x**-c)), 2.5)
continuous("exponweib", lambda x, a, c: weibull(x, c) ** a, (1.0, 1.0), (2.5, 1.5))
continuous("exponpow", lambda x, b: -mp.expm1(-mp.expm1(x**b)), 1.5)
continuous("gompertz", lambda x, c: -mp.expm1(-c * mp.expm1(x)), 1.5, edges=at_zero(1.5))
continuous("lognorm", lambda x, s: normal(log(x) / s), 0.7)
continuous("powerlognorm", lambda x, c, s: 1 - normal(-log(x) / s) ** c, (2.5, 0.7))
continuous("invgauss", inverse_gaussian, 0.7)
continuous("recipinvgauss", lambda x, mu: 1 - inverse_gaussian(1 / x, mu), 0.7)
continuous("fatiguelife", lambda x, c: normal((sqrt(x) - 1 / sqrt(x)) / c), 0.7)
continuous("alpha", lambda x, a: normal(a - 1 / x) / normal(a), 1.5)
continuous("foldnorm", lambda x, c: normal(x - c) - normal(-x - c), 0.0, 1.5)
continuous("foldcauchy", lambda x, c: (mp.atan(x - c) + mp.atan(x + c)) / pi, 1.5)
continuous("pareto", lambda x, b: 1 - x**-b, 2.5, edges=[(1.0, 2.5)])
continuous("lomax", lambda x, c: 1 - (1 + x) ** -c, 2.5, edges=at_zero(2.5))
genpareto = lambda x, c: -mp.expm1(-log_inv_boxcox(x, c))
continuous("genpareto", genpareto, 0.0, 1e-9, -0.3, 0.3, edges=at_zero(0.0, 0.3))
continuous("fisk", lambda x, c: 1 / (1 + x**-c), 1.0, 2.5)
continuous("burr", lambda x, c, d: (1 + x**-c) ** -d, (2.5, 1.5))
continuous("burr12", lambda x, c, d: 1 - (1 + x**c) ** -d, (2.5, 1.5))
continuous("mielke", lambda x, k, s: (1 + x**-s) ** (-k / s), (2.5, 1.5))
continuous("loglaplace", lambda x, c: x**c / 2 if x < 1 else 1 - x**-c / 2, 2.5)
betaprime_pdf = lambda x, a, b: x ** (a - 1) * (1 + x) ** (-a - b) / mp.beta(a, b)
betaprime = lambda x, a, b: beta_cdf(a, b, x / (1 + x))
continuous("betaprime", betaprime, (1.5, 2.5), pdf=betaprime_pdf, edges=at_zero((2.0, 2.5)))
fisher_pdf = lambda x, m, n: betaprime_pdf(m * x / n, m / 2, n / 2) * m / n
fisher = lambda x, m, n: betaprime(m * x / n, m / 2, n / 2)
continuous("f", fisher, (3.0, 5.0), pdf=fisher_pdf, edges=at_zero((4.0, 5.0)))
ncx2_pdf = lambda x, df, nc: chi2_pdf(x, mp.mpf(df)) * exp(-nc / 2) * mp.hyp0f1(df / 2, x * nc / 4)
continuous("ncx2", lambda x, df, nc: ncx2_cdf(df, nc, x), (3, 1.5), pdf=ncx2_pdf)
rice_pdf = lambda x, b: x * exp(-(x * x + b * b) / 2) * mp.besseli(0, x * b)
continuous("rice", None, 0.0, 1.5, pdf=rice_pdf, edges=at_zero(1.5))
geninvgauss_pdf = lambda x, p, b: x ** (p - 1) * exp(-b * (x + 1 / x) / 2) / (2 * bessel_k(p, b))
continuous("geninvgauss", None, (0.25, 1.5), pdf=geninvgauss_pdf)
continuous("levy_l", lambda x: mp.erf(sqrt(-0.5 / x)))
continuous("kappa3", lambda x, a: x * (a + x**a) ** (-1 / a), 2.5)
genexpon = lambda x, a, b, c: -mp.expm1(-(a + b) * x - b / c * mp.expm1(-c * x))
continuous("genexpon", genexpon, (1.5, 0.7, 2.5))


def double_pareto_pdf(x, u, s, a, b):
    z = (log(x) - u) / s
    mills = lambda t: normal(-t) / mp.npdf(t)
    return a * b / (a + b) / x * mp.npdf(z) * (mills(a * s - z) + mills(b * s + z))


def breit_wigner_pdf(x, rho):
    root = mp.hypot(1, 1 / rho)
    return 2 / pi * root * sqrt(2 / (1 + root)) / (((x * x - rho * rho) / rho) ** 2 + 1)


continuous("dpareto_lognorm", None, (0.2, 0.7, 2.5, 1.5), pdf=double_pareto_pdf)
continuous("rel_breitwigner", None, 2.5, pdf=breit_wigner_pdf)

# On an interval
continuous("uniform", lambda x: x)
continuous("arcsine", lambda x: 2 / pi * mp.asin(sqrt(x)))
continuous("cosine", lambda x: (pi + x + mp.sin(x)) / (2 * pi))
continuous("anglit", lambda x: mp.sin(x + pi / 4) ** 2)
continuous("semicircular", lambda x: 0.5 + (x * sqrt(1 - x * x) + mp.asin(x)) / pi)
CORNERS = [*at_zero((1.0, 2.5), (2.0, 2.5), (3.0, 1.0)), (1.0, 2.5, 1.0), (1.0, 2.5, 2.0)]
beta = lambda x, a, b: beta_cdf(a, b, x)
continuous("beta", beta, (1.0, 1.0), (2.5, 20.0), pdf=beta_pdf, edges=CORNERS)
continuous("rdist", lambda x, c: beta((x + 1) / 2, c / 2, c / 2), 3.0)
continuous("powerlaw", lambda x, a: x**a, 1.0, 2.5, pdf=lambda x, a: a * x ** (a - 1), edges=POWERS)
continuous("bradford", lambda x, c: mp.log1p(c * x) / mp.log1p(c), 1.5)
continuous("johnsonsb", lambda x, a, b: normal(a + b * log(x / (1 - x))), (0.0, 1.5))
continuous("loguniform", lambda x, a, b: log(x / a) / log(b / a), (0.1, 20.0))
continuous("triang", lambda x, c: x * x / c if x < c else 1 - (1 - x) ** 2 / (1 - c), 0.7)
continuous("truncexpon", lambda x, b: mp.expm1(-x) / mp.expm1(-b), 1.5, 60.0)
truncnorm_pdf = lambda x, a, b: mp.npdf(x) / (normal(b) - normal(a))
continuous("truncnorm", partial(truncated, normal), (-1.0, 2.0), (7.0, 9.0), pdf=truncnorm_pdf)
continuous("truncpareto", lambda x, b, c: truncated(lambda x: boxcox(x, -b), x, 1, c), (1.5, 9.0))
continuous("reciprocal", lambda x, a, b: log(x / a) / log(b / a), (0.1, 20.0))
continuous("genhalflogistic", lambda x, c: mp.tanh(-mp.log1p(-c * x) / (2 * c)), 0.7)
cut_weibull = lambda x, c, a, b: truncated(lambda x: weibull(x, c), x, a, b)
continuous("truncweibull_min", cut_weibull, (2.5, 0.25, 1.75))
wrapped_pdf = lambda x, c: (1 - c * c) / (2 * pi * (1 + c * c - 2 * c * mp.cos(x)))
continuous("wrapcauchy", None, 0.3, pdf=wrapped_pdf)
circular_pdf = lambda x, k: exp(k * mp.cos(x)) / (2 * pi * mp.besseli(0, k))
continuous("vonmises_line", None, 2.0, pdf=circular_pdf)
continuous(
    "argus",
    lambda x, c: 1 - gamma_cdf(1.5, c * c * (1 - x * x) / 2) / gamma_cdf(1.5, c * c / 2),
    1.5,
)


def trapezoid(x, c, d):
    area = x * x / c if x < c else 2 * x - c if x < d else 1 + d - c - (1 - x) ** 2 / (1 - d)
    return area / (1 + d - c)


def irwinhall(x, n):
    return mp.fsum((-1) ** k * mp.binomial(n, k) * max(x - k, 0) ** n for k in range(n)) / mp.fac(n)


def gausshyper_pdf(x, a, b, c, z):
    return beta_pdf(x, a, b) * (1 + z * x) ** -c / mp.hyp2f1(c, a, a + b, -z)


continuous("gausshyper", None, (3, 2, 1, 1), pdf=gausshyper_pdf)  # refused by its shapes
continuous("irwinhall", irwinhall, 4)
continuous("trapezoid", trapezoid, (0.2, 0.7))

# Discrete
RATES = [1e-9, 2.5, 90.0]
CHANCES = [1e-9, 0.3, 1 - 1e-9]
poisson = lambda k, mu: mu**k * exp(-mu) / mp.fac(k)
discrete("poisson", poisson, grid([0, 1, 30], RATES), grid([0, 1, 2, 3], [0.0]))
binomial = lambda k, n, p: mp.binomial(n, k) * p**k * (1 - p) ** (n - k)
discrete("binom", binomial, grid([0, 2], [5], CHANCES), grid(range(6), [5], [0.0, 1.0]))
discrete(
    "bernoulli", lambda k, p: p if k else 1 - p, grid([0, 1], CHANCES), grid([0, 1], [0.0, 1.0])
)
pascal = lambda k, n, p: mp.binomial(k + n - 1, k) * p**n * (1 - p) ** k
MANY = [(3, 1e9, 1 - 2e-9)]
discrete("nbinom", pascal, grid([0, 3], [2.5], CHANCES) + MANY, grid([0, 1, 2], [2.5], [1.0]))
geometric = lambda k, p: p * (1 - p) ** (k - 1)
discrete("geom", geometric, grid([1, 4], CHANCES), grid([1, 2, 3], [1.0]), first=1)
discrete("planck", lambda k, r: -mp.expm1(-r) * exp(-r * k), grid([0, 3], RATES))
discrete("logser", lambda k, p: -(p**k) / (k * mp.log1p(-p)), grid([1, 4], CHANCES[1:]), first=1)
discrete("zipf", lambda k, a: k**-a / mp.zeta(a), grid([1, 4], [1.001, 2.5]), first=1)
discrete("yulesimon", lambda k, a: a * mp.beta(k, a + 1), grid([1, 4], RATES), first=1)
mixed = lambda k, n, a, b: mp.binomial(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b)
discrete("betabinom", mixed, grid([0, 2], [5], [1e-3, 0.1, 2.5], [1.5, 50.0, 1e3]))
waiting = lambda k, n, a, b: mp.binomial(n + k - 1, k) * mp.beta(a + n, b + k) / mp.beta(a, b)
discrete("betanbinom", waiting, grid([0, 2], [5], [2.5], [1.5]))
boltzmann = lambda k, r, n: mp.expm1(-r) * exp(-r * k) / mp.expm1(-r * n)
discrete("boltzmann", boltzmann, grid([0, 3], RATES, [6]))
dlaplace = lambda k, a: 1 - exp(-a * k) / (exp(a) + 1) if k >= 0 else exp(a * k) / (1 + exp(-a))
_add_with_logs(
    stats.dlaplace,
    {
        "pmf": lambda k, a: mp.tanh(a / 2) * exp(-a * abs(k)),
        "cdf": dlaplace,
        "sf": lambda *args: 1 - dlaplace(*args),
    },
    grid([-3, 0, 2], RATES),
)
skellam = lambda k, a, b: exp(-a - b) * (a / b) ** (k / 2) * mp.besseli(k, 2 * sqrt(a * b))
_add_with_logs(stats.skellam, {"pmf": skellam}, grid([-3, 0, 2], [0.01, 2.5], [1.5]))

# SciPy computes these in compiled code or by a solver, or their parameters are whole numbers.
# With these shapes, the cdf is refused: by its point, or by the shapes if it is discrete.
REFUSED = {
    "hypergeom": (21, 18, 11),
    "ksone": (10,),
    "kstwo": (10,),  # at a multiple of 1 / n; elsewhere it is compared with SciPy's density
    "kstwobign": (),
    "landau": (),
    "levy_stable": (1.8, -0.5),
    "ncf": (27, 27, 0.4),
    "nchypergeom_fisher": (14, 8, 6, 0.5),
    "nchypergeom_wallenius": (14, 8, 6, 0.5),
    "nct": (14, 0.25),
    "nhypergeom": (20, 7, 1),
    "poisson_binom": ([0.1, 0.6, 0.7],),
    "randint": (0, 7),
    "studentized_range": (3.0, 10.0),
    "tukeylambda": (3.1,),
    "zipfian": (1.5, 6),
}
