"""Writing down one call of a function as a Program."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.staging.errors import unsupported
from autodiff.staging.program import WRITES, Equation, Program
from autodiff.tape import dtype_of, raw_value, snapshot, wrap
from autodiff.tape.context import context, enter, leave, selecting
from autodiff.tape.extend import Listener, Node, Recorder, Recording, merge, node_of, unpack
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.regions import memory_order
from gradients.registry import default_registry
from gradients.rules.indexing import as_strided
from gradients.rules.shapes import copy


class Capture(NamedTuple):
    """A tracked value that a callback reached. `key` is its node, or the id of its Variable."""

    key: Any
    node: Node
    value: Array
    watched: bool


class Keys:
    """How often a call made text of a float, and how often it took each hash of one."""

    def __init__(self) -> None:
        self.texts = 0
        self.hashes: Counter[int] = Counter()

    def __bool__(self) -> bool:
        return bool(self.texts or self.hashes)


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


class _NoCaptures:
    def __getattr__(self, notice: str) -> Callable[..., None]:
        return _ignore


class _NoTracer:
    """Takes the notices meant for the compiler's tracer, when there is none."""

    captures = _NoCaptures()
    assign = cut = effect = retrace = uses_rules = staticmethod(_ignore)


class ProgramRecorder(Recorder, Listener):
    """Records one call. It stands in for the compiler's tracer, so nothing takes a shortcut that
    holds only for the present numbers.

    Args:
        captures: The inputs that follow the arguments. With `discovers`, more are added.
        watched: The arguments whose gradient must not get lost.
    """

    def __init__(self, captures: list[Capture], watched: Collection[int], discovers: bool) -> None:
        super().__init__()
        self.found, self.watched, self.discovers = captures, watched, discovers
        self.outer = context.tracer if discovers and context.tracer is not None else _NoTracer()
        self.masked_shapes = context.tracer and context.tracer.masked_shapes
        self.outside = [tape for tape in context.recorders if tape.active]
        self.loop_depth = 0
        self.slots: list[Array] = []
        self.slot_of: dict[Node, int] = {}
        self.inputs: dict[int, int] = {}
        self.inexact: set[int] = set()
        self.equations: list[Equation] = []
        self.arguments: list[tuple[Node, Array]] = []
        self.variables: dict[Node, int] = {}
        self.overwritten: Array = None
        # For `outputs`: whether any was skipped, and the ids of iterators that must not advance.
        self.skipped_output = False
        self.iterators: Collection[int] = ()
        self.keys: Keys | None = None  # if set, hashing or formatting a float adds no guard

    def __getattr__(self, name: str) -> Any:
        return getattr(self.outer, name)

    def trace(self, function: Callable[..., Any], args: Sequence[Array]) -> Program:
        # A tape of our own refuses whatever would lose the gradient of an argument.
        watcher = Recording(default_registry, watch_accessed_variables=False)
        for position, value in enumerate(map(snapshot, args)):
            watched = position in self.watched and dtype_of(value).kind in "fc"
            node = Node(value, (self, watcher) if watched else (self,))
            self.arguments.append((node, value))
            self.inputs[position] = self._new_slot(node)
        known = [capture.node for capture in self.found]
        tensors = [wrap(snapshot(value), node) for node, value in self.arguments]
        tracer = context.tracer
        try:
            for capture in self.found:
                capture.node.recorders += (self, watcher) if capture.watched else (self,)
            context.tracer = self
            if tracer in selecting:
                selecting.append(self)
            for recorder in (self, watcher):
                recorder.active = True
                enter(recorder)
            with self:
                nodes, values, _ = unpack(function(*tensors))
                outputs = list(map(self._slot, nodes, values))
                rewritten = {
                    position: self._slot(node_of(tensor), raw_value(tensor))
                    for position, tensor in enumerate(tensors)
                    if node_of(tensor) is not self.arguments[position][0]
                }
            if watcher.refusal is not None:
                raise watcher.refusal
        finally:
            # After these, a node that still names either recorder comes to no harm.
            context.tracer, self.active, watcher.active = tracer, False, False
            watcher.close()
            leave(watcher)
            leave(self)
            for node in (*known, *self.slot_of):
                node.recorders = tuple(
                    t for t in node.recorders if t is not self and t is not watcher
                )
        self._disown()
        count = len(args)
        watched_inputs = {count + i for i, capture in enumerate(self.found) if capture.watched}
        unwatched = set(self.inputs) - watched_inputs - set(self.watched)
        return Program(
            self.slots, self.inputs, self.equations, outputs, self.inexact, unwatched, rewritten
        )

    def drop_guards(self) -> None:
        self.equations[:] = [step for step in self.equations if step.primitive is not None]

    def _disown(self) -> None:
        """What the function kept of this call belongs to no solution, so using it is refused."""
        missed = tuple(tape.missed for tape in self.outside if isinstance(tape, Recording))
        passing = {self.slot_of[node] for node, _ in self.arguments}
        written: set[int] = set()
        for step in self.equations:
            if not passing.isdisjoint(step.inputs):
                passing.update(step.outputs)
            if step.primitive in WRITES:
                written.update(step.outputs)
        for node, slot in self.slot_of.items() if self.discovers else ():
            if slot in passing and slot not in written and slot in self.inexact:
                node.recorders = merge(node.recorders, missed)

    def _new_slot(self, node: Node | None, constant: Array = None) -> int:
        slot = len(self.slots)
        self.slots.append(constant)
        if node is not None:
            self.slot_of[node] = slot
            if node.dtype.kind in "fc":
                self.inexact.add(slot)
        return slot

    def _slot(self, node: Node | None, value: Array, held: bool = False) -> int:
        if node in self.slot_of:
            return self.slot_of[node]
        index = None if node is None else self._capture(node, value, held)
        if node is None or index is None:
            return self._new_slot(None, snapshot(value))
        position = len(self.arguments) + index
        if position not in self.inputs:
            self.inputs[position] = self._new_slot(node)
        self.slot_of[node] = self.inputs[position]
        return self.inputs[position]

    def _capture(self, node: Node, value: Array, held: bool = False) -> int | None:
        """Which capture `node` is, if it is one."""
        key = self.variables.get(node, node)
        for index, capture in enumerate(self.found):
            if capture.key == key:
                return index
        if not self.discovers:
            return None
        if any(tape.placeholder is tape for tape in node.recorders):
            if held:
                return None  # a warm start
            unsupported(
                "A solver's callback that uses a value kept from an earlier call",
                "Compute that value anew in each call, or pass it through ad.stop_gradient.",
            )
        tapes = [tape for tape in node.recorders if tape in self.outside]
        if not tapes:
            return None
        self.found.append(Capture(key, node, snapshot(value), any(t.differentiates for t in tapes)))
        return len(self.found) - 1

    def record(
        self,
        primitive: Primitive,
        inputs: Sequence[Node | None],
        values: Sequence[Array],
        outputs: Sequence[Node],
        results: Sequence[Array],
        attrs: Mapping[str, Any],
    ) -> bool:
        if primitive in WRITES:
            values = [self.overwritten, *values[1:]]
        held = primitive.name == "stop_gradient"
        slots = [self._slot(node, value, held) for node, value in zip(inputs, values)]
        if primitive in WRITES or primitive is as_strided:
            # On a copy, so that no slot ever changes, and memory is laid out as it is now.
            whole = results[0] if primitive in WRITES else values[0]
            layout, original = {"order": memory_order(whole)}, slots[0]
            slots[0] = self._new_slot(None)
            self.inexact.add(slots[0])
            self.equations.append(Equation(copy, (original,), layout, (slots[0],)))
        self.equations.append(
            Equation(primitive, tuple(slots), attrs, tuple(map(self._new_slot, outputs)))
        )
        return True

    def before_write(self, node: Node | None, data: np.ndarray) -> None:
        self.overwritten = None if node in self.slot_of else data.copy("K")

    def observe(self, node: Node, data: Array) -> None:
        self.equations.append(Equation(None, (self._slot(node, data),), {}, (), snapshot(data)))

    def hash_of(self, node: Node, data: Array) -> int | None:
        if self.keys is None or node.dtype.kind != "f":
            return None
        self.keys.hashes[key := hash((id(self), data))] += 1
        return key

    def observe_text(self, node: Node, data: Array) -> None:
        if self.keys is None or node.dtype.kind != "f":
            self.observe(node, data)
        else:
            self.keys.texts += 1

    def reads(self, variable: Any) -> bool:
        return True

    def has_read(self, variable: Any, node: Node) -> None:
        self.variables[node] = id(variable)

    def hear(self, tapes: tuple[Recorder, ...]) -> tuple[Recorder, ...]:
        """Join in the work on values from outside, which is how captures are discovered."""
        if self.discovers and self not in tapes and any(tape in self.outside for tape in tapes):
            return (*tapes, self)
        return tapes

    def forward(self, op: ForwardOperation, values: Sequence[Any], results: Sequence[Any]) -> None:
        """Notice linked results, which only the tapes are told of."""
        if op.outputs[0] in self.slot_of and self._is_link(op):
            operands = [x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices]
            ruleless = attaching(f"{op.op_name} in a solver's callback")
            sources = [self.slot_of[node] for node in operands if node in self.slot_of]
            for node in op.outputs:
                slots = (self.slot_of[node], *sources)
                self.equations.append(Equation(ruleless, slots, {}, (self._new_slot(node),)))

    def _is_link(self, op: ForwardOperation) -> bool:
        last = self.equations[-1].primitive
        return last is not None and last.name == "stop_gradient" != op.op_name

    def effect(self, reason: str) -> None:
        """Something happened that a replay would not repeat: hold this program to these inputs."""
        self.outer.effect(reason)
        for node, value in self.arguments:
            self.observe(node, value)
        self.pin_captures()

    def pin_captures(self) -> None:
        for capture in self.found:
            self.observe(capture.node, capture.value)


def attaching(name: str) -> Primitive:
    """A primitive that copies its first operand, and so gives it the derivative of a rule."""
    return Primitive(name, _first, builtin=False)


def _first(value: Array, *sources: Array, **attrs: Any) -> Array:
    return snapshot(value)
