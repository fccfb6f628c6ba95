"""Interpolation of scattered data: radial basis functions, and planes on a triangulation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import LinearNDInterpolator, NearestNDInterpolator, RBFInterpolator
from scipy.spatial import Delaunay, KDTree

from autodiff.overloads.scipy.interpolate.basis import checked, masked
from autodiff.overloads.scipy.interpolate.grids import points_of, stacked_points
from autodiff.overloads.scipy.interpolate.splines import widened
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import attributes, concretise_tree
from autodiff.tape import read
from gradients.operation import Array


def _zero_at_centre(kernel: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda s: np.where(s == 0, 0.0, kernel(np.where(s == 0, 1.0, s)))


_KERNELS: dict[str, Callable[[Array], Array]] = {  # of the squared distance
    "linear": _zero_at_centre(lambda s: -np.sqrt(s)),
    "thin_plate_spline": _zero_at_centre(lambda s: 0.5 * s * np.log(s)),
    "cubic": _zero_at_centre(lambda s: s**1.5),
    "quintic": _zero_at_centre(lambda s: -(s**2.5)),
    "multiquadric": lambda s: -np.sqrt(1 + s),
    "inverse_multiquadric": lambda s: 1 / np.sqrt(1 + s),
    "inverse_quadratic": lambda s: 1 / (1 + s),
    "gaussian": lambda s: np.exp(-s),
}


def _features(self: Any, x: Array) -> Array:
    """Each radial function, then each monomial, at each point."""
    centres, epsilon, shift, scale = attributes(self, "y epsilon _shift _scale")
    squares = np.sum(((x[:, None] - centres) * epsilon) ** 2, axis=-1)
    x = (x - shift) / scale
    monomials = [
        np.prod(x[:, np.repeat(np.arange(len(powers)), powers)], axis=1, keepdims=True)
        for powers in self.powers
    ]
    return np.concatenate([_KERNELS[self.kernel](squares), *monomials], axis=1)


def _refuse_neighbors(self: Any) -> None:
    if self.neighbors is not None:
        unsupported("scipy.interpolate.RBFInterpolator with neighbors", "Leave neighbors out.")


@overload("scipy.interpolate.RBFInterpolator", reason="compiled")
def rbf_interpolator(
    y: Any,
    d: Any,
    neighbors: Any = None,
    smoothing: Any = 0.0,
    kernel: str = "thin_plate_spline",
    epsilon: Any = None,
    degree: Any = None,
) -> Any:
    self = checked(RBFInterpolator, y, d, neighbors, smoothing, kernel, epsilon, degree)
    _refuse_neighbors(self)
    # The shift and the scale of the monomials may stay: any others span the same polynomials.
    self.y, self.epsilon = widened(y), 1.0 if epsilon is None else widened(epsilon)
    count, extra = len(self.y), len(self.powers)
    self.d = np.reshape(widened(d), (count, -1))
    self.smoothing = np.broadcast_to(widened(smoothing), count)
    top = _features(self, self.y) + np.eye(count, count + extra) * self.smoothing[:, None]
    bottom = np.concatenate([top[:, count:].T, np.zeros((extra, extra))], axis=1)
    wanted = np.concatenate([self.d, np.zeros((extra, self.d.shape[1]))])
    self._coeffs = np.linalg.solve(np.concatenate([top, bottom]), wanted)
    return self


@overload("scipy.interpolate.RBFInterpolator.__call__", reason="compiled")
def rbf_call(self: Any, x: Any) -> Array:
    _refuse_neighbors(self)
    x, (coefficients,) = widened(x), attributes(self, "_coeffs")
    if x.ndim != 2 or x.shape[1] != self.y.shape[1]:
        raise ValueError(f"`x` must have the shape (Q, {self.y.shape[1]}).")
    if np.dtype(self.d_dtype).kind == "c" and coefficients.dtype.kind != "c":
        coefficients = coefficients[:, ::2] + 1j * coefficients[:, 1::2]
    return np.reshape(_features(self, x) @ coefficients, (len(x), *self.d_shape))


class _Triangulated:
    """Stands in for a `LinearNDInterpolator` whose data are tracked."""

    def __init__(self, points: Any, values: Any, fill_value: Any = np.nan, rescale: bool = False):
        given = points if isinstance(points, Delaunay) else None
        self.points = stacked_points(points if given is None else given.points)
        self.values, self.fill_value = widened(values), fill_value
        self.offset, self.scale = _frame(concretise_tree(self.points), rescale)
        self.tri = given or Delaunay((concretise_tree(self.points) - self.offset) / self.scale)
        self._given, self._rescale = given, rescale

    def __unlift__(self) -> LinearNDInterpolator:
        points = self._given or self.points
        return LinearNDInterpolator(points, self.values, self.fill_value, self._rescale)

    def __call__(self, *args: Any, simplex_tolerance: float = 1.0) -> Array:
        if simplex_tolerance <= 0:
            raise ValueError("simplex_tolerance must be positive")
        points, values = self.points, self.values
        asked = points_of(args if len(args) > 1 else args[0], points.shape[1])
        x = np.reshape(asked, (-1, points.shape[1]))
        tol = 100 * np.finfo(float).eps * simplex_tolerance  # a multiple of Qhull's default
        simplex = self.tri.find_simplex((concretise_tree(x) - self.offset) / self.scale, tol=tol)
        corners = self.tri.simplices[simplex]
        origin = read(points, corners[:, :1])
        shares = np.linalg.solve(
            (read(points, corners[:, 1:]) - origin).mT, (x[:, None] - origin).mT
        )
        heights = read(np.reshape(values, (len(values), -1)), corners)
        found = heights[:, 0] + np.sum(shares * (heights[:, 1:] - heights[:, :1]), axis=1)
        found = masked(found, simplex >= 0, self.fill_value)
        return np.reshape(found, asked.shape[:-1] + values.shape[1:])


def _frame(points: np.ndarray, rescale: bool) -> tuple[Array, Array]:
    extent = np.ptp(points, axis=0)
    return (points.mean(axis=0), np.where(extent > 0, extent, 1)) if rescale else (0.0, 1.0)


overload("scipy.interpolate.LinearNDInterpolator")(_Triangulated)


@overload("scipy.interpolate.NearestNDInterpolator", reason="compiled")
class _Nearest:
    """Stands in for a `NearestNDInterpolator` whose data are tracked."""

    def __init__(self, x: Any, y: Any, rescale: bool = False):
        self.points, self.values = stacked_points(x), widened(y)
        self.offset, self.scale = _frame(concretise_tree(self.points), rescale)
        self.tree = KDTree((concretise_tree(self.points) - self.offset) / self.scale)
        self._rescale = rescale

    def __unlift__(self) -> NearestNDInterpolator:
        return NearestNDInterpolator(self.points, self.values, self._rescale)

    def __call__(self, *args: Any, **options: Any) -> Array:
        if options:
            unsupported("scipy.interpolate.NearestNDInterpolator with options for its search")
        asked = concretise_tree(points_of(args if len(args) > 1 else args[0], self.points.shape[1]))
        return read(self.values, self.tree.query((asked - self.offset) / self.scale)[1])
