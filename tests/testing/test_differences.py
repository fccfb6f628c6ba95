import math

import numpy as np
import pytest

import autodiff as ad
from autodiff.testing import numerical_gradient

WIDE = np.logspace(-6, 6, 13) * 1.1

SMOOTH = {
    "log": (lambda x: np.sum(np.log(x)), lambda x: 1 / x),
    "sin": (lambda x: np.sum(np.sin(x)), np.cos),
    "scaled square": (lambda x: np.sum((x / WIDE) ** 2), lambda x: 2 * x / WIDE**2),
    "scaled exp": (lambda x: np.sum(np.exp(x / WIDE)), lambda x: np.exp(x / WIDE) / WIDE),
    "log1p": (lambda x: np.sum(np.log1p(x)), lambda x: 1 / (1 + x)),
    "product": (np.prod, lambda x: np.prod(x) / x),
    "math.log": (lambda x: sum(map(math.log, x)), lambda x: 1 / x),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_each_entry_is_good_to_1e_8_at_all_sizes(name):
    function, gradient = SMOOTH[name]
    np.testing.assert_allclose(numerical_gradient(function, WIDE), gradient(WIDE), rtol=1e-8)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: np.sin(1e6 * x), 1.0, 1e6 * np.cos(1e6)),
        (lambda x: np.exp(-((x - 1e6) ** 2)), 1e6 + 0.5, -np.exp(-0.25)),
        (lambda x: np.tanh(1e6 * x), 0.0, 1e6),
        (np.exp, 1e-200, 1.0),
        (np.log, 1e-30, 1e30),
        (np.log, 1e30, 1e-30),
        (lambda x: math.acos(x), 0.9999, -1 / math.sqrt(1 - 0.9999**2)),
        (np.cos, 0.0, 0.0),
    ],
)
def test_the_step_follows_the_function_not_the_entry(function, x, expected):
    assert numerical_gradient(function, x) == pytest.approx(expected, rel=1e-8, abs=0)


def test_the_result_has_the_form_that_grad_gives():
    def f(p, power):
        p["a"] *= 2
        return np.sum(p["a"] ** power) * p["b"][0] + abs(p["b"][1]) ** 2 + p["c"] ** 2

    point = lambda: {"a": np.ones((2, 1), np.float32), "b": (0.5, 1 + 2j), "c": np.array(3.0)}
    given = point()
    found, wanted = numerical_gradient(f, given, 3), ad.grad(f)(point(), 3)
    assert np.all(given["a"] == 1) and type(found["b"]) is tuple
    for a, b in zip(
        [found["a"], *found["b"], found["c"]], [wanted["a"], *wanted["b"], wanted["c"]]
    ):
        assert (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=1e-9)


@pytest.mark.parametrize("args", [(np.sin, np.ones(2)), (np.sin, 1), (np.sin, 1j), (np.sin,)])
def test_what_has_no_gradient_is_refused(args):
    with pytest.raises(ad.AutodiffError):
        numerical_gradient(*args)
