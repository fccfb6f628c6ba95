"""Our own exp, log, tanh, sin and cos are within 4 ulp everywhere."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff as ad
from tests.compiler.tools import calls_of, compiled

FUNCTIONS = [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos]
COUNT = 10_000


def points(dtype):
    """Every exponent, the range where results are interesting, and the hard places."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(COUNT * info.bits // 8), dtype)
    sizes = 2.0 ** rng.uniform(-30, 21, COUNT) * rng.choice([-1, 1], COUNT)
    ranges = [rng.uniform(-limit, limit, COUNT) for limit in (1, 4, 45, 110, 750)]
    near_one = [1 + sizes / 2**21, np.abs(sizes) / 2**21 - 1]
    zeros_of_sine = rng.integers(1, 700_000, COUNT) * (np.pi / 2), np.arange(999) * (np.pi / 2)
    limits = [info.max, info.smallest_normal, info.smallest_subnormal]
    edges = np.array([0, 1, 20, 40, 1e6, np.inf, np.nan, *limits, *np.log(limits)], dtype)
    edges = [np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf)] + [edges]
    parts = [any_bits, sizes, *ranges, *near_one, *zeros_of_sine, *edges, *np.negative(edges)]
    return np.concatenate(parts, dtype=dtype)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="no wider float to compare with")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_accuracy(processor, dtype):
    x = points(dtype)
    every = compiled(lambda x: [function(x) for function in FUNCTIONS])
    for function, found in zip(FUNCTIONS, every(x)):
        exact, numpys = function(x.astype(np.longdouble)), function(x)
        special = ~np.isfinite(numpys) | ~np.isfinite(x) | (x == 0)
        assert_array_equal(found[special], numpys[special], function.__name__)
        assert_array_equal(np.signbit(found[exact == 0]), np.signbit(numpys[exact == 0]))
        below = np.nextafter(np.abs(exact).astype(dtype), dtype(0))
        ulps = np.where(special, 0, np.abs(found - exact) / np.spacing(below))
        assert ulps.max() <= 4, f"{function.__name__}({x[ulps.argmax()]!r})"
    assert not any(call.callback for call in calls_of(every.jitted))


@pytest.mark.parametrize("exponent", [-3.5, -1.5, -0.5, 1.5, 2.5])
def test_powers_by_halves_agree_with_pow(exponent):
    special = [0.0, -0.0, -1.0, np.inf, -np.inf, np.nan]
    x = np.concatenate([special, np.geomspace(1e-80, 1e80, 1000)])
    with np.errstate(all="ignore"):
        found, expected = ad.jit(lambda x: x**exponent)(x), np.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(float).eps)
