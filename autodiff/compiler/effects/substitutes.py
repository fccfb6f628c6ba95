"""Substitutes: what a recorded function holds in the place of a value that differs in each replay.

Python reads a string or a list in ways that no hook sees, such as `if history:`. A substitute
passes each use to its listener. Once that is gone it acts as its value, until `follow.leaks` puts
the value in its place.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from autodiff.tape.context import context

Listener = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Makes the call `function(*args, **kwargs)`, in which the substitute is an argument."""

_CONVERSIONS: Any = (bool, len, hash, iter, reversed, str, repr, format, float, int, operator.index)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod")
_OPERATORS = "eq ne lt le gt ge abs neg iadd imul getitem setitem delitem contains".split()  # noqa: SIM905


class Substitute:
    """The base of `Proxy` and `Text`. Its own names are private, so that they hide none."""

    __slots__ = ()
    _value: Any
    _listener: Listener | None
    _scope_mark: object  # as a Tensor's, so that the scope knows when one has leaked

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def __unlift__(self) -> Any:
        return self._value if self._listener is None else self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _use(self, convert, self, operator.methodcaller("__reduce_ex__", protocol))


class Proxy(Substitute):
    """The substitute for any object but a string."""

    __slots__ = ("_listener", "_scope_mark", "_value")

    def __getattr__(self, name: str) -> Any:
        member = getattr(type(self._value), name, None)
        if name.startswith("__"):
            raise AttributeError(name)
        if callable(member):
            return partial(_use, self, member, self)
        return _use(self, getattr, self, name)


class Text(Substitute, str):  # type: ignore[misc]
    """The substitute for a string, which has to be one."""

    __slots__ = ("_listener", "_scope_mark", "_value")


def substitute(value: Any, listener: Listener) -> Substitute:
    made = Text(value) if type(value) is str else Proxy()
    made._value, made._listener, made._scope_mark = value, listener, context.mark
    return made


def release(made: Any) -> None:
    made._listener = None


def value_of(value: Any) -> Any:
    return value._value if issubclass(type(value), Substitute) else value


def convert(value: Any, conversion: Callable[..., Any], *args: Any) -> Any:
    """A use whose result Python takes at once, so that it cannot be another substitute."""
    return conversion(value, *args)


def _use(made: Substitute, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if made._listener is None:
        return function(*map(value_of, args), **kwargs)
    return made._listener(function, args, kwargs)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: _use(self, function, self, *args, **kwargs)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: _use(self, function, other, self)


def _converting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: _use(self, convert, self, function, *args)


_METHODS = {f"__{function.__name__}__": _converting(function) for function in _CONVERSIONS}
_METHODS |= {f"__{x}__": _method(getattr(operator, x)) for x in (*_ARITHMETIC, *_OPERATORS)}
_METHODS |= {f"__r{x}__": _reflected(getattr(operator, x)) for x in _ARITHMETIC}
for _name, _member in _METHODS.items():
    setattr(Substitute, _name, _member)
for _name, _member in vars(str).items():
    if type(_member) is type(str.join) and not _name.startswith("_"):
        setattr(Text, _name, _method(_member))
