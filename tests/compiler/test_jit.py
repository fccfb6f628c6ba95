"""Kinds of argument and result, and `jit` among the other transforms."""

import collections
import dataclasses
import math
import pickle
import types

import numpy as np
import pytest
import scipy.integrate

import autodiff as ad
from tests.compiler.tools import assert_same, compiled

X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Parameters:
    weights: np.ndarray
    rate: float
    shift: float
    power: int


def agree(function, *calls):
    jitted = compiled(function)
    for args in calls:
        assert_same(jitted(*args), function(*args))
    return len(jitted.jitted.replays)


def test_numbers_keep_their_types():
    numbers = 2.0, 3.0, np.float64(2), np.float32(2), 2, True, np.True_, 2j, np.array(2.0), 2**40
    agree(lambda a: (X.astype(np.float32) * a, a * 2), *[(a,) for a in numbers[:5]])
    agree(lambda a: (X.astype(np.float32) * a, a * 2), *[(a,) for a in numbers[5:]])


def test_floats_and_changing_integers_are_inputs():
    assert agree(lambda x, a, i: x[i % 3] * a**i, *[(X, 0.1 * i, i) for i in range(30)]) == 2


def test_integers_as_sizes_axes_and_keys():
    f = lambda n: (np.ones(n), np.eye(2).sum(axis=n % 2), {1: X, 2: -X, 3: X * 2}[n], [X] * n)
    agree(f, (1,), (2,), (3,), (2,))


def test_integers_do_not_wrap_around():
    agree(lambda n: X * (n**4 * n + 1), (2,), (3,), (100_000,), (4,))


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_product_of_integers_may_outgrow_64_bits():
    cube = ad.jit(lambda n: n * n * n)
    assert [cube(n) for n in (2, 3, 2**30, -4)] == [8, 27, 2**90, -64]


@pytest.mark.parametrize("big", [2**63, 10**19, 10**23, -(10**19)])
def test_constant_integers_beyond_64_bits(big):
    f = lambda x, a, i: (x * big / big, stored(x, big) / big, big / a / big, i < big)
    agree(f, (X, 2.0, np.arange(3)))
    agree(ad.grad(lambda x: np.sum(np.sin(x * big / big))), (X,))


def test_the_ends_of_64_bits():
    f = lambda i, u, x: (i == u, i < u, x.astype(np.uint64), u & (2**64 - 1))
    agree(f, (np.array([2**60]), np.array([2**60 + 1], np.uint64), np.array([1e19, 3.5])))


def test_signs_of_zero():
    agree(lambda x: np.arctan2(x + 0.0, -1), (-np.zeros(3),))
    agree(lambda x: np.angle(np.where(x > 0, complex(-1, 0.0), complex(-1, -0.0))), (X,))


def stored(array, value):
    array = array.copy()
    array[0] = value
    return array


def test_a_store_converts_as_numpy_does():
    agree(stored, (np.zeros(2, bool), np.complex128(1j)))
    for good, bad, error in [(2, 300, OverflowError), (2.5, np.nan, ValueError)]:
        f, small = compiled(stored), np.zeros(2, np.int8)
        assert [f(small, value)[0] for value in (good - 1, good)] == [1, 2]
        with pytest.raises(error):
            f(small, bad)


def test_strings_none_slices_and_functions():
    f = lambda name, part, apply: apply({"a": X, "b": -X}[name][part])
    agree(f, ("a", None, np.sin), ("b", None, np.sin), ("b", np.s_[1:], np.sin), ("b", 0, abs))


def test_keywords():
    f = lambda x, a=1.0, **more: (x * a, list(more), more)
    jitted = compiled(f)
    for kwargs in ({}, {"a": 2.0}, {"b": X, "c": 1.0}, {"c": 2.0, "b": X}, {"a": 3.0}):
        assert_same(jitted(X, **kwargs), f(X, **kwargs))


def test_nests():
    f = lambda p: {"z": Pair(p["w"].first * p["b"][0], None), "a": [p["w"].second, "text", 3]}
    calls = [({"w": Pair(X * i, 1.0 * i), "b": [X + i]},) for i in range(3)]
    assert agree(f, *calls) == 1
    assert list(compiled(f)(*calls[0])) == ["z", "a"]


def test_a_new_dataclass_for_each_call():
    f = ad.grad(lambda x, p: np.sum(p.weights * x**p.power * p.rate + np.sin(x + p.shift)))
    assert agree(f, *[(X, Parameters(X + i, 0.1 * i, -1.0 * i, i + 1)) for i in range(20)]) == 2


def test_attributes_that_keep_changing_become_inputs():
    state = types.SimpleNamespace(t=0.0, steps=1)
    f = ad.grad(lambda x: np.sum(np.sin(x * state.t)) / (1 - 0.9**state.steps) * (state.t < 1))
    jitted = compiled(f)
    for state.steps, state.t in enumerate(np.linspace(0, 2, 20), 1):
        assert_same(jitted(X), f(X))


TIME = 0.0


def test_globals_and_cells_that_keep_changing_become_inputs():
    def loss(x):
        decay = scipy.integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), x).y[:, -1]
        factors = [math.cos(TIME), 2 * TIME, -TIME, TIME.real, max(TIME, 0.5), float(TIME)]
        return (
            np.sum(np.array([rate, TIME, 0.0]) * x**2 + decay) * sum(factors) * (rate == TIME + 1)
        )

    global TIME
    jitted = compiled(ad.grad(loss))
    for TIME in np.linspace(0, 1, 12).tolist():
        rate = np.float64(TIME) + 1
        assert_same(jitted(X), ad.grad(loss)(X))
        assert (type(TIME), type(rate)) == (float, np.float64)


def unaligned(x):
    memory = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype)
    memory[:] = x
    return memory


@pytest.mark.parametrize(
    "convert",
    [
        unaligned,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(">i4"),
        lambda x: x.astype(np.longdouble),
        lambda x: x.astype(np.float16),
        lambda x: x.reshape(8, 8).T,
        lambda x: x[::-3],
        lambda x: x[:0],
        lambda x: np.broadcast_to(x, (2, 64)),
    ],
)
def test_unusual_arrays(convert):
    x = np.arange(64.0) / 8
    f = lambda x: (x * 2 + x[::-1], x.sum(), x[x > 3], x.copy())
    agree(f, (x,), (convert(x),), (convert(x + 1 / 64),))


class Model:
    def __init__(self, weights):
        self.weights = weights

    def loss(self, x):
        return np.sum(np.sin(self.weights * x))

    @ad.jit
    def predict(self, x):
        return self.weights * x


def test_methods():
    for model in (Model(X), Model(X * 2), Model(X * 3)):
        assert_same(model.predict(X), model.weights * X)
        agree(ad.grad(model.loss), (X,))
    assert len(Model.predict.replays) == 1


def wave(x):
    return np.sin(x * x[0]) * x[::-1]


def energy(x):
    return np.sum(wave(x) ** 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda jit: jit(ad.hessian(energy)),
        lambda jit: jit(ad.jacobian(wave)),
        lambda jit: jit(lambda x: ad.jvp(wave, (x,), (x + 1,))),
        lambda jit: jit(lambda x: ad.vjp(wave, x)[1](x + 1)),
        lambda jit: jit(lambda x: ad.hvp(energy)(x, x + 1)),
        lambda jit: jit(ad.grad(ad.recompute_grad(energy))),
        lambda jit: ad.grad(jit(energy)),
        lambda jit: ad.hessian(jit(energy)),
        lambda jit: ad.jacobian(jit(ad.grad(energy))),
        lambda jit: ad.grad(lambda x: jit(lambda: energy(x))()),
        lambda jit: jit(ad.grad(jit(energy))),
    ],
)
@pytest.mark.filterwarnings("error")
def test_among_transforms(make):
    jitted, plain = make(ad.jit), make(lambda f: f)
    for x in (X, X + 0.25):
        assert_same(jitted(x), plain(x))


def test_a_tape_sees_the_variables_of_a_function_that_is_already_compiled():
    weight = ad.Variable(3.0)
    f = ad.jit(lambda x: np.sum(weight * x))
    assert f(X) == 4.5
    with ad.GradientTape() as tape:
        y = f(X)
    assert tape.gradient(y, weight).numpy() == 1.5


@ad.jit
def decorated(x):
    return x * 2


def test_pickling():
    for f in (ad.grad(energy), ad.jit(ad.value_and_grad(energy)), decorated, Model(X).predict):
        expected = f(X)
        assert_same(pickle.loads(pickle.dumps(f))(X), expected)
