"""The methods of ufuncs. The common ones have a primitive; any other is applied step by step."""

from collections.abc import Callable
from functools import partial
from math import log, prod
from typing import Any

import numpy as np

from autodiff import tape
from autodiff.overloads.numpy import reductions, scans
from autodiff.overloads.numpy.reductions import in_working_dtype, is_given, is_set, reduced_axes
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import deliver
from autodiff.overloads.tools import NO_VALUE, as_array, operand, scalar_if_0d, setting
from autodiff.overloads.ufuncs import UFUNC_METHODS, call_ufunc
from autodiff.tape import Tensor, as_operand, wrap
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import mark_iteration
from gradients.operation import Array
from gradients.rules.arithmetic import cast
from gradients.rules.combining import combined_at, extreme_at
from gradients.rules.reductions import as_rows, reduce_hypot, reduce_logaddexp
from gradients.rules.scans import along, running_extreme, running_logaddexp
from gradients.rules.shapes import copy

_EXTREMES = {
    np.maximum: reductions.largest,
    np.minimum: reductions.smallest,
    np.fmax: reductions.largest_number,
    np.fmin: reductions.smallest_number,
}
_REDUCTIONS = {
    np.add: reductions.total,
    np.multiply: reductions.product,
    np.hypot: partial(reductions.reduce_with_identity, reduce_hypot, np.hypot),
    np.logaddexp: partial(reductions.reduce_with_identity, reduce_logaddexp, np.logaddexp),
}


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    UFUNC_METHODS[function.__name__] = function
    return function


def _has_gradient(ufunc: np.ufunc, *operands: Any) -> bool:
    inexact = any(loop[-1] in "efdgFDG" for loop in ufunc.types)
    return inexact and scan(operands) is Holds.WATCHED


def _the_out(out: Any) -> Any:
    out = out[0] if isinstance(out, tuple) else out
    return None if out is ... else out


def _require_binary(ufunc: np.ufunc, method: str) -> None:
    if (ufunc.nin, ufunc.signature) != (2, None) or (ufunc.nout != 1 and method != "outer"):
        raise ValueError(f"{method} only supported for binary functions")


@_method
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    _require_binary(ufunc, "outer")
    a, b = as_array(a), as_array(b)
    return call_ufunc(ufunc, "__call__", a[(..., *(None,) * b.ndim)], b, **kwargs)


@_method
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Array:
    if out is ...:
        return as_array(reduce(ufunc, array, axis, dtype, None, keepdims, initial, where))
    a, out = operand(array), _the_out(out)
    if ufunc in _EXTREMES:
        return _EXTREMES[ufunc](
            in_working_dtype(a, dtype, out), axis, out, keepdims, initial, where
        )
    if ufunc in (np.add, np.multiply) or (ufunc in _REDUCTIONS and a.dtype.kind == "f"):
        return _REDUCTIONS[ufunc](a, axis, dtype, out, keepdims, initial, where)
    if not _has_gradient(ufunc, a, initial):
        start = {"initial": initial} if is_given(initial) else {}
        options = {"keepdims": is_set(keepdims), "where": where, "out": out, **start}
        return call_discrete(ufunc.reduce, a, setting(axis), dtype, **options)
    _require_binary(ufunc, "reduce")
    a = in_working_dtype(a, dtype, out)
    axes = reduced_axes(a, axis)
    if not is_given(initial) and ufunc.identity is not None:
        initial = ufunc.identity
    elif len(axes) > 1 and ufunc.identity is None:
        raise ValueError(f"reduction operation '{ufunc.__name__}' is not reorderable")
    result = _folded(ufunc, a, axes, initial, where)
    return deliver(np.expand_dims(result, axes) if is_set(keepdims) and axes else result, out)


def _folded(ufunc: np.ufunc, a: Array, axes: tuple[int, ...], initial: Any, where: Any) -> Array:
    def layers(x: Array) -> list[Array]:
        return list(np.moveaxis(as_rows(x, axes), -1, 0))

    rest = tuple(n for axis, n in enumerate(a.shape) if axis not in axes)
    parts = layers(a)
    masks = layers(np.broadcast_to(operand(where), a.shape)) if is_given(where, True) else None
    if is_given(initial):
        result = np.broadcast_to(cast(operand(initial), a.dtype), rest)
    elif masks is not None or not parts:
        raise ValueError(f"reduction operation '{ufunc.__name__}' has no identity: give 'initial'")
    else:
        result = parts.pop(0)
    for position, part in enumerate(parts):
        mark_iteration()
        step = ufunc(result, part)
        result = step if masks is None else np.where(masks[position], step, result)
    mark_iteration()
    return scalar_if_0d(copy(result))


@_method
def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Array:
    out = _the_out(out)
    a = in_working_dtype(array, dtype, out)
    axis = _one_axis(a, axis)
    if ufunc in (np.add, np.multiply):
        return (scans.cumsum if ufunc is np.add else scans.cumprod)(a, axis, dtype, out)
    if not _has_gradient(ufunc, a) or not a.size:
        return call_discrete(ufunc.accumulate, a, axis, dtype, out=out)
    _require_binary(ufunc, "accumulate")
    if ufunc in _EXTREMES:
        return deliver(running_extreme(a, ufunc=ufunc, axis=axis), out)
    if ufunc is np.logaddexp:
        return deliver(running_logaddexp(a, axis=axis), out)
    if ufunc is np.logaddexp2:
        return deliver(running_logaddexp(a * log(2), axis=axis) / log(2), out)
    steps = [along(a, axis, 0)]
    for position in range(1, a.shape[axis]):
        mark_iteration()
        steps.append(ufunc(steps[-1], along(a, axis, position)))
    mark_iteration()
    return deliver(np.stack(steps, axis), out)


def _one_axis(a: Array, axis: Any) -> int:
    if not a.ndim:
        raise TypeError("this method of a ufunc does not take a scalar")
    axes = reduced_axes(a, axis)
    if len(axes) != 1:
        raise ValueError("this method of a ufunc does not allow multiple axes")
    return axes[0]


@_method
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Array:
    """Each segment's first entry, with its other entries combined into it."""
    out = _the_out(out)
    a, starts = in_working_dtype(array, dtype, out), as_array(indices)
    if not _has_gradient(ufunc, a) or not starts.size:
        return call_discrete(ufunc.reduceat, a, indices, setting(axis), dtype, out=out)
    _require_binary(ufunc, "reduceat")
    axis = _one_axis(a, axis)
    segments, members = call_discrete(_segments, starts, a.shape[axis])
    result = copy(along(a, axis, starts))
    at(ufunc, result, (*(slice(None),) * axis, segments), along(a, axis, members))
    return deliver(result, out)


def _segments(starts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The segment and the place of each entry that is not the first of its segment."""
    counts = np.add.reduceat(np.ones(length, np.intp), starts) - 1
    segments = np.repeat(np.arange(len(starts)), counts)
    shifts = starts + 1 - (np.cumsum(counts) - counts)
    return segments, np.arange(len(segments)) + shifts[segments]


@_method
def at(ufunc: np.ufunc, a: Any, indices: Any, /, *values: Any) -> None:
    if not isinstance(a, np.ndarray):
        raise TypeError("first operand must be array")
    if len(values) != ufunc.nin - 1 or ufunc.nout != 1:
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin - 1} operands after the indices")
    a, operands = as_operand(a), [operand(value) for value in values]
    if ufunc in (np.add, np.subtract) and a.dtype.kind in "fc":
        value = cast(operands[0], a.dtype)
        tape.accumulate(a, indices, value if ufunc is np.add else -value)
        return
    places = call_discrete(_flat_places, a.shape, indices)
    operands = [np.ravel(np.broadcast_to(value, np.shape(places))) for value in operands]
    flat, places = np.ravel(a), np.ravel(places)
    if a.dtype.kind not in "fc" or scan((a, operands)) < Holds.WATCHED:
        flat = call_discrete(combined_at, flat, places, *operands, ufunc=ufunc)
    elif ufunc in _EXTREMES:
        flat = extreme_at(flat, places, cast(operands[0], a.dtype), ufunc=ufunc)
    else:
        flat = copy(flat) if isinstance(flat, Tensor) else wrap(flat.copy())
        for turn in call_discrete(_turns, places):
            part = places[turn]
            flat[part] = ufunc(flat[part], *[value[turn] for value in operands])
    tape.assign(a, ..., np.reshape(flat, a.shape))


def _flat_places(shape: tuple[int, ...], indices: Any) -> np.ndarray:
    return np.array(np.arange(prod(shape)).reshape(shape)[indices])


def _turns(places: np.ndarray) -> list[np.ndarray]:
    """Where each place occurs for the first time, where for the second, and so on."""
    order = np.argsort(places, kind="stable")
    earlier = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    return np.split(order[np.argsort(earlier, kind="stable")], np.cumsum(np.bincount(earlier))[:-1])
