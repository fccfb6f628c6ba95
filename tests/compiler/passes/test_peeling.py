"""Kernels over nearly equal domains are cut to the same one, if they then fuse."""

import numpy as np
import pytest

from autodiff.compiler.passes.fusion import fuse
from autodiff.compiler.passes.peeling import peel
from tests.compiler.ir_text import assert_rewrites
from tests.compiler.tools import assert_same, calls_of, compiled


def test_the_longer_kernel_loses_a_row():
    assert_rewrites(
        lambda steps: peel(fuse(steps)),
        """
        t1[40001] = sin b0[40001]
        b2[40001:0] += t1[40001]
        b3[40000] = cos b0+1[40000]
        """,
        """
        fused over scalars:
          t4+40000[1] = sin b0+40000[1]
          b2[1] += t4+40000[1]
        fused over 40000:
          t5[40000] = sin b0[40000]
          b2[40000:0] += t5[40000]
          b3[40000] = cos b0+1[40000]
        """,
    )


def test_kernels_that_cannot_fuse_stay_whole():
    assert_rewrites(
        lambda steps: peel(fuse(steps)),
        """
        b1[40001] = sin b0[40001]
        b2[40000] = cos b1+1[40000]
        """,
        """
        fused over 40001:
          b1[40001] = sin b0[40001]
        fused over 40000:
          b2[40000] = cos b1+1[40000]
        """,
    )


@pytest.mark.parametrize("shape", [(104, 104), (109, 109), (20, 70, 70)])
def test_a_transpose_is_read_in_strips(shape):
    def function(a):
        mixed = a * 2 - a.mT
        return mixed, mixed.sum(axis=-1), mixed.max(axis=-2)

    f, a = compiled(function), np.random.default_rng(0).normal(size=shape)
    assert_same(f(a), function(a))
    assert any(f"{shape[-1] // 8} x {shape[-1]}" in call.name for call in calls_of(f.jitted))
