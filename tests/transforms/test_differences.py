"""`ad.differences`, and the refusals that offer it."""

import ctypes
import linecache
import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.special import cython_special

import autodiff as ad
from tests.compiler.tools import compiled

c_sinh = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.sinh)


@pytest.fixture(params=["eager", "jit"])
def prepare(request):
    return compiled if request.param == "jit" else lambda function: function


@pytest.mark.parametrize("x", [0.0, 1e-12, 1e-3, 2.0, 30.0])
def test_a_compiled_function_of_any_scale(x):
    gradient = ad.grad(lambda x: ad.differences(lambda y: 1 + c_sinh(y))(x))
    assert_allclose(gradient(x), np.cosh(x), rtol=1e-7)


def test_a_small_argument_stays_in_the_domain():
    assert_allclose(ad.grad(ad.differences(math.log))(1e-9), 1e9, rtol=1e-8)


def test_a_ufunc_with_broadcasting(prepare):
    total = lambda f: lambda a, b: np.sum(f(a[:, None], b) ** 2)
    ours = prepare(ad.grad(total(ad.differences(special.beta)), (0, 1)))
    for shift in 0, 1:
        a, b = np.array([1.0, 2.5]) + shift, np.array([0.3, 1.0, 4.0])
        for found, wanted in zip(ours(a, b), ad.grad(total(special.beta), (0, 1))(a, b)):
            assert_allclose(found, wanted, rtol=1e-8)


def test_nested_arguments_and_results(prepare):
    def model(state, *, gain, name):
        return {"sums": gain * np.cumsum(state["x"] ** 2), "count": len(name)}

    outer = lambda f: lambda x: f({"x": x}, gain=x[0], name="ab")["sums"]
    ours = prepare(ad.jacobian(outer(ad.differences(model))))
    for x in np.array([[1.0, 2.0, 3.0], [2.0, -1.0, 0.5]]):
        assert_allclose(ours(x), ad.jacobian(outer(model))(x), rtol=1e-8, atol=1e-9)


def test_forward_derivatives():
    assert_allclose(ad.jvp(ad.differences(c_sinh), (1.0,), (2.0,))[1], 2 * np.cosh(1), rtol=1e-8)


def writes(x):
    x[0] = 0
    return x.sum()


@pytest.mark.parametrize(
    "derivative, message",
    [
        (ad.hessian(lambda x: ad.differences(c_sinh)(x[0])), "first derivatives only"),
        (ad.grad(ad.differences(writes)), "writes to an argument"),
        (ad.grad(lambda x: ad.differences(abs)(x[0] * 1j)), "complex"),
        (ad.grad(lambda x: ad.differences(lambda y: y * x[1])(x[0])), "as an argument"),
    ],
)
def test_refusals(derivative, message):
    with pytest.raises(ad.AutodiffError, match=message):
        derivative(np.ones(2))


def generated():
    namespace = {"inner": c_sinh}
    source = "def wrapper(x): return inner(x)\n"
    linecache.cache["<generated>"] = len(source), None, [source], "<generated>"
    exec(compile(source, "<generated>", "exec"), namespace)
    return namespace["wrapper"]


wrapper = generated()


@pytest.mark.parametrize(
    "function, name",
    [
        (lambda x: 2 * c_sinh(x), "c_sinh"),
        (lambda x: 2 * cython_special.gammaln(x), "cython_special.gammaln"),
        (lambda x: 2 * special.kolmogi(x), "special.kolmogi"),
        (lambda x: 2 * wrapper(x), "wrapper"),
    ],
)
def test_a_refusal_offers_it_for_the_call_on_the_users_line(function, name):
    with pytest.raises(ad.AutodiffError) as caught:
        ad.grad(function)(0.5)
    assert f"2 * {name}(x)" in str(caught.value).splitlines()[1]
    assert f"ad.differences({name})" in str(caught.value)


def test_the_call_of_a_transform_is_not_what_is_offered():
    with pytest.raises(ad.AutodiffError, match=r"wrap it with ad\.differences"):
        ad.grad(special.kolmogi)(0.5)


def test_numbers_of_arbitrary_precision():
    with pytest.raises(ad.AutodiffError, match=r"ad.differences\(mpmath.sinh\)"):
        ad.grad(lambda x: x + float(mpmath.sinh(x)))(0.3)
    assert_allclose(ad.grad(ad.differences(mpmath.sinh))(0.3), np.cosh(0.3))
