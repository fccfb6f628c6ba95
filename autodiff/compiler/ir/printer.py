"""The IR as text: operations of a trace, steps, kernels and the table.

b0[3, 4]           a contiguous float64 view of a buffer that outlives the segment
t1:bool[3]         a temporary, of another dtype
b0+1[3:4, 2:0]     one entry further on, with a stride after each length, both in entries
b0@1[]             a scalar, at a place that moves from segment to segment (anchor 1)
b2[3:0] += t1[3]   a loop that combines; where the target's stride is 0, a reduction
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from autodiff.compiler.ir.kernels import Blocked, Fused, Kernel
from autodiff.compiler.ir.outline import Bound, Value
from autodiff.compiler.ir.steps import (
    DOUBLE,
    Callback,
    Constant,
    Loop,
    Memory,
    Operand,
    Step,
    temporary,
)
from autodiff.compiler.ir.table import Table

_ASSIGNMENTS = {None: "=", "add": "+=", "maximum": "max=", "minimum": "min="}
_MOST_ROWS = 60


class Printer:
    """Prints the IR of one body. A Memory keeps the name that it gets when it is first printed."""

    def __init__(self) -> None:
        self.names: dict[Memory, str] = {}

    def section(self, title: str, items: Iterable[Bound | Step | Kernel]) -> list[str]:
        return [f"  {title}:", *[f"    {line}" for line in self.lines(items)]]

    def lines(self, items: Iterable[Bound | Step | Kernel]) -> Iterator[str]:
        for item in items:
            if isinstance(item, Fused):
                rows = " x ".join(map(str, item.domain)) or "scalars"
                yield f"fused over {rows}{f' in {item.chunks} chunks' * (item.chunks > 1)}:"
                yield from (f"  {line}" for line in self.lines(rows.loop for rows in item.loops))
            elif isinstance(item, Blocked):
                yield f"{item.count} blocks{f' in {item.chunks} chunks' * (item.chunks > 1)}:"
                for stand_in, (home, _, _) in item.homes.items():
                    self.names[stand_in] = self._name(home)
                yield from (f"  {line}" for line in self.lines(item.kernels))
            elif isinstance(item, Bound):
                attrs = [
                    f"{name}={value!r}" for name, value in item.attrs.items() if name != "like"
                ]
                text = self._line(item.outputs, "=", item.primitive.name, item.inputs)
                yield f"{text} ({', '.join(attrs)})" if attrs else text
            elif isinstance(item, Loop):
                op = "" if item.op == "copy" else item.op
                yield self._line(item.writes, _ASSIGNMENTS[item.combine], op, item.sources)
            else:
                kind = "callback" if isinstance(item, Callback) else "routine"
                yield self._line(item.writes, "=", f"{kind} {item.name!r}", item.reads)

    def _line(
        self,
        targets: Iterable[Operand | Value],
        sign: str,
        op: str,
        sources: Iterable[Operand | Value],
    ) -> str:
        right, left = (", ".join(map(self.operand, side)) for side in (sources, targets))
        return " ".join(filter(None, [left, left and sign, op, right]))

    def _name(self, memory: Memory) -> str:
        return self.names.setdefault(memory, f"{'bt'[memory.temporary]}{len(self.names)}")

    def operand(self, x: Operand | Value) -> str:
        if isinstance(x, Value):
            x = x.operand
        if isinstance(x, Constant):
            number = x.value.item()
            return f"{number}{'' if np.result_type(number) == x.dtype else f':{x.dtype}'}"
        name = self._name(x.memory)
        place = f"@{x.anchor}" * bool(x.anchor) + f"{x.offset // x.dtype.itemsize:+}" * bool(
            x.offset
        )
        contiguous = x.broadcast(x.shape).strides == temporary(x.shape, x.dtype).strides
        axes = [
            f"{n}" if contiguous else f"{n}:{stride // x.dtype.itemsize}"
            for n, stride in zip(x.shape, x.strides)
        ]
        return f"{name}{place}{f':{x.dtype}' * (x.dtype != DOUBLE)}[{', '.join(axes)}]"


def table_lines(table: Table) -> list[str]:
    """The first rows, with byte offsets into the arena, the constants or the call's own arrays."""
    patched = {word: f"array{position}" for word, position, _ in table.patches.tolist()}

    def pointer(word: int) -> str:
        base = patched.get(word, "arena" if table.in_arena[word] else "constants")
        return f"{base}+{table.words[word] - table.constants.ctypes.data * (base == 'constants')}"

    count = sum(map(len, table.bodies))
    lines = [f"table, with an arena of {table.arena_size:,} bytes:"]
    rows = ((at + i, launch) for at, body in zip(table.starts, table.bodies) for i, launch in body)
    for start, launch in islice(rows, _MOST_ROWS):
        end = start + table.words[start + 1] // 8
        pointers = map(pointer, range(end - len(launch.pointers), end))
        lines.append(f"  {launch.name}: {', '.join(pointers)}")
    return lines + [f"  and {count - _MOST_ROWS:,} more rows"] * (count > _MOST_ROWS)
