"""Checks that no result depends on the inputs through a comparison alone; see `tape.doubts`.

The tape cannot see the comparisons of a staged loop, so the loop tests them itself. It carries a
tangent along one direction, which gives the *reach* of each comparison: the relative step of the
inputs that would reverse it. If a check fails, Python runs the loop and the tape settles it.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import DOUBLE, INDEX
from autodiff.compiler.loops.ir import (
    Address,
    Failure,
    Loop,
    Procedure,
    Region,
    Store,
    Tie,
    Value,
    walk,
)
from autodiff.compiler.loops.numbers import Number, convert, number
from autodiff.compiler.loops.passes.analysis import active, prune
from autodiff.compiler.loops.passes.tangent import EXTREMES, Tangent

_THIN = 2e-3  # a tie is a doubt if its reach is less
_ROUNDING = 1e-12  # the margin of an exact tie, relative to the numbers that were compared
_LOOSEST, _FAR_WITHIN = 1e-2, 1e-3  # what counts as a tolerance, and as well inside it
_BY_CHANCE = 1e-5  # a long loop may get this close to the edge of a tolerance
_BESIDE_ZERO = 1e-4  # the step over which a magnitude takes its slope, which is 0 at zero
# A search: `_STREAK` reaches in a row lie below `_DROP` of an earlier one, which fades by `_FADE`.
_STREAK, _DROP, _FADE = 6, 2e-2, 0.9
_PLUNGE = 1e-6  # the same drop, for a streak of half the length
_ON_GRID = 1e-9  # in cells: a step this near is met on purpose, and is no search
_KINKS = frozenset({"absolute", "fabs", "hypot", "cone_root", "arctan2", *EXTREMES})
_DEPTH = 5  # operations between two kinks that are taken to meet
_KINKS_MEET = Failure("two kinks in it meet", "", 0, is_doubt=True)


class Doubts(Tangent):
    """Turns each Tie into checks. Their state lies after the tangents, from `self.size` on."""

    def __init__(self, source: Procedure, sources: Collection[Region]) -> None:
        super().__init__(source, sources)
        self.size = 2 * source.size
        self._least: list[tuple[Address, Failure]] = []  # the reach of each Tie in this sweep
        self._meeting = _meeting_kinks(source, sources)

    def tangent(self, value: Value) -> Number:
        tangent = super().tangent(value)
        x = value.operands[0]
        if value in self._meeting:
            self._check_kink(value)
        if value.op in ("absolute", "fabs", "hypot"):
            steps = [abs(self.tangents[y]) for y in value.operands if y in self.tangents]
            return np.where(number(self.get(value)) == 0, steps[0] + steps[-1], tangent)
        if value.op in ("square", "power") or (value.op == "multiply" and x is value.operands[1]):
            step = self.tangents.get(x, 0)
            return np.where(number(self.get(x)) == 0, _BESIDE_ZERO * step * step, tangent)
        if value.op in ("sqrt", "cone_root"):
            step = np.sqrt(abs(self.tangents[x]) / _BESIDE_ZERO)
            return np.where(number(self.get(x)) == 0, step, tangent)
        return tangent

    def _check_kink(self, kink: Value) -> None:
        """Two kinks may cancel into a smooth function, whose slope their shares would miss."""
        xs = [number(self.get(x)) for x in kink.operands]
        steps = [convert(self.out, self.tangents.get(x, 0), xs[0].kind) for x in kink.operands]
        if kink.op in EXTREMES:
            is_crossed = (xs[0] == xs[1]) & (abs(steps[0] - steps[1]) > _ROUNDING * abs(steps[0]))
        else:
            is_crossed = (xs[0] == 0) & (xs[-1] == 0) & ((steps[0] != 0) | (steps[-1] != 0))
        self.out.check((~is_crossed).value, _KINKS_MEET)

    def visit_Tie(self, tie: Tie) -> None:
        if tie.left is tie.right or self.tangents.keys().isdisjoint((tie.left, tie.right)):
            return
        out, sides = self.out, (tie.left, tie.right)
        if tie.right.op == "constant" and np.isnan(tie.right.detail):  # a test for NaN
            return out.check(np.isfinite(number(self.get(tie.left))).value, tie.failure)
        a, b = (convert(out, number(self.get(x)), np.float64) for x in sides)
        da, db = (convert(out, self.tangents.get(x, 0), np.float64) for x in sides)
        margin, slope = abs(a - b), abs(da - db)
        if not tie.is_step:
            self._check_margin(tie, a, b, slope)
        if not tie.orders:
            return
        reach = np.fmin(margin / slope, 1.0)
        if tie.is_step:
            reach = np.where(margin > _ON_GRID * abs(a), reach, 1.0)
        if out.block.kind == "sweep":
            self._least.append((self.cell(DOUBLE), tie.failure))
            out.store(self._least[-1][0], (1 - reach).value, "maximum")
        else:
            self._watch_for_a_search(reach, tie.failure, (reach < 1) | (not tie.is_step))

    def _check_margin(self, tie: Tie, a: Number, b: Number, slope: Number) -> None:
        """An exact tie must not move, and a number must not be about to leave its tolerance."""
        rounding = min(_ROUNDING * np.finfo(tie.left.dtype).eps / np.finfo(float).eps, 1e-7)
        exact = rounding * abs(a)
        doubt = (abs(a - b) <= exact) & ~(_THIN * slope <= exact + 1e-100)
        for size, bound in ((abs(a), b), (abs(b), a)) if tie.orders else ():
            small, within = bound <= _LOOSEST, size <= _FAR_WITHIN * bound
            if (small & (bound > 0)).value.high:
                near = np.where(within, _THIN, _BY_CHANCE)
                doubt = doubt | ((size < bound) & small & (near * slope > bound))
        self.out.check((~doubt).value, tie.failure)

    def visit_Loop(self, source: Loop) -> None:
        super().visit_Loop(source)
        while self._least:
            cell, failure = self._least.pop()
            self._watch_for_a_search(1 - number(self.out.load(cell, DOUBLE)), failure)
            self.out.store(cell, self.out.constant(0, DOUBLE))

    def _watch_for_a_search(self, reach: Number, failure: Failure, counts: Any = True) -> None:
        out, (peaks, streaks) = self.out, map(self._lasting_cell, (DOUBLE, INDEX))
        peak = np.maximum(reach * counts, _FADE * number(out.load(peaks, DOUBLE)))
        streak = np.where(reach < _DROP * peak, number(out.load(streaks, INDEX)) + 1, 0)
        out.store(peaks, peak.value)
        out.store(streaks, streak.value)
        is_long = (streak >= _STREAK) | ((streak >= _STREAK // 2) & (reach < _PLUNGE * peak))
        out.check((~is_long | (reach > _THIN)).value, failure)

    def _lasting_cell(self, dtype: np.dtype) -> Address:
        address = self.cell(dtype)
        address.region.spans.append((self.size, 8))
        self.size += 8
        return address


def _meeting_kinks(procedure: Procedure, sources: Collection[Region]) -> set[Value]:
    """The kinks with a slope that lie a few operations after another such kink."""
    sloping, stored = active(procedure, sources), defaultdict(list)
    for statement in walk(procedure.body):
        if type(statement) is Store:
            stored[statement.address.region].append(statement.value)
    kinks = {x for x in sloping if type(x) is Value and x.op in _KINKS}

    def follows_another(kink: Value) -> bool:
        reached = {kink}
        for _ in range(_DEPTH):
            earlier = (stored[x.detail.region] if x.op == "load" else x.operands for x in reached)
            reached = {x for values in earlier for x in values if x in sloping and x is not kink}
            if reached & kinks:
                return True
        return False

    return {kink for kink in kinks if kink.op == "arctan2" or follows_another(kink)}


def has_ties(procedure: Procedure, sources: Collection[Region]) -> bool:
    """Whether `with_checks` has anything to do."""
    is_compared = any(type(statement) is Tie for statement in walk(procedure.body))
    return is_compared or bool(_meeting_kinks(procedure, sources))


def with_checks(source: Procedure, sources: Collection[Region]) -> Procedure:
    """`source` with checks for its ties. The tangents of the inputs have to be filled in."""
    doubts = Doubts(source, sources)
    body = doubts.run()
    return prune(Procedure(body, -(-doubts.size // 64) * 64, source.results))
