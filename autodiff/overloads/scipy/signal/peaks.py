"""The compiled parts of `find_peaks`. Where a peak lies is discrete; its height is not."""

from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_discrete, discrete
from autodiff.overloads.private import private
from autodiff.overloads.table import overload
from autodiff.tape import read
from gradients.operation import Array

_MODULE = "scipy.signal._peak_finding"
_peak_prominences = private(f"{_MODULE}._peak_prominences")
_peak_widths = private(f"{_MODULE}._peak_widths")

discrete(_MODULE, "_local_maxima_1d _select_by_peak_distance")


def _bases(x: Array, peaks: Array, wlen: int) -> Any:
    return _peak_prominences(x, peaks, wlen)[1:]


@overload(_peak_prominences)
def peak_prominences(x: Array, peaks: Array, wlen: int) -> tuple[Array, Array, Array]:
    left, right = call_discrete(_bases, x, peaks, wlen)
    return read(x, peaks) - np.maximum(read(x, left), read(x, right)), left, right


def _crossings(x: Array, peaks: Array, *others: Any) -> tuple[Array, Array]:
    """The last sample on each side that is not above the height where a width is taken."""
    *_, left, right = _peak_widths(x, peaks, *others)
    return np.floor(left).astype(np.intp), np.ceil(right).astype(np.intp)


@overload(_peak_widths)
def peak_widths(
    x: Array, peaks: Array, rel_height: Array, prominences: Array, *bases: Array
) -> tuple[Array, ...]:
    heights = read(x, peaks) - prominences * rel_height
    outer = call_discrete(_crossings, x, peaks, rel_height, prominences, *bases)
    places = []
    for index, inward in zip(outer, (1, -1)):
        low = read(x, index)
        crosses = low < heights
        rise = read(x, np.where(crosses, index + inward, index)) - low
        places.append(
            index + inward * np.where(crosses, heights - low, 0) / np.where(crosses, rise, 1)
        )
    return places[1] - places[0], heights, *places
