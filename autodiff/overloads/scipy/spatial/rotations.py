"""The quaternion arithmetic behind `Rotation`, whose own methods are followed.

From SciPy 1.17 the class is Python, over a compiled backend and a portable one. These functions
stand in for both, and are smooth at the identity. A quaternion is (x, y, z, w) along the last axis.
"""

from collections.abc import Callable
from functools import partial
from math import factorial, pi
from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_discrete, discrete
from autodiff.overloads.private import private
from autodiff.overloads.scipy.spatial.distances import root
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, followed, operand
from autodiff.tape.context import unfollowed
from gradients.operation import Array
from gradients.rules.special.tools import near_zero, polynomial


def _compiled(name: str, kind: str = "rotation") -> Any:
    return private(f"scipy.spatial.transform._{kind}_cy.{name}")


def _portable(name: str, kind: str = "rotation") -> Any:
    return private(f"scipy.spatial.transform._{kind}_xp.{name}")


_canonical = _portable("_quat_canonical")
_portable_as_quat = _portable("as_quat")
_compiled_reduce = _compiled("reduce")
_compiled_from_euler, _portable_from_euler = _compiled("from_euler"), _portable("from_euler")

# Power series in the square of the angle, or of the tangent of half the angle.
_HALF_COSINE = [(-0.25) ** k / factorial(2 * k) for k in range(7)]
_HALF_SINE_RATIO = [(-0.25) ** k / factorial(2 * k + 1) / 2 for k in range(7)]
_ARCTAN_RATIO = [(-1) ** k / (2 * k + 1) for k in range(9)]
_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def _product_table() -> np.ndarray:
    """Entry (i, j, k) is component k of the product of the units i and j."""
    table = np.zeros((4, 4, 4))
    table[3], table[:, 3] = np.eye(4), np.eye(4)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        table[i, j, k], table[j, i, k], table[i, i, 3] = 1, -1, -1
    return table


_PRODUCT = _product_table()
# Entry (i, j, row, column) is the coefficient of q[i] q[j] in the matrix of v -> q v q*.
_MATRIX = np.einsum("icm,mjr,j->ijrc", _PRODUCT[:, :3], _PRODUCT[..., :3], _CONJUGATE)


def _backend(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__
    return overload(_compiled(name), _portable(name), reason="compiled")(function)


def _bilinear(p: Array, q: Array, table: np.ndarray) -> Array:
    pairs = p[..., :, None] * q[..., None, :]
    return pairs.reshape(*pairs.shape[:-2], 16) @ table.reshape(16, -1)


def _square(v: Array) -> Array:
    return np.sum(v * v, axis=-1, keepdims=True)


def _require_last(x: Array, name: str, *shape: int) -> None:
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"Expected `{name}` to have shape (..., {str(shape)[1:]}, got {x.shape}")


@_backend
def from_quat(
    quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> Any:
    quat = np.roll(quat, -1, axis=-1) if scalar_first else quat
    if not normalize:
        return quat.copy() if copy else quat
    if np.any((square := _square(quat)) == 0):
        raise ValueError("Found zero norm quaternions in `quat`.")
    return quat / np.sqrt(square)


@_backend
def from_rotvec(rotvec: Array, degrees: bool = False) -> Array:
    _require_last(rotvec, "rotvec", 3)
    rotvec = np.deg2rad(rotvec) if degrees else rotvec
    square = _square(rotvec)
    sine = near_zero(square, 0.1, _HALF_SINE_RATIO, lambda s: np.sin(np.sqrt(s) / 2) / np.sqrt(s))
    cosine = near_zero(square, 0.1, _HALF_COSINE, lambda s: np.cos(np.sqrt(s) / 2))
    return np.concatenate([rotvec * sine, cosine], axis=-1)


@_backend
def from_euler(seq: str, angles: Array, degrees: bool = False) -> Array:
    checker = _compiled_from_euler if angles.ndim < 3 else _portable_from_euler
    shape = unfollowed(checker, seq, np.zeros(angles.shape)).shape
    halves = (angles * (pi / 360 if degrees else 0.5)).reshape(*shape[:-1], len(seq), 1)
    units = np.eye(4)[["xyz".index(axis) for axis in seq.lower()]]
    turns = np.sin(halves) * units + np.cos(halves) * np.eye(4)[3]
    quat = turns[..., 0, :]
    for i in range(1, len(seq)):
        turn = turns[..., i, :]
        quat = compose_quat(quat, turn) if seq.isupper() else compose_quat(turn, quat)
    return quat


@_backend
def from_matrix(matrix: Array, assume_valid: bool = False) -> Array:
    _require_last(matrix, "matrix", 3, 3)
    if not assume_valid:
        if np.any(np.linalg.det(matrix) <= 0):
            raise ValueError("Non-positive determinant (left-handed or null coordinate frame).")
        matrix = _nearest_rotation(matrix)
    # Four times q qᵀ is linear in the matrix. Take the row with the largest diagonal entry.
    symmetric = (_MATRIX + _MATRIX.transpose(1, 0, 2, 3)).reshape(16, 9) / 2
    flat = matrix.reshape(*matrix.shape[:-2], 9) @ symmetric.T
    outer = flat.reshape(*matrix.shape[:-2], 4, 4) + np.eye(4)
    best = np.argmax(np.diagonal(outer, 0, -2, -1), axis=-1)
    return from_quat(np.take_along_axis(outer, best[..., None, None], axis=-2)[..., 0, :])


def _nearest_rotation(matrix: Array) -> Array:
    """Newton's iteration for the polar factor. The last steps are for the derivatives' sake."""
    while np.any(np.abs(matrix @ matrix.mT - np.eye(3)) > 1e-4):
        matrix = (matrix + np.linalg.inv(matrix).mT) / 2
    for _ in range(3):
        matrix = matrix @ (1.5 * np.eye(3) - 0.5 * (matrix.mT @ matrix))
    return matrix


@_backend
def as_matrix(quat: Array) -> Array:
    return _bilinear(quat, quat, _MATRIX).reshape(*quat.shape[:-1], 3, 3)


@_backend
def as_rotvec(quat: Array, degrees: bool = False) -> Array:
    quat = followed(_canonical)(quat)
    axis, cosine = quat[..., :3], quat[..., 3:]
    square = _square(axis)
    near = square < 0.01 * cosine * cosine
    sine, divisor = np.sqrt(np.where(near, 1, square)), np.where(near, cosine, 1)
    series = polynomial(square / (divisor * divisor), _ARCTAN_RATIO) / divisor
    return axis * (
        np.where(near, series, np.arctan2(sine, cosine) / sine) * (360 / pi if degrees else 2)
    )


@_backend
def compose_quat(p: Array, q: Array) -> Array:
    return _bilinear(p, q, _PRODUCT)


@_backend
def inv(quat: Array) -> Array:
    return quat * _CONJUGATE


@_backend
def magnitude(quat: Array) -> Array:
    return 2 * np.arctan2(root(_square(quat[..., :3])[..., 0]), np.abs(quat[..., 3]))


@_backend
def apply(quat: Array, points: Array, /, inverse: bool = False) -> Array:
    matrix = as_matrix(as_array(quat))
    matrix = matrix if inverse else matrix.mT
    if matrix.shape[:-2] == (1,):
        return points @ matrix[0]
    return np.sum(points[..., :, None] * matrix, axis=-2)


@_backend
def pow(quat: Array, n: Any) -> Array:
    """SciPy's source has cases for the powers 0 and ±1, which have no slope by the power."""
    n = operand(n)
    if n.size != 1:
        raise ValueError("Array exponent must be a scalar")
    power = from_rotvec(n * as_rotvec(quat))
    return np.where((np.abs(n) == 1) & (quat[..., 3:] < 0), -power, power)


@_backend
def reduce(quat: Array, left: Array = None, right: Array = None) -> tuple[Array, Array, Array]:
    def search(*quats: Array) -> list[np.ndarray]:
        return [np.asarray(0 if best is None else best) for best in _compiled_reduce(*quats)[1:]]

    best_left, best_right = call_discrete(search, quat, left, right)
    quat = quat if left is None else compose_quat(as_array(left)[best_left], quat)
    quat = quat if right is None else compose_quat(quat, as_array(right)[best_right])
    return quat, best_left, best_right


@overload(_compiled("as_quat"))
def as_quat(*args: Any, **kwargs: Any) -> Array:
    return np.copy(followed(_portable_as_quat)(*args, **kwargs))  # it may be the rotation's own


def _portably(source: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return followed(source)(*args, **kwargs)


discrete("scipy.spatial.transform._rotation_cy", "approx_equal")
for _name in (
    *("from_mrp", "from_davenport", "as_mrp", "as_euler", "as_davenport"),
    *("mean", "setitem", "align_vectors"),
):
    overload(_compiled(_name))(partial(_portably, _portable(_name)))
for _name in (
    *("from_matrix", "from_rotation", "from_translation", "from_exp_coords", "from_dual_quat"),
    *("as_exp_coords", "as_dual_quat", "compose_transforms", "inv", "apply"),
):
    _source = _portable(_name, "rigid_transform")
    overload(_compiled(_name, "rigid_transform"))(partial(_portably, _source))
