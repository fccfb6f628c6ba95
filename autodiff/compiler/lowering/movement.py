"""Copies, writes, gathers, scatters and guards."""

from typing import Any

import numpy as np

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound, Value
from autodiff.compiler.ir.steps import BOOL, INDEX, Constant, Ref
from autodiff.compiler.kernels import scans
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.elementwise import common_dtype, converts, padded_parts


@lowers("allocate", complex=True)
def allocate(builder: StepBuilder, op: Bound) -> None:
    pass


@lowers("materialise", complex=True)
def materialise(builder: StepBuilder, op: Bound) -> None:
    for target, part in zip(parts(op.outputs[0].ref), padded_parts(builder, op.inputs[0])):
        builder.write(target, part)


@lowers("assign", "accumulate", complex=True)
def assign(builder: StepBuilder, op: Bound) -> Any:
    (whole, value), combine = op.inputs, "add" if op.primitive.name == "accumulate" else None
    if combine and (whole.ref.dtype.kind == "b" or common_dtype(op.inputs) != whole.ref.dtype):
        return NotImplemented
    if not converts(value, whole.ref.dtype):
        return NotImplemented
    for target, part in zip(parts(whole.ref), padded_parts(builder, value)):
        builder.write(target, part, combine)


@lowers("guard", complex=True, may_fail=True)
def guard(builder: StepBuilder, op: Bound) -> None:
    found, expected = (padded_parts(builder, value) for value in op.inputs)
    for x, y, _ in zip(found, expected, parts(op.inputs[0].ref)):
        if type(y.value) is not Constant or np.isnan(y.value.value):
            builder.check(x.equals(y) | (x.differs(x) & y.differs(y)))
        else:
            builder.check(x if y.dtype == BOOL and y.value.value else x.equals(y))


def _indexed(builder: StepBuilder, base: Ref, arrays: list[Value], first: int) -> tuple[Ref, Any]:
    """`base` with the arrays' shape in the place of the axes that they index, and byte offsets."""
    shape = np.broadcast_shapes(*(array.ref.shape for array in arrays))
    total: Expression | None = None
    for array in arrays:
        length, stride = base.shape[first], base.strides[first]
        base, index = base.at(first), builder.read(array).to(INDEX)
        if array.known is None or array.known.min() < 0 or array.known.max() >= length:
            index = (index < 0).choose(index + length, index)
            inside = (index >= 0) & (index < length)
            builder.check(inside)  # the eager run that follows a failure raises the IndexError
            index = inside.choose(index, 0)
        offset = index * stride
        total = offset if total is None else total + offset
    assert total is not None
    offsets = total.value
    if type(offsets) is Ref:
        for _ in base.shape[first:]:
            offsets = offsets.expand(-1)
    for length in reversed(shape):
        base = base.expand(first, length)
    return base, offsets


@lowers("gather", complex=True, may_fail=True)
def gather(builder: StepBuilder, op: Bound) -> None:
    source, offsets = _indexed(builder, op.inputs[0].ref, op.inputs[1:], op.attrs["first"])
    for target, part in zip(parts(op.outputs[0].ref), parts(source)):
        builder.loop("gather", target, part, offsets)


@lowers("scatter", complex=True, may_fail=True)
def scatter(builder: StepBuilder, op: Bound) -> Any:
    whole, value, *arrays = op.inputs
    if (op.attrs["add"] and whole.ref.dtype.kind == "b") or not converts(value, whole.ref.dtype):
        return NotImplemented
    region, offsets = _indexed(builder, whole.ref, arrays, op.attrs["first"])
    for target, part in zip(parts(region), padded_parts(builder, value)):
        combine = "add" if op.attrs["add"] else None
        builder.loop("scatter", target, part.to(target.dtype).value, offsets, combine=combine)


@lowers("nonzero", may_fail=True)
def nonzero(builder: StepBuilder, op: Bound) -> None:
    mask, targets = op.inputs[0].ref, [value.ref for value in op.outputs]
    code = scans.nonzero(mask, targets)
    builder.routine("nonzero", code, [mask], targets, essential=True, checks_length=True)


@lowers("cumsum")
def cumsum(builder: StepBuilder, op: Bound) -> Any:
    source, target = op.inputs[0].ref, op.outputs[0].ref
    if set(op.attrs) != {"axis"} or source.dtype != target.dtype or source.dtype.kind != "f":
        return NotImplemented
    if target.size:
        code = scans.cumsum(source, target, op.attrs["axis"])
        builder.routine("cumsum", code, [source], [target])
