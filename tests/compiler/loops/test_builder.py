"""What the builder simplifies, and the passes, on small Procedures that are printed."""

import numpy as np

from autodiff.compiler.loops.builder import Builder
from autodiff.compiler.loops.ir import Procedure, Region, bounds
from autodiff.compiler.loops.numbers import number
from autodiff.compiler.loops.passes.copying import simplify
from autodiff.compiler.loops.passes.reverse import reverse
from autodiff.compiler.loops.passes.tangent import tangent_of
from autodiff.compiler.loops.printer import text_of

DOUBLE = np.dtype(float)


def lines(procedure):
    return [line.strip() for line in text_of(procedure).splitlines()]


def recurrence(step, kind="loop"):
    """x[i + 1] = step(x[i], a), for 100 entries of a state of 1,000."""
    out, state, factor = Builder(), Region(), Region()
    with out.loop(100, kind) as i:
        x, a = out.load(out.address(state, 8 * i), DOUBLE), out.load(out.address(factor), DOUBLE)
        out.store(out.address(state, 8 * (i + 1)), step(number(x), number(a)).value)
    return simplify(Procedure(out.root, 8000, {state})), factor


def test_integers_are_linear_forms_with_bounds():
    out = Builder()
    with out.loop(10) as i:
        assert (i + 2) - i == 2 and 2 * (i + 1) is i + i + 2
        assert bounds(9 - 3 * i) == (-18, 9)
        assert out.test("less", i, 10) is True and out.integer("maximum", i - 9, 0) == 0


def test_invariants_leave_the_loop_and_dead_values_go():
    procedure, _ = recurrence(lambda x, a: (np.cos(x), x * np.exp(a))[1])
    assert lines(procedure) == [
        "v0 = r0[0]",
        "v1 = exp(v0)",
        "loop v2 in 0..100:",
        "v3 = 8 * v2",
        "v4 = r1[v3 + 0]",
        "v5 = multiply(v4, v1)",
        "r1[v3 + 8] = v5",
    ]


def test_the_stack_gets_what_an_iteration_needs():
    def pushed(step):
        procedure, factor = recurrence(step)
        text = text_of(reverse(procedure, {factor})[0])
        return [line.split("= ")[1] for line in text.splitlines() if "reserve" in line]

    assert pushed(lambda x, a: x + a) == []
    assert pushed(lambda x, a: x * a) == ["reserve(8)"]


def test_a_tangent_lies_after_its_region():
    procedure, factor = recurrence(lambda x, a: x + a)
    tangent, shadows = tangent_of(procedure, {factor}, smooth=False)
    assert (tangent.size, shadows[factor].base) == (16_000, 8000)
    assert sum("add(" in line for line in lines(tangent)) == 2
