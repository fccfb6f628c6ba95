"""What each iteration of a loop computes alike is computed once."""

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same, compiled

STEPS = 12
X = np.random.default_rng(0).uniform(1, 2, 1000)


def check(function):
    """Returns the compiled gradient's working memory, in arrays like X."""
    gradient = ad.value_and_grad(function)
    f = compiled(gradient)
    for x in (X, X[::-1].copy()):
        assert_same(f(x), gradient(x), slack=10)
    assert len(f.jitted.replays) == 1
    return f.jitted.replays[0].executable.table.arena_size / X.nbytes


def test_a_factor_is_kept_once_and_not_for_each_step():
    def function(speed):
        u = speed
        for _ in range(STEPS):
            u = np.exp(-((speed * speed[0] / 3) ** 2)) * u + 1
        return np.sum(u)

    assert check(function) < 2 * STEPS


def changed_in_the_loop(x):
    c, u = x * 1.0, x
    for i in range(STEPS):
        u = np.sin(c) * u
        c[i] += u[3]
    return np.sum(u)


def changed_by_an_inner_loop(x):
    c, u = x * 1.0, x
    for _ in range(3):
        for _ in range(5):
            u = np.sin(c) * u + 1
        for i in range(5):
            c[i] *= 2
    return np.sum(u)


def result_is_written(x):
    u = x
    for i in range(STEPS):
        factor = np.sin(x)
        factor[i] = u[i]
        u = factor * u
    return np.sum(u)


def results_are_written_later(x):
    kept = [np.sin(x) for _ in range(STEPS)]
    kept[7][:5] = 0
    return np.sum(np.array(kept) ** 2)


def moving_slice(x):
    u = x[:500]
    for i in range(STEPS):
        u = np.sin(x[i : i + 500]) * u
    return np.sum(u)


def nothing_else_in_the_loop(x):
    total = np.sum(x * x)
    for _ in range(STEPS):
        np.exp(x)
    return total


@pytest.mark.parametrize(
    "function",
    [
        changed_in_the_loop,
        changed_by_an_inner_loop,
        result_is_written,
        results_are_written_later,
        moving_slice,
        nothing_else_in_the_loop,
    ],
)
def test_what_only_looks_invariant(function):
    check(function)


def test_equal_results_are_separate_arrays():
    f = compiled(lambda x: [np.exp(x) for _ in range(STEPS)])
    for _ in range(2):
        first, *others = f(X)
        first[:] = 0
        assert_same(others, [np.exp(X)] * (STEPS - 1))
