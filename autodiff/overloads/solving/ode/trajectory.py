"""The solution that derivatives are taken along: solved again, stored, and cut at each switch.

It is never found by running the equation backward, which would be unstable.
"""

import math

from autodiff.overloads.solving.ode.crossings import Crossing, Locator, Piece, line, nudge
from autodiff.overloads.solving.ode.newton_matrix import NewtonMatrix
from autodiff.overloads.solving.ode.stepper import (
    COINCIDENT,
    FAILED,
    STIFF,
    Stepper,
    copy,
    fill,
    is_finite,
    largest,
    spacing,
)
from autodiff.overloads.solving.ode.values import SIZE, Rates, configured
from autodiff.staging.compiled import Evaluator
from autodiff.staging.subset import Abort, Floats, Ints, Record, floats

# The entries of `options`.
PARAMETERS, WORDS, HAS_SWITCHES, MAY_BE_STIFF, PULLS, OPEN_END, EVERY_TERM = range(7)
# The last entry of `report`, after what a Locator writes there, counts the jumps of a tangent.
# It is -1 if two of them coincide.

_SAMPLES = 4  # points in each step at which the switches are looked at
_MOST_HOPS = 200


def fill_jacobian(matrix: NewtonMatrix, derivative: Evaluator, sign: float, flips: bool) -> None:
    """From a pushforward or a pullback whose time and state are set. Infinite slopes count as 0."""
    seed = derivative.x[1 + matrix.n :]
    for colour in range(matrix.colours):
        for i in range(matrix.n):
            seed[i] = sign if matrix.colour_of[i] == colour else 0.0
        product = derivative.evaluate()
        fill(seed, 1.0, matrix.n)
        matrix.take(colour, product, seed, flips)


class _ExactRates(Rates):
    """With the exact Jacobian, since differences across a switch would stall Newton's method."""

    derivative: Evaluator
    pulls: bool
    still: Floats

    def linearise(self, t: float, z: Floats, rates: Floats, steps: Floats) -> None:
        self.derivative.x[0], self.derivative.direction = self.sign * t, self.still
        copy(z, self.derivative.x[1:], self.size)
        fill_jacobian(self.matrix, self.derivative, self.sign, self.pulls)


class Progress(Record):
    """Watches over the steps of a solve for a derivative.

    It aborts with STIFF if an explicit method is held back by stability and an implicit one may be
    used, and with FAILED if there is no getting on.
    """

    may_be_stiff: bool
    held_back: int
    hops: int

    def __init__(self, may_be_stiff: bool) -> None:
        self.may_be_stiff = may_be_stiff

    def steps(self, stepper: Stepper, limit: float, end: float) -> bool:
        """Returns False if the caller has to hop over a singular point, by Euler's method."""
        if not stepper.step(limit):
            self.hops += 1
            if self.hops > _MOST_HOPS or not is_finite(stepper.y, stepper.n):
                raise Abort(FAILED)
            return False
        self.hops = max(self.hops - int(stepper.h > 1e3 * spacing(stepper.t)), 0)
        self.held_back = self.held_back + 1 if stepper.stiffness > 2 else max(self.held_back - 1, 0)
        if self.may_be_stiff and self.held_back > 15 and end - stepper.t > 200 * stepper.h:
            raise Abort(STIFF)
        return True


def hop_from(t: float, span: float) -> float:
    return t + max(40 * spacing(t), 1e-20 * span)


class Trajectory(Record):
    """The solution from `start` to `end`, in the time that is reflected by `sign`."""

    n: int
    parameters: int
    sign: float
    start: float
    end: float
    peak: float  # the largest entry of any state
    derivative: Evaluator
    stepper: Stepper
    progress: Progress
    locator: Locator
    beside: Locator  # with other parameters, for switches that coincide
    has_switches: bool
    last: Piece
    cursor: Piece
    # The list of crossings has one without a term at each end.
    first_crossing: Crossing
    last_crossing: Crossing
    mark: Floats  # the next of those where the solver slowed down; see `Slowdowns`
    marks_left: int
    last_bound: float
    coincide: bool
    open_end: bool
    y: Floats
    f: Floats

    def __init__(
        self,
        method: type[Stepper],
        function: Floats,
        derivative: Floats,
        captured: Floats,
        layout: Ints,
        settings: Floats,
        options: Ints,
        sign: float,
    ) -> None:
        self.n = n = int(settings[SIZE])
        self.parameters, self.sign, self.y, self.f = options[PARAMETERS], sign, floats(n), floats(n)
        rates = _ExactRates(Evaluator(function, captured), n, sign, NewtonMatrix(layout))
        rates.derivative = self.derivative = Evaluator(derivative, captured)
        rates.pulls, rates.still = options[PULLS] != 0, floats(self.parameters)
        self.stepper = configured(method, rates, settings)
        self.progress = Progress(options[MAY_BE_STIFF] != 0)
        self.has_switches, self.open_end = options[HAS_SWITCHES] != 0, options[OPEN_END] != 0
        self.locator = self.beside = Locator(rates, rates.function, rates.function, self.parameters)
        self.locator.every_term = options[EVERY_TERM] != 0

    def watch(
        self, function: Floats, sides: Floats, margin: Floats, moving: Ints, words: int
    ) -> None:
        """Prepare to find crossings. `moving` has the places of the parameters."""
        rates, other = self.locator.rates, floats(words)
        captured = rates.function.captured
        self.locator.sides = Evaluator(sides, captured)
        self.locator.margin = Evaluator(margin, captured)
        copy(captured, other, words)
        for i in range(self.parameters):
            x = captured[moving[i]]
            other[moving[i]] = x + nudge(self.n + i) * (x if x != 0 else 1.0)
        rates = Rates(Evaluator(function, other), self.n, self.sign, rates.matrix)
        self.beside = Locator(
            rates, Evaluator(sides, other), Evaluator(margin, other), self.parameters
        )

    def solve(self, y0: Floats, start: float, end: float, marks: Floats, report: Floats) -> None:
        n, stepper = self.n, self.stepper
        self.mark, self.marks_left, self.last_bound = marks[2:], int(marks[0]), marks[1]
        self.start, self.end, self.peak = start, end, largest(y0, n)
        self.last = self.cursor = line(start - 1 - abs(start), start, y0, self.f, n)
        self.first_crossing = self.last_crossing = Crossing(start, start)
        self.locator.first, self.locator.last, self.locator.report = start, end, report
        stepper.t = start
        if start < end:
            stepper.start(start, y0, end, 0.0)
        if start < end and self.has_switches:
            self.locator.begin(start, y0)
        while stepper.t < end:
            if self.progress.steps(stepper, self._limit(), end):
                self._keep_step()
            else:
                self._keep_line(stepper.t, stepper.y, hop_from(stepper.t, end - start))
            self.peak = max(self.peak, largest(stepper.y, n))
            while self.has_switches and self._crosses():
                pass
        self._keep_crossing(Crossing(end, end))

    def piece_at(self, t: float) -> Piece:
        piece = self.cursor
        while t > piece.stop and piece.stop < self.end:
            piece = piece.following
        while t < piece.start and piece.start >= self.start:
            piece = piece.previous
        self.cursor = piece
        return piece

    def horizon(self, t: float, forward: bool) -> float:
        """A few steps on. A derivative must not stride over what the solution slowed down for.

        So the steps have to be of like size: a steep `expit` takes only one or two short ones.
        """
        piece, shortest, longest = self.piece_at(t), math.inf, 0.0
        for _ in range(4):
            if piece.stop > t if forward else piece.start < t:
                shortest, longest = min(shortest, piece.width), max(longest, piece.width)
            if piece.stop >= self.end if forward else piece.start <= self.start:
                break
            beyond = piece.following if forward else piece.previous
            if 4 * beyond.width < longest or beyond.width > 4 * shortest:
                break
            piece = beyond
        return piece.stop if forward else piece.start

    def _limit(self) -> float:
        """How far the next step may go. It stops at each mark, and goes on slowly from there."""
        stepper = self.stepper
        while self.marks_left > 0 and self.mark[0] <= stepper.t + self.mark[1]:
            if stepper.t <= self.mark[0] + self.mark[1]:
                stepper.h = min(stepper.h, 8 * self.mark[1])
            self.mark, self.marks_left = self.mark[2:], self.marks_left - 1
        if self.marks_left > 0:
            return min(self.mark[0], self.end)
        return min(stepper.t + self.last_bound, self.end) if self.last_bound > 0 else self.end

    def _keep(self, piece: Piece) -> None:
        piece.previous, self.last.following, self.last = self.last, piece, piece

    def _keep_step(self) -> None:
        stepper, n = self.stepper, self.n
        stepper.fit()
        piece = Piece(stepper.t_old, stepper.t, n, stepper.degree)
        copy(stepper.nodes, piece.nodes, stepper.degree)
        for k in range(stepper.degree + 1):
            copy(stepper.coefficients[k * stepper.stride :], piece.coefficients[k * n :], n)
        self._keep(piece)

    def _keep_line(self, t: float, y: Floats, stop: float) -> None:
        self.locator.rates.rates(t, y, self.f)
        self._keep(line(t, min(stop, self.end), y, self.f, self.n))
        self.last.at(self.last.stop, self.y)
        self._restart(self.last.stop, self.y, 4 * (stop - t))

    def _restart(self, t: float, y: Floats, h: float) -> None:
        self.last.stop = self.stepper.t = t
        if t < self.end:
            self.stepper.start(t, y, self.end, h)

    def _crosses(self) -> bool:
        """Deal with the next crossing in the last piece. Returns whether to look for another."""
        locator, n, start = self.locator, self.n, self.locator.a
        copy(locator.y_a, self.y, n)
        if not locator.finds(self.last, _SAMPLES):
            return False
        if locator.is_removable(self.last):
            locator.cross()
            return True
        distance = locator.b - start
        if not locator.jumps():
            may_refine = self.last.degree > 1 and distance > 1e3 * spacing(start)
            if may_refine and locator.is_blurred(self.last, self.stepper.atol, self.stepper.rtol):
                self._retreat(start)
                self._restart(start, self.y, 0.7 * distance)
                return False
            self._keep_terms(False)
            locator.cross()
            return True
        # The polynomial of a step across a jump is poor. So close in on it, and end on a line.
        if self.last.degree > 1:
            locator.rates.rates(start, self.y, self.f)
            is_near = (
                distance < 1e-6 * (self.end - self.start) and self._error(distance, self.f) < 0.1
            )
            if is_near or distance < 1e3 * spacing(start):
                self._retreat(start)
                self._keep_line(start, self.y, start + 2 * distance)
                return True
            if self._error(distance, locator.f_b) > 1:
                self._retreat(start)
                self._restart(start, self.y, 0.98 * distance)
                return False
        self._keep_terms(True)
        locator.cross()
        self._restart(min(locator.a, self.end), locator.y_a, 0.0)
        return False

    def _retreat(self, t: float) -> None:
        self.last.stop = self.locator.a = t
        copy(self.y, self.locator.y_a, self.n)

    def _error(self, distance: float, f: Floats) -> float:
        """What rates of `f` in the place of those before the crossing would make of the states."""
        stepper, locator, worst = self.stepper, self.locator, 0.0
        for i in range(self.n):
            scale = stepper.atol[i] + stepper.rtol[i] * abs(locator.y_a[i])
            worst = max(worst, distance * abs(f[i] - locator.f_a[i]) / scale)
        return worst

    def _keep_terms(self, jumps: bool) -> None:
        locator, beside = self.locator, self.beside
        if self.open_end and self.end - locator.a < 1e-5 * (self.end - self.start):
            return
        found = locator.crossing(jumps)
        if not locator.is_shared(jumps):
            self._keep_crossing(found)
            return
        self.coincide, locator.report[0] = True, -1  # an unknown path now comes of that
        piece = beside.path_through(locator)
        while beside.finds(piece, 1):
            jumps = beside.jumps()
            found = beside.crossing(jumps)
            if jumps and beside.is_shared(True):
                raise Abort(COINCIDENT)
            found.before, found.after = locator.a, locator.b
            self._keep_crossing(found)
            beside.cross()
        locator.report[0] = 0

    def _keep_crossing(self, crossing: Crossing) -> None:
        crossing.previous, self.last_crossing.following = self.last_crossing, crossing
        self.last_crossing = crossing
