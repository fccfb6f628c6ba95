"""Our triangular solves and Cholesky factors are LAPACK's but for rounding."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular

import autodiff as ad
from tests.compiler.tools import assert_same, calls_of, compiled


def definite(rng, n, batch=(), dtype=float):
    x = rng.normal(size=(*batch, n, n))
    return (x @ x.mT / n + np.eye(n)).astype(dtype)


def test_cholesky_reads_one_triangle(processor):
    rng = np.random.default_rng(processor)
    for n, batch, dtype in [(5 + processor, (3,), float), (48, (), float), (101, (), np.float32)]:
        a = definite(rng, n, batch, dtype)
        a[..., *np.triu_indices(n, 1)] = np.nan
        f = compiled(np.linalg.cholesky)
        assert_same(f(a), np.linalg.cholesky(a))


@pytest.mark.parametrize("place", [0, 17, 29])
def test_an_indefinite_matrix_raises(place):
    f, a = compiled(np.linalg.cholesky), definite(np.random.default_rng(0), 30)
    f(a)
    a[place, place] = -1
    with pytest.raises(np.linalg.LinAlgError):
        f(a)


def test_solves_read_one_triangle(processor):
    rng = np.random.default_rng(processor)
    for n, count in [(5, 1), (37, 1), (21, 7), (130, 150)]:
        lower, unit, order = rng.random() < 0.5, rng.random() < 0.3, rng.choice(["C", "F"])
        a = np.where(np.tri(n, dtype=bool), definite(rng, n), np.nan)
        a, b = np.array(a if lower else a.T, order=order), rng.normal(size=(n, count))

        def solve(a, b, lower=lower, unit=unit):
            return solve_triangular(a, b, lower=lower, unit_diagonal=unit, check_finite=False)

        assert_same(compiled(solve)(a, b), solve(a, b))


@pytest.mark.parametrize(
    ("left", "right"),
    [((9, 9), (9,)), ((30, 30), (2, 30, 7)), ((3, 6, 6), (6, 5)), ((1, 1), (1, 5))],
)
def test_one_factorisation_serves_both_passes(left, right):
    def function(a, b):
        return np.sum(np.sin(np.linalg.solve(a, b))) + np.sum(np.linalg.slogdet(a)[1])

    rng, gradient = np.random.default_rng(0), ad.value_and_grad(function, argnums=(0, 1))
    f, a, b = compiled(gradient), rng.normal(size=left), rng.normal(size=right)
    assert_same(f(a, b), gradient(a, b), slack=1000)
    assert sum("LU" in call.name for call in calls_of(f.jitted)) == 1
    with pytest.raises(np.linalg.LinAlgError):
        f(0 * a, b)


def test_a_changed_matrix_is_factored_again():
    def function(a, b):
        first = np.linalg.solve(a, b)
        a[0, 1] += 1
        return first, np.linalg.solve(a.T, b), np.linalg.inv(a), np.linalg.det(a)

    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(7, 7)), rng.normal(size=7)
    assert_same(compiled(function)(a.copy(), b), function(a.copy(), b), slack=100)
