"""Slopes in tails and at edges. These are the headline cases; `make sweep` has them all."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special, stats

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def slopes(function):
    return ad.grad(lambda x: np.sum(function(x)))


@pytest.mark.parametrize("size", [9, 999])
@pytest.mark.parametrize(("dtype", "rtol", "end"), [("f8", 1e-11, 300), ("f4", 2e-5, 40)])
@pytest.mark.parametrize(("function", "rate"), [(np.tanh, 2), (special.expit, 1)])
def test_saturating_functions(function, rate, dtype, rtol, end, size):
    x = (np.linspace(-1, 1, size) ** 3 * end).astype(dtype)
    first = (rate / 2 / np.cosh(rate / 2 * x.astype(float))) ** 2
    for derivative in slopes(function), ad.jit(slopes(function)):
        for _ in range(2):
            assert_allclose(derivative(x), first, rtol=rtol)
    second = -rate * first * np.tanh(rate / 2 * x.astype(float))
    assert_allclose(slopes(slopes(function))(x), second, rtol=rtol)


@pytest.mark.parametrize(
    ("function", "x", "order", "expected"),
    [
        (math.tanh, 21.0, 1, 4 * math.exp(-42)),
        (lambda x: np.tanh(x + 0j).real, -1e3, 1, 0.0),
        (special.log_expit, -39.0, 2, -math.exp(-39)),
        (special.softplus, -400.0, 2, math.exp(-400)),
        (lambda x: special.log_softmax([x, 0.0])[0], 50.0, 1, math.exp(-50)),
        (lambda x: special.softmax([x, 0.0])[0], 50.0, 1, math.exp(-50)),
        (lambda x: special.logsumexp([x, 0.0]), 50.0, 2, math.exp(-50)),
        (np.arctan, 1e90, 2, -2e-270),
        (lambda x: np.hypot(x, 1.0), 1e9, 2, 1e-27),
        (special.i0e, 1e16, 1, -0.5e-24 / math.sqrt(2 * math.pi)),
        (lambda x: special.gammainc(2.0, x), 0.0, 2, 1.0),
        (lambda x: special.lpmv(2, 3, x), 1.0, 1, -30.0),
        (lambda x: special.lpmv(2, 3, x), -1.0, 2, 90.0),
        (lambda rate: stats.poisson.pmf(k=1, mu=rate), 0.0, 1, 1.0),
        (lambda rate: stats.poisson(rate).pmf(k=2), 0.0, 2, 1.0),
        (lambda p: stats.geom.sf(k=1, p=p), 1.0, 1, -1.0),
        (lambda x: stats.gamma.pdf(x=x, a=2), 0.0, 1, 1.0),
        (lambda kappa: stats.vonmises.logpdf(1.0, kappa), 0.0, 1, math.cos(1)),
        (lambda kappa: stats.vonmises.entropy(kappa), 0.0, 2, -0.5),
        (lambda b: stats.rice.logpdf(1.0, b), 0.0, 2, -0.5),
        (lambda x: stats.skewnorm.cdf(x, 0.0), 12.0, 1, stats.norm.pdf(12)),
        (lambda x: stats.fisk.sf(x, 2.0), 1e10, 1, -2e-30),
        (lambda df: stats.t.logpdf(0.0, df), 1e14, 1, 0.25e-28),
        (lambda df: special.stdtr(df, 1.0), 1e14, 1, math.exp(-0.5) / math.sqrt(8e56 * math.pi)),
    ],
)
def test_tail_or_edge(function, x, order, expected):
    for _ in range(order):
        function = ad.grad(function)
    assert_allclose(function(x), expected, rtol=1e-11)


def test_legendre_of_negative_degree_is_scipys():
    function = lambda x: special.legendre_p(np.arange(-3, 3), x, diff_n=1)
    assert_allclose(ad.vjp(function, 0.3)[0], function(0.3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ndimage.minimum_filter(x, 3),
        lambda x: ndimage.minimum_filter(x, footprint=[[1, 0, 1], [0, 1, 1]]),
        lambda x: ndimage.maximum_filter1d(x, 4, axis=0, mode="wrap"),
        lambda x: ndimage.median_filter(x, 3),
        lambda x: ndimage.percentile_filter(x, 30, 3),
        lambda x: ndimage.grey_dilation(x, (2, 3)),
        lambda x: ndimage.uniform_filter(x, 3),
    ],
)
def test_filters_treat_nan_as_scipy_does(function):
    image = np.random.default_rng(0).permutation(36).reshape(6, 6) * 1.0
    image[3, 2] = np.nan
    total = lambda x: np.nansum(function(x))
    steps = 1e-3 * np.eye(36).reshape(36, 6, 6)
    differences = [(total(image + step) - total(image)) / 1e-3 for step in steps]
    assert_allclose(ad.vjp(function, image)[0], function(image))
    assert_allclose(ad.grad(total)(image).ravel(), differences, atol=1e-8)


@pytest.mark.parametrize(
    ("function", "slope"),
    [(lambda x: math.hypot(x, 1.0), 0.0), (lambda x: special.ive(1, float(x)), 0.5)],
)
def test_compiled_rules_divide_python_floats_by_zero(function, slope):
    """Compiled code evaluates each form of a rule at each point."""
    compiled = ad.jit(ad.grad(function))
    assert_allclose([compiled(0.0), compiled(0.0)], slope)


def test_math_tanh_of_an_entry_in_its_tail():
    gradient = ad.grad(lambda x: math.tanh(x[0]))(np.array([21.0]))
    assert_allclose(gradient, 4 * np.exp(-42.0))
