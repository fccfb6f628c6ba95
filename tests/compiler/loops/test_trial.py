"""A short, plain loop is translated only if its iterations give a reason."""

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same, compiled


def plain(x, i):
    return np.sin(x) + 0.1


def branching(x, i):
    return x / 2 if x[0] > 0.3 else x + 0.2


def growing(x, i):
    return x + 0.01 * np.sum(np.sin(x[: i + 1]))


@pytest.mark.parametrize("step", [plain, branching, growing])
def test_what_a_called_function_does_ends_the_trial(step):
    def function(x):
        for i in range(30):
            x = step(x, i)
        return np.sum(x * x)

    gradient, x = ad.value_and_grad(function), np.linspace(0.11, 1, 40)
    f = compiled(gradient)
    for scale in (1, 0.93):
        assert_same(f(scale * x), gradient(scale * x))
    (report,) = f.jitted.loops
    assert (report.estimate is None) == (step is plain)
    assert report.staged == (step is not plain)
