"""Filters and interpolants give SciPy's values for every combination of their options."""

from itertools import product

import numpy as np
import pytest
from scipy import interpolate, ndimage, signal

import autodiff as ad

RNG = np.random.default_rng(0)
IMAGE, LINE = RNG.normal(size=(5, 4)), RNG.normal(size=7)
MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
GRID_MODES = [*MODES, "grid-wrap", "grid-constant", "grid-mirror"]
SITES = np.cumsum(RNG.uniform(0.5, 1.5, 7))
PLACES = np.r_[SITES[[0, 3, -1]], RNG.uniform(-1, 10, 6)]


def assert_scipys_value(function, x, *options):
    found, _ = ad.vjp(lambda x: function(x, *options), x)
    np.testing.assert_allclose(found, function(x, *options), atol=1e-9, err_msg=str(options))


@pytest.mark.parametrize("mode", GRID_MODES)
def test_resampling(mode):
    places = np.c_[RNG.uniform(-19, 23, (2, 20)), RNG.uniform(-1, 5, (2, 20)), [0, 0], [4, 3]]
    sample = lambda x, order, pre: ndimage.map_coordinates(x, places, None, order, mode, 0.5, pre)
    for options in product(range(6), [True, False]):
        assert_scipys_value(sample, IMAGE, *options)
    assert_scipys_value(lambda x: ndimage.shift(x, (1.3, -2), mode=mode), IMAGE)
    assert_scipys_value(lambda x: ndimage.zoom(x, (1.7, 0.3), mode=mode), IMAGE)
    if mode not in ("constant", "wrap"):
        assert_scipys_value(lambda x: ndimage.zoom(x, 1.7, mode=mode, grid_mode=True), IMAGE)


@pytest.mark.parametrize("mode", MODES)
def test_windows(mode):
    for name, shape, origin in product(["convolve", "correlate"], [(2, 3), (4, 6)], [0, -1]):
        weights, function = RNG.normal(size=shape), getattr(ndimage, name)
        assert_scipys_value(function, IMAGE, weights, None, mode, 0.5, origin)
    for function in (ndimage.median_filter, ndimage.maximum_filter):
        assert_scipys_value(function, IMAGE, (2, 3), None, None, mode, 0.5, -1)


def test_convolutions():
    for shape, mode in product([(2, 3), (3, 2), (6, 5)], ["full", "same", "valid"]):
        kernel = RNG.normal(size=shape)
        for function in (signal.convolve, signal.correlate):
            assert_scipys_value(function, IMAGE, kernel, mode, "direct")
        for function, boundary in product(
            [signal.convolve2d, signal.correlate2d], ["fill", "symm"]
        ):
            assert_scipys_value(function, IMAGE, kernel, mode, boundary, 0.5)


def test_upfirdn():
    modes = ["constant", "symmetric", "reflect", "edge", "wrap", "antireflect", "smooth", "line"]
    for (up, down), mode in product([(1, 2), (3, 1), (6, 4)], modes):
        assert_scipys_value(lambda x, *a: signal.upfirdn(LINE[:4], x, *a), LINE, up, down, 0, mode)


def test_splines_beyond_their_ends():
    def fitpack(y, k, nu, ext):
        return interpolate.InterpolatedUnivariateSpline(SITES, y, k=k, ext=ext)(PLACES, nu)

    def piecewise(y, make, extrapolate):
        spline = make(SITES, y)
        return *spline(PLACES, 1, extrapolate), spline.integrate(12.0, -3.0, extrapolate)

    for options in product([1, 2, 5], [0, 1], [0, 1, 3]):
        assert_scipys_value(fitpack, LINE, *options)
    makers = interpolate.CubicSpline, interpolate.make_interp_spline
    for options in product(makers, [True, False, "periodic"]):
        assert_scipys_value(piecewise, LINE, *options)


@pytest.mark.parametrize("kernel", ["linear", "cubic", "quintic", "multiquadric", "gaussian"])
def test_radial_kernels(kernel):
    def sample(x):
        fit = interpolate.RBFInterpolator(SITES[:, None], LINE + 1j, kernel=kernel, epsilon=0.7)
        return fit(x[:, None])

    assert_scipys_value(sample, PLACES)


def test_smoothing_is_refused():
    with pytest.raises(ad.AutodiffError, match="smoothing"):
        ad.grad(lambda y: interpolate.UnivariateSpline(SITES, y)(2.0))(LINE)


def test_a_long_filter_is_one_operation():
    def operations(count):
        with ad.GradientTape() as tape:
            ad.differentiable(signal.lfilter)([1.0], tape.watch(np.array([1, 0.5])), np.ones(count))
        return len(tape.operations)

    assert operations(10) == operations(10_000)


@pytest.mark.parametrize(
    "line",
    [
        lambda y, x: ndimage.map_coordinates(y, [x], order=1),
        lambda y, x: interpolate.RegularGridInterpolator([np.arange(5)], y)(x),
        lambda y, x: interpolate.make_interp_spline(np.arange(5), y, 1)(x),
        lambda y, x: interpolate.interp1d(np.arange(5), y)(x),
        lambda y, x: interpolate.interp1d(np.arange(5), [y, y], fill_value="extrapolate")(x)[0],
    ],
)
def test_a_corner_gives_the_slope_of_least_norm(line):
    heights = np.array([0.0, 1.0, 4.0, 6.0, 5.0])
    slopes = ad.grad(lambda x: line(heights, x).sum())(np.array([1.0, 2.0, 3.0, 1.5]))
    np.testing.assert_allclose(slopes, [1, 2, 0, 3])
