"""Shifted additions are split at their edges, so that their interiors write the same entries."""

from autodiff.compiler.passes.stencils import align_additions
from tests.compiler.ir_text import assert_rewrites


def test_edges_come_first_and_interiors_line_up():
    assert_rewrites(
        align_additions,
        """
        b0[3000] = 0.0
        b0[2999] += b1[2999]
        b0+1[2999] += b2[2999]
        """,
        """
        b0[1] = 0.0
        b0+2999[1] = 0.0
        b0[1] += b1[1]
        b0+2999[1] += b2+2998[1]
        b0+1[2998] = 0.0
        b0+1[2998] += b1+1[2998]
        b0+1[2998] += b2[2998]
        """,
    )


def test_small_arrays_are_left():
    assert_rewrites(
        align_additions,
        """
        b0[99] += b1[99]
        b0+1[99] += b2[99]
        """,
    )


def test_additions_do_not_pass_a_reader():
    assert_rewrites(
        align_additions,
        """
        b0[2999] += b1[2999]
        b2[3000] = sin b0[3000]
        b0+1[2999] += b1[2999]
        """,
    )
