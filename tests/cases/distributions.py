"""scipy.stats: distributions of one variable and of several."""

import numpy as np
from scipy import stats

from tests.cases import Case, positive, positive_definite, real, unit

SHAPE, X, Q = real(low=2.2, high=3), real(2, low=0.3, high=0.9), unit(2)
SMALL, COUNTS = real(low=-0.3, high=0.3), np.array([0, 2, 5])
POINTS = np.array([[0.3, -1.0], [1.2, 0.4], [-0.7, 0.1]])


def case(name, function, *inputs, **options):
    return Case(f"scipy.stats.{name}", function, *inputs, float32=False, **options)


def methods(name, names, *inputs, fixed=()):
    """The methods of one distribution, at the same point and shapes."""
    bound = [getattr(getattr(stats, name), method) for method in names.split()]
    return case(f"{name} {names}", lambda *args: [f(*fixed, *args) for f in bound], *inputs)


def gamma(method, *points):
    def function(a, scale, *x):
        return getattr(stats.gamma(a, loc=-scale / 9, scale=scale), method)(*x)

    return case(f"gamma frozen {method}", function, SHAPE, positive(), *points)


def simplex(x):
    return x / np.sum(x)


def draws(loc, scale):
    return stats.norm.rvs(loc, scale, size=(3, 2), random_state=0)


def kde(data, weights, points):
    estimate = stats.gaussian_kde(data, weights=weights)
    return estimate(points), estimate.logpdf(points)


UNIVARIATE = [
    Case("scipy.stats.norm logpdf", stats.norm.logpdf, real(2, 1), real(3), positive()),
    methods("norm", "pdf cdf sf logcdf logsf ppf isf", Q, real(), positive()),
    gamma("pdf", X),
    gamma("logcdf", X),
    gamma("isf", Q),
    gamma("entropy"),
    gamma("std"),
    case("gamma moment", lambda a, loc: stats.gamma.moment(2, a, loc), SHAPE, real()),
    case("norm rvs", draws, real(2), positive(), compiles=False),
    *[methods(name, "logpdf sf", X) for name in ("expon", "laplace", "logistic", "gumbel_r")],
    *[
        methods(name, "logpdf", X, SHAPE)
        for name in ("lognorm", "weibull_min", "gennorm", "genlogistic")
    ],
    methods("gennorm", "cdf ppf", Q, SHAPE),
    methods("dweibull", "cdf sf", X, SHAPE),
    case("gompertz entropy", stats.gompertz.entropy, SHAPE),
    methods("pareto", "logcdf logsf", SHAPE, SHAPE),
    methods("dpareto_lognorm", "logsf", X, SMALL, SHAPE, SHAPE, SHAPE),
    methods("laplace_asymmetric", "logpdf", real(2), SHAPE),
    methods("halfcauchy", "logpdf", X),
    methods("uniform", "logpdf cdf", X, real(low=-1, high=0), SHAPE),
    methods("cauchy", "logpdf ppf isf", Q),
    methods("cosine", "cdf ppf", Q),
    methods("t", "pdf logpdf", X, SHAPE),
    methods("beta", "pdf ppf", Q, SHAPE, SHAPE),
    methods("genextreme", "logpdf cdf ppf isf", Q, SMALL),
    methods("genpareto", "logpdf logsf", X, SMALL),
    methods("skewnorm", "pdf logpdf cdf ppf isf", Q, real()),
    methods("invgauss", "ppf isf", Q, positive()),
    methods("rice", "pdf", X, SHAPE),
    methods("vonmises", "pdf", X, SHAPE),
    case("vonmises entropy", stats.vonmises.entropy, SHAPE),
    methods("fisk", "pdf logpdf cdf logsf", X, SHAPE),
    methods("truncnorm", "logpdf", X, real(high=0), SHAPE),
    methods("vonmises", "logpdf cdf", X, SHAPE),
    methods("geninvgauss", "logpdf", X, real(), SHAPE),
    methods("genhyperbolic", "pdf logpdf", X, real(), SHAPE, SMALL),
    methods("ncx2", "pdf", X, SHAPE, SHAPE),
    case(
        "ncx2 cdf sf ppf isf",
        lambda q, nc: [getattr(stats.ncx2, m)(q, 3, nc) for m in ("cdf", "sf", "ppf", "isf")],
        Q,
        SHAPE,
    ),
    case("truncweibull_min entropy", lambda c: stats.truncweibull_min.entropy(c, 0.5, 1), SHAPE),
    methods("poisson", "pmf logpmf logcdf logsf", SHAPE, fixed=[COUNTS]),
    case(
        "binom pmf cdf sf",
        lambda p: [getattr(stats.binom, m)(COUNTS, 6, p) for m in ("pmf", "cdf", "sf")],
        unit(),
    ),
    methods("nbinom", "pmf logpmf cdf sf", SHAPE, unit(), fixed=[COUNTS]),
    case("nbinom stats", lambda n, p: stats.nbinom.stats(n, p, moments="mvsk"), SHAPE, unit()),
]

MATRIX = positive_definite(2, 2)

MULTIVARIATE = [
    case("multivariate_normal logpdf", stats.multivariate_normal.logpdf, real(3, 2), X, MATRIX),
    case(
        "multivariate_normal entropy", lambda c: stats.multivariate_normal(cov=c).entropy(), MATRIX
    ),
    case("multivariate_t pdf", lambda *p: stats.multivariate_t(*p).pdf(POINTS), X, MATRIX, SHAPE),
    case(
        "matrix_normal logpdf",
        lambda c: stats.matrix_normal.logpdf(POINTS, POINTS / 2, 1, c),
        MATRIX,
    ),
    case("dirichlet logpdf", lambda x, a: stats.dirichlet.logpdf(simplex(x), a), unit(3), unit(3)),
    case("multinomial logpmf", lambda p: stats.multinomial.logpmf(COUNTS, 7, simplex(p)), unit(3)),
    case("wishart logpdf", stats.wishart.logpdf, MATRIX, SHAPE, MATRIX),
    case("invwishart logpdf", stats.invwishart.logpdf, MATRIX, SHAPE, MATRIX),
    case("gaussian_kde", kde, real(2, 5), unit(5), real(2, 3)),
]
if hasattr(stats._qmvnt, "_bvnu"):
    MULTIVARIATE.append(
        case("multivariate_normal cdf", stats.multivariate_normal.cdf, X, X, MATRIX)
    )

CASES = UNIVARIATE + MULTIVARIATE
