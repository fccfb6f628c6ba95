"""Which loops of a Procedure threads can share: large ones, whose iterations stay apart in memory.

The chunks follow from shapes alone, so results have the same bits for any number of threads.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.loops.ir import Address, Block, Call, If, Loop, Region, Store, Value, walk
from autodiff.compiler.loops.passes.analysis import needs_of
from autodiff.compiler.passes import chunks

_MOST_WORK = 2**28  # statements, after which Ctrl-C is due
_ROWS_OF_A_SWEEP = 64  # its chunks are multiples of this, and so of any vector's width

Terms = tuple[tuple[Value, int], ...]


class Span(NamedTuple):
    """The bytes of a region from `low` up to `high`, after the sum of these multiples of Values."""

    terms: Terms
    low: int
    high: int


class Sharing(NamedTuple):
    """How a loop is split.

    Attributes:
        rows: The iterations of a chunk.
        colours: Two if neighbouring chunks add to the same entries. Even ones then run first.
        pushed: Bytes that an iteration adds to the stack, or takes from it if negative.
        inputs: The Values from outside that it uses, and `cells` those that it reads.
        totals: The cells that it combines into, and how. Each chunk has its own.
        apart: Memory that may be the same, in which case the loop runs as one chunk.
    """

    rows: int
    colours: int
    work: int
    pushed: int
    inputs: list[Value]
    cells: list[Region]
    totals: dict[Region, str]
    apart: list[tuple[Span, Span]]


@dataclass
class _Accesses:
    """Those to one array that move alike, and the bytes that the first iteration's cover."""

    low: float = np.inf
    high: float = -np.inf
    writes: bool = False
    only_adds: bool = True


class _Entangled(Exception):
    """An iteration may depend on another."""


def sharing_of(loop: Loop) -> Sharing | None:
    try:
        return _Nest(loop).sharing()
    except _Entangled:
        return None


class _Nest:
    """Collects what one iteration of a loop does, through the loops and branches inside it."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.count = loop, _trips(loop)
        self.work = self.pushed = 0
        self.cells: dict[Region, None] = {}
        self.totals: dict[Region, str] = {}
        self.arrays: dict[tuple[Region, Terms, int], _Accesses] = defaultdict(_Accesses)
        self.written = {x.address.region for x in walk(loop.body) if type(x) is Store}
        self._visit(loop.body, 1)

    def _is_inside(self, value: Value) -> bool:
        return self.loop.body in value.block.enclosing()

    def _visit(self, block: Block, times: int | None) -> None:
        """`times` is how often an iteration runs the block; None if that depends on a branch."""
        for statement in block.statements:
            self.work += (times or 1) * (getattr(statement, "op", "") != "linear")
            match statement:
                case Loop():
                    trips = _trips(statement)
                    self._visit(statement.body, times and times * trips)
                case If():
                    self._visit(statement.then, None)
                    self._visit(statement.otherwise, None)
                case Value(op="reserve" | "release"):
                    if times is None or statement.operands[0].op != "constant":
                        raise _Entangled
                    size = times * statement.operands[0].low
                    self.pushed += size if statement.op == "reserve" else -size
                case Value(op="load"):
                    self._access(statement.detail, statement.dtype, None)
                case Store():
                    self._access(statement.address, statement.value.dtype, statement)
                case Call():
                    raise _Entangled

    def _access(self, address: Address, dtype: np.dtype, store: Store | None) -> None:
        region, offset, shift = address
        if region.cell is not None:
            self._access_cell(region, store)
        elif region in self.written:
            terms: Any = [] if offset is None else [(offset, 1)]
            if offset is not None and offset.op == "linear":
                terms = list(zip(offset.operands, offset.detail[0]))
            inner = {x: factor for x, factor in terms if self._is_inside(x)}
            if any(x.op in ("reserve", "release") for x in inner):
                return  # this iteration's own part of the stack
            if any(x.op != "index" for x in inner):
                raise _Entangled
            stride = inner.pop(self.loop.index, 0)
            outer = tuple(
                sorted([x for x in terms if not self._is_inside(x[0])], key=lambda x: id(x[0]))
            )
            ends = [sorted((x.low * factor, x.high * factor)) for x, factor in inner.items()]
            found = self.arrays[region, outer, stride]
            found.low = min(found.low, shift + sum(low for low, _ in ends))
            found.high = max(found.high, shift + sum(high for _, high in ends) + dtype.itemsize)
            found.writes |= store is not None
            found.only_adds &= store is not None and store.combine == "add"

    def _access_cell(self, cell: Region, store: Store | None) -> None:
        if store is None:
            self.cells[cell] = None
        elif store.combine is None or self.totals.setdefault(cell, store.combine) != store.combine:
            raise _Entangled

    def sharing(self) -> Sharing:
        work, halo = self.work * self.count, self._halo()
        colours = 2 if halo else 1
        count = min(chunks.MOST_CHUNKS, work // chunks.CHUNK_WORK)
        count = colours * 2 ** count.bit_length() // 2
        unit = _ROWS_OF_A_SWEEP if self.loop.body.kind == "sweep" else 1
        rows = -(-max(halo, -(-self.count // max(count, 1))) // unit) * unit
        is_worthwhile = self.count > (2 * colours - 1) * rows and work <= _MOST_WORK
        if not is_worthwhile or self.cells.keys() & self.totals.keys():
            raise _Entangled
        used = (x for statement in walk(self.loop.body) for x in needs_of(statement))
        outside = (x for x in used if type(x) is Value and not self._is_inside(x))
        inputs = [x for x in dict.fromkeys(outside) if x.op != "constant"]
        apart = [
            (self._span(*first[1:], a), self._span(*second[1:], b))
            for (first, a), (second, b) in combinations(self.arrays.items(), 2)
            if first[0] is second[0] and (a.writes or b.writes)
        ]
        return Sharing(rows, colours, work, self.pushed, inputs, [*self.cells], self.totals, apart)

    def _halo(self) -> int:
        """To how many further iterations' entries one may add."""
        halo = 0
        for (_, _, stride), found in self.arrays.items():
            if found.writes and found.high - found.low > abs(stride):
                if not stride or not found.only_adds:
                    raise _Entangled
                halo = max(halo, int(found.high - found.low - 1) // abs(stride))
        return halo

    def _span(self, terms: Terms, stride: int, found: _Accesses) -> Span:
        low, high = sorted(stride * x for x in (self.loop.start.low, self.loop.stop.low - 1))
        return Span(terms, int(found.low) + low, int(found.high) + high)


def _trips(loop: Loop) -> int:
    if loop.leave or loop.pauses or loop.start.op != "constant" or loop.stop.op != "constant":
        raise _Entangled
    return max(0, loop.stop.low - loop.start.low)
