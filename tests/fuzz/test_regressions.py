"""Programs that once failed, and proof that the fuzzer notices a broken engine."""

import pytest

from autodiff.tape.mutation import writing
from tests.fuzz.oracle import check, failure
from tests.fuzz.programs import Program, write_program

FOUND = {
    "a write to an empty view": Program(
        2157, ("a = by_shared_memory(a[:0:-1, 1:, None, :], window[1:, -2:])",), ("a", "x")
    ),
    "a masked write to a 0-d argument": Program(
        2130, ("y[np.real(y) > 0.137] -= a[-1]", "b = np.maximum(y, b)"), ("a", "b", "x", "y")
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_a_program_that_once_failed(name):
    check(FOUND[name], compiled=True)


def test_a_write_that_clobbers_saved_values_is_noticed(monkeypatch):
    monkeypatch.setattr(writing, "rescue_saved_values", lambda version: None)
    programs = (write_program(seed, range(10)) for seed in range(30))
    assert any(isinstance(failure(program), AssertionError) for program in programs)
