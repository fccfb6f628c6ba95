"""Colourings give back every entry, and dense lines cost few colours."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autodiff.staging.colouring import colour, colour_symmetric
from autodiff.staging.patterns import Pattern

SIZE = 200


def pattern_of(matrix):
    return Pattern.of(*np.nonzero(matrix), matrix.shape)


def recovered(matrix, colouring):
    ahead = [matrix @ (colouring.columns == k) for k in range(colouring.columns.max() + 1)]
    back = [(colouring.rows == k) @ matrix for k in range(colouring.rows.max() + 1)]
    return np.concatenate([*ahead, *back])[colouring.places]


def banded(rows=(), columns=()):
    matrix = sum(np.eye(SIZE, k=k, dtype=int) for k in (-1, 0, 1))
    matrix[list(rows)] = matrix[:, list(columns)] = 1
    return matrix


@pytest.mark.parametrize("seed", range(10))
def test_every_entry_of_a_random_matrix_is_recovered(seed):
    rng = np.random.default_rng(seed)
    kept = rng.random((40, 40)) < 0.06
    kept[rng.random(40) < 0.05] = kept[:, rng.random(40) < 0.05] = True
    matrix = kept * rng.integers(1, 1000, kept.shape)
    for part in (matrix, matrix[:25], matrix[:, :25]):
        for by_columns in (True, False):
            found = recovered(part, colour(pattern_of(part), by_columns))
            assert_array_equal(found, part[part != 0])
    both = matrix + matrix.T
    assert_array_equal(recovered(both, colour_symmetric(pattern_of(both))), both[both != 0])


@pytest.mark.parametrize(
    ("rows", "columns", "most"), [((), (), 3), ((7,), (), 4), ((), (7,), 4), ((0, 7), (9,), 6)]
)
def test_a_dense_line_costs_one_colour(rows, columns, most):
    assert colour(pattern_of(banded(rows, columns))).passes <= most


def test_a_symmetric_arrow_costs_one_more_colour():
    assert colour_symmetric(pattern_of(banded([0], [0]))).passes <= 4
