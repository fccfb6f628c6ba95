"""What can be told about an object or a function without running any of its code."""

import dis
import os
import sys
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Generic

from autodiff.follow.authors import Author, author

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_GLOBAL_USES = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")


def has_state(value: Any) -> bool:
    """Whether `value` is an instance with attributes of its own."""
    if isinstance(value, type | ModuleType | FunctionType | Enum):
        return False
    return type(value) is SimpleNamespace or bool(
        type(value).__flags__ & _HEAP_TYPE and state_names(value)
    )


def is_record(value: Any) -> bool:
    """Whether `value` is known by its class and attributes, so that an equal one may replace it."""
    bases = [cls for cls in type(value).__mro__ if cls not in (object, Generic, SimpleNamespace)]
    return has_state(value) and not any(cls.__flags__ & _IMMUTABLE_TYPE for cls in bases)


def state_names(value: Any) -> list[str]:
    slots = [
        name
        for cls in type(value).__mro__
        if "__slots__" in vars(cls)
        for name, member in vars(cls).items()
        if type(member).__name__ == "member_descriptor"
    ]
    return [*own_attributes(value), *slots]


def own_attributes(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")  # not through __getattr__
    except AttributeError:
        return {}


def is_slot(member: Any) -> bool:
    return type(member).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter")


def is_standard_collection(value: Any) -> bool:
    """Whether Python code that is not followed serves the items of `value`, as in a UserDict."""
    method = getattr(type(value), "__getitem__", None)
    return type(method) is FunctionType and author(method) is Author.STANDARD


def is_users(holder: type | ModuleType) -> bool:
    who = author(holder)
    return who is Author.PYTHON or (who is Author.COMPILED and isinstance(holder, ModuleType))


def is_fixed(owner: type | ModuleType, name: str) -> bool:
    """Whether this is a name in a library that nobody changes."""
    if name == "__dict__":
        return isinstance(owner, type)
    if owner is os or owner is sys:
        return name not in ("environ", "argv")
    return not is_users(owner) and author(owner) is not Author.COMPILED


def is_filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


@lru_cache(maxsize=4096)
def globals_used(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.argval for step in _steps(code) if step.opname in _GLOBAL_USES))


@lru_cache(maxsize=4096)
def names_imported(code: CodeType) -> tuple[tuple[str, str], ...]:
    """The module, with a dot for each level, and the name, of each `from module import name`."""
    steps = [step for step in _steps(code) if step.opname != "EXTENDED_ARG"]
    return tuple(
        ("." * level.argval + step.argval, name)
        for level, names, step in zip(steps, steps[1:], steps[2:])
        if step.opname == "IMPORT_NAME"
        for name in names.argval or ()
    )


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)
