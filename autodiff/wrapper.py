"""What a transform returns: a callable that looks like the function, and can be pickled."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any

from autodiff.follow.scope import scoped
from gradients.errors import refusal


class Transformed:
    """Calls `run(function, *options, args, kwargs)`."""

    def __init__(self, run: Callable[..., Any], function: Any, *options: Any) -> None:
        if not callable(function):
            raise refusal(
                f"Expected a function, not {type(function).__name__}.",
                "Pass the function itself, and call the result: ad.grad(f)(x).",
                also=TypeError,
            )
        update_wrapper(self, function, updated=())
        self._run, self._function, self._options = run, function, options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return scoped(self._run, self._function, *self._options, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        holder = sys.modules.get(self.__module__)
        if getattr(holder, getattr(self, "__qualname__", ""), None) is self:
            return self.__qualname__  # type: ignore[attr-defined] # used as a decorator
        return self.recipe()

    def recipe(self) -> tuple[Any, ...]:
        """The class and its arguments, from which pickle makes an equal one."""
        return type(self), (self._run, self._function, *self._options)

    def __repr__(self) -> str:
        name = getattr(self._function, "__qualname__", None)
        inner = self._function if isinstance(self._function, Transformed) or not name else name
        return f"{self._run.__name__.strip('_')}({inner})"


def transformed(run: Callable[..., Any], function: Any, *options: Any) -> Any:
    return Transformed(run, function, *options)
