"""Linear algebra at singular matrices, repeated eigenvalues and extreme scales."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from scipy.sparse import linalg as sla

import autodiff as ad
from tests.releases import SCIPY

WEIGHTS = np.array([[1.0, 2, -1], [0.5, 5, 3], [4, -2, 1.5]])
EYE = np.eye(3)


def weighted(function):
    return lambda a: np.sum(WEIGHTS * function(a))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (linalg.expm, np.e * WEIGHTS),
        (linalg.sqrtm, WEIGHTS / 2),
        (linalg.logm, WEIGHTS),
        (lambda a: linalg.fractional_matrix_power(a, 0.3), 0.3 * WEIGHTS),
        (np.linalg.pinv, -WEIGHTS),
        (linalg.pinv, -WEIGHTS),
        (lambda a: linalg.pinvh((a + a.T) / 2), -(WEIGHTS + WEIGHTS.T) / 2),
        (lambda a: np.linalg.lstsq(a, EYE)[0], -WEIGHTS),
        (lambda a: linalg.polar(a)[0], (WEIGHTS - WEIGHTS.T) / 2),
        (lambda a: linalg.orthogonal_procrustes(EYE, a)[0], (WEIGHTS - WEIGHTS.T) / 2),
    ],
)
def test_smooth_functions_work_at_the_identity(function, expected):
    assert_allclose(ad.grad(weighted(function))(EYE), expected, atol=1e-12)


@pytest.mark.parametrize(
    "vectors",
    [
        lambda a: np.linalg.eigh(a)[1],
        lambda a: np.linalg.eig(a)[1].real,
        lambda a: np.linalg.svd(a)[0],
        lambda a: linalg.eigh(a, subset_by_index=[0, 0])[1],
        lambda a: linalg.eigh_tridiagonal(np.diag(a), a[0, 1:], False, "i", (0, 0))[1],
        lambda a: np.linalg.svd(a[:, :1])[0][:, 2],
    ],
)
def test_vectors_of_a_repeated_value_are_refused(vectors):
    with pytest.raises(ad.AutodiffError, match=r"(?s)repeated.*test_linalg\.py"):
        ad.grad(weighted(vectors))(EYE)


@pytest.mark.parametrize(
    "largest", [lambda a: np.linalg.eigvalsh(a)[-1], lambda a: np.linalg.norm(a, 2)]
)
def test_tied_values_share_equally(largest):
    assert_allclose(ad.grad(largest)(EYE), EYE / 3, atol=1e-15)


def test_small_eigenvalues_beside_a_huge_one_are_not_tied():
    gradient = ad.grad(lambda a: np.linalg.eigvalsh(a)[0])(np.diag([1.0, 2, 1e20]))
    assert_allclose(gradient, np.diag([1.0, 0, 0]))


def test_nuclear_norm_has_the_least_subgradient():
    gradient = ad.grad(lambda a: np.linalg.norm(a, "nuc"))(np.ones((3, 3)))
    assert_allclose(gradient, np.ones((3, 3)) / 3)


@pytest.mark.parametrize("order", [None, 1, 3, 0.5, -1, np.inf])
def test_every_norm_is_flat_at_zero(order):
    assert_allclose(ad.grad(lambda x: np.linalg.norm(x, order))(np.zeros(3)), 0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scipys_norm_at_extreme_scales(scale):
    assert_allclose(ad.grad(lambda x: linalg.norm(x))(scale * np.array([3.0, 4])), [0.6, 0.8])


def test_determinant_of_rank_two_below_full_has_curvature():
    a, direction = np.diag([2.0, 3, 0, 0]), np.diag([0.0, 0, 1, 0])
    assert_allclose(ad.grad(np.linalg.det)(a), 0)
    assert_allclose(ad.hvp(np.linalg.det)(a, direction), np.diag([0.0, 0, 0, 6]), atol=1e-14)


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_leading_columns_of_a_stack_with_a_deficient_matrix(mode):
    stack = np.array([[[3.0, 0], [4, 0], [1, 0]], [[1, 2], [0, 1], [2, 2]]])

    def by_qr(a):
        q, r = np.linalg.qr(a, mode)
        return np.sum(q[:, 0, 0] ** 2 + r[:, 0, 0] * r[:, 0, 1])

    def by_hand(a):
        first = a[..., 0]
        return np.sum(first[:, 0] ** 2 / np.sum(first**2, 1)) + np.sum(first * a[..., 1])

    assert_allclose(ad.grad(by_qr)(stack), ad.grad(by_hand)(stack), atol=1e-14)
    assert_allclose(ad.hessian(by_qr)(stack), ad.hessian(by_hand)(stack), atol=1e-14)


def test_cofactors_survive_a_determinant_that_underflows():
    assert_allclose(ad.grad(np.linalg.det)(1e-100 * np.eye(4)) * 1e300, np.eye(4))


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize(
    ("function", "a", "reason"),
    [
        (lambda a: np.linalg.eigvals(a)[0].real, [[1.0, 1], [0, 1]], "too few eigenvectors"),
        (lambda a: linalg.sqrtm(a), [[1.0, 0], [0, 0]], "infinite slope"),
        (lambda a: np.linalg.qr(a)[0], [[1.0, 2], [2, 4]], "dependent columns"),
        (lambda a: linalg.schur(a)[1], [[1.0, 0], [0, 1]], "repeated"),
        (lambda a: linalg.schur(a)[1], [[1.0, -2], [2, 1]], "pure rotation"),
        (lambda a: sla.eigs(a, 1)[0].real, np.diag([1.0, 2, 3, 3]), "repeated"),
        (lambda a: linalg.hessenberg(a), np.eye(3), "zero below its diagonal"),
        (lambda a: linalg.ldl(a)[0], [[0.0, 0], [0, 1]], "zero pivot"),
        (lambda a: np.linalg.svd(a * (1 + 2j))[2][0].real, [[1.0, 2, 0], [3, 4, 1]], "phase"),
    ],
)
def test_what_has_no_derivative_is_refused(function, a, reason):
    with pytest.raises(ad.AutodiffError, match=reason):
        ad.grad(lambda a: np.sum(function(a)))(np.array(a))


@pytest.mark.parametrize(
    "function",
    [np.linalg.det, np.linalg.eigvalsh, np.linalg.eigvals, np.linalg.svdvals, np.linalg.pinv],
)
def test_empty_matrices(function):
    assert ad.grad(lambda a: np.sum(function(a)).real)(np.ones((0, 0))).shape == (0, 0)


def test_a_long_banded_system_stays_banded():
    n = 200_000
    gradient = ad.grad(lambda ab: np.sum(linalg.solve_banded((1, 1), ab, np.ones(n))))
    assert_allclose(gradient(np.outer([1.0, 3, 1], np.ones(n)))[:, n // 2], -0.04)


TALL, DEFICIENT = np.array([[1.0, 2], [3, 5], [7, 1]]), np.ones((3, 2))
POSITIVE = np.array([[4.0, 1], [2, 3]])


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (linalg.cho_factor, POSITIVE),
        (lambda a: linalg.cho_factor(a, lower=True), POSITIVE),
        (lambda a: [linalg.eigvals(a, None, False, False, True)], POSITIVE),
        (lambda a: linalg.lstsq(a, np.arange(3.0)), TALL),
        (lambda a: linalg.lstsq(a, np.arange(3.0)), DEFICIENT),
        (lambda a: linalg.lstsq(a, TALL), DEFICIENT),
        (lambda a: linalg.lstsq(a, np.arange(2.0)), TALL.T),
        pytest.param(
            lambda a: [linalg.inv(a, assume_a="diagonal")],
            POSITIVE,
            marks=pytest.mark.skipif(SCIPY < (1, 17), reason="inv has no assume_a yet"),
        ),
    ],
)
def test_results_that_differ_between_releases_are_those_of_the_installed_one(function, a):
    (_, parts), _ = ad.value_and_grad(lambda a: (a.sum(), function(a)), has_aux=True)(a)
    for ours, theirs in zip(parts, function(a), strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True)


def test_expm_of_a_list():
    assert ad.grad(lambda p: linalg.expm([[p]])[0, 0])(2.0) == pytest.approx(np.exp(2))


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_the_rule_of_a_large_cholesky_factor_works_in_blocks(imaginary):
    """log det K is twice the sum of the logs of the factor's diagonal, and L Lᴴ is K."""
    rng, n = np.random.default_rng(0), 201
    x, weights = rng.normal(size=(2, 2, n, n)) + imaginary * rng.normal(size=(2, 2, n, n))
    k = x @ x.conj().mT / n + np.eye(n)

    def loss(k, by_factor):
        k = (k + k.conj().mT) / 2
        if not by_factor:
            return np.sum(np.linalg.slogdet(k)[1]) + np.sum(weights * k).real
        factor = np.linalg.cholesky(k)
        logs = np.log(np.diagonal(factor, axis1=1, axis2=2).real)
        return 2 * np.sum(logs) + np.sum(weights * (factor @ factor.conj().mT)).real

    def slope(k, by_factor):
        return np.sum(ad.grad(loss)(k, by_factor) * weights).real

    for f in (loss, slope):
        assert_allclose(ad.grad(f)(k, True), ad.grad(f)(k, False), atol=1e-11)
