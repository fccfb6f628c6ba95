"""Connectivity, PageRank and path lengths of a graph of nearest neighbours."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse import linalg as sla
from scipy.spatial import cKDTree


def inputs():
    return np.array([0.6, 1.3, 0.85]), np.random.RandomState(0).rand(14, 2)


def objective(p, X):
    Y = X * [1, p[1]]
    d, idx = cKDTree(Y).query(Y, k=5)
    n = len(X)
    W = sp.coo_matrix(
        (
            np.exp(-(d[:, 1:].ravel() ** 2) / p[0] ** 2),
            (np.repeat(np.arange(n), 4), idx[:, 1:].ravel()),
        ),
        shape=(n, n),
    ).tocsr()
    W = W.maximum(W.T)
    L = csgraph.laplacian(W, normed=True)
    lam = np.linalg.eigvalsh(L.todense())
    P = W.multiply(1 / W.sum(axis=1))
    pr = sla.spsolve((sp.identity(n) - p[2] * P.T).tocsc(), np.full(n, (1 - p[2]) / n))
    D = csgraph.shortest_path(W, directed=False)
    return lam[1] - np.sum(pr * np.log(pr)) + D.mean()
