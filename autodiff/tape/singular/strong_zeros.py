"""The careful backward step, which tells the kinds of 0 * inf apart.

A pass takes it only after the ordinary pass has met an inf or a NaN. Beside each cotangent it
carries a shadow of the same shape and dtype, whose entries say what the cotangent's entries are:

    0         a strong zero: it stays zero nearby, so it gives zero against any slope
    positive  a finite number, perhaps a zero that does not stay zero
    inf       an unknown number, made by any other 0 * inf; the cotangent is NaN
    NaN       a true inf or NaN

Adding two shadows gives the shadow of the sum. So a rule that only moves and adds entries serves
for shadows as it is.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from autodiff.tape import refusals
from autodiff.tape.context import context
from autodiff.tape.node import Node
from autodiff.tape.pullback import (
    Cotangents,
    fit,
    hand_out,
    is_finite,
    results_of,
    run_rule,
    saved_values,
)
from autodiff.tape.recording import Recording
from autodiff.tape.singular.activity import (
    Activity,
    LinearRecording,
    Mask,
    both,
    either,
    indicator,
    is_elementwise,
    negated,
    settled,
)
from autodiff.tape.slices import watched_inputs
from autodiff.tape.tensor import Tensor, is_watched
from autodiff.tape.values.linking import detached
from gradients.operation import Array, ForwardOperation, ShapeDtype
from gradients.regions import Cleared, Scattered
from gradients.registry import Rule
from gradients.rules.arithmetic import cast, make_complex
from gradients.rules.special.tools import revalue

MOVES_ENTRIES = frozenset(
    "getitem as_strided setitem add_at reshape transpose broadcast_to copy concatenate stack sum "  # noqa: SIM905
    "fsum cumsum max min nanmax nanmin sort partition match_entries representatives".split()
)
"""Operations whose rules only move, share and add cotangents."""

PRODUCTS = frozenset({"matmul", "convolve"})

_ROOTS = {"sqrt": 1 / 2, "cbrt": 1 / 3}

PASS_NAN_ON = MOVES_ENTRIES | PRODUCTS | {"solve", "solve_triangular", "inv", "slogdet"}
"""Rules that surely hand a NaN on. Others without formulas, as a solver's, are never given one."""


class Shadows:
    """The shadows of one pass's cotangents. They know only the zeros that selections make.

    That is cheap, and enough for most programs. The pass still has to check for inf and NaN.
    """

    def __init__(self, recording: Recording, activity: Activity, through_views: bool) -> None:
        self._recording, self._activity = recording, activity
        self._store = Cotangents(through_views)

    def seed(self, seeds: Sequence[tuple[Node, Array]], live: Sequence[Mask] | None) -> None:
        for i, (node, seed) in enumerate(seeds):
            # A seed that another tape watches may move.
            self.add(node, seed, live[i] if live else is_watched(seed) or np.not_equal(seed, 0))

    def add(self, node: Node, grad: Array, live: Mask) -> None:
        """Add the shadow of `grad`, whose zeros are strong outside the `live` entries."""
        ones = indicator(settled(live), ShapeDtype(grad.shape, np.finfo(grad.dtype).dtype))
        self._store.add(node, fit(_spread(ones, grad), node))

    def pull_back(self, op: ForwardOperation, grads: list[Array], cotangents: Cotangents) -> None:
        """The backward step of `op`, for both the cotangents and their shadows."""
        recording, store = self._recording, self._store
        shadows = [store.of.pop(node, None) for node in op.outputs]
        if op.op_name == "recompute_grad":  # it has a pass of its own
            live = [shadow is not None and shadow != 0 for shadow in shadows]
            op = replace(op, attrs={"pullback": partial(op.attrs["pullback"], live=live)})
        results = results_of(recording, op, grads)
        if not isinstance(results, tuple | list) or len(results) != len(op.inputs):
            raise refusals.wrong_count(recording, op)
        rule = recording.rules[op.op_name]
        if op.op_name in MOVES_ENTRIES and rule.function is not None:
            passed = run_rule(rule, op, shadows)
        elif op.op_name == "loop":
            passed = _reached(rule, op, results, shadows)
        else:
            results, passed = list(results), [None] * len(results)
            for i, result in enumerate(results):
                if result is None or i in op.skip_input_indices:
                    continue
                if type(result) is Cleared:
                    passed[i] = result
                elif type(result) is Scattered:
                    values = self._guess(op, _inexact(result.values), grads, shadows)
                    passed[i] = result._replace(values=values)
                elif is_elementwise(rule) and len(grads) == 1:
                    result = _inexact(result)
                    results[i], passed[i] = self._scale(rule, op, i, result, *grads, *shadows)
                elif op.op_name in PRODUCTS:
                    results[i], passed[i] = self._contract(rule, op, i, result, *grads, *shadows)
                else:
                    passed[i] = self._guess(op, _inexact(result), grads, shadows)
        hand_out(recording, op, results, grads[0], cotangents)
        hand_out(recording, op, passed, shadows[0], store)
        store.exclusive.difference_update(op.outputs)

    def _scale(
        self, rule: Rule, op: ForwardOperation, i: int, result: Array, grad: Array, shadow: Array
    ) -> tuple[Array, Array]:
        """Mend `result`, which is `grad` times the slope by input `i`, and find its shadow."""
        if not rule.elementwise:
            selects = result.dtype.kind == "f" and any(rule.reads or ())
            passed = _slope(rule, op, i, shadow) if selects else _spread(_codes(shadow), result)
            return result, passed
        if op.op_name == "multiply" and self._activity.is_constant(op, 1 - i):
            (factor,) = saved_values([op.inputs[1 - i]])
            if (counts := settled(factor != 0)) is not True:
                shadow = np.where(counts, shadow, 0)[()]
        if not (type(result) is np.ndarray and is_finite(result)):
            if (live := settled(shadow != 0)) is not True:
                result = np.where(live, result, 0)[()]
        return result, _spread(_codes(shadow), result)

    def _contract(
        self, rule: Rule, op: ForwardOperation, i: int, result: Array, grad: Array, shadow: Array
    ) -> tuple[Array, Array]:
        """The same for a product, each of whose entries is a sum of terms `grad * other`."""
        return result, _shadow_of_numbers(result)

    def _guess(
        self, op: ForwardOperation, result: Array, grads: Sequence[Array], shadows: Sequence[Array]
    ) -> Array:
        """The shadow of any other rule's result."""
        return _shadow_of_numbers(result)


class ExactShadows(Shadows):
    """Shadows that know every kind of strong zero, and unknown numbers.

    An unknown number has passed one zero of order 2 at least. A later zero removes it only if the
    two outweigh the roots that it has passed, as they do not in `((x**3) ** 3) ** (1 / 9)`.
    """

    def __init__(self, recording: Recording, activity: Activity, through_views: bool) -> None:
        super().__init__(recording, activity, through_views)
        # The product of the exponents of the roots that made a node's cotangent infinite.
        self._roots: dict[Node, Array] = {}
        self._root: Array = None  # that of the present operation, if it is behind a root

    def pull_back(self, op: ForwardOperation, grads: list[Array], cotangents: Cotangents) -> None:
        self._root = reduce(_least, [self._roots.pop(node, None) for node in op.outputs])
        super().pull_back(op, grads, cotangents)
        for node in watched_inputs(op).values() if self._root is not None else ():
            self._roots[node] = _least(self._roots.get(node), self._root)

    def _outweighs_roots(self, order: Array) -> Mask:
        """Whether a zero of a power of that `order` does, or with None of any other operation."""
        if self._root is None:
            return True
        order = 2 if order is None else np.where(order > 1, order, 2)
        return settled(np.greater(2 * self._root * order, 1 + 1e-6))

    def _pass_root(self, exponent: Array, steep: Mask, grad: Array) -> None:
        """Take in the `exponent` of the present operation, whose slope is `steep` in places."""
        if (steep := settled(both(steep, np.greater(exponent, 0)))) is not False:
            before = 1.0 if self._root is None else self._root
            now = exponent * np.where(np.isfinite(grad), 1.0, before)
            now = np.min(np.where(steep, now, np.inf))
            self._root = np.where(np.isinf(now), before, now)[()]

    def add(self, node: Node, grad: Array, live: Mask) -> None:
        self._store.add(node, fit(_shadow(grad, live, False), node))

    def _scale(
        self, rule: Rule, op: ForwardOperation, i: int, result: Array, grad: Array, shadow: Array
    ) -> tuple[Array, Array]:
        shadow = _codes(shadow)
        live = settled(shadow != 0)
        if op.op_name == "subtract" and not op.skip_input_indices:
            live = both(live, self._activity.of(op.outputs[0]))
        elif not rule.elementwise and not any(rule.reads or ()):
            return result, _spread(shadow, result)
        if live is not True:
            result = np.where(live, result, 0)[()]
        if type(result) is not Tensor or context.tracer is None:
            if settled(both(live, ~np.isfinite(result) | (result == 0))) is False:
                return result, _shadow(result, live, False)

        slope = _slope(rule, op, i, cast(shadow != 0, op.outputs[0].dtype))
        vanishes = settled(both(live, slope == 0))
        strong = self._activity.flat(rule, op, i, vanishes)
        unknown = was_unknown = settled(np.isinf(shadow))
        if rule.elementwise:
            underflow = both(result == 0, both(grad != 0, negated(vanishes)))
            strong = either(strong, settled(underflow))
            if settled(both(negated(strong), ~np.isfinite(result))) is not False:
                strong = either(strong, negated(self._activity.of(op.outputs[0])))
            fresh = either(both(grad == 0, np.isinf(slope)), both(np.isinf(grad), vanishes))
            unknown = either(fresh, both(was_unknown, np.isfinite(slope)))
            if strong is not False:
                result = np.where(strong, 0, result)[()]
            order = _exponent(op, i)
            if op.op_name != "divide" or i:  # dividing by inf is only half of a slope
                if (removable := both(was_unknown, vanishes)) is not False:
                    outweighs = self._outweighs_roots(order)
                    result = _removed(result, both(removable, outweighs))
            if order is not None and (type(order) not in (int, float) or 0 < order < 1):
                self._pass_root(order, both(both(live, negated(strong)), np.isinf(slope)), grad)
        return result, _shadow(result, both(live, negated(strong)), unknown)

    def _contract(
        self, rule: Rule, op: ForwardOperation, i: int, result: Array, grad: Array, shadow: Array
    ) -> tuple[Array, Array]:
        (other,), shadow = saved_values([op.inputs[1 - i]]), _codes(shadow)
        real = np.finfo(result.dtype).dtype

        def product(left: Array, right: Array) -> Array:
            inputs = [ShapeDtype(op.inputs[i].shape, real)] * 2
            inputs[1 - i] = right
            only = replace(op, inputs=inputs, skip_input_indices={1 - i})
            return run_rule(rule, only, [left])[i]

        def count(left: Mask, right: Mask) -> Array:
            left = indicator(left, ShapeDtype(grad.shape, real))
            return np.real(product(left, indicator(right, ShapeDtype(other.shape, real))))

        live, counts = settled(shadow != 0), self._activity.counts(op, 1 - i)
        for tape in context.recorders:
            if isinstance(tape, LinearRecording) and np.sum(both(counts, other == 0)):
                tape.has_weak_factor = True
        reached = (live is True and counts is True) or count(live, counts) != 0
        if is_finite(result):
            return result, _shadow(result, reached, False)

        wild, other_wild, unknown = ~np.isfinite(grad), ~np.isfinite(other), np.isinf(shadow)
        tame, other_tame = np.where(wild, 0, grad), np.where(other_wild, 0, other)
        from_other, certain = count(live, other_wild), wild & ~unknown
        true = count(certain, other != 0) + from_other
        left = count(certain, counts) + count(unknown, other != 0) + from_other
        value = finite = product(tame, other_tame)
        infinite = np.nan
        if result.dtype.kind == "f":  # infinite terms of one sign add up to inf
            signs = product(_signs(grad), np.sign(detached(other_tame)))
            signs = signs + product(np.sign(detached(tame)), _signs(other))
            infinite = np.where(np.abs(signs) == left, signs * np.inf, np.nan)
        value = cast(np.where(left != 0, infinite, finite), result.dtype)[()]
        if is_watched(result):  # what was removed here still has a slope
            touched = count(wild, counts) + from_other != 0
            value = np.where(touched, revalue(result, detached(value)), finite)[()]
        return value, _shadow(value, reached, true == 0)

    def _guess(
        self, op: ForwardOperation, result: Array, grads: Sequence[Array], shadows: Sequence[Array]
    ) -> Array:
        """The shadow of any other result, whose zeros are strong unless a weak one went in."""
        live = settled(result != 0)
        if live is not True:
            weak = [(g == 0) & (s != 0) for g, s in zip(grads, shadows) if g is not None]
            for position, value in enumerate(saved_values(op.inputs)):
                if position not in op.skip_input_indices and not isinstance(value, ShapeDtype):
                    if (zeros := settled(value == 0)) is not False:
                        weak.append(both(zeros, self._activity.of_input(op, position)))
            for mask in weak:
                live = either(live, settled(np.sum(mask) != 0))
        return _shadow(result, live, False)


def _exponent(op: ForwardOperation, i: int) -> Array:
    """The power to which `op` raises input `i`, or None."""
    if op.op_name in ("power", "float_power") and i == 0:
        (exponent,) = saved_values(op.inputs[1:])
        return np.real(detached(exponent) if type(exponent) is Tensor else exponent)
    return _ROOTS.get(op.op_name)


def _least(a: Array, b: Array) -> Array:
    return b if a is None or a is b else a if b is None else np.minimum(a, b)


def _reached(rule: Rule, op: ForwardOperation, results: Any, shadows: Sequence[Array]) -> list[Any]:
    """The shadows of a rule that hands a NaN on to just the entries which its cotangent reaches."""
    marks = [x if x is None else cast(np.where(x != 0, np.nan, 0), x.dtype)[()] for x in shadows]
    return [
        result if result is None else _shadow(result, np.isnan(detached(found)), False)
        for result, found in zip(results, run_rule(rule, op, marks))
    ]


def _inexact(result: Any) -> Array:
    """A user's rule may return integers, Python numbers or a list."""
    result = result if type(result) is Tensor else np.asarray(result)[()]
    return result if result.dtype.kind in "fc" else result * 1.0


def _slope(rule: Rule, op: ForwardOperation, i: int, weights: Array) -> Array:
    """`weights` times the slope by input `i` alone."""
    others = frozenset(range(len(op.inputs))) - {i}
    return run_rule(rule, replace(op, skip_input_indices=others), [weights])[i]


def _shadow_of_numbers(like: Array) -> Array:
    return _spread(np.finfo(like.dtype).dtype.type(1), like)


def _shadow(grad: Array, live: Mask, unknown: Mask) -> Array:
    number = np.finfo(grad.dtype).dtype.type
    codes: Array = number(np.nan)
    if (finite := settled(np.isfinite(grad))) is not True and unknown is not False:
        codes = np.where(unknown, number(np.inf), codes)
    codes = number(1) if finite is True else np.where(finite, number(1), codes)
    return _spread(codes if live is True else np.where(live, codes, number(0)), grad)


def _spread(codes: Array, like: Array) -> Array:
    """Real codes as the shadow of `like`. Both parts of a complex entry get the code."""
    if codes.shape != like.shape:
        codes = np.broadcast_to(codes, like.shape)
    return make_complex(codes, codes) if like.dtype.kind == "c" else codes


def _codes(shadow: Array) -> Array:
    return np.real(shadow) + np.imag(shadow) if shadow.dtype.kind == "c" else shadow


def _signs(x: Array) -> Array:
    """The signs of the infinite entries."""
    return np.where(np.isinf(x), np.sign(detached(x)), 0)


def _removed(result: Array, where: Mask) -> Array:
    """Zeros for unknown numbers times zero slopes. Their own slopes remain unknown."""
    if where is False:
        return result
    if is_watched(result):
        return revalue(result, np.where(where, 0, detached(result))[()])
    return np.where(where, 0, result)[()]
