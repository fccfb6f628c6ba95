"""Kinks that meet, and so may cancel into a smooth function whose slope the shares miss.

Sharing a tie gives the mean of both one-sided slopes, which is right wherever the whole is smooth.
That fails if a kink acts on another, as in `maximum(minimum(x, 0), 0)`, or if three values tie, as
in `median(x * [1, 2, 7])`. There a forward pass takes true one-sided derivatives. If those are
linear in the direction and differ from the tape's, that is a doubt. A true kink raises none.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.context import context, placing
from autodiff.tape.doubts import Doubt
from autodiff.tape.doubts.branches import Makers, is_tied, unused_results
from autodiff.tape.forward_mode.tangents import JOINS, VIEWS, Moving, Singular, TangentPass
from autodiff.tape.linearize import Linearization, Port
from autodiff.tape.node import Node
from autodiff.tape.pullback import fit, saved_values
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import generic
from autodiff.tape.singular.activity import is_elementwise
from autodiff.tape.slices import watched_inputs
from gradients.errors import AutodiffError
from gradients.operation import Array, ForwardOperation
from gradients.registry import Rule
from gradients.rules.reductions import with_reduced_axes

_CONES = frozenset({"absolute", "fabs", "hypot"})
_CHOICES = frozenset({"maximum", "minimum", "fmax", "fmin"})
_EXTREMES, _SORTS = frozenset({"max", "min"}), frozenset({"sort", "partition"})
MEETING = _CONES | _CHOICES | _EXTREMES | _SORTS

_DEPTH = 4  # operations between two kinks that are taken to meet
_FEW = 1000  # entries, up to which testing for a tie costs less than tracing it back
_MOST_GUARDS = 8  # more would cost the compiled code of a loop its shared body
_TRIALS = 8  # a median of three is additive in two directions only by chance
_REASON = "This kink meets another, and together they are smooth, so its share of the slope is off."
_WAY_OUT = "Write that part of the function without kinks."

Group = Sequence[ForwardOperation]


def meetings(tape: Recording) -> list[Group]:
    """Groups of kinks that are at their ties together. Under `jit` the answer is a guard."""
    kinks = [op for op in tape.operations if op.op_name in MEETING and op.site]
    if placing or (len(kinks) < 2 and _SORTS.isdisjoint(op.op_name for op in kinks)):
        return []
    groups = list(_groups(tape, [op for op in kinks if op.outputs[0].dtype.kind == "f"]))
    ties = _ties if len(groups) <= _MOST_GUARDS else partial(_ties, guarded=False)
    met = sum(prod(np.sum(ties(op)) for op in group) for group in groups)
    return groups if met > 0 else []


def _groups(tape: Recording, kinks: list[ForwardOperation]) -> Iterator[Group]:
    """The kinks that could meet, going by the graph."""
    extremes: dict[Node, ForwardOperation] = {}
    for op in kinks:
        if op.op_name in _SORTS:
            yield [op]
        elif op.op_name in _EXTREMES and extremes.setdefault(op.inputs[0], op) is not op:
            yield [extremes[op.inputs[0]], op]
    kinks = [op for op in kinks if op.op_name in _CONES or op.op_name in _CHOICES]
    if context.tracer is None:
        kinks = [op for op in kinks if _may_tie(op)]
    if len(kinks) > 1:
        makers, candidates = {op.outputs[0]: op for op in tape.operations}, set(kinks)
        for op in kinks:
            for inner in candidates.intersection(_before(tape, op, makers, _DEPTH)):
                if not _excludes(inner, op):
                    yield [inner, op]


def _may_tie(op: ForwardOperation) -> bool:
    if not op.outputs[0].shape:
        return is_tied(op)
    return op.outputs[0].size > _FEW or bool(np.count_nonzero(_ties(op)))


def _before(
    tape: Recording, op: ForwardOperation, makers: Makers, depth: int
) -> Iterator[ForwardOperation]:
    """The operations that lead to `op` entry by entry."""
    for maker in filter(None, map(makers.get, watched_inputs(op).values())):
        yield maker
        rule, name = tape.rules.get(maker.op_name), maker.op_name
        if depth and (name in VIEWS or name in JOINS or (rule and is_elementwise(rule))):
            yield from _before(tape, maker, makers, depth - 1)


def _excludes(inner: ForwardOperation, outer: ForwardOperation) -> bool:
    """Whether one bound is put on the result of another that differs, as `clip` does."""
    first, second = (0 if op.op_name in _CONES else _bound(op) for op in (inner, outer))
    is_direct = outer.op_name != "hypot" and any(x is inner.outputs[0] for x in outer.inputs)
    return is_direct and first is not None and second is not None and first != second


def _bound(op: ForwardOperation) -> float | None:
    return next((x for x in op.inputs if isinstance(x, float | int)), None)


def _ties(op: ForwardOperation, guarded: bool = True) -> Array:
    """Where `op` is at a tie. Of a sort or an extreme, only ties of three or more count."""
    read = saved_values if guarded else lambda xs: [getattr(x, "value", x) for x in xs]
    x, *rest = read(op.inputs)
    if op.op_name in _CHOICES:
        return x == rest[0]
    if op.op_name in _CONES:
        return (x == 0) & (rest[0] == 0) if rest else x == 0
    if op.op_name in _EXTREMES:
        tied = x == with_reduced_axes(read(op.outputs)[0], op)
        return tied & (np.sum(tied, op.attrs["axis"], keepdims=True) > 2)
    axis = op.attrs["axis"]
    ordered = read(op.outputs)[0] if op.op_name == "sort" else np.sort(x, axis)
    ordered = np.moveaxis(ordered, axis, 0)
    return ordered[2:] == ordered[:-2]


def meeting_doubts(tape: Recording, groups: list[Group], sources: Collection[Node]) -> list[Doubt]:
    """The doubt that those groups amount to, if any. Nothing else may be recording."""
    met = [group for group in groups if all(np.any(_ties(op)) for op in group)]
    try:
        if met and _are_crossed(tape, [group[0] for group in met], sources):
            if _is_smooth_but_off(tape, sources):
                return [Doubt([met[0][-1].site], _REASON, _WAY_OUT, isolated=True)]  # type: ignore[list-item]
    except (AutodiffError, Singular):
        pass  # the gradient is refused or not finite, or does not need that part
    return []


def _are_crossed(tape: Recording, kinks: Group, sources: Collection[Node]) -> bool:
    """Whether any of those ties moves. One backward pass tells, and most ties are steady zeros."""
    seeds = []
    for op in dict.fromkeys(kinks):
        ties = _ties(op)
        if op.op_name in _SORTS:
            x, axis = op.inputs[0].value, op.attrs["axis"]
            ties = np.isin(x, np.moveaxis(np.sort(x, axis), axis, 0)[2:][ties])
        seeds += [(node, ties) for node in watched_inputs(op).values()]
    noise = np.random.default_rng(0)
    seeds = [(x, fit(at * noise.uniform(1, 2, np.shape(at)), x)) for x, at in seeds]
    return any(map(np.any, backward(tape, seeds, list(sources), release=False).values()))


def _is_smooth_but_off(tape: Recording, sources: Collection[Node]) -> bool:
    """Whether some entry of a result has a derivative, which is not the tape's."""
    ends, starts = (
        [Port(x.shape, x.dtype, [x]) for x in nodes]
        for nodes in (unused_results(tape.operations), sources)
    )
    linearization, noise = Linearization(tape, ends, starts), np.random.default_rng(0)
    precision = max(np.finfo(port.dtype).eps for port in starts) ** 0.6

    def direction() -> list[Array]:
        return [x * noise.normal(size=x.shape) for x in generic(starts)]

    def slopes(kind: type[TangentPass], tangents: Sequence[Array]) -> Array:
        found = kind(linearization).run(tangents, checked=False)
        return np.concatenate([np.ravel(x) for x in (0.0, *found) if x is not None])

    first = direction()
    shared, true = slopes(TangentPass, first), slopes(_OneSidedPass, first)
    gap = np.abs(true - shared)
    is_off = gap > precision * (1 + np.abs(true))
    for trial in range(_TRIALS):
        if not is_off.any():
            break
        other = direction() if trial else [-x for x in first]
        joint = slopes(_OneSidedPass, [a + b for a, b in zip(first, other)])
        is_off &= np.abs(joint - true - slopes(_OneSidedPass, other)) < np.sqrt(precision) * gap
    return bool(is_off.any())


class _OneSidedPass(TangentPass):
    """Forward mode in which the tangents break each tie, as a tiny step along them would."""

    def _step(
        self, rule: Rule, op: ForwardOperation, moving: Moving, dying: list[Node]
    ) -> Sequence[Array]:
        name, tangents = op.op_name, [moving.get(i, 0.0) for i in range(len(op.inputs))]
        if name not in MEETING or op.outputs[0].dtype.kind != "f":
            return super()._step(rule, op, moving, dying)
        if name in _SORTS:
            return [_sorted(op, *tangents)]
        if name in _EXTREMES:
            (x,), (extreme,) = saved_values(op.inputs), saved_values(op.outputs)
            tied, choose = x == with_reduced_axes(extreme, op), getattr(np, name)
            worst = -np.inf if name == "max" else np.inf
            return [choose(tangents[0], **op.attrs, where=tied, initial=worst)]
        kink: Callable[..., Array] = getattr(np, name)
        return [np.where(_ties(op), kink(*tangents), *super()._step(rule, op, moving, dying))]


def _sorted(op: ForwardOperation, tangent: Array) -> Array:
    (x,), (result,), axis = saved_values(op.inputs), saved_values(op.outputs), op.attrs["axis"]
    ordered = np.take_along_axis(tangent, np.lexsort((tangent, x), axis), axis)
    ranks = np.argsort(np.argsort(result, axis, stable=True), axis)
    return np.take_along_axis(ordered, ranks, axis)
