"""Linear problems with constraints. SciPy finds the active ones, and the rest is linear algebra."""

from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse

from autodiff.overloads.opaque import call_discrete, discrete
from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.scipy.optimize.roots import arguments_of
from autodiff.overloads.solving.calls import by_product, call_unwatched
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, inexact
from gradients.operation import Array

discrete("scipy.optimize", "linear_sum_assignment")


def _on_face(name: str, a: Array, b: Array, free: Array, held: Array) -> Array:
    """The least-squares solution in the `free` unknowns. The others have the values `held`."""
    held = np.where(free, 0, held)
    scale = np.max(np.abs(a))
    system = np.concatenate([a * free, scale * np.diag(~free)])
    target = np.concatenate([b - a @ held, np.zeros(len(free))])
    moved, _, rank, _ = np.linalg.lstsq(system, target)
    if rank < len(free):
        unsupported(f"{name} without a unique solution", "Drop the dependent columns.")
    return np.where(free, moved, held)


@overload("scipy.optimize.nnls", reason="solver")
def nnls(A: Any, b: Any, *args: Any, **kwargs: Any) -> tuple[Array, Array]:
    x, distance = call_discrete(optimize.nnls, A, b, *args, **kwargs)
    a, b = inexact(A), np.ravel(inexact(b))
    exact = _on_face("scipy.optimize.nnls", a, b, x > 0, 0.0)
    return with_slope_of(x, exact), with_slope_of(distance, np.linalg.norm(a @ exact - b))


@overload("scipy.optimize.lsq_linear", reason="solver")
def lsq_linear(*args: Any, **kwargs: Any) -> Any:
    name, given = "scipy.optimize.lsq_linear", arguments_of(optimize.lsq_linear, args, kwargs)
    if sparse.issparse(given["A"]) or isinstance(given["A"], sparse.linalg.LinearOperator):
        unsupported(f"{name} with a sparse matrix or an operator", "Pass a dense matrix.")
    bounds = given.get("bounds", (-np.inf, np.inf))
    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    a, b, low, high = map(inexact, (given["A"], given["b"], low, high))
    given["bounds"] = low, high
    result = optimize.OptimizeResult(call_discrete(_fields, optimize.lsq_linear, given))
    # Only this method ends exactly on the bounds.
    exact = {"A": a, "b": b, "bounds": (low, high), "method": "bvls"}
    side = call_discrete(_fields, optimize.lsq_linear, exact)["active_mask"]
    x = _on_face(name, a, b, side == 0, np.where(side < 0, low, high))
    misfit = a @ x - b
    result.x, result.fun = with_slope_of(result.x, x), with_slope_of(result.fun, misfit)
    result.cost = with_slope_of(result.cost, misfit @ misfit / 2)
    result.optimality = by_product(f"optimality of {name}", result.optimality, x)
    result.unbounded_sol = np.linalg.lstsq(a, b, rcond=-1)
    return result


def _fields(solver: Any, options: dict[str, Any]) -> dict[str, Any]:
    return dict(solver(**options))


@overload("scipy.optimize.isotonic_regression", reason="solver")
def isotonic_regression(y: Any, *, weights: Any = None, increasing: bool = True) -> Any:
    options = {"y": y, "weights": weights, "increasing": increasing}
    blocks = concretise_tree(
        call_discrete(_fields, optimize.isotonic_regression, options)["blocks"]
    )
    y = np.atleast_1d(as_array(y, float))
    weights = np.ones(len(y)) if weights is None else np.atleast_1d(as_array(weights, float))
    totals = np.add.reduceat(weights, blocks[:-1])
    means = np.add.reduceat(weights * y, blocks[:-1]) / totals
    return optimize.OptimizeResult(x=means.repeat(np.diff(blocks)), weights=totals, blocks=blocks)


for _solver in (optimize.linprog, optimize.milp):
    _way_out = (
        "Run it on values held by ad.stop_gradient, "
        "then solve its active constraints with np.linalg.solve."
    )
    overload(_solver, reason="refusal", always=True)(partial(call_unwatched, _solver, _way_out))
