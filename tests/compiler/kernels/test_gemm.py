"""Our matrix product is NumPy's for every shape and layout. Small integers make it exact."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.compiler.tools import calls_of, compiled

SHAPES = [
    (7, 5, 6),
    (13, 300, 37),
    (9, 1000, 5),
    (70, 33, 131),
    (600, 130, 70),
    (3000, 19, 23),
    (50, 401, 200),
    (130, 257, 99),
]


def integers(rng, shape, dtype=float):
    return rng.integers(-3, 4, shape).astype(dtype, order=rng.choice(["C", "F"]))


def check(function, *args):
    f = compiled(function)
    f(*args)
    args = [-x for x in args]
    assert_array_equal(f(*args), function(*args), strict=True)
    return [call.name for call in calls_of(f.jitted)]


def test_shapes_and_layouts(processor):
    rng = np.random.default_rng(processor)
    for m, k, n in SHAPES[processor % 2 :: 1 + bool(processor)]:
        dtype = rng.choice([np.float32, np.float64])
        check(np.matmul, integers(rng, (m, k), dtype), integers(rng, (k, n), dtype))


@pytest.mark.parametrize("shape", [(40, 49), (500, 101), (3, 30, 75)])
def test_a_product_with_its_own_transpose(processor, shape):
    check(lambda x: x.mT @ x, integers(np.random.default_rng(processor), shape))


def test_strided_and_reversed_operands():
    rng = np.random.default_rng(0)
    check(lambda a, b: a[::-1, ::2] @ b[::-2, ::3], *integers(rng, (2, 60, 60)))


@pytest.mark.parametrize(
    ("left", "right"),
    [((6, 7, 20), (20, 30)), ((3, 4, 1, 20), (1, 20, 30)), ((30, 20), (50, 20, 1))],
)
def test_a_stack_that_shares_one_matrix_is_one_product(left, right):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(float) for shape in (left, right))
    assert check(np.matmul, a, b) == ["matmul"]
