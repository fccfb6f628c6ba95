"""Boundary value problems. The solution is a root of the collocation equations on its last mesh."""

from typing import Any

import numpy as np
from scipy import integrate, interpolate

from autodiff.overloads.solving.calls import by_product, solve
from autodiff.overloads.solving.roots import as_root
from autodiff.overloads.solving.runs import UserFunction
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import followed, inexact, operand
from autodiff.staging.function import Function
from autodiff.tape import detached
from autodiff.tape.context import note_effect
from gradients.operation import Array


def _without_spline(*args: Any, **kwargs: Any) -> Any:
    result = integrate.solve_bvp(*args, **kwargs)
    del result["sol"]
    return result


@overload("scipy.integrate.solve_bvp", reason="solver", always=True)
def solve_bvp(
    fun: Any,
    bc: Any,
    x: Any,
    y: Any,
    p: Any = None,
    S: Any = None,
    fun_jac: Any = None,
    bc_jac: Any = None,
    tol: Any = 1e-3,
    max_nodes: int = 1000,
    verbose: int = 0,
    bc_tol: Any = None,
) -> Any:
    count = 2 if p is None else 3
    slope = UserFunction(fun, count=count, watched=range(count))
    ends = UserFunction(bc, count=count, watched=range(count))
    jacobians = (
        fun_jac and UserFunction(fun_jac, count=count, watched=None, several=p is not None),
        bc_jac and UserFunction(bc_jac, count=count, watched=None, several=True),
    )
    if verbose:
        note_effect("solve_bvp reports its progress\nPass verbose=0.")
    result, tracked = solve(
        _without_spline, slope, ends, x, y, p, S, *jacobians, tol, max_nodes, verbose, bc_tol
    )
    if tracked:
        if S is not None:
            unsupported("solve_bvp with S", "Start just beside the singular point instead.")
        given = inexact(x)
        # Each node keeps its place between the given ones.
        mesh = np.interp(result.x, detached(given), given)
        # SciPy stops within about `tol` of the root, and `as_root` allows a thousandth of this.
        scale = 1e3 * tol * (1 + np.max(np.abs(result.y))) * result.success
        result.y, result.p = _collocated(slope, ends, mesh, result.y, result.p, scale)
        inputs = *(mesh, result.y, result.p)[:count], *slope.callback.tensors()
        result.x, result.yp = mesh, operand(slope.callback.inline(*inputs)[0])
        result.rms_residuals = by_product("solve_bvp's residuals", result.rms_residuals, result.y)
    result.sol = followed(interpolate.CubicHermiteSpline)(result.x, result.y, result.yp, axis=1)
    return result


def _collocated(
    slope: UserFunction, ends: UserFunction, mesh: Array, y: Array, p: Any, scale: Array
) -> Any:
    """`y` and `p`, with their derivatives. The scheme is Simpson's rule on a Hermite cubic."""
    shape, size = y.shape, y.size
    own, theirs = slope.callback.tensors(), ends.callback.tensors()

    def residual(unknowns: Array, mesh: Array, *captured: Array) -> list[Array]:
        y, rest = unknowns[:size].reshape(shape), [] if p is None else [unknowns[size:]]

        def rates(x: Array, y: Array) -> Array:
            return slope.callback.inline(x, y, *rest, *captured[: len(own)])[0]

        h, f = np.diff(mesh), rates(mesh, y)
        middle = (y[:, 1:] + y[:, :-1]) / 2 - h / 8 * np.diff(f)
        mean = (f[:, :-1] + 4 * rates(mesh[:-1] + h / 2, middle) + f[:, 1:]) / 6
        (edge,) = ends.callback.inline(y[:, 0], y[:, -1], *rest, *captured[len(own) :])
        return [np.concatenate([np.ravel(np.diff(y) - h * mean), edge])]

    unknowns = np.ravel(y) if p is None else np.append(y, p)
    root = as_root(unknowns, Function(residual), [mesh, *own, *theirs], scale)
    return root[:size].reshape(shape), None if p is None else root[size:]
