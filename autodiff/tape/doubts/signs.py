"""Functions written as direction times magnitude, which may be smooth at 0 though no factor is.

In `sign(x) * F(abs(x))` or `hypot(x, y) * cos(arctan2(y, x))` the direction jumps where the
magnitude vanishes, and the tape gives both a slope of 0. Such a point raises a doubt.
So do two steps, as in `x * heaviside(x, 0) + x * heaviside(-x, 0)`. One alone is a plain kink.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.context import context
from autodiff.tape.doubts import Doubt
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.pullback import fit, saved_values, with_values
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import generic
from autodiff.tape.singular.activity import Activity, both
from autodiff.tape.singular.kinks import CONES
from gradients.operation import Array, ForwardOperation, ShapeDtype

DIRECTIONS = frozenset({"sign", "copysign", "arctan2", "heaviside"})
_KEEP_SIGN = ("multiply", "divide", "negative", "astype")
_REASON = "This takes the sign or the angle of 0, so the slope of a product with it is lost."
_WAY_OUT = "Write the function without splitting the value into its direction and its magnitude."


def sign_doubts(tape: Recording) -> list[Doubt]:
    """The doubt of a sign or an angle taken at 0, if any. Under `jit` the tests are guards."""
    directions = [op for op in tape.operations if op.op_name in DIRECTIONS]
    directions = [op for op in directions if op.site and op.outputs[0].dtype.kind in "fc"]
    if sum(op.op_name == "heaviside" for op in directions) == 1:
        directions = [op for op in directions if op.op_name != "heaviside"]
    if not directions or not sum(np.sum(_at_zero(op)) for op in directions):
        return []
    activity = Activity(tape, tape.operations)

    def moves_at(op: ForwardOperation, entries: Array) -> bool:
        return bool(np.sum(both(entries, activity.of(op.outputs[0]))))

    cones = [(op, CONES[op.op_name]) for op in tape.operations if op.op_name in CONES]
    tips = {op.outputs[0]: kink.tips(with_values(op)) for op, kink in cones}
    steps = 0
    for op in directions:
        if not moves_at(op, _at_zero(op)):
            continue
        if op.op_name != "arctan2":
            is_lost = _has_slope(tape, list(_magnitudes(op, tape.operations)), tips)
        else:  # without a cone, the magnitude is a square, which shows only at second order
            is_lost = any(t.differentiates and t is not tape for t in context.recorders)
            is_lost = is_lost or any(moves_at(cone, tips[cone.outputs[0]]) for cone, _ in cones)
        if is_lost and op.op_name == "heaviside":
            steps += 1
            is_lost = steps > 1
        if is_lost:
            return [Doubt([op.site], _REASON, _WAY_OUT, isolated=True)]  # type: ignore[list-item]
    return []


def _at_zero(op: ForwardOperation) -> Array:
    x, *rest = saved_values(op.inputs)
    if op.op_name == "heaviside":  # with a value of 1/2 at 0, the slope is the mean of both sides
        return 0 not in op.skip_input_indices and (x == 0) & (rest[0] != 0.5)
    if op.op_name == "arctan2":
        return (x == 0) & (rest[0] == 0)
    return not op.skip_input_indices and x == 0


def _magnitudes(
    sign: ForwardOperation, operations: Sequence[ForwardOperation]
) -> Iterator[tuple[Node, Array]]:
    """The watched values that this sign is put on, and the entries where both are zero."""
    if sign.op_name == "copysign":
        yield sign.inputs[0], _at_zero(sign)
        return
    signed = {sign.outputs[0]}
    for op in operations:
        watched = [x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices]
        if op.op_name in _KEEP_SIGN and not signed.isdisjoint(watched):
            signed.add(op.outputs[0])
            if op.op_name == "multiply" and len(watched) == 2:
                a, b = saved_values(watched)
                for x, own, other in zip(watched, (a, b), (b, a)):
                    if x not in signed:
                        jumps = _at_zero(sign) if sign.op_name == "heaviside" else other == 0
                        yield x, (own == 0) & jumps


def _has_slope(tape: Recording, zeros: list[tuple[Node, Array]], tips: dict[Node, Array]) -> bool:
    """Whether those zeros grow in proportion to the sources, or to the tip of a cone."""
    weights = generic(ShapeDtype(np.shape(entries), DOUBLE) for _, entries in zeros)
    seeds = [(x, fit(np.where(at, w, 0)[()], x)) for (x, at), w in zip(zeros, weights)]
    slopes = backward(tape, seeds, [*tape.roots, *tips], release=False)
    return bool(sum(np.sum(both(s != 0, tips.get(node, True))) for node, s in slopes.items()))
