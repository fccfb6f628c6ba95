"""Root finders. Brackets and starting points have no gradient: a root does not move with them."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.overloads.scipy.linalg.arguments import with_slope_of
from autodiff.overloads.scipy.optimize import natively
from autodiff.overloads.scipy.optimize.objects import MatrixFunction
from autodiff.overloads.solving.calls import by_product, solve
from autodiff.overloads.solving.iterates import without_gradient
from autodiff.overloads.solving.roots import as_root, gradient_of
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.solving.switches import expose_switches
from autodiff.overloads.table import overload, overload_each
from autodiff.overloads.tools import operand
from autodiff.staging.function import Derived, Function
from autodiff.tape import concretise_unguarded, snapshot, walker
from gradients.operation import Array


def arguments_of(solver: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments that the caller gave, by name."""
    signature = inspect.signature(solver)
    given = dict(signature.bind(*args, **kwargs).arguments)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(given.pop(name, {}))
    return given


def wrap_functions(
    given: dict[str, Any], names: Sequence[str], several: bool = False, spreads: bool = False
) -> Any:
    """Replace the callbacks among `given` by UserFunctions, and return the first.

    A solver that `spreads` takes any sequence as `args`. To the others, only a tuple is several.
    """
    args, kwargs = given.pop("args", ()), given.pop("kwargs", None)
    if not isinstance(args, tuple):
        args = (args,) if not spreads else () if args is None else tuple(args)
    for name in names[1:]:
        if callable(given.get(name)) and name in ("jac", "hess"):
            given[name] = MatrixFunction(given[name], args, kwargs, count=1)
        elif callable(given.get(name)):
            count = 2 if name == "hessp" else 1
            given[name] = UserFunction(given[name], args, kwargs, count=count, watched=None)
    if callable(given.get("callback")):
        given["callback"] = UserFunction(given["callback"], count=None)
    given[names[0]] = UserFunction(given[names[0]], args, kwargs, several=several)
    return given[names[0]]


def size_of(*starts: Any) -> Array:
    """The magnitude of the places where a search began."""
    sizes = [np.max(np.abs(operand(start))) for start in starts if start is not None]
    return np.max(operand([0.0, *sizes]))


def has_budget(given: dict[str, Any]) -> bool:
    """Whether the caller has limited the work of a solver that may then stop without an error."""
    return any(given.get(name) for name in ("maxiter", "maxfev", "maxfun", "max_nfev", "iter"))


def settled(
    value: Array,
    function: UserFunction,
    scale: Array,
    residual: Function | None = None,
    doubtful: bool = False,
) -> Array:
    """The root with its derivative. What the callback stored there gets one too."""
    callback = function.callback
    if residual is None and function.several:
        residual = Derived(callback, lambda *inputs: callback.inline(*inputs)[:1])
    residual = residual or callback
    function.iterates.root = snapshot(concretise_unguarded(value)), residual
    root = as_root(value, residual, callback.tensors(), scale, doubtful)
    return checked_for_special_case(root, function)


def checked_for_special_case(root: Array, function: UserFunction) -> Array:
    """`root`, with its gradient refused if the callback tests for that very point."""
    callback = function.callback
    expose_switches(callback, [root])
    if callback.effects or not callback.special_cases(snapshot(concretise_unguarded(root))):
        return root  # a cache's test is dealt with when the callback is traced
    return without_gradient(
        root,
        "The solver's callback has a special case for the very point that was found, so its slope "
        "there is unknown.",
        "Write that case without a test for equality, as np.sinc or a Taylor series does.",
    )


def result_at(x: Array, function: UserFunction, value: Array) -> Array:
    """SciPy's `value` of the callback at `x`, with its derivative."""
    callback = function.callback
    return with_value(value, callback.retrying(lambda: callback.inline(x, *callback.tensors())[0]))


def with_value(value: Array, formula: Array) -> Array:
    """SciPy's `value`, with the derivative of `formula`, which is the same number."""
    return with_slope_of(value, np.reshape(operand(formula), np.shape(value))[()])


def half_squares(callback: Function) -> Function:
    return Derived(callback, lambda *x: [0.5 * np.sum(callback.inline(*x)[0] ** 2)])


def _scalar_root(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(solver, args, kwargs)
    names = ["f" if "f" in given else "func", "fprime", "fprime2"]
    function = wrap_functions(given, names, spreads=solver is optimize.newton)
    result, tracked = solve(solver, native=natively.scalar_root(solver, given), **given)
    if not tracked:
        return result
    value, *info = result if given.get("full_output") else (result,)
    scale = size_of(*map(given.get, ("a", "b", "x0")))
    raises = given.get("disp", True) and not np.ndim(value)
    root = settled(value, function, scale, doubtful=has_budget(given) and not raises)
    if not info:
        return root
    if hasattr(result, "_replace"):
        return result._replace(root=root)
    info[0].root = root
    return root, *info


_SCALAR = "brentq brenth bisect ridder toms748 newton"
overload_each("scipy.optimize", _SCALAR, _scalar_root, reason="solver", always=True)


@overload("scipy.optimize.root_scalar", reason="solver", always=True)
def root_scalar(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.root_scalar, args, kwargs)
    several = any(given.get(name) is True for name in ("fprime", "fprime2"))
    function = wrap_functions(given, ["f", "fprime", "fprime2"], several)
    result, tracked = solve(optimize.root_scalar, native=natively.root_scalar(given), **given)
    if tracked:
        scale = size_of(given.get("bracket"), given.get("x0"))
        result.root = settled(result.root, function, scale, doubtful=not result.converged)
    return result


@overload("scipy.optimize.fixed_point", reason="solver", always=True)
def fixed_point(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.fixed_point, args, kwargs)
    function = wrap_functions(given, ["func"], spreads=True)
    result, tracked = solve(optimize.fixed_point, **given)
    if not tracked:
        return result
    callback = function.callback
    residual = Derived(callback, lambda x, *rest: [callback.inline(x, *rest)[0] - x])
    return settled(result, function, size_of(given["x0"]), residual)


@overload("scipy.optimize.fsolve", reason="solver", always=True)
def fsolve(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.fsolve, args, kwargs)
    function = wrap_functions(given, ["func", "fprime"])
    result, tracked = solve(optimize.fsolve, native=natively.fsolve(given), **given)
    if not tracked:
        return result
    value, *info = result if given.get("full_output") else (result,)
    root = settled(value, function, size_of(given["x0"]), doubtful=has_budget(given))
    if not info:
        return root
    mark_by_products(info[0], "fsolve", root)
    return root, *info


@overload("scipy.optimize.root", reason="solver", always=True)
def root(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.root, args, kwargs)
    function = wrap_functions(given, ["fun", "jac"], several=given.get("jac") is True)
    result, tracked = solve(optimize.root, native=natively.root(given), **given)
    if tracked:
        fitted = np.size(result.fun) > np.size(result.x)  # method="lm" takes more equations
        residual = gradient_of(half_squares(function.callback)) if fitted else None
        scale = size_of(given["x0"])
        result.x = settled(result.x, function, scale, residual, doubtful=not result.success)
        if fitted:
            result.fun = result_at(result.x, function, result.fun)
        mark_by_products(result, "root", result.x)
    return result


def _nonlinear_root(solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(solver, args, kwargs)
    function = wrap_functions(given, ["F"])
    result, tracked = solve(solver, **given)
    if not tracked:
        return result
    return settled(result, function, size_of(given["xin"]), doubtful="iter" in given)


_NONLINEAR = "newton_krylov broyden1 broyden2 anderson"
overload_each("scipy.optimize", _NONLINEAR, _nonlinear_root, reason="solver", always=True)

_ESTIMATES = """fjac r qtf cov_x jac hess hess_inv direc final_simplex grad lagrangian_grad v constr
    multipliers""".split()  # noqa: SIM905


def mark_by_products(info: dict[str, Any], solver: str, solution: Array) -> None:
    """Refuse the gradient of each estimate among the fields of a result."""
    for name in info.keys() & _ESTIMATES:
        mark = partial(by_product, f"{name} of scipy.optimize.{solver}", solution=solution)
        info[name] = walker.mapped(info[name], mark, skip=())
