"""`Captures`: the record of what a function reads from outside, so that no replay is stale.

Call following and the tracer tell `Captures` of each load, store and unfollowed call. Those that
concern captured state, which existed before the call, become guards, inputs or effects.
"""

import ast
import copy
import sys
import weakref
from abc import ABCMeta
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cmp_to_key, partial
from importlib.util import resolve_name
from inspect import getattr_static
from itertools import chain
from types import (
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from autodiff.compiler.effects.journal import Journal
from autodiff.compiler.effects.stores import Changing
from autodiff.compiler.effects.substitutes import Substitute
from autodiff.compiler.guards import effects, objects
from autodiff.compiler.guards.captured_state import (
    CapturedState,
    Scalars,
    is_number,
    is_passed_by_value,
    needs_plain,
)
from autodiff.compiler.guards.check import ABSENT, Path
from autodiff.compiler.guards.draws import GENERATORS
from autodiff.compiler.ir.trace import Place
from autodiff.compiler.tracing.tracer import Tracer
from autodiff.follow.source import is_instrumented, original_of
from autodiff.follow.swaps import unswapped_code
from autodiff.overloads.pandas import is_pandas_class
from autodiff.tape import (
    Tensor,
    Variable,
    concretise,
    lift,
    owner_of,
    parameters,
    pytrees,
    raw_value,
    unlift,
    walker,
)
from autodiff.tape.context import context, unfollowed
from autodiff.tape.extend import births
from gradients.errors import calling_site
from gradients.origins import (
    FOLLOWED,
    INSTALLED,
    NUMERIC,
    STANDARD,
    is_generated,
    origin_of,
    package_of,
)

_SIMPLE = walker.ATOMS | {Tensor}
_ARITHMETIC = frozenset(map(id, (abs, bool, float, int, len, max, min, range)))  # common in loops
_KeyWrapper = type(cmp_to_key(max))


class Captures:
    """Turns notices of loads, stores and calls into guards, inputs and effects."""

    def __init__(self, tracer: Tracer, earlier: Scalars, changing: Changing) -> None:
        self.tracer, self.state = tracer, CapturedState(tracer, earlier)
        self.guards = self.state.guards
        self.journal = journal = Journal(self.state, changing)
        self.stores, self.perform, self.expose = journal.stores, journal.perform, journal.expose
        self.attributes: dict[tuple[int, str], Any] = {}  # the guarded ones, with their owners
        self.variables: dict[Variable, Place] = {}  # the captured ones
        self.exposed = journal.exposed
        self._scalars: dict[tuple[int, str], Tensor | None] = {}
        self._patchable: set[tuple[ModuleType, str]] = set()  # the guarded library functions
        self._identified: dict[Path, np.ndarray] = {}
        self._kept: list[Any] = []  # so that the ids of what may run stay their own
        self._distinct: dict[type, Path] = {}  # classes whose instances have to stay distinct
        self._first_birth = next(births)

    def variable(self, variable: Variable) -> Place:
        """The value of a Variable before the function assigns it."""
        if variable not in self.variables:
            if variable.birth > self._first_birth:
                return self.tracer.trace.constant(raw_value(variable))
            self.constant_attribute(variable, "trainable")
            data = f"raw_value({self.guards.name(variable)})"
            node = self.state.add_input(
                data if variable.ndim else f"array({data})", raw_value(variable)
            )
            self.variables[variable] = node.place[0]
        return self.variables[variable]

    def constant_attribute(self, owner: Any, name: str) -> None:
        if self.state.once(id(owner), name):
            text = f"{type(owner).__name__}.{name}".replace(".version", "")
            self.state.capture(getattr(owner, name), f"{self.guards.name(owner)}.{name}", text)

    def function(self, function: FunctionType) -> None:
        """`function` is about to run, or may."""
        if is_instrumented(unswapped_code(function)) and not self.state.path(function):
            return  # made by this very call, in a function that we have seen
        if origin_of(function) is not NUMERIC:
            self.state.function(function)
            if self.state.once(id(function), "imports"):
                self.imports(function)
                if is_generated(function):  # a dataclass's __init__ calls its default factories
                    for cell in filter(objects.is_filled, function.__closure__ or ()):
                        self._may_run(cell.cell_contents)

    def constructor(self, cls: type) -> None:
        """An instance of `cls` is about to be made."""
        initialiser = cls.__init__  # type: ignore[misc]
        if type(initialiser) is FunctionType and is_generated(initialiser):
            self.function(initialiser)

    def engine(self, callee: Any) -> None:
        """One of our own functions is about to run."""
        if (reason := effects.of_call(callee, (), {})) is not None:
            self.tracer.effect(reason)

    def entropy(self) -> None:
        self.state.draws.entropy()

    def _may_run(self, callee: Any, *args: Any) -> None:
        """Code that we do not follow may call `callee`."""
        kind, follower = type(callee), context.follower
        if not callable(callee) or follower is None or not self.state.once(id(callee), "runs"):
            return
        self._kept.append(callee)
        if issubclass(kind, partial):
            self._may_run(callee.func, *callee.args, *callee.keywords.values())
        elif kind is MethodType:
            self._may_run(callee.__func__, callee.__self__, *args)
        elif kind is FunctionType and origin_of(callee) in FOLLOWED:
            if not is_instrumented(callee.__code__):
                follower.instrument(callee)
        elif issubclass(kind, type) and origin_of(callee) in FOLLOWED:
            follower.source(callee)
        elif issubclass(kind, type) and issubclass(callee, BaseException):
            pass
        elif origin_of(kind) in FOLLOWED:
            follower.instrument_class(kind)
        else:
            owner = getattr(callee, "__self__", None)
            args = args if issubclass(type(owner), ModuleType | type | None) else (owner, *args)
            self.call(callee, args, {})
            self.read(list(args))

    def imports(self, function: FunctionType) -> bool:
        """Guard what `from ... import` loads in `function`. Returns whether any of it is new."""
        package, count = function.__globals__.get("__package__"), len(self.attributes)
        for source, name in objects.names_imported(original_of(unswapped_code(function))):
            with suppress(ImportError, KeyError):  # not imported yet, and perhaps never
                self.attribute(sys.modules[resolve_name(source, package)], name)
        return len(self.attributes) > count

    def lifted_scalar(self, owner: Any, name: str) -> Tensor | None:
        """The input to use for `owner.name`, if that is a number which keeps changing."""
        key, path = (id(owner), name), self.state.path(owner)
        if path is None or key in self.attributes or self._is_replaced(owner, name):
            return None
        if key not in self._scalars:
            self._scalars[key], text = None, f"{path.text}.{name}"
            if _is_stored(owner, name) and origin_of(type(owner)) is not NUMERIC:
                value = getattr(owner, name, None)
                if self.state.should_lift(value, text):
                    fetched = self.guards.fetch(f"getattr({path.name}, {name!r})", text)
                    self._scalars[key] = self.state.lift(value, fetched)
        return None if self._scalars[key] is None or needs_plain() else self._scalars[key]

    def fields(self, owner: Any, stored: dict[str, Any]) -> dict[str, Any]:
        """All attributes of `owner` are about to be copied. Returns them with floats lifted."""
        path, found = self.state.path(owner), {}
        if path is None:
            return stored
        attributes = self.guards.fetch(f"attributes({path.name})", path.text)
        names = self.guards.name(frozenset(walker.attributes(owner)))
        self.guards.require(f"{attributes.name}.keys() == {names}", path)
        for name, value in stored.items():
            if (id(owner), name) not in self.attributes and not self._is_replaced(owner, name):
                value = self._parameter(
                    value, f"{attributes.name}[{name!r}]", f"{path.text}.{name}"
                )
            found[name] = value
        return found

    def _parameter(self, value: Any, expression: str, text: str) -> Any:
        """Capture `value`. Its floats are lifted at once, since parameters are there to change."""
        state, guards = self.state, self.guards
        if is_number(value) and parameters.is_float(value):
            return state.lift(value, guards.fetch(expression, text))
        has_floats = any(map(parameters.is_float, pytrees.flatten(value)[0]))
        if state.path(value) or not (has_floats and is_passed_by_value(value)):
            state.capture(value, expression, text)
            return lift(value)
        parts = state.parts(value, guards.fetch(expression, text))
        return walker.rebuilt(value, [self._parameter(*part) for part in parts])

    def attribute(self, owner: Any, name: str) -> None:
        """`owner.name` is about to be loaded."""
        self.state.draws.touched(owner, name)
        if name == "writeable":
            self._flags()
        if type(owner) is super:
            order = getattr(owner.__self_class__, "__mro__", ())  # type: ignore[attr-defined]
            for cls in order[order.index(owner.__thisclass__) + 1 :] if order else ():  # type: ignore[attr-defined]
                self.attribute(cls, name)
            return
        if type(owner) is ModuleType:
            if (owner, name) in self._patchable:
                return
            if objects.is_fixed(owner, name):
                self._library_function(owner, name)
                return
        owner = owner if self.state.path(owner) else self._holder(owner, name)
        path = self.state.path(owner)
        if path is None or type(owner) in (np.ndarray, Tensor, Variable):
            return
        if is_pandas_class(type(owner)):  # it is compared whole, but for what a subclass adds
            for cls in filter(objects.is_users, owner.__class__.__mro__):
                self.attribute(cls, name)
            return
        if name == "__dict__" and issubclass(type(owner), type):
            for member in [x for x in vars(owner) if not x.startswith("__")]:
                self.attribute(owner, member)
            return
        if issubclass(type(owner), ModuleType | type) and objects.is_fixed(owner, name):
            return
        if (id(owner), name) not in self.attributes and not self._is_replaced(owner, name):
            self.attributes[id(owner), name] = owner
            self._guard_attribute(owner, name, path)

    def _is_replaced(self, owner: Any, name: str) -> bool:
        """Whether `owner.name` is something that this call has stored, there or in a class."""
        if self.stores.is_replaced(owner, name):
            return True
        for cls in owner.__mro__ if issubclass(type(owner), type) else type(owner).__mro__:
            if (
                self.stores.is_replaced(cls, name)
                and getattr_static(owner, name) is vars(cls)[name]
            ):
                if (path := self.state.path(owner)) and self.state.once(id(owner), name, "lacks"):
                    self.guards.require(
                        f"{name!r} not in getattr({path.name}, '__dict__', ())", path
                    )
                return True
        return False

    def _library_function(self, module: ModuleType, name: str) -> None:
        """A test may patch what its own code calls. The libraries' calls are too many to guard."""
        found = vars(module).get(name)
        if callable(found) and not effects.is_librarys_call():
            self._patchable.add((module, name))
            fetch = f"{self.guards.name(vars(module))}[{name!r}]"
            self.guards.same(Path(fetch, f"{module.__name__}.{name}"), found)

    def _holder(self, owner: Any, name: str) -> Any:
        """For an object without a path: the captured class or module that has `name`, if any."""
        holder = owner if issubclass(type(owner), type | ModuleType) else type(owner)
        if not (type(owner) is ModuleType or objects.is_users(holder)):
            return None
        if holder is not owner and (
            name in walker.instance_dict(owner)
            or type(getattr_static(holder, name, None)) is GetSetDescriptorType
            or objects.is_slot(getattr_static(holder, name, None))
        ):
            return None
        if isinstance(holder, type) and "<locals>" in holder.__qualname__:
            # Unless it has a path, this call made it. Its bases may be captured.
            return next((cls for cls in holder.__mro__ if self.state.path(cls)), None)
        self.state.root(holder, holder.__name__)
        return holder

    def _guard_attribute(self, owner: Any, name: str, path: Path) -> None:
        v, text = path.name, f"{path.text}.{name}"
        static, kind = getattr_static(owner, name, ABSENT), type(owner)
        if static is ABSENT and hasattr(kind, "__getattr__"):
            self.state.blank.add(text)
            self.guards.require(f"{name!r} not in getattr({v}, '__dict__', ())", Path(v, text))
        elif _is_stored(owner, name):
            self.state.capture(
                getattr(owner, name, ABSENT), f"getattr({v}, {name!r}, ABSENT)", text
            )
        elif objects.is_unfollowed_getter(static, kind) and self._guard_getter(owner, name, path):
            pass
        elif origin_of(type(owner)) is not STANDARD or issubclass(type(owner), type):
            # A method or a property. What its code loads is captured when it runs.
            cls = owner if issubclass(type(owner), type) else type(owner)
            found = getattr(cls, name, ABSENT)
            if found is getattr(cls, name, ABSENT) or type(found) is MethodType:
                fetch = f"getattr({self.guards.name(cls)}, {name!r}, ABSENT)"
                self.state.capture(found, fetch, text)
            if cls is not owner and name in (own := walker.instance_dict(owner)):
                self.state.capture(own[name], f"{v}.__dict__[{name!r}]", text)  # behind a property
            elif cls is not owner and hasattr(owner, "__dict__"):
                self.state.blank.add(text)
                self.guards.require(f"{name!r} not in {v}.__dict__", Path(v, text))

    def _guard_getter(self, owner: Any, name: str, path: Path) -> bool:
        """Each replay runs the getter again. False if it only makes a method."""
        if issubclass(type(owner), np.ndarray) and hasattr(np.ndarray, name):
            return True  # the array itself is compared
        expression, text = f"getattr({path.name}, {name!r}, ABSENT)", f"{path.text}.{name}"
        try:
            first, second = (unfollowed(getattr, owner, name, ABSENT) for _ in range(2))
        except Exception:
            self.tracer.effect(f"reading {text} fails")
            return True
        if type(first) is FunctionType and first is not second:
            return False
        if all(map(_is_same_state, walker.leaves([first]), walker.leaves([second]))):
            self.state.capture(first, expression, text)
        else:  # the function will get yet another copy, which no path leads to
            self.state.compare(first, self.guards.fetch(expression, text))
        return True

    def store(self, owner: Any, name: str, setter: Any = None) -> None:
        """`owner.name` is about to be set, by the `__setattr__` of its class or by `setter`."""
        self.tracer.loops.before_change(owner)
        if issubclass(type(owner), type | ModuleType) and not objects.is_fixed(owner, name):
            self._holder(owner, name)  # gives it a path, unless this call has made it
        if (path := self.state.path(owner)) is None:
            return
        text, setter = f"{path.text}.{name}", setter or type(owner).__setattr__
        self.stores.sites.setdefault(text, calling_site(INSTALLED))
        if self.stores.is_live() and objects.stores_plainly(owner, name, setter):
            self.stores.slot(owner, name, text).is_stored = True
        elif not (self.stores.is_live() and objects.is_followed(setter)):
            self.attribute(owner, name)  # if the store changes it, this guard will show that

    def edit(self, container: Any) -> None:
        self.tracer.loops.before_change(container)
        path = self.state.path(container)
        if path is not None:
            if origin_of(type(container)) is STANDARD and objects.is_record(container):
                self.whole(container)  # a UserDict or a ChainMap edits a dict that it holds
            self.expose(container)
            self.stores.edit(container)
            self.stores.sites.setdefault(path.text, calling_site(INSTALLED))

    def specialise(self, value: Any) -> None:
        """The identity or the whole state of `value` is about to matter."""
        if type(value) not in _SIMPLE:
            for _ in walker.walk([value], self._specialised):
                pass

    def specialise_keys(self, value: Any) -> None:
        """`specialise`, for `in` and `is`, which do not read the values of a mapping."""
        if not issubclass(type(value), dict | MappingProxyType) or objects.has_state(value):
            self.specialise(value)
        elif not self.state.path(value) or self.state.once(id(value), "keys"):
            self.specialise(walker.keys(value))

    def distinguish(self, value: Any) -> None:
        """The identity of `value` is about to matter, and nothing else about it."""
        if not objects.is_record(value):
            self.specialise_keys(value)
        elif (path := self.state.path(value)) is None:
            self.expose(value)
        elif origin_of(type(value)) is INSTALLED and effects.is_packages_call():
            self._distinct.setdefault(type(value), path)
        elif self.state.once(id(value), "same"):
            self.guards.same(path, value)

    def finish(self) -> None:
        """A package tells its own objects apart, as xarray does indexes. Equal ones will do."""
        for kind, path in self._distinct.items():
            self.state.keep_apart(
                [x for y, x in self.state.objects.values() if type(y) is kind], path
            )

    def _specialised(self, value: Any) -> Any:
        self.expose(value)
        path = self.state.path(value)
        if path is not None and not self.state.once(id(value), "is"):
            return None
        if issubclass(type(value), GENERATORS) and path is not None:
            self.guards.same(path, value)
        elif type(value) is np.ndarray or objects.has_state(value):
            if path is not None:
                self.guards.same(path, value)
            self.whole(value)
            return None
        return walker.contents(value)

    def identity(self, value: Any) -> np.ndarray | None:
        """`value` is an operand of `is`. If it stands for a captured array, that array."""
        found = self.state.arguments.get(id(value)) or self.state.objects.get(id(unlift(value)))
        if found is None or type(found[0]) is not np.ndarray:
            return None
        array, path = found
        if path not in self._identified:
            for other, known in self._identified.items():
                self.guards.require(f"({path.name} is {other.name}) is {array is known}", path)
            self._identified[path] = array
        return array

    def instance(self, value: Any, kinds: Any) -> None:
        """`isinstance(value, kinds)` is asked. An abstract class may gain a member later."""
        kind, path = type(value), self.state.path(value)
        for cls in walker.leaves([getattr(kinds, "__args__", kinds)]):
            if issubclass(type(cls), ABCMeta) and any(map(objects.is_users, (kind, cls))):
                if not getattr(cls, "_is_protocol", False):
                    self._ask(issubclass, (kind, cls))
                elif path and self.state.once(id(value), id(cls)):  # it goes by attributes
                    question = f"isinstance({path.name}, {self.guards.name(cls)})"
                    self.guards.require(f"{question} is {isinstance(value, cls)}", path)

    def listed(self, value: Any) -> None:
        """`dir(value)` is asked."""
        if (path := self.state.path(value)) is not None:
            self.guards.require(f"dir({path.name}) == {self.guards.name(dir(value))}", path)
        else:
            self._ask(dir, (value if issubclass(type(value), type | ModuleType) else type(value),))

    def _flags(self) -> None:
        """An array is asked whether it takes writes. It may be a view of any captured one."""
        for value, path in (*self.state.objects.values(), *self.state.arguments.values()):
            if type(value) is np.ndarray and self.state.once(path, "flags"):
                self.guards.require(f"{path.name}.flags.writeable is {value.flags.writeable}", path)

    def missing(self, table: Any) -> None:
        """A defaultdict is about to call its factory."""
        self.edit(table)
        self._may_run(table.default_factory)

    def spelled(self, values: Any, by_str: bool = False) -> None:
        """Text is about to be made of `values`: by `repr`, unless it is known to be `by_str`."""
        values = [x for x in values if not (by_str and objects.spells_itself(x, "__str__"))]
        for _ in walker.walk(values, self._in_text):
            pass

    def _in_text(self, value: Any) -> Any:
        """The parts of `value` that its text shows, now that it is guarded itself."""
        self.expose(value)
        kind, path = type(value), self.state.path(value)
        if kind.__repr__ is object.__repr__ and path is not None:
            self.guards.same(path, value)  # its address
        if objects.spells_itself(value, "__repr__") and objects.spells_itself(value, "__str__"):
            return None
        if issubclass(kind, np.ndarray | Tensor) and value.ndim:
            self._ask(np.get_printoptions, ())
        if path is not None and objects.has_state(value):
            for name in ("__dict__", *_state(value)):  # the first for those that appear later
                self.attribute(value, name)
        held = self._concretised(value)
        return held and [*(walker.keys(value) or ()), *held]

    def stepped(self, iterable: Any) -> None:
        path = self.state.path(iterable)
        self.expose(iterable)
        if path is not None and issubclass(type(iterable), Iterator):
            if not (objects.is_record(iterable) and objects.is_followed(type(iterable).__next__)):
                way_out = "Take the next item outside the function, and pass it in."
                self.tracer.effect(f"it advances the iterator {path.text}\n{way_out}")
        elif type(iterable) in (FunctionType, MethodType, partial):
            self._may_run(iterable)  # iter(function, sentinel)

    def whole(self, value: Any) -> None:
        """Code that we do not follow may read anything in `value`."""
        self.expose(value)
        if not self._holds_only_numbers(value):
            for _ in walker.walk([value], self._opened):
                pass

    def _holds_only_numbers(self, value: Any) -> bool:
        """Whether it is a list of numbers or of new rows of them, as a long history is."""
        if type(value) is not list:
            return False
        kinds = set(map(type, value))
        if kinds <= {list, tuple} and self.state.objects.keys().isdisjoint(map(id, value)):
            kinds = set(map(type, chain.from_iterable(value)))
        return kinds <= _SIMPLE

    def _opened(self, value: Any) -> Any:
        """What `value` holds, now that each part has a path if `value` has one."""
        self.expose(value)
        if self.state.path(value):
            if not self.state.once(id(value), "whole"):
                return None
            self.stores.edit(value)
            if issubclass(type(value), Iterator):
                self.stepped(value)
            for name in _state(value):
                self.attribute(value, name)
        elif self.stores.histories and issubclass(type(value), Iterator):
            for source in walker.walk([value], _yielded_from):
                self.expose(source)
        return None if self._holds_only_numbers(value) else _held(value)

    def read(self, values: Any) -> None:
        """Code is about to compute with the plain numbers in `values`, which must then stay."""
        if not _SIMPLE.issuperset(map(type, values)):
            self.whole(values)
            for _ in walker.walk(values, self._concretised):
                pass

    def _concretised(self, value: Any) -> Any:
        """Guard the numbers and the hidden state of `value`. Returns the parts to go on with."""
        kind, path = type(value), self.state.path(value)
        if kind is np.ndarray and lift(value) is not value:
            concretise(lift(value))
        elif is_pandas_class(kind):
            return None  # its guard has all of it
        elif path is not None and objects.is_pickled_duck_array(kind):
            self.state.compare(value, path)  # its parts include caches that cannot be compared
            return None
        elif not issubclass(kind, GENERATORS):
            self._compare_hidden(value)
        return _held(value)

    def cached(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """A look-up, as in an `lru_cache`, has given `result`. Each replay looks again."""
        try:
            is_new = self.state.once(function, args, *kwargs.items())
        except TypeError:  # an argument has no hash
            is_new = True
        if is_new:
            self.state.result(function, args, kwargs, result)

    def call(self, callee: Any, args: Any, kwargs: Any) -> None:
        """Code that we do not follow is about to be called."""
        if id(callee) in _ARITHMETIC and not kwargs and _SIMPLE.issuperset(map(type, args)):
            return
        if callee is object.__setattr__ and len(args) == 3:
            self.store(args[0], args[1], callee)
        if effects.only_moves(callee, args):
            return
        query = effects.deciding_query(callee, args, kwargs)
        if query is not None:
            self._ask(*query)
            return
        if callee is Decimal:
            self._ask(effects.decimal_settings, ())
        elif effects.makes_text(callee):
            self.spelled([*args, *kwargs.values()], callee is str or callee is format)
        elif callee is issubclass and len(args) == 2 and type(args[1]) is not type:
            self._ask(issubclass, args)
        reason = effects.of_call(callee, args, kwargs)
        stream = effects.stream_in_memory(callee, args, kwargs)
        if stream is not None and not self.state.path(stream):
            reason = None  # this call has made it
        if reason is not None:
            self.tracer.effect(reason)
        self.state.draws.called(callee, args)
        if self.state.path(callee) and objects.is_record(callee):
            self.read([callee])  # its `__call__` is compiled
        elif self.state.path(callee) and type(callee) is _KeyWrapper:
            for part in walker.parts(callee):
                if callable(part) and part is not _KeyWrapper:
                    self.state.root(part, "the function of a cmp_to_key")
                    self._may_run(part)
        if args and effects.edits_its_owner(callee):
            self.edit(args[0])
        elif reason is None and not effects.ignores_contents(callee):
            given = [x for x in (*args, *kwargs.values()) if type(x) not in _SIMPLE]
            if given:
                self._hand_over(callee, given)

    def _ask(self, query: Any, args: Any) -> None:
        try:
            answer = query(*args)
        except Exception as error:
            self.tracer.effect(effects.after_error(error))
        else:
            self.cached(query, args, {}, answer)

    def _hand_over(self, callee: Any, given: list[Any]) -> None:
        self.whole(given)
        if effects.may_call_back(callee):
            for value in given:
                self._may_run(value)
            if issubclass(type(given[0]), ast.NodeVisitor):  # it finds its methods by their names
                for cls in filter(objects.is_users, type(given[0]).__mro__):
                    for member in vars(cls).values():
                        self._may_run(member)
        for value in walker.walk(given, _held) if callee is copy.deepcopy else given:
            if package_of(callee) == "copy" and walker.instance_dict(value):
                self.attribute(value, "__dict__")  # the copy gets attributes that appear later
            if (text := self.state.draws.text(value)) is not None:
                self.state.root(value, text)
            self._compare_hidden(value)

    def _compare_hidden(self, value: Any) -> None:
        path = self.state.path(value)
        if path is not None and _has_hidden_state(value):
            self.state.compare(value, path)


def _state(value: Any) -> dict[str, Any]:
    is_open = not issubclass(type(value), Tensor | Substitute) and objects.has_state(value)
    return walker.attributes(value) if is_open else {}


def _held(value: Any) -> list[Any]:
    """The items and the attributes of `value`."""
    return [*(walker.items(value) or ()), *_state(value).values()]


def _yielded_from(value: Any) -> Any:
    """What an iterator such as a `chain` holds. A generator's own code tells us what it loads."""
    is_compiled = issubclass(type(value), Iterator) and type(value) is not GeneratorType
    return walker.parts(value) if is_compiled else walker.items(value)


def _has_hidden_state(value: Any) -> bool:
    """Whether a method of this captured object may depend on something that is not guarded yet."""
    kind = type(value)
    if issubclass(kind, np.ndarray | Tensor | weakref.ref) or walker.items(value) is not None:
        return False
    if issubclass(kind, GENERATORS):
        return True
    return objects.is_opaque(value) and not objects.exports_memory(value)


def _is_same_state(first: Any, second: Any) -> bool:
    """Whether two results of one getter lead to the same captured objects."""
    if type(first) is np.ndarray and type(second) is np.ndarray:
        return owner_of(first) is owner_of(second)
    return first is second or callable(first) or issubclass(type(first), np.generic | np.dtype)


def _is_stored(owner: Any, name: str) -> bool:
    """Whether loading `owner.name` only finds a value, without computing one."""
    static = getattr_static(owner, name, ABSENT)
    if static is ABSENT:
        return not hasattr(type(owner), "__getattr__")
    is_class = issubclass(type(owner), type)
    own = not is_class and walker.instance_dict(owner).get(name, ABSENT) is static
    return own or not hasattr(type(static), "__get__") or objects.is_slot(static)
