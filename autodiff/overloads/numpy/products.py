"""Products of vectors and matrices."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import operand
from gradients.operation import Array


@overload(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Array:
    a, b = operand(a), operand(b)
    if not a.ndim or not b.ndim:
        return deliver(a * b, out)
    return deliver(a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2)), out)


@overload(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = operand(a), operand(b)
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


@overload(np.cross)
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
