"""Overloads of standard functions that are always called, without a scan of the arguments."""

from collections.abc import Callable
from typing import Any, TypeVar

from autodiff.overloads.table import Reason, overload

F = TypeVar("F", bound=Callable[..., Any])

REPLACEMENTS: dict[int, Callable[..., Any]] = {}


def replacement(original: Any, reason: Reason | None = None) -> Callable[[F], F]:
    """An overload that takes every form of the call, and raises Python's own errors."""

    def add(function: F) -> F:
        if original is not None:
            REPLACEMENTS[id(original)] = overload(original, reason=reason, always=True)(function)
        return function

    return add
