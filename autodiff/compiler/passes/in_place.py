"""In-place results: a kernel writes over a large value that it is the last to read."""

from collections.abc import Sequence

from autodiff.compiler.ir.kernels import Fused, Kernel, users_of
from autodiff.compiler.ir.steps import Memory

_SMALLEST = 16384  # bytes


def overwritten(kernels: Sequence[Kernel]) -> dict[Memory, Memory]:
    """For each value that a result can replace entry by entry: the memory that both will use."""
    homes: dict[Memory, Memory] = {}
    users = users_of(kernels)
    for kernel in reversed(kernels):
        if type(kernel) is not Fused or kernel.widths != {1}:
            continue
        dying: dict[object, Memory] = {}
        # In order of first use, so an entry of the old value is loaded before it is replaced.
        for memory, accesses in kernel.accesses.items():
            patterns = {(a.ref.anchor, a.offsets, a.strides, a.ref.dtype) for a in accesses}
            if len(patterns) > 1 or memory.size < _SMALLEST or len(memory.anchors) > 1:
                continue
            if any(a.anywhere or 0 in a.strides for a in accesses):
                continue
            key, kernels_using = (patterns.pop(), memory.size), users[memory]
            if not any(a.writes for a in accesses):
                if memory.temporary and kernels_using[-1] is kernel:
                    dying[key] = memory
            elif memory.new and kernels_using[0] is kernel and key in dying:
                if not memory.temporary or len(kernels_using) > 1:
                    homes[dying.pop(key)] = homes.get(memory, memory)
    return homes
