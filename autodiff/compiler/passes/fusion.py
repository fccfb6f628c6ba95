"""Fusion: loops over the same rows become one kernel, if no row needs another row's result."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from math import prod

from autodiff.compiler.ir.kernels import Fused, Kernel
from autodiff.compiler.ir.rows import UNROLLED, Rows, as_rows, collapsed, stays_in_row
from autodiff.compiler.ir.steps import Loop, Memory, Step, refs_of

LARGEST_KERNEL = 700
"""Scalar operations. LLVM's time grows faster than the length of straight-line code."""

_LOOK_AHEAD = 32


def _can_join(kernel: Fused, bundle: list[Rows], limit: int) -> bool:
    """Whether these loops may run, and gain from running, row by row with those of `kernel`."""
    if kernel.domain != bundle[-1].domain or kernel.size + sum(r.width for r in bundle) > limit:
        return False
    if kernel.domain and kernel.loops and not _gains(kernel, bundle):
        return False
    return not kernel.domain or all(
        stays_in_row(earlier, access, kernel.domain)
        for rows in bundle
        for access in rows.accesses
        for earlier in kernel.accesses.get(access.ref.memory, ())
    )


def _gains(kernel: Fused, bundle: list[Rows]) -> bool:
    """Rows of unlike widths are vectorised across rows, which is slower than along them."""
    widths = kernel.widths | {rows.width for rows in bundle}
    if len(widths) == 1 or max(widths) <= 4:
        return True
    if not any(rows.loop.reads for rows in kernel.loops):  # only fills so far
        return max(widths) < 8
    if len(kernel.widths) > 1:
        return True
    return any(a.ref.memory in kernel.accesses for rows in bundle for a in rows.accesses)


def fuse(steps: list[Step], limit: int = LARGEST_KERNEL) -> list[Kernel]:
    """Each loop joins the first kernel that can take it, from the last one that it depends on."""
    kernels: list[Kernel] = []
    last_write: dict[Memory, int] = {}
    last_use: dict[Memory, int] = {}
    for bundle in bundles(_totals_first(steps)):
        earliest = max(
            [last_write.get(ref.memory, 0) for step in bundle for ref in step.reads]
            + [last_use.get(ref.memory, 0) for step in bundle for ref in step.writes],
            default=0,
        )
        last = bundle[-1]
        if not isinstance(last, Loop):
            position = len(kernels)
            kernels.append(last)
        else:
            loops = [as_rows(loop) for loop in bundle]  # type: ignore[arg-type]
            position = _home(kernels, loops, earliest, limit)
            for rows in loops:
                kernels[position].add(rows)  # type: ignore[union-attr]
        for step in bundle:
            last_write.update((ref.memory, position) for ref in step.writes)
            for ref in refs_of(step):
                last_use[ref.memory] = max(position, last_use.get(ref.memory, 0))
    return [_along_rows(kernel) if type(kernel) is Fused else kernel for kernel in kernels]


def _along_rows(kernel: Fused) -> Fused:
    """The kernel with nothing written out, if its loops are alike and their rows fill vectors."""
    if kernel.widths == {1}:
        return kernel
    loops = [as_rows(rows.loop, unrolled=1) for rows in kernel.loops]
    if len({rows.domain for rows in loops}) > 1 or collapsed(loops)[0][-1] < 6:
        return kernel
    return together(loops) or kernel


def together(loops: list[Rows]) -> Fused | None:
    """One kernel of all these loops, if they can share one."""
    kernel = Fused(loops[-1].domain)
    for rows in loops:
        if not _can_join(kernel, [rows], sys.maxsize):
            return None
        kernel.add(rows)
    return kernel


def _totals_first(steps: list[Step]) -> list[Step]:
    """Start the totals of long reductions early, or each would hold its loop back from fusing."""
    uses: dict[Memory, list[Step]] = defaultdict(list)
    for step in steps:
        for ref in refs_of(step):
            uses[ref.memory].append(step)
    early = {
        first: None
        for first, second in (users[:2] for users in uses.values() if len(users) > 1)
        if type(first) is Loop and not first.reads and prod(first.shape) <= UNROLLED
        if type(second) is Loop and second.combine and prod(second.shape) > UNROLLED
    }
    return [*early, *[step for step in steps if step not in early]]


def _home(kernels: list[Kernel], loops: list[Rows], earliest: int, limit: int) -> int:
    candidates = range(earliest, len(kernels))
    if not loops[-1].domain or not any(
        a.ref.memory.temporary for r in loops for a in r.accesses[:-1]
    ):
        # Nothing that it reads would be spared a trip to memory, so stay near the steps' order.
        candidates = candidates[-_LOOK_AHEAD:] if loops[-1].domain else candidates[::-1]
    for position in candidates[:_LOOK_AHEAD]:
        kernel = kernels[position]
        if type(kernel) is Fused and _can_join(kernel, loops, limit):
            return position
    kernels.append(Fused(loops[-1].domain))
    return len(kernels) - 1


def bundles(steps: list[Step]) -> Iterator[list[Step]]:
    """Each step, together with the recomputed values that only it reads."""
    waiting: list[Step] = []
    for step in steps:
        waiting.append(step)
        if type(step) is not Loop or not step.recomputes:
            together = len(waiting) == 1 or _can_share(waiting)
            yield from [waiting] if together else [[member] for member in waiting]
            waiting = []
    yield from ([step] for step in waiting)


def _can_share(steps: list[Step]) -> bool:
    loops = [as_rows(step) for step in steps if type(step) is Loop]
    return len(loops) == len(steps) and together(loops) is not None
