"""Second derivatives through a jump of the rates.

A tangent jumps there too, which no equation of the states and their tangents can express. So that
equation is solved from one jump to the next, and the term between is written in differentiable
operations. See `crossings` for the term.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.solving.ode.system import System
from autodiff.overloads.solving.roots import as_root
from autodiff.staging.function import Function
from autodiff.staging.templates import packed, unpacked
from autodiff.tape import detached
from autodiff.tape.extend import linearize
from gradients.operation import Array

if TYPE_CHECKING:
    from autodiff.overloads.solving.ode.derivatives import Problem

Margin = Callable[..., list[Array]]
Moves = Callable[[Array], dict[int, Array]]
"""From a row of tangents of the parameters to those of captured values, by position."""


def across_jumps(
    system: System, larger: "Problem", rows: Array, times: Array, jumps: Array, moves: Moves
) -> Array:
    """`rows` as the solution of `larger`, whose first captured value has the parameters' tangents.

    `jumps` has the rows that `sensitivities.tangents` writes for them.
    """
    n, parts, done = system.size, [], 0
    larger = replace(larger, system=replace(larger.system, open_end=True))
    directions, *inputs = larger.captured
    way = np.sign(detached(times[-1] - larger.t0))
    for jump in jumps:
        count = int(np.sum(way * detached(times) <= way * jump[2]))
        if count > done:
            parts.append(larger.through(rows[done:count], times[done:count]))
        margin, reached = system.margin(int(jump[0]), int(jump[1])), jump[4 + n :]
        residual = Function(partial(_margin_along, larger, system, margin))
        given = [reached, larger.y0, larger.t0, *larger.captured]
        t = as_root(jump[2], residual, given, np.inf)
        z = larger.through(reached[None], np.reshape(t, 1))[0]
        y, *tangents = unpacked(z, [system.state] * (1 + len(directions)))
        t_after = with_slope_of(jump[3], t)
        y_after = with_slope_of(unpacked(jump, [system.state], 4)[0], y)
        (before,), (after,) = system.rates(t, y, *inputs), system.rates(t_after, y_after, *inputs)
        speed = _change(margin, [t, y, *inputs], {0: 1.0, 1: before})
        for i, direction in enumerate(directions):
            moved = {2 + position: x for position, x in moves(direction).items()}
            delay = -_change(margin, [t, y, *inputs], {1: tangents[i], **moved}) / speed
            tangents[i] = tangents[i] + (before - after) * delay
        larger, done = replace(larger, y0=packed([y_after, *tangents]), t0=t_after), count
    if done < len(times):
        parts.append(larger.through(rows[done:], times[done:]))
    return np.concatenate(parts)


def _margin_along(
    larger: "Problem", system: System, margin: Margin, t: Array, reached: Array, *given: Array
) -> list[Array]:
    start, t0, *captured = given
    z = replace(larger, y0=start, t0=t0, captured=captured).through(reached[None], np.reshape(t, 1))
    return margin(t, unpacked(z[0], [system.state])[0], *captured[1:])


def _change(margin: Margin, inputs: Sequence[Array], tangents: dict[int, Array]) -> Array:
    slopes = linearize(margin, inputs, list(tangents)).vjp([1.0], list(tangents))
    return sum(np.sum(np.real(np.conj(x) * y)) for x, y in zip(slopes, tangents.values()))
