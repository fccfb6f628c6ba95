"""What functions compile to, and what `explain` says about it."""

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


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, np.longdouble])
def test_a_long_loop_is_not_patched_at_each_turn(dtype):
    def loss(x, rate):
        total = 0.0
        for i in range(80):
            total = total * rate + x[i % 40, i % 2] ** 2
        return np.real(total)

    f, x = compiled(ad.grad(loss)), np.array([X, X**2], dtype).T
    for rate in (0.9, 0.8):
        assert_same(f(x * rate, rate), ad.grad(loss)(x * rate, rate))
    assert len(f.jitted.replays[0].executable.table.patches) < 10


def test_explain_names_kernels_callbacks_and_lines():
    def loss(x):
        y = np.sin(x)
        return y, np.linalg.eigvalsh(np.diag(x[:3]))

    f = ad.jit(loss)
    assert "not been called" in ad.debug.explain(f)
    f(np.ones(100_000))
    kernels, callbacks = ad.debug.explain(f).split("These call back into NumPy:")
    assert "sin over 100000" in kernels
    assert "y = np.sin(x)" in kernels
    assert "np.linalg.eigvalsh" in callbacks


def test_explain_says_why_it_was_recorded_again_or_runs_eagerly():
    def f(x):
        if x[0] < 0:
            return -x
        return x * 2 if len(x) > 1 else print(x)

    f = ad.jit(f)
    f(X), f(-X), f(X[:5])
    with pytest.warns(ad.EagerWarning):
        f(X[:1])
    text = ad.debug.explain(f, X)
    for part in ("3 recording", "if x[0] < 0", "args[0] changed", "it calls print"):
        assert part in text


def test_explain_writes_nothing():
    def step(x):
        x += 1

    f, x = ad.jit(step), np.zeros(3)
    f(x)
    assert "1 recording" in ad.debug.explain(f, x)
    assert "1 recording" in ad.debug.explain(f)
    assert_same(x, np.ones(3))


def test_explain_needs_a_jitted_function():
    with pytest.raises(TypeError, match=r"ad\.jit"):
        ad.debug.explain(np.sin)
