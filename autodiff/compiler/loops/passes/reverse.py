"""Reverse mode: a forward Procedure that fills a stack, and a backward one that empties it.

The backward pass gets each value that a rule reads in the cheapest of three ways. It computes the
value again. Or the forward pass pushes it, at the end of its block. Or it loads the value again,
where loads outnumber stores: then each store to that region pushes the bytes that it overwrites,
and the backward pass puts them back. So the stack grows with what is written, not with the state.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import add, or_
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import BOOL, INDEX
from autodiff.compiler.loops.builder import Builder
from autodiff.compiler.loops.ir import (
    STACK,
    Address,
    Block,
    Call,
    If,
    Loop,
    Procedure,
    Region,
    Store,
    Value,
    walk,
)
from autodiff.compiler.loops.numbers import Number, convert, number
from autodiff.compiler.loops.passes.analysis import active, formulas_of, prune, read_regions
from autodiff.compiler.loops.passes.copying import Copier, rebuilt
from autodiff.compiler.loops.passes.tangent import EXTREMES, positions, slope_times
from autodiff.tape.extend import linearize
from gradients.registry import default_registry

_CHEAP = frozenset(
    """add subtract multiply negative absolute square astype where less less_equal equal not_equal
    logical_and logical_or logical_not maximum minimum linear assume stop_gradient""".split()  # noqa: SIM905
)

Term = tuple[Number, Any]
"""A part of a cotangent, and whether it counts. If it does not, it is a strong zero."""


def reverse(source: Procedure, sources: Collection[Region]) -> tuple[Procedure, Procedure]:
    """The two passes. The cotangent of each region lies `source.size` bytes after it."""
    logged: set[Region] = set()
    while True:
        forward = _Logging(source, logged)
        backward = _Backward(
            forward, Procedure(forward.run(), source.size, source.results), sources
        )
        procedure = backward.run()
        reloaded = read_regions(procedure.body) & forward.written
        if reloaded <= logged:
            backward.lay_out_frames(procedure)
            return Procedure(forward.out.root, source.size, source.results), procedure
        logged |= reloaded


class _Logging(Copier):
    """Keeps what each store to a `logged` region overwrites."""

    def __init__(self, source: Procedure, logged: Collection[Region]) -> None:
        super().__init__(source)
        self.logged = logged
        self.overwritten: dict[Store, Value] = {}
        self._sweep: Loop | None = None

    def visit_Loop(self, source: Loop) -> None:
        self._sweep = source
        super().visit_Loop(source)

    def visit_Store(self, store: Store) -> None:
        out, dtype = self.out, store.value.dtype
        if store.address.region not in self.logged:
            return super().visit_Store(store)
        old = out.load(self.address(store.address), dtype)
        if out.block.kind == "sweep":
            assert self._sweep is not None and out.block.parent is not None
            count, index = self.get(self._sweep.stop), self.get(self._sweep.index)
            with out.inside(out.block.parent):
                size = out.value(out.integer("maximum", count, 0) * dtype.itemsize)
                room = out.pinned("reserve", INDEX, size)
            out.store(out.address(STACK, room + index * dtype.itemsize), old)
            old = room
        super().visit_Store(store)
        self.overwritten[out.block.statements[-1]] = old  # type: ignore[index]


class _Backward:
    """Builds the backward pass. Each forward block has a *mirror* in it."""

    def __init__(self, log: _Logging, forward: Procedure, sources: Collection[Region]) -> None:
        self.forward, self.overwritten, self.stored = forward, log.overwritten, log.written
        self.active = active(forward, sources)
        self.shadows = {x: x.shifted(forward.size) for x in self.active if type(x) is Region}
        self.results = {
            self.shadows[x] for x in self.shadows if x in sources or (x.spans and x.cell)
        }
        self.written = {*self.stored, *self.shadows.values()}
        self.out = Builder(self.written)
        self.mirrors: dict[Block, Block] = {}
        self.frames: dict[Value, Block] = {}  # where a mirror finds what its block has pushed
        self.recalled: dict[Block, dict[Value, Value]] = {}
        self.terms: dict[Value, list[Term]] = defaultdict(list)
        self.totals: dict[Value, list[Address]] = {}  # of the terms that inner blocks add
        self.current = forward.body

    def run(self) -> Procedure:
        with self._mirroring(self.forward.body):
            self._block(self.forward.body)
        return prune(Procedure(self.out.root, 2 * self.forward.size, self.results))

    @contextmanager
    def _mirroring(self, block: Block) -> Iterator[None]:
        self.mirrors[block], self.recalled[block] = self.out.block, {}
        self.frames[self.out.pinned("frame", INDEX)] = block
        outer, self.current = self.current, block
        yield
        self.current = outer

    def lay_out_frames(self, backward: Procedure) -> None:
        """Have each forward block push the values that its mirror turned out to need."""
        saved = defaultdict(list)
        for value in walk(backward.body):
            if type(value) is Value and value.op == "saved":
                saved[value.operands[0]].append(value)
        for frame, values in saved.items():
            out, shift = self.forward.body.builder, 0
            size = sum(value.dtype.itemsize for value in values)
            frame.op, frame.operands = "release", (self.out.value(size),)
            with out.inside(self.frames[frame]):
                room = out.pinned("reserve", INDEX, out.value(size))
                for value in values:
                    out.store(Address(STACK, room, shift), value.detail)
                    value.op, value.detail = "load", Address(STACK, frame, shift)
                    shift += value.dtype.itemsize

    # Forward values.

    def recall(self, value: Value) -> Value:
        out = self.out
        if value.op == "constant":
            return out.constant(value.detail, value.dtype)
        known, mirror = self.recalled[value.block], self.mirrors[value.block]
        if value not in known:
            with out.inside(mirror):
                if value.block.kind != "sweep" and not self._is_free(value):
                    frame = mirror.statements[0]
                    known[value] = out.pinned("saved", value.dtype, frame, detail=value)  # type: ignore[arg-type]
                    known[value].low, known[value].high = value.low, value.high
                elif value.op == "load":
                    known[value] = out.load(self._address(value.detail), value.dtype)
                else:
                    known[value] = rebuilt(out, value, list(map(self.recall, value.operands)))
        return known[value]

    def _is_free(self, value: Value, budget: int = 4) -> bool:
        """Whether it can be computed again quickly, with nothing more pushed in its iteration."""
        loop = _loop_around(value.block)
        if value.op == "load":
            region = value.detail.region
            if region in self.stored and (region.cell or loop is None or region in loop.writes):
                return False
        elif value.op not in _CHEAP or not budget:
            return False
        return all(
            x.op in ("constant", "index")
            or _loop_around(x.block) is not loop
            or x in self.recalled[x.block]
            or self._is_free(x, budget - (x.dtype != INDEX))
            for x in value.operands
        )

    def _address(self, address: Address, region: Region | None = None) -> Address:
        offset = 0 if address.offset is None else self.recall(address.offset)
        return self.out.address(region or address.region, offset + address.shift)

    # Cotangents.

    def _add(self, value: Value, term: Number, counts: Any = True) -> None:
        out = self.out
        term = convert(out, term, value.dtype.type)
        if value.block is self.current:
            self.terms[value].append((term, counts))
            return
        if value not in self.totals:
            self.totals[value] = [out.cell(value.dtype), out.cell(BOOL)]
            self.written.update(address.region for address in self.totals[value])
        total, reached = self.totals[value]
        out.store(total, term.value, "add")
        out.store(reached, convert(out, counts, np.bool_).value, "logical_or")

    def _take(self, value: Value) -> Term | None:
        out, terms = self.out, self.terms.pop(value, [])
        if value in self.totals:
            cells = list(zip(self.totals.pop(value), (value.dtype, BOOL)))
            total, reached = (number(out.load(*cell)) for cell in cells)
            terms.append((total, reached))
            for address, dtype in cells:
                out.store(address, out.constant(0, dtype))
        if not terms:
            return None
        parts, counts = zip(*terms)
        return reduce(add, parts), any(x is True for x in counts) or reduce(or_, counts)

    # Statements.

    def _block(self, block: Block) -> None:
        for statement in reversed(block.statements):
            visit = getattr(self, f"_reverse_{type(statement).__name__}", None)
            if visit is not None:
                visit(statement)

    def _reverse_Value(self, value: Value) -> None:
        out, term = self.out, self._take(value)
        if term is None:
            return
        weight, counts = term
        if value.op == "load":
            shadow = self._address(value.detail, self.shadows[value.detail.region])
            return out.store(shadow, weight.value, "add")
        for rule in formulas_of(value):
            operand = value.operands[rule[0]]
            if operand in self.active:
                result = self._slope_times(value, rule, weight)
                if counts is not True and default_registry.rules[value.op].elementwise:
                    result = np.where(counts, result, 0)  # its slope may not be finite
                chosen = self._chosen(value, rule[0])
                self._add(operand, result, counts if chosen is None else chosen & counts)

    def _slope_times(self, value: Value, rule: Any, weight: Number) -> Number:
        if value.op in ("sin", "cos") and value.block.kind != "sweep":
            key = "cos" if value.op == "sin" else "sin", value.dtype, value.operands, None
            other = value.block.known.get(key)
            if other is not None:  # pushing it costs less than computing it again
                slope = number(self.recall(other))
                return weight * (slope if value.op == "sin" else -slope)
        return slope_times(self.out, value, rule, weight, self.recall)

    def _chosen(self, value: Value, position: int) -> Number | None:
        """For a selection: whether it took that operand."""
        if value.op == "where":
            condition = number(self.recall(value.operands[0]))
            return condition if position == 1 else ~condition
        if value.op in EXTREMES:
            x, y = (number(self.recall(value.operands[i])) for i in (position, 1 - position))
            return ~(x < y if "max" in value.op else y < x)
        return None

    def _reverse_Store(self, store: Store) -> None:
        out, (region, *_), dtype = self.out, store.address, store.value.dtype
        if region in self.shadows and dtype.kind == "f" and store.combine in (None, "add"):
            shadow = self._address(store.address, self.shadows[region])
            if store.value in self.active:
                self._add(store.value, number(out.load(shadow, dtype)))
            if store.combine is None:
                out.store(shadow, out.constant(0, dtype))
        if store in self.overwritten and self.current.kind != "sweep":
            out.store(self._address(store.address), self.recall(self.overwritten[store]))

    def _reverse_If(self, branch: If) -> None:
        arms = [self.out.new_block("branch") for _ in range(2)]
        for arm, source in zip(arms, (branch.then, branch.otherwise)):
            with self.out.inside(arm), self._mirroring(source):
                self._block(source)
        self.out.append(If(self.recall(branch.condition), *arms))

    def _reverse_Loop(self, source: Loop) -> None:
        if source.body.kind == "sweep":
            self._undo(source)
        with self._loop(source):
            self._block(source.body)

    @contextmanager
    def _loop(self, source: Loop) -> Iterator[Value]:
        stop = source.end if source.leave or source.pauses else source.stop
        loop = self.out.new_loop(self.recall(source.start), self.recall(stop), source.body.kind)
        loop.descending = source.body.kind != "sweep"
        with self.out.inside(loop.body), self._mirroring(source.body):
            self.recalled[source.body][source.index] = loop.index
            yield loop.index
        self.out.append(loop)

    def _undo(self, sweep: Loop) -> None:
        """Put back what a sweep has overwritten, before its rules read that."""
        out = self.out
        for store in reversed(sweep.body.statements):
            if type(store) is Store and store in self.overwritten:
                size, dtype = self.overwritten[store].operands[0], store.value.dtype
                room = out.pinned("release", INDEX, self.recall(size))
                with self._loop(sweep) as index:
                    old = out.load(out.address(STACK, room + index * dtype.itemsize), dtype)
                    out.store(self._address(store.address), old)

    def _reverse_Call(self, call: Call) -> None:
        inputs, outputs = (positions(slabs, self.active) for slabs in (call.inputs, call.outputs))
        if inputs and outputs:
            results, seeds = (
                [slabs[i]._replace(region=self.shadows[slabs[i].region]) for i in chosen]
                for slabs, chosen in ((call.inputs, inputs), (call.outputs, outputs))
            )
            function = partial(_vjp, call.function, inputs, outputs)
            self.out.append(
                Call(call.name, function, call.inputs + seeds, results, call.failure, False)
            )


def _loop_around(block: Block) -> Block | None:
    return next((outer for outer in block.enclosing() if outer.kind == "loop"), None)


def _vjp(function: Any, inputs: list[int], outputs: list[int], *args: Any) -> list[Any]:
    point, seeds = args[: -len(outputs)], args[-len(outputs) :]
    chosen = lambda *xs: [results[i] for results in [function(*xs)] for i in outputs]
    return linearize(chosen, point, inputs).vjp(seeds, inputs)
