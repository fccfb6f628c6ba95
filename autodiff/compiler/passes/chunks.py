"""Splitting a large kernel into chunks that threads can share.

The chunks depend on shapes alone, and each reduces into memory of its own, so the result has the
same bits for any number of threads.
"""

from dataclasses import replace
from math import prod

from autodiff.compiler.ir.kernels import Fused, Kernel
from autodiff.compiler.ir.steps import Constant, Loop, Memory, Ref, neutral
from autodiff.compiler.kernels.functions import OUR_OWN
from autodiff.compiler.passes.fusion import fuse

CHUNK_WORK = 150_000
"""Scalar operations, about 20 µs: waking a thread takes nearly as long."""

MOST_CHUNKS = 32
_COSTLY = dict.fromkeys(OUR_OWN, 16)


def work_of(kernel: Fused) -> int:
    return prod(kernel.domain) * sum(r.width * _COSTLY.get(r.loop.op, 1) for r in kernel.loops)


def split(kernels: list[Kernel]) -> list[Kernel]:
    return [part for kernel in kernels for part in _split(kernel)]


def _split(kernel: Kernel) -> list[Kernel]:
    """The kernel in chunks, between kernels that start and combine the chunks' totals."""
    if type(kernel) is not Fused or not kernel.domain:
        return [kernel]
    work = work_of(kernel)
    shared: dict[Memory, Loop] = {}
    for rows in kernel.loops:
        for access in rows.accesses:
            if access.writes and (access.anywhere or not access.strides[0]):
                if not access.combine or rows.loop.target.dtype.itemsize > access.ref.memory.size:  # type: ignore[union-attr]
                    return [kernel]
                shared[access.ref.memory] = rows.loop
    copied = sum(memory.size // 8 for memory in shared)
    rows_to_share = min(kernel.domain[0], prod(kernel.domain) // 256)
    chunks = min(MOST_CHUNKS, work // CHUNK_WORK, work // (100 * copied + 1), rows_to_share)
    if chunks < 2:
        return [kernel]
    chunks = 2 ** (chunks.bit_length() - 1)

    before, after, privates = [], [], {}
    result = Fused(kernel.domain, chunks=chunks)
    for memory, loop in shared.items():
        assert loop.target is not None and loop.combine is not None
        dtype, stride = loop.target.dtype, -(-memory.size // 64) * 64  # a cache line apart
        shape = chunks, memory.size // dtype.itemsize
        copies = privates[memory] = Memory(chunks * stride, anchors=memory.anchors)
        result.per_chunk[copies] = stride
        parts = Ref(copies, 0, 0, shape, (stride, dtype.itemsize), dtype).broadcast(shape)
        total = Ref(memory, 0, 0, shape[1:], (dtype.itemsize,), dtype).broadcast(shape)
        start = Constant.of(neutral(loop.combine, dtype), dtype)
        before.append(Loop("copy", shape, parts, (start,), loop.site))
        after.append(Loop("copy", shape, total, (parts,), loop.site, loop.combine))
    for rows in kernel.loops:
        if rows.loop.target is not None and rows.loop.target.memory in privates:
            *reads, last = rows.accesses
            target = last.ref._replace(memory=privates[last.ref.memory])
            accesses = [*reads, last._replace(ref=target)]
            rows = rows._replace(loop=replace(rows.loop, target=target), accesses=accesses)
        result.add(rows)
    return [*fuse(list(before)), result, *fuse(list(after))]
