"""Laying out the table: a row for each kernel call, with every pointer worked out."""

from typing import Any

import numpy as np

from autodiff.compiler.ir.outline import Group
from autodiff.compiler.ir.steps import Memory
from autodiff.compiler.ir.table import Launch, Table
from autodiff.compiler.ir.trace import Trace
from autodiff.compiler.runtime import arena

_IN_ARENA, _CONSTANT = -1, -2
_WORK_BETWEEN_PAUSES = 200_000_000  # about 50 ms, after which Python looks for Ctrl-C


def lay_out(
    trace: Trace, launches: dict[Group, list[Launch]], external: list[int], stop: int, spread: Any
) -> Table:
    """`external` lists the buffers that are the call's own arrays."""
    count = len(trace.segments)
    owners = np.full(len(trace.sizes), _IN_ARENA)
    bases = np.zeros(len(trace.sizes), np.int64)
    buffers = {group: group.buffers() for group in launches}
    scratch, scratch_size = {}, 0
    first, last = np.full(len(owners), count), np.full(len(owners), -1)
    lengths, work = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for group, calls in launches.items():
        scratch[group], size = plan_scratch(calls)
        scratch_size = max(scratch_size, size)
        used = list({m.number for call in calls for m, _, _ in call.pointers if not m.temporary})
        times = np.array(group.times)[:, None]
        np.minimum.at(first, buffers[group][:, used], times)
        np.maximum.at(last, buffers[group][:, used], times)
        lengths[group.times] = sum(map(_row_length, calls))
        work[group.times] = sum(call.work for call in calls)
    pauses = np.diff(np.cumsum(work) // _WORK_BETWEEN_PAUSES, prepend=0) > 0
    starts = np.cumsum(lengths + 2 * pauses) - lengths

    owners[external] = range(len(external))
    constants = _place_constants(trace, last >= 0, owners, bases)
    planned = np.flatnonzero((last >= 0) & (owners == _IN_ARENA))
    planned = planned[np.argsort(first[planned], kind="stable")]
    sizes = np.asarray(trace.sizes)[planned]
    offsets, size = arena.plan(zip(first[planned].tolist(), last[planned].tolist(), sizes.tolist()))
    bases[planned] = np.array(offsets, np.int64) + scratch_size

    words = np.zeros(int(starts[-1] + lengths[-1]) if count else 0, np.int64)
    in_arena = np.zeros(len(words), bool)
    words[starts[pauses] - 2], words[starts[pauses] - 1] = stop, 16
    patches, bodies = [np.zeros((0, 3), np.int64)], {}
    for group, calls in launches.items():
        row, rows = starts[group.times], []
        for call in calls:
            rows.append((int(row[0] - starts[group.times[0]]), call))
            head = [call.address or stop, 8 * _row_length(call)]
            head = [spread(), head[1], head[0], call.chunks] if call.chunks > 1 else head
            words[row[:, None] + np.arange(len(head))] = head
            row = row + len(head)
            for memory, anchor, offset in call.pointers:
                shift = memory.anchors[anchor] + offset
                if memory.temporary:
                    words[row], in_arena[row] = scratch[group][memory] + shift, True
                else:
                    column = buffers[group][:, memory.number]
                    words[row], in_arena[row] = bases[column] + shift, owners[column] == _IN_ARENA
                    outside = owners[column] >= 0
                    if outside.any():
                        patches.append(np.stack([row, owners[column], words[row]], 1)[outside])
                row = row + 1
        bodies.update(dict.fromkeys(group.times, rows))
    times = sorted(time for time in bodies if lengths[time])
    return Table(
        words,
        in_arena,
        np.concatenate(patches),
        scratch_size + size,
        constants,
        starts[times],
        [bodies[time] for time in times],
    )


def _row_length(call: Launch) -> int:
    return 2 + len(call.pointers) + 2 * (call.chunks > 1)


def plan_scratch(calls: list[Launch]) -> tuple[dict[Memory, int], int]:
    """Places for the values that live within one segment. Every body uses the same memory."""
    spans: dict[Memory, list[int]] = {}
    for time, call in enumerate(calls):
        for memory, _, _ in call.pointers:
            if memory.temporary:
                spans.setdefault(memory, [time, time])[1] = time
    offsets, size = arena.plan((first, last, m.size) for m, (first, last) in spans.items())
    return dict(zip(spans, offsets)), size


def _place_constants(
    trace: Trace, used: np.ndarray, owners: np.ndarray, bases: np.ndarray
) -> np.ndarray:
    numbers = [number for number in trace.constants if used[number]]
    offsets, size = arena.plan((0, 0, len(trace.constants[number])) for number in numbers)
    pool = aligned_bytes(size)
    memory = memoryview(pool)
    for number, offset in zip(numbers, offsets):
        memory[offset : offset + len(trace.constants[number])] = trace.constants[number]
    owners[numbers] = _CONSTANT
    bases[numbers] = np.array(offsets, np.int64) + pool.ctypes.data
    return pool


def aligned_bytes(size: int) -> np.ndarray:
    block = np.empty(size + arena.ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % arena.ALIGNMENT :][:size]
