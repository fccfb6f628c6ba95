"""Cheap values of one large array are made again by their readers."""

from autodiff.compiler.passes.recomputation import recompute
from tests.compiler.ir_text import assert_rewrites


def test_each_reader_gets_its_own_part():
    assert_rewrites(
        recompute,
        """
        t1[100] = multiply b0[100], 2.0
        b2[99] = subtract t1+1[99], t1[99]
        """,
        """
        t1[100] = multiply b0[100], 2.0
        t3[99] = multiply b0+1[99], 2.0
        t4[99] = multiply b0[99], 2.0
        b2[99] = subtract t3[99], t4[99]
        """,
    )


def test_a_costly_value_is_stored():
    assert_rewrites(
        recompute,
        """
        t1[100] = exp b0[100]
        b2[99] = subtract t1+1[99], t1[99]
        """,
    )


def test_a_value_of_two_large_arrays_is_stored():
    assert_rewrites(
        recompute,
        """
        t2[100] = add b0[100], b1[100]
        b3[99] = subtract t2+1[99], t2[99]
        """,
    )


def test_a_value_that_a_routine_reads_is_stored():
    assert_rewrites(
        recompute,
        """
        t1[100] = negative b0[100]
        b2[100] = routine 'cumsum' t1[100]
        b3[100] = sin t1[100]
        """,
    )
