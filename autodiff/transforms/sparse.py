"""Sparse Jacobians and Hessians: find the pattern, colour it, and take one product for each colour.

Pattern and colours are plain integers, so `jit` finds them once, and compiles only the products.
"""

from typing import Any

import numpy as np

from autodiff.staging.colouring import Colouring, colour, colour_symmetric, entries
from autodiff.staging.elements import assembled_entries
from autodiff.staging.patterns import Pattern
from autodiff.staging.sparsity import jacobian_pattern
from autodiff.tape.context import context, is_tracing, unfollowed
from autodiff.tape.extend import (
    Linearization,
    check_jacobian,
    has_known_rules,
    is_finite,
    jacobian_dtype,
    spans,
)
from gradients.errors import AutodiffError
from gradients.lazy import scipy
from gradients.operation import Array
from gradients.rules.arithmetic import cast


class Colourings:
    """The latest colouring of one derivative. An optimiser asks for the same pattern many times."""

    def __init__(self) -> None:
        self._latest: tuple[Pattern, Any, Colouring] | None = None

    def __reduce__(self) -> Any:
        return Colourings, ()

    def of(self, pattern: Pattern, by_columns: bool, is_hessian: bool) -> Colouring:
        latest, options = self._latest, (by_columns, is_hessian)
        if latest is None or latest[1] != options or not latest[0].equals(pattern):
            is_symmetric = by_columns and is_hessian and pattern.equals(pattern.transposed())
            found = colour_symmetric(pattern) if is_symmetric else colour(pattern, by_columns)
            latest = self._latest = pattern, options, found
        return latest[2]


def sparse_blocks(
    is_hessian: bool, colourings: Colourings, linear: Linearization
) -> list[list[Any]]:
    """A `csr_array` for each target and each source, with a row or a column for each entry."""
    check_jacobian(linear)
    pattern = jacobian_pattern(linear)
    # A user's rule can make the slope of a gradient unsymmetric, or have no transpose.
    is_plain = has_known_rules(linear) and all(x.dtype.kind == "f" for x in linear.sources)
    try:
        colouring = colourings.of(pattern, linear.is_linear(), is_hessian and is_plain)
        values = _quick_entries(linear, pattern, colouring) if is_plain and is_tracing() else None
        values = entries(linear, colouring) if values is None else values
    except AutodiffError:  # a rule that cannot be differentiated again, which rows do not ask
        values = entries(linear, colourings.of(pattern, False, False))
    return [
        [
            _block(pattern, values, rows, columns, jacobian_dtype(target, source))
            for source, columns in zip(linear.sources, spans(linear.sources))
        ]
        for target, rows in zip(linear.targets, spans(linear.targets))
    ]


def _quick_entries(linear: Linearization, pattern: Pattern, colouring: Colouring) -> Array | None:
    """For compiled code, which pays for more analysis only once. None at a singular point."""
    if any(recorder.differentiates for recorder in context.recorders):
        return None  # it may need the curvature at a kink
    with np.errstate(all="ignore"):
        values = assembled_entries(linear, pattern, colouring.passes)
    values = entries(linear, colouring, checked=False) if values is None else values
    return values if is_finite(values) else None


def _block(pattern: Pattern, values: Array, rows: slice, columns: slice, dtype: np.dtype) -> Any:
    from autodiff.overloads.scipy.sparse.entries import holding  # it imports SciPy

    shape = rows.stop - rows.start, columns.stop - columns.start
    indptr, indices = pattern.indptr, pattern.indices
    if shape != pattern.shape:
        chosen = np.arange(indptr[rows.start], indptr[rows.stop])
        chosen = chosen[(indices[chosen] >= columns.start) & (indices[chosen] < columns.stop)]
        indptr = np.searchsorted(chosen, indptr[rows.start : rows.stop + 1])
        values, indices = values[chosen], indices[chosen] - columns.start
    kind = np.int32 if max(*shape, len(indices)) < 2**31 else np.int64  # SuperLU needs 32 bits
    form = np.empty(len(indices), dtype), indices.astype(kind), indptr.astype(kind)
    parts = scipy.sparse.csr_array(form, shape), cast(values, dtype)
    # Following the class is slow at first, and needless if the matrix goes straight out of `jit`.
    is_used = context.follower is not None and context.follower.sees_caller()
    return holding(*parts) if is_used else unfollowed(holding, *parts)
