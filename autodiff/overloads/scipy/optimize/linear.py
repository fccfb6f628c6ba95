"""Linear problems with constraints: least squares, isotonic regression and linear programmes."""

from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse

from autodiff.overloads.opaque import call_discrete, discrete
from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.scipy.optimize.constraints import Term, bounds_of, bounds_of_pairs, optimum
from autodiff.overloads.scipy.optimize.objects import solve_packed
from autodiff.overloads.scipy.optimize.roots import arguments_of
from autodiff.overloads.scipy.sparse.linalg.solvers import written_out
from autodiff.overloads.solving.calls import by_product, call_unwatched
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, concretise_tree, inexact
from autodiff.staging.function import Derived
from autodiff.tape import walker
from gradients.operation import Array

discrete("scipy.optimize", "linear_sum_assignment")

_WAY_OUT = "Run it on values held by ad.stop_gradient, then fix its integers and call linprog."
_EXACT = 1e-9  # the reach of a solver that ends on its constraints


def _least_squares(x: Array, a: Any, b: Any, bounds: Any, reach: float) -> tuple[Array, Array]:
    """`x` with its derivative, and the misfit there."""
    product, b = Term.linear(a), np.ravel(inexact(b))

    def cost(x: Array, b: Array, *matrix: Array) -> list[Array]:
        return [0.5 * np.sum((product.function.inline(x, *matrix)[0] - b) ** 2)]

    objective = Term(Derived(product.function, cost), [b, *product.inputs])
    x = optimum(x, objective, bounds_of(bounds), (), 0.0, reach=reach)
    return x, product.at(x) - b


@overload("scipy.optimize.nnls", reason="solver")
def nnls(A: Any, b: Any, *args: Any, **kwargs: Any) -> tuple[Array, Array]:
    x, distance = call_discrete(optimize.nnls, A, b, *args, **kwargs)
    x, misfit = _least_squares(inexact(x), A, b, (0.0, np.inf), _EXACT)
    return x, with_slope_of(distance, np.linalg.norm(misfit))


@overload("scipy.optimize.lsq_linear", reason="solver")
def lsq_linear(*args: Any, **kwargs: Any) -> Any:
    name, given = "scipy.optimize.lsq_linear", arguments_of(optimize.lsq_linear, args, kwargs)
    if isinstance(given["A"], sparse.linalg.LinearOperator):
        given["A"] = written_out(given["A"], name)
    result, _ = solve_packed(optimize.lsq_linear, given)
    x, misfit = _least_squares(result.x, given["A"], given["b"], given.get("bounds"), 1e-3)
    result.x, result.fun = x, with_slope_of(result.fun, misfit)
    result.cost = with_slope_of(result.cost, misfit @ misfit / 2)
    for field in ("optimality", "unbounded_sol"):
        mark = partial(by_product, f"{field} of {name}", solution=misfit)
        result[field] = walker.mapped(result[field], mark, skip=())
    if not sparse.issparse(given["A"]):
        result.unbounded_sol = np.linalg.lstsq(inexact(given["A"]), inexact(given["b"]), rcond=-1)
    return result


@overload("scipy.optimize.linprog", reason="solver")
def linprog(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.linprog, args, kwargs)
    if np.any(concretise_tree(given.get("integrality"))) or given.get("callback") is not None:
        return call_unwatched(optimize.linprog, _WAY_OUT, **given)
    result, _ = solve_packed(optimize.linprog, given)
    if result.x is None:
        return result
    pairs = (
        (0, None) if given.get("bounds") is None or not len(given["bounds"]) else given["bounds"]
    )
    bounds = bounds_of_pairs([pairs] if pairs[0] is None or not np.ndim(pairs[0]) else pairs)
    rows = {}
    for field, kind in (("slack", "ub"), ("con", "eq")):
        if np.size(result[field]):
            b = np.ravel(inexact(given[f"b_{kind}"]))
            rows[field] = Term.linear(given[f"A_{kind}"], b if kind == "eq" else -np.inf, b)
    objective = Term.linear(np.ravel(inexact(given["c"])))
    reach = _EXACT if str(given.get("method", "highs")).lower().startswith("highs") else 1e-6
    x = result.x = optimum(result.x, objective, bounds, list(rows.values()), 0.0, reach=reach)
    result.fun = with_slope_of(result.fun, objective.at(x))
    for field, term in rows.items():
        result[field] = with_slope_of(result[field], term.limits[1] - term.at(x))
    gaps = {
        "lower": x - bounds[0],
        "upper": bounds[1] - x,
        "ineqlin": result.slack,
        "eqlin": result.con,
    }
    for field in gaps.keys() & result.keys():
        prices = by_product("marginals of scipy.optimize.linprog", result[field].marginals, x)
        result[field].update(residual=gaps[field], marginals=prices)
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


overload("scipy.optimize.milp", reason="refusal", always=True)(
    partial(call_unwatched, optimize.milp, _WAY_OUT)
)
