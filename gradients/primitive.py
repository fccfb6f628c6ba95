"""Primitives: the operations that a tape records whole."""

from collections.abc import Callable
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

    __slots__ = ("aliases", "builtin", "function", "name")

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        aliases: bool = False,
        builtin: bool = True,
    ) -> None:
        self.name = name
        self.function = function
        self.aliases = aliases  # the result may be a view of the first input
        self.builtin = builtin  # the compiler may take the name at its word

    def __call__(self, *inputs: Array, **attrs: Any) -> Any:
        for operand in inputs:
            if type(operand) not in _PLAIN:
                record = getattr(type(operand), "__apply_primitive__", None)
                if record is not None:
                    return record(self, inputs, attrs)
        return self.function(*inputs, **attrs)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def primitive(name: str, *, aliases: bool = False) -> Callable[[Callable[..., Any]], Primitive]:
    """Decorator form of `Primitive`."""
    return lambda function: Primitive(name, function, aliases=aliases)


@cache
def ufunc_primitive(ufunc: np.ufunc) -> Primitive:
    """Every ufunc is a primitive under its own name."""
    return Primitive(ufunc.__name__, ufunc)
