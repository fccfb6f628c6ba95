"""Matrix products: fused loops when tiny or thin, and otherwise our own kernel, or BLAS."""

from typing import Any

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.rows import UNROLLED
from autodiff.compiler.ir.steps import Ref, RowWise, temporary
from autodiff.compiler.kernels import blas, gemm, llvm
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.elementwise import reduce_into
from autodiff.compiler.passes.chunks import CHUNK_WORK, MOST_CHUNKS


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
    a, b, c = _as_one_product(a, b, c)
    b, a, c = (x.mT for x in _as_one_product(b.mT, a.mT, c.mT))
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


def _as_one_product(a: Ref, b: Ref, c: Ref) -> tuple[Ref, Ref, Ref]:
    """Where all matrices of a stack meet the same `b`, their rows become rows of one matrix."""
    for axis in reversed(range(len(c.shape) - 2)):
        count, rows = c.shape[axis], c.shape[-2]
        follow = rows == 1 or all(x.strides[axis] == rows * x.strides[-2] for x in (a, c))
        if count == 1 or (count and follow and not b.strides[axis]):
            a, c = (_with_rows_of(x, axis) for x in (a, c))
            b = b.at(axis)
    return a, b, c


def _with_rows_of(stack: Ref, axis: int) -> Ref:
    one, (rows, columns) = stack.at(axis), stack.shape[-2:]
    down = stack.strides[-2 if rows > 1 else axis]
    shape = (*one.shape[:-2], stack.shape[axis] * rows, columns)
    return one._replace(shape=shape, strides=(*one.strides[:-2], down, one.strides[-1]))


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
    step = c.dtype.itemsize
    if c.strides[-1] != step and c.shape[-1] > 1:
        if c.strides[-2] != step:
            rows = temporary(c.shape, c.dtype)
            _by_routine(builder, a, b, rows)
            for target, part in zip(parts(c), parts(rows)):
                builder.write(target, builder.read(part))
            return
        a, b, c = b.mT, a.mT, c.mT
    if c.dtype.kind == "f" and not _suits_blas(a, b):
        b = b if step in b.strides[-2:] else _copied_once(builder, b)
        _on_tiles(builder, a, b, c)
    else:
        a, b = (x if blas.can_read(x) else _copied_once(builder, x) for x in (a, b))
        builder.routine("matmul (BLAS)", blas.gemm(a, b, c), [a, b], [c])


def _on_tiles(builder: StepBuilder, a: Ref, b: Ref, c: Ref) -> None:
    """Our own product. Its rows are the stack, or else a long inner axis, or else those of `a`."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    adds = len(c.shape) == 2 and k >= max(512, 4 * m, 4 * n)
    axes = (0, 0, 0) if len(c.shape) > 2 else (1, 0, None) if adds else (0, None, 0)
    fixed = c if adds else b  # each block of rows makes a pass over it
    fewest = 1 if len(c.shape) > 2 else 32 if fixed.size <= 4096 else 256
    if adds:
        builder.fill(c, 0)
    product = gemm.Product(a, b, c, chunks_for(c.size * k), adds)
    rows = RowWise(
        axes, lambda a, b, c: gemm.Product(a, b, c, 1, adds).code, fewest, c.size * k // 4
    )
    stays_whole = product.symmetric and axes == (0, None, 0)
    options = {"chunks": product.chunks, "rows": None if stays_whole else rows}
    builder.routine("matmul", product.code, [a, b], [c], **options)


def _suits_blas(a: Ref, b: Ref) -> bool:
    """Only with narrow vectors. Otherwise BLAS gains little, and its bits depend on its threads."""
    _, middle, _ = sorted((*a.shape[-2:], b.shape[-1]))
    return llvm.host().vector_bytes < 32 and middle > 64


def chunks_for(multiplications: int) -> int:
    """Into how many chunks a product may be split. On register tiles, four count as one."""
    return max(1, min(MOST_CHUNKS, multiplications // (4 * CHUNK_WORK)))


def _copied_once(builder: StepBuilder, stack: Ref) -> Ref:
    """A row-major copy, without repeating matrices that are only broadcast."""
    batch = tuple(n if stride else 1 for n, stride in zip(stack.shape[:-2], stack.strides))
    distinct = stack._replace(shape=batch + stack.shape[-2:])
    return builder.copied(distinct, stack.dtype).broadcast(stack.shape)
