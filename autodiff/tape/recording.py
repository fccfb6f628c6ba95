"""What one GradientTape keeps: its operations, and of their values only what the rules read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autodiff.tape.context import context, monitoring
from autodiff.tape.node import Node, Recorder
from gradients.errors import Site, calling_site, calling_sites
from gradients.operation import Array, ForwardOperation, Unused
from gradients.primitive import Primitive
from gradients.registry import GradientRegistry, Rule

_KEEPS_EVERYTHING = Rule(lambda: None)
_NOTHING: frozenset[int] = frozenset()
_COMMON_SKIPS = {skips: skips for skips in (frozenset([0]), frozenset([1]))}  # shared, for memory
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
        self._copies: dict[int, np.ndarray] = {}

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

        skipped = _NOTHING
        for node in inputs:
            if node is None or self not in node.tapes:
                skipped = frozenset(
                    [i for i, n in enumerate(inputs) if n is None or self not in n.tapes]
                )
                skipped = _COMMON_SKIPS.get(skipped, skipped)
                break
        kept = rule.kept(len(inputs), count, skipped)

        operands: list[Any] = list(inputs)
        for position in skipped:
            node, value = inputs[position], values[position]
            if node is None or not any(tape.recording for tape in node.tapes):
                if type(value) is np.ndarray:
                    unused = position not in kept
                    value = Unused(value.shape, value.dtype) if unused else self._copy(value)
                operands[position] = value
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

    def _copy(self, array: np.ndarray) -> np.ndarray:
        """A copy that later edits cannot reach. One copy serves while the bytes are equal."""
        if array.nbytes <= _SMALL:
            return array.copy("K")
        key = hash((array.__array_interface__["data"], array.shape, array.strides))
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
        self.stand_in = self.missed.stand_in = None
        self.operations = []
        self.refusal = None
        self._copies.clear()
        self.watched.clear()
        self.roots.clear()


def same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    """Equality that tells -0.0 from 0.0, and takes a NaN as equal to itself."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
