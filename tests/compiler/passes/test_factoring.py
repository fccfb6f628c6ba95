"""A sum of multiples uses a sum that is known, if the factor is the same for all its terms."""

from autodiff.compiler.passes.factoring import factor_sums
from tests.compiler.ir_text import assert_rewrites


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
