"""`jvp` drops its operations as it goes, and still gives what the whole tape would."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import autodiff as ad
from autodiff.tape.forward_mode import streaming

SIZE = 4000
SHIFT = sparse.eye_array(SIZE, k=1, format="csr") + sparse.eye_array(SIZE, k=1 - SIZE)


def elementwise(x):
    return np.sin(x) + 0.5 * x


def in_place(x):
    x[1:-1] += 0.1 * np.diff(x, 2) * x[1:-1]
    return x


def branching(x):
    return np.cos(x) if x[0] > 0.7 else np.maximum(x, 0.2) * 1.1


def writes_alone(x):
    x[1:] = x[:-1].copy()
    return x


@ad.custom_gradient
def own_rule(x):
    return np.sin(x), lambda g: g * np.cos(x)


STEPS = [
    elementwise,
    pytest.param(in_place, marks=pytest.mark.slow),
    branching,
    writes_alone,
    lambda x: SHIFT @ x,
    lambda x: np.fft.irfft(np.fft.rfft(x) * 0.99),
    lambda x: x / np.linalg.norm(x),
    pytest.param(own_rule, marks=pytest.mark.slow),
]


def repeated(step, count):
    def f(x):
        x = x.copy()
        for _ in range(count):
            x = step(x)
        return x

    return f


def assert_matches_reverse_mode(f, x):
    direction = np.cos(np.arange(x.size))
    value, tangent = ad.jvp(f, (x,), (direction,))
    weights = np.sin(1 + np.arange(value.size)).reshape(value.shape)
    assert_allclose(value, f(x))
    assert_allclose(np.sum(weights * tangent), ad.vjp(f, x)[1](weights)[0] @ direction)


@pytest.fixture
def short_window(monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW", 1)


def peak_of(f, x):
    tracemalloc.start()
    try:
        ad.jvp(f, (x,), (x,))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("step", STEPS)
def test_memory_does_not_grow_with_the_steps(step):
    x = np.linspace(0.1, 1, SIZE)
    assert_matches_reverse_mode(repeated(step, 60), x)
    # A second try, since any one call may also grow a table of the interpreter's.
    assert any(peak_of(repeated(step, 240), x) < 100 * x.nbytes for _ in range(2))


def keeps_history(x):
    history, out = [x], np.zeros((30, 3))
    for i in range(30):
        history.append(np.sin(history[-1]) * history[i // 2])
        out[i] = history[-1]
    return out + sum(history)


def holds_views(x):
    grid = np.outer(x, x)
    row, column = grid[0], grid[:, 1]
    for _ in range(30):
        row *= np.cos(column)
        column += np.sin(row)
    return grid


def meets_a_strong_zero(x):
    x = repeated(elementwise, 30)(x)
    return repeated(elementwise, 30)(np.sqrt(np.maximum(x - 100, 0)) + np.sqrt(0 * x) + x)


def nests(x):
    for _ in range(12):
        x = x - 0.1 * ad.grad(lambda y: np.sum(np.sin(y) * y[::-1]))(x)
        x = ad.recompute_grad(repeated(elementwise, 5))(x)
    return x


def solves(x):
    x = repeated(elementwise, 20)(x)
    return repeated(elementwise, 20)(x * optimize.brentq(lambda z: z**3 - x[0], 0, 9, xtol=1e-14))


@pytest.mark.parametrize("f", [keeps_history, holds_views, meets_a_strong_zero, nests, solves])
def test_what_outlives_the_window(f, short_window):
    assert_matches_reverse_mode(f, np.array([0.3, 0.5, 0.9]))


def test_a_special_case_is_noticed_after_operations_were_dropped(short_window):
    def f(x):
        for _ in range(40):
            x = x * 1.01
        y = 0.0 if x == 0 else np.sin(x)
        for _ in range(40):
            y = y / 1.01
        return y

    assert_allclose(ad.jvp(f, (0.0,), (1.0,))[1], 1)


def test_a_search_is_refused_however_long_its_steps(short_window):
    def root(a):
        low, high = 0.0, 2.0
        for _ in range(50):
            middle = (low + high) / 2
            gap = sum(middle**2 - a for _ in range(20))
            low, high = (low, middle) if gap > 0 else (middle, high)
        return low + 0 * a

    with pytest.raises(ad.AutodiffError, match="narrows in"):
        ad.jvp(root, (2.0,), (1.0,))
