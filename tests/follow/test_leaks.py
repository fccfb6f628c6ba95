"""When a transform ends, the user's objects hold what plain Python would have stored."""

import contextlib
import gc
import heapq
import math
import struct
import sys
import threading
import warnings
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, optimize, sparse

import autodiff as ad

Pair = namedtuple("Pair", "first second")
POINT = np.array([1.0, 2.0])
LAST = None


@dataclass(frozen=True, slots=True)
class Frozen:
    held: object = None


def in_attribute():
    box = SimpleNamespace()
    return lambda x: setattr(box, "held", x), lambda: box.held


def in_frozen_slot():
    box = Frozen()
    return lambda x: object.__setattr__(box, "held", x), lambda: box.held


def in_class():
    class Box:
        held = None

    def store(x):
        Box.held = x
        assert Box.held is x  # Python now caches the look-up

    return store, lambda: Box.held


def in_global():
    def store(x):
        global LAST
        LAST = x

    return store, lambda: LAST


def in_nonlocal():
    held = None

    def store(x):
        nonlocal held
        held = x

    return store, lambda: held


def in_default():
    def store(x, history=[]):  # noqa: B006
        history.append(x)

    return store, lambda: store.__defaults__[0][-1]


def in_long_list():
    history = [0.0] * 100
    return lambda x: history.insert(0, x), lambda: history[0]


def in_nested_containers():
    box = defaultdict(deque)

    def store(x):
        box["runs"].append(OrderedDict(step=Pair(1, (UserDict(x=x),))))

    return store, lambda: box["runs"][-1]["step"].second[0]["x"]


def in_namedtuple():
    box = {}
    return lambda x: box.update(pair=Pair(1, (x,))), lambda: box["pair"].second[0]


def in_heap():
    heap = []
    return lambda x: heapq.heappush(heap, (-len(heap), x)), lambda: heap[0][1]


def in_object_array():
    box = np.empty(2, object)

    def store(x):
        box[1] = Frozen(x)

    return store, lambda: box[1].held


def in_closure_and_partial():
    box = []
    return lambda x: box.append(partial(lambda y: [x, y], x)), lambda: box[-1]()[-len(box) % 2]


def in_thread_local():
    box = threading.local()
    return lambda x: setattr(box, "held", x), lambda: box.held


def in_linked_list():
    end = head = SimpleNamespace()
    for _ in range(1100):
        head = SimpleNamespace(next=head)
    box = [head]

    def store(x):
        link = box[0]
        while hasattr(link, "next"):
            link = link.next
        link.held = x

    return store, lambda: end.held


def in_generator():
    def keeper():
        held = None
        while True:
            sent = yield held
            held = held if sent is None else sent

    box = keeper()
    next(box)
    return box.send, lambda: next(box)


def in_code_without_source():
    space = {}
    exec("def store(x):\n    global held\n    held = x", space)
    return space["store"], lambda: space["held"]


def by_grad(f):
    ad.grad(f)(POINT)


def by_hessian(f):
    ad.hessian(f)(POINT)


def by_jvp(f):
    ad.jvp(f, (POINT,), (POINT,))


def by_vjp(f):
    return ad.vjp(f, POINT)


def by_jit(f):
    with warnings.catch_warnings(action="ignore", category=ad.EagerWarning):
        gradient = ad.jit(ad.grad(f))
        gradient(POINT), gradient(POINT), gradient(POINT)


def by_refusal(f):
    with pytest.raises(ad.AutodiffError) as caught:
        ad.grad(lambda p: struct.pack("d", f(p)))(POINT)
    return caught


def by_tape(f):
    with ad.GradientTape() as tape:
        x = tape.watch(POINT)
        y = ad.differentiable(f)(x)
    assert_allclose(tape.gradient(y, x).numpy(), [2, 2])
    return y.numpy()


def by_refusal_in_a_block(f):
    with pytest.raises(ad.AutodiffError), ad.GradientTape() as tape:
        float(ad.differentiable(f)(tape.watch(POINT)))
    with pytest.raises(ad.AutodiffError, match="no longer watched"), tape:
        pass
    return tape


PLACES = [value for name, value in list(globals().items()) if name.startswith("in_")]
CALLS = [value for name, value in list(globals().items()) if name.startswith("by_")]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("place", PLACES)
def test_a_stored_value_is_plain_afterwards(place, call, monkeypatch):
    if place not in (in_class, in_generator):
        monkeypatch.setattr(gc, "get_referrers", None)  # no search of the heap
    store, load = place()

    def loss(p):
        fitted = 2 * p
        store(fitted)
        return np.sum(fitted)

    alive = call(loss)  # noqa: F841 - a pullback or a traceback
    assert type(load()) is np.ndarray
    assert_allclose(load(), [2, 4])


class Model:
    def loss(self, p, a):
        self.values = [a * 2, math.sin(a), float(p[0]), p[0], p.astype("f4")[0], p[0] * 1j, p > 1]
        self.whole = np.zeros(4)
        self.whole[:2] = p
        self.part = self.whole[1:]
        self.same = self.whole
        self.total = np.sum(self.part) * a
        return self.total


def test_types_and_views_are_those_of_plain_python():
    model, plain = Model(), Model()
    plain.loss(POINT, 0.5)
    ad.grad(model.loss, (0, 1))(POINT, 0.5)
    assert list(map(type, model.values)) == list(map(type, plain.values))
    assert model.same is model.whole
    model.part[0] = 7
    assert model.whole[1] == 7


def test_an_ordinary_model_costs_no_search_of_the_heap(monkeypatch):
    model = Model()
    model.history = [{"loss": 0.0} for _ in range(2000)]

    def loss(p):
        def countdown(n):  # a cycle that is garbage afterwards
            return p if n == 0 else countdown(n - 1)

        model.history.append({"loss": model.loss(countdown(2), 0.5)})
        return optimize.brentq(lambda y: y**3 + y - model.total, 0, 9)

    ad.grad(loss)(POINT)
    monkeypatch.setattr(gc, "get_referrers", None)
    for transform in (ad.grad, ad.jacobian, ad.hessian):
        transform(loss)(POINT)
        assert type(model.history[-1]["loss"]) is np.float64


def test_a_class_defined_in_the_call_costs_no_search_of_the_heap(monkeypatch):
    def loss(p):
        class Local:
            weights = 2 * p

            def total(self):
                return np.sum(self.weights * p)

        return Local().total()

    monkeypatch.setattr(gc, "get_referrers", None)
    np.testing.assert_allclose(ad.grad(loss)(POINT), 4 * POINT)


def test_a_place_that_no_name_leads_to(monkeypatch):
    monkeypatch.setitem(sys.modules, "far_away", ModuleType("far_away"))

    def loss(p):
        sys.modules["far_away"].held = (p * 2,)
        return np.sum(p)

    ad.grad(loss)(POINT)
    assert type(sys.modules["far_away"].held[0]) is np.ndarray


@pytest.mark.parametrize("older", [0, 100])
def test_keys_are_plain_and_keep_their_order(older):
    cache, seen = dict.fromkeys(range(10, 10 + older), 0.0), set()

    def loss(a):
        cache[a], cache["last"], cache[a, 1] = 2 * a, 0.0, a
        seen.add(a)
        return 3 * a

    assert ad.grad(loss)(0.5) == 3
    assert list(cache.items())[older:] == [(0.5, 1.0), ("last", 0.0), ((0.5, 1), 0.5)]
    assert {type(x) for x in (list(cache)[-3], list(cache)[-1][0], cache[0.5], *seen)} == {float}


def test_stand_ins_become_what_they_stand_for():
    pandas = pytest.importorskip("pandas")
    box = SimpleNamespace()
    given = pandas.Series(POINT), np.ma.array(POINT, mask=[0, 1])

    def loss(p):
        box.held = [x * p for x in given]
        return np.sum(box.held[0])

    ad.grad(loss)(POINT)
    assert list(map(type, box.held)) == list(map(type, given))
    assert box.held[0].tolist() == [1, 4]


@pytest.mark.parametrize(
    "kind", [interpolate.LinearNDInterpolator, interpolate.NearestNDInterpolator]
)
def test_an_interpolator_becomes_scipys_own(kind):
    box, corners, heights = [], [[0, 0], [0, 1], [1, 0]], np.array([1.0, 2.0, 4.0])
    ad.grad(lambda p: box.append(kind(corners, p)) or np.sum(p))(heights)
    assert type(box[0]) is kind
    assert box[0](0.2, 0.3) == kind(corners, heights)(0.2, 0.3)


@pytest.mark.parametrize("walk", [iter, lambda p: p.flat, lambda p: map(abs, p)])
def test_a_stored_iterator_goes_on_with_plain_values(walk):
    kept = []

    def f(x):
        kept.append(walk(2 * x))
        return next(kept[0])

    assert ad.grad(f)(np.arange(1.0, 4.0)).tolist() == [2, 0, 0]
    assert [(type(x), x) for x in kept[0]] == [(np.float64, 4), (np.float64, 6)]


def test_caches_hold_plain_arrays():
    class Grid:
        @cached_property
        def points(self):
            return np.linspace(0, 1, 2)

        def loss(self, p):
            self.weights = lru_cache(maxsize=4)(lambda n: np.ones(n))
            return np.sum(p * self.points * self.weights(2))

    grid = Grid()
    ad.grad(grid.loss)(POINT)
    assert type(grid.points) is type(grid.weights(2)) is np.ndarray


def test_objects_in_aux_and_in_an_exception():
    def loss(p):
        line = interpolate.CubicSpline([0, 1], p)
        boxes = np.array([p[0], p[1]], object)
        return np.sum(p), (Frozen(p * 2), line, sparse.diags_array(p), boxes)

    _, (frozen, line, matrix, boxes) = ad.grad(loss, has_aux=True)(POINT)
    assert {type(x) for x in (frozen.held, line(0.5), matrix.toarray())} == {np.ndarray}
    assert type(boxes[0]) is np.float64

    def fails(p):
        raise ValueError(p[0])

    with pytest.raises(ValueError, match=r"1\.0") as caught:
        ad.grad(fails)(POINT)
    assert type(caught.value.args[0]) is np.float64


def test_a_value_computed_on_another_thread():
    box = []

    def loss(p):
        with ThreadPoolExecutor(1) as pool:
            box.extend(pool.map(lambda k: (k * p)[::-1], [1.0, 2.0]))
        return np.sum(box[1])

    assert_allclose(ad.grad(loss)(POINT), [2, 2])
    assert set(map(type, box)) == {np.ndarray}


def test_the_users_own_tensors_stay():
    model = Model()
    model.own = [ad.Tensor(POINT), ad.Variable(POINT)]
    ad.grad(model.loss)(POINT, 0.5)
    assert list(map(type, model.own)) == [ad.Tensor, ad.Variable]


@pytest.mark.parametrize("persistent", [False, True])
def test_stored_values_stay_watched_while_a_tape_may_be_asked(persistent):
    model = Model()
    with ad.GradientTape(persistent) as tape:
        x = tape.watch(POINT)
        ad.differentiable(model.loss)(x, 0.5)
        y = 3 * model.total
    assert_allclose(tape.gradient([y, model.part], x).numpy(), [0, 2.5])
    del tape
    assert (type(model.total), type(model.part), type(y)) == (np.float64, np.ndarray, ad.Tensor)


def test_an_inner_transform_leaves_what_the_outer_one_watches():
    model = Model()

    def outer(a):
        ad.grad(model.loss)(POINT, a)
        return model.total

    assert ad.grad(outer)(0.5) == 2.0


def test_editing_a_stored_array_does_not_change_a_pullback():
    box = SimpleNamespace()

    def f(p):
        box.held = np.exp(p)
        return box.held * p

    _, pullback = ad.vjp(f, POINT)
    box.held[:] = 0
    assert_allclose(pullback(np.ones(2))[0], np.exp(POINT) * (1 + POINT))


def test_a_pullback_can_run_the_users_code_again():
    box = SimpleNamespace()

    def f(p):
        box.weight = 2 * p
        return ad.recompute_grad(lambda h: h * box.weight)(p)

    _, pullback = ad.vjp(f, POINT)
    assert_allclose(pullback(np.ones(2))[0], 4 * POINT)
    del pullback, _
    assert type(box.weight) is np.ndarray


def test_a_statsmodels_model_works_after_a_refusal():
    sarimax = pytest.importorskip("statsmodels.tsa.statespace.sarimax")
    data, p = np.random.default_rng(0).normal(size=50), np.array([0.3, 0.8])
    model, untouched = (sarimax.SARIMAX(data, order=(1, 0, 0)) for _ in range(2))
    with contextlib.suppress(ad.AutodiffError):
        ad.grad(model.loglike)(p)
    assert model.loglike(p) == untouched.loglike(p)
