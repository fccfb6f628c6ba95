"""A replay keeps nothing of the call that it recorded, and rebuilds any result."""

import gc
import tracemalloc
import weakref
from collections import namedtuple

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same, compiled

Pair = namedtuple("Pair", "first second")


def loss(x, data):
    return np.sum(np.sin(x * data["scale"])[data["index"]] ** 2)


@pytest.mark.parametrize("size", [10, 100_000])
def test_arguments_and_results_are_not_kept(size):
    f = compiled(ad.value_and_grad(loss))
    x, data = np.ones(size), {"scale": np.ones(size), "index": np.arange(size)}
    _, gradient = f(x, data)
    alive = list(map(weakref.ref, (x, *data.values(), gradient)))
    del x, data, gradient
    gc.collect()
    assert [array() for array in alive] == [None] * 4
    assert ("estimates" in ad.debug.explain(f.jitted)) == (size > 10)


def test_no_copy_of_a_large_argument_is_kept():
    f, x = compiled(ad.grad(lambda x: np.sum(np.sin(x)))), np.ones(1_000_000)
    f(x[:50])
    tracemalloc.start()
    try:
        f(x)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < x.nbytes / 8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: [x, (x + 1, [], ()), (2,)],
        lambda x: (None, -x),
        lambda x: [Pair(x, {"a": -x})],
        lambda x: {"z'": x, "a": {"b": [-x], "c": {}}},
        lambda x: {(1, 2): -x},
    ],
)
def test_results_keep_their_structure(arrange):
    f, x = compiled(arrange), np.arange(3.0)
    for _ in range(2):
        assert_same(f(x), arrange(x))
        assert repr(f(x)) == repr(arrange(x))
