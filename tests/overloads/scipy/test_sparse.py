"""Sparse matrices stay sparse, keep their watched zeros, and do not go stale when compiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import linalg

import autodiff as ad

WEIGHTS = np.array([1.0, 2, 3])


def assigned(x, cls):
    a = cls((3, 3))
    for i in range(3):
        a[i, i] = x[i]
    return a


def pruned(x):
    a = sparse.diags(x, format="csr")
    a.eliminate_zeros()
    return a


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sparse.diags(x).tocsr(),
        lambda x: sparse.csr_array(np.diag(x)),
        lambda x: sparse.diags(x + 1) - sparse.eye(3),
        lambda x: sparse.diags(x).tolil().todia() @ sparse.eye(3),
        lambda x: assigned(x, sparse.lil_array),
        lambda x: assigned(x, sparse.dok_matrix),
        pruned,
    ],
)
def test_a_watched_zero_is_kept(build):
    assert_allclose(ad.grad(lambda x: np.sum(build(x) @ WEIGHTS))(np.zeros(3)), WEIGHTS)


def test_a_large_system_is_never_dense():
    n = 100_000

    def total(x):
        a = sparse.diags([1.0, 1.0], [-1, 1], shape=(n, n)) + sparse.diags(x)
        return np.sum(linalg.spsolve((a @ sparse.eye(n)).tocsc()[1:, 1:], np.ones(n - 1)))

    assert_allclose(ad.grad(total)(np.full(n, 3.0))[n // 2], -0.04)


def test_compiled_code_sees_an_edited_matrix():
    a = sparse.diags(WEIGHTS, format="csr")
    gradient = ad.jit(ad.grad(lambda x: np.sum(a @ x)))
    assert_allclose(gradient(np.ones(3)), WEIGHTS)
    a.data *= 2
    assert_allclose(gradient(np.ones(3)), 2 * WEIGHTS)
    a.indices[:] = [2, 1, 0]
    assert_allclose(gradient(np.ones(3)), 2 * WEIGHTS[::-1])


def test_an_unfinished_iteration_is_refused():
    with pytest.raises(ad.AutodiffError, match="does not reach"):
        ad.grad(lambda x: np.sum(linalg.cg(sparse.diags(x), WEIGHTS, maxiter=1)[0]))(WEIGHTS)


def test_a_dense_result_keeps_the_arithmetic_of_np_matrix():
    def total(x):
        sums = sparse.diags(x, format="csr").sum(axis=1)
        return (sums.T * sums)[0, 0]

    assert_allclose(ad.grad(total)(WEIGHTS), 2 * WEIGHTS)


def scale(a):
    a *= 2


def set_entries(a):
    a[0, 1] = a[1, 1]
    a.setdiag(5.0)


@pytest.mark.parametrize(
    ("cls", "derive", "write"),
    [
        (sparse.csr_array, sparse.csr_matrix, scale),
        (sparse.csr_array, lambda a: sparse.csr_array(a, copy=True), scale),
        (sparse.csr_array, lambda a: a.tocoo(copy=False), scale),
        (sparse.csc_array, lambda a: a.tocoo(), scale),
        (sparse.csr_array, lambda a: a.conj(copy=False), scale),
        (sparse.coo_array, lambda a: a.T, scale),
        (sparse.csr_array, lambda a: a.T, set_entries),
        (sparse.dia_array, lambda a: sparse.spdiags(a.data, a.offsets, 3, 3), scale),
    ],
)
def test_a_write_reaches_the_source_exactly_when_it_does_in_scipy(cls, derive, write):
    def total(x):
        a = cls(np.outer(x, WEIGHTS))
        write(derive(a))
        return WEIGHTS @ a.toarray() @ WEIGHTS

    slopes = [total(WEIGHTS + unit) - total(WEIGHTS) for unit in np.eye(3)]
    value, gradient = ad.value_and_grad(total)(WEIGHTS)
    assert_allclose([value, *gradient], [total(WEIGHTS), *slopes])


def test_sorting_keeps_duplicates():
    def stored(x):
        a = sparse.csr_array((1 * x, [1, 0, 1], [0, 3]))
        a.sort_indices()
        return a.data

    assert_allclose(ad.jacobian(stored)(WEIGHTS), np.eye(3)[[1, 0, 2]])


def test_trans_may_be_in_lower_case():
    solved = lambda x: linalg.splu(sparse.csc_array(np.tri(3) * x)).solve(WEIGHTS, "t")
    assert_allclose(ad.vjp(solved, WEIGHTS)[0], solved(WEIGHTS))


def test_a_triangular_solve_refuses_a_full_matrix():
    solved = lambda x: linalg.spsolve_triangular(sparse.csr_array(np.eye(3) + x), WEIGHTS)[0]
    with pytest.raises(ad.AutodiffError, match="not triangular"):
        ad.grad(solved)(WEIGHTS)
