"""ProgramRecorder: traces one call of a function to a Program.

The Program's inputs are the function's arguments, and then its *captures*: the tracked values that
it reached in any other way, such as through a closure.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.staging.program import WRITES, Equation, Program
from autodiff.tape import Tensor, dtype_of, is_watched, raw_value, snapshot, wrap
from autodiff.tape.context import context, enter, leave, remembered, selecting
from autodiff.tape.extend import Listener, Node, Recorder, Recording, merge, node_of, unpack
from autodiff.tape.protocols import NO_CAPTURES, MaskedShapes, Tracer
from gradients.errors import Site, refusal
from gradients.operation import Array, ForwardOperation, ShapeDtype
from gradients.primitive import Primitive, ufunc_primitive
from gradients.regions import memory_order
from gradients.registry import GradientRegistry, default_registry
from gradients.rules.arithmetic import stop_gradient
from gradients.rules.indexing import as_strided
from gradients.rules.shapes import copy


class Capture(NamedTuple):
    """A tracked value that a function reached. `key` is its node, or the id of its Variable."""

    key: Any
    node: Node
    value: Array
    watched: bool


def record_program(
    function: Callable[..., Any], args: Sequence[Array], watched: Collection[int] = ()
) -> tuple[Program, list[Capture]]:
    """Trace `function`, which returns a sequence of arrays, on the plain values `args`.

    Its calls are followed. `watched` are the arguments by which the Program may be differentiated.
    """
    captures: list[Capture] = []
    recorder = ProgramRecorder(captures, watched, discovers=True)
    return recorder.trace(context.follow(function), args), captures


class _Passing(Recorder):
    """Marks the values that depend on a call's arguments, and so mean nothing after it."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []

    def record(self, primitive: Any, inputs: Any, values: Any, outputs: Any, *_: Any) -> bool:  # type: ignore[override]
        self.nodes += outputs
        return True


class ProgramRecorder(Recorder, Listener, Tracer):
    """A tracer that records one call as equations.

    It guards no captured state itself: under `jit`, those notices go to the enclosing tracer.

    Args:
        captures: The inputs that follow the arguments. With `discovers`, more are added.
        watched: The arguments whose gradient must not get lost.
    """

    masked_shapes: MaskedShapes | None = None

    def __init__(self, captures: list[Capture], watched: Collection[int], discovers: bool) -> None:
        super().__init__()
        self.found, self.watched, self.discovers = captures, watched, discovers
        self.outer = context.tracer if discovers else None
        self.captures = NO_CAPTURES if self.outer is None else self.outer.captures
        self.masked_shapes = None if context.tracer is None else context.tracer.masked_shapes
        self.outside = [tape for tape in context.recorders if tape.active]
        self.loop_depth = 0
        self.slots: list[Array] = []
        self.slot_of: dict[Node, int] = {}
        self.inputs: dict[int, int] = {}
        self.types: list[ShapeDtype] = []
        self.equations: list[Equation] = []
        self.arguments: list[tuple[Node, Array]] = []
        self.variables: dict[Node, int] = {}
        self.overwritten: Array = None
        self.passing = _Passing()
        self._tracers = [x for x in self.outside if not x.differentiates and x.device is None]
        self._tracers += [x.passing for x in self._tracers if isinstance(x, ProgramRecorder)]

    def trace(self, function: Callable[..., Any], args: Sequence[Array]) -> Program:
        """Call `function` once. A recorder serves for one call only."""
        # A tape of our own refuses whatever would lose the gradient of an argument.
        watcher = Recording(default_registry, watch_accessed_variables=False)
        passing, self._known = self.passing, [watcher, *self.outside]
        for position, value in enumerate(map(snapshot, args)):
            watched = position in self.watched and dtype_of(value).kind in "fc"
            node = Node(value, (self, passing, watcher) if watched else (self, passing))
            passing.nodes.append(node)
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
            passing.active = True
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
            passing.active = False
            watcher.close()
            leave(watcher)
            leave(self)
            for node in (*known, *self.slot_of):
                node.recorders = tuple(
                    t for t in node.recorders if t not in (self, passing, watcher)
                )
        count = len(args)
        watched_inputs = {count + i for i, capture in enumerate(self.found) if capture.watched}
        unwatched = set(self.inputs) - watched_inputs - set(self.watched)
        self._poison_leaks()
        return Program(
            self.slots, self.types, self.inputs, self.equations, outputs, unwatched, rewritten
        )

    def drop_guards(self) -> None:
        self.equations[:] = [each for each in self.equations if each.primitive is not None]

    def _poison_leaks(self) -> None:
        """Mark the values that depend on the arguments, so that using one later is refused."""
        missed = tuple(tape.missed for tape in self.outside if isinstance(tape, Recording))
        written = {step.outputs[0] for step in self.equations if step.primitive in WRITES}
        for node in self.passing.nodes if self.discovers else ():
            if self.slot_of[node] not in written and node.dtype.kind in "fc":
                node.recorders = merge(node.recorders, missed)

    def _new_slot(self, node: Node | None, like: Any = None) -> int:
        """A slot for `node`, or for a value without a node that has the type of `like`."""
        like = like if node is None else node
        self.slots.append(None)
        self.types.append(ShapeDtype(getattr(like, "shape", ()), dtype_of(like)))
        if node is not None:
            self.slot_of[node] = len(self.slots) - 1
        return len(self.slots) - 1

    def _slot(self, node: Node | None, value: Array, held: bool = False) -> int:
        if node in self.slot_of:
            return self.slot_of[node]
        index = None if node is None else self._capture(node, value, held)
        if node is None or index is None:
            slot = self._new_slot(None, value)
            self.slots[slot] = snapshot(value)
            return slot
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
            raise remembered(
                refusal(
                    "A solver's callback that uses a value kept from an earlier call cannot be "
                    "differentiated.",
                    "Compute that value anew in each call, or pass it through ad.stop_gradient.",
                )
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
            slots[0] = self._new_slot(None, whole)
            self.equations.append(Equation(copy, (original,), layout, (slots[0],)))
        self.equations.append(
            Equation(primitive, tuple(slots), attrs, tuple(map(self._new_slot, outputs)))
        )
        if primitive.name in ("absolute", "fabs") and self._differentiates_itself(inputs[0]):
            self.keep(outputs[0], results[0])  # its slope holds x constant, which hides the jump
        return True

    def _differentiates_itself(self, node: Node | None) -> bool:
        """Whether the user's function has opened a tape of its own, which watches `node`."""
        tapes = node.recorders if node is not None and self.discovers else ()
        return any(tape.differentiates and tape not in self._known for tape in tapes)

    def keep(self, node: Node | None, value: Array) -> None:
        """Keep the equations behind a value that no result needs, by a guard that always passes."""
        source, never = self._slot(node, value), np.zeros(np.shape(value), bool)[()]
        held, is_less = self._new_slot(None, value), self._new_slot(None, never)
        self.equations += (
            Equation(stop_gradient, (source,), {}, (held,)),
            Equation(ufunc_primitive(np.less), (held, held), {}, (is_less,)),
            Equation(None, (is_less,), {}, (), never),
        )

    def before_write(self, node: Node | None, data: np.ndarray) -> None:
        self.overwritten = None if node in self.slot_of else data.copy("K")

    def observe(self, node: Node, data: Array) -> None:
        self.equations.append(Equation(None, (self._slot(node, data),), {}, (), snapshot(data)))

    def reads(self, variable: Any) -> bool:
        return True

    def has_read(self, variable: Any, node: Node) -> None:
        self.variables[node] = id(variable)

    def hear(self, tapes: tuple[Recorder, ...]) -> tuple[Recorder, ...]:
        """Record operations on values from outside too, which is how captures are discovered.

        What depends on the arguments is kept from outer tracers, whose replays make no such call.
        """
        if self._tracers and self.passing in tapes:
            return tuple([tape for tape in tapes if tape not in self._tracers])
        if self.discovers and self not in tapes and any(tape in self.outside for tape in tapes):
            return (*tapes, self)
        return tapes

    def forward(self, op: ForwardOperation, values: Sequence[Any], results: Sequence[Any]) -> None:
        """Notice the results of `link`, which only the tapes are told of."""
        operands = [x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices]
        sources = [self.slot_of[node] for node in operands if node in self.slot_of]
        if sources and self not in op.outputs[0].recorders:  # constants, as from compiled code
            for node, value in zip(op.outputs, results):
                node.recorders += (self,)
                self.slot_of[node] = self._slot(None, value)
        elif op.outputs[0] not in self.slot_of or not self._is_link(op):
            return
        ruleless = attaching(f"{op.op_name} in a solver's callback")
        for node in op.outputs:
            slots = (self.slot_of[node], *sources)
            self.equations.append(Equation(ruleless, slots, {}, (self._new_slot(node),)))

    def _is_link(self, op: ForwardOperation) -> bool:
        last = self.equations[-1].primitive
        return last is not None and last.name == "stop_gradient" != op.op_name

    def effect(self, reason: str, site: Site | None = None, may_settle: bool = False) -> None:
        """Something happened that a replay would not repeat: pin the Program to these inputs."""
        if self.outer is not None:
            self.outer.effect(reason, site, may_settle)
        for node, value in self.arguments:
            self.observe(node, value)
        self.pin_captures()

    def cut(self) -> None:
        """A Program is straight-line code, with no marks between iterations."""

    def retrace(self, op: ForwardOperation | None) -> None:
        """A backward pass is recorded like any other code."""

    def assign(self, variable: Any, value: Array) -> None:
        if self.outer is not None:
            self.outer.assign(variable, value)

    def uses_rules(self, registry: GradientRegistry) -> None:
        if self.outer is not None:
            self.outer.uses_rules(registry)

    def pin_captures(self) -> None:
        for capture in self.found:
            self.observe(capture.node, capture.value)


def is_staging() -> bool:
    """Whether what runs now is traced to a Program."""
    return isinstance(context.tracer, ProgramRecorder)


def keep(value: Array) -> None:
    """See `ProgramRecorder.keep`. Nothing happens unless a Program is being traced."""
    if isinstance(recorder := context.tracer, ProgramRecorder) and isinstance(value, Tensor):
        recorder.keep(node_of(value), raw_value(value))


def may_be_differentiated(*values: Array) -> bool:
    """Whether a tape watches any of them, or may do so when it inlines the present Program."""
    return is_staging() or any(map(is_watched, values))


def attaching(name: str) -> Primitive:
    """A primitive that copies its first operand, and so gives it the derivative of a rule."""
    return Primitive(name, first_operand, builtin=False)


def first_operand(value: Array, *sources: Array, **attrs: Any) -> Array:
    return snapshot(value)
