"""Writing one LLVM function as text.

Every kernel is `i32 (ptr operands, i64 chunk)`: it finds its pointers in a row of the table, does
one chunk of its work, and returns nonzero to fail the call.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import Ref

ENTRY = "@entry"
_WIDE = '"prefer-vector-width"="512" "min-legal-vector-width"="512"'
_CALL = re.compile(r"call (<[^>]+>|\w+) (@[\w.]+)\(([^\n]*)\) ;declare")
_ARGUMENT_TYPE = re.compile(r"(?:^|, )(<[^>]+>|\w+) ")


def type_of(dtype: np.dtype, width: int = 1, stored: bool = False) -> str:
    """A boolean is one bit in a register and one byte in memory."""
    if dtype.kind == "f":
        name = "double" if dtype.itemsize == 8 else "float"
    else:
        name = "i1" if dtype.kind == "b" and not stored else f"i{8 * dtype.itemsize}"
    return name if width == 1 else f"<{width} x {name}>"


def literal(value: Any, dtype: np.dtype, width: int = 1) -> str:
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    else:
        text = str(int(value)) if dtype.kind != "b" else "true" if value else "false"
    return text if width == 1 else f"splat ({type_of(dtype)} {text})"


def declarations_for(text: str) -> str:
    found = {name: (result, arguments) for result, name, arguments in _CALL.findall(text)}
    return "".join(
        f"\ndeclare {result} {name}({', '.join(_ARGUMENT_TYPE.findall(arguments))})"
        for name, (result, arguments) in found.items()
    )


class Writer:
    """The text of one LLVM function, with helpers for variables, pointers, loops and branches."""

    def __init__(self) -> None:
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def function(
        self, status: str = "0", parameters: str = "ptr %operands, i64 %chunk", kind: str = "i32"
    ) -> str:
        body = "\n".join([*self._variables, *self._lines, f"ret {kind} {status}"])
        return f"define {kind} {ENTRY}({parameters}) nounwind {_WIDE} {{\nstart:\n{body}\n}}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        self._count += 1
        self._lines.append(f"%v{self._count} = {instruction}")
        return f"%v{self._count}"

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def call(self, result: str, name: str, *arguments: str) -> str:
        """Call an intrinsic or a function of the C library. Each argument comes with its type."""
        return self.let(f"call {result} @{name}({', '.join(arguments)}) ;declare")

    def slot(self, kind: str) -> str:
        """A variable that has no value yet."""
        self._count += 1
        self._variables.append(f"%v{self._count} = alloca {kind}")
        return f"%v{self._count}"

    def variable(self, kind: str, initial: str) -> str:
        name = self.slot(kind)
        self.store(kind, initial, name)
        return name

    def scratch(self, size: int) -> str:
        """Aligned memory on the stack. All requests for one size get the same."""
        line = f"%scratch{size} = alloca [{size} x i8], align 64"
        self._variables += [line] * (line not in self._variables)
        return f"%scratch{size}"

    def prefetch(self, pointer: str) -> None:
        """Any address will do, even one that is not mapped."""
        self.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1) ;declare")

    def minimum(self, first: int | str, second: int | str) -> str:
        return self.call("i64", "llvm.smin.i64", f"i64 {first}", f"i64 {second}")

    def load(self, kind: str, pointer: str) -> str:
        return self.let(f"load {kind}, ptr {pointer}, align 1")

    def store(self, kind: str, value: str, pointer: str) -> None:
        self.do(f"store {kind} {value}, ptr {pointer}, align 1")

    def shifted(self, pointer: str, offset: int | str) -> str:
        return self.let(f"getelementptr i8, ptr {pointer}, i64 {offset}") if offset else pointer

    def stepped(self, pointer: str, index: int | str, stride: int) -> str:
        if type(index) is int:
            return self.shifted(pointer, index * stride)
        return self.shifted(pointer, stride and self.let(f"mul i64 {index}, {stride}"))

    def operand(self, position: int) -> str:
        return self.load("ptr", self.shifted("%operands", 8 * position))

    def splat(self, value: str, dtype: np.dtype, width: int) -> str:
        if width == 1:
            return value
        kind = type_of(dtype, width)
        one = self.let(f"insertelement {kind} poison, {type_of(dtype)} {value}, i32 0")
        return self.let(
            f"shufflevector {kind} {one}, {kind} poison, <{width} x i32> zeroinitializer"
        )

    def shuffle(self, kind: str, first: str, second: str, lanes: Sequence[int]) -> str:
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.let(
            f"shufflevector {kind} {first}, {kind} {second}, <{len(lanes)} x i32> <{mask}>"
        )

    @contextmanager
    def loop(self, stop: int | str, start: int | str = 0, step: int = 1) -> Iterator[str]:
        """A loop that runs at least once."""
        if type(stop) is int and type(start) is int and stop - start <= step:
            yield str(start)
            return
        counter, top, after = self.variable("i64", str(start)), self.label(), self.label()
        self.do(f"br label %{top}\n{top}:")
        index = self.load("i64", counter)
        yield index
        following = self.let(f"add nuw nsw i64 {index}, {step}")
        self.store("i64", following, counter)
        more = self.let(f"icmp slt i64 {following}, {stop}")
        self.do(f"br i1 {more}, label %{top}, label %{after}\n{after}:")

    @contextmanager
    def when(self, condition: str, rarely: bool = False) -> Iterator[None]:
        inside, after = self.label(), self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' * rarely
        self.do(f"br i1 {condition}, label %{inside}, label %{after}{weights}\n{inside}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    def fail_unless(self, condition: str) -> None:
        with self.when(self.let(f"xor i1 {condition}, true"), rarely=True):
            self.do(f"ret i32 1\n{self.label()}:")

    def share(self, length: int, chunks: int, multiple: int = 1) -> tuple[int | str, int | str]:
        """This chunk's part of `range(length)`, whose bounds are multiples of `multiple`."""
        if chunks == 1:
            return 0, length
        bounds = []
        for chunk in ("%chunk", self.let("add i64 %chunk, 1")):
            scaled = self.let(f"mul i64 {chunk}, {length // multiple}")
            bounds.append(
                self.let(f"mul i64 {self.let(f'udiv i64 {scaled}, {chunks}')}, {multiple}")
            )
        return bounds[0], bounds[1]

    @staticmethod
    def shares(length: int, chunks: int, multiple: int = 1) -> np.ndarray:
        """The first and last index of each chunk's `share`. The last chunk takes the rest too."""
        starts = np.arange(chunks) * (length // multiple) // chunks * multiple
        return np.stack([starts, [*starts[1:] - 1, length - 1]], axis=1)

    def in_last_chunk(self, chunks: int) -> AbstractContextManager[None]:
        return (
            self.when(self.let(f"icmp eq i64 %chunk, {chunks - 1}"))
            if chunks > 1
            else nullcontext()
        )

    def blocks(self, length: int, size: int, chunks: int = 1) -> Iterator[tuple[int | str, int]]:
        """A loop over whole blocks, and then the shorter last one: each one's start and size.

        Only this chunk's share of them. There must be no more chunks than whole blocks.
        """
        whole = length - length % size
        if whole:
            start, stop = self.share(whole, chunks, size)
            with self.loop(stop, start, size) as first:
                yield first, size
        if whole < length:
            with self.in_last_chunk(chunks):
                yield whole, length - whole

    @contextmanager
    def each(
        self, shape: Sequence[int], refs: Sequence[Ref], chunks: int = 1
    ) -> Iterator[list[str]]:
        """Loop over the leading axes of the operands, giving a pointer into each."""
        pointers = [self.operand(position) for position in range(len(refs))]
        with ExitStack() as loops:
            for axis, length in enumerate(shape):
                start, stop = self.share(length, chunks if axis == 0 else 1)
                index = loops.enter_context(self.loop(stop, start))
                pointers = [self.stepped(p, index, r.strides[axis]) for p, r in zip(pointers, refs)]
            yield pointers
