"""Convolutions, as sums over sliding windows; and recursive filters, as routines."""

from collections.abc import Callable
from typing import Any

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import DOUBLE, Ref, temporary
from autodiff.compiler.kernels import sequences
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.complex_numbers import product
from autodiff.compiler.lowering.elementwise import reduce_into
from autodiff.compiler.lowering.ordering import as_lines
from autodiff.compiler.lowering.routines import call_routine


def _sum_windows(
    builder: StepBuilder, x: Ref, weights: Ref, result: Ref, present: Ref | None = None
) -> None:
    """Terms count only where `present`, which is laid out like `x`, is not zero."""
    shape, rank = result.shape + weights.shape, len(result.shape)
    windows: Callable[[Ref], Ref] = lambda a: a._replace(
        shape=shape, strides=a.strides * 2
    ).broadcast(shape)
    factors = windows(builder.converted(x, result.dtype)), builder.converted(weights, result.dtype)
    left, right = (list(map(builder.read, parts(factor))) for factor in factors)
    term: Expression
    for total, term in zip(parts(result), product(left, right)):
        if present is not None:
            term = builder.read(windows(present)).differs(0).choose(term, 0)
        totals = total._replace(
            shape=total.shape + (1,) * rank, strides=total.strides + (0,) * rank
        )
        reduce_into(builder, totals, term, shape)


@lowers("sliding_dot", complex=True)
def sliding_dot(builder: StepBuilder, op: Bound) -> Any:
    x, weights, result = (value.ref for value in op.inputs + op.outputs)
    if result.dtype.kind not in "fc" or not (result.size and weights.size):
        return NotImplemented
    _sum_windows(builder, x, weights, result)


@lowers("convolve", complex=True)
def convolve(builder: StepBuilder, op: Bound) -> Any:
    short, long = sorted((value.ref for value in op.inputs), key=lambda ref: ref.size)
    result, margin = op.outputs[0].ref, short.size - 1
    if result.dtype.kind not in "fc" or op.attrs["mode"] not in ("full", "valid"):
        return NotImplemented
    backwards = short._replace(offset=short.at(0, margin).offset, strides=(-short.strides[0],))
    weights = builder.copied(backwards, result.dtype)
    if op.attrs["mode"] == "valid" or not margin:
        return _sum_windows(builder, long, weights, result)
    # The padding is masked, since a zero times an infinite weight would be NaN.
    length, real = long.size + 2 * margin, parts(result)[0].dtype
    padded, present = temporary((length,), result.dtype), temporary((length,), real)
    for part in *parts(padded), present:
        builder.fill(part, 0)
    builder.copy(padded.cut(0, margin, length - margin), long)
    builder.fill(present.cut(0, margin, length - margin), 1)
    _sum_windows(builder, padded, weights, result, present)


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
