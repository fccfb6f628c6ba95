"""Our own product of real matrices.

The result is made in panels of a few vectors' width. A block of the right operand's panel is packed
into the first-level cache, and every tile of rows then passes over it. The left operand is read
where it lies. Each entry is summed in the order of the inner index, however the work is divided.
"""

from collections.abc import Iterator
from math import prod

from autodiff.compiler.ir.steps import Ref
from autodiff.compiler.kernels.tiles import Index, Matrix, Tile, copy_block, tile_shape
from autodiff.compiler.kernels.writer import Writer

_PANEL_BYTES = 24 * 1024  # of a packed block: most of the first-level cache
_BLOCK_BYTES = 384 * 1024  # of the rows of `a` or `c` that stay in the second-level cache


class Product:
    """Writes `c = a @ b`, or `c += a @ b` if it `adds`, for stacks of matrices.

    Rows of `c` are contiguous, and so are rows or columns of `b`. At most `threads` chunks share
    the stack, the rows or the panels.
    """

    def __init__(self, a: Ref, b: Ref, c: Ref, threads: int = 1, adds: bool = False) -> None:
        self.out, self.dtype, self.adds = Writer(), c.dtype, adds
        (self.m, self.k), self.n, step = a.shape[-2:], b.shape[-1], c.dtype.itemsize
        self.rows, self.columns = tile_shape(self.n, c.dtype)
        # Of x.T @ x, only the lower triangle is computed.
        self.symmetric = a == b.mT and self.n > 2 * self.columns
        if self.symmetric:
            self.rows, self.columns = tile_shape(self.n, c.dtype, nested=True)
        self.depth = _even_part(self.k, _PANEL_BYTES // (self.columns * step))
        in_cache = self.k * abs(b.strides[-2]) <= _PANEL_BYTES or self.n <= self.columns
        self.packs = b.strides[-1] != step or not (in_cache or self.m <= 2 * self.rows)

        height = _even_part(self.m, max(256, _BLOCK_BYTES // (min(self.k, self.n) * step)))
        panels, batches = self.n // self.columns, c.shape[0] if prod(c.shape[:-2]) > 1 else 1
        if batches < threads and panels < min(threads, 4):
            height = min(height, max(64, self.m // threads))
        height = self.m if self.symmetric else -(-height // self.rows) * self.rows
        ways = [min(threads, count) for count in (batches, -(-self.m // height), panels)]
        self.chunks = max(ways)
        shares = [self.chunks if i == ways.index(self.chunks) else 1 for i in range(3)]

        out = self.out
        with out.each(c.shape[:-2], [a, b, c], shares[0]) as pointers:
            left, right, result = (Matrix(p, *x.strides[-2:]) for p, x in zip(pointers, (a, b, c)))
            start, stop = out.share(-(-self.m // height) * height, shares[1], height)
            with out.loop(stop, start, height) as top:
                bottom = out.minimum(out.let(f"add i64 {top}, {height}"), self.m)
                for k, j, width in self._blocks(shares[2]):
                    operands = left.at(out, 0, k), right.at(out, k, j), result.at(out, 0, j)
                    self._multiply(*operands, k, (j if self.symmetric else top, bottom), width)
            for j, width in out.blocks(self.n, self.columns, shares[2]) if self.symmetric else ():
                corner, below = result.at(out, j, j), out.let(f"sub i64 {self.m}, {j}")
                copy_block(out, c.dtype, corner.mT, corner, (width, below), width)
        self.code = out.function()

    def _blocks(self, chunks: int) -> Iterator[tuple[Index, Index, int]]:
        """Loops over the blocks of `b`, with its longer side outermost: a corner, and a width."""
        out = self.out
        if self.k > self.n:
            with out.loop(self.k, 0, self.depth) as k:
                yield from ((k, *panel) for panel in out.blocks(self.n, self.columns, chunks))
        else:
            for panel in out.blocks(self.n, self.columns, chunks):
                with out.loop(self.k, 0, self.depth) as k:
                    yield k, *panel

    def _multiply(
        self, a: Matrix, b: Matrix, c: Matrix, k: Index, rows: tuple[Index, str], width: int
    ) -> None:
        """Add what the block of `b` that starts at row `k` gives to these rows of `c`."""
        out, step = self.out, self.dtype.itemsize
        count: Index = self.depth
        if self.k % self.depth:
            count = out.minimum(out.let(f"sub i64 {self.k}, {k}"), self.depth)
        if self.packs:
            packed = Matrix(out.scratch(_PANEL_BYTES), self.columns * step, step)
            least = min(width, self.k % self.depth or self.depth)
            copy_block(out, self.dtype, b, packed, (count, width), least)
            b = packed
        for i, height in self._tiles(*rows):
            tile, target = Tile(out, self.dtype, height, width), c.at(out, i, 0)
            if self.adds or self.k > self.depth:
                with out.when("true" if self.adds else out.let(f"icmp ne i64 {k}, 0")):
                    tile.load(target)
            tile.add_product(a.at(out, i, 0), b, count)
            tile.store(target)

    def _tiles(self, top: Index, bottom: str) -> Iterator[tuple[Index, int]]:
        out, whole = self.out, self.m - self.m % self.rows
        if whole:
            stop = out.minimum(bottom, whole)
            with out.when(out.let(f"icmp slt i64 {top}, {stop}")):
                with out.loop(stop, top, self.rows) as i:
                    yield i, self.rows
        if whole < self.m:
            with out.when(out.let(f"icmp eq i64 {bottom}, {self.m}")):
                yield whole, self.m - whole


def _even_part(length: int, most: int) -> int:
    """The size of the fewest nearly equal parts of `length`, if none may exceed `most`."""
    return -(-length // -(-length // most))
