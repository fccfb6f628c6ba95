"""Second derivatives at kinks, which the slope that a rule picks there does not give.

At the tip of a cone r = |x|, the gradient of L(r) is L'(r) x / r. Its rule says 0, but where L is
smooth the limit is L''(0) x, whose slope is not 0. So a backward pass that an outer tape records
adds that term, and asks the outer tape for L''.
"""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np

from autodiff.tape.context import context
from autodiff.tape.linking import detached
from autodiff.tape.motion import Mask, Motion, both
from autodiff.tape.node import Node
from autodiff.tape.pullback import with_values
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import Tensor, node_of
from gradients.operation import Array, ForwardOperation, Unused
from gradients.rules.reductions import with_reduced_axes
from gradients.rules.special.tools import revalue

Backward = Callable[[Recording, Any, Any, bool], dict[Node, Array]]

# For each cone: `scale` times the slope of r**2 / 2 by an input `x`.
_CONES: dict[str, Callable[[ForwardOperation, Array, Array], Array]] = {
    **dict.fromkeys(["absolute", "fabs", "hypot"], lambda op, scale, x: scale * x),
    "reduce_hypot": lambda op, scale, x: with_reduced_axes(scale, op) * x,
    "cone_root": lambda op, scale, x: scale / 2,
}
KINKS = frozenset(_CONES)


def kink_terms(
    recording: Recording, op: ForwardOperation, grad: Array, motion: Motion, backward: Backward
) -> list[tuple[int, Array, Mask]]:
    """For the inputs of `op`: the position, a term to add to its gradient, and where it counts."""
    output = op.outputs[0]
    outer = _outer_tape(recording, output)
    if outer is None:
        return []
    seen = with_values(op)
    (radius,) = seen.outputs
    tips = (seen.inputs[0] if isinstance(radius, Unused) else radius) == 0
    if not motion.has_run and not np.sum(tips):
        return []
    tips = both(tips, motion.of(output))
    node = node_of(grad) if type(grad) is Tensor else None
    if not np.sum(tips) or node is None or outer not in node.tapes:
        return []

    def curvature(seed: int) -> Array:
        weights = np.random.default_rng(seed).uniform(1, 2, output.shape).astype(output.dtype)
        found = backward(outer, [(node, np.where(tips, weights, 0)[()])], [output], False)
        return np.where(tips, found.get(output, 0) / weights, 0)[()]

    scale = curvature(0)
    if output.size > 1:  # tips that act on each other make a true kink, which has no such term
        tolerance = np.sqrt(np.finfo(output.dtype).eps) * np.abs(detached(scale))
        scale = np.where(np.abs(detached(scale - curvature(1))) > tolerance, 0, scale)
    where = with_reduced_axes(tips, seen) if op.op_name == "reduce_hypot" else tips
    terms = []
    for position, x in enumerate(seen.inputs):
        if position not in op.skip_input_indices:
            term = np.where(where, _CONES[op.op_name](seen, scale, x), 0)[()]
            value = np.where(np.isfinite(term), detached(term), 0)[()]
            terms.append((position, revalue(term, value), where))
    return terms


def _outer_tape(recording: Recording, node: Node) -> Recording | None:
    """A tape around this one that watches `node`, and so will differentiate this walk."""
    for tape in takewhile(lambda tape: tape is not recording, context.recorders):
        if isinstance(tape, Recording) and tape.recording and tape in node.tapes:
            return tape
    return None
