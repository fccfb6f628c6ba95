"""Settling the doubts of a call (see `tape.doubts`) by calling the function again.

1. A call some way off evicts a cache or a warm start. The function is recorded again, and if that
   recording has no doubt, it is exact.
   So is one for which the entries that it found under rounded keys are hidden.
2. Otherwise its slope is compared with differences of the plain function, on both sides.
3. It is also recorded a rounding error away, where a cache of many entries misses. That slope is
   confirmed by the differences, or else by the slopes of recordings a little further on.
4. If neither slope is confirmed, the gradient is refused.
"""

import pickle
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from autodiff.follow import follow
from autodiff.follow.reach import users_parts
from autodiff.follow.scope import release
from autodiff.tape import nests, walker
from autodiff.tape.context import context
from autodiff.tape.doubts import doubt_eraser, refusal_of, scale_of, unrecorded
from autodiff.tape.forward import as_operand
from autodiff.tape.recording import Doubt
from autodiff.tape.tensor import numbers_of
from autodiff.transforms.evaluation import Argnums, Evaluation
from gradients.operation import Array

EVICTING_STEP = 0.03
"""Far enough that a warm start iterates until its slope has converged too."""

_SHORTEST_STEP, _LONGEST_STEP = 1e-4, 0.02
_NUDGE = 1e-12
_BEND = 1e3  # how much faster than the sources a slope may change, relatively
_STEP_RATIO = 3
_AGREEMENT = 1e-4
_CLOSE_AGREEMENT = 1e-6  # for a slope that is in doubt, unless a solver's tolerance is in it
_UNREPEATABLE = "The function does not repeat itself, so it cannot be checked."

_nudges = count(1)  # an earlier nudge may be in the cache by now

Entry = tuple[dict[Any, Any], Any]
Offsets = list[Array]
"""How far to move each source."""


def evaluate(
    function: Callable[..., Any],
    argnums: Argnums,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    has_aux: bool = False,
    persistent: bool = False,
) -> Evaluation:
    """An Evaluation whose tape has missed nothing, with its edits of arguments handed back."""
    forget = doubt_eraser()
    run = Evaluation(function, argnums, args, kwargs, has_aux, persistent)
    if doubts := run.doubts():
        if context.tracer is not None:
            reason = "a test is at a tie, where the gradient has to be checked"
            context.tracer.effect(reason, doubts[0].sites[0], may_settle=True)
        run = _Probe(run, forget).settle(doubts)
    run.hand_back()
    return run


def _inward(point: Array, scale: Array) -> Array:
    """Toward zero, or up from it: the step that leaves a domain least often."""
    return np.where(np.real(point) > 0, -1, 1) * scale


class _Slope(NamedTuple):
    value: float
    error: float

    def agrees_with(self, slope: float, tolerance: float = _AGREEMENT) -> bool:
        allowed = 3 * self.error + tolerance * max(abs(slope), abs(self.value))
        return abs(slope - self.value) <= allowed


def _extrapolated(near: float, middle: float, far: float) -> _Slope:
    """The limit of slopes at three growing steps."""
    pairs = (near, middle), (middle, far)
    fine, coarse = ((_STEP_RATIO * a - b) / (_STEP_RATIO - 1) for a, b in pairs)
    return _Slope(fine, abs(fine - coarse))


def _entries(doubts: list[Doubt]) -> dict[tuple[int, Any], Entry]:
    """The entries that were looked up, by the id of the dict and the key."""
    return {(id(x.entry[0]), x.entry[1]): x.entry for x in doubts if x.entry}


@contextmanager
def _without(entries: Collection[Entry]) -> Iterator[None]:
    """A block in which these entries are missing. Their dicts are put back as they were."""
    mappings = {id(mapping): mapping for mapping, _ in entries}.values()
    saved = [(mapping, list(mapping.items())) for mapping in mappings]
    try:
        for mapping, key in entries:
            mapping.pop(key, None)
        yield
    finally:
        for mapping, items in saved:
            mapping.clear()
            for key, value in items:
                mapping[key] = value


class _Probe:
    """Further calls of the function that `first` recorded. `forget` drops outer tapes' doubts."""

    def __init__(self, first: Evaluation, forget: Callable[[], None]) -> None:
        self.first, self.forget = first, forget
        release(first.tape._recording)
        self.values = _numbers(first.output)
        self.draws = _Draws(first.function, first.args, first.kwargs)
        self.noise = np.random.default_rng(0)
        # One number that is sensitive to every entry of the results, whatever its unit.
        self.weights = [self._random(x) / _size(x) for x in self.values]
        self.away = self.direction()
        self.hidden = _entries([])  # from every further recording
        self.is_cache: dict[int, bool] = {}  # by the id of a dict

    def settle(self, doubts: list[Doubt]) -> Evaluation:
        first = self.first
        far = self.evict()
        second = self.record()
        values = _numbers(second.output)
        before = self.at(self.away, 0) if self.draws.were_made() else self.total(self.values)
        now = self.total(values)
        if not _repeats(before, now, far):
            raise refusal_of(doubts[0], _UNREPEATABLE)
        remaining = second.doubts()
        if not remaining:
            return second
        self.values = values
        try:
            settled = self.past_entries(second, remaining)
        finally:
            self.restore()
        if settled is second and self.draws.were_made() and _lines(doubts) == _lines(remaining):
            self.draws.rewind()
            return first  # it had the random numbers that a single call would have
        return settled

    def past_entries(self, run: Evaluation, doubts: list[Doubt]) -> Evaluation:
        """`verified`, after a recording that has to compute what `run` looked up by its digits.

        A dict that does not get a hidden entry back is no cache but a table, which has no slope.
        """
        fresh, hidden, is_cache = run, self.hidden, self.is_cache
        while True:  # a miss may lead to a hit in another cache
            found = _entries(doubts)
            for table in {table for table, _ in found} - set(is_cache):
                own = [entry for place, entry in found.items() if place[0] == table]
                self.evict()
                with _without([*hidden.values(), *own]):
                    self.at(self.away, 0)
                    is_cache[table] = any(key in mapping for mapping, key in own)
            if not (hits := [x for x in found if is_cache[x[0]] and x not in hidden]):
                break
            hidden.update((place, found[place]) for place in hits)
            self.evict()
            fresh = self.record()
            doubts = fresh.doubts()
        settled = self.verified(fresh, doubts) if (doubts := self._distinct(doubts)) else fresh
        return run if settled is run else settled.with_results_of(run)

    def _distinct(self, doubts: list[Doubt]) -> list[Doubt]:
        """One for each line and width, and none for a table."""
        kept = (x for x in doubts if not x.entry or self.is_cache.get(id(x.entry[0]), True))
        return list({(x.sites[-1], x.reason, x.width): x for x in kept}.values())

    def verified(self, run: Evaluation, doubts: list[Doubt]) -> Evaluation:
        """`run` or a recording beside it, whichever has the slope that the neighbours confirm."""
        checks = [_Check(self, doubt, run) for doubt in doubts]
        failed = next((check for check in checks if not check.passes(run)), None)
        if all(doubt.isolated for doubt in doubts):
            precision = max(np.finfo(x.dtype).eps for x in self.first.point)
            size = max(_NUDGE, 4 * precision)
            near = self.nudged(size)
            if near and (failed or any(check.is_refined(run, near, size) for check in checks)):
                other = self.nudged(30 * size)
                if other and all(check.confirms(other, near, size) for check in checks):
                    # The code that a cache had skipped may have doubts of its own.
                    new = [
                        x for x in self._distinct(near.doubts()) if x.sites not in _lines(doubts)
                    ]
                    checks, run = [_Check(self, doubt, near) for doubt in new], near
                    failed = next((check for check in checks if not check.passes(near)), None)
        if failed:
            raise refusal_of(failed.doubt, failed.finding())
        return run

    @cached_property
    def neighbours(self) -> list[Evaluation]:
        """Recordings at three growing steps, if they have no doubt and lead back to the value."""
        precision = max(np.finfo(x.dtype).eps for x in self.first.point)
        step = max(_SHORTEST_STEP, np.sqrt(precision))
        runs = []
        for power in range(3):
            run = self.beside([step * _STEP_RATIO**power * offset for offset in self.away])
            if run is None or run.doubts():
                return []
            runs.append(run)
        totals = [self.total(x) for x in (self.values, *(_numbers(x.output) for x in runs))]
        here, near, _, far = np.array(totals, float)
        return runs if abs(near - here) <= abs(far - near) + 100 * precision else []

    def restore(self) -> None:
        """Leave what the function stores as at the true point, and watched by outer tapes."""
        self.at(self.away, 0, plain=False)

    def evict(self) -> float | None:
        far = self.at(self.away, EVICTING_STEP)
        return self.at(self.away, -EVICTING_STEP) if far is None else far

    def direction(self, scales: Sequence[Array] | None = None) -> Offsets:
        points = self.first.point
        steps = map(_inward, points, scales or map(scale_of, points))
        return [step * self._random(x, signed=False) for x, step in zip(points, steps)]

    def _random(self, like: Array, signed: bool = True) -> Array:
        parts = self.noise.uniform(0.5, 1.5, (2, *np.shape(like)))
        if signed:
            parts *= self.noise.choice([-1, 1], parts.shape)
        return parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]

    def record(self, offsets: Offsets | None = None) -> Evaluation:
        """Outer tapes keep the doubts of the latest recording at the true point."""
        self.draws.rewind()
        if offsets is None:
            self.forget()
        with _without(self.hidden.values()):
            run = self.first.again(offsets)
            release(run.tape._recording)
        return run

    def nudged(self, size: float) -> Evaluation | None:
        noise = np.random.default_rng(next(_nudges))
        return self.beside([size * noise.uniform(1, 2, x.shape) * x for x in self.away])

    def beside(self, offsets: Offsets) -> Evaluation | None:
        self.evict()
        forget = doubt_eraser()
        try:
            with np.errstate(all="ignore"):
                return self.record(offsets)
        except Exception:
            return None
        finally:
            forget()

    def at(self, direction: Offsets, step: float, plain: bool = True) -> float | None:
        """The weighted result of the plain function. None where it has none."""
        first = self.first
        function = follow(first.function) if context.recorders else first.function
        args = first.moved([step * offset for offset in direction], plain)
        self.draws.rewind()
        forget = doubt_eraser()
        try:
            with np.errstate(all="ignore"):
                output = function(*args, **first.kwargs)
                return self.total(_numbers(output[0] if first.has_aux else output))
        except Exception:
            return None
        finally:
            forget()

    def total(self, values: list[Array]) -> float | None:
        if list(map(np.shape, values)) != list(map(np.shape, self.values)):
            return None
        total = 0.0
        for value, weight, model in zip(values, self.weights, self.values):
            total += np.sum(np.real(np.conj(weight) * value), where=np.isfinite(model))
        return float(total) if np.isfinite(total) else None

    def slope(self, run: Evaluation, direction: Offsets) -> float:
        """That of the weighted result, as the tape of `run` gives it."""
        seeds = [np.where(np.isfinite(x), w, 0) for x, w in zip(self.values, self.weights)]
        with unrecorded():
            grads = run.pullback(seeds)
        terms = (np.conj(numbers_of(g)) * d for g, d in zip(grads, direction) if g is not None)
        return float(sum(np.sum(np.real(term)) for term in terms))


class _Check:
    """Differences along the sources that one doubt concerns."""

    def __init__(self, probe: _Probe, doubt: Doubt, run: Evaluation) -> None:
        self.probe, self.doubt = probe, doubt
        scales = [doubt.scales.get(node, 0.0) for node in run.roots] if doubt.scales else None
        self.direction = probe.direction(scales)
        self.sides: dict[int, _Slope | None] = {}
        self._curvature = 0.0

    def passes(self, run: Evaluation) -> bool:
        slope = self.probe.slope(run, self.direction)
        if not np.isfinite(slope):
            return True  # it does not pass for a right number
        tolerance = _AGREEMENT if run.tape._recording.calls_back else _CLOSE_AGREEMENT
        if self._matches(slope, tolerance):
            return True
        up, down = self.sides.values()
        if up is None or down is None:
            return False
        middle = _Slope((up.value + down.value) / 2, up.error + down.error)
        if middle.agrees_with(slope, tolerance):
            return True
        # At a kink, either slope will do. Kinks in several sources may add up in any way.
        bend = abs(up.value - down.value) - 3 * middle.error
        several = sum(map(np.count_nonzero, self.direction)) > 1
        return self.doubt.isolated and abs(slope - middle.value) <= bend * (100 if several else 0.5)

    def is_refined(self, run: Evaluation, nudged: Evaluation, size: float) -> bool:
        """Whether a nudge of this size adds a term that is too small for differences to show."""
        one, other = (self.probe.slope(x, self.direction) for x in (run, nudged))
        return _BEND * size * abs(one) < abs(one - other) < 30 * _AGREEMENT * abs(one)

    def confirms(self, first: Evaluation, second: Evaluation, size: float) -> bool:
        """Whether two nudged recordings have one slope, unspoilt by cancellation, and the true."""
        one, other = (self.probe.slope(run, self.direction) for run in (first, second))
        matches = self._matches(other)
        # Near an optimum the slope is tiny, and the nudge itself changes it.
        allowed = min(_BEND * size, 2 * _AGREEMENT) * abs(one) + _BEND * size * self._curvature
        return abs(one - other) <= allowed and (matches or self._is_limit(other))

    def _is_limit(self, slope: float) -> bool:
        """Differences cannot confirm a gradient that is altered on purpose. Other gradients can."""
        slopes = [self.probe.slope(run, self.direction) for run in self.probe.neighbours]
        return bool(slopes) and _extrapolated(*slopes).agrees_with(slope)

    def finding(self) -> str:
        if not any(self.sides.values()):
            return "The function has no value nearby, so its gradient cannot be checked."
        return "Differences of the function disagree with its gradient."

    def _matches(self, slope: float, tolerance: float = _AGREEMENT) -> bool:
        for side in (1, -1):
            if side not in self.sides:
                self.sides[side] = min(self._estimates(side), key=_by_error, default=None)
            if (found := self.sides[side]) is not None and found.agrees_with(slope, tolerance):
                return True
        return False

    def _estimates(self, side: int) -> Iterator[_Slope]:
        """One-sided slopes of second order, from each three steps in a row."""
        probe, ratio = self.probe, _STEP_RATIO
        precision = max(np.finfo(x.dtype).eps for x in (*probe.first.point, *probe.values))
        shortest = max(_SHORTEST_STEP, 10 * np.sqrt(precision), 50 * self.doubt.width)
        step, here = side * min(shortest, _LONGEST_STEP), probe.total(probe.values)
        secants: list[float] = []
        while here is not None and (len(secants) < 3 or abs(step) < _LONGEST_STEP):
            there = probe.at(self.direction, step)
            if there is None:
                return
            secants.append((there - here) / step)
            if len(secants) >= 3:
                fine, error = _extrapolated(*secants[-3:])
                rounding = 100 * precision * sum(x.size for x in probe.values) ** 0.5 / abs(step)
                estimate = _Slope(fine, error + rounding)
                self._curvature = self._curvature or 3 * abs((secants[-1] - secants[-2]) / step)
                yield estimate
                if estimate.error < _AGREEMENT * abs(fine):
                    return
            step *= ratio


class _Draws:
    """The random generators that a function can reach, so that every probe draws alike."""

    def __init__(self, *roots: Any) -> None:
        kinds = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
        reached = [x for x in walker.walk(roots, users_parts) if issubclass(type(x), kinds)]
        own = [x for x in reached if not isinstance(x, random.SystemRandom)]
        self.generators = [np.random, random, *(getattr(x, "bit_generator", x) for x in own)]
        self.states = list(map(_state, self.generators))
        self._drawn = False

    def were_made(self) -> bool:
        pairs = zip(map(_state, self.generators), self.states)
        self._drawn = self._drawn or any(
            pickle.dumps(now) != pickle.dumps(before) for now, before in pairs
        )
        return self._drawn

    def rewind(self) -> None:
        if self.were_made():
            for generator, state in zip(self.generators, self.states):
                if isinstance(generator, np.random.BitGenerator):
                    generator.state = state
                else:
                    (getattr(generator, "set_state", None) or generator.setstate)(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.get_state(False) if hasattr(generator, "get_state") else generator.getstate()


def _numbers(output: Any) -> list[Array]:
    leaves = [x for x in nests.flatten(output)[0] if isinstance(x, Number | np.ndarray)]
    arrays = (np.array(numbers_of(as_operand(leaf))) for leaf in leaves)
    return [x if x.dtype.kind in "fc" else x.astype(float) for x in arrays]


def _size(value: Array) -> float:
    return float(np.max(np.abs(value), where=np.isfinite(value), initial=0)) or 1.0


def _repeats(first: float | None, second: float | None, far: float | None) -> bool:
    """Whether two calls at one point differ by no more than a solver's tolerance explains."""
    if first is None or second is None:
        return first is second
    return abs(second - first) <= 1e-6 + (0 if far is None else 0.1 * abs(far - first))


def _lines(doubts: list[Doubt]) -> list[Any]:
    return [doubt.sites for doubt in doubts]


def _by_error(slope: _Slope) -> float:
    return slope.error
