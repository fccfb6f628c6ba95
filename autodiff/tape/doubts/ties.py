"""The comparisons of watched values that a tape has seen, and the ties among them.

A comparison has no slope, so the tape cannot see what depends on a value through one. That is
harmless unless the outcome holds only in a thin region around the sources. This module picks such
comparisons by their numbers alone, which is cheap. `doubts` then asks whether they move.
"""

import ast
import dis
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import chain
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape.context import context, placing
from autodiff.tape.doubts.searches import ROUNDING, Ordering, is_array, sample, searches
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.recorder import Recorder
from autodiff.tape.tensor import concretise, wrap
from autodiff.tape.values.linking import detached
from gradients.errors import Line, Site
from gradients.operation import Array, ForwardOperation
from gradients.origins import ENGINE, file_origin

# On which side of a tie the outcome of `left ? right` is the one that it has at the tie.
_SIDES = {"less": 1, "greater_equal": 1, "greater": -1, "less_equal": -1, "signbit": 1}
_TESTS_FOR_NAN = ("isnan", "isfinite")
COMPARISONS = frozenset({*_SIDES, *_TESTS_FOR_NAN, "equal", "not_equal", "logical_not"})
STEPS = frozenset({"floor", "ceil", "trunc", "rint", "floor_divide"})

_REALS = (float, int)
_LOOSEST = 1e-2  # a larger bound is a tolerance only for a value far within it
_TIGHT = 1e-7  # no entry of an array falls within this by chance
_FAR_WITHIN = 1e-3
_PINCH = 1e-4  # two bounds this close, relative to their size, enclose a point
_ON_GRID = 1e-9  # in cells

_HOME = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_DISPATCH = tuple(
    os.path.join(_HOME, *name.split("/"))
    for name in """follow/ tape/doubts/ tape/recording tape/forward tape/fast_paths
    tape/values/methods overloads/operators overloads/ufuncs overloads/methods overloads/table
    overloads/standins/ overloads/numpy/inspection overloads/python/
    compiler/effects/journal tape/protocols""".split()  # noqa: SIM905
)
"""The parts of the engine that only pass on a comparison that their caller asked for."""


class Kind(Enum):
    """The kinds of tie."""

    POINT = auto()  # equal, or within a tolerance
    EDGE = auto()  # `x > 0` at zero: a kink, unless x is a magnitude such as a norm
    SEARCH = auto()  # the end of a run of ever closer comparisons, as in bisection


class Tie(NamedTuple):
    """A comparison whose entries `where` keep their outcome only within `margin`."""

    site: Site
    kind: Kind
    left: Node | None
    right: Node | None
    where: Any
    margin: Any
    central: bool = False  # a single number, well inside its tolerance
    exact: bool = False  # every entry is at the very middle of its tolerance
    bounds_size: bool = False  # the test was `left < margin`, not one of closeness


class Comparisons:
    """The comparisons of watched values that one tape has noted."""

    def __init__(self) -> None:
        self.ties: list[Tie] = []
        self.orderings: dict[Site, list[Ordering]] = defaultdict(list)
        self._last: tuple[Any, ...] | None = None  # the last bound that was nearly met
        self._saw_nan = False

    def __bool__(self) -> bool:
        return bool(self.ties or self.orderings or self._saw_nan)

    def clear(self) -> None:
        self.ties.clear()
        self.orderings.clear()
        self._last = None

    def note(
        self,
        tape: Recorder,
        name: str,
        nodes: Sequence[Node | None],
        values: Sequence[Array],
        tolerances: tuple[Any, Any] = (0.0, 0.0),
        caller: FrameType | None = None,
    ) -> None:
        """`values` are being compared. Equality may have a relative and an absolute tolerance."""
        if name in _TESTS_FOR_NAN:
            self._saw_nan = self._saw_nan or (not placing and bool(np.isnan(values[0]).any()))
            return
        site = _asking_site(caller or sys._getframe(1))
        if site is None or context.leaked is not None:
            return  # an overload's own decision, or one under a custom gradient
        if len(nodes) == 1:
            nodes, values = [*nodes, None], [*values, 0.0]
        (left, right), (a, b) = nodes, values
        if left is right:
            return
        left = left if left is not None and tape in left.recorders else None
        right = right if right is not None and tape in right.recorders else None
        if placing:
            for value in values:
                context.devices.fetch(value)
        if isinstance(a, float) and isinstance(b, _REALS) and name in _SIDES:
            self._order_numbers(site, left, right, float(a), float(b), _SIDES[name])
        elif name in _SIDES and _cannot_overflow(a, b):
            self._order_arrays(site, left, right, a, b, _SIDES[name])
        elif (kind := np.result_type(a, b).kind) in "fc":
            with np.errstate(all="ignore"):
                if name not in _SIDES:
                    self._equate(site, left, right, a, b, *tolerances)
                elif kind == "f" and (is_array(a) or is_array(b)):
                    self._order_arrays(site, left, right, a, b, _SIDES[name])
                elif kind == "f":
                    self._order_numbers(site, left, right, float(a), float(b), _SIDES[name])
        if context.tracer is not None and not _is_branched_on(*site):
            _guard_ties(name, nodes, values, *tolerances)

    def note_extreme(self, node: Node, value: Array, sign: int, caller: FrameType) -> None:
        """The place of the least entry of `sign * value` is being looked for."""
        site = _asking_site(caller)
        if site is not None and context.leaked is None and node.size > 1 and not placing:
            least, second = np.partition(sign * np.ravel(value), 1)[:2]
            self.orderings[site].append((node, None, (), second - least))

    def note_step(
        self, tape: Recorder, name: str, nodes: Sequence[Node | None], values: Sequence[Array]
    ) -> None:
        """A value is being rounded, which compares it with the nearest place where that jumps."""
        site, node, (value, *divisor) = _asking_site(sys._getframe(1)), nodes[0], values
        if site is None or context.leaked is not None or placing or node is None:
            return
        if tape in node.recorders and node.dtype.kind == "f" and node.size:
            if not any(map(np.ndim, divisor)):
                with np.errstate(all="ignore"):
                    cell = np.abs(divisor[0]) if divisor else 1.0
                    place = sample(value, node.shape) / cell + 0.5 * (name == "rint")
                    gap = np.abs(place - np.rint(place))
                    # Places on a grid are whole numbers but for rounding, and that is no search.
                    gap = gap * (gap > _ON_GRID) * cell
                self.orderings[site].append((node, None, node.shape, gap))

    def note_place(
        self, tape: Recorder, nodes: Sequence[Node | None], values: Sequence[Array], by: FrameType
    ) -> None:
        """The place of a value in a sequence is being looked for."""
        site, (sequence, value) = _asking_site(by), values
        left, right = (x if x is not None and tape in x.recorders else None for x in nodes)
        if site is None or context.leaked is not None or placing or np.size(value) != 1:
            return
        if np.result_type(sequence, value).kind == "f" and np.size(sequence):
            place = min(np.searchsorted(sequence, np.ravel(value)[0]), len(sequence) - 1)
            with np.errstate(all="ignore"):
                gap = np.min(np.abs(sequence[max(place - 1, 0) : place + 1] - value))
                on_grid = gap <= _ON_GRID * abs(sequence[-1] - sequence[0]) / len(sequence)
            self.orderings[site].append((left, right, (), 0.0 if on_grid else gap))

    def _equate(
        self, site: Site, left: Any, right: Any, a: Array, b: Array, rtol: Any, atol: Any
    ) -> None:
        where, allowed = _within(a, b, rtol, atol)
        if where.any() and (where := where & np.isfinite(a)).any():
            margin = np.maximum(allowed, _exact_margin(a, b))
            exact = bool(np.any(allowed) and np.all(a == b))
            self.ties.append(Tie(site, Kind.POINT, left, right, where, margin, exact=exact))

    def _order_numbers(
        self, site: Site, left: Any, right: Any, a: float, b: float, side: int
    ) -> None:
        gap = a - b
        self.orderings[site].append((left, right, (), gap))
        if gap:
            side = 1 if gap > 0 else -1
        if abs(gap) <= _PINCH * abs(a) < np.inf:
            self._pinch(Tie(site, Kind.EDGE, left, right, np.True_, abs(gap)), side, a, b)
        size, bound, node = (abs(a), b, left) if gap < 0 else (abs(b), a, right)
        if node and size < bound < np.inf and (bound <= _LOOSEST or size <= _FAR_WITHIN * bound):
            tie = Tie(site, Kind.POINT, node, None, np.True_, bound, size <= bound / 10)
            self.ties.append(tie._replace(exact=True, bounds_size=True) if size == 0 else tie)

    def _order_arrays(
        self, site: Site, left: Any, right: Any, a: Array, b: Array, side: int
    ) -> None:
        shape = a.shape if type(b) in _REALS else np.broadcast(a, b).shape
        if 0 in shape:
            return
        some_a, some_b = sample(a, shape), b if type(b) in _REALS else sample(b, shape)
        self.orderings[site].append((left, right, shape, some_a - some_b))
        if left is not None:
            self._bound(site, left, a, b, some_b, side)
        if right is not None:
            self._bound(site, right, b, a, some_a, -side)

    def _bound(
        self, site: Site, node: Node, value: Array, bound: Array, some: Array, side: int
    ) -> None:
        """Note the ties of `value` with `bound` as a tolerance. `some` is a sample of the bound."""
        varies = type(some) is np.ndarray and some.ndim > 0
        most = some.max() if varies else some
        if most > _LOOSEST:
            if is_array(value) and not value.item(0) and not value.any():
                tie = Tie(site, Kind.POINT, node, None, np.ones(value.shape, bool), most)
                self.ties.append(tie._replace(exact=True, bounds_size=True))
        elif most > 0 and not (varies and some.min() < 0):
            where = np.abs(value) < bound
            if not where.all() and most > _TIGHT:
                where = np.abs(value) <= _FAR_WITHIN * bound
            if where.any():
                self.ties.append(Tie(site, Kind.POINT, node, None, where, np.copy(bound)))
        elif most == 0 and not varies and np.count_nonzero(where := value == 0):
            self._pinch(Tie(site, Kind.EDGE, node, None, where, 0.0), side, value, 0.0)

    def _pinch(self, tie: Tie, side: int, a: Array, b: float) -> None:
        """A bound is met, or nearly. After one on the other side, the two test for equality."""
        last, self._last = self._last, (tie, side, b, a if not np.ndim(a) else None)
        exact = _exact_margin(a, b)
        if last is not None and last[0].site != tie.site and _encloses(last, self._last):
            margin = tie.margin + last[0].margin + exact
            self.ties.append(tie._replace(kind=Kind.POINT, margin=margin))
        elif not tie.margin and b == 0 and np.min(a) == 0:
            self.ties.append(tie._replace(margin=exact))

    def operands(self) -> set[Node]:
        pairs = [(tie.left, tie.right) for tie in self.ties]
        pairs += [(left, right) for left, right, *_ in chain(*self.orderings.values())]
        return {node for pair in pairs for node in pair if node}

    def found(self, operations: Sequence[ForwardOperation]) -> list[Tie]:
        """The ties, searches included. Taking a sign is a comparison too."""
        orderings = {site: list(run) for site, run in self.orderings.items()}
        for op in [op for op in operations if op.op_name == "sign"]:
            (node,) = op.inputs
            if op.site and node.value is not None and node.size and node.dtype.kind == "f":
                if placing:
                    context.devices.fetch(node.value)
                gaps = sample(node.value, node.shape)
                orderings.setdefault(op.site, []).append((node, None, node.shape, gaps))
        ends = (Tie(site, Kind.SEARCH, *end) for site, *end in searches(orderings, operations))
        divisions = _zeros_over_zeros(operations) if self._saw_nan else ()
        ties = *self.ties, *ends, *divisions
        return [tie for tie in ties if not _only_validates(*tie.site)]


def _zeros_over_zeros(operations: Sequence[ForwardOperation]) -> Iterator[Tie]:
    """A test for NaN may mend a 0 / 0, which makes it a test of the divisor."""
    for op in operations:
        if op.op_name == "divide" and op.site and 1 not in op.skip_input_indices:
            divisor, quotient = op.inputs[1], op.outputs[0]
            if (where := np.isnan(quotient.value) & (divisor.value == 0)).any():
                yield Tie(
                    op.site, Kind.POINT, divisor, None, where, _exact_margin(divisor.value, 0)
                )


def _within(a: Array, b: Array, rtol: Any, atol: Any) -> tuple[Array, Array]:
    """Where `a` counts as equal to `b`, and how far apart they may be."""
    if not (np.any(rtol) or np.any(atol)):
        return np.equal(a, b), 0.0
    allowed = atol + rtol * np.abs(b)
    return np.abs(a - b) <= allowed, allowed


def _encloses(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Whether two nearly met bounds hold one value from both sides."""
    (one, side, b, a), (other, other_side, other_b, other_a) = first, second
    if not np.array_equal(one.where, other.where):
        return False
    straight = side != other_side and (a == other_a or b == other_b)
    crossed = side == other_side and (a == other_b or b == other_a) and one.left is not other.left
    return bool(straight or (crossed and (one.left is None) != (other.left is None)))


def _exact_margin(a: Array, b: Array) -> float:
    sizes = np.abs(np.append(a, b))
    precision = np.finfo(np.result_type(a, b, 0.0)).eps / np.finfo(float).eps
    largest = float(np.max(sizes, where=np.isfinite(sizes), initial=0))
    return max(min(ROUNDING * float(precision), 1e-7) * largest, 1e-100)


def _cannot_overflow(a: Array, b: Array) -> bool:
    """Whether an array of doubles meets a modest number: the usual case, which never warns."""
    return type(b) in _REALS and abs(b) < 1e99 and is_array(a) and a.dtype is DOUBLE


def _guard_ties(
    name: str, nodes: Sequence[Node | None], values: Sequence[Array], rtol: Any, atol: Any
) -> None:
    """Compiled code selects without a guard, so it has to be recorded again if new ties appear."""
    a, b = (x if node is None else detached(wrap(x, node)) for node, x in zip(nodes, values))
    if name not in _SIDES:
        tied = _within(a, b, rtol, atol)[0]
    else:
        position = 0 if nodes[1] is None else 1
        value, bound = (a, b)[position], values[1 - position]
        if nodes[1 - position] or np.ndim(bound) or not 0 <= bound <= _LOOSEST:
            return
        if bound == 0 and not np.all(values[position] >= 0):
            return
        tied = np.abs(value) <= (bound if bound <= _TIGHT else _FAR_WITHIN * bound)
    count = np.count_nonzero(
        getattr(tied, "_plain", tied)
    )  # ties that never move may come and go, as zeros of ReLU
    concretise(np.sum(tied) <= count + count // 2 if tied.ndim else tied)


def _asking_site(frame: FrameType) -> Site | None:
    """Where the comparison was written, unless that is inside the engine."""
    while _dispatches(frame.f_code.co_filename) and (outer := frame.f_back):
        frame = outer
    code = frame.f_code
    return None if file_origin[code.co_filename] == ENGINE else (code, frame.f_lasti)


@cache
def _dispatches(filename: str) -> bool:
    return filename.startswith(_DISPATCH)


@lru_cache(maxsize=1024)
def _is_branched_on(code: CodeType, offset: int) -> bool:
    following = next((step for step in dis.get_instructions(code) if step.offset > offset), None)
    return following is not None and following.opname.startswith(("POP_JUMP", "TO_BOOL"))


@lru_cache(maxsize=1024)
def _only_validates(code: CodeType, offset: int) -> bool:
    """Whether the comparison is that of an `assert`, or of an `if` that only raises."""
    line = Line.at((code, offset))
    return line.number in _validating_lines("".join(linecache.getlines(line.filename)))


@lru_cache(maxsize=32)
def _validating_lines(source: str) -> set[int]:
    try:
        statements = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return set()
    tests = [
        node.test
        for node in statements
        if isinstance(node, ast.Assert)
        or (isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise))
    ]
    return {line for test in tests for line in range(test.lineno, (test.end_lineno or 0) + 1)}
