"""A Procedure as text. Values are v0, v1, ..., cells c0, c1, ..., and other regions r0, r1, ..."""

from collections.abc import Iterator
from typing import Any

from autodiff.compiler.loops.ir import (
    STACK,
    Address,
    Block,
    Call,
    Check,
    If,
    Loop,
    Procedure,
    Statement,
    Store,
    Tie,
    Value,
)


def text_of(procedure: Procedure) -> str:
    return "\n".join(_Printer().block(procedure.body, ""))


class _Printer:
    """Gives each Value and Region its name when it first meets it."""

    def __init__(self) -> None:
        self.names: dict[str, dict[Any, str]] = {prefix: {} for prefix in "vcr"}

    def name(self, prefix: str, item: Any) -> str:
        names = self.names[prefix]
        return names.setdefault(item, f"{prefix}{len(names)}")

    def value(self, value: Value) -> str:
        return str(value.detail) if value.op == "constant" else self.name("v", value)

    def address(self, address: Address) -> str:
        region, offset, shift = address
        if region.cell is not None:
            return self.name("c", region.root)
        name = "stack" if region is STACK else self.name("r", region.root)
        return f"{name}[{f'{self.value(offset)} + ' if offset else ''}{shift}]"

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for statement in block.statements:
            yield indent + self.line(statement)
            if type(statement) is If:
                yield from self.block(statement.then, indent + "  ")
                if statement.otherwise.statements:
                    yield f"{indent}else:"
                    yield from self.block(statement.otherwise, indent + "  ")
            elif type(statement) is Loop:
                yield from self.block(statement.body, indent + "  ")
                if statement.leave is not None:
                    yield f"{indent}  leave if {self.value(statement.leave)}"

    def line(self, statement: Statement) -> str:
        match statement:
            case Value():
                operation = self.operation(statement)
                return f"{self.value(statement)} = {operation}"
            case Store():
                sign = "=" if statement.combine is None else f"{statement.combine}="
                return f"{self.address(statement.address)} {sign} {self.value(statement.value)}"
            case Check():
                return f"check {self.value(statement.condition)}, or {statement.failure.reason}"
            case Tie():
                return f"tie {self.value(statement.left)}, {self.value(statement.right)}"
            case If():
                return f"if {self.value(statement.condition)}:"
            case Loop():
                bounds = f"{self.value(statement.start)}..{self.value(statement.stop)}"
                order = " descending" * statement.descending
                return f"{statement.body.kind} {self.value(statement.index)} in {bounds}{order}:"
        assert type(statement) is Call
        inputs, outputs = (
            ", ".join(self.address(Address(slab.region, None, slab.offset)) for slab in slabs)
            for slabs in (statement.inputs, statement.outputs)
        )
        return f"{outputs} += call {statement.name}({inputs})"

    def operation(self, value: Value) -> str:
        if value.op == "load":
            return self.address(value.detail)
        operands = list(map(self.value, value.operands))
        if value.op == "linear":
            factors, shift = value.detail
            terms = [
                x if factor == 1 else f"{factor} * {x}" for x, factor in zip(operands, factors)
            ]
            return " + ".join(terms + [str(shift)] * bool(shift))
        return f"{value.op}({', '.join(operands)})"
