"""What the tests of call following share."""

import importlib.util
import warnings

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad

POINT = np.array([0.7, 1.3, 0.4])


def check(function, x=POINT):
    """The value is the plain function's, and the gradient that of its differences."""
    steps = 1e-6 * np.eye(len(x))
    expected = [(function(x + step) - function(x - step)) / 2e-6 for step in steps]
    plain = function(x.copy())
    value, gradient = ad.value_and_grad(function)(x.copy())
    assert_allclose(value, plain, rtol=1e-12)
    assert_allclose(gradient, expected, rtol=1e-6, atol=1e-8)


def check_compiled(function, x=POINT):
    """Under jit the results are the same, whether the function is replayed or run."""
    eager = ad.value_and_grad(function)
    compiled = ad.jit(eager)
    for point in (x, 1.01 * x, x[::-1], x):
        with warnings.catch_warnings(action="ignore", category=ad.EagerWarning):
            found = compiled(point.copy())
        for actual, expected in zip(found, eager(point.copy())):
            assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def load(path, text):
    """The module of a file that is written first."""
    path.write_text(text)
    module = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(path.stem, path)
    )
    exec(compile(text, str(path), "exec"), vars(module))
    return module


def sourceless(text, **names):
    """The function `f` that `text` defines."""
    namespace = {"np": np, "__name__": "generated", **names}
    exec(text, namespace)
    return namespace["f"]


def check_replayed(function, x=POINT):
    """Under jit the function is not left eager, and the results are the same."""
    eager = ad.value_and_grad(function)
    compiled = ad.jit(eager)
    for point in (x, 1.01 * x):
        with warnings.catch_warnings(action="error", category=ad.EagerWarning):
            found = compiled(point.copy())
        for actual, expected in zip(found, eager(point.copy())):
            assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


def total(result):
    """A number that depends on each entry of `result`, and on where it is."""
    entries = np.ravel(np.asarray(result, float))
    return np.nansum(np.sin(entries / 3 + np.arange(len(entries))))
