"""The loops of `solve_ivp` and `odeint`, as native routines.

They abort with DECLINED wherever SciPy would fail, raise or warn, so that SciPy can then do so.
"""

import math

from autodiff.overloads.solving.ode.newton_matrix import NewtonMatrix
from autodiff.overloads.solving.ode.stepper import (
    DECLINED,
    EPS,
    STIFF,
    TOO_MANY,
    Equation,
    Stepper,
    copy,
    is_finite,
)
from autodiff.overloads.solving.scalars import BRACKETING, Scalar, root_between
from autodiff.staging.compiled import Evaluator
from autodiff.staging.subset import Abort, Floats, Ints, Record, floats, ints

_BRENTQ = BRACKETING.get("brentq", 0)

# The entries of `settings`. Those of `rtol` and `atol` follow.
SIZE, FIRST_STEP, MAX_STEP, TOLERANCES = range(4)
# The entries of `summary`. The count of each event follows.
STATUS, ROWS, NFEV, NJEV, NLU, EVENTS = range(6)
# What `solve_ivp` is asked for: the given times, those and a polynomial for each step, or the
# polynomials at times that need not lie inside the span.
AT_TIMES, WITH_POLYNOMIALS, DENSE_OUTPUT = range(3)


MARKS = 128  # words


class Slowdowns(Record):
    """Notes where a solver slowed down, so that a derivative does not stride over what it saw.

    `marks` has their number, a bound on the steps after the last if there was no room for more,
    and then the time and the step of each.
    """

    marks: Floats
    longest: float
    lately: float  # the longest step since the last mark

    def __init__(self, marks: Floats) -> None:
        self.marks = marks

    def note(self, stepper: Stepper) -> None:
        marks, h, place = self.marks, stepper.t - stepper.t_old, 2 + 2 * int(self.marks[0])
        self.longest, self.lately = max(self.longest, h), max(self.lately, h)
        if place == MARKS:
            marks[1] = self.lately
        elif 8 * h < self.lately and self.lately > 1e-3 * self.longest:
            marks[0], marks[place], marks[place + 1], self.lately = (
                marks[0] + 1,
                stepper.t_old,
                h,
                h,
            )


class Rates(Equation):
    """The user's equation, reflected in time if `sign` is -1. Its Jacobian is by differences."""

    function: Evaluator
    sign: float
    point: Floats
    product: Floats

    def __init__(self, function: Evaluator, size: int, sign: float, matrix: NewtonMatrix) -> None:
        self.function, self.size, self.sign, self.matrix = function, size, sign, matrix
        self.blocks, self.point, self.product = 1, floats(size), floats(size)

    def rates(self, t: float, z: Floats, out: Floats) -> None:
        x, sign = self.function.x, self.sign
        x[0] = sign * t
        copy(z, x[1:], self.size)
        result = self.function.evaluate()
        for i in range(self.size):
            out[i] = sign * result[i]

    def linearise(self, t: float, z: Floats, rates: Floats, steps: Floats) -> None:
        matrix, point, product = self.matrix, self.point, self.product
        if matrix.n == 0:  # finding its pattern was put off
            raise Abort(STIFF)
        for colour in range(matrix.colours):
            for i in range(self.size):
                point[i] = z[i] + steps[i] if matrix.colour_of[i] == colour else z[i]
            self.rates(t, point, product)
            for i in range(self.size):
                product[i] -= rates[i]
            matrix.take(colour, product, steps, False)

    def couple(self, z: Floats, integrals: Floats) -> None:
        pass


def rates_at(
    function: Floats,
    captured: Floats,
    times: Floats,
    states: Floats,
    count: int,
    n: int,
    out: Floats,
) -> None:
    evaluator = Evaluator(function, captured)
    for i in range(count):
        evaluator.x[0] = times[i]
        copy(states[i * n :], evaluator.x[1:], n)
        copy(evaluator.evaluate(), out[i * n :], n)


def configured(method: type[Stepper], equation: Equation, settings: Floats) -> Stepper:
    stepper, n = method(equation), equation.size
    stepper.max_step = settings[MAX_STEP]
    copy(settings[TOLERANCES:], stepper.rtol, n)
    copy(settings[TOLERANCES + n :], stepper.atol, n)
    return stepper


class _Event(Scalar):
    """An event function, along the last step. Events form a list."""

    function: Evaluator
    stepper: Stepper
    sign: float
    direction: float
    limit: float
    count: int
    value: float
    root: float  # in the last step, or NaN
    following: "_Event"

    def __init__(self, function: Evaluator, stepper: Stepper, sign: float) -> None:
        self.function, self.stepper, self.sign = function, stepper, sign

    def at(self, x: float) -> float:
        self.stepper.interpolate(x, self.function.x[1:])
        self.function.x[0] = self.sign * x
        return float(self.function.evaluate()[0])

    def occurs(self) -> bool:
        """Whether it changed sign in the last step, in its direction."""
        copy(self.stepper.y, self.function.x[1:], self.stepper.n)
        self.function.x[0] = self.sign * self.stepper.t
        old, self.value = self.value, self.function.evaluate()[0]
        rises, falls = old <= 0 <= self.value, old >= 0 >= self.value
        return (rises and self.direction >= 0) or (falls and self.direction <= 0)


class _Solve(Record):
    """The state of `solve_ivp` between its steps."""

    stepper: Stepper
    fitted: bool
    events: int
    first: _Event
    terminated: bool

    def __init__(self, stepper: Stepper, sign: float, listed: Floats, captured: Floats) -> None:
        """See `Events` for `listed`."""
        self.stepper, self.events = stepper, int(listed[0])
        for i in range(self.events - 1, -1, -1):
            row = listed[1 + 4 * i :]
            event = _Event(Evaluator(listed[int(row[0]) :], captured[int(row[1]) :]), stepper, sign)
            event.direction, event.limit = row[2], row[3]
            event.occurs()
            event.following, self.first = self.first, event

    def fit(self) -> None:
        if not self.fitted:
            self.stepper.fit()
        self.fitted = True

    def find_events(self) -> float:
        """Returns how far the last step counts."""
        stepper, event, reach = self.stepper, self.first, self.stepper.t
        for _ in range(self.events):
            event.root = math.nan
            if event.occurs():
                self.fit()
                event.root = root_between(
                    _BRENTQ, event, stepper.t_old, stepper.t, 4 * EPS, 4 * EPS, 100, ints(2)
                )
                if event.count + 1 >= event.limit:
                    self.terminated, reach = True, min(reach, event.root)
            event = event.following
        return reach

    def keep_events(self, reach: float, room: int, rows: Floats, counts: Ints) -> None:
        """Store the events up to `reach`. Each has `room` rows, of a time and a state."""
        event, width, ended = self.first, 1 + self.stepper.n, False
        for i in range(self.events):
            if event.root < reach or (event.root == reach and not ended):
                if event.count == room:
                    raise Abort(TOO_MANY)
                row = rows[(i * room + event.count) * width :]
                row[0] = event.sign * event.root
                self.stepper.interpolate(event.root, row[1:])
                event.count += 1
                counts[i], ended = event.count, ended or event.count >= event.limit
            event = event.following


def solve_ivp(
    method: type[Stepper],
    function: Floats,
    captured: Floats,
    events: Floats,
    captured_by_events: Floats,
    layout: Ints,
    settings: Floats,
    y0: Floats,
    t0: float,
    t1: float,
    asked: int,
    times: Floats,
    count: int,
    room: int,
    summary: Ints,
    rows: Floats,
    event_rows: Floats,
    last_call: Floats,
    marks: Floats,
) -> None:
    """Fill `rows` with a time and a state: for `count` times, or else for at most `room` steps.

    The rows after the last step repeat it.
    """
    n, sign = int(settings[SIZE]), math.copysign(1.0, t1 - t0)
    start, end = sign * t0, sign * t1
    if not (is_finite(y0, n) and settings[FIRST_STEP] <= end - start and start < end):
        raise Abort(DECLINED)
    for i in range(0 if asked == DENSE_OUTPUT else count):
        if not (
            start <= sign * times[i] <= end and (i == 0 or sign * (times[i] - times[i - 1]) > 0)
        ):
            raise Abort(DECLINED)
    rates = Rates(Evaluator(function, captured), n, sign, NewtonMatrix(layout))
    stepper = configured(method, rates, settings)
    stepper.start(start, y0, end, settings[FIRST_STEP])
    solve, done = _Solve(stepper, sign, events, captured_by_events), 0
    slowdowns = Slowdowns(marks)
    if count == 0:
        rows[0], done = t0, 1
        copy(y0, rows[1:], n)
    while stepper.t < end and not solve.terminated and (asked != DENSE_OUTPUT or done < count):
        if not stepper.step(end):
            raise Abort(DECLINED)
        solve.fitted = False
        if stepper.t < end:
            slowdowns.note(stepper)
        if asked == WITH_POLYNOMIALS:
            solve.fit()
        reach = solve.find_events()
        solve.keep_events(reach, room, event_rows, summary[EVENTS:])
        if count == 0:
            if done == room:
                raise Abort(TOO_MANY)
            row, done = rows[done * (1 + n) :], done + 1
            row[0] = sign * reach
            copy(stepper.y, row[1:], n)
            if solve.terminated:
                stepper.interpolate(reach, row[1:])
        while done < count and (sign * times[done] <= reach or reach == end):
            solve.fit()
            rows[done * (1 + n)] = times[done]
            stepper.interpolate(sign * times[done], rows[done * (1 + n) + 1 :])
            done += 1
    if done == 0:
        raise Abort(DECLINED)
    for i in range(done, room if count == 0 else count):
        copy(rows[(done - 1) * (1 + n) :], rows[i * (1 + n) :], 1 + n)
    summary[STATUS], summary[ROWS] = int(solve.terminated), done
    summary[NFEV], summary[NJEV], summary[NLU] = stepper.nfev, stepper.njev, stepper.nlu
    copy(rates.function.x, last_call, 1 + n)


def odeint(
    method: type[Stepper],
    function: Floats,
    captured: Floats,
    layout: Ints,
    settings: Floats,
    y0: Floats,
    times: Floats,
    count: int,
    critical: Floats,
    most_steps: int,
    states: Floats,
    last_call: Floats,
    marks: Floats,
) -> None:
    """It steps past the output times, but not past the `critical` ones, which end with inf."""
    n, sign = int(settings[SIZE]), math.copysign(1.0, times[count - 1] - times[0])
    rates = Rates(Evaluator(function, captured), n, sign, NewtonMatrix(layout))
    stepper, started = configured(method, rates, settings), False
    stepper.overshoots, slowdowns = True, Slowdowns(marks)
    copy(y0, states, n)
    for i in range(1, count):
        t, before = sign * times[i], sign * times[i - 1]
        if t > critical[0]:
            critical = critical[1:]
        if not before <= t <= critical[0] or (sign < 0 and critical[0] < math.inf):
            raise Abort(DECLINED)
        if t > before and not started:
            if t - before < 2 * EPS * max(abs(t), abs(before)):
                raise Abort(DECLINED)
            stepper.start(before, y0, t, min(settings[FIRST_STEP], critical[0] - before))
            started = True
        steps = 0
        while started and stepper.t < t:
            steps += 1
            if steps > most_steps or not stepper.step(critical[0]):
                raise Abort(DECLINED)
            slowdowns.note(stepper)
        if started:
            stepper.fit()
            stepper.interpolate(t, states[i * n :])
        else:
            copy(y0, states[i * n :], n)
    if not started or not is_finite(states, count * n):
        raise Abort(DECLINED)
    copy(rates.function.x, last_call, 1 + n)
