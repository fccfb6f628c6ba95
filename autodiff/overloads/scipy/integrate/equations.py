"""Initial value problems: `odeint` and `solve_ivp`."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.overloads.solving.callbacks import Derived, Function
from autodiff.overloads.solving.calls import UserFunction, solve
from autodiff.overloads.solving.roots import as_root
from autodiff.overloads.solving.trajectories import System, as_trajectory, trajectory
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, inexact, operand, peek, setting
from autodiff.tape.tensor import is_watched
from gradients.operation import Array
from gradients.rules.arithmetic import cast


def _state(y0: Any) -> Array:
    y0 = np.ravel(operand(y0))
    return cast(y0, np.result_type(y0.dtype, float))


def _rates(callback: Function, time_first: bool = True, column: bool = False) -> Function:
    def rates(t: Array, y: Array, *parameters: Array) -> list[Array]:
        given = y[:, None] if column else y
        (found,) = callback.inline(*((t, given) if time_first else (given, t)), *parameters)
        return [cast(np.broadcast_to(np.ravel(found), y.shape), y.dtype)]

    return Derived(callback, rates)


@overload(integrate.odeint, always=True)
def odeint(*args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(integrate.odeint).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    extra, time_first = given.pop("args"), given["tfirst"]
    for name in ("func", "Dfun"):
        if given[name] is not None:
            given[name] = UserFunction(given[name], extra, count=2, watched=[int(time_first)])
    result, tracked = solve(integrate.odeint, **given)
    if not tracked:
        return result
    states, *info = result if given["full_output"] else (result,)
    callback, times = given["func"].callback, as_array(given["t"], float)
    rtol, atol = (1.49012e-8 if given[n] is None else peek(given[n]) for n in ("rtol", "atol"))
    max_step = peek(given["hmax"]) or np.inf
    system = System.like(_rates(callback, time_first), "LSODA", rtol, atol, max_step)
    states = as_trajectory(states, system, _state(given["y0"]), times[0], times, callback.tensors())
    return (states, *info) if info else states


@dataclass(frozen=True)
class _Problem:
    system: System
    y0: Array
    t0: Array
    parameters: Sequence[Array]

    def through(self, states: Array, times: Array) -> Array:
        return as_trajectory(states, self.system, self.y0, self.t0, times, self.parameters)

    def event_time(self, time: Array, event: UserFunction) -> Array:
        count = len(self.parameters)

        def residual(t: Array, y0: Array, t0: Array, *inputs: Array) -> Sequence[Array]:
            (y,) = trajectory(self.system, y0, t0, np.reshape(t, 1), inputs[:count])
            return event.callback.inline(t, y, *inputs[count:])

        inputs = [self.y0, self.t0, *self.parameters, *event.callback.tensors()]
        return as_root(time, Derived(event.callback, residual), inputs, np.inf)


class DenseOutput:
    """SciPy's `OdeSolution`, whose values have the derivatives of the problem that it solves."""

    def __init__(self, solution: Any, problem: _Problem, end: Array) -> None:
        self._solution, self._problem = solution, problem
        self.ts, self.n_segments = solution.ts, solution.n_segments
        self.t_min, self.t_max = (problem.t0, end) if solution.ascending else (end, problem.t0)

    def __call__(self, t: Any) -> Array:
        t, solution = as_array(t, float), self._solution
        margin = 1e-9 * (solution.t_max - solution.t_min)
        if np.any((t < solution.t_min - margin) | (t > solution.t_max + margin)):
            unsupported(
                "The dense output of solve_ivp, outside the interval that was solved,",
                "Extend t_span.",
            )
        states = self._problem.through(solution(np.ravel(peek(t))).T, np.ravel(t)).T
        return states if t.ndim else states[:, 0]


@overload(integrate.solve_ivp, always=True)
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
    def callback_of(function: Any) -> UserFunction:
        return UserFunction(function, () if args is None else args, count=2, watched=[1])

    rates = callback_of(fun)
    if events is not None:
        events = [callback_of(event) for event in ([events] if callable(events) else events)]
    if callable(options.get("jac")):
        options["jac"] = callback_of(options["jac"])
    result, tracked = solve(
        integrate.solve_ivp, rates, t_span, y0, method, t_eval, dense_output, events, vectorized,
        **options,
    )  # fmt: skip
    if not tracked:
        return result

    system = System.like(
        _rates(rates.callback, column=vectorized),
        setting(method),
        peek(options.get("rtol", 1e-3)),
        peek(options.get("atol", 1e-6)),
        peek(options.get("max_step", np.inf)),
    )
    start, end = (cast(inexact(t), np.dtype(float)) for t in t_span)
    problem = _Problem(system, _state(y0), start, rates.callback.tensors())
    for i, event in enumerate(events or ()):
        if len(result.t_events[i]):
            found = result.t_events[i]
            times = result.t_events[i] = operand([problem.event_time(t, event) for t in found])
            result.y_events[i] = problem.through(result.y_events[i], times)
    if result.status == 1:
        end = _terminal_time(events, result.t_events)
    if len(result.t):
        result.t = _times(result, t_eval, start, end)
        result.y = problem.through(result.y.T, cast(result.t, np.dtype(float))).T
    if dense_output:
        result.sol = DenseOutput(result.sol, problem, end)
    return result


def _terminal_time(events: Sequence[UserFunction], times: Sequence[Array]) -> Array:
    """The time of the event that occurred as often as ends the solve."""
    limits = [int(getattr(event.function, "terminal", None) or 0) for event in events]
    return next(found[-1] for limit, found in zip(limits, times) if 0 < limit <= len(found))


def _times(result: Any, t_eval: Any, start: Array, end: Array) -> Array:
    """The output times, moving with what was asked for. The solver's own steps stay fixed."""
    if t_eval is not None:
        return np.copy(operand(t_eval)[: len(result.t)])
    if not is_watched(start) and not is_watched(end):
        return result.t
    last = end if result.status >= 0 else result.t[-1]
    return np.concatenate([np.reshape(start, 1), result.t[1:-1], np.reshape(last, 1)])
