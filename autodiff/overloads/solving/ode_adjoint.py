"""The ODE adjoint: the derivative of the solution of y' = f(t, y, p).

Backward in time, λ' = -(∂f/∂y)ᵀ λ and μ' = -(∂f/∂p)ᵀ λ, and λ takes up the cotangent of each
output as it passes. λ ends as the gradient of y(t₀) and μ as that of p. The states come from a
dense forward solve, never from running the equation backward, which would be unstable.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from autodiff.overloads.solving.callbacks import nudged
from autodiff.overloads.solving.discontinuities import (
    may_be_discontinuous,
    refuse_moving_discontinuities,
)
from autodiff.overloads.table import unsupported
from autodiff.overloads.tools import operand
from autodiff.staging.function import Derived, Function, NewPath, confirm
from autodiff.staging.program import same_value
from autodiff.staging.recorder import attaching
from autodiff.tape.context import mark_iteration
from autodiff.tape.extend import linearize
from gradients.formulas import constant
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import ALL, register

_EXPLICIT = ("RK23", "RK45", "DOP853")
_LOOSEST, _TIGHTEST = 1e-7, 1e-12


@dataclass(frozen=True, eq=False)
class System:
    """An equation `rates(t, y, *parameters)`, and how to solve it for a derivative.

    `edits`, with the same inputs, gives what a right-hand side that writes to `y` leaves there.
    """

    rates: Function
    method: Any
    rtol: float
    atol: float
    max_step: float
    edits: Function | None = None

    @classmethod
    def like(cls, rates: Function, method: Any, rtol: Any, atol: Any, max_step: float) -> "System":
        """With the caller's tolerances, or tighter ones where those are too loose for a slope."""
        asked = max(float(np.min(rtol)), _TIGHTEST)
        rtol = min(asked, _LOOSEST)
        atol = max(float(np.min(atol)) * rtol / asked, 1e-30)
        return cls(rates, getattr(method, "__name__", method), rtol, atol, max_step)

    def solve(self, y0: np.ndarray, t0: float, end: float, parameters: Sequence[Array]) -> Any:
        return _solve_ivp(
            lambda t, y: self.rates(np.float64(t), y, *parameters)[0],
            (t0, end),
            y0,
            self.method if self.method in (*_EXPLICIT, "Radau", "BDF", "LSODA") else "BDF",
            rtol=self.rtol,
            atol=self.atol,
            max_step=self.max_step,
            dense_output=True,
        )


def _solve_ivp(*args: Any, **options: Any) -> Any:
    solution = scipy.integrate.solve_ivp(*args, **options)
    if not solution.success:
        unsupported(
            f"An equation on which the solver fails ({solution.message})",
            "Check that the solution stays finite, or choose a method for stiff equations.",
        )
    return solution


_ode_solution = attaching("solver.ode_solution")


def as_ode_solution(
    states: Array, system: System, y0: Array, t0: Array, times: Array, parameters: Sequence[Array]
) -> Array:
    """`states`, with one row for each time, as the solution that starts from `y0` at `t0`."""
    return _ode_solution(states, y0, t0, times, *parameters, system=system)


def ode_solution(
    system: System, y0: Array, t0: Array, times: Array, parameters: Sequence[Array]
) -> Array:
    """Like `as_ode_solution`, but solves for the states."""
    replayed, states = _solve_states(y0, t0, times, *parameters, system=system)
    confirm(replayed)
    return as_ode_solution(states, system, y0, t0, times, parameters)


def _farthest(t0: float, times: np.ndarray) -> float:
    return times[np.argmax(np.abs(times - t0))] if times.size else t0


def _states(
    y0: np.ndarray, t0: float, times: np.ndarray, *parameters: Array, system: System
) -> tuple[Array, Array]:
    end, states = _farthest(t0, times), np.tile(y0, (len(times), 1))
    try:
        if end != t0:
            states[:] = system.solve(y0, t0, end, parameters).sol(times).T
    except NewPath:
        return np.False_, states
    return np.True_, states


_solve_states = Primitive("solver.solve_states", _states, builtin=False)
constant("solver.solve_states")


@register("solver.ode_solution", unused_inputs=(0,))
def ode_solution_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    system, skipped = op.attrs["system"], op.skip_input_indices
    _, y0, t0, times, *parameters = op.inputs
    wanted = [i - 2 for i in range(4, len(op.inputs)) if i not in skipped]
    grads: list[Array] = [None] * len(op.inputs)

    def along_flow(weights: Array, t: Array, y: Array) -> Array:
        mark_iteration()
        (rates,) = system.rates.retrying(lambda: system.rates.inline(t, y, *parameters))
        return np.sum(np.real(np.conjugate(weights) * rates))

    if wanted or not {1, 2} <= skipped:
        replayed, grads[1], *by_parameter = _adjoint(
            y0, t0, times, grad, *parameters, system=system, wanted=wanted,
            backward=_backward_rates(system.rates, wanted),
        )  # fmt: skip
        confirm(replayed)
        for i, found in zip(wanted, by_parameter):
            grads[i + 2] = found
    if 2 not in skipped:
        grads[2] = -along_flow(grads[1], t0, y0)
    if 3 not in skipped:
        grads[3] = operand(list(map(along_flow, grad, times, op.outputs[0])))
    return grads


def _backward_rates(rates: Function, wanted: Sequence[int]) -> Function:
    def backward(t: Array, y: Array, weights: Array, *parameters: Array) -> list[Array]:
        call = linearize(rates.inline, [t, y, *parameters], [1, *wanted])
        return [-np.concatenate([np.ravel(g) for g in call.vjp([weights], [1, *wanted])])]

    return Derived(rates, backward)


def _solve_adjoint(
    y0: np.ndarray,
    t0: float,
    times: np.ndarray,
    grad: np.ndarray,
    *parameters: Array,
    system: System,
    wanted: Sequence[int],
    backward: Function,
) -> tuple[Array, ...]:
    """Whether every path was known, then the gradients of `y0` and of the wanted parameters."""
    sources = [y0, *[np.asarray(parameters[i - 2]) for i in wanted]]
    state = np.zeros(sum(x.size for x in sources), np.result_type(float, *sources))
    counts = np.any(grad != 0, axis=1)
    times, grad, replayed = times[counts], grad[counts], np.True_
    if not np.all(np.isfinite(grad)):
        state[:] = np.nan
    else:
        try:
            if _farthest(t0, times) != t0:
                forward = system.solve(y0, t0, _farthest(t0, times), parameters)
                _check_continuous(system.rates, forward, parameters, [1, *wanted])
                _check_edits(system, forward, parameters)

                def rates(t: float, values: np.ndarray) -> np.ndarray:
                    weights = values.view(state.dtype)[: y0.size]
                    weights = weights if y0.dtype.kind == "c" else weights.real
                    (found,) = backward(np.float64(t), forward.sol(t), weights, *parameters)
                    return found.astype(state.dtype, copy=False).view(float)

                _run_backward(state, rates, system, forward, times, grad, sources)
        except NewPath:
            replayed = np.False_
        state[: y0.size] += grad[times == t0].sum(axis=0)
    parts = np.split(state, np.cumsum([x.size for x in sources])[:-1])
    return replayed, *[
        (part if x.dtype.kind == "c" else part.real).astype(x.dtype).reshape(x.shape)[()]
        for part, x in zip(parts, sources)
    ]


def _check_continuous(
    rates: Function, forward: Any, parameters: Sequence[Array], moving: Sequence[int]
) -> None:
    if may_be_discontinuous(rates, moving):
        inputs_at = lambda t: (np.float64(t), forward.sol(t), *parameters)
        refuse_moving_discontinuities(rates, inputs_at, forward.t, moving)


def boundary_of(edits: Function, t: float, y: np.ndarray, parameters: Sequence[Array]) -> Array:
    """Which entries of `y` the right-hand side overwrites, whatever they hold."""
    up, down = (edits(np.float64(t), z, *parameters)[0] != z for z in (nudged(y), nudged(y, -1)))
    return up & down


def _check_edits(system: System, forward: Any, parameters: Sequence[Array]) -> None:
    """Solvers go on from an edited `y` after some calls and not after others. That changes
    nothing only if the same entries are always overwritten, and never read."""
    if system.edits is None:
        return
    boundary = boundary_of(system.edits, forward.t[0], forward.y[:, 0].copy(), parameters)
    slack = 1e3 * (system.atol + system.rtol * np.max(np.abs(forward.y), axis=1))
    for t, y in zip(forward.t, forward.y.T):
        left, other = (
            system.edits(t, z, *parameters)[0] for z in (y.copy(), np.where(boundary, nudged(y), y))
        )
        if np.any((np.abs(left - y) > slack) & ~boundary) or not same_value(left, other):
            unsupported(
                "A right-hand side that changes `y` in place, other than to set boundary values,",
                "Change a copy of `y`: what a solver makes of the change depends on its steps.",
            )


def _run_backward(
    state: np.ndarray,
    rates: Callable[..., np.ndarray],
    system: System,
    forward: Any,
    times: np.ndarray,
    grad: np.ndarray,
    sources: Sequence[np.ndarray],
) -> None:
    """Take `state`, which is λ and then μ, from the last time back to the first, in place."""
    count = len(sources[0])
    stiff = system.method not in _EXPLICIT and forward.njev > 0
    # A gradient is negligible against what the same relative change of the states would do.
    sizes = np.concatenate([np.abs(x).ravel() for x in sources]).astype(float)
    scales = (np.max(np.abs(forward.y)) or 1.0) / np.maximum(sizes, 1)
    scales[:count] = 1
    atol = 1e-3 * system.rtol * np.max(np.abs(grad)) * np.repeat(scales, state.itemsize // 8)
    for start, end, longest in _stretches(forward.t, times):
        state[:count] += grad[times == start].sum(axis=0)
        if abs(end - start) > 16 * np.spacing(max(abs(start), abs(end))):
            solution = _solve_ivp(
                rates,
                (start, end),
                state.view(float),
                "LSODA" if stiff else "DOP853",
                rtol=system.rtol,
                atol=atol,
                max_step=min(system.max_step, 8 * longest),
                first_step=None if stiff else min(abs(end - start), longest),
            )
            state.view(float)[:] = solution.y[:, -1]


def _stretches(steps: np.ndarray, times: np.ndarray) -> Iterator[tuple[float, float, float]]:
    """Intervals from the end to the start, each with the longest forward step in it.

    They end at each output, and wherever the forward steps change much in length, so that the
    backward solve cannot stride over something that the forward one slowed down for.
    """
    lengths = np.abs(np.diff(steps))
    breaks, shortest, longest = [steps[0]], lengths[0], lengths[0]
    for t, length in zip(steps, lengths):
        shortest, longest = min(shortest, length), max(longest, length)
        if longest > 50 * shortest:
            breaks.append(t)
            shortest = longest = length
    sign = np.sign(steps[-1] - steps[0])
    edges = np.unique(sign * np.concatenate([breaks, times]))
    for low, high in zip(edges[-2::-1], edges[:0:-1]):
        first = max(np.searchsorted(sign * steps, low, "right") - 1, 0)
        yield sign * high, sign * low, lengths[first : np.searchsorted(sign * steps, high)].max()


_adjoint = Primitive("solver.ode_adjoint", _solve_adjoint, builtin=False)


@register("solver.ode_adjoint", unused_outputs=ALL)
def ode_adjoint_grad(
    op: ForwardOperation, _: Array, along_y0: Array, *directions: Array
) -> list[Array]:
    """The adjoint's product with a direction is the cotangent's product with the tangent solution,
    which solves another equation of the same kind."""
    system, wanted = op.attrs["system"], op.attrs["wanted"]
    y0, _, _, _, *parameters = op.inputs
    size, count = len(y0), len(parameters)

    def with_tangent(t: Array, z: Array, *inputs: Array) -> list[Array]:
        call = linearize(system.rates.inline, [t, z[:size], *inputs[:count]], [1, *wanted])
        return [np.concatenate([*call.outputs, *call.jvp([z[size:], *inputs[count:]])])]

    # Radau and BDF take differences too small to resolve a tangent that starts at zero.
    method = system.method if system.method in _EXPLICIT or y0.dtype.kind == "c" else "LSODA"
    tangent = replace(system, rates=Derived(system.rates, with_tangent), method=method, edits=None)

    def product(y0: Array, t0: Array, times: Array, grad: Array, *inputs: Array) -> list[Array]:
        start = np.concatenate([y0, along_y0])
        states = ode_solution(tangent, start, t0, times, [*inputs, *directions])
        return [np.sum(np.real(np.conjugate(grad) * states[:, size:]))]

    positions = [i for i in range(len(op.inputs)) if i not in op.skip_input_indices]
    found = dict(zip(positions, linearize(product, op.inputs, positions).vjp([1.0], positions)))
    return [found.get(i) for i in range(len(op.inputs))]
