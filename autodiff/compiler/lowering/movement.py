"""Copies, writes, gathers, scatters and guards."""

from typing import Any

import numpy as np

from autodiff.compiler.expressions import Expression
from autodiff.compiler.ir import INDEX, Ref
from autodiff.compiler.kernels import scans
from autodiff.compiler.lowering.elementwise import common_dtype, converts, padded_parts
from autodiff.compiler.lowering.program import Program, lowers, parts
from autodiff.compiler.tracing.outline import Bound, Value


@lowers("allocate", complex=True)
def allocate(program: Program, op: Bound) -> None:
    pass


@lowers("materialise", complex=True)
def materialise(program: Program, op: Bound) -> None:
    for target, part in zip(parts(op.outputs[0].ref), padded_parts(program, op.inputs[0])):
        program.write(target, part)


@lowers("assign", "accumulate", complex=True)
def assign(program: Program, op: Bound) -> Any:
    (whole, value), combine = op.inputs, "add" if op.primitive.name == "accumulate" else None
    if combine and (whole.ref.dtype.kind == "b" or common_dtype(op.inputs) != whole.ref.dtype):
        return NotImplemented
    if not converts(value, whole.ref.dtype):
        return NotImplemented
    for target, part in zip(parts(whole.ref), padded_parts(program, value)):
        program.write(target, part, combine)


@lowers("guard", complex=True, may_fail=True)
def guard(program: Program, op: Bound) -> None:
    found, expected = (padded_parts(program, value) for value in op.inputs)
    for x, y, _ in zip(found, expected, parts(op.inputs[0].ref)):
        program.check(x.equals(y) | (x.differs(x) & y.differs(y)))


def _indexed(program: Program, base: Ref, arrays: list[Value], first: int) -> tuple[Ref, Any]:
    """`base` with the arrays' shape in the place of the axes that they index, and byte offsets."""
    shape = np.broadcast_shapes(*(array.ref.shape for array in arrays))
    total: Expression | None = None
    for array in arrays:
        length, stride = base.shape[first], base.strides[first]
        base, index = base.at(first), program.read(array).to(INDEX)
        index = (index < 0).choose(index + length, index)
        inside = (index >= 0) & (index < length)
        program.check(inside)  # the eager run that follows a failure raises the IndexError
        offset = inside.choose(index, 0) * stride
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
def gather(program: Program, op: Bound) -> None:
    source, offsets = _indexed(program, op.inputs[0].ref, op.inputs[1:], op.attrs["first"])
    for target, part in zip(parts(op.outputs[0].ref), parts(source)):
        program.loop("gather", target, part, offsets)


@lowers("scatter", complex=True, may_fail=True)
def scatter(program: Program, op: Bound) -> Any:
    whole, value, *arrays = op.inputs
    if (op.attrs["add"] and whole.ref.dtype.kind == "b") or not converts(value, whole.ref.dtype):
        return NotImplemented
    region, offsets = _indexed(program, whole.ref, arrays, op.attrs["first"])
    for target, part in zip(parts(region), padded_parts(program, value)):
        combine = "add" if op.attrs["add"] else None
        program.loop("scatter", target, part.to(target.dtype).value, offsets, combine=combine)


@lowers("nonzero", may_fail=True)
def nonzero(program: Program, op: Bound) -> None:
    mask, targets = op.inputs[0].ref, [value.ref for value in op.outputs]
    program.routine("nonzero", scans.nonzero(mask, targets), [mask], targets, essential=True)


@lowers("cumsum")
def cumsum(program: Program, op: Bound) -> Any:
    source, target = op.inputs[0].ref, op.outputs[0].ref
    if set(op.attrs) != {"axis"} or source.dtype != target.dtype or source.dtype.kind != "f":
        return NotImplemented
    if target.size:
        code = scans.cumsum(source, target, op.attrs["axis"])
        program.routine("cumsum", code, [source], [target])
