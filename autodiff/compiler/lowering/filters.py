"""Convolutions, as sums over sliding windows; and recursive filters, as routines."""

from typing import Any

import numpy as np

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.rows import UNROLLED
from autodiff.compiler.ir.steps import DOUBLE, Ref, temporary
from autodiff.compiler.kernels import sequences
from autodiff.compiler.kernels.windows import sum_windows
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.complex_numbers import product
from autodiff.compiler.lowering.elementwise import reduce_into
from autodiff.compiler.lowering.ordering import as_lines
from autodiff.compiler.lowering.routines import call_routine

_LONG = 512  # results, beyond which masking the padding costs more than fusing saves


def _windows(x: Ref, weights: Ref, result: Ref) -> Ref:
    """A view of `x` with the axes of the result, and then those of the weights."""
    shape = result.shape + weights.shape
    return x._replace(shape=shape, strides=x.strides * 2).broadcast(shape)


def _suits_tiles(weights: Ref, result: Ref) -> bool:
    """Fewer weights are written out, and fuse. Fewer results are dot products."""
    is_long = weights.size > UNROLLED and result.shape[-1] >= UNROLLED
    return is_long and result.dtype.kind == "f"


def _on_tiles(builder: StepBuilder, x: Ref, weights: Ref, result: Ref, margin: int = 0) -> None:
    x, weights = builder.contiguous(x, result.dtype), builder.converted(weights, result.dtype)
    is_ready = result.strides[-1] == result.dtype.itemsize
    totals = result if is_ready else temporary(result.shape, result.dtype)
    builder.routine("convolution", sum_windows(x, weights, totals, margin), [x, weights], [totals])
    if not is_ready:
        builder.copy(result, totals)


def _as_loops(
    builder: StepBuilder, x: Ref, weights: Ref, result: Ref, present: Ref | None = None
) -> None:
    """Terms count only where `present`, which has the shape of `x`, is not zero."""
    windows = _windows(builder.converted(x, result.dtype), weights, result)
    factors = windows, builder.converted(weights, result.dtype)
    terms = product(*[list(map(builder.read, parts(factor))) for factor in factors])
    for total, term in zip(parts(result), terms):
        if present is not None:
            term = builder.read(_windows(present, weights, result)).differs(0).choose(term, 0)
        for _ in weights.shape:
            total = total.expand(-1)
        reduce_into(builder, total, term, windows.shape)


@lowers("sliding_dot", complex=True)
def sliding_dot(builder: StepBuilder, op: Bound) -> Any:
    x, weights, result = (value.ref for value in op.inputs + op.outputs)
    if result.dtype.kind not in "fc" or not (result.size and weights.size and result.shape):
        return NotImplemented
    (_on_tiles if _suits_tiles(weights, result) else _as_loops)(builder, x, weights, result)


@lowers("convolve", complex=True)
def convolve(builder: StepBuilder, op: Bound) -> Any:
    short, long = sorted((value.ref for value in op.inputs), key=lambda ref: ref.size)
    result, margin = op.outputs[0].ref, short.size - 1
    if result.dtype.kind not in "fc" or op.attrs["mode"] not in ("full", "valid"):
        return NotImplemented
    backwards = short._replace(offset=short.at(0, margin).offset, strides=(-short.strides[0],))
    weights, has_tiles = builder.copied(backwards, result.dtype), _suits_tiles(short, result)
    if op.attrs["mode"] == "valid" or not margin:
        return (_on_tiles if has_tiles else _as_loops)(builder, long, weights, result)
    # A zero of the padding times an infinite weight would be NaN.
    padded = _padded(builder, long, result.dtype, margin)
    if has_tiles or (result.size > _LONG and result.dtype.kind == "f"):
        builder.check(abs(builder.read(weights)) < np.inf)
        return _on_tiles(builder, padded, weights, result, margin)
    one = builder.stored(builder.read(parts(result)[0]).like(1))
    present = _padded(builder, one.broadcast(long.shape), one.dtype, margin)
    _as_loops(builder, padded, weights, result, present)


def _padded(builder: StepBuilder, x: Ref, dtype: np.dtype, margin: int) -> Ref:
    padded = temporary((x.size + 2 * margin,), dtype)
    for part in parts(padded):
        builder.fill(part.cut(0, 0, margin), 0)
        builder.fill(part.cut(0, margin + x.size, padded.size), 0)
    builder.copy(padded.cut(0, margin, margin + x.size), x)
    return padded


def _along_lines(
    builder: StepBuilder, routine: Any, options: Any, lines: list[Ref], result: Ref
) -> Any:
    """Run a routine of `sequences` on the last axis of real arrays, in double precision."""
    if not result.size or result.dtype.kind != "f":
        return NotImplemented
    inputs = [builder.contiguous(x.broadcast(result.shape), DOUBLE) for x in lines]
    found, length = temporary(result.shape, DOUBLE), result.shape[-1]
    call_routine(builder, routine, [result.size // length, length, *options, *inputs], [found])
    builder.copy(result, found)


@lowers("lfilter", may_fail=True)
def lfilter(builder: StepBuilder, op: Bound) -> Any:
    b, a, x = (value.ref for value in op.inputs)
    order = max(a.size, b.size)
    taps = [temporary((order,), DOUBLE) for _ in range(2)]
    first = builder.read(a.at(0)).to(DOUBLE)
    builder.check(first.differs(0))
    for padded, given in zip(taps, (b, a)):
        builder.write(padded.cut(0, 0, given.size), builder.read(given).to(DOUBLE) / first)
        builder.fill(padded.cut(0, given.size, order), 0)
    options = [order, int(a.size > 1), *taps]
    return _along_lines(builder, sequences.lfilter, options, [x], op.outputs[0].ref)


@lowers("recurrence")
def recurrence(builder: StepBuilder, op: Bound) -> Any:
    a, b, result = (as_lines(x.ref, op.attrs["axis"]) for x in op.inputs + op.outputs)
    return _along_lines(builder, sequences.recurrence, [], [a, b], result)
