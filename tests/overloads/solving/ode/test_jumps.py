"""Higher derivatives through jumps of a right-hand side."""

import numpy as np
import pytest
from scipy.integrate import odeint

import autodiff as ad
from tests.overloads.solving.ode.tools import TIGHT, assert_close, assert_native

pytestmark = pytest.mark.slow

TIMES = np.array([0, 0.5, 1.2, 3.0])


@pytest.mark.parametrize("padding", [0, 20])
def test_a_lag_time(padding):
    def model(p):
        rate = lambda y, t: p[1] * (t > p[0]) - np.mean(p[2:]) * y
        return np.sum(odeint(rate, 0.0, TIMES, **TIGHT) ** 2)

    def exact(p):
        k = np.mean(p[2:])
        return np.sum((p[1] / k * np.expm1(-k * (TIMES[2:] - p[0]))) ** 2)

    p = np.array([0.8, 2.0, *[0.5] * (1 + padding)])
    assert_close(ad.hessian(model)(p), ad.hessian(exact)(p), 1e-6)


@pytest.mark.parametrize("way", [1, -1])
def test_two_levels(way):
    def model(p):
        def rate(y, t):
            return way * (p[0] * y if y < p[1] else y**0 if y < 2 * p[1] else -p[0] * y + 9)

        return odeint(rate, p[2], way * TIMES, **TIGHT)[-1, 0]

    def exact(p):
        left = 3 - np.log(p[1] / p[2]) / p[0] - p[1]
        return 9 / p[0] + (2 * p[1] - 9 / p[0]) * np.exp(-p[0] * left)

    p = np.array([1.5, 1.1, 0.3])
    assert_close(ad.hessian(model)(p), ad.hessian(exact)(p), 1e-6)
    if way == 1:
        assert_native(ad.hessian(model), p, recordings=2)


def test_a_jump_whose_height_is_zero():
    model = lambda p: odeint(lambda y, t: p[1] * (t > p[0]), 0.0, [0, 2], **TIGHT)[1, 0]
    np.testing.assert_allclose(ad.hessian(model)(np.array([0.8, 0])), [[0, -1], [-1, 0]], atol=1e-7)


def test_a_third_derivative():
    model = lambda lag: odeint(lambda y, t: 2.0 * (t > lag) - y, 0.0, [0, 2], **TIGHT)[1, 0]
    assert ad.grad(ad.grad(ad.grad(model)))(0.8) == pytest.approx(-2 * np.exp(-1.2))


def test_switches_that_coincide_are_refused():
    model = lambda p: odeint(lambda y, t: np.sum(t > p) - y, 0.0, [0, 2])[1, 0]
    with pytest.raises(ad.AutodiffError, match="two switches at the same time"):
        ad.hessian(model)(np.array([0.5, 0.5]))
