"""scipy.sparse.linalg: least squares, differentiated as the problem that is solved."""

import inspect
from typing import Any

import numpy as np
from scipy.sparse import linalg

from autodiff.overloads.numpy.linalg import norm
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.scipy.sparse.arithmetic import apply_to
from autodiff.overloads.scipy.sparse.dense import as_dense
from autodiff.overloads.scipy.sparse.entries import Entries
from autodiff.overloads.scipy.sparse.linalg.solvers import entries_of, is_constant, run_plain
from autodiff.overloads.table import overload_each, unsupported
from autodiff.tape import link
from gradients.operation import Array
from gradients.rules.solves import conjugate
from gradients.rules.sparse import sparse_solve


def bordered(a: Entries, top: Any, bottom: Any) -> Entries:
    """The matrix [[top I, A], [Aᴴ, bottom I]]."""
    (m, n), (rows, columns) = a.shape, a.coords
    ones, along = np.ones(m + n, a.values.dtype), np.arange(m + n)
    values = np.concatenate([top * ones[:m], bottom * ones[m:], a.values, conjugate(a.values)])
    coords = [along, rows, columns + m], [along, columns + m, rows]
    return Entries(values, tuple(map(np.concatenate, coords)), (m + n, m + n))


def _damped_solution(a: Entries, b: Array, damp: Any) -> Array:
    """The shortest x that minimises |A x - b|² + damp² |x|², without forming Aᴴ A."""
    m, n = a.shape
    system = bordered(a, 1, -(damp**2)) if m >= n else bordered(a, damp**2, -1)
    right = np.concatenate([b, np.zeros(n, b.dtype)])
    return sparse_solve(system.values, *system.coords, right)[m:]


def _least_squares(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own iterate, with the derivative of the exact solution."""
    name, options = solver.__name__, inspect.signature(solver).bind(*args, **kwargs).arguments
    if isinstance(options["A"], linalg.LinearOperator) and is_constant(*options.values()):
        return NotImplemented
    a = entries_of(options.pop("A"), name, square=False)
    b, damp = as_dense(options.pop("b")).reshape(-1), options.get("damp", 0.0)
    found, stop, iterations, residual, *estimates = call_discrete(run_plain, solver, a, b, options)
    start = np.zeros(a.shape[1], b.dtype) if options.get("x0") is None else as_dense(options["x0"])
    exact = start + _damped_solution(a, b - apply_to(a, start), damp)
    if stop == 7 or not np.max(np.abs(found - exact)) <= 0.1 * np.max(np.abs(found)):
        unsupported(
            f"A call of scipy.sparse.linalg.{name} that does not reach a unique solution",
            "Allow it more iterations, tighten atol and btol, or give it a positive damp.",
        )
    misfit = b - apply_to(a, exact)
    if solver is linalg.lsmr:  # which counts the damping in
        misfit = np.concatenate([misfit, damp * (exact - start)])
    estimates = link(f"the estimates of {name}", [exact], estimates, {})
    residual = with_slope_of(residual, norm(misfit))
    return with_slope_of(found, exact), stop, iterations, residual, *estimates


overload_each("scipy.sparse.linalg", "lsqr lsmr", _least_squares, reason="solver")
