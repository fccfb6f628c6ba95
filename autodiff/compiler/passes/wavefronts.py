"""Which loops run as wavefronts, and in what chunks; see `runtime/wavefronts.py`.

That suits a time step on a grid that does not fit the cache: it only combines neighbouring
entries, and at most adds them up to single numbers.
"""

from collections.abc import Sequence

from autodiff.compiler.ir.kernels import Fused, Kernel, users_of

_FEWEST_ITERATIONS = 4
_SMALLEST_GRID = 3 * 2**20  # bytes of one array; smaller ones gain nothing beside a large cache
_CHUNK_BYTES = 32 * 1024  # the processor fetches ahead badly in shorter runs
_MOST_CHUNKS = 4096
_WINDOW_BYTES = 4 * 2**20  # the rows between the first kernel and the last, which stay in cache
_DEEPEST = 8  # iterations


def depth_of(kernels: Sequence[Kernel], iterations: int) -> int:
    """How many of a body's `iterations` make one wavefront. Zero if it runs in plain order."""
    fused = [kernel for kernel in kernels if isinstance(kernel, Fused) and _is_local(kernel)]
    if iterations < _FEWEST_ITERATIONS or not fused or len(fused) < len(kernels):
        return 0
    largest = max(fused, key=swept_bytes)
    if (grid := swept_bytes(largest)) < _SMALLEST_GRID:
        return 0
    users = users_of(kernels).items()
    arrays = sum(m.size >= grid / 2 and (len(each) > 1 or not m.temporary) for m, each in users)
    lag = 1 + sum(swept_bytes(kernel) >= grid / 2 for kernel in fused)  # chunks, in one iteration
    return max(1, min(_DEEPEST, _WINDOW_BYTES * chunks_of(largest) // (lag * arrays * grid)))


def chunks_of(kernel: Fused) -> int:
    return min(*kernel.domain[:1], swept_bytes(kernel) // _CHUNK_BYTES, _MOST_CHUNKS)


def swept_bytes(kernel: Fused) -> int:
    """How far its rows advance through the largest of its arrays."""
    if not kernel.domain:
        return 0
    accesses = (access for rows in kernel.loops for access in rows.accesses)
    return kernel.domain[0] * max(abs(access.strides[0]) for access in accesses)


def _is_local(kernel: Fused) -> bool:
    """Whether it never fails, and has only plain addresses and totals that are single numbers."""
    return not any(rows.loop.essential for rows in kernel.loops) and not any(
        access.anywhere or (access.combine and any(access.strides) and 0 in access.strides)
        for rows in kernel.loops
        for access in rows.accesses
    )
