"""What a function reads from outside while it is recorded, so that no replay is stale.

An *older* object is one that existed before the call. Each is reached by a path from an argument,
a global or a closure cell. An array at the end of a path becomes an input; any other value is
guarded. Containers are walked at once, other objects as their attributes are loaded.
"""

import dis
import os
import random
import sys
from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache, partial
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.tracing import effects
from autodiff.compiler.tracing.guards import ABSENT, Guards, Path
from autodiff.compiler.tracing.trace import Place
from autodiff.compiler.tracing.tracer import Tracer
from autodiff.follow.authors import Author, author, package_of
from autodiff.follow.source import is_rewritten, original_of
from autodiff.follow.swaps import unswapped_code
from autodiff.tape import variable as variables
from autodiff.tape.adoption import adopt, lend, owner_of
from autodiff.tape.context import context
from autodiff.tape.node import Node
from autodiff.tape.tensor import Tensor, address
from autodiff.tape.variable import Variable
from gradients.errors import INSTALLED, Site, calling_site
from gradients.regions import is_compact

_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), range, frozenset})
_VALUES = (np.generic, np.dtype, slice, os.PathLike)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Input(NamedTuple):
    """An array that each call supplies."""

    expression: str
    place: Place
    origin: str  # the expression of the caller's own array, which a write has to reach


class Captures:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.guards = Guards()
        self.inputs: list[Input] = []
        self.arrays: list[tuple[np.ndarray, int]] = []  # the captured ones, with their buffers
        self.stores: dict[str, Site] = {}  # where the function changed what, by the path's text
        # By id: an older object, which stays alive so that the id stays its own, and its path.
        self._older: dict[int, tuple[Any, Path]] = {}
        self._done: set[Any] = set()
        self._variables: dict[Variable, Place] = {}
        self._first_birth = next(variables._births)
        self.generators = [(np.random.mtrand._rand, "np.random")]
        self.states = [effects.state_of(generator) for generator, _ in self.generators]

    def add_input(self, expression: str, data: Any, origin: str | None = None) -> Node:
        node = Node(data, (self.tracer,))
        place = self.tracer.fresh(data)
        self.tracer.settle(node, place)
        self.inputs.append(Input(expression, place, origin or expression))
        return node

    def root(self, value: Any, text: str) -> None:
        """An older object that every call reaches without a path."""
        if id(value) not in self._older:
            self._describe(value, Path(self.guards.name(value), text))

    def capture(self, value: Any, expression: str, text: str) -> None:
        """Guard an older value, which `expression` fetches."""
        path, kind = self.guards.fetch(expression, text), type(value)
        if kind in _ATOMS or issubclass(kind, _VALUES):
            self.guards.equal(path, value)
        elif id(value) in self._older:
            self.guards.require(f"{path.name} is {self._older[id(value)][1].name}", path)
        else:
            self._describe(value, path)

    def _describe(self, value: Any, path: Path) -> None:
        guards, v, kind = self.guards, path.name, type(value)
        self._older[id(value)] = value, path
        if issubclass(kind, Tensor):
            self._tensor(value, path)
        elif isinstance(value, np.ndarray):
            self._array(value, path)
        elif isinstance(value, list | tuple | deque | dict | set | bytearray):
            self._container(value, path)
        elif kind is MethodType:
            self._members(value, path, "__func__", "__self__")
        elif kind is partial:
            self._members(value, path, "func", "args", "keywords")
        elif isinstance(getattr(value, "__self__", None), np.ndarray | list | dict) and callable(
            value
        ):
            self._members(value, path, "__name__", "__self__")
        elif _is_record(value):
            guards.require(f"type({v}) is {guards.name(kind)}", path)
            if context.follower is not None:
                context.follower.meet(kind)
            if author(kind) is Author.ENGINE:
                self._members(value, path, *[n for n in ("_function",) if hasattr(value, n)])
                guards.same(path, value)
        else:
            guards.same(path, value)
            if kind is FunctionType and (
                is_rewritten(value.__code__) or author(value) is Author.ENGINE
            ):
                self._function(value)
            elif isinstance(value, _GENERATORS):
                self.generators.append((value, path.text))
                self.states.append(effects.state_of(value))

    def _members(self, owner: Any, path: Path, *names: str) -> None:
        self.guards.require(f"type({path.name}) is {self.guards.name(type(owner))}", path)
        for name in names:
            self.capture(getattr(owner, name), f"{path.name}.{name}", path.text)

    def _container(self, value: Any, path: Path) -> None:
        guards, v = self.guards, path.name
        guards.require(
            f"type({v}) is {guards.name(type(value))} and len({v}) == {len(value)}", path
        )
        if isinstance(value, dict):
            guards.require(f"list({v}) == {guards.name(list(value))}", path)
        labels = list(value) if isinstance(value, dict) else range(len(value))
        items = list(value.values() if isinstance(value, dict) else value)
        listed = f"list({v}.values())" if isinstance(value, dict) else f"list({v})"
        if len(items) > 8 and all(type(item) in _ATOMS for item in items):
            kinds = guards.name(list(map(type, items)))
            same = f"{listed} == {guards.name(items)} and list(map(type, {listed})) == {kinds}"
            guards.require(same, path)
        elif items and value is not sys.modules:
            row = guards.fetch(v if type(value) in (list, tuple) else listed, path.text).name
            for position, (label, item) in enumerate(zip(labels, items)):
                self.capture(item, f"{row}[{position}]", f"{path.text}[{label!r}]")

    def _array(self, array: np.ndarray, path: Path) -> None:
        guards, v, owner = self.guards, path.name, owner_of(array)
        if type(array) is not np.ndarray or not _is_numeric(array) or not _is_numeric(owner):
            guards.same(path, array)
            guards.require(
                f"ndarray.tobytes({v}) == {guards.name(np.ndarray.tobytes(array))}", path
            )
            for position, item in enumerate(array.flat if array.dtype == object else ()):
                self.capture(item, f"{v}.flat[{position}]", path.text)
            self.whole(array)
            return
        guards.like(path, array)
        if owner is not array:
            self.capture(owner, f"owner_of({v})", path.text)
            base, offset = self._older[id(owner)][1].name, address(array) - address(owner)
            guards.require(f"address({v}) - address({base}) == {offset}", path)
        else:
            storage = adopt(array)._storage
            storage.node = self.add_input(v, array)
            self.arrays.append((array, storage.node.place[0][0]))

    def _tensor(self, tensor: Tensor, path: Path) -> None:
        self.guards.same(path, tensor)
        if type(tensor) is Tensor and type(tensor._data) is np.ndarray:
            self.capture(lend(tensor), f"{path.name}._data", path.text)

    def variable(self, variable: Variable) -> Place:
        """The value of a Variable before the function assigns it."""
        if variable not in self._variables:
            if variable._birth > self._first_birth:
                return self.tracer.trace.constant(variable._data)
            self.constant_attribute(variable, "trainable")
            data = f"{self.guards.name(variable)}._data"
            node = self.add_input(data if variable.ndim else f"array({data})", variable._data)
            self._variables[variable] = node.place[0]
        return self._variables[variable]

    def is_older_variable(self, variable: Variable) -> bool:
        return variable in self._variables

    def constant_attribute(self, owner: Any, name: str) -> None:
        if self._once(id(owner), name):
            text = f"{type(owner).__name__}.{name}".replace("._version", "")
            self.capture(getattr(owner, name), f"{self.guards.name(owner)}.{name}", text)

    def _once(self, *key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def _path(self, value: Any) -> Path | None:
        entry = self._older.get(id(value))
        return entry and entry[1]

    # What call following tells us.

    def function(self, function: FunctionType) -> None:
        """`function` is about to run, or may."""
        if is_rewritten(unswapped_code(function)) and id(function) not in self._older:
            return  # made by this very call, in a function that we have seen
        if author(function) is not Author.NUMERIC:
            self._function(function)

    def _function(self, function: FunctionType) -> None:
        if not self._once(id(function)):
            return
        guards, code, who = self.guards, unswapped_code(function), author(function)
        path = Path(guards.name(function), function.__name__)
        f = path.name
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != "__class__" and _is_filled(cell):
                self.capture(cell.cell_contents, f"{guards.name(cell)}.cell_contents", name)
        if who is Author.ENGINE:
            return
        c = guards.name(code)
        guards.require(f"{f}.__code__ is {c} or unswapped_code({f}) is {c}", path)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.capture(getattr(function, name), f"{f}.{name}", f"a default of {path.text}")
        namespace = function.__globals__
        for name in _globals_used(original_of(code)):
            if self._once(id(namespace), name):
                fetch = f"{guards.name(namespace)}.get({name!r}, ABSENT)"
                self.capture(namespace.get(name, ABSENT), fetch, name)

    def attribute(self, owner: Any, name: str) -> None:
        """`owner.name` is about to be loaded."""
        path = self._path(owner)
        if path is None:
            # An object made by this call, or a class or module that it imported.
            holder = owner if isinstance(owner, type | ModuleType) else type(owner)
            if author(holder) is not Author.PYTHON and not _is_users_module(holder):
                return
            if holder is not owner and (
                name in getattr(owner, "__dict__", ()) or _is_slot(getattr_static(holder, name, 0))
            ):
                return
            if isinstance(holder, type) and "<locals>" in holder.__qualname__:
                if id(holder) not in self._older:
                    return
            self.root(holder, holder.__name__)
            owner, path = holder, self._older[id(holder)][1]
        if isinstance(owner, np.ndarray | Tensor) and type(owner) in (np.ndarray, Tensor, Variable):
            return
        if not self._once(id(owner), name):
            return
        if isinstance(owner, ModuleType | type) and _is_fixed(owner, name):
            return
        v, text = path.name, f"{path.text}.{name}"
        static = getattr_static(owner, name, ABSENT)
        own = not isinstance(owner, type) and name in getattr(owner, "__dict__", ())
        if static is ABSENT and hasattr(type(owner), "__getattr__"):
            self.guards.require(f"{name!r} not in getattr({v}, '__dict__', ())", path)
        elif own or not hasattr(type(static), "__get__") or _is_slot(static):
            fetch = f"getattr({v}, {name!r}, ABSENT)"
            self.capture(getattr(owner, name, ABSENT), fetch, text)
        elif author(type(owner)) is not Author.STANDARD or isinstance(owner, type):
            # A method or a property. What its code loads is captured when it runs.
            cls = owner if isinstance(owner, type) else type(owner)
            holder_name = self.guards.name(cls)
            found = getattr(cls, name, ABSENT)
            if found is getattr(cls, name, ABSENT) or type(found) is MethodType:
                self.capture(found, f"getattr({holder_name}, {name!r}, ABSENT)", text)
            if cls is not owner and hasattr(owner, "__dict__"):
                self.guards.require(f"{name!r} not in {v}.__dict__", Path(v, text))

    def store(self, owner: Any, name: str) -> None:
        """`owner.name` is about to be set. If that changes it, the guards will show it."""
        path = self._path(owner)
        if path is None and isinstance(owner, type | ModuleType):
            self.attribute(owner, name)
            path = self._path(owner)
        if path is not None:
            self.stores.setdefault(f"{path.text}.{name}", calling_site(INSTALLED))
            self.attribute(owner, name)

    def edit(self, container: Any) -> None:
        path = self._path(container)
        if path is not None:
            self.stores.setdefault(path.text, calling_site(INSTALLED))

    def pin(self, value: Any) -> None:
        """The identity or the whole state of `value` is about to matter."""
        for part in value if type(value) is tuple else (value,):
            path = self._path(part)
            if path is not None and _is_record(part) and self._once(id(part), "is"):
                self.guards.same(path, part)
                self.whole(part)

    def stepped(self, iterable: Any) -> None:
        path = self._path(iterable)
        if path is not None and isinstance(iterable, Iterator):
            self.tracer.effect(f"it advances the iterator {path.text}")

    def whole(self, value: Any, depth: int = 0) -> None:
        """Code that we do not follow may read anything in `value`."""
        if type(value) in _ATOMS or isinstance(value, Tensor) or depth > 8:
            return
        if isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self.whole(item, depth + 1)
        elif self._path(value) and (_is_record(value) or type(value) is not np.ndarray):
            if isinstance(value, np.ndarray) or _is_record(value):
                if self._once(id(value), "whole"):
                    for name in _state_names(value):
                        self.attribute(value, name)
                        self.whole(getattr(value, name, None), depth + 1)
            else:
                self.stepped(value)

    def call(self, callee: Any, args: Any, kwargs: Any) -> None:
        """Code that we do not follow is about to be called."""
        if package_of(callee) in ("random", "_random", "statistics"):
            # Not watched from the start: other threads, such as Dask's, draw from it all the time.
            shared = (random._inst, "random")  # type: ignore[attr-defined]
            if shared not in self.generators:
                self.generators.append(shared)
                self.states.append(effects.state_of(shared[0]))
        reason = effects.of_call(callee, args, kwargs)
        if reason is not None:
            self.tracer.effect(reason)
        if args and effects.edits_its_owner(callee):
            self.edit(args[0])
        elif not effects.ignores_contents(callee):
            self.whole([*args, *kwargs.values()])
            owner = args[0] if args and hasattr(callee, "__objclass__") else None
            if self._path(owner) and effects.has_hidden_state(owner):
                self.tracer.effect(
                    f"it uses {self._older[id(owner)][1].text}, whose state is hidden"
                )


def _is_numeric(array: np.ndarray) -> bool:
    plain = type(array) is np.ndarray and array.dtype.kind in "biufc"
    return plain and (
        (array.base is not None and owner_of(array) is not array) or is_compact(array)
    )


def _is_record(value: Any) -> bool:
    """Whether `value` is known by its class and attributes, so that an equal one may replace it."""
    if type(value) is SimpleNamespace:
        return True
    if isinstance(value, type | ModuleType | FunctionType | Enum | np.ufunc):
        return False
    return bool(type(value).__flags__ & 1 << 9) and bool(_state_names(value))


def _state_names(value: Any) -> list[str]:
    slots = [n for cls in type(value).__mro__ for n, m in vars(cls).items() if _is_python_slot(m)]
    try:
        return [*object.__getattribute__(value, "__dict__"), *slots]  # not through __getattr__
    except AttributeError:
        return slots


def _is_python_slot(member: Any) -> bool:
    return type(member).__name__ == "member_descriptor" and hasattr(
        member.__objclass__, "__slots__"
    )


def _is_slot(member: Any) -> bool:
    return type(member).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter")


def _is_users_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and author(value) in (Author.PYTHON, Author.COMPILED)


def _is_fixed(owner: Any, name: str) -> bool:
    """Whether this is a name in a library that nobody changes."""
    if name == "__dict__":
        return isinstance(owner, type)
    if owner is os or owner is sys:
        return name not in ("environ", "argv")
    return author(owner) in (Author.ENGINE, Author.NUMERIC, Author.STANDARD)


def _is_filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


@lru_cache(maxsize=4096)
def _globals_used(code: CodeType) -> tuple[str, ...]:
    uses = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")
    names = [step.argval for step in dis.get_instructions(code) if step.opname in uses]
    for constant in code.co_consts:
        names += _globals_used(constant) if isinstance(constant, CodeType) else ()
    return tuple(dict.fromkeys(names))
