"""Interpolation on rectangular grids."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.interpolate import RectBivariateSpline

from autodiff.overloads.scipy.interpolate import basis
from autodiff.overloads.scipy.interpolate.basis import checked, masked, spline_at
from autodiff.overloads.scipy.interpolate.splines import (
    refuse_smoothing,
    widened,
    within,
)
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, attributes, setting
from autodiff.tape import read
from gradients.operation import Array

_DEGREES = {"linear": 1, "slinear": 1, "cubic": 3, "quintic": 5}
_DEGREES |= {f"{name}_legacy": degree for name, degree in _DEGREES.items()}


def _through(grid: Sequence[Array], values: Array, degrees: Sequence[int]) -> SimpleNamespace:
    """The tensor-product spline through values on a grid, solved for one axis after another."""
    knots = list(map(basis.not_a_knot, grid, degrees))
    for axis, degree in enumerate(degrees):
        if degree > 1:
            lines = np.moveaxis(values, axis, 0)
            values = basis.interpolating(knots[axis], degree, grid[axis], lines)
            values = np.moveaxis(values, 0, axis)
    return SimpleNamespace(t=knots, c=values, k=degrees)


@overload("scipy.interpolate.RegularGridInterpolator._construct_spline", reason="speed")
def construct_spline(self: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """SciPy solves for this spline only to a tolerance. Here it is solved directly."""
    grid, values = attributes(self, "grid values")
    return _through(list(map(widened, grid)), widened(values), [_DEGREES[method]] * len(grid))


@overload("scipy.interpolate._interpnd._ndim_coords_from_arrays")
def stacked_points(points: Any, ndim: int | None = None) -> Array:
    """Points along a last axis, from an array of them or from a tuple of coordinates."""
    if isinstance(points, tuple) and len(points) > 1:
        return np.stack(np.broadcast_arrays(*map(widened, points)), axis=-1)
    points = widened(points[0] if isinstance(points, tuple) else points)
    return np.reshape(points, (-1, ndim or 1)) if points.ndim == 1 else points


def points_of(xi: Any, ndim: int) -> Array:
    points = stacked_points(xi, ndim)
    if points.shape[-1] != ndim:
        raise ValueError(f"The points have dimension {points.shape[-1]}, but the grid has {ndim}")
    return points


@overload("scipy.interpolate.RegularGridInterpolator.__call__", reason="compiled")
def grid_call(self: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
    grid, values, fill = attributes(self, "grid values fill_value")
    grid, values, method = list(map(widened, grid)), as_array(values), method or self.method
    points = points_of(xi, len(grid))
    places = list(np.reshape(points, (-1, len(grid))).T)
    outside = np.any([(x < line[0]) | (x > line[-1]) for x, line in zip(places, grid)], axis=0)
    if self.bounds_error and np.any(outside | np.isnan(sum(places))):
        raise ValueError("One of the requested xi is out of bounds")
    if method == "nearest":
        middles = [(line[1:] + line[:-1]) / 2 for line in grid]
        found = read(values, tuple(map(np.searchsorted, middles, places)))
        found = masked(found, ~np.isnan(sum(places)))
    elif method in _DEGREES:
        spline = getattr(self, "_spline", None) if method == self.method else None
        degrees = [_DEGREES[method] if len(line) > 1 else 0 for line in grid]
        spline = spline or _through(grid, values, degrees)
        orders = [0] * len(grid) if nu is None else setting(nu)
        found = spline_at(spline.t, spline.c, spline.k, places, orders)
    else:
        unsupported(f"RegularGridInterpolator with method={method!r}", "Use 'linear' or 'cubic'.")
    if not self.bounds_error and fill is not None:
        found = masked(found, ~outside, fill)
    return np.reshape(found, points.shape[:-1] + values.shape[len(grid) :])


@overload("scipy.interpolate.NdBSpline.__call__", reason="compiled")
def tensor_product_call(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Array:
    t, c, k = attributes(self, "t c k")
    points, k = widened(xi), [int(degree) for degree in k]
    if points.shape[-1] != len(t):
        raise ValueError(f"Shapes: xi.shape={points.shape} and ndim={len(t)}")
    places = list(np.reshape(points, (-1, len(t))).T)
    found = spline_at(t, c, k, places, [0] * len(t) if nu is None else setting(nu))
    if not (self.extrapolate if extrapolate is None else extrapolate):
        for x, knots, degree in zip(places, t, k):
            found = masked(found, (x >= knots[degree]) & (x <= knots[len(knots) - degree - 1]))
    return np.reshape(found, points.shape[:-1] + c.shape[len(t) :])


@overload("scipy.interpolate.RectBivariateSpline", reason="compiled")
def rect_bivariate_spline(
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = (None,) * 4,
    kx: int = 3,
    ky: int = 3,
    s: Any = 0,
    **kwargs: Any,
) -> Any:
    if s != 0:
        refuse_smoothing("RectBivariateSpline")
    if any(end is not None for end in bbox):
        unsupported("scipy.interpolate.RectBivariateSpline with a bbox", "Leave bbox out.")
    surface = checked(RectBivariateSpline, x, y, z, kx=kx, ky=ky, **kwargs)
    spline = _through([np.ravel(widened(x)), np.ravel(widened(y))], widened(z), [kx, ky])
    surface.tck = *spline.t, np.ravel(spline.c)
    return surface


def _surface(self: Any) -> tuple[list[Array], Array, Sequence[int]]:
    (*knots, c), degrees = attributes(self, "tck degrees")
    shape = [len(t) - k - 1 for t, k in zip(knots, degrees)]
    return knots, np.reshape(c[: shape[0] * shape[1]], shape), degrees


@overload("scipy.interpolate.BivariateSpline.__call__", reason="compiled")
def surface_call(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
    knots, c, degrees = _surface(self)
    x, y = (
        within(widened(place), t[k], t[len(t) - k - 1])
        for place, t, k in zip((x, y), knots, degrees)
    )
    if not grid:
        x, y = np.broadcast_arrays(x, y)
        return np.reshape(spline_at(knots, c, degrees, [x.ravel(), y.ravel()], [dx, dy]), x.shape)
    for place, t, k, nu in zip(map(np.ravel, (x, y)), knots, degrees, (dx, dy)):
        if np.any(np.diff(place) < 0):
            raise ValueError("x and y must be increasing when `grid` is True")
        c = spline_at([t], c, [k], [place], [nu]).T
    return c


@overload("scipy.interpolate.BivariateSpline.integral", reason="compiled")
def surface_integral(self: Any, xa: Array, xb: Array, ya: Array, yb: Array) -> Array:
    knots, c, degrees = _surface(self)
    for ends, t, k in zip(([xa, xb], [ya, yb]), knots, degrees):
        c = basis.integral(t, c, k, within(widened(ends), t[k], t[len(t) - k - 1]))
    return c
