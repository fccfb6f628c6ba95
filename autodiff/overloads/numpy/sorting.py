"""Sorting, and the distinct values of an array."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import overload
from autodiff.overloads.tools import NO_VALUE, as_array, setting
from autodiff.tape import assign, is_watched
from gradients.operation import Array
from gradients.rules import sorting


def _with_axis(a: Any, axis: Any) -> tuple[Array, int]:
    a = as_array(a)
    return (np.ravel(a), 0) if axis is None else (a, normalize_axis_index(setting(axis), a.ndim))


@overload("numpy.sort", reason="speed")
def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Array:
    a, axis = _with_axis(a, axis)
    ascending = partial(sorting.sort, axis=axis, kind=kind, order=order, stable=stable)
    if descending is NO_VALUE or not descending:
        return ascending(a)
    reverse = np.negative if a.dtype.kind in "fc" else np.invert  # NaN stays last
    return reverse(ascending(reverse(a)))


@overload("numpy.partition", reason="speed")
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    a, axis = _with_axis(a, axis)
    kth = np.asarray(setting(kth))
    places = tuple(kth.tolist()) if kth.ndim else kth.item()
    return sorting.partition(a, kth=places, axis=axis, kind=kind, order=order)


@overload("numpy.ndarray.sort")
def sort_in_place(a: Any, *args: Any, **kwargs: Any) -> None:
    assign(a, ..., sort(a, *args, **kwargs))


@overload("numpy.ndarray.partition")
def partition_in_place(a: Any, *args: Any, **kwargs: Any) -> None:
    assign(a, ..., partition(a, *args, **kwargs))


@overload("numpy.unique", reason="compiled")
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    **options: Any,
) -> Any:
    ar, wanted = as_array(ar), (return_index, return_inverse, return_counts)
    if not is_watched(ar):
        return call_discrete(np.unique, ar, *wanted, axis, **options)
    _, first, group, counts = call_discrete(np.unique, ar, True, True, True, axis, **options)
    ar, axis = _with_axis(ar, axis)
    values = sorting.representatives(ar, first, np.ravel(group), counts, axis=axis)
    extras = [part for part, asked in zip((first, group, counts), wanted) if asked]
    return (values, *extras) if extras else values
