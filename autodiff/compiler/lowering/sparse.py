"""Products with sparse matrices, in double precision. A complex one is made of real ones."""

from typing import Any

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import DOUBLE, INDEX, Ref, temporary
from autodiff.compiler.kernels import sequences
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.routines import call_routine


@lowers("sparse_matmul", complex=True)
def sparse_matmul(builder: StepBuilder, op: Bound) -> Any:
    values, rows, columns, x, result = (value.ref for value in op.inputs + op.outputs)
    if result.dtype.kind not in "fc" or not (values.size and result.size):
        return NotImplemented
    sizes = values.size, result.shape[0], x.shape[0], result.size // result.shape[0]
    places = [builder.contiguous(index, INDEX) for index in (rows, columns)]

    def product(a: Ref, b: Ref) -> Expression:
        found = temporary(result.shape, DOUBLE)
        a, b = (builder.contiguous(factor, DOUBLE) for factor in (a, b))
        call_routine(builder, sequences.sparse_product, [*sizes, a, *places, b], [found])
        return builder.read(found)

    terms = [product(a, b) for a in parts(values) for b in parts(x)]
    if len(terms) == 4:
        terms = [terms[0] - terms[3], terms[1] + terms[2]]
    for target, term in zip(parts(result), terms):
        builder.write(target, term)
