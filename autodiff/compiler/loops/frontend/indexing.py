"""Indexing and other views of an array, whose offsets and lengths may vary with the iteration."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autodiff.compiler.ir.steps import INDEX
from autodiff.compiler.loops.builder import known
from autodiff.compiler.loops.frontend import arrays
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.values import Formula, Shape, View, is_array
from autodiff.compiler.loops.ir import Int, Unstageable, bounds
from autodiff.compiler.loops.numbers import Number, convert

_OUT_OF_RANGE = "an index is out of range"


def as_int(t: Context, value: Any) -> Int:
    """What `operator.index` gives."""
    if is_array(value) and not value.shape:
        value = arrays.scalar_if_0d(t, value)
    if type(value) is Number and value.kind is not np.bool_ and value.dtype.kind in "iub":
        return known(convert(t.out, value, INDEX.type).value)  # type: ignore[no-any-return]
    if isinstance(value, int | np.integer):
        return operator.index(value)
    raise Unstageable("it needs an integer and has none")


def python_int(value: Int) -> Any:
    return value if type(value) is int else Number(int, value)  # type: ignore[arg-type]


def position(t: Context, index: Int, length: Int) -> Int:
    """An index that may count from the end, as one that is in range."""
    out = t.out
    index = out.choose(out.test("less", index, 0), index + length, index)
    inside = out.both(out.test("less_equal", 0, index), out.test("less", index, length))
    t.check(inside, _OUT_OF_RANGE)
    return index


def trips(t: Context, start: Int, stop: Int, step: int) -> Int:
    """The length of a range."""
    span = (stop - start if step > 0 else start - stop) + abs(step) - 1
    span = t.out.integer("maximum", span, 0)
    if type(span) is int or abs(step) == 1:
        return span if abs(step) == 1 else span // abs(step)  # type: ignore[operator]
    return t.out.integer("quotient", span, abs(step))


def sliced(t: Context, part: slice, length: Int) -> tuple[Int, Int, int]:
    """The start, the length and the step of a slice."""
    out = t.out
    start, stop, step = (None if x is None else as_int(t, x) for x in slice_parts(part))
    step = 1 if step is None else step
    if type(step) is not int or not step:
        raise Unstageable("the step of a slice varies")
    remedy = "clamp", t.path, t.node
    if step > 0 and start is not None and stop is not None and not t.facts.remedies[remedy]:
        # A window of a fixed length is worth the guess that it never sticks out.
        if type(start) is not int and type(width := stop - start) is int and width > 0:
            inside = out.both(
                out.test("less_equal", 0, start), out.test("less_equal", stop, length)
            )
            if inside is not False:
                t.check(inside, "a slice sticks out of its array", remedy)
                return start, trips(t, 0, width, step), step
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(end: Int | None, default: Int) -> Int:
        if end is None:
            return default
        end = out.choose(out.test("less", end, 0), end + length, end)
        return out.integer("minimum", out.integer("maximum", end, low), high)

    first, last = (low, high) if step > 0 else (high, low)
    start = clamped(start, first)
    count = trips(t, start, clamped(stop, last), step)
    t.varies_shape |= type(count) is not int
    return start, count, step


def slice_parts(part: slice) -> tuple[Any, Any, Any]:
    return part.start, part.stop, part.step


class Selection(NamedTuple):
    """The entries that an index with arrays picks: their shape, and the offset of each."""

    shape: Shape
    offset: Callable[[Shape], Int]
    arrays: list[Any]


class Masked(NamedTuple):
    """The positions along one axis at which a mask, of that `length` there, is true."""

    positions: View
    length: Int


def select(t: Context, view: View, index: Sequence[Any]) -> View | Selection:
    """`view[index]`. The arrays in `index` hold integers."""
    used = sum(part is not None and part is not ... for part in index)
    if used > len(view.shape) or sum(part is ... for part in index) > 1:
        raise Unstageable("an index has too many parts")
    offset, axes = view.offset, iter(zip(view.shape, view.strides))
    kept: list[tuple[Int, Int]] = []
    picks: list[tuple[Any, Int, Int]] = []
    places: set[tuple[int, int]] = set()  # of the parts that NumPy counts as advanced
    gaps = 0
    for part in index:
        if part is None:
            kept.append((1, 0))
        elif part is ...:
            kept += [next(axes) for _ in range(len(view.shape) - used)]
            gaps += 1
        elif type(part) is slice:
            length, stride = next(axes)
            start, count, step = sliced(t, part, length)
            offset += start * stride
            kept.append((count, step * stride))
        else:
            length, stride = next(axes)
            places.add((len(kept), gaps))
            if type(part) is Masked:
                t.check(t.out.test("equal", part.length, length), "a mask does not fit its array")
                part = part.positions
            if is_array(part) and part.shape and part.dtype.kind in "iu":
                picks.append((arrays.stored(t, part), length, stride))
            elif type(part) is bool or (type(part) is Number and part.kind is bool):
                raise Unstageable("it indexes by a truth value")
            else:
                offset += position(t, as_int(t, part), length) * stride
    kept += axes
    rest = replace(view, offset=offset, shape=_column(kept, 0), strides=_column(kept, 1))
    if not picks:
        return rest
    picked = arrays.broadcast_shape(t, [array.shape for array, _, _ in picks])
    first = places.pop()[0] if len(places) == 1 else 0
    end = first + len(picked)

    def offset_at(at: Shape) -> Int:
        total = arrays.offset_of(rest, at[:first] + at[end:])
        for array, length, stride in picks:
            total += position(t, as_int(t, arrays.entry(t, array, at[first:end])), length) * stride
        return total

    shape = rest.shape[:first] + picked + rest.shape[first:]
    return Selection(shape, offset_at, [array for array, _, _ in picks])


def _column(pairs: list[tuple[Int, Int]], which: int) -> Shape:
    return tuple(pair[which] for pair in pairs)


def read(t: Context, source: Any, index: Sequence[Any]) -> Any:
    view = arrays.stored(t, source)
    part = select(t, view, index)
    t.count()
    if type(part) is Selection:
        at = lambda at: arrays.load(t, view, part.offset(at))
        return arrays.formula(t, part.shape, view.dtype, at, [view, *part.arrays])
    assert type(part) is View
    return part if any(x is ... for x in index) else arrays.scalar_if_0d(t, part)


def write(t: Context, view: View, index: Sequence[Any], value: Any, add: bool = False) -> None:
    """`view[index] = value`, or with `add`, `np.add.at(view, index, value)`."""
    part = select(t, view, index)
    t.count(prod(map(arrays.likely, part.shape)))
    if type(part) is View and not add:
        return arrays.assign(t, part, value)
    if type(part) is View:
        part = Selection(part.shape, lambda at, whole=part: arrays.offset_of(whole, at), [])  # type: ignore[misc]
    assert type(part) is Selection
    if any(array.keys & view.keys for array in part.arrays):
        raise Unstageable("it writes to an array that is its own index")
    value = arrays.fitted(t, value, part.shape, view.dtype)
    value = arrays.before_write(t, replace(view, shape=()), value)
    for at in arrays.each(t, part.shape, None):  # an index may repeat
        arrays.put(t, view, part.offset(at), arrays.entry(t, value, at), "add" if add else None)


def transposed(t: Context, source: Any, axes: Sequence[int]) -> View:
    view = arrays.stored(t, source)
    shape, strides = (tuple(row[axis] for axis in axes) for row in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)  # type: ignore[no-any-return]


def broadcast(t: Context, source: Any, shape: Shape) -> View:
    view = arrays.stored(t, arrays.fitted(t, source, shape, source.dtype))
    own = [0 if n == 1 else stride for n, stride in zip(view.shape, view.strides)]
    strides = (0,) * (len(shape) - len(own)) + tuple(own)
    return replace(view, shape=shape, strides=strides, writeable=False)  # type: ignore[no-any-return]


def reshaped(t: Context, source: View | Formula, shape: Shape) -> View:
    """A view where NumPy gives one, and otherwise a copy. One length may be -1."""
    view, size = arrays.stored(t, source), prod(source.shape)
    if -1 in shape:
        others = prod([n for n in shape if n != -1])
        t.check(t.out.test("less", 0, others), "a shape does not fit")
        missing = size if others == 1 else _quotient(t, size, others)
        shape = tuple(missing if n == -1 else n for n in shape)
    t.check(t.out.test("equal", size, prod(shape)), "a shape does not fit")
    long = [(n, stride) for n, stride in zip(view.shape, view.strides) if n != 1]
    if _column(long, 0) == tuple(n for n in shape if n != 1):
        own = iter(_column(long, 1))
        return replace(view, shape=shape, strides=tuple(0 if n == 1 else next(own) for n in shape))  # type: ignore[no-any-return]
    if not is_contiguous(view):
        if not arrays.is_fixed((*shape, *view.shape, *view.strides)):
            raise Unstageable("it reshapes a strided array whose shape varies")
        try:
            model = as_strided(np.empty(1, view.dtype), view.shape, view.strides)
            return replace(view, shape=shape, strides=np.reshape(model, shape, copy=False).strides)  # type: ignore[no-any-return]
        except ValueError:
            view = arrays.stored(t, arrays.copied(t, view))
    return replace(view, shape=shape, strides=arrays.c_strides(shape, view.dtype))  # type: ignore[no-any-return]


def is_contiguous(view: View) -> bool:
    expected = arrays.c_strides(view.shape, view.dtype)
    return all(n == 1 or a == b for n, a, b in zip(view.shape, view.strides, expected))


def _quotient(t: Context, size: Int, by: Int) -> Int:
    if bounds(size)[0] == bounds(size)[1] and type(by) is int:
        return bounds(size)[0] // by
    return t.out.integer("quotient", size, by)
