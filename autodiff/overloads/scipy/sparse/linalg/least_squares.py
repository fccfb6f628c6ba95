"""scipy.sparse.linalg: least squares, differentiated as the problem that is solved."""

import inspect
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import linalg

from autodiff.overloads.numpy.linalg import norm
from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.scipy.sparse.arithmetic import apply_to
from autodiff.overloads.scipy.sparse.dense import as_dense
from autodiff.overloads.scipy.sparse.entries import Entries
from autodiff.overloads.scipy.sparse.linalg.solvers import (
    as_loose_root,
    is_constant,
    is_matrix_free,
    run_iteration,
    written_out,
)
from autodiff.overloads.table import overload_each, unsupported
from autodiff.overloads.tools import inexact
from autodiff.staging.function import Derived
from autodiff.tape import link
from autodiff.tape.extend import linearize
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


def _normal_equations(a: Any, x: Array, b: Array, damp: Array, start: Array, *rest: Array) -> Any:
    product = linearize(a.inline, [x, *rest], [0])
    return [product.vjp([product.outputs[0] - b], [0])[0] + damp**2 * (x - start)]


def _least_squares(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own iterate, with the derivative of the exact solution."""
    name, options = solver.__name__, inspect.signature(solver).bind(*args, **kwargs).arguments
    A, damp = options.pop("A"), options.get("damp", 0.0)
    b = inexact(as_dense(options.pop("b"))).reshape(-1)
    if is_matrix_free(A) and A.shape[0] < A.shape[1] and damp == 0:
        if is_constant(A, b, *options.values()):
            return NotImplemented
        A = written_out(A, name)  # its normal equations are singular
    result, a = run_iteration(solver, A, b, options)
    if a is None:
        return result
    found, stop, iterations, residual, *estimates = result
    start = np.zeros(len(found), b.dtype) if options.get("x0") is None else as_dense(options["x0"])
    if isinstance(a, Entries):
        exact = start + _damped_solution(a, b - apply_to(a, start), damp)
        misfit = b - apply_to(a, exact)
    else:
        inputs = [b, inexact(damp), inexact(start), *a.tensors()]
        exact = as_loose_root(found, Derived(a, partial(_normal_equations, a)), inputs)
        misfit = b - a.inline(exact, *a.tensors())[0]
    if stop == 7 or not np.max(np.abs(found - exact)) <= 0.1 * np.max(np.abs(found)):
        unsupported(
            f"A call of scipy.sparse.linalg.{name} that does not reach a unique solution",
            "Allow it more iterations, tighten atol and btol, or give it a positive damp.",
        )
    if solver is linalg.lsmr:  # which counts the damping in
        misfit = np.concatenate([misfit, damp * (exact - start)])
    estimates = link(f"the estimates of {name}", [exact], estimates, {})
    residual = with_slope_of(residual, norm(misfit))
    return with_slope_of(found, exact), stop, iterations, residual, *estimates


overload_each("scipy.sparse.linalg", "lsqr lsmr", _least_squares, reason="solver")
