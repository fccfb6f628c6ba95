"""Adaptive quadrature. `dblquad`, `tplquad` and the rules on samples are followed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy import LowLevelCallable, integrate

from autodiff.overloads.solving.calls import solve
from autodiff.overloads.solving.drivers import DECLINED
from autodiff.overloads.solving.quadrature import quadpack
from autodiff.overloads.solving.quadrature.derivatives import Integrand, as_integral
from autodiff.overloads.solving.runs import Native, UserFunction
from autodiff.overloads.solving.switches import expose_switches
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, followed, inexact, operand, setting
from autodiff.staging import native
from autodiff.staging.compiled import Captured, NativeFunction, Paths
from autodiff.staging.function import Derived
from autodiff.staging.subset import Abort
from autodiff.tape import concretise_unguarded, detached, is_tracked, is_watched
from autodiff.tape.arguments import Holds, scan
from autodiff.tape.context import is_tracing
from gradients.operation import Array
from gradients.rules.arithmetic import item


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


@overload("scipy.integrate.quad", reason="solver", always=True)
def quad(
    func: Any,
    a: Array,
    b: Array,
    args: Any = (),
    full_output: int = 0,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Any = None,
    weight: str | None = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> Any:
    if isinstance(func, LowLevelCallable):
        if scan((a, b, args, wvar)) is Holds.WATCHED:
            unsupported("scipy.integrate.quad of a LowLevelCallable")
        return NotImplemented
    if weight is not None and (is_watched(a) or is_watched(b)):
        unsupported(
            "scipy.integrate.quad with a weight, by its limits,",
            "Multiply the weight into the integrand.",
        )
    function = UserFunction(func, _as_tuple(args), watched=(), sample=_ends(a, b))
    accuracy = concretise_tree((epsabs, epsrel, limit))
    weighting = {"weight": weight, "wvar": setting(wvar), "maxp1": maxp1, "limlst": limlst}
    breaks = None if points is None or weight is not None else _sorted(points)
    is_usual = is_tracing() and not (full_output or complex_func or weight is not None)
    result, tracked = solve(
        integrate.quad, function, a, b, (), full_output, *accuracy, points,
        wopts=wopts, complex_func=complex_func, **weighting,
        native=_native(function, a, b, breaks, accuracy) if is_usual else None,
    )  # fmt: skip
    if not tracked:
        return result
    if complex_func and _sorts_complex_limits() and b < a:
        a, b = b, a
    callback = function.callback
    integrand = Integrand(callback, *accuracy)
    if weight is not None:
        integrand = replace(integrand, weighting=weighting)
    if weight in ("cos", "sin") and -np.inf in (a, b):  # SciPy mirrors only a Python function
        mirrored = Derived(callback, lambda x, *rest: callback.inline(-x, *rest))
        integrand = replace(
            integrand, function=mirrored, weighting=weighting | {"wvar": -weighting["wvar"]}
        )
        a, b = -b, -a
    return _attached(result[0], integrand, a, b, breaks), *result[1:]


def _sorted(points: Any) -> Array:
    return np.sort(detached(np.ravel(as_array(points, float))))


def _native(function: UserFunction, a: Array, b: Array, points: Array, accuracy: Any) -> Any:
    """QUADPACK starts in the middle of its first interval, or one away from a finite limit."""
    callback = function.callback
    if any(np.ndim(x) or operand(x).dtype.kind not in "fiu" for x in (a, b)):
        return None
    low, high = sorted(float(concretise_unguarded(x)) for x in (a, b))
    if (low == high and not (is_tracked(a) or is_tracked(b))) or type(accuracy[2]) is not int:
        return None
    inside = [x for x in concretise_unguarded([] if points is None else points) if low < x < high]
    choices = (low + float([*inside, high][0])) / 2, low + 1, high - 1, 1.0

    def natively() -> tuple[Any, Sequence[Array]]:
        def work() -> list[Array]:
            captured, breaks = Captured(paths, callback.tensors()), (0.0, -1)
            if points is not None:
                breaks = points, len(points)
            given = NativeFunction(captured), captured.vector, a, b, *breaks, *accuracy
            return native.call(quadpack.quad, *given, native.Result((3,)))

        if callback.effects and a == b:  # there is no last call to make
            raise Abort(DECLINED)
        paths = Paths(callback, [0.0])
        value, error, last = map(item, paths.settle(work)[0])
        return (value, error), [last]

    def applies() -> bool:
        kinds = [program.types[program.outputs[0]] for _, program in callback.programs]
        return all(not kind.shape and kind.dtype.kind != "c" for kind in kinds)

    return Native([next(filter(np.isfinite, choices))], natively, applies)


def _ends(a: Array, b: Array) -> Sequence[Array]:
    """Between equal limits SciPy never calls the integrand, but the derivative by them will."""
    return [inexact(a)] if is_watched(a) or is_watched(b) else []


@cache
def _sorts_complex_limits() -> bool:
    """Whether this SciPy integrates a complex function upward, whichever limit comes first."""
    return integrate.quad(lambda x: 1 + 0j, 1, 0, complex_func=True)[0].real > 0


def _attached(value: Array, integrand: Integrand, a: Array, b: Array, points: Array) -> Array:
    callback, limits = integrand.function.source, (inexact(a), inexact(b))
    expose_switches(callback, limits, varying=True)
    points = np.zeros(0) if points is None else points
    return as_integral(value, integrand, limits, points, callback.tensors())


@overload("scipy.integrate.quad_vec", reason="solver", always=True)
def quad_vec(f: Any, a: Array, b: Array, *rest: Any, args: Any = (), **options: Any) -> Any:
    names = "epsabs epsrel norm cache_size limit workers points quadrature full_output".split()  # noqa: SIM905
    options.update(zip(names, rest), workers=1)
    options["points"] = concretise_tree(options.get("points"))
    extra = _as_tuple(args) if isinstance(args, np.ndarray) or concretise_tree(args) else ()
    function = UserFunction(f, extra, watched=(), sample=_ends(a, b))
    result, tracked = solve(integrate.quad_vec, function, a, b, **options)
    if not tracked:
        return result
    points = None if options["points"] is None else _sorted(options["points"])
    integrand = Integrand(function.callback, 0.0, setting(options.get("epsrel", 1e-8)), 1000)
    return _attached(result[0], integrand, a, b, points), *result[1:]


@overload("scipy.integrate.nquad", reason="solver", always=True)
def nquad(
    func: Any, ranges: Sequence[Any], args: Any = None, opts: Any = None, full_output: bool = False
) -> Any:
    """The error that it returns is that of the outermost integral."""
    if isinstance(func, LowLevelCallable):
        return NotImplemented
    if full_output:
        unsupported("scipy.integrate.nquad with full_output", "Leave full_output out.")
    opts = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts

    def over(depth: int, *outer: Any) -> Any:
        low, high = _evaluated(ranges[depth], outer)
        inner = func if depth == 0 else lambda *values: over(depth - 1, *values)[0]
        options = dict(_evaluated(opts[depth], outer))
        if "points" in options:
            options["points"] = [x for x in options["points"] if low <= x <= high]
        return quad(inner, low, high, outer, **options)

    return over(len(ranges) - 1, *(() if args is None else args))


def _evaluated(value: Any, args: Sequence[Any]) -> Any:
    return followed(value)(*args) if callable(value) else value
