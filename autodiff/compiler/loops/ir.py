"""The IR of a staged loop: scalar operations, loads and stores, in nested branches and loops.

A Value is assigned once, and is visible in its Block and the blocks inside that. Whatever changes
lives in memory: arrays in one arena, and scalars in *cells*, which LLVM keeps in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from autodiff.compiler.loops.builder import Builder

LOWEST, HIGHEST = -(2**63), 2**63 - 1


class Region:
    """Memory that accesses may share. Two Regions with different roots never overlap.

    Attributes:
        spans: The start and the size of each of its buffers, in bytes from `base`.
        base: Where its addresses start in the arena. Derivatives lie at a fixed distance.
        cell: The dtype, if this is one variable. With a span, it lasts from run to run.
    """

    __slots__ = ("_parent", "base", "cell", "spans")

    def __init__(self, cell: np.dtype | None = None, base: int = 0) -> None:
        self.cell, self.base = cell, base
        self.spans: list[tuple[int, int]] = []
        self._parent: Region | None = None

    @property
    def root(self) -> Region:
        return self if self._parent is None else self._parent.root

    def join(self, other: Region) -> None:
        mine, theirs = self.root, other.root
        if mine is not theirs:
            theirs._parent = mine
            mine.spans += theirs.spans

    def shifted(self, distance: int) -> Region:
        """A Region of the same form, for derivatives."""
        shadow = Region(self.cell, self.base + distance)
        shadow.spans = self.spans
        return shadow


STACK = Region()
"""What the forward pass leaves for the backward pass. Addresses in it come from "reserve"."""


class Address(NamedTuple):
    """`shift` bytes into a region, and `offset` further if that is not None."""

    region: Region
    offset: Value | None = None
    shift: int = 0


class Slab(NamedTuple):
    """An array at a fixed place, by which numbers pass between Python and the arena."""

    region: Region
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    kind: type = np.ndarray

    def onto(self, arena: np.ndarray, distance: int = 0) -> np.ndarray:
        start = self.region.base + self.offset + distance
        return np.ndarray(self.shape, self.dtype, arena, start, self.strides)

    def read(self, arena: np.ndarray, distance: int = 0) -> Any:
        """A copy of its numbers, as a value of its kind."""
        view = self.onto(arena, distance)
        return view.copy("K") if self.kind is np.ndarray else self.kind(view[()])


class Failure(NamedTuple):
    """Why native code gives up. Python then takes over, unless the `remedy` can be applied."""

    reason: str
    filename: str
    line: int
    remedy: Hashable = None
    is_doubt: bool = False  # the tape has to see every iteration, and not only the rest


class Unstageable(Exception):
    """The loop does something that has no place in the IR. The argument says what."""

    failure: Failure | None = None  # the same with its line, once that is known


class Stopped(Exception):
    """Native code has given up in that iteration."""

    def __init__(self, failure: Failure, iteration: int) -> None:
        super().__init__(failure.reason)
        self.failure, self.iteration = failure, iteration


class Control(NamedTuple):
    """The words of the arena by which Python runs a part of the outermost loop."""

    fresh: int  # whether this part is the first
    start: int
    stop: int
    end: int  # where it has stopped
    jump: int  # not zero if the loop is over


class Block:
    """A sequence of statements. Its `kind` is "root", "branch", "loop" or "sweep"."""

    __slots__ = ("builder", "contents", "depth", "kind", "known", "parent", "statements", "writes")

    def __init__(self, builder: Builder, parent: Block | None, kind: str) -> None:
        self.builder, self.parent, self.kind = builder, parent, kind
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.statements: list[Statement] = []
        self.writes: set[Region] = set()  # by it, or by a block inside it
        # For the builder: its operations by their operands, and what memory is known to hold.
        self.known: dict[Hashable, Value] = {}
        self.contents: dict[Region, dict[Hashable, Value]] = {}

    def enclosing(self) -> Iterator[Block]:
        """This block, and then those around it."""
        block: Block | None = self
        while block is not None:
            yield block
            block = block.parent


class Value:
    """One scalar. An integer lies between `low` and `high`, and computes addresses with + - *.

    `op` is the name of an elementwise primitive, or one of these:

        constant   `detail` is its number
        linear     the operands times the coefficients `detail[0]`, plus `detail[1]`
        assume     its operand, for which a check has narrowed `low` and `high`
        load       from the Address in `detail`
        index      of the loop whose body it is in
        end        the index at which a loop has stopped
        reserve    pushes as many bytes as its operand says, and is their offset in STACK
        release    pops them, and is that offset again
    """

    __slots__ = ("block", "detail", "dtype", "high", "low", "op", "operands")

    def __init__(
        self, op: str, dtype: np.dtype, operands: Sequence[Value], block: Block, detail: Any = None
    ) -> None:
        self.op, self.dtype, self.operands = op, dtype, tuple(operands)
        self.block, self.detail = block, detail
        self.low, self.high = LOWEST, HIGHEST

    def __add__(self, other: Int) -> Int:
        return self.block.builder.linear((self, 1), (other, 1))

    def __sub__(self, other: Int) -> Int:
        return self.block.builder.linear((self, 1), (other, -1))

    def __rsub__(self, other: Int) -> Int:
        return self.block.builder.linear((self, -1), (other, 1))

    def __neg__(self) -> Int:
        return self * -1

    def __mul__(self, other: Int) -> Int:
        return self.block.builder.product(self, other)

    __radd__, __rmul__ = __add__, __mul__


Int = int | Value


def bounds(number: Int) -> tuple[int, int]:
    return (number.low, number.high) if isinstance(number, Value) else (number, number)


@dataclass(eq=False, slots=True)
class Store:
    """With `combine`, the value is added to what is there, or competes with it."""

    address: Address
    value: Value
    combine: str | None = None


@dataclass(eq=False, slots=True)
class Check:
    condition: Value
    failure: Failure


@dataclass(eq=False, slots=True)
class Tie:
    """The user's code compares two floats. `passes.doubts` turns this into checks."""

    left: Value
    right: Value
    orders: bool  # false for == and !=
    failure: Failure
    is_step: bool = False  # it only rounds or picks a place, which matters in a search alone


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: Block
    otherwise: Block


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` for each index from `start` up to `stop`, or until `leave` is true at its end.

    If the body is a *sweep*, it is straight-line code whose iterations do not depend on each
    other, so they may run in vectors. A loop that `pauses` also ends once the stack is full.
    """

    index: Value
    start: Value
    stop: Value
    body: Block
    end: Value
    leave: Value | None = None
    descending: bool = False
    pauses: bool = False


@dataclass(eq=False, slots=True)
class Call:
    """Python runs `function` on the inputs, and adds its results to the outputs."""

    name: str
    function: Callable[..., Sequence[Any]]
    inputs: list[Slab]
    outputs: list[Slab]
    failure: Failure
    essential: bool = True  # it may raise, so it runs even if its results are not used


Statement = Value | Store | Check | Tie | If | Loop | Call


@dataclass(eq=False)
class Procedure:
    """One pass over a loop. It works on an arena of `size` bytes, and leaves `results` there."""

    body: Block
    size: int
    results: set[Region] = field(default_factory=set)


def walk(block: Block) -> Iterator[Statement]:
    """Each statement at any depth, in order."""
    for statement in block.statements:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if type(statement) is If:
        return statement.then, statement.otherwise
    return (statement.body,) if type(statement) is Loop else ()
