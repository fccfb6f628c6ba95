"""Elementwise functions, reductions and sorting at kinks, ties, zeros and extreme scales."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = np.nan, np.inf
WEIGHTS = np.array([1.0, 10.0, 100.0, 1000.0])
KNOTS = np.array([0.0, 1.0, 2.0, 3.0])


def maximum_at(x):
    y = x[:2].copy()
    np.maximum.at(y, [0, 0], x[2:])
    return y


def multiply_at(x):
    y = x[:2].copy()
    np.multiply.at(y, [0, 0], x[2:])
    return y


def greater_at(x):
    y = x.copy()
    np.greater.at(y, [1], 0.0)
    return y


# The function, the point, and the gradient of the results weighted by 1, 10, 100, ...
POINTS = {
    "sort ties": (np.sort, [2, 1, 2, 0], [550, 10, 550, 1]),
    "partition ties": (lambda x: np.partition(x, 1)[1], [2, 1, 2, 2], [1 / 3, 0, 1 / 3, 1 / 3]),
    "unique ties": (np.unique, [2, 1, 2], [5, 1, 5]),
    "median ties": (np.median, [1, 1, 5], [0.5, 0.5, 0]),
    "median beside inf": (np.median, [-INF, 1, INF], [0, 1, 0]),
    "nanmedian": (np.nanmedian, [NAN, 1, 5], [0, 0.5, 0.5]),
    "quantile at entries": (lambda q: np.quantile([0, 1, 4.0], q), [0, 0.5, 1], [2, 20, 600]),
    "running maximum ties": (np.maximum.accumulate, [1, 1, 0, 2], [56, 55, 0, 1000]),
    "maximum.at ties": (maximum_at, [1, 0, 1, 1], [1 / 3, 10, 1 / 3, 1 / 3]),
    "maximum.reduceat ties": (lambda x: np.maximum.reduceat(x, [0, 2]), [1, 1, 0], [0.5, 0.5, 10]),
    "multiply.at a zero": (multiply_at, [2, 1, 0, 3], [0, 10, 6, 0]),
    "greater.at": (greater_at, [1, 2, 3], [1, 0, 100]),
    "nanmax ties": (np.nanmax, [NAN, 1, 1], [0, 0.5, 0.5]),
    "fmax": (lambda x: np.fmax(x, [NAN, 1, 1]), [0, 1, NAN], [1, 5, 0]),
    "clip on the bounds": (lambda x: np.clip(x, 0, 1), [0, 0.5, 1, 2], [0.5, 10, 50, 0]),
    "clip to a point": (lambda x: np.clip(x, 1, 1), [1, 2], [0, 0]),
    "interp at knots": (lambda x: np.interp(x, KNOTS, [0, 1, 4, 0]), KNOTS, [0, 10, 0, 0]),
    "interp at inf": (lambda f: np.interp([-INF, INF], [0, 1], f), [3, 4], [1, 10]),
    "std at the tip": (np.std, [2, 2, 2], [0, 0, 0]),
    "nanstd at the tip": (np.nanstd, [2, NAN, 2], [0, 0, 0]),
    "hypot.reduce at the tip": (np.hypot.reduce, [0, 0, 0], [0, 0, 0]),
    "angle at the origin": (lambda x: np.angle(x[0] + 1j * x[1]), [0, 0], [0, 0]),
    "arctan2 at inf": (lambda x: np.arctan2(x[0], x[1]), [1, INF], [0, 0]),
    "cbrt at zero": (np.cbrt, [0], [INF]),
    "fmod by a tenth": (lambda y: np.fmod(1, y), [0.1], [-9]),
    "prod with a zero": (np.prod, [2, 0, 3], [0, 6, 0]),
    "prod at extremes": (np.prod, [1e-150, 1e-150, 1e200, 1e200], [1e250, 1e250, 1e-100, 1e-100]),
    "prod that underflows": (np.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
    "cumprod at extremes": (
        lambda x: np.cumprod(x)[-1],
        [1e-150, 1e-150, 1e200, 1e200],
        [1e250, 1e250, 1e-100, 1e-100],
    ),
    "cumprod before a NaN": (lambda x: np.cumprod(x)[:2], [2, 3, NAN, 1], [31, 20, 0, 0]),
    "logaddexp.reduce of -inf": (np.logaddexp.reduce, [-INF, -INF, 2], [0, 0, 1]),
    "logaddexp.reduce of huge ties": (np.logaddexp.reduce, [1e300, 1e300], [0.5, 0.5]),
    "logaddexp.accumulate of -inf": (np.logaddexp.accumulate, [-INF, -INF, 2], [6, 5, 100]),
    "divide where": (lambda x: np.divide(1, x, np.zeros(2), where=x != 0), [0, 2], [0, -2.5]),
    "gradient by even coordinates": (
        lambda x: np.gradient([0, 1.0, 2], x)[0],
        [0, 1, 2],
        [1, -1, 0],
    ),
}


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: ad.jit(f)], ids=["eager", "compiled"])
@pytest.mark.parametrize(("function", "point", "expected"), POINTS.values(), ids=POINTS)
def test_gradient_follows_the_conventions(function, point, expected, wrap):
    def loss(x):
        results = np.ravel(function(x))
        return np.sum(results * WEIGHTS[: len(results)])

    gradient = wrap(ad.grad(loss))
    for _ in range(2):  # the second call replays
        assert_allclose(gradient(np.array(point, float)), expected, rtol=1e-12)


def test_cumprod_curves_at_zeros():
    hessian = ad.hessian(lambda x: np.sum(np.cumprod(x)))(np.array([0.0, 0.0, 3.0]))
    assert_allclose(hessian, [[0, 4, 0], [4, 0, 0], [0, 0, 0]])


def test_corrcoef_curves_at_a_perfect_fit():
    line, bend = np.array([-1.0, 0.0, 1.0]), np.array([1.0, -2.0, 1.0])
    correlation = lambda t: np.corrcoef(line + t * bend, line)[0, 1]  # 1 / sqrt(1 + 3 t**2)
    assert_allclose(ad.grad(ad.grad(correlation))(0.0), -3)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("function", "point"),
    [(np.arcsin, 2), (np.arcsin, -2), (np.arccos, 2), (np.arccosh, -2), (np.arcsinh, 2j)],
)
def test_slope_on_a_branch_cut_is_that_of_the_side_of_its_zero(function, point, side):
    def beside(distance):
        return complex(distance, point.imag) if point.imag else complex(point, distance)

    slope = ad.grad(lambda z: np.real(function(z) * (1 + 2j)))
    assert_allclose(slope(beside(side * 0.0)), slope(beside(side * 1e-12)))


def test_entries_left_out_by_where_raise_no_error():
    def loss(x):
        with np.errstate(all="raise"):
            return np.sum(np.log(x, out=np.zeros(2), where=x > 0))

    assert_allclose(ad.grad(loss)(np.array([-1.0, 2.0])), [0, 0.5])


def test_interp_refuses_knots_out_of_order():
    with pytest.raises(ad.AutodiffError, match="do not increase"):
        ad.grad(lambda x: np.interp(x, [0, 2, 1], [1, 2, 3]))(0.5)


@pytest.mark.parametrize("name", ["vonmises", "wald", "noncentral_chisquare"])
def test_other_draws_by_rejection_refuse_a_watched_shape(name):
    with pytest.raises(ad.AutodiffError, match=name):
        ad.grad(lambda shape: getattr(np.random.default_rng(0), name)(1.0, shape))(2.0)


def test_compiled_function_never_repeats_a_draw():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    slope = ad.jit(ad.grad(lambda scale: rng.normal(0, scale)))
    assert [slope(2.0) for _ in range(3)] == list(twin.normal(size=3))
