"""Checking that a compiled gradient through a solver is right, and runs no Python."""

import re
import sys

from numpy.testing import assert_allclose

import autodiff as ad

_SLOW = re.compile(
    r"scipy|overloads|staging/\w+\.py|gradients"
)  # the models are in tests/overloads


def python_calls(function, *args):
    """The result, and the file of each Python function that the call ran."""
    files = []
    sys.setprofile(
        lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename)
    )
    try:
        return function(*args), files
    finally:
        sys.setprofile(None)


def assert_native(model, p, rtol=1e-5):
    """At points near `p`, against the plain value and its differences."""
    fast = ad.jit(ad.value_and_grad(model))
    fast(p)
    for q in (1.01 * p, 0.9 * p):
        (value, slope), files = python_calls(fast, q)
        assert not [file for file in files if _SLOW.search(file)]
        assert_allclose(value, model(q), rtol=1e-12)
        assert_allclose(slope, (model(q + 1e-4) - model(q - 1e-4)) / 2e-4, rtol=rtol)
