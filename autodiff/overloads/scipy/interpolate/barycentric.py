"""Barycentric formulas, by their places and their nodes.

At a node SciPy's source looks the value up, which has no slope, and beside one its slope cancels.
"""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, attributes
from autodiff.tape import is_watched, read
from gradients.operation import Array


def _from_nearest_node(places: Array, nodes: Array, weights: Array, values: Array) -> Array:
    """The value at that node plus a correction, with its pole taken out of both sums."""
    gaps = np.ravel(places)[:, None] - nodes
    nearest = np.argmin(np.abs(gaps), axis=1, keepdims=True)
    is_nearest = nearest == np.arange(len(nodes))
    ratios = np.take_along_axis(gaps, nearest, 1) / np.where(is_nearest, 1, gaps)
    others = np.where(is_nearest, 0, weights * ratios)
    values = np.reshape(values, (len(values), -1))
    start, rest = read(values, nearest[:, 0]), np.sum(others, axis=1, keepdims=True)
    return start + (others @ values - rest * start) / (rest + read(weights, nearest))


def _moves(places: Array, nodes: Array) -> bool:
    watched = is_watched(places) or is_watched(nodes)
    return watched and places.size > 0 and bool(np.all(np.isfinite(places)))


@overload("scipy.interpolate.BarycentricInterpolator._evaluate", reason="kink")
def polynomial_at(self: Any, x: Any) -> Array:
    x, (nodes, weights, values) = as_array(x), attributes(self, "xi wi yi")
    if not _moves(x, nodes):
        return NotImplemented
    return np.reshape(_from_nearest_node(x, nodes, weights, values), (*x.shape, -1))


@overload("scipy.interpolate.FloaterHormannInterpolator.__call__", reason="kink")
def rational_at(self: Any, z: Any) -> Array:
    z = as_array(z)
    nodes, weights, values = attributes(self, "_support_points weights _support_values")
    if not _moves(z, nodes):
        return NotImplemented
    found = _from_nearest_node(z, nodes, weights, values)
    found = np.reshape(found, z.shape + tuple(self._shape))
    axis = getattr(self, "_axis", 0)  # older releases have no such option
    return np.moveaxis(found, 0, axis) if z.ndim else found
