"""Counters, stores and histories compile, and happen at every call."""

import dataclasses
import heapq
import itertools
import json
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import brentq

import autodiff as ad
from tests.compiler.effects.world import (
    CALLS,
    Entry,
    World,
    X,
    assert_equal,
    check_eager,
    check_replayed,
    source_of,
)
from tests.compiler.loops.tools import always_staged
from tests.compiler.tools import assert_same, compiled

LAST, COUNT = None, 0


def count(w, x):
    w.count += 1
    w.inherited += 2
    return x * 0.9**w.count


def count_by_name(w, x):
    w.part.n = getattr(w.part, "n", 0) + 1


def count_in_containers(w, x):
    w.table["n"] += 1
    w.cell[0] += x[0]
    w.table["m"] = w.table.get("m", 0) + w.table["n"]


def store(w, x):
    w.last = {"sum": x.sum(), "copy": x.copy(), "text": f"{x[0]:.2f}", "rows": [w.front, 3]}


def store_a_constant_array(w, x):
    w.indices = np.arange(3)


def store_a_new_object(w, x):
    w.part = types.SimpleNamespace(a=w.part.a + x[0])


def carry_an_array(w, x):
    w.front = 0.9 * w.front + x
    return w.front


def swap(w, x):
    w.front, w.back = w.back, w.front
    w.front += x


def keep_the_best(w, x):
    if (value := np.sum((x - 5) ** 2)) < w.best:
        w.best, w.last = value, x.copy()


def append_to_several(w, x):
    for name, value in {"first": x[0], "all": x}.items():
        w.logs[name].append(value)
    w.table.setdefault("log", []).append(float(x[1]))
    w.log += [x[2]]


def read_the_end(w, x):
    change = x[0] - w.log[-1][0] if w.log else 0.0
    w.log.append((x[0], len(w.log)))
    return change, [value for value, _ in w.log[-2:]], isinstance(w.log, list), type(w.log) is list


def hand_on_a_history(w, x):
    w.log.append(x[0])
    w.last = w.log
    return w.log


REPLAYED = [
    *(count, count_by_name, count_in_containers, store, store_a_constant_array),
    *(store_a_new_object, carry_an_array, swap, keep_the_best, append_to_several, read_the_end),
    lambda w, x: w.log.append((x[0], {"x": x * 2}, Entry(w.count > -1, x[1]))),
    lambda w, x: w.note(x[0]),
    lambda w, x: ("a" in w.logs, w.logs is w.table, w.logs["a"].append(x[0])),
    lambda w, x: w.recent.append(x[0]),
    lambda w, x: w.ring.rotate(),
    lambda w, x: w.seen.add("called"),
    lambda w, x: x * next(w.steps) + next(w.steps),
]


@pytest.mark.parametrize("effect", REPLAYED, ids=source_of)
def test_it_is_replayed(effect):
    check_replayed(effect)


def summed(w, x):
    w.log.append(x[0])
    return np.mean(w.log)


def weighted(w, x):
    def loss(x):
        w.log.append(x[0])
        return np.sum(np.arange(len(w.log)) * w.log)

    return ad.grad(loss)(x)


def dumped(w, x):
    w.log.append(1.0)
    return len(json.dumps({"log": w.log}))


def extended(w, x):
    w.log.append(x[0])
    alias = other = []
    other += w.log
    return len(alias)


def counted_by_a_solver(w, x):
    def residual(t):
        w.count += 1
        return t**3 - x[2]

    return brentq(residual, -50, 50)


@pytest.mark.parametrize(
    ("effect", "way_out"),
    [
        *[(effect, "read only its length") for effect in (summed, weighted, dumped, extended)],
        (lambda w, x: w.seen.add(len(w.seen)), "Append to a list"),
        (lambda w, x: heapq.heappush(w.log, -len(w.log)), "Append to a list"),
        pytest.param(counted_by_a_solver, "callback", marks=pytest.mark.slow),
    ],
)
def test_it_runs_eagerly(effect, way_out):
    check_eager(effect, way_out)


def values_of(table):
    yield from table.values()


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize(
    "read",
    [
        lambda logs: logs == {"a": []},
        lambda logs: sum(1 for _ in filter(None, logs.values())),
        lambda logs: any(itertools.chain(logs.values())),
        lambda logs: any(values_of(logs)),
    ],
    ids=source_of,
)
def test_a_history_that_is_read_through_its_dict_is_not_stale(read):
    def effect(x):
        answer = read(logs)
        logs["a"].append(x)
        return answer

    logs, jitted = {"a": []}, ad.jit(effect)
    for _ in range(3):
        jitted(1.0)
    logs["a"].clear()
    assert jitted(1.0) == read({"a": []})


@pytest.mark.parametrize("use", [lambda items: len([*items]), lambda items: 1 in items])
def test_an_iterator_that_is_used_up_by_syntax_runs_eagerly(use):
    items, expected = iter(range(3)), iter(range(3))
    jitted = ad.jit(lambda x: x * use(items))
    with pytest.warns(ad.EagerWarning, match="advances the iterator"):
        assert [jitted(1.0) for _ in range(3)] == [use(expected) for _ in range(3)]


def test_no_effect_is_lost_while_another_thread_records():
    def effect(x):
        world.count += 1
        world.log.append(world.rng.random())
        return np.sum(x**2)

    world, jitted = World(), ad.jit(ad.grad(effect))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: [jitted(np.ones(size)) for _ in range(20)], [2, 3, 2, 4]))
    assert (world.count, jitted.eager_reason) == (80, None)
    assert world.log == list(np.random.default_rng(0).random(80))


def test_a_history_that_is_handed_on_is_the_list_itself():
    world = types.SimpleNamespace(log=[], last=None)
    f = compiled(hand_on_a_history)
    for step in range(4):
        assert f(world, X + step) is world.log
        assert world.last is world.log
    assert_same(world.log, [X[0] + step for step in range(4)])


def test_globals_and_cells():
    total, calls = 0.0, 0

    def f(x):
        global LAST, COUNT
        nonlocal total, calls
        total, calls, LAST = total + x[0], calls + 1, (x[1], x * 2)
        COUNT += 1
        return calls * x

    f, before = compiled(f), COUNT
    for step in range(1, CALLS):
        assert_same(f(X * step), X * step**2)
        assert_same((total, calls), (X[0] * sum(range(step + 1)), step))
        assert_same((LAST, COUNT), ((X[1] * step, X * step * 2), before + step))


def test_counters_on_a_class_a_function_and_a_frozen_object():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        calls: int = 0

    class Model:
        calls = 0

        def loss(self, x):
            Model.calls += 1
            helper.calls += 1
            object.__setattr__(frozen, "calls", frozen.calls + 1)
            return np.sum(x**2) * self.calls

    helper, frozen = lambda: None, Frozen()
    helper.calls = 0
    slope = compiled(ad.grad(Model().loss))
    for step in range(1, CALLS):
        assert_same(slope(X), 2 * X * step)
        assert_same((Model.calls, helper.calls, frozen.calls), (step,) * 3)


def test_a_store_that_changes_nothing_at_first():
    model = types.SimpleNamespace(rate=0.0)

    @compiled
    def reset(x):
        before, model.rate = model.rate, 0.0
        return x * before

    for rate in (0.0, 1.0, 0.0, 2.0, 3.0):
        model.rate = rate
        assert_same((reset(X), model.rate), (X * rate, 0.0))


def test_a_store_of_what_a_cell_holds_already():
    def f(x):
        nonlocal flag
        flag = True
        return x

    f = compiled(f)
    for flag in (True, True, False, True, False):
        f(X)
        assert flag is True


def test_a_store_to_a_cell_that_had_become_an_input():
    def f(x):
        nonlocal rate
        y = x * rate
        if x[0] < 0:
            rate = 1.0
        return y

    f = compiled(f)
    for sign, value in [(1, 2.0), (1, 3.0), (-1, 1.0), (-1, 4.0), (-1, 5.0), (1, 6.0), (1, 7.0)]:
        rate = value
        assert_same((f(sign * X), rate), (sign * X * value, value if sign > 0 else 1.0))


def test_edits_of_arguments_reach_the_caller():
    def f(x, log, counts):
        log.append(x.sum())
        counts["calls"] += 1
        return np.sum(x**2)

    f, log, counts = compiled(ad.grad(f)), [X], {"calls": 0}
    for step in range(CALLS):
        assert_same(f(X * step, log, counts), 2 * X * step)
    assert log[0] is X
    assert_equal((log[1:], counts), ([X.sum() * i for i in range(CALLS)], {"calls": CALLS}))


def test_two_objects_that_become_one():
    def f(a, b):
        a.n += 1
        return b.n * 1.0

    f, a, b = compiled(f), types.SimpleNamespace(n=0), types.SimpleNamespace(n=0)
    assert [f(a, b), f(a, b), f(a, b), f(b, a), f(b, a), f(a, a)] == [0, 0, 0, 3, 3, 4]


def test_nothing_is_stored_twice_when_a_guard_fails_or_the_function_raises():
    def f(x):
        world.calls += 1
        world.log.append(x[0])
        return x[[1, 2, 3][int(x[0])]]

    world, f = types.SimpleNamespace(calls=0, log=[]), compiled(f)
    assert [f(X), f(X), f(X), f(X + 1)] == [-1, -1, -1, 3]
    with pytest.raises(IndexError):
        f(X + 2)
    assert_same((world.calls, world.log), (5, list(X[0] + [0, 0, 0, 1, 2])))


def test_no_count_is_lost_among_threads():
    def f(x):
        world.calls += 1
        return np.sum(np.sin(x))

    world, f = types.SimpleNamespace(calls=0), ad.jit(f)
    f(X), f(X)
    threads = [threading.Thread(target=lambda: [f(X) for _ in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert world.calls == 802


@pytest.mark.slow
def test_a_staged_loop_that_counts_stores_and_appends():
    def simulate(w, x):
        w.part.path, level = [], 0.0
        for _ in range(6):
            level = 0.5 * level + x[0]
            w.count += 1
            w.part.path.append(level)
        return level

    def append(w, x):
        for step in range(6):
            w.log.append(x[0] * step)

    with always_staged():
        check_replayed(simulate)
        check_eager(append, "Append to a list")


def test_an_iterator_in_python_compiles_and_a_generator_runs_eagerly():
    class Cycle:
        position = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.position = (self.position + 1) % 3
            return X[self.position]

    own, generator = Cycle(), (X[(i + 1) % 3] for i in range(CALLS))
    expected, f = [X[(i + 1) % 3] for i in range(CALLS)], compiled(lambda x: x * next(own))
    assert [f(1.0) for _ in range(CALLS)] == expected
    f = ad.jit(lambda x: x * next(generator))
    with pytest.warns(ad.EagerWarning, match="pass it in"):
        assert [f(1.0) for _ in range(CALLS)] == expected


def test_a_cache_that_is_filled_and_then_rewritten_compiles_at_the_second_call():
    cache = {}
    f = compiled(lambda x: cache.update(last=[x * 2]))
    f(X), f(X + 1)
    assert f.jitted.replays
    f(X + 2)
    assert_same(cache, {"last": [2 * (X + 2)]})
