"""Interpolation on a sphere, which is followed."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import operand
from autodiff.tape import is_watched


@overload("scipy.spatial.geometric_slerp", reason="refusal")
def geometric_slerp(start: Any, end: Any, t: Any, tol: Any = 1e-7) -> Any:
    """Between equal points SciPy returns `start`, as if `end` played no part."""
    start, end = operand(start), operand(end)
    if (is_watched(start) or is_watched(end)) and np.array_equal(start, end):
        unsupported(
            "scipy.spatial.geometric_slerp between equal points, where SciPy changes formula,",
            "Move them apart, or interpolate linearly and divide by the norm.",
        )
    return NotImplemented
