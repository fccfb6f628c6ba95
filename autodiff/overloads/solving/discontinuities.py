"""Discontinuities of an integrand or right-hand side. One that moves with a source is refused.

Its derivative has a term from the jump itself, which no derivative of the integrand holds.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.table import unsupported
from autodiff.staging.function import Function
from autodiff.staging.program import HELD, Equation, Program, same_value
from autodiff.tape.extend import linearize
from gradients.errors import AutodiffError
from gradients.operation import Array
from gradients.registry import default_registry

_HALVINGS = 52
_BRANCHING = 8  # halvings, after which only one switch is looked for in a bracket
_NEGLIGIBLE = 1e-6  # a jump's term, relative to the rest of the derivative by the same number
_WINDOWS = (2.0**-30, 2.0**-38, 2.0**-46)  # beside a switch, relative to the interval around it
_OFFSETS = np.array([0.13, 0.31, 0.58, 0.79, 1.0])


class _Sample(NamedTuple):
    """The function at one point of the interval, with the side that each switch is on."""

    place: float
    switches: list[tuple[bool, Array]]  # whether each one moves, and its side
    value: Array
    program: Program


def _entry(position: int, *values: Array) -> Array:
    return values[position]


def _below_real_axis(*values: Array) -> Array:
    sides = [np.signbit(z.imag).ravel() for z in values[:-1] if np.iscomplexobj(z)]
    return np.concatenate(sides) if sides else False


def _signs_of_operands(*values: Array) -> Array:
    return np.concatenate([np.ravel(np.real(x) > 0) for x in values[:-1]])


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
        "copysign divide reciprocal": lambda *values: np.real(values[-2]) > 0,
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


_MAGNITUDES = ("absolute", "fabs", "hypot", "reduce_hypot")
_SQUARES = ("square", "power", "multiply", "matmul")  # magnitudes, if a root is taken of them
_POLES = {"divide": 1, "reciprocal": 0, "power": 0, "float_power": 0, "log": 0}  # which operand


def _switches(program: Program) -> list[tuple[Equation, Callable[..., Array]]]:
    """The steps that a jump can come from, each with what tells its side."""
    found: list[tuple[Equation, Callable[..., Array]]] = []
    magnitudes = []
    for step in program.equations:
        if step.primitive is None or (name := step.primitive.name) in HELD:
            continue
        flat = name in default_registry and default_registry.lookup(name) is None
        if flat or program.inexact.isdisjoint(step.outputs):
            found.append((step, partial(_entry, len(step.inputs))))
        elif name in _SIDES:
            found.append((step, _SIDES[name]))
        if name in _MAGNITUDES + _SQUARES:
            magnitudes.append(step)
    # A magnitude has no jump, but one can come of it at a pole, as in x / abs(x).
    return sorted(found + _before_poles(program, magnitudes), key=lambda pair: pair[0].outputs)


def _before_poles(program: Program, magnitudes: list[Equation]) -> list[tuple[Equation, Any]]:
    poles = {step.inputs[_POLES[step.name]] for step in program.equations if step.name in _POLES}
    roots = {step.inputs[0] for step in program.equations if step.name in ("sqrt", "cone_root")}
    for step in reversed(program.equations):
        if step.name in ("sum", "reshape") and step.outputs[0] in roots:
            roots.add(step.inputs[0])
    return [
        (step, _signs_of_operands)
        for step in magnitudes
        if poles and (step.name in _MAGNITUDES or step.outputs[0] in roots)
        if not poles.isdisjoint(program.downstream(step.outputs))
    ]


def may_be_discontinuous(function: Function, moving: Collection[int]) -> bool:
    """Whether any path known so far has a switch that depends on the `moving` inputs."""
    return any(
        not program.dependents(moving).isdisjoint(step.outputs)
        for _, program in function.programs
        for step, _ in _switches(program)
    )


def refuse_moving_discontinuities(
    function: Function,
    inputs_at: Callable[[float], Sequence[Array]],
    places: Iterable[float],
    moving: Collection[int],
) -> None:
    """Narrow down each switch between neighbouring places, and compare its two sides."""
    line = _Line(function, inputs_at, sorted(places), list(moving))
    for left, right in pairwise(map(line.sample, line.places)):
        span = right.place - left.place
        for below, above in line.switches_between(left, right):
            if not line.is_continuous(below, above, span) and not line.is_negligible(below, above):
                unsupported(
                    f"An integrand or right-hand side that jumps at {below.place:.6g}, where a "
                    "watched value or the state decides,",
                    "Split the integration there: make that place a limit, or a terminal event. "
                    "For a second derivative, a kink counts as a jump.",
                )


def _changes(left: _Sample, right: _Sample) -> list[bool]:
    """For each switch that is on different sides, whether it moves."""
    return [a[0] for a, b in zip(left.switches, right.switches) if not same_value(a[1], b[1])]


def _differ(left: _Sample, right: _Sample) -> bool:
    return any(_changes(left, right)) or len(left.switches) != len(right.switches)


class _Line:
    """A function restricted to the interval of an integration, where its switches are located."""

    def __init__(
        self,
        function: Function,
        inputs_at: Callable[[float], Sequence[Array]],
        places: list[float],
        moving: list[int],
    ) -> None:
        self.function, self.inputs_at = function, inputs_at
        self.places, self.moving = places, moving
        self._analysed: dict[Program, Any] = {}

    def sample(self, place: float, like: _Sample | None = None) -> _Sample:
        """Evaluate at `place`, by the Program of `like` if its guards pass."""
        inputs = self.inputs_at(place)
        if like is not None and (slots := like.program.run(inputs)) is not None:
            return self._read(place, like.program, slots)
        return self._read(place, *self.function.find(inputs))

    def stays(self, start: _Sample, steps: Sequence[Array]) -> bool:
        """Whether each switch stays on its side when `steps` are added to the moving inputs."""
        inputs = list(self.inputs_at(start.place))
        for position, step in zip(self.moving, steps):
            x = inputs[position]
            inputs[position] = (x + step).astype(x.dtype) if np.ndim(x) else x + step
        slots = start.program.unpinned().run(inputs)
        if slots is None:
            return False
        return not _differ(start, self._read(start.place, start.program, slots))

    def _read(self, place: float, program: Program, slots: list[Array]) -> _Sample:
        if program not in self._analysed:
            self._analysed[program] = _switches(program), program.dependents(self.moving)
        found, moves = self._analysed[program]
        switches = [
            (step.outputs[0] in moves, side(*[slots[i] for i in step.inputs + step.outputs]))
            for step, side in found
        ]
        return _Sample(place, switches, slots[program.outputs[0]], program)

    def switches_between(self, left: _Sample, right: _Sample) -> Iterator[tuple[_Sample, _Sample]]:
        """The two sides of each switch that moves, as close together as can be."""
        if left.program is not right.program:  # paths behind a cache or a warm start may overlap
            right = self.sample(right.place, left)
        brackets = [(left, right, 0)] if _differ(left, right) else []
        while brackets:
            left, right, depth = brackets.pop()
            place = (left.place + right.place) / 2
            if left.place < place < right.place and depth < _HALVINGS:
                with suppress(ZeroDivisionError):  # the middle is the pole itself
                    middle = self.sample(place, left)
                    halves = [pair for pair in ((left, middle), (middle, right)) if _differ(*pair)]
                    if depth >= _BRANCHING and len(halves) > 1:
                        halves = [max(halves, key=lambda x: np.max(abs(x[0].value - x[1].value)))]
                    brackets += [(*pair, depth + 1) for pair in halves]
                    continue
            if any(_changes(left, right)[:1]):
                aside = 2 * (right.place - left.place)  # either may be the tie or the pole itself
                yield self.sample(left.place - aside, left), self.sample(right.place + aside, right)

    def is_continuous(self, left: _Sample, right: _Sample, span: float) -> bool:
        """Whether the step across a switch is no more than slope and rounding explain.

        Both are measured beside it, so the size of the function elsewhere does not matter. A
        straight line misses by the rounding errors, or by much more at an infinite slope such as a
        square root's. That miss shrinks only slowly with the window, so a smaller one is then used.
        """
        width, gap = right.place - left.place, np.abs(np.ravel(left.value - right.value))
        rounding = 8 * np.spacing(np.abs(np.ravel(left.value)))
        if np.all(gap <= rounding):
            return True
        allowed = None
        for window in _WINDOWS:
            reach = max(window * max(span, abs(left.place)), 64 * width)
            misses, slopes = [], []
            for edge, sign in ((left, -1), (right, 1)):
                offsets = (edge.place + sign * reach * _OFFSETS) - edge.place
                beside = [self.sample(edge.place + offset, edge) for offset in offsets]
                rises = np.array([np.ravel(each.value - edge.value) for each in beside])
                slope = rises[-1] / offsets[-1]
                misses.append(np.max(np.abs(rises - np.outer(offsets, slope)), axis=0))
                slopes.append(np.abs(slope))
            found = rounding + 16 * np.maximum(*misses) + 4 * width * np.maximum(*slopes)
            if allowed is not None and np.all(found < allowed / 64):
                break
            allowed = found if allowed is None else np.where(found < allowed / 64, allowed, found)
            if not np.all(gap <= allowed):
                return False
        return True

    def is_negligible(self, left: _Sample, right: _Sample) -> bool:
        """Whether a jump adds nothing to the derivative by any number, as where an iteration
        inside the function takes one more step.

        Its term is its size times its speed. A number with too small a slope to outweigh that must
        not move it at all. The others must not move it faster than their slopes allow for.
        """
        jump, inputs = left.value - right.value, self.inputs_at(left.place)
        size = np.max(np.abs(jump))
        if not np.isfinite(size):
            return False
        try:
            call = linearize(self.function.inline, inputs, self.moving)
            slopes = call.vjp([jump / size], self.moving)
        except AutodiffError:
            return False
        noise, weak, strong = np.random.default_rng(0), [], []
        for position, slope in zip(self.moving, slopes):
            step = 1e-3 * noise.uniform(1, 2, np.shape(slope))
            largest = step * np.where(inputs[position] == 0, 1, np.abs(inputs[position]))
            with np.errstate(divide="ignore"):
                needed = step * size / (_NEGLIGIBLE * np.abs(slope))
            turn = 1 + 1j if np.iscomplexobj(slope) else 1
            weak.append(turn * np.where(needed <= largest, 0, largest))
            strong.append(turn * np.where(needed <= largest, needed, 0))
        first, last = self.places[0], self.places[-1]
        room = 1e-3 * (last - first)
        fars = max(left.place - room, first), min(right.place + room, last)
        return all(
            self.stays(edge, weak) and self.stays(self.sample(far, edge), strong)
            for edge, far in zip((left, right), fars)
        )
