"""What new users do by accident: each gives the right value, or a refusal that helps."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import autodiff as ad
import gradients

X = np.array([1.0, 2.0])


@ad.custom_gradient
def clipped(x):
    return x, lambda grad: np.minimum(grad, 1.0)


@pytest.mark.parametrize(
    "mistake, advice",
    [
        (lambda: ad.grad(lambda x: None)(X), "missing `return`"),
        (lambda: ad.jacobian(lambda x: None)(X), "missing `return`"),
        (lambda: ad.grad(lambda x: (x.sum(), x))(X), "has_aux=True"),
        (lambda: ad.grad(np.sum, X)(X), "second call"),
        (lambda: ad.grad(np.sum, "x")(X), "positions"),
        (lambda: ad.grad(np.sum)(SimpleNamespace(x=X)), "build the object inside"),
        (lambda: ad.jvp(np.sin, (X,), (1j * X,)), "imaginary part"),
        (lambda: ad.vjp(np.sin, X)[1](1j * X), "imaginary part"),
        (lambda: ad.jvp(clipped, (X,), (X,)), "not linear"),
        (lambda: ad.grad(lambda x: ad.stop_gradient(SimpleNamespace(x=x)).x)(1.0), "cannot cut"),
    ],
)
def test_a_refusal_names_the_line_and_the_way_out(mistake, advice):
    with pytest.raises(ad.AutodiffError, match=advice) as caught:
        mistake()
    assert "test_misuse.py" in str(caught.value).splitlines()[1]


def test_a_tall_jacobian_through_a_gradient_that_clips():
    scale = np.linspace(0.1, 0.9, 20)
    assert_allclose(ad.jacobian(lambda x: 2 * scale * clipped(x))(1.0), np.minimum(2 * scale, 1))


@pytest.mark.parametrize("watched", [True, False])
def test_a_primitive_cannot_read_a_work_array_that_holds_watched_values(watched):
    work = np.zeros(1)
    scaled = ad.primitive("scaled")(lambda x: x * work[0])

    def loss(x):
        work[0] = x
        return x + scaled(x if watched else 3.0)

    with pytest.raises(ad.AutodiffError, match="is a primitive"):
        ad.grad(loss)(2.0)


def test_a_primitive_keeps_a_list_as_it_was_at_the_call():
    weighted = ad.primitive("weighted")(lambda x, *, weights: x * weights)
    registry = gradients.default_registry.copy()
    registry.register("weighted", lambda op, grad: (grad * op.attrs["weights"],))
    weights = [3.0, 4.0]
    with ad.GradientTape(registry=registry) as tape:
        x = tape.watch(X)
        y = weighted(x, weights=weights)
    weights[0] = 0.0
    assert_allclose(tape.gradient(y, x), [3, 4])


def test_work_between_watch_and_the_block_is_refused():
    tape = ad.GradientTape()
    x = tape.watch(X)
    early = 2 * x
    with tape:
        y = early @ x
    with pytest.raises(ad.AutodiffError, match="outside its block"):
        tape.gradient(y, x)


def test_an_inner_gradient_taken_after_the_outer_block_is_not_a_constant():
    with ad.GradientTape() as outer:
        x = outer.watch(2.0)
        with ad.GradientTape() as inner:
            y = inner.watch(x) ** 3
    slope = inner.gradient(y, x)
    assert slope == 12
    with pytest.raises(ad.AutodiffError, match="outside its block"):
        outer.gradient(slope, x)


def test_a_refusal_is_not_hidden_by_the_solver_that_it_broke():
    with pytest.raises(ad.AutodiffError, match="gradient would be lost"):
        with ad.GradientTape() as tape:
            a = tape.watch(2.0)
            brentq(lambda x: x - a, 0, 3)


def test_help_describes_the_derivative():
    def cube(x, scale=1.0):
        """A cube."""
        return scale * x**3

    assert ad.grad(cube).__doc__ == "The gradient of cube.\n\nA cube."
    assert inspect.signature(ad.grad(cube)) == inspect.signature(cube)
    assert list(inspect.signature(ad.hvp(cube)).parameters)[:2] == ["x", "v"]
    assert set(dir(ad)) == {*ad.__all__, "checkpoint", "devices", "parallel", "testing"}
