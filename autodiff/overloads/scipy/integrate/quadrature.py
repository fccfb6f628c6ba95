"""Adaptive quadrature. `dblquad`, `tplquad` and the rules on samples are followed."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import LowLevelCallable, integrate

from autodiff.overloads.solving.calls import solve
from autodiff.overloads.solving.quadrature import as_integral
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import concretise_tree, followed, inexact, setting
from autodiff.tape import is_watched
from autodiff.tape.arguments import Holds, scan
from gradients.operation import Array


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
    weighting = {"weight": weight, "wvar": setting(wvar), "maxp1": maxp1, "limlst": limlst}
    if weight is not None and (is_watched(a) or is_watched(b)):
        unsupported(
            "scipy.integrate.quad with a weight, by its limits,",
            "Multiply the weight into the integrand.",
        )
    integrand = UserFunction(func, _as_tuple(args), watched=(), sample=_ends(a, b))
    options = {"limit": limit, "points": concretise_tree(points), **weighting}
    result, tracked = solve(
        integrate.quad, integrand, a, b, (), full_output, epsabs, epsrel,
        wopts=wopts, complex_func=complex_func, **options,
    )  # fmt: skip
    if not tracked:
        return result
    options.update(limit=max(limit, 200), epsrel=np.clip(setting(epsrel), 1e-13, 1.49e-8))
    options = {name: value for name, value in options.items() if value is not None}
    if complex_func and _sorts_complex_limits() and b < a:
        a, b = b, a
    return _attached(result[0], integrand, a, b, options), *result[1:]


def _ends(a: Array, b: Array) -> Sequence[Array]:
    """Between equal limits SciPy never calls the integrand, but the derivative by them will."""
    return [inexact(a)] if is_watched(a) or is_watched(b) else []


@cache
def _sorts_complex_limits() -> bool:
    """Whether this SciPy integrates a complex function upward, whichever limit comes first."""
    return integrate.quad(lambda x: 1 + 0j, 1, 0, complex_func=True)[0].real > 0


def _attached(value: Array, integrand: UserFunction, a: Array, b: Array, options: Any) -> Array:
    callback = integrand.callback
    return as_integral(value, callback, (inexact(a), inexact(b)), callback.tensors(), options)


@overload("scipy.integrate.quad_vec", reason="solver", always=True)
def quad_vec(f: Any, a: Array, b: Array, *rest: Any, args: Any = (), **options: Any) -> Any:
    names = "epsabs epsrel norm cache_size limit workers points quadrature full_output".split()  # noqa: SIM905
    options.update(zip(names, rest), workers=1)
    options["points"] = concretise_tree(options.get("points"))
    extra = _as_tuple(args) if isinstance(args, np.ndarray) or concretise_tree(args) else ()
    integrand = UserFunction(f, extra, watched=(), sample=_ends(a, b))
    result, tracked = solve(integrate.quad_vec, integrand, a, b, **options)
    if not tracked:
        return result
    points = options["points"]
    if points is not None and not np.isfinite(concretise_tree(b) - concretise_tree(a)):
        points = None  # QUADPACK takes none on an infinite range
    kept = {} if points is None else {"points": points, "limit": 200 + len(points)}
    return _attached(result[0], integrand, a, b, kept), *result[1:]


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
