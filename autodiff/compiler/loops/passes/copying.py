"""Copier: the base of a pass, which builds a Procedure anew. That alone simplifies it."""

from dataclasses import replace

from autodiff.compiler.loops.builder import Builder
from autodiff.compiler.loops.ir import (
    Address,
    Block,
    Call,
    Check,
    If,
    Loop,
    Procedure,
    Region,
    Slab,
    Store,
    Tie,
    Value,
)
from autodiff.compiler.loops.passes.analysis import prune, written_regions


class Copier:
    """Visits each statement of `source` with the method that is named after its class."""

    def __init__(self, source: Procedure) -> None:
        self.source, self.written = source, written_regions(source.body)
        self.out = Builder(self.written)
        self.copies: dict[Value, Value] = {}

    def run(self) -> Block:
        self.block(self.source.body)
        return self.out.root

    def block(self, block: Block) -> None:
        for statement in block.statements:
            getattr(self, f"visit_{type(statement).__name__}")(statement)

    def cell(self, dtype: object) -> Address:
        address = self.out.cell(dtype)  # type: ignore[arg-type]
        self.written.add(address.region)
        return address

    def get(self, value: Value) -> Value:
        if value.op == "constant":
            return self.out.constant(value.detail, value.dtype)
        return self.copies[value]

    def address(self, address: Address) -> Address:
        region, offset, shift = address
        return self.out.address(region.root, shift if offset is None else self.get(offset) + shift)

    def visit_Value(self, value: Value) -> None:
        if value.op == "load":
            self.copies[value] = self.out.load(self.address(value.detail), value.dtype)
        else:
            self.copies[value] = rebuilt(self.out, value, list(map(self.get, value.operands)))

    def visit_Store(self, store: Store) -> None:
        self.out.store(self.address(store.address), self.get(store.value), store.combine)

    def visit_Check(self, check: Check) -> None:
        self.out.check(self.get(check.condition), check.failure)

    def visit_Tie(self, tie: Tie) -> None:
        self.out.append(replace(tie, left=self.get(tie.left), right=self.get(tie.right)))

    def visit_Call(self, call: Call) -> None:
        inputs, outputs = (list(map(rooted, slabs)) for slabs in (call.inputs, call.outputs))
        self.out.append(replace(call, inputs=inputs, outputs=outputs))

    def visit_If(self, branch: If) -> None:
        arms = [self.out.new_block("branch") for _ in range(2)]
        for arm, source in zip(arms, (branch.then, branch.otherwise)):
            with self.out.inside(arm):
                self.block(source)
        self.out.append(If(self.get(branch.condition), *arms))

    def visit_Loop(self, source: Loop) -> None:
        loop = self.out.new_loop(self.get(source.start), self.get(source.stop), source.body.kind)
        loop.descending, loop.pauses = source.descending, source.pauses
        self.copies[source.index], self.copies[source.end] = loop.index, loop.end
        with self.out.inside(loop.body):
            self.block(source.body)
        leave = source.leave and self.get(source.leave)
        loop.leave = leave if leave and leave.high else None
        self.out.append(loop)


def rebuilt(out: Builder, value: Value, operands: list[Value]) -> Value:
    """The operation of `value`, which reads no memory, on other operands."""
    if value.op == "linear":
        return out.value(out.linear(*zip(operands, value.detail[0]), (value.detail[1], 1)))
    if value.op == "assume":
        return out.value(out.assume(operands[0], value.low, value.high))
    return out.apply(value.op, value.dtype, *operands)


def rooted(slab: Slab) -> Slab:
    return slab._replace(region=slab.region.root)


def simplify(source: Procedure) -> Procedure:
    results: set[Region] = {region.root for region in source.results}
    return prune(Procedure(Copier(source).run(), source.size, results))
