"""Index arithmetic: a loop's sources through a view of its target, and its parts."""

from collections.abc import Iterator, Sequence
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


def around(inside: Box, shape: tuple[int, ...]) -> Iterator[Box]:
    """Boxes that cover all of `shape` but `inside`."""
    for axis, (start, stop) in enumerate(inside):
        rest = [(0, n) for n in shape[axis + 1 :]]
        for span in ((0, start), (stop, shape[axis])):
            if span[0] < span[1]:
                yield [*inside[:axis], span, *rest]


def part_of(loop: Loop, box: Box) -> Loop:
    """The loop over one box of its shape."""
    shape = tuple(stop - start for start, stop in box)

    def cut(ref: Ref) -> Ref:
        for axis, span in enumerate(box):
            ref = ref.cut(axis, *span)
        return ref.broadcast(shape)

    sources = tuple(cut(source) if type(source) is Ref else source for source in loop.sources)
    return replace(loop, shape=shape, target=loop.target and cut(loop.target), sources=sources)
