"""Minimisers. An optimum is a root of the gradient, in the unknowns that no bound holds."""

import copy
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.overloads.scipy.optimize.roots import (
    arguments_of,
    half_squares,
    has_budget,
    mark_by_products,
    result_at,
    settled,
    size_of,
    with_value,
    wrap_functions,
)
from autodiff.overloads.solving.calls import by_product, solve
from autodiff.overloads.solving.roots import as_root, gradient_of
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.table import overload, overload_each, unsupported
from autodiff.overloads.tools import followed, inexact, operand, setting
from autodiff.staging.function import Derived, Function
from autodiff.tape import detached, is_watched
from gradients.operation import Array

_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _interior(x: Array, limits: Sequence[Array]) -> Sequence[Array]:
    """The bounds, drawn in a little: an optimum that only touches one is at a kink."""
    margin = 1e-7 * np.abs(x) + 1e-10
    return limits and [limits[0] + margin, limits[1] - margin]


def _limits(bounds: Any) -> Sequence[Array]:
    """The lower and the upper bounds, from a pair for each unknown. Empty if there are none."""
    if bounds is None or isinstance(bounds, optimize.Bounds):
        return _ends(bounds)
    pairs = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in bounds]
    return _ends(list(zip(*pairs)))


def _ends(bounds: Any) -> Sequence[Array]:
    """The same, from one pair for all the unknowns."""
    if isinstance(bounds, optimize.Bounds):
        bounds = bounds.lb, bounds.ub
    return [] if bounds is None else [inexact(end) for end in bounds]


def _start(limits: Sequence[Any], doubtful: bool, *starts: Any) -> Array:
    """The scale for `as_root`. A bound may hold the optimum, where no slope vanishes, so the
    solver's word is then taken that the optimum does not move with the start."""
    return detached(size_of(*starts)) if len(limits) and not doubtful else size_of(*starts)


def _optimum(
    x: Array, function: UserFunction, limits: Sequence[Array], doubtful: bool, *starts: Any
) -> Array:
    scale, residual = _start(limits, doubtful, *starts), gradient_of(function.callback)
    return settled(x, function, scale, residual, _interior(x, limits), doubtful)


@overload("scipy.optimize.minimize", reason="solver", always=True)
def minimize(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize, args, kwargs)
    function = wrap_functions(given, ["fun", "jac", "hess", "hessp"], given.get("jac") is True)
    constraints = given.pop("constraints", None) or ()
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    callbacks = list(map(_callbacks_of, listed))
    result, tracked = solve(partial(_minimize, listed), callbacks, **given)
    if not tracked:
        return result
    start, limits = given["x0"], _limits(given.get("bounds"))
    if listed:
        functions = [function, *[each["fun"] for each in callbacks if each]]
        watched = [capture.watched for each in functions for capture in each.callback.captures]
        if any(watched) or (not result.success and is_watched(operand(start))):
            unsupported(
                "scipy.optimize.minimize with constraints",
                "Eliminate the constraints, or solve the conditions of optimality with a root "
                "finder.",
            )
        start = detached(operand(start))
    result.x = _optimum(result.x, function, limits, not result.success, start)
    result.fun = result_at(result.x, function, result.fun)
    mark_by_products(result, "minimize", result.x)
    return result


def _callbacks_of(constraint: Any) -> dict[str, Any]:
    if isinstance(constraint, optimize.NonlinearConstraint):
        constraint = vars(constraint)
    elif not isinstance(constraint, dict):
        return {}
    if "fun" not in constraint:
        return {}  # SciPy raises its own error
    args = tuple(constraint.get("args", ()))
    found = {"fun": UserFunction(constraint["fun"], args)}
    for name, count in (("jac", 1), ("hess", 2)):
        if callable(constraint.get(name)):
            found[name] = UserFunction(constraint[name], args, count=count, watched=None)
    return found


def _minimize(constraints: Sequence[Any], callbacks: Sequence[Any], /, **given: Any) -> Any:
    def bound(constraint: Any, functions: dict[str, Any]) -> Any:
        if isinstance(constraint, dict):
            return {**constraint, **functions, "args": ()}
        constraint = copy.copy(constraint)
        vars(constraint).update(functions)
        return constraint

    return optimize.minimize(constraints=list(map(bound, constraints, callbacks)), **given)


@overload("scipy.optimize.minimize_scalar", reason="solver", always=True)
def minimize_scalar(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize_scalar, args, kwargs)
    function = wrap_functions(given, ["fun"])
    result, tracked = solve(optimize.minimize_scalar, **given)
    if tracked:
        starts = given.get("bracket"), given.get("bounds"), 1e-3
        limits = _ends(given.get("bounds"))
        result.x = _optimum(result.x, function, limits, not result.success, *starts)
        result.fun = result_at(result.x, function, result.fun)
    return result


def _fmin(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The older minimisers, which return a place, or a tuple that starts with place and value."""
    given = arguments_of(solver, args, kwargs)
    function = wrap_functions(given, ["f" if "f" in given else "func", "fprime"], spreads=True)
    result, tracked = solve(solver, **given)
    if not tracked:
        return result
    name = f"scipy.optimize.{solver.__name__}"
    if given.get("retall"):
        unsupported(f"{name} with retall", "Leave retall out.")
    x, *info = result if given.get("full_output") else (result,)
    starts = 1e-3, *map(given.get, ("x0", "x1", "x2", "brack"))
    limits = _ends((given["x1"], given["x2"]) if solver is optimize.fminbound else None)
    x = _optimum(x, function, limits, False, *starts)
    if not info:
        return x
    estimates = [by_product(f"an estimate of {name}", part, x) for part in info[1:]]
    return x, result_at(x, function, info[0]), *estimates


_FMINS = "fminbound brent golden fmin fmin_powell fmin_cg fmin_bfgs"
overload_each("scipy.optimize", _FMINS, _fmin, reason="solver", always=True)


@overload("scipy.optimize.fmin_l_bfgs_b", reason="solver", always=True)
def fmin_l_bfgs_b(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.fmin_l_bfgs_b, args, kwargs)
    with_slope = given.get("fprime") is None and not given.get("approx_grad")
    function = wrap_functions(given, ["func", "fprime"], with_slope, spreads=True)
    result, tracked = solve(optimize.fmin_l_bfgs_b, **given)
    if not tracked:
        return result
    doubtful = bool(result[2]["warnflag"] != 0)
    x = _optimum(result[0], function, _limits(given.get("bounds")), doubtful, given["x0"])
    mark_by_products(result[2], "fmin_l_bfgs_b", x)
    return x, result_at(x, function, result[1]), result[2]


def _cost(residuals: Array, loss: Any, scale: float) -> Array:
    if loss not in _LOSSES:
        unsupported("A least-squares fit with a loss function of your own", "Name one of SciPy's.")
    return 0.5 * scale**2 * np.sum(_LOSSES[loss]((residuals / scale) ** 2))


def _optimality(residuals: Function, given: dict[str, Any]) -> Function:
    loss, scale = given.get("loss", "linear"), setting(given.get("f_scale", 1.0))
    return gradient_of(Derived(residuals, lambda *x: [_cost(residuals.inline(*x)[0], loss, scale)]))


@overload("scipy.optimize.least_squares", reason="solver", always=True)
def least_squares(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.least_squares, args, kwargs)
    function = wrap_functions(given, ["fun", "jac"], spreads=True)
    result, tracked = solve(optimize.least_squares, **given)
    if not tracked:
        return result
    residual = _optimality(function.callback, given)
    limits = _interior(result.x, _ends(given.get("bounds")))
    scale = _start(limits, not result.success, given["x0"])
    x = settled(result.x, function, scale, residual, limits, not result.success)
    result.x, result.fun = x, result_at(x, function, result.fun)
    cost = _cost(result.fun, given.get("loss", "linear"), given.get("f_scale", 1.0))
    result.cost = with_value(result.cost, cost)
    mark_by_products(result, "least_squares", x)
    return result


@overload("scipy.optimize.leastsq", reason="solver", always=True)
def leastsq(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.leastsq, args, kwargs)
    function = wrap_functions(given, ["func", "Dfun"])
    result, tracked = solve(optimize.leastsq, **given)
    if not tracked:
        return result
    residual = gradient_of(half_squares(function.callback))
    x = settled(result[0], function, size_of(given["x0"]), residual, doubtful=has_budget(given))
    if not given.get("full_output"):
        return x, result[1]
    _, covariance, info, *status = result
    info["fvec"] = result_at(x, function, info["fvec"])
    mark_by_products(info, "leastsq", x)
    return x, by_product("cov_x of scipy.optimize.leastsq", covariance, x), info, *status


@overload("scipy.optimize.curve_fit", reason="solver", always=True)
def curve_fit(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.curve_fit, args, kwargs)
    model, xdata, ydata = given["f"], given["xdata"], inexact(given["ydata"])
    if isinstance(xdata, list | tuple | np.ndarray):
        xdata = inexact(xdata)
    limits = _ends(given.get("bounds"))
    for name in ("f", "jac"):
        if callable(given.get(name)):
            given[name] = UserFunction(
                _spread, (given[name], xdata), watched=(0,) if name == "f" else None
            )
    function, sigma = given["f"], given.get("sigma")
    result, tracked = solve(partial(_curve_fit, model), **given)
    if not tracked:
        return result
    if given.get("nan_policy") == "omit":
        unsupported("scipy.optimize.curve_fit with nan_policy='omit'", "Drop those points first.")

    def residuals(x: Array, ydata: Array, sigma: Array, *parameters: Array) -> list[Array]:
        misfit = function.callback.inline(x, *parameters)[0] - ydata
        is_covariance = np.ndim(sigma) == 2 and np.size(sigma) > 1
        return [
            np.linalg.solve(np.linalg.cholesky(sigma), misfit) if is_covariance else misfit / sigma
        ]

    inputs = [ydata, inexact(1.0 if sigma is None else sigma), *function.callback.tensors()]
    optimality = _optimality(Derived(function.callback, residuals), given)
    x = as_root(
        result[0],
        optimality,
        inputs,
        _start(limits, False, given.get("p0"), 1.0),
        _interior(result[0], limits),
    )
    if given.get("full_output"):
        result[2]["fvec"] = with_value(result[2]["fvec"], residuals(x, *inputs)[0])
        mark_by_products(result[2], "curve_fit", x)
    return x, by_product("pcov of scipy.optimize.curve_fit", result[1], x), *result[2:]


def _spread(parameters: Array, model: Callable[..., Any], xdata: Any) -> Any:
    return followed(model)(xdata, *parameters)


def _curve_fit(model: Any, f: Callable[..., Any], jac: Any = None, **given: Any) -> Any:
    def gathered(function: Callable[..., Any]) -> Callable[..., Any]:
        # Without `p0`, SciPy counts the parameters in the model's signature.
        return wraps(model, (), ())(lambda _, *parameters: function(np.array(parameters)))

    return optimize.curve_fit(gathered(f), jac=gathered(jac) if callable(jac) else jac, **given)
