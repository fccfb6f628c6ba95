"""The passes, which rewrite the lowered steps of one body.

Those in `PASSES` take steps and return steps. `fusion` then makes kernels of them, which `peeling`
reshapes. `blocking` has large kernels share the cache, `chunks` splits them for threads, and
`in_place` lets results reuse memory. `outer_products`, `short_loops` and `copy_in_out` come before
all these, and edit the trace.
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

PASSES: list[Callable[[list[Step]], list[Step]]] = [
    forward_values,
    factor_sums,
    drop_dead,
    recompute,
    drop_dead,
    align_stencils,
]


def kernels_of(steps: list[Step], limit: int) -> list[Kernel]:
    """Fused kernels of at most `limit` operations a row, in chunks where they are large."""
    kernels = fuse(steps, limit)
    return split(block(in_strips(peel(kernels))) if limit else kernels)


def optimise(steps: list[Step]) -> list[Step]:
    for rewrite in PASSES:
        steps = rewrite(steps)
    return steps
