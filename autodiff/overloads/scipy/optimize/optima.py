"""Minimisers. An optimum is a root of the gradient, in the unknowns that no bound holds."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.scipy.optimize.roots import (
    arguments_of,
    half_squares,
    mark_by_products,
    settled,
    size_of,
    wrap_functions,
)
from autodiff.overloads.solving.callbacks import Derived, Function
from autodiff.overloads.solving.calls import UserFunction, by_product, note_effect, solve
from autodiff.overloads.solving.roots import as_root, gradient_of
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import followed, inexact, operand, peek, setting
from gradients.operation import Array

_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _with_value(value: Array, formula: Array) -> Array:
    """SciPy's `value`, with the derivative of `formula`, which is the same number."""
    return with_slope_of(value, np.reshape(operand(formula), np.shape(value))[()])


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


def _optimum(x: Array, function: UserFunction, scale: Array, limits: Sequence[Array]) -> Any:
    """The place with its derivative, and the callback's result there."""
    return settled(x, function, scale, gradient_of(function.callback), _interior(x, limits))


@overload(optimize.minimize, always=True)
def minimize(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize, args, kwargs)
    function = wrap_functions(given, ["fun", "jac", "hess", "hessp"], given.get("jac") is True)
    constraints = given.get("constraints")
    if constraints:
        given["constraints"] = _wrap_constraints(constraints)
    result, tracked = solve(optimize.minimize, **given)
    if not tracked:
        return result
    note_effect("scipy.optimize.minimize", given.get("callback"))
    if constraints:
        _refuse_constraints(function, given["constraints"])
    x, value = _optimum(result.x, function, size_of(given["x0"]), _limits(given.get("bounds")))
    result.x, result.fun = x, _with_value(result.fun, value[0] if function.several else value)
    mark_by_products(result, "minimize", x)
    return result


def _wrap_constraints(constraints: Any) -> list[Any]:
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    wrapped = [dict(each) if isinstance(each, dict) else each for each in listed]
    for each in wrapped:
        if isinstance(each, dict):
            each["args"] = tuple(each.get("args", ()))
            wrap_functions(each, ["fun", "jac"])
    return wrapped


def _refuse_constraints(function: UserFunction, constraints: list[Any]) -> None:
    functions = [function, *[each["fun"] for each in constraints if isinstance(each, dict)]]
    if any(capture.watched for each in functions for capture in each.callback.captures):
        unsupported(
            "scipy.optimize.minimize with constraints",
            "Eliminate the constraints, or solve the conditions of optimality with a root finder.",
        )


@overload(optimize.minimize_scalar, always=True)
def minimize_scalar(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize_scalar, args, kwargs)
    function = wrap_functions(given, ["fun"])
    result, tracked = solve(optimize.minimize_scalar, **given)
    if tracked:
        scale = size_of(given.get("bracket"), given.get("bounds"), 1e-3)
        result.x, value = _optimum(result.x, function, scale, _ends(given.get("bounds")))
        result.fun = _with_value(result.fun, value)
    return result


def _fmin(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The older minimisers, which return a place, or a tuple that starts with place and value."""
    given = arguments_of(solver, args, kwargs)
    function = wrap_functions(given, ["f" if "f" in given else "func", "fprime"])
    result, tracked = solve(solver, **given)
    if not tracked:
        return result
    name = f"scipy.optimize.{solver.__name__}"
    note_effect(name, given.get("callback"))
    if given.get("retall"):
        unsupported(f"{name} with retall", "Leave retall out.")
    x, *info = result if given.get("full_output") else (result,)
    scale = size_of(1e-3, *map(given.get, ("x0", "x1", "x2", "brack")))
    limits = _ends((given["x1"], given["x2"]) if solver is optimize.fminbound else None)
    x, value = _optimum(x, function, scale, limits)
    if not info:
        return x
    estimates = [by_product(f"an estimate of {name}", part, x) for part in info[1:]]
    return x, _with_value(info[0], value), *estimates


for _name in ("fminbound", "brent", "golden", "fmin", "fmin_powell", "fmin_cg", "fmin_bfgs"):
    _solver = getattr(optimize, _name)
    overload(_solver, always=True)(partial(_fmin, _solver))


@overload(optimize.fmin_l_bfgs_b, always=True)
def fmin_l_bfgs_b(*args: Any, **kwargs: Any) -> Any:
    name = "scipy.optimize.fmin_l_bfgs_b"
    given = arguments_of(optimize.fmin_l_bfgs_b, args, kwargs)
    with_slope = given.get("fprime") is None and not given.get("approx_grad")
    function = wrap_functions(given, ["func", "fprime"], with_slope)
    result, tracked = solve(optimize.fmin_l_bfgs_b, **given)
    if not tracked:
        return result
    note_effect(name, given.get("callback"))
    x, value = _optimum(result[0], function, size_of(given["x0"]), _limits(given.get("bounds")))
    mark_by_products(result[2], "fmin_l_bfgs_b", x)
    return x, _with_value(result[1], value[0] if with_slope else value), result[2]


def _cost(residuals: Array, loss: Any, scale: float) -> Array:
    if loss not in _LOSSES:
        unsupported("A least-squares fit with a loss function of your own", "Name one of SciPy's.")
    return 0.5 * scale**2 * np.sum(_LOSSES[loss]((residuals / scale) ** 2))


def _optimality(residuals: Function, given: dict[str, Any]) -> Function:
    loss, scale = given.get("loss", "linear"), setting(given.get("f_scale", 1.0))
    return gradient_of(Derived(residuals, lambda *x: [_cost(residuals.inline(*x)[0], loss, scale)]))


@overload(optimize.least_squares, always=True)
def least_squares(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.least_squares, args, kwargs)
    given["args"] = tuple(given.get("args", ()))
    function = wrap_functions(given, ["fun", "jac"])
    result, tracked = solve(optimize.least_squares, **given)
    if not tracked:
        return result
    note_effect("scipy.optimize.least_squares", given.get("callback"))
    residual = _optimality(function.callback, given)
    limits = _interior(result.x, _ends(given.get("bounds")))
    x, value = settled(result.x, function, size_of(given["x0"]), residual, limits)
    result.x, result.fun = x, _with_value(result.fun, value)
    cost = _cost(result.fun, given.get("loss", "linear"), given.get("f_scale", 1.0))
    result.cost = _with_value(result.cost, cost)
    mark_by_products(result, "least_squares", x)
    return result


@overload(optimize.leastsq, always=True)
def leastsq(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.leastsq, args, kwargs)
    function = wrap_functions(given, ["func", "Dfun"])
    result, tracked = solve(optimize.leastsq, **given)
    if not tracked:
        return result
    residual = gradient_of(half_squares(function.callback))
    x, value = settled(result[0], function, size_of(given["x0"]), residual)
    if not given.get("full_output"):
        return x, result[1]
    _, covariance, info, *status = result
    info["fvec"] = _with_value(info["fvec"], value)
    mark_by_products(info, "leastsq", x)
    return x, by_product("cov_x of scipy.optimize.leastsq", covariance, x), info, *status


@overload(optimize.curve_fit, always=True)
def curve_fit(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.curve_fit, args, kwargs)
    model, xdata, ydata = given["f"], given["xdata"], inexact(given["ydata"])
    if isinstance(xdata, list | tuple | np.ndarray):
        xdata = inexact(xdata)
    limits = _ends(given.get("bounds"))
    if given.get("p0") is None:
        count = len(inspect.signature(model).parameters) - 1
        ends = peek(limits) or (-np.inf, np.inf)
        given["p0"] = _feasible_start(*[np.broadcast_to(end, count).astype(float) for end in ends])
    for name in ("f", "jac"):
        if callable(given.get(name)):
            given[name] = UserFunction(_spread, (given[name], xdata))
    function, sigma = given["f"], given.get("sigma")
    result, tracked = solve(_curve_fit, **given)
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
    x = as_root(result[0], optimality, inputs, size_of(given["p0"]), _interior(result[0], limits))
    if given.get("full_output"):
        result[2]["fvec"] = _with_value(result[2]["fvec"], residuals(x, *inputs)[0])
        mark_by_products(result[2], "curve_fit", x)
    return x, by_product("pcov of scipy.optimize.curve_fit", result[1], x), *result[2:]


def _spread(parameters: Array, model: Callable[..., Any], xdata: Any) -> Any:
    return followed(model)(xdata, *parameters)


def _curve_fit(f: Callable[..., Any], jac: Any = None, **given: Any) -> Any:
    def gathered(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda _, *parameters: function(np.array(parameters))

    return optimize.curve_fit(gathered(f), jac=gathered(jac) if callable(jac) else jac, **given)


def _feasible_start(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Where `curve_fit` starts by itself: at one, between two bounds, or one away from a bound."""
    with np.errstate(invalid="ignore"):
        choices = (low + high) / 2, low + 1, high - 1
    return np.select([np.isfinite(choice) for choice in choices], choices, 1.0)
