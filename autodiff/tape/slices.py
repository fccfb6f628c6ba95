"""Which operations a result depends on, and where each value is used for the last time."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from autodiff.tape.node import Node
from gradients.operation import ForwardOperation


def watched_inputs(op: ForwardOperation) -> dict[int, Node]:
    """By position, the inputs that the tape differentiates by."""
    return {i: x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices}


def backward_slice(
    operations: Sequence[ForwardOperation], ends: Iterable[Node]
) -> tuple[list[ForwardOperation], list[Node]]:
    """The operations through which a cotangent of `ends` flows, and the nodes where it stops."""
    needed, found = dict.fromkeys(ends), []
    for op in reversed(operations):
        if [needed.pop(node) for node in op.outputs if node in needed]:
            found.append(op)
            needed.update(dict.fromkeys(watched_inputs(op).values()))
    return found[::-1], list(needed)


def last_uses(steps: Sequence[Iterable[Hashable]], kept: Iterable[Hashable]) -> list[list[Any]]:
    """For each step, given as the keys that it reads and makes, those that no later step reads."""
    seen, found = set(kept), []
    for keys in reversed(steps):
        found.append([key for key in keys if key not in seen])
        seen.update(found[-1])
    return found[::-1]


def schedule(
    operations: Sequence[ForwardOperation], ends: Sequence[Node]
) -> list[tuple[ForwardOperation, dict[int, Node], list[Node]]]:
    """The backward slice in forward order: each operation, its inputs, and the nodes that die."""
    operations = backward_slice(operations, ends)[0]
    inputs = list(map(watched_inputs, operations))
    dying = last_uses([[*xs.values(), *op.outputs] for op, xs in zip(operations, inputs)], ends)
    return list(zip(operations, inputs, dying))
