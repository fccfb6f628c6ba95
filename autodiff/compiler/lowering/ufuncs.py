"""Ufuncs without a formula, their reductions and their scans, as calls of NumPy's own loops."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import Ref, temporary
from autodiff.compiler.kernels.numpy_api import StridedLoop, strided_loop
from autodiff.compiler.kernels.writer import Writer
from autodiff.compiler.lowering.builder import FALLBACKS, NATIVE, StepBuilder
from autodiff.compiler.lowering.elementwise import converts

_ACROSS = 8


def by_numpy(builder: StepBuilder, op: Bound) -> Any:
    """Lower a primitive whose function is a ufunc, or the `reduce` or `accumulate` of one."""
    function: Any = op.primitive.function
    owner = op.attrs.get("ufunc") or getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and len(op.inputs) == 1:
        refs = op.inputs[0].ref, op.outputs[0].ref
        if function == owner.reduce:
            return _reduce(builder, owner, *refs, **op.attrs)
        if function == owner.accumulate or op.primitive.name == "running_extreme":
            return _accumulate(builder, owner, *refs, op.attrs["axis"])
    # Python's operators act as the ufunc of that name, unless all operands are Python's numbers.
    if getattr(function, "__module__", None) == "_operator":
        is_numpys = any(issubclass(x.kind, np.ndarray | np.generic) for x in op.inputs)
        function = is_numpys and getattr(np, op.primitive.name, None)
    if not isinstance(function, np.ufunc) or function.signature or op.attrs:
        return NotImplemented
    kinds = [x.kind if x.kind in (int, float, complex) else x.ref.dtype for x in op.inputs]
    loop, results = strided_loop(function, *kinds), [x.ref for x in op.outputs]
    if loop is None or list(loop.dtypes[len(kinds) :]) != [x.dtype for x in results]:
        return NotImplemented
    if not NATIVE.issuperset(loop.dtypes) or not all(map(converts, op.inputs, loop.dtypes)):
        return NotImplemented
    if function is np.power and loop.dtypes[1].kind == "i":  # NumPy would raise
        builder.check(builder.read(op.inputs[1]) >= 0)
    operands = [builder.converted(x.ref, dtype) for x, dtype in zip(op.inputs, loop.dtypes)]
    _run(builder, function, loop, [x.broadcast(results[0].shape) for x in operands], results)


FALLBACKS.append(by_numpy)


def gufunc(builder: StepBuilder, ufunc: Any, inputs: list[Ref], results: list[Ref]) -> Any:
    """Call a generalised ufunc on the last axes. Results are cast from the dtypes of its loop."""
    loop = ufunc and strided_loop(ufunc, *[x.dtype for x in inputs])
    if loop is None or not all(x.size for x in inputs + results):
        return NotImplemented
    cores = [re.findall(r"\w+", core) for core in re.findall(r"\((.*?)\)", ufunc.signature)]
    batch = results[0].shape[: len(results[0].shape) - len(cores[len(inputs)])]
    reads = [
        builder.converted(x, dtype).broadcast(batch + x.shape[len(x.shape) - len(core) :])
        for x, dtype, core in zip(inputs, loop.dtypes, cores)
    ]
    wanted = zip(results, loop.dtypes[len(inputs) :])
    writes = [x if x.dtype == dtype else temporary(x.shape, dtype) for x, dtype in wanted]
    sizes = {
        k: n for x, core in zip(reads + writes, cores) for k, n in zip(core, x.shape[len(batch) :])
    }
    _run(builder, ufunc, loop, reads, writes, len(batch), list(sizes.values()))
    for result, written in zip(results, writes):
        if written is not result:
            builder.copy(result, written)


def _run(
    builder: StepBuilder,
    ufunc: np.ufunc,
    loop: StridedLoop,
    reads: list[Ref],
    writes: list[Ref],
    rank: int | None = None,
    core_sizes: Sequence[int] = (),
) -> None:
    """Loop over the first `rank` axes. NumPy gets as many of them as can be merged into one."""
    refs, shape = reads + writes, writes[0].shape[:rank]
    if 0 in shape:
        return
    groups: list[list[int]] = []
    for axis in sorted(range(len(shape)), key=lambda axis: abs(writes[0].strides[axis])):
        last = groups[-1][-1] if groups else None
        if last is not None and all(x.strides[axis] == x.strides[last] * shape[last] for x in refs):
            groups[-1].append(axis)
        elif shape[axis] > 1:
            groups.append([axis])
    inner = max(groups, key=lambda group: prod(shape[axis] for axis in group), default=[])
    outer = [axis for axis in range(len(shape)) if axis not in inner]
    strides = [x.strides[inner[0]] if inner else 0 for x in refs]
    for x in refs:  # BLAS and LAPACK take no stride of 0, which an axis of length one has here
        core = zip(x.shape[len(shape) :], x.strides[len(shape) :])
        strides += [stride if n > 1 else x.dtype.itemsize for n, stride in core]
    out, leading = Writer(), [x.transpose(outer) for x in refs]
    if not ufunc.signature and ufunc is not getattr(np, ufunc.__name__, None):
        out.call(
            "i32", "feclearexcept", "i32 -1"
        )  # SciPy would report the flags of earlier kernels
    with out.each(leading[0].shape, leading) as pointers:
        loop.call(out, pointers, [prod(shape[axis] for axis in inner), *core_sizes], strides)
    builder.routine(f"{ufunc.__name__} (by pointer)", out.function(), reads, writes)


def _binary_loop(ufunc: np.ufunc, source: Ref, target: Ref) -> StridedLoop | None:
    loop = strided_loop(ufunc, target.dtype, target.dtype)
    is_closed = loop is not None and set(loop.dtypes) == {target.dtype}
    return loop if is_closed and source.size and source.shape else None


def _scan(
    builder: StepBuilder, ufunc: np.ufunc, loop: StridedLoop, source: Ref, totals: Ref, axis: int
) -> None:
    """Each total is made of the one before it, as NumPy does it. They may all share one place."""
    source, length = builder.converted(source, totals.dtype), source.shape[axis]
    builder.copy(totals.at(axis), source.at(axis))
    if length == 1:
        return
    # NumPy's loop goes across many short strides in vectors, and otherwise along the axis.
    others = [a for a, n in enumerate(source.shape) if a != axis and n >= _ACROSS]
    inner = min([axis, *others], key=lambda a: abs(source.strides[a]))
    out, step, given = Writer(), totals.strides[axis], source.cut(axis, 1, length)
    with out.each(given.at(inner).shape, [given.at(inner), totals.at(inner)]) as (x, total):
        pointers = total, out.shifted(x, source.strides[axis]), out.shifted(total, step)
        strides = totals.strides[inner], source.strides[inner], totals.strides[inner]
        loop.call(out, pointers, [given.shape[inner]], strides)
    builder.routine(f"{ufunc.__name__} along an axis", out.function(), [source, totals], [totals])


def _accumulate(builder: StepBuilder, ufunc: np.ufunc, source: Ref, target: Ref, axis: int) -> Any:
    if (loop := _binary_loop(ufunc, source, target)) is None:
        return NotImplemented
    _scan(builder, ufunc, loop, source, target, axis)


def _reduce(
    builder: StepBuilder,
    ufunc: np.ufunc,
    source: Ref,
    target: Ref,
    axis: tuple[int, ...],
    keepdims: bool,
    **others: Any,
) -> Any:
    if (loop := _binary_loop(ufunc, source, target)) is None or others:
        return NotImplemented
    if ufunc is np.hypot:  # it starts from 0, which takes the sign off a single entry
        source = builder.stored(abs(builder.read(source)))
    for each in sorted(axis, reverse=True):
        totals = temporary(source.at(each).shape, target.dtype)
        _scan(builder, ufunc, loop, source, totals.expand(each, source.shape[each]), each)
        source, target = totals, target.at(each) if keepdims else target
    builder.copy(target, source)
