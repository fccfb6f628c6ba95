"""`np.pad`. The modes that compute new values, and a function as the mode, are followed."""

from typing import Any

import numpy as np

from autodiff.overloads.numpy.shapes import along
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, setting
from autodiff.tape import read, wrap
from gradients.operation import Array
from gradients.rules import shapes


@overload("numpy.pad", reason="speed")
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    array, widths = as_array(array), np.asarray(setting(pad_width))
    if widths.dtype.kind != "i" or np.any(widths < 0) or not array.ndim:
        return NotImplemented
    pairs = np.broadcast_to(widths, (array.ndim, 2)).tolist()
    if mode == "constant" and kwargs.keys() <= {"constant_values"}:
        return _with_constants(array, pairs, kwargs.get("constant_values"))
    copies_entries = mode in ("edge", "wrap", "reflect", "symmetric")
    if not copies_entries or kwargs not in ({}, {"reflect_type": "even"}):
        return NotImplemented

    result = array
    for axis, (before, after) in enumerate(pairs):
        if before or after:
            places = np.pad(np.arange(array.shape[axis]), (before, after), mode, **kwargs)
            head, tail = places[:before], places[len(places) - after :]
            parts = _entries(result, axis, head), result, _entries(result, axis, tail)
            result = shapes.concatenate(*parts, axis=axis)
    return np.copy(array) if result is array else result


def _with_constants(array: Array, pairs: list[list[int]], values: Any) -> Array:
    shape = [n + sum(pair) for n, pair in zip(array.shape, pairs)]
    result = wrap(np.zeros(shape, array.dtype, "F" if array.flags.fnc else "C"))
    result[tuple(slice(before, before + n) for n, (before, _) in zip(array.shape, pairs))] = array
    if values is not None:
        values = np.broadcast_to(as_array(values), (array.ndim, 2))
        for axis, (before, _) in enumerate(pairs):
            result[along(axis, slice(before))] = values[axis, 0]
            result[along(axis, slice(before + array.shape[axis], None))] = values[axis, 1]
    return result


def _entries(array: Array, axis: int, places: np.ndarray) -> Array:
    """`array` at those places along `axis`; as a slice if they are in a row, which is faster."""
    if not len(places):
        return array[along(axis, slice(0))]
    low, high = int(places.min()), int(places.max())
    run = array[along(axis, slice(low, high + 1))]
    if low == high:
        return np.broadcast_to(run, (*run.shape[:axis], len(places), *run.shape[axis + 1 :]))
    for step in (1, -1):
        if np.all(np.diff(places) == step):
            return run[along(axis, slice(None, None, step))]
    return read(array, along(axis, places))
