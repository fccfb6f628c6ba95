"""Triangular solves and the Cholesky factor, by forward substitution on register tiles.

OpenBLAS reaches less than half its product's speed on these until matrices are large.
"""

from autodiff.compiler.ir.steps import Ref
from autodiff.compiler.kernels.tiles import Index, Matrix, Tile, tile_shape
from autodiff.compiler.kernels.writer import Writer, type_of


def solve(a: Ref, x: Ref, lower: bool, unit: bool, chunks: int) -> str:
    """x = a⁻¹ x, where rows of `x` are contiguous. Chunks share its columns."""
    out, (n, count) = Writer(), x.shape[-2:]
    rows, columns = tile_shape(count, x.dtype)
    with out.each(x.shape[:-2], [a, x]) as (pa, px):
        left, right = Matrix(pa, *a.strides[-2:]), Matrix(px, x.strides[-2], x.dtype.itemsize)
        if not lower:  # read backwards, an upper triangle is a lower one
            left = Matrix(left.at(out, n - 1, n - 1).pointer, -left.down, -left.across)
            right = right.at(out, n - 1, 0)._replace(down=-right.down)
        for j, width in out.blocks(count, columns, chunks):
            for i, height in out.blocks(n, rows):
                tile = remainder(Tile(out, x.dtype, height, width), left, right.at(out, 0, j), i)
                block, target = left.at(out, i, i), right.at(out, i, j)
                for row in range(height):
                    if not unit:
                        _divide(tile, row, tile.entry(block, row, row))
                    tile.store_row(target, row)
                    eliminate(tile, row, block)
    return out.function()


def cholesky(a: Ref) -> str:
    """The lower factor of the column-major `a` in its place, with zeros above.

    Its transpose U has contiguous rows, and each panel of U solves Uᵀ X = A. Within a panel's
    diagonal block, each row first supplies its own pivot.
    """
    out, n, kind = Writer(), a.shape[-1], type_of(a.dtype)
    rows, columns = tile_shape(n, a.dtype, nested=True)
    with out.each(a.shape[:-2], [a]) as (pointer,):
        factor = Matrix(pointer, *a.strides[-2:])

        def substitute(i: Index, j: Index, height: int, width: int) -> None:
            tile = remainder(Tile(out, a.dtype, height, width), factor, factor.mT.at(out, 0, j), i)
            block, target = factor.at(out, i, i), factor.mT.at(out, i, j)
            is_diagonal = out.let(f"icmp sge i64 {i}, {j}")
            for row in range(height):
                place = block.at(out, row, row).pointer
                with out.when(is_diagonal):
                    tile.store_row(target, row)
                    square = out.load(kind, place)
                    out.fail_unless(out.let(f"fcmp ogt {kind} {square}, 0.0"))
                    name = f"llvm.sqrt.f{8 * a.dtype.itemsize}"
                    out.store(kind, out.call(kind, name, f"{kind} {square}"), place)
                pivot = out.load(kind, place)
                _divide(tile, row, pivot)
                tile.store_row(target, row)
                out.store(kind, pivot, place)
                eliminate(tile, row, block)

        for j, width in out.blocks(n, columns):
            if width == columns:
                with out.loop(out.let(f"add i64 {j}, {width}"), 0, rows) as top:
                    substitute(top, j, rows, width)
            else:
                for i, height in out.blocks(n, rows):
                    substitute(i, j, height, width)
        with out.loop(n, 1) as column, out.loop(column) as above:
            out.store(kind, "0.0", factor.at(out, above, column).pointer)
    return out.function()


def remainder(tile: Tile, left: Matrix, right: Matrix, i: Index) -> Tile:
    """The rows of `right` from `i` on, less what the solved rows before them account for."""
    out = tile.out
    tile.load(right.at(out, i, 0))
    with out.when(out.let(f"icmp sgt i64 {i}, 0")):
        tile.add_product(left.at(out, i, 0), right, i, sign=-1)
    return tile


def _divide(tile: Tile, row: int, pivot: str) -> None:
    """As in OpenBLAS, several columns share one reciprocal."""
    if tile.pieces == [(0, 1)]:
        tile.update(row, "divide", pivot)
    else:
        tile.update(row, "multiply", tile.out.let(f"fdiv {type_of(tile.dtype)} 1.0, {pivot}"))


def eliminate(tile: Tile, row: int, block: Matrix) -> None:
    """Take a solved row out of those below it, by the triangle in `block`."""
    solved = tile.row(row)
    for below in range(row + 1, tile.height):
        tile.add_row(below, tile.entry(block, below, row), solved, sign=-1)
