"""scipy.linalg."""

import numpy as np
from scipy import linalg as la

from tests.cases import Case, Input, invertible, positive, positive_definite, real
from tests.cases.linalg import both, projector, separated, spinning

STRUCTURES = ["gen", "sym", "her", "pos", "diagonal", "tridiagonal", "banded"]
STRUCTURES += ["lower triangular", "upper triangular"]
RAMP = 2.0 * np.arange(4)
NEGATIVE = np.diag([-1.0, 1, 1])


def small(*shape):
    return real(*shape, low=-0.4, high=0.4)


def band(rows, n, diagonal):
    """Diagonally dominant, with the main diagonal in that row."""
    return Input((rows, n), -0.5, 0.5, lambda a: a + 3 * (np.arange(rows) == diagonal)[:, None])


def peaked(n):
    return Input((n,), -0.5, 0.5, lambda c: c + 3 * (np.arange(n) == 0))


def up_to_sign(values, vectors):
    """LAPACK's signs jump from one point to the next."""
    return values, vectors * vectors[:1].conj()


def least_squares(a, b):
    x, residues, _, s = la.lstsq(a, b)
    return x, np.real(residues), s  # their type differs between releases


def riccati(solver):
    def solve(a, b, q, r, e=None, s=None):
        return solver(a, b, projector(q), projector(r), e, s)

    return solve


def wide(function):
    """For functions that SciPy computes in double precision in some releases only."""
    return lambda a, *rest: function(a.astype(np.result_type(a, float)), *rest)


SYSTEM = small(2, 2), separated(2, 2), separated(2, 2), separated(2, 2)

CASES = [
    both(
        "scipy.linalg.solve",
        lambda a, b: [la.solve(a, b, assume_a=kind) for kind in STRUCTURES],
        invertible(3, 3),
        real(3),
    ),
    Case(
        "scipy.linalg.solve lower transposed",
        lambda a, b: [la.solve(a, b, True, assume_a=k, transposed=True) for k in STRUCTURES[:4]],
        invertible(3, 3),
        real(3, 2),
    ),
    Case("scipy.linalg.inv", la.inv, invertible(3, 3)),
    Case("scipy.linalg.det", la.det, separated(2, 3, 3)),
    both(
        "scipy.linalg.solve_triangular",
        lambda a, b: [la.solve_triangular(a, b, t, t == 1, t == 2) for t in range(3)],
        invertible(3, 3),
        real(3),
    ),
    both("scipy.linalg.cholesky", la.cholesky, positive_definite(3, 3)),
    Case(
        "scipy.linalg.cho_factor", lambda a: np.triu(la.cho_factor(a)[0]), positive_definite(3, 3)
    ),
    both(
        "scipy.linalg.cho_solve",
        lambda a, b: [la.cho_solve(la.cho_factor(a, lower), b) for lower in (False, True)],
        positive_definite(3, 3),
        real(3),
    ),
    both("scipy.linalg.lu", lambda a: la.lu(a[[1, 2, 0]]), separated(3, 2)),
    Case("scipy.linalg.lu wide", lambda a: la.lu(a[:, ::-1], permute_l=True), separated(2, 2, 3)),
    Case("scipy.linalg.lu_factor", lambda a: la.lu_factor(a[::-1]), invertible(3, 3)),
    both(
        "scipy.linalg.lu_solve",
        lambda a, b: [la.lu_solve(la.lu_factor(a[[1, 2, 0]]), b, trans) for trans in range(3)],
        invertible(3, 3),
        real(3),
    ),
    both(
        "scipy.linalg.solve_banded",
        lambda ab, b: la.solve_banded((2, 1), ab, b),
        band(4, 5, 1),
        real(5, 2),
    ),
    both("scipy.linalg.solveh_banded", la.solveh_banded, band(3, 4, 2), real(4)),
    Case(
        "scipy.linalg.solveh_banded lower",
        lambda ab, b: la.solveh_banded(ab, b, lower=True),
        band(2, 4, 0),
        real(4),
    ),
    both("scipy.linalg.cholesky_banded", la.cholesky_banded, band(3, 35, 2)),
    Case(
        "scipy.linalg.cho_solve_banded",
        lambda ab, b: la.cho_solve_banded((la.cholesky_banded(ab, lower=True), True), b),
        band(2, 4, 0),
        real(4),
    ),
    both("scipy.linalg.solve_toeplitz", la.solve_toeplitz, peaked(3), real(3, 2)),
    Case("scipy.linalg.solve_circulant", la.solve_circulant, peaked(3), real(3)),
    Case(
        "scipy.linalg.matmul_toeplitz", lambda c, r: la.matmul_toeplitz((c, r), r), *[real(3)] * 2
    ),
    both("scipy.linalg.lstsq", least_squares, separated(4, 2), real(4)),
    Case("scipy.linalg.pinv", la.pinv, separated(2, 3)),
    both("scipy.linalg.pinvh", lambda a: la.pinvh(a, lower=False), separated(3, 3)),
    Case("scipy.linalg.norm", lambda a: (la.norm(a), la.norm(a[0]) * a), real(2, 3)),
    Case("scipy.linalg.qr", lambda a: la.qr(a, pivoting=True), separated(3, 2)),
    Case("scipy.linalg.qr triangle", lambda a: la.qr(a, mode="r"), separated(4, 2)),
    both("scipy.linalg.rq", lambda a: la.rq(a[:, ::-1][::-1], mode="economic"), separated(2, 3)),
    Case("scipy.linalg.qr_multiply", la.qr_multiply, separated(3, 2), real(3)),
    Case("scipy.linalg.svd", la.svd, separated(3, 2)),
    both("scipy.linalg.svd gesvd", lambda a: la.svd(a, lapack_driver="gesvd"), separated(2, 2)),
    Case("scipy.linalg.svdvals", la.svdvals, separated(3, 2)),
    Case("scipy.linalg.diagsvd", lambda s: la.diagsvd(s, 3, 2), real(2)),
    Case("scipy.linalg.orth", la.orth, separated(3, 2)),
    both("scipy.linalg.null_space", lambda a: projector(la.null_space(a)), separated(2, 4)),
    Case("scipy.linalg.subspace_angles", la.subspace_angles, separated(4, 2), real(4, 1)),
    both("scipy.linalg.polar", lambda a: (la.polar(a), la.polar(a.T, "left")), separated(3, 2)),
    both("scipy.linalg.orthogonal_procrustes", la.orthogonal_procrustes, *[separated(3, 2)] * 2),
    both("scipy.linalg.eigh", lambda a: up_to_sign(*la.eigh(a)), separated(3, 3)),
    Case(
        "scipy.linalg.eigh_tridiagonal",
        lambda d, e: up_to_sign(*la.eigh_tridiagonal(d + RAMP, e)),
        small(4),
        small(3),
    ),
    Case(
        "scipy.linalg.eigh_tridiagonal lowest",
        lambda d, e: up_to_sign(*la.eigh_tridiagonal(d + RAMP, e, select="i", select_range=(0, 1))),
        small(4),
        small(3),
    ),
    Case(
        "scipy.linalg.eigvalsh_tridiagonal",
        lambda d, e: la.eigvalsh_tridiagonal(d + RAMP, e),
        small(4),
        small(3),
    ),
    both("scipy.linalg.eig_banded", lambda a: up_to_sign(*la.eig_banded(a + RAMP)), small(2, 4)),
    both("scipy.linalg.eigvals_banded", lambda a: la.eigvals_banded(a + RAMP, True), small(3, 4)),
    both(
        "scipy.linalg.eigh generalised",
        lambda a, b: [la.eigh(a, np.eye(3) + b / 4, type=t, lower=t < 3) for t in (1, 2, 3)],
        separated(3, 3),
        small(3, 3),
    ),
    Case("scipy.linalg.eigh subset", lambda a: la.eigh(a, subset_by_index=[1, 2]), separated(4, 4)),
    Case(
        "scipy.linalg.eigvalsh", lambda a: la.eigvalsh(a, subset_by_value=(1.8, 9)), separated(3, 3)
    ),
    # The signs of the vectors depend on the precision.
    both("scipy.linalg.eig", la.eig, separated(3, 3), float32=False),
    Case("scipy.linalg.eig right", lambda a: la.eig(a)[1] ** 2, separated(3, 3)),
    Case("scipy.linalg.eig left", lambda a: [x**2 for x in la.eig(a, left=True)], separated(3, 3)),
    Case(
        "scipy.linalg.eig generalised",
        lambda a, b: [np.abs(x) for x in la.eig(a, np.eye(3) + b / 4, left=True)],
        spinning(3),
        small(3, 3),
    ),
    Case("scipy.linalg.eigvals", la.eigvals, spinning(3)),
    both("scipy.linalg.expm", la.expm, real(2, 2, 2, low=-1, high=1)),
    Case("scipy.linalg.expm_frechet", wide(la.expm_frechet), small(2, 2), real(2, 2)),
    # Before release 1.16, SciPy may give the real root of a real matrix a complex type.
    both("scipy.linalg.sqrtm", lambda a: la.sqrtm(a) + 0j, invertible(3, 3)),
    both("scipy.linalg.logm", wide(la.logm), invertible(2, 2)),
    Case(
        "scipy.linalg.logm negative", wide(lambda a: la.logm(NEGATIVE[:2, :2] @ a)), separated(2, 2)
    ),
    Case(
        "scipy.linalg.fractional_matrix_power",
        wide(la.fractional_matrix_power),
        invertible(2, 2),
        real(low=0.2, high=0.8),
        float32=False,
    ),
    Case("scipy.linalg.signm", lambda a: la.signm(NEGATIVE @ a), separated(3, 3)),
    Case("scipy.linalg.funm", lambda a: la.funm(a, np.sin), spinning(3)),
    *(
        Case(f"scipy.linalg.{name}", getattr(la, name), small(2, 2))
        for name in ("cosm", "sinm", "tanm", "coshm", "sinhm", "tanhm")
    ),
    both(
        "scipy.linalg.solve_sylvester",
        la.solve_sylvester,
        invertible(3, 3),
        invertible(2, 2),
        real(3, 2),
    ),
    both(
        "scipy.linalg.solve_continuous_lyapunov",
        la.solve_continuous_lyapunov,
        invertible(2, 2),
        real(2, 2),
    ),
    both(
        "scipy.linalg.solve_discrete_lyapunov", la.solve_discrete_lyapunov, small(2, 2), real(2, 2)
    ),
    *(
        case
        for solver in (la.solve_continuous_are, la.solve_discrete_are)
        for name in [f"scipy.linalg.{solver.__name__}"]
        for case in (
            Case(name, riccati(solver), *SYSTEM),
            both(
                f"{name} generalised",
                riccati(solver),
                *SYSTEM,
                separated(2, 2),
                small(2, 2),
                float32=False,
            ),
        )
    ),
    both("scipy.linalg.toeplitz", la.toeplitz, real(3)),
    Case("scipy.linalg.hankel", la.hankel, real(3), real(2)),
    Case("scipy.linalg.circulant", la.circulant, real(3)),
    Case("scipy.linalg.block_diag", lambda a, b: la.block_diag(a, 1.0, b), real(2, 2), real(2)),
    Case("scipy.linalg.companion", la.companion, positive(3)),
    Case("scipy.linalg.leslie", la.leslie, real(3), real(2)),
    Case("scipy.linalg.fiedler", la.fiedler, real(3)),
    Case("scipy.linalg.fiedler_companion", la.fiedler_companion, positive(4)),
    Case("scipy.linalg.convolution_matrix", lambda a: la.convolution_matrix(a, 4, "same"), real(3)),
    Case("scipy.linalg.khatri_rao", la.khatri_rao, real(2, 2), real(3, 2)),
    Case("scipy.linalg.bandwidth", lambda a: a * float(la.bandwidth(a)[0]), real(2, 2)),
    Case("scipy.linalg.issymmetric", lambda a: a if la.issymmetric(a) else -a, real(2, 2)),
    Case("scipy.linalg.ishermitian", lambda a: a if la.ishermitian(a) else -a, real(2, 2)),
]
