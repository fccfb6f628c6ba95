"""Convex hulls. Qhull finds the facets, and their geometry is then differentiated."""

from math import factorial
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from autodiff.overloads.scipy.spatial.distances import root
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree
from autodiff.tape.context import unfollowed


@overload("scipy.spatial.ConvexHull")
def convex_hull(points: Any, incremental: bool = False, qhull_options: Any = None) -> Any:
    if incremental or qhull_options is not None:
        unsupported("scipy.spatial.ConvexHull with incremental or qhull_options")
    points = as_array(points, float).copy()
    hull = unfollowed(ConvexHull, np.array(concretise_tree(points)))
    size, centre = points.shape[1], np.mean(points, axis=0)
    corners = points[hull.simplices] - centre
    # Each facet spans a cone from the centre. Cramer's rule gives its normal, scaled by its area.
    cones = np.linalg.det(corners)
    normals = np.linalg.det(np.where(np.eye(size, dtype=bool)[:, None], 1.0, corners[:, None]))
    areas = root(np.sum(normals * normals, axis=1))
    outward = normals * (np.sign(cones) / areas)[:, None]
    hull._points, hull.min_bound, hull.max_bound = points, points.min(axis=0), points.max(axis=0)
    hull.volume = np.sum(np.abs(cones)) / factorial(size)
    hull.area = np.sum(areas) / factorial(size - 1)
    hull.equations = np.column_stack([outward, -np.abs(cones) / areas - outward @ centre])
    return hull
