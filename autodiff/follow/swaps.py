"""Swapping the code of methods that Python itself calls: properties, operators, `__init__`.

Any other function is followed through a clone. A swap is counted, so that the last user restores
it, and other threads do not notice it, because the hooks do nothing there.
"""

import os
import threading
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType

_lock = threading.RLock()
_swapped: dict[FunctionType, tuple[CodeType, CodeType, int]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def implicit_methods(cls: type) -> Iterator[FunctionType]:
    for name, member in list(vars(cls).items()):
        candidates: tuple[object, ...] = ()
        if isinstance(member, property):
            candidates = member.fget, member.fset
        elif isinstance(member, cached_property):
            candidates = (member.func,)
        elif name.startswith("__") and name.endswith("__") and name != "__del__":
            candidates = (getattr(member, "__func__", member),)
        yield from (function for function in candidates if type(function) is FunctionType)


def unswapped_code(function: FunctionType) -> CodeType:
    with _lock:
        code, entry = function.__code__, _swapped.get(function)
        return entry[0] if entry is not None and code is entry[1] else code


def swap(function: FunctionType, twin: CodeType) -> None:
    with _lock:
        original, twin, users = _swapped.get(function, (function.__code__, twin, 0))
        _swapped[function] = original, twin, users + 1
        function.__code__ = twin


def restore(function: FunctionType) -> None:
    with _lock:
        original, twin, users = _swapped.pop(function)
        if users > 1:
            _swapped[function] = original, twin, users - 1
        elif function.__code__ is twin:
            function.__code__ = original
