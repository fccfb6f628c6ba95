"""Index arithmetic: a loop's sources through a view of its target, and its parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from autodiff.compiler.ir.steps import Loop, Operand, Ref, extent

Box = list[tuple[int, int]]
"""A start and a stop along each axis."""


def through(use: Ref, target: Ref, sources: Sequence[Operand]) -> list[Operand] | None:
    """For each entry of `use`, the entry of each source that `target` was made from there.

    `target` fills its memory. None if strides cannot say it, as for a reshape of a transpose.
    """
    if use == target:
        return list(sources)
    if use.anchor or use.dtype != target.dtype or target.offset:
        return None
    axes = sorted(
        (a for a, n in enumerate(target.shape) if n > 1), key=lambda a: -target.strides[a]
    )
    moves = _moves(use, target, axes)
    seen: list[Operand] = []
    for source in sources:
        if type(source) is Ref:
            strides: Sequence[float]
            scale = _scale(source, target, axes)
            if scale is not None:
                offset, strides = use.offset * scale, [stride * scale for stride in use.strides]
            elif moves is not None:
                offset, *strides = (sum(i * source.strides[a] for a, i in m.items()) for m in moves)
            else:
                return None
            source = source._replace(
                offset=source.offset + int(offset),
                shape=use.shape,
                strides=tuple(map(int, strides)),
            )
        seen.append(source)
    return seen


def _scale(source: Ref, target: Ref, axes: list[int]) -> float | None:
    """The ratio of their strides if it is one for all axes; then any view carries over."""
    ratios = {source.strides[axis] / target.strides[axis] for axis in axes} or {0.0}
    return ratios.pop() if len(ratios) == 1 else None


def _moves(use: Ref, target: Ref, axes: list[int]) -> list[dict[int, int]] | None:
    """In the target's indices: where `use` starts, then one step along each of its axes."""
    moves = []
    for distance in (use.offset, *use.strides):
        move, rest = {}, abs(distance)
        for axis in axes:
            steps, rest = divmod(rest, target.strides[axis])
            move[axis] = steps if distance > 0 else -steps
        if rest:
            return None
        moves.append(move)
    for axis in axes:
        low, high = extent(use.shape, [move[axis] for move in moves[1:]])
        if moves[0][axis] + low < 0 or moves[0][axis] + high >= target.shape[axis]:
            return None
    return moves


def around(inside: Box, whole: Box) -> Iterator[Box]:
    """Boxes that cover all of `whole` but `inside`."""
    for axis, ((start, stop), (low, high)) in enumerate(zip(inside, whole)):
        for span in ((low, start), (stop, high)):
            if span[0] < span[1]:
                yield [*inside[:axis], span, *whole[axis + 1 :]]


def part_of(loop: Loop, box: Box) -> Loop:
    """The loop over one box of its shape."""
    shape = tuple(stop - start for start, stop in box)

    def cut(ref: Ref) -> Ref:
        for axis, span in enumerate(box):
            ref = ref.cut(axis, *span)
        return ref.broadcast(shape)

    return replace(with_refs(loop, cut), shape=shape)


def with_refs(loop: Loop, change: Callable[[Ref], Ref]) -> Loop:
    sources = tuple(change(source) if type(source) is Ref else source for source in loop.sources)
    return replace(loop, target=loop.target and change(loop.target), sources=sources)
