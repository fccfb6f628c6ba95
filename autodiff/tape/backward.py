"""The backward pass: one loop over the recorded operations, from the last to the first.

The ordinary walk lets 0 * inf make NaN. If it meets an inf or a NaN, a more careful walk takes its
place; see `strong_zeros`. Under `jit` that test is a guard, whose failure records the next walk.
So that values can be freed all the same, the next walk starts from the latest checkpoint.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from operator import length_hint
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.tape.context import context, monitoring, placing, unfollowed
from autodiff.tape.cotangents import LARGE, Cotangents, fit
from autodiff.tape.elementwise import pull_back_formulas, pull_back_large
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.pullback import hand_out, results_of, with_values
from autodiff.tape.recording import Recording
from autodiff.tape.singular.activity import Activity, Mask
from autodiff.tape.singular.kinks import KINKS, Curvature
from autodiff.tape.singular.strong_zeros import (
    MOVES_ENTRIES,
    PRODUCTS,
    ExactShadows,
    Shadows,
    has_no_zero,
    is_finite,
)
from autodiff.tape.tensor import concretise_shape, is_watched
from gradients.operation import Array, ForwardOperation
from gradients.registry import default_registry
from gradients.rules.shapes import copy

READ = default_registry.rules["getitem"]

# Any other rule without formulas, such as a solver's or the user's, is spared a passing NaN.
_PASS_NAN_ON = MOVES_ENTRIES | PRODUCTS | {"solve", "solve_triangular", "inv", "slogdet"}
_POLYNOMIAL = frozenset({"add", "subtract", "negative", "multiply", "square", "sum", "matmul"})

_OVERHEAD = 1024  # the cost of any step, in entries
_STRETCH = 1024  # operations
_LEAST_WORK = _STRETCH * _OVERHEAD  # between two checkpoints
_WORK_PER_COST = 4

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

    With `release`, the recording is emptied as the walk goes. The zeros of a seed are a selection,
    unless `live` gives the entries of each seed that are not strong zeros.
    """
    wanted = dict.fromkeys(sources)
    operations = _downstream(recording, set(wanted))
    if release:
        recording.operations, recording.placeholder = [], None
    if placing:
        seeds = [(node, context.devices.seed(node, seed)) for node, seed in seeds]
    start = _Start(operations, seeds, live)
    with np.errstate(all="ignore"):
        care = _first_walk.get(recording, 0) if _first_walk else 0
        while True:
            try:
                return unfollowed(_Walk(recording, start, wanted, _WALKS[care], release).run)
            except _NotFinite:
                care = _first_walk[recording] = care + 1


@dataclass(slots=True)
class _Start:
    """Where a walk begins: at the last of `operations`, with these cotangents."""

    operations: list[ForwardOperation]
    seeds: Sequence[tuple[Node, Array]]
    live: Sequence[Mask] | None


class _Walk:
    """One pass from `start`, and the cotangents that it holds meanwhile."""

    def __init__(
        self,
        recording: Recording,
        start: _Start,
        wanted: Collection[Node],
        shadows: type[Shadows] | None,
        release: bool,
    ) -> None:
        self.recording, self.start, self.wanted, self.release = recording, start, wanted, release
        self.operations, self.ahead = start.operations, reversed(start.operations)
        # No source may be a view of another watched value.
        through_views = recording.roots.issuperset(wanted) or all(
            node.aliases is None or node in recording.roots for node in wanted
        )
        self.cotangents = Cotangents(through_views)
        self.shadows = shadows(recording, self.activity, through_views) if shadows else None
        self.checks = shadows is not ExactShadows and not self._is_polynomial()
        self.found: dict[Node, Array] = {}
        self.checked: dict[Node, Array] = {}  # the cotangents at the latest checkpoint
        self.work, self.due = 0, _LEAST_WORK  # since one was last tried, and when to look again

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.recording, self.operations)

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.recording, self.activity, backward)

    def run(self) -> dict[Node, Array]:
        cotangents, found, pending = self.cotangents, self.found, self.cotangents.of
        self._seed()
        try:
            if self.shadows is None:
                self._hurry()
            else:
                for op in self.ahead:
                    self._step(op)
        finally:
            if context.tracer is not None:
                context.tracer.retrace(None)
        for node in self.wanted if self.checks else ():
            if not self._is_finite(node, pending.get(node, found.get(node))):
                raise _NotFinite
        if not cotangents.plain:
            self.curvature.finish()
        self.start.seeds, self.checked = (), {}  # or the gradients would count as shared
        for node in self.wanted:
            if node in pending:
                as_is = node in cotangents.owned or (
                    cotangents.owns(node) and pending[node].flags.c_contiguous
                )
                found[node] = pending[node] if as_is else _own(pending[node])
        return found

    def _seed(self) -> None:
        live = self.start.live
        for i, (node, seed) in enumerate(self.start.seeds):
            self.cotangents.add(node, seed)
            if self.shadows is not None:
                # A seed that another tape watches may move.
                counts = live[i] if live else is_watched(seed) or np.not_equal(seed, 0)
                self.shadows.add(node, seed, counts)

    def _stretches(self) -> Iterator[Iterable[ForwardOperation]]:
        """The operations from last to first, in stretches between which values may be freed."""
        if self.release and not self.checks:
            yield _emptying(self.operations)
            return
        while length_hint(self.ahead):
            yield islice(self.ahead, _STRETCH)
            if length_hint(self.ahead):
                self._advance(_STRETCH * _OVERHEAD)

    def _advance(self, work: int) -> None:
        """Count work, in entries, and try a checkpoint when it costs little in comparison."""
        self.work += work
        if self.work < self.due or not (self.release and self.checks and self.cotangents.plain):
            return
        pending, roots = self.cotangents.of, self.recording.roots
        new = [node for node, grad in pending.items() if grad is not self.checked.get(node)]
        cost = _OVERHEAD * (len(new) + len(pending) // 16)
        cost += sum(pending[node].size for node in new if node not in roots)
        if self.work >= _WORK_PER_COST * cost:
            self._checkpoint(new)
            self.work = 0
        self.due = self.work + _LEAST_WORK

    def _checkpoint(self, new: list[Node]) -> None:
        """Make this the start of any later walk, and free the operations that are done.

        A careful walk would have the same cotangents here if they are finite, and it needs those
        operations only to tell what kind a zero is. So the `new` cotangents must have no zero.
        """
        pending, roots = self.cotangents.of, self.recording.roots
        dense = not self.found and all(node in roots or has_no_zero(pending[node]) for node in new)
        if dense and all(self._is_finite(node, pending[node]) for node in new):
            del self.operations[length_hint(self.ahead) :]
            self.checked = dict(pending)
            self.start.seeds, self.start.live = list(pending.items()), None
            self.cotangents.owned.clear()

    def _is_finite(self, node: Node, grad: Array | None) -> bool:
        """Whether the cotangent of `node` needs no more care. Reading a large one comes last."""
        if grad is None or grad is self.checked.get(node):
            return True
        if grad.ndim == 2 and self._is_large(node) and node in self._factors:
            # An inf or a NaN in a factor fills a whole row or column of the product.
            return is_finite(grad[0]) and is_finite(grad[:, 0])
        return is_finite(grad)

    @cached_property
    def _factors(self) -> set[Node]:
        """The sources that only matrix products read."""
        others = [x for op in self.operations if op.op_name != "matmul" for x in op.inputs]
        return self.recording.roots - {x for x in others if type(x) is Node}

    def _is_large(self, node: Node) -> bool:
        """Whether a pass over its entries costs more than one over the operations."""
        return node.size > LARGE * (1 + len(self.operations) // 16)

    def _is_polynomial(self) -> bool:
        """Whether the walk is that of one number that is a polynomial of large sources."""
        seeds = self.start.seeds
        return (
            all(map(self._is_large, self.wanted))
            and not self.shadows
            and len(seeds) == 1
            and not seeds[0][0].shape
            and all(map(self._is_tame, self.operations))
        )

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
        fast_paths = None if tracer is None or monitoring or placing else tracer.fast_paths
        for op in chain.from_iterable(self._stretches()):
            rule = rules.get(op.op_name)
            if rule is None or len(op.outputs) > 1 or (node := op.outputs[0]) in wanted:
                self._step(op)
            elif not cotangents.plain:
                if (
                    fast_paths is None
                    or op.op_name in KINKS
                    or not fast_paths.pull_back(rule, op, cotangents)
                ):
                    self._step(op)
            elif (grad := pending.pop(node, None)) is not None:
                if rule is READ and len(op.inputs) == 1:  # an entry or a slice
                    cotangents.add_part(op.inputs[0], op.attrs["index"], grad)
                elif node.dtype is not DOUBLE and node.dtype.kind == "c":
                    self._pull_back(op, [grad])
                elif rule.formulas is not None:
                    if node.shape and grad.size >= LARGE:
                        pull_back_large(rule, op, grad, cotangents)
                        self._advance(grad.size)
                    else:
                        pull_back_formulas(rule, op, grad, cotangents)
                elif rule.function is None:
                    self._pull_back(op, [grad])
                elif op.op_name in _PASS_NAN_ON or not self.checks or is_finite(grad):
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


def _emptying(operations: list[ForwardOperation]) -> Iterator[ForwardOperation]:
    while operations:
        yield operations.pop()


def _own(grad: Array) -> Array:
    data = concretise_shape(grad)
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
