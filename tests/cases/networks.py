"""scipy.sparse.csgraph, scipy.cluster and boundary value problems."""

from functools import partial

import numpy as np
from scipy import integrate, sparse
from scipy.cluster import hierarchy, vq
from scipy.sparse import csgraph

from tests.cases import Case, positive, real

# In some releases, SciPy's own minimum_spanning_tree takes no other type of index.
STARTS, ENDS = np.array([[0, 1, 2, 3, 0, 1, 2], [1, 2, 3, 0, 2, 0, 4]], np.int32)


def graph(x):
    return sparse.csr_array((x, (STARTS, ENDS)), shape=(5, 5))


def lengths(search, x):
    return search(graph(x), directed=False), search(graph(x).toarray())[:4]


def heights(x):
    methods = "single", "complete", "average", "weighted", "centroid", "median", "ward"
    return [hierarchy.linkage(x, method) for method in methods]


def buckling(x):
    """An eigenvalue problem on an interval whose length is watched."""
    mesh = np.linspace(0, 1, 7)
    solution = integrate.solve_bvp(
        lambda t, y, p: np.vstack([y[1], -p[0] * y[0]]),
        lambda a, b, p: np.array([a[0], b[0], a[1] - x[0]]),
        (2 + x[1] / 4) * mesh,
        [np.sin(np.pi * mesh), np.cos(np.pi * mesh)],
        p=[2.0],
        tol=1e-4,
        bc_tol=1e-12,
    )
    return solution.p, solution.sol(0.8)


CASES = [
    *(
        Case(f"scipy.sparse.csgraph.{name}", partial(lengths, getattr(csgraph, name)), positive(7))
        for name in ("shortest_path", "dijkstra", "floyd_warshall", "bellman_ford", "johnson")
    ),
    Case(
        "scipy.sparse.csgraph.minimum_spanning_tree",
        lambda x: csgraph.minimum_spanning_tree(graph(x)).toarray(),
        positive(7),
    ),
    Case(
        "scipy.sparse.csgraph.connected_components",
        lambda x: x[csgraph.connected_components(graph(x), connection="strong")[1]],
        positive(7),
    ),
    Case("scipy.cluster.vq.vq", lambda x, book: vq.vq(x, book)[1], real(4, 2), real(2, 2)),
    Case("scipy.cluster.hierarchy.linkage", heights, real(4, 2), float32=False),
    Case("scipy.integrate.solve_bvp", buckling, positive(2), float32=False, rtol=1e-3),
]
