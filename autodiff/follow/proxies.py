"""Proxies for the owner in `owner.name` and `owner[index]`, each used for one statement."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autodiff.follow.arithmetic import OPERATORS
from autodiff.overloads import pandas
from autodiff.overloads.dispatch import is_foreign
from autodiff.overloads.numpy.iterators import Flat
from autodiff.overloads.standins.base import is_needed, is_stand_in, is_subclass, lifted
from autodiff.overloads.tools import concretise_tree
from autodiff.tape import Tensor, assign, borrow, read, unlift
from autodiff.tape.arguments import Holds, replace_tensors, scan
from autodiff.tape.context import context

_get, _set = object.__getattribute__, object.__setattr__
_CONTAINERS = (list, tuple, dict, str)


class Attributes:
    """The owner in `owner.name`. Tells the tracer of each access, and lifts what is loaded."""

    __slots__ = ("lift", "owner")

    def __init__(self, owner: Any, lift: Callable[[Any], Any]) -> None:
        _set(self, "owner", owner)
        _set(self, "lift", lift)

    def __getattribute__(self, name: str) -> Any:
        lift = _get(self, "lift")
        owner = lift(_get(self, "owner"))
        if context.tracer is not None:
            if (number := context.tracer.captures.lifted_scalar(owner, name)) is not None:
                return number
            context.tracer.captures.attribute(owner, name)
        follower = context.follower
        if follower is not None and type(owner) in follower.intercepting:
            return lift(follower.load(owner, name))
        return lift(getattr(owner, name))

    def __setattr__(self, name: str, value: Any) -> None:
        owner = _get(self, "owner")
        if context.tracer is not None:
            context.tracer.captures.store(owner, name)
        if pandas.is_pandas_object(owner):
            pandas.call(type(owner).__setattr__, owner, name, value)
        else:
            setattr(_get(self, "lift")(owner), name, unlift(value))

    def __delattr__(self, name: str) -> None:
        owner = _get(self, "owner")
        if context.tracer is not None:
            context.tracer.captures.store(owner, name)
        delattr(owner, name)


class Items:
    """The owner in `owner[index]`, which may be a plain array that meets a Tensor."""

    __slots__ = ("lift", "owner")

    def __init__(self, owner: Any, lift: Callable[[Any], Any]) -> None:
        self.owner, self.lift = owner, lift

    def __getitem__(self, index: Any) -> Any:
        owner = self._owner()
        if type(owner) is np.ndarray:
            holds = Holds.PLAIN if type(index) is int else scan((index,))
            if holds >= Holds.TRACED and not owner.dtype.hasobject:
                return read(owner, index)
            item = owner[replace_tensors(index, borrow) if holds == Holds.CONSTANT else index]
            return self.lift(item) if owner.dtype.hasobject else item
        if context.tracer is not None:
            context.tracer.captures.specialise(index)
            if issubclass(type(owner), defaultdict) and not dict.__contains__(owner, index):
                context.tracer.captures.missing(owner)
        item = self.lift(self._special("__getitem__", operator.getitem, owner, index))
        taint = context.follower and context.follower.taint
        if taint and isinstance(owner, Mapping):
            taint.looked_up(owner, index, item)
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        owner = self._owner()
        if type(owner) is np.flatiter and scan((index, value)) >= Holds.TRACED:
            owner = Flat(owner.base)
        if type(owner) is np.ndarray and owner.dtype.names and type(index) is str:
            owner, index = owner[index], ...
            if owner.dtype.kind != "f":
                value = concretise_tree(value)
        if is_subclass(owner):
            objects = [owner]
            if not is_needed(objects, scan((index, value), objects)):
                index, value = replace_tensors((index, value), borrow)
            else:
                owner = lifted(owner)
        elif is_foreign(value) and type(owner) is np.ndarray and owner.dtype.kind in "biufc":
            return assign(owner, index, value)
        if type(owner) is np.ndarray and owner.dtype.kind in "biufc":
            if context.follower is not None:
                value = context.follower.as_array(value)
            if scan((index, value)):
                assign(owner, index, value)
                return
        elif type(owner) is np.ndarray and owner.dtype == object and _is_row(owner[index], value):
            value = np.fromiter(
                value, object, len(value)
            )  # NumPy would convert each to a plain one
        if context.tracer is not None:
            context.tracer.captures.edit(owner)
        value = value if isinstance(owner, Tensor) else unlift(value)
        self._special("__setitem__", operator.setitem, owner, index, value)

    def __delitem__(self, index: Any) -> None:
        owner = self._owner()
        if context.tracer is not None:
            context.tracer.captures.edit(owner)
        del owner[index]

    def _owner(self) -> Any:
        owner = self.owner
        return self.lift(owner.base).flat if type(owner) is np.flatiter else self.lift(owner)

    @staticmethod
    def _special(name: str, plain: Any, owner: Any, *args: Any) -> Any:
        follower = context.follower
        if follower is None or type(owner) in _CONTAINERS:
            return plain(owner, *args)
        result = follower.operate(owner, name, *args)
        return plain(owner, *args) if result is NotImplemented else result


def _is_row(target: Any, value: Any) -> bool:
    """Whether `value` lists Tensors or stand-ins, one for each entry of the vector `target`."""
    if type(value) not in (list, tuple) or type(target) is not np.ndarray or target.ndim != 1:
        return False
    return any(type(x) is Tensor or is_stand_in(x) for x in value)


class Updating:
    """The owner in `owner.name += value` or `owner[index] += value`."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        _set(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        return _Operand(getattr(_get(self, "owner"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_get(self, "owner"), name, value)

    def __getitem__(self, index: Any) -> Any:
        return _Operand(_get(self, "owner")[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        _get(self, "owner")[index] = value


class _Operand:
    """The old value in an update. Its in-place operators are the hooks."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _through(hook: Callable[[Any, Any], Any]) -> Callable[[_Operand, Any], Any]:
    return lambda self, other: hook(self.value, other)


for _name, _hook in OPERATORS.items():
    if _name.startswith("i"):
        setattr(_Operand, f"__{_name}__", _through(_hook))
