"""The LLVM instructions of straight-line statements: on scalars, or on the lanes of a sweep."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.steps import BOOL, INDEX, Constant, neutral
from autodiff.compiler.kernels.functions import OUR_OWN
from autodiff.compiler.kernels.instructions import Instructions, Register
from autodiff.compiler.kernels.writer import type_of
from autodiff.compiler.loops.ir import Address, Check, Loop, Statement, Store, Value
from autodiff.compiler.loops.numbers import library_ufunc
from autodiff.compiler.lowering.elementwise import FORMULAS

if TYPE_CHECKING:
    from autodiff.compiler.loops.native.emit import Emitter

_SAME = ("assume", "stop_gradient")
_COMBINE = {"logical_or": "or"}


class Lanes:
    """Emits Values, Stores and Checks. It is also the builder of their formulas' Expressions."""

    def __init__(self, emitter: Emitter, width: int) -> None:
        self.emitter, self.out, self.width = emitter, emitter.out, width
        self.instructions = Instructions(self.out, width)
        self.registers: dict[Value, Register] = {}
        self._shared: dict[Any, Register] = {}  # sin and cos share most of their work

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A block whose instructions are not available after it."""
        shared = dict(self._shared)
        yield
        self._shared = shared

    def get(self, value: Value) -> Register:
        if value.op == "constant":
            return self.instructions.constant(value.detail, value.dtype)
        return self.registers[value]

    def constant(self, value: Any, dtype: np.dtype) -> Constant:
        return Constant.of(value, dtype)

    def operation(self, name: str, dtype: np.dtype, *operands: Any) -> Any:
        if name in OUR_OWN:
            return OUR_OWN[name](*[Expression(self, x, x.dtype) for x in operands]).value
        registers = tuple(map(self._register, operands))
        key = name, dtype, registers
        if key not in self._shared:
            self._shared[key] = self.instructions.apply(name, dtype, *registers)
        return self._shared[key]

    def _register(self, x: Any) -> Register:
        return self.instructions.constant(x.value, x.dtype) if type(x) is Constant else x  # type: ignore[no-any-return]

    def emit(self, statement: Statement) -> None:
        if type(statement) is Check:
            fails = self.instructions.apply("xor", BOOL, *map(self._register, self._not(statement)))
            self.emitter.fail_if(self.instructions.any(fails), statement.failure)
        elif type(statement) is Store:
            self.store(statement.address, self.get(statement.value), statement.combine)
        elif type(statement) is Value and statement.op == "load":
            self.registers[statement] = self.load(statement.detail, statement.dtype)
        elif type(statement) is Value:
            self.registers[statement] = self._register(self._compute(statement).value)

    def _not(self, check: Check) -> tuple[Any, ...]:
        return self.get(check.condition), self.constant(True, BOOL)

    def _compute(self, value: Value) -> Expression:
        op = value.op
        xs = [
            Expression(self, Constant.of(x.detail, x.dtype), x.dtype)
            if x.op == "constant"
            else Expression(self, self.get(x), x.dtype)
            for x in value.operands
        ]
        if op in _SAME:
            return xs[0]
        if op == "linear":
            terms = [x if factor == 1 else x * factor for x, factor in zip(xs, value.detail[0])]
            total = sum(terms[1:], terms[0])
            return total + value.detail[1] if value.detail[1] else total
        if op == "where":
            return xs[0].choose(*xs[1:])
        if op == "astype":
            return xs[0].to(value.dtype)
        if op == "fmod":
            return xs[0].apply(op, xs[1])
        if op in ("quotient", "rest"):
            return self._divide(op, *xs)
        if op not in FORMULAS:
            return xs[0].apply(str(library_ufunc(op)), *xs[1:])
        return FORMULAS[op][0](*xs)  # type: ignore[no-any-return]

    def _divide(self, op: str, x: Expression, y: Expression) -> Expression:
        """Rounded towards zero. The processor would trap at a divisor of 0, and may at -1."""
        odd = y.equals(0) | y.equals(-1)
        a, b = self._register(x.value), self._register(odd.choose(1, y).value)
        text = f"{'sdiv' if op == 'quotient' else 'srem'} {self.instructions.typed(a)}, {b.text}"
        result = Expression(self, Register(self.out.let(text), x.dtype), x.dtype)
        return odd.choose(x * y, result) if op == "quotient" else result

    def load(self, address: Address, dtype: np.dtype) -> Register:
        return self.read(self._pointer(address), dtype)

    def store(self, address: Address, value: Register, combine: str | None) -> None:
        self.write(self._pointer(address), value, combine)

    def _pointer(self, address: Address) -> str:
        offset = None if address.offset is None else self.get(address.offset).text
        return self.emitter.pointer(address, offset)

    def read(self, pointer: str, dtype: np.dtype) -> Register:
        return self.instructions.load(dtype, pointer)

    def write(self, pointer: str, value: Register, combine: str | None = None) -> None:
        op = f"{_COMBINE.get(combine, combine)} into" if combine else "store"
        self.instructions.store(op, value, pointer)


class Sweep(Lanes):
    """One step of a sweep, over `width` entries. A store to one place becomes a reduction.

    The backward pass of a stencil adds to neighbouring entries, and a load that straddles the last
    store stalls. So such terms are moved across lanes into one vector, which is added once.
    """

    def __init__(self, emitter: Emitter, width: int, loop: Loop) -> None:
        super().__init__(emitter, width)
        self.loop, self.scalars = loop, emitter.scalars
        self.first = ""  # the index in the first lane
        self.totals: dict[Store, str] = {}
        for store in loop.body.statements:
            if type(store) is Store and store.combine and self._stride(store.address) == 0:
                dtype = store.value.dtype
                start = 0 if dtype == BOOL else neutral(store.combine, dtype)
                self.totals[store] = self.out.slot(type_of(dtype, width, stored=True))
                self.write(self.totals[store], self.instructions.constant(start, dtype))

        self.neighbours = self._neighbours() if width > 1 else {}
        self.earlier: dict[Store, str] = {}  # the vector of the last step, some of which is due
        for store, (_, distance) in self.neighbours.items():
            if distance:
                dtype = store.value.dtype
                self.earlier[store] = self.out.variable(type_of(dtype, width), "zeroinitializer")

    def _neighbours(self) -> dict[Store, tuple[Address, int]]:
        """For each term that is added to contiguous memory: where with others, and how far off."""
        found: dict[Store, tuple[Address, int]] = {}
        starts: dict[Any, Address] = {}
        stores = [x for x in self.loop.body.statements if type(x) is Store and x.combine == "add"]
        for store in sorted(stores, key=lambda store: store.address.shift):
            address, size = store.address, store.value.dtype.itemsize
            if self._stride(address) == size:
                start = starts.setdefault((address[:2], size), address)
                distance, rest = divmod(address.shift - start.shift, size)
                if distance >= self.width or rest:
                    starts[address[:2], size], start, distance = address, address, 0
                found[store] = start, distance
        spread = {start for start, distance in found.values() if distance}
        return {store: place for store, place in found.items() if place[0] in spread}

    def _moved(self, store: Store, distance: int) -> Register:
        """The terms of `store` for the entries that lie `distance` before its own."""
        value = self.get(store.value)
        if not distance:
            return value
        kind = self.instructions.type(value.dtype)
        earlier = Register(self.out.load(kind, self.earlier[store]), value.dtype)
        self.out.store(kind, value.text, self.earlier[store])
        lanes = range(self.width - distance, 2 * self.width - distance)
        return self.instructions.zipped(earlier, value, lanes)

    def run(self, first: str) -> None:
        self.first, index = first, Register(self.out.splat(first, INDEX, self.width), INDEX)
        if self.width > 1:
            lanes = Register(f"<{', '.join(f'i64 {i}' for i in range(self.width))}>", INDEX)
            index = self.instructions.apply("add", INDEX, index, lanes)
        self.registers[self.loop.index] = index
        sums: dict[Address, Register] = {}
        for statement in self.loop.body.statements:
            if type(statement) is Store and statement in self.totals:
                self.write(self.totals[statement], self.get(statement.value), statement.combine)
            elif type(statement) is Store and statement in self.neighbours:
                start, distance = self.neighbours[statement]
                term = self._moved(statement, distance)
                if start in sums:
                    term = self.instructions.apply("add", term.dtype, sums[start], term)
                sums[start] = term
            else:
                self.emit(statement)
        for start, total in sums.items():
            self.store(start, total, "add")

    def finish(self, end: str) -> None:
        """After the last step, which has got as far as the index `end`."""
        for store, pointer in self.earlier.items():
            (start, distance), dtype = self.neighbours[store], store.value.dtype
            due = self.instructions.lanes(self.read(pointer, dtype))[self.width - distance :]
            for i, lane in enumerate(due):
                place = self.out.shifted(self._start(start, end), i * dtype.itemsize)
                self.scalars.write(place, Register(lane, dtype), "add")
        for store, pointer in self.totals.items():
            name = _COMBINE.get(store.combine or "", store.combine or "")
            vector = self.width, self.read(pointer, store.value.dtype)
            total = self.scalars.instructions.across(name, [[vector]])
            self.scalars.write(self._start(store.address, "0"), total, store.combine)

    def get(self, value: Value) -> Register:
        if value.op != "constant" and value not in self.registers:
            text = self.out.splat(self.scalars.get(value).text, value.dtype, self.width)
            self.registers[value] = Register(text, value.dtype)
        return super().get(value)

    def _terms(self, address: Address) -> list[tuple[Value, int]]:
        offset = address.offset
        if offset is None or offset.op != "linear" or offset.block is not self.loop.body:
            return [] if offset is None else [(offset, 1)]
        return list(zip(offset.operands, offset.detail[0]))

    def _stride(self, address: Address) -> int | None:
        """The distance from one lane's address to the next, if that is fixed."""
        inner = [(x, factor) for x, factor in self._terms(address) if x.block is self.loop.body]
        if any(x is not self.loop.index for x, _ in inner):
            return None
        return sum(factor for _, factor in inner)

    def _start(self, address: Address, index: str) -> str:
        out, offset = self.out, "0"
        for x, factor in self._terms(address):
            text = index if x is self.loop.index else self.scalars.get(x).text
            offset = out.let(f"add i64 {offset}, {out.let(f'mul i64 {text}, {factor}')}")
        return self.emitter.pointer(address, offset)

    def _pointers(self, address: Address) -> list[str]:
        """One for each lane."""
        stride = self._stride(address)
        if stride is not None:
            start = self._start(address, self.first)
            return [self.out.shifted(start, stride * lane) for lane in range(self.width)]
        assert address.offset is not None
        offsets = self.instructions.lanes(self.get(address.offset))
        return [self.emitter.pointer(address, offset) for offset in offsets]

    def _reversed(self, x: Register) -> Register:
        if self.width == 1:
            return x
        kind, lanes = self.instructions.type(x.dtype), range(self.width - 1, -1, -1)
        return Register(self.out.shuffle(kind, x.text, "poison", lanes), x.dtype)

    def load(self, address: Address, dtype: np.dtype) -> Register:
        stride, pointers = self._stride(address), self._pointers(address)
        if stride == dtype.itemsize:
            return self.read(pointers[0], dtype)
        if stride == -dtype.itemsize:
            return self._reversed(self.read(pointers[-1], dtype))
        if stride == 0:
            text = self.scalars.read(pointers[0], dtype).text
            return Register(self.out.splat(text, dtype, self.width), dtype)
        return self.instructions.vector([self.scalars.read(p, dtype).text for p in pointers], dtype)

    def store(self, address: Address, value: Register, combine: str | None) -> None:
        stride, pointers = self._stride(address), self._pointers(address)
        if stride == value.dtype.itemsize:
            self.write(pointers[0], value, combine)
        elif stride == -value.dtype.itemsize:
            self.write(pointers[-1], self._reversed(value), combine)
        else:
            for pointer, lane in zip(pointers, self.instructions.lanes(value)):
                self.scalars.write(pointer, Register(lane, value.dtype), combine)
