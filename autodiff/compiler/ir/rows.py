"""A loop as rows: its long axes are looped over, and its short ones are written out.

So a loop over (n, 3) and one over (n,) are both loops over n rows, and can be fused. A loop over
a tiny array is a single row of scalars.
"""

from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from autodiff.compiler.ir.steps import Loop, Ref

UNROLLED = 16
"""The most entries in one row."""


class Access(NamedTuple):
    """What one row of a loop touches of a Ref, and how that moves from row to row."""

    ref: Ref
    strides: tuple[int, ...]
    offsets: tuple[int, ...]
    writes: bool
    combine: str | None
    anywhere: bool  # gathered or scattered


class Rows(NamedTuple):
    """A Loop seen as a `domain` of rows, each of `width` entries that are written out."""

    loop: Loop
    domain: tuple[int, ...]
    accesses: list[Access]  # of the sources that are Refs, then of the target
    width: int
    axes: tuple[int, ...]  # of the loop, for each axis of the domain


def as_rows(loop: Loop, unrolled: int = UNROLLED) -> Rows:
    shape, refs = loop.shape, loop.reads + loop.writes
    axes = [axis for axis, n in enumerate(shape) if n > 1]
    # The last of repeated writes wins, so a plain scatter keeps its order.
    ordered = loop.op == "scatter" and loop.combine is None
    if len(axes) > 1 and not ordered:
        model = next((r for r in reversed(refs) if all(r.strides[axis] for axis in axes)), None)
        if model is not None:
            axes.sort(key=lambda axis: -abs(model.strides[axis]))
    inner: list[int] = []
    shortest_last = axes if ordered else sorted(axes, key=lambda axis: -shape[axis])
    for axis in reversed(shortest_last):
        if prod(shape[a] for a in inner) * shape[axis] > unrolled:
            break
        inner.append(axis)
    inner = [axis for axis in axes if axis in inner]
    outer = [axis for axis in axes if axis not in inner]
    lengths = tuple(shape[axis] for axis in inner)
    accesses = []
    for position, ref in enumerate(refs):
        writes = loop.target is not None and position == len(refs) - 1
        anywhere = loop.op == ("scatter" if writes else "gather") and (writes or position == 0)
        offsets = _offsets(ref.offset, lengths, tuple(ref.strides[axis] for axis in inner))
        strides = tuple(ref.strides[axis] for axis in outer)
        accesses.append(
            Access(ref, strides, offsets, writes, loop.combine if writes else None, anywhere)
        )
    return Rows(loop, tuple(shape[axis] for axis in outer), accesses, prod(lengths), (*outer,))


@lru_cache(maxsize=4096)
def _offsets(start: int, lengths: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    steps = [[i * stride for i in range(n)] for n, stride in zip(lengths, strides)]
    return tuple(start + sum(parts) for parts in product(*steps))


def stays_in_row(first: Access, second: Access, domain: tuple[int, ...]) -> bool:
    """Whether two accesses of one memory may run row by row instead of one after the other."""
    if not domain or not (first.writes or second.writes):
        return True
    if first.combine and first.combine == second.combine:
        if (first.anywhere and second.anywhere) or 0 in first.strides or 0 in second.strides:
            return first.anywhere == second.anywhere and first.strides == second.strides
    if first.anywhere or second.anywhere or 0 in first.strides:
        return False
    a, b = first.ref, second.ref
    if (a.anchor, a.dtype, first.strides) != (b.anchor, b.dtype, second.strides):
        return False
    steps = tuple(sorted(zip(map(abs, first.strides), domain), reverse=True))
    return not _meet_across_rows(first.offsets, second.offsets, steps)


@lru_cache(maxsize=4096)
def _meet_across_rows(
    first: tuple[int, ...], second: tuple[int, ...], steps: tuple[tuple[int, int], ...]
) -> bool:
    return any(_is_a_move(gap, steps) for gap in {abs(a - b) for a in first for b in second} - {0})


def _is_a_move(gap: int, steps: tuple[tuple[int, int], ...]) -> bool:
    """Whether going from one row to another can cover `gap` bytes."""
    if not steps:
        return gap == 0
    (stride, length), rest = steps[0], steps[1:]
    reach = sum(s * (n - 1) for s, n in rest)
    counts = range(max(0, -((reach - gap) // stride)), min(length - 1, (gap + reach) // stride) + 1)
    return any(_is_a_move(abs(gap - count * stride), rest) for count in counts)


def collapsed(loops: list[Rows]) -> tuple[tuple[int, ...], list[int]]:
    """The domain with axes joined where every access allows, and the last axis of each group."""
    lengths: list[int] = []
    lasts: list[int] = []
    patterns = {access.strides for rows in loops for access in rows.accesses}
    for axis, length in enumerate(loops[0].domain):
        if axis and all(strides[axis - 1] == strides[axis] * length for strides in patterns):
            lengths[-1] *= length
            lasts[-1] = axis
        else:
            lengths.append(length)
            lasts.append(axis)
    return tuple(lengths), lasts
