"""What instrumented code calls; see `rewrite`. On a thread that follows nothing, each is a no-op.

Loads of names, attributes and items are inspected only while `lifting` is not empty: when some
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

from autodiff import tape
from autodiff.follow.arithmetic import OPERATORS
from autodiff.follow.escape import check_escape
from autodiff.follow.holders import doubt_holder
from autodiff.follow.loops import (
    Cursor,
    breaks,
    composing,
    comprehend,
    iterations,
    pending,
    realised,
    returns,
    stage,
    staged_value,
)
from autodiff.follow.proxies import Attributes, Items, Updating
from autodiff.follow.scalars import current, lifted_scalars
from autodiff.follow.text import format_value
from autodiff.overloads.numpy.memory import raw_memory
from autodiff.overloads.pandas import IS_PANDAS
from autodiff.overloads.python.functional import steppable
from autodiff.overloads.standins.base import STAND_INS, lifted_if_owned
from autodiff.overloads.standins.subclasses import Subclass, Super, original, without_class
from autodiff.tape import (
    Tensor,
    concretise,
    concretise_shape,
    doubt_special_case,
    is_watched,
    kind_of,
    raw_value,
)
from autodiff.tape.arguments import ATOMS
from autodiff.tape.context import captures, context, lifting, mark_iteration
from gradients.origins import ENGINE, file_origin

__all__ = ["lifting", "mark_iteration"]
__all__ += ["breaks", "composing", "comprehend", "pending", "returns", "stage", "staged_value"]

_SIMPLE = ATOMS | {Tensor, list, tuple, dict}
_WITHOUT_PROPERTIES = _SIMPLE | {ModuleType, np.ndarray}
_UNROLLED = 4  # a loop this short, inside another, is compiled as part of that one's body


def inspect_loads() -> None:
    """Inspect loads until this thread's recorders and followed calls have ended."""
    lifting.add(threading.get_ident())


def lift(value: Any) -> Any:
    kind = type(value)
    if lifted_scalars and id(value) in lifted_scalars:
        return current(value)
    if kind in _SIMPLE:
        return value
    follower = context.follower
    if follower is None:
        return value
    if kind is np.ndarray:
        return tape.lift(value)
    if kind not in follower.classes:
        follower.instrument_class(kind)
    if lifting:
        if kind in follower.holders:
            doubt_holder(value)
        if STAND_INS[kind] is Subclass and kind is not Subclass:
            return lifted_if_owned(value)
        if issubclass(kind, np.ndarray):
            check_escape(kind, "has its own arithmetic", value)
        elif issubclass(kind, np.void):  # a record, which is a view of its array
            check_escape(kind, "is not followed", vars(np.void)["base"].__get__(value))
        elif kind in follower.sourceless:
            method, why = follower.sourceless[kind]
            check_escape(method, f"was not followed, because {why}", value)
    return value


def call(function: Any) -> Any:
    follower = context.follower
    if follower is None:
        return function
    known = follower.resolved[1 if lifting else 0].get(id(function))
    return follower.resolve(function) if known is None else known[1]


def attributes(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is Tensor or (kind in _WITHOUT_PROPERTIES and not lifting):
        return owner
    if kind is super and type(owner.__self__) is Subclass:
        return Super(owner)
    follower = context.follower
    if follower is None:
        return owner
    if kind not in follower.classes:
        follower.instrument_class(kind)
    return (
        Attributes(owner, lift)
        if lifting or kind in follower.intercepting or IS_PANDAS[kind]
        else owner
    )


def private(owner: Any, name: str) -> Any:
    """The owner in `owner.name`, for a name that a Tensor keeps to itself, as `_plain`."""
    return raw_value(lift(owner)) if type(lift(owner)) is Tensor else attributes(owner, name)


def exposing(owner: Any, name: str) -> Any:
    """The owner in `owner.__array_interface__`, which gives away the address of its memory."""
    numbers = without_class(lift(owner))
    if type(numbers) is not Tensor:
        return attributes(owner, name)
    if sys._getframe(1).f_globals["__name__"] == "numpy.ma.core":
        return concretise_shape(numbers)  # it compares addresses, to tell a view from a copy
    return raw_memory(numbers, "handed out by its address")


def items(container: Any) -> Any:
    kind = type(container)
    if kind is Tensor or (kind in _SIMPLE and not lifting) or context.follower is None:
        return container
    return Items(container, lift)


def keyed_items(container: Any) -> Any:
    """`items`, for a key that is computed after it, perhaps from the digits of a watched value."""
    return Items(container, lift) if type(container) is dict else items(container)


def updating(owner: Any) -> Any:
    return owner if type(owner) is Tensor or context.follower is None else Updating(owner)


def loop(iterable: Any, pattern: Any, place: Any = None) -> Any:
    follower = context.follower
    if follower is None:
        return realised(iterable)
    tracer, steps = follower.tracer, steppable(lift(realised(iterable)))
    if pattern and type(steps) is not Tensor:
        steps = map(unpacked, steps, repeat(pattern))
    if tracer is None:
        return steps
    if tracer.loop_depth and type(iterable) in (range, list, tuple) and not iterable[_UNROLLED:]:
        return steps
    return iterations(tracer, Cursor(place, iterable), iter(steps))


def unpacked(value: Any, pattern: tuple[Any, ...]) -> Any:
    """`value`, with the arrays that `pattern` takes apart lifted to their Tensors."""
    if not lifting or context.follower is None:
        return value
    value = steppable(lift(value))
    if not any(pattern) or isinstance(value, Tensor) or not hasattr(type(value), "__iter__"):
        return value
    if ... in pattern:
        value, star = list(value), pattern.index(...)
        pattern = pattern[:star] + (None,) * (len(value) - len(pattern) + 1) + pattern[star + 1 :]
    parts = iter(pattern)
    return (unpacked(item, part) if (part := next(parts, None)) else item for item in value)


def spread(arguments: Any) -> Any:
    """The operand of a star in a call or a display."""
    if not lifting or context.follower is None:
        return arguments
    arguments = steppable(lift(arguments))
    return map(lift, arguments) if hasattr(type(arguments), "__iter__") else arguments


def delegated(source: Any) -> Any:
    """The operand of `yield from`. A generator stays itself, so that it gets what is sent."""
    if context.tracer is None:
        return source
    captures().stepped(source)
    return source if hasattr(type(source), "send") else spread(source)


def caught() -> None:
    """An `except` clause begins. Catching a division by zero is a test of the divisor."""
    error = sys.exception()
    if isinstance(error, ZeroDivisionError | FloatingPointError) and context.follower is not None:
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        ours = takewhile(lambda x: file_origin[x.f_code.co_filename] is ENGINE, frames[::-1])
        if any(is_watched(operand) for frame in ours for operand in frame.f_locals.values()):
            doubt_special_case()


def compared(value: Any) -> Any:
    if type(value) not in ATOMS and context.tracer is not None:
        context.tracer.captures.specialise(value)
    return value


def contained(item: Any, container: Any) -> bool:
    """`item in container`."""
    if context.tracer is not None:
        if container is sys.modules:
            context.tracer.captures.call(operator.contains, (container, item), {})
        else:
            compared(item)
            context.tracer.captures.specialise_keys(container)
            if issubclass(type(container), Iterator):
                context.tracer.captures.whole(container)
    return item in container


def formatted(value: Any, conversion: str, spec: str) -> str:
    """A field of an f-string."""
    if context.tracer is None:
        return format_value(value, conversion, spec)
    return captures().perform(format_value, (value, conversion, spec), {}, _guarded_field)  # type: ignore[no-any-return]


def _guarded_field(value: Any, conversion: str, spec: str) -> str:
    if type(value) not in ATOMS:
        captures().spelled([value], by_str=conversion in "s")
    return format_value(value, conversion, spec)


def joined(*parts: str) -> str:
    """An f-string."""
    if context.tracer is None:
        return "".join(parts)
    return captures().perform(str.join, ("", parts), {}, str.join)  # type: ignore[no-any-return]


def identity(value: Any) -> Any:
    if type(value) is Tensor and kind_of(value) in (bool, np.bool_):
        return concretise(value)  # each truth value is one object: `is True`, `is np.ma.nomask`
    value = original(value) if lifting else value
    if context.tracer is not None and type(value) not in ATOMS:
        if (given := context.tracer.captures.identity(value)) is not None:
            return given
        context.tracer.captures.distinguish(value)
    return tape.unlift(value) if lifting else value


def _equality(compare: Any, left: Any, right: Any) -> Any:
    follower = context.follower
    if follower is not None:
        left, right = compared(lift(left)), compared(lift(right))
        if follower.taint is not None:
            follower.taint.compared(left, right)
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
