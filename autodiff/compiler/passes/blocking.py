"""Blocking: large kernels that work row by row take turns on a block of rows that fits the cache.

So `A @ x` and `A.T @ e` read `A` from memory once, a product's epilogue finds the product in cache,
and a temporary that only these kernels use shrinks to one block.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import gcd
from typing import NamedTuple

from autodiff.compiler.ir.kernels import Blocked, Fused, Kernel, Total, steps_of, users_of
from autodiff.compiler.ir.steps import Loop, Memory, Ref, Routine, Step, extent, refs_of
from autodiff.compiler.passes.chunks import work_of
from autodiff.compiler.passes.fusion import fuse
from autodiff.compiler.passes.views import with_refs

_BLOCK_BYTES = 256 * 1024  # half of a small second-level cache
_SMALLEST = 8  # blocks' worth of memory
_FEWEST_BLOCKS = 4


class _Use(NamedTuple):
    """An operand of a kernel, and which of its axes goes along the rows."""

    ref: Ref
    axis: int | None
    rows: int
    writes: bool
    total: Total | None  # if all rows combine into the same entries
    anywhere: bool = False

    @property
    def sweep(self) -> int:
        """The bytes that the operand's address advances over all the rows."""
        return 0 if self.axis is None else self.ref.strides[self.axis] * self.rows

    def first(self, parts: int, count: int = 1) -> Ref:
        """What the first `count` of so many equal parts of the rows use."""
        if self.axis is None:
            return self.ref
        return self.ref.cut(self.axis, 0, self.rows // parts * count)


def block(kernels: list[Kernel]) -> list[Kernel]:
    return _Blocker(kernels).run(kernels)


class _Blocker:
    """Grows a group from each large kernel. The other kernels move before or after the group."""

    def __init__(self, kernels: list[Kernel]) -> None:
        self.users = users_of(kernels)
        self._uses: dict[Kernel, list[_Use]] = {}

    def run(self, kernels: list[Kernel]) -> list[Kernel]:
        result, rest = list[Kernel](), kernels[::-1]
        while rest:
            first = rest.pop()
            if _moved_bytes(self.uses(first)) >= _BLOCK_BYTES:
                before, group, after = self._grown(first, rest[::-1])
                if blocked := self._blocked(group):
                    result += self.run(before) + blocked
                    rest = after[::-1]
                    continue
            result.append(first)
        return result

    def uses(self, kernel: Kernel) -> list[_Use]:
        """The operands of `kernel` that other kernels may see. Empty if it cannot be blocked."""
        if kernel not in self._uses:
            uses = (use for step, axis in _row_steps(kernel) for use in _uses_by(step, axis))
            self._uses[kernel] = [use for use in uses if not self._is_within(use.ref, [kernel])]
        return self._uses[kernel]

    def _is_within(self, ref: Ref, group: list[Kernel]) -> bool:
        return ref.memory.temporary and all(user in group for user in self.users[ref.memory])

    def _grown(self, first: Kernel, rest: list[Kernel]) -> tuple[list[Kernel], ...]:
        before, group, after = list[Kernel](), [first], list[Kernel]()
        uses, in_group, in_after = self.uses(first), _Touched(first), _Touched()
        for kernel in rest:
            own, more = _Touched(kernel), self.uses(kernel)
            is_free = not in_after.conflicts(own)
            if is_free and more and _parts(uses + more) and _gains(uses, more):
                group.append(kernel)
                in_group.add(kernel)
                uses = uses + more
            elif is_free and type(kernel) is Fused and not in_group.conflicts(own):
                before.append(kernel)
            else:
                after.append(kernel)
                in_after.add(kernel)
        return before, group, after

    def _blocked(self, group: list[Kernel]) -> list[Kernel]:
        """The whole blocks, and perhaps a shorter last one; or nothing, if that would not pay."""
        uses = [use for kernel in group for use in self.uses(kernel)]
        parts, moved = _parts(uses), _moved_bytes(uses)
        routines = [(kernel, kernel.rows) for kernel in group if type(kernel) is Routine]
        if not parts or moved < _SMALLEST * _BLOCK_BYTES:
            return []
        # Alone, a sum over rows still gains: threads can share its blocks.
        if len(group) == 1 and not (routines and any(use.total for use in uses)):
            return []
        fewest = [-(-rows.fewest * parts // self.uses(k)[0].rows) for k, rows in routines if rows]
        size = max([1, parts * _BLOCK_BYTES // moved, *fewest])
        divisors = [n for n in range(max([size // 2, 1, *fewest]), 2 * size) if not parts % n]
        size = min(divisors, key=lambda n: abs(n - size), default=size)
        count, left = divmod(parts, size)
        if count < _FEWEST_BLOCKS:
            return []
        spans = [(0, size, count), *[(parts - left, left, 1)] * bool(left)]
        return [self._blocks(group, parts, *span) for span in spans]

    def _blocks(
        self, group: list[Kernel], parts: int, start: int, size: int, count: int
    ) -> Blocked:
        """`count` blocks from the part `start` on, each of `size` of all the `parts`."""
        result = Blocked(count, sum(map(work_of, group)) * size * count // parts)
        stand_ins: dict[tuple[Memory, int], Memory] = {}

        def moved(use: _Use) -> Ref:
            memory, stride, first = use.ref.memory, use.sweep // parts, use.first(parts, size)
            shrinks = bool(stride) and self._is_within(use.ref, group)
            if (memory, stride) not in stand_ins:
                stand_in = Memory(0 if shrinks else memory.size, None, shrinks, shrinks)
                stand_in.anchors = memory.anchors
                stand_ins[memory, stride] = stand_in
                if not shrinks:
                    result.homes[stand_in] = memory, stride * start, stride * size
            stand_in = stand_ins[memory, stride]
            if shrinks:
                stand_in.size = max(stand_in.size, _bounds(first)[1])
            elif use.total:
                result.totals[memory] = use.total
            return first._replace(memory=stand_in)

        steps: list[Step] = []
        for step, axis in (pair for kernel in group for pair in _row_steps(kernel)):
            uses = _uses_by(step, axis)
            refs = list(map(moved, uses))
            if type(step) is Loop:
                parts_of = {use.ref: ref.broadcast(ref.shape) for use, ref in zip(uses, refs)}
                steps.append(replace(with_refs(step, parts_of.__getitem__), shape=refs[0].shape))
            elif type(step) is Routine and step.rows:
                reads, writes = refs[: len(step.reads)], refs[len(step.reads) :]
                code = step.rows.code(*refs)
                steps.append(replace(step, code=code, reads=reads, writes=writes, chunks=1))
        result.kernels = fuse(steps)
        return result


class _Touched:
    """The memory that some kernels use, and write."""

    def __init__(self, *kernels: Kernel) -> None:
        self.used, self.written = set[Memory](), set[Memory]()
        for kernel in kernels:
            self.add(kernel)

    def add(self, kernel: Kernel) -> None:
        for step in steps_of(kernel):
            self.used.update(ref.memory for ref in refs_of(step))
            self.written.update(ref.memory for ref in step.writes)

    def conflicts(self, other: "_Touched") -> bool:
        return bool(self.written & other.used or self.used & other.written)


def _row_steps(kernel: Kernel) -> Iterator[tuple[Loop | Routine, int]]:
    """Its steps, each with a loop's axis of rows. None, unless it can work on some of its rows."""
    if type(kernel) is Fused and kernel.domain:
        yield from ((rows.loop, rows.axes[0]) for rows in kernel.loops)
    elif type(kernel) is Routine and kernel.rows:
        yield kernel, 0


def _uses_by(step: Loop | Routine, axis: int) -> list[_Use]:
    refs, count = list(refs_of(step)), len(step.reads)
    axes: tuple[int | None, ...]
    if isinstance(step, Loop):
        axes, rows, combine = (axis,) * len(refs), step.shape[axis], step.combine
        indexed = {"gather": 0, "scatter": count}.get(step.op)
    else:
        assert step.rows is not None
        axes, combine, indexed = step.rows.axes, "add", None
        rows = next(ref.shape[a] for ref, a in zip(refs, axes) if a is not None)
    uses = [_Use(ref, axes[i], rows, i >= count, None, i == indexed) for i, ref in enumerate(refs)]
    if step.writes and combine and not uses[-1].sweep:
        uses[-1] = uses[-1]._replace(total=Total(combine, refs[-1].dtype, step.site))
    return uses


def _parts(uses: list[_Use]) -> int:
    """Into how many parts all the rows divide such that none needs another; 0 if there are few."""
    parts = gcd(*[use.rows for use in uses])
    if parts < _FEWEST_BLOCKS or _moved_bytes(uses) > 4 * parts * _BLOCK_BYTES:
        return 0
    by_memory: dict[Memory, list[_Use]] = defaultdict(list)
    for use in uses:
        by_memory[use.ref.memory].append(use)
    written = (group for group in by_memory.values() if any(use.writes for use in group))
    return parts if all(_stay_apart(group, parts) for group in written) else 0


def _stay_apart(uses: list[_Use], parts: int) -> bool:
    """Whether each part has its own stretch of one array, or all only combine into it."""
    if any(use.total for use in uses):
        return len({use.total and use.total[:2] for use in uses}) == 1
    if any(use.anywhere for use in uses) or len({(u.ref.anchor, u.sweep) for u in uses}) > 1:
        return False
    lows, highs = zip(*[_bounds(use.first(parts)) for use in uses])
    return bool(max(highs) - min(lows) <= uses[0].sweep // parts)


def _gains(uses: list[_Use], more: list[_Use]) -> bool:
    """Whether `more` shares a moving array with `uses`, or at least divides no worse."""
    moving = {use.ref.memory for use in uses if use.sweep}
    shares = any(use.sweep and use.ref.memory in moving for use in more)
    return shares or more[0].rows == uses[0].rows


def _bounds(ref: Ref) -> tuple[int, int]:
    low, high = extent(ref.shape, ref.strides)
    return ref.offset + low, ref.offset + high + ref.dtype.itemsize


def _moved_bytes(uses: list[_Use]) -> int:
    sizes = {use.ref.memory: use.ref.distinct * use.ref.dtype.itemsize for use in uses if use.sweep}
    return sum(sizes.values())
