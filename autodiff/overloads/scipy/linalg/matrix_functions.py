"""Functions of matrices. SciPy's own source makes the circular and hyperbolic ones of `expm`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.numpy.linalg import norm
from autodiff.overloads.scipy.linalg.arguments import batched, square
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import followed, inexact
from autodiff.tape import detached, is_watched
from gradients.operation import Array
from gradients.rules import eig_svd, matrix_functions, solves
from gradients.rules.arithmetic import cast
from gradients.rules.bases import ties


@overload("scipy.linalg.expm", reason="compiled")
def expm(A: Any) -> Array:
    a = inexact(A)
    return matrix_functions.expm(a if a.ndim > 1 else square(a, False, promote=True))


@overload("scipy.linalg.expm_frechet", reason="speed")
def expm_frechet(
    A: Any, E: Any, method: str | None = None, compute_expm: bool = True, check_finite: bool = True
) -> Any:
    if method not in (None, "SPS", "blockEnlarge"):
        raise ValueError(f"Unknown implementation {method}")
    a, direction = np.broadcast_arrays(square(A, check_finite), square(E, check_finite))
    slope = matrix_functions.expm_slope(a, direction)
    return (matrix_functions.expm(a), slope) if compute_expm else slope


def _real_if_possible(result: Array, a: Array) -> Array:
    """A function of a real matrix is real unless an eigenvalue lies on its branch cut."""
    if a.dtype.kind == "c":
        return result
    noise = solves.resolution(a.dtype) * np.max(np.abs(result), initial=0)
    return result if np.any(np.abs(result.imag) > noise) else result.real


def _with_error(result: Array, disp: bool, error: Callable[[], Array]) -> Any:
    return result if disp else (result, detached(error()))


@overload("scipy.linalg.sqrtm", reason="compiled")
@batched(A=2)
def sqrtm(A: Any, disp: bool = True, blocksize: Any = None) -> Any:
    a = square(A, False)
    root = _real_if_possible(matrix_functions.sqrtm(a), a)
    return _with_error(root, disp, lambda: norm(root @ root - a) ** 2 / norm(a))


@overload("scipy.linalg.logm", reason="compiled")
@batched(A=2)
def logm(A: Any, disp: bool = True) -> Any:
    a = square(A, False, promote=True)
    log = _real_if_possible(matrix_functions.logm(cast(a, np.result_type(a.dtype, float))), a)
    return _with_error(log, disp, lambda: norm(expm(log) - a, 1) / norm(a, 1))


@overload("scipy.linalg.fractional_matrix_power", reason="compiled")
@batched(A=2)
def fractional_matrix_power(A: Any, t: Any) -> Array:
    a = square(A, False, promote=True)
    if not is_watched(t) and t == int(t):
        return np.linalg.matrix_power(a, int(t))
    return matrix_functions.expm(t * logm(a))


@overload("scipy.linalg.signm", reason="compiled")
@batched(A=2)
def signm(A: Any, disp: bool = True) -> Any:
    a = square(A, False, promote=True)
    sign = solves.solve(sqrtm(a @ a), a)
    return _with_error(sign, disp, lambda: norm(sign @ sign - np.eye(len(a)), 1))


@overload("scipy.linalg.funm", reason="compiled")
def funm(A: Any, func: Callable[..., Any], disp: bool = True) -> Any:
    if not disp:
        unsupported("The error estimate of scipy.linalg.funm", "Leave disp out.")
    return _funm(A, followed(func))


@batched(A=2)
def _funm(A: Any, func: Callable[..., Any]) -> Array:
    a = square(A, True, promote=True)
    values, vectors = eig_svd.eig(a)
    if is_watched(a) and np.sum(ties(values)) > len(values):
        unsupported(
            "scipy.linalg.funm of a matrix with a repeated eigenvalue",
            "Write it with expm, logm, sqrtm, sinm or cosm, which are smooth here.",
        )
    return _real_if_possible(solves.solve(vectors.T, (vectors * func(values)).T).T, a)
