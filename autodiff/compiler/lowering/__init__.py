"""Lowering: each operation as loops over strided memory, as a routine, or else as a callback."""

from autodiff.compiler.lowering import (
    complex_numbers,
    elementwise,
    factorisations,
    filters,
    fourier,
    library_calls,
    linalg,
    movement,
    ordering,
    products,
    routines,
    sparse,
    ufuncs,
)
from autodiff.compiler.lowering.builder import lower, may_be_dropped

__all__ = [
    "complex_numbers",
    "elementwise",
    "factorisations",
    "filters",
    "fourier",
    "library_calls",
    "linalg",
    "lower",
    "may_be_dropped",
    "movement",
    "ordering",
    "products",
    "routines",
    "sparse",
    "ufuncs",
]
