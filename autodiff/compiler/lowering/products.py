"""Matrix products: fused loops when tiny or thin, our own kernel when small, BLAS when large."""

from typing import Any

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.rows import UNROLLED
from autodiff.compiler.ir.steps import Ref, temporary
from autodiff.compiler.kernels import blas, gemm
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.elementwise import reduce_into
from autodiff.compiler.passes.chunks import CHUNK_WORK, MOST_CHUNKS

_OWN_KERNEL_SIDE = 64  # if two of the three sides are this short, BLAS spends its time packing


@lowers("matmul", complex=True)
def matmul(builder: StepBuilder, op: Bound) -> Any:
    a, b, c = (value.ref for value in op.inputs + op.outputs)
    if c.dtype.kind not in "fc":
        return NotImplemented
    if len(b.shape) == 1:
        b, c = b.expand(-1), c.expand(-1)
    if len(a.shape) == 1:
        a, c = a.expand(0), c.expand(-2)
    a, b = (x if x.dtype == c.dtype else builder.copied(x, c.dtype) for x in (a, b))
    a, b = (x.broadcast(c.shape[:-2] + x.shape[-2:]) for x in (a, b))
    (m, k), n = a.shape[-2:], b.shape[-1]
    if not c.size or not k:
        for part in parts(c):
            builder.fill(part, 0)
    elif _is_tiny(m, k, n):
        _unrolled(builder, a, b, c)
    elif 1 in (m, n) and c.dtype.kind == "f":
        left, right = a.expand(-1), b.expand(-3)
        terms = builder.read(left) * builder.read(right)
        reduce_into(builder, c.expand(-2), terms, (*a.shape, n))
    else:
        _by_routine(builder, a, b, c)


def _is_tiny(m: int, k: int, n: int) -> bool:
    return (
        k == 1
        or (k <= 4 and max(m * k, k * n, m * n) <= UNROLLED)
        or (k <= 4 and k * min(m, n) <= 9)
    )


def _unrolled(builder: StepBuilder, a: Ref, b: Ref, c: Ref) -> None:
    totals: list[Any] = [0.0] * len(parts(c))  # as in NumPy, a sum of negative zeros is 0.0
    for i in range(a.shape[-1]):
        x, y = (
            list(map(builder.read, parts(s))) for s in (a.cut(-1, i, i + 1), b.cut(-2, i, i + 1))
        )
        terms = (
            [x[0] * y[0]] if len(x) == 1 else [x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]]
        )
        totals = [term + total for total, term in zip(totals, terms)]
    for target, total in zip(parts(c), totals):
        builder.finish(target, total)


def _by_routine(builder: StepBuilder, a: Ref, b: Ref, c: Ref) -> None:
    sides = sorted((*a.shape[-2:], b.shape[-1]))
    step = c.dtype.itemsize
    if c.strides[-1] != step and c.shape[-1] > 1:
        if c.strides[-2] != step:
            rows = temporary(c.shape, c.dtype)
            _by_routine(builder, a, b, rows)
            for target, part in zip(parts(c), parts(rows)):
                builder.write(target, builder.read(part))
            return
        a, b, c = b.mT, a.mT, c.mT
    if c.dtype.kind == "f" and sides[1] <= _OWN_KERNEL_SIDE:
        b = b if b.strides[-1] == step else _copied_once(builder, b)
        batches = c.shape[0] if len(c.shape) > 2 else 1
        chunks = max(1, min(batches, MOST_CHUNKS, c.size * a.shape[-1] // (2 * CHUNK_WORK)))
        builder.routine("matmul", gemm.product(a, b, c, chunks), [a, b], [c], chunks=chunks)
    else:
        a, b = (x if blas.can_read(x) else _copied_once(builder, x) for x in (a, b))
        builder.routine("matmul (BLAS)", blas.gemm(a, b, c), [a, b], [c])


def _copied_once(builder: StepBuilder, stack: Ref) -> Ref:
    """A row-major copy, without repeating matrices that are only broadcast."""
    batch = tuple(n if stride else 1 for n, stride in zip(stack.shape[:-2], stack.strides))
    distinct = stack._replace(shape=batch + stack.shape[-2:])
    return builder.copied(distinct, stack.dtype).broadcast(stack.shape)
