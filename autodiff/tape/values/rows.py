"""Long lists whose items are the rows of one Tensor, as a staged loop hands them back.

An item gets its Node only when it is used, and an array made of such items is one operation.
"""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from autodiff.tape.mutation.snapshots import address
from autodiff.tape.mutation.storage import mark_stale, storage_of
from autodiff.tape.tensor import Tensor, node_of, wrap
from gradients.operation import Array
from gradients.regions import OPERAND
from gradients.rules.arithmetic import item
from gradients.rules.indexing import as_strided, getitem
from gradients.rules.shapes import concatenate, copy, stack, transpose

LONG_LIST = 64
"""A list of fewer items is made and read item by item."""


class Entries:
    """What a scalar has in the place of a Storage until its first use. `_seen` is its position."""

    __slots__ = ("node", "vector")

    def __init__(self, vector: Tensor) -> None:
        self.vector, self.node = vector, node_of(vector)

    def refresh(self, tensor: Tensor) -> None:
        made = getitem(self.vector, index=(tensor._seen,))
        made = made if isinstance(tensor._plain, np.generic) else item(made)
        tensor._node, tensor._storage = made._node if type(made) is Tensor else None, None


def listed(array: Array, kind: Any, first: int = 0) -> list[Any]:
    """The rows of an array from `first` on. Those of a vector are scalars of that `kind`."""
    is_numpys = array.ndim > 1 or issubclass(kind, np.generic)
    if type(array) is not Tensor or len(array) - first < LONG_LIST or node_of(array) is None:
        if array.ndim == 1 and (type(array) is not Tensor or node_of(array) is None):
            array = array._plain if type(array) is Tensor else array
            return list(array[first:]) if is_numpys else array[first:].tolist()
        rows = [array[i] for i in range(first, len(array))]
        return rows if is_numpys else list(map(item, rows))
    data = array._plain[first:]
    if array.ndim > 1:
        rows = [storage_of(array).view(row, None) for row in data]
        for row in rows:
            mark_stale(row)
        return rows
    rows, entries = list(map(wrap, data if is_numpys else data.tolist())), Entries(copy(array))
    for position, row in enumerate(rows, first):
        row._storage, row._seen = entries, position
    return rows


def kinds_in(items: Sequence[Any]) -> set[type]:
    """The types of the plain values."""
    return {type(x._plain) if type(x) is Tensor else type(x) for x in items}


def _source(value: Any) -> Any:
    return value._storage if type(value) is Tensor else None


def stacked(items: Sequence[Any], operand: Any) -> Array | None:
    """The array of a list that comes from `listed`, mostly. None for any other list.

    `operand` converts an item that does not.
    """
    if type(items) not in (list, tuple) or len(items) < LONG_LIST:
        return None
    if type(middle := items[len(items) // 2]) in (list, tuple):
        return _by_columns(items, operand) if any(map(_source, middle)) else None
    source = _source(middle)
    if source is None or source is not _source(items[len(items) // 2 + 1]):
        return None
    parts = []
    for source, group in groupby(items, _source):
        run = list(group)
        part = None if source is None or len(run) < 2 else _taken(source, run)
        parts.append(stack(*map(operand, run)) if part is None else part)
    if len({part.shape[1:] for part in parts}) > 1:
        return None
    return concatenate(*parts, axis=0) if parts[1:] else copy(parts[0])


def _by_columns(rows: Sequence[Any], operand: Any) -> Array | None:
    if not {list, tuple}.issuperset(map(type, rows)) or len(set(map(len, rows))) > 1:
        return None
    if len(rows[0]) > len(rows):
        return None
    columns = list(map(operand, zip(*rows)))
    if len({column.shape for column in columns}) > 1:
        return None
    return copy(transpose(stack(*columns), axes=(1, 0, *range(2, columns[0].ndim + 1))))


def _taken(source: Any, run: list[Tensor]) -> Array | None:
    """These items of one source as one array, if they are evenly spaced."""
    if type(source) is Entries:
        positions = np.fromiter(map(attrgetter("_seen"), run), np.intp, len(run))
        if np.all(np.diff(positions) == 1):
            return getitem(source.vector, index=(slice(int(positions[0]), int(positions[-1]) + 1),))
        return getitem(source.vector, positions, index=(OPERAND,))
    rows = [row._plain for row in run]
    steps = set(np.diff(list(map(address, rows))).tolist())
    if len(steps) > 1 or len({(row.shape, row.strides, row.dtype) for row in rows}) > 1:
        return None
    window = source.window(rows[0])
    window = window._replace(shape=(len(rows), *window.shape), strides=(*steps, *window.strides))
    return as_strided(source.whole(), window=window) if rows[0].flags.c_contiguous else None
