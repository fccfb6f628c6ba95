"""Sums over sliding windows, with a stretch of one line of the result held in registers."""

from contextlib import ExitStack

from autodiff.compiler.ir.steps import Ref
from autodiff.compiler.kernels.tiles import Matrix, Tile, lanes_of
from autodiff.compiler.kernels.writer import Writer

_VECTORS = 8  # enough independent sums to hide the latency of a multiply-add


def sum_windows(x: Ref, weights: Ref, result: Ref, margin: int = 0) -> str:
    """The last axes of `x` and `result` are contiguous. At both its ends, `x` has `margin` zeros,
    which are skipped where a whole stretch meets only those."""
    out, step, (*_, length), taps = Writer(), result.dtype.itemsize, result.shape, weights.shape[-1]
    width = min(length, _VECTORS * lanes_of(result.dtype))
    fixed = weights._replace(strides=(0,) * len(weights.shape))
    with out.each(result.shape[:-1], [x, fixed, result]) as (line, first_weight, totals):
        with out.loop(length, 0, width) as position:
            start = out.minimum(position, length - width)  # the last stretch overlaps
            tile, window, row = Tile(out, result.dtype, 1, width), line, first_weight
            with ExitStack() as loops:
                for count, down, along in zip(weights.shape[:-1], x.strides, weights.strides):
                    i = loops.enter_context(out.loop(count))
                    window, row = out.stepped(window, i, down), out.stepped(row, i, along)
                before = out.let(f"sub i64 {margin - width + 1}, {start}")
                low = out.call("i64", "llvm.smax.i64", f"i64 {before}", "i64 0")
                high = out.minimum(out.let(f"sub i64 {x.shape[-1] - margin}, {start}"), taps)
                left = Matrix(row, 0, weights.strides[-1]).at(out, 0, low)
                right = Matrix(window, step, step).at(out, low, start)
                tile.add_product(left, right, out.let(f"sub i64 {high}, {low}"))
            tile.store(Matrix(totals, 0, step).at(out, 0, start))
    return out.function()
