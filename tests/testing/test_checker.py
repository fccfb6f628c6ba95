"""What `check_gradients` accepts, and what it says when it does not."""

import math

import numpy as np
import pytest
from scipy.special import betaln

import autodiff as ad
import gradients
from autodiff.tape.forward_mode import batching
from autodiff.testing import check_gradients, checker

X = np.array([0.3, -1.2, 0.8])
WIDE = np.logspace(-6, 6, 7)


def softmax(x):
    return np.exp(x) / np.sum(np.exp(x))


def edits_its_argument(x):
    x *= x
    return x


RIGHT = {
    "nests": (
        lambda p, n, label: {"a": p["w"][0] ** n, "b": [p["w"][1] * p["z"], label, n]},
        {"w": (X, 2.0), "z": 1 + 2j},
        3,
        "text",
    ),
    "float32": (softmax, X.astype(np.float32)),
    "complex64": (lambda z: z * np.abs(z), (X + 1j).astype(np.complex64)),
    "float32 inside": (lambda x: np.sin(x.astype(np.float32)).astype(float), X),
    "a zero gradient by cancellation": (lambda x: np.sum(softmax(x)) - 1, X),
    "the same in float32": (lambda x: np.sum(softmax(x)) - 1, X.astype(np.float32)),
    "a minimum": (lambda x: np.sum(x**2), np.zeros(3)),
    "logarithms of all sizes": (np.log, WIDE),
    "sines of all sizes": (np.sin, WIDE),
    "a large offset": (lambda x: 1e9 + np.sum(x**3), X),
    "cancellation inside one operation": (lambda x: betaln(x, 0.7), np.array([1e3, 2e3])),
    "a high frequency": (lambda x: np.sin(1e5 * x), X),
    "near a kink": (lambda x: np.abs(x - 1) * np.exp(x), np.array([1 + 1e-6, 2.0])),
    "near the edge of a domain": (lambda x: math.sqrt(x - 1), 1 + 1e-5),
    "near many kinks": (lambda x: np.abs(x - 0.1) * x, np.random.default_rng(0).normal(size=20000)),
    "an infinite result": (lambda x: np.where(x > 0, x * x, -np.inf), X),
    "an empty argument": (lambda x, y: np.sum(x) + y**3, np.zeros(0), 2.0),
    "an edited argument": (edits_its_argument, X),
    "a Variable": (np.sin, ad.Variable(X)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_no_false_alarm(name):
    check_gradients(*RIGHT[name], order=2)
    assert X.tolist() == [0.3, -1.2, 0.8]


def test_a_smooth_join_is_no_kink_until_the_next_order():
    rectified_square = lambda x: np.maximum(x, 0) ** 2
    check_gradients(rectified_square, 0.0)
    with pytest.raises(AssertionError, match=r"order 2 cannot be checked.* a kink"):
        check_gradients(rectified_square, 0.0, order=2)


@pytest.mark.parametrize(
    ("function", "point", "where"),
    [
        (lambda x: np.sum(np.sin(x) + np.abs(x)), np.array([1.0, 0.0]), "'absolute'"),
        (lambda x: np.max(np.exp(x)), np.ones(3), "'max'"),
        (lambda x: np.sqrt(np.sum(x * x)), np.zeros(2), "'sqrt'"),
        (lambda x: np.sqrt(x + 0), 0.0, "'sqrt'"),
        (lambda x: x * np.floor(x), 2.0, "'multiply'"),
        (lambda x: np.sin(x) if x > 0 else 3 * x, 0.0, "another branch"),
    ],
)
def test_a_kink_is_called_one(function, point, where):
    with pytest.raises(AssertionError, match="kink") as caught:
        check_gradients(function, point)
    assert where in str(caught.value) and "wrong" not in str(caught.value)


def wrong_at(place, factor):
    @ad.custom_gradient
    def square(x):
        scale = np.ones(x.shape)
        scale[place] = factor
        return x * x, lambda g: 2 * g * x * scale

    return square


def test_the_worst_entry_is_given_with_both_values():
    with pytest.raises(AssertionError) as caught:
        square = wrong_at((1, 2), 1.5)
        check_gradients(lambda p: np.sum(square(p["w"])), {"w": np.full((2, 3), 2.0)})
    assert "args[0]['w'][1, 2]: the tape gives 6, and differences give 4." in str(caught.value)


def test_a_small_argument_is_not_hidden_by_a_large_one():
    square = wrong_at(..., 1 + 1e-5)
    with pytest.raises(AssertionError, match=r"args\[1\]"):
        check_gradients(lambda x, y: (1e6 * x, square(y)), X, X)


def test_many_parameters_take_few_calls_and_one_wrong_entry_is_found():
    x, calls = np.linspace(1, 2, 100_000), []
    check_gradients(lambda x: calls.append(1) or np.sum(np.sin(x)), x)
    assert len(calls) < 30
    with pytest.raises(AssertionError, match=r"args\[0\]\[54321\]"):
        check_gradients(wrong_at(54321, 1.1), x)


def test_rtol_is_honoured_both_ways():
    check_gradients(wrong_at(..., 1.001), X, rtol=1e-2)
    check_gradients(wrong_at(..., 1 + 1e-8), X)
    with pytest.raises(AssertionError):
        check_gradients(wrong_at(..., 1 + 1e-8), X, rtol=1e-10)


def test_a_held_value_is_told_from_a_wrong_rule():
    with pytest.raises(AssertionError, match="Input 1 of 'multiply' changes with the arguments"):
        check_gradients(lambda x: x * ad.stop_gradient(x), X)


def test_a_rule_that_is_wrong_only_in_float32():
    @ad.custom_gradient
    def double(x):
        return 2 * x, lambda g: g * (2 if x.dtype == float else 3)

    with pytest.raises(AssertionError, match="right in double precision"):
        check_gradients(double, X.astype(np.float32))


def test_a_random_function_is_called_one():
    rng = np.random.default_rng(0)
    with pytest.raises(AssertionError, match="random numbers"):
        check_gradients(lambda x: x * rng.random(), X)


def test_compiled_derivatives():
    check_gradients(lambda x, n: np.sin(x) ** n, X, 3, order=2, jit=True)


def test_a_compiled_derivative_that_goes_stale_is_noticed(monkeypatch):
    monkeypatch.setattr(checker, "jit", lambda gradient: lambda point: gradient([X]))
    with pytest.raises(AssertionError, match=r"under ad\.jit differs from the eager one"):
        check_gradients(np.sin, X, jit=True)


@pytest.mark.parametrize(
    ("args", "options", "error"),
    [
        ((np.sin, 2), {}, TypeError),
        ((np.argmax, X), {}, TypeError),
        ((np.sin, X), {"order": 0}, ValueError),
        ((np.sin, X), {"rtol": -1}, ValueError),
    ],
)
def test_a_check_that_would_check_nothing_is_refused(args, options, error):
    with pytest.raises(error):
        check_gradients(*args, **options)


@pytest.mark.parametrize(
    ("option", "message"), [("forward", "Forward mode disagrees"), ("sparse", "lack entries")]
)
def test_a_rule_that_only_claims_to_be_elementwise(option, message):
    running = ad.primitive(f"running_{option}")(lambda x: np.cumsum(x))
    rule = lambda op, grad: (np.cumsum(grad[::-1])[::-1],)
    gradients.default_registry.register(f"running_{option}", rule, elementwise=True)
    check_gradients(running, np.arange(1.0, 4.0))
    with pytest.raises(AssertionError, match=message):
        check_gradients(running, np.arange(1.0, 4.0), **{option: True})


def test_a_batch_that_differs_from_a_loop(monkeypatch):
    check_gradients(np.cumsum, np.arange(1.0, 4.0), vmap=True)
    monkeypatch.setitem(batching._RULES, "cumsum", batching._copy)
    with pytest.raises(AssertionError, match=r"under ad\.vmap differs"):
        check_gradients(np.cumsum, np.arange(1.0, 4.0), vmap=True)
