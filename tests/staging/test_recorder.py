"""The recorder finds a function's captures, and leaves the thread as it was."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.staging.recorder import record_program
from autodiff.tape.context import context

ONE = np.float64(1.0)


def test_a_tracked_closure_becomes_an_input_and_a_plain_one_a_constant():
    offset = 10.0
    with ad.GradientTape() as tape:
        rate = tape.watch(np.float64(3.0))
        program, captures = record_program(lambda x: [rate * x + offset], [ONE])
    assert [(capture.value, capture.watched) for capture in captures] == [(3.0, True)]
    assert program.run([2.0, 4.0])[program.outputs[0]] == 18


def test_an_argument_that_leaves_as_a_number_pins_the_program_or_is_refused():
    leaving = lambda x: [np.frombuffer(x.tobytes())]
    program, _ = record_program(leaving, [np.ones(1)])
    assert program.run([np.ones(1)]) is not None
    assert program.run([np.zeros(1)]) is None
    with pytest.raises(ad.AutodiffError):
        record_program(leaving, [np.ones(1)], watched=[0])


def test_an_exception_leaves_no_recorder_open():
    with pytest.raises(IndexError):
        record_program(lambda x: [x[5]], [np.ones(2)])
    assert (context.tracer, context.recorders, context.monitors) == (None, [], [])
