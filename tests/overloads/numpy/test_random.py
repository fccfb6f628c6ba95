"""Draws by rejection, differentiated by their shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import autodiff as ad

KINDS = [np.random.default_rng, np.random.RandomState]
DRAWS = {
    "gamma": lambda rng, a, size: rng.gamma(a, 2.0, size),
    "standard_gamma": lambda rng, a, size: rng.standard_gamma(a, size),
    "chisquare": lambda rng, a, size: rng.chisquare(a, size),
    "beta": lambda rng, a, size: rng.beta(a, 2 * a + 1, size),
    "f": lambda rng, a, size: rng.f(a, a + 9, size),
    "standard_t": lambda rng, a, size: rng.standard_t(a + 9, size) ** 2,
    "dirichlet": lambda rng, a, size: rng.dirichlet([2 * a, 0.05, a], size)[..., 2],
    "stats.gamma": lambda rng, a, size: stats.gamma.rvs(a, size=size, random_state=rng),
    "stats.beta": lambda rng, a, size: stats.beta(a, 3).rvs(size, random_state=rng),
}
MEANS = {
    "gamma": lambda a: 2 * a,
    "standard_gamma": lambda a: a,
    "chisquare": lambda a: a,
    "beta": lambda a: a / (3 * a + 1),
    "f": lambda a: (a + 9) / (a + 7),
    "standard_t": lambda a: (a + 9) / (a + 7),
    "dirichlet": lambda a: a / (3 * a + 0.05),
    "stats.gamma": lambda a: a,
    "stats.beta": lambda a: a / (a + 3),
}


@pytest.mark.parametrize("size", [None, (2, 30)])
@pytest.mark.parametrize("shape", [0.002, 2.5])  # the first makes draws that round to 0
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", DRAWS)
def test_numbers_and_stream_are_numpys(name, kind, shape, size):
    ours, theirs = kind(1), kind(1)
    value, pullback = ad.vjp(lambda a: DRAWS[name](ours, a, size), shape)
    expected = DRAWS[name](theirs, shape, size)
    assert_array_equal(value, expected, strict=True)
    assert ours.random() == theirs.random()
    assert np.isfinite(pullback(np.ones_like(expected)))


@pytest.mark.parametrize("name", DRAWS)
def test_slope_of_the_mean(name):
    draw = lambda a: DRAWS[name](np.random.default_rng(0), a, 1000)
    slopes = ad.jvp(draw, (0.7,), (1.0,))[1]
    error = np.std(slopes) / np.sqrt(slopes.size)
    assert_allclose(np.mean(slopes), ad.grad(MEANS[name])(0.7), atol=4 * error)


def test_gamma_draws_in_single_precision_and_into_an_array():
    def draw(shape):
        out = np.empty(1000, np.float32)
        np.random.default_rng(0).standard_gamma(shape, dtype=np.float32, out=out)
        return out

    value, slopes = ad.jvp(draw, (np.float32(2),), (np.float32(1),))
    assert_array_equal(value, draw(np.float32(2)), strict=True)
    assert_allclose(np.mean(slopes), 1, rtol=0.05)
