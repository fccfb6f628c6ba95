"""Raising doubts, and finding which ties of a recording amount to one.

A tie (see `ties`) is a doubt if a tiny step of the sources would undo it. A cache's test is one,
and so is the last test of a bisection. The test of a converged iteration is not, since the slope
of its residual has vanished too. Other code raises doubts of its own with `raise_doubt`. The
transforms settle a doubt by calling the function again; a bare tape can only refuse.
"""

import copy
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.context import context, placing
from autodiff.tape.doubts import Doubt
from autodiff.tape.doubts.branches import branch_doubts
from autodiff.tape.doubts.meetings import MEETING, meeting_doubts, meetings
from autodiff.tape.doubts.signs import DIRECTIONS, sign_doubts
from autodiff.tape.doubts.ties import Comparisons, Kind, Tie
from autodiff.tape.forward import unpack
from autodiff.tape.node import Node
from autodiff.tape.pullback import fit
from autodiff.tape.recorder import Recorder
from autodiff.tape.recording import Recording
from autodiff.tape.singular.activity import Activity
from autodiff.tape.slices import watched_inputs
from autodiff.tape.tensor import Tensor, concretise, is_watched
from autodiff.tape.values.access import concretise_or_refuse, concretise_unguarded
from gradients.errors import AutodiffError, Site, calling_sites, refusal
from gradients.operation import Array, ForwardOperation
from gradients.origins import INSTALLED, USER, file_origin
from gradients.registry import Rule

THIN = 2e-3
"""A tie is a doubt if a step of this size, relative to the sources, would undo it."""

_TINY = 1e-7  # a source below this may stand for zero, and not for a small unit
_EVEN = """absolute fabs hypot reduce_hypot cone_root sqrt square power float_power
    multiply matmul""".split()  # noqa: SIM905
_BESIDE_ZERO = 1e-4
_COARSEST = 0.3  # the relative tolerance beyond which no probe would get past a cache
_name = attrgetter("op_name")

_REASONS = {
    Kind.POINT: (
        "This test holds only at the present arguments, or very near them, so the result depends "
        "on them in a way that the tape cannot see.",
        "If it guards a special case, give that case the right slope, as a Taylor series does. If "
        "it skips a computation, clear the cache, or take at least one step of the iteration.",
    ),
    Kind.SEARCH: (
        "This test narrows in on a value, as bisection does, so the result depends on the "
        "arguments in a way that the tape cannot see.",
        "Use a SciPy solver such as brentq, end with one step of Newton's method, or give the "
        "search a derivative with ad.custom_gradient.",
    ),
}


def raise_doubt(
    tapes: Sequence[Recorder],
    reason: str,
    way_out: str,
    width: float = 0.0,
    isolated: bool = False,
    entry: tuple[Any, Any] | None = None,
    of_value: bool = False,
) -> None:
    """Note that the present line may have lost a dependence on the sources of `tapes`."""
    for tape in _at_work(tapes) if context.leaked is None else ():
        alike = (doubt for doubt in tape.doubts if doubt.reason == reason and not doubt.entry)
        if entry or all(width > doubt.width for doubt in alike):
            tape.doubts.append(
                Doubt(calling_sites(), reason, way_out, width, isolated, None, entry, of_value)
            )


def fingerprinted(tensor: Tensor, how: str) -> Array:
    """The plain value, to make the key of a cache from. That is a doubt, if one can be settled."""
    if not is_watched(tensor) or context.leaked is not None:
        return concretise_or_refuse(tensor, how)
    tapes = tensor._read()._node.recorders  # type: ignore[union-attr]
    if context.follower is None or any(t.differentiates and not t.checks_ties for t in tapes):
        return concretise_or_refuse(tensor, how)
    reason = f"A watched value was {how}, which the tape cannot follow."
    way_out = "Pass on the numbers themselves, or give this step a derivative with "
    raise_doubt(tapes, reason, way_out + "ad.custom_gradient.", isolated=True)
    return concretise(tensor)


def doubt_special_case() -> None:
    """Raise a doubt: this line runs only at the present point, for a reason that no tie shows."""
    raise_doubt(context.recorders, *_REASONS[Kind.POINT], isolated=True)


def note_equality(a: Any, b: Any, rtol: Any = 0.0, atol: Any = 0.0) -> None:
    """Note that the calling overload has tested whether `a` is `b`, to within a tolerance."""
    nodes, values, tapes = unpack((a, b))
    for tape in _at_work(tapes):
        tape.comparisons.note(tape, "equal", nodes, values, (rtol, atol), sys._getframe(2))


def note_extreme(a: Any, sign: int) -> None:
    """Note that the calling overload has sought the place of the least entry of `sign * a`."""
    (node,), (value,), tapes = unpack((a,))
    for tape in _at_work(tapes) if node and node.dtype.kind == "f" else ():
        tape.comparisons.note_extreme(node, value, sign, sys._getframe(2))  # type: ignore[arg-type]


def note_rounding(name: str, value: Tensor) -> None:
    """Note that the calling overload has made an integer of `value`, as the ufunc `name` would."""
    nodes, values, tapes = unpack((value,))
    for tape in _at_work(tapes):
        tape.comparisons.note_step(tape, name, nodes, values)


def note_search(sequence: Any, value: Any) -> None:
    """Note that the calling overload has sought the place of `value` in a sorted `sequence`."""
    nodes, values, tapes = unpack((sequence, value))
    for tape in _at_work(tapes):
        tape.comparisons.note_place(tape, nodes, values, sys._getframe(2))


def _at_work(tapes: Sequence[Recorder]) -> list[Recording]:
    return [tape for tape in tapes if isinstance(tape, Recording) and tape.active]


def doubts_of(tape: Recording, sources: Callable[[], Mapping[Node, Array]]) -> list[Doubt]:
    """The doubts of a finished recording. `sources` gives the plain value of each root."""
    names, raised = set(map(_name, tape.operations)), tape.doubts.copy()
    groups: dict[tuple[Site, Kind, bool], list[Tie]] = defaultdict(list)
    if tape.comparisons or not names.isdisjoint(DIRECTIONS):
        for tie in tape.comparisons.found(tape.operations):
            groups[tie.site, tie.kind, tie.exact].append(tie)
        raised += [*sign_doubts(tape), *branch_doubts(tape)]
    if "representatives" in names:
        raised += _merge_doubts(tape)
    kinks = [] if names.isdisjoint(MEETING) else meetings(tape)
    if not groups and not kinks:
        return raised
    with unrecorded(), np.errstate(all="ignore"):
        values = sources()
        found = [_doubt(tape, values, ties) for ties in groups.values()]
        return [*raised, *filter(None, found), *meeting_doubts(tape, kinks, values)]


def _merge_doubts(tape: Recording) -> Iterator[Doubt]:
    """`np.unique` has found a watched value equal to a stored one, as a cache's test does."""
    for op in tape.operations:
        if op.op_name == "representatives" and op.site and not placing:
            group, counts = (x.value if type(x) is Node else x for x in op.inputs[2:])
            if len(counts) < len(group):
                with unrecorded():
                    moves = Activity(tape, tape.operations).of(op.inputs[0])
                moves = np.moveaxis(np.broadcast_to(moves, op.inputs[0].shape), op.attrs["axis"], 0)
                moving = np.bincount(group, moves.reshape(len(group), -1).any(1))
                if np.any((moving > 0) & (moving < counts)):
                    yield Doubt([op.site], *_REASONS[Kind.POINT], isolated=True)


class Section:
    """The part of a recording from now until `close`. Its doubts are kept apart."""

    def __init__(self, tape: Recording) -> None:
        self._tape, self._start = tape, len(tape.operations)
        self._outer = tape.comparisons, tape.doubts
        tape.comparisons, tape.doubts = self._notes = Comparisons(), list[Doubt]()

    def close(self) -> None:
        self._tape.comparisons, self._tape.doubts = self._outer

    def inputs(self) -> set[Node]:
        """The watched values from before the block that it used or compared."""
        operations = self._tape.operations[self._start :]
        used = {
            x
            for op in operations
            for i, x in enumerate(op.inputs)
            if i not in op.skip_input_indices
        }
        used |= self._notes[0].operands()
        return used.difference(*(op.outputs for op in operations))

    def doubts(self, known: Mapping[Node, Array]) -> list[Doubt]:
        """The doubts of the block as a function of its inputs, some of whose values are `known`."""
        part = copy.copy(self._tape)
        part.operations, (part.comparisons, part.doubts) = (
            part.operations[self._start :],
            self._notes,
        )

        def sources() -> dict[Node, Array]:
            values = {
                node: concretise_unguarded(known.get(node, node.value)) for node in self.inputs()
            }
            return {node: np.ones(node.shape) if x is None else x for node, x in values.items()}

        return [doubt._replace(scales=None) for doubt in doubts_of(part, sources)]


def refuse_doubts(tape: Recording, targets: Collection[Node | None]) -> None:
    """Refuse any doubt of a bare tape, which cannot run again. A test of a target is no doubt."""
    ties = tape.comparisons.ties
    results = set(targets) - tape.roots - {None}
    ties[:] = [tie for tie in ties if tie.left not in results]

    def sources() -> dict[Node, Array]:
        read = ((node, x) for x, nodes in tape.watched.values() for node in nodes)
        return {node: np.broadcast_to(concretise_unguarded(x), node.shape) for node, x in read}

    for doubt in doubts_of(tape, sources)[:1]:
        raise refusal_of(doubt, "A tape cannot check that, but ad.differentiable and ad.grad can.")


def refusal_of(doubt: Doubt, finding: str = "") -> AutodiffError:
    sites = doubt.sites
    if len(sites) == 1 and file_origin[sites[0][0].co_filename] <= INSTALLED:
        callers = calling_sites()
        sites = [callers[0], *sites] if file_origin[callers[0][0].co_filename] == USER else sites
    return refusal(f"{doubt.reason} {finding}".strip(), doubt.way_out, sites=sites)


def scale_of(value: Array) -> Array:
    """The size by which a step of each entry is measured: its own, or 1 for zero."""
    size = np.abs(value, dtype=np.result_type(np.real(value), float))
    return np.where((size > 0) & np.isfinite(size), size, 1.0)


def doubt_eraser() -> Callable[[], None]:
    """A function that drops what the open tapes doubt from now on: for calls that are discarded."""
    lists = [
        (notes, len(notes))
        for tape in context.recorders
        if isinstance(tape, Recording)
        for notes in (tape.doubts, tape.comparisons.ties)
    ]

    def forget() -> None:
        for notes, length in lists:
            del notes[length:]

    return forget


@contextmanager
def unrecorded() -> Iterator[None]:
    """A block in which no tape, tracer or monitor of this thread sees anything."""
    paused = [r for r in context.recorders if r.active and r.device is None]
    tracer, monitors = context.tracer, context.monitors
    try:
        context.tracer, context.monitors = None, []
        for recorder in paused:
            recorder.active = False
        yield
    finally:
        context.tracer, context.monitors = tracer, monitors
        for recorder in paused:
            recorder.active = True


def _doubt(tape: Recording, sources: Mapping[Node, Array], ties: list[Tie]) -> Doubt | None:
    """The doubt that the ties of one line amount to, if they move with the sources."""
    site, kind = ties[0][:2]
    doubt = Doubt([site], *_REASONS.get(kind, _REASONS[Kind.POINT]), isolated=kind != Kind.SEARCH)
    scales = {node: scale_of(value) for node, value in sources.items()}
    try:
        slopes = _slopes(_beside_kinks(tape), sources, ties)
        rate = _rate(slopes, scales)
        if rate * THIN <= 1 and any(tie.central for tie in ties):
            scales = {node: np.where(scale < _TINY, 1, scale) for node, scale in scales.items()}
            rate = _rate(_slopes(_beside_kinks(tape), sources, _central(ties)), scales)
        if rate * THIN <= 1:
            is_cache = rate * _COARSEST > 1 and ties[0].exact and _is_hit(tape, ties)
            return doubt._replace(reach=1 / rate) if is_cache else None
        if kind is Kind.EDGE and _rate(_slopes(tape, sources, ties), scales) * THIN > 1:
            return None  # the value can pass through zero, so this is a kink
    except AutodiffError:
        return doubt  # the compared value has no derivative
    if not np.isfinite(rate):
        return doubt
    moving = {node: scales[node] * (slope != 0) for node, slope in slopes.items()}
    return doubt._replace(width=1 / rate, scales=moving)


def _is_hit(tape: Recording, ties: list[Tie]) -> bool:
    """Whether these exact ties, whose test allows far more, found one value to be another.

    A magnitude counts only if it is that of a difference which serves nothing but the test. The
    residual of Huber's loss, say, is no such difference.
    """
    if not all(tie.bounds_size for tie in ties):
        return True
    makers = {op.outputs[0]: op for op in tape.operations}
    uses = Counter(x for op in tape.operations for x in {*watched_inputs(op).values()})
    for tie in ties:
        node: Any = tie.left
        names: list[str] = []
        while node in makers and uses[node] == bool(names) and "subtract" not in names:
            names.append(makers[node].op_name)
            node = next(iter(watched_inputs(makers[node]).values()))
        if "subtract" in names and not set(names).isdisjoint(_EVEN):
            return True
    return False


def _central(ties: list[Tie]) -> list[Tie]:
    return [tie for tie in ties if tie.central]


def _slopes(tape: Recording, sources: Mapping[Node, Array], ties: list[Tie]) -> dict[Node, Array]:
    """The typical gradient of a tied entry, in units of its margin. One backward pass."""
    noise = np.random.default_rng(0)  # unrelated weights, so that entries cannot cancel
    count = sum(np.count_nonzero(tie.where) for tie in ties)
    least = min(map(_least_margin, ties))
    seeds = []
    for tie in ties:
        shape = np.shape(tie.where)
        weights = noise.uniform(0.5, 1.5, shape) * noise.choice([-1, 1], shape)
        weights = np.where(tie.where, weights * (least / tie.margin), 0)
        for node, sign in ((tie.left, 1), (tie.right, -1)):
            if node is not None:
                turn = 1 + 0.7j if node.dtype.kind == "c" else 1
                seeds.append((node, fit(sign * turn * weights + np.zeros(node.shape), node)))
    found = backward(tape, seeds, list(sources), release=False)
    unit = np.float64(least) * np.sqrt(count)
    return {node: concretise_unguarded(slope) / unit for node, slope in found.items()}


def _least_margin(tie: Tie) -> float:
    if not np.ndim(tie.margin):
        return tie.margin
    margins = np.broadcast_to(tie.margin, np.shape(tie.where))
    return np.min(margins, where=tie.where, initial=np.inf)


def _rate(slopes: Mapping[Node, Array], scales: Mapping[Node, Array]) -> float:
    """How many margins a relative step of 1 crosses. NaN counts as infinitely many."""
    rate = np.sqrt(sum(np.sum(np.abs(slope * scales[node]) ** 2) for node, slope in slopes.items()))
    return np.inf if np.isnan(rate) else float(rate)


def _beside_kinks(tape: Recording) -> Recording:
    """`tape`, with rules that take a magnitude's slope just beside zero, where it does not vanish.

    A zero that stays zero nearby still has no slope, since the slope of its operand is zero.
    """
    shifted = copy.copy(tape)
    shifted.rules = dict(tape.rules)
    for name in set(map(_name, tape.operations)).intersection(_EVEN):
        rule = tape.rules[name]
        if rule.function is not None:
            shifted.rules[name] = replace(rule, function=partial(_beside_zero, rule), formulas=None)
    return shifted


def _beside_zero(rule: Rule, op: ForwardOperation, grad: Array) -> Any:
    assert rule.function is not None
    if op.op_name in ("multiply", "matmul"):
        a, b = op.inputs
        if op.skip_input_indices or a is None or not np.array_equal(np.ravel(a), np.ravel(b)):
            return rule.function(op, grad)  # not a square
    inputs = [x if i in op.skip_input_indices else _off_zero(x) for i, x in enumerate(op.inputs)]
    return rule.function(replace(op, inputs=inputs, outputs=list(map(_off_zero, op.outputs))), grad)


def _off_zero(value: Array) -> Array:
    return value if type(value) is Node else np.where(value == 0, _BESIDE_ZERO, value)[()]
