"""Threads for a staged loop: each inner loop that they can share becomes a kernel of its own.

The kernel's operands are a *job*: the words of `Job`, the loop's inputs, and each chunk's totals.
"""

from enum import IntEnum

import numpy as np

from autodiff.compiler.ir.steps import BOOL, INDEX, neutral
from autodiff.compiler.kernels.instructions import Register
from autodiff.compiler.kernels.writer import ENTRY, Writer
from autodiff.compiler.loops.ir import Address, Loop, Procedure, Region
from autodiff.compiler.loops.native.emit import Emitter, ProcedureEmitter
from autodiff.compiler.loops.passes.independence import Sharing, Span, sharing_of
from autodiff.compiler.runtime import threads


class Job(IntEnum):
    """The first words of a job. Chunk `i` has `ROWS` iterations from `FIRST + i * STEP` on."""

    ARENA = 0
    HEADER = 1
    TOP = 2  # of the stack, before the loop
    FIRST = 3
    STEP = 4
    ROWS = 5
    STATUS = 6


class SharingEmitter(ProcedureEmitter):
    """Writes a Procedure whose large inner loops run on threads. `kernels` has their code."""

    def __init__(self, procedure: Procedure, width: int) -> None:
        self.kernels: list[str] = []
        super().__init__(procedure, width)
        self.code = "\n".join([self.code, *self.kernels])

    def loop(self, loop: Loop) -> None:
        if (sharing := sharing_of(loop)) is None:
            return super().loop(loop)
        out, name = self.out, f"{ENTRY}.{len(self.kernels)}"
        self.kernels.append(_ChunkEmitter(self, loop, sharing).code.replace(ENTRY, name))
        start, stop = loop.start.low, loop.stop.low
        count = -(-(stop - start) // sharing.rows)
        length = len(Job) + len(sharing.inputs) + len(sharing.cells) + count * len(sharing.totals)
        operands = out.slot(f"[{2 + length} x i64]")  # of `spread`: a kernel, its chunks, the job
        job, top = out.shifted(operands, 16), out.load("i64", self.top)
        out.store("ptr", name, operands)
        self._fill(job, top, sharing, count)

        is_whole = self._overlap(sharing)
        for colour in range(sharing.colours):
            chunks = len(range(colour, count, sharing.colours))
            for word, value in (
                (out.shifted(operands, 8), _select(out, is_whole, 1, chunks)),
                (_word(out, job, Job.FIRST), start + colour * sharing.rows),
                (_word(out, job, Job.STEP), sharing.colours * sharing.rows),
                (_word(out, job, Job.ROWS), _select(out, is_whole, stop - start, sharing.rows)),
            ):
                out.store("i64", str(value), word)
            with out.when(out.let(f"xor i1 {is_whole}, true") if colour else "true"):
                out.let(f"call i32 inttoptr (i64 {threads.spread()} to ptr)(ptr {operands}, i64 0)")
        status = out.load("i32", _word(out, job, Job.STATUS))
        self.fail_if(out.let(f"icmp ne i32 {status}, 0"), status)

        with out.loop(count) as chunk:
            for place, (cell, combine) in zip(
                _totals(out, job, sharing, chunk), sharing.totals.items()
            ):
                total = self.scalars.read(place, _dtype(cell))
                self.scalars.write(self.pointer(Address(cell), None), total, combine)
        out.store("i64", out.let(f"add i64 {top}, {sharing.pushed * (stop - start)}"), self.top)
        self.count_work(sharing.work // 4)
        self.scalars.registers[loop.end] = Register(str(start if loop.descending else stop), INDEX)

    def _fill(self, job: str, top: str, sharing: Sharing, count: int) -> None:
        out, scalars = self.out, self.scalars
        out.store("ptr", "%arena", _word(out, job, Job.ARENA))
        out.store("ptr", "%header", _word(out, job, Job.HEADER))
        out.store("i64", top, _word(out, job, Job.TOP))
        out.store("i32", "0", _word(out, job, Job.STATUS))
        cells = [scalars.load(Address(cell), _dtype(cell)) for cell in sharing.cells]
        for position, value in enumerate([*map(scalars.get, sharing.inputs), *cells], len(Job)):
            scalars.write(_word(out, job, position), value)
        with out.loop(count) as chunk:
            for place, total in zip(_totals(out, job, sharing, chunk), sharing.totals.items()):
                scalars.write(place, _neutral(self, *total))

    def _overlap(self, sharing: Sharing) -> str:
        """Whether any memory that has to be apart is not."""
        out, overlap = self.out, "false"
        for pair in sharing.apart:
            (a, b), (c, d) = map(self._bounds, pair)
            tests = out.let(f"icmp slt i64 {a}, {d}"), out.let(f"icmp slt i64 {c}, {b}")
            overlap = out.let(f"or i1 {overlap}, {out.let('and i1 ' + ', '.join(tests))}")
        return overlap

    def _bounds(self, span: Span) -> tuple[str, str]:
        out, base = self.out, "0"
        for value, factor in span.terms:
            term = out.let(f"mul i64 {self.scalars.get(value).text}, {factor}")
            base = out.let(f"add i64 {base}, {term}")
        return out.let(f"add i64 {base}, {span.low}"), out.let(f"add i64 {base}, {span.high}")


class _ChunkEmitter(Emitter):
    """Writes the `code` of one chunk of a loop."""

    def __init__(self, outer: Emitter, loop: Loop, sharing: Sharing) -> None:
        super().__init__(outer.width, outer.failures)
        out, scalars, job = self.out, self.scalars, "%operands"
        out.do(f"%arena = load ptr, ptr {_word(out, job, Job.ARENA)}")
        out.do(f"%header = load ptr, ptr {_word(out, job, Job.HEADER)}")
        self.read_header()
        words = Job.TOP, Job.FIRST, Job.STEP, Job.ROWS
        top, first, step, rows = (out.load("i64", _word(out, job, word)) for word in words)
        start = out.let(f"add i64 {first}, {out.let(f'mul i64 %chunk, {step}')}")
        stop = out.minimum(out.let(f"add i64 {start}, {rows}"), loop.stop.low)
        skipped = out.let(f"sub i64 {start}, {loop.start.low}")
        before = out.let(f"sub i64 {loop.stop.low}, {stop}") if loop.descending else skipped
        pushed = out.let(f"mul i64 {before}, {sharing.pushed}")
        out.store("i64", out.let(f"add i64 {top}, {pushed}"), self.top)

        for position, value in enumerate(sharing.inputs, len(Job)):
            scalars.registers[value] = scalars.read(_word(out, job, position), value.dtype)
        for position, cell in enumerate(sharing.cells, len(Job) + len(sharing.inputs)):
            scalars.store(
                Address(cell), scalars.read(_word(out, job, position), _dtype(cell)), None
            )
        for cell, combine in sharing.totals.items():
            scalars.store(Address(cell), _neutral(self, cell, combine), None)
        self.iterations(loop, start, stop)
        places = _totals(out, job, sharing, out.let(f"udiv i64 {skipped}, {sharing.rows}"))
        for place, cell in zip(places, sharing.totals):
            scalars.write(place, scalars.load(Address(cell), _dtype(cell)))
        out.do("ret i32 0\nleave:")
        out.store("i32", out.load("i32", self.status), _word(out, job, Job.STATUS))
        self.code = out.function("1")


def _word(out: Writer, job: str, position: int) -> str:
    return out.shifted(job, 8 * position)


def _totals(out: Writer, job: str, sharing: Sharing, chunk: str) -> list[str]:
    first = _word(out, job, len(Job) + len(sharing.inputs) + len(sharing.cells))
    own = out.stepped(first, chunk, 8 * len(sharing.totals))
    return [_word(out, own, position) for position in range(len(sharing.totals))]


def _select(out: Writer, condition: str, yes: int, no: int) -> str:
    return out.let(f"select i1 {condition}, i64 {yes}, i64 {no}")


def _dtype(cell: Region) -> np.dtype:
    assert cell.cell is not None
    return cell.cell


def _neutral(emitter: Emitter, cell: Region, combine: str) -> Register:
    dtype = _dtype(cell)
    start = 0 if dtype == BOOL else neutral(combine, dtype)
    return emitter.scalars.instructions.constant(start, dtype)
