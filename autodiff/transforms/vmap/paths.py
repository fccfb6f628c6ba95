"""Path: the equations that one example went through, to be run on a whole batch.

Eagerly, the examples that fail a guard drop out, and get a Path of their own. Compiled code has to
serve whichever examples come next, so there the Paths are `merged` into one: every example goes
through all of them, and keeps the results of the one whose guards it passes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from autodiff.staging.program import WRITES, Equation, same_value
from autodiff.tape import concretise, concretise_unguarded
from autodiff.tape.context import mark_iteration
from autodiff.tape.extend import (
    JOINS,
    VIEWS,
    Ragged,
    Versions,
    batch_order,
    batched,
    batched_write,
    in_order,
    is_vectorised,
    last_uses,
    spread,
    widened,
)
from gradients.operation import Array, ShapeDtype
from gradients.primitive import Primitive, ufunc_primitive
from gradients.regions import OPERAND
from gradients.rules.arithmetic import cast, where
from gradients.rules.indexing import as_strided, getitem, setitem
from gradients.rules.reductions import reduce_sum
from gradients.rules.shapes import copy

_TRUTH = ShapeDtype((), np.dtype(bool))
_TOTAL = frozenset(
    {*JOINS, *VIEWS, "as_strided", "copy", "item", "matmul", "sum", "max", "min", "cumsum"}
)


def may_fail(primitive: Primitive, count: int) -> range:
    """The operands that must not be arbitrary numbers, since the primitive could raise or hang."""
    if primitive is getitem or primitive in WRITES:
        return range(1 if primitive is getitem else 2, count)
    return range(
        0 if primitive.builtin and (primitive.name in _TOTAL or is_vectorised(primitive)) else count
    )


@dataclass(eq=False)
class Path:
    """Equations on numbered slots, as in a Program. The first slots are the example's arrays.

    Attributes:
        slots: The value of each slot that all examples share, which may be a Tensor; else None.
        iterations: For each slot, a number for the iteration of a loop that made it.
        errors: For each slot, the `np.geterr()` under which it was made.
        arguments: The slot of what each of the example's arrays holds in the end.
        samples: The recorded values of the operands that `may_fail`.
    """

    slots: list[Array] = field(default_factory=list)
    types: list[ShapeDtype] = field(default_factory=list)
    iterations: list[int] = field(default_factory=list)
    errors: list[dict[str, Any]] = field(default_factory=list)
    equations: list[Equation] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    arguments: list[int] = field(default_factory=list)
    samples: dict[int, Array] = field(default_factory=dict)

    def add_slot(self, kind: ShapeDtype, iteration: int, shared: Array = None) -> int:
        self.slots.append(shared)
        self.types.append(kind)
        self.iterations.append(iteration)
        self.errors.append(np.geterr())
        return len(self.slots) - 1

    def is_mapped(self, slot: int) -> bool:
        return self.slots[slot] is None

    @property
    def is_unconditional(self) -> bool:
        return all(equation.primitive for equation in self.equations)

    def plain(self) -> "Path":
        """The same Path, unknown to any tape or tracer."""
        return replace(self, slots=list(map(concretise_unguarded, self.slots)))

    @cached_property
    def schedule(self) -> list[tuple[Equation, list[int]]]:
        """The equations that are needed, each with the slots that no later one reads."""
        needed, kept = set(self.outputs), []
        for equation in reversed(self.equations):
            if self._is_check(equation) or not needed.isdisjoint(equation.outputs):
                needed.update(equation.inputs)
                kept.append(equation)
        kept.reverse()
        return list(zip(kept, last_uses([(*e.inputs, *e.outputs) for e in kept], self.outputs)))

    def _is_check(self, equation: Equation) -> bool:
        """A guard; or for another example, it may raise or give another shape."""
        primitive, inputs = equation.primitive, equation.inputs
        if primitive is None:
            return True
        return any(self.is_mapped(inputs[i]) for i in may_fail(primitive, len(inputs)))

    def peak(self) -> int:
        """The most entries that one example holds at a time."""
        sizes = [kind.size if value is None else 0 for kind, value in zip(self.types, self.slots)]
        peak = now = sum(sizes[: len(self.arguments)])
        for equation, dying in self.schedule:
            now += sum(map(sizes.__getitem__, equation.outputs))
            peak = max(peak, now)
            now -= sum(map(sizes.__getitem__, dying))
        return peak

    def run(self, batch: Sequence[Array]) -> tuple[np.ndarray, list[Array]]:
        """The rows of the batch that pass every guard, and the outputs for those."""
        values, rows, iteration = Versions(), np.arange(len(batch[0])), 0
        values.of.update(enumerate(batch))
        for equation, dying in self.schedule:
            if equation.primitive is not None:
                if iteration != (iteration := self.iterations[equation.outputs[0]]):
                    mark_iteration()
                with np.errstate(**self.errors[equation.outputs[0]]):
                    self._apply(equation, values, len(rows), dying)
            else:
                agrees = concretise(values.of[equation.inputs[0]]) == equation.expected
                passes = np.flatnonzero(agrees.reshape(len(rows), -1).all(axis=1))
                if not len(passes):
                    return passes, []
                if len(passes) < len(rows):
                    rows, live, values = rows[passes], values.of, Versions()
                    values.of.update((slot, taken(x, passes)) for slot, x in live.items())
            values.drop(dying)
        found = [values.of.get(slot) for slot in self.outputs]
        return rows, [
            spread(self.slots[slot], len(rows)) if x is None else x
            for slot, x in zip(self.outputs, found)
        ]

    def _apply(self, equation: Equation, values: Versions, size: int, dying: list[int]) -> None:
        primitive, inputs, attrs, outputs, _ = equation
        assert primitive is not None
        mapped = list(map(self.is_mapped, inputs))
        order = batch_order(attrs["window"].order) if attrs.get("window") else None
        if primitive in WRITES:
            is_last = inputs[0] in dying and inputs.count(inputs[0]) == 1
            base = (
                values.writable(inputs[0], order, is_last)
                if mapped[0]
                else copy(spread(self.slots[inputs[0]], size), order=order)
            )
        operands = [values.of[slot] if m else self.slots[slot] for slot, m in zip(inputs, mapped)]
        if primitive in WRITES:
            values.own(
                outputs[0], _write(primitive, [base, *operands[1:]], [True, *mapped[1:]], attrs)
            )
            return
        if primitive is as_strided:
            operands = [in_order(operands[0], order)]
        results = batched(primitive, operands, mapped, attrs)
        for slot, result in zip(outputs, results if isinstance(results, tuple) else [results]):
            kind = self.types[slot]
            if result.dtype != kind.dtype and result.dtype.kind == kind.dtype.kind in "fc":
                result = cast(result, kind.dtype)  # a Python float would have yielded to float32
            if (result.shape, result.dtype) != ((size, *kind.shape), kind.dtype):
                raise Ragged
            values.put(slot, result, inputs)


def taken(value: Array, rows: np.ndarray) -> Array:
    return getitem(value, rows, index=(OPERAND,))


def _write(primitive: Primitive, operands: list[Array], mapped: list[bool], attrs: Any) -> Array:
    """`x[mask] = number` becomes a selection, since each example's mask has its own count."""
    base, value, *arrays = operands
    if primitive is setitem and attrs["index"] == (OPERAND,) and mapped[2]:
        if arrays[0].dtype.kind == "b" and np.ndim(value) == mapped[1]:
            window = attrs["window"]
            old = batched(as_strided, [base], [True], {"window": window}) if window else base
            mask = getitem(arrays[0], index=(..., *[None] * (old.ndim - arrays[0].ndim)))
            value = widened(value, old.ndim - 1) if mapped[1] else value
            new = where(mask, cast(value, old.dtype), old)
            return batched_write(setitem, [base, new], [True, True], {**attrs, "index": (...,)})
    return batched_write(primitive, operands, mapped, attrs)


@dataclass(eq=False)
class _Prefix:
    """A node of the tree of all Paths: one equation, in the slots of the merged Path."""

    equation: Equation | None = None
    mask: int | None = None  # the slot that says whether an example gets here; None if all do
    following: list["_Prefix"] = field(default_factory=list)


@np.errstate(all="ignore")  # examples also go through branches that are not theirs
def merged(paths: Sequence[Path]) -> Path:
    """One Path with the results of whichever of `paths` an example takes. They share prefixes."""
    first = paths[0]
    if len(paths) == 1:
        return first
    merger, root = _Merger(first), _Prefix()
    # Up to where they part, a guard can stay a guard.
    trunk = min(map(_Merger.common_length, paths[1:], [first] * len(paths)))
    masks, outputs = zip(*[merger.add(path, root, trunk) for path in paths])
    return merger.finish(masks, outputs)


class _Merger:
    """Builds the merged Path. A guard becomes a mask, and the outputs are selected by masks."""

    def __init__(self, first: Path) -> None:
        self.count = len(first.arguments)
        self.path = Path(arguments=list(range(self.count)))
        for kind in first.types[: self.count]:
            self.path.add_slot(kind, 0)
        self._iteration = 0

    @staticmethod
    def common_length(a: Path, b: Path) -> int:
        """How many equations two Paths share from the start."""
        for i, (x, y) in enumerate(zip(a.equations, b.equations)):
            if not _same(x, a, y, b, [s if a.is_mapped(s) else None for s in x.inputs]):
                return i
        return min(len(a.equations), len(b.equations))

    def add(self, path: Path, prefix: _Prefix, trunk: int) -> tuple[int | None, list[int]]:
        """Returns the mask of the examples that take `path`, and its outputs."""
        names = {slot: slot for slot in range(self.count)}

        def name(slot: int) -> int:
            if slot not in names:
                names[slot] = self.path.add_slot(path.types[slot], 0, path.slots[slot])
            return names[slot]

        for i, equation in enumerate(path.equations):
            inputs = [names[slot] if path.is_mapped(slot) else None for slot in equation.inputs]
            known = (
                x for x in prefix.following if _same(equation, path, x.equation, self.path, inputs)
            )
            if (found := next(known, None)) is None:
                renamed = equation._replace(inputs=tuple(map(name, equation.inputs)))
                found = self._extend(prefix.mask, renamed, path, equation, i < trunk)
                prefix.following.append(found)
            prefix = found
            assert found.equation is not None
            names.update(zip(equation.outputs, found.equation.outputs))
        return prefix.mask, list(map(name, path.outputs))

    def _extend(
        self, mask: int | None, equation: Equation, path: Path, original: Equation, is_trunk: bool
    ) -> _Prefix:
        if equation.primitive is None:
            if is_trunk:
                self.path.equations.append(equation)
                return _Prefix(equation, mask)
            holds = self._holds(equation.inputs[0], equation.expected)
            return _Prefix(
                equation, holds if mask is None else self._truth(np.logical_and, mask, holds)
            )
        self._iteration, inputs = path.iterations[original.outputs[0]], list(equation.inputs)
        for i in may_fail(equation.primitive, len(inputs)) if mask is not None else ():
            if self.path.is_mapped(
                inputs[i]
            ):  # the other examples get numbers that are known to work
                sample = self._constant(path.samples[original.inputs[i]])
                inputs[i] = self._emit(where, [mask, inputs[i], sample], self.path.types[inputs[i]])
        outputs = tuple(
            [self.path.add_slot(path.types[s], self._iteration) for s in original.outputs]
        )
        self.path.equations.append(equation._replace(inputs=tuple(inputs), outputs=outputs))
        return _Prefix(equation._replace(outputs=outputs), mask)

    def _holds(self, slot: int, expected: Array) -> int:
        kind = self.path.types[slot]
        flags = ShapeDtype(kind.shape, _TRUTH.dtype)
        equal = self._emit(ufunc_primitive(np.equal), [slot, self._constant(expected)], flags)
        if not kind.shape:
            return equal
        attrs = {"axis": tuple(range(kind.ndim)), "keepdims": False}
        count = self._emit(reduce_sum, [equal], ShapeDtype((), np.dtype(int)), attrs)
        return self._truth(np.equal, count, self._constant(kind.size))

    def finish(self, masks: Sequence[Any], outputs: Sequence[list[int]]) -> Path:
        if None in masks:  # that Path serves every example
            self.path.outputs = outputs[masks.index(None)]
            return self.path
        covered, chosen = masks[0], outputs[0]
        for mask, slots in zip(masks[1:], outputs[1:]):
            self._iteration += 1
            covered = self._truth(np.logical_or, covered, mask)
            chosen = [self._either(mask, *pair) for pair in zip(slots, chosen)]
        self.path.equations.append(Equation(None, (covered,), {}, (), np.True_))
        self.path.outputs = chosen
        return self.path

    def _either(self, mask: int, yes: int, no: int) -> int:
        a, b = self.path.types[yes], self.path.types[no]
        if a.shape != b.shape:
            raise Ragged
        kind = ShapeDtype(a.shape, np.result_type(a.dtype, b.dtype))
        return yes if yes == no else self._emit(where, [mask, yes, no], kind)

    def _truth(self, ufunc: np.ufunc, *slots: int) -> int:
        return self._emit(ufunc_primitive(ufunc), slots, _TRUTH)

    def _constant(self, value: Array) -> int:
        value = np.asarray(value)
        return self.path.add_slot(ShapeDtype(value.shape, value.dtype), 0, value)

    def _emit(
        self, primitive: Primitive, slots: Iterable[Any], kind: ShapeDtype, attrs: Any = None
    ) -> int:
        output = self.path.add_slot(kind, self._iteration)
        self.path.equations.append(Equation(primitive, tuple(slots), attrs or {}, (output,)))
        return output


def _same(a: Equation, of_a: Path, b: Any, of_b: Path, inputs: Sequence[int | None]) -> bool:
    """Whether `b` is `a`, whose mapped operands are the `inputs` of the other Path."""
    if (a.name, len(a.inputs), a.attrs.keys()) != (b.name, len(b.inputs), b.attrs.keys()):
        return False
    if a.primitive is None and not same_value(a.expected, b.expected):
        return False
    for own, named, other in zip(a.inputs, inputs, b.inputs):
        if named is not None or of_b.is_mapped(other):
            if named != other:
                return False
        elif not _is_equal(*map(concretise_unguarded, (of_a.slots[own], of_b.slots[other]))):
            return False
    return all(_is_equal(a.attrs[key], b.attrs[key]) for key in a.attrs)


def _is_equal(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is np.ndarray:
        return a.dtype == b.dtype and same_value(a, b)
    try:
        return a is b or bool(a == b)
    except ValueError:  # they hold arrays
        return False
