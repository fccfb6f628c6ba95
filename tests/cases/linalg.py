"""numpy.linalg."""

import numpy as np
from numpy import linalg as la

from tests.cases import Case, Input, invertible, positive_definite, real


def separated(*shape):
    """Eigenvalues and singular values are far apart, so that differences are accurate."""
    steps = np.eye(*shape[-2:]) * (1 + 1.5 * np.arange(shape[-1]))
    return Input(shape, -0.3, 0.3, lambda a: a + steps)


def spinning(n):
    """A matrix with a complex pair of eigenvalues, if it is real."""
    base = np.diag(2.0 + np.arange(n))
    base[:2, :2] = [[0, 3], [-1, 0]]
    return Input((n, n), -0.2, 0.2, lambda a: a + base)


def projector(vectors):
    return vectors @ vectors.conj().mT


def both(name, function, *inputs, **options):
    return Case(name, function, *inputs, complex=True, **options)


def wide_svd(a):
    u, s, vh = la.svd(a)
    return u[:, :1] @ vh[:1], s, projector(vh[2:].conj().T)


def leading_qr(a):
    """The third column depends on the first two, so only what precedes it is defined."""
    q, r = la.qr(np.stack([a[:, 0], a[:, 1], a[:, 0] - 2 * a[:, 1], a[:, 2]], 1))
    return q[:, :2], r[:2]


def complete_qr(a):
    q, r = la.qr(a, "complete")
    return q[:, :2], projector(q[:, 2:]), r


def every_norm(x, orders):
    return [la.norm(x, order) for order in orders]


RANK_THREE = np.diag([1.0, 2, 3, 0])

CASES = [
    both("np.linalg.solve", la.solve, invertible(2, 3, 3), real(3)),
    Case("np.linalg.solve matrix", la.solve, invertible(3, 3), real(2, 3, 2)),
    both("np.linalg.inv", la.inv, invertible(2, 3, 3)),
    both("np.linalg.slogdet", la.slogdet, invertible(2, 3, 3)),
    both("np.linalg.cholesky", la.cholesky, positive_definite(2, 3, 3)),
    both("np.linalg.cholesky upper", lambda a: la.cholesky(a, upper=True), positive_definite(3, 3)),
    both("np.linalg.det", lambda a: [la.det(a[:, :n, :n]) for n in range(5)], separated(2, 4, 4)),
    both("np.linalg.det singular", lambda a, b: la.det(a @ RANK_THREE @ b), *[real(4, 4)] * 2),
    both("np.linalg.eigh", la.eigh, separated(2, 3, 3)),
    both("np.linalg.eigh upper", lambda a: la.eigh(a, "U"), separated(3, 3)),
    Case("np.linalg.eigvalsh", la.eigvalsh, separated(3, 3)),
    both("np.linalg.eig", lambda a: [part**2 for part in la.eig(a)], separated(2, 3, 3)),
    Case("np.linalg.eig complex pair", la.eig, spinning(3)),
    Case("np.linalg.eigvals", la.eigvals, spinning(3)),
    both("np.linalg.svd", lambda a: la.svd(a, full_matrices=False), separated(2, 3, 2)),
    both("np.linalg.svd wide", wide_svd, separated(2, 4)),
    Case("np.linalg.svd null vector", lambda a: la.svd(a)[2][-1], separated(2, 3)),
    Case("np.linalg.svd hermitian", lambda a: la.svd(a, hermitian=True), separated(3, 3)),
    both("np.linalg.svdvals", la.svdvals, separated(2, 3)),
    both("np.linalg.qr", la.qr, separated(2, 3, 2)),
    both("np.linalg.qr wide", la.qr, separated(2, 3)),
    both("np.linalg.qr deficient", leading_qr, separated(4, 3)),
    both("np.linalg.qr complete", complete_qr, separated(4, 2)),
    both("np.linalg.pinv", lambda a: (la.pinv(a), la.pinv(a.mT)), separated(2, 3, 2)),
    both("np.linalg.pinv low rank", lambda a: la.pinv(a @ a.T, 1e-5), separated(3, 2)),
    Case("np.linalg.pinv truncated", lambda a: la.pinv(a, rtol=0.45), separated(3, 3)),
    Case("np.linalg.pinv hermitian", lambda a: la.pinv(a, hermitian=True), separated(3, 3)),
    both("np.linalg.lstsq", la.lstsq, separated(4, 2), real(4)),
    Case("np.linalg.lstsq underdetermined", la.lstsq, separated(2, 3), real(2, 2)),
    both(
        "np.linalg.norm", lambda x: every_norm(x, (None, 0, 1, 3, -1.5, np.inf, -np.inf)), real(3)
    ),
    both(
        "np.linalg.norm matrix",
        lambda x: every_norm(x, ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
        separated(3, 2),
    ),
    Case("np.linalg.norm axes", lambda x: la.norm(x, 1, (2, 0), keepdims=True), real(2, 3, 2)),
    Case("np.linalg.norm by order", la.norm, real(3), real(low=1.5, high=3)),
    Case("np.linalg.vector_norm", lambda x: la.vector_norm(x, axis=(0, 2), ord=3), real(2, 2, 2)),
    Case("np.linalg.matrix_norm", lambda x: la.matrix_norm(x, ord=2), separated(2, 2, 2)),
    Case("np.linalg.cond", lambda a: [la.cond(a, p) for p in (None, -2, 1)], separated(3, 3)),
    both("np.linalg.matrix_power", lambda a: la.matrix_power(a, -5), invertible(2, 2)),
    Case(
        "np.linalg.matrix_rank as a float", lambda a: a * float(la.matrix_rank(a)), invertible(2, 2)
    ),
    Case("np.linalg.multi_dot", lambda a, x: la.multi_dot([x, a, a, a.T]), real(2, 2), real(2)),
    Case("np.linalg.tensorinv", lambda a: la.tensorinv(a.reshape(2, 2, 4)), invertible(4, 4)),
    Case(
        "np.linalg.tensorsolve",
        lambda a, b: la.tensorsolve(a.reshape(2, 2, 4), b, axes=(0, 1)),
        invertible(4, 4),
        real(4),
    ),
]
