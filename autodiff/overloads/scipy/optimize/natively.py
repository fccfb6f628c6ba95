"""The calls of SciPy's root finders that native routines can take over, while code is staged.

Each function returns a Native, or None if the call is one for SciPy.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.overloads.solving import root_finders
from autodiff.overloads.solving.runs import Native, UserFunction
from autodiff.overloads.solving.scalars import BRACKETING
from autodiff.overloads.tools import concretise_tree, operand
from autodiff.staging import native
from autodiff.staging.compiled import NO_FUNCTION, Captured, NativeFunction, Paths
from autodiff.tape import concretise_unguarded, kind_of
from autodiff.tape.context import is_tracing
from gradients.operation import Array
from gradients.rules.arithmetic import item

_EPS = float(np.finfo(float).eps)
_CONVERGED = "The solution converged."
_HYBRID_OPTIONS = {"xtol", "maxfev", "band", "eps", "factor"}
_METHODS = ("secant", "newton", "halley", "newton")


@cache
def _defaults(solver: Callable[..., Any]) -> dict[str, Any]:
    return {name: each.default for name, each in inspect.signature(solver).parameters.items()}


def _is_real(value: Any) -> bool:
    """Whether SciPy computes with it in double precision."""
    return operand(value).dtype.kind in "iu" or operand(value).dtype == np.float64


def _are_numbers(*values: Any) -> bool:
    return all(np.ndim(value) == 0 and _is_real(value) for value in values)


def _are_plain(functions: Sequence[UserFunction], shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether each path returns real numbers of such a shape, in memory of their own."""
    callbacks = [function.callback for function in functions]
    return not any(each.rewrites(0) or each.reuses_result for each in callbacks) and all(
        kind.shape in shapes and (kind.dtype == np.float64 or kind.dtype.kind in "iu")
        for callback in callbacks
        for _, program in callback.programs
        for kind in map(program.types.__getitem__, program.outputs)
    )


def _call(
    routine: native.Routine, functions: Sequence[UserFunction | None], x: Array, *rest: Any
) -> list[Array]:
    """Call a routine that takes each function with its captured words first. `x` is an example."""
    paths = {each: Paths(each.callback, [x]) for each in functions if each}

    def work() -> list[Array]:
        given: list[Any] = []
        for each in functions:
            captured = each and Captured(paths[each], each.callback.tensors())
            given += (NativeFunction(captured), captured.vector) if captured else (NO_FUNCTION, 0.0)
        return native.call(routine, *given, *rest)

    return next(iter(paths.values())).settle(work)


def _reported(root: Array, counts: Array, method: str, full_output: bool) -> Any:
    if not full_output:
        return root
    return root, optimize.RootResults(root, item(counts[0]), item(counts[1]), 0, method)


def scalar_root(solver: Callable[..., Any], given: dict[str, Any]) -> Native | None:
    if not is_tracing():
        return None
    given = _defaults(solver) | given
    if solver is not optimize.newton:
        return _bracketed(solver.__name__, given)
    has = [isinstance(given[name], UserFunction) for name in ("fprime", "fprime2")]
    if any(given[name] is not None for name, found in zip(("fprime", "fprime2"), has) if not found):
        return None
    return _newton(has[0] + all(has), given)


def root_scalar(given: dict[str, Any]) -> Native | None:
    """The native `root_scalar`, which picks SciPy's method and reports as with `full_output`."""
    if not is_tracing() or given.get("options"):
        return None
    given = {name: value for name, value in given.items() if value is not None}
    orders = [bool(given.get(name)) for name in ("fprime", "fprime2")]
    by_start = (
        "halley" if all(orders) else "secant" if "x1" in given and not orders[0] else "newton"
    )
    name = str(given.get("method", "brentq" if "bracket" in given else by_start)).lower()
    found, given["full_output"] = None, True
    if name in BRACKETING and kind_of(given.get("bracket")) in (list, tuple, np.ndarray):
        if len(given["bracket"]) == 2 and not given["f"].several:
            ends = dict(zip("ab", given["bracket"]))
            found = _bracketed(name, _defaults(getattr(optimize, name)) | given | ends)
    elif name in _METHODS and np.ndim(given.get("x0", ())) == 0:
        method = _METHODS.index(name)
        if name == "newton" and not orders[0]:
            method = root_finders.DIFFERENCES
        is_joint = [given.get(key) is True for key in ("fprime", "fprime2")]
        if is_joint in ([False, False], [True, name == "halley"]) and (
            name != "halley" or all(orders)
        ):
            options = _defaults(optimize.newton) | given | {"func": given["f"]}
            options["tol"] = given.get("xtol", options["tol"])
            found = _newton(method, options) if method or not given["f"].several else None
    if found is None:
        return None

    def solve() -> tuple[Any, Sequence[Array]]:
        (_, report), last = found.solve()
        return report, last

    return found._replace(solve=solve)


def _bracketed(name: str, given: dict[str, Any]) -> Native | None:
    function, a, b = given["f"], given["a"], given["b"]
    xtol, rtol, most = concretise_tree([given["xtol"], given["rtol"], given["maxiter"]])
    if name not in BRACKETING or not _are_numbers(a, b, xtol, rtol) or type(most) is not int:
        return None
    if not (xtol > 0 and rtol >= 4 * _EPS and 0 < most < 2**31):
        return None

    def solve() -> tuple[Any, Sequence[Array]]:
        own = BRACKETING[name], a, b, xtol, rtol, most, *[native.Result((2,))] * 2
        out, counts = _call(root_finders.bracketed, [function], 0.0, *own)
        return _reported(item(out[0]), counts, name, given["full_output"]), [item(out[1])]

    return Native([float(concretise_unguarded(a))], solve, partial(_are_plain, [function], [()]))


def _newton(method: int, given: dict[str, Any]) -> Native | None:
    function, x0, x1 = given["func"], operand(given["x0"]), given["x1"]
    tol, rtol, most = concretise_tree([given["tol"], given["rtol"], given["maxiter"]])
    if not (_is_real(x0) and _are_numbers(tol, rtol, 0 if x1 is None else x1)):
        return None
    if not (tol > 0 and type(most) is int and most > 0):
        return None
    count = 0 if function.several or method == root_finders.DIFFERENCES else method
    used = [function, *[given[name] for name in ("fprime", "fprime2")[:count]]]
    functions, plain = [*used, None, None][:3], concretise_unguarded(x0)

    def solve() -> tuple[Any, Sequence[Array]]:
        own = method, function.several, x0, np.nan if x1 is None else x1, tol, rtol, most
        results = [native.Result((2,))] * 2
        out, counts = _call(root_finders.newton, functions, np.float64(0), *own, *results)
        return _reported(out[0], counts, _METHODS[method], given["full_output"]), [out[1]]

    def solve_each() -> tuple[Any, Sequence[Array]]:
        own = method, x0, x0.size, tol, most, *[native.Result(x0.shape)] * 2
        root, last = _call(root_finders.newton_on_each, functions, np.zeros(x0.shape), *own)
        return root, [last]

    def applies() -> bool:
        needed = 1 + method if function.several else 1
        programs = function.callback.programs
        return _are_plain(used, [x0.shape]) and all(len(p.outputs) >= needed for _, p in programs)

    if not x0.ndim:
        return Native([np.float64(plain)], solve, applies)
    return (
        Native([plain], solve_each, applies) if x0.size > 1 and not given["full_output"] else None
    )


def fsolve(given: dict[str, Any]) -> Native | None:
    given = _defaults(optimize.fsolve) | given
    if given["fprime"] is not None:
        return None
    if not given["full_output"]:
        return _hybrid(given, None)
    return _hybrid(given, lambda x, info: (x, info, 1, _CONVERGED))


def root(given: dict[str, Any]) -> Native | None:
    """The native `root`, which with its default method is `fsolve` under other names."""
    options = dict(given.get("options") or {})
    if str(given.get("method", "hybr")).lower() != "hybr" or not options.keys() <= _HYBRID_OPTIONS:
        return None
    if given.get("jac") is not None or given.get("callback") is not None:
        return None
    if given.get("tol") is not None:
        options.setdefault("xtol", given["tol"])
    options.update(func=given["fun"], x0=given["x0"], epsfcn=options.get("eps"))

    def report(x: Array, info: dict[str, Any]) -> Any:
        status = {"success": True, "status": 1, "method": "hybr", "message": _CONVERGED}
        return optimize.OptimizeResult(x=x, fun=info.pop("fvec"), **status, **info)

    return _hybrid(_defaults(optimize.fsolve) | options, report)


def _hybrid(given: dict[str, Any], report: Callable[..., Any] | None) -> Native | None:
    """`report` makes the result from the root and MINPACK's estimates, if those are asked for."""
    if not is_tracing() or given["diag"] is not None:
        return None
    function, x0 = given["func"], np.ravel(operand(given["x0"]))
    if not (_is_real(x0) and (n := x0.size)):
        return None
    xtol, most, band, step, factor = concretise_tree(
        [given[name] for name in ("xtol", "maxfev", "band", "epsfcn", "factor")]
    )

    def solve() -> tuple[Any, Sequence[Array]]:
        m = n if report else 1
        estimates = {"fvec": (m,), "fjac": (m, m), "r": (m * (m + 1) // 2,), "qtf": (m,)}
        x, last, calls, *found = _call(
            *(root_finders.fsolve, [function], np.zeros(n), x0, n, xtol, most or 200 * (n + 1)),
            np.array((-10, -10) if band is None else band[:2]),
            *(_EPS if step is None else step, factor, report is not None),
            *map(native.Result, [(n,), (n,), (1,), *estimates.values()]),
        )
        if report is None:
            return x, [last]
        count = item(calls[0] + 1)  # SciPy makes one more call, to check the shape
        return report(x, {"nfev": count, **dict(zip(estimates, found))}), [last]

    shapes = [(n,), *[()] * (n == 1)]
    return Native([concretise_unguarded(x0)], solve, partial(_are_plain, [function], shapes))
