"""Eigenproblems with tridiagonal and banded matrices."""

from typing import Any

import numpy as np
from scipy import linalg

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.arguments import batched
from autodiff.overloads.scipy.linalg.structured import hermitian_band
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact, writable_zeros
from autodiff.tape import assign
from gradients.operation import Array
from gradients.rules import eig_svd
from gradients.rules.bases import aligned
from gradients.rules.sparse import eigenpairs


def _attached(half: Array, lower: bool, found: Any, values_only: bool) -> Any:
    """The eigenpairs that SciPy found, as functions of the band of one triangle."""
    band, width, n = hermitian_band(half, lower), len(half) - 1, half.shape[1]
    rows = np.arange(-width, width + 1)[:, None] + np.arange(n)
    diagonals, columns = np.nonzero((rows >= 0) & (rows < n))
    rows, entries = rows[diagonals, columns], band[diagonals, columns]
    if not values_only and len(found[0]) == n:  # all the vectors fill a dense matrix anyway
        dense = writable_zeros((n, n), band.dtype)
        assign(dense, (rows, columns), entries)
        values, vectors = eig_svd.eigh(dense, lower=True)
        return values, aligned(vectors, found[1])
    identity = (rows == columns).astype(band.dtype)
    values, vectors = eigenpairs(entries, identity, rows, columns, *found)
    return values if values_only else (values, vectors)


@overload("scipy.linalg.eigh_tridiagonal", reason="compiled")
@batched(d=1, e=1)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    driver = "auto" if lapack_driver == "sterf" else lapack_driver  # which finds no vectors
    options = select, select_range, check_finite, tol, driver
    found = call_discrete(linalg.eigh_tridiagonal, d, e, False, *options)
    d, e = inexact(d), inexact(e)
    half = np.stack([d, np.concatenate([e, np.zeros(1, e.dtype)])])
    return _attached(half, True, found, eigvals_only)


@overload("scipy.linalg.eig_banded", reason="compiled")
@batched(a_band=2)
def eig_banded(
    a_band: Any,
    lower: bool = False,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    max_ev: int = 0,
    check_finite: bool = True,
) -> Any:
    options = select, select_range, max_ev, check_finite
    found = call_discrete(linalg.eig_banded, a_band, lower, False, False, *options)
    return _attached(inexact(a_band), lower, found, eigvals_only)
