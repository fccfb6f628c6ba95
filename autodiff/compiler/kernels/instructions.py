"""The LLVM instructions of each scalar operation, on vectors of any width. No fast-math."""

import pkgutil
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir.steps import BOOL, DOUBLE, INDEX, neutral
from autodiff.compiler.kernels.numpy_api import strided_loop
from autodiff.compiler.kernels.writer import Writer, literal, type_of

# For floats, signed integers, and unsigned integers or booleans.
_PLAIN = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv",),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "lshr", "lshr"),
    "rest": ("", "srem", "urem"),
    "quotient": ("", "sdiv", "udiv"),
}
_BYTE = np.dtype(np.uint8)
with np.errstate(invalid="ignore"):
    SATURATES = bool(np.array(np.inf).astype(np.int64) > 0)
_INTRINSICS = {"absolute": "fabs", "fma": "fmuladd"} | {
    name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
}


class Register(NamedTuple):
    """An LLVM value, as text, with the dtype of its lanes."""

    text: str
    dtype: np.dtype


class Instructions:
    """Writes scalar operations as instructions on vectors of `width` lanes."""

    def __init__(self, out: Writer, width: int) -> None:
        self.out, self.width = out, width

    def type(self, dtype: np.dtype) -> str:
        return type_of(dtype, self.width)

    def typed(self, value: Register) -> str:
        return f"{self.type(value.dtype)} {value.text}"

    def constant(self, number: object, dtype: np.dtype) -> Register:
        return Register(literal(number, dtype, self.width), dtype)

    def apply(self, op: str, dtype: np.dtype, *operands: Register) -> Register:
        return Register(self._apply(op, dtype, *operands), dtype)

    def _apply(self, op: str, dtype: np.dtype, x: Register, *rest: Register) -> str:
        let, kind = self.out.let, x.dtype.kind
        if op in _PLAIN:
            return let(f"{_PLAIN[op][min('fiub'.index(kind), 2)]} {self.typed(x)}, {rest[0].text}")
        if op == "select":
            return let(f"select {', '.join(map(self.typed, (x, *rest)))}")
        if op == "cast":
            return self._cast(x, dtype)
        if op == "bits":
            return let(f"bitcast {self.typed(x)} to {self.type(dtype)}")
        if op == "negative":
            return let(
                f"fneg {self.typed(x)}"
                if kind == "f"
                else f"mul {self.typed(x)}, {self.constant(-1, dtype).text}"
            )
        if op in ("maximum", "minimum"):
            return self._extreme(op, x, rest[0])
        if op == "absolute" and kind != "f":
            below = self.apply("less", BOOL, x, self.constant(0, dtype))
            return self._apply("select", dtype, below, self.apply("negative", dtype, x), x)
        if op in _INTRINSICS:
            name = (
                f"llvm.{_INTRINSICS[op]}.{f'v{self.width}' * (self.width > 1)}f{8 * dtype.itemsize}"
            )
            return self.out.call(self.type(dtype), name, *map(self.typed, (x, *rest)))
        if op.startswith("rarely "):
            return self._rarely(op.removeprefix("rarely "), x, *rest)
        return self._from_libm(op, x, *rest)

    def _extreme(self, op: str, x: Register, y: Register) -> str:
        """NaN wins, as in NumPy."""
        wins = self.apply("less", BOOL, *((y, x) if op == "maximum" else (x, y)))
        best = self.apply("select", x.dtype, wins, x, y)
        if x.dtype.kind != "f":
            return best.text
        return self._apply("select", x.dtype, self.apply("not_equal", BOOL, x, x), x, best)

    def _cast(self, x: Register, dtype: np.dtype) -> str:
        source = x.dtype
        if dtype == BOOL:
            return self._apply("not_equal", BOOL, x, self.constant(0, source))
        if source == BOOL:
            return self._apply("select", dtype, x, self.constant(1, dtype), self.constant(0, dtype))
        if source.kind == "f" and dtype.kind != "f":
            return self._cast(self._truncated(x, dtype), dtype)
        if source.kind == "f":
            op = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
        elif dtype.kind == "f":
            op = "sitofp" if source.kind == "i" else "uitofp"
        elif dtype.itemsize < source.itemsize:
            op = "trunc"
        else:
            op = "sext" if source.kind == "i" else "zext"
        if self.type(source) == self.type(dtype):
            return x.text
        return self.out.let(f"{op} {self.typed(x)} to {self.type(dtype)}")

    def _truncated(self, x: Register, dtype: np.dtype) -> Register:
        """As 64 bits. Out of range, LLVM leaves the result undefined; we give what NumPy does.

        That is what the processor does for 32 or 64 bits: x86 gives the lowest signed integer,
        and AArch64 saturates.
        """

        def choose(condition: Register, number: int, otherwise: Register) -> Register:
            bits = self.constant(number - 2**64 * (number >= 2**63), INDEX)
            return self.apply("select", INDEX, condition, bits, otherwise)

        def at_least(bound: float) -> Register:
            return self.apply("less_equal", BOOL, self.constant(bound, x.dtype), x)

        signed = x
        if dtype == np.uint64:  # the upper half of its range has the bits of the negative integers
            lowered = self.apply("subtract", x.dtype, x, self.constant(2.0**64, x.dtype))
            signed = self.apply("select", x.dtype, at_least(2.0**63), lowered, x)
        whole = Register(self.out.let(f"fptosi {self.typed(signed)} to {self.type(INDEX)}"), INDEX)
        if SATURATES:
            limits = np.iinfo(f"{dtype.kind}{max(dtype.itemsize, 4)}")
            below = self.apply("less", BOOL, x, self.constant(float(limits.min), x.dtype))
            whole = choose(at_least(limits.max + 1.0), limits.max, choose(below, limits.min, whole))
            return choose(self.apply("not_equal", BOOL, x, x), 0, whole)
        lowest = -(2**63 if dtype.itemsize == 8 or dtype == np.uint32 else 2**31)
        size = self.apply("absolute", x.dtype, signed)
        fits = self.apply("less", BOOL, size, self.constant(-float(lowest), x.dtype))
        return self.apply("select", INDEX, fits, whole, self.constant(lowest, INDEX))

    def _from_libm(self, name: str, *operands: Register) -> str:
        columns = [self.lanes(self.apply("cast", DOUBLE, x)) for x in operands]
        results = [self._call(name, row) for row in zip(*columns)]
        return self._cast(self.vector(results, DOUBLE), operands[0].dtype)

    def _call(self, name: str, doubles: Sequence[str]) -> str:
        """A function of the C library; or, by its dotted name, a ufunc."""
        out = self.out
        if "." not in name:
            return out.call("double", name, *[f"double {x}" for x in doubles])
        loop = strided_loop(pkgutil.resolve_name(name), *[DOUBLE] * len(doubles))
        slots = [out.variable("double", x) for x in (*doubles, "0.0")]
        out.fail_unless("false") if loop is None else loop.call(out, slots, [1], [0] * len(slots))
        return out.load("double", slots[-1])

    def _rarely(self, name: str, usual: Register, needed: Register, *operands: Register) -> str:
        """`usual`, but the C library's result in the lanes where it is `needed`."""
        out, dtype, kind = self.out, usual.dtype, self.type(usual.dtype)
        result = out.variable(kind, usual.text)
        with out.when(self.any(needed), rarely=True):
            slots = [out.variable(kind, x.text) for x in (*operands, usual)]
            one = Instructions(out, 1)
            with out.loop(self.width) as lane:
                *sources, target = (out.stepped(slot, lane, dtype.itemsize) for slot in slots)
                entries = [Register(out.load(type_of(dtype), x), dtype) for x in sources]
                out.store(type_of(dtype), one._from_libm(name, *entries), target)
            exact = Register(out.load(kind, slots[-1]), dtype)
            out.store(kind, self._apply("select", dtype, needed, exact, usual), result)
        return out.load(kind, result)

    def load(self, dtype: np.dtype, pointer: str) -> Register:
        text = self.out.load(type_of(dtype, self.width, stored=True), pointer)
        stored = Register(text, _BYTE if dtype == BOOL else dtype)
        return self.apply("cast", BOOL, stored) if dtype == BOOL else stored

    def store(self, op: str, x: Register, pointer: str) -> None:
        """`op` is "store", or one that combines, such as "add into"."""
        if op != "store":
            x = self.apply(op.split()[0], x.dtype, x, self.load(x.dtype, pointer))
        if x.dtype == BOOL:
            x = self.apply("cast", _BYTE, x)
        self.out.store(self.type(x.dtype), x.text, pointer)

    def check(self, flags: Register, failed: str) -> None:
        """Set the variable `failed` unless all `flags` are true."""
        out, bad = self.out, self.any(self.apply("xor", BOOL, flags, self.constant(True, BOOL)))
        out.store("i1", out.let(f"or i1 {out.load('i1', failed)}, {bad}"), failed)

    def any(self, flags: Register) -> str:
        if self.width == 1:
            return flags.text
        return self.out.call("i1", f"llvm.vector.reduce.or.v{self.width}i1", self.typed(flags))

    def lanes(self, x: Register) -> list[str]:
        if self.width == 1:
            return [x.text]
        return [self.out.let(f"extractelement {self.typed(x)}, i32 {i}") for i in range(self.width)]

    def vector(self, lanes: Sequence[str], dtype: np.dtype) -> Register:
        if self.width == 1:
            return Register(lanes[0], dtype)
        text = "poison"
        for i, lane in enumerate(lanes):
            text = self.out.let(
                f"insertelement {self.type(dtype)} {text}, {type_of(dtype)} {lane}, i32 {i}"
            )
        return Register(text, dtype)

    def zipped(self, x: Register, y: Register, lanes: Sequence[int]) -> Register:
        """The chosen lanes of `x` followed by `y`."""
        return Register(self.out.shuffle(self.type(x.dtype), x.text, y.text, lanes), x.dtype)

    def joined(self, parts: Sequence[Register]) -> Register:
        """One vector of all the parts, whose number is a power of two."""
        if len(parts) == 1:
            return parts[0]
        if self.width == 1:
            return Instructions(self.out, len(parts)).vector(
                [x.text for x in parts], parts[0].dtype
            )
        pairs = [self.zipped(*pair, range(2 * self.width)) for pair in zip(parts[::2], parts[1::2])]
        return Instructions(self.out, 2 * self.width).joined(pairs)

    def exchanged(self, x: Register, y: Register, bit: int) -> tuple[Register, Register]:
        """The lanes of both whose number lacks `bit`, and those whose number has it."""
        low = [i - bit + self.width if i & bit else i for i in range(self.width)]
        return self.zipped(x, y, low), self.zipped(x, y, [i + bit for i in low])

    def transposed(self, rows: Sequence[Register]) -> list[Register]:
        """Each of the squares that the vectors make side by side, transposed."""
        rows = list(rows)
        for bit in (1 << n for n in range(len(rows).bit_length() - 1)):
            for i in (i for i in range(len(rows)) if not i & bit):
                rows[i], rows[i + bit] = self.exchanged(rows[i], rows[i + bit], bit)
        return rows

    def across(self, op: str, lines: Sequence[Sequence[tuple[int, Register]]]) -> Register:
        """One lane for each line: all lanes of its vectors, which come with their widths, combined.

        The order is fixed. Each step halves the lanes of two lines at once.
        """
        totals = [self._folded(op, vectors) for vectors in lines]
        for bit in (1 << n for n in range(self.width.bit_length() - 1)):
            pairs = (self.exchanged(x, y, bit) for x, y in zip(totals[::2], totals[1::2]))
            totals = [self.apply(op, low.dtype, low, high) for low, high in pairs]
        return totals[0]

    def _folded(self, op: str, vectors: Sequence[tuple[int, Register]]) -> Register:
        """The vectors combined into one of this width."""
        by_width: dict[int, list[Register]] = defaultdict(list)
        for width, x in vectors:
            for lanes in powers_of_two(width, 1 << width.bit_length()):
                by_width[len(lanes)].append(Instructions(self.out, width).part(x, lanes))
        for width in [width for width in by_width if width < self.width]:
            for x in by_width.pop(width):
                ignored = literal(-0.0 if op == "add" else neutral(op, x.dtype), x.dtype)
                padded = Instructions(self.out, width).lanes(x) + [ignored] * (self.width - width)
                by_width[self.width].append(self.vector(padded, x.dtype))
        while True:
            width = max(by_width)
            ops, (total, *rest) = Instructions(self.out, width), by_width.pop(width)
            for x in rest:
                total = ops.apply(op, x.dtype, total, x)
            if width == self.width:
                return total
            by_width[width // 2] += [ops.part(total, h) for h in powers_of_two(width, width // 2)]

    def part(self, x: Register, lanes: Sequence[int]) -> Register:
        """The chosen lanes of `x`: a vector, or one scalar."""
        if list(lanes) == list(range(self.width)):
            return x
        if len(lanes) == 1:
            return Register(
                self.out.let(f"extractelement {self.typed(x)}, i32 {lanes[0]}"), x.dtype
            )
        return Register(self.out.shuffle(self.type(x.dtype), x.text, "poison", lanes), x.dtype)


def powers_of_two(length: int, most: int) -> list[range]:
    """`range(length)` in parts whose lengths are powers of two, from `most` down."""
    parts, start = [], 0
    while start < length:
        while start + most > length:
            most //= 2
        parts.append(range(start, start + most))
        start += most
    return parts
