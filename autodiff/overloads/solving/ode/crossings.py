"""Where a solution crosses a switch of its right-hand side, and what that adds to derivatives.

Let the rates jump from f⁻ to f⁺ at the time τ at which a margin g(t, y, p) passes zero. Then τ
moves by dτ = -(∂g/∂y dy + ∂g/∂p dp) / ġ, where ġ is taken along f⁻, and a tangent dy gains
(f⁻ - f⁺) dτ there.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from autodiff.overloads.solving.ode.stepper import (
    COINCIDENT,
    EPS,
    NO_SURFACE,
    SLIDES,
    add,
    copy,
    dot,
    fill,
    horner,
    is_finite,
    largest,
)
from autodiff.overloads.solving.ode.values import Rates
from autodiff.overloads.solving.switches import Switch, sides_and_margins, switches, with_every_kink
from autodiff.staging.compiled import Call, Evaluator
from autodiff.staging.program import Program
from autodiff.staging.subset import Abort, Floats, Record, floats
from autodiff.staging.templates import Template
from autodiff.tape.extend import linearize
from gradients.operation import Array

_RATIONAL = frozenset(
    "add subtract multiply divide negative square sum matmul "  # noqa: SIM905
    "stack concatenate getitem setitem add_at reshape transpose copy".split()
)
_RAMPS = ("expit", "tanh", "arctan", "erf", "erfc", "ndtr", "exp")  # as in 1 / (1 + exp(-x))
_HALVINGS = 60
_BESIDE = 2.0**20  # brackets from a crossing, where the rates show how much they vary anyway
_CLEAR = 2.0**12  # brackets
_TANGENT = 1e-9  # a speed across a switch, relative to that on its other side


class Surfaces(NamedTuple):
    """The switches of a right-hand side that `find` lists, and variants that describe them."""

    find: Callable[[Program, Collection[int], bool], list[Switch]]

    def of(self, template: Template, poles: bool = True) -> list[Switch]:
        if (self, poles) not in template.derived:
            found = self.find(template.program, (0, 1), poles)
            template.derived[self, poles] = [*found, *_ramps(template.program)]
        return template.derived[self, poles]  # type: ignore[no-any-return]

    def margin_of(self, template: Template, index: Array, *inputs: Array) -> list[Array]:
        _, margins = sides_and_margins(template.program, self.of(template), inputs)
        return [np.sum(np.where(np.arange(len(margins)) == index, margins, 0))]

    def sides(self, call: Call) -> Sequence[Array]:
        """A variant: the side of each switch, again those of the poles, and how many came first."""
        program, found = call.template.program, self.of(call.template)
        others = {each.equation.outputs for each in self.of(call.template, poles=False)}
        poles = [each for each in found if each.equation.outputs not in others]
        sides = [sides_and_margins(program, each, call.inputs)[0] for each in (found, poles)]
        return [*sides, float(len(sides[0]))]

    def margin(self, call: Call) -> Sequence[Array]:
        """A variant: the margin of the entry that the extra word names, and its gradients."""
        function = partial(self.margin_of, call.template, call.extra[0])
        linear = linearize(function, call.inputs, call.wanted)
        return [*linear.outputs, *linear.vjp([1.0], call.wanted)]


def _usual(program: Program, positions: Collection[int], poles: bool) -> list[Switch]:
    """The `switches` and the knots of tables, but no pole that only rational functions follow."""
    kept = {each.equation.outputs for each in switches(program, positions, False)}
    others = {x for each in program.equations if each.name not in _RATIONAL for x in each.inputs}
    for each in switches(program, positions, poles):
        outputs = each.equation.outputs
        if each.equation.name != "divide" or others & program.downstream(outputs):
            kept.add(outputs)
    found = with_every_kink(program, positions, poles)
    return [x for x in found if x.equation.outputs in kept or x.equation.name == "interp"]


def _along_ramp(x: Array, _: Array) -> tuple[Array, Array]:
    """The sides change in its middle and at both shoulders. None is 0, which stands for a tie."""
    return 1.0 + (x > -2.5) + (x > 0) + (x > 2.5), 0.0


def _ramps(program: Program) -> list[Switch]:
    """Smooth steps, whose slope is a spike that a tangent could stride over. They have no term.

    Vectors of states are left out, since a network crosses too many of those, and gently.
    """
    by_time, by_state, found = program.dependents([0]), program.dependents([1]), []
    for each in program.equations:
        if each.name in _RAMPS and program.types[slot := each.inputs[0]].dtype.kind == "f":
            if program.types[slot].size == 1 if slot in by_state else slot in by_time:
                found.append(Switch(each, _along_ramp))
    return found


USUAL, EVERY_KINK = Surfaces(_usual), Surfaces(with_every_kink)
"""Stepping over a kink only costs time, but the equation of a tangent jumps there."""


class Piece(Record):
    """The solution from `start` to `stop`, as a polynomial like a Stepper's. Pieces form a list."""

    start: float
    stop: float
    width: float
    n: int
    degree: int
    nodes: Floats
    coefficients: Floats
    previous: "Piece"
    following: "Piece"

    def __init__(self, start: float, stop: float, n: int, degree: int) -> None:
        self.start, self.stop, self.width, self.n = start, stop, stop - start, n
        self.degree, self.nodes = degree, floats(degree + (degree + 1) * n)
        self.coefficients = self.nodes[degree:]

    def at(self, t: float, out: Floats) -> None:
        u = (t - self.start) / self.width
        horner(self.coefficients, self.nodes, self.degree, self.n, u, self.n, out)


def line(start: float, stop: float, y: Floats, slope: Floats, n: int) -> Piece:
    piece = Piece(start, stop, n, 1)
    copy(y, piece.coefficients, n)
    add(piece.coefficients[n:], stop - start, slope, n)
    return piece


class Crossing(Record):
    """A switch between two neighbouring times. Crossings form a list.

    Attributes:
        has_term: Whether it has the next three.
        place: The path and the switch, a time on each side, and the states after and before.
        jump: f⁻ - f⁺.
        delay: The gradient of τ, by the state and then by the parameters.
    """

    before: float
    after: float
    has_term: bool
    place: Floats
    jump: Floats
    delay: Floats
    previous: "Crossing"
    following: "Crossing"

    def __init__(self, before: float, after: float) -> None:
        self.before, self.after = before, after


class Region(Record):
    """A path through the right-hand side, and the side of each of its switches."""

    path: int
    size: int
    with_poles: int  # whose sides follow once more
    sides: Floats

    def __init__(self, path: int, sides: Floats, count: int) -> None:
        self.path, self.with_poles, self.sides = path, count - 1, floats(count)
        self.size = int(sides[count - 1])
        copy(sides, self.sides, count)


class Locator(Record):
    """Walks along a curve, and brackets the next crossing between the times `a` and `b`.

    The point at `a` always lies in the region `left`.
    """

    rates: Rates
    sides: Evaluator
    margin: Evaluator
    n: int
    parameters: int
    first: float
    last: float
    report: Floats  # of a crossing that slides: its path, its switch, its time and its state
    left: Region
    right: Region
    a: float
    b: float
    y_a: Floats
    y_b: Floats
    f_a: Floats
    f_b: Floats
    point: Floats
    f: Floats
    allowed: Floats
    beside: Floats
    first_delay: Floats
    moved_at: float  # the last crossing that is not at a fixed time
    every_term: bool  # even one of zero, whose derivative need not be
    # Of the margin that was measured last: its value, its gradient, and its rates.
    value: float
    gradient: Floats
    speed: float
    speed_after: float

    def __init__(self, rates: Rates, sides: Evaluator, margin: Evaluator, parameters: int) -> None:
        self.rates, self.sides, self.margin, self.parameters = rates, sides, margin, parameters
        self.n = n = rates.size
        self.y_a, self.y_b, self.f_a, self.f_b = floats(n), floats(n), floats(n), floats(n)
        self.point, self.f, self.allowed = floats(n), floats(n), floats(n)
        self.beside, self.gradient = floats(4 * n), floats(n + parameters)
        self.first_delay, self.moved_at = floats(n + parameters), -math.inf

    def begin(self, t: float, y: Floats) -> None:
        self.a, self.left = t, self._region(t, y)
        copy(y, self.y_a, self.n)

    def finds(self, piece: Piece, samples: int) -> bool:
        """Walk to the end of `piece`, or to a crossing. Returns whether there is one."""
        start = self.a
        for i in range(1, samples + 1 if start < piece.stop else 0):
            self.b = piece.stop - (piece.stop - start) * (samples - i) / samples
            piece.at(self.b, self.y_b)
            if self._flipped(self.left, self.b, self.y_b, 0) >= 0:
                self._narrow(piece)
                return True
            self.a, self.y_a, self.y_b = self.b, self.y_b, self.y_a
        return False

    def cross(self) -> None:
        self.a, self.left, self.y_a, self.y_b = self.b, self.right, self.y_b, self.y_a

    def is_removable(self, piece: Piece) -> bool:
        """Whether this is a pole that the rates pass smoothly, as x / (1 - exp(-x)) does at 0.

        Rounding swamps them at the pole itself, so they are compared some way off.
        """
        left, n, at_pole = self.left, self.n, False
        if self._evaluates(self.sides, left.path, self.b, self.y_b):
            for i in range(left.size, left.with_poles):
                at_pole = at_pole or self.sides.entry.result[i] != left.sides[i]
        if not at_pole:
            return False
        for k in range(4):
            t = self.a + (k - 1.5) * 1e-4 * piece.width
            piece.at(t, self.point)
            self.rates.rates(t, self.point, self.beside[k * n :])
        for i in range(n):
            w, x, y, z = (
                self.beside[i],
                self.beside[n + i],
                self.beside[2 * n + i],
                self.beside[3 * n + i],
            )
            if not abs(y - x) <= abs(x - w) + abs(z - y) + 1e-8 * abs(x):
                return False
        return True

    def is_blurred(self, piece: Piece, atol: Floats, rtol: Floats) -> bool:
        """Whether this is a ramp that `piece` passes with a slope that is not the rates'.

        The stepper's estimate of its error can miss a ramp, and a tangent is sensitive to it.
        """
        n, worst, size = self.n, 0.0, 0.0
        piece.at(self.a - 1e-3 * piece.width, self.beside)
        piece.at(self.a + 1e-3 * piece.width, self.beside[n:])
        for i in range(n):
            scale = atol[i] + (rtol[i] + 1e6 * EPS) * abs(self.y_a[i])
            rise = piece.width * self.f_a[i]
            worst = max(worst, abs((self.beside[n + i] - self.beside[i]) / 2e-3 - rise) / scale)
            size = max(size, abs(rise) / scale)
        is_off = worst > 1e-2 + 1e-4 * size
        return is_off and self._is_flat(self._flipped(self.left, self.b, self.y_b, 0))

    def jumps(self) -> bool:
        """Whether the rates differ across the bracket by more than they do beside it."""
        n, allowed = self.n, self.allowed
        for i in range(n):
            allowed[i] = 8 * EPS * abs(self.f_a[i])
        for end in range(2):
            if self._lasts(end):
                f = self.f_b if end == 1 else self.f_a
                self.rates.rates(self._beyond(end), self.point, self.f)
                for i in range(n):
                    allowed[i] += abs(self.f[i] - f[i])
        for i in range(n):  # noqa: SIM110
            if abs(self.f_a[i] - self.f_b[i]) > allowed[i]:
                return True
        return False

    def crossing(self, jumps: bool) -> Crossing:
        """The term of the first switch that changed its side. The others follow from it."""
        found, n = Crossing(self.a, self.b), self.n
        index = self._deciding()
        is_known = index < self.left.size and self._measures(self.left, index, self.a, self.y_a)
        if is_known and self._is_fixed():
            return found
        self.moved_at = self.b
        for i in range(n):
            self.point[i] = self.y_b[i] - self.y_a[i]
        forward = self.speed - dot(self.gradient, self.f_a, n)  # the margin's rate by time alone
        forward = math.copysign(
            1.0, forward * (self.b - self.a) + dot(self.gradient, self.point, n)
        )
        before, after = forward * self.speed, forward * self.speed_after
        is_known = is_known and is_finite(self.gradient, n + self.parameters)
        if not jumps and not (
            is_known and abs(after - before) < 1e-6 * before and self._is_slight()
        ):
            return found
        if is_known and after < -_TANGENT * abs(before):
            self.report[0], self.report[1] = self.left.path, index
            self.report[2] = self.rates.sign * self.a
            copy(self.y_a, self.report[3:], n)
            raise Abort(SLIDES)
        if not (is_known and before > _TANGENT * abs(after)):
            raise Abort(NO_SURFACE)
        found.has_term, found.jump, found.delay = True, floats(n), floats(n + self.parameters)
        found.place = place = floats(4 + 2 * n)
        place[0], place[1] = self.left.path, index
        for end in range(2):  # clear of the switch, however its comparison is rounded
            place[2 + end] = self.rates.sign * self._along(1 + _CLEAR if end == 1 else -_CLEAR)
            copy(self.point, place[4 + (1 - end) * n :], n)
        for i in range(n):
            found.jump[i] = self.f_a[i] - self.f_b[i]
        add(found.delay, -1 / self.speed, self.gradient, n + self.parameters)
        return found

    def is_shared(self, jumps: bool) -> bool:
        """Whether several switches lie here, and move differently.

        Without a jump, only those of the time count: one dose may end just as an equal one starts.
        """
        count, near = self.n + self.parameters, 1e-9 * (self.last - self.first)
        if self.a - near < self.first or self.b + near > self.last:
            return False  # a kink, where either side will do
        is_first, delay = True, self.first_delay
        for end in range(2):
            region = self.right if end == 1 else self.left
            t, y = self.b if end == 1 else self.a, self.y_b if end == 1 else self.y_a
            other, y_other = self.a if end == 1 else self.b, self.y_a if end == 1 else self.y_b
            index = self._flipped(region, other, y_other, 0)
            while 0 <= index < region.size:
                if (
                    self._measures(region, index, t, y)
                    and abs(self.value) < near * abs(self.speed)
                    and (jumps or largest(self.gradient, self.n) == 0)
                ):
                    size = largest(delay, count)
                    for i in range(count):
                        if is_first:
                            delay[i] = self.gradient[i] / self.speed
                        elif abs(delay[i] - self.gradient[i] / self.speed) > 1e-6 * size:
                            return True
                    is_first = False
                index = self._flipped(region, other, y_other, index + 1)
        return False

    def path_through(self, shared: "Locator") -> Piece:
        """A short line beside the crossing of `shared`, along which its switches come one by one.

        This Locator has slightly different parameters, and the line has slightly different states.
        """
        n, span = self.n, shared.last - shared.first
        self.first, self.last, self.report = shared.first, shared.last, shared.report
        for i in range(n):
            self.f[i] = shared.y_a[i] + nudge(i) * span * shared.f_a[i]
        reach = 1e-10 * span
        while reach < 1e-5 * span:
            start, stop = max(shared.a - reach, self.first), min(shared.a + reach, self.last)
            copy(self.f, self.y_a, n)
            add(self.y_a, start - shared.a, shared.f_a, n)
            piece = line(start, stop, self.y_a, shared.f_a, n)
            piece.at(stop, self.y_b)
            if self._flipped(shared.left, start, self.y_a, 0) < 0:
                if self._flipped(shared.right, stop, self.y_b, 0) < 0:
                    self.a, self.left = start, shared.left
                    return piece
            reach *= 4
        raise Abort(COINCIDENT)

    def _deciding(self) -> int:
        """The first switch that changed its side, or the number of switches if none can tell.

        A flat margin may single out one point, which needs no term. But if both sides last, or a
        state leaves 0 upon a crossing that moves, a later switch has to say how this one moves.
        """
        left = self.left
        index = self._flipped(left, self.b, self.y_b, 0)
        follows = self.a - self.moved_at < 1e-6 * (self.last - self.first)
        if not (self._is_flat(index) and self._lasts(1) and (follows or self._lasts(0))):
            return index
        while index >= 0 and self._is_flat(index):
            index = self._flipped(left, self.b, self.y_b, index + 1)
        return index if index >= 0 else left.size

    def _is_flat(self, index: int) -> bool:
        is_known = index < self.left.size and self._measures(self.left, index, self.a, self.y_a)
        return is_known and self._is_fixed() and self.speed == 0

    def _lasts(self, end: int) -> bool:
        """Whether the region at that end of the bracket reaches some way beyond it."""
        t = self._beyond(end)
        region = self.right if end == 1 else self.left
        return self.first <= t <= self.last and self._flipped(region, t, self.point, 0) < 0

    def _beyond(self, end: int) -> float:
        return self._along(1 + _BESIDE if end == 1 else -_BESIDE)

    def _narrow(self, piece: Piece) -> None:
        for _ in range(_HALVINGS):
            middle = (self.a + self.b) / 2
            if not self.a < middle < self.b:
                break
            piece.at(middle, self.point)
            if self._flipped(self.left, middle, self.point, 0) < 0:
                self.a, self.y_a, self.point = middle, self.point, self.y_a
            else:
                self.b, self.y_b, self.point = middle, self.point, self.y_b
        self._pass_tie()
        self.rates.rates(self.a, self.y_a, self.f_a)
        self.right = self._region(self.b, self.y_b)
        copy(self.f, self.f_b, self.n)

    def _pass_tie(self) -> None:
        """The sign of zero is a side of its own, and a pole has no value. Move `b` beyond those."""
        index, multiple = self._flipped(self.left, self.b, self.y_b, 0), 1.0
        if index == self.left.size:
            return
        side = self.sides.entry.result[index]
        while side == 0 and multiple < _BESIDE:
            multiple *= 4
            t = self._along(multiple)
            if not self._evaluates(self.sides, self.left.path, t, self.point):
                return
            if self.sides.entry.result[index] != side:
                self.b, self.y_b, self.point = t, self.point, self.y_b
                return

    def _along(self, multiple: float) -> float:
        """Set `point` to that multiple of the bracket from `a`, and return its time."""
        for i in range(self.n):
            self.point[i] = self.y_a[i] + multiple * (self.y_b[i] - self.y_a[i])
        return self.a + multiple * (self.b - self.a)

    def _region(self, t: float, y: Floats) -> Region:
        self.rates.rates(t, y, self.f)
        path = self.rates.function.entry.path
        if not self._evaluates(self.sides, path, t, y):
            raise Abort(NO_SURFACE)
        return Region(path, self.sides.entry.result, self.sides.entry.size)

    def _evaluates(self, function: Evaluator, path: int, t: float, y: Floats) -> bool:
        function.x[0] = self.rates.sign * t
        copy(y, function.x[1:], self.n)
        return function.evaluate_on(path)

    def _flipped(self, region: Region, t: float, y: Floats, start: int) -> int:
        """The first switch from `start` on that has another side at this point, or -1.

        It is the number of switches if they cannot be computed there.
        """
        if not self._evaluates(self.sides, region.path, t, y):
            return region.size
        found = self.sides.entry.result
        for i in range(start, region.size):
            if found[i] < region.sides[i] or found[i] > region.sides[i]:
                return i
        return -1

    def _measures(self, region: Region, index: int, t: float, y: Floats) -> bool:
        n = self.n
        self.margin.x[1 + n] = index
        if not self._evaluates(self.margin, region.path, t, y):
            return False
        result = self.margin.entry.result
        copy(result[2:], self.gradient, n)
        fill(self.gradient[n:], 0.0, self.parameters)
        self.margin.add_gradient(2 + n, 1.0, self.gradient[n:])
        self.value = result[0]
        self.speed = self.rates.sign * result[1] + dot(self.gradient, self.f_a, n)
        self.speed_after = self.rates.sign * result[1] + dot(self.gradient, self.f_b, n)
        return True

    def _is_slight(self) -> bool:
        """Whether the rates differ across the bracket, but too little for `jumps` to tell."""
        differs, size = False, largest(self.f_a, self.n)
        for i in range(self.n):
            gap = abs(self.f_a[i] - self.f_b[i])
            if not gap <= 1e-7 * size:
                return False
            differs = differs or gap > 0
        return differs or self.every_term

    def _is_fixed(self) -> bool:
        count = self.n + self.parameters
        return is_finite(self.gradient, count) and largest(self.gradient, count) == 0


def nudge(key: int) -> float:
    """A tiny fraction that differs from one `key` to the next."""
    return 1e-10 * (1 + (key * 7919 + 13) % 1009 / 1009)
