"""Lowering: each operation as loops over strided memory, as a routine, or else as a callback."""

from autodiff.compiler.lowering import (
    complex_numbers,
    elementwise,
    linalg,
    movement,
    products,
    routines,
)
from autodiff.compiler.lowering.builder import lower, may_be_dropped

__all__ = [
    "complex_numbers",
    "elementwise",
    "linalg",
    "lower",
    "may_be_dropped",
    "movement",
    "products",
    "routines",
]
