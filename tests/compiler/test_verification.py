"""A fault in the compiler costs speed, not truth; and rounding is not taken for one."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.compiler.lowering.builder import LOWERINGS
from tests.compiler.tools import assert_same, compiled

X = np.array([0.5, -1.0, 2.0])


def returns(x, variable):
    return np.sum(np.tanh(x))


def returns_integers(x, variable):
    return (100 * np.tanh(x)).astype(int)


def writes(x, variable):
    x += np.tanh(x)


def assigns(x, variable):
    variable.assign(np.tanh(variable + x))


@pytest.mark.parametrize("fault", ["sinh", "log"])
@pytest.mark.parametrize("function", [returns, returns_integers, writes, assigns])
def test_a_faulty_kernel_is_not_used(function, fault, monkeypatch):
    def run(f):
        x, variable = X.copy(), ad.Variable(X)
        return [(f(x, variable), x.copy(), variable.numpy()) for _ in range(4)]

    monkeypatch.setitem(LOWERINGS, ("tanh", False), LOWERINGS[fault, False])
    jitted = ad.jit(function)
    with pytest.warns(ad.EagerWarning, match="other numbers"):
        assert_same(run(jitted), run(function))
    assert not jitted.replays


def test_a_fault_in_a_small_gradient_beside_a_large_value(monkeypatch):
    f = ad.value_and_grad(lambda x: 1e4 + 1e-3 * np.sum(np.sin(x)))
    monkeypatch.setitem(LOWERINGS, ("cos", False), LOWERINGS["cosh", False])
    with pytest.warns(ad.EagerWarning, match="other numbers"):
        assert_same(ad.jit(f)(X), f(X))


def chaos(x):
    for _ in range(200):
        x = 3.9 * np.sin(x) + np.tanh(x)
    return x


ILL_CONDITIONED = {
    "chaos": chaos,
    "chaos in single precision": lambda x: chaos(x.astype(np.float32)),
    "cancellation": lambda x: np.sum(np.exp(x) - np.mean(np.exp(x))),
    "amplified cancellation": lambda x: 1e12 * np.sum(np.exp(x) - np.mean(np.exp(x))),
    "hilbert": lambda x: np.linalg.solve(
        x[0] / (1 + np.add.outer(*[np.arange(14)] * 2)), np.exp(x[:14])
    ),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_amplified_rounding_stays_compiled(name):
    jitted = compiled(ILL_CONDITIONED[name])
    jitted(np.linspace(0.1, 3, 300))
    assert jitted.jitted.replays
