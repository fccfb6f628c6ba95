"""Wavefronts: several iterations of a loop pass over their arrays together, a few rows apart.

The kernels of these iterations come in thin chunks. A chunk runs as soon as those that it depends
on have, while their rows are still in the cache. Dependence is read off the addresses, so any
stencil, border or reuse of memory is respected, and the results have the bits of the plain order.

For threads, the arrays are cut into parts. A *tile* is the chunks of one part that need nothing
from another. Those that do wait for the next *phase*, whose parts lie across the cuts.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir.table import Launch
from autodiff.compiler.kernels.writer import ENTRY, Writer
from autodiff.compiler.runtime import threads
from autodiff.compiler.runtime.python_api import immortal

HEAD = 6
"""Words of the row that runs a wavefront. The rows of its kernels follow, and it skips them."""

_START = -1.0  # the time of a chunk that needs no large array


class Row(NamedTuple):
    """A launch in a wavefront. Pointers with different `origins` are into different memory."""

    launch: Launch
    word: int  # of its kernel's address, from the wavefront's own row
    origins: Sequence[Hashable]
    offsets: Sequence[int]


class Schedule(NamedTuple):
    """Where each phase starts among the tiles, and each tile among the `chunks`."""

    phases: np.ndarray
    tiles: np.ndarray
    chunks: np.ndarray  # pairs of a Row's word and the number of a chunk

    def head(self, length: int) -> list[int]:
        """Its row, if that and those of its kernels take `length` words."""
        return [_runner(), 8 * length, len(self.phases) - 1, *[x.ctypes.data for x in self]]


def schedule(rows: Sequence[Row], parts: int) -> Schedule:
    """A chunk's *time* is the number of its tile, plus a fraction for its place in that."""
    memories, times = _memories(rows), []
    grid = grid_bytes([row.launch for row in rows])
    for row in rows:
        uses = [
            (memories[row.origins[reach.pointer]], row.offsets[reach.pointer] + reach.spans, reach)
            for reach in row.launch.reaches
        ]
        before = [memory.before(spans, reach.writes) for memory, spans, reach in uses]
        latest, mirrored = np.max(before, axis=0)
        time, mirrored = _times(latest, mirrored, _places(row, grid), parts)
        for memory, spans, reach in uses:
            memory.note(spans, reach.writes, time, mirrored)
        times.append(time)
    counts, time = list(map(len, times)), np.concatenate(times)
    words = np.repeat([row.word for row in rows], counts)
    chunks = np.stack([words, np.concatenate(list(map(np.arange, counts)))], axis=1)
    order = np.argsort(time, kind="stable")
    numbers, tiles = np.unique(np.floor(time[order]), return_index=True)
    _, phases = np.unique(numbers // parts, return_index=True)
    phases, tiles = np.append(phases, len(tiles)), np.append(tiles, len(order))
    return Schedule(phases, tiles, chunks[order].astype(np.int32))


def grid_bytes(launches: Sequence[Launch]) -> int:
    """About the least size of the arrays that a wavefront passes over. Any other is *small*."""
    return max(int(np.ptp(reach.spans)) for each in launches for reach in each.reaches) // 4


def _places(row: Row, grid: int) -> np.ndarray | None:
    """How far along the arrays each chunk is, from 0 to 1. None if it uses only small ones."""
    for reach in sorted(row.launch.reaches, key=lambda reach: not reach.writes):
        memory = row.launch.pointers[reach.pointer][0]
        if memory.size >= grid and len(memory.anchors) == 1:
            return (row.offsets[reach.pointer] + reach.spans.mean(axis=1)) / memory.size
    chunks = row.launch.chunks
    return np.arange(0.5, chunks) / chunks if chunks > 1 else None


def _times(
    latest: np.ndarray, mirrored: np.ndarray, places: np.ndarray | None, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """The earliest times for chunks at these `places` of the arrays, from those that they need.

    `latest` is the greatest time among those. `mirrored` is the greatest of their tiles if each
    phase's are numbered backwards, so the two tell whether their last phase has one tile or more.
    """
    tile, fraction = np.divmod(latest, 1)
    phase, part = np.divmod(tile, parts)
    is_one_tile = mirrored == _mirrored(phase, part, parts)
    if places is None:
        waits, later = (latest != _START) & ~is_one_tile, (phase + 1, 0 * part)
    else:
        places, phase = np.clip(places, 0, 0.999), np.maximum(phase, 0)
        is_free = latest == _START
        waits = ~is_free & ~(is_one_tile & (part == _part(places, phase, parts)))
        part = np.where(is_free, _part(places, phase, parts), part)
        later = phase + 1, _part(places, phase + 1, parts)
        fraction = np.maximum(places, np.where(waits, 0, fraction))
    phase, part = np.where(waits, later, (phase, part))
    return phase * parts + part + fraction, _mirrored(phase, part, parts)


def _part(places: np.ndarray, phase: np.ndarray, parts: int) -> np.ndarray:
    """In odd phases the cuts move by half a part. The two ends then share one, as `roll` needs."""
    return np.floor(places * parts + phase % 2 / 2) % parts


def _mirrored(phase: np.ndarray, part: np.ndarray, parts: int) -> np.ndarray:
    return phase * parts + parts - 1 - part


class _Memory:
    """For each stretch between two `edges`: the greatest times of its writes, and of all uses."""

    def __init__(self, edges: np.ndarray) -> None:
        self.edges = edges
        self.written, self.used = np.full((2, 2, len(edges)), -np.inf)

    def before(self, spans: np.ndarray, writes: bool) -> np.ndarray:
        """For each span, the greatest times of the chunks that it has to follow."""
        cells = np.searchsorted(self.edges, spans).ravel()
        found = np.maximum.reduceat(self.used if writes else self.written, cells, axis=1)
        return np.maximum(found[:, ::2], [[_START], [-np.inf]])

    def note(self, spans: np.ndarray, writes: bool, *times: np.ndarray) -> None:
        first, last = np.searchsorted(self.edges, spans).T
        counts = last - first
        cells = np.repeat(last - np.cumsum(counts), counts) + np.arange(counts.sum())
        for record in (self.used, self.written) if writes else (self.used,):
            for line, time in zip(record, times):
                np.maximum.at(line, cells, np.repeat(time, counts))


def _memories(rows: Sequence[Row]) -> dict[Hashable, _Memory]:
    spans = defaultdict(list)
    for row in rows:
        for reach in row.launch.reaches:
            spans[row.origins[reach.pointer]].append(row.offsets[reach.pointer] + reach.spans)
    return {origin: _Memory(np.unique(np.concatenate(each))) for origin, each in spans.items()}


def _tile_code() -> str:
    """A kernel whose chunks are tiles. Its operands are the first's bounds, the chunks, the row."""
    out = Writer()
    bounds, chunks, head = out.stepped(out.operand(0), "%chunk", 8), out.operand(1), out.operand(2)
    with out.loop(out.load("i64", out.shifted(bounds, 8)), out.load("i64", bounds)) as i:
        pair = out.stepped(chunks, i, 8)
        word, chunk = (
            out.let(f"zext i32 {out.load('i32', out.shifted(pair, at))} to i64") for at in (0, 4)
        )
        row = out.stepped(head, word, 8)
        out.let(f"call i32 {out.load('ptr', row)}(ptr {out.shifted(row, 16)}, i64 {chunk})")
    return out.function()


@cache
def _runner() -> int:
    """The kernel of a wavefront's row, which hands the tiles of each phase to the threads."""
    out, tile = Writer(), f"{ENTRY}.tile"
    count, phases, tiles = out.load("i64", "%operands"), out.operand(1), out.operand(2)
    job = out.slot("[5 x i64]")  # the operands of `spread`, of which the last three are the tile's
    for position, value in {0: tile, 3: out.operand(3), 4: out.shifted("%operands", -16)}.items():
        out.store("ptr", value, out.shifted(job, 8 * position))
    with out.loop(count) as phase:
        bounds = out.stepped(phases, phase, 8)
        first, last = out.load("i64", bounds), out.load("i64", out.shifted(bounds, 8))
        out.store("i64", out.let(f"sub i64 {last}, {first}"), out.shifted(job, 8))
        out.store("ptr", out.stepped(tiles, first, 8), out.shifted(job, 16))
        out.let(f"call i32 inttoptr (i64 {threads.spread()} to ptr)(ptr {job}, i64 0)")
    return immortal(f"{out.function()}\n{_tile_code().replace(ENTRY, tile)}")
