"""Initial value problems: `odeint` and `solve_ivp`."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.solving.callbacks import Callback
from autodiff.overloads.solving.calls import solve
from autodiff.overloads.solving.iterates import without_gradient
from autodiff.overloads.solving.ode_adjoint import (
    System,
    as_ode_solution,
    boundary_of,
    ode_solution,
)
from autodiff.overloads.solving.roots import as_root
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, inexact, operand, setting
from autodiff.staging.function import Derived
from autodiff.tape import assign, concretise_unguarded, detached, is_watched, kind_of
from gradients.operation import Array
from gradients.rules.arithmetic import cast


def _state(y0: Any) -> Array:
    y0 = np.ravel(operand(y0))
    return cast(y0, np.result_type(y0.dtype, float))


def _system(callback: Callback, time_first: bool, column: bool, *options: Any) -> System:
    """The equation, with the time first and a flat state. `options` are those of `System.like`."""

    def ordered(t: Array, y: Array) -> tuple[Array, Array]:
        y = y[:, None] if column else y
        return (t, y) if time_first else (y, t)

    def rates(t: Array, y: Array, *parameters: Array) -> list[Array]:
        (found,) = callback.inline(*ordered(t, y), *parameters)
        return [cast(np.broadcast_to(np.ravel(found), y.shape), y.dtype)]

    def edits(t: Array, y: Array, *parameters: Array) -> list[Array]:
        return [np.ravel(callback.argument_after(int(time_first), *ordered(t, y), *parameters))]

    system = System.like(Derived(callback, rates), *options)
    if callback.rewrites(int(time_first)):
        return replace(system, edits=Derived(callback, edits))
    return system


@overload("scipy.integrate.odeint", reason="solver", always=True)
def odeint(*args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(integrate.odeint).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    extra, time_first = given.pop("args"), bool(given["tfirst"])
    y0, times = _state(given["y0"]), as_array(given["t"], float)
    # On an empty span SciPy never calls the function, but the derivative by the times will.
    start = (times[0], y0)[:: 1 if time_first else -1] if is_watched(times) else ()
    function = UserFunction(given["func"], extra, count=2, watched=[time_first], sample=start)
    if given["Dfun"] is not None:
        given["Dfun"] = UserFunction(given["Dfun"], extra, count=2, watched=None)
    result, tracked = solve(integrate.odeint, **{**given, "func": function})
    if not tracked:
        return result
    states, *info = result if given["full_output"] else (result,)
    rtol, atol = (
        1.49012e-8 if given[n] is None else concretise_tree(given[n]) for n in ("rtol", "atol")
    )
    options = "LSODA", rtol, atol, concretise_tree(given["hmax"]) or np.inf
    system = _system(function.callback, time_first, False, *options)
    problem = _Problem(system, y0, times[0], function.callback.tensors())
    states = problem.through(states, times, copied_start=True)
    return (states, *info) if info else states


@dataclass(frozen=True)
class _Problem:
    """An initial value problem with its watched inputs, which gives solutions their derivatives."""

    system: System
    y0: Array
    t0: Array
    parameters: Sequence[Array]

    def through(self, states: Array, times: Array, copied_start: bool = False) -> Array:
        """SciPy's `states` with their derivatives. With `copied_start`, the first row is `y0` as
        it was before the right-hand side could write to it."""
        states = as_ode_solution(states, self.system, self.y0, self.t0, times, self.parameters)
        if self.system.edits is None:
            return states
        plain = list(map(concretise_unguarded, (self.t0, self.y0, *self.parameters)))
        boundary = boundary_of(self.system.edits, plain[0], plain[1], plain[2:])
        if not boundary.any():
            return states
        # A boundary value that the solver took over moves as the value that was written.
        first = int(copied_start)
        rows = [self.edited(t, y) for t, y in zip(times[first:], states[first:])]
        written, later = np.reshape(operand(rows), states[first:].shape), states[first:]
        taken = np.abs(detached(written - later)) <= 1e-9 * np.abs(detached(later)) + 1e-14
        unknown = without_gradient(
            later,
            "The result depends on an entry of the solution that the right-hand side overwrites, "
            "and that the solver has changed since.",
            "Give that entry a rate of zero, or set it again in the result.",
        )
        edge = np.where(taken, with_slope_of(detached(later), written), unknown)
        return np.concatenate([states[:first], np.where(boundary, edge, later)])

    def edited(self, t: Array, y: Array) -> Array:
        """`y` as the right-hand side leaves it."""
        edits = self.system.edits
        return (
            y if edits is None else edits.retrying(lambda: edits.inline(t, y, *self.parameters))[0]
        )

    def event_time(self, time: Array, event: UserFunction) -> Array:
        count = len(self.parameters)

        def residual(t: Array, y0: Array, t0: Array, *inputs: Array) -> Sequence[Array]:
            (y,) = ode_solution(self.system, y0, t0, np.reshape(t, 1), inputs[:count])
            y = replace(self, parameters=inputs[:count]).edited(t, y)
            return event.callback.inline(t, y, *inputs[count:])

        inputs = [self.y0, self.t0, *self.parameters, *event.callback.tensors()]
        return as_root(time, Derived(event.callback, residual), inputs, np.inf)


class DenseOutput:
    """SciPy's `OdeSolution`, whose values have the derivatives of the problem that it solves."""

    def __init__(self, solution: Any, problem: _Problem, end: Array) -> None:
        self._solution, self._problem = solution, problem
        self.ts, self.n_segments = solution.ts, solution.n_segments
        self.t_min, self.t_max = (problem.t0, end) if solution.ascending else (end, problem.t0)

    def __unlift__(self) -> Any:
        return self._solution

    def __call__(self, t: Any) -> Array:
        t, solution = as_array(t, float), self._solution
        margin = 1e-9 * (solution.t_max - solution.t_min)
        if np.any((t < solution.t_min - margin) | (t > solution.t_max + margin)):
            unsupported(
                "The dense output of solve_ivp, outside the interval that was solved,",
                "Extend t_span.",
            )
        states = self._problem.through(solution(np.ravel(concretise_tree(t))).T, np.ravel(t)).T
        return states if t.ndim else states[:, 0]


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
    own = y0.copy() if type(y0) is np.ndarray else y0  # the right-hand side may write to it
    result, tracked = solve(
        integrate.solve_ivp, rates, t_span, own, method, t_eval, dense_output, events, vectorized,
        **options,
    )  # fmt: skip
    shares_start = kind_of(y0) is np.ndarray and y0.dtype in (float, complex)
    if not tracked and shares_start and own is not y0 and own.tobytes() != y0.tobytes():
        y0[...] = own
    if not tracked:
        return result

    if any(event.callback.rewrites(1) for event in events or ()):
        unsupported("An event that changes `y` in place", "Change a copy of `y`.")
    system = _system(
        rates.callback,
        True,
        vectorized,
        setting(method),
        concretise_tree(options.get("rtol", 1e-3)),
        concretise_tree(options.get("atol", 1e-6)),
        concretise_tree(options.get("max_step", np.inf)),
    )
    start, end = (cast(inexact(t), np.dtype(float)) for t in t_span)
    state = _state(y0) if system.edits is None else np.copy(_state(y0))
    problem = _Problem(system, state, start, rates.callback.tensors())
    if system.edits is not None and shares_start and system.method != "LSODA":
        assign(y0, ..., problem.edited(start, state))
    for i, event in enumerate(events or ()):
        if len(result.t_events[i]):
            found = result.t_events[i]
            times = result.t_events[i] = operand([problem.event_time(t, event) for t in found])
            result.y_events[i] = problem.through(result.y_events[i], times)
    if result.status == 1:
        end = _terminal_time(events, result.t_events)
    if len(result.t):
        result.t = _times(result, t_eval, start, end)
        copied_start = system.method == "LSODA" and t_eval is None
        result.y = problem.through(result.y.T, cast(result.t, np.dtype(float)), copied_start).T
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
