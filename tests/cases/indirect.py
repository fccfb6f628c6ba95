"""Rules and overloads that programs reach only through other code, or at a higher order."""

import contextlib
import itertools
from types import SimpleNamespace

import numpy as np
from numpy.linalg import _umath_linalg
from scipy import sparse, spatial, stats
from scipy.special import _ufuncs

import autodiff as ad
from tests.cases import Case, positive, real, unit

SINGULAR = np.diag([0.0, 1, 2, 3, 4]) @ (np.eye(5) + np.cos(np.arange(25.0)).reshape(5, 5) / 4)

# Each is private, so a release of SciPy may lack it.
PRIVATE = {
    "_log1mexp": real(3, low=-3, high=-0.2),
    "_scaled_exp1": positive(3),
}


def quantiles(distribution, p):
    return p * (distribution.ppf(0.37, 9, p) + distribution.isf(0.37, 9, p))


@contextlib.contextmanager
def filled_with(x):
    out = np.zeros(2)
    out[0] = x**3
    yield out


def through_a_context(x):
    with filled_with(x) as out:
        return out * x


def through_an_attribute(x, name="value"):
    holder = SimpleNamespace()
    setattr(holder, name, x**3)
    return holder.value * (id(holder.value) == id(getattr(holder, name)))


def weighted_distances(x):
    tree = spatial.KDTree([[0.0, 0.0], [1.0, 0.5], [3.0, 3.0]])
    return tree.sparse_distance_matrix(tree, 2 + x[0] / 10).toarray() @ x**3


CASES = [
    Case(
        "the ufunc behind solve",
        lambda a, b: _umath_linalg.solve1(a + 4 * np.eye(3), b),
        real(3, 3),
        real(3),
    ),
    Case("contextlib.contextmanager", through_a_context, real()),
    Case("setattr and id", through_an_attribute, real(2), compiles=False),
    Case("itertools.starmap", lambda x: list(itertools.starmap(np.hypot, x)), positive(2, 2)),
    Case(
        "scipy.sparse.csr_array negated", lambda x: sparse.csr_array(x).__neg__() @ x[0], real(2, 2)
    ),
    Case(
        "scipy.spatial.KDTree.sparse_distance_matrix of constants",
        weighted_distances,
        real(3),
        compiles=False,
    ),
    *(
        Case(f"scipy.special._ufuncs.{name}", getattr(_ufuncs, name), points, float32=False)
        for name, points in PRIVATE.items()
        if hasattr(_ufuncs, name)
    ),
    Case("scipy.stats.binom quantiles", lambda p: quantiles(stats.binom, p), unit(2)),
    Case("scipy.stats.nbinom quantiles", lambda p: quantiles(stats.nbinom, p), unit(2)),
    Case(
        "np.linalg.det Hessian at a singular matrix",
        lambda v: ad.hvp(np.linalg.det)(SINGULAR, v * v),
        real(5, 5),
        float32=False,
    ),
]
