"""Small matrix products, with a tile of the result held in registers."""

from collections.abc import Iterator

from autodiff.compiler.ir.steps import Ref
from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.instructions import Instructions, Register
from autodiff.compiler.kernels.writer import Writer, type_of


def product(a: Ref, b: Ref, c: Ref, chunks: int) -> str:
    """c = a @ b. Rows of `b` and `c` are contiguous. Chunks share the first axis of a batch."""
    out, processor = Writer(), llvm.host()
    m, n = c.shape[-2:]
    lanes = processor.vector_bytes // c.dtype.itemsize
    columns = min(n, 3 * lanes)
    rows = min(m, 8, (processor.registers - 4) // len(_pieces(columns, lanes)))
    with out.each(c.shape[:-2], [a, b, c], chunks) as pointers:
        if m >= n:  # the long side goes outside, so that the short one stays in cache
            for i, height in _blocks(out, m, rows):
                for j, width in _blocks(out, n, columns):
                    _tile(out, (a, b, c), pointers, i, j, height, _pieces(width, lanes))
        else:
            for j, width in _blocks(out, n, columns):
                for i, height in _blocks(out, m, rows):
                    _tile(out, (a, b, c), pointers, i, j, height, _pieces(width, lanes))
    return out.function()


def _blocks(out: Writer, length: int, size: int) -> Iterator[tuple[str, int]]:
    whole = length - length % size
    with out.loop(whole, 0, size) as start:
        yield start, size
    if whole < length:
        yield str(whole), length - whole


def _pieces(width: int, lanes: int) -> list[tuple[int, int]]:
    """Vectors that cover a row, as (start, lanes). The last may overlap the one before it."""
    while lanes > width:
        lanes //= 2
    pieces = [(start, lanes) for start in range(0, width - lanes + 1, lanes)]
    if width % lanes:
        pieces.append((width - lanes, lanes))
    return pieces


def _tile(
    out: Writer,
    refs: tuple[Ref, Ref, Ref],
    pointers: list[str],
    i: str,
    j: str,
    height: int,
    pieces: list[tuple[int, int]],
) -> None:
    a, b, c = refs
    dtype, lanes = c.dtype, pieces[0][1]
    ops, kind = Instructions(out, lanes), type_of(dtype, lanes)
    left = out.stepped(pointers[0], i, a.strides[-2])
    right = out.stepped(pointers[1], j, dtype.itemsize)
    result = out.stepped(out.stepped(pointers[2], i, c.strides[-2]), j, dtype.itemsize)
    zero = ops.constant(0, dtype).text
    totals = [[out.variable(kind, zero) for _ in pieces] for _ in range(height)]
    with out.loop(a.shape[-1]) as k:
        column, row = out.stepped(left, k, a.strides[-1]), out.stepped(right, k, b.strides[-2])
        vectors = [out.load(kind, out.shifted(row, start * dtype.itemsize)) for start, _ in pieces]
        for r in range(height):
            entry = out.load(type_of(dtype), out.shifted(column, r * a.strides[-2]))
            factor = out.splat(entry, dtype, lanes)
            for vector, total in zip(vectors, totals[r]):
                terms = [Register(text, dtype) for text in (factor, vector, out.load(kind, total))]
                out.store(kind, ops.apply("fma", dtype, *terms).text, total)
    for r in range(height):
        for (start, _), total in zip(pieces, totals[r]):
            place = out.shifted(result, r * c.strides[-2] + start * dtype.itemsize)
            out.store(kind, out.load(kind, total), place)
