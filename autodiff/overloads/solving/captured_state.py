"""The captured state of a callback: the places that it can reach by name, and may change.

A derivative calls the callback more often than SciPy does. Each such call starts from the state
that the solve started from, and is undone afterwards.
"""

import array
import copy
import dis
import pickle
import random
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from operator import is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape import (
    Tensor,
    Variable,
    concretise_unguarded,
    is_watched,
    lift,
    owner_of,
    same_bytes,
    walker,
)
from autodiff.tape.context import captures, is_tracing
from autodiff.tape.extend import raw_storage, version_of
from gradients.origins import INSTALLED, USER, file_origin, is_python_class, numba_kernel

_ABSENT = object()
_MANY = 1000  # items or entries, above which a copy is kept only if some code may write
_EDITS = frozenset(
    """append appendleft extend extendleft insert pop popleft popitem remove clear sort reverse
    rotate update setdefault add discard fill put putmask place copyto at out fill_diagonal
    setattr setitem assign assign_add assign_sub op_iadd op_isub op_imul op_itruediv op_ipow
    op_ior op_iand""".split()  # noqa: SIM905
)
_MUTABLE = (list, OrderedDict, dict, set, deque)
_BARE = (list, tuple, dict, set, deque, object)
_STATELESS = ("builtins", "numpy", "scipy", "autodiff", "gradients", "functools", "logging")
_NEAREST = 100  # objects inside another package's, among which arrays are looked for
_DYNAMIC = frozenset({"getattr", "setattr", "vars", "__dict__"})
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")


class _Mentions(NamedTuple):
    """The names that a function and its inner functions use and store, and whether they write."""

    names: frozenset[str]
    stored: frozenset[str]
    writes: bool


@lru_cache(1024)
def _mentions(code: CodeType) -> _Mentions:
    names, stored, writes = set(code.co_names), set[str](), False
    for constant in code.co_consts:
        if type(constant) is CodeType:
            inner = _mentions(constant)
            names |= inner.names
            stored |= inner.stored
            writes |= inner.writes
        else:
            parts = constant if type(constant) is tuple else (constant,)
            names.update(part for part in parts if type(part) is str)
    for step in dis.get_instructions(code):
        if step.opname in ("STORE_ATTR", "STORE_GLOBAL"):
            stored.add(step.argval)
        writes |= (
            step.opname in _STORES
            or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
            or (step.opname == "BINARY_OP" and "=" in step.argrepr)
        )
    return _Mentions(frozenset(names), frozenset(stored), writes or not _EDITS.isdisjoint(names))


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in walker.ATOMS and a == b)


def _stored_in(value: Any) -> list[Any]:
    if issubclass(type(value), type | ModuleType | FunctionType | np.ndarray | Tensor):
        return []
    return walker.parts(value)


class _Field(NamedTuple):
    """A closure cell's content, or a slot."""

    owner: Any
    name: str

    def read(self) -> Any:
        try:
            return object.__getattribute__(self.owner, self.name)
        except (AttributeError, ValueError):  # it is empty
            return _ABSENT

    def holds(self, content: Any) -> bool:
        return _same(self.read(), content)

    def write(self, content: Any) -> None:
        if content is _ABSENT:
            object.__delattr__(self.owner, self.name)
        else:
            object.__setattr__(self.owner, self.name, content)


class _Entry(NamedTuple):
    """A global, or an attribute of an object or a class."""

    space: Any
    name: str
    owner: Any = None

    def read(self) -> Any:
        return self.space.get(self.name, _ABSENT)

    def holds(self, content: Any) -> bool:
        return _same(self.read(), content)

    def write(self, content: Any) -> None:
        if self.owner is not None and content is _ABSENT:
            type.__delattr__(self.owner, self.name)
        elif self.owner is not None:
            type.__setattr__(self.owner, self.name, content)
        elif content is _ABSENT:
            dict.__delitem__(self.space, self.name)
        else:
            dict.__setitem__(self.space, self.name, content)


class _Items(NamedTuple):
    """The items of a list, a dict, a set or a deque."""

    container: Any

    def read(self) -> list[Any]:
        return walker.contents(self.container)

    def holds(self, content: list[Any]) -> bool:
        now = self.read()
        return len(now) == len(content) and (
            all(map(is_, now, content)) or all(map(_same, now, content))
        )

    def write(self, content: list[Any]) -> None:
        walker.refill(self.container, content)


class _Memory(NamedTuple):
    """The numbers in an array, and the version of them that the tapes know."""

    array: Any

    def read(self) -> tuple[np.ndarray, Any]:
        return concretise_unguarded(self.array).copy("K"), self._version()

    def holds(self, content: tuple[np.ndarray, Any]) -> bool:
        return self._version() is content[1] and same_bytes(
            concretise_unguarded(self.array), content[0]
        )

    def write(self, content: tuple[np.ndarray, Any]) -> None:
        concretise_unguarded(self.array)[...] = content[0]
        tensor = lift(self.array)
        if type(tensor) is Tensor and (storage := raw_storage(tensor)) is not None:
            storage.node = content[1]

    def _version(self) -> Any:
        tensor = lift(self.array)
        if type(tensor) is not Tensor:
            return None
        return version_of(tensor)


class _Opaque(NamedTuple):
    """A random generator or a block of bytes, whose state has a getter and a setter."""

    read: Callable[[], Any]
    write: Callable[[Any], None]

    def holds(self, content: Any) -> bool:
        return pickle.dumps(self.read()) == pickle.dumps(content)


def _opaque(value: Any) -> _Opaque | None:
    kind = type(value)
    if kind is np.random.Generator:
        bits = value.bit_generator
        return _Opaque(partial(getattr, bits, "state"), partial(setattr, bits, "state"))
    if kind is np.random.RandomState:
        return _Opaque(value.get_state, value.set_state)
    if kind is random.Random:
        return _Opaque(value.getstate, value.setstate)
    if kind is array.array or kind is bytearray:
        return _Opaque(partial(copy.copy, value), partial(value.__setitem__, slice(None)))
    return None


Place = _Field | _Entry | _Items | _Memory | _Opaque


class _Search:
    """A search for places. It goes by the names in the code, so unrelated data costs nothing."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.places: dict[Hashable, Place] = {}
        self.writes = False
        self.iterators: set[int] = set()
        self._names, self._stored = {"__call__", "__wrapped__"}, set[str]()
        self._objects: list[Any] = []
        self._large: list[Any] = []
        self._foreign: list[Any] = []  # objects of other packages, whose code is not searched
        self._package: str | None = None
        self._seen: dict[int, Any] = {}
        self._pending = deque(roots)
        while self._pending:
            self._drain()
            for owner in self._objects:  # the names have grown
                self._attributes(owner)
            while self.writes and self._foreign:
                nearest = islice(walker.walk([self._foreign.pop()], _stored_in), _NEAREST)
                self._pending += [x for x in nearest if type(x) is np.ndarray]
            while self.writes and self._large:
                self._contents(self._large.pop())

    def _drain(self) -> None:
        while self._pending:
            value = self._pending.popleft()
            if type(value) not in walker.ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._function(value)
        elif kind is Variable:
            self._add(_Field(value, "_plain"), value, "_plain")
        elif kind is Tensor or kind is np.ndarray:
            if type(data := concretise_unguarded(value)) is np.ndarray and data.flags.writeable:
                (self._large.append if data.size > _MANY else self._contents)(value)
        elif kind in (MethodType, partial, staticmethod, classmethod, property, type(len)):
            self._pending += walker.attributes(value).values()
            self.writes |= getattr(value, "__name__", None) in _EDITS  # as in `note = log.append`
        elif (kernel := numba_kernel(value)) is not None:
            self._pending.append(kernel)
        elif (place := _opaque(value)) is not None:
            self.places[id(value), ""] = place
        elif issubclass(kind, type | ModuleType):
            if self._is_users(value):
                self._objects.append(value)
                self._pending += getattr(value, "__bases__", ())
        else:
            if issubclass(kind, (tuple, *_MUTABLE)):
                (self._large.append if len(value) > _MANY else self._contents)(value)
            elif hasattr(kind, "__next__") and type(kind.__next__) is not FunctionType:
                self.iterators.add(id(value))
            if kind not in _BARE and not issubclass(kind, np.generic | np.ufunc):
                self._objects.append(value)
                self._pending.append(kind)
                package = str(kind.__module__).partition(".")[0]
                if package not in _STATELESS and not all(map(self._is_users, kind.__mro__[:-1])):
                    self._foreign.append(value)
                    if callable(value):  # such as a Mock, which counts its calls
                        for name in walker.instance_dict(value):
                            space = walker.instance_dict(value)
                            self._add(_Entry(space, name), space, name)
                        self.writes = True

    def _is_users(self, holder: Any) -> bool:
        if issubclass(type(holder), type):
            members = vars(holder).values()
            codes = [f.__code__ for f in members if type(f) is FunctionType]
            return is_python_class(holder) and (
                not codes or any(self._follows(c.co_filename, holder.__module__) for c in codes)
            )
        file = vars(holder).get("__file__")
        return file is not None and file_origin[file] == USER

    def _follows(self, file: str, module: Any) -> bool:
        """The user's code is searched, and that of the package which the callback comes from."""
        who, package = file_origin[file], str(module).partition(".")[0]
        if who >= INSTALLED and self._package is None:
            self._package = package
        return who == USER or (who == INSTALLED and package == self._package)

    def _function(self, function: FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        cells = function.__closure__ or ()
        if not self._follows(code.co_filename, space.get("__name__")):
            self._pending += [_Field(cell, "cell_contents").read() for cell in cells]  # a wrapper
            return
        captures().function(function)
        names, stored, writes = _mentions(code)
        self._names |= names
        self._stored |= stored
        self.writes |= writes
        for cell in cells:
            self._add(_Field(cell, "cell_contents"), cell, "")
        for name in names:
            if name in space or name in stored:
                self._add(_Entry(space, name), space, name)
        self._pending += function.__defaults__, function.__kwdefaults__
        self._objects.append(function)

    def _attributes(self, owner: Any) -> None:
        space, is_class = walker.instance_dict(owner), issubclass(type(owner), type)
        held = space if is_class or type(owner) is FunctionType else walker.attributes(owner)
        names = set(held) if not self._names.isdisjoint(_DYNAMIC) else held.keys() & self._names
        if is_class:  # Python calls these by itself
            names.update(n for n in held if n[:2] == "__" and type(held[n]) is FunctionType)
            names -= {"__init__", "__new__", "__post_init__"} - self._names
        has_room = is_class or space is walker.instance_dict(owner)  # for new attributes
        for name in names | self._stored if has_room else names:
            if name in held and name not in space:
                added = self._add(_Field(owner, name), owner, name)
            else:
                key = owner if is_class else space
                added = self._add(_Entry(space, name, owner if is_class else None), key, name)
            if added and is_tracing() and not is_class:
                # The compiler gives an array its first version when it learns of it.
                if type(held.get(name)) not in walker.ATOMS:
                    captures().attribute(owner, name)

    def _add(self, place: Place, owner: Any, name: str) -> bool:
        if (id(owner), name) in self.places:
            return False
        self.places[id(owner), name] = place
        self._pending.append(place.read())
        return True

    def _contents(self, value: Any) -> None:
        data = concretise_unguarded(value)
        if type(data) is np.ndarray and not data.dtype.hasobject:
            self.places[id(owner_of(data)), id(data)] = _Memory(value)
            return
        within = walker.items(data) or ()
        if not walker.ATOMS.issuperset(map(type, within)):
            self._pending += within
        if not isinstance(data, tuple | np.ndarray):
            self.places[id(data), ""] = _Items(data)


class CapturedState:
    """The places that can be reached from `roots`, and what each held when this was made.

    Attributes:
        may_write: Whether any code that was found has a statement that changes something.
        changed: The places that some call under `rewound` has changed.
        iterators: The ids of the iterators that were found, which cannot be put back.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        search = _Search(roots)
        self._places, self.may_write = search.places, search.writes
        self._initial: dict[Hashable, Any] = {k: place.read() for k, place in self._places.items()}
        self.changed: set[Any] = set()
        self.iterators = search.iterators
        self._starts: set[Hashable] = set()

    def differing(self) -> list[Hashable]:
        initial = self._initial
        return [key for key, place in self._places.items() if not place.holds(initial[key])]

    def reads_changes_of(self, other: "CapturedState") -> bool:
        memory = {key[0] for key in other.changed if type(key[1]) is int}  # any view of it
        return any(key in other.changed or key[0] in memory for key in self._places)  # type: ignore[index]

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """A block that starts from the initial state, and leaves no trace."""
        later: dict[Hashable, Any] = {key: self._places[key].read() for key in self.differing()}
        try:
            for key in later:
                self._places[key].write(self._initial[key])
            yield
        finally:
            changed = self.differing()
            self.changed.update(changed)
            self._starts.update(filter(self._is_replaced, changed))
            for key, content in ({key: self._initial[key] for key in changed} | later).items():
                if not self._places[key].holds(content):
                    self._places[key].write(content)

    def _is_replaced(self, key: Hashable) -> bool:
        old = self._initial[key]
        if not is_watched(old):
            return False
        new = self._places[key].read()
        return not np.array_equal(concretise_unguarded(old), concretise_unguarded(new))

    def hold_starts(self) -> bool:
        """Start from constants in place of the watched values that calls have replaced by other
        numbers, such as a warm start. Returns whether there were any."""
        starts, self._starts = self._starts, set()
        for key in starts:
            self._initial[key] = copy.copy(concretise_unguarded(self._initial[key]))
        return bool(starts)

    def contents(self) -> list[Any]:
        """The atoms and arrays in the places that differ from the initial state, in order."""
        found: list[Any] = []

        def inside(value: Any) -> list[Any]:
            if issubclass(type(value), type | ModuleType | FunctionType):
                return []
            if isinstance(value, Tensor | np.ndarray | np.generic):
                found.append(lift(value))
                return []
            parts = walker.contents(value)
            parts += walker.attributes(value).values()
            found.extend([len(parts), *[part for part in parts if type(part) in walker.ATOMS]])
            return parts

        places = [self._places[key] for key in self.differing()]
        held = [place.array if type(place) is _Memory else place.read() for place in places]
        found += [pickle.dumps(place.read()) for place in places if type(place) is _Opaque]
        deque(walker.walk([held], inside), maxlen=0)
        return found
