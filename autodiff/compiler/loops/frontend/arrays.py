"""Arrays in a staged loop: allocation, sweeps over entries, elementwise operations, reductions.

An operation on tiny arrays is written out entry by entry. Any other becomes nested loops, the
innermost of which is a sweep.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import neutral
from autodiff.compiler.loops.frontend.context import ROOM, Context
from autodiff.compiler.loops.frontend.values import Array, Formula, Key, Shape, View, is_array
from autodiff.compiler.loops.ir import Address, Int, Unstageable, bounds
from autodiff.compiler.loops.numbers import (
    Number,
    calculate,
    convert,
    is_number,
    part_dtypes,
)
from gradients.regions import Order, memory_order, zeros_in_order

_TINY, _SHORT = 16, 4  # entries that are written out: in all, and along one axis of a larger array
_FEWEST_IN_PIECES, _MOST_PIECES = 32, 16  # entries; and copies of the code
_LIKELY_LENGTH = 256  # of an axis about which nothing is known
HEADER = 64
"""Bytes before the entries of a buffer. A list that grows keeps its length there."""


def is_fixed(shape: Sequence[Int]) -> bool:
    return all(type(n) is int for n in shape)


def is_tiny(shape: Shape) -> bool:
    return is_fixed(shape) and prod(shape) <= _TINY  # type: ignore[operator]


def likely(length: Int, guess: int = _LIKELY_LENGTH) -> int:
    """An upper bound of a length, if a useful one is known."""
    high = bounds(length)[1]
    return max(high, 0) if high < 2**31 else guess


def c_strides(shape: Shape, dtype: np.dtype) -> Shape:
    return tuple(prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def allocate(t: Context, shape: Shape, dtype: np.dtype, key: Key = None) -> View:
    """A new array, in a place that no array from an earlier iteration is using."""
    key = key or t.key()
    if is_fixed(shape):
        entries = prod(map(likely, shape))
    else:
        t.varies_shape, growth = True, 8 ** t.facts.remedies[ROOM]
        guess = max(_LIKELY_LENGTH, *[loop.trips + _TINY for loop in t.loops[:1]])
        entries = prod([likely(n, min(guess, 2**16)) for n in shape])
        entries *= growth if any(bounds(n)[1] >= 2**31 for n in shape) else 1
        t.check(t.out.test("less_equal", prod(shape), entries), "an array is too long", ROOM)
    held = [offset for loop in t.loops for keys, offset in loop.pointers if key in keys]
    buffer, size = t.buffer(key), HEADER + -(-entries * dtype.itemsize // HEADER) * HEADER
    buffer.size, buffer.count, buffer.dtype, t.depths[key] = (
        size,
        len(held) + 1,
        dtype,
        len(t.loops),
    )
    buffer.start = t.reserve(buffer.region, size * buffer.count + HEADER) + HEADER
    place: Int = buffer.start + size * len(held)
    for start in range(buffer.start, buffer.start + size * len(held), size):
        outside = [
            t.out.test("logical_or", *map(partial(t.out.test, "less"), (x, end), (start, x)))
            for end in [start + size - 1]
            for x in held
        ]
        place = t.out.choose(reduce(t.out.both, outside), start, place)
    return View(frozenset([key]), buffer.region, place, shape, c_strides(shape, dtype), dtype)


def allocate_in(t: Context, shape: Shape, dtype: np.dtype, order: Order) -> View:
    if order is None:
        return allocate(t, shape, dtype)
    view = allocate(t, tuple(shape[axis] for axis in order), dtype)
    strides = tuple(view.strides[order.index(axis)] for axis in range(len(shape)))
    return replace(view, shape=shape, strides=strides)


def order_like(*sources: Any) -> Order:
    """How NumPy lays out a result of these operands, which decides whether `ravel` is a view."""
    models = [_model(x) for x in sources if is_array(x)]
    if all(model.flags.c_contiguous for model in models):
        return None
    return memory_order(np.nditer([*models, None]).operands[-1])


def _model(source: Array) -> np.ndarray:
    """A tiny array whose axes are in the same order."""
    lengths = [1 + (n != 1) for n in source.shape]
    if isinstance(source, Formula):
        return zeros_in_order(tuple(lengths), source.dtype, source.order)
    sizes = [abs(stride) if type(stride) is int else np.inf for stride in source.strides]
    order = tuple(sorted(range(len(sizes)), key=lambda axis: -sizes[axis]))
    return zeros_in_order(tuple(n if x else 1 for n, x in zip(lengths, sizes)), source.dtype, order)


# Entries.


def offset_of(view: View, index: Shape) -> Int:
    return sum([i * stride for i, stride in zip(index, view.strides)], view.offset)


def _addresses(t: Context, view: View, offset: Int) -> Iterator[tuple[Address, np.dtype]]:
    for position, dtype in enumerate(part_dtypes(view.dtype)):
        yield t.out.address(view.region, offset + position * dtype.itemsize), dtype


def load(t: Context, view: View, offset: Int) -> Number:
    return Number(view.dtype.type, *[t.out.load(*part) for part in _addresses(t, view, offset)])


def put(t: Context, view: View, offset: Int, value: Any, combine: str | None = None) -> None:
    parts = convert(t.out, value, view.dtype.type).parts
    for (address, _), part in zip(_addresses(t, view, offset), parts):
        t.out.store(address, part, combine)


def entry(t: Context, source: Any, index: Shape) -> Any:
    """An entry of a number or an array that is broadcast to the rank of `index`."""
    if not is_array(source):
        return source
    own = index[len(index) - len(source.shape) :]
    own = tuple(0 if n == 1 else i for i, n in zip(own, source.shape))
    if type(source) is Formula and source.view is None:
        return source.at(own)
    view = source if type(source) is View else source.view
    return load(t, view, offset_of(view, own))


def each(t: Context, shape: Shape, fastest: int | None) -> Iterator[Shape]:
    """Each index of a shape. Unless `fastest` is None, no entry may depend on another."""
    axes = [] if is_tiny(shape) else [a for a, n in enumerate(shape) if n != 1]
    if fastest is not None:
        axes.sort(key=lambda axis: axis == fastest % len(shape))
        while len(axes) > 1 and type(n := shape[axes[-1]]) is int and n <= _SHORT:
            if prod([likely(m) for a, m in enumerate(shape) if a not in axes[:-1]]) > _TINY:
                break
            axes.pop()
    with ExitStack() as loops:
        looped = {}
        for axis in axes:
            kind = "sweep" if axis == axes[-1] and fastest is not None else "loop"
            looped[axis] = loops.enter_context(t.out.loop(shape[axis], kind))
        yield from product(*[[looped[a]] if a in looped else range(n) for a, n in enumerate(shape)])  # type: ignore[arg-type]


def fastest_axis(source: Array) -> int:
    if type(source) is Formula:
        return source.fastest if source.view is None else -1
    assert type(source) is View
    moving = [
        (abs(stride) if type(stride) is int else 2**62, -axis)
        for axis, (n, stride) in enumerate(zip(source.shape, source.strides))
        if n != 1 and stride != 0
    ]
    return -min(moving)[1] - len(source.shape) if moving else -1


# Formulas.


def formula(
    t: Context,
    shape: Shape,
    dtype: np.dtype,
    at: Callable[[Shape], Any],
    sources: Sequence[Any] = (),
    aligned: bool = False,
) -> Formula:
    """An array whose entries `at` makes from `sources`: if `aligned`, at the same index."""
    line, in_prelude = t.line, t.in_prelude

    def entry_at(index: Shape) -> Number:
        with t.within(None):
            t.line, t.in_prelude = line, in_prelude
            return convert(t.out, at(index), dtype.type)

    made = Formula(shape, dtype, entry_at)
    for source in filter(is_array, sources):
        is_aligned = aligned and source.shape == shape
        if is_aligned:
            _take_in_pieces(t, made, source, {})
            made.fastest = fastest_axis(source)
        else:
            use(t, source)
        made.reads += [(view, same and is_aligned) for view, same in _reads(source)]
    t.pending[made] = None
    return made


def joined(t: Context, parts: Sequence[Array], axis: int, shape: Shape, dtype: np.dtype) -> Formula:
    """`parts` one after another along `axis`. Of a large array, a few stay pieces of a Formula.

    So a stencil that is written with `roll` or `pad` makes one pass for each piece.
    """
    starts = list(accumulate([part.shape[axis] for part in parts[:-1]], initial=0))
    shapes = [n for part in parts for n in part.shape]
    order = order_like(*parts)
    if not is_fixed(shapes) or prod(map(likely, shape)) < _FEWEST_IN_PIECES or len(parts) > 3:
        whole = allocate_in(t, shape, dtype, order)
        for part, start in zip(parts, starts):
            offset = whole.offset + start * whole.strides[axis]
            fill(t, replace(whole, offset=offset, shape=part.shape), part)
        return replace(fresh(whole), order=order)

    def at(index: Shape) -> Any:
        first, last = (bisect_right(starts, end) - 1 for end in bounds(index[axis]))  # type: ignore[type-var]
        if first != last:
            raise Unstageable("it reads across the pieces of an array")
        own = *index[:axis], index[axis] - starts[first], *index[axis + 1 :]
        return entry(t, parts[first], own)

    made = formula(t, shape, dtype, at)
    made.cuts[axis], made.order = set(map(likely, starts)), order
    for part, start in zip(parts, starts):
        _take_in_pieces(t, made, part, {axis: likely(start)})
        made.reads += [(view, False) for view, _ in _reads(part)]
    return made


def _take_in_pieces(t: Context, made: Formula, source: Array, corner: dict[int, int]) -> None:
    """`made` reads `source` from that corner on, and inherits its cuts unless they are too many."""
    cuts = {axis: set(own) for axis, own in made.cuts.items()}
    for axis, own in _cuts(source).items():
        cuts.setdefault(axis, set()).update(at + corner.get(axis, 0) for at in own)
    if is_few := len(_pieces(made.shape, cuts)) <= _MOST_PIECES:
        made.cuts = cuts
    use(t, source, in_pieces=is_few)


def _cuts(source: Any) -> dict[int, set[int]]:
    return source.cuts if type(source) is Formula and source.view is None else {}


def _pieces(shape: Shape, cuts: dict[int, set[int]]) -> list[tuple[Shape, Shape]]:
    """The corner and the shape of each."""
    sides = [
        [(a, b - a) for a, b in pairwise(sorted({0, *cuts[axis], likely(n)}))]
        if axis in cuts
        else [(0, n)]
        for axis, n in enumerate(shape)
    ]
    return [(tuple(a for a, _ in box), tuple(n for _, n in box)) for box in product(*sides)]


def use(t: Context, source: Any, in_pieces: bool = False) -> None:
    """An operation takes `source`, which then needs no memory on its own account.

    But one in pieces does, unless the operation goes through it `in_pieces`.
    """
    if type(source) is Formula:
        t.pending.pop(source, None)
        if _cuts(source) and not in_pieces:
            stored(t, source)


def _use_for(t: Context, target: View, source: Any) -> None:
    """`source` is stored piece by piece, unless it has to be broadcast."""
    use(t, source, in_pieces=getattr(source, "shape", None) == target.shape)


def _reads(source: Any) -> list[tuple[View, bool]]:
    if type(source) is Formula:
        return source.reads if source.view is None else [(source.view, True)]
    return [(source, True)] if type(source) is View else []


def stored(t: Context, value: Any) -> Any:
    """`value` with memory of its own, as it needs before it gets a name."""
    if type(value) is Formula:
        use(t, value, in_pieces=True)
        if value.view is None:
            view = allocate_in(t, value.shape, value.dtype, value.order)
            fill(t, view, value)
            value.view = view
        return value.view
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [stored(t, item) for item in value])
    return value


def settle(t: Context) -> None:
    """Compute the pending Formulas, since what they read may be about to change."""
    while t.pending:
        stored(t, next(iter(t.pending)))


def fill(t: Context, target: View, source: Any, combine: str | None = None) -> None:
    """Store into new memory, or memory that `source` does not read."""
    _use_for(t, target, source)
    fastest = fastest_axis(target)
    for corner, shape in _pieces(target.shape, _cuts(source)):
        for place in each(t, shape, fastest):
            index = tuple(start + i if start else i for start, i in zip(corner, place))
            put(t, target, offset_of(target, index), entry(t, source, index), combine)


def before_write(t: Context, target: View, source: Any) -> Any:
    """`source`, made safe to read while `target` is written in any order."""
    if not target.writeable:
        raise Unstageable("it writes to a read-only array")
    _use_for(t, target, source)
    settle(t)
    t.note_write(target.keys, target.carried)
    plain = replace(target, writeable=True)
    for view, aligned in _reads(source):
        if view.keys & target.keys and not (aligned and view == plain):
            return stored(t, copied(t, source))
    return source


def assign(t: Context, target: View, source: Any) -> None:
    """`target[...] = source`."""
    if type(source) is not View or source != target:
        fill(t, target, before_write(t, target, fitted(t, source, target.shape, target.dtype)))


def fitted(t: Context, source: Any, shape: Shape, dtype: np.dtype) -> Any:
    """`source`, checked as an assignment to an array of that shape and dtype checks it."""
    if not is_array(source):
        if dtype.kind in "iu" and (type(source) is not Number or source.dtype != dtype):
            limits, size = np.iinfo(dtype), convert(t.out, source, np.float64)
            fits = (size >= limits.min) & (size <= min(limits.max, 2**62))
            t.check(fits.value, "a number does not fit an array of integers")
        return source
    if len(source.shape) > len(shape):
        raise Unstageable("it assigns an array with too many axes")
    for own, length in zip(source.shape[::-1], shape[::-1]):
        if own != 1:
            t.check(t.out.test("equal", own, length), "two shapes differ")
    return source


def copied(t: Context, source: Array, dtype: np.dtype | None = None) -> Formula:
    at = partial(entry, t, source)
    return formula(t, source.shape, dtype or source.dtype, at, [source], aligned=True)


def copied_alike(t: Context, source: Array, dtype: np.dtype) -> Formula:
    """A copy with its axes in the order of the source's. That of `copied` is in C order."""
    made = copied(t, source, dtype)
    made.order = order_like(source)
    return made


def fresh(view: View) -> Formula:
    """An array that has just been filled, and has no name yet."""
    return Formula(view.shape, view.dtype, lambda _: NotImplemented, view=view)


def broadcast_shape(t: Context, shapes: Sequence[Shape]) -> Shape:
    result: list[Int] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        lengths.sort(key=lambda n: bounds(n)[1] - bounds(n)[0])
        for other in lengths[1:]:
            t.check(t.out.test("equal", lengths[0], other), "two shapes differ")
        result.append(lengths[0] if lengths else 1)
    return tuple(result)


def mapped(t: Context, function: Callable[..., Any], dtype: np.dtype, *operands: Any) -> Any:
    """`function` of the matching entries of numbers and arrays."""
    shape = broadcast_shape(t, [x.shape for x in operands if is_array(x)])
    t.count(prod(map(likely, shape)))
    # An operand that is repeated is computed once.
    operands = tuple(
        stored(t, x) if is_array(x) and _is_repeated(x.shape, shape) else x for x in operands
    )
    at = lambda index: function(*[entry(t, x, index) for x in operands])
    made = formula(t, shape, dtype, at, operands, aligned=True)
    made.order = order_like(*operands)
    return scalar_if_0d(t, made)


def _is_repeated(own: Shape, shape: Shape) -> bool:
    return sum(n != 1 for n in own) < sum(n != 1 for n in shape)


def scalar_if_0d(t: Context, source: Array) -> Any:
    if source.shape:
        return source
    use(t, source)
    return entry(t, source, ())


# Reductions.


def reduced(t: Context, combine: str, source: Array, axes: Sequence[int], keepdims: bool) -> Any:
    """`source` combined along `axes` by "add", "maximum" or "minimum"; the last have no slope."""
    rank, dtype = len(source.shape), source.dtype
    inner = tuple(n if axis in axes else 1 for axis, n in enumerate(source.shape))
    outer = tuple(1 if axis in axes else n for axis, n in enumerate(source.shape))
    kept = [axis for axis in range(rank) if keepdims or axis not in axes]
    t.count(prod(map(likely, source.shape)))

    def spread(index: Shape) -> Shape:
        given = dict(zip(kept, index))
        return tuple(given.get(axis, 0) for axis in range(rank))

    def term(index: Shape, other: Shape) -> Any:
        return entry(t, source, tuple(i + j for i, j in zip(index, other)))

    def written_out(index: Shape) -> Any:
        terms = [term(spread(index), other) for other in each(t, inner, None)]
        return reduce(partial(calculate, t.out, combine), terms or [neutral(combine, dtype)])

    shape, fastest = tuple(outer[axis] for axis in kept), fastest_axis(source) % max(rank, 1)
    if is_tiny(inner) and (prod(inner) <= _SHORT or is_tiny(source.shape)):  # type: ignore[operator]
        return scalar_if_0d(t, formula(t, shape, dtype, written_out, [source]))
    use(t, source)
    if not shape:
        return _total(t, combine, dtype, inner, fastest, partial(term, spread(())))
    result = allocate(t, shape, dtype)
    place = lambda index: offset_of(result, tuple(index[axis] for axis in kept))
    if fastest in axes or (is_tiny(outer) and not is_tiny(inner)):
        for index in each(t, outer, None):
            put(
                t,
                result,
                place(index),
                _total(t, combine, dtype, inner, fastest, partial(term, index)),
            )
        return fresh(result)
    fill(t, result, neutral(combine, dtype))
    for other in each(t, inner, None):
        for index in each(t, outer, fastest):
            put(t, result, place(index), term(index, other), combine)
    # The backward pass would undo every term of a sum that it had to read again.
    return fresh(stored(t, copied(t, result)))


def _total(
    t: Context, combine: str, dtype: np.dtype, shape: Shape, fastest: int, at: Callable[..., Any]
) -> Number:
    cells = [(t.cell(part), part) for part in part_dtypes(dtype)]
    for address, part in cells:
        t.out.store(address, t.out.constant(neutral(combine, part), part))
    for index in each(t, shape, fastest):
        for (address, _), value in zip(cells, convert(t.out, at(index), dtype.type).parts):
            t.out.store(address, value, combine)
    return Number(dtype.type, *[t.out.load(*cell) for cell in cells])


def as_0d(t: Context, value: Any) -> Array:
    """A number as an array without axes."""
    assert is_number(value)
    return formula(
        t, (), np.dtype(value.kind if type(value) is Number else type(value)), lambda _: value
    )
