"""scipy.sparse and scipy.sparse.linalg."""

import numpy as np
from scipy import sparse as sp
from scipy.sparse import linalg as sla

from tests.cases import Case, real
from tests.cases.linalg import both

ROWS, COLUMNS = np.array([0, 2, 1, 0, 2, 0]), np.array([1, 0, 1, 1, 2, 0])
FIXED = sp.csr_array(np.array([[4.0, 0, 1], [0, 5, 0], [-1, 2, 6]]))
FACTORED = sla.splu(FIXED.tocsc())
FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
ENTRIES = real(6, low=-1, high=1)


def array(x, cls=sp.csr_array):
    return cls((x, (ROWS, COLUMNS)), shape=(3, 3))


def matrix(x):
    return array(x, sp.csr_matrix)


def dense(*results):
    return [r.toarray() if sp.issparse(r) else np.asarray(r) for r in results]


def on_array(name, function, **options):
    def run(x):
        result = function(array(x))
        return dense(*result) if isinstance(result, tuple) else dense(result)

    return Case(name, run, ENTRIES, **{"float32": False} | options)


def in_format(x, name):
    a = getattr(sp, name)(array(x, sp.coo_array))
    return dense(a, a.T @ x[:3], x[3:] @ a, (2 * a - a.T).tocsc())


def assembled(x, cls):
    a = cls((3, 3))
    for i in range(2):
        a[i, i] += x[i]
        a[i + 1, i] = x[i] * a[i, i]
        a[np.ix_([i, 2], [i, 2])] += np.outer(x[:2], x[2:4])
    a[0, :] = 0
    a[0, 1] = 1.0
    a.setdiag(x[4:], 1)
    return dense(a.tocsr(), a[1:, :2])


def edited(x):
    a = FIXED.copy()
    a.data *= x
    a[1, 1] = x[0] ** 2
    a *= x[1]
    a.eliminate_zeros()
    a.sort_indices()
    return a @ x[:3]


def chain(x):
    """Symmetric and positive definite, with eigenvalues far apart."""
    return sp.diags([x[1:] / 4, x / 4 + np.arange(1.0, 7), x[1:] / 4], [-1, 0, 1], format="csc")


def modes(x):
    values, vectors = sla.eigsh(chain(x), 2, sp.diags(1 + x / 9), sigma=0, v0=np.ones(6))
    return values, vectors**2, sla.eigsh(chain(x), 2, return_eigenvectors=False, v0=np.ones(6))


def wide(name, function, *inputs, **options):
    return Case(name, function, *(inputs or [ENTRIES]), float32=False, **options)


CASES = [
    *(
        wide(f"scipy.sparse.{name}", lambda x, name=name: in_format(x, name))
        for name in (f"{format}_{kind}" for format in FORMATS for kind in ("array", "matrix"))
    ),
    wide("scipy.sparse.csr_array constant", lambda x: (FIXED @ x, x @ FIXED), real(3, 3)),
    both("scipy.sparse.csr_array dense", lambda x: sp.csr_array(x) @ x[0], real(2, 2)),
    wide(
        "scipy.sparse.csr_matrix compressed",
        lambda x: sp.csr_matrix((x, FIXED.indices, FIXED.indptr)) * x[:3],
    ),
    wide("scipy.sparse.csr_array edited", edited),
    wide("scipy.sparse.lil_matrix assembly", lambda x: assembled(x, sp.lil_matrix)),
    wide("scipy.sparse.dok_array assembly", lambda x: assembled(x, sp.dok_array)),
    wide(
        "scipy.sparse.csr_matrix dense results",
        lambda x: dense(
            matrix(x).sum(1), matrix(x).mean(0).A1, matrix(x).todense() * matrix(x).todense()
        ),
    ),
    on_array(
        "scipy.sparse.csr_array slices", lambda a: (a[[2, 0]][:, 1:], a[0, 1], a[[0, 2], [1, 2]])
    ),
    on_array(
        "scipy.sparse.csr_array products",
        lambda a: (a @ a, a * a.T, FIXED.dot(a), a * np.arange(3.0)),
        complex=True,
    ),
    on_array(
        "scipy.sparse.csr_array sums",
        lambda a: (a + FIXED, a - np.eye(3), a.sum(0), a.mean(), a.trace()),
    ),
    on_array(
        "scipy.sparse.csr_array entrywise",
        lambda a: (abs(a), -a / 3, a**2, a.tanh(), a.conj(), a.maximum(a.T / 2)),
    ),
    on_array(
        "scipy.sparse.csr_array moves", lambda a: (a.diagonal(), a.reshape(1, 9), a.astype(complex))
    ),
    wide(
        "scipy.sparse.diags",
        lambda x: dense(sp.diags([x[0], x[:3], 1.0], [-1, 0, 2], shape=(3, 3))),
    ),
    wide("scipy.sparse.diags_array", lambda x: dense(sp.diags_array(x, offsets=1))),
    wide("scipy.sparse.spdiags", lambda x: dense(sp.spdiags(x.reshape(2, 3), [0, 1], 3, 3))),
    on_array("scipy.sparse.kron", lambda a: sp.kron(sp.eye(2), a, "csr")),
    on_array("scipy.sparse.kronsum", lambda a: sp.kronsum(a, FIXED)),
    on_array("scipy.sparse.bmat", lambda a: sp.bmat([[a, None], [FIXED, a.T]])),
    on_array("scipy.sparse.block_array", lambda a: sp.block_array([[a, a]], format="csc")),
    on_array("scipy.sparse.block_diag", lambda a: sp.block_diag([a, np.eye(2)])),
    on_array("scipy.sparse.hstack", lambda a: sp.hstack([a, FIXED])),
    on_array("scipy.sparse.vstack", lambda a: sp.vstack([a, FIXED])),
    on_array("scipy.sparse.find", lambda a: sp.find(a)[2]),
    on_array("scipy.sparse.tril", sp.tril),
    on_array("scipy.sparse.triu", lambda a: sp.triu(a, 1)),
    wide(
        "scipy.sparse.linalg.spsolve", lambda x: sla.spsolve(array(x) + FIXED, x[:3]), complex=True
    ),
    wide("scipy.sparse.linalg.splu", lambda x: sla.splu(chain(x)).solve(x, "H"), complex=True),
    wide("scipy.sparse.linalg.splu constant", lambda x: FACTORED.solve(x.reshape(3, 2), "T")),
    wide("scipy.sparse.linalg.factorized", lambda x: sla.factorized(chain(x))(x)),
    wide(
        "scipy.sparse.linalg.spsolve_triangular",
        lambda x: sla.spsolve_triangular(sp.tril(chain(x), format="csr"), x),
    ),
    wide("scipy.sparse.linalg.inv", lambda x: dense(sla.inv(chain(x)))),
    *(
        wide(
            f"scipy.sparse.linalg.{name}",
            lambda x, name=name: getattr(sla, name)(chain(x), x, rtol=1e-13)[0],
        )
        for name in (
            "bicg",
            "bicgstab",
            "cg",
            "cgs",
            "gcrotmk",
            "gmres",
            "lgmres",
            "minres",
            "qmr",
            "tfqmr",
        )
    ),
    wide(
        "scipy.sparse.linalg.LinearOperator",
        lambda x: sla.cg(sla.LinearOperator((6, 6), lambda v: (3 + x) * v), x, rtol=1e-13)[0],
    ),
    wide("scipy.sparse.linalg.expm", lambda x: dense(sla.expm(array(x, sp.csc_array)))),
    wide("scipy.sparse.linalg.expm_multiply", lambda x: sla.expm_multiply(array(x), x[:3])),
    on_array("scipy.sparse.linalg.matrix_power", lambda a: sla.matrix_power(a, 3)),
    wide("scipy.sparse.linalg.eigsh", modes),
    on_array(
        "scipy.sparse.linalg.norm", lambda a: (sla.norm(a), sla.norm(a, 1), sla.norm(a, axis=1))
    ),
]
