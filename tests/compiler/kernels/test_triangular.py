"""Our triangular solves and Cholesky factors are LAPACK's but for rounding."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular

from tests.compiler.tools import assert_same, compiled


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
