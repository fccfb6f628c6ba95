"""`recompute_grad` gives the same gradient, or refuses a function that has changed."""

import numpy as np
import pytest

import autodiff as ad

X = np.array([1.0, 2.0])


def test_a_view_whose_base_was_written_before():
    def f(x):
        whole = np.zeros(3)
        part = whole[1:]
        whole[:] = x * x
        scaled = ad.recompute_grad(lambda h: h * part)
        return np.sum(scaled(scaled(x[:2]))) + part[0]

    ad.testing.check_gradients(f, np.array([1.0, 2.0, 3.0]), order=2)


def fill(x, out):
    out[:] = 1.0
    return x


def append(x, out):
    out.append(x)
    return x


def replace(x, out):
    out["x"] = x
    return x


@pytest.mark.parametrize("write, out", [(fill, np.zeros(2)), (append, []), (replace, {"x": 0.0})])
def test_a_recomputed_function_must_not_edit_a_plain_argument(write, out):
    with pytest.raises(ad.AutodiffError, match="writes to one of its arguments"):
        ad.grad(lambda x: ad.recompute_grad(write)(x, out).sum())(X)


def test_recomputing_notices_an_assigned_variable_where_the_result_is_the_same():
    weight = ad.Variable(5.0)
    with ad.GradientTape() as tape:
        x = tape.watch(0.0)
        y = ad.recompute_grad(lambda x: weight * x)(x)
    weight.assign(1.0)
    with pytest.raises(ad.AutodiffError, match="recomputed"):
        tape.gradient(y, x)


@pytest.mark.parametrize(
    ("apply", "settings"),
    [
        (lambda k, x: k * x, [1.0, 2.0]),
        (lambda a, x: a * x, [X, 2 * X]),
        (lambda i, x: x[i], [0, 1]),
        (lambda f, x: f(x), [np.sin, np.square]),
    ],
)
def test_recomputing_notices_a_loop_variable_where_the_result_is_the_same(apply, settings):
    def total(x):
        return np.sum([ad.recompute_grad(lambda x: apply(s, x))(x) for s in settings])  # noqa: B023

    with pytest.raises(ad.AutodiffError, match="recomputed"):
        ad.grad(total)(np.zeros(2))


def test_recomputing_accepts_a_watched_value_that_only_makes_a_mask():
    def loss(x, w):
        return np.sum(ad.recompute_grad(lambda x: x * (x * w > 0))(x)) + np.sum(w)

    by_x, by_w = ad.grad(loss, (0, 1))(np.array([1.0, -2.0]), np.ones(2))
    assert np.array_equal(by_x, [1, 0]) and np.array_equal(by_w, [1, 1])
