"""Looking inside a gradient: where a NaN came from, what a Tensor is, and what a tape holds.

Importing this gives GradientTape its `summary`, its `to_dot` and its picture in notebooks.
"""

from autodiff.debug import pictures, summary
from autodiff.debug.description import describe
from autodiff.debug.explanation import explain
from autodiff.debug.numerics import NumericsError, check_numerics
from autodiff.tape import GradientTape

__all__ = ["NumericsError", "check_numerics", "describe", "explain"]

GradientTape.summary = summary.summary  # type: ignore[attr-defined]
GradientTape.to_dot = pictures.to_dot  # type: ignore[attr-defined]
GradientTape._repr_svg_ = pictures.to_svg  # type: ignore[attr-defined]
