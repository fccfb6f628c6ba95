"""Standard functions that are replaced whatever their arguments, with no look at those first."""

from collections.abc import Callable
from typing import Any, TypeVar

from autodiff.overloads.table import overload

F = TypeVar("F", bound=Callable[..., Any])

REPLACEMENTS: dict[int, Callable[..., Any]] = {}


def replacement(original: Any) -> Callable[[F], F]:
    """An overload that takes every form of the call, and raises Python's own errors."""

    def add(function: F) -> F:
        if original is not None:
            REPLACEMENTS[id(original)] = overload(original, always=True)(function)
        return function

    return add
