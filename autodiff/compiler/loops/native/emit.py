"""A Procedure as one LLVM function.

The function is `i32 (ptr arena, ptr header, ptr host)`. It lets go of the GIL, and takes it again
to call the Python object `host`: for a Call, and now and then so that Ctrl-C is noticed. With a
null host it leaves the GIL alone, and gives up where it would call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from autodiff.compiler.kernels.instructions import Register, powers_of_two
from autodiff.compiler.kernels.writer import Writer, type_of
from autodiff.compiler.loops.ir import (
    STACK,
    Address,
    Block,
    Call,
    Check,
    Failure,
    If,
    Loop,
    Procedure,
    Region,
    Store,
    Value,
)
from autodiff.compiler.loops.native.lanes import Lanes, Sweep
from autodiff.compiler.runtime.python_api import api

RAISED, OVERFLOWED = -1, -2
"""What the function returns, besides 0 for success and 1 plus the position of a Failure."""

WORK_BETWEEN_POLLS = 2**25  # statements: some tens of milliseconds
_LONG_SWEEP = 512  # entries, beside which a few single ones cost less than more code


class Word(IntEnum):
    """The words of the header. Sizes and offsets are in bytes."""

    STACK = 0  # its address
    TOP = 1  # how much of it is in use
    PAUSE = 2  # a loop that pauses does so once more than this is
    CAPACITY = 3
    PROGRESS = 4  # the index of the loop that pauses
    REQUEST = 5  # for the host: the position of a Call, or -1
    WORK = 6  # since the last poll
    UNUSED = 7  # so that what follows is aligned


class Emitter:
    """Writes statements into a function that has `%arena`, `%header` and a block named "leave"."""

    def __init__(self, width: int, failures: list[Failure]) -> None:
        self.out, self.width, self.failures = Writer(), width, failures
        self.cells: dict[Region, str] = {}
        self.scalars = Lanes(self, 1)
        self.top, self.status = self.out.slot("i64"), self.out.slot("i32")

    def read_header(self) -> None:
        self._stack = self.out.load("ptr", self.word(Word.STACK))
        self._capacity = self.out.load("i64", self.word(Word.CAPACITY))

    def word(self, word: Word) -> str:
        return self.out.shifted("%header", 8 * word)

    def pointer(self, address: Address, offset: str | None) -> str:
        region, out = address.region, self.out
        if region.cell is not None:
            if region not in self.cells:
                self.cells[region] = out.slot(type_of(region.cell, stored=True))
            return self.cells[region]
        start = out.shifted(self._stack if region is STACK else "%arena", offset or 0)
        return out.shifted(start, region.base + address.shift)

    def fail_if(self, condition: str, failure: Failure | int | str) -> None:
        if isinstance(failure, Failure):
            self.failures.append(failure)
            failure = len(self.failures)
        with self.out.when(condition, rarely=True):
            self.out.store("i32", str(failure), self.status)
            self.out.do(f"br label %leave\n{self.out.label()}:")

    def call(self, call: Call) -> None:
        raise NotImplementedError

    def count_work(self, amount: int | str) -> None:
        """So many statements have run."""

    def poll(self) -> None:
        """An iteration has ended, so this is a time to look for Ctrl-C."""

    def _block(self, block: Block) -> None:
        scalars = self.scalars
        for statement in block.statements:
            match statement:
                case Value(op="reserve" | "release"):
                    scalars.registers[statement] = self._move_top(statement)
                case Value() | Store() | Check():
                    scalars.emit(statement)
                case If():
                    self._if(statement)
                case Loop():
                    self.loop(statement)
                case Call():
                    self.call(statement)

    def loop(self, loop: Loop) -> None:
        self.iterations(loop, self._text(loop.start), self._text(loop.stop))

    def iterations(self, loop: Loop, start: str, stop: str) -> None:
        (self._sweep if loop.body.kind == "sweep" else self._loop)(loop, start, stop)

    def _move_top(self, value: Value) -> Register:
        out, size = self.out, self._text(value.operands[0])
        old = out.load("i64", self.top)
        new = out.let(f"{'add' if value.op == 'reserve' else 'sub'} i64 {old}, {size}")
        out.store("i64", new, self.top)
        if value.op == "reserve":
            self.fail_if(out.let(f"icmp sgt i64 {new}, {self._capacity}"), OVERFLOWED)
        return Register(old if value.op == "reserve" else new, value.dtype)

    def _text(self, value: Value) -> str:
        return self.scalars.get(value).text

    def _if(self, branch: If) -> None:
        out = self.out
        then, otherwise, after = out.label(), out.label(), out.label()
        out.do(f"br i1 {self._text(branch.condition)}, label %{then}, label %{otherwise}")
        for label, arm in ((then, branch.then), (otherwise, branch.otherwise)):
            out.do(f"{label}:")
            with self.scalars.scope():
                self._block(arm)
            out.do(f"br label %{after}")
        out.do(f"{after}:")

    @contextmanager
    def _while(self, cursor: str, test: str, bound: str) -> Iterator[tuple[str, str]]:
        """Repeat while the cursor compares so. Gives its value, and the label after the loop."""
        out = self.out
        head, body, after = out.label(), out.label(), out.label()
        out.do(f"br label %{head}\n{head}:")
        here = out.load("i64", cursor)
        more = out.let(f"icmp {test} i64 {here}, {bound}")
        out.do(f"br i1 {more}, label %{body}, label %{after}\n{body}:")
        with self.scalars.scope():
            yield here, after
        out.do(f"br label %{head}\n{after}:")

    def _loop(self, loop: Loop, start: str, stop: str) -> None:
        out, registers = self.out, self.scalars.registers
        cursor = out.variable("i64", stop if loop.descending else start)
        test = ("sgt", start) if loop.descending else ("slt", stop)
        with self._while(cursor, *test) as (here, after):
            following = out.let(f"add nsw i64 {here}, {-1 if loop.descending else 1}")
            registers[loop.index] = Register(following if loop.descending else here, loop.end.dtype)
            if loop.pauses:
                out.store("i64", here, self.word(Word.PROGRESS))
            self._block(loop.body)
            out.store("i64", following, cursor)
            self.count_work(len(loop.body.statements) + 1)
            self.poll()
            ends = [] if loop.leave is None else [self._text(loop.leave)]
            if loop.pauses:
                top, pause = out.load("i64", self.top), out.load("i64", self.word(Word.PAUSE))
                ends.append(out.let(f"icmp sgt i64 {top}, {pause}"))
            for condition in ends:
                onward = out.label()
                out.do(f"br i1 {condition}, label %{after}, label %{onward}\n{onward}:")
        registers[loop.end] = Register(out.load("i64", cursor), loop.end.dtype)

    def _sweep(self, loop: Loop, start: str, stop: str) -> None:
        """In vectors while a whole one is left, and then in narrower ones."""
        out = self.out
        cursor = out.variable("i64", start)
        self.count_work(out.let(f"mul i64 {stop}, {len(loop.body.statements) // 4 + 1}"))
        rest = [1]
        if loop.stop.op == "constant" and loop.stop.low < _LONG_SWEEP:
            rest = list(map(len, powers_of_two(loop.stop.low % self.width, self.width)))
        for width in [self.width] * (loop.stop.high >= self.width) + rest:
            sweep, last = Sweep(self, width, loop), out.let(f"sub i64 {stop}, {width}")
            with self._while(cursor, "sle", last) as (here, _):
                sweep.run(here)
                out.store("i64", out.let(f"add nsw i64 {here}, {width}"), cursor)
            sweep.finish(out.load("i64", cursor))


class ProcedureEmitter(Emitter):
    """Writes the `code` of a Procedure, and lists its `failures` and `calls`."""

    def __init__(self, procedure: Procedure, width: int) -> None:
        super().__init__(width, [])
        self.calls: list[Call] = []
        out = self.out
        out.do("br label %enter\nbody:")
        self._work, self._thread = out.slot("i64"), out.slot("ptr")
        self.read_header()
        self._block(procedure.body)
        out.do("br label %leave\nenter:")
        self._enter()
        out.do("br label %body\nleave:")
        self._leave()
        status = out.load("i32", self.status)
        self.code = out.function(status, "ptr %arena, ptr %header, ptr %host")

    def _enter(self) -> None:
        out = self.out
        out.store("i64", out.load("i64", self.word(Word.TOP)), self.top)
        out.store("i64", "0", self._work)
        out.store("i32", "0", self.status)
        for region, cell in self.cells.items():
            kind = type_of(region.cell, stored=True)
            first = out.load(kind, self._home(region)) if region.spans else "zeroinitializer"
            out.store(kind, first, cell)
        self._release_gil()

    def _leave(self) -> None:
        out = self.out
        out.store("i64", out.load("i64", self.top), self.word(Word.TOP))
        out.store("i64", out.load("i64", self._work), self.word(Word.WORK))
        for region, cell in self.cells.items():
            if region.spans:
                kind = type_of(region.cell, stored=True)
                out.store(kind, out.load(kind, cell), self._home(region))
        self._take_gil()

    def _release_gil(self) -> None:
        with self.out.when(self.out.let("icmp ne ptr %host, null")):
            state = self.out.let(f"call ptr {api('PyEval_SaveThread')}()")
            self.out.store("ptr", state, self._thread)

    def _take_gil(self) -> None:
        with self.out.when(self.out.let("icmp ne ptr %host, null")):
            state = self.out.load("ptr", self._thread)
            self.out.do(f"call void {api('PyEval_RestoreThread')}(ptr {state})")

    def _home(self, region: Region) -> str:
        return self.out.shifted("%arena", region.base + region.spans[0][0])

    def _ask_host(self, request: int) -> None:
        out = self.out
        self.fail_if(out.let("icmp eq ptr %host, null"), RAISED)
        out.store("i64", str(request), self.word(Word.REQUEST))
        self._take_gil()
        result = out.let(f"call ptr {api('PyObject_CallNoArgs')}(ptr %host)")
        out.do(f"call void {api('Py_DecRef')}(ptr {result})")
        self._release_gil()
        self.fail_if(out.let(f"icmp eq ptr {result}, null"), RAISED)

    def call(self, call: Call) -> None:
        self.calls.append(call)
        self._ask_host(len(self.calls) - 1)

    def count_work(self, amount: int | str) -> None:
        work = self.out.let(f"add i64 {self.out.load('i64', self._work)}, {amount}")
        self.out.store("i64", work, self._work)

    def poll(self) -> None:
        out, work = self.out, self.out.load("i64", self._work)
        with out.when(out.let(f"icmp sgt i64 {work}, {WORK_BETWEEN_POLLS}"), rarely=True):
            out.store("i64", "0", self._work)
            self._ask_host(-1)
