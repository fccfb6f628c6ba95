"""Neighbour searches. SciPy finds the neighbours, and their distances are then differentiated."""

from functools import partial
from math import inf
from typing import Any

import numpy as np
from scipy.spatial import KDTree, cKDTree

from autodiff.overloads.opaque import call_discrete, discrete
from autodiff.overloads.scipy.spatial.distances import minkowski
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, scalar_if_0d, setting
from autodiff.tape import is_watched
from autodiff.tape.context import unfollowed
from gradients.operation import Array


class _WatchedTree(KDTree):
    """A tree built on plain numbers, which shows the watched points that they came from."""

    def __init__(self, points: Array, options: dict[str, Any]) -> None:
        self._points, self._options = points.copy(), options
        unfollowed(super().__init__, np.array(concretise_tree(points)), **options)

    data = property(lambda self: self._points)
    mins = property(lambda self: np.min(self._points, axis=0))
    maxes = property(lambda self: np.max(self._points, axis=0))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _WatchedTree, (self._points, self._options)


def _build(default_leafsize: int, data: Any, *args: Any, **kwargs: Any) -> _WatchedTree:
    names = ("leafsize", "compact_nodes", "copy_data", "balanced_tree", "boxsize")
    options = {"leafsize": default_leafsize, **dict(zip(names, args)), **kwargs}
    return _WatchedTree(as_array(data, float), setting(options))


overload("scipy.spatial.KDTree", reason="compiled")(partial(_build, 10))
overload("scipy.spatial.cKDTree")(partial(_build, 16))


@overload("scipy.spatial.KDTree.query", "scipy.spatial.cKDTree.query", reason="compiled")
def query(
    tree: Any,
    x: Any,
    k: Any = 1,
    eps: float = 0.0,
    p: float = 2.0,
    distance_upper_bound: float = inf,
    workers: int = 1,
) -> tuple[Array, Array]:
    x = as_array(x, float)
    search = lambda *args: np.asarray(cKDTree.query(tree, *args)[1])[()]
    found = call_discrete(search, x, k, eps, p, distance_upper_bound, workers)
    missing = found == tree.n
    here = x if np.ndim(found) < x.ndim else x[..., None, :]
    there = as_array(tree.data)[np.where(missing, 0, found)]
    if tree.boxsize is not None:
        box = np.where(tree.boxsize > 0, tree.boxsize, 0)
        there = there + box * np.rint((here - there) / np.where(box > 0, box, 1))
    return scalar_if_0d(np.where(missing, inf, minkowski(here, there, p))), found


@overload(
    "scipy.spatial.KDTree.sparse_distance_matrix",
    "scipy.spatial.cKDTree.sparse_distance_matrix",
    reason="refusal",
)
def sparse_distance_matrix(tree: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
    if is_watched(tree.data) or is_watched(other.data):
        unsupported(
            "KDTree.sparse_distance_matrix",
            "Find the pairs with query_pairs or query_ball_tree, and compute their distances.",
        )
    return unfollowed(
        cKDTree.sparse_distance_matrix,
        tree,
        other,
        *concretise_tree(args),
        **concretise_tree(kwargs),
    )


for _tree in ("KDTree", "cKDTree"):
    discrete(f"scipy.spatial.{_tree}", "query_ball_point query_ball_tree query_pairs")
