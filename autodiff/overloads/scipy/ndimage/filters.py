"""Filters over a window. The Gaussian, Sobel and Laplace filters are followed down to these."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.ndimage.borders import delivered, extended, on_axes, per_axis
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, concretise_tree, inexact, setting
from autodiff.tape import is_watched
from gradients.operation import Array
from gradients.rules.filters import sliding_dot, window_at
from gradients.rules.special.tools import revalue

_UNROLLED = 9  # up to this many weights, a sum of shifted images, which the compiler can fuse


def _axes(axes: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axes is None else normalize_axis_tuple(setting(axes), ndim)


def _expanded(window: Array, axes: Sequence[int], ndim: int) -> Array:
    if window.ndim != len(axes):
        raise RuntimeError(f"The window has {window.ndim} axes, but {len(axes)} are filtered.")
    return np.expand_dims(window, tuple(axis for axis in range(ndim) if axis not in axes))


def _origins(origin: Any, axes: Sequence[int], ndim: int) -> list[int]:
    """If every axis is filtered, SciPy disregards the order in which they were named."""
    return on_axes(origin, axes if len(axes) < ndim else range(ndim), ndim, 0)


def _surrounded(image: Array, shape: Any, origins: Any, modes: Any, cval: Array) -> Array:
    """`image`, extended so that a window of that shape fits around each of its samples."""
    befores = [size // 2 + origin for size, origin in zip(shape, origins)]
    widths = [(before, size - 1 - before) for before, size in zip(befores, shape)]
    if np.any(np.less(widths, 0)):
        raise ValueError("Invalid origin: it must lie within the window.")
    return extended(image, widths, modes, cval)


def _correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    flipped: bool,
    skips_zeros: bool = True,
) -> Array:
    image, weights = as_array(input), inexact(weights)
    axes = _axes(axes, image.ndim)
    weights, origins = _expanded(weights, axes, image.ndim), _origins(origin, axes, image.ndim)
    if flipped:
        origins = [-origin - (1 - size % 2) for origin, size in zip(origins, weights.shape)]
    weights = np.flip(weights) if flipped else np.conjugate(weights)
    if not image.size:
        return delivered(image, output, image)
    wide = _surrounded(inexact(image), weights.shape, origins, mode, cval)
    places = list(np.ndindex(weights.shape))
    if skips_zeros and not is_watched(weights):
        places = list(map(tuple, np.argwhere(concretise_tree(weights != 0)).tolist())) or places
    # Under a weight that SciPy skips, an inf or a NaN must not spread.
    if len(places) > _UNROLLED and (len(places) == weights.size or np.all(np.isfinite(wide))):
        return delivered(sliding_dot(wide, weights), output, image)
    terms = (weights[at] * wide[window_at(at, image.shape)] for at in places)
    return delivered(reduce(add, terms), output, image)


@overload("scipy.ndimage.correlate1d", reason="compiled")
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Array:
    options: dict[str, Any] = {"axes": axis, "flipped": False, "skips_zeros": False}
    return _correlate(input, weights, output, mode, cval, origin, **options)


overload("scipy.ndimage.correlate", reason="compiled")(partial(_correlate, flipped=False))
overload("scipy.ndimage.convolve", reason="compiled")(partial(_correlate, flipped=True))


@overload("scipy.ndimage.uniform_filter1d", reason="compiled")
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: int = 0,
) -> Array:
    image, size = as_array(input), setting(size)
    weights, options = np.full(size, 1 / size), (mode, cval, origin)
    mean = correlate1d(inexact(image), weights, axis, None, *options)
    if not np.all(np.isfinite(mean)):  # SciPy's running sum carries a NaN to the end of the line
        mean = revalue(
            mean, call_discrete(ndimage.uniform_filter1d, image, size, axis, None, *options)
        )
    return delivered(mean, output, image)


def _samples_equal(windows: Array, value: Array) -> Array:
    """`value`, with its slope shared among the samples of each window that are equal to it."""
    chosen = windows == value
    total = np.sum(np.where(chosen, windows, 0), axis=0)
    return revalue(total / np.maximum(np.sum(chosen, axis=0), 1), value)


def _ranked(
    pick: Callable[[Array], Array],
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    separable: bool = False,
    like: Callable[..., Array] | None = None,
) -> Array:
    """`pick` chooses among the samples of each window, which lie along its first axis.

    With `separable`, SciPy filters a full window axis by axis, in the order of `axes`.
    Which sample it picks beside a NaN depends on its algorithm, so the filter `like` is then asked.
    """
    image = as_array(input)
    axes = _axes(axes, image.ndim)
    if footprint is None and size is None:
        raise RuntimeError("no footprint or filter size provided")
    if footprint is None:
        footprint = np.ones(per_axis(setting(size), len(axes)))
    footprint = np.asarray(concretise_tree(footprint), bool)
    options = {"footprint": footprint, "mode": mode, "cval": cval, "origin": origin, "axes": axes}
    if separable and footprint.all():
        footprint = np.ones(on_axes(footprint.shape, axes, image.ndim, 1), bool)
        origins = on_axes(origin, axes, image.ndim, 0)
    else:
        footprint, origins = (
            _expanded(footprint, axes, image.ndim),
            _origins(origin, axes, image.ndim),
        )
    modes = on_axes(mode, axes, image.ndim, "wrap")
    wide = _surrounded(image, footprint.shape, origins, modes, cval)
    if like is not None and np.any(np.isnan(wide)):
        pick = partial(_samples_equal, value=call_discrete(like, image, **options))
    windows = np.stack([wide[window_at(at, image.shape)] for at in np.argwhere(footprint)])
    return delivered(pick(windows), output, image)


def _ranked1d(
    pick: Callable[[Array], Array], input: Any, size: int, axis: int = -1, *args: Any, **kwargs: Any
) -> Array:
    return _ranked(pick, input, size, None, *args, **kwargs, axes=axis)


_least, _greatest = partial(np.min, axis=0), partial(np.max, axis=0)
overload("scipy.ndimage.minimum_filter", reason="compiled")(
    partial(_ranked, _least, separable=True, like=ndimage.minimum_filter)
)
overload("scipy.ndimage.maximum_filter", reason="compiled")(
    partial(_ranked, _greatest, separable=True, like=ndimage.maximum_filter)
)
overload("scipy.ndimage.minimum_filter1d", reason="compiled")(
    partial(_ranked1d, _least, like=ndimage.minimum_filter)
)
overload("scipy.ndimage.maximum_filter1d", reason="compiled")(
    partial(_ranked1d, _greatest, like=ndimage.maximum_filter)
)
overload("scipy.ndimage.median_filter", reason="compiled")(
    partial(_ranked, lambda x: np.sort(x, axis=0)[len(x) // 2], like=ndimage.median_filter)
)


@overload("scipy.ndimage.rank_filter", reason="compiled")
def rank_filter(input: Any, rank: int, *args: Any, **kwargs: Any) -> Array:
    rank = setting(rank)
    like = partial(ndimage.rank_filter, rank=rank)
    return _ranked(lambda x: np.sort(x, axis=0)[rank], input, *args, **kwargs, like=like)


@overload("scipy.ndimage.percentile_filter", reason="compiled")
def percentile_filter(input: Any, percentile: float, *args: Any, **kwargs: Any) -> Array:
    share = concretise_tree(percentile)
    share += 100.0 * (share < 0)
    if not 0 <= share <= 100:
        raise RuntimeError("invalid percentile")
    pick = lambda x: np.sort(x, axis=0)[min(int(len(x) * share / 100.0), len(x) - 1)]
    like = partial(ndimage.percentile_filter, percentile=share)
    return _ranked(pick, input, *args, **kwargs, like=like)


@overload("scipy.ndimage.generic_filter", reason="compiled")
def generic_filter(
    input: Any,
    function: Callable[..., Any],
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    extra_arguments: Any = (),
    extra_keywords: Any = None,
    *,
    axes: Any = None,
) -> Array:
    def pick(windows: Array) -> Array:
        samples = as_array(windows, float)
        return np.apply_along_axis(function, 0, samples, *extra_arguments, **extra_keywords or {})

    return _ranked(pick, input, size, footprint, output, mode, cval, origin, axes=axes)


def _grey(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    dilates: bool,
) -> Array:
    image = as_array(input)
    count = len(_axes(axes, image.ndim))
    if footprint is None:
        footprint = np.ones(per_axis(size, count) if structure is None else np.shape(structure))
    footprint = np.asarray(concretise_tree(footprint), bool)
    heights = np.zeros(footprint.shape, image.dtype) if structure is None else as_array(structure)
    if dilates:
        footprint, heights = np.flip(footprint), np.flip(heights)
        origin = [-o - (1 - n % 2) for o, n in zip(per_axis(origin, count), footprint.shape)]
    heights = np.reshape(heights[footprint], (-1, *[1] * image.ndim))
    pick = (lambda x: _greatest(x + heights)) if dilates else (lambda x: _least(x - heights))
    flat = ndimage.maximum_filter if dilates else ndimage.minimum_filter
    options: dict[str, Any] = {"separable": True, "like": flat} if structure is None else {}
    return _ranked(pick, image, None, footprint, output, mode, cval, origin, axes=axes, **options)


overload("scipy.ndimage.grey_erosion", reason="compiled")(partial(_grey, dilates=False))
overload("scipy.ndimage.grey_dilation", reason="compiled")(partial(_grey, dilates=True))
