"""What one GradientTape keeps: its operations, and of their values only what the rules read."""

from collections.abc import Mapping, Sequence
from functools import cache
from sys import _getframe
from typing import Any

import numpy as np

from autodiff.tape.context import context, monitoring
from autodiff.tape.node import Node, Recorder
from autodiff.tape.tensor import Tensor, address, wrap
from gradients.errors import NUMERIC, Site, author_of, calling_site, calling_sites
from gradients.operation import Array, ForwardOperation, Unused
from gradients.primitive import Primitive
from gradients.registry import GradientRegistry, Rule

_KEEPS_EVERYTHING = Rule(lambda: None)
_SMALL = 512  # bytes below which a copy costs less than a comparison


class Missed(Recorder):
    """Marks values that depend on a tape's sources but were computed where it could not record."""

    differentiates = True


class Recording(Recorder):
    """The operations of one tape. Their inputs and outputs are Nodes, or constants."""

    differentiates = True

    def __init__(self, registry: GradientRegistry, watch_accessed_variables: bool) -> None:
        super().__init__()
        self.registry = registry
        self.rules = registry._rules
        self.watch_accessed_variables = watch_accessed_variables
        self.operations: list[ForwardOperation] = []
        # By id: each watched Tensor or Variable, and the nodes by which it entered.
        self.watched: dict[int, tuple[Any, list[Node]]] = {}
        self.roots: set[Node] = set()
        self.missed = Missed()
        self.missed.stand_in = self.missed
        # The full whereabouts of operations that had no rule, for the refusal.
        self.ruleless: dict[Site, list[Site]] = {}
        self._copies: dict[Any, np.ndarray] = {}
        self.alone = (self,)
        _keep_freed_memory()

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
        if count == 1 and self not in outputs[0].tapes:
            return False
        site = calling_site()
        rule = self.rules.get(primitive.name)
        if rule is None:
            rule = _KEEPS_EVERYTHING
            self.ruleless[site] = calling_sites()
        elif rule.function is None:
            return False

        skips = tuple([i for i, node in enumerate(inputs) if not node or self not in node.tapes])
        skipped, kept = rule.plan(len(inputs), count, skips)
        operands: list[Any] = list(inputs)
        for position in skips:
            node = inputs[position]
            if node is None or not any(tape.recording for tape in node.tapes):
                operands[position] = self._constant(values[position], position in kept)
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

    def record_alone(
        self,
        primitive: Primitive,
        inputs: list[Any],
        values: Sequence[Array],
        result: Array,
        attrs: Mapping[str, Any],
    ) -> Tensor | None:
        """`record`, written out for one inexact result that no other recorder watches.

        This is most of the eager tape's time. Returns None for anything unusual.
        """
        rule = self.rules.get(primitive.name)
        if rule is None or rule.function is None or monitoring:
            return None
        node = Node(result, self.alone)  # type: ignore[arg-type]
        if node.dtype.kind not in "fc":
            return None
        count = 0
        skips: tuple[int, ...] = ()
        for operand in inputs:
            if operand is None or operand.tapes is not node.tapes:
                if len(skips) > 8 or (operand is not None and self in operand.tapes):
                    return None
                skips += (count,)
            count += 1
        skipped, kept = rule.plans.get((count, 1, skips)) or rule.plan(count, 1, skips)
        for position in skips:
            value = values[position]
            inputs[position] = (
                self._constant(value, position in kept) if type(value) is np.ndarray else value
            )
        for position in kept:
            if position == count:
                node.value = result
            elif position not in skipped and inputs[position].value is None:
                inputs[position].save(values[position])
        frame = _getframe(4)  # whatever called `apply` is ours too
        while author_of[frame.f_code.co_filename] <= NUMERIC and frame.f_back:
            frame = frame.f_back
        site = frame.f_code, frame.f_lasti
        self.operations.append(
            ForwardOperation(primitive.name, inputs, (node,), attrs, skipped, site)
        )
        return wrap(result, node)

    def _constant(self, value: Array, kept: bool) -> Array:
        if type(value) is not np.ndarray:
            return value
        return self._copy(value) if kept else Unused(value.shape, value.dtype)

    def _copy(self, array: np.ndarray) -> np.ndarray:
        """A copy that later edits cannot reach. One copy serves while the bytes are equal."""
        if array.nbytes <= _SMALL:
            return array.copy("K")
        key = address(array), array.shape, array.strides
        known = self._copies.get(key)
        if known is None or not same_bytes(known, array):
            known = self._copies[key] = array.copy("K")
        return known

    def reads(self, variable: Any) -> bool:
        return id(variable) in self.watched or (
            self.watch_accessed_variables and variable.trainable and variable.dtype.kind in "fc"
        )

    def has_read(self, variable: Any, node: Node) -> None:
        self.watched.setdefault(id(variable), (variable, []))[1].append(node)
        self.roots.add(node)

    def close(self) -> None:
        """Let go of every value. Results computed from this tape's values are constants now."""
        self.recording = False
        self.alone = self.stand_in = self.missed.stand_in = None
        self.operations = []
        self.refusal = None
        self._copies.clear()
        self.watched.clear()
        self.roots.clear()


@cache
def _keep_freed_memory() -> None:
    """Freeing one large block teaches glibc to reuse large blocks, up to 64 MB of them.

    Otherwise it hands each large temporary back to the system, and the page faults of the next
    one cost more than its arithmetic. The block is never touched, so it costs nothing elsewhere.
    """
    np.empty(31 * 2**20, np.uint8)


def same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    """Equality that tells -0.0 from 0.0, and takes a NaN as equal to itself."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.itemsize > 8 or a.nbytes <= 16384:
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
