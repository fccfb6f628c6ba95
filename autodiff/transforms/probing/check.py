"""Comparing the slope of a recording with differences of the plain function."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from autodiff.tape.extend import Doubt
from autodiff.transforms.evaluation import Evaluation
from autodiff.transforms.probing.probe import SHORTEST_STEP, STEP_RATIO, Probe

_LONGEST_STEP = 0.02
_BEND = 1e3  # how much faster than the sources a slope may change, relatively
_GAINS = 0.77, 1.13, 1.41
_AGREEMENT = 1e-4
_CLOSE_AGREEMENT = 1e-6  # for a slope that is in doubt, unless a solver's tolerance is in it


class _Slope(NamedTuple):
    """A slope from differences, and an estimate of its error."""

    value: float
    error: float

    def agrees_with(self, slope: float, tolerance: float = _AGREEMENT) -> bool:
        allowed = 3 * self.error + tolerance * max(abs(slope), abs(self.value))
        return abs(slope - self.value) <= allowed


def _extrapolated(near: float, middle: float, far: float) -> _Slope:
    """The limit of slopes at three growing steps."""
    pairs = (near, middle), (middle, far)
    fine, coarse = ((STEP_RATIO * a - b) / (STEP_RATIO - 1) for a, b in pairs)
    return _Slope(fine, abs(fine - coarse))


class Check:
    """Differences along the sources that one doubt concerns."""

    def __init__(self, probe: Probe, doubt: Doubt, run: Evaluation) -> None:
        self.probe, self.doubt = probe, doubt
        scales = [doubt.scales.get(node, 0.0) for node in run.roots] if doubt.scales else None
        self.direction = probe.direction(scales)
        self.sides: dict[int, _Slope | None] = {}
        self._curvature = 0.0

    def passes(self, run: Evaluation) -> bool:
        slope = self.probe.slope(run, self.direction)
        if not np.isfinite(slope):
            return True  # it does not pass for a right number
        tolerance = _AGREEMENT if run.tape.recorder.calls_back else _CLOSE_AGREEMENT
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
        # Cancellation leaves few digits, which may agree once by chance.
        others = (self.probe.slope(second, self.direction, gain) for gain in _GAINS)
        is_steady = all(abs(one - slope) <= allowed for slope in chain([other], others))
        return is_steady and (matches or self._is_limit(other))

    def _is_limit(self, slope: float) -> bool:
        """Whether the slopes recorded nearby tend to `slope`. This suits custom gradients too."""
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
        probe, ratio = self.probe, STEP_RATIO
        precision = max(np.finfo(x.dtype).eps for x in (*probe.first.point, *probe.values))
        shortest = max(SHORTEST_STEP, 10 * np.sqrt(precision), 50 * self.doubt.width)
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


def _by_error(slope: _Slope) -> float:
    return slope.error
