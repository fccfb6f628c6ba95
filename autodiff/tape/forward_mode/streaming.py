"""Stream: the operations of a tape that is only asked for one forward derivative, as `jvp`'s is.

It keeps a short window. Whenever that is full, the older operations are run forward and dropped.
Each of their results that is still in use gets one operation in their place, `step * tangent`,
where `step` is a new source: how far to go along the direction. So the tape stays a tape, of a
function of one number, and its doubts are found as usual.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from sys import getrefcount

import numpy as np

from autodiff.tape.context import context, monitoring, placing
from autodiff.tape.doubts import Doubt
from autodiff.tape.doubts.analysis import doubts_of
from autodiff.tape.forward_mode.tangents import (
    VIEWS,
    WRITES,
    Singular,
    TangentPass,
    is_at_kink,
    is_known,
)
from autodiff.tape.linearize import Linearization, Port, owned
from autodiff.tape.node import Node
from autodiff.tape.recording import Recording
from gradients.errors import calling_sites
from gradients.operation import Array, ForwardOperation

_WINDOW = 2**17  # entries of results
_OVERHEAD = 64  # what an operation itself counts for, in entries
_NEWEST = 8  # operations that stay, since a doubt may arise from several in a row
_NEWEST_AT_KINK = 64
_MARGINS = 64  # of each comparison, which stay so that a search is still recognised
_ON_MEMORY = {*VIEWS, *WRITES, "as_strided"}
_SECOND = frozenset({1})
_REASON = "A slope is infinite or NaN here, and the operations that could explain it are gone."
_WAY_OUT = "Use ad.vjp or ad.jacobian, which keep the whole tape."


class Stream(list[ForwardOperation]):
    """Takes the place of `recording.operations`.

    Attributes:
        results: The tangents of the targets, once `finish` has found no doubt.
        seeds: The tangent of each present source: at first the roots, later only `step`.
        sources: The value of each present source, by whose size doubts measure a small step.
    """

    def __init__(
        self, recording: Recording, sources: dict[Node, Array], tangents: Sequence[Array]
    ) -> None:
        super().__init__()
        self.recording, self.sources, self.tangents = recording, sources, tangents
        self.seeds = {node: t for node, t in zip(sources, tangents) if t is not None}
        self.step = Node(np.float64(1), (recording,))
        self.has_dropped = False
        self.results: list[Array | None] = []
        self._entries, self._least = 0, 4 * _NEWEST

    def append(self, op: ForwardOperation) -> None:
        super().append(op)
        self._entries += op.outputs[0].size + _OVERHEAD
        if self._entries > _WINDOW and len(self) >= self._least and self._may_drop(op):
            self._entries = 0
            self.recording.active = False
            try:
                self._drop_older()
            finally:
                self.recording.active = True
            # The work grows with what stays, so the next turn waits for as many new operations.
            self._least = max(2 * len(self), 4 * _NEWEST)

    def _may_drop(self, newest: ForwardOperation) -> bool:
        """Not amid a view or a write, nor while anything counts on places in this list."""
        recording = self.recording
        rule = recording.rules.get(newest.op_name)
        is_whole = is_known(rule) and newest.op_name not in _ON_MEMORY
        is_busy = monitoring or placing or context.leaked is not None or recording.calls_back
        is_alone = context.recorders == [recording]
        return bool(is_alone and is_whole and not (is_busy or recording.doubts))

    def _drop_older(self) -> None:
        recording, newest = self.recording, self.pop()  # its values have yet to be saved
        try:
            others = {tape for op in self for tape in op.outputs[0].recorders} - {recording}
            if any(tape.singleton for tape in others):
                return  # an inner tape is alive, whose kinks may ask about any of these
            count = len(self) - (_NEWEST_AT_KINK if any(map(is_at_kink, self)) else _NEWEST)
            if count > 0 and not self._finds_doubts():
                self._summarise(count)
        finally:
            super().append(newest)

    def _finds_doubts(self) -> bool:
        """Judge the comparisons so far, and let go of the values that were compared."""
        recording = self.recording
        recording.doubts[:] = self._doubts()
        recording.comparisons.ties.clear()
        for run in recording.comparisons.orderings.values():
            run[:-1] = [(None, None, *ordering[2:]) for ordering in run[-_MARGINS:-1]]
        return bool(recording.doubts)

    def _summarise(self, count: int) -> None:
        recording = self.recording
        held = _held_elsewhere(self[:count])
        held += [node for node in self.seeds if node is not self.step and node not in held]
        linear = Linearization(recording, [], []).part(self[:count], held, list(self.seeds))
        try:
            if not linear.is_linear():
                return
            tangents = TangentPass(linear).run(list(self.seeds.values()))
        except Singular:
            return
        self[:count] = [
            ForwardOperation("multiply", [self.step, tangent], [node], {}, _SECOND)
            for node, tangent in zip(held, tangents)
            if tangent is not None
        ]
        recording.constants.clear()
        if not self.has_dropped:
            size, speed = _largest(self.sources.values()), _largest(self.seeds.values())
            self.sources = {self.step: np.float64((size or 1) / (speed or 1))}
            self.seeds, self.has_dropped = {self.step: np.float64(1)}, True
            recording.roots, recording.watched[id(self)] = {self.step}, (self.step, [self.step])

    def _doubts(self) -> list[Doubt]:
        found = doubts_of(self.recording, lambda: self.sources)
        return [doubt._replace(scales=None) for doubt in found]

    def finish(self, targets: Sequence[Port]) -> list[Doubt]:
        """Run the rest. Returns the doubts, and one more if only the whole tape could tell."""
        linear = Linearization(self.recording, targets, [Port((), self.step.dtype, [self.step])])
        with suppress(Singular):
            if linear.is_linear():
                self.results = list(map(owned, TangentPass(linear).run([self.seeds[self.step]])))
                return self._doubts()
        return [Doubt(calling_sites(), _REASON, _WAY_OUT, isolated=True)]


def _held_elsewhere(operations: Sequence[ForwardOperation]) -> list[Node]:
    """The results of `operations` that something else refers to: a Tensor, or a later operation."""
    uses = Counter(x for op in operations for x in (*op.inputs, *op.outputs) if type(x) is Node)
    uses[Node(0.0, ())] = 0  # it shows how many references the counting itself makes
    spare = [getrefcount(node) - count for node, count in uses.items()]
    made = {node for op in operations for node in op.outputs}
    return [node for node, count in zip(uses, spare) if count > spare[-1] and node in made]


def _largest(values: Iterable[Array]) -> float:
    return max([float(np.max(np.abs(value), initial=0)) for value in values], default=0.0)
