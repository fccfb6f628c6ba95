"""Brent's root finder in the native subset, with the iterates of SciPy's `brentq`."""

import math
from abc import abstractmethod

from autodiff.staging.subset import Record


class Scalar(Record):
    """A function of one number, and what `brent` found out about it."""

    iterations: int
    calls: int

    @abstractmethod
    def at(self, x: float) -> float: ...


def brent(f: Scalar, a: float, b: float, xtol: float, rtol: float, most: int) -> float:
    """A root between `a` and `b`. NaN if there is no change of sign, or no convergence."""
    last, best = a, b
    f_last, f_best = f.at(a), f.at(b)
    f.iterations, f.calls = 0, 2
    if math.isnan(f_last) or math.isnan(f_best):
        return math.nan
    if f_last == 0 or f_best == 0:
        return a if f_last == 0 else b
    if (f_last < 0) == (f_best < 0):
        return math.nan
    # The root stays between `best` and `far`.
    far = f_far = step = earlier_step = 0.0
    for _ in range(most):
        f.iterations += 1
        if f_last != 0 and f_best != 0 and (f_last < 0) != (f_best < 0):
            far, f_far = last, f_last
            step = earlier_step = best - last
        if abs(f_far) < abs(f_best):
            last, best, far = best, far, best
            f_last, f_best, f_far = f_best, f_far, f_best
        tolerance, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        if f_best == 0 or abs(half) < tolerance:
            return best
        trial = math.inf
        if abs(earlier_step) > tolerance and abs(f_best) < abs(f_last):
            if last == far:
                trial = -f_best * (best - last) / (f_best - f_last)
            else:
                near_slope = (f_last - f_best) / (last - best)
                far_slope = (f_far - f_best) / (far - best)
                rise = f_far * far_slope - f_last * near_slope
                trial = -f_best * rise / (far_slope * near_slope * (f_far - f_last))
        if 2 * abs(trial) < min(abs(earlier_step), 3 * abs(half) - tolerance):
            earlier_step, step = step, trial
        else:
            earlier_step = step = half
        last, f_last = best, f_best
        best += step if abs(step) > tolerance else math.copysign(tolerance, half)
        f_best = f.at(best)
        f.calls += 1
        if math.isnan(f_best):
            break
    return math.nan
