"""Every fast path of the tape. None is needed: AUTODIFF_FAST_PATHS=0 switches them all off.

Each does in fewer steps what the general path does, and declines anything unusual. What to save
is decided by `Rule.plan`, as there. Slopes come from the same formulas, and nothing is masked:
a 0 * inf makes NaN, and the general path then takes over with its shadows.
"""

from autodiff.tape.context import FAST_PATHS
from autodiff.tape.fast_paths.backward import FastPass
from autodiff.tape.fast_paths.forward import (
    FEW,
    array,
    binary,
    for_ufunc,
    item,
    items,
    part,
    record,
    unary,
)
from autodiff.tape.recording import Recording

__all__ = ["FEW", "array", "binary", "for_ufunc", "item", "items", "part", "unary"]

if FAST_PATHS:
    Recording.record_fast = record  # type: ignore[method-assign, assignment]
    Recording.fast_pass = FastPass
