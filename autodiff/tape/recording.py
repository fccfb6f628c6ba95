"""What one GradientTape keeps: its operations, and of their values only what the rules read."""

from collections.abc import Mapping, Sequence, Set
from sys import _getframe
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from autodiff.tape.context import context, monitoring
from autodiff.tape.doubts.ties import COMPARISONS, Comparisons
from autodiff.tape.listeners import announce
from autodiff.tape.node import DOUBLE, Node, Recorder
from autodiff.tape.tensor import Tensor, address
from gradients.errors import NUMERIC, Site, author_of, calling_site, calling_sites
from gradients.operation import Array, ForwardOperation, ShapeDtype
from gradients.primitive import Primitive
from gradients.registry import GradientRegistry, Rule

_KEEPS_EVERYTHING = Rule(lambda: None)
_SMALL = 512  # bytes below which a copy costs less than a comparison
_INEXACT_SCALARS = {
    kind: np.dtype(kind) for kind in (float, complex, *[np.dtype(code).type for code in "efdgFDG"])
}
_new = object.__new__


class Missed(Recorder):
    """Marks values that depend on a tape's sources but were computed where it could not record."""

    differentiates = True


class Doubt(NamedTuple):
    """A place where the result may depend on the sources unseen; see `doubts`."""

    sites: list[Site]
    reason: str
    way_out: str
    width: float = 0.0  # the relative step below which the function may look flat
    isolated: bool = False  # it is gone a small step away
    scales: Mapping[Node, Array] | None = None  # the size of a step of each source; None for all
    entry: tuple[Any, Any] | None = None  # the dict and the key of a result that was looked up


class Recording(Recorder):
    """The operations of one tape. Their inputs and outputs are Nodes, or constants."""

    differentiates = True

    def __init__(self, registry: GradientRegistry, watch_accessed_variables: bool) -> None:
        super().__init__()
        self.registry = registry
        self.rules = registry.rules
        self.watch_accessed_variables = watch_accessed_variables
        self.operations: list[ForwardOperation] = []
        # By id: each watched Tensor or Variable, and the nodes by which it entered.
        self.watched: dict[int, tuple[Any, list[Node]]] = {}
        self.roots: set[Node] = set()
        self.missed = Missed()
        self.missed.placeholder = self.missed
        # The full whereabouts of operations that had no rule, for the refusal.
        self.ruleless: dict[Site, list[Site]] = {}
        self.comparisons = Comparisons()
        self.doubts: list[Doubt] = []
        self._copies: dict[Any, ndarray] = {}
        self._last_caller: CodeType | None = None
        self.singleton = (self,)

    def record(
        self,
        primitive: Primitive,
        inputs: Sequence[Node | None],
        values: Sequence[Array],
        outputs: Sequence[Node],
        results: Sequence[Array],
        attrs: Mapping[str, Any],
    ) -> bool:
        count = len(outputs)
        if count == 1 and self not in outputs[0].recorders:
            if primitive.name in COMPARISONS:
                self.comparisons.note(self, primitive.name, inputs, values)
            return False
        site = calling_site()
        rule = self.rules.get(primitive.name)
        if rule is None:
            rule = _KEEPS_EVERYTHING
            self.ruleless[site] = calling_sites()
        elif rule.function is None:
            return False

        skips = tuple(
            [i for i, node in enumerate(inputs) if not node or self not in node.recorders]
        )
        skipped, kept = rule.plan(len(inputs), count, skips)
        operands: list[Any] = list(inputs)
        for position in skips:
            node = inputs[position]
            if node is None or not any(tape.active for tape in node.recorders):
                operands[position] = self.constant(values[position], position in kept)
        for position in kept:
            if position >= len(operands):
                outputs[position - len(operands)].save(results[position - len(operands)])
            elif type(operands[position]) is Node:
                operands[position].save(values[position])
        op = ForwardOperation(primitive.name, operands, outputs, attrs, skipped, site)
        self.operations.append(op)
        if monitoring:
            for monitor in context.monitors:
                monitor.forward(op, values, results)
        return True

    def record_fast(
        self,
        primitive: Primitive,
        inputs: list[Any],
        values: Sequence[Array],
        result: Array,
        attrs: Mapping[str, Any],
    ) -> Tensor | None:
        """`record` for one result that no other recorder watches. None for anything unusual."""
        rule = self.rules.get(primitive.name)
        if rule is None or rule.function is None or monitoring:
            return None
        count = 0
        skips: tuple[int, ...] = ()
        for operand in inputs:
            if operand is None or operand.recorders is not self.singleton:
                if len(skips) > 8 or (operand is not None and self in operand.recorders):
                    return None
                skips += (count,)
            count += 1
        skipped, kept = rule.plans.get((count, 1, skips)) or rule.plan(count, 1, skips)
        # Whatever called `apply` is ours too.
        made = self.note(
            primitive.name, inputs, skipped, attrs, result, count in kept, _getframe(4)
        )
        if made is not None:
            for position in skips:
                inputs[position] = self.constant(values[position], position in kept)
            for position in kept:
                if position < count and position not in skipped:
                    inputs[position].save(values[position])
        return made

    def note(
        self,
        name: str,
        inputs: Sequence[Any],
        skipped: Set[int],
        attrs: Mapping[str, Any],
        result: Array,
        keeps_result: bool,
        frame: FrameType,
    ) -> Tensor | None:
        """Append an operation that ran in or under `frame`, unless its result is not inexact.

        Every fast path ends here, so the constructors and `calling_site` are written out.
        """
        node = _new(Node)
        if type(result) is ndarray:
            node.shape = result.shape
            node.dtype = dtype = result.dtype
            if dtype is not DOUBLE and dtype.kind not in "fc":
                return None
        elif type(result) in _INEXACT_SCALARS:
            node.shape, node.dtype = (), _INEXACT_SCALARS[type(result)]
        else:
            return None
        node.recorders = self.singleton  # type: ignore[assignment]
        node.value = result if keeps_result else None
        node.aliases = node.within = node.place = None
        code = frame.f_code
        if code is not self._last_caller:
            while author_of[code.co_filename] <= NUMERIC and (outer := frame.f_back):
                frame, code = outer, outer.f_code
            self._last_caller = code
        op = _new(ForwardOperation)
        op.op_name, op.inputs, op.outputs = name, inputs, (node,)
        op.attrs, op.skip_input_indices, op.site = attrs, skipped, (code, frame.f_lasti)
        self.operations.append(op)
        tensor = _new(Tensor)
        tensor._plain, tensor._node, tensor._storage = result, node, None
        tensor._mark = self.mark
        return tensor

    def constant(self, value: Array, kept: bool) -> Array:
        """What the tape holds of an operand that it does not watch."""
        if type(value) is not ndarray:
            return value
        return self._copy(value) if kept else ShapeDtype(value.shape, value.dtype)

    def _copy(self, array: ndarray) -> ndarray:
        """A copy that later edits cannot reach. One copy serves while the bytes are equal."""
        if array.nbytes <= _SMALL:
            return array.copy("K")
        key = address(array), array.shape, array.strides
        known = self._copies.get(key)
        if known is None or not same_bytes(known, array):
            known = self._copies[key] = array.copy("K")
        return known

    def observe(self, node: Node, data: Array) -> None:
        if monitoring:
            announce(node.recorders)

    def reads(self, variable: Any) -> bool:
        return id(variable) in self.watched or (
            self.watch_accessed_variables and variable.trainable and variable.dtype.kind in "fc"
        )

    def has_read(self, variable: Any, node: Node) -> None:
        self.watched.setdefault(id(variable), (variable, []))[1].append(node)
        self.roots.add(node)

    def close(self) -> None:
        """Let go of every value. Results computed from this tape's values are constants now."""
        self.active = False
        self.singleton = self.placeholder = self.missed.placeholder = None
        self.operations = []
        self.refusal = None
        self.comparisons.clear()
        self._copies.clear()
        self.watched.clear()
        self.roots.clear()
        self.let_go()

    def let_go(self) -> None:
        """The Tensors that the user's objects hold are not needed for this tape any longer."""
        self.has_let_go = True
        self.on_pause.clear()
        while self.on_close:
            self.on_close[-1]()  # if Ctrl-C cuts it short, the next `close` repeats it
            self.on_close.pop()


def snapshot(value: Array) -> Array:
    """A copy of a plain array, in the same memory order. Anything else stays itself."""
    return value.copy("K") if type(value) is ndarray else value


def same_bytes(a: ndarray, b: ndarray) -> bool:
    """Equality that tells -0.0 from 0.0, and takes a NaN as equal to itself."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.itemsize > 8 or a.nbytes <= 16384:
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
