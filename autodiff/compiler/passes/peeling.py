"""Peeling: a large kernel loses a few rows to kernels of their own, so that the rest runs faster.

`peel` cuts kernels to the same domain, so that they fuse: the value of a stencil and its gradient
then read their array once. `in_strips` cuts one that reads a transpose to whole strips of rows.
"""

from dataclasses import replace
from math import prod

from autodiff.compiler.ir.kernels import Fused, Kernel, private_to, steps_of, users_of
from autodiff.compiler.ir.rows import UNROLLED, as_rows
from autodiff.compiler.ir.steps import Loop, Memory, Ref, Step
from autodiff.compiler.passes.fusion import fuse, together
from autodiff.compiler.passes.views import Box, around, part_of, with_refs

_SMALLEST = 30_000  # rows, below which the arrays stay in cache anyway
_STRIP = 8  # rows
_SMALLEST_IN_STRIPS = 10_000  # entries
_LONGEST_IN_STRIPS = 16  # loops, whose code is repeated for each row of a strip
_SHARED = 0.95  # of the larger domain


def peel(kernels: list[Kernel]) -> list[Kernel]:
    large, users = _large(kernels), users_of(kernels)
    domains = {kernel: _common_domain(kernel, large) for kernel in large}
    if all(kernel.domain == domain for kernel, domain in domains.items()):
        return kernels
    steps: list[Step] = []
    for kernel in kernels:
        if not isinstance(kernel, Fused) or domains.get(kernel, kernel.domain) == kernel.domain:
            steps += steps_of(kernel)
        else:
            private = private_to(kernel, users)
            inside = [(0, length) for length in domains[kernel]]
            for box in around(inside, [(0, length) for length in kernel.domain]):
                steps += _loops(kernel, box, private)
            steps += _loops(kernel, inside, private)
    peeled = fuse(steps)
    return peeled if len(_large(peeled)) < len(large) else kernels


def in_strips(kernels: list[Kernel]) -> list[Kernel]:
    """A row's code for several rows at once, where those lie side by side in some operand.

    That operand then moves in squares (see `kernels/records.py`), instead of entry by entry.
    """
    result, users = list[Kernel](), users_of(kernels)
    for kernel in kernels:
        if not isinstance(kernel, Fused) or not _uses_a_transpose(kernel):
            result.append(kernel)
            continue
        *others, (_, rows), line = [(0, length) for length in kernel.domain]
        whole, private = rows - rows % _STRIP, private_to(kernel, users)
        strips = _loops(kernel, [*others, (0, whole), line], private)
        folded = [_folded(loop, each.axes[-2]) for loop, each in zip(strips, kernel.loops)]
        if (fused := together([as_rows(loop) for loop in folded])) is None:
            result.append(kernel)
            continue
        rest = _loops(kernel, [*others, (whole, rows), line], private) if whole < rows else []
        result += [fused, *fuse([*rest])]
    return result


def _uses_a_transpose(kernel: Fused) -> bool:
    if len(kernel.domain) < 2 or prod(kernel.domain) < _SMALLEST_IN_STRIPS or kernel.widths != {1}:
        return False
    accesses = [access for rows in kernel.loops for access in rows.accesses]
    if len(kernel.loops) > _LONGEST_IN_STRIPS or any(access.anywhere for access in accesses):
        return False
    is_across = any(a.strides[-2] == a.ref.dtype.itemsize < a.strides[-1] for a in accesses)
    return is_across and min(kernel.domain[-2:]) > _STRIP * UNROLLED // 2


def _folded(loop: Loop, axis: int) -> Loop:
    """The loop with one axis as two: strips, and the rows of a strip."""
    shape = (*loop.shape[:axis], loop.shape[axis] // _STRIP, _STRIP, *loop.shape[axis + 1 :])

    def folded(ref: Ref) -> Ref:
        strides = (*ref.strides[:axis], _STRIP * ref.strides[axis], *ref.strides[axis:])
        return ref._replace(shape=shape, strides=strides)

    return replace(with_refs(loop, folded), shape=shape)


def _large(kernels: list[Kernel]) -> list[Fused]:
    return [k for k in kernels if isinstance(k, Fused) and prod(k.domain) >= _SMALLEST]


def _common_domain(kernel: Fused, others: list[Fused]) -> tuple[int, ...]:
    """What it has in common with the nearly equal kernels that use one of its arrays."""
    domain = kernel.domain
    if any(rows.loop.op == "scatter" for rows in kernel.loops):
        return domain  # the order of its rows may matter
    for other in others:
        if len(other.domain) == len(domain) and other.accesses.keys() & kernel.accesses.keys():
            common = tuple(map(min, domain, other.domain))
            if prod(common) >= _SHARED * max(prod(kernel.domain), prod(other.domain)):
                domain = common
    return domain


def _loops(kernel: Fused, box: Box, private: set[Memory]) -> list[Loop]:
    """The kernel's loops over a box of its domain, with `private` memory of their own."""
    own = {memory: replace(memory) for memory in private}

    def moved(ref: Ref) -> Ref:
        return ref._replace(memory=own.get(ref.memory, ref.memory))

    loops = []
    for rows in kernel.loops:
        spans = dict(zip(rows.axes, box))
        loop = part_of(rows.loop, [spans.get(a, (0, n)) for a, n in enumerate(rows.loop.shape)])
        loops.append(with_refs(loop, moved))
    return loops
