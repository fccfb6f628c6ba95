"""The printer's text, and that it says all that a step does."""

import numpy as np

import autodiff as ad
from tests.compiler.ir_text import assert_rewrites, lines_of


def test_printed_steps_can_be_read_back():
    assert_rewrites(
        list,
        """
        t1:float32[2, 3] = multiply b0+5:float32[2:-3, 3:0], 0.5:float32
        b2[4:0] max= b3[4]
        t4:bool[4] = less b3[4], inf
        check t4:bool[4]
        b5[4], t6:int32[4] = routine 'solve (LAPACK)' b3[4]
        """,
    )


def test_a_whole_recording():
    f = ad.jit(lambda x: 2 * np.sin(x[1:]))
    f(np.ones(21))
    assert ad.debug.explain(f).ir.splitlines() == lines_of(
        """
        body 0, run once
          trace:
            t1[20] = sin b0+1[20]
            b2[20] = multiply 2, t1[20]
          steps:
            t1[20] = sin b0+1[20]
            b2[20] = multiply 2.0, t1[20]
          steps after the passes:
            t1[20] = sin b0+1[20]
            b2[20] = multiply 2.0, t1[20]
          kernels:
            fused over 20:
              t1[20] = sin b0+1[20]
              b2[20] = multiply 2.0, t1[20]
        table, with an arena of 128 bytes:
          sin, multiply over 20: array0+8, array1+0
        """
    )
