"""`describe` and `tape.summary`."""

import time

import numpy as np
import pytest

import autodiff as ad
from autodiff.debug import describe


def test_describe_gives_layout_tapes_and_line():
    with ad.GradientTape() as outer, ad.GradientTape() as inner:
        x = outer.watch(np.ones((2, 3), np.float32))
        y = inner.watch(np.ones(2, np.float32))
        product = x.T * y
        text, view, source = describe(product), describe(x.T), describe(y)
    for fact in "(3, 2)", "float32", "cpu", "tape 1 of 2", "tape 2 of 2", "product = x.T * y":
        assert fact in text
    assert "a view" in view and "(4, 12)" in view and "tape 2" not in view
    assert "a source" in source and "tape 1" not in source


def test_describe_sees_a_write_through_another_view_and_records_nothing():
    with ad.GradientTape() as tape:
        y = 2 * tape.watch(np.ones(3))
        tail = y[1:]
        y[2] = 0.0
        count = len(tape.operations)
        assert "y[2] = 0.0" in describe(tail)
        assert len(tape.operations) == count
    tape.gradient(y, y)
    assert "by no tape" in describe(y)


def test_describe_takes_variables_plain_values_and_arguments_of_grad():
    weight, seen = ad.Variable([1.0]), []
    with ad.GradientTape():
        assert "tape 1 of 1" in describe(weight)
    assert "by no tape" in describe(weight) and "not a Tensor" in describe(np.ones(2))
    assert ad.grad(lambda x: seen.append(describe(np.sin(x))) or x)(1.0) == 1
    assert "'sin'" in seen[0]
    with pytest.raises(TypeError):
        describe([weight])


@ad.custom_gradient
def slow(x):
    return x, lambda grad: time.sleep(0.05) or grad


def test_summary_counts_by_operation_and_by_line_and_leaves_the_tape_usable():
    with ad.GradientTape() as tape:
        x = y = tape.watch(np.zeros(1000))
        for _ in range(3):
            y = np.exp(y) - 1
        total = np.sum(slow(y))
        count = len(tape.operations)
        summary = tape.summary()
        assert len(tape.operations) == count == summary.total.operations
    exp, custom = summary.by_operation["exp"], summary.by_operation["custom_gradient"]
    assert (exp.operations, exp.saved_bytes, summary.total.saved_bytes) == (3, 24000, 24000)
    assert exp.backward_seconds > 0 and custom.backward_seconds >= 0.05
    (loop,) = (cost for line, cost in summary.by_line.items() if "np.exp(y)" in str(line))
    assert loop.operations == 6
    assert "24.0 kB" in summary and "y = np.exp(y) - 1" in repr(summary)
    assert np.all(tape.gradient(total, x).numpy() == 1)
    with pytest.raises(ad.AutodiffError, match="persistent=True"):
        tape.summary()


def test_summary_counts_shared_memory_once_and_a_view_as_its_whole():
    with ad.GradientTape() as tape:
        x = tape.watch(np.ones(1000))
        np.sin(x[:10]), np.cos(x[10:20])
    assert tape.summary().total.saved_bytes == 8000


def test_summary_says_when_a_rule_is_missing():
    with ad.GradientTape() as tape:
        ad.primitive("ruleless")(np.sin)(tape.watch(1.0))
    assert "'ruleless' has no gradient rule" in tape.summary()
