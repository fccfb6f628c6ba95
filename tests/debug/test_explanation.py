"""What `explain` says about a jitted function."""

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same

X = np.linspace(0.1, 1, 40)


def test_explain_names_kernels_callbacks_and_lines():
    def loss(x):
        y = np.sin(x)
        return y, np.partition(x[:3], 1)

    f = ad.jit(loss)
    assert "not been called" in ad.debug.explain(f)
    f(np.ones(100_000))
    kernels, callbacks = ad.debug.explain(f).split("These call back into NumPy:")
    assert "sin over 100000" in kernels
    assert "y = np.sin(x)" in kernels
    assert "np.partition" in callbacks


def test_explain_says_why_it_was_recorded_again_or_runs_eagerly():
    def f(x):
        if x[0] < 0:
            return -x
        return x * 2 if len(x) > 1 else eval("1")

    f = ad.jit(f)
    f(X), f(-X), f(X[:5])
    with pytest.warns(ad.EagerWarning):
        f(X[:1])
    text = ad.debug.explain(f, X)
    for part in ("3 recording", "if x[0] < 0", "args[0] changed", "it calls eval"):
        assert part in text


def test_explain_writes_nothing():
    def step(x):
        x += 1

    f, x = ad.jit(step), np.zeros(3)
    f(x)
    assert "1 recording" in ad.debug.explain(f, x)
    assert "1 recording" in ad.debug.explain(f)
    assert_same(x, np.ones(3))


def test_explain_needs_a_jitted_function():
    with pytest.raises(TypeError, match=r"ad\.jit"):
        ad.debug.explain(np.sin)


def test_explain_shows_the_ir_of_each_stage():
    def f(x):
        for i in range(30):
            x = np.sin(x) + x[i]
        return np.partition(x, 1)

    f = ad.jit(f)
    assert ad.debug.explain(f).ir == "Nothing has been compiled."
    f(X)
    text = ad.debug.explain(f).ir
    for part in (
        "trace:",
        "steps after the passes:",
        "fused over 40:",
        "@1",
        "callback",
        "array0+",
    ):
        assert part in text


def test_explain_after_a_call_that_only_found_a_history():
    history = []
    f = ad.jit(history.append)
    f(X)
    assert "The next one will compile it" in ad.debug.explain(f)
