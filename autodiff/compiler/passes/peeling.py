"""Peeling: kernels over nearly the same large domain lose their extra rows, so that they can fuse.

The value of a stencil and its gradient are such a pair. Together they read their array once.
"""

from dataclasses import replace
from math import prod

from autodiff.compiler.ir.kernels import Fused, Kernel, users_of
from autodiff.compiler.ir.steps import Loop, Memory, Ref, Step
from autodiff.compiler.passes.fusion import fuse
from autodiff.compiler.passes.views import Box, around, part_of, with_refs

_SMALLEST = 30_000  # rows, below which the arrays stay in cache anyway
_SHARED = 0.95  # of the larger domain


def peel(kernels: list[Kernel]) -> list[Kernel]:
    large, users = _large(kernels), users_of(kernels)
    domains = {kernel: _common_domain(kernel, large) for kernel in large}
    if all(kernel.domain == domain for kernel, domain in domains.items()):
        return kernels
    steps: list[Step] = []
    for kernel in kernels:
        if not isinstance(kernel, Fused):
            steps.append(kernel)
        elif domains.get(kernel, kernel.domain) == kernel.domain:
            steps += [rows.loop for rows in kernel.loops]
        else:
            private = {m for m in kernel.accesses if m.temporary and len(users[m]) == 1}
            inside = [(0, length) for length in domains[kernel]]
            for box in around(inside, [(0, length) for length in kernel.domain]):
                steps += _loops(kernel, box, private)
            steps += _loops(kernel, inside, private)
    peeled = fuse(steps)
    return peeled if len(_large(peeled)) < len(large) else kernels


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
