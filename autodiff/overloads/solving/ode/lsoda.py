"""LSODA: Adams methods while a problem is not stiff, and backward differentiation while it is.

See Petzold, Automatic Selection of Methods for Solving Stiff and Nonstiff Systems of Ordinary
Differential Equations (1983), and Radhakrishnan and Hindmarsh, Description and Use of LSODE (1993).
The constants are those of ODEPACK, so that the steps are SciPy's. The past is a Nordsieck array:
row k is the k-th Taylor coefficient, times `h ** k`.
"""

import math

import numpy as np
from numpy.polynomial import Polynomial

from autodiff.overloads.solving.ode.stepper import (
    EPS,
    Equation,
    Stepper,
    add,
    copy,
    fill,
    is_finite,
    largest,
    largest_ratio,
)
from autodiff.staging.subset import Floats

_ADAMS, _BDF = 12, 5  # the highest orders
_STABLE = np.array([0, 0.5, 0.575, 0.55, 0.45, 0.35, 0.25, 0.2, 0.15, 0.1, 0.075, 0.05, 0.025])
"""By order: how large h times the norm of the Jacobian may be for an Adams method."""

# A formula is the corrector's weight for each row, then what divides the estimates of the error
# at one order less, at its own, and at one more.
_LOWER, _SAME, _HIGHER, _FORMULA = 13, 14, 15, 16


def _formulas() -> tuple[Floats, Floats]:
    adams, bdf = np.zeros((_ADAMS + 2, _FORMULA)), np.zeros((_BDF + 1, _FORMULA))
    product = Polynomial([1.0])  # (x + 1) ... (x + order - 1)
    for order in range(1, _ADAMS + 1):
        adams[order, : order + 1] = product.integ(lbnd=-1).coef / math.factorial(order - 1)
        divisor = math.factorial(order) / (product * [0, 1]).integ()(-1)
        adams[order, _SAME] = adams[order - 1, _HIGHER] = divisor
        adams[order + 1, _LOWER] = divisor / math.factorial(order + 1)
        product *= [order, 1]
        if order <= _BDF:
            bdf[order, : order + 1] = weights = product.coef / product.coef[1]
            own = np.array([order + 1, order + 2]) / weights[0]
            bdf[order, _LOWER:] = 1 / math.factorial(order - 1), *own
    return adams, bdf


_ADAMS_FORMULAS, _BDF_FORMULAS = _formulas()


class LSODA(Stepper):
    """The Stepper of `odeint` and of SciPy's `LSODA`. `stiff` says which family it is using."""

    started: bool
    stiff: bool
    order: int
    last_order: int
    formula: Floats
    reached: float  # where the Nordsieck array is. `t` is rounded to the end of the solve.
    correction: Floats
    earlier: Floats  # the correction of the step before
    point: Floats
    f: Floats
    size: float  # the norm of the predicted value
    wait: int  # steps until the order and the step may change
    wait_to_switch: int
    growth: float  # the most that the step may grow by
    convergence: float  # the rate of the corrector
    # Of the Newton matrix: its shift, its age in steps, and how far it is from the present one.
    shift: float
    age: int
    drift: float
    stale: bool
    # The norm of the Jacobian: by differences, from the corrector since the last change of step,
    # and the last such estimate that was not zero.
    jacobian_norm: float
    estimate: float
    last_estimate: float
    restrained: bool  # whether stability limited the last change of step

    def __init__(self, equation: Equation) -> None:
        self.prepare(equation, _ADAMS)
        self.y = self.coefficients
        self.correction, self.earlier = self.vectors(1), self.vectors(1)
        self.point, self.f = self.vectors(1), self.vectors(1)

    def start(self, t: float, y: Floats, end: float, h: float) -> None:
        """`end` is the first time that output is wanted at."""
        self.t = self.reached = t
        copy(y, self.y, self.n)
        self.rates(t, self.y, self.f)
        self.set_scale(y, y)
        if h == 0:
            tolerance = min(max(largest(self.rtol, self.n), 100 * EPS), 1e-3)
            far, speed = max(abs(t), abs(end)), self._norm(self.f)
            h = min(1 / math.sqrt(1 / (tolerance * far * far) + tolerance * speed * speed), end - t)
        self.h = h / max(1.0, h / self.max_step)
        add(self.y[self.stride :], self.h, self.f, self.n)
        self.order, self.formula = 1, _ADAMS_FORMULAS[_FORMULA:]
        self.wait, self.wait_to_switch, self.growth, self.convergence = 2, 20, 1e4, 0.7

    def step(self, end: float) -> bool:
        self.set_scale(self.y, self.y)
        if not is_finite(self.y, self.n) or EPS * self._norm(self.y) > 1:
            return False
        self.last_order = self.order
        if self.reached + self.h * (1 + 4 * EPS) > end and self.started:
            self._rescale((end - self.reached) * (1 - 4 * EPS) / self.h)
        errors = divergences = 0
        while errors < 10 and divergences < 10:
            self._move(1.0)
            error = self._correct(self.reached + self.h)
            if 0 <= error <= 1:
                self._accept(error, end)
                return True
            self._move(-1.0)
            self.growth = 2.0
            if error < 0:
                divergences, self.stale = divergences + 1, True
                self._rescale(0.25)
            else:
                errors += 1
                if errors < 3:
                    self._choose_order(error, errors)
                else:
                    self._restart()
        return False

    def fit(self) -> None:
        """`odeint` takes the order of the next step, and `solve_ivp` that of the last."""
        self.origin, self.width = self.reached, self.h
        self.degree = self.order if self.overshoots else self.last_order

    def _norm(self, x: Floats) -> float:
        return largest_ratio(x, self.scale, self.n)

    def _move(self, sign: float) -> None:
        """Shift the Taylor polynomial one step on, or back."""
        s = self.stride
        for first in range(self.order - 1, -1, -1):
            for k in range(first, self.order):
                add(self.y[k * s :], sign, self.y[(k + 1) * s :], s)

    def _correct(self, t: float) -> float:
        """Returns the error, or -1 if the corrector does not converge."""
        self.size = self._norm(self.y)
        self.stale = self.stale or abs(self.drift - 1) > 0.3 or self.age >= 20
        fresh = self.stale
        error = self._iterate(t)
        if error < 0 and self.stiff and not fresh:
            self.stale = True
            error = self._iterate(t)
        return error

    def _iterate(self, t: float) -> float:
        """Newton's method if the problem is stiff, and else fixed-point iteration."""
        n, f, correction, point = self.n, self.f, self.correction, self.point
        weight, divisor, slope = self.formula[0], self.formula[_SAME], self.y[self.stride :]
        copy(self.y, point, n)
        fill(correction, 0.0, n)
        before = worst = 0.0
        for k in range(3):
            self.rates(t, point, f)
            if self.stiff and self.stale:
                self._factor(t)
            for i in range(n):
                f[i] = self.h * f[i] - slope[i] - correction[i]
            if self.stiff:
                self.equation.matrix.solve(f)
                for i in range(n):
                    f[i] *= self.shift
            change = self._norm(f)
            for i in range(n):
                correction[i] += f[i]
                point[i] = self.y[i] + weight * correction[i]
            if change <= 100 * self.size * EPS:
                return self._norm(correction) / divisor
            if k > 0:
                rate = min(change / before, 1024.0)
                worst, self.convergence = max(worst, rate), max(0.2 * self.convergence, rate)
            left = change * min(1.0, 1.5 * self.convergence) / (divisor * 0.5 / (self.order + 2))
            if left <= 1 and (k > 0 or self.stiff):
                self.estimate = max(self.estimate, worst / (self.h * weight))
                if self.estimate != 0:
                    self.last_estimate = self.estimate
                return self._norm(correction) / divisor
            if k > 0 and change > 2 * before:
                break
            before = change
        return -1.0

    def _factor(self, t: float) -> None:
        self.linearise(t, self.point, self.f)
        self.nfev, self.nlu = self.nfev + self.n, self.njev
        self.jacobian_norm = self.equation.matrix.norm(self.scale)
        self.shift = 1 / (self.h * self.formula[0])
        self.equation.matrix.factor(self.shift)
        self.stale, self.drift, self.age, self.convergence = False, 1.0, 0, 0.7

    def _accept(self, error: float, end: float) -> None:
        self.t_old, self.reached, self.started = self.t, self.reached + self.h, True
        arrived = abs(self.reached - end) <= 100 * EPS * (abs(self.reached) + self.h)
        self.t, self.last_order = end if arrived else self.reached, self.order
        for k in range(self.order + 1):
            add(self.y[k * self.stride :], self.formula[k], self.correction, self.n)
        self.age, self.wait_to_switch = self.age + 1, self.wait_to_switch - 1
        if self.wait_to_switch < 0 and self._switches(error):
            self.growth = 10.0
            return
        self.wait -= 1
        if self.wait == 1:
            copy(self.correction, self.earlier, self.n)
        elif self.wait == 0:
            self._choose_order(error, 0)

    def _switches(self, error: float) -> bool:
        """Change to the other family if its steps would be longer. BDF has to win by five times."""
        order, rounding = self.order, EPS * self.size
        if order > _BDF:
            return False
        adams, bdf = _ADAMS_FORMULAS[order * _FORMULA :], _BDF_FORMULAS[order * _FORMULA :]
        ratio = adams[_SAME] * adams[order] / (bdf[_SAME] * bdf[order])
        adams_error, bdf_error = error, error * ratio
        norm = self.last_estimate * self.h
        if self.stiff:
            adams_error, bdf_error, norm = error / ratio, error, self.jacobian_norm * self.h
        by_adams, by_bdf = _gain(adams_error, order + 1, 1.2), _gain(bdf_error, order + 1, 1.2)
        if norm * by_adams > 1e-5:
            by_adams = min(by_adams, _STABLE[order] / norm)
        if self.stiff:
            expected = max(1e-3, by_adams) ** (1 / (order + 1)) * adams_error
            if by_adams < by_bdf or expected <= 1000 * rounding:
                return False
        elif error <= 100 * rounding or self.estimate == 0:
            if not self.restrained:
                return False
            by_bdf = 2.0
        elif by_bdf < 5 * by_adams:
            return False
        self.stiff, self.stale = not self.stiff, True
        self.wait_to_switch, self.last_estimate = 20, 0.0
        self._set_order(order)
        self._rescale(by_bdf if self.stiff else by_adams)
        return True

    def _choose_order(self, error: float, failures: int) -> None:
        """Take the order that allows the longest step."""
        order, s, formula = self.order, self.stride, self.formula
        lower, same, higher = 0.0, _gain(error, order + 1, 1.2), 0.0
        if order > 1:
            lower = _gain(self._norm(self.y[order * s :]) / formula[_LOWER], order, 1.3)
        norm = max(self.h * self.last_estimate, 1e-6)
        if failures == 0 and order < (_BDF if self.stiff else _ADAMS):
            add(self.earlier, -1.0, self.correction, self.n)
            higher = _gain(self._norm(self.earlier) / formula[_HIGHER], order + 2, 1.4)
            if not self.stiff:
                higher = min(higher, _STABLE[order + 1] / norm)
        if not self.stiff:
            lower, same = min(lower, _STABLE[order - 1] / norm), min(same, _STABLE[order] / norm)
            self.estimate = 0.0
        new, factor = order, same
        if higher > same and higher > lower:
            new, factor = order + 1, higher
        elif lower > same or higher > same:
            new, factor = order - 1, min(lower, 1.0) if failures > 0 else lower
        at_limit = not self.stiff and new <= order and factor * norm * 1.00001 >= _STABLE[new]
        if failures == 0 and factor < 1.1 and not at_limit:
            self.wait = 3
            return
        if new > order:
            for i in range(self.n):
                self.y[new * s + i] = self.correction[i] * (formula[order] / new)
        self._set_order(new)
        self._rescale(min(factor, 0.2) if failures > 1 else factor)
        if failures == 0:
            self.growth = 10.0

    def _restart(self) -> None:
        """After three failures the past is not to be trusted."""
        self.h *= 0.1
        self.rates(self.reached, self.y, self.f)
        for i in range(self.n):
            self.y[self.stride + i] = self.h * self.f[i]
        self.stale, self.wait = True, 5
        self._set_order(1)

    def _set_order(self, order: int) -> None:
        formulas, weight = _BDF_FORMULAS if self.stiff else _ADAMS_FORMULAS, self.formula[0]
        self.order, self.formula = order, formulas[order * _FORMULA :]
        self.drift *= self.formula[0] / weight

    def _rescale(self, factor: float) -> None:
        factor = min(factor, self.growth)
        factor /= max(1.0, self.h / self.max_step * factor)
        if not self.stiff:
            norm = max(self.h * self.last_estimate, 1e-6)
            self.restrained = factor * norm * 1.00001 >= _STABLE[self.order]
            if self.restrained:
                factor = _STABLE[self.order] / norm
        power = 1.0
        for k in range(1, max(self.order, self.last_order) + 1):
            power *= factor
            for i in range(k * self.stride, k * self.stride + self.n):
                self.y[i] *= power
        self.h, self.drift, self.wait = self.h * factor, self.drift * factor, self.order + 1


def _gain(error: float, order: int, caution: float) -> float:
    """By how much the step may grow, if its error goes with that power of it."""
    return 1 / (caution * error ** (1 / order) + caution * 1e-6)
