"""Sorting, searching and linear interpolation. NumPy's own C code sorts, so ties fall as there."""

from typing import Any

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import DOUBLE, INDEX, Ref, temporary
from autodiff.compiler.kernels import sequences
from autodiff.compiler.kernels.numpy_api import array_function
from autodiff.compiler.kernels.writer import Writer
from autodiff.compiler.lowering.builder import StepBuilder, lowers
from autodiff.compiler.lowering.routines import call_routine

_SHORT = 32
_CHECKED = 128  # entries of a table for each key. Checking more would dwarf the search


def _taken(builder: StepBuilder, table: Ref, index: Expression) -> Expression:
    """The entries of a vector at positions that are known to lie inside it."""
    offsets = builder.stored(index * table.strides[0])
    target = temporary(offsets.shape, table.dtype)
    builder.loop("gather", target, table.at(0), offsets)
    return builder.read(target)


def _check_sorted(builder: StepBuilder, table: Ref) -> None:
    """In any other table, what NumPy finds depends on the order of its probes."""
    if table.size > 1 and builder.recall("sorted", table) is None:
        earlier = table._replace(shape=(table.size - 1,))
        later = earlier._replace(offset=table.offset + table.strides[0])
        first, second = builder.read(earlier), builder.read(later)
        builder.check((first <= second) | second.differs(second))
        builder.remember("sorted", table, [])


def search(builder: StepBuilder, table: Ref, keys: Expression, right: bool) -> Expression:
    """`np.searchsorted`, where NaN comes last. A short one is a bisection in vectors, and fuses."""
    count = keys.value.size if type(keys.value) is Ref else 1
    if table.size <= _CHECKED * count:
        _check_sorted(builder, table)
    if table.size > _SHORT and table.dtype == DOUBLE and count > _SHORT:
        given = builder.stored(keys)
        found, inputs = temporary(given.shape, INDEX), [table, given]
        inputs = [builder.contiguous(x, DOUBLE) for x in inputs]
        call_routine(
            builder, sequences.search, [given.size, table.size, int(right), *inputs], [found]
        )
        return builder.read(found)

    def is_before(entry: Expression) -> Expression:
        if right:
            return (entry <= keys) | keys.differs(keys)
        return ~(keys <= entry) & entry.equals(entry)

    start, length = builder.read(builder.constant(0, INDEX)), table.shape[0]
    while length > 1:
        half, length = length // 2, length - length // 2
        start = is_before(_taken(builder, table, start + half)).choose(start + half, start)
    return start + is_before(_taken(builder, table, start)).to(INDEX)


@lowers("interp")
def interp(builder: StepBuilder, op: Bound) -> Any:
    """As `np.interp`, which tries the other end of a piece if an infinite value gives NaN."""
    points, knots, values = (value.ref for value in op.inputs)
    if op.attrs or any(ref.dtype != DOUBLE for ref in (points, knots, values)) or not knots.size:
        return NotImplemented
    x = builder.read(points)
    piece = search(builder, knots, x, right=True)
    lower, upper = (piece - 1).apply("maximum", 0), piece.apply("minimum", knots.size - 1)
    x0, x1, y0, y1 = (
        _taken(builder, table, i) for table in (knots, values) for i in (lower, upper)
    )
    slope = (y1 - y0) / (x1 - x0)
    found = slope * (x - x0) + y0
    found = found.equals(found).choose(found, slope * (x - x1) + y1)
    is_flat = lower.equals(upper) | x.equals(x0) | (found.differs(found) & y0.equals(y1))
    found = is_flat.choose(y0, found)
    builder.finish(op.outputs[0].ref, x.equals(x).choose(found, x) if knots.size > 1 else found)


def as_lines(ref: Ref, axis: int) -> Ref:
    """A view with that axis last."""
    return ref.transpose([*(a for a in range(len(ref.shape)) if a != axis), axis])


@lowers("sort")
def sort(builder: StepBuilder, op: Bound) -> Any:
    source, target = (as_lines(x.ref, op.attrs["axis"]) for x in op.inputs + op.outputs)
    function = array_function("sort", source.dtype, op.attrs.get("kind"), op.attrs.get("stable"))
    if function is None or not source.size:
        return NotImplemented
    out, lines = Writer(), builder.copied(source, source.dtype)
    with out.each(lines.shape[:-1], [lines]) as (line,):
        _call(out, function, f"ptr {line}, i64 {lines.shape[-1]}")
    builder.routine("sort (by pointer)", out.function(), [lines], [lines])
    builder.copy(target, lines)


def argsort(builder: StepBuilder, source: Ref, target: Ref, axis: int, *options: Any) -> Any:
    """The `options` are NumPy's `kind` and `stable`."""
    function = array_function("argsort", source.dtype, *options)
    if function is None or not source.size:
        return NotImplemented
    lines = builder.contiguous(as_lines(source, axis), source.dtype)
    out, orders, length = Writer(), temporary(lines.shape, INDEX), lines.shape[-1]
    with out.each(lines.shape[:-1], [lines, orders]) as (line, order):
        with out.loop(length) as i:
            out.store("i64", str(i), out.stepped(order, i, INDEX.itemsize))
        _call(out, function, f"ptr {line}, ptr {order}, i64 {length}")
    builder.routine("argsort (by pointer)", out.function(), [lines], [orders])
    builder.copy(as_lines(target, axis), orders)


def find_extreme(
    builder: StepBuilder, name: str, source: Ref, target: Ref, axis: int | None, keepdims: bool
) -> Any:
    function = array_function(name, source.dtype)
    if function is None or not source.size or not source.shape:
        return NotImplemented
    if axis is None:
        lines, length = builder.contiguous(source, source.dtype), source.size
        target = target._replace(shape=(), strides=())
    else:
        axis %= len(source.shape)
        lines, length = builder.contiguous(as_lines(source, axis), source.dtype), source.shape[axis]
        target = target.at(axis) if keepdims else target
    out = Writer()
    with out.each(target.shape, [lines, target]) as (line, found):
        _call(out, function, f"ptr {line}, i64 {length}, ptr {found}")
    builder.routine(f"{name} (by pointer)", out.function(), [lines], [target])


def _call(out: Writer, function: str, arguments: str) -> None:
    """The last argument is the array itself, which the functions for numbers do not read."""
    status = out.let(f"call i32 {function}({arguments}, ptr null)")
    out.fail_unless(out.let(f"icmp eq i32 {status}, 0"))


@lowers("match_entries")
def match_entries(builder: StepBuilder, op: Bound) -> Any:
    values, source, target, result = (
        as_lines(x.ref, op.attrs["axis"]) for x in op.inputs + op.outputs
    )
    orders = [temporary(source.shape, INDEX) for _ in range(2)]
    for keys, order in zip((source, target), orders):
        if argsort(builder, keys, order, len(keys.shape) - 1) is NotImplemented:
            return NotImplemented
    inputs = [builder.contiguous(x, DOUBLE) for x in (values, source)] + orders
    matched, length = temporary(result.shape, DOUBLE), source.shape[-1]
    sizes = source.size // length, length
    call_routine(builder, sequences.match_entries, [*sizes, *inputs], [matched])
    builder.copy(result, matched)
