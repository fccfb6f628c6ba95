"""Random loops with staging forced, against plain Python and the eager tape."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.compiler.loops.tools import always_staged
from tests.fuzz.batches import in_batches, loaded
from tests.fuzz.loops import HEADER, body

SECOND_ORDER_EVERY = 5


def outcome(function, *args):
    """The result, or the class of the exception."""
    try:
        return function(*args)
    except (ArithmeticError, LookupError, AssertionError, ValueError) as error:
        return type(error)


def check(source, seed):
    """Returns whether a loop of the program was staged."""
    namespace, rng = {}, np.random.default_rng(seed)
    with loaded(HEADER + source) as code, warnings.catch_warnings(action="ignore"):
        exec(code, namespace)
        program = namespace["program"]
        eager = ad.value_and_grad(program)
        if seed % SECOND_ORDER_EVERY == 0:
            eager = lambda p: (program(p), ad.hvp(program)(p, np.arange(6.0) - 2))
        fast = ad.jit(eager)
        for p in rng.uniform(-0.9, 0.9, (3, 6)):
            try:
                expected = outcome(eager, p.copy())
            except ad.AutodiffError:
                continue
            try:
                found = outcome(fast, p.copy())
            except ad.AutodiffError as error:
                assert "has two names" in str(error) and "rows.append(x)" in source
                continue
            if isinstance(expected, type):
                assert found is expected is outcome(program, p.copy())
            else:
                assert_allclose(found[0], program(p.copy()), rtol=1e-9)
                assert_allclose(found[1], expected[1], atol=1e-8 * (1 + abs(expected[1]).max()))
    return any(loop.staged for loop in fast.loops if loop.line.function == "program")


@pytest.mark.slow
@in_batches(20, cost=25)
def test_staged_loops_agree_with_python(batch, size):
    staged = 0
    with always_staged():
        for seed in range(batch * 100, batch * 100 + size):
            source = body(seed)
            try:
                staged += check(source, seed)
            except Exception as error:
                raise AssertionError(f"Program {seed}:\n{source}") from error
    assert staged > size / 2
