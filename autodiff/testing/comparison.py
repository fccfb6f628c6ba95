"""One gradient against differences, along one direction in one argument."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.testing.audit import Audit
from autodiff.testing.differences import SETTLED, Curve, Estimate
from autodiff.testing.monitors import Log
from autodiff.testing.problem import Problem
from autodiff.testing.values import dot, largest, moved, random_like, terms
from gradients.operation import Array

_QUICK_STEP = 2.0**-18
_FIRST_STEP = 2.0**-11
_SHORTEST_STEP = 2.0**-40
_ROUGH = "a kink, a jump or noise, so differences do not converge"
_FEW = 64  # entries that can each have their own difference


def directions(rng: np.random.Generator, value: Array) -> list[Array]:
    """One direction for each three decades of entries, since no one step suits 1e-6 and 1e6."""
    sizes = np.abs(value)
    top = largest(sizes) or 1.0
    sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, top)
    bands = (np.log10(top) - np.log10(sizes)) // 3
    noise = random_like(rng, value)
    return [np.where(bands == n, np.max(sizes[bands == n]) * noise, 0) for n in np.unique(bands)]


class Comparison:
    """A problem's slope along `direction` in leaf `which`, by `gradient` and by differences."""

    def __init__(self, problem: Problem, which: int, direction: Array, gradient: Array) -> None:
        self.problem, self.which = problem, which
        self.direction, self.gradient = direction, gradient
        self.found = dot(direction, gradient)
        # Terms can cancel by chance, which must not make the tolerance vanish.
        self.scale = max(largest(self.found), largest(terms(direction, gradient)) / 10)
        self.curve = self._along(direction, 0.0)
        self._first_step = max(_FIRST_STEP / max(largest(direction), 1), 2.0**-32)

    def _point(self, shift: Array) -> list[Array]:
        point = list(self.problem.point)
        point[self.which] = moved(point[self.which], shift)
        return point

    def _along(self, direction: Array, noise: float) -> Curve:
        change = self.problem.change
        return Curve(lambda t: change(self._point(t * direction)) if t else 0.0, noise)

    def agrees_at_once(self, rtol: float) -> bool:
        """Two evaluations settle most checks, since a wrong gradient does not agree by chance."""
        near, bend = self.curve.central(_QUICK_STEP), self.curve.bend(_QUICK_STEP)
        if abs(near - self.found) > rtol * self.scale or abs(bend) > SETTLED * self.scale:
            near += (near - self.curve.central(2 * _QUICK_STEP)) / 3
            bend = 2 * bend - self.curve.bend(2 * _QUICK_STEP)
        return abs(near - self.found) <= rtol * self.scale and abs(bend) <= SETTLED * self.scale

    def complaint(self, rtol: float, noise: float, subject: str, name: str) -> str | None:
        """What is wrong, after the best estimate that differences can give."""
        # The tape knows nothing of cancellation inside one operation.
        self.curve.noise = max(noise, self.curve.scatter(self._first_step / 2**10))
        estimate, trouble = self._estimate(rtol)
        if self.curve.noise > 1e4 * noise and estimate.uncertainty > SETTLED * self._scale(
            estimate
        ):
            trouble = trouble or _ROUGH
        if trouble:
            where = self._audit(max(min(estimate.step, _QUICK_STEP), 2.0**-24)).roughness()
            return (
                f"The {subject} cannot be checked at this point: along {name} there is {trouble}. "
                f"No rule is to blame. {where}\nMove the point a little, and check there."
            )
        if self._agrees(estimate, rtol):
            return None
        error = self.found - estimate.value
        return (
            f"The {subject} is wrong. {self._audit(estimate.step).culprit(error)}\n"
            f"{self._worst_entry(estimate.step, name)}\n"
            f"Along a random direction, the slope is {self.found:.9g}, and differences give "
            f"{estimate.value:.9g} ± {estimate.uncertainty:.1g}: a relative error of "
            f"{abs(error) / (self._scale(estimate) or 1):.1g}, where rtol is {rtol:g}."
        )

    def _scale(self, estimate: Estimate) -> float:
        return max(self.scale, largest(estimate.value))

    def _agrees(self, estimate: Estimate, rtol: float) -> bool:
        uncertainty = estimate.uncertainty
        if not estimate.within(SETTLED):  # where pieces join, differences converge slowly
            uncertainty += abs(self.curve.central(estimate.step) - estimate.value)
        return abs(self.found - estimate.value) <= rtol * self._scale(estimate) + 10 * uncertainty

    def _estimate(self, rtol: float) -> tuple[Estimate, str | None]:
        """A kink that is only nearby spoils long steps, so shorter ones get their turn."""
        size, first = largest(self.direction), self._first_step
        estimate = self.curve.slope(first, _SHORTEST_STEP, longest=max(1, 1 / size) / 8)
        trouble = self._trouble(estimate, rtol)
        for step in (first / 2**8, first / 2**15):
            if not trouble and self._agrees(estimate, rtol):
                break
            closer = self.curve.slope(step, _SHORTEST_STEP, longest=step)
            precise = closer.uncertainty <= max(rtol, 1e-6) * self._scale(closer)
            if precise and not self._trouble(closer, rtol):
                if trouble or abs(closer.value - estimate.value) > 10 * closer.uncertainty:
                    estimate, trouble = closer, None
        return estimate, trouble

    def _trouble(self, estimate: Estimate, rtol: float) -> str | None:
        """Why there is no slope to compare with."""
        curve, scale, first = self.curve, self._scale(estimate), self._first_step
        if math.isnan(estimate.value):
            return "a kink, a jump or the edge of the function's domain"
        rises = [abs(curve.central(t) * t) for t in (_SHORTEST_STEP, 4 * _SHORTEST_STEP)]
        if 100 * curve.noise + _QUICK_STEP * self.scale < rises[0] > rises[1] / 2:
            return "a jump, or a kink with an infinite slope"
        allowed = SETTLED * max(scale, largest(curve.central(first))) + 10 * estimate.rounding
        if estimate.truncation > allowed:
            return _ROUGH
        step = min(estimate.step, first) / 16
        bends = [curve.bend(step * factor) for factor in (1, 2, 4)]
        steady = all(abs(bend - bends[0]) < abs(bends[0]) / 4 for bend in bends)
        if steady and abs(bends[0]) > rtol * scale + 30 * curve.noise / step:
            left, right = (estimate.value + side * bends[0] / 2 for side in (-1, 1))
            return f"a kink, with slope {left:.4g} on one side and {right:.4g} on the other"
        return None

    def _audit(self, step: float) -> Audit:
        return Audit(lambda t: Log(self.problem, self._point(t * self.direction)), step)

    def _worst_entry(self, step: float, name: str) -> str:
        """Halves the entries, keeping the half that errs more, until each can be looked at."""
        shape = np.shape(self.direction)

        def curve(entries: Any, values: Array) -> tuple[Curve, Array]:
            part = np.zeros(shape, np.result_type(self.direction))
            part.flat[entries] = values
            return self._along(part, self.curve.noise), part

        def error(entries: Any) -> float:
            along, part = curve(entries, np.ravel(self.direction)[entries])
            slope = (4 * along.central(step) - along.central(2 * step)) / 3
            found = abs(dot(part, self.gradient) - slope)
            return math.inf if math.isnan(found) else found

        entry = _narrowed(np.flatnonzero(self.direction), error)
        size = abs(np.ravel(self.direction)[entry])
        wanted = sum(
            unit * curve(entry, unit * size)[0].slope(step, _SHORTEST_STEP, step).value / size
            for unit in ((1, 1j) if np.iscomplexobj(self.direction) else (1,))
        )
        place = f"[{', '.join(map(str, np.unravel_index(entry, shape)))}]" if shape else ""
        return (
            f"The worst entry found is {name}{place}: the tape gives "
            f"{np.ravel(self.gradient)[entry]:.9g}, and differences give {wanted:.9g}."
        )


def _narrowed(entries: np.ndarray, error: Callable[[Any], float]) -> int:
    # Among very many, each evaluation is costly, so halving goes on to the end.
    few = _FEW if len(entries) <= _FEW**2 else 1
    while len(entries) > few:
        entries = max(np.array_split(entries, 2), key=error)
    return int(max(entries, key=error))
