"""Captured state: the objects that existed before a call, and the guards that describe them.

Each is reached by a path from an argument, a global or a closure cell. An array at the end of a
path becomes an input; any other value is guarded. Containers and functions are walked at once,
other objects as `captures` hears of loads of their attributes. What cannot be walked is compared
as a whole at each call, and what cannot even be compared makes the function run eagerly.
"""

import builtins
import operator
import os
import re
import sys
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import chain
from traceback import walk_stack
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, TypeVarTuple

import numpy as np

from autodiff.compiler.guards import effects, objects
from autodiff.compiler.guards.check import (
    ABSENT,
    Guards,
    Path,
    exported,
    is_known_by_equality,
    listed,
    pickled,
)
from autodiff.compiler.guards.draws import GENERATORS, Draws
from autodiff.compiler.guards.strided import Padding
from autodiff.compiler.ir.trace import Place
from autodiff.compiler.tracing.tracer import Tracer
from autodiff.follow.scalars import lifted_scalars
from autodiff.follow.source import is_instrumented, original_of
from autodiff.follow.swaps import unswapped_code
from autodiff.overloads import pandas
from autodiff.overloads.opaque import is_numeric
from autodiff.tape import (
    Tensor,
    address,
    borrow,
    owner_of,
    raw_value,
    take_ownership,
    walker,
    wrap,
)
from autodiff.tape.context import context
from autodiff.tape.extend import Node, raw_storage
from autodiff.wrapper import Transformed
from gradients.origins import ENGINE, STANDARD, is_generated, origin_of
from gradients.regions import is_compact

if TYPE_CHECKING:
    from autodiff.compiler.effects.stores import Slot, Stores
    from autodiff.compiler.effects.tables import Tables

IMMUTABLE = frozenset({int, float, complex, bool, str, bytes, type(None), range})
_VALUES = (np.number, np.bool_, np.character, np.datetime64, np.dtype, slice, os.PathLike)
_DEEPEST = 150  # Python's stack has room for this many descriptions within each other
_FEW = 8  # more atoms than this are compared as one list
_MANY_ROWS = 64
_CONVERSIONS = ("__bool__", "__index__", "__int__", "__hash__", "__float__", "__complex__")
_LIFTED = object()

Scalars = dict[tuple[str, int], Any]
"""The numbers that a recording read, by their text and its count so far."""


class Input(NamedTuple):
    """An array that each call supplies."""

    expression: str
    place: Place
    data: Any  # in the recorded call
    origin: str | None  # the expression of the caller's own array, which a write has to reach
    padding: Padding | None = None  # how that array lies in this one, unless they are the same


def _is_table(items: list[Any]) -> bool:
    """Whether these are many tuples of numbers and texts, which cannot change."""
    if len(items) < _MANY_ROWS or set(map(type, items)) != {tuple}:
        return False
    return {*IMMUTABLE, np.float64, np.int64}.issuperset(map(type, chain.from_iterable(items)))


class CapturedState:
    """The paths, guards and inputs that one recording has found so far. Start at `capture`."""

    # The journal puts these here.
    stores: "Stores"
    tables: "Tables"

    def __init__(self, tracer: Tracer, earlier: Scalars) -> None:
        self.tracer, self.guards, self.draws = tracer, Guards(), Draws()
        self.inputs: list[Input] = []
        self.arrays: list[tuple[np.ndarray, int]] = []  # the captured ones, with their buffers
        # By id: a captured object, which stays alive so that the id stays its own, and its path.
        self.objects: dict[int, tuple[Any, Path]] = {}
        self.arguments: dict[int, tuple[Any, Path]] = {}  # the same, by the id of its Tensor
        self.functions: list[FunctionType] = []
        self.blank: set[str] = set()  # the texts of what may be a cache that is yet to be filled
        self.scalars: Scalars = {}
        self._earlier, self._counts = earlier, Counter[str]()
        self._depth = 0
        self._done: set[Any] = set()

    def path(self, value: Any) -> Path | None:
        entry = self.objects.get(id(value))
        return entry and entry[1]

    def once(self, *key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def add_input(
        self, expression: str, data: Any, origin: str | None = None, padding: Padding | None = None
    ) -> Node:
        node = Node(data, (self.tracer,))
        place = self.tracer.fresh(data)
        self.tracer.settle(node, place)
        self.tracer.inputs[place[0]] = data
        self.inputs.append(Input(expression, place, data, origin, padding))
        return node

    def pass_on(self, expression: str) -> int:
        """The position among the inputs of an array that compiled code does not touch."""
        self.add_input(expression, np.empty(0, np.uint8))
        return len(self.inputs) - 1

    def should_lift(self, value: Any, text: str) -> bool:
        """Whether this is a number that the function changes, or that differed before."""
        if not is_number(value):
            return False
        self._counts[text] += 1
        key = text, self._counts[text]
        earlier = self._earlier.get(key, value)
        lifted = earlier is _LIFTED or repr(earlier) != repr(value) or text in self.stores.changing
        self.scalars[key] = _LIFTED if lifted else value
        return lifted

    def lift(self, value: Any, path: Path) -> Tensor:
        """A lifted scalar: the number at `path`, as an input instead of a constant."""
        self.guards.same_type(path, value)
        if type(value) is int:
            self.guards.require(f"abs({path.name}) < 2**31", path)
        is_double = type(value) in (float, np.float64)  # the dispatcher reads those where they are
        return wrap(value, self.add_input(path.name if is_double else f"array({path.name})", value))

    def root(self, value: Any, text: str) -> None:
        """A captured object that every call reaches without a path."""
        if id(value) not in self.objects:
            self._describe(value, Path(self.guards.name(value), text))

    def capture(self, value: Any, expression: str, text: str) -> None:
        """Guard a captured value, which `expression` fetches."""
        path, kind = self.guards.fetch(expression, text), type(value)
        if value is ABSENT or value is None or issubclass(kind, dict):
            self.blank.add(text)
        if kind in IMMUTABLE or issubclass(kind, _VALUES):
            self.guards.equal(path, value)
        elif id(value) in self.objects:
            self.guards.require(f"{path.name} is {self.objects[id(value)][1].name}", path)
        elif self._depth == _DEEPEST:
            self.tracer.effect(f"it can reach containers that are nested {_DEEPEST} deep")
        else:
            self._depth += 1
            try:
                self._describe(value, path)
            finally:
                self._depth -= 1

    def result(self, function: Callable[..., Any], args: Any, kwargs: Any, value: Any) -> None:
        """Guard the `value` of a cheap call, by making it again."""
        call = partial(function, *args, **kwargs)
        name = getattr(call.func, "__name__", "a look-up")
        self.capture(value, f"{self.guards.name(call)}()", f"{name}(...)")

    def compare(self, value: Any, path: Path, snapshot: Callable[[Any], Any] = pickled) -> None:
        """Guard the whole state of a value whose parts cannot be inputs."""
        if type(value) in (TypeVar, ParamSpec, TypeVarTuple):  # fixed, but not always picklable
            return
        try:
            if self.once(path, snapshot):
                self.guards.unchanged(path, value, snapshot)
        except Exception:
            self.tracer.effect(f"it uses {path.text}, whose state is hidden")

    def keep_apart(self, paths: list[Path], about: Path) -> None:
        """Guard that no two of these paths lead to one object."""
        if len(paths) > 1:
            ids = listed(f"id({path.name})" for path in paths)
            self.guards.require(f"len({{{ids}}}) == {len(paths)}", about)

    def _describe(self, value: Any, path: Path) -> None:
        guards, v, kind = self.guards, path.name, type(value)
        self.objects[id(value)] = value, path
        if objects.is_users(kind):
            self.root(kind, kind.__name__)
        if issubclass(kind, Tensor):
            guards.same(path, value)
            if kind is Tensor and type(raw_value(value)) is np.ndarray:
                self.capture(borrow(value), f"raw_value({v})", path.text)
        elif issubclass(kind, np.ndarray):
            self._array(value, path)
        elif pandas.is_pandas_object(value) and pandas.is_table(value):
            self.tables.capture(value, path)
        elif pandas.is_pandas_object(value):
            self.compare(value, path, pandas.state_of)
        elif walker.items(value) is not None:
            self._container(value, path)
        elif kind is MethodType:
            self._members(value, path, "__func__", "__self__")
        elif kind is partial:
            self._members(value, path, "func", "args", "keywords")
        elif kind is re.Match:
            self._members(value, path, "re", "string", "regs")
        elif _is_compiled_method(value):
            self._members(value, path, "__name__", "__self__")
        elif kind in weakref.ProxyTypes:
            guards.same(path, value)
            self.capture(value.__repr__.__self__, f"{v}.__repr__.__self__", path.text)
        elif issubclass(kind, GENERATORS):
            guards.same_type(path, value)
            self.draws.watch(value, path.text)
        elif objects.is_record(value):
            guards.same_type(path, value)
            if context.follower is not None:
                context.follower.instrument_class(kind)
            if origin_of(kind) is ENGINE:
                self._members(value, path, *["__wrapped__"] * issubclass(kind, Transformed))
                guards.same(path, value)
            else:
                self._contents(value, path)
        else:
            guards.same(path, value)
            self._singular(value, path)

    def _contents(self, value: Any, path: Path) -> None:
        """What operators, indexing and NumPy's conversions read without our hearing of it."""
        kind: type = type(value)
        readers = objects.unfollowed_readers(kind)
        if objects.exports_memory(value):
            self.compare(value, path, exported)
        elif any(type(reader) is not FunctionType for reader in readers):
            if objects.is_opaque(value) and not issubclass(type(value), Iterator):
                self.compare(value, path)
        elif readers:  # the standard library's Python, as in a UserDict or a Fraction
            self._members(value, path, *walker.attributes(value))
            held = walker.leaves(walker.attributes(value).values())
            if issubclass(type(value), Sequence) and any(map(is_numeric, held)):
                self.compare(value, path)  # NumPy converts it, and meets no Tensor on the way

    def _singular(self, value: Any, path: Path) -> None:
        """What can change about an object that is known by its identity."""
        kind = type(value)
        if kind is FunctionType:
            if is_instrumented(value.__code__) or origin_of(value) is ENGINE:
                self.function(value)
        elif issubclass(kind, type):
            if objects.is_users(value):
                self._class(value, path)
        elif issubclass(kind, Decimal):
            if self.once(Decimal):
                self.result(effects.decimal_settings, (), {}, effects.decimal_settings())
        elif issubclass(kind, weakref.ref):
            self.capture(value(), f"{path.name}()", f"{path.text}()")
        elif not issubclass(kind, ModuleType | Enum):
            self._contents(value, path)

    def _class(self, cls: type, path: Path) -> None:
        """Python finds special methods without a load that we would hear of."""
        for name, member in vars(cls).items():
            if name.startswith("__") and type(member) is FunctionType and not is_generated(member):
                method = Path(f"{path.name}.{name}", f"{path.text}.{name}")
                self.guards.same(method, getattr(cls, name))
        guards, members, specials = self.guards, vars(cls), objects.special_names
        none_added = f"{guards.name(specials)}({path.name}) == {guards.name(specials(cls))}"
        guards.require(f"len({guards.name(members)}) == {len(members)} or {none_added}", path)
        for base in filter(objects.is_users, cls.__bases__):
            self.root(base, base.__name__)
        for member in cls if issubclass(cls, Enum) else ():  # found by `Mode(1)`, or in a loop
            self.root(member, f"{cls.__name__}.{member._name_}")

    def _members(self, owner: Any, path: Path, *names: str) -> None:
        self.guards.same_type(path, owner)
        for name in names:
            self.capture(getattr(owner, name), f"{path.name}.{name}", path.text)

    def _container(self, value: Any, path: Path) -> None:
        guards, v, kind = self.guards, path.name, type(value)
        is_edited = path.text in self.stores.changing and self.stores.is_live()
        if is_edited and self.stores.takes_as_history(value, path):
            return
        keys, items = walker.keys(value), list(walker.items(value) or ())
        is_plain = kind in (list, tuple, dict)
        row = path if is_plain else guards.fetch(f"list(items({v}))", path.text)
        guards.require(
            f"type({v}) is {guards.name(kind)} and len({row.name}) == {len(items)}", path
        )
        if keys is not None:
            self.keys(keys, f"{'list' if is_plain else 'keys'}({v})", path)
        if issubclass(kind, defaultdict):
            self.capture(value.default_factory, f"{v}.default_factory", path.text)
        if value is sys.modules:
            return
        is_edited = is_edited and issubclass(kind, list | dict | deque)
        labels: Any = range(len(items)) if keys is None else keys
        alike = (
            len(items) > _FEW
            and not is_edited
            and all(type(item) in IMMUTABLE or issubclass(type(item), np.number) for item in items)
        )
        if (items and kind is dict) or (alike and kind is tuple):
            row = guards.fetch(f"list({v}.values())" if kind is dict else f"list({v})", path.text)
        if alike:
            kinds = guards.name(list(map(type, items)))
            same = f"{row.name} == {guards.name(items)} and list(map(type, {row.name})) == {kinds}"
            guards.require(same, path)
        elif not is_edited and _is_table(items):
            same, dumps = guards.name(operator.is_), guards.name(repr)
            rows, known = row.name, guards.name(items)
            test = f"all(map({same}, {rows}, {known})) or {dumps}([*{rows}]) == {dumps}({known})"
            guards.require(f"({test})", path)
            labels = ()
        for position, (label, item) in enumerate(zip(labels, items)):
            if not (alike and is_known_by_equality(item)):
                expression, text = f"{row.name}[{position}]", item_text(path.text, label)
                if is_edited and self.should_lift(item, text):
                    items[position] = self.lift(item, guards.fetch(expression, text))
                else:
                    self.capture(item, expression, text)
        self.stores.container(value, path, items)

    def parts(self, container: Any, path: Path) -> list[tuple[Any, str, str]]:
        """Guard the form of a container. Returns each item, with its expression and text."""
        guards, v = self.guards, path.name
        keys, items = walker.keys(container), walker.items(container) or ()
        same_type = f"type({v}) is {guards.name(type(container))}"
        guards.require(f"{same_type} and len({v}) == {len(items)}", path)
        if keys:
            self.keys(keys, f"list({v})", path)
        return [
            (item, f"{v}[{guards.name(key) if keys else key}]", item_text(path.text, key))
            for key, item in zip(keys or range(len(items)), items)
        ]

    def keys(self, keys: list[Any], expression: str, path: Path) -> None:
        """Guard the keys of a mapping. A loop over it may go on to read their attributes."""
        self.guards.require(f"{expression} == {self.guards.name(keys)}", path)
        for key in filter(objects.has_state, walker.leaves(keys)):
            self.root(key, f"a key of {path.text}")

    def _array(self, array: np.ndarray, path: Path) -> None:
        guards, v, owner = self.guards, path.name, owner_of(array)
        if not (is_numeric(array) and is_numeric(owner) and is_compact(owner)):
            self._constant_array(array, path)
            return
        guards.like(path, array)
        if owner is not array:
            self.capture(owner, f"owner_of({v})", path.text)
            base, offset = self.objects[id(owner)][1].name, address(array) - address(owner)
            guards.require(f"address({v}) - address({base}) == {offset}", path)
        else:
            storage = raw_storage(take_ownership(array))
            storage.node = self.add_input(v, array, v)
            self.arrays.append((array, storage.node.place[0][0]))

    def _constant_array(self, array: np.ndarray, path: Path) -> None:
        """An array that cannot be an input is compared, with those that it holds: a mask, say."""
        self.guards.same_type(path, array)
        self.guards.unchanged(path, array, exported)
        for position, item in enumerate(walker.items(array) or ()):
            self.capture(item, f"{path.name}.flat[{position}]", path.text)
        for name, held in walker.attributes(array).items():
            expression = f"getattr({path.name}, {name!r})"
            if type(held) is np.ndarray:
                self._constant_array(held, self.guards.fetch(expression, path.text))
            else:
                self.capture(held, expression, path.text)

    def function(self, function: FunctionType) -> None:
        """The code of a function, its defaults, and what it names outside itself."""
        if not self.once(id(function)):
            return
        guards, code = self.guards, unswapped_code(function)
        path = Path(guards.name(function), function.__name__)
        followed = origin_of(function) is not ENGINE
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            fetch = f"{guards.name(cell)}.cell_contents"
            if name == "__class__" or not objects.is_filled(cell):
                continue
            if followed:
                self._named(self.stores.slot(cell, "cell_contents", name), fetch, original_of(code))
            elif self.once(id(cell)):
                self.capture(cell.cell_contents, fetch, name)
        if not followed:
            return
        self.functions.append(function)
        f, c = path.name, guards.name(code)
        guards.require(f"{f}.__code__ is {c} or unswapped_code({f}) is {c}", path)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.capture(getattr(function, name), f"{f}.{name}", f"a default of {path.text}")
        namespace = function.__globals__
        for name in objects.globals_used(original_of(code)):
            fetch = f"{guards.name(namespace)}.get({name!r}, ABSENT)"
            self._named(self.stores.slot(namespace, name, name), fetch, original_of(code))
            if name not in namespace and self.once(name, "builtin") and _is_added_builtin(name):
                fetch = f"getattr({guards.name(builtins)}, {name!r})"
                self.capture(getattr(builtins, name), fetch, name)

    def _named(self, slot: "Slot", expression: str, code: CodeType) -> None:
        """A global or a cell that `code` names. One that is only stored to needs no guard."""
        loaded, stored = objects.names_accessed(code)
        is_untouched = not (slot.may_be_stored or slot.is_stored)
        slot.may_be_stored |= slot.text in stored
        if slot.text in stored and slot.text not in loaded:
            if is_untouched and not slot.is_guarded:
                slot.guard = partial(self.capture, slot.initial, expression, slot.text)
        elif not (slot.is_guarded or slot.is_replaced()):
            slot.is_guarded, slot.guard, value = True, None, slot.read()
            if not is_untouched or id(value) in lifted_scalars:
                self.capture(value, expression, slot.text)
            elif slot.text in self.stores.changing and is_number(value) and self.stores.is_live():
                slot.give(self.lift(value, self.guards.fetch(expression, slot.text)))
            elif type(value) in (float, np.float64) and self.should_lift(value, slot.text):
                slot.give(value * 1)
                slot.initial = slot.given
                self._lift_by_identity(slot.given, self.guards.fetch(expression, slot.text))
            else:
                self.capture(value, expression, slot.text)

    def _lift_by_identity(self, value: Any, path: Path) -> None:
        """Lift a float that nothing else refers to: see `follow.scalars`."""
        tensor = self.lift(value, path)

        def current() -> Any:
            if self.tracer not in context.recorders:
                return value
            if not needs_plain():
                return tensor
            if self.once(id(value)):
                self.guards.equal(path, value)
            return value

        self.objects[id(value)], lifted_scalars[id(value)] = (value, path), current

    def close(self) -> None:
        self.draws.close()
        for key in lifted_scalars.keys() & self.objects.keys():
            del lifted_scalars[key]


def needs_plain() -> bool:
    """Whether the running code is not followed, or owes Python a result of an exact type."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return context.follower is None or any(f.f_code.co_name in _CONVERSIONS for f in frames)


def _is_added_builtin(name: str) -> bool:
    """Whether someone has put this name among the builtins, as a prompt does with `_`."""
    value = getattr(builtins, name, len)
    return not callable(value) or origin_of(value) is not STANDARD


def item_text(text: str, key: Any) -> str:
    """How the user would write an item of the container called `text`."""
    return f"{text}[{repr(key) if type(key) in IMMUTABLE or type(key) is tuple else '...'}]"


def is_passed_by_value(value: Any) -> bool:
    """Whether a copy of this container may replace it. Any other is captured state."""
    is_namedtuple = isinstance(value, tuple) and hasattr(type(value), "_make")
    return type(value) in (list, dict, tuple) or (is_namedtuple and not walker.instance_dict(value))


def is_number(value: Any) -> bool:
    """Whether this is a scalar that compiled code can take as an input."""
    kind = type(value)
    if kind is int:
        return bool(abs(value) < 2**31)
    return kind in (float, complex) or (issubclass(kind, np.number) and value.dtype.kind != "m")


def _is_compiled_method(value: Any) -> bool:
    if type(value).__name__ not in ("builtin_function_or_method", "method-wrapper"):
        return False
    return not issubclass(type(value.__self__), ModuleType | type | None)
