"""Initial value problems: `odeint` and `solve_ivp`.

Where the callbacks are pure and the options usual, native routines take SciPy's steps. Otherwise,
and wherever SciPy would fail or warn, SciPy runs. The result then gets its derivatives.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import integrate, sparse

from autodiff.overloads.private import private
from autodiff.overloads.solving.calls import solve
from autodiff.overloads.solving.ode import values
from autodiff.overloads.solving.ode.boundary_values import EditingProblem
from autodiff.overloads.solving.ode.derivatives import Problem, explore
from autodiff.overloads.solving.ode.natively import METHODS, Event, Solver, paths_of_event
from autodiff.overloads.solving.ode.system import EXPLICIT, System
from autodiff.overloads.solving.roots import as_root
from autodiff.overloads.solving.runs import Native, UserFunction
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, inexact, operand, setting
from autodiff.staging.function import Function
from autodiff.staging.subset import Abort
from autodiff.staging.templates import Form
from autodiff.tape import assign, concretise, concretise_unguarded, detached, is_watched, kind_of
from autodiff.tape.context import is_tracing, mark_iteration
from gradients.operation import Array
from gradients.rules.arithmetic import cast, item

_ODEINT = {x.name: x.default for x in inspect.signature(integrate.odeint).parameters.values()}
_RESULT = private("scipy.integrate._ivp.ivp.OdeResult")
_MESSAGES = private("scipy.integrate._ivp.ivp.MESSAGES")
_DOUBLE = np.dtype(float)

_EVERY_METHODS = {"rtol", "atol", "first_step", "max_step"}
_OPTIONS = dict.fromkeys(EXPLICIT, _EVERY_METHODS) | {
    "Radau": {*_EVERY_METHODS, "jac", "jac_sparsity"},
    "BDF": {*_EVERY_METHODS, "jac", "jac_sparsity"},
    "LSODA": {*_EVERY_METHODS, "jac", "lband", "uband"},
}
"""Those that the native routines take."""

_LEFT_TO_ODEINT = ("full_output", "hmin", "ixpr", "mxordn", "mxords", "printmessg")


def _state(y0: Any) -> Array:
    y0 = np.ravel(operand(y0))
    return cast(y0, np.result_type(y0.dtype, float))


def _problem(system: System, y0: Array, t0: Array, function: UserFunction, marks: Array) -> Problem:
    if function.callback.rewrites(int(system.time_first)):
        return EditingProblem(system, np.copy(y0), t0, function.callback.tensors(), marks)
    return Problem(system, y0, t0, function.callback.tensors(), marks)


def _band(size: int, lower: Any, upper: Any) -> Any:
    if lower is None and upper is None:
        return None
    offsets = range(-min(lower or 0, size - 1), min(upper or 0, size - 1) + 1)
    return sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(size, size))


def _is_usual(system: System, first_step: Any) -> bool:
    """Whether the numbers among the options are such that SciPy takes them as they are."""
    rtol, atol, shapes = np.asarray(system.rtol), np.asarray(system.atol), ((), system.state.shape)
    return bool(
        system.state.dtype == _DOUBLE
        and system.size
        and rtol.shape in shapes[: 1 if system.method in ("Radau", "BDF") else 2]
        and atol.shape in shapes
        and rtol.min() >= 100 * np.finfo(float).eps
        and atol.min() > 0
        and system.max_step > 0
        and first_step >= 0
        and getattr(system.pattern, "shape", (system.size,) * 2) == (system.size,) * 2
    )


def _takes_steps_as_scipy(system: System, function: UserFunction) -> bool:
    """Not if the rates have another shape, or share memory with what the solver holds."""
    callback = function.callback
    shapes = {program.types[program.outputs[0]] for _, program in callback.programs}
    allowed = [system.state.shape + (1,) * system.column, *[()] * (system.size == 1)]
    return (
        all(each.shape in allowed and each.dtype.kind != "c" for each in shapes)
        and not callback.rewrites(int(system.time_first))
        and (system.method == "LSODA" or not callback.reuses_result)
    )


@overload("scipy.integrate.odeint", reason="solver", always=True)
def odeint(func: Any, y0: Any, t: Any, *args: Any, **kwargs: Any) -> Any:
    positional = dict(zip(_ODEINT, (func, y0, t, *args)))
    given = _ODEINT | dict(**positional, **kwargs)
    extra, time_first = given.pop("args"), bool(given["tfirst"])
    y0, times = _state(given["y0"]), as_array(given["t"], float)
    # On an empty span SciPy never calls the function, but the derivative by the times will.
    start = (times[0], y0)[:: 1 if time_first else -1] if is_watched(times) else ()
    function = UserFunction(given["func"], extra, count=2, watched=[time_first], sample=start)
    if given["Dfun"] is not None:
        given["Dfun"] = UserFunction(given["Dfun"], extra, count=2, watched=None)
    options = {
        name: x if x is _ODEINT.get(name) else concretise_tree(x)
        for name, x in list(given.items())[4:]
    }
    rtol, atol = (
        1.49012e-8 if options[name] is None else options[name] for name in ("rtol", "atol")
    )
    system = System(
        function.callback, Form.of(concretise_unguarded(y0)), "LSODA", rtol, atol,
        options["hmax"] or np.inf, time_first, pattern=_band(len(y0), options["ml"], options["mu"]),
    )  # fmt: skip

    plain, marks = concretise_unguarded(times), np.zeros(2)

    def natively() -> tuple[Any, Sequence[Array]]:
        nonlocal marks
        solver = Solver(system, function.callback.tensors, y0, times[0], options["h0"] or 0.0)
        critical = np.ravel([] if options["tcrit"] is None else options["tcrit"])
        try:
            states, last, marks = solver.odeint(times, critical, options["mxstep"] or 500)
        except Abort:  # only a warning shows that, so a replay of SciPy would pass for any inputs
            for value in (y0, times, *function.callback.tensors()):
                concretise(value)
            raise
        explore(_problem(system, y0, times[0], function, marks), plain[-1], function.callback)
        return states, system.arguments(item(last[0]), last[1:])

    native = None
    if (
        given.keys() <= _ODEINT.keys()
        and all(options[name] == _ODEINT[name] for name in _LEFT_TO_ODEINT)
        and _is_usual(system, options["h0"])
        and np.ndim(operand(given["y0"])) < 2
        and plain.ndim == 1
        and np.any(plain != plain[:1])
    ):
        first = system.arguments(float(plain[0]), concretise_unguarded(y0))
        native = Native(first, natively, partial(_takes_steps_as_scipy, system, function))
    result, tracked = solve(integrate.odeint, native=native, **{**given, "func": function})
    if not tracked:
        return result
    states, *info = result if given["full_output"] else (result,)
    problem = _problem(system, y0, times[0], function, marks)
    states = problem.through(states, times, copied_start=True)
    return (states, *info) if info else states


@overload("scipy.integrate.solve_ivp", reason="solver", always=True)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    def callback_of(function: Any, watched: Any = (1,)) -> UserFunction:
        return UserFunction(function, () if args is None else args, count=2, watched=watched)

    rates = callback_of(fun)
    if events is not None:
        events = [callback_of(event) for event in ([events] if callable(events) else events)]
    if callable(options.get("jac")):
        options["jac"] = callback_of(options["jac"], None)
    call = _InitialValueProblem(rates, t_span, y0, method, t_eval, events, vectorized, options)
    own = y0.copy() if type(y0) is np.ndarray else y0  # the right-hand side may write to it
    result, tracked = solve(
        integrate.solve_ivp, rates, t_span, own, method, t_eval, dense_output, events, vectorized,
        native=call.native(dense_output), **options,
    )  # fmt: skip
    shares_start = kind_of(y0) is np.ndarray and y0.dtype in (float, complex)
    if not tracked and shares_start and own is not y0 and own.tobytes() != y0.tobytes():
        y0[...] = own
    if not tracked:
        return result
    problem = _problem(call.system, call.y0, call.start, rates, call.marks)
    if type(problem) is EditingProblem and shares_start and call.system.method != "LSODA":
        assign(y0, ..., problem.edited(call.start, problem.y0))
    return call.with_derivatives(result, problem, dense_output)


class _InitialValueProblem:
    """One call of `solve_ivp`."""

    def __init__(
        self,
        rates: UserFunction,
        t_span: Any,
        y0: Any,
        method: Any,
        t_eval: Any,
        events: Sequence[UserFunction] | None,
        vectorized: bool,
        options: dict[str, Any],
    ) -> None:
        self.rates, self.events, self.options = rates, events, options
        self.start, self.end = (cast(inexact(t), _DOUBLE) for t in t_span)
        self.y0, self.is_vector = _state(y0), np.ndim(operand(y0)) == 1
        self.times = None if t_eval is None else operand(t_eval)
        method, given = setting(method), concretise_tree(_numbers_among(options))
        name = getattr(method, "__name__", method)
        self.is_scipys = type(name) is str and method in (name, getattr(integrate, name, None))
        pattern = _band(len(self.y0), given.get("lband"), given.get("uband"))
        self.first_step = given.get("first_step")
        self.system = System(
            rates.callback, Form.of(concretise_unguarded(self.y0)), name, given.get("rtol", 1e-3),
            given.get("atol", 1e-6), given.get("max_step", np.inf), column=bool(vectorized),
            pattern=given.get("jac_sparsity", pattern),
        )  # fmt: skip
        self.solver: Solver | None = None  # set once it has found the values
        self.marks: Array = np.zeros(2)
        self.count: Array = None  # of the steps, if the result has rows to spare

    def native(self, dense_output: bool) -> Native | None:
        system, times, limits = self.system, self.times, list(map(_limit, self.events or ()))
        if not (
            self.is_scipys
            and self.is_vector
            and system.method in METHODS
            and _OPTIONS[system.method].issuperset(self.options)
            and self.first_step != 0
            and _is_usual(system, self.first_step or 0)
            and (times is None or (np.ndim(times) == 1 and len(times)))
            and all(limit > 0 and (limit == np.inf or limit == int(limit)) for limit in limits)
            and concretise_unguarded(self.start) != concretise_unguarded(self.end)
            and np.isfinite(concretise_unguarded(self.y0)).all()
        ):
            return None
        first = system.arguments(
            float(concretise_unguarded(self.start)), concretise_unguarded(self.y0)
        )
        return Native(first, partial(self._natively, dense_output), self._is_plain)

    def _is_plain(self) -> bool:
        callbacks = [event.callback for event in self.events or ()]
        return _takes_steps_as_scipy(self.system, self.rates) and not any(
            each.rewrites(1) or self.system.column for each in callbacks
        )

    def _natively(self, dense_output: bool) -> tuple[Any, Sequence[Array]]:
        system, first_step = self.system, self.first_step or 0
        events = [
            Event(
                paths_of_event(each.callback, system.state),
                each.callback.tensors,
                float(getattr(each.function, "direction", 0)),
                _limit(each),
            )
            for each in self.events or ()
        ]
        solver = Solver(system, self.rates.callback.tensors, self.y0, self.start, first_step)
        asked = values.WITH_POLYNOMIALS if dense_output else values.AT_TIMES
        summary, rows, event_rows, last, self.marks = solver.solve_ivp(
            self.end, self.times, asked, events
        )
        status = int(summary[values.STATUS])
        if self.times is None and is_tracing():  # `x[mask]` keeps its code as its length changes
            self.count = summary[values.ROWS]
        elif self.times is None or status:
            rows = rows[: int(summary[values.ROWS])]
        found = [each[: int(summary[values.EVENTS + i])] for i, each in enumerate(event_rows)]
        stops = [t for each in found for t in concretise_unguarded(each)[:, 0]] if status else ()
        farthest = max(
            stops, key=lambda t: abs(t - concretise_unguarded(self.start)), default=self.end
        )
        explore(
            _problem(system, self.y0, self.start, self.rates, self.marks),
            farthest,
            self.rates.callback,
        )
        has_events = self.events is not None
        result = _RESULT(
            t=np.copy(rows[:, 0]),
            y=rows[:, 1:].T,
            sol=None,
            t_events=[np.copy(each[:, 0]) for each in found] if has_events else None,
            y_events=[x[:, 1:] if len(x) else np.zeros(0) for x in found] if has_events else None,
            nfev=item(summary[values.NFEV]),
            njev=item(summary[values.NJEV]),
            nlu=item(summary[values.NLU]),
            status=status,
            message=_MESSAGES[status],
            success=True,
        )
        self.solver = solver
        return result, system.arguments(item(last[0]), last[1:])

    def with_derivatives(self, result: Any, problem: Problem, dense_output: bool) -> Any:
        end, events = self.end, self.events or ()
        if any(event.callback.rewrites(1) for event in events):
            unsupported("An event that changes `y` in place", "Change a copy of `y`.")
        for i, event in enumerate(events):
            if len(result.t_events[i]):
                times = _event_times(problem, event, result.t_events[i], result.y_events[i])
                result.t_events[i], result.y_events[i] = (
                    times,
                    problem.through(result.y_events[i], times),
                )
        if result.status == 1:
            ended = zip(map(_limit, events), result.t_events)
            end = next(found[-1] for limit, found in ended if limit <= len(found))
        if len(result.t):
            result.t = self._output_times(result, end)
            copied_start = self.system.method == "LSODA" and self.times is None
            result.y = problem.through(result.y.T, cast(result.t, _DOUBLE), copied_start).T
        if self.count is not None:
            used = np.arange(len(result.t)) < self.count
            result.t, result.y = result.t[used], result.y[:, used]
        if dense_output:
            result.sol = DenseOutput(result.sol, self, problem, end if result.success else None)
        return result

    def _output_times(self, result: Any, end: Array) -> Array:
        """They move with what was asked for. The solver's own steps stay fixed."""
        if self.times is not None:
            return np.copy(self.times[: len(result.t)])
        if not is_watched(self.start) and not is_watched(end):
            return result.t
        row, count = np.arange(len(result.t)), len(result.t) if self.count is None else self.count
        times = np.where(row == 0, self.start, result.t)
        return np.where(row >= count - 1, end, times) if result.success else times


def _numbers_among(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "jac" and value is not None}


def _limit(event: UserFunction) -> float:
    """How often the event has to occur to end the solve."""
    return float(getattr(event.function, "terminal", None) or np.inf)


def _event_times(problem: Problem, event: UserFunction, times: Array, states: Array) -> Array:
    count = len(problem.captured)

    def residuals(times: Array, states: Array, y0: Array, t0: Array, *inputs: Array) -> list[Array]:
        moved, found = replace(problem, y0=y0, t0=t0, captured=inputs[:count]), []
        for t, y in zip(times, Problem.through(moved, states, times)):
            mark_iteration()
            y = moved.edited(t, y) if isinstance(moved, EditingProblem) else y
            found.append(np.reshape(event.callback.inline(t, y, *inputs[count:])[0], ()))
        mark_iteration()
        return [operand(found)]

    inputs = [states, problem.y0, problem.t0, *problem.captured, *event.callback.tensors()]
    return as_root(times, Function(residuals, event.callback), inputs, np.inf)


class DenseOutput:
    """SciPy's `OdeSolution`, whose values have the derivatives of the problem that it solves.

    After a native solve nothing is stored: each call takes the same steps again.
    """

    def __init__(self, solution: Any, call: _InitialValueProblem, problem: Problem, end: Array):
        self._call, self._problem = call, problem
        self._solver = call.solver if solution is None else None
        if self._solver is None:
            self._solution = solution
        self._end = solution.ts[-1] if end is None else end
        self.ascending = bool(detached(self._end) >= detached(problem.t0))
        self.t_min, self.t_max = (problem.t0, self._end)[:: 1 if self.ascending else -1]

    @cached_property
    def _solution(self) -> Any:
        """SciPy's own, from the Programs of the right-hand side."""
        call, system = self._call, self._call.system
        t0, t1, end, y0, *captured = map(
            concretise, (call.start, call.end, self._end, call.y0, *self._problem.captured)
        )

        def rates(t: float, y: np.ndarray) -> np.ndarray:
            return system.function(np.float64(t), y, *captured)[0].copy()

        found = integrate.solve_ivp(
            rates, (t0, t1), y0, system.method, None, True, _reaching(end) if end != t1 else None,
            system.column, **concretise_tree(_numbers_among(call.options)),
        )  # fmt: skip
        return found.sol

    def __getattr__(self, name: str) -> Any:
        if name in ("ts", "ts_sorted", "n_segments", "interpolants", "side"):
            return getattr(self._solution, name)
        raise AttributeError(name)

    def __unlift__(self) -> Any:
        return self._solution

    def __call__(self, t: Any) -> Array:
        t, low, high = as_array(t, float), detached(self.t_min), detached(self.t_max)
        if t.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        times, margin = np.ravel(t), 1e-9 * (high - low)
        if np.any((detached(times) < low - margin) | (detached(times) > high + margin)):
            unsupported(
                "The dense output of solve_ivp, outside the interval that was solved,",
                "Extend t_span.",
            )
        keys = detached(times) if self.ascending else -detached(times)
        order = None if np.all(keys[1:] >= keys[:-1]) else np.argsort(keys)
        times = times if order is None else times[order]
        if self._solver is None:
            states = self._solution(concretise_tree(times)).T
        else:
            states = self._solver.solve_ivp(self._call.end, times, values.DENSE_OUTPUT).rows[:, 1:]
        states = self._problem.through(states, times)
        states = states if order is None else states[np.argsort(order)]
        return states.T if t.ndim else states[0]


def _reaching(end: float) -> Any:
    def event(t: float, y: np.ndarray) -> float:
        return t - end

    event.terminal = True  # type: ignore[attr-defined]
    return event
