"""Our LU factors give LAPACK's solutions and determinants, but for rounding."""

import numpy as np
import pytest

from tests.compiler.tools import assert_same, compiled


def solved(a):
    return np.linalg.solve(a, a[..., :2] + 1), tuple(np.linalg.slogdet(a))


def test_sizes_on_both_sides_of_a_panel(processor):
    rng = np.random.default_rng(processor)
    for shape, dtype in [
        ((3, 5 + processor, 5 + processor), np.float32),
        ((61 + processor,) * 2, float),
    ]:
        a = rng.normal(size=shape).astype(dtype)
        assert_same(compiled(solved)(a), solved(a), slack=100)


@pytest.mark.parametrize("n", [6, 33])
def test_singular_matrices(n):
    regular = np.random.default_rng(0).normal(size=(n, n))
    determinant, inverse = compiled(lambda a: tuple(np.linalg.slogdet(a))), compiled(np.linalg.inv)
    determinant(regular), inverse(regular)
    repeated_row, zero_column = regular.copy(), regular.copy()
    repeated_row[1], zero_column[:, 2] = regular[-1], 0
    for a in (repeated_row, zero_column):
        assert repr(determinant(a)) == repr((np.float64(0), np.float64(-np.inf)))
    with pytest.raises(np.linalg.LinAlgError):
        inverse(zero_column)


def test_nan_spreads():
    f, a = compiled(np.linalg.det), np.random.default_rng(0).normal(size=(11, 11))
    f(a)
    for place in [(0, 0), (10, 3), (2, 10)]:
        broken = a.copy()
        broken[place] = np.nan
        assert np.isnan(f(broken))
