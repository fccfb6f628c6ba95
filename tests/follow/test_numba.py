"""Functions that Numba compiles are followed through their source, and checked against Numba."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import autodiff as ad
from tests.compiler.tools import compiled
from tests.follow.tools import POINT, check, check_compiled

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.slow  # Numba takes about a second to compile a function
SCALE = 2.0


@numba.njit
def damped(x, weight=0.5):
    return weight * math.tanh(x)


@numba.jit
def smooth(x, weight):
    out = np.zeros(len(x))
    for t in numba.prange(1, len(x)):
        out[t] = damped(out[t - 1], weight=weight) + x[t]
    return out


@numba.njit
def fill(out, x):
    for i in range(len(out)):
        out[i] = x[0] ** i


@numba.njit
def above(values, level):
    count = 0
    for value in values:
        count += value > level
    return count


@numba.vectorize
def huber(r, width):
    return r * r / 2 if abs(r) < width else width * (abs(r) - width / 2)


@numba.guvectorize("(n),()->(n),()")
def scan(x, rate, out, total):
    level = 0.0
    for i in range(len(x)):
        level = rate * level + x[i]
        out[i] = level
    total[0] = level


def nested(x):
    return np.sum(smooth(np.arange(4.0), x[0]) ** 2)


def written_in_place(x):
    out = np.empty(3)
    fill(out, x)
    return out @ x[:3]


def broadcast(x):
    return np.sum(huber(np.outer(x, [0.1, 9.0]), x[0] ** 2 + 1)) + huber(x[1], 50)


def generalised(x):
    out, total = np.empty((2, len(x))), np.empty(2)
    scan(x, x[:2], out, total)
    return np.sum(out**2) + total @ x[:2]


def with_signatures(x):
    return np.sum(signed()[0](np.stack([x, x**2]), x[0]) ** 2) + np.sum(signed()[1](x))


def signed(made=[]):  # noqa: B006
    def dot(x, rate, out):
        out[0] = np.sum(x * x) * rate[0]

    if not made:
        made.append(numba.guvectorize(["void(f8[:], f8[:], f8[:])"], "(n),()->()")(dot))
        made.append(numba.vectorize(["f8(f8)"])(lambda x: math.sin(x)))
    return made


@pytest.mark.parametrize("function", [nested, written_in_place, broadcast, generalised])
def test_gradients_are_right_and_compile(function):
    check(function)
    check_compiled(function)


def test_ufuncs_with_signatures():
    ad.grad(with_signatures)(POINT)  # the first call applies the decorators
    check(with_signatures)


def test_a_function_of_unwatched_data_runs_natively_and_is_never_stale():
    data = np.arange(100_000.0)
    slope = compiled(ad.grad(lambda x: x * above(data, 9.5)))
    assert slope(1.0) == 99_990
    data[:3] = 10
    assert slope(1.0) == 99_993


def test_a_closure_over_a_watched_value():
    check(lambda x: numba.njit(fastmath=True)(lambda t: x[0] * math.exp(t * x[1]))(0.5))


def test_a_right_hand_side():
    rate = numba.njit(lambda t, y, k: -k * y)
    end = lambda k: solve_ivp(rate, (0, 1), [1.0], args=(k,), rtol=1e-9, atol=1e-12).y[0, -1]
    assert_allclose(ad.grad(end)(0.5), -math.exp(-0.5), 1e-6)


def test_a_global_that_numba_froze_is_refused(monkeypatch):
    scaled = numba.njit(lambda x: SCALE * x)
    assert ad.grad(scaled)(1.0) == 2
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    with pytest.raises(ad.AutodiffError, match="other numbers as Python"):
        ad.grad(scaled)(1.0)


@pytest.mark.parametrize("is_global", [True, False])
def test_an_array_that_numba_froze_is_refused_under_jit(monkeypatch, is_global):
    weights = np.array([2.0, 5.0])
    monkeypatch.setitem(globals(), "SCALE", weights)
    scaled = numba.njit((lambda x: SCALE[0] * x) if is_global else (lambda x: weights[0] * x))
    slope = compiled(ad.grad(scaled))
    assert slope(1.0) == slope(2.0) == 2
    weights[0] = 3
    with pytest.raises(ad.AutodiffError, match="other numbers as Python"):
        slope(1.0)


def test_rounding_that_chaos_amplifies_is_no_disagreement():
    @numba.njit(fastmath=True)
    def orbit(rate):
        x = 0.3
        for _ in range(200):
            x = rate * x - rate * x * x / 3 * 3
        return x

    assert ad.grad(orbit)(3.9) == ad.grad(orbit.py_func)(3.9)


def test_draws_have_to_be_seeded_inside_and_leave_numpys_generator_alone():
    @numba.njit
    def noisy(x, seed):
        if seed:
            np.random.seed(seed)
        return x * np.random.rand()

    before = np.random.get_state()[1].copy()
    assert ad.grad(noisy)(1.0, 7) == np.random.RandomState(7).rand()
    assert (np.random.get_state()[1] == before).all()
    with pytest.raises(ad.AutodiffError, match="what is drawn"):
        ad.grad(noisy)(1.0, 0)


def test_source_that_only_numba_can_run_is_refused():
    with pytest.raises(ad.AutodiffError, match="as Python it raises ZeroDivisionError"):
        ad.grad(numba.njit(error_model="numpy")(lambda x, n: min(x, 1.0 / n)))(1.0, 0)


def test_numbas_types_serve_as_dtypes():
    @numba.njit
    def typed(x):
        out = np.zeros(3, numba.float64)
        out[np.arange(2).astype(numba.int32)] = x[:2] * numba.float64(2)
        return np.sum(out**2)

    check(typed)
