"""A small array that a long loop keeps pointing to is copied, instead of patched in each row."""

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same, compiled

X = np.linspace(0.1, 1, 40)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, np.longdouble])
def test_a_long_loop_is_not_patched_in_each_iteration(dtype):
    def loss(x, rate):
        total = 0.0
        for i in range(80):
            total = total * rate + x[i % 40, i % 2] ** 2
        return np.real(total)

    f, x = compiled(ad.grad(loss)), np.array([X, X**2], dtype).T
    for rate in (0.9, 0.8):
        assert_same(f(x * rate, rate), ad.grad(loss)(x * rate, rate))
    assert len(f.jitted.replays[0].executable.table.patches) < 10
