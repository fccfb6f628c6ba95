"""The values of `solve_ivp` and `odeint` from the native routines, in the forms that SciPy gives.

Each function raises Abort where SciPy itself has to run.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.solving.ode import stepper, values
from autodiff.overloads.solving.ode.bdf import BDF
from autodiff.overloads.solving.ode.lsoda import LSODA
from autodiff.overloads.solving.ode.newton_matrix import NO_MATRIX
from autodiff.overloads.solving.ode.radau import Radau
from autodiff.overloads.solving.ode.runge_kutta import DOP853, RK23, RK45
from autodiff.overloads.solving.ode.system import EXPLICIT, SMALL, System
from autodiff.staging import native
from autodiff.staging.compiled import Captured, NativeFunction, Paths
from autodiff.staging.subset import Abort, Floats, Ints
from autodiff.staging.templates import Form, packed
from autodiff.tape import is_watched
from gradients.operation import Array

METHODS = {method.__name__: method for method in (RK23, RK45, DOP853, Radau, BDF, LSODA)}

_FIRST_ROOM = 2**12  # words, for the steps of a solve


class Event(NamedTuple):
    """An event function, with what it captures, its direction, and the count that ends a solve."""

    paths: Paths
    captured: Callable[[], Sequence[Array]]
    direction: float
    limit: float


class Events(native.Linked):
    """All of them as one argument: their number, and for each a row that says where its function
    and its captured words start, its direction and its limit. The functions follow."""

    def __init__(self, events: Sequence[Event]) -> None:
        captured = [Captured(event.paths, event.captured()) for event in events]
        self.functions = list(map(NativeFunction, captured))
        self.vector = packed([each.vector for each in captured])
        self.header: list[float] = [len(events)]
        start, words = 1 + 4 * len(events), 0
        for event, function, each in zip(events, self.functions, captured):
            self.header += start, words, event.direction, event.limit
            start, words = start + len(function.numbers), words + len(each.vector)
        numbers = np.concatenate([self.header, *[f.numbers for f in self.functions]], dtype=float)
        super().__init__(numbers, tuple(function.owners for function in self.functions))

    def begin(self) -> Floats:
        return np.concatenate([self.header, *[f.begin() for f in self.functions]], dtype=float)

    def end(self) -> None:
        for function in self.functions:
            function.end()


class Steps(NamedTuple):
    """What the routine `values.solve_ivp` fills. A row is a time and a state."""

    summary: Array
    rows: Array
    event_rows: Array
    last_call: Array
    marks: Array


class Solver:
    """One call of SciPy's, ready to be made natively.

    Args:
        captured: Gives the right-hand side's captured values, which grow while it is traced.
    """

    def __init__(
        self,
        system: System,
        captured: Callable[[], Sequence[Array]],
        y0: Array,
        t0: Array,
        first_step: float,
    ) -> None:
        self.system, self.captured, self.y0, self.t0 = system, captured, y0, t0
        self.settings = system.settings(system.rtol, system.atol, first_step)
        # LSODA may never need the Jacobian, whose pattern can be costly to find.
        self.is_stiff = system.method not in EXPLICIT and (
            system.method != "LSODA" or system.size <= SMALL
        )

    def odeint(self, times: Array, critical: Floats, most_steps: int) -> list[Array]:
        """The states, the arguments of the last call, and the marks of `values.Slowdowns`."""
        n, own = self.system.size, (times, len(times), np.append(critical, np.inf), most_steps)

        def work(method: type, function: NativeFunction, vector: Array, layout: Ints) -> Any:
            given = method, function, vector, layout, self.settings, self.y0, *own
            results = map(native.Result, [(len(times), n), (1 + n,), (values.MARKS,)])
            return native.call(values.odeint, *given, *results)

        return self._run(work)  # type: ignore[no-any-return]

    def solve_ivp(
        self, end: Array, times: Array, asked: int, events: Sequence[Event] = ()
    ) -> Steps:
        """Without `times`, there are rows for the steps, and then some that repeat the last."""
        n, count = self.system.size, 0 if times is None else len(times)
        room = 8 if count else max(min(256, _FIRST_ROOM // n), 16)

        def work(method: type, function: NativeFunction, vector: Array, layout: Ints) -> Any:
            listed, shapes = Events(events), [(count or room, 1 + n), (len(events), room, 1 + n)]
            return native.call(
                values.solve_ivp,
                *(method, function, vector, listed, listed.vector, layout, self.settings),
                *(self.y0, self.t0, end, asked, times if count else 0.0, count, room),
                *map(
                    native.Result,
                    [(values.EVENTS + len(events),), *shapes, (1 + n,), (values.MARKS,)],
                ),
            )

        while True:
            try:
                return Steps(*self._run(work))
            except Abort as abort:
                if abort.code != stepper.TOO_MANY:
                    raise
                room *= 4

    def _run(self, work: Callable[[type, NativeFunction, Array, Ints], Any]) -> Any:
        system = self.system

        def attempt() -> Any:
            inputs = self.captured()
            captured = Captured(system.paths, inputs)
            layout = NO_MATRIX
            if self.is_stiff:
                watched = [i for i, x in enumerate(inputs) if is_watched(x)]
                layout = system.layout(self.t0, self.y0, captured.plain, watched)
            return work(METHODS[system.method], NativeFunction(captured), captured.vector, layout)

        try:
            return system.paths.settle(attempt)
        except Abort as abort:
            if abort.code != stepper.STIFF:
                raise
        self.is_stiff = True
        return system.paths.settle(attempt)


def paths_of_event(function: Any, state: Form) -> Paths:
    example = [np.float64(0), np.zeros(state.shape)]
    return Paths(function, example, result=Form.of(np.float64(0)))
