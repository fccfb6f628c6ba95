"""Linear systems."""

from typing import Any

import numpy as np
from scipy import linalg

from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact
from gradients.operation import Array
from gradients.rules import solves


def require_finite(*arrays: Array) -> None:
    """SciPy's `check_finite`."""
    for array in arrays:
        if np.sum(~np.isfinite(array)) != 0:
            raise ValueError("array must not contain infs or NaNs")


@overload(linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = inexact(a), inexact(b)
    if check_finite:
        require_finite(a, b)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else solves.adjoint(a), not lower
    options = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    if b.ndim == 1:
        return solves.solve_triangular(a, b[:, None], **options)[..., 0]
    return solves.solve_triangular(a, b, **options)
