"""What rewritten code calls; see `rewrite`. On a thread that follows nothing, each is a no-op.

Loads of names, attributes and items are inspected only while `adopting` is not empty: when some
plain array stands for a Tensor, or the compiler is recording.
"""

import operator
import sys
import threading
from collections.abc import Iterator
from functools import partial
from itertools import repeat, takewhile
from traceback import walk_tb
from types import ModuleType
from typing import Any

import numpy as np

from autodiff.follow.arithmetic import OPERATORS
from autodiff.follow.holders import doubt_holder
from autodiff.follow.numbers import current, varying
from autodiff.follow.proxies import Attributes, Items, Updating
from autodiff.follow.reach import guard_adopted
from autodiff.overloads.arguments import ATOMS
from autodiff.overloads.numpy.memory import raw_memory
from autodiff.overloads.python.functional import steppable
from autodiff.overloads.standins.base import STAND_INS, seen
from autodiff.overloads.standins.subclasses import Subclass, Super, original
from autodiff.tape import adoption
from autodiff.tape.context import adopting, context, mark_iteration
from autodiff.tape.doubts import doubt_special_case
from autodiff.tape.tensor import Tensor, is_watched
from gradients.errors import ENGINE, author_of

__all__ = ["adopting", "mark_iteration"]

_SIMPLE = ATOMS | {Tensor, list, tuple, dict}
_WITHOUT_PROPERTIES = _SIMPLE | {ModuleType, np.ndarray}
_UNROLLED = 4  # a loop this short, inside another, is compiled as part of that one's body


def inspect_loads() -> None:
    """Inspect loads until this thread's recorders and followed calls have ended."""
    adopting.add(threading.get_ident())


def see(value: Any) -> Any:
    kind = type(value)
    if kind in _SIMPLE:
        return current(value) if varying else value
    follower = context.follower
    if follower is None:
        return value
    if kind is np.ndarray:
        return adoption.see(value)
    if kind not in follower.classes:
        follower.meet(kind)
    if adopting:
        if kind in follower.holders:
            doubt_holder(value)
        if kind is np.matrix or (STAND_INS[kind] is Subclass and kind is not Subclass):
            return seen(value)
        if issubclass(kind, np.ndarray):
            guard_adopted(kind, "has its own arithmetic", value)
        elif issubclass(kind, np.void):  # a record, which is a view of its array
            guard_adopted(kind, "is not followed", vars(np.void)["base"].__get__(value))
        elif kind in follower.sourceless:
            method, why = follower.sourceless[kind]
            guard_adopted(method, f"was not followed, because {why}", value)
    return value


def call(function: Any) -> Any:
    follower = context.follower
    if follower is None:
        return function
    known = follower.resolved[1 if adopting else 0].get(id(function))
    return follower.resolve(function) if known is None else known[1]


def attributes(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is Tensor or (kind in _WITHOUT_PROPERTIES and not adopting):
        return owner
    if kind is super and type(owner.__self__) is Subclass:
        return Super(owner)
    follower = context.follower
    if follower is None:
        return owner
    if kind not in follower.classes:
        follower.meet(kind)
    return Attributes(owner, see) if adopting or kind in follower.intercepting else owner


def private(owner: Any, name: str) -> Any:
    """The owner in `owner.name`, for a name that a Tensor keeps to itself, as `_plain`."""
    return see(owner)._plain if type(see(owner)) is Tensor else attributes(owner, name)


def exposing(owner: Any, name: str) -> Any:
    """The owner in `owner.__array_interface__`, which gives away the address of its memory."""
    if type(see(owner)) is Tensor:
        return raw_memory(see(owner), "handed out by its address")
    return attributes(owner, name)


def items(container: Any) -> Any:
    kind = type(container)
    if kind is Tensor or (kind in _SIMPLE and not adopting) or context.follower is None:
        return container
    return Items(container, see)


def keyed_items(container: Any) -> Any:
    """`items`, for a key that is computed after it, perhaps from the digits of a watched value."""
    return Items(container, see) if type(container) is dict else items(container)


def updating(owner: Any) -> Any:
    return owner if type(owner) is Tensor or context.follower is None else Updating(owner)


def loop(iterable: Any, pattern: Any) -> Any:
    follower = context.follower
    if follower is None:
        return iterable
    tracer, steps = follower.tracer, steppable(see(iterable))
    if pattern and type(steps) is not Tensor:
        steps = map(unpacked, steps, repeat(pattern))
    if tracer is None:
        return steps
    short = type(iterable) in (range, list, tuple) and len(iterable) <= _UNROLLED
    return steps if short and tracer.loop_depth else _turns(tracer, iter(steps))


def _turns(tracer: Any, iterator: Iterator[Any]) -> Iterator[Any]:
    tracer.loop_depth += 1
    try:
        tracer.cut()
        for value in iterator:
            yield value
            tracer.cut()
    finally:
        tracer.loop_depth -= 1


def unpacked(value: Any, pattern: tuple[Any, ...]) -> Any:
    """`value`, with the arrays that `pattern` takes apart seen as their Tensors."""
    if not adopting or context.follower is None:
        return value
    value = steppable(see(value))
    if not any(pattern) or isinstance(value, Tensor) or not hasattr(type(value), "__iter__"):
        return value
    if ... in pattern:
        value, star = list(value), pattern.index(...)
        pattern = pattern[:star] + (None,) * (len(value) - len(pattern) + 1) + pattern[star + 1 :]
    parts = iter(pattern)
    return (unpacked(item, part) if (part := next(parts, None)) else item for item in value)


def spread(arguments: Any) -> Any:
    """The operand of a star in a call."""
    if not adopting or context.follower is None:
        return arguments
    arguments = steppable(see(arguments))
    return map(see, arguments) if hasattr(type(arguments), "__iter__") else arguments


def caught() -> None:
    """An `except` clause begins. Catching a division by zero is a test of the divisor."""
    error = sys.exception()
    if isinstance(error, ZeroDivisionError | FloatingPointError) and context.follower is not None:
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        ours = takewhile(lambda frame: author_of[frame.f_code.co_filename] == ENGINE, frames[::-1])
        if any(is_watched(operand) for frame in ours for operand in frame.f_locals.values()):
            doubt_special_case()


def compared(value: Any) -> Any:
    if type(value) not in ATOMS and context.tracer is not None:
        context.tracer.captures.specialise(value)
    return value


def formatted(value: Any, by_str: bool) -> Any:
    if type(value) not in ATOMS and context.tracer is not None:
        context.tracer.captures.spelled([value], by_str)
    return value


def identity(value: Any) -> Any:
    value = original(value) if adopting else value
    if (
        context.tracer is not None
        and (given := context.tracer.captures.identity(value)) is not None
    ):
        return given
    return adoption.unsee(compared(value)) if adopting else value


def _equality(compare: Any, left: Any, right: Any) -> Any:
    follower = context.follower
    if follower is not None:
        left, right = compared(see(left)), compared(see(right))
        if follower.spellings is not None:
            follower.spellings.compared(left, right)
    return compare(left, right)


equal, unequal = partial(_equality, operator.eq), partial(_equality, operator.ne)
globals().update({f"op_{name}": hook for name, hook in OPERATORS.items()})

OPERATOR_FUNCTIONS = {
    id(getattr(operator, f"__{name}__")): hook for name, hook in OPERATORS.items()
} | {
    id(operator.getitem): lambda owner, index, /: items(owner)[index],
    id(operator.setitem): lambda owner, index, value, /: operator.setitem(
        items(owner), index, value
    ),
}
"""By id: what the functions of the `operator` module become."""
