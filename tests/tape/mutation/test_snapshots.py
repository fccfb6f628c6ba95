"""Copies of plain arrays, and their addresses."""

import numpy as np
import pytest

from autodiff.tape import address, same_bytes, snapshot
from autodiff.tape.mutation.snapshots import Constants

GRID = np.arange(600.0).reshape(20, 30)


@pytest.mark.parametrize("array", [GRID, GRID.T, GRID[3:, ::-2], np.array(1.0), GRID[:0]])
def test_an_address_is_the_one_that_numpy_reports(array):
    assert address(array) == array.__array_interface__["data"][0]


def test_a_snapshot_keeps_the_memory_order():
    copy = snapshot(GRID.T)
    assert copy.flags.f_contiguous and same_bytes(copy, GRID.T)
    assert not np.shares_memory(copy, GRID)


def test_one_copy_of_a_constant_serves_until_it_is_edited():
    constants, array = Constants(), np.zeros(600)
    first = constants.operand(array, kept=True)
    assert constants.operand(array, kept=True) is first
    array[7] = -0.0
    assert constants.operand(array, kept=True) is not first and not np.signbit(first).any()
