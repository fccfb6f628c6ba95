"""A Program runs on plain values, inlines onto a tape, and prints."""

from textwrap import dedent

import numpy as np
import pytest

import autodiff as ad
from autodiff.staging.recorder import record_program

X = np.array([1.0, 2.0])


def branching(x, scale):
    np.cos(x)
    return [np.sin(x) * scale if scale > 0 else x]


def results(program, *inputs):
    slots = program.run(inputs)
    return slots and [slots[slot] for slot in program.outputs]


def test_the_printer_shows_equations_and_guards_but_no_dead_code():
    program, _ = record_program(branching, [X, np.float64(3.0)])
    assert str(program) == dedent("""\
        program(x0: float64[2], x1: float64):
          v0: bool = greater(x1, 0)
          guard v0 == True
          v1: float64[2] = sin(x0)
          v2: float64[2] = multiply(v1, x1)
          return v2""")


def test_a_program_holds_on_its_own_path_only():
    program, _ = record_program(branching, [X, np.float64(3.0)])
    np.testing.assert_array_equal(results(program, 2 * X, 5.0), [np.sin(2 * X) * 5])
    assert results(program, X, -1.0) is None


def test_an_inlined_program_is_differentiated():
    program, _ = record_program(branching, [X, np.float64(3.0)], watched=[0, 1])
    with ad.GradientTape() as tape:
        x = tape.watch(2 * X)
        total = np.sum(program.inline([x, 5.0])[program.outputs[0]])
    assert tape.gradient(total, x).numpy() == pytest.approx(5 * np.cos(2 * X))


def test_a_write_changes_neither_an_input_nor_a_constant():
    def shifted(x):
        out = np.ones(2)
        out[0] += x[1]
        x[1] = 0.0
        return [out]

    program, _ = record_program(shifted, [X])
    given = np.array([3.0, 4.0])
    for _ in range(2):
        slots = program.run([given])
        assert slots[program.outputs[0]].tolist() == [5, 1]
        assert slots[program.rewritten[0]].tolist() == [3, 0]
    assert given.tolist() == [3, 4]


def test_an_overwritten_entry_is_not_read():
    def overwriting(x, y):
        x[:] = y
        return [2 * x]

    program, _ = record_program(overwriting, [X, X])
    assert not program.reads([X, X], [0])
    assert program.reads([X, X], [1])
