"""Stand-ins for the owner in `owner.name` and `owner[index]`, each used for one statement."""

import operator
from typing import Any

import numpy as np

from autodiff.overloads.arguments import Holds, replace_tensors, scan
from autodiff.tape.adoption import lend, see, unsee
from autodiff.tape.context import context
from autodiff.tape.indexing import assign, read
from autodiff.tape.tensor import Tensor

_owner_of = object.__getattribute__


class Attributes:
    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        owner = see(_owner_of(self, "owner"))
        if context.tracer is not None:
            context.tracer.captures.attribute(owner, name)
        return see(getattr(owner, name))

    def __setattr__(self, name: str, value: Any) -> None:
        owner = _owner_of(self, "owner")
        if context.tracer is not None:
            context.tracer.captures.store(owner, name)
        setattr(see(owner), name, unsee(value))

    def __delattr__(self, name: str) -> None:
        owner = _owner_of(self, "owner")
        if context.tracer is not None:
            context.tracer.captures.store(owner, name)
        delattr(owner, name)


class Items:
    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, index: Any) -> Any:
        owner = see(self.owner)
        if type(owner) is np.ndarray:
            holds = scan((index,))
            if holds >= Holds.TRACED and not owner.dtype.hasobject:
                return read(owner, index)
            return owner[replace_tensors(index, lend) if holds == Holds.CONSTANT else index]
        if context.tracer is not None:
            context.tracer.captures.pin(index)
        return see(self._special("__getitem__", operator.getitem, owner, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        owner = see(self.owner)
        if type(owner) is np.ndarray and owner.dtype.kind in "biufc" and scan((index, value)):
            assign(owner, index, value)
            return
        if context.tracer is not None:
            context.tracer.captures.edit(owner)
        value = value if isinstance(owner, Tensor) else unsee(value)
        self._special("__setitem__", operator.setitem, owner, index, value)

    def __delitem__(self, index: Any) -> None:
        if context.tracer is not None:
            context.tracer.captures.edit(self.owner)
        del self.owner[index]

    @staticmethod
    def _special(name: str, plain: Any, owner: Any, *args: Any) -> Any:
        follower = context.follower
        result = NotImplemented if follower is None else follower.operate(owner, name, *args)
        return plain(owner, *args) if result is NotImplemented else result
