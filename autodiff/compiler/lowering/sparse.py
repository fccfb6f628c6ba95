"""Products with sparse matrices, as a gather, a multiplication and a scatter."""

from typing import Any

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import temporary
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.complex_numbers import product
from autodiff.compiler.lowering.movement import indexed


@lowers("sparse_matmul", complex=True)
def sparse_matmul(builder: StepBuilder, op: Bound) -> Any:
    (values, rows, columns, x), result = op.inputs, op.outputs[0].ref
    if result.dtype.kind not in "fc" or not (values.ref.size and result.size):
        return NotImplemented
    source, offsets = indexed(builder, builder.converted(x.ref, result.dtype), [columns], 0)
    factors = []
    for part in parts(source):
        gathered = temporary(part.shape, part.dtype)
        builder.loop("gather", gathered, part, offsets)
        factors.append(builder.read(gathered))
    entries = builder.converted(values.ref, result.dtype)
    entries = entries.expand(-1) if len(result.shape) == 2 else entries
    terms = product(list(map(builder.read, parts(entries))), factors)
    region, offsets = indexed(builder, result, [rows], 0)
    for whole, target, term in zip(parts(result), parts(region), terms):
        builder.fill(whole, 0)
        builder.loop("scatter", target, term.value, offsets, combine="add")
