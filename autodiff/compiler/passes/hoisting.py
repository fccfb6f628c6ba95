"""Hoisting: an array that each iteration of a loop computes anew from the same values is made once.

In `u + (c * dt / dx) ** 2 * laplacian` the backward pass would keep that factor of every step.
This pass edits the trace.
"""

from array import array
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np

from autodiff.compiler.ir.operations import UPDATES
from autodiff.compiler.ir.trace import Body, Operation, Trace

_FEWEST = 4  # iterations
_SMALLEST = 2048  # bytes
_CHEAP = frozenset({"add", "subtract", "multiply", "negative", "square", "materialise"})


def hoist_invariants(
    trace: Trace, results: Collection[int], is_pure: Callable[[Operation], bool]
) -> None:
    uses = _Uses(trace, results)
    for body in dict.fromkeys(trace.segments):
        if len(body.buffers) >= _FEWEST * body.width and any(map(_is_large, body.operations)):
            if positions := _worth_hoisting(body, _invariants(body, uses, is_pure), uses):
                _hoist(trace, body, positions)
                uses = _Uses(trace, results)


class _Uses:
    """How the buffers of a whole trace are used."""

    def __init__(self, trace: Trace, results: Collection[int]) -> None:
        self.trace, self.results = trace, list(results)

    @cached_property
    def times(self) -> dict[Body, list[int]]:
        found: dict[Body, list[int]] = {}
        for time, body in enumerate(self.trace.segments):
            found.setdefault(body, []).append(time)
        return found

    @cached_property
    def counts(self) -> np.ndarray:
        """In how many segments each appears."""
        return np.bincount(np.concatenate([body.buffers for body in self.times]))

    @cached_property
    def last_change(self) -> np.ndarray:
        """The time of each one's last update in place, or -1. The caller may change a result."""
        last = np.full(len(self.trace.sizes), -1)
        for body, times in self.times.items():
            updated = [op.outputs[0][0] for op in body.operations if op.primitive in UPDATES]
            np.maximum.at(last, _buffers(body)[:, updated], np.array(times)[:, None])
        last[self.results] = len(self.trace.segments)
        return last


def _invariants(body: Body, uses: _Uses, is_pure: Callable[[Operation], bool]) -> list[int]:
    """The positions of the operations whose results are the same in each segment, and stay so."""
    buffers, found = _buffers(body), []
    fixed = set(np.flatnonzero((buffers == buffers[0]).all(axis=0)).tolist())
    for position, (op, offsets) in enumerate(zip(body.operations, _offsets(body))):
        inputs, outputs = _numbers(op.inputs), _numbers(op.outputs)
        if fixed.issuperset(inputs) and op.primitive not in UPDATES and is_pure(op):
            is_steady = (offsets == offsets[0]).all()
            if is_steady and (uses.last_change[buffers[0, inputs]] < uses.times[body][0]).all():
                if (uses.last_change[buffers[:, outputs]] < 0).all():
                    fixed.update(outputs)
                    found.append(position)
    return found


def _worth_hoisting(body: Body, invariants: list[int], uses: _Uses) -> list[int]:
    """Those that are costly or kept for later, and what they need. Any other is best fused."""
    needed, found = set[int](), []
    for position in reversed(invariants):
        op = body.operations[position]
        outputs = _numbers(op.outputs)
        is_kept = (uses.counts[_buffers(body)[:, outputs]] > 1).any()
        pays = _is_large(op) and (is_kept or op.primitive.name not in _CHEAP)
        if pays or not needed.isdisjoint(outputs):
            needed.update(_numbers(op.inputs))
            found.append(position)
    return found[::-1]


def _hoist(trace: Trace, body: Body, positions: list[int]) -> None:
    """Move operations to a segment before the first, whose results all segments then use."""
    buffers, offsets = _buffers(body), _offsets(body)
    operations = [body.operations[position] for position in positions]
    made = [number for op in operations for number in _numbers(op.outputs)]
    once = Body(operations, frozenset(made), body.width, array("q", buffers[0].tobytes()))
    once.offsets = array("q", np.hstack([offsets[i][0] for i in positions]).tobytes())

    kept = [i for i in range(len(body.operations)) if i not in positions]
    body.operations, body.born = [body.operations[i] for i in kept], body.born - once.born
    body.offsets = array("q", np.hstack([offsets[i] for i in kept]).tobytes() if kept else b"")
    names = np.arange(len(trace.sizes))
    names[buffers[:, made]] = buffers[0, made]
    for each in set(trace.segments):
        each.buffers = array("q", names[each.buffers].tobytes())
    trace.segments.insert(trace.segments.index(body), once)
    trace.segments = [each for each in trace.segments if each.operations]


def _buffers(body: Body) -> np.ndarray:
    """A row for each segment."""
    return np.array(body.buffers).reshape(-1, body.width)


def _offsets(body: Body) -> list[np.ndarray]:
    """For each operation, a row for each segment."""
    ends = np.cumsum([len(op.inputs) + len(op.outputs) for op in body.operations])
    return np.split(np.array(body.offsets).reshape(-1, ends[-1]), ends[:-1], axis=1)


def _numbers(operands: Collection[tuple[int, object]]) -> list[int]:
    return [number for number, _ in operands]


def _is_large(op: Operation) -> bool:
    return any(layout.nbytes >= _SMALLEST for _, layout in op.outputs)
