"""The Follower: what each callee becomes during one outermost followed call."""

from collections.abc import Callable
from functools import _lru_cache_wrapper, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

from autodiff.follow import hooks, library, swaps  # noqa: F401 - rewritten code refers to hooks
from autodiff.follow.authors import Author, author
from autodiff.follow.source import is_rewritten, twin_of
from autodiff.overloads.arguments import Holds, scan
from autodiff.overloads.table import lookup, name_of
from autodiff.tape.adoption import see
from autodiff.tape.context import context, release_adopted, unfollowed
from gradients.errors import ENGINE, calling_frame


def follow(function: Callable[..., Any], overloads: bool = True) -> Callable[..., Any]:
    """`function`, with its calls followed. Without `overloads`, its own overload is passed by."""

    def followed(*args: Any, **kwargs: Any) -> Any:
        outer = context.follower
        follower = context.follower = outer or Follower()
        try:
            callee = follower.resolve(function) if overloads else library.source_of(function)
            return see(callee(*args, **kwargs))
        finally:
            if outer is None:
                context.follower = None
                follower.finish()

    return followed


class Follower:
    def __init__(self) -> None:
        self.classes: set[type] = set()
        # By id: a callee, kept alive so that its id stays its own, and what it became.
        self._resolved: dict[int, tuple[Any, Any]] = {}
        self._swapped: list[FunctionType] = []

    def finish(self) -> None:
        for function in self._swapped:
            swaps.restore(function)
        release_adopted()

    def resolve(self, callee: Any) -> Any:
        """What followed code calls in the place of `callee`."""
        known = self._resolved.get(id(callee))
        if known is not None:
            return known[1]
        kind = type(callee)
        if kind is MethodType:
            self.meet(type(callee.__self__))
            return MethodType(self.resolve(callee.__func__), callee.__self__)
        if kind is BuiltinMethodType and library.is_bound(callee):
            return library.bound_method(callee)
        if kind is partial:
            return partial(self.resolve(callee.func), *callee.args, **callee.keywords)
        if kind is FunctionType and is_rewritten(swaps.unswapped_code(callee)):
            return self.clone(callee)  # made by followed code, perhaps one in each turn of a loop
        found = self._resolve(callee)
        self._resolved[id(callee)] = callee, found
        return found

    def _resolve(self, callee: Any) -> Any:
        who = author(callee)
        if who is Author.ENGINE:
            return callee
        if type(callee) is _lru_cache_wrapper and who is not Author.NUMERIC:
            return partial(self._call_cached, callee)
        special = getattr(type(callee), "__call__", None)  # noqa: B004 - the method, not a test
        if lookup(callee) is None:
            if type(special) is FunctionType and not isinstance(callee, type):
                return self.resolve(MethodType(special, callee))
            if who is Author.PYTHON:
                return self.source(callee)
        return library.stand_in(callee, who)

    def source(self, callee: Any) -> Any:
        """A Python function or class, running its own source."""
        if isinstance(callee, type):
            self.meet(callee)
            self.meet(type(callee))
            return callee
        return self.clone(callee)

    def clone(self, function: FunctionType) -> FunctionType:
        twin = twin_of(swaps.unswapped_code(function), function.__globals__)
        if context.tracer is not None:
            context.tracer.captures.function(function)
            if isinstance(twin, str) and not _is_generated(function):
                context.tracer.effect(f"{name_of(function)} cannot be followed: {twin}")
        if isinstance(twin, str) or twin is swaps.unswapped_code(function):
            return function
        clone = FunctionType(
            twin,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        clone.__kwdefaults__ = function.__kwdefaults__
        return clone

    def meet(self, cls: type) -> None:
        """From now on, follow the methods of `cls` that Python calls by itself."""
        if cls in self.classes:
            return
        self.classes.add(cls)
        for base in type.mro(cls) if cls is not type else ():
            if base is not cls:
                self.meet(base)
        if author(cls) not in (Author.PYTHON, Author.NUMERIC):
            return
        for function in swaps.implicit_methods(cls):
            twin = twin_of(swaps.unswapped_code(function), function.__globals__)
            if isinstance(twin, CodeType) and author(function) is not Author.ENGINE:
                if context.tracer is not None:
                    context.tracer.captures.function(function)
                self._swapped.append(function)
                swaps.swap(function, twin)

    def operate(self, owner: Any, special: str, *args: Any) -> Any:
        """Run a special method of a library's class. NotImplemented leaves it to Python."""
        method = getattr(type(owner), special, None)
        if type(method) is FunctionType and (author(method) is Author.NUMERIC or lookup(method)):
            return self.resolve(method)(owner, *args)
        self.meet(type(owner))
        return NotImplemented

    def _call_cached(self, cached: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A cache would hand back a value that the tape knows nothing of."""
        objects: list[Any] = []
        if scan((args, kwargs), objects) >= Holds.TRACED or library.hides_tensors(objects):
            return self.resolve(cached.__wrapped__)(*args, **kwargs)
        return unfollowed(cached, *args, **kwargs)

    def sees_caller(self) -> bool:
        """Whether the code that called into the engine is rewritten code."""
        return is_rewritten(calling_frame(ENGINE).f_code)

    def advice(self) -> str:
        """Why a value could get away here although calls are being followed."""
        frame = calling_frame(ENGINE)
        code = frame.f_code
        if is_rewritten(code):
            return "Compute this with NumPy, or give it a derivative with ad.custom_gradient."
        twin = twin_of(code, frame.f_globals)
        if isinstance(twin, str):
            return (
                f"{code.co_qualname} was not followed, because {twin}. "
                "Define it in a file or a notebook cell, and import it afresh."
            )
        return (
            f"{code.co_qualname} was not followed, because compiled code, the standard library "
            "or another thread called it. Wrap it in ad.differentiable."
        )


def _is_generated(function: FunctionType) -> bool:
    """Whether dataclasses or namedtuple wrote it. Such a method only moves its arguments."""
    return function.__code__.co_filename == "<string>" and function.__name__.startswith("__")
