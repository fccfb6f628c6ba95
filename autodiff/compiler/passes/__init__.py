"""The passes, which rewrite the lowered steps of one body.

Those in `PASSES` take steps and return steps. `fusion` then makes kernels of them, which `peeling`
reshapes. `blocking` has large kernels share the cache, and `wavefronts` the iterations of a loop.
`chunks` splits kernels for threads, and `in_place` lets results reuse memory. `outer_products`,
`hoisting`, `short_loops` and `copy_in_out` come before all these, and edit the trace.
"""

from collections.abc import Callable

from autodiff.compiler.ir.kernels import Kernel
from autodiff.compiler.ir.steps import Step
from autodiff.compiler.passes.blocking import block
from autodiff.compiler.passes.chunks import split
from autodiff.compiler.passes.dead_code import drop_dead
from autodiff.compiler.passes.factoring import factor_sums
from autodiff.compiler.passes.forwarding import forward_values
from autodiff.compiler.passes.fusion import fuse
from autodiff.compiler.passes.peeling import in_strips, peel
from autodiff.compiler.passes.recomputation import recompute
from autodiff.compiler.passes.stencils import align_stencils
from autodiff.compiler.passes.wavefronts import depth_of

PASSES: list[Callable[[list[Step]], list[Step]]] = [
    forward_values,
    factor_sums,
    drop_dead,
    recompute,
    drop_dead,
    align_stencils,
]


def kernels_of(steps: list[Step], limit: int, iterations: int = 1) -> tuple[list[Kernel], int]:
    """Fused kernels of at most `limit` operations a row, in chunks where they are large.

    Also returns how many of the body's `iterations` make one wavefront, or zero.
    """
    kernels = in_strips(peel(fuse(steps, limit))) if limit else fuse(steps, limit)
    if depth := depth_of(kernels, iterations):
        return split(kernels, for_wavefront=True), depth
    return split(block(kernels) if limit else kernels), 0


def optimise(steps: list[Step]) -> list[Step]:
    for rewrite in PASSES:
        steps = rewrite(steps)
    return steps
