"""Derivatives from central differences, extrapolated, at a step that is searched for."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape import parameters
from autodiff.testing.values import epsilon_of, is_inexact, moved, plain_copy, widened
from gradients.errors import refusal
from gradients.operation import Array

_GOAL = 1e-11  # a relative uncertainty that is not worth improving on
SETTLED = 1e-3
"""Above this relative uncertainty, the differences have not begun to converge."""


class Estimate(NamedTuple):
    """A slope from differences, the two parts of its error, and the step that gave it."""

    value: float
    truncation: float
    rounding: float
    step: float

    @property
    def uncertainty(self) -> float:
        return self.truncation + self.rounding

    def within(self, relative: float) -> bool:
        return self.uncertainty <= relative * abs(self.value)


class Curve:
    """A real function of one real number, to be differentiated at zero.

    `noise` is the rounding error of its values. Where it is undefined it may raise or give NaN.
    """

    def __init__(self, function: Callable[[float], float], noise: float) -> None:
        self.at = cache(partial(_or_nan, function))
        self.noise = noise

    def central(self, step: float) -> float:
        return (self.at(step) - self.at(-step)) / (2 * step)

    def bend(self, step: float) -> float:
        """The slope to the right less that to the left. It shrinks with `step`, but at a kink."""
        return (self.at(step) - 2 * self.at(0.0) + self.at(-step)) / step

    def scatter(self, span: float) -> float:
        """The noise that shows: how far values stray from a cubic, on the calmer side of zero."""
        places = np.sqrt(np.arange(1, 11) / 10)
        found = []
        for side in (-span, span):
            values = np.array([self.at(float(side * place)) for place in places])
            if np.all(np.isfinite(values)):
                found.append(np.ptp(values - np.polyval(np.polyfit(places, values, 3), places)))
        return float(min(found, default=0.0))

    def extrapolated(self, step: float) -> Estimate:
        """Richardson's table over four doublings of `step`."""
        column = [self.central(step * 2**level) for level in range(4)]
        for weight in (4, 16, 64):
            before = column[0]
            column = [a + (a - b) / (weight - 1) for a, b in pairwise(column)]
        if not math.isfinite(column[0]):
            return Estimate(math.nan, math.inf, 0.0, step)
        return Estimate(column[0], abs(column[0] - before), self.noise / step, step)

    def slope(self, step: float, shortest: float, longest: float) -> Estimate:
        """The best estimate that a search from `step` finds."""
        best = trial = self.extrapolated(step)
        while not best.within(_GOAL) and trial.truncation > trial.rounding:
            if trial.step <= shortest:
                break
            trial = self.extrapolated(trial.step / 2)
            # Steps that are far too long give small values, whose uncertainties are small too.
            if trial.uncertainty < best.uncertainty or not best.within(SETTLED):
                best = trial
            elif trial.step <= best.step / 4:
                break
        if best.step > shortest and self._is_aliased(best):
            return self.slope(best.step / 8, shortest, longest)
        trial = best
        while not best.within(_GOAL) and trial.step < min(longest, 4 * best.step):
            trial = self.extrapolated(trial.step * 2)
            if (
                trial.uncertainty < best.uncertainty
                and abs(trial.value - best.value) <= 100 * best.uncertainty
            ):
                best = trial
        return best

    def _is_aliased(self, estimate: Estimate) -> bool:
        """A step near a multiple of a wave's period sees a slow wave, and so do its doubles."""
        spread = abs(self.central(2 * estimate.step) - estimate.value) + estimate.uncertainty
        between = self.central(0.618 * estimate.step)
        return abs(between - estimate.value) > 10 * spread + SETTLED * abs(estimate.value)


def _or_nan(function: Callable[[float], float], shift: float) -> float:
    try:
        with np.errstate(all="ignore"):
            return function(shift)
    except (ValueError, ArithmeticError):  # a step left the domain
        return math.nan


def numerical_gradient(f: Callable[..., Any], *args: Any) -> Any:
    """The gradient of `f(*args)` by its first argument, from differences alone.

    The result has the form that `ad.grad(f)(*args)` has. `f` runs on plain NumPy values in double
    precision, about 10 to 60 times for each entry, since each entry gets a step of its own.

    Examples:
        >>> ad.testing.numerical_gradient(lambda x: np.sum(x**3), np.array([1.0, 2.0]))
        array([ 3., 12.])
    """
    leaves, nesting = parameters.flatten(args[0] if args else None)
    leaves = list(map(plain_copy, leaves))
    if not args or not all(map(is_inexact, leaves)):
        raise refusal(
            "numerical_gradient needs a first argument that holds only floats and float arrays.",
            "Write numerical_gradient(f, x, *others), and 2.0 for 2.",
            also=TypeError,
        )
    point = list(map(widened, leaves))

    def evaluate(point: list[Array]) -> Any:
        others = [plain_copy(x) if isinstance(x, np.ndarray) else x for x in args[1:]]
        first = parameters.instantiate(nesting, map(plain_copy, point), leaves)
        return plain_copy(f(first, *others))

    value = evaluate(point)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "fiu":
        raise refusal(
            "A gradient needs a function that returns one real number.",
            "Reduce the result to one, or use check_gradients, which takes any result.",
            also=TypeError,
        )

    def partial_derivative(which: int, place: tuple[int, ...], unit: complex) -> float:
        def at(step: float) -> float:
            shift = np.zeros_like(point[which])
            shift[place] = step * unit
            return float(
                evaluate([*point[:which], moved(point[which], shift), *point[which + 1 :]])
            )

        size = float(abs(np.asarray(point[which])[place])) or 1.0
        # A power of two, so that adding it to the entry is exact.
        step = 2.0 ** math.frexp(max(min(size, 1) / 512, size / 2**40, 1e-15))[1]
        curve = Curve(at, epsilon_of([value]) * abs(float(value)) / 2)
        return curve.slope(step, shortest=size / 2**46, longest=max(size, 1)).value

    gradients = []
    for which, leaf in enumerate(leaves):
        gradient = np.zeros(np.shape(leaf), np.result_type(leaf))
        for place in np.ndindex(gradient.shape):
            for unit in (1, 1j) if np.iscomplexobj(leaf) else (1,):
                gradient[place] += unit * partial_derivative(which, place, unit)
        gradients.append(gradient if isinstance(leaf, np.ndarray) else gradient[()])
    return nesting.unflatten(gradients)
