"""LU factors with partial pivoting, in Crout's order on register tiles.

Unlike LAPACK's, their bits do not depend on the number of threads.
"""

import numpy as np

from autodiff.compiler.ir.steps import BOOL, INDEX, Ref
from autodiff.compiler.kernels.instructions import Instructions, Register
from autodiff.compiler.kernels.tiles import Index, Matrix, Tile, lanes_of
from autodiff.compiler.kernels.triangular import eliminate, remainder
from autodiff.compiler.kernels.writer import Writer, type_of


def panel_width() -> int:
    return 8 if lanes_of(np.dtype(float)) >= 8 else 4


def factor(a: Ref, order: Ref, signs: Ref, chunks: int) -> str:
    """Factors in the place of `a`, the `order` of its rows in them, and the determinant's sign.

    `a` is row-major, in memory that is padded to whole panels both ways. The operands are `a`, and
    then all three. Chunks share the stack.
    """
    out, n, side = Writer(), a.shape[-1], panel_width()
    padded, kind = -(-n // side) * side, type_of(a.dtype)
    with out.each(a.shape[:-2], [a, a, order, signs], chunks) as (pointer, _, rows, sign):
        matrix = Matrix(pointer, *a.strides[-2:])
        out.store(kind, "1.0", sign)
        with out.loop(n) as i:
            out.store("i64", i, out.stepped(rows, i, 8))
        with out.loop(padded, 0, side) as k:
            with out.loop(padded, k, side) as i:
                tile = Tile(out, a.dtype, side, side)
                tile.load(matrix.at(out, i, k))
                with out.when(out.let(f"icmp sgt i64 {k}, 0")):
                    tile.add_product(matrix.at(out, i, 0), matrix.at(out, 0, k), k, sign=-1)
                    tile.store(matrix.at(out, i, k))
            after = out.let(f"add i64 {k}, {side}")
            with out.loop(out.minimum(after, n), k) as column:
                best = _largest(out, a.dtype, matrix.at(out, 0, column), column, n)
                with out.when(out.let(f"icmp ne i64 {best}, {column}")):
                    _swap(out, "i64", *[out.stepped(rows, i, 8) for i in (column, best)])
                    with out.loop(padded, 0, side) as j:
                        places = [matrix.at(out, i, j).pointer for i in (column, best)]
                        _swap(out, type_of(a.dtype, side), *places)
                    out.store(kind, out.let(f"fsub {kind} 0.0, {out.load(kind, sign)}"), sign)
                _clear_below(out, a.dtype, matrix.at(out, 0, k), k, column, n, sign)
            if padded > side:
                _finish_rows(out, a.dtype, matrix, k, after, padded)
    return out.function()


def _largest(out: Writer, dtype: np.dtype, column: Matrix, start: Index, stop: int) -> str:
    """The first row from `start` on whose entry has the largest magnitude."""
    kind, ops = type_of(dtype), Instructions(out, 1)
    most, best = out.variable(kind, "0.0"), out.variable("i64", str(start))
    with out.loop(stop, start) as i:
        size = ops.apply("absolute", dtype, ops.load(dtype, column.at(out, i, 0).pointer)).text
        with out.when(out.let(f"fcmp ogt {kind} {size}, {out.load(kind, most)}")):
            out.store(kind, size, most)
            out.store("i64", i, best)
    return out.load("i64", best)


def _swap(out: Writer, kind: str, first: str, second: str) -> None:
    for place, value in zip((second, first), [out.load(kind, p) for p in (first, second)]):
        out.store(kind, value, place)


def _clear_below(
    out: Writer, dtype: np.dtype, panel: Matrix, k: Index, row: Index, n: int, sign: str
) -> None:
    """Eliminate below the pivot in `row`, within the panel at column `k`. Also update `sign`."""
    side, kind = panel_width(), type_of(dtype)
    ops = Instructions(out, side)
    lane, below = out.let(f"sub i64 {row}, {k}"), out.let(f"add i64 {row}, 1")
    pivot, so_far = out.load(kind, panel.at(out, row, lane).pointer), out.load(kind, sign)
    is_negative, is_regular = (out.let(f"fcmp {op} {kind} {pivot}, 0.0") for op in ("olt", "une"))
    negated = out.let(f"fneg {kind} {so_far}")
    flipped = out.let(f"select i1 {is_negative}, {kind} {negated}, {kind} {so_far}")
    has_sign = out.let(f"and i1 {is_regular}, {out.let(f'fcmp une {kind} {so_far}, 0.0')}")
    out.store(kind, out.let(f"select i1 {has_sign}, {kind} {flipped}, {kind} 0.0"), sign)

    numbers = ops.vector([str(i) for i in range(side)], INDEX)
    here = Register(out.splat(lane, INDEX, side), INDEX)
    is_here, is_later = (ops.apply(op, BOOL, here, numbers) for op in ("equal", "less"))
    upper = ops.apply("negative", dtype, ops.load(dtype, panel.at(out, row, 0).pointer))
    with out.when(out.let(f"and i1 {is_regular}, {out.let(f'icmp slt i64 {below}, {n}')}")):
        with out.loop(n, below) as i:
            entry, place = (
                out.load(kind, panel.at(out, i, lane).pointer),
                panel.at(out, i, 0).pointer,
            )
            ratio = out.let(f"fdiv {kind} {entry}, {pivot}")
            ratios = Register(out.splat(ratio, dtype, side), dtype)
            old = ops.load(dtype, place)
            new = ops.apply("fma", dtype, ratios, upper, old)
            kept = ops.apply("select", dtype, is_here, ratios, old)
            ops.store("store", ops.apply("select", dtype, is_later, new, kept), place)


def _finish_rows(out: Writer, dtype: np.dtype, a: Matrix, k: Index, start: str, stop: int) -> None:
    """The panel's rows of U, from the column `start` on: in wide tiles, and then in narrow ones."""
    side = panel_width()
    for width in [3 * side] * (stop > 3 * side) + [side]:
        left = out.let(f"urem i64 {out.let(f'sub i64 {stop}, {start}')}, {width}")
        end = out.let(f"sub i64 {stop}, {left}")
        with out.when(out.let(f"icmp slt i64 {start}, {end}")), out.loop(end, start, width) as j:
            tile = remainder(Tile(out, dtype, side, width), a, a.at(out, 0, j), k)
            for row in range(side):
                eliminate(tile, row, a.at(out, k, k))
            tile.store(a.at(out, k, j))
        start = end
