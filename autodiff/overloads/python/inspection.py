"""Builtins that inspect a value. In followed code they see the NumPy value, not the Tensor."""

from typing import Any

from autodiff.overloads.table import overload
from autodiff.tape.adoption import see, unsee
from autodiff.tape.context import context
from autodiff.tape.tensor import Tensor, data_of

_ABSENT = object()


def _plain(value: Any) -> Any:
    return data_of(value) if type(value) is Tensor else value


@overload(type)
def type_of(*args: Any, **kwargs: Any) -> type:
    return type(_plain(args[0])) if len(args) == 1 else type(*args, **kwargs)


@overload(isinstance)
def is_instance(value: Any, kinds: Any, /) -> bool:
    asks_for_tensor = kinds is Tensor or (type(kinds) is tuple and Tensor in kinds)
    return isinstance(value if asks_for_tensor else _plain(value), kinds)


@overload(getattr, always=True)
def get_attribute(value: Any, name: str, default: Any = _ABSENT, /) -> Any:
    value = see(value)
    try:
        if type(value) is Tensor:
            getattr(value._data, name)
        elif context.tracer is not None:
            context.tracer.captures.attribute(value, name)
        return see(getattr(value, name))
    except AttributeError:
        if default is _ABSENT:
            raise
        return default


@overload(hasattr, always=True)
def has_attribute(value: Any, name: str, /) -> bool:
    return get_attribute(_plain(value), name, has_attribute) is not has_attribute


@overload(setattr, always=True)
def set_attribute(target: Any, name: str, value: Any, /) -> None:
    if context.tracer is not None:
        context.tracer.captures.store(target, name)
    setattr(see(target), name, unsee(value))
