"""Lowering: each operation as loops over strided memory, as a routine, or else as a callback.

Start at `builder.py`, which also lists the modules that it loads when an operation needs them.
"""

from autodiff.compiler.lowering import elementwise, movement
from autodiff.compiler.lowering.builder import lower, may_be_dropped

__all__ = ["elementwise", "lower", "may_be_dropped", "movement"]
