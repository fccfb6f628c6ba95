"""Escape analysis: the arrays that a callee can reach through objects, closures and globals.

A Tensor defends itself in code that is not followed. An owned plain array cannot, so such code
is never given a way to one.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from types import (
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from autodiff.follow.source import is_instrumented
from autodiff.overloads.pandas import IS_PANDAS
from autodiff.overloads.table import name_of
from autodiff.tape import Tensor, concretise, is_watched, lift, owner_of, walker
from autodiff.tape.context import context, remembered
from gradients.errors import refusal
from gradients.origins import ENGINE, FOLLOWED, NUMERIC, STANDARD, USER, origin_of

_CONVERSIONS = ("__array__", "__float__", "__getitem__", "__iter__")
_WRAPPERS = (SimpleNamespace, partial, MethodType)


def hides_tensors(objects: Iterable[Any]) -> bool:
    """Whether objects hold Tensors, or are the user's callbacks, which may reach some."""
    if context.tracer is not None and any(map(_converts_itself, objects := list(objects))):
        return True  # the compiler has to hear of all that a conversion reads
    return any(map(_may_give_tensors, walker.walk(objects, _parts_for_library)))


def _may_give_tensors(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, Tensor | np.ndarray):
        return isinstance(lift(value), Tensor)
    if kind is FunctionType:
        return origin_of(value) is not NUMERIC
    if kind is GeneratorType or kind is map:
        return True
    return callable(value) and not issubclass(kind, type) and origin_of(kind) in FOLLOWED


def _converts_itself(value: Any) -> bool:
    """Whether NumPy would call someone's Python to get numbers out of `value`.

    Installed duck arrays only read their own state, which the compiler compares.
    """
    kind = type(value)
    if (
        origin_of(kind) not in FOLLOWED
        or IS_PANDAS[kind]
        or not any(hasattr(kind, x) for x in _CONVERSIONS)
    ):
        return False
    return origin_of(kind) is USER or not hasattr(kind, "__array_ufunc__")


def _parts_for_library(value: Any) -> Iterable[Any] | None:
    """The parts of `value` that NumPy or SciPy might compute with."""
    kind = type(value)
    if kind is FunctionType:  # SciPy's own, which its followed source may have made
        return walker.parts(value) if is_instrumented(value.__code__) else None
    if IS_PANDAS[kind]:  # with a tracked cell it would be a stand-in
        return None
    if kind is CellType or issubclass(kind, _WRAPPERS):
        return walker.parts(value)
    if issubclass(kind, type | np.ndarray):
        return walker.items(value)
    return walker.items(value) if origin_of(kind) is STANDARD else walker.parts(value)


def arrays_within(roots: Iterable[Any]) -> Iterator[Any]:
    """Each Tensor and each plain array that can be reached from `roots`."""
    return (x for x in walker.walk(roots, users_parts) if issubclass(type(x), Tensor | np.ndarray))


def users_parts(value: Any) -> Iterable[Any] | None:
    """The parts of `value`, and the globals of a function, that are the user's and not ours."""
    kind = type(value)
    if kind is FunctionType and origin_of(value) in FOLLOWED:
        return walker.parts(value) + [space[name] for space, name in globals_named(value)]
    if issubclass(kind, type):
        is_open = origin_of(value) is USER
    else:
        is_open = origin_of(kind) is not ENGINE or callable(value)
    return walker.parts(value) if is_open else None


def globals_named(function: FunctionType) -> list[tuple[dict[str, Any], str]]:
    """The globals that `function` names, and the attributes that it may take of modules there."""
    names: set[str] = set()
    codes = [function.__code__]
    while codes:
        names.update(codes[-1].co_names)
        codes += [inner for inner in codes.pop().co_consts if type(inner) is CodeType]
    found, spaces, modules = [], [function.__globals__], set()
    while spaces:
        space = spaces.pop()
        for name in filter(space.__contains__, names):
            found.append((space, name))
            if type(value := space[name]) is ModuleType and value not in modules:
                modules.add(value)
                spaces.append(vars(value))
    return found


def owned_within(roots: Iterable[Any]) -> Iterator[tuple[np.ndarray, Tensor]]:
    """The owned arrays that can be reached from `roots`, with the Tensors they stand for."""
    for array in arrays_within(roots) if context.owned else ():
        if not isinstance(array, Tensor) and id(owner_of(array)) in context.owned:
            yield array, lift(np.ndarray.view(array, np.ndarray))


def check_escape(callee: Any, why: str, *roots: Any) -> None:
    """Refuse to run `callee` unfollowed, if `roots` lead to watched values in a plain array."""
    for _, tensor in owned_within(roots):
        if is_watched(tensor):
            if context.leaked is None:
                raise remembered(
                    refusal(
                        f"{name_of(callee)} {why}, and can reach a plain array into which a "
                        "watched value was written, so that gradient would be lost.",
                        "Create that array inside the differentiated function, or keep it out of "
                        "what this call is given.",
                    )
                )
            context.leaked.append(tensor)
        concretise(tensor)
