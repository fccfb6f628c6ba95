"""When a loop is worth staging.

Staging costs some tens of milliseconds once, and a call into Python on each replay. Unrolling
costs about ten microseconds for each operation, and a new recording for each new path. On large
arrays, the unrolled loop gets the kernels of the whole compiler, which are the faster ones.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from autodiff.compiler.loops.ir import Failure
from autodiff.follow.loops import ENDLESS, Cursor
from gradients.errors import Line

FEWEST_ITERATIONS = 5
"""A shorter `for` loop is unrolled, until a replay has taken another path."""

FEWEST_OPERATIONS = 8_000

_GOES_ON = 16  # a `while` loop is taken to last so many times as long as it has
_LARGE = 256  # entries for each operation
_CALLBACK = 200  # operations that cost a replay as much as one call back into NumPy
_IF_LARGE, _IF_CALLING_BACK = 3, 20  # times as many operations
_MOST_ENTRIES = 2**28  # that an unrolled loop may compute, and so may have to keep
_FEWEST_TO_SAVE = 24  # iterations; a staged loop holds all the arrays of one, and their cotangents
_FEWEST_SHAPES = 16  # each of which an unrolled loop compiles anew


@dataclass
class Experience:
    """What one `jit` function has learnt from its earlier recordings."""

    misses: int = 0  # replays that have taken another path
    remedies: dict[Any, Counter[Hashable]] = field(default_factory=lambda: defaultdict(Counter))
    wholes: set[CodeType] = field(default_factory=set)  # functions to stage as a whole

    @property
    def has_missed(self) -> bool:
        return self.misses > 0

    def note_miss(self, line: Line, loops: Sequence[LoopReport]) -> None:
        """A trace has fixed lengths. If one of a loop moves, its callers are staged with it."""
        self.misses += 1
        if any(native.is_segmented for loop in loops for native in loop.natives):
            return  # a whole function is one iteration, which has no checkpoints
        for loop in loops:
            is_cause = loop.staged and loop.line[:2] == line[:2]
            if is_cause or (self.misses > 1 and loop.estimate and not loop.failure):
                self.wholes.update(loop.callers)


class Estimate(NamedTuple):
    """The work of one iteration, and whether its path or its shapes may change."""

    operations: float
    entries: float
    callbacks: float
    is_decided: bool
    varies_shape: bool

    @classmethod
    def of(cls, counted: Any, iterations: int, is_decided: bool) -> Estimate:
        totals = counted.operations, counted.entries, counted.callbacks
        operations, entries, callbacks = (x / iterations for x in totals)
        return cls(operations, entries, callbacks, is_decided, counted.varies_shape)


@dataclass
class LoopReport:
    """What became of one loop of the source in this recording."""

    line: Line
    callers: Sequence[CodeType] = ()  # its function, and those that had called that
    staged: int = 0  # times that it was one operation
    unrolled: int = 0  # iterations that Python ran
    operations: float = 0.0  # that those stand for
    failure: Failure | None = None
    estimate: Estimate | None = None
    failures: int = 0
    resumes_at: int = 0  # the number of unrolled iterations from which it is tried again
    natives: list[Any] = field(default_factory=list)


def known_length(cursor: Cursor | None) -> int | None:
    """How many iterations are left, unless only a test can end the loop."""
    remaining = cursor and cursor.remaining
    return remaining if remaining and remaining < ENDLESS // 2 else None


def is_examined(known: Estimate | None, cursor: Cursor | None, done: int, past: Experience) -> bool:
    """Whether to translate a loop. A `while` has no cursor, and has had `done` iterations."""
    fewest = min(2, FEWEST_ITERATIONS) if past.has_missed else FEWEST_ITERATIONS
    if cursor is not None and (cursor.remaining or 0) < fewest:
        return False
    return known is None or is_worthwhile(known, cursor, done)


def is_worthwhile(each: Estimate, cursor: Cursor | None, done: int) -> bool:
    return pays(each, known_length(cursor) or _GOES_ON * done + 1)


def pays(each: Estimate, count: int) -> bool:
    """Whether to stage `count` such iterations."""
    if each.is_decided or (each.varies_shape and count >= _FEWEST_SHAPES):
        return True
    least = FEWEST_OPERATIONS
    if each.callbacks * _CALLBACK > each.operations:
        least *= _IF_CALLING_BACK
    elif each.entries > _LARGE * each.operations:
        least *= _IF_LARGE
    saves_memory = count >= _FEWEST_TO_SAVE and count * each.entries >= _MOST_ENTRIES
    return count * each.operations >= least or saves_memory
