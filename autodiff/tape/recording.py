"""Recording: a tape's list of operations, which keeps only the values that their rules read."""

from collections.abc import Sequence
from dataclasses import replace
from types import CodeType
from typing import Any, ClassVar

from autodiff.tape.context import announce, context, monitoring
from autodiff.tape.doubts import Doubt
from autodiff.tape.doubts.ties import COMPARISONS, STEPS, Comparisons
from autodiff.tape.mutation.snapshots import Constants
from autodiff.tape.node import Node, Nodes
from autodiff.tape.recorder import Attrs, Missed, Recorder, Values
from gradients.errors import Site, calling_site, calling_sites
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import GradientRegistry, Rule

_KEEPS_EVERYTHING = Rule(lambda: None)


class Recording(Recorder):
    """The recorder of one tape. The operands of its operations are Nodes, or constants."""

    differentiates = True
    fast_pass: ClassVar[Any] = None  # `fast_paths` puts its subclass of BackwardPass here

    def __init__(self, registry: GradientRegistry, watch_accessed_variables: bool) -> None:
        super().__init__()
        self.registry, self.rules = registry, registry.rules
        self.watch_accessed_variables = watch_accessed_variables
        self.operations: list[ForwardOperation] = []
        self.roots: set[Node] = set()  # the nodes that were watched, not computed
        self.watched: dict[int, tuple[Any, list[Node]]] = {}  # by id: each source, and its roots
        self.constants = Constants()
        self.missed = Missed()
        self.ruleless: dict[Site, list[Site]] = {}  # where operations without a rule were called
        self.comparisons = Comparisons()
        self.doubts: list[Doubt] = []
        self.care = 0  # how careful about 0 * inf a backward pass has had to be
        self.singleton = (self,)
        self.last_caller: CodeType | None = None  # for `fast_paths`: code known to be the user's
        self.last_is_large = False  # likewise: after a large array, it looks for temporaries

    def record(
        self,
        primitive: Primitive,
        inputs: Nodes,
        values: Values,
        outputs: Sequence[Node],
        results: Values,
        attrs: Attrs,
    ) -> bool:
        if len(outputs) == 1 and self not in outputs[0].recorders:
            if primitive.name in COMPARISONS:
                self.comparisons.note(self, primitive.name, inputs, values)
            return False
        site, rule = calling_site(), self.rules.get(primitive.name)
        if rule is None:
            rule, self.ruleless[site] = _KEEPS_EVERYTHING, calling_sites()
        elif rule.function is None:
            if primitive.name in STEPS:
                self.comparisons.note_step(self, primitive.name, inputs, values)
            return False
        skips = tuple([i for i, x in enumerate(inputs) if not x or self not in x.recorders])
        skipped, kept = rule.plan(len(inputs), len(outputs), skips)
        operands: list[Any] = list(inputs)
        for i in skips:
            if operands[i] is None or not any(r.active for r in operands[i].recorders):
                operands[i] = self.constants.operand(values[i], i in kept)
        for i in kept:
            if i >= len(operands):
                outputs[i - len(operands)].save(results[i - len(operands)])
            elif type(operands[i]) is Node:
                operands[i].save(values[i])
        op = ForwardOperation(primitive.name, operands, outputs, attrs, skipped, site)
        self.operations.append(op)
        for monitor in context.monitors if monitoring else ():
            monitor.forward(op, values, results)
        return True

    def downstream(self, sources: set[Node]) -> list[ForwardOperation]:
        """The operations that depend on `sources`, each skipping its inputs that do not."""
        if self.roots <= sources:
            return list(self.operations)
        reached, found = set(sources), []
        for op in self.operations:
            skipped = op.skip_input_indices
            more = {i for i, x in enumerate(op.inputs) if i not in skipped and x not in reached}
            if len(skipped) + len(more) < len(op.inputs):
                reached.update(op.outputs)
                found.append(replace(op, skip_input_indices=skipped | more) if more else op)
        return found

    def observe(self, node: Node, data: Array) -> None:
        if monitoring:
            announce(node.recorders)

    def reads(self, variable: Any) -> bool:
        by_itself = self.watch_accessed_variables and variable.trainable
        return id(variable) in self.watched or (by_itself and variable.dtype.kind in "fc")

    def has_read(self, variable: Any, node: Node) -> None:
        self.watched.setdefault(id(variable), (variable, []))[1].append(node)
        self.roots.add(node)

    def close(self) -> None:
        """Free every value. Results computed from this tape's values are constants from now on."""
        self.active, self.operations = False, []
        self.singleton = self.placeholder = self.missed.placeholder = self.refusal = None
        for held in (self.comparisons, self.constants, self.watched, self.roots):
            held.clear()
        self.let_go()
