"""Where an integrand crosses one of its switches, and what that adds to the derivative.

Let it jump from f⁻ to f⁺ at the place τ at which a margin g(x, p) passes zero. Then τ moves by
dτ = -(∂g/∂p) dp / (∂g/∂x), and the integral gains (f⁻ - f⁺) dτ.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.overloads.solving.scalars import Compiled
from autodiff.overloads.solving.switches import Switch, sides_and_margins, with_every_kink
from autodiff.staging.compiled import Call, Evaluator
from autodiff.staging.subset import Abort, Floats, Record, address, floats
from autodiff.staging.templates import Template
from autodiff.tape import detached
from autodiff.tape.extend import linearize
from gradients.operation import Array

COINCIDENT, NO_SURFACE = 2, 3
"""Codes of an Abort."""

_HALVINGS = 60
_WIDTH = 2.0**-46  # of each half of the bracket around a crossing, relative to its place
_BESIDE = 256  # such widths from a crossing, the integrand shows its slope and its roughness
_PROBES = 8  # on each side, to tell a crossing from rounding errors that flip a switch at random
_ROUNDING = 2.0**-48


def switches_of(template: Template) -> list[Switch]:
    """Those that may change their side with x. On a pinned path, its constants do too."""
    positions = list(template.program.inputs) if template.pinned else [0]
    return with_every_kink(template.program, positions)


def sides(call: Call) -> Sequence[Array]:
    """A variant: the side of each switch."""
    return sides_and_margins(call.template.program, switches_of(call.template), call.inputs)[:1]


def margin(call: Call) -> Sequence[Array]:
    """A variant: the margin that the extra word names, and its gradients."""
    program = call.template.program
    moving = program.dependents(call.wanted[1:])

    def chosen(x: Array, *pieces: Array) -> list[Array]:
        found = [
            each if moving.intersection(each.equation.inputs) else _fixed(each, x)
            for each in switches_of(call.template)
        ]
        _, margins = sides_and_margins(program, found, [x, *pieces])
        return [np.sum(np.where(np.arange(len(margins)) == call.extra[0], margins, 0))]

    linear = linearize(chosen, call.inputs, call.wanted)
    return [*linear.outputs, *linear.vjp([1.0], call.wanted)]


def _fixed(switch: Switch, x: Array) -> Switch:
    """A switch that no parameter moves, with a margin that says so even if it had none."""
    original: Callable[..., Any] = switch.describe

    def describe(*values: Array) -> tuple[Array, Array]:
        side, own = original(*values)
        return side, x - detached(x) + np.zeros(np.shape(own))

    return switch._replace(describe=describe)


class _Counted(Record):
    """The place of a jump whose term has been added. They form a list."""

    place: float
    previous: "_Counted"

    def __init__(self, place: float) -> None:
        self.place = place


class Jumps(Record):
    """Looks for crossings between the places `first` and `last`, and sums the terms of the jumps.

    Attributes:
        is_pinned: Each path holds at one point only, so switches are compared across paths.
        reference: The sides at the place that a search starts from. NaN for one to ignore.
        below, above: The bracket around the crossing that was found last.
    """

    f: Compiled
    sides: Evaluator
    margin: Evaluator
    parameters: int
    is_pinned: bool
    first: float
    last: float
    path: int
    size: int
    room: int
    reference: Floats
    spare: Floats
    slopes: Floats
    speed: Floats
    below: float
    above: float
    terms: Floats
    has_terms: bool
    counted: _Counted

    def __init__(self, f: Compiled, sides: Evaluator, margin: Evaluator, parameters: int) -> None:
        self.f, self.sides, self.margin, self.parameters = f, sides, margin, parameters
        self.terms, self.slopes = floats(parameters), floats(parameters)
        self.speed = floats(parameters)

    def finds(self, places: Floats, count: int) -> bool:
        """Whether a switch changes its side among the sorted `places`.

        The two outer ones may be singular, so the integrand itself is not evaluated there.
        """
        if not self._start_at(places[1]):
            return False
        for i in range(count):
            while self._flipped(self.reference, places[i], 0) >= 0:
                if self._crosses(places[max(i - 1, 1)], places[i]):
                    return True
        return False

    def _start_at(self, x: float) -> bool:
        self.f.at(x)
        self.path = self.f.function.entry.path
        if not self._evaluates(self.sides, x):
            return False
        self.size = self.sides.entry.size
        if self.size > self.room:
            self.reference, self.spare, self.room = floats(self.size), floats(self.size), self.size
        for i in range(self.size):
            self.reference[i] = self.sides.entry.result[i]
        return True

    def _evaluates(self, function: Evaluator, x: float) -> bool:
        if self.is_pinned:
            self.f.at(x)
            self.path = self.f.function.entry.path
        function.x[0] = x
        return function.evaluate_on(self.path)

    def _flipped(self, reference: Floats, x: float, start: int) -> int:
        """The first switch from `start` on that has another side at `x`, or -1."""
        if self._evaluates(self.sides, x):
            found = self.sides.entry.result
            for i in range(start, min(self.size, self.sides.entry.size)):
                if found[i] < reference[i] or found[i] > reference[i]:
                    return i
        return -1

    def _crosses(self, inside: float, outside: float) -> bool:
        """Narrow down a change of side. If it is only noise, ignore that switch from now on."""
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            if abs(outside - inside) < _WIDTH / 32 * abs(middle):
                break
            if self._flipped(self.reference, middle, 0) < 0:
                inside = middle
            else:
                outside = middle
        index = self._flipped(self.reference, outside, 0)
        width = math.copysign(
            max(_WIDTH * abs(inside), 32 * abs(outside - inside)), outside - inside
        )
        near, far = self._clipped(inside - width), self._clipped(inside + width)
        gap = self._gap(near, far)
        if abs(gap) <= 1e-6 * abs(self.f.at(near)) and self._is_noise(index, near, far):
            self.reference[index] = math.nan
            return False
        self.below, self.above = min(near, far), max(near, far)
        if gap != 0 and not self._was_counted():
            self._add_term(near, far, gap if near < far else -gap)
        return True

    def _clipped(self, x: float) -> float:
        return min(max(x, self.first), self.last)

    def _remember(self, x: float) -> None:
        """Set `spare` to the sides at `x`."""
        size = self.sides.entry.size if self._evaluates(self.sides, x) else 0
        for i in range(self.size):
            is_known = i < size and not math.isnan(self.reference[i])
            self.spare[i] = self.sides.entry.result[i] if is_known else math.nan

    def _is_noise(self, index: int, near: float, far: float) -> bool:
        for end in range(2):
            x, other = near if end == 0 else far, far if end == 0 else near
            self._remember(x)
            for i in range(1, 1 + _PROBES):
                beside = self._clipped(x + i * _BESIDE * (x - other))
                if self._flipped(self.spare, beside, index) == index:
                    return True
        return False

    def _gap(self, near: float, far: float) -> float:
        """The step from `far` to `near`, or zero if slope and rounding explain it.

        Both are measured beside it, so the size of the integrand elsewhere does not matter. At an
        infinite slope, as of a square root, a straight line misses by more than the step.
        """
        gap = allowed = 0.0
        for end in range(2):
            x, other = near if end == 0 else far, far if end == 0 else near
            value, reach, rise = self.f.at(x), _BESIDE * (x - other) / 2, 0.0
            self._remember(x)
            if self.first <= x + reach <= self.last and self._flipped(self.spare, x + reach, 0) < 0:
                rise = self.f.at(x + reach) - value
                allowed += 8 * abs(rise - 2 * (self.f.at(x + reach / 2) - value))
            allowed += _ROUNDING * abs(value) + 0.25 * abs(rise) / _BESIDE
            gap += (1 - 2 * end) * (value - rise / _BESIDE)
        return 0.0 if abs(gap) <= allowed else gap

    def _was_counted(self) -> bool:
        """Two intervals find a jump that lies where they meet."""
        each = self.counted
        while address(each) != 0:
            if self.below <= each.place <= self.above:
                return True
            each = each.previous
        each = _Counted((self.below + self.above) / 2)
        each.previous, self.counted = self.counted, each
        return False

    def _add_term(self, near: float, far: float, gap: float) -> None:
        """All switches that lie here must move alike. Others follow a jump of their operand."""
        is_known, index = False, self._flipped(self.reference, far, 0)
        while index >= 0:
            distance = self._measure(index, near)
            if distance < (1e-9 * max(abs(near), 1.0) if is_known else math.inf):
                size = differs = 0.0
                for i in range(self.parameters):
                    size += abs(self.slopes[i])
                    differs += abs(self.slopes[i] - self.speed[i])
                    self.speed[i] = self.slopes[i]
                if is_known and differs > 1e-6 * size:
                    raise Abort(COINCIDENT)
                is_known = True
            index = self._flipped(self.reference, far, index + 1)
        for i in range(self.parameters):
            if not is_known or (self.is_pinned and self.speed[i] != 0):
                raise Abort(NO_SURFACE)
            if self.speed[i] != 0:
                self.terms[i] += gap * self.speed[i]
                self.has_terms = True

    def _measure(self, index: int, x: float) -> float:
        """Set `slopes` to the gradient of a switch's τ. Returns its distance, or NaN if unknown."""
        self.margin.x[1] = index
        if not self._evaluates(self.margin, x):
            return math.nan
        for i in range(self.parameters):
            self.slopes[i] = 0.0
        value, steepness = self.margin.entry.result[0], self.margin.entry.result[1]
        self.margin.add_gradient(2, -1 / steepness, self.slopes)
        total = steepness
        for i in range(self.parameters):
            total += self.slopes[i]
        return abs(value / steepness) if math.isfinite(total) else math.nan
