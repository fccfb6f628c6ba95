"""numpy.linalg: systems, determinants, factors and norms."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact
from gradients.operation import Array
from gradients.rules import solves

_SlogdetResult = type(np.linalg.slogdet(np.eye(1)))


@overload(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = inexact(a), inexact(b)
    return solves.solve(a, b[:, None])[..., 0] if b.ndim == 1 else solves.solve(a, b)


@overload(np.linalg.inv)
def inv(a: Any) -> Array:
    return solves.inv(inexact(a))


@overload(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return _SlogdetResult(*solves.slogdet(inexact(a)))


@overload(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    a = inexact(a)
    return solves.cholesky(a.mT).mT if upper else solves.cholesky(a)


@overload(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    count = x.ndim if axis is None else np.size(axis)
    if not (ord is None or (ord, count) in ((2, 1), ("fro", 2))):
        return NotImplemented
    squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
    return cone_root(np.sum(squares, axis, keepdims=keepdims))


def cone_root(squares: Array) -> Array:
    """The root of a sum of squares, with the subgradient 0 at the tip."""
    return np.where(squares == 0, 0, np.sqrt(squares))[()]
