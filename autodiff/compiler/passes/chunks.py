"""Splitting a large kernel into chunks that threads can share.

The chunks depend on shapes alone, and each reduces into memory of its own, so the result has the
same bits for any number of threads.
"""

from dataclasses import replace
from math import prod

from autodiff.compiler.ir.kernels import Blocked, Fused, Kernel, Total
from autodiff.compiler.ir.steps import Constant, Loop, Memory, Ref, Routine, Step, neutral, refs_of
from autodiff.compiler.kernels.functions import OUR_OWN
from autodiff.compiler.passes import wavefronts
from autodiff.compiler.passes.fusion import fuse

CHUNK_WORK = 150_000
"""Scalar operations, about 20 µs: waking a thread takes nearly as long."""

MOST_CHUNKS = 32
_FEW_TOTALS = 64  # entries, which even a thin chunk may have copies of
_COSTLY = dict.fromkeys(OUR_OWN, 16)


def work_of(kernel: Kernel) -> int:
    """An estimate, in scalar operations."""
    if isinstance(kernel, Fused):
        return prod(kernel.domain) * sum(r.width * _COSTLY.get(r.loop.op, 1) for r in kernel.loops)
    if isinstance(kernel, Blocked):
        return kernel.work
    if isinstance(kernel, Routine) and kernel.rows:
        return kernel.rows.work
    return int(max([ref.size for ref in refs_of(kernel)], default=0) ** 1.5)


def split(kernels: list[Kernel], for_wavefront: bool = False) -> list[Kernel]:
    return [part for kernel in kernels for part in _split(kernel, for_wavefront)]


def _split(kernel: Kernel, for_wavefront: bool) -> list[Kernel]:
    """The kernel in chunks, between kernels that start and combine the chunks' totals."""
    if isinstance(kernel, Blocked):
        totals, parts = kernel.totals, kernel.count
    elif isinstance(kernel, Fused) and kernel.domain and (found := _totals(kernel)) is not None:
        totals, parts = found, min(kernel.domain[0], prod(kernel.domain) // 256)
    else:
        return [kernel]
    work, copied = work_of(kernel), sum(memory.size // 8 for memory in totals)
    if for_wavefront and isinstance(kernel, Fused) and copied <= _FEW_TOTALS:
        chunks = wavefronts.chunks_of(kernel)
    else:
        chunks = min(MOST_CHUNKS, work // CHUNK_WORK, work // (100 * copied + 1), parts)
        chunks = 2 ** chunks.bit_length() // 2
    if chunks < 2:
        return [kernel]

    before, after, privates, per_chunk = list[Step](), list[Step](), {}, {}
    for memory, (combine, dtype, site) in totals.items():
        stride = -(-memory.size // 64) * 64  # a cache line apart
        shape = chunks, memory.size // dtype.itemsize
        copies = privates[memory] = Memory(chunks * stride, anchors=memory.anchors)
        per_chunk[copies] = stride
        each = Ref(copies, 0, 0, shape, (stride, dtype.itemsize), dtype).broadcast(shape)
        total = Ref(memory, 0, 0, shape[1:], (dtype.itemsize,), dtype).broadcast(shape)
        start = Constant.of(neutral(combine, dtype), dtype)
        before.append(Loop("copy", shape, each, (start,), site))
        after.append(Loop("copy", shape, total, (each,), site, combine))
    result = _redirected(kernel, privates)
    result.chunks, result.per_chunk = chunks, per_chunk
    return [*fuse(before), result, *fuse(after)]


def _totals(kernel: Fused) -> dict[Memory, Total] | None:
    """What several rows write. None unless they only combine into it."""
    totals = {}
    for rows in kernel.loops:
        access = rows.accesses[-1] if rows.loop.target else None
        if access and (access.anywhere or not access.strides[0]):
            if not access.combine or access.ref.dtype.itemsize > access.ref.memory.size:
                return None
            totals[access.ref.memory] = Total(access.combine, access.ref.dtype, rows.loop.site)
    return totals


def _redirected(kernel: Fused | Blocked, targets: dict[Memory, Memory]) -> Fused | Blocked:
    """The kernel with other memory for some of its results."""
    if isinstance(kernel, Blocked):
        homes = {key: (targets.get(m, m), at, by) for key, (m, at, by) in kernel.homes.items()}
        return replace(kernel, homes=homes)
    result = Fused(kernel.domain)
    for rows in kernel.loops:
        if rows.loop.target is not None and rows.loop.target.memory in targets:
            *reads, last = rows.accesses
            target = last.ref._replace(memory=targets[last.ref.memory])
            accesses = [*reads, last._replace(ref=target)]
            rows = rows._replace(loop=replace(rows.loop, target=target), accesses=accesses)
        result.add(rows)
    return result
