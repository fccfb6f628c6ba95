"""Primitives: the operations that a tape records whole."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from gradients.operation import Array

_PLAIN = frozenset({np.ndarray, np.float64, float, int})


class Primitive:
    """A named function of plain arrays. Positional arguments are inputs, keywords are attrs.

    Like a NumPy function, it asks its arguments whether one of them wants to record the call,
    so a rule can use it without knowing the engine. The function must be pure, must not return
    memory shared with an input unless `aliases` says so, and returns an array or a tuple of them.
    """

    __slots__ = ("aliases", "builtin", "composite", "function", "name")

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        aliases: bool = False,
        builtin: bool = True,
        composite: bool = False,
    ) -> None:
        self.name = name
        self.function = function
        self.aliases = aliases  # the result may be a view of the first input
        self.builtin = builtin  # the compiler may take the name at its word
        self.composite = composite  # the function runs on Tensors too, so `jit` traces through it

    def __call__(self, *inputs: Array, **attrs: Any) -> Any:
        for operand in inputs:
            if type(operand) not in _PLAIN:
                record = getattr(type(operand), "__apply_primitive__", None)
                if record is not None:
                    return record(self, inputs, attrs)
        return self.function(*inputs, **attrs)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def primitive(name: str, **options: bool) -> Callable[[Callable[..., Any]], Primitive]:
    """Decorator form of `Primitive`."""
    return lambda function: Primitive(name, function, **options)


@cache
def ufunc_primitive(ufunc: np.ufunc) -> Primitive:
    """Every ufunc is a primitive under its own name."""
    return Primitive(ufunc.__name__, ufunc)


def frozen(value: Any) -> Any:
    """A key that is equal for equal attrs."""
    kind = type(value)
    if kind in (tuple, list):
        return kind, *map(frozen, value)
    if kind is dict:
        return tuple([(name, frozen(item)) for name, item in value.items()])
    if issubclass(kind, float | complex | np.inexact | slice):
        return repr(value)
    if kind is np.ndarray:
        return value.shape, value.dtype, value.tobytes()
    if is_dataclass(kind) and kind.__hash__ is not object.__hash__:
        return kind, *[frozen(getattr(value, member.name)) for member in fields(kind)]
    try:
        hash(value)
    except TypeError:
        return id(value)  # whoever keeps the key keeps the attrs, and so their ids, alive
    return kind, value
