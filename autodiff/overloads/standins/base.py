"""The StandIn base class, and the functions that find or make the stand-in for a value."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_plain
from autodiff.tape import Tensor, is_tracked, lift, owner_of, pytrees, walker
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import captures, context, unfollowed


class StandIn:
    """Base class of the stand-ins. Each answers `__class__` with the class that it replaces.

    Its own names are private, so that they cannot hide those of that class.
    """

    @classmethod
    def _serves(cls, kind: type) -> bool:
        """Whether it stands in for the instances of `kind`, a subclass of ndarray."""
        return False

    def __is_tracked__(self) -> bool:
        return any(map(is_tracked, walker.attributes(self).values()))

    def __unlift__(self) -> Any:
        """A real instance, for when nothing tracks the numbers any more."""
        raise NotImplementedError


class _Kinds(dict[type, Any]):
    """A cache of the stand-in class that serves each class."""

    def __missing__(self, kind: type) -> Any:
        matches = (x for x in StandIn.__subclasses__() if x._serves(kind))
        return self.setdefault(kind, next(matches, None))


STAND_INS = _Kinds()
"""For a subclass of ndarray, or for the class of its stand-ins: the latter. Else None."""


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def is_subclass(value: Any) -> bool:
    """Whether it is an instance of a subclass of ndarray, or the stand-in for one."""
    return STAND_INS[type(value)] is not None


def class_of(value: Any) -> Any:
    """The class that `value` has in plain NumPy."""
    return value.__class__ if issubclass(type(value), Tensor | StandIn) else type(value)


def is_array(value: Any) -> bool:
    return bool(STAND_INS[type(value)]) or isinstance(
        value, np.ndarray | np.generic | complex | float | int
    )


def lifted(value: Any) -> Any:
    """The stand-in for `value`, if its class has one. Else `value`."""
    kind = STAND_INS[type(value)]
    if kind is None or kind is type(value):
        return value
    captures().whole([value])
    return kind._of(value)


def lifted_if_owned(value: Any) -> Any:
    """`lifted(value)` if a watched value was written into its memory. Else `value`."""
    if is_subclass(value) and not is_stand_in(value):
        owner = unfollowed(owner_of, value)  # the class may have its own `__getattribute__`
        return lifted(value) if id(owner) in context.owned else value
    return lift(value)


def is_needed(values: Iterable[Any], holds: Holds) -> bool:
    """Whether plain NumPy cannot do a call on `values`, whose Tensors are `holds`."""
    return holds >= Holds.TRACED or any(
        is_stand_in(lifted_if_owned(x))
        or (is_subclass(x) and scan(getattr(x, "__dict__", {}).values()))
        for x in values
    )


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator or a ufunc, one of whose operands has a stand-in or is one."""
    if not is_needed(operands, scan(operands)):
        return call_plain(function, operands, {})
    return function(*map(lifted, operands))


def unwrapped(pytree: Any) -> Any:
    """`pytree`, with the bare numbers of each array that has a stand-in."""
    return pytrees.map_leaves(
        lambda x: lifted(x).__numbers__() if STAND_INS[type(x)] else x, pytree
    )
