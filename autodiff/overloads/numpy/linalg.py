"""numpy.linalg: systems, determinants and norms."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.overloads.kinks import doubt_tips
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact, setting
from autodiff.tape import detached, is_watched
from gradients.operation import Array
from gradients.rules import determinants, eig_svd, solves
from gradients.rules.arithmetic import cast, cone_root

_SlogdetResult = type(np.linalg.slogdet(np.eye(1)))


@overload("numpy.linalg.solve", reason="speed")
def solve(a: Any, b: Any) -> Array:
    a, b = inexact(a), inexact(b)
    return solves.solve(a, b[:, None])[..., 0] if b.ndim == 1 else solves.solve(a, b)


@overload("numpy.linalg._umath_linalg.solve1")
def _solve_vectors(a: Any, b: Any) -> Array:
    """SciPy's array API layer calls the ufunc behind `solve`."""
    return solves.solve(inexact(a), inexact(b)[..., None])[..., 0]


@overload("numpy.linalg.inv", reason="speed")
def inv(a: Any) -> Array:
    return solves.inv(inexact(a))


@overload("numpy.linalg.det", reason="speed")
def det(a: Any) -> Array:
    return determinants.det(inexact(a))


@overload("numpy.linalg.slogdet", reason="speed")
def slogdet(a: Any) -> Any:
    return _SlogdetResult(*solves.slogdet(inexact(a)))


@overload("numpy.linalg.cholesky", reason="compiled")
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    a = inexact(a)
    return solves.cholesky(a.mT).mT if upper and a.ndim > 1 else solves.cholesky(a)


@overload("numpy.linalg.norm", reason="kink")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x, axis = inexact(x), setting(axis)
    if ord is None and axis is None:
        return cone_root(np.sum(squared(x), keepdims=keepdims))
    if axis is not None and not isinstance(axis, tuple):
        axis = int(axis)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1:
        return _vector_norm(x, ord, axes[0], keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord)
    return np.expand_dims(result, axes) if keepdims else result


def _vector_norm(x: Array, ord: Any, axis: int, keepdims: bool) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord is None or (ord == 2 and not is_watched(ord)):
        return cone_root(np.sum(squared(x), axis, keepdims=keepdims))
    if ord == 0:
        return np.sum(cast(x != 0, np.finfo(x.dtype).dtype), axis, keepdims=keepdims)
    size = np.abs(x)
    if ord == 1 and not is_watched(ord):
        return np.sum(size, axis, keepdims=keepdims)
    if ord == -np.inf:
        return np.min(size, axis, keepdims=keepdims)
    if ord == np.inf:
        return _largest(size, axis, keepdims)
    ord = cast(ord, size.dtype) if is_watched(ord) else float(ord)
    powers = np.where(size == 0, 0 if ord > 0 else np.inf, np.where(size == 0, 1, size) ** ord)
    total = np.sum(powers, axis, keepdims=keepdims)
    doubt_tips(total)
    at_tip = total == (0 if ord > 0 else np.inf)
    return np.where(at_tip, 0, np.where(at_tip, 1, total) ** (1 / ord))[()]


def _largest(size: Array, axis: int, keepdims: bool = False) -> Array:
    return (np.max if size.shape[axis] else np.sum)(size, axis, keepdims=keepdims)


def _matrix_norm(x: Array, ord: Any) -> Array:
    if ord in (None, "fro", "f"):
        return cone_root(np.sum(squared(x), (-2, -1)))
    if ord == "nuc":
        s = singular_values(x)
        # Those that are zero but for rounding are at their kink.
        noise = max(x.shape[-2:]) * np.finfo(s.dtype).eps * s[..., :1]
        return np.sum(np.where(s <= noise, detached(s), s), -1)
    if ord in (2, -2):
        sizes = singular_values(x)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(np.abs(x), -2 if ord in (1, -1) else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return _largest(sizes, -1) if ord > 0 else np.min(sizes, -1)


def singular_values(a: Array) -> Array:
    sizes = eig_svd.svd(a, full_matrices=False)[1]
    doubt_tips(sizes)
    return sizes


def squared(x: Array) -> Array:
    """|x|², smooth at zero."""
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
