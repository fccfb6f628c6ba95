"""Products of vectors and matrices."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.overloads.numpy.shapes import contiguous
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import operand, setting
from gradients.operation import Array
from gradients.rules import products
from gradients.rules.solves import conjugate


@overload("numpy.dot")
def dot(a: Any, b: Any, out: Any = None) -> Array:
    a, b = operand(a), operand(b)
    if not a.ndim or not b.ndim:
        product = a * b  # BLAS scales a matrix into C order
        return deliver(contiguous(product) if product.ndim == 2 else product, out)
    return deliver(a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2)), out)


@overload("numpy.vdot")
def vdot(a: Any, b: Any, /) -> Array:
    a, b = operand(a), operand(b)
    return conjugate(a).reshape(-1) @ b.reshape(-1)


@overload("numpy.inner")
def inner(a: Any, b: Any, /) -> Array:
    a, b = operand(a), operand(b)
    return dot(a, b if b.ndim < 2 else np.swapaxes(b, -1, -2))


@overload("numpy.outer", reason="speed")
def outer(a: Any, b: Any, out: Any = None) -> Array:
    return deliver(operand(a).reshape(-1, 1) * operand(b).reshape(1, -1), out)


@overload("numpy.vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(operand(x), axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: core dimensions {a.shape[-1]} and {b.shape[-1]} do not match")
    product = conjugate(a) * b
    return np.sum(product, -1, product.dtype)


@overload("numpy.matvec")
def matvec(x1: Any, x2: Any, /) -> Array:
    a, b = operand(x1), operand(x2)
    if a.ndim < 2 or not b.ndim:
        raise ValueError("matvec: an input operand does not have enough dimensions")
    return b @ a.T if a.ndim == 2 else (a @ b[..., None])[..., 0]


@overload("numpy.vecmat")
def vecmat(x1: Any, x2: Any, /) -> Array:
    return matvec(np.matrix_transpose(operand(x2)), conjugate(operand(x1)))


@overload("numpy.tensordot", reason="speed")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b, axes = operand(a), operand(b), setting(axes)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError("shape-mismatch for sum")
    rows = [i for i in range(a.ndim) if i not in left]
    columns = [i for i in range(b.ndim) if i not in right]
    m, n = [a.shape[i] for i in rows], [b.shape[i] for i in columns]
    inner = prod(a.shape[i] for i in left)
    a = np.transpose(a, [*rows, *left]).reshape(prod(m), inner)
    b = np.transpose(b, [*right, *columns]).reshape(inner, prod(n))
    return (a @ b).reshape(m + n)


@overload("numpy.cross", reason="speed")
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(operand(a), axisa, -1), np.moveaxis(operand(b), axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        return NotImplemented
    (ax, ay, az), (bx, by, bz) = ([v[..., i] for i in range(3)] for v in (a, b))
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis=axisc)


@overload("numpy.convolve", reason="compiled")
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    return _convolve(np.atleast_1d(operand(a)), np.atleast_1d(operand(v)), mode, late=False)


@overload("numpy.correlate", reason="compiled")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    a, v = operand(a), operand(v)
    return _convolve(a, conjugate(v)[::-1], mode, late=len(v) > len(a))


def _convolve(a: Array, v: Array, mode: Any, late: bool) -> Array:
    """With `late`, mode "same" starts one entry later where it cannot be centred."""
    np.convolve([1], [1], mode)  # NumPy's own error
    if mode in ("valid", 0):
        return products.convolve(a, v, mode="valid")
    full = products.convolve(a, v, mode="full")
    if mode in ("full", 2):
        return full
    start = (min(len(a), len(v)) - 1 + late) // 2
    return full[start : start + max(len(a), len(v))]
