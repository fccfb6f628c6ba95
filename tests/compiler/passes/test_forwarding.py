"""Constants fold, and copies and repeated expressions are read from their originals."""

from autodiff.compiler.passes.forwarding import forward_values
from tests.compiler.ir_text import assert_rewrites


def test_constants_fold():
    assert_rewrites(
        forward_values,
        """
        t0[] = add 1.0, 2.0
        b2[4] = multiply b1[4], t0[4:0]
        """,
        """
        t0[] = 3.0
        b2[4] = multiply b1[4], 3.0
        """,
    )


def test_a_factor_of_one_goes_but_not_one_of_zero():
    assert_rewrites(
        forward_values,
        """
        b1[4] = multiply 1.0, b0[4]
        b2[4] = multiply 0.0, b0[4]
        """,
        """
        b1[4] = b0[4]
        b2[4] = multiply 0.0, b0[4]
        """,
    )


def test_only_a_power_of_two_divides_by_multiplying():
    assert_rewrites(
        forward_values,
        """
        b1[4] = divide b0[4], -4.0
        b2[4] = divide b0[4], 3.0
        b3[4] = divide b0[4], 5e-324
        """,
        """
        b1[4] = multiply b0[4], -0.25
        b2[4] = divide b0[4], 3.0
        b3[4] = divide b0[4], 5e-324
        """,
    )


def test_a_common_subexpression_is_computed_once():
    assert_rewrites(
        forward_values,
        """
        t1[4] = sin b0[4]
        t2[4] = sin b0[4]
        b3[4] = add t1[4], t2[4]
        """,
        """
        t1[4] = sin b0[4]
        t2[4] = t1[4]
        b3[4] = add t1[4], t1[4]
        """,
    )


def test_a_view_of_a_copy_becomes_a_view_of_the_original():
    assert_rewrites(
        forward_values,
        """
        t1[3, 2] = b0[3:1, 2:3]
        b2[2] = sin t1+2[2]
        """,
        """
        t1[3, 2] = b0[3:1, 2:3]
        b2[2] = sin b0+1[2:3]
        """,
    )


def test_a_copy_stays_if_its_original_is_overwritten():
    assert_rewrites(
        forward_values,
        """
        t1[4] = b0[4]
        b0[4] += 1.0
        b2[4] = sin t1[4]
        """,
    )
