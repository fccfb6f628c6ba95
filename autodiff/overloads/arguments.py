"""Finding the Tensors among the arguments of a library call, and taking them out."""

from collections import deque
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import numpy as np

from autodiff.tape.adoption import see
from autodiff.tape.memory import is_unshared
from autodiff.tape.tensor import Tensor, node_of, wrap
from gradients.regions import is_compact

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), type(...), range, np.float64})
_SEQUENCES: tuple[Any, ...] = (list, tuple, deque, type({}.values()))


class Holds(IntEnum):
    """The most demanding kind of value found."""

    PLAIN = 0
    CONSTANT = 1  # Tensors that nobody records
    TRACED = 2  # recorded by the compiler alone
    WATCHED = 3


_PLAIN, _CONSTANT, _TRACED, _WATCHED = Holds  # an enum's members are slow to look up


def scan(values: Iterable[Any], objects: list[Any] | None = None) -> Holds:
    """Look through values and the containers among them. Other objects go into `objects`."""
    found = _PLAIN
    for value in values:
        kind = type(value)
        if kind is Tensor:
            holds = _held_by(value)
        elif kind in ATOMS:
            continue
        elif kind is list or kind is tuple:
            holds = scan(value, objects)
        else:
            holds = _held_within(value, objects)
        if holds > found:
            if holds is _WATCHED and objects is None:
                return holds
            found = holds
    return found


def _held_by(tensor: Tensor) -> Holds:
    holds, node = _CONSTANT, node_of(tensor)
    for tape in node.tapes if node is not None else ():
        if tape.recording and tape.differentiates:
            return _WATCHED
        if tape.recording or (tape.differentiates and tape.stand_in):
            holds = _TRACED
    return holds


def _held_within(value: Any, objects: list[Any] | None) -> Holds:
    kind = type(value)
    if kind is np.ndarray:
        if value.dtype.hasobject:
            return scan(value.flat, objects)
        value = see(value)
        return _PLAIN if type(value) is np.ndarray else _held_by(value)
    if isinstance(value, Tensor):
        return _held_by(value)
    if isinstance(value, _SEQUENCES):
        return scan(value, objects)
    if isinstance(value, dict):
        return scan(value.values(), objects)
    if kind is slice:
        return scan((value.start, value.stop, value.step))
    if objects is not None and not isinstance(value, np.generic | np.dtype):
        objects.append(value)
    # Watched values may have been written into a matrix.
    return scan((np.asarray(value),)) if kind is np.matrix else _PLAIN


def replace_tensors(value: Any, replace: Callable[[Tensor], Any]) -> Any:
    """`value` with each Tensor in it replaced. Containers without one stay themselves."""
    kind = type(value)
    if kind in ATOMS:
        return value
    value = see(value)
    if isinstance(value, Tensor):
        return replace(value)
    if kind is slice:
        return slice(*replace_tensors((value.start, value.stop, value.step), replace))
    if not isinstance(value, (*_SEQUENCES, dict)) or not scan((value,)):
        return value
    if isinstance(value, dict):
        return {key: replace_tensors(item, replace) for key, item in value.items()}
    items = [replace_tensors(item, replace) for item in value]  # type: ignore[attr-defined]
    if isinstance(value, tuple):
        return kind._make(items) if hasattr(kind, "_make") else tuple(items)
    return items


def claimed(holder: list[Any]) -> Any:
    """The one item of `holder`; as a Tensor if it is a float array that nobody else refers to.

    Followed code can then store a watched value in it.
    """
    if is_unshared(holder, 0) and holder[0].dtype.kind in "fc" and is_compact(holder[0]):
        return wrap(holder.pop())
    return holder.pop()
