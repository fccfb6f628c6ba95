"""Context: the state of one pass of the interpreter over a loop.

What a loop carries from one iteration to the next is known only after its body has been read. So
a pass assumes the `Facts`, and widens those that prove too narrow. The last pass changes none.
"""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.loops.builder import Builder, Truth
from autodiff.compiler.loops.frontend.values import (
    DEAD,
    KEYS,
    UNBOUND,
    Formula,
    Key,
    ListForm,
    Made,
    Slot,
)
from autodiff.compiler.loops.ir import Address, Failure, Int, Region, Slab, Unstageable, Value

ROOM = "room"
"""The remedy for an array or a list that has outgrown its buffer."""

_ALIGNMENT = 64


class Restart(Exception):
    """A Fact has changed, and the pass cannot go on without it."""


@dataclass(eq=False)
class Outside:
    """The owner of slots that exist before the loop: a frame, a cell, an object or a container."""

    holder: Any
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], None]


@dataclass
class Facts:
    """What earlier passes have found out, and the `remedies` that failed runs have asked for."""

    remedies: Counter[Hashable]
    forms: dict[Key, dict[Slot, Any]] = field(default_factory=dict)  # of what each loop carries
    lists: dict[Key, ListForm] = field(default_factory=dict)  # those that lie in memory
    appends: dict[Key, int] = field(default_factory=dict)  # how many each of them may get
    sharing: set[Key] = field(default_factory=set)  # those with items that have other names
    owners: dict[Key, Outside] = field(default_factory=dict)
    found: dict[Key, Any] = field(default_factory=dict)  # in the lists from outside
    tables: dict[Key, Any] = field(default_factory=dict)  # of texts, sets and dicts
    streams: dict[int, Any] = field(default_factory=dict)  # by the id of a random generator
    programs: dict[Key, Any] = field(default_factory=dict)  # of library calls
    tells_types: bool = False  # the code can tell 0 from 0.0, and a float from NumPy's
    changed: bool = False


@dataclass(eq=False)
class Buffer:
    """The memory of an array or a list: `count` places of `size` bytes each, from `start` on.

    One that the loop makes has several places if earlier iterations may still use theirs. One from
    outside has a `source`, and its `slab` says how that lies in it.
    """

    region: Region = field(default_factory=Region)
    start: int = 0
    size: int = 0
    count: int = 0
    dtype: np.dtype = field(default_factory=lambda: np.dtype(float))
    source: Any = None
    slab: Slab | None = None


class Iteration(NamedTuple):
    """A loop that is being read: its likely number of trips, and the arrays that it carries."""

    key: Key
    trips: int
    pointers: list[tuple[frozenset[Key], Int]]


class Write(NamedTuple):
    """A write to one of the buffers `keys`, which may be `carried` from an earlier iteration."""

    keys: frozenset[Key]
    loops: tuple[Iteration, ...]
    carried: bool
    appends: bool
    failure: Failure


class Copy(NamedTuple):
    """A copy that stands for its original: an array or a list with `rank` axes, in one of `keys`.

    It lies in one of the lists `into`, and follows `writes` of the Context's writes.
    """

    keys: frozenset[Key]
    loops: tuple[Iteration, ...]
    carried: bool
    rank: int
    into: frozenset[Key]
    writes: int


class Context:
    """The IR so far, the value of each slot, and the arena. `Interpreter` completes it.

    Attributes:
        prologue: What runs before the first iteration.
        state: The slots that have been assigned. `originals` has the others that were read.
        pending: The Formulas that no operation has used yet.
        inputs: Each value from outside, and where it is put. `imports` has its abstract value.
        exposed: Objects that library code has read, and which therefore must not change.
        nested: The lists inside lists that lie in memory.
        aliases: The copies that stand for their originals. `listed` has such dicts and instances.
        readers, draws: For each of the `streams`, its numbers and how many an iteration takes.
        path: The calls and unrolled iterations that have led to the syntax `node`.
        line: The user's file and line.
        in_prelude: The code is our own, so its comparisons raise no doubts.
        operations, entries, callbacks: How much an unrolled loop would record, compute, and call.
        decisions: The values that choose a path.
    """

    def __init__(self, facts: Facts) -> None:
        self.facts, self.out = facts, Builder()
        self.prologue = self.out.new_block("branch")
        self.state: dict[Slot, Any] = {}
        self.originals: dict[Slot, Any] = {}
        self.pending: dict[Formula, None] = {}
        self.size = _ALIGNMENT  # so that a cell that points to an array is never zero
        self.buffers: dict[Key, Buffer] = {}
        self.inputs: list[tuple[Any, Slab]] = []
        self.imports: dict[int, tuple[Any, Any]] = {}
        self.exposed: list[Any] = []
        self.nested: list[Any] = []
        self.writes: list[Write] = []
        self.aliases: list[Copy] = []
        self.listed: set[Made] = set()
        self.readers: dict[int, Any] = {}
        self.draws: Counter[int] = Counter()
        self.extremes: dict[Any, str] = {}  # the first that was taken of each array
        self.appends: Counter[Key] = Counter()
        self.iterated: dict[Key, list[frozenset[Key]]] = defaultdict(list)  # lists, by loop
        self.loops: tuple[Iteration, ...] = ()
        self.path: tuple[Any, ...] = ()
        self.node: ast.AST | None = None
        self.line = "", 0
        self.depths: dict[Key, int] = {}  # the number of loops in which each buffer or list is made
        self.results: set[Region] = set()
        self.copies = 1  # of the present code, by unrolling
        self.in_prelude = self.varies_shape = False
        self.weight, self.operations, self.entries, self.callbacks = 1.0, 0.0, 0.0, 0.0
        self.decisions: list[Value] = []
        self._visits: Counter[Key] = Counter()

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The result of a call on abstract values."""
        raise NotImplementedError

    def imported(self, value: Any) -> Any:
        """The abstract value of an object from outside."""
        raise NotImplementedError

    def key(self) -> Key:
        place = self.path, self.node
        self._visits[place] += 1
        return *place, self._visits[place]

    @contextmanager
    def within(self, step: Any) -> Iterator[None]:
        """Extend the path, and come back to the present node."""
        before = self.path, self.node, self.line, self.in_prelude
        self.path = *self.path, step
        try:
            yield
        except Unstageable as error:
            self.locate(error)
            raise
        finally:
            self.path, self.node, self.line, self.in_prelude = before

    def tell_types(self) -> None:
        """From now on, numbers of different types stay apart where paths meet."""
        if not self.facts.tells_types:
            self.facts.tells_types = True
            raise Restart

    # Failures.

    def failure(self, reason: str, remedy: Hashable = None, is_doubt: bool = False) -> Failure:
        return Failure(reason, *self.line, remedy, is_doubt)

    def locate(self, error: Unstageable) -> Failure:
        """Give `error` the line that is being read, unless it has one."""
        error.failure = error.failure or self.failure(str(error))
        return error.failure

    def check(self, condition: Truth, reason: str, remedy: Hashable = None) -> None:
        """Leave the iteration to Python unless `condition` holds."""
        if condition is False and remedy is None:
            raise Unstageable(reason)
        self.out.check(condition, self.failure(reason, remedy))

    # Slots.

    def peek(self, slot: Slot, state: dict[Slot, Any] | None = None) -> Any:
        state = self.state if state is None else state
        if slot in state:
            return state[slot]
        owner = slot.owner
        if type(owner) is not Outside:
            return UNBOUND if type(owner) is Made and Slot(owner, KEYS) in state else DEAD
        if slot not in self.originals:
            with self.out.inside(self.out.root):
                value = owner.read(slot.name)
                self.originals[slot] = value if slot.name is KEYS else self.imported(value)
        return self.originals[slot]

    def made(self, cls: type, key: Key, keys: Any) -> Made:
        made, self.depths[key] = Made(cls, key, len(self.loops)), len(self.loops)
        self.state[Slot(made, KEYS)] = keys
        return made

    # Memory.

    def buffer(self, key: Key) -> Buffer:
        return self.buffers.get(key) or self.buffers.setdefault(key, Buffer())

    def reserve(self, region: Region, size: int, alignment: int = _ALIGNMENT) -> int:
        """The offset of new memory in the arena."""
        start = -(-self.size // alignment) * alignment
        self.size = start + size
        region.root.spans.append((start, size))
        return start

    def cell(self, dtype: np.dtype, lasting: bool = False) -> Address:
        """A variable. A `lasting` one is also in the arena, where Python finds it."""
        address = self.out.cell(dtype)
        if lasting:
            self.reserve(address.region, 8, 8)
        return address

    def note_write(
        self, keys: frozenset[Key], carried: bool = False, appends: bool = False
    ) -> None:
        failure = self.failure("it writes to an array or a list that is also in a list")
        self.writes.append(Write(keys, self.loops, carried, appends, failure))

    def note_copy(
        self, keys: frozenset[Key], carried: bool, rank: int, into: frozenset[Key] = frozenset()
    ) -> None:
        self.aliases.append(Copy(keys, self.loops, carried, rank, into, len(self.writes)))

    def count(self, entries: float = 1) -> None:
        """One operation of the user's, on so many entries."""
        self.operations += self.weight * (not self.in_prelude)
        self.entries += self.weight * entries
