"""What lies beyond the border of an image, and where a result goes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.overloads.tools import setting
from autodiff.tape import assign, read
from gradients.operation import Array
from gradients.rules.arithmetic import cast

CONSTANT_MODES = ("constant", "grid-constant")


def folded(index: Array, length: int, mode: str) -> Array:
    """For each index beyond the border, the index inside whose sample it repeats."""
    if mode in ("reflect", "grid-mirror"):
        index = index % (2 * length)
        return np.minimum(index, 2 * length - 1 - index)
    if mode == "mirror":
        index = index % max(2 * length - 2, 1)
        return np.minimum(index, max(2 * length - 2, 1) - index)
    if mode in ("wrap", "grid-wrap"):
        return index % length
    if mode == "nearest" or mode in CONSTANT_MODES:
        return np.minimum(np.maximum(index, 0), length - 1)
    raise RuntimeError("boundary mode not supported")


def extended(image: Array, widths: Sequence[tuple[int, int]], modes: Any, cval: Array) -> Array:
    """`image` with that many more samples before and after, along each axis."""
    for axis, ((before, after), mode) in enumerate(zip(widths, per_axis(modes, image.ndim))):
        length = image.shape[axis]
        sources = folded(np.arange(-before, length + after), length, mode)
        if not before and not after:
            continue
        if mode in CONSTANT_MODES:
            shapes = [(*image.shape[:axis], n, *image.shape[axis + 1 :]) for n in (before, after)]
            first, last = (np.broadcast_to(cval, shape) for shape in shapes)
            first, last = cast(first, image.dtype), cast(last, image.dtype)
        else:
            ends = sources[:before], sources[before + length :]
            first, last = (read(image, (*[slice(None)] * axis, end)) for end in ends)
        image = np.concatenate([first, image, last], axis)
    return image


def per_axis(value: Any, count: int) -> list[Any]:
    """An option that is given once, or once for each axis."""
    if isinstance(value, str) or not np.ndim(value):
        return [value] * count
    if len(value) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(value)


def on_axes(value: Any, axes: Sequence[int], ndim: int, default: Any) -> list[Any]:
    """An option that is given for `axes`, for every axis."""
    given = dict(zip(axes, per_axis(setting(value), len(axes))))
    return [given.get(axis, default) for axis in range(ndim)]


def dtype_for(output: Any, like: Array) -> np.dtype:
    if output is None:
        return like.dtype
    return output.dtype if isinstance(output, np.ndarray) else np.dtype(output)


def delivered(result: Array, output: Any, like: Array) -> Array:
    """`result` as ndimage's `output` asks: of that dtype, in that array, or like the input."""
    is_array, dtype = isinstance(output, np.ndarray), dtype_for(output, like)
    if result.dtype.kind == "c" and dtype.kind != "c":
        if is_array:
            raise RuntimeError("output must have complex dtype")
        dtype = np.promote_types(dtype, np.complex64)
    if not is_array:
        return np.copy(cast(result, dtype), order="C")
    if output.shape != result.shape:
        raise RuntimeError("output shape not correct")
    assign(output, ..., result)
    return output
