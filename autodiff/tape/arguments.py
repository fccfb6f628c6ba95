"""Finding the Tensors among the arguments of a library call, and taking them out."""

from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from typing import Any

import numpy as np

from autodiff.tape import walker
from autodiff.tape.context import lifting
from autodiff.tape.memory.tuning import is_unshared
from autodiff.tape.mutation.ownership import lift
from autodiff.tape.mutation.storage import is_stale
from autodiff.tape.tensor import Tensor, node_of, wrap
from autodiff.tape.walker import ATOMS
from gradients.regions import is_compact

__all__ = ["ATOMS", "Holds", "claimed", "lift_numbers", "replace_tensors", "scan"]


class Holds(IntEnum):
    """What `scan` found: the most demanding kind of Tensor among some values."""

    PLAIN = 0
    CONSTANT = 1  # Tensors that nobody records
    TRACED = 2  # recorded by the compiler alone
    WATCHED = 3


_PLAIN, _CONSTANT, _TRACED, _WATCHED = Holds  # an enum's members are slow to look up


def scan(values: Iterable[Any], objects: list[Any] | None = None, _levels: int = 2) -> Holds:
    """Look through values and the containers among them. Other objects go into `objects`."""
    found = _PLAIN
    for value in values:
        kind = type(value)
        if kind is Tensor:
            holds = _held_by(value)
        elif kind in ATOMS:
            continue
        elif kind is np.ndarray and value.dtype.kind != "O":
            value = lift(value)
            holds = _PLAIN if type(value) is kind else _held_by(value)
        elif (items := value if kind is tuple else walker.items(value)) is None:
            holds = _held_by_object(value, objects)
        else:  # recursion is quicker than the walker, for the first few levels
            holds = scan(items if _levels else walker.leaves(items), objects, _levels - 1)
            if kind is not tuple and kind is not list and kind is not dict and _levels > 0:
                # A subclass may serve its items from an attribute, as SciPy's dok_array does.
                holds = max(holds, scan(walker.instance_dict(value).values(), objects, _levels - 1))
        if holds > found:
            if holds is _WATCHED and objects is None:
                return holds
            found = holds
    return found


def _held_by(tensor: Tensor) -> Holds:
    # A stale view has the recorders of its storage, and need not be read again to tell.
    is_view = type(tensor) is Tensor and is_stale(tensor)
    holds, node = _CONSTANT, tensor._storage.node if is_view else node_of(tensor)
    for tape in node.recorders if node is not None else ():
        if tape.active and tape.differentiates:
            return _WATCHED
        if tape.active or (tape.differentiates and tape.placeholder):
            holds = _TRACED
    return holds


def _held_by_object(value: Any, objects: list[Any] | None) -> Holds:
    kind = type(value)
    if issubclass(kind, Tensor):
        return _held_by(value)
    if objects is not None and not issubclass(kind, (np.generic, np.dtype)):
        objects.append(value)
    # Watched values may have been written into an instance of a subclass.
    is_written = issubclass(kind, np.ndarray) and type(numbers := lift_numbers(value)) is Tensor
    return _held_by(numbers) if is_written else _PLAIN


def lift_numbers(value: Any) -> Any:
    """`lift`, through the class of an ndarray's subclass or of its stand-in."""
    if issubclass(type(value), np.ndarray):
        return lift(np.asarray(value)) if lifting else value
    return value.__numbers__() if getattr(type(value), "__follows_class__", False) else value


def replace_tensors(value: Any, replace: Callable[[Tensor], Any]) -> Any:
    """`value` with each Tensor in it replaced. Containers without one stay themselves.

    So do object arrays: NumPy computes with the Tensors in them, and may write to them.
    """
    kind = type(value)
    if kind is Tensor:
        return replace(value)
    if kind in ATOMS or (kind is tuple and ATOMS.issuperset(map(type, value))):
        return value

    def change(leaf: Any) -> Any:
        leaf = leaf if type(leaf) is Tensor else lift(leaf)
        return replace(leaf) if issubclass(type(leaf), Tensor) else leaf

    return walker.mapped(value, change, _items_unless_array)


def _items_unless_array(value: Any) -> Collection[Any] | None:
    return None if issubclass(type(value), (Tensor, np.ndarray)) else walker.items(value)


def claimed(holder: list[Any]) -> Any:
    """The one item of `holder`; as a Tensor if it is a float array that nobody else refers to.

    Followed code can then store a watched value in it.
    """
    if is_unshared(holder, 0) and holder[0].dtype.kind in "fc" and is_compact(holder[0]):
        return wrap(holder.pop())
    return holder.pop()
