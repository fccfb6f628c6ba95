"""Banded and Toeplitz systems, at the cost that their structure allows."""

from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.scipy.linalg.arguments import batched, by_columns, checked, matrix
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact, setting
from autodiff.tape.context import mark_iteration
from gradients.operation import Array
from gradients.rules import solves, structured
from gradients.rules.solves import adjoint, conjugate
from gradients.rules.structured import transposed_band

_BLOCK = 32  # rows of a banded Cholesky factor that are found at once


@overload("scipy.linalg.solve_banded", reason="compiled")
@batched(ab=2, b=2)
def solve_banded(l_and_u: Any, ab: Any, b: Any, check_finite: bool = True) -> Array:
    lower, upper = map(int, setting(l_and_u))
    band, b = matrix(ab, check_finite), checked(b, check_finite)
    solver = partial(structured.solve_banded, band, lower=lower, upper=upper)
    return by_columns(solver, b, band.shape[1])


def _adjoint_band(band: Array, lower: bool) -> Array:
    """The band of the adjoint of a triangular matrix."""
    width = len(band) - 1
    return conjugate(transposed_band(band, *((width, 0) if lower else (0, width))))


def hermitian_band(half: Array, lower: bool) -> Array:
    """The whole band of a Hermitian matrix, from that of one triangle."""
    other = _adjoint_band(half, lower)
    above, below = (other, half) if lower else (half, other)
    return np.concatenate([above[:-1], np.real(below[:1]), below[1:]])


@overload("scipy.linalg.solveh_banded", reason="compiled")
@batched(ab=2, b=2)
def solveh_banded(ab: Any, b: Any, lower: bool = False, check_finite: bool = True) -> Array:
    band, width = hermitian_band(matrix(ab, check_finite), lower), len(ab) - 1
    solver = partial(structured.solve_banded, band, lower=width, upper=width, definite=True)
    return by_columns(solver, checked(b, check_finite), band.shape[1])


@overload("scipy.linalg.cholesky_banded", reason="compiled")
@batched(ab=2)
def cholesky_banded(ab: Any, lower: bool = False, check_finite: bool = True) -> Array:
    band = matrix(ab, check_finite)
    factor = _lower_cholesky_band(band if lower else _adjoint_band(band, lower))
    width, n = len(band) - 1, band.shape[1]
    rows = np.arange(n) + np.arange(width + 1)[:, None] - (0 if lower else width)
    # LAPACK leaves the corner that lies outside the matrix as it was.
    return np.where(
        (rows >= 0) & (rows < n), factor if lower else _adjoint_band(factor, True), band
    )


def _lower_cholesky_band(band: Array) -> Array:
    """Cut into blocks at least as wide as the band, the matrix is block tridiagonal."""
    depth, n = band.shape
    size = max(min(_BLOCK, n), depth)
    count = n // size + 1
    # Panel k is the matrix's columns of block k, from their diagonal block down one more block.
    offsets = np.arange(2 * size)[:, None] - np.arange(size)
    columns = size * np.arange(count)[:, None, None] + np.arange(size)
    stored = (offsets >= 0) & (offsets < depth) & (columns + offsets < n)
    entries = band[np.clip(offsets, 0, depth - 1), np.minimum(columns, n - 1)]
    panels = np.where(stored, entries, (offsets == 0).astype(band.dtype))
    done, below = [], np.zeros((size, size), band.dtype)
    for panel in panels:
        mark_iteration()
        corner = solves.cholesky(panel[:size] - below @ adjoint(below))
        below = adjoint(solves.solve_triangular(corner, adjoint(panel[size:]), lower=True))
        done.append(np.concatenate([corner, below]))
    mark_iteration()
    block, column = np.divmod(np.arange(n), size)
    return np.stack(done)[block, column + np.arange(depth)[:, None], column]


@overload("scipy.linalg.cho_solve_banded", reason="compiled")
def cho_solve_banded(cb_and_lower: Any, b: Any, check_finite: bool = True) -> Array:
    band, lower = cb_and_lower
    band, b = matrix(band, check_finite), checked(b, check_finite)
    return by_columns(partial(_cho_solve_banded, band, lower), b, band.shape[-1])


@batched(band=2, b=2)
def _cho_solve_banded(band: Array, lower: bool, b: Array) -> Array:
    other, width = _adjoint_band(band, lower), len(band) - 1
    left, right = (band, other) if lower else (other, band)
    halfway = structured.solve_banded(left, b, lower=width, upper=0)
    return structured.solve_banded(right, halfway, lower=0, upper=width)


@overload("scipy.linalg.solve_toeplitz", reason="compiled")
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Array:
    column, row = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, conjugate(inexact(c_or_cr)))
    column, row, b = (checked(x, check_finite) for x in (column, row, b))
    if column.shape[-1] != row.shape[-1]:
        raise ValueError("Incompatible dimensions.")
    return by_columns(partial(_solve_toeplitz, column, row), b, column.shape[-1])


@batched(column=1, row=1, b=2)
def _solve_toeplitz(column: Array, row: Array, b: Array) -> Array:
    return structured.solve_toeplitz(np.concatenate([row[:0:-1], column]), b)
