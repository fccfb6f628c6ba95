"""Loops over the same rows share a kernel, unless a row needs the result of another."""

from autodiff.compiler.passes.fusion import fuse
from tests.compiler.ir_text import assert_rewrites


def test_a_chain_and_its_sum_fuse():
    assert_rewrites(
        fuse,
        """
        t1[100] = sin b0[100]
        b2[] = 0.0
        b2[100:0] += t1[100]
        """,
        """
        fused over scalars:
          b2[] = 0.0
        fused over 100:
          t1[100] = sin b0[100]
          b2[100:0] += t1[100]
        """,
    )


def test_a_shifted_read_waits():
    assert_rewrites(
        fuse,
        """
        t1[101] = sin b0[101]
        t1[100] += 1.0
        b2[100] = cos t1+1[100]
        """,
        """
        fused over 101:
          t1[101] = sin b0[101]
        fused over 100:
          t1[100] += 1.0
        fused over 100:
          b2[100] = cos t1+1[100]
        """,
    )


def test_the_reader_of_a_total_waits():
    assert_rewrites(
        fuse,
        """
        b1[100:0] += b0[100]
        b2[100] = divide b0[100], b1[100:0]
        """,
        """
        fused over 100:
          b1[100:0] += b0[100]
        fused over 100:
          b2[100] = divide b0[100], b1[100:0]
        """,
    )


def test_short_rows_fuse_with_their_sums():
    assert_rewrites(
        fuse,
        """
        b1[100:1, 3:0] += b0[100, 3]
        b2[100] = sqrt b1[100]
        """,
        """
        fused over 100:
          b1[100:1, 3:0] += b0[100, 3]
          b2[100] = sqrt b1[100]
        """,
    )


def test_an_independent_loop_passes_a_routine():
    assert_rewrites(
        fuse,
        """
        b1[100] = sin b0[100]
        b2[100] = routine 'cumsum' b1[100]
        b3[100] = cos b0[100]
        """,
        """
        fused over 100:
          b1[100] = sin b0[100]
          b3[100] = cos b0[100]
        b2[100] = routine 'cumsum' b1[100]
        """,
    )
