"""A slab reactor's multiplication factor, by preconditioned iterations, and a decay chain."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, expm_multiply, gmres, spilu
from scipy.special import expn, wofz


def inputs():
    return (np.array([1.1, 0.12, 0.15, 0.5]),)


def objective(p):
    D, sa, nf, T = p
    n = 8
    sa = sa * (1 + 0.1 * wofz((np.arange(n) - 3 + 1j) / np.sqrt(T)).real)
    A = sp.diags([np.full(n - 1, -D), 2 * D + sa, np.full(n - 1, -D)], [-1, 0, 1], format="csc")
    ilu = spilu(A)
    M = LinearOperator(A.shape, ilu.solve)
    phi = np.ones(n)
    for _ in range(4):
        new, _ = gmres(A, nf * phi, M=M, rtol=1e-13)
        k = new.sum() / phi.sum()
        phi = new / new.max()
    B = sp.dok_matrix((3, 3))
    B[0, 0] = -phi.mean()
    B[1, 0] = phi.mean()
    B[1, 1] = -k
    B[2, 1] = k
    return k + expm_multiply(B.tocsr(), np.eye(3)[0])[2] + expn(3, sa).sum()
