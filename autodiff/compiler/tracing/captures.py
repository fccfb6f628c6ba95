"""What a function reads from outside while it is recorded, so that no replay is stale.

Call following and the tracer tell `Captures` of each load, store and unfollowed call. Those that
concern an object that existed before the call (see `older`) become guards, inputs or effects.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from inspect import getattr_static
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.compiler.tracing import effects, objects
from autodiff.compiler.tracing.guards import ABSENT, Path
from autodiff.compiler.tracing.older import IMMUTABLE, Numbers, Older, needs_plain
from autodiff.compiler.tracing.trace import Place
from autodiff.compiler.tracing.tracer import Tracer
from autodiff.follow.authors import Author, author
from autodiff.follow.source import is_rewritten, original_of
from autodiff.follow.swaps import unswapped_code
from autodiff.tape import variable as variables
from autodiff.tape.adoption import unsee
from autodiff.tape.tensor import Tensor
from autodiff.tape.variable import Variable
from gradients.errors import INSTALLED, Site, calling_site

_DEEPEST = 8


class Captures:
    def __init__(self, tracer: Tracer, earlier: Numbers) -> None:
        self.tracer, self.older = tracer, Older(tracer, earlier)
        self.guards = self.older.guards
        self.stores: dict[str, Site] = {}  # where the function changed what, by the path's text
        self.attributes: dict[tuple[int, str], Any] = {}  # the guarded ones, with their owners
        self.variables: dict[Variable, Place] = {}  # the older ones
        self._numbers: dict[tuple[int, str], Tensor | None] = {}
        self._identified: dict[Path, np.ndarray] = {}
        self._first_birth = next(variables._births)

    def variable(self, variable: Variable) -> Place:
        """The value of a Variable before the function assigns it."""
        if variable not in self.variables:
            if variable._birth > self._first_birth:
                return self.tracer.trace.constant(variable._plain)
            self.constant_attribute(variable, "trainable")
            data = f"{self.guards.name(variable)}._plain"
            node = self.older.add_input(
                data if variable.ndim else f"array({data})", variable._plain
            )
            self.variables[variable] = node.place[0]
        return self.variables[variable]

    def constant_attribute(self, owner: Any, name: str) -> None:
        if self.older.once(id(owner), name):
            text = f"{type(owner).__name__}.{name}".replace("._version", "")
            self.older.capture(getattr(owner, name), f"{self.guards.name(owner)}.{name}", text)

    def function(self, function: FunctionType) -> None:
        """`function` is about to run, or may."""
        if is_rewritten(unswapped_code(function)) and not self.older.path(function):
            return  # made by this very call, in a function that we have seen
        if author(function) is not Author.NUMERIC:
            self.older.function(function)
            if self.older.once(id(function), "imports"):
                self.imports(function)

    def imports(self, function: FunctionType) -> bool:
        """Guard what `from ... import` loads in `function`. Returns whether any of it is new."""
        package, count = function.__globals__.get("__package__"), len(self.attributes)
        for source, name in objects.names_imported(original_of(unswapped_code(function))):
            with suppress(ImportError, KeyError):  # not imported yet, and perhaps never
                self.attribute(sys.modules[resolve_name(source, package)], name)
        return len(self.attributes) > count

    def number(self, owner: Any, name: str) -> Tensor | None:
        """The input to use for `owner.name`, if that is a number which keeps changing."""
        key, path = (id(owner), name), self.older.path(owner)
        if path is None or key in self.attributes:
            return None
        if key not in self._numbers:
            self._numbers[key], text = None, f"{path.text}.{name}"
            if _is_stored(owner, name) and author(type(owner)) is not Author.NUMERIC:
                value = getattr(owner, name, None)
                if self.older.varies(value, text):
                    fetched = self.guards.fetch(f"getattr({path.name}, {name!r})", text)
                    self._numbers[key] = self.older.number(value, fetched)
        return None if self._numbers[key] is None or needs_plain() else self._numbers[key]

    def attribute(self, owner: Any, name: str) -> None:
        """`owner.name` is about to be loaded."""
        self.older.draws.touched(owner, name)
        if type(owner) is super:
            order = getattr(owner.__self_class__, "__mro__", ())  # type: ignore[attr-defined]
            for cls in order[order.index(owner.__thisclass__) + 1 :] if order else ():  # type: ignore[attr-defined]
                self.attribute(cls, name)
            return
        owner = owner if self.older.path(owner) else self._holder(owner, name)
        path = self.older.path(owner)
        if path is None or type(owner) in (np.ndarray, Tensor, Variable):
            return
        if isinstance(owner, ModuleType | type) and objects.is_fixed(owner, name):
            return
        if (id(owner), name) not in self.attributes:
            self.attributes[id(owner), name] = owner
            self._guard_attribute(owner, name, path)

    def _holder(self, owner: Any, name: str) -> Any:
        """For an object without a path: the older class or module that has `name`, if any."""
        holder = owner if isinstance(owner, type | ModuleType) else type(owner)
        if not objects.is_users(holder):
            return None
        if holder is not owner and (
            name in objects.own_attributes(owner)
            or objects.is_slot(getattr_static(holder, name, None))
        ):
            return None
        if isinstance(holder, type) and "<locals>" in holder.__qualname__:
            # Unless it has a path, this call made it. Its bases may be older.
            return next((cls for cls in holder.__mro__ if self.older.path(cls)), None)
        self.older.root(holder, holder.__name__)
        return holder

    def _guard_attribute(self, owner: Any, name: str, path: Path) -> None:
        v, text = path.name, f"{path.text}.{name}"
        static = getattr_static(owner, name, ABSENT)
        if static is ABSENT and hasattr(type(owner), "__getattr__"):
            self.older.blank.add(text)
            self.guards.require(f"{name!r} not in getattr({v}, '__dict__', ())", Path(v, text))
        elif _is_stored(owner, name):
            self.older.capture(
                getattr(owner, name, ABSENT), f"getattr({v}, {name!r}, ABSENT)", text
            )
        elif author(type(owner)) is not Author.STANDARD or isinstance(owner, type):
            # A method or a property. What its code loads is captured when it runs.
            cls = owner if isinstance(owner, type) else type(owner)
            found = getattr(cls, name, ABSENT)
            if found is getattr(cls, name, ABSENT) or type(found) is MethodType:
                fetch = f"getattr({self.guards.name(cls)}, {name!r}, ABSENT)"
                self.older.capture(found, fetch, text)
            if cls is not owner and hasattr(owner, "__dict__"):
                self.older.blank.add(text)
                self.guards.require(f"{name!r} not in {v}.__dict__", Path(v, text))

    def store(self, owner: Any, name: str) -> None:
        """`owner.name` is about to be set. If that changes it, the guards will show it."""
        if isinstance(owner, type | ModuleType) or self.older.path(owner):
            self.attribute(owner, name)
        path = self.older.path(owner)
        if path is not None:
            self.stores.setdefault(f"{path.text}.{name}", calling_site(INSTALLED))

    def edit(self, container: Any) -> None:
        path = self.older.path(container)
        if path is not None:
            self.stores.setdefault(path.text, calling_site(INSTALLED))

    def pin(self, value: Any, depth: int = 0) -> None:
        """The identity or the whole state of `value` is about to matter."""
        path = self.older.path(value)
        if type(value) in (tuple, list, set):
            if depth < _DEEPEST and (path is None or self.older.once(id(value), "is")):
                for part in value:
                    if type(part) not in IMMUTABLE:
                        self.pin(part, depth + 1)
        elif path is not None and (type(value) is np.ndarray or objects.has_state(value)):
            if self.older.once(id(value), "is"):
                self.guards.same(path, value)
                self.whole(value)

    def identity(self, value: Any) -> np.ndarray | None:
        """`value` is an operand of `is`. If it stands for an older array, that array."""
        found = self.older.arguments.get(id(value)) or self.older.objects.get(id(unsee(value)))
        if found is None or type(found[0]) is not np.ndarray:
            return None
        array, path = found
        if path not in self._identified:
            for other, known in self._identified.items():
                self.guards.require(f"({path.name} is {other.name}) is {array is known}", path)
            self._identified[path] = array
        return array

    def stepped(self, iterable: Any) -> None:
        path = self.older.path(iterable)
        if path is not None and isinstance(iterable, Iterator):
            self.tracer.effect(f"it advances the iterator {path.text}")

    def whole(self, value: Any, depth: int = 0) -> None:
        """Code that we do not follow may read anything in `value`."""
        if type(value) in IMMUTABLE or isinstance(value, Tensor) or depth > _DEEPEST:
            return
        if isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self.whole(item, depth + 1)
        elif self.older.path(value):
            self.stepped(value)
            if objects.has_state(value) and self.older.once(id(value), "whole"):
                for name in objects.state_names(value):
                    self.attribute(value, name)
                    self.whole(getattr(value, name, None), depth + 1)

    def cached(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """A look-up, as in an `lru_cache`, has given `result`. Each replay looks again."""
        if self.older.once(function, args, *kwargs.items()):
            self.older.result(function, args, kwargs, result)

    def call(self, callee: Any, args: Any, kwargs: Any) -> None:
        """Code that we do not follow is about to be called."""
        query = effects.deciding_query(callee, args, kwargs)
        if query is not None:
            self.cached(query[0], query[1], {}, query[0](*query[1]))
            return
        reason = effects.of_call(callee, args, kwargs)
        if reason is not None:
            self.tracer.effect(reason)
        self.older.draws.called(callee, args)
        if args and effects.edits_its_owner(callee):
            self.edit(args[0])
        elif not effects.ignores_contents(callee):
            self.whole([*args, *kwargs.values()])
            path = self.older.path(args[0]) if args and hasattr(callee, "__objclass__") else None
            if path and effects.has_hidden_state(args[0]):
                self.tracer.effect(f"it uses {path.text}, whose state is hidden")


def _is_stored(owner: Any, name: str) -> bool:
    """Whether loading `owner.name` only finds a value, without computing one."""
    static = getattr_static(owner, name, ABSENT)
    if static is ABSENT:
        return not hasattr(type(owner), "__getattr__")
    own = not isinstance(owner, type) and objects.own_attributes(owner).get(name, ABSENT) is static
    return own or not hasattr(type(static), "__get__") or objects.is_slot(static)
