"""The tangent and adjoint equations of y' = f(t, y, p), along a stored Trajectory.

Forward in time, a tangent obeys dy' = (∂f/∂y) dy + (∂f/∂p) dp. Backward in time, the adjoint obeys
λ' = -(∂f/∂y)ᵀ λ and μ' = -(∂f/∂p)ᵀ λ, and takes up the cotangent of each output as it passes. λ
ends as the gradient of y(t₀), and μ as that of p. Each has its own control of the error, and takes
a term at each crossing.

A slope may be infinite, as that of sqrt(y) is where y starts from 0. So the ends of each stretch
are approached but never evaluated. An unknown whose rate cannot be integrated is *lost*: it ends as
NaN, and so does each one that comes to depend on it.
"""

import math
from abc import abstractmethod

from autodiff.overloads.solving.ode.stepper import (
    Equation,
    Stepper,
    add,
    copy,
    dot,
    fill,
    is_finite,
    largest,
    spacing,
)
from autodiff.overloads.solving.ode.trajectory import WORDS, Trajectory, fill_jacobian, hop_from
from autodiff.overloads.solving.ode.values import MAX_STEP, TOLERANCES
from autodiff.staging.compiled import Evaluator
from autodiff.staging.subset import Floats, Ints, floats

_NEGLECTED = 1e-4  # how much of an unknown may lie in the margin at a singular end


class _Linear(Equation):
    """The base of the tangent and adjoint equations. Its time is the trajectory's times `way`."""

    trajectory: Trajectory
    derivative: Evaluator
    stepper: Stepper
    way: float
    width: int  # of a block, with the integrals
    low: float  # rates are evaluated only between these
    high: float
    margin: float
    lost: Floats
    any_lost: bool
    shifted: Floats
    first: Floats
    second: Floats

    @abstractmethod
    def apply(self, block: int, z: Floats, out: Floats) -> None:
        """The rates of one block, at the point that `derivative` holds."""

    def prepare(self, trajectory: Trajectory, way: float, blocks: int, width: int) -> None:
        self.trajectory, self.derivative, self.way = trajectory, trajectory.derivative, way
        self.blocks, self.width, self.size = blocks, width, blocks * width
        self.matrix, self.lost = trajectory.stepper.equation.matrix, floats(self.size)
        self.shifted, self.first, self.second = floats(width), floats(width), floats(width)

    def rates(self, t: float, z: Floats, out: Floats) -> None:
        inside = self.move_to(t)
        for block in range(self.blocks):
            self.apply(block, z[block * self.width :], out[block * self.width :])
        at_start = self.way * t < self.way * inside  # of the stretch, as the trajectory runs
        if self.any_lost or at_start or not is_finite(out, self.size):
            for block in range(self.blocks):
                self._take_care(inside, at_start, block, z, out)

    def move_to(self, t: float) -> float:
        t = min(max(t, self.low), self.high)
        self.derivative.x[0] = self.trajectory.sign * self.way * t
        self.trajectory.piece_at(self.way * t).at(self.way * t, self.derivative.x[1:])
        return t

    def _take_care(self, t: float, at_start: bool, block: int, z: Floats, out: Floats) -> None:
        start, width = block * self.width, self.width
        z, out, lost = z[start:], out[start:], self.lost[start:]
        size = largest(z, width)
        if not size < 1e150 or not is_finite(z, width):  # a step that is about to be rejected
            return
        if not is_finite(out, width):
            self._repair(t, block, z, out)
        if self.any_lost and largest(lost, width) > 0:
            for i in range(width):
                self.shifted[i] = z[i] + lost[i] * (1 + abs(z[i])) * (1 + 1 / (2.1 + i))
            self.apply(block, self.shifted, self.first)
            self.apply(block, z, self.second)
            for i in range(width):
                if self.first[i] < self.second[i] or self.first[i] > self.second[i]:
                    lost[i] = 1
        reach = self.margin if at_start else 0.0
        for i in range(width):
            floor = self.stepper.atol[start + i] / self.stepper.rtol[start + i]
            if lost[i] != 0 or not reach * abs(out[i]) <= _NEGLECTED * (size + 1e3 * floor):
                lost[i], out[i], self.any_lost = 1, 0, True
        self.move_to(t)

    def _repair(self, t: float, block: int, z: Floats, out: Floats) -> None:
        """Take limits: the polynomial may leave the domain, or a state may rest at exactly 0."""
        piece, y = self.trajectory.piece_at(self.way * t), self.derivative.x[1:]
        share = (self.way * t - piece.start) / (piece.stop - piece.start)
        for attempt in range(2):
            piece.at(piece.start, y)
            piece.at(piece.stop, self.shifted)
            for i in range(piece.n):
                y[i] += share * (self.shifted[i] - y[i])
                if y[i] == 0:
                    y[i] = 1e-290 if attempt == 0 else 1e-200
            self.apply(block, z, self.first if attempt == 0 else self.second)
        for i in range(self.width):
            if not math.isfinite(out[i]):
                gap = abs(self.first[i] - self.second[i])
                out[i] = self.first[i] if gap <= 1e-9 * abs(self.second[i]) + 1e-18 else math.nan

    def enter(self, start: float, stop: float) -> bool:
        """Begin a stretch between two crossings. Returns whether it is longer than rounding."""
        first = self.trajectory.piece_at(
            min(self.way * start, self.way * stop) + spacing(abs(start))
        )
        ulp = spacing(max(abs(start), abs(stop)))
        self.margin = 1e-12 * min(first.width, stop - start)
        self.low = start + max(self.margin, 4 * spacing(abs(start)))
        self.high = stop - max(self.margin, 4 * spacing(abs(stop)))
        self.margin = self.low - start if self.way > 0 else stop - self.high
        return stop - start > 32 * ulp

    def advance(self, stop: float) -> bool:
        """Take one step toward `stop`. Returns whether it has a polynomial."""
        stepper, trajectory, t = self.stepper, self.trajectory, self.stepper.t
        limit = self.way * trajectory.horizon(self.way * t, self.way > 0)
        limit = min(max(limit, t + 1e3 * spacing(abs(t))), stop)
        if stop - t > 32 * spacing(abs(t)) and trajectory.progress.steps(stepper, limit, self.high):
            return True
        after, f = min(hop_from(t, trajectory.end - trajectory.start), stop), stepper.steps
        self.rates(after, stepper.y, f)
        add(stepper.y, after - t, f, self.size)
        stepper.start(after, stepper.y, stop, 4 * (after - t))
        return False

    def take_term(self, start: int, z: Floats, source: Floats, count: int, amount: float) -> None:
        """Add `amount` times `source`, for a crossing. An amount of NaN loses what it reaches."""
        for i in range(count):
            if source[i] != 0 and math.isnan(amount):
                self.lost[start + i] = 1
            elif source[i] != 0:
                z[start + i] += amount * source[i]

    def product(self, start: int, z: Floats, weights: Floats, count: int) -> float:
        total = 0.0
        for i in range(count):
            if weights[i] != 0:
                total += weights[i] * (math.nan if self.lost[start + i] != 0 else z[start + i])
        return total

    def mark_lost(self, z: Floats) -> None:
        for i in range(self.size if self.any_lost else 0):
            if self.lost[i] != 0:
                z[i] = math.nan


class _Tangent(_Linear):
    """The tangent equation, with a block of states for each of the parameters' `directions`."""

    directions: Floats
    still: Floats

    def __init__(self, trajectory: Trajectory, count: int, directions: Floats) -> None:
        self.prepare(trajectory, 1.0, count, trajectory.n)
        self.directions, self.still = directions, floats(trajectory.parameters)

    def apply(self, block: int, z: Floats, out: Floats) -> None:
        derivative, n, sign = self.derivative, self.width, self.trajectory.sign
        derivative.direction = self.directions[block * self.trajectory.parameters :]
        copy(z, derivative.x[1 + n :], n)
        result = derivative.evaluate()
        for i in range(n):
            out[i] = sign * result[i]

    def linearise(self, t: float, z: Floats, rates: Floats, steps: Floats) -> None:
        self.move_to(t)
        self.derivative.direction = self.still
        fill_jacobian(self.matrix, self.derivative, self.trajectory.sign, False)

    def couple(self, z: Floats, integrals: Floats) -> None:
        pass


class _Adjoint(_Linear):
    """The adjoint equation, backward in time. The parameters' gradients follow its states."""

    linearised: Floats  # the time and state of the Jacobian

    def __init__(self, trajectory: Trajectory) -> None:
        self.prepare(trajectory, -1.0, 1, trajectory.n + trajectory.parameters)
        self.linearised = floats(1 + trajectory.n)

    def apply(self, block: int, z: Floats, out: Floats) -> None:
        n, sign = self.trajectory.n, self.trajectory.sign
        copy(z, self.derivative.x[1 + n :], n)
        result = self.derivative.evaluate()
        for i in range(n):
            out[i] = sign * result[i]
        fill(out[n:], 0.0, self.width - n)
        self.derivative.add_gradient(n, sign, out[n:])

    def linearise(self, t: float, z: Floats, rates: Floats, steps: Floats) -> None:
        self.move_to(t)
        copy(self.derivative.x, self.linearised, 1 + self.trajectory.n)
        fill_jacobian(self.matrix, self.derivative, self.trajectory.sign, False)

    def couple(self, z: Floats, integrals: Floats) -> None:
        n = self.trajectory.n
        copy(self.linearised, self.derivative.x, 1 + n)
        self.apply(0, z, self.first)
        for i in range(self.width - n):
            if math.isfinite(self.first[n + i]) and self.lost[n + i] == 0:
                integrals[i] += self.first[n + i]


def _stepper_for(method: type[Stepper], equation: _Linear, settings: Floats) -> Stepper:
    stepper = equation.stepper = method(equation)
    stepper.max_step = settings[MAX_STEP]
    fill(stepper.rtol, settings[TOLERANCES], equation.size)
    return stepper


def tangents(
    method: type[Stepper],
    function: Floats,
    derivative: Floats,
    sides: Floats,
    margin: Floats,
    captured: Floats,
    moving: Ints,
    layout: Ints,
    settings: Floats,
    options: Ints,
    y0: Floats,
    t0: float,
    marks: Floats,
    times: Floats,
    count: int,
    starts: Floats,
    directions: Floats,
    columns: int,
    room: int,
    report: Floats,
    rows: Floats,
    jumps: Floats,
) -> None:
    """For each of the ordered `times`, a row with the state and then each of its tangents.

    A tangent has a row in `starts`, for y0, and one in `directions`, for the parameters.
    There is `room` for some rows of `jumps`: a Crossing's `place`, and the tangents before it.
    """
    sign = math.copysign(1.0, times[count - 1] - t0)
    path = Trajectory(method, function, derivative, captured, layout, settings, options, sign)
    if path.has_switches:
        path.watch(function, sides, margin, moving, options[WORDS])
    path.solve(y0, sign * t0, sign * times[count - 1], marks, report)
    n, m, equation = path.n, path.parameters, _Tangent(path, columns, directions)
    stepper, z, width = (
        _stepper_for(method, equation, settings),
        floats(columns * n),
        n + columns * n,
    )
    for column in range(columns):
        # A tangent is negligible if a change of its source by that source's own size would be.
        weight, peak = largest(starts[column * n :], n) / max(path.peak, 1.0), path.peak
        for i in range(m):
            weight = max(
                weight, abs(directions[column * m + i]) / max(abs(captured[moving[i]]), 1.0)
            )
        for i in range(n):
            atol = min(path.stepper.atol[i], 1e-3 * stepper.rtol[0] * (peak if peak > 0 else 1.0))
            stepper.atol[column * n + i] = atol * (weight if weight > 0 else 1.0)
    copy(starts, z, columns * n)
    if not is_finite(z, columns * n) or not is_finite(directions, columns * m):
        fill(rows, math.nan, count * width)
        return
    crossing, done, passed = path.first_crossing, 0, 0
    while done < count:
        start, crossing = crossing.after, crossing.following
        is_last = crossing.before >= path.end
        stop = min(crossing.before, path.end)
        moves, has_polynomial = equation.enter(start, stop), False
        if moves:
            stepper.start(start, z, stop, 0.0)
        while True:
            reached = stepper.t if moves else stop
            while done < count and (sign * times[done] <= reached or (is_last and reached >= stop)):
                row, t = rows[done * width :], sign * times[done]
                path.piece_at(t).at(t, row)
                if has_polynomial:
                    stepper.interpolate(t, row[n:])
                else:
                    copy(stepper.y if moves else z, row[n:], columns * n)
                equation.mark_lost(row[n:])
                done += 1
            if reached >= stop:
                break
            has_polynomial = equation.advance(stop)
            if has_polynomial and (done < count and sign * times[done] <= stepper.t):
                stepper.fit()
        if moves:
            copy(stepper.y, z, columns * n)
        if crossing.has_term and passed < room:
            row = jumps[passed * (4 + n + width) :]
            copy(crossing.place, row, 4 + 2 * n)
            copy(z, row[4 + 2 * n :], columns * n)
        passed += int(crossing.has_term)
        for column in range(columns if crossing.has_term else 0):
            delay = dot(crossing.delay[n:], directions[column * m :], m)
            delay += equation.product(column * n, z, crossing.delay, n)
            equation.take_term(column * n, z, crossing.jump, n, delay)
    report[3 + n] = -1 if path.coincide else passed


def adjoint(
    method: type[Stepper],
    function: Floats,
    derivative: Floats,
    sides: Floats,
    margin: Floats,
    captured: Floats,
    moving: Ints,
    layout: Ints,
    settings: Floats,
    options: Ints,
    y0: Floats,
    t0: float,
    marks: Floats,
    times: Floats,
    count: int,
    cotangents: Floats,
    report: Floats,
    z: Floats,
) -> None:
    """The gradients of y0 and of the parameters, from a row of `cotangents` for each time."""
    sign = math.copysign(1.0, times[count - 1] - t0)
    path = Trajectory(method, function, derivative, captured, layout, settings, options, sign)
    n, m = path.n, path.parameters
    if not is_finite(cotangents, count * n):
        fill(z, math.nan, n + m)
        return
    while count > 0 and largest(cotangents[(count - 1) * n :], n) == 0:
        count -= 1
    if count == 0:
        return
    if path.has_switches:
        path.watch(function, sides, margin, moving, options[WORDS])
    path.solve(y0, sign * t0, sign * times[count - 1], marks, report)
    equation = _Adjoint(path)
    stepper = _stepper_for(method, equation, settings)
    # A gradient is negligible beside what the same relative change of the outputs would do.
    effect, peak = 0.0, path.peak if path.peak > 0 else 1.0
    for k in range(count):
        path.piece_at(sign * times[k]).at(sign * times[k], path.y)
        for i in range(n):
            effect = max(effect, abs(cotangents[k * n + i]) * (abs(path.y[i]) + 1e-6 * peak))
    effect *= 1e-2 * stepper.rtol[0]
    fill(stepper.atol, effect / peak, n)
    for i in range(m):
        stepper.atol[n + i] = effect / max(abs(captured[moving[i]]), 1.0)

    crossing, h = path.last_crossing, 0.0
    while count > 0 or crossing.after > path.start:
        start, crossing = -min(crossing.before, path.end), crossing.previous
        stop = -crossing.after
        moves, t = equation.enter(start, stop), start
        is_last = crossing.after <= path.start
        while True:
            while count > 0 and (-sign * times[count - 1] <= t or (is_last and t >= stop)):
                count -= 1
                add(z, 1.0, cotangents[count * n :], n)
            while count > 0 and largest(cotangents[(count - 1) * n :], n) == 0:
                count -= 1
            if t >= stop:
                break
            following = min(-sign * times[count - 1], stop) if count > 0 else stop
            if moves and largest(z, n) > 0:
                stepper.start(t, z, following, h)
                if equation.advance(following):
                    h = max(stepper.h, h / 2 if stepper.t == following else 0.0)
                while stepper.t < following:
                    equation.advance(following)
                copy(stepper.y, z, n + m)
            t = following
        if crossing.has_term:
            weight = equation.product(0, z, crossing.jump, n)
            equation.take_term(0, z, crossing.delay, n + m, weight)
    equation.mark_lost(z)
