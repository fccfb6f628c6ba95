"""Staging loops however short they are, and comparing them with Python."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler.loops import policy, stager
from tests.compiler.tools import compiled


@contextmanager
def always_staged():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "FEWEST_ITERATIONS", 1)
        patch.setattr(policy, "FEWEST_OPERATIONS", 0)
        patch.setattr(stager, "STRICT", True)
        yield


def staged(jitted):
    """Whether some loop of the last recording ran natively, and none that was examined did not."""
    return any(x.staged for x in jitted.loops) and not any(x.failure for x in jitted.loops)


def assert_staged(function, point, recordings=1, spread=0.1):
    """The compiled gradient equals the eager one at three points, with its loops staged."""
    eager = ad.value_and_grad(function)
    fast, rng = compiled(eager), np.random.default_rng(0)
    with always_staged():
        for p in point * rng.uniform(1 - spread, 1 + spread, (3, *np.shape(point))):
            value, gradient = fast(p.copy())
            assert_allclose(value, function(p.copy()), rtol=1e-10)
            assert_allclose(gradient, eager(p.copy())[1], rtol=1e-8, atol=1e-11)
    assert not reasons(fast.jitted) and staged(fast.jitted), reasons(fast.jitted)
    assert len(fast.jitted.replays) <= recordings
    return fast.jitted


def reasons(jitted):
    return [loop.failure.reason for loop in jitted.loops if loop.failure]
