"""Scopes: which slot a name stands for, and the arguments of a call that is inlined."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from types import CellType, FrameType
from typing import Any

from autodiff.compiler.loops.frontend import arrays, objects, outside
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.liveness import Liveness
from autodiff.compiler.loops.frontend.values import UNBOUND, Abstract, Key, Slot
from autodiff.compiler.loops.ir import Unstageable


@dataclass(eq=False)
class Scope:
    """One call of a function, or one comprehension.

    Attributes:
        owner: That of the slots of its own `names`.
        parent: The scope around it, if that is part of the staged code. Otherwise its other
            variables are in `cells`.
        frame: The frame that holds the staged loop.
    """

    owner: Hashable
    names: frozenset[str]
    liveness: Liveness
    namespace: Mapping[str, Any]
    filename: str
    frame: FrameType
    parent: Scope | None = None
    cells: Mapping[str, CellType] = field(default_factory=dict)
    first_argument: Any = None
    is_captured: bool = False  # by a closure, which may outlive the call

    def slot(self, t: Context, name: str) -> Slot | None:
        """None for a global name that has no value, as that of a builtin."""
        if name in self.names:
            return Slot(self.owner, name)
        is_global = self.liveness.declared.get(name) is ast.Global
        if self.parent is not None and not is_global:
            return self.parent.slot(t, name)
        if is_global or name not in self.cells:
            return (
                Slot(outside.items_of(t, self.namespace), name) if name in self.namespace else None
            )
        if outside.is_variable_of(self.frame, name, self.cells[name]):
            return Slot(outside.variables_of(t, self.frame), name)
        return Slot(outside.contents_of(t, self.cells[name]), None)

    def load(self, t: Context, name: str) -> Any:
        slot = self.slot(t, name)
        value = t.peek(slot) if slot else t.imported(vars(builtins).get(name, UNBOUND))
        return objects.bound(t, value, f"{name} has no value")

    def store(self, t: Context, name: str, value: Any) -> None:
        slot = self.slot(t, name)
        if slot is None:
            raise Unstageable(f"it makes the global {name}")
        t.state[slot] = arrays.stored(t, value)

    def dead(self, live: Iterable[str]) -> set[Slot]:
        names = self.liveness.locals.difference(live, self.liveness.always)
        return {Slot(self.owner, name) for name in names}


@dataclass(frozen=True)
class Closure(Abstract):
    """A function that is defined in the staged code, inside `depth` loops."""

    key: Key
    depth: int
    definition: Any = field(compare=False)
    scope: Scope = field(compare=False)
    defaults: Mapping[str, Any] = field(compare=False)
    is_fixed = True


def defaults_of(parameters: ast.arguments, positional: Iterable[Any], named: Any) -> dict[str, Any]:
    names = [arg.arg for arg in (*parameters.posonlyargs, *parameters.args)]
    return dict(zip(names[::-1], list(positional)[::-1])) | dict(named)


def arguments(
    t: Context, parameters: ast.arguments, args: Any, kwargs: Any, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """The value of each parameter."""
    positional = [arg.arg for arg in (*parameters.posonlyargs, *parameters.args)]
    named = [arg.arg for arg in (*parameters.args, *parameters.kwonlyargs)]
    given = dict(zip(positional, args))
    extra = {name: value for name, value in kwargs.items() if name not in named}
    fits = given.keys().isdisjoint(kwargs.keys() - extra.keys())
    given |= {name: value for name, value in kwargs.items() if name in named}
    if parameters.vararg:
        given[parameters.vararg.arg] = tuple(args[len(positional) :])
    if parameters.kwarg:
        given[parameters.kwarg.arg] = objects.new_dict(t, extra)
    fits &= bool(parameters.vararg or len(args) <= len(positional))
    fits &= bool(parameters.kwarg or not extra)
    missing = [name for name in (*positional, *named) if name not in given]
    if not (fits and defaults.keys() >= set(missing)):
        raise Unstageable("the arguments of a call do not fit its function")
    return given | {name: t.imported(defaults[name]) for name in missing}
