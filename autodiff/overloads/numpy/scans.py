"""Running sums and products, and the differences that undo them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.overloads.numpy.reductions import in_working_dtype, is_given
from autodiff.overloads.private import private
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import NO_VALUE, as_array, followed, inexact, operand, setting
from autodiff.tape import concretise_shape, is_watched
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules import scans
from gradients.rules.arithmetic import cast
from gradients.rules.scans import along


def _scan(scan: Primitive, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    a = in_working_dtype(a, dtype, out)
    if axis is None or not a.ndim:
        a = np.ravel(a)
    result = scan(a, axis=normalize_axis_index(setting(axis) or 0, a.ndim))
    return deliver(result if dtype is None else cast(result, np.dtype(dtype)), out)


cumsum = overload("numpy.cumsum", reason="compiled")(partial(_scan, scans.cumsum))
cumprod = overload("numpy.cumprod", reason="compiled")(partial(_scan, scans.cumprod))


def _layer(value: Any, a: Array, axis: int) -> Array:
    """`value`, fit to be joined to `a` along that axis."""
    value = operand(value)
    return (
        value if value.ndim else np.broadcast_to(value, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))
    )


@overload("numpy.diff", reason="speed")
def diff(
    a: Any, n: Any = 1, axis: Any = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE
) -> Array:
    n = setting(n)
    if n == 0:
        return a
    a = operand(a)
    if n < 0 or not a.ndim:
        raise ValueError("diff needs a non-negative order and at least one dimension")
    axis = normalize_axis_index(setting(axis), a.ndim)
    parts = [_layer(part, a, axis) for part in (prepend, a, append) if is_given(part)]
    if len(parts) > 1:
        a = np.concatenate(parts, axis)
    subtract = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = subtract(along(a, axis, slice(1, None)), along(a, axis, slice(-1)))
    return a


@overload("numpy.ediff1d", reason="compiled")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = diff(np.ravel(operand(ary)))
    parts = [operand(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, axis=None, dtype=steps.dtype)


@overload("numpy.gradient", reason="kink")
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """`np.gradient` with watched coordinates. NumPy reduces even ones to their first step."""
    steps = [inexact(spacing) for spacing in spacings]
    if not any(step.ndim and is_watched(step) for step in steps):
        return NotImplemented
    f, axis = inexact(f), setting(axis)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    # NumPy's own errors, for lengths that do not fit.
    blanks = [np.arange(len(step)) if step.ndim else 1 for step in steps]
    np.gradient(np.zeros_like(concretise_shape(f)), *blanks, axis=axis, edge_order=edge_order)
    results = [_slopes(f, step, axis, edge_order) for step, axis in zip(steps, axes)]
    return results[0] if len(results) == 1 else tuple(results)


def _slopes(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    """The slope at each point of the parabola through it and its neighbours."""
    f = np.moveaxis(f, axis, -1)
    widths = diff(spacing) if spacing.ndim else np.broadcast_to(spacing, f.shape[-1] - 1)
    chords = diff(f) / widths
    bends = diff(chords) / (widths[:-1] + widths[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order != 1:
        first, last = first - widths[0] * bends[..., :1], last + widths[-1] * bends[..., -1:]
    slopes = np.concatenate([first, chords[..., :-1] + widths[:-1] * bends, last], axis=-1)
    return np.moveaxis(cast(slopes, f.dtype), -1, axis)


_unwrap_in_python = private("numpy.lib._function_base_impl._unwrap_fallback")


@overload("numpy.unwrap", reason="compiled")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    """NumPy 2.6 compiles it, and keeps the earlier source for other types of array."""
    if not _unwrap_in_python:
        return NotImplemented
    discont = period / 2 if discont is None else discont
    return followed(_unwrap_in_python)(as_array(p), discont, period, axis)
