"""Kernels agree with NumPy and with the eager tape, on each kind of processor."""

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.problems import FAMILIES, large
from tests.compiler.tools import assert_same, compiled

PROBLEMS = 4  # of each family, for each processor


def with_gradient(function):
    """Also the gradient, by the floats among the arguments, of a fixed mix of the results."""

    def total(*args):
        results = function(*args)
        leaves = results if isinstance(results, tuple | list) else [results]
        floats = [y for y in leaves if y.dtype.kind in "fc"]
        weights = [np.cos(np.arange(y.size)).reshape(y.shape) for y in floats]
        return sum((np.sum(np.real(y) * w) for y, w in zip(floats, weights)), 0.0), results

    def both(*args):
        floats = tuple(i for i, x in enumerate(args) if x.dtype.kind in "fc")
        return ad.grad(total, floats, has_aux=True)(*args)

    return both


@np.errstate(all="ignore")
def check(family, seed):
    rng = np.random.default_rng(seed)
    function, args = family(rng)
    smooth = all(np.isfinite(x).all() and x.dtype != np.float16 for x in args)
    if smooth and args[0].dtype.kind in "fc" and rng.random() < 0.6:
        function = with_gradient(function)
    jitted = compiled(function)
    single = any(x.dtype in (np.float32, np.complex64) for x in args)
    coarsest = np.float32 if single else None
    for _ in range(2):
        assert_same(jitted(*args), function(*args), 30 if family is large else 1, coarsest)
        for x in args:
            x[...] = x * 0.75 if x.dtype.kind in "fc" else np.roll(x, 1)
    assert jitted.jitted.replays


@pytest.mark.filterwarnings("ignore:.*depends on no:UserWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_random_problems(processor, family):
    count = 1 if family is large else PROBLEMS
    for seed in range(processor * count, (processor + 1) * count):
        check(family, seed)


def test_chunks_of_a_few_long_rows():
    def f(x):
        x = x.copy()
        x[:, :-1] += 0.5 * x[:, 1:]
        return x, np.sum(np.sin(x), axis=0)

    x = np.random.default_rng(0).normal(size=(3, 150_001))
    assert_same(compiled(f)(x), f(x))
