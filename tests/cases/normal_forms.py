"""Schur, Hessenberg and LDL forms, least squares with constraints or sparsity, and np.matrix."""

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse import linalg as sla

from tests.cases import Case, Input, positive, real
from tests.cases.linalg import both

SPIRAL = np.array([[1.0, -4, 1], [2, 0, 1], [1, 0.5, 5]])  # one real eigenvalue and a pair
INDEFINITE = np.array([[0.0, 5, 1], [5, 0, 2], [1, 2, 1]])  # needs a pivot of two rows
TALL = np.array([[3.0, 0, 1], [0, 2, 0], [-1, 0, 5], [1, 1, 0]])
TARGET = np.array([3.0, -2, 5, 1])


def near(value):
    return Input(value.shape, -0.05, 0.05, lambda draw: value + draw)


def schur_moduli(a, *options, **more):
    """The signs and phases of the vectors change from one matrix to the next."""
    return [np.abs(part) ** 2 for part in linalg.schur(a, *options, **more)[:2]]


def truncated(a):
    """Without `rng`, some releases draw from np.random, which `jit` cannot replay."""
    u, s, vh = sla.svds(sparse.csr_array(a), k=2 - np.iscomplexobj(a), rng=0)
    return u * s @ vh


def leading_pair(a):
    values, vectors = sla.eigs(sparse.csr_array(a), k=1, v0=np.ones(3))
    return values, vectors * vectors.conj().T


def nearest_value(a, mass):
    return sla.eigs(a, 1, np.diag(mass), sigma=4.0, v0=np.ones(3), return_eigenvectors=False)


def least_of_parabola(centre):
    def with_slope(x):
        return np.sum((x - centre**2) ** 2) + centre, 2 * (x - centre**2)

    return optimize.fmin_l_bfgs_b(with_slope, np.zeros(1), bounds=[(-9, 9)], pgtol=1e-12)[:2]


def bounded_fit(a, b, high):
    found = optimize.lsq_linear(a, b, (0, high / 5 + 0.3), method="bvls")
    return found.x, found.fun, found.cost


def matrix_algebra(a, b):
    m = np.matrix(a)
    return np.asarray(m.I * b * m.H**2 @ np.ones(3))


CASES = [
    Case("scipy.linalg.schur", lambda a: schur_moduli(a, sort="rhp"), near(SPIRAL), float32=False),
    both(
        "scipy.linalg.schur complex",
        lambda a: schur_moduli(a, "complex", sort=lambda z: z.imag > 1),
        near(SPIRAL),
        float32=False,
    ),
    both("scipy.linalg.hessenberg", lambda a: linalg.hessenberg(a, calc_q=True), near(SPIRAL)),
    Case("scipy.linalg.ldl", linalg.ldl, near(INDEFINITE)),
    both("scipy.linalg.ldl upper", lambda a: linalg.ldl(a + a.conj().T, False), near(INDEFINITE)),
    Case(
        "scipy.linalg.matrix_balance",
        lambda a: linalg.matrix_balance(a * [[1, 64, 1], [1 / 64, 1, 1], [1, 1, 1]]),
        near(SPIRAL),
    ),
    Case("scipy.linalg.logm large", linalg.logm, near(4 * np.eye(4)), float32=False),
    both(
        "scipy.sparse.linalg.lsqr",
        lambda a, b: sla.lsqr(sparse.csr_array(a), b, atol=1e-14, btol=1e-14)[:4],
        near(TALL),
        near(TARGET),
        float32=False,
    ),
    Case(
        "scipy.sparse.linalg.lsmr",
        lambda a, b, damp: sla.lsmr(a.T, b, damp, 1e-14, 1e-14, maxiter=20)[:4],
        near(TALL),
        real(3),
        positive(),
        float32=False,
    ),
    both("scipy.sparse.linalg.svds", truncated, near(TALL), float32=False),
    both("scipy.sparse.linalg.eigs", leading_pair, near(SPIRAL), float32=False),
    Case(
        "scipy.sparse.linalg.eigs shifted",
        nearest_value,
        near(SPIRAL),
        near(np.ones(3)),
        float32=False,
    ),
    Case("scipy.optimize.fmin_l_bfgs_b", least_of_parabola, positive(), float32=False),
    Case("scipy.optimize.nnls", optimize.nnls, near(TALL), near(TARGET), float32=False),
    Case(
        "scipy.optimize.lsq_linear",
        bounded_fit,
        near(TALL),
        near(TARGET),
        positive(),
        float32=False,
    ),
    Case(
        "scipy.optimize.isotonic_regression",
        lambda y, w: optimize.isotonic_regression(y, weights=w).x,
        near(TARGET),
        positive(4),
        float32=False,
    ),
    Case(
        "scipy.optimize.linear_sum_assignment",
        lambda a: a[optimize.linear_sum_assignment(a)],
        near(SPIRAL),
    ),
    both("np.matrix", matrix_algebra, near(SPIRAL), real(3, 3)),
    Case("np.asmatrix", lambda a: np.asarray(np.asmatrix(a) * a), real(2, 2)),
    Case("np.bmat", lambda a: np.asarray(np.bmat([[a, a], [a.T, np.eye(2)]])), real(2, 2)),
]
