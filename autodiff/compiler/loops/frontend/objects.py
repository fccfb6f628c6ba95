"""Attributes and items of abstract values, and instances of the user's classes."""

import operator
from collections import _tuplegetter, deque  # type: ignore[attr-defined]
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from inspect import getattr_static, isabstract
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import Truth
from autodiff.compiler.loops.frontend import (
    arrays,
    draws,
    flow,
    indexing,
    library,
    lists,
    numerics,
    outside,
    records,
)
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.programs import call_library, full_index
from autodiff.compiler.loops.frontend.values import (
    KEYS,
    UNBOUND,
    Abstract,
    Either,
    Handler,
    Key,
    Made,
    Method,
    Record,
    Slot,
    Steps,
    View,
    is_array,
    is_list,
    is_static,
)
from autodiff.compiler.loops.ir import Int, Unstageable
from autodiff.compiler.loops.numbers import Number, is_number
from autodiff.follow import hooks
from autodiff.tape import walker
from autodiff.tape.context import captures
from gradients.origins import FOLLOWED, NUMERIC, origin_of

_CONTAINERS = (list, dict, tuple)
_MOST_KEYS = 2**16


@dataclass(frozen=True)
class Super(Abstract):
    """What `super()` gives in a method of `cls`."""

    cls: type
    owner: Any


def class_of(value: Any) -> type:
    """The type that the value has in Python."""
    kind = type(value)
    if kind is Made or kind is Record or kind is Number:
        return value.kind if kind is Number else value.cls  # type: ignore[no-any-return]
    if kind is View and value.listed is not None:
        return value.listed.levels[0]  # type: ignore[no-any-return]
    if kind is Steps and value.is_range:
        return range
    return np.ndarray if is_array(value) else kind


def is_enum(value: Any) -> bool:
    return issubclass(type(value), Enum)


def is_instance(value: Any) -> bool:
    """Whether it is an object whose class, the user's or a library's, is written in Python."""
    cls = class_of(value)
    if cls in _CONTAINERS or is_number(value) or is_array(value) or is_enum(value):
        return False
    if issubclass(cls, tuple):
        return any(
            type(x) is FunctionType and origin_of(x) in FOLLOWED
            for x in vars(cls).values()
            if _is_special(x)
        )
    return not issubclass(cls, Abstract | np.dtype | type) and origin_of(cls) in (
        *FOLLOWED,
        NUMERIC,
    )


def _is_special(member: Any) -> bool:
    return getattr(member, "__name__", "").startswith("__")


def is_librarys(value: Any) -> bool:
    return is_instance(value) and origin_of(class_of(value)) is NUMERIC


def is_same_object(left: Any, right: Any) -> bool:
    return hooks.identity(left) is hooks.identity(right)


# Attributes.


def attribute(t: Context, owner: Any, name: str) -> Any:
    if type(owner) is Either:  # a method cannot come out of a branch, and needs none
        classes = set(map(class_of, owner.options))
        if classes == {dict} and name in ("keys", "values", "items"):
            return Handler(lambda t: library.HANDLERS[id(getattr(dict, name))](t, owner))
        if all(callable(getattr_static(cls, name, None)) for cls in classes):
            methods = tuple(bound(t, _attribute(t, x, name), name) for x in owner.options)
            if Either not in map(type, methods):
                return Either(owner.tag, methods)
    value = flow.cases(t, lambda x: _attribute(t, x, name), owner)
    return bound(t, value, f"an object has no attribute {name}")


def bound(t: Context, value: Any, reason: str) -> Any:
    """The value of a slot, which has to have one."""
    if type(value) is Either and UNBOUND in [x for x in value.options if type(x) is type(UNBOUND)]:
        at = next(i for i, option in enumerate(value.options) if option is UNBOUND)
        t.check(t.out.test("not_equal", value.tag, at), reason)
        tag = t.out.choose(t.out.test("less", at, value.tag), value.tag - 1, value.tag)
        options = value.options[:at] + value.options[at + 1 :]
        return Either(tag, options) if options[1:] else options[0]
    if type(value) is type(UNBOUND):
        raise Unstageable(reason)
    return value


def _attribute(t: Context, owner: Any, name: str) -> Any:
    cls = class_of(owner)
    if is_array(owner) or is_number(owner):
        return library.attribute(t, owner, name)
    if cls in (list, dict, deque):
        return Method(getattr(cls, name), owner) if hasattr(cls, name) else UNBOUND
    if cls in draws.GENERATORS:
        return draws.method(owner, name)
    if type(owner) is Super:
        order = class_of(owner.owner).__mro__
        base = next(x for x in order[order.index(owner.cls) + 1 :] if name in vars(x))
        return _member(t, base, owner.owner, name)
    if issubclass(cls, Abstract) or type(owner) is View:
        raise Unstageable(f"it uses the attribute {name} of an iterator or a function")
    if issubclass(cls, ModuleType | type | np.dtype | np.ufunc | np.finfo | Enum | str | range):
        return t.peek(Slot(outside.attributes_of(t, owner), name))
    if any(
        type(getattr(cls, x, None)) is FunctionType for x in ("__getattribute__", "__getattr__")
    ):
        if origin_of(cls) is not NUMERIC:
            raise Unstageable(f"{cls.__name__} computes its attributes")
    member = getattr_static(cls, name, UNBOUND)
    if issubclass(cls, tuple) or type(member) is property:
        return _member(t, cls, owner, name)
    if hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType:
        raise Unstageable(f"it uses {cls.__name__}.{name}")
    if type(owner) is Record:
        return records.part(owner, name) if name in owner.names else _member(t, cls, owner, name)
    slot = Slot(outside.attributes_of(t, owner), name)
    is_own = type(owner) is not Made and name in walker.attributes(owner)
    if is_own or slot in t.state or member is UNBOUND:
        return t.peek(slot)
    if type(owner) is Made:
        return _member(t, cls, owner, name)
    if hasattr(type(member), "__get__") and type(member) not in _BINDING:
        raise Unstageable(f"it uses {cls.__name__}.{name}")
    return t.peek(slot)


_BINDING = (FunctionType, staticmethod, classmethod, MemberDescriptorType)


def _member(t: Context, cls: type, owner: Any, name: str) -> Any:
    """What `owner` gets from its class."""
    member = getattr_static(cls, name, UNBOUND)
    if type(member) is _tuplegetter:
        return owner[cls._fields.index(name)]  # type: ignore[attr-defined]
    if type(member) is property and origin_of(cls) is NUMERIC:
        return call_library(t, getattr, (owner, name), {})
    found = t.peek(Slot(outside.attributes_of(t, cls), name))
    if type(member) is property:
        return t.call(member.fget, owner)
    if type(member) is MemberDescriptorType:
        return UNBOUND
    binds = hasattr(type(member), "__get__") and type(member) not in (staticmethod, classmethod)
    if binds and not callable(member):
        raise Unstageable(f"it uses {cls.__name__}.{name}")
    return Method(found, owner) if binds else found


def set_attribute(t: Context, owner: Any, name: str, value: Any) -> None:
    value = arrays.stored(t, value)
    flow.cases(t, lambda x: _set_attribute(t, x, name, value), owner)


def _set_attribute(t: Context, owner: Any, name: str, value: Any) -> None:
    cls = class_of(owner)
    if type(getattr_static(cls, "__setattr__")) is FunctionType:
        raise Unstageable(f"{cls.__name__} has a __setattr__ of its own")
    store_attribute(t, owner, name, value)


@library.handles(object.__setattr__)
def store_attribute(t: Context, owner: Any, name: str, value: Any, /) -> None:
    cls = class_of(owner)
    member = getattr_static(cls, name, None)
    if type(member) is property and origin_of(cls) in FOLLOWED:
        captures().attribute(cls, name)
        t.call(member.fset, owner, value)
        return
    is_open = bool(cls.__dictoffset__) and not hasattr(type(member), "__set__")
    if issubclass(cls, ModuleType | type | tuple | Abstract | Enum) or origin_of(cls) is NUMERIC:
        is_open = False
    if not (is_open or (type(member) is MemberDescriptorType and origin_of(cls) in FOLLOWED)):
        raise Unstageable(f"it sets the attribute {name} of a {cls.__name__}")
    if type(owner) is not Made and type(getattr_static(cls, "__setattr__")) is FunctionType:
        raise Unstageable(f"{cls.__name__} has a __setattr__ of its own")
    _before_change(t, owner)
    t.state[Slot(outside.attributes_of(t, owner), name)] = arrays.stored(t, value)


def _before_change(t: Context, owner: Any) -> None:
    if type(owner) is Record or (type(owner) is Made and owner in t.listed):
        raise Unstageable("it changes an object of a long list, or one that it has made earlier")


def call_special(t: Context, owner: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Call a special method that is written in Python. NotImplemented if there is none."""
    cls = class_of(owner)
    if type(getattr_static(cls, name, None)) is not FunctionType:
        return NotImplemented
    return t.call(_member(t, cls, owner, name), *args, **kwargs)


def instantiate(t: Context, cls: Any, args: Any, kwargs: Any) -> Any:
    hooks.call(cls)  # for its guards
    args, kwargs = arrays.stored(t, args), {k: arrays.stored(t, x) for k, x in kwargs.items()}
    new = next(base for base in cls.__mro__ if "__new__" in vars(base))
    if type(cls).__call__ is type.__call__ and "_fields" in vars(new) and issubclass(new, tuple):
        given = numerics.evaluated(cls.__new__, cls, *args, **kwargs)
        return tuple.__new__(cls, [t.imported(x) if is_static(x) else x for x in given])
    is_plain = type(cls).__call__ is type.__call__ and new is object
    if not is_plain or hasattr(cls, "__del__") or isabstract(cls):
        raise Unstageable(f"it makes a {cls.__name__}")
    made = t.made(cls, t.key(), ())
    if call_special(t, made, "__init__", *args, **kwargs) is NotImplemented and (args or kwargs):
        raise Unstageable(f"{cls.__name__} takes no arguments")
    return made


library.handles(object.__init__)(lambda t, owner, /: None)


# Items.


def item_slot(t: Context, container: Any, key: Any) -> Any:
    if type(container) is Either:
        return flow.cases(t, lambda x: item_slot(t, x, key), container)
    if type(container) is Record:
        return records.part(container, key)
    return t.peek(Slot(outside.items_of(t, container), key))


def dict_key(t: Context, key: Any) -> Any:
    if not is_static(key) or is_instance(key):
        raise Unstageable("it looks up a key that varies in a dict")
    numerics.evaluated(hash, key)
    return key


def new_dict(t: Context, entries: dict[Any, Any]) -> Made:
    made = t.made(dict, t.key(), tuple(entries))
    t.state.update({Slot(made, key): arrays.stored(t, x) for key, x in entries.items()})
    return made


def get_item(t: Context, owner: Any, index: Any) -> Any:
    return flow.cases(t, lambda *given: _get_item(t, *given), owner, index)


def _get_item(t: Context, owner: Any, index: Any) -> Any:
    cls = class_of(owner)
    if is_array(owner):
        return indexing.read(t, owner, full_index(t, index))
    if cls is dict and type(index) is Number:
        is_there, found = looked_up(t, owner, index)
        t.check(is_there, "a dict lacks a key")
        return found()
    if cls is dict:
        t.check(dict_key(t, index) in item_slot(t, owner, KEYS), "a dict lacks a key")
        return item_slot(t, owner, index)
    if is_librarys(owner):
        return call_library(t, operator.getitem, (owner, index), {})
    if (result := call_special(t, owner, "__getitem__", index)) is not NotImplemented:
        return result
    if cls in (str, range) and is_static((owner, index)):
        return numerics.evaluated(operator.getitem, owner, index)
    if cls is str and type(index) is Number:
        return character(t, owner, indexing.position(t, indexing.as_int(t, index), len(owner)))
    if not (cls is list or issubclass(cls, tuple) or (cls is deque and type(index) is not slice)):
        raise Unstageable(f"it indexes a {cls.__name__}")
    count = lists.length(t, owner)
    t.count()
    if type(index) is slice:
        return _slice(t, owner, *indexing.sliced(t, index, count))
    at = indexing.position(t, indexing.as_int(t, index), count)
    if type(owner) is View or type(at) is int:
        return lists.item(t, owner, at)
    if arrays.likely(count) > lists.SHORT:
        if type(owner) is Made:
            lists.to_memory(t, owner)
        raise Unstageable("it picks from a long list of objects")
    return flow.cases(t, lambda x: x, Either(at, tuple(lists.items(t, owner))))


def _table(t: Context, key: Key, entries: Iterable[int]) -> View:
    """Constant integers in memory."""
    if key not in t.facts.tables:
        t.facts.tables[key] = numerics.evaluated(np.fromiter, entries, np.int64)
    return t.imported(t.facts.tables[key])  # type: ignore[no-any-return]


def character(t: Context, text: str, index: Int) -> Any:
    """`text[index]`, as one of the few letters that it has."""
    if type(index) is int:
        return text[index]
    letters = tuple(sorted(set(text)))
    if not 0 < len(letters) <= lists.SHORT:
        raise Unstageable("it reads a text with many different letters")
    tag = indexing.read(t, _table(t, text, map(letters.index, text)), [indexing.python_int(index)])
    return Either(indexing.as_int(t, tag), letters) if letters[1:] else letters[0]


def search(t: Context, keys: Collection[Any], key: Number) -> tuple[Truth, Int]:
    """Whether an integer is among some known ones, and then its position if those are sorted."""
    if len(keys) > _MOST_KEYS:
        raise Unstageable("it looks among too many keys")
    if key.dtype.kind not in "iu" or not all(isinstance(x, int | np.integer) for x in keys):
        raise Unstageable("it looks up a key that varies and is no integer")
    if not keys:
        return False, 0
    table = _table(t, frozenset(keys), sorted(keys))
    at = indexing.as_int(t, t.call(np.searchsorted, table, key))
    at = t.out.integer("minimum", at, len(keys) - 1)
    found = indexing.as_int(t, indexing.read(t, table, [indexing.python_int(at)]))
    return t.out.test("equal", found, indexing.as_int(t, key)), at


def looked_up(t: Context, owner: Any, key: Number) -> tuple[Truth, Callable[[], Any]]:
    """Whether a dict has an integer that varies, and what reads its value."""
    keys = item_slot(t, owner, KEYS)
    is_there, at = search(t, keys, key)

    def read() -> Any:
        values = [item_slot(t, owner, x) for x in sorted(keys)]
        is_constant = all(is_number(x) and is_static(x) for x in values)
        if is_constant and len(values) > lists.SHORT:
            known = t.facts.tables.setdefault(repr(values), values)
            return get_item(t, t.imported(known), indexing.python_int(at))
        return get_item(t, tuple(values), indexing.python_int(at))

    return is_there, read


def _slice(t: Context, owner: Any, start: Any, count: Any, step: int) -> Any:
    at = lambda i: lists.item(t, owner, start + i * step)
    is_known = type(count) is int and (type(owner) is View or type(start) is int)
    if is_known and (count <= lists.SHORT or type(owner) is not View):
        parts = tuple(map(at, range(count)))
        return lists.new(t, parts) if class_of(owner) is list else parts
    if class_of(owner) is not list:
        raise Unstageable("it takes a slice that varies of a tuple")
    if type(owner) is not View:
        lists.to_memory(t, owner)
    return lists.built(t, count, at)


def set_item(t: Context, owner: Any, index: Any, value: Any) -> None:
    if Either in map(type, (owner, index, value)):
        value = arrays.stored(t, value)
    if class_of(owner) is dict or (is_list(owner) and type(owner) is not View):
        flow.cases(t, lambda key: _set_item(t, owner, key, value), index)
    else:
        flow.cases(t, lambda *given: _set_item(t, *given), owner, index, value)


def _set_slice(t: Context, owner: Any, part: slice, source: Any) -> None:
    start, count, step = indexing.sliced(t, part, lists.length(t, owner))
    fits = t.out.test("equal", count, lists.length(t, source))
    t.check(fits, "an assignment to a slice changes the length of a list")

    def put(i: Any) -> None:
        at = indexing.python_int(start + i * step)
        lists.set_item(t, owner, at, lists.item(t, source, i))

    if type(source) is View:
        flow.loop(t, count, put, ())
    for i in () if type(source) is View else range(arrays.likely(lists.length(t, source))):
        put(i)


def _set_item(t: Context, owner: Any, index: Any, value: Any) -> None:
    if is_array(owner):
        view, value = arrays.stored(t, owner), numerics.operand(t, value)
        if (
            is_array(index)
            and index.dtype == bool
            and index.shape == view.shape
            and is_number(value)
        ):
            value = arrays.fitted(t, value, (), view.dtype)
            chosen = numerics.cast(t, value, view.dtype)
            arrays.assign(t, view, numerics.elementwise(t, "where", index, chosen, view))
        else:
            indexing.write(t, view, full_index(t, index), value)
    elif class_of(owner) is dict:
        _before_change(t, owner)
        holder, keys = outside.items_of(t, owner), item_slot(t, owner, KEYS)
        if dict_key(t, index) not in keys:
            if type(owner) is not Made:
                raise Unstageable("it adds a key to a dict")
            t.state[Slot(holder, KEYS)] = (*keys, index)
        t.state[Slot(holder, index)] = arrays.stored(t, value)
    elif class_of(owner) in (list, deque) and type(index) is not slice:
        t.count()
        lists.set_item(t, owner, index, value)
    elif class_of(owner) is list:
        _set_slice(t, owner, index, t.call(list, value))
    elif (
        is_librarys(owner) or call_special(t, owner, "__setitem__", index, value) is NotImplemented
    ):
        raise Unstageable(f"it assigns to a part of a {class_of(owner).__name__}")
