"""NumPy's functions whose results are truths, counts or indices.

The trace has each as a whole call. Its lowering gets the result's Ref and then the call's own
arguments, with a Value for each array. One that cannot bind them leaves the call to NumPy.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound, Value
from autodiff.compiler.ir.steps import BOOL, INDEX, Ref, temporary
from autodiff.compiler.lowering import ordering
from autodiff.compiler.lowering.builder import FALLBACKS, StepBuilder, parts
from autodiff.compiler.lowering.elementwise import reduce_into

_CALLS: dict[Any, Callable[..., Any]] = {}


def _library_call(builder: StepBuilder, op: Bound) -> Any:
    if op.primitive.name != "library_call" or len(op.outputs) != 1:
        return NotImplemented
    call = op.attrs["call"]
    if (lowering := _CALLS.get(id(call.function))) is None:
        return NotImplemented
    args, kwargs = replace(call, function=lambda *args, **kwargs: (args, kwargs))(*op.inputs)
    try:
        bound = inspect.signature(lowering).bind(builder, op.outputs[0].ref, *args, **kwargs)
    except TypeError:
        return NotImplemented
    for name, argument in list(bound.arguments.items())[2:]:
        wanted = lowering.__annotations__[name]
        if not isinstance(argument, wanted):
            return NotImplemented
    return lowering(*bound.args, **bound.kwargs)


FALLBACKS.append(_library_call)


def _lowers(function: Any) -> Callable[[Callable[..., Any]], Any]:
    """Register a lowering of `function`, for arguments that fit its parameters' annotations."""
    return lambda lowering: _CALLS.setdefault(id(function), lowering)


Axes = int | tuple | None  # type: ignore[type-arg]
Number = Value | float | int


def _count(
    builder: StepBuilder, flags: Expression, shape: tuple[int, ...], result: Ref, axis: Axes = None
) -> Expression:
    """How many of `flags`, which has that `shape`, are true. It has the shape of `result`."""
    axes = (
        range(len(shape)) if axis is None or not shape else normalize_axis_tuple(axis, len(shape))
    )
    counts = target = temporary(result.shape, INDEX)
    for each in sorted(axes) if len(result.shape) < len(shape) else ():
        target = target.expand(each)
    reduce_into(builder, target, flags.to(INDEX), shape)
    return builder.read(counts)


def _is_nonzero(builder: StepBuilder, a: Value) -> Expression:
    first, *second = (builder.read(part).to(BOOL) for part in parts(a.ref))
    return first | second[0] if second else first


def _rounded(name: str) -> Callable[..., Any]:
    def lowering(builder: StepBuilder, result: Ref, x: Value) -> Any:
        if x.ref.dtype.kind != "f" or result.dtype != INDEX:
            return NotImplemented
        value = builder.read(x).apply(name)
        builder.check(abs(value) < 2.0**63)  # Python raises for NaN, and has longer integers
        builder.finish(result, value)

    return lowering


for _name in ("floor", "ceil", "trunc"):
    _lowers(getattr(math, _name))(_rounded(_name))


@_lowers(np.any)
def any_(
    builder: StepBuilder, result: Ref, a: Value, axis: Axes = None, *, keepdims: bool = False
) -> None:
    builder.finish(result, _count(builder, _is_nonzero(builder, a), a.ref.shape, result, axis) > 0)


@_lowers(np.all)
def all_(
    builder: StepBuilder, result: Ref, a: Value, axis: Axes = None, *, keepdims: bool = False
) -> None:
    zeros = _count(builder, ~_is_nonzero(builder, a), a.ref.shape, result, axis)
    builder.finish(result, zeros.equals(0))


@_lowers(np.count_nonzero)
def count_nonzero(
    builder: StepBuilder, result: Ref, a: Value, axis: Axes = None, *, keepdims: bool = False
) -> None:
    builder.write(result, _count(builder, _is_nonzero(builder, a), a.ref.shape, result, axis))


def _closeness(builder: StepBuilder, numbers: list[Number], equal_nan: bool) -> Expression | None:
    """The formula of `np.isclose`, if all arrays are of one dtype of floats."""
    arrays = [x for x in numbers if isinstance(x, Value)]
    dtype = arrays[0].ref.dtype
    if dtype.kind != "f" or any(x.ref.dtype != dtype for x in arrays):
        return None
    like = builder.read(arrays[0]).like
    a, b, rtol, atol = (builder.read(x) if isinstance(x, Value) else like(x) for x in numbers)
    close = (abs(a - b) <= atol + rtol * abs(b)) & (abs(b) < np.inf) | a.equals(b)
    return close | a.differs(a) & b.differs(b) if equal_nan else close


@_lowers(np.isclose)
def isclose(
    builder: StepBuilder,
    result: Ref,
    a: Number,
    b: Number,
    rtol: Number,
    atol: Number,
    equal_nan: bool,
) -> Any:
    close = _closeness(builder, [a, b, rtol, atol], equal_nan)
    return NotImplemented if close is None else builder.write(result, close)


@_lowers(np.allclose)
def allclose(
    builder: StepBuilder,
    result: Ref,
    a: Number,
    b: Number,
    rtol: Number,
    atol: Number,
    equal_nan: bool,
) -> Any:
    if (close := _closeness(builder, [a, b, rtol, atol], equal_nan)) is None:
        return NotImplemented
    shape = np.broadcast_shapes(*[x.ref.shape for x in (a, b, rtol, atol) if isinstance(x, Value)])
    builder.finish(result, _count(builder, ~close, shape, result).equals(0))


@_lowers(np.array_equal)
def array_equal(builder: StepBuilder, result: Ref, a1: Value, a2: Value) -> Any:
    a, b = a1.ref, a2.ref
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind == "c":
        return NotImplemented
    unequal = builder.read(a).differs(builder.read(b))
    builder.finish(result, _count(builder, unequal, a.shape, result).equals(0))


@_lowers(np.searchsorted)
def searchsorted(builder: StepBuilder, result: Ref, a: Value, v: Number, side: str = "left") -> Any:
    dtype = np.result_type(a.ref.dtype, v.ref.dtype if isinstance(v, Value) else np.result_type(v))
    if dtype.kind not in "fi" or not a.ref.size:
        return NotImplemented
    table = builder.converted(a.ref, dtype)
    keys = builder.read(v if isinstance(v, Value) else builder.constant(v, dtype)).to(dtype)
    builder.write(result, ordering.search(builder, table, keys, side == "right"))


@_lowers(np.argsort)
def argsort(
    builder: StepBuilder,
    result: Ref,
    a: Value,
    axis: int = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
) -> Any:
    if not a.ref.shape:
        return NotImplemented
    return ordering.argsort(builder, a.ref, result, axis % len(a.ref.shape), kind, stable)


@_lowers(np.argmax)
def argmax(
    builder: StepBuilder, result: Ref, a: Value, axis: int | None = None, *, keepdims: bool = False
) -> Any:
    return ordering.find_extreme(builder, "argmax", a.ref, result, axis, keepdims)


@_lowers(np.argmin)
def argmin(
    builder: StepBuilder, result: Ref, a: Value, axis: int | None = None, *, keepdims: bool = False
) -> Any:
    return ordering.find_extreme(builder, "argmin", a.ref, result, axis, keepdims)
