"""Kernels: steps after fusion. Each becomes one native function, or one callback."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from autodiff.compiler.ir.rows import Access, Rows
from autodiff.compiler.ir.steps import Callback, Memory, Routine, refs_of


@dataclass(eq=False)
class Fused:
    """Loops over one `domain` of rows, which all do a row before any does the next."""

    domain: tuple[int, ...]
    loops: list[Rows] = field(default_factory=list)
    accesses: dict[Memory, dict[Access, None]] = field(default_factory=lambda: defaultdict(dict))
    size: int = 0  # scalar operations in one row
    widths: set[int] = field(default_factory=set)
    chunks: int = 1  # parts of the first axis, which threads share
    per_chunk: dict[Memory, int] = field(default_factory=dict)  # bytes from one chunk's to the next

    def add(self, rows: Rows) -> None:
        self.loops.append(rows)
        self.size += rows.width
        self.widths.add(rows.width)
        for access in rows.accesses:
            self.accesses[access.ref.memory][access] = None


Kernel = Fused | Routine | Callback


def users_of(kernels: Sequence[Kernel]) -> dict[Memory, list[Kernel]]:
    """The kernels that read or write each Memory, in order."""
    users: dict[Memory, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        used = kernel.accesses if isinstance(kernel, Fused) else [r.memory for r in refs_of(kernel)]
        for memory in dict.fromkeys(used):
            users[memory].append(kernel)
    return users
