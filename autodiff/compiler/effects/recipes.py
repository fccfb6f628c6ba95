"""Recipes: how a replay makes a Python value that an effect stores or passes on.

A captured object is fetched again by its path, an array or a number comes from the kernels, and a
container or a record that the call made is built anew around those.
"""

import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta, tzinfo
from enum import Enum
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.guards import objects
from autodiff.compiler.guards.captured_state import CapturedState
from autodiff.compiler.guards.check import Path
from autodiff.follow.source import is_instrumented
from autodiff.tape import Tensor, walker
from gradients.origins import FOLLOWED, origin_of

_UNCHANGING = (
    np.number,
    np.bool_,
    np.dtype,
    Enum,
    PurePath,
    date,
    timedelta,
    tzinfo,
    re.Pattern,
    re.Match,
)
_DEEPEST = 50


class Frame(NamedTuple):
    """The values of one replay."""

    inputs: Sequence[Any]  # what the guards have fetched
    leaves: list[Any]  # the arrays and numbers that recipes ask for
    made: dict[int, Any]  # objects that are made once, by a key of the recording's


Recipe = Callable[[Frame], Any]


class Call(NamedTuple):
    """A call, in the place of its result. Its arguments may be other Calls."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Made(NamedTuple):
    """The object that a source has put into the frame under `key`."""

    key: int


class Fixed(NamedTuple):
    """An object that every call reaches without a path."""

    value: Any


def is_constant(value: Any) -> bool:
    """Whether every replay may use this very object."""
    kind = type(value)
    if kind is FunctionType:
        return not (is_instrumented(value.__code__) or value.__closure__)
    if kind is BuiltinFunctionType:
        return issubclass(type(value.__self__), ModuleType | type | None)
    if issubclass(kind, type):
        return "<locals>" not in value.__qualname__
    return kind in walker.ATOMS or issubclass(kind, (*_UNCHANGING, np.ufunc, ModuleType))


class Recipes:
    """Writes the recipes of one recording.

    Attributes:
        leaves: The values that `Results` has to supply, in the order of `Frame.leaves`.
        origins: By id, an object of the recorded call, and where a replay gets its own.
    """

    def __init__(self, state: CapturedState) -> None:
        self.state = state
        self.leaves: list[Any] = []
        self.origins: dict[int, tuple[Any, Path | Call | Made]] = {}
        self._known: dict[int, tuple[Any, Recipe]] = {}
        self._open: set[int] = set()

    def of(self, value: Any) -> Recipe:
        key = id(value)
        if key in self._open or len(self._open) == _DEEPEST:
            self.state.tracer.effect(
                "it keeps or shows objects that are nested without end\nKeep the numbers instead."
            )
            return lambda frame: None
        if key not in self._known:
            self._open.add(key)
            self._known[key] = value, self._write(value)
            self._open.remove(key)
        return self._known[key][1]

    def _write(self, value: Any) -> Recipe:
        kind = type(value)
        if id(value) in self.origins:
            return self.of(self.origins[id(value)][1])
        if kind is Path:
            position = self.state.pass_on(value.name)
            return lambda frame: frame.inputs[position]
        if kind is Made:
            return lambda frame: frame.made[value.key]
        if kind is Fixed:
            return lambda frame: value.value
        if kind is MethodType and not self.state.path(value):
            return self.of(Call(MethodType, (value.__func__, value.__self__), {}))
        if kind is Call:
            return _once(id(value), self._call(value))
        if (path := self.state.path(value)) is not None:
            return self.of(path)
        if is_constant(value):
            return lambda frame: value
        if (rebuild := self._rebuilder(value)) is not None:
            return _once(id(value), rebuild)
        index = len(self.leaves)
        self.leaves.append(value)  # `Results` reports one that is neither an array nor a number
        return lambda frame: frame.leaves[index]

    def _call(self, call: Call) -> Recipe:
        function, args = call.function, list(map(self.of, call.args))
        kwargs = {name: self.of(value) for name, value in call.kwargs.items()}
        if not kwargs:
            return lambda frame: function(*[arg(frame) for arg in args])
        return lambda frame: function(
            *[arg(frame) for arg in args], **{name: arg(frame) for name, arg in kwargs.items()}
        )

    def _rebuilder(self, value: Any) -> Recipe | None:
        """The recipe of a new container, or of a new object that is only its attributes."""
        kind = type(value)
        if issubclass(kind, np.ndarray | Tensor) or not (
            is_constant(kind) or self.state.path(kind)
        ):
            return None
        if (items := walker.items(value)) is not None:
            make = self._container(value, list(items))
        elif kind is SimpleNamespace or _is_plain_record(value):
            new: Any = kind.__new__ if kind is SimpleNamespace else object.__new__
            make = lambda frame: new(kind)
        else:
            return None
        fields = {name: self.of(held) for name, held in walker.attributes(value).items()}

        def make_with_fields(frame: Frame) -> Any:
            made = make(frame)
            for name, recipe in fields.items():
                walker.set_attribute(made, name, recipe(frame))
            return made

        return make_with_fields if fields else make

    def _container(self, value: Any, items: list[Any]) -> Recipe:
        kind, keys, parts = type(value), walker.keys(value), list(map(self.of, items))
        if kind is list or kind is tuple:
            return lambda frame: kind([part(frame) for part in parts])
        if kind is dict:
            pairs = list(zip(map(self.of, keys or ()), parts))
            return lambda frame: {key(frame): part(frame) for key, part in pairs}
        if not all(map(is_constant, walker.leaves(keys or ()))):
            self.state.tracer.effect(f"it keeps a {kind.__name__} with such keys\nUse a dict.")
        blank = walker.rebuilt(value, [None] * len(parts))
        return lambda frame: walker.rebuilt(blank, [part(frame) for part in parts])


def _is_plain_record(value: Any) -> bool:
    is_followed = origin_of(type(value)) in FOLLOWED
    return is_followed and objects.is_record(value) and not hasattr(type(value), "__del__")


def _once(key: int, recipe: Recipe) -> Recipe:
    """Two uses of one object in the recording are uses of one object in a replay."""

    def once(frame: Frame) -> Any:
        if key not in frame.made:
            frame.made[key] = recipe(frame)
        return frame.made[key]

    return once
