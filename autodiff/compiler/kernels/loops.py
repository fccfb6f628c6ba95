"""A fused kernel's loops: the outer ones plain, and the innermost on vectors."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import numpy as np

from autodiff.compiler.ir.steps import BOOL, Memory, neutral
from autodiff.compiler.ir.table import Pointer
from autodiff.compiler.kernels.graph import Address, Graph, Scalar
from autodiff.compiler.kernels.instructions import Instructions, Register
from autodiff.compiler.kernels.writer import Writer, type_of

_BYTE = np.dtype(np.uint8)
_SHORT_BODY, _REGISTER_BYTES = 30, 320


def vector_width(graph: Graph, vector_bytes: int) -> int:
    """A few registers wide, so that independent chains overlap, unless the body is long."""
    if not graph.domain or graph.in_order:
        return 1
    scalars = [graph.scalars[position] for position in graph.live]
    width = vector_bytes // max([s.dtype.itemsize for s in scalars if s.dtype.kind == "f"] or [8])
    streams = sum(type(s.detail) is Address for s in scalars)
    work = sum(s.op != "constant" for s in scalars)
    scattered = any(
        type(s.detail) is Address
        and (s.detail.strides[-1] not in (0, s.dtype.itemsize) or _is_indexed(s))
        for s in scalars
    )
    if not scattered:
        width *= 4 if work <= 6 else 2 if work <= 120 and streams <= 12 else 1
    while width > graph.domain[-1] and width > 2:
        width //= 2
    return width


def _is_indexed(scalar: Scalar) -> bool:
    return len(scalar.operands) == (1 if scalar.op == "load" else 2)


def _is_total(scalar: Scalar) -> bool:
    return scalar.op.endswith(" into") and not _is_indexed(scalar)


class LoopKernel:
    """Writes the `code` of a Graph's loops, and lists the `pointers` that it takes.

    Each chunk has its own copy of a Memory in `per_chunk`.
    """

    def __init__(
        self, graph: Graph, width: int, chunks: int, per_chunk: Mapping[Memory, int]
    ) -> None:
        self.graph, self.out, self.per_chunk = graph, Writer(), per_chunk
        starts: dict[tuple[Memory, int], int] = {}
        for position in graph.live:
            address = graph.scalars[position].detail
            if type(address) is Address:
                starts[address[:2]] = min(address.offset, starts.get(address[:2], address.offset))
        self.pointers: list[Pointer] = [(*key, offset) for key, offset in starts.items()]
        self._operands = {pointer[:2]: (i, pointer[2]) for i, pointer in enumerate(self.pointers)}
        self._bases: dict[tuple[Memory, int], str] = {}
        self._indices: list[str] = []
        self._failed = self.out.variable("i1", "false")

        self._rows: dict[tuple[object, ...], str] = {}
        if graph.domain:
            for key in self._operands:
                self._base(key)
            self._nest(width, chunks)
        else:
            _Row(self, 1, "0").run(graph.live)
        failed = self.out.load("i1", self._failed)
        self.code = self.out.function(self.out.let(f"zext i1 {failed} to i32"))

    def _base(self, key: tuple[Memory, int]) -> str:
        if key not in self._bases:
            pointer = self.out.operand(self._operands[key][0])
            self._bases[key] = self.out.stepped(pointer, "%chunk", self.per_chunk.get(key[0], 0))
        return self._bases[key]

    def _nest(self, width: int, chunks: int) -> None:
        out, (*outer, length) = self.out, self.graph.domain
        pieces = self._pieces(width)
        with ExitStack() as loops:
            for axis, count in enumerate(outer):
                if axis == len(outer) - 1:
                    for piece in pieces:
                        piece.start_totals(lambda s: not s.detail.strides[-2])
                        loops.callback(piece.finish)
                start, stop = out.share(count, chunks if axis == 0 else 1)
                self._indices.append(loops.enter_context(out.loop(stop, start)))
            steady, varying = self._hoist()
            for piece in pieces:
                piece.widen(steady, varying)
                piece.run(varying)
            if not pieces:
                self._innermost(length, width, 1 if outer else chunks, steady, varying)

    def _pieces(self, width: int) -> list["_Row"]:
        """A short innermost loop written out, if its totals can then stay in registers."""
        graph, start, pieces = self.graph, 0, []
        totals = [s for s in map(graph.scalars.__getitem__, graph.live) if _is_total(s)]
        if len(graph.domain) < 2 or graph.in_order or len(graph.live) > _SHORT_BODY:
            return []
        size = sum(s.dtype.itemsize * graph.domain[-1] for s in totals if not s.detail.strides[-2])
        while 0 < size <= _REGISTER_BYTES and start < graph.domain[-1]:
            while start + width > graph.domain[-1]:
                width //= 2
            pieces.append(_Row(self, width, str(start)))
            start += width
        return pieces

    def _hoist(self) -> tuple[dict[int, Register], list[int]]:
        """Compute what is invariant in the innermost loop. Also returns the other operations."""
        graph, steady = self.graph, set[int]()
        for position in graph.live:
            scalar = graph.scalars[position]
            if type(scalar.detail) is Address:
                self.row_start(scalar.detail)
                if scalar.op != "load" or scalar.detail.strides[-1]:
                    continue
            if scalar.op != "check" and steady.issuperset(scalar.operands):
                steady.add(position)
        once = _Row(self, 1, "0")
        once.run(sorted(steady))
        return once.values, [position for position in graph.live if position not in steady]

    def _innermost(
        self, length: int, width: int, chunks: int, steady: dict[int, Register], varying: list[int]
    ) -> None:
        out, whole = self.out, length - length % width
        if whole:
            row = _Row(self, width, "")
            row.widen(steady, varying)
            row.start_totals(lambda s: whole > width and not s.detail.strides[-1])
            start, stop = out.share(whole, chunks, width)
            with out.loop(stop, start, width) as row.index:
                row.run(varying)
            row.finish()
        if whole < length:
            with out.when(out.let(f"icmp eq i64 %chunk, {chunks - 1}") if chunks > 1 else "true"):
                row = _Row(self, length - whole, str(whole))
                row.widen(steady, varying)
                row.run(varying)

    def row_start(self, address: Address) -> tuple[str, int]:
        """Where the innermost loop starts in this memory, and the address's distance from there."""
        key = address.memory, address.anchor
        if (key, address.strides) not in self._rows:
            pointer = self._base(key)
            for index, stride in zip(self._indices, address.strides):
                pointer = self.out.stepped(pointer, index, stride)
            self._rows[key, address.strides] = pointer
        return self._rows[key, address.strides], address.offset - self._operands[key][1]


class _Row:
    """Writes the operations of a Graph once, for `width` rows at a time."""

    def __init__(self, kernel: LoopKernel, width: int, index: str) -> None:
        self.kernel, self.out, self.scalars = kernel, kernel.out, kernel.graph.scalars
        self.width, self.index = width, index
        self.ops, self.one = Instructions(self.out, width), Instructions(self.out, 1)
        self.values: dict[int, Register] = {}
        self._totals: dict[int, str] = {}
        self._heres: dict[tuple[str, int], str] = {}
        self._lanes: dict[int, list[str]] = {}

    def widen(self, steady: dict[int, Register], positions: list[int]) -> None:
        for operand in (x for position in positions for x in self.scalars[position].operands):
            if operand in steady and operand not in self.values:
                (text, dtype), source = steady[operand], self.scalars[operand]
                if source.op == "constant":
                    self.values[operand] = self.ops.constant(source.detail.value, dtype)
                else:
                    self.values[operand] = Register(self.out.splat(text, dtype, self.width), dtype)

    def start_totals(self, stays: Callable[[Scalar], bool]) -> None:
        """Before a loop: keep in registers the reductions whose target `stays` where it is."""
        for position in self.kernel.graph.live:
            scalar = self.scalars[position]
            if _is_total(scalar) and stays(scalar):
                start = self.ops.constant(neutral(scalar.op.split()[0], scalar.dtype), scalar.dtype)
                self._totals[position] = self.out.variable(self.ops.type(scalar.dtype), start.text)

    def finish(self) -> None:
        for position, total in self._totals.items():
            scalar = self.scalars[position]
            value = self.out.load(self.ops.type(scalar.dtype), total)
            self._store(scalar, Register(value, scalar.dtype))

    def run(self, positions: list[int]) -> None:
        out, ops = self.out, self.ops
        for position in positions:
            scalar = op, dtype, _, detail = self.scalars[position]
            operands = [self.values[operand] for operand in scalar.operands]
            if op == "constant":
                self.values[position] = ops.constant(detail.value, dtype)
            elif op == "load":
                self.values[position] = self._load(scalar)
            elif op == "check":
                bad = ops.any(ops.apply("xor", BOOL, operands[0], ops.constant(True, BOOL)))
                before = out.load("i1", self.kernel._failed)
                out.store("i1", out.let(f"or i1 {before}, {bad}"), self.kernel._failed)
            elif position in self._totals:
                kind, total = ops.type(dtype), self._totals[position]
                so_far = Register(out.load(kind, total), dtype)
                out.store(kind, ops.apply(op.split()[0], dtype, operands[0], so_far).text, total)
            elif type(detail) is Address:
                self._store(scalar, operands[0])
            else:
                self.values[position] = ops.apply(op, dtype, *operands)

    def _pointer(self, address: Address, lane: int = 0) -> str:
        start, distance = self.kernel.row_start(address)
        stride = address.strides[-1] if address.strides else 0
        if (start, stride) not in self._heres:
            self._heres[start, stride] = self.out.stepped(start, self.index, stride)
        return self.out.shifted(self._heres[start, stride], distance + lane * stride)

    def _lane_pointers(self, scalar: Scalar) -> list[str]:
        pointers = [self._pointer(scalar.detail, lane) for lane in range(self.width)]
        if not _is_indexed(scalar):
            return pointers
        offset = scalar.operands[-1]
        if offset not in self._lanes:
            self._lanes[offset] = self.ops.lanes(self.values[offset])
        return list(map(self.out.shifted, pointers, self._lanes[offset]))

    def _is_contiguous(self, scalar: Scalar) -> bool:
        whole = self.width == 1 or scalar.detail.strides[-1] == scalar.dtype.itemsize
        return whole and not _is_indexed(scalar)

    def _load(self, scalar: Scalar) -> Register:
        if self._is_contiguous(scalar):
            return self._read(self.ops, scalar.dtype, self._pointer(scalar.detail))
        lanes = [self._read(self.one, scalar.dtype, p).text for p in self._lane_pointers(scalar)]
        return self.ops.vector(lanes, scalar.dtype)

    def _store(self, scalar: Scalar, value: Register) -> None:
        if _is_total(scalar) and not scalar.detail.strides[-1]:
            total = self.ops.across(scalar.op.split()[0], value)
            self._write(self.one, scalar.op, total, self._pointer(scalar.detail))
        elif self._is_contiguous(scalar):
            self._write(self.ops, scalar.op, value, self._pointer(scalar.detail))
        else:
            for lane, pointer in zip(self.ops.lanes(value), self._lane_pointers(scalar)):
                self._write(self.one, scalar.op, Register(lane, value.dtype), pointer)

    def _read(self, ops: Instructions, dtype: np.dtype, pointer: str) -> Register:
        text = self.out.load(type_of(dtype, ops.width, stored=True), pointer)
        return (
            ops.apply("cast", BOOL, Register(text, _BYTE))
            if dtype == BOOL
            else Register(text, dtype)
        )

    def _write(self, ops: Instructions, op: str, value: Register, pointer: str) -> None:
        if op != "store":
            value = ops.apply(
                op.split()[0], value.dtype, value, self._read(ops, value.dtype, pointer)
            )
        if value.dtype == BOOL:
            value = ops.apply("cast", _BYTE, value)
        self.out.store(ops.type(value.dtype), value.text, pointer)
