"""What common programs compile to: no callbacks, and a number of kernels that stays bounded."""

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same, calls_of, compiled

X = np.linspace(0.1, 1, 40)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def logsumexp(x):
    top = np.max(x)
    return top + np.log(np.sum(np.exp(x - top)))


def small_operations(x, steps=20):
    for _ in range(steps):
        x = np.tanh(x) * 0.9 + np.sin(x) / (1 + x**2)
    return np.sum(x)


def heat(x, steps=20):
    u = np.outer(x, x)
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
    return np.mean(u**2)


def orbit(x, steps=20):
    def slope(state):
        prey, predators = state
        return np.array([prey * (x[0] - predators), predators * (prey - x[1])])

    states = [x[2:4]]
    for _ in range(steps):
        states.append(states[-1] + 0.01 * slope(states[-1] + 0.005 * slope(states[-1])))
    return np.mean(np.array(states) ** 2)


@pytest.mark.parametrize("loss", [rosenbrock, logsumexp, small_operations, heat, orbit])
def test_common_programs_need_no_callback(loss):
    f = compiled(ad.value_and_grad(loss))
    assert_same(f(X), ad.value_and_grad(loss)(X))
    assert not [call.name for call in calls_of(f.jitted) if call.callback]


@pytest.mark.parametrize("loss", [small_operations, heat, orbit])
def test_more_steps_need_no_more_kernels(loss):
    counts = []
    for steps in (70, 200):
        f = ad.jit(ad.grad(loss))
        f(X, steps)
        counts.append(len(calls_of(f)))
    assert counts[1] <= counts[0] < 60
