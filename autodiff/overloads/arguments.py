"""Finding the Tensors among the arguments of a library call, and taking them out."""

from collections import deque
from collections.abc import Callable, Iterable
from enum import IntEnum
from sys import getrefcount
from typing import Any

import numpy as np

from autodiff.tape.adoption import see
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


def scan(values: Iterable[Any], objects: list[Any] | None = None) -> Holds:
    """Look through values and the containers among them. Other objects go into `objects`."""
    found = Holds.PLAIN
    for value in values:
        kind = type(value)
        if kind in ATOMS:
            continue
        if kind is np.ndarray:
            if value.dtype.hasobject:
                found = max(found, scan(value.flat, objects))
            value = see(value)
        elif kind is np.matrix:  # watched values may have been written into it
            found = max(found, scan((np.asarray(value),)))
        if isinstance(value, Tensor):
            node = node_of(value)
            found = found or Holds.CONSTANT
            for tape in node.tapes if node is not None else ():
                if tape.differentiates and (tape.recording or tape.stand_in):
                    if tape.recording and objects is None:
                        return Holds.WATCHED
                    found = max(found, Holds.WATCHED if tape.recording else Holds.TRACED)
                elif tape.recording:
                    found = max(found, Holds.TRACED)
        elif isinstance(value, _SEQUENCES):
            found = max(found, scan(value, objects))
        elif isinstance(value, dict):
            found = max(found, scan(value.values(), objects))
        elif kind is slice:
            found = max(found, scan((value.start, value.stop, value.step)))
        elif objects is not None and kind is not np.ndarray:
            if not isinstance(value, np.generic | np.dtype):
                objects.append(value)
    return found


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
    value = holder.pop()
    if type(value) is np.ndarray and value.dtype.kind in "fc":
        if getrefcount(value) <= _ALONE and value.flags.owndata and is_compact(value):
            return wrap(value)
    return value


def _references_when_alone(holder: list[Any]) -> int:
    value = holder.pop()
    return getrefcount(value)


_ALONE = _references_when_alone([np.zeros(1)])
