"""Snapshots of pandas objects: values that are equal only if the objects compute alike.

Compiled code takes one of each table that it has read, at every call, so they have to be quick.
"""

import pickle
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas.cells import columns_of
from autodiff.overloads.pandas.tables import HELPERS, real_of

_INTERNAL = frozenset(
    "_mgr _attrs _flags _name _item_cache _is_copy _cacher _cache dt str cat".split()  # noqa: SIM905
)


def state_of(value: Any, skipped: Any = ()) -> Any:
    """The state of `value`, but for the numbers in the columns at the positions `skipped`."""
    value = real_of(value)
    kind = type(value)
    if issubclass(kind, pd.Series | pd.DataFrame):
        arrays = enumerate(columns_of(value))
        state = vars(value)
        more = {name: state[name] for name in state.keys() - _INTERNAL} | state["_attrs"]
        return (
            kind,
            [x.dtype if j in skipped else _of_array(x) for j, x in arrays],
            list(map(_of_index, value.axes)),
            _of_label(state.get("_name")),
            more and pickle.dumps(more),
        )
    if issubclass(kind, pd.Index):
        return _of_index(value)
    if issubclass(kind, HELPERS):
        return id(value), state_of(value.obj)
    if issubclass(kind, np.ndarray | pd.api.extensions.ExtensionArray):
        return _of_array(value)
    return pickle.dumps(value)


def _of_label(label: Any) -> Any:
    return label if label is None or type(label) is str else repr(label)


def _of_index(index: Any) -> Any:
    kind = type(index)
    if kind is pd.RangeIndex:
        return index.start, index.stop, index.step, _of_label(index.name)
    if kind is pd.MultiIndex:
        parts = [*map(_of_index, index.levels), *map(_of_array, index.codes)]
        return parts, list(map(_of_label, index.names))
    return kind, _of_array(index._values), _of_label(index.name), getattr(index, "freq", None)


def _of_array(array: Any) -> Any:
    if type(array) is np.ndarray:
        if not array.dtype.hasobject:
            return array.dtype, array.shape, array.tobytes()
        if pd._libs.lib.is_string_array(array):
            return array.tolist()
    elif type(array) is pd.Categorical:
        return _of_array(array._ndarray), _of_index(array.categories), array.ordered
    elif type(backing := getattr(array, "_ndarray", None)) is np.ndarray:  # dates and text
        return array.dtype, _of_array(backing)
    return pickle.dumps(array)
