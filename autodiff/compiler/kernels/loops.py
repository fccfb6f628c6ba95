"""A fused kernel's loops: the outer ones plain, and the innermost on vectors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from autodiff.compiler.ir.steps import Memory, extent, neutral
from autodiff.compiler.ir.table import Pointer, Reach
from autodiff.compiler.kernels.graph import Address, Graph, Scalar
from autodiff.compiler.kernels.instructions import Instructions, Register, powers_of_two
from autodiff.compiler.kernels.packs import Packed
from autodiff.compiler.kernels.records import Record, records_of
from autodiff.compiler.kernels.writer import Writer

_SHORT_BODY, _TINY_BODY = 30, 10  # operations
_REGISTER_BYTES = 320
_LINES = 4
_MOST_TRANSPOSED = 8  # fields at a time
_NEAR = 2  # chunks
_LIGHT = 4  # operations for each access that is not contiguous


def vector_width(graph: Graph, vector_bytes: int, chunks: int = 1) -> int:
    """A few registers wide, so that independent chains overlap, unless the body is long."""
    if not graph.domain or graph.in_order:
        return 1
    scalars = [graph.scalars[position] for position in graph.live]
    width = vector_bytes // max([s.dtype.itemsize for s in scalars if s.dtype.kind == "f"] or [8])
    streams = sum(type(s.detail) is Address for s in scalars)
    work = sum(s.op != "constant" for s in scalars)
    scattered = {position for position, s in zip(graph.live, scalars) if graph.is_scattered(s)}
    # Moving lanes one by one pays only for much arithmetic, and takes LLVM long.
    if work <= _LIGHT * len(scattered.difference(records_of(graph))):
        return 1
    if not scattered:
        width *= 4 if work <= 6 else 2 if work <= 120 and streams <= 12 else 1
    while width > graph.domain[-1] and width > 2:
        width //= 2
    while len(graph.domain) == 1 < chunks and width * chunks > graph.domain[0]:
        width //= 2
    return width


class LoopKernel:
    """Writes the `code` of a Graph's loops, and lists the `pointers` that it takes.

    Each chunk has its own copy of a Memory in `per_chunk`. A *line* is one run of the innermost
    loop.
    """

    def __init__(
        self, graph: Graph, width: int, chunks: int, per_chunk: Mapping[Memory, int]
    ) -> None:
        self.graph, self.out, self.per_chunk, self.width = graph, Writer(), per_chunk, width
        self.records, self.chunks = records_of(graph), chunks
        self._granule = 1  # chunks start at multiples of so many rows
        starts: dict[tuple[Memory, int], int] = {}
        for position in graph.live:
            address = graph.scalars[position].detail
            if type(address) is Address:
                starts[address[:2]] = min(address.offset, starts.get(address[:2], address.offset))
        self.pointers: list[Pointer] = [(*key, offset) for key, offset in starts.items()]
        self._operands = {pointer[:2]: (i, pointer[2]) for i, pointer in enumerate(self.pointers)}
        self._bases: dict[tuple[Memory, int], str] = {}
        self._indices: list[str] = []
        self._lines: dict[tuple[object, ...], str] = {}
        self._totals = {p: graph.scalars[p] for p in graph.live if graph.scalars[p].is_total}
        self.failed = self.out.variable("i1", "false")

        if graph.domain:
            for key in self._operands:
                self._base(key)
            self._nest(chunks)
        else:
            Packed(graph, self.out, self._first_of_line).run(self.failed)
        failed = self.out.load("i1", self.failed)
        self.code = self.out.function(self.out.let(f"zext i1 {failed} to i32"))

    def reaches(self) -> list[Reach]:
        """What each chunk touches. Addresses that lie a few rows apart count as one."""
        graph, chunks = self.graph, self.chunks
        count, *inner = graph.domain or (1,)
        rows = Writer.shares(count, chunks, self._granule)
        offsets = defaultdict(list)
        for op, _, _, address in map(graph.scalars.__getitem__, graph.live):
            if type(address) is Address:
                offsets[address._replace(offset=0), op != "load"].append(address.offset)
        found = []
        for (address, writes), each in offsets.items():
            (pointer, start), (stride, *strides) = (
                self._operands[address[:2]],
                address.strides or (0,),
            )
            low, high = extent(inner, strides)
            spans = np.sort(rows * stride) + np.array([low, high + address.dtype.itemsize]) - start
            spans += np.arange(chunks)[:, None] * self.per_chunk.get(address.memory, 0)
            each.sort()
            far = np.flatnonzero(np.diff(each) > _NEAR * (spans[0, 1] - spans[0, 0])) + 1
            found += [Reach(pointer, spans + near[[0, -1]], writes) for near in np.split(each, far)]
        return found

    def _base(self, key: tuple[Memory, int]) -> str:
        if key not in self._bases:
            pointer = self.out.operand(self._operands[key][0])
            self._bases[key] = self.out.stepped(pointer, "%chunk", self.per_chunk.get(key[0], 0))
        return self._bases[key]

    def _nest(self, chunks: int) -> None:
        out, outer = self.out, self.graph.domain[:-1]
        if not outer:
            self._granule = self.width
            self._combine([self._line(chunks)])
            return
        with ExitStack() as loops:
            for count in outer[:-1]:
                start, stop = out.share(count, chunks)
                self._indices.append(loops.enter_context(out.loop(stop, start)))
                chunks = 1
            self._indices.append("")
            if pieces := self._pieces():
                self._short_lines(pieces, outer[-1], chunks)
            else:
                self._long_lines(outer[-1], chunks)

    def _pieces(self) -> list["_Row"]:
        """A short line written out, if its totals can then stay in registers from line to line."""
        graph, totals = self.graph, self._totals.values()
        if graph.in_order or len(graph.live) > _SHORT_BODY:
            return []
        size = sum(s.dtype.itemsize * graph.domain[-1] for s in totals if not s.detail.strides[-2])
        parts = powers_of_two(graph.domain[-1], self.width) if 0 < size <= _REGISTER_BYTES else []
        return [_Row(self, len(part), part.start) for part in parts]

    def _short_lines(self, pieces: list["_Row"], count: int, chunks: int) -> None:
        for piece in pieces:
            piece.start_totals(axis=-2)
        start, stop = self.out.share(count, chunks)
        with self.out.loop(stop, start) as self._indices[-1]:
            steady, varying = self._hoist()
            for piece in pieces:
                piece.widen(steady, varying)
                piece.run(varying)
            self._combine([pieces])
        for piece in pieces:
            piece.finish()
        self._combine([pieces])

    def _long_lines(self, count: int, chunks: int) -> None:
        """Lines that end in adjacent totals go a few at a time, and share the final reduction."""
        ends = [s for s in self._totals.values() if not s.detail.strides[-1]]
        adjacent = ends and all(s.detail.strides[-2] == s.dtype.itemsize for s in ends)
        is_short = len(self.graph.live) <= _TINY_BODY and self.graph.domain[-1] <= 8 * self.width
        together = adjacent and is_short and min(self.width, count // (4 * chunks)) >= _LINES
        self._granule = _LINES if together and chunks > 1 else 1
        for first, size in self.out.blocks(count, _LINES if together else 1, chunks):
            lines = []
            for i in range(size):
                self._indices[-1] = self.out.let(f"add i64 {first}, {i}")
                lines.append(self._line(1))
                if size < _LINES:
                    self._combine([lines.pop()])
            self._combine(lines)

    def _hoist(self) -> tuple[dict[int, Register], list[int]]:
        """Start a line: compute what is invariant in it. Also returns the other operations."""
        graph, self._lines = self.graph, {}
        for position in graph.live:
            if type(address := graph.scalars[position].detail) is Address:
                self.line_start(address)
        once = _Row(self, 1, 0)
        once.run(sorted(graph.steady))
        return once.values, [position for position in graph.live if position not in graph.steady]

    def _line(self, chunks: int) -> list["_Row"]:
        """A loop over whole vectors, and then the rest. Returns the rows, with their terms."""
        out, length, rows = self.out, self.graph.domain[-1], []
        (steady, varying), whole = self._hoist(), length - length % self.width
        if whole:
            row = _Row(self, self.width, 0)
            row.widen(steady, varying)
            if whole > self.width:
                row.start_totals(axis=-1)
            start, stop = out.share(whole, chunks, self.width)
            with out.loop(stop, start, self.width) as row.index:
                row.run(varying)
            row.finish()
            rows.append(row)
        if whole < length:
            is_short = len(varying) <= _SHORT_BODY and len(self.graph.domain) > 1
            parts = (
                powers_of_two(length - whole, self.width) if is_short else [range(length - whole)]
            )
            rest = [_Row(self, len(part), whole + part.start) for part in parts]
            with out.in_last_chunk(chunks):
                for row in rest:
                    row.widen(steady, varying)
                    row.run(varying)
                self._combine([rest] * (chunks > 1))
            rows += rest
        return rows

    def _combine(self, lines: list[list["_Row"]]) -> None:
        """Reduce the lanes of each line's terms, and update the totals. The last line is open."""
        ops = Instructions(self.out, len(lines))
        for position in sorted({p for rows in lines for row in rows for p in row.terms}):
            scalar = self.graph.scalars[position]
            op = scalar.op.split()[0]
            terms = [
                [(row.width, row.terms.pop(position)) for row in rows if position in row.terms]
                for rows in lines
            ]
            back = (1 - len(lines)) * scalar.dtype.itemsize
            place = self.out.shifted(self._first_of_line(scalar.detail), back)
            ops.store(scalar.op, ops.across(op, terms), place)

    def _first_of_line(self, address: Address) -> str:
        return self.out.shifted(*self.line_start(address))

    def line_start(self, address: Address) -> tuple[str, int]:
        """Where the present line starts in this memory, and the address's distance from there."""
        key = address.memory, address.anchor
        if (key, address.strides) not in self._lines:
            pointer = self._base(key)
            for index, stride in zip(self._indices, address.strides):
                pointer = self.out.stepped(pointer, index, stride)
            self._lines[key, address.strides] = pointer
        return self._lines[key, address.strides], address.offset - self._operands[key][1]


class _Row:
    """Writes the operations of a Graph once, for `width` rows at a time."""

    def __init__(self, kernel: LoopKernel, width: int, index: int | str) -> None:
        self.kernel, self.out, self.scalars = kernel, kernel.out, kernel.graph.scalars
        self.width, self.index = width, index
        self.ops, self.one = Instructions(self.out, width), Instructions(self.out, 1)
        self.values: dict[int, Register] = {}
        self.terms: dict[int, Register] = {}  # for totals that are the same in all lanes
        self._steady: dict[int, Register] = {}
        self._totals: dict[int, str] = {}
        self._fields: dict[Record, list[Register]] = {}
        self._unstored: dict[Record, dict[int, Register]] = defaultdict(dict)
        self._heres: dict[tuple[str, int], str] = {}
        self._lanes: dict[int, list[str]] = {}

    def widen(self, steady: dict[int, Register], positions: list[int]) -> None:
        self._steady = steady
        for operand in (x for position in positions for x in self.scalars[position].operands):
            if operand in steady and operand not in self.values:
                (text, dtype), source = steady[operand], self.scalars[operand]
                if source.op == "constant":
                    self.values[operand] = self.ops.constant(source.detail.value, dtype)
                else:
                    self.values[operand] = Register(self.out.splat(text, dtype, self.width), dtype)

    def start_totals(self, axis: int) -> None:
        """Before a loop over `axis`: keep in registers the totals that do not move along it."""
        for position in self.kernel.graph.live:
            scalar = self.scalars[position]
            if scalar.is_total and not scalar.detail.strides[axis]:
                start = self.ops.constant(neutral(scalar.op.split()[0], scalar.dtype), scalar.dtype)
                self._totals[position] = self.out.variable(self.ops.type(scalar.dtype), start.text)

    def finish(self) -> None:
        for position, total in self._totals.items():
            scalar = self.scalars[position]
            value = self.out.load(self.ops.type(scalar.dtype), total)
            self._store(position, Register(value, scalar.dtype))

    def run(self, positions: list[int]) -> None:
        out, ops = self.out, self.ops
        for position in positions:
            scalar = op, dtype, _, detail = self.scalars[position]
            operands = [self.values[operand] for operand in scalar.operands]
            if op == "constant":
                self.values[position] = ops.constant(detail.value, dtype)
            elif op == "load":
                self.values[position] = self._load(position)
            elif op == "check":
                ops.check(operands[0], self.kernel.failed)
            elif position in self._totals:
                kind, total = ops.type(dtype), self._totals[position]
                so_far = Register(out.load(kind, total), dtype)
                out.store(kind, ops.apply(op.split()[0], dtype, operands[0], so_far).text, total)
            elif type(detail) is Address:
                self._store(position, operands[0])
            else:
                self.values[position] = ops.apply(op, dtype, *operands)
        for record, fields in self._unstored.items():
            store = self._store_packed if record.packed else self._store_transposed
            store(record, [fields[i] for i in range(record.fields)])

    def _pointer(self, address: Address, lane: int = 0) -> str:
        start, distance = self.kernel.line_start(address)
        stride = address.strides[-1]
        if (start, stride) not in self._heres:
            self._heres[start, stride] = self.out.stepped(start, self.index, stride)
        return self.out.shifted(self._heres[start, stride], distance + lane * stride)

    def _lane_pointers(self, address: Address, index: int | None) -> list[str]:
        pointers = [self._pointer(address, lane) for lane in range(self.width)]
        if index is None:
            return pointers
        if index not in self._lanes:
            self._lanes[index] = self.ops.lanes(self.values[index])
        return list(map(self.out.shifted, pointers, self._lanes[index]))

    def _record(self, position: int) -> Record | None:
        record, is_even = self.kernel.records.get(position), self.width.bit_count() == 1
        return record if record and self.width > 1 and (record.packed or is_even) else None

    def _contiguous(self, scalar: Scalar) -> str | None:
        """The pointer to all its lanes, if they lie side by side."""
        is_adjacent = scalar.detail.strides[-1] and not self.kernel.graph.is_scattered(scalar)
        if self.width > 1 and not is_adjacent:
            return None
        pointer, index = self._pointer(scalar.detail), scalar.index_position
        if index is None:
            return pointer
        return self.out.shifted(pointer, (self._steady.get(index) or self.values[index]).text)

    def _load(self, position: int) -> Register:
        scalar = self.scalars[position]
        if record := self._record(position):
            if record not in self._fields:
                load = self._load_packed if record.packed else self._load_transposed
                self._fields[record] = load(record)
            return self._fields[record][record.field(scalar.detail)]
        if place := self._contiguous(scalar):
            return self.ops.load(scalar.dtype, place)
        pointers = self._lane_pointers(scalar.detail, scalar.index_position)
        return self.ops.vector(
            [self.one.load(scalar.dtype, p).text for p in pointers], scalar.dtype
        )

    def _load_packed(self, record: Record) -> list[Register]:
        ops = Instructions(self.out, (self.width - 1) * record.fields + record.packed)
        block = ops.load(record.first.dtype, self._pointer(record.first))
        return [ops.part(block, range(i, ops.width, record.fields)) for i in range(record.packed)]

    def _parts(self, record: Record) -> Iterator[tuple[range, Instructions, list[str]]]:
        """Its fields in parts that can be transposed, with a pointer to each lane's part."""
        pointers = self._lane_pointers(record.first, record.shift)
        for part in powers_of_two(record.fields, min(self.width, _MOST_TRANSPOSED)):
            shift = part.start * record.first.dtype.itemsize
            places = [self.out.shifted(pointer, shift) for pointer in pointers]
            yield part, Instructions(self.out, len(part)), places

    def _load_transposed(self, record: Record) -> list[Register]:
        fields = []
        for _, ops, places in self._parts(record):
            rows = [ops.load(record.first.dtype, place) for place in places]
            fields += self.ops.transposed(
                [ops.joined(rows[i :: ops.width]) for i in range(ops.width)]
            )
        return fields

    def _store_transposed(self, record: Record, fields: list[Register]) -> None:
        for part, ops, places in self._parts(record):
            rows = self.ops.transposed(fields[part.start : part.stop])
            for lane, place in enumerate(places):
                start = lane - lane % ops.width
                row = self.ops.part(rows[lane % ops.width], range(start, start + ops.width))
                ops.store("store", row, place)

    def _store_packed(self, record: Record, fields: list[Register]) -> None:
        width, ops = self.width, self.ops
        while len(fields) > 2:  # join neighbours, until one shuffle can reach them all
            pairs = zip(fields[::2], fields[1::2] + fields[-1:])
            fields = [ops.zipped(*pair, range(2 * ops.width)) for pair in pairs]
            ops = Instructions(self.out, 2 * ops.width)
        lanes = [field * width + row for row in range(width) for field in range(record.fields)]
        block = ops.zipped(fields[0], fields[1], lanes)
        Instructions(self.out, len(lanes)).store("store", block, self._pointer(record.first))

    def _store(self, position: int, value: Register) -> None:
        scalar, record = self.scalars[position], self._record(position)
        if scalar.is_total and not scalar.detail.strides[-1]:
            self.terms[position] = value
        elif record is not None:
            self._unstored[record][record.field(scalar.detail)] = value
        elif place := self._contiguous(scalar):
            self.ops.store(scalar.op, value, place)
        else:
            pointers = self._lane_pointers(scalar.detail, scalar.index_position)
            for lane, pointer in zip(self.ops.lanes(value), pointers):
                self.one.store(scalar.op, Register(lane, value.dtype), pointer)
