"""A short loop of a few operations on large arrays is written out."""

import numpy as np

import autodiff as ad
from tests.compiler.tools import assert_same, compiled


def convolved(weights, u):
    total, n = 0, len(u) - len(weights) + 1
    for i, weight in enumerate(weights):
        total = total + weight * u[i : i + n]
    return np.sum(total**2)


def bodies(taps, length):
    rng, gradient = np.random.default_rng(0), ad.value_and_grad(convolved, argnums=(0, 1))
    f, weights, u = compiled(gradient), rng.normal(size=taps), rng.normal(size=length)
    f(-weights, u)
    assert_same(f(weights, u), gradient(weights, u))
    return len(f.jitted.replays[0].listing.bodies)


def test_the_taps_of_a_convolution_share_a_body():
    assert bodies(9, 3000) == 1


def test_small_arrays_and_long_loops_stay_outlined():
    assert bodies(9, 100) > 1
    assert bodies(60, 3000) > 1
