"""What a function does besides returning, it does on every call."""

import collections
import contextlib
import copy
import inspect
import io
import itertools
import logging
import random
import time
import types
import warnings

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_array_equal

import autodiff as ad
from autodiff.compiler.tracing import tracer
from tests.compiler.tools import assert_same, compiled

X = np.array([0.5, -1.0, 2.0])
LAST = None


class World:
    def __init__(self):
        self.count, self.last, self.log, self.table, self.seen = 0, 0.0, [], {"n": 0}, set()
        self.front, self.back, self.indices = np.zeros(3), np.ones(3), np.arange(3)
        self.ring, self.part = collections.deque([X * 2, X * 3]), types.SimpleNamespace(a=1.0)
        self.rng, self.legacy = np.random.default_rng(0), np.random.RandomState(0)
        self.python_rng, self.draw = random.Random(0), np.random.default_rng(1).normal
        self.steps, self.stream = itertools.count(), io.StringIO()
        self.logger = logging.Logger("loud")
        self.logger.addHandler(logging.StreamHandler(self.stream))

    def state(self):
        names = "count last log table front back indices".split()  # noqa: SIM905
        state = [getattr(self, name) for name in names], list(self.ring), self.part.a
        return copy.deepcopy((state, len(self.seen), self.stream.getvalue()))


def count(w, x):
    w.count += 1


def store(w, x):
    w.last = x.sum()


def store_a_constant_array(w, x):
    w.indices = np.arange(3)


def store_an_equal_object(w, x):
    w.part = types.SimpleNamespace(a=1.0)


def swap(w, x):
    w.front, w.back = w.back, w.front


def store_an_item(w, x):
    w.table["n"] += 1


EFFECTS = [
    *(count, store, store_a_constant_array, store_an_equal_object, swap, store_an_item),
    lambda w, x: w.log.append((x[0], {"x": x * 2})),
    lambda w, x: w.seen.add(len(w.seen)),
    lambda w, x: w.ring.rotate(),
    lambda w, x: print(x, file=w.stream),
    lambda w, x: w.stream.write("."),
    lambda w, x: w.logger.info("step"),
    lambda w, x: next(w.steps),
    lambda w, x: x * w.rng.normal(),
    lambda w, x: w.rng.normal(x),
    lambda w, x: x * w.legacy.rand(),
    lambda w, x: x * w.python_rng.gauss(0, 1),
    lambda w, x: x * w.draw(),
    lambda w, x: x * np.random.rand(),
    lambda w, x: x * random.random(),
    lambda w, x: x * scipy.stats.norm.rvs(),
    lambda w, x: x * scipy.stats.norm(1).rvs(random_state=w.rng),
    lambda w, x: x * (np.random.default_rng().random() < 2),
    lambda w, x: x * (time.time() > 0),
]


def source_of(function):
    return inspect.getsourcelines(function)[0][-1].strip()


def history(function):
    np.random.seed(0)
    random.seed(0)
    world, seen = World(), []
    for step in range(4):
        seen.append((function(world, X + step), world.state()))
        world.indices[0] = world.part.a = 1
        world.part.a = float(world.rng.random() < 2)
    return seen


@pytest.mark.parametrize("effect", EFFECTS, ids=source_of)
def test_an_effect_happens_on_every_call_with_one_warning(effect):
    with pytest.warns(ad.EagerWarning) as caught:
        found = history(ad.jit(effect))
    assert_same(found, history(effect))
    assert len(caught) == 1
    assert source_of(effect) in str(caught[0].message)
    assert caught[0].filename == __file__


def test_stores_to_globals_and_cells():
    total = 0.0

    def f(x):
        global LAST
        nonlocal total
        total, LAST = total + x[0], x * 2

    f = ad.jit(f)
    with pytest.warns(ad.EagerWarning, match="it changes total"):
        for step in range(1, 5):
            f(X * step)
            assert_same((total, LAST), (X[0] * sum(range(step + 1)), X * step * 2))


def test_a_store_that_changes_nothing_at_first():
    model = types.SimpleNamespace(rate=0.0)

    @ad.jit
    def reset(x):
        before, model.rate = model.rate, 0.0
        return x * before

    with pytest.warns(ad.EagerWarning, match="model.rate"):
        for rate in (0.0, 1.0, 0.0, 2.0, 3.0):
            model.rate = rate
            assert_same((reset(X), model.rate), (X * rate, 0.0))


def test_a_store_to_a_cell_that_had_become_an_input():
    def f(x):
        nonlocal rate
        y = x * rate
        if x[0] < 0:
            rate = 1.0
        return y

    f = ad.jit(f)
    with pytest.warns(ad.EagerWarning, match="it changes rate"):
        for sign, value in [(1, 2.0), (1, 3.0), (-1, 1.0), (-1, 4.0), (-1, 5.0)]:
            rate = value
            assert_same((f(sign * X), rate), (sign * X * value, value if sign > 0 else 1.0))


def test_edits_of_a_list_argument_reach_the_caller():
    f = ad.jit(lambda x, log: log.append(x.sum()))
    with pytest.warns(ad.EagerWarning, match="it changes args"):
        for _ in range(3):
            log = [X]
            f(X, log)
            assert log[0] is X
            assert_same(log, [X, X.sum()])


def test_an_effect_on_one_path_leaves_the_other_compiled(capsys):
    def f(x, verbose):
        if verbose:
            print("hello")
        return x * 2

    f = ad.jit(f)
    with pytest.warns(ad.EagerWarning, match="print"):
        for verbose in [True] * 3 + [False] * 20 + [True]:
            assert_same(f(X, verbose), X * 2)
    assert capsys.readouterr().out == "hello\n" * 4
    assert len(f.replays) == 1


def test_a_logger_that_is_turned_on():
    world = World()
    f = ad.jit(lambda x: world.logger.debug("step"))
    world.logger.disabled = True
    f(X)
    world.logger.disabled = False
    with pytest.warns(ad.EagerWarning):
        f(X)
    assert world.stream.getvalue() == "step\n"


def test_an_object_as_the_result_holds_plain_arrays():
    with pytest.warns(ad.EagerWarning, match="returns a SimpleNamespace"):
        assert_same(ad.jit(lambda x: types.SimpleNamespace(y=[x * 2]))(X).y, [X * 2])


def test_a_path_that_keeps_changing():
    def halvings(x):
        while x[0] > 1:
            x = x / 2
        return x

    f = ad.jit(halvings)
    with pytest.warns(ad.EagerWarning, match="while x") as caught:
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
