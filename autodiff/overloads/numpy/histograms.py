"""Sums of weights by bin. NumPy's histograms are followed down to this."""

from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import overload
from autodiff.overloads.tools import operand, setting, writable_zeros
from autodiff.tape import accumulate
from gradients.operation import Array


@overload("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    x, minlength = operand(x), setting(minlength)
    if weights is None or not x.size:
        return call_discrete(np.bincount, x, weights, minlength)
    weights = operand(weights)
    if x.ndim != 1 or weights.shape != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    x, weights = x.astype(np.intp, casting="safe"), weights.astype(float, casting="safe")
    if minlength < 0 or np.min(x) < 0:
        raise ValueError("bincount takes no negative entries, and no negative minlength")
    totals = writable_zeros(int(np.maximum(np.max(x) + 1, minlength)))
    accumulate(totals, x, weights)
    return totals
