"""Newton's method on the power flow of a five-bus grid, by the reactances of its lines."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve


def inputs():
    return (np.array([0.06, 0.24, 0.18, 0.18, 0.12, 0.03, 0.24]),)


def objective(x):
    f = np.array([0, 0, 1, 1, 1, 2, 3])
    t = np.array([1, 2, 2, 3, 4, 3, 4])
    nl, nb = 7, 5
    ys = 1 / (x / 3 + 1j * x)
    C = sp.csr_matrix((np.ones(nl), (range(nl), f)), (nl, nb)) - sp.csr_matrix(
        (np.ones(nl), (range(nl), t)), (nl, nb)
    )
    Y = (C.T * sp.diags(ys) * C + sp.eye(nb) * 0.03j).tocsr()
    S = np.array([0, 0.2 + 0.2j, -0.45 - 0.15j, -0.4 - 0.05j, -0.6 - 0.1j])
    V = np.ones(nb, complex)
    V[0] = 1.06
    Va, Vm = np.angle(V), abs(V)
    pq = np.arange(1, nb)
    for _ in range(20):
        mis = V * np.conj(Y * V) - S
        F = np.r_[mis[pq].real, mis[pq].imag]
        if np.linalg.norm(F, np.inf) < 1e-13:
            break
        dV = sp.csr_matrix((V, (range(nb), range(nb))))
        dI = sp.diags(Y * V)
        dN = sp.diags(V / abs(V))
        dSm = dV * np.conj(Y * dN) + np.conj(dI) * dN
        dSa = 1j * dV * np.conj(dI - Y * dV)
        J = sp.vstack(
            [
                sp.hstack([dSa[np.array([pq]).T, pq].real, dSm[np.array([pq]).T, pq].real]),
                sp.hstack([dSa[pq][:, pq].imag, dSm[pq][:, pq].imag]),
            ],
            format="csr",
        )
        dx = -1 * spsolve(J, F)
        Va[pq] += dx[:4]
        Vm[pq] += dx[4:]
        V = Vm * np.exp(1j * Va)
    return (V * np.conj(Y @ V)).real.sum() + np.ptp(Vm)
