"""Kernels: steps after fusion. Each becomes one native function, or one callback."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir.rows import Access, Rows
from autodiff.compiler.ir.steps import Callback, Memory, Routine, Step, refs_of
from gradients.errors import Site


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


class Total(NamedTuple):
    """How the rows of a kernel combine into memory that they share."""

    combine: str
    dtype: np.dtype
    site: Site


@dataclass(eq=False)
class Blocked:
    """Kernels that all do one block of rows before any does the next.

    Their memory is either a temporary of one block, or stands for a part of another Memory.
    """

    count: int  # blocks
    work: int
    kernels: list["Kernel"] = field(default_factory=list)
    # For each stand-in: the Memory, how far into it the first block is, and each next one.
    homes: dict[Memory, tuple[Memory, int, int]] = field(default_factory=dict)
    totals: dict[Memory, Total] = field(default_factory=dict)
    chunks: int = 1
    per_chunk: dict[Memory, int] = field(default_factory=dict)


Kernel = Fused | Blocked | Routine | Callback


def steps_of(kernel: Kernel) -> list[Step]:
    if isinstance(kernel, Blocked):
        return [step for inner in kernel.kernels for step in steps_of(inner)]
    return [rows.loop for rows in kernel.loops] if isinstance(kernel, Fused) else [kernel]


def users_of(kernels: Sequence[Kernel]) -> dict[Memory, list[Kernel]]:
    """The kernels that read or write each Memory, in order."""
    users: dict[Memory, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        for memory in dict.fromkeys(_memories(kernel)):
            users[memory].append(kernel)
    return users


def private_to(kernel: Fused, users: dict[Memory, list[Kernel]]) -> set[Memory]:
    """The temporaries that no other kernel uses."""
    return {memory for memory in kernel.accesses if memory.temporary and len(users[memory]) == 1}


def _memories(kernel: Kernel) -> Iterable[Memory]:
    if isinstance(kernel, Blocked):
        return [memory for memory, _, _ in kernel.homes.values()]
    return kernel.accesses if isinstance(kernel, Fused) else [r.memory for r in refs_of(kernel)]
