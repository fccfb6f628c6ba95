"""Medians and quantiles: places between the entries of a sorted row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.numpy.reductions import is_set
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import deliver, overload_each
from autodiff.overloads.tools import axes_of, inexact, operand, scalar_if_0d
from autodiff.tape import as_operand, concretise_unguarded, detached, is_watched
from gradients.operation import Array
from gradients.rules.arithmetic import cast
from gradients.rules.interp import least_between
from gradients.rules.reductions import as_rows
from gradients.rules.sorting import quantile_places

# As q goes from 0 to 1, the place among n entries moves by n plus this. Other methods jump.
_TRAVEL = {
    "linear": -1,
    "interpolated_inverted_cdf": 0,
    "hazen": 0,
    "weibull": 1,
    "median_unbiased": 1 / 3,
    "normal_unbiased": 1 / 4,
}
_INDEX = np.dtype(np.intp)


def _entries(rows: Array, places: Array) -> Array:
    return np.take_along_axis(rows, places, -1)


def _at_quantiles(rows: Array, q: Array, method: str, skips_nan: bool) -> Array:
    """The quantiles of each sorted row, along the last axis. NaN sorts to the end."""
    counts = np.sum(~np.isnan(rows), -1) if skips_nan else np.full(rows.shape[:-1], rows.shape[-1])
    places = quantile_places(q, counts, method=method)
    lower = cast(places, _INDEX)
    share = places - lower
    low, high = _entries(rows, lower), _entries(rows, lower + (share > 0))
    with np.errstate(invalid="ignore"):  # infinite entries, in a branch that is not taken
        between = np.where(share == 0.5, low / 2 + high / 2, low + share * (high - low))
    result = np.where(share == 0, low, between)
    last = np.maximum(counts - 1, 0)[..., None]
    if is_watched(q) and method in _TRAVEL:
        before = low - _entries(rows, np.maximum(lower - 1, 0))
        after = _entries(rows, np.minimum(lower + 1, last)) - low
        gap = np.where(share == 0, least_between(before, after), after)
        if method == "linear":  # its ends are those of q itself, so they are no kinks
            gap = np.where((places == 0) | (places == last), before + after, gap)
        result = result + (q - detached(q)) * (last + 1 + _TRAVEL[method]) * gap
    return np.where(np.isnan(_entries(rows, last)), np.nan, result)


def _laid_out(result: Array, a: Array, q: Array, axes: tuple[int, ...], keepdims: Any) -> Array:
    """`result` in NumPy's shape: the axes of `q`, then those of `a` that remain."""
    keep = is_set(keepdims)
    rest = [1 if axis in axes else n for axis, n in enumerate(a.shape) if keep or axis not in axes]
    return scalar_if_0d(np.reshape(np.moveaxis(result, -1, 0), (*np.shape(q), *rest)))


def _quantile(
    original: Callable[..., Any],
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    method: str = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
) -> Array:
    a, q = operand(a), as_operand(q)
    if not a.size or not (is_watched(a) or is_watched(q)):
        options = {"method": method, "keepdims": is_set(keepdims), "weights": weights}
        return call_discrete(original, a, q, axis, out=out, **options)
    # NumPy's own errors, and its choice of dtype, which varies with its version.
    dtype = original(np.zeros(2, a.dtype), concretise_unguarded(q), method=method).dtype
    full_scale, skips_nan = 100 if "percent" in original.__name__ else 1, "nan" in original.__name__
    axes = axes_of(axis, a.ndim)
    rows = np.sort(as_rows(inexact(a), axes))
    if weights is None:
        result = _at_quantiles(rows, np.ravel(operand(q / full_scale)), method, skips_nan)
    else:  # each result is one of the entries
        values = call_discrete(original, a, q, axis, method=method, weights=weights)
        values = np.moveaxis(np.reshape(values, (np.size(q), *rows.shape[:-1])), 0, -1)
        places = np.sum(rows[..., None, :] < values[..., None], -1)
        result = np.where(np.isnan(values), np.nan, _entries(rows, places))
    return deliver(_laid_out(cast(result, dtype), a, q, axes, keepdims), out)


overload_each("numpy", "quantile percentile nanquantile nanpercentile", _quantile, reason="jit")


def _median(
    original: Callable[..., Any], a: Any, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Array:
    a = operand(a)
    if not a.size or not is_watched(a):
        return call_discrete(original, a, axis, keepdims=is_set(keepdims), out=out)
    axes = axes_of(axis, a.ndim)
    rows = np.sort(as_rows(a, axes))
    result = _at_quantiles(rows, np.array([0.5]), "midpoint", original is np.nanmedian)
    return deliver(_laid_out(cast(result, a.dtype), a, 0.5, axes, keepdims), out)


overload_each("numpy", "median nanmedian", _median, reason="jit")
