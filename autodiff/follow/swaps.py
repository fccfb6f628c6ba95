"""Swapping the code of methods that Python itself calls: properties, operators, `__init__`.

Any other function is followed through a clone. A swap lists its users, so that the last one
restores it, and other threads do not notice it, because the hooks do nothing there.
"""

import os
import threading
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType

# The engine's own `isinstance` runs the first two, so their hooks would call themselves.
_LEFT_ALONE = ("__getattribute__", "__class__", "__del__", "__annotate__", "__annotate_func__")

_lock = threading.RLock()
SWAPPED: dict[FunctionType, tuple[CodeType, CodeType, set[object]]] = {}
"""For each function: its own code, the instrumented code that it runs now, and who needs that."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def implicit_methods(cls: type) -> Iterator[FunctionType]:
    for name, member in list(vars(cls).items()):
        kind = type(member)
        candidates: tuple[object, ...] = ()
        if name in _LEFT_ALONE:
            continue
        if issubclass(kind, property):
            candidates = member.fget, member.fset, member.fdel
        elif issubclass(kind, cached_property):
            candidates = (member.func,)
        elif name.startswith("__") and name.endswith("__"):
            candidates = (member.__func__ if kind in (staticmethod, classmethod) else member,)
        yield from (function for function in candidates if type(function) is FunctionType)


def descriptor_classes(cls: type) -> set[type]:
    """The classes of the members of `cls` whose `__get__` is written in Python."""
    kinds = set(map(type, list(vars(cls).values())))
    return {kind for kind in kinds if type(getattr(kind, "__get__", None)) is FunctionType}


def unswapped_code(function: FunctionType) -> CodeType:
    with _lock:
        code, entry = function.__code__, SWAPPED.get(function)
        return entry[0] if entry is not None and code is entry[1] else code


def swap(function: FunctionType, instrumented: CodeType, user: object) -> None:
    with _lock:
        _, instrumented, users = SWAPPED.setdefault(
            function, (function.__code__, instrumented, set())
        )
        users.add(user)
        function.__code__ = instrumented


def restore(function: FunctionType, user: object) -> None:
    with _lock:
        if function in SWAPPED:  # not if Ctrl-C came just before the swap
            original, instrumented, users = SWAPPED[function]
            users.discard(user)
            if not users:
                if function.__code__ is instrumented:
                    function.__code__ = original
                del SWAPPED[function]
