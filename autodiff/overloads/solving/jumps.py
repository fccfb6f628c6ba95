"""Refusing an integrand that jumps at a place which moves with what is being differentiated.

The derivative then has a term from the jump itself, which no derivative of the integrand holds.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from autodiff.overloads.solving.callbacks import Function
from autodiff.overloads.solving.program import Step, same
from autodiff.overloads.table import unsupported
from gradients.operation import Array

_HALVINGS = 44


class _Sample(NamedTuple):
    place: float
    switches: list[tuple[bool, Array]]  # whether each one moves, and its setting
    value: Array


def _setting(step: Step, slots: Sequence[Array]) -> Array:
    """Which side of its jumps a switch is on."""
    name, result = step.primitive and step.primitive.name, slots[step.outputs[0]]
    if name in ("remainder", "fmod"):
        return np.rint((slots[step.inputs[0]] - result) / slots[step.inputs[1]])
    if name in ("absolute", "fabs", "copysign"):
        return np.real(slots[step.inputs[-1]]) > 0
    return result


def can_jump(function: Function, moving: Collection[int]) -> bool:
    """Whether any path known so far has a switch that depends on the `moving` inputs."""
    return any(
        not program.dependents(moving).isdisjoint(step.outputs)
        for _, program in function.programs
        for step in program.switches()
    )


def refuse_moving_jumps(
    function: Function,
    inputs_at: Callable[[float], Sequence[Array]],
    places: Iterable[float],
    moving: Collection[int],
) -> None:
    """Narrow down each switch between neighbouring places, and compare its two sides."""
    analysed = {}

    def sample(place: float) -> _Sample:
        program, slots = function.find(inputs_at(place))
        if program not in analysed:
            analysed[program] = program.switches(), program.dependents(moving)
        steps, moves = analysed[program]
        switches = [(step.outputs[0] in moves, _setting(step, slots)) for step in steps]
        return _Sample(place, switches, slots[program.outputs[0]])

    samples = list(map(sample, sorted(places)))
    sizes = np.abs([each.value for each in samples])
    tolerance = 1e-5 * np.max(sizes, axis=0, initial=0, where=np.isfinite(sizes))
    brackets = [(left, right, 0) for left, right in pairwise(samples)]
    while brackets:
        left, right, depth = brackets.pop()
        changed = [a[0] for a, b in zip(left.switches, right.switches) if not same(a[1], b[1])]
        if not any(changed) and len(left.switches) == len(right.switches):
            continue
        if np.all(np.abs(left.value - right.value) <= tolerance) and depth > 8:
            continue
        if depth < _HALVINGS:
            middle = sample((left.place + right.place) / 2)
            brackets += (left, middle, depth + 1), (middle, right, depth + 1)
        elif changed and changed[0]:
            unsupported(
                f"An integrand or right-hand side that jumps at {left.place:.6g}, where a watched "
                "value or the state decides,",
                "Split the integration there: make that place a limit, or a terminal event. "
                "For a second derivative, a kink counts as a jump.",
            )
