"""What no replay can repeat runs eagerly. Writes to arrays compile."""

import contextlib
import itertools
import os
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff as ad
from autodiff.compiler.tracing import tracer
from tests.compiler.tools import assert_same, compiled

X = np.array([0.5, -1.0, 2.0])


def test_an_effect_on_one_path_leaves_the_other_compiled(capfd):
    def f(x, verbose):
        if verbose:
            os.write(1, b"hello\n")
        return x * 2

    f = ad.jit(f)
    with pytest.warns(ad.EagerWarning, match="write"):
        for verbose in [True] * 3 + [False] * 20 + [True]:
            assert_same(f(X, verbose), X * 2)
    assert capfd.readouterr().out == "hello\n" * 4
    assert len(f.replays) == 1


def test_an_object_as_the_result_holds_plain_arrays():
    with pytest.warns(ad.EagerWarning, match="returns or stores a SimpleNamespace"):
        assert_same(ad.jit(lambda x: types.SimpleNamespace(y=[x * 2]))(X).y, [X * 2])


def test_a_path_that_keeps_changing():
    def halvings(x):
        return halvings(x / 2) if x[0] > 1 else x

    f = ad.jit(halvings)
    with pytest.warns(ad.EagerWarning, match="np.where") as caught:
        for n in range(1, 14):
            assert_same(f(X * 2**n), halvings(X * 2**n))
    assert len(caught) == 1


def test_a_recording_that_fails_its_own_guards():
    calls = itertools.count()
    drifting = ad.primitive("drifting")(lambda x: x + next(calls))
    f = ad.jit(lambda x: int(drifting(x[0])) >= 0)
    with pytest.warns(ad.EagerWarning, match="rounded"):
        assert all(f(X) for _ in range(3))
    assert not f.replays


def test_a_trace_that_is_too_long(monkeypatch):
    def f(x):
        y = np.zeros(3)
        for i in range(100):
            y[i % 3] += np.sin(x[i % 2] + y[0])
        return y.sum()

    monkeypatch.setattr(tracer, "LONGEST_TRACE", 50)
    jitted = ad.jit(ad.value_and_grad(f))
    with pytest.warns(ad.EagerWarning, match="more than 50 operations"):
        for step in range(3):
            assert_same(jitted(X + step), ad.value_and_grad(f)(X + step))


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::2], np.s_[::-1], np.s_[2:5]])
def test_writes_reach_arguments_and_captured_arrays(view):
    def run(jit):
        given, kept, parts = np.arange(6.0), np.ones((2, 6)), types.SimpleNamespace()
        parts.row = kept[1, view]

        def step(x):
            x *= 2
            parts.row += x
            kept[0, 0] = x[0] + kept[1].sum()
            return x.sum()

        step = jit(step)
        return [(step(given[view]), given.copy(), kept.copy()) for _ in range(3)]

    assert_same(run(compiled), run(lambda f: f))


def test_a_write_happens_once_when_a_later_guard_fails():
    def step(x):
        x += 1
        return x * 2 if x[0] > 2 else x * 3

    x, f = np.zeros(2), compiled(step)
    assert [f(x)[0] for _ in range(4)] == [3, 6, 6, 8]


def test_a_write_before_an_exception_stays():
    def f(x, i):
        x += 1
        return x[i]

    x, f = np.zeros(4), compiled(f)
    f(x[::2], np.array([0]))
    with pytest.raises(IndexError):
        f(x[::2], np.array([2]))
    assert_array_equal(x, [2, 0, 2, 0])


def test_writes_to_read_only_and_overlapping_arguments():
    def add(x, y):
        x += y
        return y.sum()

    f, x = compiled(add), np.ones(4)
    assert f(x[:2], x[2:]) == f(x[:2], x[2:]) == 2
    with pytest.raises(ad.AutodiffError, match="overlaps"):
        f(x[:2], x[1:3])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(x[:2], np.ones(2))


def test_suppressed_exceptions_and_raised_floating_point_errors():
    def f(x):
        with contextlib.suppress(FloatingPointError), np.errstate(invalid="raise"):
            return np.sqrt(x)
        return x * 0

    jitted = ad.jit(f)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ad.EagerWarning)
        for x in (X**2, X, X**2):
            assert_same(jitted(x), f(x))


def test_a_question_about_a_folder_is_asked_again(tmp_path):
    folder = str(tmp_path / "results")
    f = ad.jit(lambda x: x * (2 if os.path.isdir(folder) else 3))
    assert_same(f(X), 3 * X)
    os.mkdir(folder)
    assert_same(f(X), 2 * X)
    assert f.eager_reason is None
