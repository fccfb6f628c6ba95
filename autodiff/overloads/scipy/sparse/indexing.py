"""Reading and writing parts of a sparse matrix. For LIL and DOK that costs the part's size."""

import operator
from bisect import bisect_left
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.overloads.scipy.sparse.dense import as_dense, dense_like
from autodiff.overloads.scipy.sparse.entries import (
    Entries,
    Slot,
    entries,
    filled,
    gathered,
    has_slots,
    method,
    note_slots,
    notice,
    replace,
    stored,
)
from autodiff.overloads.tools import concretise_tree
from autodiff.tape import Tensor, assign, is_tracked
from autodiff.tape.context import unfollowed
from gradients.operation import Array
from gradients.rules.arithmetic import cast

_BY_PLACE = ("lil", "dok")


def _is_plain(a: Any) -> bool:
    notice(a)
    return not (has_slots(a) if a._format in _BY_PLACE else isinstance(as_dense(a.data), Tensor))


def _is_one_place(a: Any, key: Any) -> bool:
    if type(key) is not tuple or len(key) != 2 or len(a._shape) != 2:
        return False
    return all(isinstance(i, int | np.integer) and 0 <= i < n for i, n in zip(key, a._shape))


def _places(shape: tuple[int, ...], key: Any) -> list[np.ndarray]:
    """For each axis, the index of each entry that `key` selects."""
    if sparse.issparse(key):
        key = unfollowed(key.nonzero)
    return [np.broadcast_to(line, shape)[key] for line in np.indices(shape, sparse=True)]


def _get(a: Any, row: int, column: int) -> Any:
    if a._format == "dok":
        return a._dict.get((row, column))
    columns = a.rows[row]
    at = bisect_left(columns, column)
    return a.data[row][at] if columns[at : at + 1] == [column] else None


def _put(a: Any, row: int, column: int, item: Any) -> None:
    items = [item] if type(item) is Slot or item != 0 else []
    if a._format == "dok":
        if items:
            a._dict[row, column] = item
        else:
            a._dict.pop((row, column), None)
        return
    columns = a.rows[row]
    at = bisect_left(columns, column)
    place = slice(at, at + (columns[at : at + 1] == [column]))
    columns[place], a.data[row][place] = [column] * len(items), items


@method("__getitem__", always=True)
def getitem(a: Any, key: Any) -> Any:
    key = concretise_tree(key)
    if _is_plain(a):
        return unfollowed(operator.getitem, a, key)
    if a._format in _BY_PLACE and _is_one_place(a, key):
        item = _get(a, int(key[0]), int(key[1]))
        return item.value() if type(item) is Slot else a.dtype.type(item or 0)
    if a._format in _BY_PLACE and _is_few(key):
        return _few_entries(a, key)
    whole = entries(a).summed()
    numbered = unfollowed(operator.getitem, whole.numbered(a, a._format), key)
    part = filled(numbered, whole.values)
    return dense_like(a, part) if isinstance(numbered, np.matrix) else part


def _is_few(key: Any) -> bool:
    """Whether it is a block of the kind that np.ix_ selects."""
    return type(key) is tuple and [np.ndim(index) for index in key] == [2, 2]


def _few_entries(a: Any, key: Any) -> Any:
    rows, columns = _places(a._shape, key)
    items = [_get(a, *place) for place in zip(rows.ravel().tolist(), columns.ravel().tolist())]
    coords = np.nonzero(np.reshape([item is not None for item in items], rows.shape))
    values = gathered([item for item in items if item is not None], a.dtype)
    return Entries(values, coords, rows.shape).matrix(a, a._format)


@method("__setitem__", always=True)
def setitem(a: Any, key: Any, value: Any, /) -> None:
    key = concretise_tree(key)
    if a._format == "bsr" or isinstance(a, sparse.coo_matrix):
        unfollowed(operator.setitem, a, key, 0)  # raises what SciPy raises
    held = None
    if sparse.issparse(value):
        source = entries(value).summed()
        held = np.zeros(source.shape, bool)
        held[source.coords] = True
        value = source.dense()
    value = stored(as_dense(value))
    if _is_plain(a) and not isinstance(value, Tensor):
        return unfollowed(operator.setitem, a, key, value)
    value = stored(cast(value, a.dtype))
    if a._format in _BY_PLACE and _is_one_place(a, key) and not value.ndim:
        value = value[()] if isinstance(value, np.ndarray) else value
        return _put(a, int(key[0]), int(key[1]), _item(a, value))
    places = _places(a._shape, key)
    shape = np.shape(places[0])
    if value.size == np.size(places[0]):
        value, held = value.reshape(shape), None if held is None else held.reshape(shape)
    held = np.broadcast_to(True if held is None else held, shape).ravel()
    _write(a, [np.ravel(p) for p in places], np.broadcast_to(value, shape).flatten(), held)


def _item(a: Any, value: Array) -> Any:
    if not is_tracked(value):
        return stored(value)
    note_slots(a, value)
    return Slot(value)


def _write(a: Any, places: list[np.ndarray], values: Array, held: np.ndarray) -> None:
    """Set the entries at `places`, and remove those that are not `held`."""
    values = stored(values)
    if a._format in ("csr", "csc") and held.all() and _overwrite(a, places, values):
        return
    if not isinstance(values, Tensor):
        held = held & (values != 0)
    if a._format in _BY_PLACE and len(places) == 2:
        items: Any = values
        if isinstance(values, Tensor):
            note_slots(a, values)
            items = [Slot(values, place) for place in range(len(values))]
        for row, column, item, keep in zip(places[0].tolist(), places[1].tolist(), items, held):
            _put(a, row, column, item if keep else 0)
        return
    old, new = entries(a), Entries(values, tuple(places), a._shape)
    old = old.where(~np.isin(old.keys(), new.keys()))
    last = len(values) - 1 - np.unique(new.keys()[::-1], return_index=True)[1]
    replace(a, old.plus(new.where(last[held[last]])).matrix(a, a._format))


def _overwrite(a: Any, places: list[np.ndarray], values: Array) -> bool:
    """Write into `data` itself, which other matrices may share, if each place is stored once."""
    keys, wanted = entries(a).keys(), np.ravel_multi_index(tuple(places), a._shape)
    found = np.flatnonzero(np.isin(keys, wanted))
    found = found[np.argsort(keys[found])]
    if not np.array_equal(keys[found], np.unique(wanted)):
        return False
    assign(a.data, found[np.searchsorted(keys[found], wanted)], values)
    return True


@method("setdiag", reason="speed")
def setdiag(a: Any, values: Any, k: int = 0) -> None:
    values, (height, width) = cast(as_dense(values), a.dtype), a._shape
    if not -height < k < width:
        raise ValueError("k exceeds array dimensions")
    length = min(height + min(k, 0), width - max(k, 0))
    values = values[:length] if values.ndim else np.broadcast_to(values, (length,))
    along = np.arange(len(values))
    _write(a, [along - min(k, 0), along + max(k, 0)], values.flatten(), along >= 0)
