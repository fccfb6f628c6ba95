"""The passes, which rewrite the lowered steps of one body.

Those in `PASSES` take steps and return steps. `fusion` then makes kernels of them, `chunks` splits
large kernels for threads, and `in_place` lets results reuse memory. `copy_in_out` edits the trace.
"""

from collections.abc import Callable

from autodiff.compiler.ir.steps import Step
from autodiff.compiler.passes.dead_code import drop_dead
from autodiff.compiler.passes.forwarding import forward_values
from autodiff.compiler.passes.recomputation import recompute
from autodiff.compiler.passes.stencils import align_additions

PASSES: list[Callable[[list[Step]], list[Step]]] = [
    forward_values,
    drop_dead,
    align_additions,
    recompute,
    drop_dead,
]


def optimise(steps: list[Step]) -> list[Step]:
    for rewrite in PASSES:
        steps = rewrite(steps)
    return steps
