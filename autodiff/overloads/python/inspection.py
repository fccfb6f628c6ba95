"""Builtins that inspect a value. In followed code they see the NumPy value, not the Tensor."""

from functools import partial
from typing import Any

from autodiff.overloads.python.replacements import replacement
from autodiff.tape import Tensor, fingerprinted, lift, raw_value, unlift
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import captures, context
from gradients.errors import calling_frame
from gradients.origins import ENGINE

_ABSENT = object()


def _plain(value: Any) -> Any:
    return raw_value(value) if type(value) is Tensor else value


@replacement(type)
def type_of(*args: Any, **kwargs: Any) -> type:
    if len(args) == 3 and isinstance(args[2], dict):  # a new class, in the caller's module
        module = calling_frame(ENGINE).f_globals.get("__name__")
        return type(args[0], args[1], {"__module__": module} | args[2], **kwargs)
    if len(args) == 1 and not kwargs:
        stands_in = hasattr(type(args[0]), "__unlift__")
        return args[0].__class__ if stands_in else type(_plain(args[0]))
    return type(*args, **kwargs)


@replacement(isinstance)
def is_instance(value: Any, kinds: Any, /) -> bool:
    if type(kinds) is not type:
        captures().instance(_plain(value), kinds)
    if type(value) is not Tensor:
        return isinstance(value, kinds)
    asks_for_tensor = kinds is Tensor or (type(kinds) is tuple and Tensor in kinds)
    return asks_for_tensor or isinstance(raw_value(value), kinds)


@replacement(id)
def identity(value: Any, /) -> int:
    if type(value := unlift(value)) is not Tensor:
        captures().distinguish(value)
    return id(value)


@replacement(hash)
def hash_of(value: Any, /) -> int:
    """`hash`, noted on the tape: unlike a dict's lookup, it has no equality test to show."""
    replace_tensors(value, partial(fingerprinted, how="hashed, as for the key of a cache"))
    if context.follower is not None and context.follower.taint is not None:
        context.follower.taint.digest(value)
    return hash(value)


@replacement(getattr)
def get_attribute(value: Any, name: str, default: Any = _ABSENT, /) -> Any:
    value = lift(value)
    try:
        if type(value) is Tensor:
            getattr(raw_value(value), name)
        elif context.follower is not None:
            context.follower.instrument_class(type(value))
            if (number := captures().lifted_scalar(value, name)) is not None:
                return number
            captures().attribute(value, name)
        return lift(getattr(value, name))
    except AttributeError:
        if default is _ABSENT:
            raise
        return default


@replacement(hasattr)
def has_attribute(value: Any, name: str, /) -> bool:
    if type(lift(value)) is Tensor:
        return hasattr(_plain(value), name)
    return get_attribute(value, name, has_attribute) is not has_attribute


@replacement(setattr)
def set_attribute(target: Any, name: str, value: Any, /) -> None:
    if context.follower is not None:
        context.follower.instrument_class(type(target))
    captures().store(target, name)
    setattr(lift(target), name, unlift(value))
