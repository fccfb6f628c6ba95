"""A backward pass frees values as it goes, and can still start again with more care."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.tape import fast_paths
from autodiff.tape.context import FAST_PATHS

SIZE, DEPTH = 50_000, 60


def peak_arrays(gradient, argument):
    """The peak memory of a call, in arrays of SIZE entries."""
    gradient(argument)
    tracemalloc.start()
    try:
        gradient(argument)
        return tracemalloc.get_traced_memory()[1] / (8 * SIZE)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("activation", [np.sin, lambda x: x**2], ids=["sin", "polynomial"])
def test_gradients_take_the_place_of_saved_values(activation):
    def loss(biases):
        x = 0.1
        for bias in biases:
            x = activation(x + bias)
        return np.sum(x)

    # A copy of each source and a saved value for each layer, but not a gradient as well.
    biases = [np.full(SIZE, 0.25) for _ in range(DEPTH)]
    assert peak_arrays(ad.grad(loss), biases) < 2.5 * DEPTH


@pytest.mark.skipif(not FAST_PATHS, reason="it is a fast path")
def test_a_huge_cotangent_is_updated_in_place(monkeypatch):
    gradient, x = ad.grad(lambda x: np.sum(np.tanh(np.sin(np.cos(x))))), np.ones(SIZE)
    usual = peak_arrays(gradient, x)
    monkeypatch.setattr(fast_paths.backward, "HUGE", 0)
    assert peak_arrays(gradient, x) < usual - 0.5


def damped(x):
    for _ in range(DEPTH):
        x = x * 0.99 + 1e-3 * np.sin(x)
    return x


@pytest.mark.parametrize("masked", [False, True])
def test_a_strong_zero_is_found_after_values_were_freed(masked):
    x = np.linspace(0.0, 1.0, SIZE)
    times = np.where(np.arange(SIZE) % 3, 2.0, 0.0)
    counts = np.arange(SIZE) >= (7 if masked else 0)

    def loss(x, root):
        return np.sum(np.where(counts, damped(root(x) + x), 0.0)) + np.sum(x)

    found = ad.grad(loss)(x, lambda x: np.sqrt(times * (1 + x)))
    assert_allclose(found, ad.grad(loss)(x, lambda x: np.sqrt(times) * np.sqrt(1 + x)), rtol=1e-12)


def test_the_kind_of_a_distant_zero_is_not_forgotten():
    x = np.linspace(0.0, 1.0, SIZE)
    weak = ad.grad(lambda x: np.sum(damped(np.sqrt(x)) ** 2))(x)
    strong = ad.grad(lambda x: np.sum(np.maximum(damped(np.sqrt(x)), 0.1)))(x)
    assert np.isnan(weak[0])
    assert strong[0] == 0
    assert np.isfinite([weak[1:], strong[1:]]).all()
