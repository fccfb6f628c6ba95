"""Memory orders and windows, which tell a rule where a view lies in its base."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradients.regions import Window, has_order, is_compact, memory_order, zeros_in_order


@pytest.mark.parametrize("order", [None, (2, 1, 0), (1, 2, 0)])
def test_an_array_has_the_order_that_it_was_made_in(order):
    array = zeros_in_order((2, 3, 4), np.dtype(float), order)
    assert array.shape == (2, 3, 4)
    assert memory_order(array) == order and has_order(array, order)
    assert is_compact(array) and not is_compact(array[:, ::2])


def test_a_window_finds_the_same_view_in_another_base():
    base = np.arange(12.0).reshape(3, 4)
    view = base[::-1, 1::2]
    window = Window(view.ctypes.data - base.ctypes.data, view.shape, view.strides, view.dtype, None)
    assert_array_equal(window.onto(2 * base), 2 * view)
    assert not window.may_overlap
    assert window._replace(strides=(0, 8)).may_overlap
