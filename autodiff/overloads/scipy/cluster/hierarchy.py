"""Agglomerative clustering. SciPy chooses the merges, and their heights are computed again."""

from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial import distance

from autodiff.overloads.opaque import call_discrete, discrete
from autodiff.overloads.table import overload
from autodiff.overloads.tools import concretise_tree, followed, inexact
from gradients.operation import Array
from gradients.rules.arithmetic import cone_root

discrete("scipy.cluster.hierarchy", "leaves_list fcluster fclusterdata cut_tree")

# The distance from each cluster, of size `n`, to the union of two of sizes `p` and `q`. These
# lie at the distances `a` and `b` from it, and `c` apart. The last three work on squares.
_UPDATES = {
    "single": lambda a, b, c, p, q, n: np.minimum(a, b),
    "complete": lambda a, b, c, p, q, n: np.maximum(a, b),
    "average": lambda a, b, c, p, q, n: (p * a + q * b) / (p + q),
    "weighted": lambda a, b, c, p, q, n: (a + b) / 2,
    "centroid": lambda a, b, c, p, q, n: (p * a + q * b - p * q * c / (p + q)) / (p + q),
    "median": lambda a, b, c, p, q, n: (a + b) / 2 - c / 4,
    "ward": lambda a, b, c, p, q, n: ((n + p) * a + (n + q) * b - n * c) / (n + p + q),
}


@overload("scipy.cluster.hierarchy.linkage", reason="compiled")
def linkage(
    y: Any, method: str = "single", metric: Any = "euclidean", optimal_ordering: bool = False
) -> Array:
    y = inexact(y)
    merges = concretise_tree(call_discrete(_merges, y, method, metric, optimal_ordering))
    squares = method in ("centroid", "median", "ward")
    y = y if y.ndim == 1 else followed(distance.pdist)(y, metric)
    table = followed(distance.squareform)(y * y if squares else y).astype(float)
    rows, sizes, heights = list(range(len(table))), np.ones(len(table)), []
    for first, second, _ in merges.tolist():
        i, j = rows[first], rows[second]
        heights.append(table[i, j])
        united = _UPDATES[method](table[i], table[j], heights[-1], sizes[i], sizes[j], sizes)
        table[i], table[:, i] = united, united
        sizes[i] += sizes[j]
        rows.append(i)
    column = cone_root(np.stack(heights)) if squares else np.stack(heights)
    return np.column_stack([merges[:, :2], column, merges[:, 2]])


def _merges(*args: Any) -> np.ndarray:
    return hierarchy.linkage(*args)[:, [0, 1, 3]].astype(np.intp)
