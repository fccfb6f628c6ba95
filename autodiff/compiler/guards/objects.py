"""Classifying captured objects and functions, without running any of their code."""

import dis
import os
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cached_property, lru_cache
from inspect import getattr_static
from logging import Logger
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Generic

from autodiff.overloads.pandas import is_pandas_class
from autodiff.tape import Tensor, walker
from gradients.origins import (
    COMPILED,
    FOLLOWED,
    STANDARD,
    is_generated,
    is_python_class,
    origin_of,
    package_of,
)

_GLOBAL_USES = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")
# The special methods through which Python gets at an object's contents, with no load or call.
_READERS = tuple(
    f"__{name}__"
    for name in """getitem iter len contains bool float int index complex neg abs lt gt add radd sub
    rsub mul rmul truediv rtruediv pow matmul rmatmul and or""".split()  # noqa: SIM905
)
_PLAIN_SETTERS = [kind.__setattr__ for kind in (object, type, ModuleType, SimpleNamespace)]
_INTERFACES = ("__array_interface__", "__array_struct__")
# Compiled classes whose instances never change in a way that a computation could see.
_UNCHANGING = frozenset({"SuperLU", "cKDTree", "Match", "Struct", "lock", "RLock", "ellipsis"})


def has_state(value: Any) -> bool:
    """Whether `value` is an instance with attributes of its own that a computation may read."""
    kind = type(value)
    if issubclass(kind, type | ModuleType | FunctionType | Enum | Logger) or is_pandas_class(kind):
        return False
    if kind is SimpleNamespace or walker.instance_dict(value):
        return True
    return is_python_class(kind) and bool(walker.attributes(value))


def _compiled_bases(kind: type) -> list[type]:
    plain = (object, Generic, SimpleNamespace)
    return [cls for cls in kind.__mro__ if cls not in plain and not is_python_class(cls)]


def _allocates_itself(cls: type) -> bool:
    """True of classes made by Cython or pybind11, whose flags may be those of a Python class."""
    return cls is not SimpleNamespace and getattr(vars(cls).get("__new__"), "__self__", None) is cls


def is_record(value: Any) -> bool:
    """Whether `value` is known by its class and attributes, so that an equal one may replace it."""
    return has_state(value) and not _compiled_bases(type(value))


def is_opaque(value: Any) -> bool:
    """Whether `value` may have changing state that is neither an attribute nor an item."""
    kind = type(value)
    if issubclass(kind, type | ModuleType | Enum) or callable(value) or is_pandas_class(kind):
        return False
    bases = _compiled_bases(kind) or list(filter(_allocates_itself, kind.__mro__[:-1]))
    if not bases or any(cls.__name__ in _UNCHANGING for cls in bases):
        return False
    # By Python's convention, what is hashed by its value does not change.
    return kind.__hash__ is None or kind.__eq__ is object.__eq__


@lru_cache(maxsize=256)
def unfollowed_readers(kind: type) -> tuple[Any, ...]:
    """The special methods of `kind` that read an instance in code which is not followed."""
    methods = (vars(cls).get(name) for cls in kind.__mro__[:-1] for name in _READERS)
    return tuple(method for method in methods if method is not None and not is_followed(method))


def is_followed(function: Any) -> bool:
    if type(function) is not FunctionType:
        return False
    return origin_of(function) is not STANDARD and not is_generated(function)


def spells_itself(value: Any, method: str) -> bool:
    """Whether `__str__` or `__repr__` reads `value` only in code that is followed, if at all."""
    function = getattr(type(value), method)
    if function is object.__str__:
        function = type(value).__repr__
    if function is object.__repr__:
        return True
    return is_followed(function) and origin_of(function) in FOLLOWED


def exports_memory(value: Any) -> bool:
    """Whether NumPy can get numbers out of `value` without running code that is followed."""
    kind = type(value)
    if issubclass(kind, type | ModuleType | FunctionType):
        return False
    if any(hasattr(kind, name) or name in walker.instance_dict(value) for name in _INTERFACES):
        return True
    if hasattr(kind, "__array__"):
        return not is_followed(kind.__array__)
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def is_pickled_duck_array(kind: type) -> bool:
    """Whether this is an array type, as in Pint, that says itself what its state is."""
    pickles = any(is_followed(getattr(kind, name)) for name in ("__getstate__", "__reduce__"))
    return pickles and is_followed(getattr(kind, "__array_ufunc__", None))


def special_names(cls: type) -> set[str]:
    """The special methods that `cls` itself defines."""
    return {name for name, x in vars(cls).items() if name.startswith("__") and callable(x)}


def is_slot(member: Any) -> bool:
    return type(member) is MemberDescriptorType or type(member).__name__ == "_tuplegetter"


def stores_plainly(owner: Any, name: str, setter: Any) -> bool:
    """Whether `setter(owner, name, value)` puts `value` into a slot or a dict, and does no more."""
    member = getattr_static(type(owner), name, None)
    if name.startswith("__") or not any(setter is x for x in _PLAIN_SETTERS):
        return False
    if hasattr(type(member), "__set__"):
        return type(member) is MemberDescriptorType and is_python_class(member.__objclass__)
    return hasattr(owner, "__dict__") and not issubclass(type(owner), Tensor)


def is_unfollowed_getter(member: Any, cls: type) -> bool:
    """Whether this member of `cls` computes an attribute in code that is not followed."""
    kind = type(member)
    if kind is property and origin_of(cls) is STANDARD:
        return True  # whoever wrote its getter: a multiprocessing.Value has one from `exec`
    if callable(member) or is_slot(member) or issubclass(kind, classmethod | cached_property):
        return False
    getter = member.fget if issubclass(kind, property) else getattr(kind, "__get__", None)
    return getter is not None and not is_followed(getter)


def is_users(holder: type | ModuleType) -> bool:
    if package_of(holder) == "pandas":
        return False
    who = origin_of(holder)
    return who in FOLLOWED or (who is COMPILED and isinstance(holder, ModuleType))


def is_fixed(owner: type | ModuleType, name: str) -> bool:
    """Whether this is a name in a library that nobody changes."""
    if isinstance(owner, ModuleType) and type(vars(owner).get(name)) in (float, int, bool):
        return False  # a constant or a setting, as in `scipy.constants`
    if owner is os or owner is sys:
        return name not in ("environ", "argv") and hasattr(owner, name)
    return not is_users(owner) and origin_of(owner) is not COMPILED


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
def names_accessed(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and cells that `code` and its inner functions may load, and may store to."""
    steps = [step for step in _steps(code) if step.opname.endswith(("_GLOBAL", "_DEREF", "_NAME"))]
    loaded = frozenset(step.argval for step in steps if not step.opname.startswith("STORE"))
    return loaded, frozenset(step.argval for step in steps if not step.opname.startswith("LOAD"))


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
