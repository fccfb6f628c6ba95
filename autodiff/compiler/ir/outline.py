"""Outlining: from a trace to the few distinct bodies that have to be compiled.

Dead operations go, and segments are grouped by which of their results are used later. Within a
group, operands that keep their distance from each other share an anchor, and a scalar that never
varies becomes a constant.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir.steps import Constant, Memory, Operand, Ref
from autodiff.compiler.ir.trace import Body, Layout, Operation, Trace
from gradients.errors import Site
from gradients.primitive import Primitive

_KNOWN = 256  # bytes of a constant that lowering may look into, unless it holds integers


class Value(NamedTuple):
    """An operand of a Bound operation: where it lies, and its Python type."""

    ref: Ref
    kind: type
    known: np.ndarray | None  # its numbers, if few or integers, and the same in every segment

    @property
    def operand(self) -> Operand:
        """A Constant if it is one known number throughout, and otherwise its Ref."""
        if self.known is None or any(self.ref.strides):
            return self.ref
        return Constant.of(self.known.flat[0], self.ref.dtype)


class Bound(NamedTuple):
    """An operation of a Body, bound to the memory of one Group: its operands are Refs."""

    primitive: Primitive
    attrs: dict
    inputs: list[Value]
    outputs: list[Value]
    site: Site


@dataclass(eq=False)
class Group:
    """The segments of one Body that have the same live results, and so run the same code."""

    body: Body
    live: tuple[int, ...]  # the buffers that it writes and someone reads later
    needed: list[int]  # operations
    read: list[int]  # buffers from before
    rows: list[int] = field(default_factory=list)  # in the body's tables
    times: list[int] = field(default_factory=list)  # in the trace's order

    def buffers(self) -> np.ndarray:
        return np.asarray(self.body.buffers).reshape(-1, self.body.width)[self.rows]


def outline(
    trace: Trace, results: set[int], may_be_dropped: Callable[[Operation], bool]
) -> list[Group]:
    live = set(results)
    groups: dict[tuple[Body, tuple[int, ...]], Group] = {}
    remaining = {body: len(body.buffers) // body.width for body in set(trace.segments)}
    outputs = {
        body: sorted({number for op in body.operations for number, _ in op.outputs})
        for body in remaining
    }
    for time in reversed(range(len(trace.segments))):
        body = trace.segments[time]
        row = remaining[body] = remaining[body] - 1
        buffers = body.buffers[row * body.width : (row + 1) * body.width]
        wanted = tuple([number for number in outputs[body] if buffers[number] in live])
        group = groups.get((body, wanted))
        if group is None:
            group = groups[body, wanted] = _pruned(body, wanted, may_be_dropped)
        live.update([buffers[number] for number in group.read])
        group.rows.append(row)
        group.times.append(time)
    return [group for group in reversed(groups.values()) if group.needed]


def _pruned(
    body: Body, wanted: tuple[int, ...], may_be_dropped: Callable[[Operation], bool]
) -> Group:
    live, needed = set(wanted), []
    for position in reversed(range(len(body.operations))):
        op = body.operations[position]
        if any(number in live for number, _ in op.outputs) or not may_be_dropped(op):
            needed.append(position)
            live.update(number for number, _ in op.inputs)
    return Group(body, wanted, needed[::-1], sorted(live - body.born))


def bind(group: Group, trace: Trace) -> list[Bound]:
    body, buffers = group.body, group.buffers()
    offsets = np.asarray(body.offsets).reshape(len(body.buffers) // body.width, -1)[group.rows]
    first, drift = offsets[0].tolist(), offsets - offsets[0]
    steady, invariant = ~drift.any(axis=0), (buffers == buffers[0]).all(axis=0)
    sizes = np.asarray(trace.sizes)[buffers].max(axis=0).tolist()
    memories = [
        Memory(size, number, number in body.born and number not in group.live, number in body.born)
        for number, size in enumerate(sizes)
    ]
    anchors: dict[tuple[int, bytes], int] = {}

    def value(column: int, number: int, layout: Layout) -> Value:
        memory, anchor = memories[number], 0
        if not steady[column]:
            key = number, drift[:, column].tobytes()
            anchor = anchors.setdefault(key, len(memory.anchors))
            if anchor == len(memory.anchors):
                memory.anchors.append(drift[:, column])
        ref = Ref(memory, anchor, first[column], layout.shape, layout.strides, layout.dtype)
        content = trace.constants.get(buffers[0, number]) if invariant[number] else None
        known = None
        is_wanted = ref.dtype.kind == "i" or memory.size <= _KNOWN
        if content is not None and is_wanted and not anchor and ref.size:
            known = np.ndarray(ref.shape, ref.dtype, content, ref.offset, ref.strides)
        return Value(ref.broadcast(ref.shape), layout.kind, known)

    starts = np.cumsum([0] + [len(op.inputs) + len(op.outputs) for op in body.operations]).tolist()
    bound = []
    for position in group.needed:
        op = body.operations[position]
        values = [value(starts[position] + i, *x) for i, x in enumerate(op.inputs + op.outputs)]
        count = len(op.inputs)
        bound.append(Bound(op.primitive, dict(op.attrs), values[:count], values[count:], op.site))
    return bound
