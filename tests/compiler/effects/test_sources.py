"""Draws and clocks compile, and give the numbers that plain Python would."""

import copy
import datetime
import random
import time
import types
import uuid

import numpy as np
import pytest
import scipy.stats

import autodiff as ad
from tests.compiler.effects.world import CALLS, X, check_eager, check_replayed, source_of
from tests.compiler.tools import assert_same, compiled

slow = pytest.mark.slow


def shuffled(w, x):
    order = np.arange(10)
    w.rng.shuffle(order)
    np.random.shuffle(w.data)
    return w.data[order[:4]] @ x


def reseeded(w, x):
    np.random.seed(3)
    return x * np.random.randn(3)


def seeded_by_a_counter(w, x):
    w.count += 1
    return x * np.random.default_rng(w.count).normal(size=3)


def branching(w, x):
    noise = w.rng.normal(size=3)
    return x * noise if w.rng.random() < 0.5 else x + w.rng.random()


def in_a_loop(w, x):
    for _ in range(8):
        x = x + 0.1 * x * w.rng.standard_normal(3)
    return x


def reparameterised(w, x):
    loss = lambda x: np.sum(w.rng.normal(x, np.exp(x / 9)) ** 2) + w.rng.gamma(2.0, x[2] ** 2)
    return ad.value_and_grad(loss)(x)


REPLAYED = [
    *(shuffled, reseeded, seeded_by_a_counter, branching, in_a_loop),
    pytest.param(reparameterised, marks=slow),
    lambda w, x: x * (w.rng.random(x.shape) > 0.3),
    lambda w, x: w.data[w.rng.choice(10, 4, replace=False)] @ x,
    lambda w, x: w.data[np.random.randint(len(w.data))] @ x,
    lambda w, x: w.rng.permutation(w.data)[0] + w.rng.poisson(x**2),
    lambda w, x: x * w.legacy.randn() + w.draw(),
    lambda w, x: x * w.python_rng.gauss(0, 1) + random.random(),
    lambda w, x: w.data[random.sample(range(10), 3)] @ x,
    lambda w, x: (w.rng.random(), x)[1],
    pytest.param(lambda w, x: x * scipy.stats.norm.rvs(size=3), marks=slow),
    pytest.param(lambda w, x: scipy.stats.gamma(2).rvs(3, random_state=w.rng), marks=slow),
    lambda w, x: x * (np.random.default_rng().random() < 2),
    lambda w, x: x * (time.time() > 0),
]


@pytest.mark.parametrize("effect", REPLAYED, ids=source_of)
def test_it_is_replayed(effect):
    check_replayed(effect)


@pytest.mark.parametrize(
    ("effect", "way_out"),
    [
        (lambda w, x: x * len(w.python_rng.choice(["a", "bc"])), "Draw an index"),
        (lambda w, x: x * w.rng.spawn(1)[0].random(), "index"),
        (lambda w, x: w.rng.random(out=np.empty(3)) * w.rng.random(), "own methods"),
        (lambda w, x: w.rng.random() * copy.deepcopy(w.rng).random(), "outside the function"),
    ],
)
def test_it_runs_eagerly(effect, way_out):
    check_eager(effect, way_out)


def test_each_call_may_bring_its_own_generator():
    f = lambda x, rng: x * rng.normal(size=3)
    fast = compiled(f)
    for seed in range(CALLS):
        assert_same(fast(X, np.random.default_rng(seed)), f(X, np.random.default_rng(seed)))
    assert len(fast.jitted.replays) == 1


def test_a_generator_without_a_seed_gives_new_numbers():
    f = compiled(lambda x: x * np.random.default_rng().random())
    assert len({f(1.0) for _ in range(5)}) == 5


def test_clocks_dates_and_uuids_are_read_at_each_call():
    def f(x):
        started, now = time.perf_counter(), datetime.datetime.now()
        value = np.sum(x**2)
        seconds = (datetime.datetime.now() - now).total_seconds()
        state.log.append((started, now, f"{now:%Y %f}", uuid.uuid4().hex, seconds))
        state.spent += time.perf_counter() - started
        return value

    state, f = types.SimpleNamespace(log=[], spent=0.0), compiled(ad.grad(f))
    for _ in range(CALLS):
        before = time.perf_counter(), datetime.datetime.now()
        f(X)
        started, now, text, name, seconds = state.log[-1]
        assert list(map(type, state.log[-1])) == [float, datetime.datetime, str, str, float]
        assert before[0] <= started <= time.perf_counter()
        assert before[1] <= now <= datetime.datetime.now()
        assert (text, len(name)) == (f"{now:%Y %f}", 32)
        assert seconds >= 0
    assert len({entry[3] for entry in state.log}) == CALLS
    assert type(state.spent) is float


def test_computing_with_a_uuid_runs_eagerly():
    f = ad.jit(lambda x: x * (hash(uuid.uuid4()) % 2**30))
    with pytest.warns(ad.EagerWarning, match="Only print or store it"):
        assert len({f(1.0) for _ in range(4)}) > 2


def test_seeding_from_the_systems_entropy_runs_eagerly():
    f = ad.jit(lambda x: (np.random.seed(), x * np.random.rand())[1])
    with pytest.warns(ad.EagerWarning, match="seed"):
        assert len({f(1.0) for _ in range(4)}) == 4
