"""One path through a callback, as a list of primitives that can be run again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autodiff.staging.errors import unsupported
from autodiff.tape import Tensor, concretise, is_watched, wrap
from autodiff.tape.extend import write
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules.indexing import add_at, setitem

WRITES = (setitem, add_at)
_MOVES = ("copy", "getitem", "as_strided", "reshape", "transpose")
HELD = ("stop_gradient", "solver_call")


class Equation(NamedTuple):
    """An operation on numbered slots. Without a primitive, a guard: its input is `expected`."""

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
    """Steps from the inputs of a callback to its results.

    Attributes:
        slots: The value of each constant; None in the other slots.
        inputs: The slot of each input that is used, by position.
        inexact: The slots that hold floats or complex numbers.
        unwatched: The inputs that no tape watched, whose values may have left as plain numbers.
        rewritten: For each argument that the callback changes in place, the slot of what it leaves.
    """

    slots: list[Array]
    inputs: dict[int, int]
    equations: list[Equation]
    outputs: list[int]
    inexact: set[int]
    unwatched: set[int]
    rewritten: dict[int, int]

    def __post_init__(self) -> None:
        needed, kept = {*self.outputs, *self.rewritten.values()}, []
        for step in reversed(self.equations):
            if step.primitive is None or not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        self.equations = kept[::-1]

    def _filled(self, inputs: Sequence[Array]) -> list[Array]:
        slots = self.slots.copy()
        for position, slot in self.inputs.items():
            slots[slot] = inputs[position]
        return slots

    def run(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The value of every slot, or None if these plain inputs take another path."""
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
        """The value of every slot for inputs that take this path, recorded by their watchers."""
        suspects = [position for position in self.unwatched if is_watched(inputs[position])]
        if suspects and self._loses_gradient(suspects):
            unsupported(
                "A solver's callback that takes its time or variable out as a plain number",
                "Compute with it in NumPy, or hold the limits constant with ad.stop_gradient.",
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

    def unpinned(self) -> "Program":
        """Without the guards that hold an input to the very numbers that it had."""
        given = set(self.inputs.values())
        steps = [step for step in self.equations if step.primitive or step.inputs[0] not in given]
        return replace(self, equations=steps)

    def has_guards(self) -> bool:
        return any(step.primitive is None for step in self.equations)

    def reads(self, inputs: Sequence[Array], positions: Collection[int]) -> bool:
        """Whether a result or a guard depends on those inputs. Overwritten entries do not."""
        slots = self.run(inputs)
        if slots is None:
            return True
        # Ones where an entry depends on them. Steps that only move entries also move these.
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

    def dependents(self, positions: Collection[int]) -> set[int]:
        """The slots whose values change with those inputs, other than through a held value."""
        return self.downstream({slot for i, slot in self.inputs.items() if i in positions})

    def downstream(self, slots: Collection[int]) -> set[int]:
        """The same, for any slots."""
        found = set(slots)
        for step in self.equations:
            if step.primitive and step.primitive.name not in HELD:
                if not found.isdisjoint(step.inputs):
                    found.update(step.outputs)
        return found

    def _loses_gradient(self, positions: Collection[int]) -> bool:
        moving = self.dependents(positions) & self.inexact
        return any(
            not moving.isdisjoint(step.inputs)
            for step in self.equations
            if step.primitive is None
            or (step.primitive.name == "library_call" and self.inexact.intersection(step.outputs))
        )


def _marked(like: Array) -> np.ndarray:
    return np.full_like(like, 1 + 1j if np.iscomplexobj(like) else 1)


def same_value(a: Array, b: Array) -> bool:
    """Equality in which a NaN equals a NaN."""
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind in "fc")
    return bool(a == b or (a != a and b != b))
