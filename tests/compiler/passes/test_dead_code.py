"""Steps go unless something reads their results, or they may fail the call."""

from autodiff.compiler.passes.dead_code import drop_dead
from tests.compiler.ir_text import assert_rewrites


def test_a_chain_that_nothing_reads_goes():
    assert_rewrites(
        drop_dead,
        """
        t1[4] = sin b0[4]
        t2[4] = cos t1[4]
        b3[4] = exp b0[4]
        """,
        """
        b3[4] = exp b0[4]
        """,
    )


def test_a_check_keeps_what_it_reads():
    assert_rewrites(
        drop_dead,
        """
        t1:bool[4] = less b0[4], 1.0
        check t1:bool[4]
        """,
    )


def test_a_write_after_the_last_read_goes():
    assert_rewrites(
        drop_dead,
        """
        t1[4] = sin b0[4]
        b2[4] = t1[4]
        t1[4] += 1.0
        """,
        """
        t1[4] = sin b0[4]
        b2[4] = t1[4]
        """,
    )
