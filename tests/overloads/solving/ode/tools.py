"""Checks that the tests of the ODE routines share."""

import warnings

import numpy as np
import pytest

import autodiff as ad

TIGHT = {"rtol": 1e-11, "atol": 1e-13}
METHODS = ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"]


def slow_but(values, *quick):
    """Parameters of a test, of which only the `quick` ones run in `make test`."""
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in values]


def differences(model, p, step=1e-4):
    """Central ones, of fourth order."""
    p = np.asarray(p, float)
    moves = step * np.diag(np.where(p == 0, 1, np.abs(p)).ravel()).reshape(-1, *p.shape)
    slopes = [
        (8 * (model(p + h) - model(p - h)) - model(p + 2 * h) + model(p - 2 * h)) / (12 * h.sum())
        for h in moves
    ]
    return np.moveaxis(slopes, 0, -1).reshape(np.shape(slopes[0]) + p.shape)


def assert_close(found, expected, rtol):
    np.testing.assert_allclose(found, expected, rtol, rtol * np.max(np.abs(expected)) / 10)


def assert_native(function, p, recordings=1, rtol=1e-6, factors=(1, 1.07, 0.9)):
    """Under `jit` it gives the eager results while `p` moves, and calls no Python."""
    compiled = ad.jit(function)
    with warnings.catch_warnings(action="error", category=ad.EagerWarning):
        for factor in factors:
            assert_close(compiled(factor * np.asarray(p)), function(factor * np.asarray(p)), rtol)
    assert len(compiled.replays) <= recordings, list(compiled.history)
    callbacks = [call.name for call in compiled.replays[0].executable.calls if call.callback]
    assert not callbacks, callbacks


def assert_gradient(model, p, exact=None, rtol=1e-5, recordings=1):
    """The gradient is that of `exact`, or else the model's differences. It compiles."""
    p = np.asarray(p, float)
    expected = differences(model, p) if exact is None else differences(exact, p)
    assert_close(ad.grad(model)(p), expected, rtol)
    if recordings:
        assert_native(ad.grad(model), p, recordings)
