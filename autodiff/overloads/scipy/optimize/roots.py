"""Root finders. Brackets and starting points have no gradient: a root does not move with them."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.overloads.solving.callbacks import Derived, Function
from autodiff.overloads.solving.calls import UserFunction, by_product, note_effect, solve
from autodiff.overloads.solving.roots import as_root, gradient_of
from autodiff.overloads.table import overload
from autodiff.overloads.tools import operand
from autodiff.tape.linking import detached
from gradients.operation import Array


def arguments_of(solver: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments that the caller gave, by name."""
    signature = inspect.signature(solver)
    given = dict(signature.bind(*args, **kwargs).arguments)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(given.pop(name, {}))
    return given


def wrap_functions(given: dict[str, Any], names: Sequence[str], several: bool = False) -> Any:
    """Replace the callbacks among `given` by UserFunctions, and return the first."""
    args, kwargs = given.pop("args", ()), given.pop("kwargs", None)
    args = args if isinstance(args, tuple) else (args,)
    for name in names:
        if callable(given.get(name)):
            count, first = 2 if name == "hessp" else 1, name == names[0]
            given[name] = UserFunction(
                given[name], args, kwargs, count=count, several=several and first
            )
    return given[names[0]]


def size_of(*starts: Any) -> Array:
    """The magnitude of the places where a search began."""
    sizes = [np.max(np.abs(operand(start))) for start in starts if start is not None]
    return detached(np.max(operand([0.0, *sizes])))


def settled(
    value: Array,
    function: UserFunction,
    scale: Array,
    residual: Function | None = None,
    limits: Sequence[Array] = (),
) -> tuple[Array, Any]:
    """The root with its derivative, and the callback's result there.

    That last call also leaves whatever the callback stores as it is at the solution.
    """
    callback = function.callback
    if residual is None:
        residual = Derived(callback, lambda *inputs: callback.inline(*inputs)[:1])
    root = as_root(value, residual, callback.tensors(), scale, limits)
    return root, function(np.copy(root) if np.ndim(root) else root)


def half_squares(callback: Function) -> Function:
    return Derived(callback, lambda *x: [0.5 * np.sum(callback.inline(*x)[0] ** 2)])


def _scalar_root(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(solver, args, kwargs)
    function = wrap_functions(given, ["f" if "f" in given else "func", "fprime", "fprime2"])
    result, tracked = solve(solver, **given)
    if not tracked:
        return result
    value, *info = result if given.get("full_output") else (result,)
    scale = size_of(*map(given.get, ("a", "b", "x0")))
    root, _ = settled(value, function, scale)
    if not info:
        return root
    if hasattr(result, "_replace"):
        return result._replace(root=root)
    info[0].root = root
    return root, *info


for _solver in (
    optimize.brentq,
    optimize.brenth,
    optimize.bisect,
    optimize.ridder,
    optimize.toms748,
    optimize.newton,
):
    overload(_solver, always=True)(partial(_scalar_root, _solver))


@overload(optimize.root_scalar, always=True)
def root_scalar(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.root_scalar, args, kwargs)
    several = any(given.get(name) is True for name in ("fprime", "fprime2"))
    function = wrap_functions(given, ["f", "fprime", "fprime2"], several)
    result, tracked = solve(optimize.root_scalar, **given)
    if tracked:
        scale = size_of(given.get("bracket"), given.get("x0"))
        result.root, _ = settled(result.root, function, scale)
    return result


@overload(optimize.fixed_point, always=True)
def fixed_point(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.fixed_point, args, kwargs)
    function = wrap_functions(given, ["func"])
    result, tracked = solve(optimize.fixed_point, **given)
    if not tracked:
        return result
    callback = function.callback
    residual = Derived(callback, lambda x, *rest: [callback.inline(x, *rest)[0] - x])
    return settled(result, function, size_of(given["x0"]), residual)[0]


@overload(optimize.fsolve, always=True)
def fsolve(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.fsolve, args, kwargs)
    function = wrap_functions(given, ["func", "fprime"])
    result, tracked = solve(optimize.fsolve, **given)
    if not tracked:
        return result
    value, *info = result if given.get("full_output") else (result,)
    root, _ = settled(value, function, size_of(given["x0"]))
    if not info:
        return root
    mark_by_products(info[0], "fsolve", root)
    return root, *info


@overload(optimize.root, always=True)
def root(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.root, args, kwargs)
    function = wrap_functions(given, ["fun", "jac"], several=given.get("jac") is True)
    result, tracked = solve(optimize.root, **given)
    if tracked:
        note_effect("scipy.optimize.root", given.get("callback"))
        fitted = np.size(result.fun) > np.size(result.x)  # method="lm" takes more equations
        residual = gradient_of(half_squares(function.callback)) if fitted else None
        result.x, value = settled(result.x, function, size_of(given["x0"]), residual)
        if fitted:
            result.fun = np.ravel(operand(value[0] if function.several else value))
        mark_by_products(result, "root", result.x)
    return result


def _nonlinear_root(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(solver, args, kwargs)
    function = wrap_functions(given, ["F"])
    result, tracked = solve(solver, **given)
    if not tracked:
        return result
    note_effect(f"scipy.optimize.{solver.__name__}", given.get("callback"))
    return settled(result, function, size_of(given["xin"]))[0]


for _solver in (optimize.newton_krylov, optimize.broyden1, optimize.broyden2, optimize.anderson):
    overload(_solver, always=True)(partial(_nonlinear_root, _solver))

_ESTIMATES = ("fjac", "r", "qtf", "cov_x", "jac", "hess", "hess_inv", "direc", "final_simplex")


def mark_by_products(info: dict[str, Any], solver: str, solution: Array) -> None:
    for name in _ESTIMATES:
        if name in info:
            label, value = f"{name} of scipy.optimize.{solver}", info[name]
            if type(value) is tuple:
                info[name] = tuple(by_product(label, part, solution) for part in value)
            else:
                info[name] = by_product(label, value, solution)
