"""Large kernels are split for threads, and each chunk reduces into memory of its own."""

from autodiff.compiler.passes.chunks import split
from autodiff.compiler.passes.fusion import fuse
from tests.compiler.ir_text import assert_rewrites


def test_a_small_kernel_stays_whole():
    assert_rewrites(
        lambda steps: split(fuse(steps)),
        """
        b1[1000] = sin b0[1000]
        """,
        """
        fused over 1000:
          b1[1000] = sin b0[1000]
        """,
    )


def test_a_large_kernel_is_split():
    assert_rewrites(
        lambda steps: split(fuse(steps)),
        """
        b1[40000] = sin b0[40000]
        """,
        """
        fused over 40000 in 4 chunks:
          b1[40000] = sin b0[40000]
        """,
    )


def test_each_chunk_has_a_total_of_its_own():
    assert_rewrites(
        lambda steps: split(fuse(steps)),
        """
        b1[600000:0] += b0[600000]
        """,
        """
        fused over scalars:
          t2[4:8, 1:0] = 0.0
        fused over 600000 in 4 chunks:
          t2[600000:0] += b0[600000]
        fused over scalars:
          b1[4:0, 1:0] += t2[4:8, 1:0]
        """,
    )
