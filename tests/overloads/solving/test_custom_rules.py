"""A custom_gradient function inside a solver's callback brings its own derivative there too."""

import ctypes
import ctypes.util

import numpy as np
import pytest
from scipy import integrate, optimize

import autodiff as ad

SOLVERS = {
    "brentq": lambda f, p: optimize.brentq(lambda x: x + f(p * x) - 1, 0, 2, xtol=1e-14),
    "fsolve": lambda f, p: optimize.fsolve(lambda x: x + f(p * x[::-1]) - [1, 2], [0.5, 1])[0],
    "minimize": lambda f, p: optimize.minimize(lambda x: (x[0] - p) ** 2 + f(x[0]), [0.5]).x[0],
    "quad": lambda f, p: integrate.quad(lambda x: f(p * x), 0, 1)[0],
    "odeint": lambda f, p: integrate.odeint(lambda y, t: -f(p * y), 1.0, [0, 0.5])[-1, 0],
}


@ad.custom_gradient
def sinh(x):
    value = np.sinh(x)
    return ad.stop_gradient(value), lambda grad: grad * np.sqrt(1 + value**2)


@pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)
def test_the_rule_is_used(solve):
    expected = ad.grad(lambda p: solve(np.sinh, p))(1.2)
    assert ad.grad(lambda p: solve(sinh, p))(1.2) == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["brentq", "quad"])
def test_under_jit_and_to_second_order(name):
    ours, usual = (lambda p, f=f: SOLVERS[name](f, p) for f in (sinh, np.sinh))
    fast = ad.jit(ad.grad(ours))
    for p in (1.2, 0.7, 1.5):
        assert fast(p) == pytest.approx(ad.grad(usual)(p))
    assert len(fast.replays) == 1
    assert ad.hessian(ours)(1.2) == pytest.approx(ad.hessian(usual)(1.2))


def test_several_arguments_and_results_and_a_rule_that_branches():
    @ad.custom_gradient
    def pair(x, a, power):
        def grad_fn(first, second):
            return None, (3 * first if x > 0.5 else first) + 10 * second, None

        return (a * x**power, a), grad_fn

    area = lambda a: integrate.quad(lambda x: sum(pair(x, a, 2)), 0, 1)[0]
    assert ad.grad(area)(2.0) == pytest.approx(12)


def test_a_variable():
    scale = ad.Variable(2.0)

    @ad.custom_gradient
    def scaled(x):
        return scale * x, lambda grad, variables: (scale * grad, [5 * x * grad])

    def root():
        return optimize.brentq(lambda x: scaled(x) - 1, 0, 2)

    with ad.GradientTape() as tape:
        found = ad.differentiable(root)()
    assert tape.gradient(found, scale) == pytest.approx(-5 * 0.5 / 2)


@pytest.mark.slow
def test_compiled_code_has_a_first_derivative_only():
    tanh = ctypes.CDLL(ctypes.util.find_library("m")).tanh
    tanh.argtypes, tanh.restype = [ctypes.c_double], ctypes.c_double

    @ad.custom_gradient
    def compiled(x):
        value = tanh(x)
        return value, lambda grad: grad * (1 - value**2)

    inverse = lambda p: optimize.brentq(lambda x: compiled(x) - p, -3, 3)
    assert ad.grad(inverse)(0.4) == pytest.approx(1 / (1 - 0.4**2))
    expected = ad.grad(lambda p: SOLVERS["quad"](np.tanh, p))(0.4)
    assert ad.grad(lambda p: SOLVERS["quad"](compiled, p))(0.4) == pytest.approx(expected)
    with pytest.raises(ad.AutodiffError, match="tanh"):
        ad.hessian(inverse)(0.4)


def test_recompute_grad():
    solve, again = SOLVERS["brentq"], ad.recompute_grad(lambda x: np.sinh(x))
    expected = ad.grad(lambda p: solve(np.sinh, p))(1.2)
    assert ad.grad(lambda p: solve(again, p))(1.2) == pytest.approx(expected)
