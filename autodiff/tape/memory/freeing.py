"""Freeing saved values during a backward pass that may still have to start again with more care.

A tape that answers once moves the start of its Task along, and drops the operations behind it.
"""

from __future__ import annotations

from operator import length_hint
from typing import TYPE_CHECKING

import numpy as np

from autodiff.tape.node import Node
from gradients.operation import Array

if TYPE_CHECKING:
    from autodiff.tape.backward import BackwardPass

STEP = 1024
"""The cost of any backward step, in entries."""

LEAST_WORK = 1024 * STEP
"""Between two attempts to free values."""

_WORK_PER_COST = 4


def free_behind(backward: BackwardPass) -> None:
    """Try to move the start to where `backward` is, if that costs little beside the work so far."""
    cotangents, roots = backward.cotangents, backward.recording.roots
    if backward.task.release and backward.shadows is None and cotangents.plain:
        new = [x for x, grad in cotangents.of.items() if grad is not backward.checked.get(x)]
        cost = STEP * (len(new) + len(cotangents.of) // 16)
        cost += sum(node.size for node in new if node not in roots)
        if backward.work >= _WORK_PER_COST * cost:
            _restart_here(backward, new)
            backward.work = 0
    backward.due = backward.work + LEAST_WORK


def _restart_here(backward: BackwardPass, new: list[Node]) -> None:
    """A careful pass would have the same cotangents here if they are finite.

    It needs the operations behind only to tell what kind a zero is, so the `new` cotangents must
    have no zero.
    """
    pending, task, roots = backward.cotangents.of, backward.task, backward.recording.roots
    dense = not backward.found and all(x in roots or _has_no_zero(pending[x]) for x in new)
    if dense and all(backward.is_sound(node, pending[node]) for node in new):
        del task.operations[length_hint(backward.ahead) :]
        backward.checked = dict(pending)
        task.seeds, task.live = list(pending.items()), None
        backward.cotangents.exclusive.clear()


def _has_no_zero(grad: Array) -> bool:
    return grad.dtype.kind == "f" and not np.count_nonzero(grad == 0)
