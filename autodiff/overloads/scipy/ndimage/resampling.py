"""Spline interpolation of images, by their samples and by the places asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import ndimage

from autodiff.overloads.kinks import corner_term
from autodiff.overloads.scipy.ndimage.borders import (
    delivered,
    dtype_for,
    extended,
    folded,
    per_axis,
)
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, inexact, operand, setting
from autodiff.tape import is_watched, read
from gradients.operation import Array
from gradients.rules.arithmetic import cast
from gradients.rules.filters import spline_filter

_MARGIN = 12  # samples that SciPy adds in the modes for which its prefilter has no exact end
_SHORT = 40  # on shorter lines its prefilter is not symmetric to the last digit
_FILTER_MODES = {
    "reflect": "reflect",
    "grid-mirror": "reflect",
    "nearest": "reflect",
    "grid-wrap": "grid-wrap",
}


def _widened(image: Array) -> Array:
    return cast(image, np.result_type(image.dtype, float))


def _coefficients(image: Array, order: int, axis: int, mode: str) -> Array:
    length = image.shape[axis]
    if length > _SHORT:
        return spline_filter(image, order=order, axis=axis, mode=_FILTER_MODES.get(mode, "mirror"))
    matrix = ndimage.spline_filter1d(np.eye(length), order, mode=mode)
    return np.moveaxis(np.moveaxis(image, axis, -1) @ matrix, -1, axis)


@overload("scipy.ndimage.spline_filter1d", reason="compiled")
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Array:
    image = as_array(input)
    axis = normalize_axis_index(axis, image.ndim)
    return delivered(_coefficients(_widened(image), order, axis, mode), output, image)


def _weights(fraction: Array, order: int) -> list[Array]:
    """The B-splines of that order which are not zero in a cell, at a fraction of its width."""
    weights = [np.ones(np.shape(fraction))]
    for degree in range(1, order + 1):
        rising = [(fraction + (degree - 1 - j)) * w / degree for j, w in enumerate(weights)]
        falling = [w - part for w, part in zip(weights, rising)]
        weights = [falling[0], *[a + b for a, b in zip(rising, falling[1:])], rising[-1]]
    return weights


def _brought_inside(place: Array, length: int, mode: str) -> Array:
    """The place that shows the same value, as far as folding the samples does not do it."""
    last = length - 1
    if mode == "wrap" and last:
        turns = np.where(place < 0, -np.trunc(-place / last) - 1, np.trunc(place / last))
        return place - last * np.where((place < 0) | (place > last), turns, 0)
    return np.where((place >= 0) & (place <= last), place, 0) if mode == "constant" else place


def _before_rounding(place: Array, length: int, mode: str) -> Array:
    """SciPy folds a place before it rounds a half up, unless it is just past the last sample."""
    stays = (mode == "mirror") & (place > 0) & (place % max(2 * length - 2, 1) < length)
    return np.where(stays, place, folded(place, length, mode))


def _sampled(
    image: Array, places: Sequence[Array], order: int, mode: str, cval: Array, prefilter: bool
) -> Array:
    """The spline through `image` at `places`: one array for each axis, which broadcast."""
    if not 0 <= order <= 5:
        raise RuntimeError("spline order not supported")
    image = _widened(image)
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            image = extended(image, [(_MARGIN, _MARGIN)] * image.ndim, mode, cval)
            places = [place + _MARGIN for place in places]
        for axis in range(image.ndim):
            image = _coefficients(image, order, axis, mode)
    if mode == "grid-constant":
        image = extended(image, [(1, 1)] * image.ndim, mode, cval)
        places = [place + 1 for place in places]
    inside = [_brought_inside(place, length, mode) for place, length in zip(places, image.shape)]
    if order == 0 and mode in ("mirror", "reflect", "grid-mirror"):
        inside = [_before_rounding(place, n, mode) for place, n in zip(inside, image.shape)]
    folding = "mirror" if mode in ("constant", "wrap") else mode
    values = _spline_at(image, inside, order, folding)
    if order == 1:
        values = values + _corner_terms(image, inside, folding, values)
    if mode == "constant":
        for place, length in zip(places, image.shape):
            values = np.where((place >= 0) & (place <= length - 1), values, cval)
    return values


def _spline_at(image: Array, places: Sequence[Array], order: int, mode: str) -> Array:
    rank = max(map(np.ndim, places))
    indices, weights = [], []
    for axis, (place, length) in enumerate(zip(places, image.shape)):
        place = place if order % 2 else place + 0.5
        cell = np.floor(place)
        offsets = np.arange(order + 1).reshape(-1, *[1] * (image.ndim - 1 - axis + rank))
        index = cast(cell, np.dtype(np.intp)) + (offsets - order // 2)
        indices.append(folded(index, length, mode))
        weights.append(_weights(place - cell, order))
    values = read(image, tuple(indices))
    for factors in weights:
        terms = [factor * part for factor, part in zip(factors, values)]
        values = sum(terms[1:], terms[0])
    return values


def _corner_terms(image: Array, places: Sequence[Array], mode: str, values: Array) -> Array:
    """For linear interpolation at places that lie exactly on a sample."""
    total = 0.0
    for axis, place in enumerate(places):
        past = place - np.floor(place)
        if is_watched(place) and np.any(past == 0):
            before, after = (
                _spline_at(image, [*places[:axis], place + step, *places[axis + 1 :]], 1, mode)
                for step in (-1, 1)
            )
            total = total + corner_term(past, values - before, after - values)
    return total


def _resampled(image: Array, places: Sequence[Array], output: Any, *options: Any) -> Array:
    result = _sampled(image, places, *options)
    if dtype_for(output, image).kind in "iu":
        result = np.trunc(result + 0.5 * np.sign(result))
    return delivered(result, output, image)


@overload("scipy.ndimage.map_coordinates", reason="compiled")
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Array:
    image, places = as_array(input), as_array(coordinates, float)
    if image.ndim < 1 or places.ndim < 2 or len(places) != image.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    return _resampled(image, list(places), output, order, mode, cval, prefilter)


def _grid(shape: Sequence[int]) -> Sequence[np.ndarray]:
    return np.indices(shape, float, sparse=True)


@overload("scipy.ndimage.shift", reason="compiled")
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Array:
    image = as_array(input)
    places = [x - by for x, by in zip(_grid(image.shape), per_axis(operand(shift), image.ndim))]
    return _resampled(image, places, output, order, mode, cval, prefilter)


@overload("scipy.ndimage.zoom", reason="compiled")
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    """The factor only chooses the shape of the result, so it has no gradient."""
    image = as_array(input)
    shape = [int(np.rint(n * z)) for n, z in zip(image.shape, per_axis(operand(zoom), image.ndim))]
    places = [
        (x + 0.5) * (old / new) - 0.5 if grid_mode else x * ((old - 1) / max(new - 1, 1))
        for x, old, new in zip(_grid(shape), image.shape, shape)
    ]
    return _resampled(image, places, output, order, mode, cval, prefilter)


@overload("scipy.ndimage.affine_transform", reason="compiled")
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Array:
    image, matrix = as_array(input), inexact(matrix)
    ndim = image.ndim
    if output_shape is None:
        output_shape = output.shape if isinstance(output, np.ndarray) else image.shape
    grid = _grid(setting(output_shape))
    if matrix.ndim == 2 and matrix.shape[1] == ndim + 1 and len(matrix) in (ndim, ndim + 1):
        if len(matrix) > ndim and np.any(matrix[ndim] != np.arange(ndim + 1) // ndim):
            raise ValueError("The last row of a homogeneous transformation must be [0, ..., 0, 1].")
        matrix, offset = matrix[:ndim, :ndim], matrix[:ndim, ndim]
    if matrix.shape not in ((ndim,), (ndim, len(grid))):
        raise RuntimeError("affine matrix has wrong number of rows or columns")
    places = [
        start + (row * own if matrix.ndim == 1 else sum(m * x for m, x in zip(row, grid)))
        for row, start, own in zip(matrix, per_axis(operand(offset), ndim), grid)
    ]
    return _resampled(image, places, output, order, mode, cval, prefilter)
