"""Each elementwise function, its reference in mpmath, and its tails, poles and edges."""

import math
from fractions import Fraction

import numpy as np
from mpmath import mp
from scipy import special, stats
from scipy.special import _ufuncs

from tests.sweep.oracle import Row, grid

ROWS = []
HALF, ORDER = Fraction(1, 2), Fraction(3, 2)


def both(*sizes):
    return [sign * size for size in sizes for sign in (1, -1)]


CENTRE = [0.0, 1e-9, -1e-4, 0.3, -1.7]
EXPONENTIAL = [*CENTRE, *both(4.5, 21.0, 39.0, 300.0)]
SATURATING = [*EXPONENTIAL, *both(400.0, 800.0)]
GAUSSIAN = [*CENTRE, *both(4.0, 9.0, 25.0)]
ALGEBRAIC = [*CENTRE, *both(35.0, 1e4, 1e9, 1e90)]
WAVY = [*CENTRE, 40.0, -1e4]
POSITIVE = [1e-90, 1e-9, 0.3, 1.0, 35.0, 1e9, 1e90]
MODERATE = [1e-9, 0.3, 2.5, 35.0, 300.0]
UNIT = [1e-90, 1e-9, 0.3, 0.5, 1 - 1e-9]
INTERVAL = [*both(1 - 1e-12, 0.3), 0.0, 1e-9]


def row(names, reference, points, edges=(), unknown=(), function=None):
    lists = [[p if type(p) is tuple else (p,) for p in some] for some in (points, edges, unknown)]
    for name in names.split():
        homes = [home for home in (np, special, _ufuncs) if hasattr(home, name)]
        if function or homes:  # private names vary by release
            ROWS.append(Row(name, function or getattr(homes[0], name), reference, *lists))


def results(name, references, points, **options):
    """A function with several results."""
    for k, reference in enumerate(references):
        chosen = lambda *args, k=k: getattr(special, name)(*args)[k]
        row(f"{name}[{k}]", reference, points, function=chosen, **options)


def inverse(forward, start):
    """The reference of an inverse by the last argument: the secant method from SciPy's value."""

    def reference(*args):
        *shapes, target = args
        a = mp.mpf(float(start(*map(float, args))))
        b = a + (min(abs(a), abs(1 - a) or 1) or 1) / mp.mpf(10**12)
        at_a = forward(*shapes, a) - target
        for _ in range(20):
            at_b = forward(*shapes, b) - target
            if at_a == at_b:
                break
            a, b, at_a = b, b - at_b * (b - a) / (at_b - at_a), at_b
            if abs(a - b) <= abs(b) * mp.eps**0.7:
                break
        return b

    return reference


def expit(x):
    return 1 / (1 + mp.exp(-x))


def xlogy(x, y):
    return x * mp.log(y) if x else 0


def boxcox(x, power):
    return mp.powm1(x, power) / power if power else mp.log(x)


def log_inv_boxcox(y, power):
    return mp.log1p(power * y) / power if power else y


def gamma_cdf(a, x):
    if x < 0:
        return mp.nan
    return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**5)


def beta_cdf(a, b, x):
    if not 0 <= x <= 1:
        return mp.nan
    if x > 0.5:
        return 1 - beta_cdf(b, a, 1 - x)
    series = mp.hypsum(2, 1, "RRR", list(map(mp.mpf, (a + b, 1, a + 1))), x, maxterms=10**5)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * series


def student_cdf(df, t):
    if t * t > df:
        return (t > 0) - mp.sign(t) * beta_cdf(df / 2, 0.5, df / (df + t * t)) / 2
    return (1 + mp.sign(t) * beta_cdf(0.5, df / 2, t * t / (df + t * t))) / 2


def owens_t(h, a):
    """Owen's series, which converges for |a| < 1."""
    if abs(a) > 0.9:
        first, second = mp.ncdf(abs(h)), mp.ncdf(abs(a * h))
        return mp.sign(a) * ((first + second) / 2 - first * second - owens_t(a * h, 1 / abs(a)))
    total, poisson, power, k = 0, mp.exp(-h * h / 2), a, 0
    below = poisson
    while abs(power) > mp.eps * abs(a):
        total += power * below / (2 * k + 1)
        k += 1
        poisson, power = poisson * h * h / (2 * k), -power * a * a
        below += poisson
    return total / (2 * mp.pi)


def ncx2_cdf(df, nc, x):
    """A Poisson mixture of central distributions."""
    a = mp.mpf(df) / 2
    total, weight, k = 0, mp.exp(-nc / 2), 0
    central, step = gamma_cdf(a, x / 2), (x / 2) ** a * mp.exp(-x / 2) * mp.rgamma(a + 1)
    while abs(weight) > mp.eps:
        total, k = total + weight * central, k + 1
        central, step, weight = central - step, step * x / (2 * (a + k)), weight * nc / (2 * k)
    return total


def wright_bessel(a, b, x):
    total, term, k = 0, mp.mpf(1), 0
    while abs(term) > mp.eps:
        total, k = total + term * mp.rgamma(a * k + b), k + 1
        term *= x / k
    return total


def ferrers(m, n, x):
    """Of whole order and degree, from the Gegenbauer polynomial."""
    if m < 0:
        return (-1) ** m * mp.fac(n + m) / mp.fac(n - m) * ferrers(-m, n, x)
    if m > n:
        return 0
    series = mp.hyp2f1(m - n, n + m + 1, m + 1, (1 - x) / 2, zeroprec=4 * mp.prec)
    return (-mp.sqrt(1 - x * x) / 2) ** m * mp.fac(n + m) / mp.fac(n - m) / mp.fac(m) * series


# Arithmetic
PAIRS = [(0.3, -1.7), (1e90, 1e80), (1e-90, 3e-90), (0.0, 2.0)]
row("add", lambda x, y: x + y, PAIRS)
row("subtract", lambda x, y: x - y, PAIRS)
row("multiply", lambda x, y: x * y, PAIRS)
row("divide", lambda x, y: x / y, PAIRS)
row("negative", lambda x: -x, CENTRE)
row("positive conjugate", lambda x: x, CENTRE)
row("reciprocal", lambda x: 1 / x, POSITIVE)
row("square", lambda x: x * x, ALGEBRAIC)
row("sqrt", mp.sqrt, POSITIVE, [0.0])
row("cbrt", mp.cbrt, POSITIVE, [0.0])
row("absolute fabs", abs, both(1e-90, 1e90))
POWERS = [*grid([1e-30, 0.3, 1.0, 1e30], [-2.5, 0.0, 1e-9, 1.0, 2.0]), (0.0, 3.0)]
row("power float_power", mp.power, POWERS, grid([0.0], [0.5, 1.0, 2.0]))
row("constant_power", mp.power, grid([0.0], [0, 1, 2, ORDER]), [(0.0, HALF)], function=np.power)
row("hypot", mp.hypot, [*PAIRS, (1.0, 1e-9), (-1e9, 1.0), (1e200, 1e200)])
row("arctan2", mp.atan2, [*PAIRS, (1.0, 1e-9), (1e-9, 1.0), (1e120, 3e120)])
row("deg2rad radians", mp.radians, CENTRE)
row("rad2deg degrees", mp.degrees, CENTRE)

# Exponentials and logarithms
row("exp", mp.exp, EXPONENTIAL)
row("exp2", lambda x: 2**x, EXPONENTIAL)
row("exp10", lambda x: 10**x, GAUSSIAN)
row("expm1", mp.expm1, EXPONENTIAL)
row("exprel", lambda x: mp.expm1(x) / x if x else 1, [*EXPONENTIAL, 0.29, -1e9])
row("log", mp.log, POSITIVE, [0.0])
row("log2", lambda x: mp.log(x, 2), POSITIVE, [0.0])
row("log10", mp.log10, POSITIVE, [0.0])
row("log1p", mp.log1p, [*POSITIVE, 0.0, -1 + 1e-12], [-1.0])
row("logaddexp", lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), grid(SATURATING, [0.5]))
row("logaddexp2", lambda x, y: mp.log(2**x + 2**y, 2), grid([0.5], [*SATURATING, 1100.0]))
row("softplus", lambda x: mp.log1p(mp.exp(x)), SATURATING)
row("expit", expit, SATURATING)
row("log_expit", lambda x: -mp.log1p(mp.exp(-x)), SATURATING)
row("logit", lambda p: mp.log(p / (1 - p)), UNIT, [0.0])
row("_log1mexp", lambda x: mp.log(-mp.expm1(x)), [-1e-90, -0.3, -39.0, -400.0, -800.0])
row("xlogy", xlogy, grid([0.0, 2.0], POSITIVE), [(0.0, 0.0), (2.0, 0.0)])
row("xlog1py", lambda x, y: xlogy(x, 1 + y), grid([0.0, 2.0], [0.0, *POSITIVE]), [(0.0, -1.0)])
row("entr", lambda x: -xlogy(x, x), POSITIVE, [0.0])
NEAR = [(0.3, 1.7), (1e-90, 1.0), (1.0, 1e-90), (1e9, 1e9 + 1), (2.0, 2.0)]
row("rel_entr", lambda x, y: xlogy(x, x / y), NEAR, [(0.0, 2.0)])
row("kl_div", lambda x, y: xlogy(x, x / y) - x + y, NEAR, [(0.0, 2.0)])
LOSSES = grid([1e-9, 1.5, 1e9], [0.0, 0.3, -1e6])
row("huber", lambda d, r: r * r / 2 if abs(r) <= d else d * (abs(r) - d / 2), LOSSES)
row("pseudo_huber", lambda d, r: d * (mp.hypot(d, r) - d), LOSSES)
LAMBDAS = [0.0, 1e-9, -0.1, 1.0, 2.0]
row("boxcox", boxcox, grid([1e-30, 1.0, 3.0, 1e30], LAMBDAS), [(0.0, 1.0), (0.0, 2.0)])
row("boxcox1p", lambda x, p: boxcox(1 + x, p), grid([-0.9, 0.0, 1e-9, 1e30], LAMBDAS))
INVERSES = [*grid([0.0, 1e-9, -0.4, 3.0], LAMBDAS), (-50.0, 0.0), (-50.0, -0.01), (1e9, 2.0)]
row("inv_boxcox", lambda y, p: mp.exp(log_inv_boxcox(y, p)), INVERSES)
row("inv_boxcox1p", lambda y, p: mp.expm1(log_inv_boxcox(y, p)), INVERSES)
row("powm1", mp.powm1, POWERS, [(0.0, 1.0), (0.0, 2.0)])
real_lambertw = lambda x: special.lambertw(x, tol=1e-15).real
row("_lambertw", mp.lambertw, [*POSITIVE, 0.0, -0.367], function=real_lambertw)
row("wrightomega", lambda x: mp.lambertw(mp.exp(x)), [*EXPONENTIAL, 1e12])

# With one entry that dominates
DOMINANT = [(0.3, -1.7, 1.0), (2.0, 2.0, -1.0), (40.0, 0.5, -1.0), (0.5, 300.0, -1.0)]
total = lambda *x: mp.fsum(map(mp.exp, x))
for name, reference, of_rows in [
    ("logsumexp", lambda *x: mp.log(total(*x)), lambda x: special.logsumexp(x, axis=0)),
    ("softmax", lambda *x: mp.exp(x[0]) / total(*x), lambda x: special.softmax(x, axis=0)[0]),
    ("log_softmax", lambda *x: x[0] - mp.log(total(*x)), lambda x: special.log_softmax(x, 0)[0]),
    ("logaddexp.reduce", lambda *x: mp.log(total(*x)), np.logaddexp.reduce),
]:
    row(name, reference, DOMINANT, function=lambda *x, f=of_rows: f(np.stack(x)))

# Circular and hyperbolic functions
row("sin", mp.sin, WAVY)
row("cos", mp.cos, WAVY)
row("tan", mp.tan, [*WAVY, math.pi / 2 - 1e-7])
row("cosm1", lambda x: mp.cos(x) - 1, WAVY)
row("sinc", mp.sincpi, [*CENTRE, 0.159, 0.16, 40.25])
row("sindg", lambda x: mp.sinpi(x / 180), [*WAVY, 90.0])
row("cosdg", lambda x: mp.cospi(x / 180), [*WAVY, 90.0])
row("tandg", lambda x: mp.tan(mp.radians(x)), [*WAVY, 89.999])
row("cotdg", lambda x: mp.cot(mp.radians(x)), [*WAVY[1:], 90.0])
row("radian", lambda d, m, s: mp.radians(d + m / 60 + s / 3600), [(1.0, 2.0, 3.0)])
row("_sinpi", mp.sinpi, [*WAVY, 0.5])
row("_cospi", mp.cospi, [*WAVY, 0.5])
row("diric", lambda x, n: mp.sinc(n * x / 2) / mp.sinc(x / 2), grid(CENTRE, [4, 5]))
row("sinh", mp.sinh, EXPONENTIAL)
row("cosh", mp.cosh, EXPONENTIAL)
row("tanh", mp.tanh, SATURATING)
row("arcsin", mp.asin, INTERVAL, [1.0, -1.0])
row("arccos", mp.acos, INTERVAL, [1.0, -1.0])
row("arctan", mp.atan, [*ALGEBRAIC, 1e140, 1e200])
row("arcsinh", mp.asinh, [*ALGEBRAIC, 1e140, 1e200])
row("arccosh", mp.acosh, [1 + 1e-12, 2.0, 1e9, 1e140, 1e200], [1.0])
row("arctanh", mp.atanh, INTERVAL, [1.0, -1.0])

# The error function
row("erf", mp.erf, GAUSSIAN)
row("erfc", mp.erfc, GAUSSIAN)
row("erfi", mp.erfi, GAUSSIAN)
FAR = [7.0, 12.0, 29.0, 31.0, 1e4, 1e9]
row("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), [*GAUSSIAN, *FAR])
dawson = lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)
row("dawsn", dawson, [*GAUSSIAN, *FAR])
faddeeva = lambda z: mp.exp(-z * z) * mp.erfc(-1j * z)
PLANE = [(0.0, 0.0), (0.3, 1.7), (9.0, 1.0), (1e4, 2.0), (2.0, 1e4), (40.0, -1.0)]
imaginary_wofz = lambda x, y: special.wofz(x + 1j * y).imag
row("wofz", lambda x, y: mp.im(faddeeva(mp.mpc(x, y))), PLANE, function=imaginary_wofz)
row("ndtr", mp.ncdf, [*GAUSSIAN, 35.0, -35.0])
row("log_ndtr", lambda x: mp.log(mp.ncdf(x)), [*GAUSSIAN, 35.0, -40.0, -1e4, -1e9])
row("erfinv", inverse(mp.erf, special.erfinv), INTERVAL)
row("erfcinv", inverse(mp.erfc, special.erfcinv), [*UNIT, 1.0, 2 - 1e-9])
row("ndtri", inverse(mp.ncdf, special.ndtri), [*UNIT, 1e-140])
log_ndtri = inverse(lambda x: mp.log(mp.ncdf(x)), special.ndtri_exp)
row("ndtri_exp", log_ndtri, [-1e-30, -0.3, -40.0, -1e9])
row("owens_t", owens_t, grid([0.0, 0.3, -9.0], [0.0, 0.2, -1e4]))
results("fresnel", [mp.fresnels, mp.fresnelc], [*CENTRE, 20.3])
voigt = lambda x, s, g: mp.re(faddeeva((x + 1j * g) / (s * mp.sqrt(2)))) / s / mp.sqrt(2 * mp.pi)
row("voigt_profile", voigt, [(0.0, 1.0, 0.5), (3.0, 1.0, 0.0), (50.0, 1.0, 0.5), (2.0, 1e-5, 1.0)])

# The gamma function
BESIDE_POLES = [1e-9, 0.3, 1.0, -0.4, -3 + 1e-6, -20.5, 100.0]
row("gamma", mp.gamma, BESIDE_POLES)
row("rgamma", mp.rgamma, [*BESIDE_POLES, 0.0, -1.0, -4.0])
row("gammaln", lambda x: mp.re(mp.loggamma(x)), [*BESIDE_POLES, 1e9, 1e90])
row("loggamma", mp.loggamma, POSITIVE)
row("psi", mp.digamma, [*BESIDE_POLES, 1e9, 1e90])
row("polygamma", mp.psi, grid([1, 3], [1e-9, 0.3, 1e9]))
row("factorial", mp.factorial, [0.0, 1.0, 100.0])
SHAPES = [(1e-9, 2.0), (2.0, 1e-9), (1.0, 1.0), (1e12, 1.5), (900.0, 1e-3), (30.0, 50.0)]
row("beta", mp.beta, [*SHAPES, (-0.5, 2.2)], unknown=[(-0.5, 0.5)])
row("betaln", lambda a, b: mp.log(mp.beta(a, b)), [*SHAPES, (1e9, 3e9)])
row("poch", mp.rf, [*SHAPES, (2.5, 0.0), (-2.5, 2.0)], unknown=[(0.0, 2.0), (-1.0, 3.0)])
CHOICES = [(5.0, 0.0), (5.0, 5.0), (1e8, 2.0), (2.5, 4.0), (400.0, 30.0), (1.0, 2.0), (3.0, -1.0)]
row("binom", mp.binomial, CHOICES, unknown=[(0.0, 3.0)])
ZETA = [-20.5, -2.0, -0.5, 0.0, 1 - 1e-6, 1 + 1e-6, 3.0, 80.0]
row("_riemann_zeta", mp.zeta, ZETA, function=special.zeta)
row("zetac", lambda s: mp.zeta(s) - 1, ZETA)
row("_zeta", mp.zeta, grid([1 + 1e-6, 9.5], [1e-9, 2.5, 1e3]), function=special.zeta)

# Incomplete gamma and beta functions
GAMMA = [*grid([1e-6, 1.0, 2.5], [1e-30, 0.3, 50.0, 400.0]), (300.0, 100.0), (1e4, 1.01e4)]
GAMMA_EDGES = grid([0.5, 1.0, 2.0, 3.5], [0.0])
gamma_sf = lambda a, x: 1 - gamma_cdf(a, x)
row("gammainc", gamma_cdf, GAMMA, GAMMA_EDGES)
row("gammaincc", gamma_sf, GAMMA[4:], GAMMA_EDGES)
QUANTILES = grid([0.5, 30.0], [1e-30, 0.3, 1 - 1e-9])
row("gammaincinv", inverse(gamma_cdf, special.gammaincinv), QUANTILES)
row("gammainccinv", inverse(gamma_sf, special.gammainccinv), QUANTILES)
BETA = [(a, b, x) for a, b in [(1.0, 1.0), (1e-4, 2.5), (20.0, 0.5)] for x in (1e-9, 0.3, 1 - 1e-9)]
BETA_EDGES = [(1.0, 2.5, 0.0), (2.0, 2.5, 0.0), (2.5, 1.0, 1.0), (2.5, 2.0, 1.0), (0.5, 3.5, 0.0)]
beta_sf = lambda a, b, x: beta_cdf(b, a, 1 - x)
row("betainc", beta_cdf, [*BETA, (2.5, 1e8, 2e-8)], BETA_EDGES)
row("betaincc", beta_sf, BETA[::2], BETA_EDGES[::2])
row("betaincinv", inverse(beta_cdf, special.betaincinv), grid([2.5], [4.0], [1e-30, 1 - 1e-9]))
row("betainccinv", inverse(beta_sf, special.betainccinv), grid([2.5], [9.0], [1e-30, 0.3]))
STUDENT = [*grid([0.5, 4.0, 90.0, 290.0, 310.0, 4e3, 1e14], [0.0, 9e-4, 1.5, -12.0]), (3.0, -1e30)]
row("stdtr", student_cdf, STUDENT)
row("stdtrit", inverse(student_cdf, special.stdtrit), grid([4.0, 1e8], [1e-12, 0.3]))
CHI = [(1.0, 1e-9), (2.0, 0.3), (5.0, 300.0)]
row("chdtr", lambda v, x: gamma_cdf(v / 2, x / 2), CHI, [(2.0, 0.0)])
row("chdtrc", lambda v, x: gamma_sf(v / 2, x / 2), CHI, [(2.0, 0.0)])
row("gdtr", lambda a, b, x: gamma_cdf(b, a * x), grid([1.5], [2.5], [1e-9, 90.0]))
row("pdtr", lambda k, m: gamma_sf(k + 1, m), grid([0, 1, 9], [0.0, 1e-9, 90.0]))
row("pdtrc", lambda k, m: gamma_cdf(k + 1, m), grid([0, 1, 9], [0.0, 1e-9, 90.0]))
FISHER = grid([3.0], [5.0], [1e-12, 0.3, 1e12])
row("fdtr", lambda m, n, x: beta_cdf(m / 2, n / 2, m * x / (m * x + n)), FISHER)
row("fdtrc", lambda m, n, x: beta_sf(m / 2, n / 2, m * x / (m * x + n)), FISHER)
row("bdtr", lambda k, n, p: beta_sf(k + 1, n - k, p), grid([0, 1, 4], [5], [0.0, 1e-9, 1.0]))
row("nbdtr", lambda k, n, p: beta_cdf(n, k + 1, p), grid([0, 1, 4], [2], [1e-9, 1.0]))
NONCENTRAL = grid([1e-9, 2.0, 200.0], [3], [1e-9, 4.0])
row("chndtr", lambda x, df, nc: ncx2_cdf(df, nc, x), NONCENTRAL, unknown=[(2.0, 3, 0.0)])
ncx2_ppf = inverse(ncx2_cdf, lambda df, nc, p: special.chndtrix(p, df, nc))
row("chndtrix", lambda p, df, nc: ncx2_ppf(df, nc, p), grid([1e-9, 0.3], [3], [4.0]))

chi2_isf = inverse(lambda v, x: gamma_sf(v / 2, x / 2), special.chdtri)
row("chdtri", chi2_isf, grid([3.0], [1e-30, 1 - 1e-9]))
row("gdtrc", lambda a, b, x: gamma_sf(b, a * x), grid([1.5], [2.5], [1e-9, 90.0]))
gamma_ppf = inverse(gamma_cdf, special.gammaincinv)
row("gdtrix", lambda a, b, p: gamma_ppf(b, p) / a, grid([1.5], [2.5], [1e-30, 0.3]))
row("gdtria", lambda p, b, x: gamma_ppf(b, p) / x, grid([1e-30, 0.3], [2.5], [1.5]))
row("pdtri", inverse(lambda k, m: gamma_sf(k + 1, m), special.pdtri), grid([0, 9], [1e-30, 0.3]))
fisher_ppf = inverse(lambda m, n, x: beta_cdf(m / 2, n / 2, m * x / (m * x + n)), special.fdtri)
row("fdtri", fisher_ppf, grid([3.0], [5.0], [1e-12, 1 - 1e-12]))
TRIALS, LEVELS = grid([0, 2], [5], [1e-9, 0.3, 1.0]), grid([0, 2], [5], [1e-9, 0.3])
row("bdtrc", lambda k, n, p: beta_cdf(k + 1, n - k, p), TRIALS)
row("nbdtrc", lambda k, n, p: beta_sf(n, k + 1, p), TRIALS)
row("bdtri", inverse(lambda k, n, p: beta_sf(k + 1, n - k, p), special.bdtri), LEVELS)
row("nbdtri", inverse(lambda k, n, p: beta_cdf(n, k + 1, p), special.nbdtri), LEVELS)
ndtri = inverse(mp.ncdf, special.ndtri)
row("nrdtrimn", lambda p, std, x: x - std * ndtri(p), grid([1e-30, 0.3], [1.5], [2.0]))
row("nrdtrisd", lambda mean, p, x: (x - mean) / ndtri(p), grid([2.0], [1e-30, 0.3], [-1.0]))
MOMENTS = grid([2.5], [1e-9, 0.3, 1 - 1e-9])
row("_nbinom_mean", lambda n, p: n * (1 - p) / p, MOMENTS)
row("_nbinom_variance", lambda n, p: n * (1 - p) / p**2, MOMENTS)
row("_nbinom_skewness", lambda n, p: (2 - p) / mp.sqrt(n * (1 - p)), MOMENTS[1:])
row("_nbinom_kurtosis_excess", lambda n, p: 6 / n + p * p / (n * (1 - p)), MOMENTS)


def orthant(h, k, r):
    """The tetrachoric series, which is quick for a weak correlation."""
    total, weight, n = mp.ncdf(-h) * mp.ncdf(-k), mp.npdf(h) * mp.npdf(k) * r, 1
    before, now = (0, 0), (1, 1)  # Hermite polynomials at h and k
    while n < 9 or abs(r) ** n > mp.eps:
        total, weight = total + weight * now[0] * now[1], weight * r / (n + 1)
        before, now = now, [x * a - (n - 1) * b for x, a, b in zip((h, k), now, before)]
        n += 1
    return total


if hasattr(stats._qmvnt, "_bvnu"):
    each_orthant = lambda *columns: np.array([stats._qmvnt._bvnu(*p) for p in zip(*columns)])
    CORNERS = [(0.3, -1.7, 0.0), (9.0, 7.0, 0.2), (-9.0, 0.3, -0.2)]
    row("normal_orthant", orthant, CORNERS, function=each_orthant)

# Bessel functions. mpmath is slow at whole orders of the second kind, so those are moved a little.
nudged = lambda f: lambda v, x: f(v + mp.eps**0.6 if v == int(v) else v, x)


@nudged
def bessel_k(v, x):
    with mp.extradps(mp.dps + (int(x) if x < 1e3 else 0)):
        if x >= 1e3:
            return mp.besselk(v, x)
        return mp.pi / 2 * (mp.besseli(-v, x) - mp.besseli(v, x)) / mp.sinpi(v)


bessel_y = nudged(mp.bessely)
scaled_i = lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x))
scaled_k = lambda v, x: bessel_k(v, x) * mp.exp(x)
LARGE = [1e3, 1e5, 1e8]
for n in (0, 1):
    row(f"j{n}", lambda x, n=n: mp.besselj(n, x), WAVY)
    row(f"y{n}", lambda x, n=n: bessel_y(n, x), MODERATE)
    row(f"i{n}", lambda x, n=n: mp.besseli(n, x), EXPONENTIAL, function=getattr(special, f"i{n}"))
    row(f"k{n}", lambda x, n=n: bessel_k(n, x), MODERATE)
    row(f"i{n}e", lambda x, n=n: scaled_i(n, x), [*MODERATE, *LARGE, -1e5, 1e12])
    row(f"k{n}e", lambda x, n=n: scaled_k(n, x), [*MODERATE, *LARGE, 1e12])
row("numpy.i0", lambda x: mp.besseli(0, x), EXPONENTIAL, function=np.i0)
row("jv jve", mp.besselj, [*grid([ORDER, 20], MODERATE), *grid([0, 1, 2], [0.0])], [(HALF, 0.0)])
row("yv yve", bessel_y, grid([ORDER], MODERATE))
BY_ORDER = [(0.0, 2.0), (1.5, 1e-9), (-2.25, 0.3), (3.0, 35.0), (20.5, 2.5), (0.25, 300.0)]
row("jv[order]", mp.besselj, BY_ORDER, [(2.5, 0.0)], function=special.jv)
row("yv[order]", bessel_y, BY_ORDER[1:], function=special.yv)
row("iv[order]", mp.besseli, [(-1.25, 0.3), (-3.0, 2.5), (-7.5, 35.0)], function=special.iv)
row("yn", bessel_y, grid([3], MODERATE))
row("kn", bessel_k, grid([3], MODERATE))
row("iv", mp.besseli, grid([0.25, 1.5, 20.0], MODERATE), grid([1.0, 2.0, 3.5], [0.0]))
row("ive", scaled_i, [*grid([0.25, 1.5], MODERATE), (1.5, 1e5), (40.0, 1e3)])
row("kv", bessel_k, grid([1e-3, 1.5, 20.5], MODERATE[:-1]))
row("kve", scaled_k, [*grid([1.25], [*MODERATE, *LARGE]), (40.25, 1e3)])
for kind, sign in ((1, 1), (2, -1)):
    hankel = lambda v, x, s=sign: mp.besselj(v, x) + s * 1j * mp.bessely(v, x)
    scaled = lambda v, x, s=sign, f=hankel: f(v, x) * mp.expj(-s * x)
    for name, f, far in ((f"hankel{kind}", hankel, 300.0), (f"hankel{kind}e", scaled, 1e6)):
        part = lambda v, x, name=name: getattr(special, name)(v, x).imag
        points = grid([Fraction(5, 4)], [1e-3, 2.5, far])
        row(name, lambda v, x, f=f: mp.im(f(v, x)), points, function=part)
for kind, f in (("j", mp.besselj), ("y", mp.bessely), ("i", mp.besseli), ("k", bessel_k)):
    spherical = lambda n, x, f=f: mp.sqrt(mp.pi / (2 * x)) * f(n + 0.5, x) if x else int(n == 0)
    row(f"spherical_{kind}n", spherical, grid([0, 1, 2], MODERATE[:-1] + [0.0] * (kind in "ji")))
airy = [lambda x, f=f, k=k: f(x, k) for f in (mp.airyai, mp.airybi) for k in (0, 1)]
results("airy", airy, [0.0, 0.3, -20.0, 40.0])
row("struve", mp.struveh, grid([0, ORDER], MODERATE[:-1]), [(0, 0.0), (1, 0.0)])
row("modstruve", mp.struvel, grid([0, ORDER], MODERATE[:-1]), [(0, 0.0), (1, 0.0)])
turned = lambda x: x * mp.expjpi(0.25)
for name, part in (("er", mp.re), ("ei", mp.im)):
    KELVIN = [1e-3, 0.3, 2.5]
    row(f"b{name}", lambda x, p=part: p(mp.besseli(0, turned(x))), [0.0, *KELVIN])
    row(f"b{name}p", lambda x, p=part: p(turned(mp.besseli(1, turned(x)))), [0.0, *KELVIN])
    row(f"k{name}", lambda x, p=part: p(mp.besselk(mp.eps**0.6, turned(x))), KELVIN)
    row(f"k{name}p", lambda x, p=part: -p(turned(mp.besselk(1 + mp.eps**0.6, turned(x)))), KELVIN)

# Exponential and elliptic integrals
row("exp1", mp.e1, MODERATE, [0.0])
row("expi", mp.ei, both(*MODERATE))
row("_scaled_exp1", lambda x: x * mp.exp(x) * mp.e1(x), [*MODERATE, *LARGE])
row("expn", mp.expint, grid([0, 1, 3], MODERATE[:-1]))
row("spence", lambda x: mp.re(mp.polylog(2, 1 - x)), [0.4, 0.94, 1.0, 1 + 1e-9, 35.0, 1e9])
results("sici", [mp.si], WAVY)
results("shichi", [mp.shi], EXPONENTIAL)
row("ci", mp.ci, MODERATE, function=lambda x: special.sici(x)[1])
row("chi", mp.chi, MODERATE, function=lambda x: special.shichi(x)[1])
MODULI = [0.0, 1e-9, 0.3, 1 - 1e-12, -1e9]
row("ellipk", mp.ellipk, MODULI, [1.0])
row("ellipe", lambda m: 2 * mp.elliprg(0, 1 - m, 1), MODULI)
row("ellipkm1", lambda p: mp.ellipk(1 - p), [1e-30, 0.3, 1.0, 1e9])
AMPLITUDES = [(0.0, 0.3), (0.7, 0.0), (0.7, 1.0), (5.0, 0.3), (0.7, -1e6), (1.57079, 1 - 1e-12)]
row("ellipkinc", mp.ellipf, AMPLITUDES)
row("ellipeinc", mp.ellipe, AMPLITUDES)
row("agm", mp.agm, [(1.0, 1.0), (1e-30, 2.0), (1e30, 3e30)])
TRIPLES = [(1.0, 1.0, 1.0), (1e-9, 2.0, 1e6)]
row("elliprc", mp.elliprc, [(1.0, 1.0), (1e-9, 2.0), (1e9, 2.0)])
row("elliprd", mp.elliprd, TRIPLES)
row("elliprf", mp.elliprf, TRIPLES)
row("elliprg", mp.elliprg, TRIPLES)
row("elliprj", mp.elliprj, [(*point, 1.0) for point in TRIPLES])
jacobi = [lambda u, m, k=k: mp.re(mp.ellipfun(k, u, m)) for k in ("sn", "cn", "dn")]
results("ellipj", jacobi, [(0.7, 1e-3), (5.0, 0.3), (0.7, 0.999)])

# Hypergeometric functions and polynomials
row("hyp0f1", mp.hyp0f1, grid([ORDER], [*CENTRE, 300.0, -300.0]))
row("hyp1f1", mp.hyp1f1, grid([HALF, -2], [ORDER], [0.0, 0.3, 300.0, -300.0]))
row("hyp2f1", mp.hyp2f1, grid([HALF, -2], [Fraction(5, 4)], [3], [0.0, 0.3, 1 - 1e-6, -1e6]))
row("hyperu", mp.hyperu, grid([HALF], [Fraction(5, 4)], [1e-9, 0.3, 300.0, 1e9]))
for name, points in {
    "hyp0f1": [(1.5, 1e-9), (-2.5, 0.3), (1.0, 300.0), (2.25, -3000.0)],
    "hyp1f1": [(0.0, 1.5, 0.3), (-2.0, 1.5, 4.0), (0.5, 2.0, 100.0), (0.75, 2.0, -300.0)],
    "hyp2f1": [(0.5, 2.0, 2.0, 0.3), (1.0, 1.25, 2.5, 0.999), (0.5, 1.25, 3.0, -50.0)],
    "hyperu": [(0.5, 1.25, 0.3), (-1.5, 2.25, 4.0), (2.25, 0.5, 300.0)],
}.items():
    row(f"{name}[parameters]", getattr(mp, name), points, function=getattr(special, name))
WRIGHT = grid([HALF], [ORDER], [0.0, 1e-9, 0.3, 35.0])
row("wright_bessel", wright_bessel, WRIGHT)
row("log_wright_bessel", lambda *args: mp.log(wright_bessel(*args)), WRIGHT)
results("pbdv", [mp.pcfd], grid([ORDER], [0.0, 0.3, -2.5, 20.0]))
DEGREES, ENDS = [0, 1, 5], [-1.0, 0.0, 0.3, 1.0, 1e6]


def polynomial(name, reference, *parameters):
    exactly = lambda *args: reference(*args, zeroprec=4 * mp.prec)
    row(f"eval_{name}", exactly, grid(DEGREES, *[[p] for p in parameters], ENDS))


polynomial("legendre", mp.legendre)
polynomial("chebyt", mp.chebyt)
polynomial("chebyu", mp.chebyu)
polynomial("hermite", mp.hermite)
polynomial("genlaguerre", mp.laguerre, HALF)
polynomial("gegenbauer", mp.gegenbauer, ORDER)
polynomial("jacobi", mp.jacobi, HALF, ORDER)
polynomial("laguerre", lambda n, x, **k: mp.laguerre(n, 0, x, **k))
polynomial("hermitenorm", lambda n, x, **k: mp.hermite(n, x / mp.sqrt(2), **k) / mp.sqrt(2) ** n)
polynomial("chebyc", lambda n, x, **k: 2 * mp.chebyt(n, x / 2, **k))
polynomial("chebys", lambda n, x, **k: mp.chebyu(n, x / 2, **k))
polynomial("sh_legendre", lambda n, x, **k: mp.legendre(n, 2 * x - 1, **k))
polynomial("sh_chebyt", lambda n, x, **k: mp.chebyt(n, 2 * x - 1, **k))
polynomial("sh_chebyu", lambda n, x, **k: mp.chebyu(n, 2 * x - 1, **k))
shifted = lambda n, p, q, x, **k: mp.jacobi(n, p - q, q - 1, 2 * x - 1, **k)
polynomial(
    "sh_jacobi",
    lambda n, p, *a, **k: shifted(n, p, *a, **k) / mp.binomial(2 * n + p - 1, n),
    3,
    ORDER,
)
POLES = [1.0, -1.0]
INSIDE = grid([-2, -1, 0, 1, 2, 3, 5], [4], [0.0, 0.3, 1 - 1e-12])
row("lpmv", ferrers, [*INSIDE, *grid([-2, 0, 2, 4], [4, 5], POLES)], grid([-1, 1, 3], [4], POLES))
legendre = lambda n, x: mp.legendre(n, x, zeroprec=4 * mp.prec)
row("legendre_p", legendre, grid(DEGREES, ENDS))


def polar_factor(n, m, theta):
    norm = mp.sqrt((2 * n + 1) / (4 * mp.pi) * mp.fac(n - m) / mp.fac(n + m))
    return norm * ferrers(m, n, mp.cos(theta))


POLAR = grid([3], [-1, 0, 1, 2], [0.0, 1e-4, 0.3, 3.1])
row("sph_legendre", polar_factor, POLAR, function=special.sph_legendre_p)
