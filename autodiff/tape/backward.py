"""The backward pass: one loop over the recorded operations, from the last to the first.

The ordinary pass lets 0 * inf make NaN. If it meets an inf or a NaN, a pass with shadows takes its
place; see `singular.strong_zeros`. Under `jit` that test is a guard.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from autodiff.tape.context import context, placing, unfollowed
from autodiff.tape.memory import freeing
from autodiff.tape.node import Node
from autodiff.tape.pullback import Cotangents, hand_out, is_finite, results_of
from autodiff.tape.recording import Recording
from autodiff.tape.singular.activity import Activity, Mask
from autodiff.tape.singular.kinks import KINKS, Curvature
from autodiff.tape.singular.strong_zeros import PASS_NAN_ON, ExactShadows, Shadows
from gradients.operation import Array, ForwardOperation
from gradients.rules.shapes import copy

Seeds = Sequence[tuple[Node, Array]]


def backward(
    recording: Recording, seeds: Seeds, sources: Sequence[Node], release: bool, live: Any = None
) -> dict[Node, Array]:
    """The cotangent of each source that the seeds reach, each in memory of its own.

    With `release`, the recording is emptied on the way. The zeros of a seed are strong zeros,
    unless `live` gives a mask for each seed of the entries that are not.
    """
    if context.follower is not None:
        return unfollowed(backward, recording, seeds, sources, release, live)
    if placing:
        seeds = [(node, context.devices.seed(node, seed)) for node, seed in seeds]
    task = Task(recording.downstream(set(sources)), seeds, live, dict.fromkeys(sources), release)
    if release:
        recording.operations, recording.placeholder = [], None
    with np.errstate(all="ignore"):
        while True:
            kind = (not recording.care and recording.fast_pass) or BackwardPass
            try:
                return kind(recording, task).run()
            except NotFinite:
                recording.care += 1


class NotFinite(Exception):
    """A pass has met an inf or a NaN that it cannot judge."""


@dataclass(slots=True)
class Task:
    """The work that is left for a backward pass. `memory.freeing` moves its start along."""

    operations: list[ForwardOperation]
    seeds: Seeds
    live: Sequence[Mask] | None
    sources: Collection[Node]
    release: bool


class BackwardPass:
    """One attempt at a Task, with as much care as the recording is known to need."""

    def __init__(self, recording: Recording, task: Task) -> None:
        self.recording, self.task, self.ahead = recording, task, reversed(task.operations)
        # A cotangent may not bypass a view that is a source.
        through_views = all(x in recording.roots or x.aliases is None for x in task.sources)
        self.cotangents = Cotangents(through_views)
        self.found: dict[Node, Array] = {}  # of the sources that are results of operations
        kind = (None, Shadows, ExactShadows)[recording.care]
        self.shadows = kind(recording, self.activity, through_views) if kind else None
        self.checks = kind is not ExactShadows  # for inf and NaN
        self.checked: dict[Node, Array] = {}  # the cotangents that `freeing` has found finite
        self.work, self.due = 0, freeing.LEAST_WORK

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.recording, self.task.operations)

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.recording, self.activity, backward)

    def run(self) -> dict[Node, Array]:
        cotangents, task, found = self.cotangents, self.task, self.found
        for node, seed in task.seeds:
            cotangents.add(node, seed)
        if self.shadows is not None:
            self.shadows.seed(task.seeds, task.live)
        try:
            self.sweep()
        finally:
            if context.tracer is not None:
                context.tracer.retrace(None)
        for node in task.sources if self.checks else ():
            if not self.is_sound(node, cotangents.of.get(node, found.get(node))):
                raise NotFinite
        if not cotangents.plain:
            self.curvature.finish()
        task.seeds, self.checked, seed = (), {}, None  # or the gradients would count as shared
        return found | {node: self.take(node) for node in task.sources if node in cotangents.of}

    def sweep(self) -> None:
        for op in self.ahead:
            self.step(op)
            self.work += freeing.STEP + op.outputs[0].size
            if self.work >= self.due:
                freeing.free_behind(self)

    def step(self, op: ForwardOperation) -> None:
        """Pull the cotangents of the outputs of `op` back to its inputs."""
        recording, cotangents = self.recording, self.cotangents
        if cotangents.of.keys().isdisjoint(op.outputs):
            return
        grads = [cotangents.of.pop(node, None) for node in op.outputs]
        for node, grad in zip(op.outputs, grads):
            if grad is not None and node in self.task.sources:
                self.found[node] = _copied(grad)
        if context.tracer is not None:
            context.tracer.retrace(op)
        rule = recording.rules.get(op.op_name)
        if self.checks and rule and rule.formulas is None and op.op_name not in PASS_NAN_ON:
            if not all(grad is None or is_finite(grad) for grad in grads):
                raise NotFinite
        if self.shadows is None:
            hand_out(recording, op, results_of(recording, op, grads), grads[0], cotangents)
        else:
            self.shadows.pull_back(op, grads, cotangents)
        cotangents.exclusive.difference_update(op.outputs)
        if op.op_name in KINKS and not cotangents.plain:
            self.curvature.add_terms(op, grads[0], cotangents, self.shadows)

    def is_sound(self, node: Node, grad: Array | None) -> bool:
        """Whether the cotangent of `node` is finite, and so needs no more care."""
        return grad is None or grad is self.checked.get(node) or is_finite(grad)

    def take(self, node: Node) -> Array:
        """The finished cotangent of a source, in memory of its own."""
        grad = self.cotangents.of.pop(node)
        return grad if node in self.cotangents.exclusive else _copied(grad)


def _copied(grad: Array) -> Array:
    return copy(grad) if isinstance(grad, np.ndarray) else grad
