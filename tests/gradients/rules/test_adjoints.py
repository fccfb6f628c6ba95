"""The rule of a linear primitive is its adjoint. Whole numbers make that exact."""

import numpy as np
import pytest

from gradients.rules import filters, products, scans, shapes, sorting
from tests.gradients.tools import pull_back

# A primitive that is linear in each input, the shapes of its inputs, and its attributes.
LINEAR = [
    (shapes.reshape, [(2, 3)], {"shape": (3, 2)}),
    (shapes.transpose, [(2, 3, 4)], {"axes": (1, 2, 0)}),
    (scans.cumsum, [(3, 4)], {"axis": 1}),
    (np.matmul, [(3, 4), (4, 2)], {}),
    (np.matmul, [(4,), (4, 2)], {}),
    (np.matmul, [(2, 3, 4), (4,)], {}),
    (products.convolve, [(6,), (3,)], {"mode": "full"}),
    (products.convolve, [(3,), (6,)], {"mode": "valid"}),
    (filters.sliding_dot, [(5, 6), (2, 3)], {}),
]


def whole_numbers(rng, shape):
    return rng.integers(-9, 10, shape).astype(float)


@pytest.mark.parametrize(("primitive", "sizes", "attrs"), LINEAR)
def test_the_rule_is_the_adjoint_in_each_input(primitive, sizes, attrs):
    rng = np.random.default_rng(0)
    inputs = [whole_numbers(rng, shape) for shape in sizes]
    cotangent = whole_numbers(rng, primitive(*inputs, **attrs).shape)
    for position, gradient in enumerate(pull_back(primitive, inputs, cotangent, **attrs)):
        step = whole_numbers(rng, sizes[position])
        moved = [step if i == position else x for i, x in enumerate(inputs)]
        assert np.vdot(gradient, step) == np.vdot(cotangent, primitive(*moved, **attrs))


def test_sorting_sends_each_cotangent_home_and_ties_share():
    (gradient,) = pull_back(sorting.sort, [np.array([2.0, 0, 2, 1])], np.arange(4.0), axis=0)
    assert gradient.tolist() == [2.5, 0, 2.5, 1]
