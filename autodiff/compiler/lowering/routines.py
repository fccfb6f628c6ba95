"""Calls of native routines, such as the solvers'; see `staging/native.py`."""

from collections.abc import Callable, Sequence
from itertools import count

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import Ref
from autodiff.compiler.kernels.writer import Writer
from autodiff.compiler.lowering.builder import StepBuilder, lowers
from autodiff.compiler.routines import kernel as kernel_of


@lowers("native_call", may_fail=True)
def native_call(builder: StepBuilder, op: Bound) -> None:
    kernel, results = op.attrs["kernel"], [value.ref for value in op.outputs]
    given = zip(op.inputs, kernel.dtypes)
    reads = [builder.contiguous(value.ref, dtype) for value, dtype in given]
    out = Writer()
    for position, result in enumerate(results, len(reads)):
        size = result.size * result.dtype.itemsize
        out.call("ptr", "memset", f"ptr {out.operand(position)}", "i32 0", f"i64 {size}")
    status = out.let(f"call i32 inttoptr (i64 {kernel.address} to ptr)(ptr %operands, i64 0)")
    builder.routine(
        kernel.name, out.function(status), reads, results, essential=True, owners=op.attrs
    )


def call_routine(
    builder: StepBuilder,
    routine: Callable[..., None],
    inputs: Sequence[int | Ref],
    results: list[Ref],
) -> None:
    """Call a function in the Python subset. It fills its last parameters, the `results`."""
    out, reads = Writer(), [x for x in inputs if isinstance(x, Ref)]
    arguments = [*inputs, *results]
    row, positions = out.variable(f"[{len(arguments)} x ptr]", "poison"), count()
    for i, x in enumerate(arguments):
        pointer = (
            out.operand(next(positions)) if isinstance(x, Ref) else out.variable("i64", str(x))
        )
        out.store("ptr", pointer, out.shifted(row, 8 * i))
    status = out.let(f"call i32 inttoptr (i64 {kernel_of(routine)} to ptr)(ptr {row}, i64 0)")
    builder.routine(routine.__name__, out.function(status), reads, results)
