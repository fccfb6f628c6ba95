"""Switches: the equations of a Program at which its result may jump, or have a kink.

Each entry of a switch has a *side*, which changes just where it does, and a *margin*: a smooth
function whose level set is that place. The margin's slopes say how the place moves. A margin is
NaN where we know of none, and flat where the switch singles out one point, as `x == 0` does.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.solving.callbacks import Callback
from autodiff.staging.program import HELD, Equation, Program
from autodiff.staging.recorder import is_staging, keep
from autodiff.tape import detached
from gradients.operation import Array

_FEW = 32  # entries. Finding each kink of a longer vector costs more than it saves.


class Switch(NamedTuple):
    """`describe` gives the sides and the margins, from the inputs and then the outputs."""

    equation: Equation
    describe: Callable[..., tuple[Array, Array]]


def _at_zero(margin: Array) -> tuple[Array, Array]:
    if np.iscomplexobj(margin):
        return np.False_, 0.0
    return np.sign(detached(margin)), margin


def _staircase(side: Array, x: Array) -> tuple[Array, Array]:
    return side, x - detached(x)


def _branch_cut(*values: Array) -> tuple[Array, Array]:
    parts = np.concatenate([np.ravel(z.imag) for z in values[:-1] if np.iscomplexobj(z)])
    return np.signbit(detached(parts)), parts


def _operands(*values: Array) -> tuple[Array, Array]:
    return _at_zero(np.concatenate([np.ravel(np.real(x)) for x in values[:-1]]))


def _among_knots(knots: Array, x: Array, index: Array) -> tuple[Array, Array]:
    if not np.size(knots):
        return index, 0.0
    below, above = (knots[np.clip(i, 0, len(knots) - 1)] for i in (index - 1, index))
    return index, np.where(abs(x - below) < abs(x - above), x - below, x - above)


def _between_knots(_: Any, x: Array, knots: Array, *rest: Array) -> tuple[Array, Array]:
    """A table jumps at a knot that is given twice. A knot itself is the side 0."""
    index, margin = _among_knots(knots, x, np.searchsorted(detached(knots), detached(x)))
    return np.where(detached(margin) == 0, 0, index + 1), margin


def _extreme(attrs: Any, x: Array, out: Array) -> tuple[Array, Array]:
    return _at_zero(x - (out if attrs["keepdims"] else np.expand_dims(out, attrs["axis"])))


def _ordered(x: Array, axis: int = -1) -> tuple[Array, Array]:
    """The order changes where an entry meets the next larger one. A tie is the side 0."""
    order = np.argsort(detached(x), axis)
    rising = np.take_along_axis(x, order, axis)
    gaps = np.diff(rising, axis=axis, append=np.take(rising, [-1], axis))
    return np.where(detached(gaps) == 0, 0, order + 1), gaps


def _winner(x: Array, index: Array) -> tuple[Array, Array]:
    """Each entry's margin is its gap from the winner, whose own is that of the runner-up."""
    wins, gaps = np.arange(len(x)) == index, x - x[index]
    second = np.argmin(np.where(wins, np.inf, np.abs(detached(gaps))))
    return wins, np.where(wins, gaps[second], gaps)


def _unknown(*values: Array) -> tuple[Array, Array]:
    return values[-1], np.nan * sum(np.sum(np.real(x)) for x in values[:-1])


def _table(rows: dict[str, Any]) -> dict[str, Any]:
    return {name: describe for names, describe in rows.items() for name in names.split()}


_JUMPS = _table({
    "less less_equal greater greater_equal": lambda x, y, out: (out, np.real(x - y)),
    "equal not_equal isnan isinf isfinite logical_not": lambda *values: (values[-1], 0.0),
    "sign signbit heaviside": lambda x, *_: _at_zero(x),
    "copysign": lambda x, y, _: _at_zero(y),
    "floor ceil trunc rint round around modf frexp": lambda x, *out: _staircase(out[-1], x),
    "floor_divide": lambda x, y, out: _staircase(out, x / y),
    "remainder fmod": lambda x, y, rest: _staircase(np.rint((x - rest) / y), x / y),
    "arctan2": lambda y, *_: (np.signbit(detached(y)), y),
    "searchsorted": _among_knots,
    "digitize": lambda x, knots, out: _among_knots(knots, x, out),
})  # fmt: skip

_RANKS = _table({"argmax argmin": _winner, "argsort": lambda x, _: _ordered(x)})  # of a vector

# A pole can become a jump further on, as in arctan(1 / x).
_POLES = _table({
    "divide": lambda x, y, _: _at_zero(y),
    "reciprocal": lambda x, _: _at_zero(x),
    "power float_power": lambda x, y, _: _at_zero(np.where(np.real(y) < 0, x, 1)),
    "tan": lambda x, _: _staircase(np.rint(np.real(x) / np.pi), np.real(x)),
})  # fmt: skip

_CUTS = _table({
    "arctan arcsinh": lambda z, _: (np.signbit(detached(z.real)), z.real),
    "sqrt log log2 log10 log1p arcsin arccos arccosh arctanh loggamma _lambertw exp1 expi spence "
    "hyp2f1 xlogy xlog1py jv yv iv kv hankel1 hankel2 jve yve ive kve hankel1e hankel2e power "
    "float_power": _branch_cut,
})  # fmt: skip

_KINKS = ("maximum", "minimum", "fmax", "fmin")
_MANY_KINKS = _table({
    "maximum minimum fmax fmin": lambda _, x, y, out: _at_zero(x - y),
    "max min nanmax nanmin": _extreme,
    "running_extreme": lambda _, x, out: _at_zero(x - out),
    "sort partition": lambda attrs, x, _: _ordered(x, attrs["axis"]),
    "interp": _between_knots,
})  # fmt: skip
_MAGNITUDES = ("hypot", "reduce_hypot")
_SQUARES = ("square", "power", "multiply", "matmul")  # magnitudes, if a root is taken of them
_SINGULAR = {"divide": 1, "reciprocal": 0, "power": 0, "float_power": 0, "log": 0}  # the operand


def switches(program: Program, positions: Collection[int], poles: bool = True) -> list[Switch]:
    """Those that depend on the inputs at `positions`, in the order of the Program."""
    moving = program.dependents(positions) & program.inexact
    magnitudes = _magnitudes_before_poles(program) if poles else set()
    found = []
    for equation in program.equations:
        if (
            equation.primitive
            and equation.name not in HELD
            and moving.intersection(equation.inputs)
        ):
            is_magnitude = equation.outputs[0] in magnitudes
            if describe := _operands if is_magnitude else _describer(program, equation, poles):
                found.append(Switch(equation, describe))
    return found


def discontinuities(program: Program, positions: Collection[int]) -> list[Switch]:
    """The `switches` that are neither kinks nor poles."""
    return [
        each
        for each in switches(program, positions, poles=False)
        if each.equation.name not in (*_KINKS, "absolute", "fabs")
    ]


def with_every_kink(
    program: Program, positions: Collection[int], poles: bool = True
) -> list[Switch]:
    """The `switches`, and the kinks that those leave out because there are many in one equation.

    The derivative by a number that acts between two such kinks only is found by splitting there.
    """
    found, moving = switches(program, positions, poles), program.dependents(positions)
    listed = {each.equation.outputs for each in found}
    for equation in program.equations:
        if equation.outputs not in listed and moving.intersection(equation.inputs[:2]):
            if equation.name in _MANY_KINKS and program.types[equation.inputs[0]].dtype.kind == "f":
                found.append(Switch(equation, partial(_MANY_KINKS[equation.name], equation.attrs)))
    return sorted(found, key=lambda each: each.equation.outputs)


def _describer(program: Program, equation: Equation, poles: bool) -> Any:
    name, types = str(equation.name), program.types
    if name == "library_call":
        name = equation.attrs["call"].function.__name__
    if name in _CUTS and any(types[slot].dtype.kind == "c" for slot in equation.inputs):
        return _CUTS[name]
    if name in ("searchsorted", "digitize"):
        if len(equation.inputs) != 2 or not types[equation.inputs[name == "digitize"]].shape:
            return _unknown
    if name in _RANKS and [types[slot].ndim for slot in equation.inputs] == [1]:
        return _RANKS[name]
    if name in _JUMPS:
        return _JUMPS[name]
    if name == "astype" and types[equation.outputs[0]].dtype.kind in "biu":
        is_test = types[equation.outputs[0]].dtype.kind == "b"
        return _JUMPS["equal" if is_test else "floor"]
    if program.is_flat(equation):
        return _unknown
    if name in ("absolute", "fabs"):
        return _operands
    if name in _KINKS and types[equation.outputs[0]].size <= _FEW:
        return lambda x, y, _: _at_zero(x - y)
    exponent = program.slots[equation.inputs[-1]] if "power" in name else None
    if poles and (exponent is None or np.any(np.real(exponent) < 0)):
        return _POLES.get(name)
    return None


def _magnitudes_before_poles(program: Program) -> set[int]:
    """A magnitude has no jump, but one can come of it at a pole, as in x / hypot(x, 0)."""
    equations = program.equations
    poles = {each.inputs[_SINGULAR[each.name]] for each in equations if each.name in _SINGULAR}
    roots = {each.inputs[0] for each in equations if each.name in ("sqrt", "cone_root")}
    for each in reversed(equations):
        if each.name in ("sum", "reshape") and each.outputs[0] in roots:
            roots.add(each.inputs[0])
    return {
        each.outputs[0]
        for each in equations
        if each.name in _MAGNITUDES or (each.name in _SQUARES and each.outputs[0] in roots)
        if not poles.isdisjoint(program.downstream(each.outputs))
    }


def sides_and_margins(
    program: Program, found: Sequence[Switch], inputs: Sequence[Array]
) -> tuple[Array, Array]:
    """Two flat vectors over all entries of those switches. The inputs need not take this path."""
    operands = [(*each.equation.inputs, *each.equation.outputs) for each in found]
    slots = _unguarded(program, [slot for group in operands for slot in group]).inline(inputs)
    sides, margins = [np.zeros(0)], [np.zeros(0)]
    for switch, group in zip(found, operands):
        side, margin = switch.describe(*[slots[slot] for slot in group])
        ones = np.ones(np.broadcast_shapes(np.shape(side), np.shape(margin)))
        sides.append(np.ravel(np.real(detached(side)) * ones))
        margins.append(np.ravel(np.real(margin) * ones))
    return np.concatenate(sides), np.concatenate(margins)


def _unguarded(program: Program, outputs: list[int]) -> Program:
    equations = [each for each in program.equations if each.primitive]
    return replace(program, equations=equations, outputs=outputs, rewritten={})


def show_switches(program: Program, found: Sequence[Switch], inputs: Sequence[Array]) -> None:
    """Make those switches part of the Program that is being traced, though no result needs them."""
    shown = [each.equation.outputs[0] for each in found]
    with np.errstate(all="ignore"), suppress(ArithmeticError, LookupError, ValueError):
        slots = _unguarded(program, shown).inline(inputs)
        for slot in shown:
            keep(slots[slot])


def expose_switches(callback: Callback, points: Sequence[Array], varying: bool = False) -> None:
    """Show the switches of a solver's callback to the Program that the solver is called from.

    The solver's result may jump where they do, which an integration around it has to know. They are
    evaluated at `points`. Those that depend on the point are left out, unless `varying`.
    """
    for _, program in callback.programs if is_staging() else ():
        captured, hidden = callback.tensors(), set() if varying else program.dependents([0])
        found = switches(program, range(1, 1 + len(captured)), poles=False)
        if found := [each for each in found if hidden.isdisjoint(each.equation.outputs)]:
            for x in points:
                show_switches(program, found, [x, *captured])
