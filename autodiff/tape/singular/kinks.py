"""Second derivatives at kinks, which the slope that a rule picks there does not give.

At the tip of a cone r = |x|, the gradient of L(r) is L'(r) x / r. Its rule says 0, but where L is
smooth the limit is L''(0) x, whose slope is not 0. So a backward pass that an outer tape records
adds that term, and asks the outer tape for L''. A tie of `maximum` or `sort` is treated alike.
The second derivative is then the mean of the one-sided ones.

That takes each tip alone. Tips that act on each other, as in `abs(x) * abs(x)`, raise a doubt.
So does a value that only touches its kink, as in `maximum(x * x, 0)`.
"""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autodiff.tape.context import context
from autodiff.tape.doubts import Doubt
from autodiff.tape.node import Node
from autodiff.tape.pullback import Cotangents, fit, with_values
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import generic
from autodiff.tape.singular.activity import Activity, Mask, both, indicator, negated
from autodiff.tape.singular.strong_zeros import Shadows
from autodiff.tape.tensor import Tensor, node_of, wrap
from autodiff.tape.values.linking import detached
from gradients.operation import Array, ForwardOperation
from gradients.rules.arithmetic import cast
from gradients.rules.reductions import with_reduced_axes
from gradients.rules.sorting import match_entries
from gradients.rules.special.tools import revalue

if TYPE_CHECKING:
    from autodiff.tape.linearize import Linearization

Backward = Callable[[Recording, Any, Any, bool], dict[Node, Array]]

_NOISE = 1e-11  # what rounding leaves of slopes that cancel
_REASON = "This kink meets another, or is only touched, so the second derivative is unknown."
_WAY_OUT = "Compute an absolute value only once, and leave out a bound that cannot be crossed."


class Kink(NamedTuple):
    """One kind of kink, as three functions. Each gets the operation with its values."""

    tips: Callable[[ForwardOperation], Array]
    """The entries of the result that are at a kink."""

    spread: Callable[[ForwardOperation, Array], Array]
    """Numbers for the entries of the result, passed to the entries of the inputs that made them."""

    offset: Callable[[ForwardOperation, int], Array]
    """What L'' multiplies in the gradient of that input, or None for no term."""


def _same(op: ForwardOperation, values: Array) -> Array:
    return values


def _tied(op: ForwardOperation) -> Array:
    """Ones at the entries that equal the extreme."""
    (x,), (extreme,) = op.inputs, op.outputs
    return cast(x == with_reduced_axes(extreme, op), x.dtype)


def _tie_count(op: ForwardOperation) -> Array:
    return np.sum(_tied(op), op.attrs["axis"], keepdims=op.attrs["keepdims"])


def _unsorted(op: ForwardOperation, values: Array) -> Array:
    return match_entries(values, op.outputs[0], op.inputs[0], axis=op.attrs["axis"])


def _has_equal(op: ForwardOperation) -> Array:
    ordered = detached(op.outputs[0])
    labels = np.random.default_rng(0).uniform(size=ordered.shape)
    return match_entries(labels, ordered, ordered, axis=op.attrs["axis"]) != labels


def _from_equals(op: ForwardOperation, position: int) -> Array:
    (x,) = op.inputs
    return x - match_entries(x, x, x, axis=op.attrs["axis"])


def _is_zero(op: ForwardOperation) -> Array:
    return op.outputs[0] == 0


def _own(op: ForwardOperation, position: int) -> Array:
    return op.inputs[position]


def _corners(op: ForwardOperation) -> tuple[Array, Array, Array]:
    """For each place of `interp`: the next knot, and the slopes before and after that knot."""
    x, xp, fp = op.inputs
    slopes = np.concatenate([np.zeros(1), np.diff(fp) / np.diff(xp), np.zeros(1)])
    knot = np.minimum(np.searchsorted(xp, x), len(xp) - 1)
    return xp[knot], slopes[knot], slopes[knot + 1]


def _is_cone(op: ForwardOperation) -> Array:
    """Only a corner with opposite slopes can be part of a function with a second derivative."""
    if op.skip_input_indices >= {0, 1}:
        return False
    knot, left, right = map(detached, _corners(op))
    return (detached(op.inputs[0]) == knot) & (np.abs(left + right) < _NOISE * np.abs(right))


def _from_knot(op: ForwardOperation, position: int) -> Array:
    if position:
        return None
    knot, left, right = _corners(op)
    return (knot - op.inputs[0]) * left * right


_ABSOLUTE = Kink(lambda op: op.inputs[0] == 0, _same, _own)
_CHOICE = Kink(
    lambda op: op.inputs[0] == op.inputs[1],
    _same,
    lambda op, i: (op.inputs[i] - op.inputs[1 - i]) / 4,
)
_EXTREME = Kink(
    lambda op: _tie_count(op) > 1,
    lambda op, values: with_reduced_axes(values / np.maximum(_tie_count(op), 1), op) * _tied(op),
    lambda op, i: op.inputs[0] - with_reduced_axes(op.outputs[0], op),
)
CONES = {
    **dict.fromkeys(["absolute", "fabs"], _ABSOLUTE),
    "hypot": Kink(_is_zero, _same, _own),
    "reduce_hypot": Kink(_is_zero, lambda op, values: with_reduced_axes(values, op), _own),
    "cone_root": Kink(_is_zero, _same, lambda op, i: 0.5),
}
KINKS = {
    **CONES,
    "copysign": _ABSOLUTE._replace(offset=lambda op, i: 0 if i else op.inputs[0]),
    "interp": Kink(_is_cone, _same, _from_knot),
    **dict.fromkeys(["maximum", "minimum", "fmax", "fmin"], _CHOICE),
    **dict.fromkeys(["max", "min", "nanmax", "nanmin"], _EXTREME),
    **dict.fromkeys(["sort", "partition"], Kink(_has_equal, _unsorted, _from_equals)),
}


class _Offset(NamedTuple):
    """How far an input of `op` is from its kink: zeros, whose derivatives tell how it gets away."""

    op: ForwardOperation
    value: Array
    pressed: Array  # the entries at a kink whose cotangent is not zero


class Curvature:
    """Adds the second derivatives that are hidden at the kinks of one backward pass."""

    def __init__(self, recording: Recording, activity: Activity, backward: Backward) -> None:
        self._recording, self._activity, self._backward = recording, activity, backward
        self._tips: dict[Node, Array] = {}  # of the results passed so far
        self._offsets: list[_Offset] = []
        self._coupled: set[ForwardOperation] = set()  # those whose tips act on other tips

    def add_terms(
        self, op: ForwardOperation, grad: Array, cotangents: Cotangents, shadows: Shadows | None
    ) -> None:
        """Add the curvature that the rule of `op` has left out to the cotangents of its inputs."""
        for node, term, counts in self._terms(op, grad):
            cotangents.add(node, fit(term, node))
            if shadows is not None:
                shadows.add(node, term, counts)

    def _terms(self, op: ForwardOperation, grad: Array) -> Iterator[tuple[Node, Array, Mask]]:
        """For the inputs of `op`: the node, a term to add to its gradient, and where it counts."""
        output, kink = op.outputs[0], KINKS[op.op_name]
        outer = self._outer_tapes(output)
        if not outer or output.dtype.kind != "f":
            return
        seen = with_values(op)
        tips = kink.tips(seen)
        # Under jit each of these tests is a guard. Ties that are steady may come and go.
        if not self._activity.has_run and not np.sum(tips):
            return
        tips = both(tips, self._moving(op, seen, kink))
        if tips is False or not np.sum(tips):
            return
        # The term is right up to the third derivative, and there is none for knots that move.
        if len(outer) > 2 or (op.op_name == "interp" and 1 not in op.skip_input_indices):
            self._doubt(op)
        counts, pressed = (
            kink.spread(seen, indicator(entries, output)) != 0
            for entries in (tips, tips & (grad != 0))
        )
        node = node_of(grad) if type(grad) is Tensor else None
        outer = [] if node is None else self._outer_tapes(output, node)
        scale = kink.spread(seen, self._second_derivative(op, outer[0], node, tips)) if outer else 0
        for position, operand in enumerate(op.inputs):
            offset = None if position in op.skip_input_indices else kink.offset(seen, position)
            if offset is None:
                continue
            away = offset = np.where(counts, offset, 0)[()]
            if op.op_name == "cone_root":  # the tape has not kept the squares, which are 0 here
                squares = wrap(np.zeros(operand.shape, operand.dtype)[()], operand)
                away = np.where(counts, squares, 0)[()]
            self._offsets.append(_Offset(op, away, pressed))
            if outer:
                term = np.where(counts, scale * offset, 0)
                value = np.where(np.isfinite(term), detached(term), 0)
                yield operand, revalue(term, value)[()], counts

    def finish(self) -> None:
        """Raise the doubts, which depend on whether the offsets cross their kinks."""
        if not self._offsets:
            return
        tape = self._outer_tapes(self._offsets[0].op.outputs[0])[0]
        speeds = self._along(tape, [offset.value for offset in self._offsets])
        # The offset of a root is a square, which has no slope and ought to have curvature.
        crossing = [
            True if op.op_name == "cone_root" else speed is not None and ~(np.abs(speed) <= _NOISE)
            for (op, *_), speed in zip(self._offsets, speeds)
        ]
        crossed = {op for (op, *_), entries in zip(self._offsets, crossing) if np.sum(entries)}
        for (op, value, pressed), entries in zip(self._offsets, crossing):
            is_root = op.op_name == "cone_root"
            still = pressed if is_root else both(pressed, negated(entries))
            if op in self._coupled and crossed:
                self._doubt(op)
            elif np.sum(still):
                hidden = not is_root and bool(crossed - {op})  # behind another kink
                if hidden or self._curves(tape, np.where(still, value, 0)[()]) != is_root:
                    self._doubt(op)

    def _moving(self, op: ForwardOperation, seen: ForwardOperation, kink: Kink) -> Mask:
        if kink.spread is _same:
            return self._activity.of(op.outputs[0])
        if (moves := self._activity.of_input(op, 0)) is True or moves is False:
            return moves
        moves = indicator(moves, op.inputs[0])
        if kink.spread is _unsorted:
            return match_entries(moves, *seen.inputs, *seen.outputs, axis=op.attrs["axis"]) != 0
        moves = moves * _tied(seen) if kink is _EXTREME else moves
        return np.sum(moves, op.attrs["axis"], keepdims=op.attrs["keepdims"]) != 0

    def _second_derivative(
        self, op: ForwardOperation, outer: Recording, grad: Any, tips: Array
    ) -> Array:
        """The slope of each tip's cotangent by that tip."""
        output, noise = op.outputs[0], np.random.default_rng(0)

        def slopes(others: dict[Node, Array]) -> list[Array]:
            weights = noise.uniform(1, 2, output.shape).astype(output.dtype)
            seeds = [(grad, np.where(tips, weights, 0)[()])]
            found = self._backward(outer, seeds, [output, *others], False)
            own = np.where(tips, found.get(output, 0) / weights, 0)[()]
            return [own, *[np.where(others[n], found[n], 0) for n in others if n in found]]

        scale, *across = slopes(self._tips)
        self._tips[output] = tips
        size = np.abs(detached(scale))
        precision = np.finfo(output.dtype).eps
        noise_level = np.sqrt(precision) * np.max(size) + 100 * precision
        if output.size > 1:
            across.append(scale - slopes({})[0])
        if any(np.sum(np.abs(detached(slope)) > noise_level) for slope in across):
            self._coupled.add(op)
            return np.zeros(output.shape, output.dtype)
        return scale

    def _along(self, tape: Recording, values: list[Array]) -> list[Array | None]:
        """The derivatives of `values` along a random direction of the sources."""
        linearization = _by_roots(tape, values)
        return linearization.pushforward(generic(linearization.sources))

    def _curves(self, tape: Recording, value: Array) -> bool:
        slopes = [s for s in _by_roots(tape, [value]).pullback(generic([value])) if s is not None]
        bends = _by_roots(tape, slopes).pullback(generic(slopes))
        return bool(sum(np.sum(~(np.abs(bend) <= _NOISE)) for bend in bends if bend is not None))

    def _doubt(self, op: ForwardOperation) -> None:
        for tape in self._outer_tapes(op.outputs[0]):
            if op.site and all(doubt.reason != _REASON for doubt in tape.doubts):
                tape.doubts.append(Doubt([op.site], _REASON, _WAY_OUT, isolated=True))

    def _outer_tapes(self, *nodes: Node) -> list[Recording]:
        """The tapes around this one that watch these nodes, and so will differentiate this pass."""
        around = takewhile(lambda tape: tape is not self._recording, context.recorders)
        tapes = (tape for tape in around if isinstance(tape, Recording) and tape.active)
        return [tape for tape in tapes if all(tape in node.recorders for node in nodes)]


def _by_roots(tape: Recording, values: list[Array]) -> "Linearization":
    """The derivative of `values` by the tape's sources, in an order that `jit` can repeat."""
    from autodiff.tape.linearize import Linearization, Port  # it is built on the backward pass

    roots = [node for _, nodes in tape.watched.values() for node in nodes if node in tape.roots]
    sources = [Port(node.shape, node.dtype, [node]) for node in roots]
    return Linearization(tape, [Port.of(value, tape) for value in values], sources)
