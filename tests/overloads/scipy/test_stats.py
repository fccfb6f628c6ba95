"""scipy.stats outside the support, at special shapes and at repeated eigenvalues."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DATA = np.array([0.3, 0.8, 1.7])


def difference(function, x, step=1e-3):
    near, far = (function(x + h) - function(x - h) for h in (step, 2 * step))
    return (8 * near - far) / (12 * step)


@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"])
@pytest.mark.parametrize(
    "dist",
    [stats.gamma, stats.t, stats.genextreme, stats.genpareto, stats.skewnorm],
    ids=lambda d: d.name,
)
def test_values_at_the_edges_are_scipys(dist, method):
    x = np.array([-np.inf, -1, 0, 0.5, 1, 2, np.inf, np.nan])[:, None]
    shapes = np.array([-1.0, 0.0, 0.5, 1.0, 3.0, np.nan])
    value, _ = ad.vjp(lambda shapes: getattr(dist, method)(x, shapes), shapes)
    assert_allclose(value, getattr(dist, method)(x, shapes), rtol=1e-12)


@pytest.mark.parametrize("method", ["pmf", "logpmf", "cdf", "logcdf", "sf", "logsf"])
def test_discrete_values_at_the_edges_are_scipys(method):
    k, p = np.array([-1, 0, 1.5, 2, 3, 4, np.nan])[:, None], np.array([0, 0.3, 1])
    value, _ = ad.vjp(lambda p: getattr(stats.binom, method)(k, 3, p), p)
    assert_allclose(value, getattr(stats.binom, method)(k, 3, p), rtol=1e-12)


def test_points_outside_the_support_add_nothing():
    x = np.array([-1.0, 2.0])
    total = lambda a: np.sum(stats.gamma.pdf(x, a) + stats.gamma.cdf(x, a))
    assert_allclose(ad.grad(total)(1.5), difference(total, 1.5), rtol=1e-8)


@pytest.mark.parametrize(
    "function",
    [
        lambda c: stats.genextreme.logpdf(DATA, c),
        lambda c: stats.genextreme.sf(DATA, c),
        lambda c: stats.genextreme.ppf(0.9, c),
        lambda c: stats.genpareto.pdf(DATA, c),
        lambda loc: stats.gennorm.sf(0.0, 2.0, loc),
        lambda dq: stats.gennorm.ppf(0.5 + dq, 2.0),
        lambda loc: stats.genlogistic.logpdf(0.0, 0.4, loc),
        lambda a: stats.skewnorm.logpdf(DATA, a),
        lambda loc: stats.gamma.moment(2, 3.0, loc),
        lambda power: stats.boxcox_llf(power, DATA),
        lambda power: stats.yeojohnson(DATA - 1, power),
        lambda mu: stats.truncnorm.logpdf(DATA, -mu, np.inf - mu, loc=mu),
        lambda mu: stats.truncnorm.logpdf(DATA, -np.inf - mu, 2 - mu, loc=mu),
    ],
)
def test_smooth_at_a_parameter_of_zero(function):
    total = lambda p: np.sum(function(p))
    assert_allclose(ad.grad(total)(0.0), difference(total, 0.0), rtol=1e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: stats.pearson3.logpdf(0.3, p),
        lambda p: stats.genextreme.mean(p),
        lambda p: stats.pmean(DATA, p),
    ],
)
def test_other_seams_are_refused(function):
    with pytest.raises(ad.AutodiffError, match="changes formula"):
        ad.grad(function)(0.0)


@pytest.mark.parametrize(
    ("logpdf", "curvature"),
    [(stats.cauchy.logpdf, -2), (stats.logistic.logpdf, -0.5), (stats.gennorm(2).logpdf, -2)],
)
def test_curvature_at_the_centre(logpdf, curvature):
    assert_allclose(ad.grad(ad.grad(logpdf))(0.0), curvature)


def test_binomial_slopes_at_certainty():
    assert_allclose(ad.jacobian(lambda p: stats.binom.pmf(np.arange(4), 3, p))(0.0), [-3, 3, 0, 0])


def test_quantile_found_by_a_root_finder():
    quantile = lambda k: stats.exponnorm.ppf(0.3, k)
    assert_allclose(ad.grad(quantile)(1.5), difference(quantile, 1.5), rtol=1e-8)


def test_a_subclass_sees_only_points_in_its_support():
    class Ramp(stats.rv_continuous):
        def _pdf(self, x, slope):
            assert np.all((x >= 0) & (x <= 1))
            return 1 + slope * (x - 0.5)

    ramp = Ramp(a=0, b=1)
    assert_allclose(ad.grad(lambda s: np.sum(ramp.pdf(DATA, s)))(0.5), 0.1)


def test_multivariate_normal_at_the_identity():
    x = np.array([1.0, 2.0])
    logpdf = lambda cov: stats.multivariate_normal.logpdf(x, cov=(cov + cov.T) / 2)
    assert_allclose(ad.grad(logpdf)(np.eye(2)), (np.outer(x, x) - np.eye(2)) / 2, atol=1e-14)


def test_a_singular_covariance_may_be_constant_but_not_watched():
    def logpdf(t, cov):
        return stats.multivariate_normal.logpdf(t * np.ones(2), cov=cov, allow_singular=True)

    assert_allclose(ad.grad(logpdf)(2.0, np.ones((2, 2))), -2.0)
    with pytest.raises(ad.AutodiffError, match="singular covariance"):
        ad.grad(logpdf, 1)(2.0, np.ones((2, 2)))


def test_an_indefinite_covariance_raises_scipys_error():
    with pytest.raises(ValueError, match="positive semidefinite"):
        ad.grad(lambda cov: stats.multivariate_normal.logpdf([0, 0], cov=cov))(-np.eye(2))


def test_compiled_code_sees_a_new_bandwidth():
    kde, x = stats.gaussian_kde(np.arange(5.0)), np.array([0.3, 1.1])
    eager = ad.grad(lambda x: np.sum(kde(x)))
    compiled = ad.jit(eager)
    compiled(x)
    kde.set_bandwidth(0.1)
    assert_allclose(compiled(x), eager(x))


def test_least_slope_at_a_lopsided_peak():
    assert ad.grad(stats.laplace_asymmetric.logpdf)(0.0, 2.0) == 0
