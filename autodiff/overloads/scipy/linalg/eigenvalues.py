"""Standard and generalised eigenproblems with dense matrices."""

from typing import Any

import numpy as np
import scipy
from scipy import linalg

from autodiff.overloads.numpy.linalg import norm
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.arguments import batched, square
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import setting
from gradients.operation import Array
from gradients.rules import eig_svd, solves
from gradients.rules.arithmetic import cast
from gradients.rules.bases import aligned
from gradients.rules.solves import adjoint, hermitian_from, solve_triangular

_STANDARD_DRIVERS = {None: "evd", "gv": "ev", "gvd": "evd", "gvx": "evx"}


@overload("scipy.linalg.eigh", reason="compiled")
@batched(a=2, b=2)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    a, lower = square(a, check_finite), bool(lower)
    whole = subset_by_index is None and subset_by_value is None
    if b is None:
        values, vectors = eig_svd.eigh(a, lower=lower, driver=driver or "evr")
    else:
        values, vectors = _generalised_eigh(a, square(b, check_finite), lower, type, driver)
    if whole:
        return values if eigvals_only else (values, vectors)

    # The rule needs all the vectors. SciPy's own call checks the options and gives the signs.
    options = {"subset_by_index": setting(subset_by_index), "subset_by_value": subset_by_value}
    found = call_discrete(linalg.eigh, a, b, lower=lower, type=type, driver=driver, **options)[1]
    first = int(np.sum(values <= subset_by_value[0]) if subset_by_value else subset_by_index[0])
    chosen = slice(first, first + found.shape[1])
    return values[chosen] if eigvals_only else (values[chosen], aligned(vectors[:, chosen], found))


def _generalised_eigh(
    a: Array, b: Array, lower: bool, kind: int, driver: str | None
) -> tuple[Array, Array]:
    """Reduced to a standard problem by the Cholesky factor of `b`, as LAPACK does it."""
    if a.shape != b.shape:
        raise ValueError(f"wrong b dimensions {b.shape}, should be {a.shape}")
    if kind not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    if driver not in _STANDARD_DRIVERS:
        raise ValueError(f'"{driver}" is not a driver for generalized eigenvalue problems.')
    a, factor = hermitian_from(a, lower), solves.cholesky(b if lower else adjoint(b))
    if kind == 1:
        half = adjoint(solve_triangular(factor, a, lower=True))
        reduced = solve_triangular(factor, half, lower=True)
    else:
        reduced = adjoint(factor) @ a @ factor
    values, vectors = eig_svd.eigh(reduced, lower=lower, driver=_STANDARD_DRIVERS[driver])
    if kind == 3:
        return values, factor @ vectors
    return values, solve_triangular(adjoint(factor), vectors, lower=False)


@overload("scipy.linalg.eig", reason="compiled")
@batched(a=2, b=2)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    a = square(a, check_finite)
    b = None if b is None else square(b, check_finite)
    if b is not None and homogeneous_eigvals:
        unsupported("The homogeneous form of generalised eigenvalues", "Ask for their ratios.")
    if b is not None and solves.slogdet(b)[0] == 0:
        unsupported("scipy.linalg.eig with a singular b", "Swap a and b, and invert the values.")
    values, vectors = eig_svd.eig(a if b is None else solves.solve(b, a), by_scipy=True)
    if b is None and not left:
        is_real = a.dtype.kind != "c" and right and np.all(values.imag == 0)
        results = [vectors.real if is_real else vectors] if right else []
    else:
        # SciPy's own call gives the order and the phases.
        found, *references = call_discrete(linalg.eig, a, b, left=True, right=True)
        order = call_discrete(matching, found, values)
        values, vectors = values[order], vectors[:, order]
        results = [_like(vectors, references[1])] if right else []
        if left:
            duals = adjoint(solves.inv(vectors if b is None else b @ vectors))
            results.insert(0, _like(duals, references[0]))
    if homogeneous_eigvals:
        values = np.stack([values, np.ones(values.shape, values.dtype)])
    return (values, *results) if results else values


def matching(wanted: np.ndarray, values: np.ndarray) -> np.ndarray:
    return scipy.optimize.linear_sum_assignment(np.abs(wanted[:, None] - values))[1]


def _like(vectors: Array, reference: Array) -> Array:
    vectors = cast(vectors, reference.dtype)
    return aligned(vectors / norm(vectors, axis=0), reference)
