"""The hooks of loops, which mark their iterations for a tracer and offer them to its stager.

    for x in zip(a, b):   ->  for x in hooks.loop(hooks.composing(zip)(a, b), pattern, place):
        body                      if hooks.lifting and hooks.stage(place):
                                      ...  # continue, break or return, as the native loop has ended
                                  body

    [f(x) for x in a]     ->  hooks.staged_value() if hooks.comprehend(place, a) else [...]

A `place` is the position of the loop in the source.
"""

import ast
import itertools
import sys
import threading
from collections import deque
from collections.abc import Iterator
from enum import IntEnum
from functools import partial
from math import prod
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from autodiff.follow.rewrite import LOOPS, place_of
from autodiff.follow.source import definition_of
from autodiff.tape import Tensor, concretise_shape
from autodiff.tape.context import context
from autodiff.tape.protocols import Loops

Place = tuple[int, ...]

ENDLESS = 2**62
"""The number of iterations of a `while` loop, or of a `count`."""

_COMPOSERS: tuple[Any, ...] = (zip, enumerate, reversed, np.ndindex, np.ndenumerate)
_COMPOSERS += (itertools.pairwise, itertools.product, itertools.count)


class Ending(IntEnum):
    """What Python does after a native loop. With NONE, it runs the body of the next iteration."""

    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


class Outcome(NamedTuple):
    """The Ending of a native loop, and the value of its `return` or of its comprehension."""

    ending: Ending
    value: Any = None


class Composed:
    """A call of `zip` or the like that is put off, so that the stager can see its arguments."""

    def __init__(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs


def realised(iterable: Any) -> Any:
    if type(iterable) is not Composed:
        return iterable
    function = _called(iterable.function)
    return function(*map(realised, iterable.args), **iterable.kwargs)


def _called(function: Any) -> Any:
    return function if context.follower is None else context.follower.resolve(function)


def _length(iterable: Any) -> int | None:
    """At most how many items it has, if that can be seen."""
    if type(iterable) is Composed:
        if iterable.function is itertools.count:
            return ENDLESS
        if iterable.function is np.ndenumerate:
            arrays = [x for x in iterable.args if type(x) in (Tensor, np.ndarray)]
            return concretise_shape(arrays[0]).size if arrays else None
        if iterable.function is np.ndindex:
            shape = [n for x in iterable.args for n in (x if type(x) is tuple else [x])]
            return prod(shape) if all(type(n) is int for n in shape) else None
        lengths = [n for n in map(_length, iterable.args) if n is not None]
        combine = prod if iterable.function is itertools.product else min
        return combine(lengths) if lengths else None  # type: ignore[no-any-return]
    if type(iterable) in (Tensor, np.ndarray):
        return len(concretise_shape(iterable)) if iterable.ndim else None
    if type(iterable) is range:
        return len(iterable[: sys.maxsize])
    return len(iterable) if type(iterable) in (list, tuple, str, deque) else None


class Cursor:
    """How far a `for` loop has got. After native code it skips ahead, or with None to its end."""

    def __init__(self, place: Place, iterable: Any) -> None:
        self.place, self.iterable = place, iterable
        self.position = self.retry_at = 0
        self.skip_to: int | None = 0

    @property
    def is_due(self) -> bool:
        return self.position == self.retry_at

    @property
    def remaining(self) -> int | None:
        length = _length(self.iterable)
        return None if length is None else length - self.position


def iterations(tracer: Any, cursor: Cursor, iterator: Iterator[Any]) -> Iterator[Any]:
    tracer.loop_depth += 1
    try:
        tracer.cut()
        for value in iterator:
            if tracer.loops is not None:
                tracer.loops.cursor = cursor
            yield value
            tracer.cut()
            cursor.position += 1
            if cursor.skip_to is None:
                return
            if (skipped := cursor.skip_to - cursor.position) > 0:
                next(itertools.islice(iterator, skipped, skipped), None)
                cursor.position = cursor.skip_to
    finally:
        tracer.loop_depth -= 1


def _stager() -> Loops | None:
    tracer = context.tracer
    return None if tracer is None or context.follower is None else tracer.loops


def composing(function: Any) -> Any:
    """The callee in the call that a loop iterates over."""
    if _stager() is None:
        return _called(function)
    if any(function is composer for composer in _COMPOSERS):
        return partial(Composed, function)
    return lambda *args, **kwargs: realised(Composed(function, *args, **kwargs))


def stage(place: Place, is_for: bool) -> bool:
    """An iteration is about to begin. Returns whether native code has taken its place."""
    stager = _stager()
    if stager is None:
        return False
    cursor, stager.cursor = stager.cursor, None
    if is_for and (cursor is None or cursor.place != place):
        return False
    return stager.stage(sys._getframe(1), place, cursor if is_for else None)


def _outcome() -> Outcome:
    stager = _stager()
    assert stager is not None
    return stager.outcome  # type: ignore[no-any-return]


def breaks() -> bool:
    return _outcome().ending is Ending.BREAK


def returns() -> bool:
    return _outcome().ending is Ending.RETURN


def staged_value() -> Any:
    stager = _stager()
    assert stager is not None
    value, stager.outcome = stager.outcome.value, Outcome(Ending.NONE)
    return value


class _Pending(threading.local):
    """The first iterable of a comprehension, between `comprehend` and `pending`."""

    iterable: Any = None


_pending = _Pending()


def comprehend(place: Place, iterable: Any) -> bool:
    """Returns whether native code has computed the comprehension over `iterable`."""
    if context.tracer is not None and (stager := _stager()) is not None:
        if stager.stage(sys._getframe(1), place, Cursor(place, iterable)):
            return True
    _pending.iterable = iterable
    return False


def pending() -> Any:
    iterable, _pending.iterable = _pending.iterable, None
    return iterable


def loop_at(code: CodeType, place: Place) -> tuple[ast.AST, ast.AST] | None:
    """The syntax of a loop, and that of its function."""
    definition = definition_of(code)
    nodes = ast.walk(definition) if definition else ()
    found = [node for node in nodes if isinstance(node, LOOPS) and place_of(node) == place]
    return (found[0], definition) if definition and len(found) == 1 else None
