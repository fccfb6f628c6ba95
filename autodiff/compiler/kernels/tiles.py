"""Register tiles: a few rows of a matrix held in vector registers while products are added to them.

They are the inner loop of our matrix product (`gemm`) and of its triangular kin (`triangular`).
"""

from typing import NamedTuple

import numpy as np

from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.instructions import Instructions, Register
from autodiff.compiler.kernels.writer import Writer, type_of

Index = int | str
_FAR = 512  # bytes of a stride, from which the processor does not fetch ahead by itself


class Matrix(NamedTuple):
    """A pointer in the code being written, with its strides in bytes."""

    pointer: str
    down: int
    across: int

    def at(self, out: Writer, row: Index, column: Index) -> "Matrix":
        pointer = out.stepped(out.stepped(self.pointer, row, self.down), column, self.across)
        return self._replace(pointer=pointer)

    @property
    def mT(self) -> "Matrix":
        return Matrix(self.pointer, self.across, self.down)


def lanes_of(dtype: np.dtype) -> int:
    return llvm.host().vector_bytes // dtype.itemsize


def tile_shape(n: int, dtype: np.dtype, nested: bool = False) -> tuple[int, int]:
    """The rows and columns of a tile, for a result with `n` columns.

    If `nested`, the rows divide the columns, so that no tile straddles a panel's diagonal block.
    """
    lanes, registers = lanes_of(dtype), llvm.host().registers
    vectors = 4 if registers > 16 else 2
    vectors = min(3 if nested or n <= 3 * lanes else vectors, -(-n // lanes))
    rows = min(8, (registers - 1 - vectors) // vectors)
    while nested and vectors * lanes % rows:
        rows -= 1
    return rows, vectors * lanes


class Tile:
    """`height` rows of `width` entries, which start as zeros. Each row is a few vectors."""

    def __init__(self, out: Writer, dtype: np.dtype, height: int, width: int) -> None:
        self.out, self.dtype, self.height = out, dtype, height
        self.pieces = _pieces(width, lanes_of(dtype))
        self.kinds = [type_of(dtype, lanes) for _, lanes in self.pieces]
        self.rows = [
            [out.variable(k, "zeroinitializer") for k in self.kinds] for _ in range(height)
        ]

    def read(self, matrix: Matrix, row: int = 0) -> list[str]:
        """The vectors of one row of `matrix`."""
        places = self._places(matrix, row)
        return [self.out.load(kind, place) for kind, place in zip(self.kinds, places)]

    def row(self, row: int) -> list[str]:
        return [self.out.load(kind, total) for kind, total in zip(self.kinds, self.rows[row])]

    def load(self, matrix: Matrix) -> None:
        for row, totals in enumerate(self.rows):
            for kind, vector, total in zip(self.kinds, self.read(matrix, row), totals):
                self.out.store(kind, vector, total)

    def store_row(self, matrix: Matrix, row: int) -> None:
        for kind, vector, place in zip(self.kinds, self.row(row), self._places(matrix, row)):
            self.out.store(kind, vector, place)

    def store(self, matrix: Matrix) -> None:
        for row in range(self.height):
            self.store_row(matrix, row)

    def add_product(self, left: Matrix, right: Matrix, count: Index, sign: int = 1) -> None:
        """Add `sign * left @ right`, whose inner length is `count`, at least 1."""
        with self.out.loop(count) as k:
            column, vectors = left.at(self.out, 0, k), self.read(right.at(self.out, k, 0))
            if abs(left.across) >= _FAR:  # fetch the next tile's column
                self.out.prefetch(self.out.shifted(column.pointer, 64 if left.down > 0 else -64))
            for row in range(self.height):
                self.add_row(row, self.entry(column, row, 0), vectors, sign)

    def add_row(self, row: int, factor: str, vectors: list[str], sign: int) -> None:
        if sign < 0:
            factor = self.out.let(f"fneg {type_of(self.dtype)} {factor}")
        self.update(row, "fma", factor, vectors)

    def update(self, row: int, op: str, factor: str, vectors: list[str] | None = None) -> None:
        """Replace a row by `op(row, factor)`, or with `vectors` by `op(vectors, factor, row)`."""
        splats = {lanes: self.out.splat(factor, self.dtype, lanes) for _, lanes in self.pieces}
        for i, ((_, lanes), old) in enumerate(zip(self.pieces, self.row(row))):
            texts = [vectors[i], splats[lanes], old] if vectors else [old, splats[lanes]]
            operands = [Register(text, self.dtype) for text in texts]
            new = Instructions(self.out, lanes).apply(op, self.dtype, *operands)
            self.out.store(self.kinds[i], new.text, self.rows[row][i])

    def entry(self, matrix: Matrix, row: int, column: int) -> str:
        return self.out.load(type_of(self.dtype), matrix.at(self.out, row, column).pointer)

    def _places(self, matrix: Matrix, row: int) -> list[str]:
        return [matrix.at(self.out, row, start).pointer for start, _ in self.pieces]


def _pieces(width: int, lanes: int) -> list[tuple[int, int]]:
    """Vectors that cover a row, as (start, lanes). The last may overlap the one before it."""
    while lanes > width:
        lanes //= 2
    pieces = [(start, lanes) for start in range(0, width - lanes + 1, lanes)]
    if width % lanes:
        last = 1 << (width % lanes - 1).bit_length()
        pieces.append((width - last, last))
    return pieces


def copy_block(
    out: Writer,
    dtype: np.dtype,
    source: Matrix,
    target: Matrix,
    shape: tuple[Index, Index],
    least: int,
) -> None:
    """Copy into contiguous rows from contiguous rows or columns. No side is shorter than `least`.

    The block is cut into squares, of which the last in each direction overlaps its neighbour.
    """
    side = 1 << (min(least, lanes_of(dtype), 8).bit_length() - 1)
    ops, kind = Instructions(out, side), type_of(dtype, side)
    by_rows = source.across == dtype.itemsize
    with out.loop(shape[0], 0, side) as i, out.loop(shape[1], 0, side) as j:
        corner = [out.minimum(at, out.let(f"sub i64 {n}, {side}")) for at, n in zip((i, j), shape)]
        here, there = source.at(out, *corner), target.at(out, *corner)
        lines = here if by_rows else here.mT
        vectors = [
            Register(out.load(kind, lines.at(out, r, 0).pointer), dtype) for r in range(side)
        ]
        for r, vector in enumerate(vectors if by_rows else ops.transposed(vectors)):
            out.store(kind, vector.text, there.at(out, r, 0).pointer)
