"""Calls of native routines, such as the solvers'; see `staging/native.py`."""

import numpy as np

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import Ref, temporary
from autodiff.compiler.kernels.writer import Writer
from autodiff.compiler.lowering.builder import StepBuilder, lowers


@lowers("native_call", may_fail=True)
def native_call(builder: StepBuilder, op: Bound) -> None:
    kernel, results = op.attrs["kernel"], [value.ref for value in op.outputs]
    given = zip(op.inputs, kernel.dtypes)
    reads = [_contiguous(builder, value.ref, dtype) for value, dtype in given]
    out = Writer()
    for position, result in enumerate(results, len(reads)):
        size = result.size * result.dtype.itemsize
        out.call("ptr", "memset", f"ptr {out.operand(position)}", "i32 0", f"i64 {size}")
    status = out.let(f"call i32 inttoptr (i64 {kernel.address} to ptr)(ptr %operands, i64 0)")
    builder.routine(
        kernel.name, out.function(status), reads, results, essential=True, owners=op.attrs
    )


def _contiguous(builder: StepBuilder, ref: Ref, dtype: np.dtype) -> Ref:
    if ref.dtype == dtype and ref.strides == temporary(ref.shape, dtype).strides:
        return ref
    return builder.copied(ref, dtype)
