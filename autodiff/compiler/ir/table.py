"""The table: the compiled form of a call, with one row for each launch of a kernel.

It is an array of 64-bit words. A row is a kernel's address, the row's length in bytes, and the
kernel's pointers. `runtime/table.py` lays it out, and `runtime/dispatcher.py` runs it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir.steps import Callback, Memory
from gradients.errors import Site

Pointer = tuple[Memory, int, int]
"""An operand of a kernel: a Memory, one of its anchors, and a byte offset from there."""


class Reach(NamedTuple):
    """The bytes that each chunk of a kernel touches through one of its pointers."""

    pointer: int  # its position
    spans: np.ndarray  # for each chunk, a start and a stop
    writes: bool


@dataclass(eq=False)
class Launch:
    """A kernel's code with its operands. It has a row in each segment that runs its body."""

    name: str
    code: str | None  # None for a callback
    pointers: list[Pointer]
    sites: list[Site]
    work: int
    chunks: int = 1
    callback: Callback | None = None
    checks_length: bool = False  # it fails if a mask selects another number of entries
    address: int = 0
    owners: object = None  # of other code that it calls
    reaches: Sequence[Reach] = ()  # if it runs in a wavefront


class Table(NamedTuple):
    """The rows of all segments, and the memory that they point into."""

    words: np.ndarray  # pointers into the arena are still offsets
    in_arena: np.ndarray  # which words those are
    patches: np.ndarray  # rows of a word, a position among the call's arrays, and an offset
    arena_size: int
    constants: np.ndarray
    starts: np.ndarray  # of each segment that has rows, in words
    bodies: list[list[tuple[int, Launch]]]  # for each such segment: where in it each row starts
    schedules: Sequence[object] = ()  # of its wavefronts, whose rows point to them

    def call_at(self, word: int) -> Launch | None:
        """The Launch whose row starts at `word`; None for a pause."""
        segment = int(np.searchsorted(self.starts, word, "right")) - 1
        return dict(self.bodies[segment]).get(word - int(self.starts[segment]))
