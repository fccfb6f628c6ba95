"""`custom_gradient` under each transform, and around compiled code."""

import ctypes
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

X = np.array([1.0, 2.0])


def test_a_linear_custom_gradient_has_forward_derivatives():
    square = ad.custom_gradient(lambda x: (x * x, lambda grad: 2 * x * grad))
    scale = np.arange(20.0)
    assert_allclose(ad.jvp(square, (X,), (X,))[1], 2 * X * X)
    jacobian = ad.jit(ad.jacobian(lambda x: square(scale * x)))
    for x in (1.0, 3.0):
        assert_allclose(jacobian(x), 2 * x * scale**2)


def test_a_gradient_function_may_reuse_its_buffer():
    buffer = np.zeros(2)

    @ad.custom_gradient
    def scaled_sum(x, k):
        def backward(grad):
            buffer[:] = grad * k
            return buffer, None

        return k * x.sum(), backward

    assert_allclose(ad.grad(lambda x: scaled_sum(x, 1.0) + scaled_sum(x, 3.0))(X), [4, 4])


def test_compiled_code_is_refused_until_it_has_a_custom_gradient():
    compiled_sinh = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.sinh)

    @ad.custom_gradient
    def sinh(x):
        return compiled_sinh(x), lambda grad: grad * np.cosh(x)

    with pytest.raises(ad.AutodiffError):
        ad.grad(lambda x: x * compiled_sinh(x))(2.0)
    assert_allclose(ad.grad(lambda x: x * sinh(x))(2.0), np.sinh(2) + 2 * np.cosh(2))
