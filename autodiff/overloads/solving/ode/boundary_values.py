"""A right-hand side that writes to `y`, as one may to set a boundary value.

Solvers go on from an edited `y` after some calls and not after others. That changes nothing only
if the same entries are always overwritten, and never read. Any other edit is refused.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import integrate

from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.solving.callbacks import nudged
from autodiff.overloads.solving.iterates import without_gradient
from autodiff.overloads.solving.ode.derivatives import Problem
from autodiff.overloads.solving.ode.system import System
from autodiff.overloads.tools import operand
from autodiff.staging.function import Derived, Function
from autodiff.staging.program import HELD, same_value
from autodiff.tape import concretise_unguarded, detached
from gradients.formulas import constant
from gradients.operation import Array
from gradients.primitive import Primitive


@dataclass(frozen=True)
class EditingProblem(Problem):
    """A Problem whose function is a Callback that changes `y` in place."""

    @cached_property
    def edits(self) -> Function:
        system = self.system

        def left(t: Array, y: Array, *captured: Array) -> list[Array]:
            inputs = *system.arguments(t, y), *captured
            return [
                np.ravel(system.function.source.argument_after(int(system.time_first), *inputs))
            ]

        return Derived(system.function, left)

    def edited(self, t: Array, y: Array) -> Array:
        return self.edits.retrying(lambda: self.edits.inline(t, y, *self.captured))[0]

    def through(self, states: Array, times: Array, copied_start: bool = False) -> Array:
        states, start = super().through(states, times), [self.t0, self.y0, *self.captured]
        if not _is_harmless(
            *map(detached, (times[-1], *start)), system=self.system, edits=self.edits
        ):
            return without_gradient(
                states,
                "A right-hand side changes `y` in place, other than to set boundary values.",
                "Change a copy of `y`: what a solver makes of the change depends on its steps.",
            )
        boundary = _boundary(self.edits, *map(concretise_unguarded, start))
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


def _boundary(edits: Function, t: float, y: np.ndarray, *captured: Array) -> Array:
    """Which entries of `y` are overwritten, whatever they hold."""
    up, down = (edits(np.float64(t), z, *captured)[0] != z for z in (nudged(y), nudged(y, -1)))
    return up & down


def _check(
    end: float, t0: float, y0: Array, *captured: Array, system: System, edits: Function
) -> Array:
    """Whether, along the solution without the edits, they do no more than set the boundary."""
    rtol, atol = min(np.min(system.rtol), 1e-7), np.min(system.atol)

    def rates(t: float, y: np.ndarray) -> np.ndarray:
        return np.ravel(system.function(*system.arguments(np.float64(t), y), *captured)[0])

    method = "DOP853" if y0.dtype.kind == "c" else "LSODA"
    path = integrate.solve_ivp(rates, (t0, end), y0, method, rtol=max(rtol, 1e-12), atol=atol)
    boundary = _boundary(edits, t0, y0.copy(), *captured)
    slack = min(1e3, 1e-4 / np.min(system.rtol)) * atol + 1e3 * rtol * np.max(
        np.abs(path.y), axis=1
    )
    for t, y in zip(path.t, path.y.T):
        left, other = (
            edits(t, z, *captured)[0] for z in (y.copy(), np.where(boundary, nudged(y), y))
        )
        if np.any((np.abs(left - y) > slack) & ~boundary) or not same_value(left, other):
            return np.False_
    return np.True_


_is_harmless = Primitive("solver.check_edits", _check, builtin=False)
constant("solver.check_edits")
HELD.add("solver.check_edits")
