"""A sum of multiples uses a sum that is known, if the factor is the same for all its terms."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.compiler.passes.factoring import factor_sums
from tests.compiler.ir_text import assert_rewrites
from tests.compiler.tools import assert_same, calls_of, compiled


def test_a_factor_of_each_row_leaves_its_sum():
    assert_rewrites(
        factor_sums,
        """
        b1[50] = 0.0
        b1[50:1, 40:0] += b0[50, 40]
        t3[50, 40] = multiply b2[50:1, 40:0], b0[50, 40]
        b4[50:1, 40:0] += t3[50, 40]
        """,
        """
        b1[50] = 0.0
        b1[50:1, 40:0] += b0[50, 40]
        t3[50, 40] = multiply b2[50:1, 40:0], b0[50, 40]
        t5[50, 1] = multiply b2[50, 1], b1[50, 1]
        b4[50, 1] += t5[50, 1]
        """,
    )


def test_a_factor_of_each_column_stays():
    assert_rewrites(
        factor_sums,
        """
        b1[50] = 0.0
        b1[50:1, 40:0] += b0[50, 40]
        t3[50, 40] = multiply b2[50:0, 40:1], b0[50, 40]
        b4[50:1, 40:0] += t3[50, 40]
        """,
    )


def test_a_sum_that_changes_is_not_used():
    assert_rewrites(
        factor_sums,
        """
        b1[50] = 0.0
        b1[50:1, 40:0] += b0[50, 40]
        b1[50] += 1.0
        t3[50, 40] = negative b0[50, 40]
        b4[50:1, 40:0] += t3[50, 40]
        """,
    )


def test_the_sum_of_an_array_that_changes_is_not_used():
    assert_rewrites(
        factor_sums,
        """
        b1[50] = 0.0
        b1[50:1, 40:0] += b0[50, 40]
        b0[50, 40] += 1.0
        t3[50, 40] = negative b0[50, 40]
        b4[50:1, 40:0] += t3[50, 40]
        """,
    )


@pytest.mark.parametrize("axis", [1, 2, (0, 1), (1, 2), None])
def test_the_sum_of_a_product_needs_no_product(axis):
    def function(a, b):
        return np.sum(-(a @ b), axis=axis)

    rng = np.random.default_rng(0)
    f, a, b = compiled(function), rng.normal(size=(3, 40, 7)), rng.normal(size=(3, 7, 20))
    assert_same(f(a, b), function(a, b))
    assert "matmul" not in [call.name for call in calls_of(f.jitted)]


def test_a_factor_that_changes_is_multiplied_first():
    def function(a, b):
        product = a @ b
        a[0] = 0
        return product.sum(axis=0)

    a, b = np.random.default_rng(0).normal(size=(2, 40, 40))
    assert_same(compiled(function)(a.copy(), b), function(a.copy(), b))


@pytest.mark.parametrize(
    ("shape", "gram"),
    [
        ((40, 50), lambda a: a @ a.mT),
        ((2, 50, 40), lambda a: a.mT @ a),
        ((40, 600), lambda a: a @ a.T),
    ],
)
def test_the_gradient_of_a_gram_matrix_is_one_product(shape, gram):
    gradient = ad.grad(lambda a, weights: np.sum(np.sin(gram(a)) * weights))
    rng = np.random.default_rng(0)
    f, a, weights = compiled(gradient), rng.normal(size=shape) / 8, rng.normal(size=(40, 40))
    assert_same(f(a, weights), gradient(a, weights))
    assert sum(call.name == "matmul" for call in calls_of(f.jitted)) == 2


def test_products_over_a_long_axis_are_merged():
    def function(a, b, c):
        return a.T @ c + b.T @ c

    args = np.random.default_rng(0).normal(size=(3, 600, 40))
    assert_same(compiled(function)(*args), function(*args))
