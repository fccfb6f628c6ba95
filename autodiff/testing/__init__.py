"""Checking gradients against differences, at one point or at points that Hypothesis draws.

`checker` compares, `differences` supplies the numbers to compare with, and `audit` finds the
operation at fault. `tolerances` tells a solver's errors from a gradient's.
Only `strategies` and `gradient_property` need Hypothesis.
"""

from autodiff.testing import strategies
from autodiff.testing.checker import check_gradients
from autodiff.testing.differences import numerical_gradient
from autodiff.testing.properties import gradient_property

__all__ = ["check_gradients", "gradient_property", "numerical_gradient", "strategies"]
