"""`grad` and its relatives: what goes in, what comes out, and what is refused."""

import inspect
import pickle
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import autodiff as ad
import gradients

Point = namedtuple("Point", "x y")


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_a_gradient_is_nested_and_typed_like_its_argument():
    params = {"z": [np.float32(2), np.array(3.0)], "a": Point(4.0, np.ones(2, complex)), "n": None}

    def loss(p):
        return p["z"][0] * p["z"][1] * p["a"].x + np.sum(np.abs(p["a"].y) ** 2)

    value, found = ad.value_and_grad(loss)(params)
    assert type(value) is np.float64
    assert list(found) == ["z", "a", "n"]
    assert [type(g) for g in found["z"]] == [np.float32, np.ndarray]
    assert (found["z"], found["a"].x, found["n"]) == ([12, 8], 6, None)
    assert_allclose(found["a"].y, [2 + 0j, 2 + 0j], strict=True)


def test_argnums_keywords_and_aux():
    def f(a, b, *, scale):
        return scale * a * b, {"half": a / 2, "name": "aux"}

    gradient, aux = ad.grad(f, argnums=(1, 0), has_aux=True)(2.0, 3.0, scale=10)
    assert gradient == (20, 30)
    assert aux == {"half": 1, "name": "aux"}
    assert type(aux["half"]) is np.float64


def test_gradients_share_memory_with_nothing():
    x = np.ones(3)
    first, second = ad.grad(lambda a, b: np.sum(a + b), argnums=(0, 1))(x, x)
    first += 1
    assert_allclose(second, 1)
    assert_allclose(x, 1)


def test_a_python_float_yields_to_float32_as_it_does_in_numpy():
    value, _ = ad.value_and_grad(lambda s: np.sum(s * np.ones(2, np.float32)))(2.0)
    assert value.dtype == np.float32


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit])
def test_they_plug_into_scipy(wrap):
    start = np.array([-1.2, 1.0, 0.7])
    fun = wrap(ad.value_and_grad(rosenbrock))
    for options in (
        {"method": "BFGS"},
        {"method": "trust-exact", "hess": wrap(ad.hessian(rosenbrock))},
        {"method": "trust-ncg", "hessp": wrap(ad.hvp(rosenbrock))},
    ):
        assert_allclose(optimize.minimize(fun, start, jac=True, **options).x, 1, atol=1e-4)

    t = np.linspace(0, 1, 30)
    residuals = lambda p, y: p[0] * np.exp(p[1] * t) - y
    jac = wrap(ad.jacobian(residuals))
    assert_allclose(
        optimize.least_squares(residuals, [1, 0], jac, args=(2 * np.exp(-t),)).x, [2, -1]
    )


def test_a_tall_jacobian_takes_one_pass_for_each_column():
    passes = []

    @ad.primitive("counted")
    def counted(x):
        return x

    def counted_grad(op, grad):
        passes.append(None)
        return (counted(grad),)

    gradients.default_registry.register("counted", counted_grad, override=True)
    t = np.linspace(0, 1, 10_000)
    try:
        found = ad.jacobian(lambda p: counted(p[0] * np.exp(p[1] * t)))(np.array([2.0, -1.0]))
    finally:
        del gradients.default_registry.rules["counted"]
    assert_allclose(found, np.column_stack([np.exp(-t), 2 * t * np.exp(-t)]))
    assert len(passes) == 3  # one to record the pullback, and one for each column


def test_a_tall_jacobian_through_a_rule_that_has_no_second_order():
    @ad.custom_gradient
    def double(x):
        return 2 * x, lambda grad: 2 * np.frombuffer(grad.tobytes())

    assert_allclose(ad.jacobian(lambda s: double(s * np.arange(20.0)))(1.0), 2 * np.arange(20.0))


def test_jacobians_of_nests_and_of_complex_results():
    blocks = ad.jacobian(lambda p: {"s": p[0] * p[1], "c": np.exp(1j * p[1])})((np.ones(2), 2.0))
    assert_allclose(blocks["s"][0], 2 * np.eye(2))
    assert_allclose(blocks["s"][1], [1, 1])
    assert_allclose(blocks["c"][0], [0, 0])
    assert_allclose(blocks["c"][1], 1j * np.exp(2j))


def test_jvp_and_vjp_of_a_holomorphic_function():
    z, v = np.array([1 + 2j]), np.array([0.5 - 1j])
    assert_allclose(ad.jvp(np.square, (z,), (v,))[1], 2 * z * v)
    assert_allclose(ad.vjp(np.square, z)[1](v)[0], np.conj(2 * z) * v)


def test_a_pullback_is_not_changed_by_editing_the_value_or_the_primal():
    x = np.zeros(2)
    value, pullback = ad.vjp(lambda x: np.exp(x * x + x), x)
    value[:] = x[:] = 7
    assert_allclose(pullback(np.ones(2))[0], 1)


def test_an_argument_that_is_edited_is_edited_for_the_caller():
    def f(x):
        x *= x
        return x.sum()

    x = np.array([2.0, 3.0])
    assert_allclose(ad.grad(f)(x), [4, 6])
    assert_allclose(x, [4, 9])
    with pytest.raises(ad.AutodiffError, match="overlaps"):
        ad.grad(lambda a, b: f(a) + b.sum())(x, x[:1])


def test_an_argument_that_changes_under_another_name_is_refused():
    shared = np.ones(2)

    def f(x):
        shared[0] = 5.0
        return np.sum(x * x)

    with pytest.raises(ad.AutodiffError, match="another name"):
        ad.grad(f)(shared)


def test_a_result_that_depends_on_no_argument_draws_a_warning():
    with pytest.warns(UserWarning, match="does not depend"):
        assert_allclose(ad.grad(lambda x: 3.0)(np.ones(2)), 0)


def test_a_transformed_function_keeps_its_face_and_can_be_pickled():
    gradient = ad.grad(rosenbrock)
    assert (gradient.__name__, repr(gradient)) == ("rosenbrock", "grad(rosenbrock)")
    assert list(inspect.signature(gradient).parameters) == ["x"]
    assert_allclose(pickle.loads(pickle.dumps(gradient))(np.zeros(2)), [-2, 0])


unknown = ad.primitive("unknown")(np.exp)


@pytest.mark.parametrize(
    ("attempt", "reason", "way_out"),
    [
        (lambda: ad.grad(np.sum)(np.arange(3)), "dtype int64", "astype"),
        (lambda: ad.grad(np.sin)(2), "dtype int64", "2.0"),
        (lambda: ad.grad(np.sin)(np.ones(3)), r"shape \(3,\)", "ad.jacobian"),
        (lambda: ad.grad(lambda x: (x, x))(1.0), "a tuple", "ad.jacobian"),
        (lambda: ad.grad(lambda x: 1j * x)(1.0), "complex", "real part"),
        (lambda: ad.grad(lambda x: unknown(x))(1.0), "no gradient rule", "register"),
        (lambda: ad.grad(np.sin)("one"), "by a str", "floats and arrays"),
        (lambda: ad.grad(np.sin, argnums=1)(1.0), "argnums=1", "position"),
        (lambda: ad.grad(np.sin, has_aux=True)(1.0), "pair", "aux"),
        (lambda: ad.grad(1.0), "Expected a function", "Pass the function"),
        (lambda: ad.jvp(np.sin, (np.ones(2),), (np.ones(3),)), "shape", "same shape"),
        (lambda: ad.jacobian(np.square)(1j), "no single Jacobian", "ad.jvp"),
    ],
)
def test_a_refusal_gives_the_reason_the_line_and_the_way_out(attempt, reason, way_out):
    with pytest.raises(ad.AutodiffError) as caught:
        attempt()
    first, line, *rest = str(caught.value).splitlines()
    assert caught.match(reason)
    assert "test_derivatives.py" in line and "lambda: ad." in line
    assert way_out in " ".join(rest) and first
