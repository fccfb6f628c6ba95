"""The backward pass: one loop over the recorded operations, from the last to the first.

The ordinary walk lets 0 * inf make NaN. If it meets an inf or a NaN, a more careful walk takes its
place; see `strong_zeros`. Under `jit` that test is a guard, whose failure records the next walk.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.tape.context import context, monitoring, placing, unfollowed
from autodiff.tape.cotangents import LARGE, Cotangents, fit
from autodiff.tape.elementwise import pull_back_formulas
from autodiff.tape.kinks import KINKS, Curvature
from autodiff.tape.motion import Mask, Motion
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.pullback import hand_out, results_of, with_values
from autodiff.tape.recording import Recording
from autodiff.tape.strong_zeros import MOVES_ENTRIES, PRODUCTS, ExactShadows, Shadows, is_finite
from autodiff.tape.tensor import data_of, is_watched
from gradients.operation import Array, ForwardOperation
from gradients.registry import default_registry
from gradients.rules.shapes import copy

READ = default_registry._rules["getitem"]

# Any other rule without formulas, such as a solver's or the user's, is spared a passing NaN.
_PASS_NAN_ON = MOVES_ENTRIES | PRODUCTS | {"solve", "solve_triangular", "inv", "slogdet"}
_POLYNOMIAL = frozenset({"add", "subtract", "negative", "multiply", "square", "sum", "matmul"})

_WALKS = (None, Shadows, ExactShadows)
_first_walk: WeakKeyDictionary[Recording, int] = WeakKeyDictionary()
"""Where to start on a recording that an earlier walk has found singular, as for a Jacobian."""


class _NotFinite(Exception):
    """A walk has met an inf or a NaN that it cannot judge."""


def backward(
    recording: Recording,
    seeds: Sequence[tuple[Node, Array]],
    sources: Sequence[Node],
    release: bool,
    live: Sequence[Mask] | None = None,
) -> dict[Node, Array]:
    """The cotangent of each source that the seeds reach, each in memory of its own.

    With `release`, the recording is emptied. The zeros of a seed are a selection, unless `live`
    gives the entries of each seed that are not strong zeros.
    """
    wanted = dict.fromkeys(sources)
    operations = _downstream(recording, set(wanted))
    if release:
        recording.operations, recording.stand_in = [], None
    if placing:
        seeds = [(node, context.devices.seed(node, seed)) for node, seed in seeds]
    with np.errstate(all="ignore"):
        care = _first_walk.get(recording, 0) if _first_walk else 0
        while True:
            try:
                return unfollowed(
                    _Walk(recording, operations, wanted, _WALKS[care]).run, seeds, live
                )
            except _NotFinite:
                care = _first_walk[recording] = care + 1


class _Walk:
    """One pass over `operations`, and the cotangents that it holds meanwhile."""

    def __init__(
        self,
        recording: Recording,
        operations: list[ForwardOperation],
        wanted: Collection[Node],
        shadows: type[Shadows] | None,
    ) -> None:
        self.recording, self.operations, self.wanted = recording, operations, wanted
        through_views = all(_is_whole(node, recording) for node in wanted)
        self.cotangents = Cotangents(through_views)
        self.motion = Motion(recording, operations)
        self.curvature = Curvature(recording, self.motion, backward)
        self.shadows = shadows(recording, self.motion, through_views) if shadows else None
        self.checks = shadows is not ExactShadows
        self.found: dict[Node, Array] = {}

    def run(
        self, seeds: Sequence[tuple[Node, Array]], live: Sequence[Mask] | None
    ) -> dict[Node, Array]:
        cotangents, found, pending = self.cotangents, self.found, self.cotangents.of
        for i, (node, seed) in enumerate(seeds):
            cotangents.add(node, seed)
            if self.shadows is not None:
                # A seed that another tape watches may move.
                counts = live[i] if live else is_watched(seed) or np.not_equal(seed, 0)
                self.shadows.add(node, seed, counts)
        try:
            if self.shadows is None:
                self._hurry()
            else:
                for op in reversed(self.operations):
                    self._step(op)
        finally:
            if context.tracer is not None:
                context.tracer.retrace(None)
        for node in self.wanted:
            if node in pending:
                as_is = node in cotangents.owned or (
                    cotangents.owns(node) and pending[node].flags.c_contiguous
                )
                found[node] = pending[node] if as_is else _own(pending[node])
        if self.checks and not all(self._is_finite(node, seeds) for node in found):
            raise _NotFinite
        self.curvature.finish()
        return found

    def _is_finite(self, node: Node, seeds: Sequence[tuple[Node, Array]]) -> bool:
        """Whether the gradient of `node` needs no more care. Reading a large one comes last."""
        grad, operations = self.found[node], self.operations
        if grad.size > LARGE * (1 + len(operations) // 16):
            if len(seeds) == 1 and not seeds[0][0].shape and all(map(self._is_tame, operations)):
                return True
            readers = (op for op in operations for x in op.inputs if x is node)
            if grad.ndim == 2 and all(op.op_name == "matmul" for op in readers):
                # An inf or a NaN in a factor fills a whole row or column of the product.
                return is_finite(grad[0]) and is_finite(grad[:, 0])
        return is_finite(grad)

    def _is_tame(self, op: ForwardOperation) -> bool:
        """Whether `op` is part of a polynomial, whose slopes are finite wherever its value is."""
        if op.op_name == "power":
            return type(exponent := op.inputs[1]) is int and exponent > 0
        if op.op_name == "getitem":
            return op.inputs[0] in self.recording.roots  # any other read may drop a NaN
        return op.op_name in _POLYNOMIAL

    def _hurry(self) -> None:
        """What `_step` does for each operation, by fast paths where they serve."""
        recording, cotangents, wanted = self.recording, self.cotangents, self.wanted
        pending, owned, rules = cotangents.of, cotangents.owned, recording.rules
        tracer = context.tracer
        short_ways = None if tracer is None or monitoring or placing else tracer.short_ways
        for op in reversed(self.operations):
            node, rule = op.outputs[0], rules.get(op.op_name)
            if rule is None or len(op.outputs) > 1 or node in wanted:
                self._step(op)
            elif not cotangents.plain:
                if (
                    short_ways is None
                    or op.op_name in KINKS
                    or not short_ways.pull_back(rule, op, cotangents)
                ):
                    self._step(op)
            elif (grad := pending.pop(node, None)) is not None:
                if rule is READ and len(op.inputs) == 1:  # an entry or a slice
                    cotangents.add_part(op.inputs[0], op.attrs["index"], grad)
                elif rule.function is None or (node.dtype is not DOUBLE and node.dtype.kind == "c"):
                    self._pull_back(op, [grad])
                elif rule.formulas is not None:
                    pull_back_formulas(rule, op, grad, cotangents)
                elif op.op_name in _PASS_NAN_ON or is_finite(grad):
                    hand_out(recording, op, rule.function(with_values(op), grad), grad, cotangents)
                else:
                    raise _NotFinite
                if node in owned:
                    owned.remove(node)

    def _step(self, op: ForwardOperation) -> None:
        """The general step, which serves any operation, whatever is recording or monitoring."""
        cotangents = self.cotangents
        grads, reached = [], False
        for node in op.outputs:
            grad = cotangents.of.pop(node, None)
            grads.append(grad)
            if grad is not None:
                reached = True
                if node in self.wanted:
                    self.found[node] = _own(grad)
        if not reached:
            return
        if context.tracer is not None:
            context.tracer.retrace(op)
        self._pull_back(op, grads)
        cotangents.owned.difference_update(op.outputs)
        if op.op_name in KINKS and not cotangents.plain:
            for node, term, tips in self.curvature.terms(op, grads[0]):
                cotangents.add(node, fit(term, node))
                if self.shadows is not None:
                    self.shadows.add(node, term, tips)

    def _pull_back(self, op: ForwardOperation, grads: list[Array]) -> None:
        rule = self.recording.rules.get(op.op_name)
        if self.checks and rule and rule.formulas is None and op.op_name not in _PASS_NAN_ON:
            if not all(grad is None or is_finite(grad) for grad in grads):
                raise _NotFinite
        if self.shadows is not None:
            self.shadows.pull_back(op, grads, self.cotangents)
        else:
            results = results_of(self.recording, op, grads)
            hand_out(self.recording, op, results, grads[0], self.cotangents)


def _is_whole(node: Node, recording: Recording) -> bool:
    """Whether a source is known not to be a view of another watched value."""
    return node.aliases is None or node in recording.roots


def _own(grad: Array) -> Array:
    data = data_of(grad)
    return copy(grad) if type(data) is np.ndarray else grad


def _downstream(recording: Recording, sources: set[Node]) -> list[ForwardOperation]:
    """The operations that depend on `sources`, each skipping its inputs that do not."""
    if recording.roots <= sources:
        return list(recording.operations)
    reached, found = set(sources), []
    for op in recording.operations:
        skipped = op.skip_input_indices
        more = [i for i, node in enumerate(op.inputs) if i not in skipped and node not in reached]
        if len(skipped) + len(more) < len(op.inputs):
            reached.update(op.outputs)
            found.append(replace(op, skip_input_indices=skipped | set(more)) if more else op)
    return found
