"""The fast paths through both passes give what the general path gives."""

import functools
import gc
import operator
import tracemalloc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import autodiff as ad
import gradients
from autodiff.tape import fast_paths
from autodiff.tape.context import FAST_PATHS, Monitor
from autodiff.tape.fast_paths import large

RNG = np.random.default_rng(0)
PICKS = RNG.integers(-40, 40, 3000)


def narrow_parts(x):
    return np.sum(x[:, :2] ** 2) + np.sum(x[:, 1:] * x[:, 2:]) + np.sum(np.sin(x[:, 1:]))


def filling(x):
    y = x * 1.0
    for i, (a, b, _) in enumerate(y[:5], 1):  # each step sees the write of the one before
        y[i, :2] = a * b, y[i - 1, 2] - y[i, 0]
    return np.sum(y * y)


FUNCTIONS = {
    "operators": lambda x: np.sum((2 - x[0]) * x[1] / (1.5 + x[-1] ** 2) - np.ones(3) * -x[2]),
    "entries": lambda x: sum(a * b - c for a, b, c in x[:4]),
    "views": lambda x: np.sum(x.T[1] * x.reshape(3, -1)[2]) + np.sum(x[1:, ::2] * x[:-1, :2]),
    "ufuncs": lambda x: np.sum(np.tanh(x) * np.maximum(x, 0.5) + np.logaddexp(0.0, x)),
    "products": lambda x: (x @ x[0]) @ x[:, 1] + np.sum(x.T @ x @ np.eye(3)),
    "ties": lambda x: np.sum(np.maximum(np.floor(4 * x) + x - ad.stop_gradient(x), 2)),
    "a safe where": lambda x: np.sum(np.where(x > 0.5, np.sqrt(x - 0.5), x)),
    "extremes": lambda x: np.max(x) * np.min(x[:, 0]) + np.sum(np.max(x, 1)),
    "broadcasts": lambda x: np.sum((x * x[:, :1] - x[0]) ** 2) + np.mean(x.sum(1) ** 2),
    "rows": lambda x: np.sum(x[:40][PICKS] ** 3),
    "narrow parts": narrow_parts,
    "indices": lambda x: x[1, 2] * x[..., 0][3] + np.sum(x[None, 2:5, ::-1] ** 2) + x[()][0, -1],
    "filling": filling,
    "shared": lambda x: np.sum((y := np.sin(x) - x[:, :1]) * y - (y - x) / np.exp(-y) + (y + y)),
    "temporaries": lambda x: np.sum(np.exp(-(x * 2 - x[0])) / (np.sqrt(x + 1) + 3 * x[:, :1])),
    "named": lambda x: np.sum((y := x + 1) * 2 + np.exp(y[1] - y) + (y + 0)[::-1] + y),
    "widened": lambda x: np.sum((x[:, :1] + 1) + x) + np.sum((x + 1) * np.float64(2) - True),
    "lists": lambda x: np.sum(
        np.array([x[0, 0] * 2, -x[1, 1], x[2, 0]]) * np.array([x[0] * x[1], x[2], np.ones(3)]) ** 2
    ),
    "norms": lambda x: np.sum(np.linalg.norm(x - x[3], axis=1)),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("rows", "huge"), [(40, False), (5000, False), (6000, True)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_fast_path_agrees_with_the_general_path(name, rows, huge, dtype, monkeypatch):
    if huge:
        monkeypatch.setattr(fast_paths.backward, "HUGE", 0)
    f, x = FUNCTIONS[name], np.random.default_rng(1).random((rows, 3)).astype(dtype)
    value, gradient = ad.value_and_grad(f)(x)
    with Monitor():  # no fast path serves while something looks on
        expected_value, expected = ad.value_and_grad(f)(x)
    assert value == expected_value == f(x)
    assert gradient.dtype == dtype and np.isfinite(gradient).all()
    tolerance = 1000 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("width", range(1, 17))
def test_sums_of_short_rows_have_numpys_bits(width, dtype):
    x = (RNG.normal(size=(3, 3000, width)) * 10.0 ** RNG.integers(-6, 6, width)).astype(dtype)
    x[0, 0] = -0.0
    for keepdims in (False, True):
        total, _ = ad.vjp(lambda x, keepdims=keepdims: np.sum(x, -1, keepdims=keepdims), x)
        expected = np.sum(x, -1, keepdims=keepdims)
        assert total.shape == expected.shape and total.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(40, 3), (40, 2, 2), (40, 20), (40, 0)])
def test_a_repeated_row_gets_each_of_its_cotangents(shape):
    x, weights = RNG.normal(size=shape), RNG.normal(size=(len(PICKS), *shape[1:]))
    rows, pullback = ad.vjp(lambda x: x[PICKS], x)
    expected = np.zeros(shape)
    np.add.at(expected, PICKS, weights)
    assert np.array_equal(rows, x[PICKS]) and np.array_equal(pullback(weights)[0], expected)


def test_rows_that_are_added_may_overlap_their_target():
    def f(x):
        a = x * 1.0
        np.add.at(a, np.arange(1200)[::-1].copy(), a[:, ::-1])
        return np.sum(a * a)

    x = RNG.random((1200, 2))
    value, gradient = ad.value_and_grad(f)(x)
    assert value == f(x)
    np.testing.assert_allclose(gradient, 4 * (x + x[::-1, ::-1]))


def test_a_sum_of_short_rows_is_in_native_byte_order():
    x = np.ones((2000, 2), ">f8")
    assert ad.vjp(lambda x: x.sum(1), x)[0].dtype == x.sum(1).dtype


def test_an_intermediate_that_is_written_after_its_last_use_keeps_its_gradient():
    with ad.GradientTape() as tape:
        y = 2 * tape.watch(np.array([1.0, 2.0]))
        loss = np.sum(y * y)
        y[0] = 0.0
    assert np.array_equal(tape.gradient(loss, y).numpy(), [4, 8])


def test_a_python_float_that_is_saved_can_be_reshaped_and_summed():
    assert ad.grad(lambda x: np.reshape(x, (1,))[0] + np.sum(x) + x * x)(2.0) == 6


def test_a_large_cotangent_of_a_square_stays_within_float16():
    gradient = ad.grad(lambda x: np.sum((x**2).astype(float) * 40000))(np.float16([1 / 64]))
    assert gradient[0] == 1250


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("size", [5, 5000])
def test_where_is_safe_against_a_factor_that_overflows_the_dtype(size):
    gradient = ad.grad(lambda x: np.sum(np.where(x > 0, x * 1e300, x)))(-np.ones(size, "f"))
    assert np.all(gradient == 1)


def test_a_ufunc_made_in_followed_code_is_let_go():
    held = np.ones(1)
    reference = weakref.ref(held)
    ad.grad(lambda x, held: x * np.frompyfunc(lambda n: n + held[0], 1, 1)(1.0))(1.0, held)
    del held
    gc.collect()
    assert reference() is None


def test_a_mask_keeps_an_infinite_cotangent_out():
    x = RNG.normal(size=2000)
    _, pullback = ad.vjp(lambda x: np.maximum(x, 0), x)
    assert np.array_equal(pullback(np.full(2000, np.inf))[0], np.where(x > 0, np.inf, 0))


@pytest.mark.parametrize(
    ("name", "f"),
    [("sin", np.sin), ("multiply", lambda x: x * 3.0), ("getitem", lambda x: x[0] + x[1:])],
)
def test_a_wrapper_of_a_built_in_rule_is_called(name, f):
    registry, calls = gradients.default_registry.copy(), []
    built_in = registry.lookup(name)

    @registry.register(name, override=True)
    @functools.wraps(built_in)
    def counted(op, grad):
        calls.append(op.op_name)
        return built_in(op, grad)

    with ad.GradientTape(registry=registry) as tape:
        x = tape.watch(np.array([1.0, 2.0]))
        y = ad.differentiable(f)(x)
    assert np.array_equal(tape.gradient(y, x).numpy(), ad.grad(lambda x: f(x).sum())(x.numpy()))
    assert set(calls) == {name}


def test_a_gradient_is_never_an_array_that_someone_else_holds():
    held = np.ones(5000)

    @ad.custom_gradient
    def total(x):
        return np.sum(x), lambda grad: held

    gradient = ad.grad(lambda x: x[0] + np.sum(x) + total(x))(np.zeros(5000))
    assert gradient[0] == 3 and gradient[1] == 2 and np.all(held == 1)
    assert not np.shares_memory(ad.grad(total)(np.zeros(5000)), held)


def test_a_python_float_serves_as_a_cotangent():
    _, pullback = ad.vjp(np.sum, np.ones(2))
    assert np.array_equal(pullback(2.0)[0], [2, 2])


def test_numpys_buffer_size_is_left_as_it_was():
    before = np.getbufsize()
    ad.grad(lambda x: np.sum(x * x))(np.ones(5000))
    assert np.getbufsize() == before


def test_a_cast_to_bool_sees_the_imaginary_part():
    assert ad.grad(lambda z: np.sum(z.astype(bool) * z.imag))(np.array([1j]))[0] == 1j


def test_the_garbage_collector_is_left_as_it_was_and_still_runs():
    class Cycle:
        def __init__(self):
            self.me = self

    def littering(x):
        for _ in range(20_000):
            Cycle()
        return x * sum(type(item) is Cycle for item in gc.get_objects(0))

    before = gc.get_threshold()
    assert ad.grad(littering)(1.0) < 3000
    with pytest.raises(ZeroDivisionError):
        ad.grad(lambda x: x * (1 / 0))(1.0)
    assert gc.get_threshold() == before


def test_an_operand_that_anything_holds_is_not_overwritten():
    x = RNG.random(9000)

    def function(x):
        named, listed, viewed = x + 1, [x + 2], (x + 3)[::-1]
        holder = SimpleNamespace(value=x + 4)
        results = [named + 1, -listed[0], np.exp(viewed.base), holder.value * 2, sum(listed, 1)]
        results += [functools.reduce(operator.add, [x + 5, named]), *map(np.sqrt, listed)]
        return results, [named, *listed, viewed, holder.value]

    found, _ = ad.vjp(function, x)
    np.testing.assert_equal(found, function(x))


@pytest.mark.skipif(not FAST_PATHS or not large.TEMPORARY, reason="no temporary can be told")
def test_a_chain_of_temporaries_takes_one_array():
    def function(x):
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        y = np.exp((3 - 2 * (x + 1)) / 4)
        peaks.append(tracemalloc.get_traced_memory()[1] - before)
        return np.sum(y)

    x, peaks = RNG.random(100_000), []
    tracemalloc.start()
    try:
        gradient = ad.grad(function)(x)
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(gradient, -0.5 * np.exp(0.25 - x / 2))
    assert peaks[0] < 1.5 * x.nbytes


def test_a_large_temporary_beside_a_watched_complex_number():
    x = RNG.random(9000)
    gradient = ad.grad(lambda w: np.sum(np.abs(x * w + 1j * w)))(0.5)
    np.testing.assert_allclose(gradient, np.sum(np.abs(x + 1j)))


def test_narrow_results_have_the_native_byte_order():
    x = np.ones((5000, 3), np.dtype(float).newbyteorder())
    difference, _ = ad.vjp(lambda x: x[:, :2] - x[:, 1:], x)
    assert difference.dtype.isnative


@pytest.mark.parametrize("order", "CF")
def test_narrow_arrays_have_numpys_layout(order):
    def function(x):
        return x * x[:, :1], x[:, :2] + x[:, 1:], x - x[0], (x + 1) / x[:, 2:], x[::-1] * x[:, :1]

    x = np.array(RNG.random((5000, 3)), order=order)
    for found, expected in zip(
        ad.vjp(lambda x: [y.ravel("K") for y in function(x)], x)[0], function(x)
    ):
        assert found.tobytes() == expected.ravel("K").tobytes()


@pytest.mark.parametrize("function", [np.linalg.inv, lambda a: np.linalg.solve(a, a[0])])
@pytest.mark.parametrize("a", [np.ones((2, 2)), np.ones((2, 3))])
def test_a_small_system_raises_numpys_error(function, a):
    with pytest.raises(np.linalg.LinAlgError):
        ad.vjp(function, a)
