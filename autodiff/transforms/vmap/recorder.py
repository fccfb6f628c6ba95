"""ExampleRecorder: traces a function on one example of a batch, to a Path.

It records only what depends on the example, and hides that from the tapes and the tracer outside.
They go on seeing the work that all examples share, whose results are the Path's constants.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.staging.program import WRITES, Equation
from autodiff.tape import Tensor, dtype_of, duplicate, raw_value, snapshot, wrap
from autodiff.tape.context import context, enter, leave
from autodiff.tape.extend import (
    Attrs,
    Constants,
    Listener,
    Node,
    Recorder,
    Recorders,
    Recording,
    doubts_of,
    merge,
    node_of,
    unpack,
)
from autodiff.tape.protocols import Tracer
from autodiff.transforms.vmap.paths import Path, may_fail
from autodiff.transforms.vmap.purity import MustLoop, must_loop
from gradients.operation import Array, ForwardOperation, ShapeDtype
from gradients.primitive import Primitive, ufunc_primitive
from gradients.registry import GradientRegistry

_RAISING = ("divide", "power", "remainder", "floor_divide")
_GROWING = ("add", "subtract", "multiply")
_SMALL = 2**31  # integers, whose products cannot wrap around


class ExampleRecorder(Recorder, Listener, Tracer):
    """Records one call. Each tape outside has a *deputy* here, which refuses what it would."""

    masked_shapes = None
    effect = assign = must_loop

    def __init__(self, captures: Any) -> None:
        super().__init__()
        self.captures, self.loop_depth, self.path = captures, 0, Path()
        self._outer, self._outside = context.tracer, [r for r in context.recorders if r.active]
        self._deputies: dict[Recorder, Recording] = {
            r: _deputy(r) for r in self._outside if isinstance(r, Recording)
        }
        self._slots: dict[Node, int] = {}
        self._sources: dict[Node, Array] = {}
        self._makers: dict[Node, str] = {}
        self._constants = Constants()
        self._iteration = self._retraced = self._overwritten = 0

    def trace(
        self, function: Callable[..., Sequence[Array]], batch: Sequence[Array], row: int
    ) -> Path:
        """The Path of `function`, which returns a list of arrays, for this row of each array."""
        recorders = [self, *self._deputies.values()]
        example = [self._argument(x, row) for x in batch]
        shapes = list(map(np.shape, example))
        try:
            context.tracer = self
            for recorder in recorders:
                recorder.active = True
                enter(recorder)
            with self:
                nodes, values, _ = unpack(function(*example))
                self.path.outputs = list(map(self._slot, nodes, values))
                self.path.arguments = [self._slot(node_of(x), raw_value(x)) for x in example]
                if list(map(np.shape, example)) != shapes:
                    raise MustLoop
                for deputy in self._deputies.values():
                    deputy.active = False
                    leave(deputy)
                for deputy in self._deputies.values():
                    self._review(deputy)
        finally:
            context.tracer = self._outer
            for recorder in recorders:
                recorder.active = False
                leave(recorder)
            for node in self._sources:
                node.recorders = self._without_deputies(node.recorders)
            for deputy in self._deputies.values():
                deputy.close()
        return self.path

    def _argument(self, array: Array, row: int) -> Tensor:
        whole = node_of(array) if type(array) is Tensor else None
        value = snapshot((raw_value(array) if type(array) is Tensor else array)[row])
        node = Node(value, (self,))
        self._slots[node] = self._new_slot(node)
        self._add_source(node, value, whole.recorders if whole else ())
        return wrap(value, node)

    def _add_source(self, node: Node, value: Array, watchers: Recorders) -> None:
        """Have the deputies of those tapes watch an array of the example, or a shared value."""
        for deputy in [self._deputies[tape] for tape in watchers if tape in self._deputies]:
            node.recorders += (deputy,)
            deputy.roots.add(node)
            self._sources[node] = snapshot(value)

    def _without_deputies(self, recorders: Recorders) -> Recorders:
        return merge((), tuple([r for r in recorders if r not in self._deputies.values()]))

    def _review(self, deputy: Recording) -> None:
        """The tape outside will see only equations. That must be all that it needs to know.

        The tests for doubts become guards, so an example that would raise one gets its own Path.
        """
        if (
            deputy.refusal is not None
            or any(self._makers.get(op.outputs[0]) != op.op_name for op in deputy.operations)
            or any(not (tie.left or tie.right) for tie in deputy.comparisons.ties)
            or doubts_of(deputy, lambda: {node: self._sources[node] for node in deputy.roots})
        ):
            raise MustLoop

    def hear(self, recorders: Recorders) -> Recorders:
        if self not in recorders:
            return self._without_deputies(recorders)
        kept = (self._deputies.get(r, None if r in self._outside else r) for r in recorders)
        return tuple(dict.fromkeys(filter(None, (self, *kept))))  # we add the deputies' sources

    def record(
        self,
        primitive: Primitive,
        inputs: Sequence[Node | None],
        values: Sequence[Array],
        outputs: Sequence[Node],
        results: Sequence[Array],
        attrs: Attrs,
    ) -> bool:
        if not outputs:
            raise MustLoop  # a library call whose results, if any, are no numbers
        first = [self._overwritten] if primitive in WRITES else []
        slots = [*first, *map(self._slot, inputs[len(first) :], values[len(first) :])]
        for position in may_fail(primitive, len(slots)):
            self.path.samples[slots[position]] = snapshot(values[position])
        made = self._emit(primitive, slots, outputs, attrs)
        self._slots.update(zip(outputs, made))
        self._makers.update(dict.fromkeys(outputs, primitive.name))
        if primitive.builtin and type(results[0]) in (int, float, complex):
            self._guard_python_arithmetic(primitive.name, slots, values, made[0], results[0])
        return True

    def _guard_python_arithmetic(
        self, name: str, slots: list[int], values: Sequence[Array], slot: int, result: Any
    ) -> None:
        """Python raises where an array gets inf or NaN, and its integers never wrap around."""
        if name in _RAISING and type(result) is not int:
            self._guard(self._test(np.isfinite, slot), np.isfinite(result))
        elif name in (*_RAISING, "left_shift"):
            self._guard(slots[1], values[1])
        if type(result) is int and name in ("power", "left_shift"):
            self._guard(slots[0], values[0])
        for operand, value in (
            zip(slots, values) if type(result) is int and name in _GROWING else ()
        ):
            if abs(value) >= _SMALL:
                raise MustLoop
            for test, limit in ((np.less, _SMALL), (np.greater, -_SMALL)):
                if self.path.is_mapped(operand):
                    self._guard(self._test(test, operand, self._slot(None, limit)), True)

    def _test(self, ufunc: np.ufunc, *slots: int) -> int:
        return self._emit(ufunc_primitive(ufunc), slots, [np.True_], {})[0]

    def _emit(
        self, primitive: Primitive, slots: Sequence[int], likes: Any, attrs: Attrs
    ) -> list[int]:
        made = list(map(self._new_slot, likes))
        self.path.equations.append(Equation(primitive, tuple(slots), attrs, tuple(made)))
        return made

    def _guard(self, slot: int, expected: Array) -> None:
        if self.path.is_mapped(slot):
            self.path.equations.append(Equation(None, (slot,), {}, (), snapshot(expected)))

    def _new_slot(self, like: Any, constant: Array = None) -> int:
        kind = ShapeDtype(getattr(like, "shape", ()), dtype_of(like))
        return self.path.add_slot(kind, self._iteration, constant)

    def _slot(self, node: Node | None, value: Array) -> int:
        if node in self._slots:
            return self._slots[node]
        if node is None or not any(r in self._outside for r in node.recorders):
            if node is not None and any(r.placeholder is r for r in node.recorders):
                raise MustLoop  # a tape has missed it, and has to say so
            return self._new_slot(value, self._constants.operand(value, kept=True))
        shared = duplicate(wrap(value, node))  # the function may go on to write that memory
        if (copy := node_of(shared)) is not None:
            copy.recorders = tuple([r for r in copy.recorders if r in self._outside])
        self._slots[node] = self._new_slot(value, shared)
        self._add_source(node, value, node.recorders)
        return self._slots[node]

    def before_write(self, node: Node | None, data: np.ndarray) -> None:
        self.captures.write(data)
        self._overwritten = self._slot(node, data)

    def observe(self, node: Node, data: Array) -> None:
        self._guard(self._slots[node], data)

    def cut(self) -> None:
        self._retraced = self._iteration = self._iteration + 1

    def retrace(self, op: ForwardOperation | None) -> None:
        """The backward pass has the iterations that the forward pass had."""
        slot = None if op is None else self._slots.get(op.outputs[0])
        if slot is not None and self._retraced != (iteration := self.path.iterations[slot]):
            self.cut()
            self._retraced = iteration

    def uses_rules(self, registry: GradientRegistry) -> None:
        if self._outer is not None:
            self._outer.uses_rules(registry)


def _deputy(tape: Recording) -> Recording:
    deputy = Recording(tape.registry, watch_accessed_variables=False)
    deputy.checks_ties = tape.checks_ties
    return deputy
