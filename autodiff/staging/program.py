"""Program: one path through a function, as a list of equations. JAX calls this a jaxpr.

Values live in numbered *slots*. Each slot is an input, a constant, or the output of one equation.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape import Tensor, concretise, is_watched, wrap
from autodiff.tape.context import remembered
from autodiff.tape.extend import write
from gradients.errors import refusal
from gradients.operation import Array, ShapeDtype
from gradients.primitive import Primitive
from gradients.registry import default_registry
from gradients.rules.indexing import add_at, setitem

WRITES = (setitem, add_at)
"""Primitives that update their first input. The recorder gives each one a copy to update."""

HELD = {"stop_gradient"}
"""The names of primitives whose outputs count as constants, whatever their inputs."""

_MOVES = ("copy", "getitem", "as_strided", "reshape", "transpose")


class Equation(NamedTuple):
    """`outputs = primitive(*inputs, **attrs)`, on slots.

    Without a primitive it is a *guard*: the path holds only while its input equals `expected`.
    """

    primitive: Primitive | None
    inputs: tuple[int, ...]
    attrs: Mapping[str, Any]
    outputs: tuple[int, ...] = ()
    expected: Array = None

    @property
    def name(self) -> str | None:
        return None if self.primitive is None else self.primitive.name


@dataclass(eq=False)
class Program:
    """The equations from a function's inputs to its results. Dead equations are dropped.

    Attributes:
        slots: The value of each constant; None in the other slots.
        types: The shape and dtype that each slot had when it was recorded.
        inputs: The slot of each input that is used, by position.
        outputs: The slot of each result.
        unwatched: The inputs that no tape watched, whose values may have left as plain numbers.
        rewritten: For each argument that the function changes in place, the slot of what it leaves.
    """

    slots: list[Array]
    types: list[ShapeDtype]
    inputs: dict[int, int]
    equations: list[Equation]
    outputs: list[int]
    unwatched: set[int] = field(default_factory=set)
    rewritten: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        needed, kept = {*self.outputs, *self.rewritten.values()}, []
        for equation in reversed(self.equations):
            if equation.primitive is None or not needed.isdisjoint(equation.outputs):
                needed.update(equation.inputs)
                kept.append(equation)
        self.equations = kept[::-1]

    def __str__(self) -> str:
        return _Printer(self).text()

    @cached_property
    def inexact(self) -> set[int]:
        """The slots that hold floats or complex numbers."""
        return {slot for slot, kind in enumerate(self.types) if kind.dtype.kind in "fc"}

    @property
    def guards(self) -> list[Equation]:
        return [equation for equation in self.equations if equation.primitive is None]

    def run(self, inputs: Sequence[Array]) -> list[Array] | None:
        """Evaluate on plain inputs. Returns the value of every slot, or None if a guard fails."""
        slots = self._filled(inputs)
        read = slots.__getitem__
        for primitive, operands, attrs, outputs, expected in self.equations:
            if primitive is None:
                if not same_value(slots[operands[0]], expected):
                    return None
                continue
            result = primitive.function(*map(read, operands), **attrs)
            if type(result) is tuple:
                for slot, part in zip(outputs, result):
                    slots[slot] = part
            else:
                slots[outputs[0]] = result
        return slots

    def inline(self, inputs: Sequence[Array]) -> list[Array]:
        """Evaluate on Tensors, so that their recorders see each equation and each guard.

        The inputs must take this path. Returns the value of every slot.
        """
        suspects = [position for position in self.unwatched if is_watched(inputs[position])]
        if suspects and self._loses_gradient(suspects):
            raise remembered(
                refusal(
                    "A solver's callback that takes its time or variable out as a plain number "
                    "cannot be differentiated.",
                    "Compute with it in NumPy, or hold the limits constant with ad.stop_gradient.",
                )
            )
        slots = self._filled(inputs)
        for primitive, operands, attrs, outputs, _ in self.equations:
            values = [slots[slot] for slot in operands]
            if primitive is None:
                concretise(values[0])
                continue
            if primitive in WRITES:
                result = values[0] if isinstance(values[0], Tensor) else wrap(values[0])
                write(primitive, result, values[1], attrs["index"], values[2:], attrs["window"])
            else:
                result = primitive(*values, **attrs)
            for slot, part in zip(outputs, result if type(result) is tuple else (result,)):
                slots[slot] = part
        return slots

    def dependents(self, positions: Collection[int]) -> set[int]:
        """The slots whose values change with those inputs, other than through a held value."""
        return self.downstream({slot for i, slot in self.inputs.items() if i in positions})

    def downstream(self, slots: Collection[int]) -> set[int]:
        """Those slots, and all that are computed from them other than through a held value."""
        found = set(slots)
        for equation in self.equations:
            if equation.name not in HELD and not found.isdisjoint(equation.inputs):
                found.update(equation.outputs)
        return found

    def is_flat(self, equation: Equation) -> bool:
        """Whether its outputs are piecewise constant, as those of `floor` and `less` are."""
        name = str(equation.name)
        has_no_slope = name in default_registry and default_registry.lookup(name) is None
        return has_no_slope or self.inexact.isdisjoint(equation.outputs)

    def is_pinned(self, positions: Collection[int]) -> bool:
        """Whether a guard fails after any small change of those inputs."""
        moving = {self.inputs[i] for i in positions if i in self.inputs} & self.inexact
        for equation in self.equations:
            if not moving.isdisjoint(equation.inputs):
                if equation.primitive is None:
                    return True
                if equation.name not in HELD and not self.is_flat(equation):
                    moving.update(self.inexact.intersection(equation.outputs))
        return False

    def reads(self, inputs: Sequence[Array], positions: Collection[int]) -> bool:
        """Whether a result or a guard depends on those inputs. Overwritten entries do not."""
        slots = self.run(inputs)
        if slots is None:
            return True
        # Ones where an entry depends on them. Equations that only move entries also move these.
        marks = {slot: _marked(slots[slot]) for i, slot in self.inputs.items() if i in positions}
        for primitive, operands, attrs, outputs, _ in self.equations:
            if marks.keys().isdisjoint(operands):
                continue
            if primitive is None:
                return True
            moved = 2 if primitive in WRITES else int(primitive.name in _MOVES)
            if moved and marks.keys().isdisjoint(operands[moved:]):
                data = [
                    marks[i] if i in marks else np.zeros_like(slots[i]) for i in operands[:moved]
                ]
                found = primitive.function(*data, *[slots[i] for i in operands[moved:]], **attrs)
                if np.any(found):
                    marks[outputs[0]] = found
            else:
                marks.update({slot: _marked(slots[slot]) for slot in outputs})
        return not marks.keys().isdisjoint(self.outputs)

    def _filled(self, inputs: Sequence[Array]) -> list[Array]:
        slots = self.slots.copy()
        for position, slot in self.inputs.items():
            slots[slot] = inputs[position]
        return slots

    def _loses_gradient(self, positions: Collection[int]) -> bool:
        """Whether a float that depends on those inputs was concretised, or left for a library."""
        moving = self.dependents(positions) & self.inexact
        return any(
            not moving.isdisjoint(equation.inputs)
            for equation in self.equations
            if equation.primitive is None
            or (equation.name == "library_call" and self.inexact.intersection(equation.outputs))
        )


class _Printer:
    """Writes a Program as text: inputs are x0, x1, ..., and computed values v0, v1, ..."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.names = {slot: f"x{position}" for position, slot in sorted(program.inputs.items())}
        made = [slot for equation in program.equations for slot in equation.outputs]
        self.names.update({slot: f"v{i}" for i, slot in enumerate(made)})

    def text(self) -> str:
        program = self.program
        inputs = [slot for _, slot in sorted(program.inputs.items())]
        body = [
            *map(self._line, program.equations),
            *[f"x{i}[...] = {self._used(slot)}" for i, slot in program.rewritten.items()],
            f"return {', '.join(map(self._used, program.outputs))}",
        ]
        return "\n  ".join([f"program({', '.join(map(self._declared, inputs))}):", *body])

    def _line(self, equation: Equation) -> str:
        operands = list(map(self._used, equation.inputs))
        if equation.primitive is None:
            return f"guard {operands[0]} == {_literal(equation.expected)}"
        operands += [f"{name}={_literal(value)}" for name, value in equation.attrs.items()]
        outputs = ", ".join(map(self._declared, equation.outputs))
        return f"{outputs} = {equation.name}({', '.join(operands)})"

    def _declared(self, slot: int) -> str:
        return f"{self.names[slot]}: {_type_text(self.program.types[slot])}"

    def _used(self, slot: int) -> str:
        return self.names.get(slot) or _literal(self.program.slots[slot])


def _type_text(value: Any) -> str:
    return f"{value.dtype}{list(value.shape) or ''}"


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return str(value.tolist()) if value.size <= 4 else f"<{_type_text(value)}>"
    text = repr(value)
    return f"<{type(value).__name__}>" if " at 0x" in text else text


def _marked(like: Array) -> np.ndarray:
    return np.full_like(like, 1 + 1j if np.iscomplexobj(like) else 1)


def same_value(a: Array, b: Array) -> bool:
    """Equality in which a NaN equals a NaN."""
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return np.array_equal(a, b) or np.array_equal(a, b, np.asarray(a).dtype.kind in "fc")
    return bool(a == b or (a != a and b != b))
