"""Products of vectors, matrices and tensors."""

import numpy as np

from tests.cases import Case, real

V, M, CUBE = real(3), real(2, 3), real(2, 3, 2)
MODES = ("full", "same", "valid")

MATMUL_SHAPES = {
    "vectors": [(3,), (3,)],
    "matrices": [(2, 3), (3, 2)],
    "matrix and vector": [(2, 2, 3), (3,)],
    "vector and matrix": [(3,), (2, 3, 2)],
    "batch and matrix": [(2, 2, 3), (3, 2)],
    "broadcast": [(2, 1, 2, 3), (3, 3, 2)],
    "empty": [(2, 0), (0, 3)],
}
EINSUM_SHAPES = {
    "ij,jk": [(2, 3), (3, 2)],
    "iij->j": [(2, 2, 3)],
    "bij,bkj->kbi": [(2, 2, 3), (2, 4, 3)],
    "...i,...i->...": [(2, 1, 3), (4, 3)],
    "i,ij,j,": [(2,), (2, 3), (3,), ()],
    "ij,k->kj": [(2, 3), (2,)],
}


def in_each_mode(function):
    return lambda a, v: [function(*pair, mode) for pair in ((a, v), (v, a)) for mode in MODES]


def draws(shapes):
    return [real(*shape) for shape in shapes]


CASES = [
    *(
        Case(f"np.matmul {name}", np.matmul, *draws(shapes), complex=True)
        for name, shapes in MATMUL_SHAPES.items()
    ),
    *(
        Case(f"np.einsum {spec}", lambda *xs, spec=spec: np.einsum(spec, *xs), *draws(shapes))
        for spec, shapes in EINSUM_SHAPES.items()
    ),
    Case("np.einsum sublists", lambda a, b: np.einsum(a, [..., 1], b, [1], [...]), M, V),
    Case("np.einsum complex", lambda a: np.einsum("ij,kj->ik", a, a.conj()), M, complex=True),
    Case("np.dot", lambda a, b: (np.dot(a, b), np.dot(2.0, a)), M, CUBE, complex=True),
    Case("ndarray.dot", lambda a, v: (a.dot(v), np.ones((2, 3), int).dot(v)), M, V),
    Case("np.vdot", np.vdot, M, M, complex=True),
    Case("np.inner", lambda a, b: (np.inner(a, b), np.inner(a[0], b[0, 0])), M, real(2, 2, 3)),
    Case("np.outer", np.outer, M, V, complex=True),
    Case("np.kron", lambda a, v: (np.kron(a, a.T), np.kron(v, a), np.kron(2, v)), M, V),
    Case("np.tensordot", lambda a, b: np.tensordot(a, b, ([1, 0], [1, 2])), M, CUBE, complex=True),
    Case("np.tensordot count", lambda a, b: [np.tensordot(a, b, n) for n in (0, 2)], M, CUBE),
    Case("np.cross", lambda a, b: (np.cross(a, b), np.cross(a.T, a.T**2, axis=0)), M, V),
    Case("np.vecdot", np.vecdot, M, V, complex=True),
    Case("np.matvec", lambda a, v: (np.matvec(a, v), np.matvec(a[0], v)), CUBE, real(2, 2)),
    Case("np.vecmat", np.vecmat, M, CUBE, complex=True),
    Case("np.convolve", in_each_mode(np.convolve), real(5), real(2), complex=True),
    Case("np.convolve equal lengths", in_each_mode(np.convolve), V, V),
    Case("np.correlate", in_each_mode(np.correlate), real(5), real(4), complex=True),
]
