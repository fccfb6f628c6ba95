"""The object walker: what an object holds, and how a held value is replaced.

A container has *items*, and any object may have *attributes*. Its *parts* are those and whatever
else it refers to. Objects are read and written through the built-in types that they derive from,
so none of the user's overrides runs. Nothing here recurses, and cycles do no harm.
"""

import builtins
import gc
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import is_
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from gradients.origins import numba_kernel

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), type(...), range, np.float64})
"""Common types whose values hold nothing."""

_FROZEN_DICTS = (builtins.frozendict,) if hasattr(builtins, "frozendict") else ()
_MAPPINGS = (OrderedDict, dict, *_FROZEN_DICTS)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_CONTAINERS = (list, tuple, deque, set, frozenset, slice, np.ndarray, MappingProxyType)
FIXED = (tuple, frozenset, slice, MethodType, *_FROZEN_DICTS)
"""Holders that cannot be edited. To change what one holds, it is `rebuilt`."""

# Attributes that compiled getters serve, and that only find a value.
_GETTERS: dict[type, tuple[str, ...]] = {
    FunctionType: ("__defaults__", "__kwdefaults__"),
    CellType: ("cell_contents",),
    BaseException: ("args",),
    BuiltinMethodType: ("__self__",),
}
_NOT_STATE = ("__dict__", "__weakref__", "__globals__", "__builtins__", "__module__", "__doc__")
_mro, _namespace = vars(type)["__mro__"].__get__, vars(type)["__dict__"].__get__


class _Layout(NamedTuple):
    """Where the instances of one class keep what they hold."""

    base: Any  # the built-in container that it derives from, or None
    fields: dict[str, Any]  # the descriptors of its slots and compiled members
    dictionary: Any  # the descriptor of its `__dict__`, or None
    lifetime: ref[type]


_layouts: dict[int, _Layout] = {}
_MOST_LAYOUTS = 2048  # descriptors keep their classes alive


def _layout(kind: type) -> _Layout:
    layout = _layouts.get(id(kind))
    if layout is not None and layout.lifetime() is kind:
        return layout
    base = next((b for b in (*_CONTAINERS, *_MAPPINGS, *_VIEWS) if issubclass(kind, b)), None)
    fields, dictionary = {}, None
    for cls in reversed(_mro(kind)):
        getters = next((names for owner, names in _GETTERS.items() if owner is cls), ())
        for name, member in list(_namespace(cls).items()):
            is_member = type(member) is MemberDescriptorType and member.__objclass__ is cls
            if name == "__dict__" and (is_member or type(member) is GetSetDescriptorType):
                dictionary = member
            elif name in getters or (is_member and name not in _NOT_STATE):
                fields[name] = member
    if len(_layouts) >= _MOST_LAYOUTS:
        _layouts.clear()
    if issubclass(kind, type) or base is slice:
        fields = {}
    layout = _layouts[id(kind)] = _Layout(base, fields, dictionary, ref(kind))
    return layout


def items(value: Any) -> Collection[Any] | None:
    """What a container holds, in order; for a mapping, its values. None for any other object."""
    kind = type(value)
    if kind is list or kind is tuple:
        return value
    if kind is dict:
        return value.values()
    base = _layout(kind).base
    if base is None:
        return None
    if base is np.ndarray:
        array = np.asarray(value)
        return list(array.flat) if array.dtype.kind == "O" else None
    if base is slice:
        return value.start, value.stop, value.step
    if base is MappingProxyType:
        return None if keys(value) is None else items(_proxied(value))
    if base in _MAPPINGS:
        return list(base.values(value))
    return list(value if base in _VIEWS else base.__iter__(value))


def fixed_items(value: Any) -> Collection[Any] | None:
    """What one of the `FIXED` holders holds. None for any other object."""
    if type(value) is MethodType:
        return value.__func__, value.__self__
    return items(value) if issubclass(type(value), FIXED) else None


def keys(value: Any) -> list[Any] | None:
    """The keys of a mapping, in the order of its `items`. None for any other object."""
    value = _proxied(value)
    base = _layout(type(value)).base
    return list(base.keys(value)) if base in _MAPPINGS else None


def _proxied(value: Any) -> Any:
    while type(value) is MappingProxyType:
        (value,) = gc.get_referents(value)  # no attribute leads to it
    return value


def instance_dict(value: Any) -> Mapping[str, Any]:
    """The `__dict__` of an object, a module or a class itself. Empty if there is none."""
    descriptor = _layout(type(value)).dictionary
    return {} if descriptor is None else descriptor.__get__(value)


def attributes(value: Any) -> dict[str, Any]:
    """What is stored in an object by name: its `__dict__`, filled slots and compiled members.

    Those of a function are its closure and defaults, of a partial its function and arguments.
    """
    found = dict(_proxied(instance_dict(value)).items())
    for name, descriptor in _layout(type(value)).fields.items():
        with suppress(AttributeError, ValueError):  # an empty slot or cell
            found[name] = descriptor.__get__(value)
    return found


def parts(value: Any) -> list[Any]:
    """All that `value` refers to, its class included; but not a function's globals.

    Modules, frames and code have no parts, since they lead to everything.
    """
    kind = type(value)
    if kind is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__]
    if issubclass(kind, type):
        return [*_namespace(value).values(), *_mro(value)[1:]]
    if issubclass(kind, ModuleType | FrameType | CodeType):
        return []
    if kind is np.flatiter:
        return [value.base]
    if issubclass(kind, np.ndarray):  # which hides its items from the collector
        return [*(items(value) or ()), *gc.get_referents(value)]
    kernel = numba_kernel(value)  # the rest of a compiled function is all of Numba's compiler
    return gc.get_referents(value) if kernel is None else [kernel]


def walk(
    roots: Iterable[Any], inside: Callable[[Any], Iterable[Any] | None] = parts
) -> Iterator[Any]:
    """Each of `roots` and each object that `inside` leads to, once, nearest first. No atoms."""
    pending, seen = deque([roots]), {}
    while pending:
        for value in pending.popleft():
            if type(value) not in ATOMS and id(value) not in seen:
                seen[id(value)] = value  # kept alive, so that the id stays its own
                yield value
                if within := inside(value):
                    pending.append(within)


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    """What is neither an atom nor a container among `values`, at any depth, from left to right."""
    pending, seen = [iter(values)], {}
    while pending:
        for value in pending[-1]:
            if type(value) in ATOMS:
                continue
            within = items(value)
            if within is None:
                yield value
            elif within and id(value) not in seen:
                seen[id(value)] = value
                pending.append(iter(within))
                break
        else:
            pending.pop()


def mapped(
    value: Any,
    change: Callable[[Any], Any],
    inside: Callable[[Any], Collection[Any] | None] = items,
    skip: Collection[object] = ATOMS,
) -> Any:
    """`value` with `change` applied to each leaf, from left to right, but for the types to `skip`.

    A container in which something changes is `rebuilt`; any other stays itself. `inside` gives a
    container's items, or None for a leaf. A reference back to an outer container is left as it is.
    """
    done: dict[int, tuple[Any, Any]] = {}
    pending: list[tuple[Any, Any, Iterator[Any], list[Any]]] = []
    old: Collection[Any] = (value,)
    new: list[Any] = []
    holder, remaining = None, iter(old)
    while True:
        for item in remaining:
            if type(item) in skip:
                new.append(item)
            elif (within := inside(item)) is None:
                new.append(change(item))
            elif not within:
                new.append(item)
            elif id(item) in done:
                new.append(done[id(item)][1])
            else:
                done[id(item)] = item, item
                pending.append((holder, old, remaining, new))
                holder, old, remaining, new = item, within, iter(within), []
                break
        else:
            if not pending:
                return new[0]
            result = holder if all(map(is_, new, old)) else rebuilt(holder, new)
            done[id(holder)] = holder, result
            holder, old, remaining, new = pending.pop()
            new.append(result)


def rebuilt(container: Any, new: list[Any]) -> Any:
    """A container of the same type, with the same keys and attributes, whose items are `new`.

    A view of a dict becomes a list.
    """
    kind = type(container)
    if kind is tuple or kind is list:
        return kind(new)
    if kind is dict:
        return dict(zip(container, new))
    if kind is slice:
        return slice(*new)
    if kind is MethodType:
        return MethodType(*new)
    if kind is MappingProxyType:
        return MappingProxyType(rebuilt(_proxied(container), new))
    base = _layout(kind).base
    if base in _VIEWS:
        return new
    content = new if base not in _MAPPINGS else list(zip(keys(container) or (), new))
    if base is np.ndarray:
        copy = np.ndarray.copy(container)
    else:
        try:
            copy = base.__new__(kind, content) if base in FIXED else base.__new__(kind)
        except TypeError:  # a compiled subclass, such as os.stat_result
            return kind(content)
    if base is deque:
        deque.__init__(copy, (), vars(deque)["maxlen"].__get__(container))
    if base not in FIXED:
        _fill(copy, base, content)
    if instance_dict(container) is container:  # a dict whose keys are its attributes
        _layout(kind).dictionary.__set__(copy, copy)
    else:
        for name, held in attributes(container).items():
            set_attribute(copy, name, held)
    return copy


def replace_parts(holder: Any, change: Callable[[Any], Any]) -> None:
    """Apply `change` to the items, keys and attributes of `holder`, in place where that can be."""
    base = _layout(type(holder)).base
    if base in (list, deque, set, np.ndarray, dict, OrderedDict):
        labels, old = keys(holder) or [], list(items(holder) or ())
        new_labels, new = list(map(change, labels)), list(map(change, old))
        if not all(map(is_, new_labels, labels)):
            _fill(holder, base, list(zip(new_labels, new)))
        elif base in (set, np.ndarray):
            if not all(map(is_, new, old)):
                _fill(holder, base, new)
        else:
            for place, before, after in zip(labels or range(len(old)), old, new):
                if after is not before:
                    base.__setitem__(holder, place, after)
    for name, before in attributes(holder).items():
        if (after := change(before)) is not before:
            set_attribute(holder, name, after)


def contents(container: Any) -> list[Any]:
    """The keys of a container, if it has any, and then its items."""
    return [*(keys(container) or ()), *(items(container) or ())]


def refill(container: Any, new: list[Any]) -> None:
    """Make `new` the `contents` of a list, a deque, a set or a dict."""
    base, half = _layout(type(container)).base, len(new) // 2
    _fill(container, base, list(zip(new[:half], new[half:])) if base in _MAPPINGS else new)


def _fill(container: Any, base: Any, content: list[Any]) -> None:
    if base is np.ndarray:
        array = np.asarray(container)
        for place, item in zip(np.ndindex(array.shape), content):
            array[place] = item
        return
    base.clear(container)
    if base in _MAPPINGS:
        for key, item in content:
            base.__setitem__(container, key, item)
    else:
        (set.update if base is set else base.extend)(container, content)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """Replace one of the `attributes`, even of a frozen dataclass. A read-only member stays."""
    layout = _layout(type(owner))
    if issubclass(type(owner), type):
        type.__setattr__(owner, name, value)
    elif issubclass(type(owner), partial) and name in ("func", "args", "keywords"):
        state = {**attributes(owner), name: value}
        own = instance_dict(owner) or None
        vars(partial)["__setstate__"](owner, (state["func"], state["args"], state["keywords"], own))
    elif name in layout.fields:
        with suppress(AttributeError):
            layout.fields[name].__set__(owner, value)
    else:
        dict.__setitem__(layout.dictionary.__get__(owner), name, value)
