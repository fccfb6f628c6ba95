"""Slopes in tails and at edges. These are the headline cases; `make sweep` has them all."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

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
        (lambda df: special.stdtr(df, 1.0), 1e14, 1, math.exp(-0.5) / math.sqrt(8e56 * math.pi)),
    ],
)
def test_tail_or_edge(function, x, order, expected):
    for _ in range(order):
        function = ad.grad(function)
    assert_allclose(function(x), expected, rtol=1e-11)
