"""Minimisers and least-squares fits, differentiated as the optima that they find."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.overloads.scipy.optimize.constraints import (
    Term,
    bounds_of,
    bounds_of_pairs,
    optimum,
    term_of,
    wrap_constraints,
)
from autodiff.overloads.scipy.optimize.objects import MatrixFunction, solve_packed, unpacked
from autodiff.overloads.scipy.optimize.roots import (
    arguments_of,
    checked_for_special_case,
    half_squares,
    has_budget,
    mark_by_products,
    result_at,
    settled,
    size_of,
    with_value,
    wrap_functions,
)
from autodiff.overloads.solving.calls import by_product, from_callers_line, solve
from autodiff.overloads.solving.roots import gradient_of
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.table import overload, overload_each, unsupported
from autodiff.overloads.tools import followed, inexact, setting
from autodiff.staging.function import Derived, Function
from autodiff.tape import concretise_unguarded, snapshot
from autodiff.tape.context import is_tracing
from gradients.operation import Array

_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}
# SciPy warns, and goes on without the bounds or the constraints.
_UNBOUNDED = ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov")
_UNCONSTRAINED = (*_UNBOUNDED, "nelder-mead", "powell", "l-bfgs-b", "tnc")


def _optimum(
    x: Array,
    function: UserFunction,
    scale: Array,
    doubtful: bool,
    bounds: Sequence[Array],
    constraints: Sequence[Term] = (),
    objective: Function | None = None,
) -> Array:
    """The optimum of the callback, or of an `objective` made from it, with its derivative."""
    term = Term(objective or function.callback, function.callback.tensors())
    if function.iterates.calls and not constraints and _is_inside(x, bounds, scale):
        function.iterates.root = snapshot(concretise_unguarded(x)), gradient_of(term.function)
    return checked_for_special_case(
        optimum(x, term, bounds, constraints, scale, doubtful), function
    )


def _is_inside(x: Array, bounds: Sequence[Array], scale: Array) -> bool:
    margin = 1e-3 * (np.max(np.abs(x)) + scale)
    return not bounds or bool(np.all((bounds[0] + margin < x) & (x < bounds[1] - margin)))


@overload("scipy.optimize.minimize", reason="solver", always=True)
def minimize(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize, args, kwargs)
    function = wrap_functions(given, ["fun", "jac", "hess", "hessp"], given.get("jac") is True)
    given["constraints"] = wrap_constraints(given.get("constraints"))
    solver = from_callers_line(optimize.minimize)
    solver = partial(_minimize_padded, solver) if is_tracing() else solver
    result, tracked = solve_packed(solver, given)
    if tracked:
        method = str(given.get("method")).lower()
        bounds = () if method in _UNBOUNDED else bounds_of_pairs(given.get("bounds"))
        constraints = [] if method in _UNCONSTRAINED else list(map(term_of, given["constraints"]))
        scale = size_of(given["x0"])
        result.x = _optimum(result.x, function, scale, not result.success, bounds, constraints)
        result.fun = result_at(result.x, function, result.fun)
        mark_by_products(result, "minimize", result.x)
    return unpacked(result)


def _minimize_padded(solver: Callable[..., Any], /, **given: Any) -> Any:
    """With zeros after L-BFGS-B's corrections, so that their shape does not vary with the run."""
    result = solver(**given)
    if isinstance(estimate := result.get("hess_inv"), optimize.LbfgsInvHessProduct):
        missing = (given.get("options") or {}).get("maxcor", 10) - estimate.n_corrs
        for name in ("sk", "yk", "rho"):
            rows = getattr(estimate, name)
            setattr(estimate, name, np.concatenate([rows, np.zeros((missing, *rows.shape[1:]))]))
    return result


@overload("scipy.optimize.minimize_scalar", reason="solver", always=True)
def minimize_scalar(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize_scalar, args, kwargs)
    function = wrap_functions(given, ["fun"])
    result, tracked = solve(optimize.minimize_scalar, **given)
    if tracked:
        scale = size_of(given.get("bracket"), given.get("bounds"), 1e-3)
        bounds = bounds_of(given.get("bounds"))
        result.x = _optimum(result.x, function, scale, not result.success, bounds)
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
    scale = size_of(1e-3, *map(given.get, ("x0", "x1", "x2", "brack")))
    bounds = bounds_of((given["x1"], given["x2"]) if solver is optimize.fminbound else None)
    x = _optimum(x, function, scale, False, bounds)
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
    bounds = bounds_of_pairs(given.get("bounds"))
    x = _optimum(result[0], function, size_of(given["x0"]), doubtful, bounds)
    mark_by_products(result[2], "fmin_l_bfgs_b", x)
    return x, result_at(x, function, result[1]), result[2]


def _cost(residuals: Array, loss: Any, scale: float) -> Array:
    if loss not in _LOSSES:
        unsupported("A least-squares fit with a loss function of your own", "Name one of SciPy's.")
    return 0.5 * scale**2 * np.sum(_LOSSES[loss]((residuals / scale) ** 2))


def _objective(residuals: Function, given: dict[str, Any]) -> Function:
    loss, scale = given.get("loss", "linear"), setting(given.get("f_scale", 1.0))
    return Derived(residuals, lambda *x: [_cost(residuals.inline(*x)[0], loss, scale)])


@overload("scipy.optimize.least_squares", reason="solver", always=True)
def least_squares(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.least_squares, args, kwargs)
    function = wrap_functions(given, ["fun", "jac"], spreads=True)
    result, tracked = solve_packed(optimize.least_squares, given)
    if not tracked:
        return unpacked(result)
    objective, bounds = _objective(function.callback, given), bounds_of(given.get("bounds"))
    x = _optimum(
        result.x, function, size_of(given["x0"]), not result.success, bounds, (), objective
    )
    result.x, result.fun = x, result_at(x, function, result.fun)
    cost = _cost(result.fun, given.get("loss", "linear"), given.get("f_scale", 1.0))
    result.cost = with_value(result.cost, cost)
    mark_by_products(result, "least_squares", x)
    return unpacked(result)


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
    bounds = bounds_of(given.get("bounds"))
    given["f"] = UserFunction(_spread, (model, xdata))
    if callable(given.get("jac")):
        given["jac"] = MatrixFunction(_spread, (given["jac"], xdata), None, count=1)
    function, sigma = given["f"], given.get("sigma")
    fit = from_callers_line(optimize.curve_fit)
    result, tracked = solve_packed(partial(_curve_fit, fit, model), given)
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
    objective = Term(_objective(Derived(function.callback, residuals), given), inputs)
    x = optimum(result[0], objective, bounds, (), size_of(given.get("p0"), 1.0))
    if given.get("full_output"):
        result[2]["fvec"] = with_value(result[2]["fvec"], residuals(x, *inputs)[0])
        mark_by_products(result[2], "curve_fit", x)
    return x, by_product("pcov of scipy.optimize.curve_fit", result[1], x), *result[2:]


def _spread(parameters: Array, model: Callable[..., Any], xdata: Any) -> Any:
    return followed(model)(xdata, *parameters)


def _curve_fit(fit: Any, model: Any, f: Callable[..., Any], jac: Any = None, **given: Any) -> Any:
    def gathered(function: Callable[..., Any]) -> Callable[..., Any]:
        # Without `p0`, SciPy counts the parameters in the model's signature.
        return wraps(model, (), ())(lambda _, *parameters: function(np.array(parameters)))

    return fit(gathered(f), jac=gathered(jac) if callable(jac) else jac, **given)
