"""Shape functions and array methods keep NumPy's views, errors and scalars, or refuse."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad

MATRIX = np.arange(1.0, 10.0).reshape(3, 3)

VIEWS_AND_COPIES = {
    "atleast_3d": np.atleast_3d,
    "einsum diagonal": lambda x: np.einsum("ii->i", x),
    "einsum transpose": lambda x: np.einsum("ij->ji", x),
    "flat slice": lambda x: x.flat[::2],
    "flip": np.flip,
    "meshgrid": lambda x: np.meshgrid(x[0])[0],
    "pad by nothing": lambda x: np.pad(x, 0, "edge"),
    "ravel of a transpose": lambda x: x.T.ravel(),
    "repeat once": lambda x: np.repeat(x, 1, 0),
    "resize": lambda x: np.resize(x, 9),
    "roll by nothing": lambda x: np.roll(x, 3, 0),
    "rot90": np.rot90,
    "split": lambda x: np.split(x, 3, 1)[1],
    "take one row": lambda x: np.take(x, 1, 0),
    "tile once": lambda x: np.tile(x, 1),
    "view": lambda x: x.view(),
}


@pytest.mark.parametrize("make", VIEWS_AND_COPIES.values(), ids=VIEWS_AND_COPIES)
def test_a_write_reaches_the_source_exactly_when_it_does_in_numpy(make):
    def scaled(x):
        y = x.copy()
        make(y)[...] *= 3
        return np.sum(y)

    factors = np.ones((3, 3))
    make(factors)[...] *= 3
    value, gradient = ad.value_and_grad(scaled)(MATRIX)
    assert value == scaled(MATRIX)
    assert_array_equal(gradient, factors)


MISTAKES = {
    "choose": lambda x: np.choose([0, 5, 1], x),
    "concatenate": lambda x: np.concatenate([x, x[0]]),
    "convolve": lambda x: np.convolve(x[0], []),
    "copyto": lambda x: np.copyto(np.zeros((3, 3), int), x),
    "einsum lengths": lambda x: np.einsum("ij,j", x, x[0, :2]),
    "einsum output": lambda x: np.einsum("ij->k", x),
    "fft length": lambda x: np.fft.fft(x, 0),
    "fft norm": lambda x: np.fft.fft(x, norm="unit"),
    "flat": lambda x: x.flat[9],
    "len": lambda x: len(x[0, 0]),
    "pad": lambda x: np.pad(x, -1),
    "repeat": lambda x: np.repeat(x, -1),
    "round": round,
    "shape": lambda x: setattr(x.T, "shape", 9),
    "split": lambda x: np.split(x, 2),
    "take": lambda x: np.take(x, np.array([1.0])),
    "windows": lambda x: sliding_window_view(x, (2, 2)).fill(0),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_raises_what_numpy_raises(mistake):
    with pytest.raises((ValueError, TypeError, IndexError, AttributeError)) as plain:
        mistake(MATRIX.copy())
    with pytest.raises(plain.type):
        ad.grad(mistake)(MATRIX.copy())


LEAKS = {
    "ctypes": lambda x: x.ctypes.data,
    "data": lambda x: x.data,
    "hex": lambda x: x[0, 0].hex(),
    "named fields": lambda x: np.array([(x[0, 0],)], [("a", float)]),
    "nditer with external_loop": lambda x: np.nditer(x, ["external_loop"]),
    "tobytes": lambda x: np.frombuffer(x.tobytes()).sum(),
    "viewed as int64": lambda x: x.view(np.int64),
    "whole number of entries": lambda x: as_strided(x, (2,), (4,)),
    "beyond": lambda x: as_strided(x, (10,), (8,)),
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("words", LEAKS)
def test_what_would_lose_the_gradient_is_refused_by_name(words):
    with pytest.raises(ad.AutodiffError, match=f"(?s){words}.*test_shapes_and_methods.py"):
        ad.grad(LEAKS[words])(MATRIX)


def test_the_memory_of_a_constant_is_open():
    def scaled(x):
        constant = np.ones(2)
        constant.view(np.int64)[0] = 0
        return x * (np.sum(constant) + len(constant.tobytes()) + constant.data.nbytes)

    assert ad.grad(scaled)(1.0) == 33


def test_rounding_a_scalar_is_flat():
    def rounded(x):
        return x * (round(x) + round(x, 1) + math.floor(x) + math.trunc(-x) + x.is_integer())

    assert ad.grad(rounded)(np.float64(2.75)) == 3 + 2.8 + 2 - 2


def test_reshaping_an_argument_in_place_leaves_its_gradient_its_shape():
    def first_row(x):
        x.shape = (2, 2)
        return np.sum(x[0] ** 2)

    assert_array_equal(ad.grad(first_row)(np.arange(4.0)), [0, 2, 0, 0])


def test_ragged_rows_keep_their_gradients():
    def total(x):
        rows = np.array([x[0], x[1, :2]], dtype=object)
        return np.sum(rows[0]) + 2 * np.sum(rows[1])

    assert_array_equal(ad.grad(total)(MATRIX), [[1, 1, 1], [2, 2, 0], [0, 0, 0]])


def test_the_triangle_that_is_dropped_spreads_no_nan():
    with np.errstate(all="ignore"):
        gradient = ad.grad(lambda x: np.sum(np.tril(np.log(x))))(np.tril(MATRIX))
    assert_allclose(gradient, np.tril(1 / MATRIX))


def test_convolution_needs_memory_in_proportion_to_its_inputs():
    signal = np.ones(3000)
    gradient = ad.grad(lambda a, v: np.sum(np.convolve(a, v)), (0, 1))
    gradient(signal[:2], signal[:2])
    tracemalloc.start()
    try:
        by_signal, _ = gradient(signal, signal)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(by_signal, 3000 * signal)
    assert peak < 50 * signal.nbytes


def test_einsum_contracts_in_the_cheap_order():
    with ad.GradientTape() as tape:
        a = tape.watch(np.ones((30, 30)))
        np.einsum("ij,jk,kl,l->i", a, a, a, a[0])
    products = [op.outputs[0].shape for op in tape.operations if op.op_name == "matmul"]
    assert products == [(30,)] * 3


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=5), st.data())
def test_einsum_equals_numpy_and_is_linear_in_each_operand(inputs, data):
    lengths = {label: data.draw(st.integers(0, 3)) for label in "abcD"}
    kept = data.draw(st.permutations(sorted(set("".join(inputs)))))[: data.draw(st.integers(0, 4))]
    subscripts = ",".join(inputs) + data.draw(st.sampled_from(["", "->" + "".join(kept)]))
    rng, arrays = np.random.default_rng(0), []
    for labels in inputs:
        own = lengths | {data.draw(st.sampled_from("abcDxyz")): 1}  # an axis that broadcasts
        arrays.append(rng.integers(-3, 4, [own[label] for label in labels]).astype(float))

    expected = np.einsum(subscripts, *arrays)
    value, pullback = ad.vjp(lambda *arrays: np.einsum(subscripts, *arrays), *arrays)
    assert_array_equal(value, expected, strict=True)
    weights = rng.integers(-3, 4, expected.shape).astype(float)
    for i, gradient in enumerate(pullback(weights)):
        probe = rng.integers(-3, 4, gradient.shape).astype(float)
        moved = np.einsum(subscripts, *arrays[:i], probe, *arrays[i + 1 :])
        assert np.sum(gradient * probe) == np.sum(weights * moved)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_stack_keeps_the_layout_of_its_parts(axis):
    def in_memory_order(x):
        return np.stack([x.T, 2 * x.T], axis).ravel("K")

    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(ad.vjp(in_memory_order, x)[0], in_memory_order(x))


@pytest.mark.parametrize(
    "write",
    [
        lambda a: a.fill(2),
        lambda a: np.put(a, [1, 2], [3, 4]),
        lambda a: np.copyto(a, 5.0, where=np.eye(2, dtype=bool)),
        lambda a: np.fill_diagonal(a, 0),
        lambda a: np.multiply(a, 3, out=a),
    ],
)
def test_functions_write_into_a_variable(write):
    variable, expected = ad.Variable(np.ones((2, 2))), np.ones((2, 2))
    write(variable), write(expected)
    np.testing.assert_array_equal(variable.numpy(), expected)
