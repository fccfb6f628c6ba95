"""Aligning shifted additions into one array, as in the gradient of a stencil, so that they fuse.

`g[:-1] += a; g[1:] += b` cannot share a loop as it stands. Split at the edges, the interiors all
write the same entries, so they fuse into one pass; and zeros that they start from are never stored.
"""

from collections import defaultdict
from math import prod

from autodiff.compiler.ir.rows import UNROLLED
from autodiff.compiler.ir.steps import Constant, Loop, Memory, Ref, Step, refs_of
from autodiff.compiler.passes.views import around, part_of

_SMALLEST = 2048  # entries, below which the edges cost more than the passes saved


def align_additions(steps: list[Step]) -> list[Step]:
    waiting: dict[Memory, list[Loop]] = {}
    readers: dict[Memory, set[Memory]] = defaultdict(set)
    result: list[Step] = []

    def flush(memory: Memory) -> None:
        result.extend(_aligned(waiting.pop(memory, [])))

    for step in steps:
        for ref in step.writes:
            for memory in readers.pop(ref.memory, ()):
                flush(memory)
        if type(step) is not Loop or step.target is None or not _may_wait(step):
            for ref in refs_of(step):
                flush(ref.memory)
            result.append(step)
            continue
        memory = step.target.memory
        if not step.combine or (memory in waiting and _frame(waiting[memory][0]) != _frame(step)):
            flush(memory)
        for ref in step.reads:
            flush(ref.memory)
            readers[ref.memory].add(memory)
        waiting.setdefault(memory, []).append(step)
    for memory in list(waiting):
        flush(memory)
    return result


def _may_wait(loop: Loop) -> bool:
    """Whether it adds to a large region, or fills one."""
    target = loop.target
    if target is None or loop.op != "copy" or target.size < _SMALLEST or min(target.strides) <= 0:
        return False
    if target.shape[-1] <= UNROLLED or min(target.strides) > target.dtype.itemsize:
        return False  # columns of short rows fuse as they are
    return loop.combine == "add" or (loop.combine is None and type(loop.sources[0]) is Constant)


def _frame(loop: Loop) -> object:
    assert loop.target is not None
    return loop.target.anchor, loop.target.strides, loop.target.dtype


def _aligned(loops: list[Loop]) -> list[Loop]:
    targets = [loop.target for loop in loops if loop.target is not None]
    if len(set(targets)) < 2:
        return loops
    corners = [_steps(target.offset - targets[0].offset, target.strides) for target in targets]
    if not all(corners):
        return loops
    low = [max(column) for column in zip(*corners)]
    high = [min(c[a] + t.shape[a] for c, t in zip(corners, targets)) for a in range(len(low))]
    if prod(max(b - a, 0) for a, b in zip(low, high)) < 0.75 * max(t.size for t in targets):
        return loops
    edges, interiors = [], []
    for loop, corner in zip(loops, corners):
        inside = [(a - c, b - c) for a, b, c in zip(low, high, corner)]
        edges += [part_of(loop, box) for box in around(inside, loop.shape)]
        interiors.append(part_of(loop, inside))
    if not loops[0].combine and any(_escapes(t, c, targets[0]) for t, c in zip(targets, corners)):
        return loops  # an edge could wrap around into the interior, which is not yet filled
    return edges + interiors


def _escapes(target: Ref, corner: list[int], filled: Ref) -> bool:
    return any(c < 0 or c + n > m for c, n, m in zip(corner, target.shape, filled.shape))


def _steps(distance: int, strides: tuple[int, ...]) -> list[int]:
    """The shortest move along the axes that covers `distance`; empty if there is none."""
    steps = [0] * len(strides)
    for axis in sorted(range(len(strides)), key=lambda axis: -strides[axis]):
        steps[axis] = round(distance / strides[axis])
        distance -= steps[axis] * strides[axis]
    return [] if distance else steps
