"""Targets of `restore` that are one Variable, or that share memory, and must get equal values."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from autodiff.tape import Variable, concretise_shape


def conflicts(targets: dict[str, Any], saved: dict[str, Any]) -> Iterator[str]:
    """The names of the targets that would not hold their saved values once all are written."""
    names_of_variable = defaultdict(list)
    arrays = {}
    for name, target in targets.items():
        if isinstance(target, Variable):
            names_of_variable[id(target)].append(name)
        elif isinstance(target, np.ndarray) and target.size:
            arrays[name] = concretise_shape(target)

    for *others, last in names_of_variable.values():
        for name in others:
            if not _holds(np.asarray(saved[last], targets[last].dtype), saved[name]):
                yield name
    for names, low, high in _overlapping(arrays):
        # A dry run of the writes, on other memory, laid out in the same way.
        memory, views = np.empty(high - low, np.uint8), {}
        for name in names:
            x = arrays[name]
            views[name] = np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - low, x.strides)
            views[name][...] = saved[name]
        yield from (name for name in names if not _holds(views[name], saved[name]))


def _overlapping(arrays: dict[str, np.ndarray]) -> list[tuple[list[str], int, int]]:
    """Groups of arrays whose ranges of addresses overlap, each with its whole range."""
    groups: list[tuple[list[str], int, int]] = []
    for (low, high), name in sorted((byte_bounds(x), name) for name, x in arrays.items()):
        if groups and low < groups[-1][2]:
            names, start, stop = groups.pop()
            names.append(name)
            groups.append((names, start, max(stop, high)))
        else:
            groups.append(([name], low, high))
    return [group for group in groups if len(group[0]) > 1]


def _holds(array: np.ndarray, value: Any) -> bool:
    return np.array_equal(array, value, equal_nan=True)
