"""Laying out the table: a row for each kernel call, with every pointer worked out."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from autodiff.compiler.ir.outline import Group
from autodiff.compiler.ir.steps import Memory
from autodiff.compiler.ir.table import Launch, Pointer, Table
from autodiff.compiler.ir.trace import Trace
from autodiff.compiler.runtime import arena, threads, wavefronts

_IN_ARENA, _CONSTANT = -1, -2
_WORK_BETWEEN_PAUSES = 200_000_000  # about 50 ms, after which Python looks for Ctrl-C


def lay_out(
    trace: Trace,
    launches: Mapping[Group, list[Launch]],
    depths: Mapping[Group, int],
    external: list[int],
    stop: int,
) -> Table:
    """The table of all segments.

    Args:
        depths: How many segments of each group make one wavefront, if any do.
        external: The buffers that are the call's own arrays.
        stop: The kernel that stops the table.
    """
    bodies = [_Body(group, calls, depths[group]) for group, calls in launches.items() if calls]
    storage, count = _Storage(trace, bodies, external), len(trace.segments)
    lengths, work, heads = np.zeros((3, count), np.int64)
    for body in bodies:
        lengths[body.times] = sum(map(_row_length, body.calls))
        work[body.times] = sum(call.work for call in body.calls)
        for times in (body.times[front] for front in body.fronts):
            work[times], work[times[0]] = 0, work[times].sum()  # no pause may lie inside
            heads[times[0]] = wavefronts.HEAD
    pauses = np.diff(np.cumsum(work) // _WORK_BETWEEN_PAUSES, prepend=0) > 0
    starts = np.cumsum(lengths + heads + 2 * pauses) - lengths

    words = np.zeros(int(starts[-1] + lengths[-1]) if count else 0, np.int64)
    in_arena = np.zeros(len(words), bool)
    words[(starts - heads)[pauses] - 2], words[(starts - heads)[pauses] - 1] = stop, 16
    patches, schedules = [np.zeros((0, 3), np.int64)], []
    rows_at: dict[int, list[tuple[int, Launch]]] = {}
    for body in bodies:
        for call, at in zip(body.calls, body.row_starts):
            head = [call.address or stop, 8 * _row_length(call)]
            head = [threads.spread(), head[1], head[0], call.chunks] if call.chunks > 1 else head
            row = starts[body.times] + at
            words[row[:, None] + np.arange(len(head))] = head
            for position, pointer in enumerate(call.pointers, len(head)):
                (owners, bases, offsets), word = storage.places(body, pointer), row + position
                words[word], in_arena[word] = bases + offsets, owners == _IN_ARENA
                if (outside := owners >= 0).any():
                    patches.append(np.stack([word, owners, words[word]], 1)[outside])
        rows_at.update(zip(body.times.tolist(), repeat(list(zip(body.row_starts, body.calls)))))
        for front, schedule in zip(body.fronts, _schedules(body, storage)):
            times, start = body.times[front], starts[body.times[front][0]]
            length = wavefronts.HEAD + lengths[times].sum()
            words[start - wavefronts.HEAD : start] = schedule.head(length)
            schedules.append(schedule)
    order = sorted(rows_at)
    rows = [rows_at[time] for time in order]
    memory = storage.arena_size, storage.constants
    return Table(words, in_arena, np.concatenate(patches), *memory, starts[order], rows, schedules)


class _Body:
    """The launches of one Group, the `times` of its segments, and its places in scratch memory.

    The segments of a wavefront overlap in time. They may share a large array, whose rows they use
    in turn, but each needs its own copy of a `small` one.

    Attributes:
        fronts: The slices of `times` that make wavefronts.
    """

    def __init__(self, group: Group, calls: list[Launch], depth: int) -> None:
        self.calls, self.depth = calls, depth
        self.times, self.buffers = np.array(group.times[::-1]), group.buffers()[::-1]
        self.row_starts = list(accumulate(map(_row_length, calls[:-1]), initial=0))
        self.memories = list(dict.fromkeys(m for call in calls for m, _, _ in call.pointers))
        grid = wavefronts.grid_bytes(calls) if depth else 0
        self.small = dict.fromkeys(memory for memory in self.memories if memory.size < grid)
        self.fronts = list(_runs(self.times, depth)) if depth else []
        self.scratch, self.size = plan_scratch(calls)
        for memory in self.small:
            if memory.temporary:
                self.scratch[memory] = self.size
                self.size += depth * _on_lines(memory.size)


def _runs(times: np.ndarray, longest: int) -> Iterator[slice]:
    """Slices of consecutive times."""
    ends = [*(np.flatnonzero(np.diff(times) != 1) + 1).tolist(), len(times)]
    for first, end in zip([0, *ends], ends):
        yield from (slice(at, min(at + longest, end)) for at in range(first, end, longest))


def _on_lines(size: int) -> int:
    return -(-size // arena.ALIGNMENT) * arena.ALIGNMENT


class _Storage:
    """Where each buffer lies: among the call's arrays, among the constants, or in the arena."""

    def __init__(self, trace: Trace, bodies: Sequence[_Body], external: list[int]) -> None:
        count = len(trace.sizes)
        self.owners, self.bases = np.full(count, _IN_ARENA), np.zeros(count, np.int64)
        first, last = np.full(count, len(trace.segments)), np.full(count, -1)
        for body in bodies:
            lasting = [memory for memory in body.memories if not memory.temporary]
            used = body.buffers[:, [memory.number for memory in lasting]]
            delays = [body.depth * (memory in body.small) for memory in lasting]
            np.minimum.at(first, used, body.times[:, None])
            np.maximum.at(last, used, body.times[:, None] + np.array(delays, int))
        self.owners[external] = range(len(external))
        self.constants = self._place_constants(trace, last >= 0)
        planned = np.flatnonzero((last >= 0) & (self.owners == _IN_ARENA))
        planned = planned[np.argsort(first[planned], kind="stable")]
        lifetimes = first[planned], last[planned], np.asarray(trace.sizes)[planned]
        offsets, size = arena.plan(zip(*[column.tolist() for column in lifetimes]))
        scratch_size = max([body.size for body in bodies], default=0)
        self.bases[planned] = np.array(offsets, np.int64) + scratch_size
        self.arena_size = scratch_size + size

    def _place_constants(self, trace: Trace, used: np.ndarray) -> np.ndarray:
        numbers = [number for number in trace.constants if used[number]]
        offsets, size = arena.plan((0, 0, len(trace.constants[number])) for number in numbers)
        pool = aligned_bytes(size)
        memory = memoryview(pool)
        for number, offset in zip(numbers, offsets):
            memory[offset : offset + len(trace.constants[number])] = trace.constants[number]
        self.owners[numbers] = _CONSTANT
        self.bases[numbers] = np.array(offsets, np.int64) + pool.ctypes.data
        return pool

    def places(self, body: _Body, pointer: Pointer) -> tuple[Any, Any, Any]:
        """For each segment: the owner of a pointer's memory, its start, and the offset from that.

        Each is an array, or a number that holds for all.
        """
        memory, anchor, offset = pointer
        offsets = memory.anchors[anchor][::-1] + offset if anchor else offset
        if not memory.temporary:
            column = body.buffers[:, memory.number]
            return self.owners[column], self.bases[column], offsets
        copy = body.times % body.depth if memory in body.small else 0
        return np.int64(_IN_ARENA), body.scratch[memory] + copy * _on_lines(memory.size), offsets


def _schedules(body: _Body, storage: _Storage) -> Iterator[wavefronts.Schedule]:
    """One for each front. Those whose pointers are related in the same way share theirs."""
    pointers = [pointer for call in body.calls for pointer in call.pointers] if body.fronts else []
    places = np.zeros((3, len(body.times), len(pointers)), np.int64)
    for column, pointer in enumerate(pointers):
        for table, values in zip(places, storage.places(body, pointer)):
            table[:, column] = values
    known: dict[Any, wavefronts.Schedule] = {}
    for front in body.fronts:
        owners, bases, offsets = places[:, front].reshape(3, -1).tolist()
        numbers: dict[tuple[int, int], int] = {}
        origins = [numbers.setdefault(memory, len(numbers)) for memory in zip(owners, bases)]
        firsts = dict(zip(origins[::-1], offsets[::-1]))
        key = *origins, *[offset - firsts[origin] for origin, offset in zip(origins, offsets)]
        if key not in known:
            known[key] = wavefronts.schedule(_rows(body, origins, offsets), threads.seats())
        yield known[key]


def _rows(body: _Body, origins: list[int], offsets: list[int]) -> list[wavefronts.Row]:
    rows, word, done = [], wavefronts.HEAD, 0
    while done < len(origins):
        for call in body.calls:
            end, own = word + _row_length(call), slice(done, done + len(call.pointers))
            kernel = end - len(call.pointers) - 2
            rows.append(wavefronts.Row(call, kernel, origins[own], offsets[own]))
            word, done = end, own.stop
    return rows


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


def aligned_bytes(size: int) -> np.ndarray:
    block = np.empty(size + arena.ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % arena.ALIGNMENT :][:size]
