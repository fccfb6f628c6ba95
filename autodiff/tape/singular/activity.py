"""Activity analysis by entry: which entries of a recorded value move when the sources do.

An entry that does not move is steady: a constant, what a selection put in the place of a watched
value, a product with a steady zero, an underflow, or the difference of an entry and itself. The
analysis may take a steady entry for a moving one, but never the reverse.

A zero that comes from a pole is no underflow: `exp(log(x))` and `1 / (1 + 1 / x)` leave it at once.
But an operand that has only rounded to a pole, as in `log(1 - expit(50))`, stays there.

Masks are computed with ordinary operations, so `jit` traces them and they follow the data.
"""

from functools import reduce
from typing import Any

import numpy as np

from autodiff.tape.mutation import buffers
from autodiff.tape.node import Node
from autodiff.tape.pullback import Cotangents, run_rule, saved_values
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import Tensor
from gradients.operation import Array, ForwardOperation, ShapeDtype
from gradients.registry import Rule
from gradients.rules import indexing, shapes
from gradients.rules.arithmetic import cast
from gradients.rules.reductions import reduce_sum
from gradients.rules.scans import cumsum

Mask = Any
"""True or False for all entries alike, or booleans that broadcast to the value's shape."""

_VIEWS = {
    p.name: p for p in (indexing.getitem, shapes.reshape, shapes.transpose, shapes.broadcast_to)
}
_GATHERS = _VIEWS | {p.name: p for p in (shapes.concatenate, shapes.stack, reduce_sum, cumsum)}
_WRITES = {p.name: p for p in (indexing.setitem, indexing.add_at)}

# A slope of these vanishes only by underflow, or on a whole interval.
_SATURATING = frozenset(
    "exp exp2 exp10 expm1 tanh expit log_expit erf erfc ndtr log_ndtr logaddexp logaddexp2 "  # noqa: SIM905
    "normal_orthant skewnorm_cdf".split()
)
# A slope of these vanishes only because of the other operand.
_FACTORS = frozenset({"multiply", "divide", "xlogy", "xlog1py", "arctan2"})
_POWERS = frozenset({"power", "float_power"})
# The operand that has poles. Beside a logarithmic one, even an exponential does not underflow.
_LOGARITHMIC = dict.fromkeys(
    "log log2 log10 log1p arctanh logit ndtri erfinv erfcinv gammaln".split(),  # noqa: SIM905
    0,
) | {"xlogy": 1, "xlog1py": 1}
_ROUNDING = _SATURATING | {"gammainc", "gammaincc", "betainc", "betaincc", "stdtr"}
_POLES = _LOGARITHMIC | dict.fromkeys(["reciprocal", "gamma", "psi", *_POWERS], 0) | {"divide": 1}


def both(a: Mask, b: Mask) -> Mask:
    return False if a is False or b is False else b if a is True else a if b is True else a & b


def either(a: Mask, b: Mask) -> Mask:
    if a is True or b is True:
        return True
    return b if a is False or a is b else a if b is False else a | b


def negated(mask: Mask) -> Mask:
    return not mask if type(mask) is bool else ~mask


def settled(mask: Mask) -> Mask:
    """True or False in the place of a plain mask that is the same throughout."""
    if type(mask) is Tensor or type(mask) is bool:
        return mask
    count = np.count_nonzero(mask)
    return False if not count else True if count == mask.size else mask


def _anywhere(mask: Mask) -> Mask:
    return mask if type(mask) is bool else settled(np.any(mask))


def is_elementwise(rule: Rule) -> bool:
    return rule.elementwise or rule.formulas is not None


class LinearRecording(Recording):
    """The recording of a pullback, for forward mode. Its constants are slopes, so they do move.

    Where a slope is a strong zero, the careful pass has recorded a selection. A matrix product
    cannot show that, so the pass says whether any factor of one had a zero that moves.
    """

    has_weak_factor = False


class Activity:
    """The activity analysis of one pass's operations. It runs when a question first needs it."""

    def __init__(self, recording: Recording, operations: list[ForwardOperation]) -> None:
        self._recording, self._operations = recording, operations
        self._makers: dict[Node, ForwardOperation] = {}
        # Zeros at the steady entries, in the node's dtype. A node that is absent moves throughout.
        self._masks = Cotangents(through_views=False)
        # Whether a node comes from a pole that some moving entry is at, and from a logarithmic one.
        self._poles: dict[Node, tuple[Mask, Mask]] = {}
        self._rounded: dict[Node, Mask] = {}  # whether it comes from a value rounded to its limit
        self.has_run = False

    def of(self, node: Node) -> Mask:
        """The moving entries of a node of this tape."""
        if not self.has_run:
            self.has_run = True
            with np.errstate(all="ignore"):
                for op in self._operations:
                    self._makers[op.outputs[0]] = op
                    self._find_poles(op)
                    self._advance(op)
        mask = self._masks.of.get(node)
        return True if mask is None else settled(mask != 0)

    def of_input(self, op: ForwardOperation, position: int) -> Mask:
        """The moving entries of an operand."""
        if position in op.skip_input_indices:
            return not self.is_constant(op, position)
        return self.of(op.inputs[position])

    def is_constant(self, op: ForwardOperation, position: int) -> bool:
        """Whether neither this tape nor one around it watches the operand."""
        operand, own = op.inputs[position], self._recording
        if position not in op.skip_input_indices:
            return False
        if type(operand) is Node and operand.dtype.kind in "fc":
            if any(t is not own and t.differentiates and t.active for t in operand.recorders):
                return False
        if isinstance(own, LinearRecording):
            return op.op_name == "matmul" and not own.has_weak_factor
        return True

    def flat(self, rule: Rule, op: ForwardOperation, position: int, vanishes: Mask) -> Mask:
        """Of the entries where the slope by one input vanishes, those where it does nearby too."""
        name = op.op_name
        if vanishes is False or not rule.elementwise:
            return vanishes
        if name in _SATURATING or (name in _POWERS and position == 1):
            vanishes = both(vanishes, negated(self._poles_of(op.inputs[position])[1]))
            if name in _SATURATING:
                return vanishes
        elif _POLES.get(name) == position:
            if (pole := self._poles_of(op.inputs[position])[0]) is not False:
                (x,) = saved_values([op.inputs[position]])
                infinite = isinstance(x, ShapeDtype) or np.isinf(x)
                vanishes = both(vanishes, negated(both(pole, infinite)))
        if name in _POWERS and position == 0:
            base, exponent = saved_values(op.inputs)
            vanishes = both(vanishes, settled(either(base != 0, exponent == 0)))
        elif name not in _FACTORS and name not in _POWERS:
            return False
        return vanishes is not False and both(vanishes, negated(self.of_input(op, 1 - position)))

    def counts(self, op: ForwardOperation, position: int) -> Mask:
        """The entries of a factor that are not steady zeros."""
        (value,) = saved_values([op.inputs[position]])
        if isinstance(value, ShapeDtype):
            return True
        nonzero = settled(value != 0)
        return nonzero is True or either(nonzero, self.of_input(op, position))

    def _poles_of(self, node: Node) -> tuple[Mask, Mask]:
        if not self.has_run:
            self.of(node)
        return self._poles.get(node, (False, False))

    def _find_poles(self, op: ForwardOperation) -> None:
        name, position = op.op_name, _POLES.get(op.op_name)
        pole: Mask = False
        slow: Mask = False
        rounded = self._rounds(op)
        for operand in op.inputs if self._poles or self._rounded else ():
            if type(operand) is Node:
                pole, slow = map(either, (pole, slow), self._poles_of(operand))
                rounded = either(rounded, self._rounded.get(operand, False))
        if rounded is not False:
            self._rounded.update(dict.fromkeys(op.outputs, rounded))
        if position is not None and position not in op.skip_input_indices:
            exact = negated(self._rounded.get(op.inputs[position], False))
            pole = either(pole, both(exact, self._is_at_pole(op, position)))
        if name in _LOGARITHMIC:
            slow = pole
        elif name in _SATURATING:
            pole = slow
        if pole is not False:
            self._poles.update(dict.fromkeys(op.outputs, (pole, slow)))

    def _rounds(self, op: ForwardOperation) -> Mask:
        """Whether some entry of the result has saturated, or is a product that may underflow."""
        name, dtype = op.op_name, op.outputs[0].dtype
        if name in ("prod", "cumprod"):
            return True
        if name == "multiply" and not op.skip_input_indices:
            a, b = saved_values(op.inputs)
            return _anywhere((a * b == 0) & (a != 0) & (b != 0))
        if name not in _ROUNDING or len(op.inputs) - 1 in op.skip_input_indices:
            return False
        slope = run_rule(self._recording.rules[name], op, [dtype.type(1)])[-1]
        return _anywhere(np.abs(slope) < 100 * np.finfo(dtype).eps)

    def _is_at_pole(self, op: ForwardOperation, position: int) -> Mask:
        x, *rest = saved_values(op.inputs[position:])
        if op.op_name in _POWERS:
            if (steep := settled(np.real(rest[0]) < 0)) is False:
                return False
            steep = both(steep, x == 0)
        elif op.op_name in ("divide", "log", "xlogy"):
            steep = x == 0
        else:
            rule = self._recording.rules[op.op_name]
            steep = ~np.isfinite(run_rule(rule, op, [op.outputs[0].dtype.type(1)])[position])
        return _anywhere(both(settled(steep), self.of_input(op, position)))

    def _advance(self, op: ForwardOperation) -> None:
        name, output, masks = op.op_name, op.outputs[0], self._masks
        rule = self._recording.rules.get(name)
        if rule is None or len(op.outputs) > 1:
            return
        if is_elementwise(rule):
            self._keep(output, self._elementwise(rule, op))
        elif name == "copy":
            self._keep(output, self.of_input(op, 0))
        elif name == "squared_distances":
            self._keep(output, self._differ(op, lambda a, b: np.any(a[:, None] != b, axis=-1)))
        elif name == "matmul":
            self._keep(output, self._product(op))
        elif name in _WRITES and self._has_steady(op, range(2)):
            # In place, so that a write costs its own size. The old version then counts as moving.
            value, old = self._numbers(op, 1), op.inputs[0]
            if 0 in op.skip_input_indices or old not in masks.of:
                masks.add(output, self._numbers(op, 0))
            else:
                masks.of[output] = masks.of.pop(old)
            index, window = op.attrs["index"], op.attrs["window"]
            arrays = saved_values(op.inputs[2:])
            buffers.edit(masks, _WRITES[name], output, value, index, arrays, window)
        elif name == "as_strided" and self._has_steady(op, range(1)):
            window = op.attrs["window"]
            whole = shapes.copy(self._numbers(op, 0), order=window.order)
            self._keep(output, indexing.as_strided(whole, window=window) != 0)
        elif name in _GATHERS:
            count = 1 if name == "getitem" else len(op.inputs)
            if self._has_steady(op, range(count)):
                parts = [self._numbers(op, position) for position in range(count)]
                arrays = saved_values(op.inputs[count:])
                self._keep(output, _GATHERS[name](*parts, *arrays, **op.attrs) != 0)

    def _keep(self, node: Node, moves: Mask) -> None:
        if (moves := settled(moves)) is not True:
            self._masks.add(node, indicator(moves, node))

    def _has_steady(self, op: ForwardOperation, positions: range) -> bool:
        skipped, known = op.skip_input_indices, self._masks.of
        return any(i in skipped or op.inputs[i] in known for i in positions)

    def _numbers(self, op: ForwardOperation, position: int) -> Array:
        operand = op.inputs[position]
        if position not in op.skip_input_indices and operand in self._masks.of:
            return self._masks.of[operand]
        dtype = op.outputs[0].dtype if position in op.skip_input_indices else operand.dtype
        like = ShapeDtype(getattr(operand, "shape", ()), dtype)
        return indicator(self.of_input(op, position), like)

    def _elementwise(self, rule: Rule, op: ForwardOperation) -> Mask:
        name, count = op.op_name, len(op.inputs)
        moves = [self.of_input(op, position) for position in range(count)]
        if name == "subtract":
            return both(either(*moves), self._differ(op, np.not_equal))
        selects = rule.formulas is not None and not rule.elementwise and any(rule.reads or ())
        if name == "cone_root":
            return moves[0]  # its tip is no selection
        if selects or name in _SATURATING or name in _FACTORS:
            slopes = run_rule(rule, op, [op.outputs[0].dtype.type(1)])
            for position, slope in enumerate(slopes):
                if slope is not None:
                    flat = self.flat(rule, op, position, settled(slope == 0))
                    moves[position] = both(moves[position], negated(flat))
        return reduce(either, moves[1:] if name == "where" else moves)

    def _product(self, op: ForwardOperation) -> Mask:
        counts = [self.counts(op, 0), self.counts(op, 1)]
        if not self._has_steady(op, range(2)) or (counts[0] is True and counts[1] is True):
            return True
        likes = [ShapeDtype(x.shape, np.dtype(np.float32)) for x in op.inputs]
        moves: Mask = False
        for position in range(2):
            factors = counts.copy()
            factors[position] = self.of_input(op, position)
            if factors[position] is not False:
                moves = either(moves, np.matmul(*map(indicator, factors, likes)) != 0)
        return moves

    def _differ(self, op: ForwardOperation, compare: Any) -> Mask:
        """Where the two inputs are not the very same entry of one array."""
        if op.skip_input_indices:
            return True
        (first, left), (second, right) = map(self._views, op.inputs)
        if first is not second or (op.outputs[0].size == 1 and first.size > 1000):
            return True  # a loop over the entries must not cost a whole array each time
        places = np.arange(first.size, dtype=float).reshape(first.shape)
        return compare(reduce(_viewed, left, places), reduce(_viewed, right, places))

    def _views(self, node: Node) -> tuple[Node, list[ForwardOperation]]:
        """The array that `node` was gathered from, and the operations that did so."""
        steps = []
        while (op := self._makers.get(node)) and (op.op_name in _VIEWS or op.op_name == "copy"):
            steps.append(op)
            node = op.inputs[0]
        return node, steps[::-1]


def _viewed(array: Array, op: ForwardOperation) -> Array:
    if op.op_name == "copy":
        return array
    return _VIEWS[op.op_name](array, *saved_values(op.inputs[1:]), **op.attrs)


def indicator(mask: Mask, like: ShapeDtype) -> Array:
    """Ones where `mask` holds and zeros elsewhere, with that shape and dtype."""
    ones = like.dtype.type(mask) if type(mask) is bool else cast(mask, like.dtype)
    return ones if ones.shape == like.shape else shapes.broadcast_to(ones, shape=like.shape)
