"""Refusing an integrand that jumps at a place which moves with what is being differentiated.

The derivative then has a term from the jump itself, which no derivative of the integrand holds.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.solving.callbacks import Function
from autodiff.overloads.solving.program import HELD, Program, Step, same
from autodiff.overloads.table import unsupported
from gradients.operation import Array
from gradients.registry import default_registry

_HALVINGS = 44


class _Sample(NamedTuple):
    place: float
    switches: list[tuple[bool, Array]]  # whether each one moves, and its side
    value: Array


def _entry(position: int, *values: Array) -> Array:
    return values[position]


def _below_real_axis(*values: Array) -> Array:
    sides = [np.signbit(z.imag).ravel() for z in values[:-1] if np.iscomplexobj(z)]
    return np.concatenate(sides) if sides else False


def _side_of_power(base: Array, exponent: Array, result: Array) -> Array:
    if np.iscomplexobj(base):
        return _below_real_axis(base, result)
    return (base > 0) & (np.real(exponent) < 0)


# Which side of its jumps, poles or branch cuts an operation is on, from its inputs and results.
# A pole can become a jump further on, as in arctan(1 / x).
_SIDES: dict[str, Any] = {
    name: side
    for names, side in {
        "sign heaviside modf frexp": partial(_entry, -1),
        "remainder fmod": lambda x, y, rest: np.rint((x - rest) / y),
        "absolute fabs copysign divide reciprocal": lambda *values: np.real(values[-2]) > 0,
        "tan": lambda x, _: np.rint(np.real(x) / np.pi),
        "power float_power": _side_of_power,
        "arctan2": lambda y, *_: np.signbit(y),
        "arctan arcsinh": lambda z, _: np.iscomplexobj(z) and np.signbit(z.real),
        "sqrt log log2 log10 log1p arcsin arccos arccosh arctanh loggamma _lambertw exp1 expi "
        "spence hyp2f1 xlogy xlog1py jv yv iv kv hankel1 hankel2 jve yve ive kve hankel1e "
        "hankel2e": _below_real_axis,
    }.items()
    for name in names.split()
}


def _switches(program: Program) -> list[tuple[Step, Callable[..., Array]]]:
    """The steps that a jump can come from, each with what tells its side."""
    found: list[tuple[Step, Callable[..., Array]]] = []
    for step in program.steps:
        if step.primitive is None or (name := step.primitive.name) in HELD:
            continue
        flat = name in default_registry and default_registry.lookup(name) is None
        if flat or program.inexact.isdisjoint(step.outputs):
            found.append((step, partial(_entry, len(step.inputs))))
        elif name in _SIDES:
            found.append((step, _SIDES[name]))
    return found


def can_jump(function: Function, moving: Collection[int]) -> bool:
    """Whether any path known so far has a switch that depends on the `moving` inputs."""
    return any(
        not program.dependents(moving).isdisjoint(step.outputs)
        for _, program in function.programs
        for step, _ in _switches(program)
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
            analysed[program] = _switches(program), program.dependents(moving)
        steps, moves = analysed[program]
        switches = [
            (step.outputs[0] in moves, side(*[slots[i] for i in step.inputs + step.outputs]))
            for step, side in steps
        ]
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
            with suppress(ZeroDivisionError):  # the middle is the pole itself
                middle = sample((left.place + right.place) / 2)
                brackets += (left, middle, depth + 1), (middle, right, depth + 1)
                continue
        if changed and changed[0]:
            unsupported(
                f"An integrand or right-hand side that jumps at {left.place:.6g}, where a watched "
                "value or the state decides,",
                "Split the integration there: make that place a limit, or a terminal event. "
                "For a second derivative, a kink counts as a jump.",
            )
