"""The explicit Runge-Kutta methods, with SciPy's tableaux and its control of the step."""

import math
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.overloads.solving.ode.stepper import Equation, Stepper, add, combine, copy, spacing
from autodiff.staging.subset import Floats

_SAFETY, _SHRINK, _GROW = 0.9, 0.2, 10.0
_ROW = 16  # the most stages


def _tableau(method: Any) -> Floats:
    """Rows of `_ROW` numbers: sizes, the stages' times, the nodes of the polynomial, two sets of
    weights for the error, the weights of each stage, and those of each coefficient."""
    stages = [*method.A, method.B, *getattr(method, "A_EXTRA", ())]
    times = [*method.C, 1, *getattr(method, "C_EXTRA", ())]
    if method is integrate.DOP853:  # its polynomial has the factors u and 1 - u in turn
        first, last, b = np.eye(13)[0], np.eye(13)[12], np.append(method.B, 0)
        terms = [b, first - b, 2 * b - first - last, *method.D]
        dense = [(-1) ** ((i + 1) // 2) * term for i, term in enumerate(terms)]
        nodes, errors = np.arange(7) % 2, [method.E5, method.E3]
    else:
        dense, nodes, errors = list(method.P.T), np.zeros(0), [method.E, []]
    sizes = method.n_stages, len(stages), method.error_estimator_order, len(dense)
    rows = [sizes, times, nodes, *errors, *stages, *dense]
    return np.concatenate([np.pad(np.array(row, float), (0, _ROW - len(row))) for row in rows])


_RK23, _RK45, _DOP853 = map(_tableau, (integrate.RK23, integrate.RK45, integrate.DOP853))


class RungeKutta(Stepper):
    """An explicit Stepper with an embedded estimate of its error. A subclass loads a tableau."""

    stages: int  # of a step. The next is the rate at its end, and any more serve the polynomial.
    all_stages: int
    order: int  # of the estimate of the error
    times: Floats
    errors: Floats
    weights: Floats
    k: Floats
    y_old: Floats
    point: Floats
    new: Floats
    error: Floats

    def load(self, equation: Equation, tableau: Floats) -> None:
        self.prepare(equation, int(tableau[3]))
        self.stages, self.all_stages, self.order = int(tableau[0]), int(tableau[1]), int(tableau[2])
        self.times, self.nodes = tableau[_ROW:], tableau[2 * _ROW :]
        self.errors, self.weights = tableau[3 * _ROW :], tableau[5 * _ROW :]
        self.k, self.y_old, self.new = (
            self.vectors(self.all_stages),
            self.vectors(1),
            self.vectors(1),
        )
        self.point, self.error = self.vectors(1), self.vectors(1)

    def start(self, t: float, y: Floats, end: float, h: float) -> None:
        self.t, self.h, f = t, h, self.k[self.stages * self.stride :]
        copy(y, self.y, self.n)
        self.rates(t, self.y, f)
        if h == 0:
            self.h = self.first_step(f, end, self.order, self.point, self.error)

    def step(self, end: float) -> bool:
        t, least, rejected = self.t, 10 * spacing(self.t), False
        h = self.max_step if self.h > self.max_step else max(self.h, least)
        copy(self.k[self.stages * self.stride :], self.k, self.n)
        while h >= least:
            t_new = min(t + h, end)
            h = t_new - t
            for stage in range(1, self.stages):
                self._evaluate(stage, t, self.y, h, self.point)
            self._evaluate(self.stages, t, self.y, h, self.new)
            error = self._error(h)
            factor = _SAFETY * error ** (-1 / (self.order + 1))
            if error < 1:
                self.h = h * min(1.0 if rejected else _GROW, factor)
                self.t_old, self.t, self.stiffness = t, t_new, h * self._eigenvalue()
                self.y_old, self.y, self.new = self.y, self.new, self.y_old
                return True
            h *= max(_SHRINK, factor)
            rejected = True
        return False

    def fit(self) -> None:
        self.origin, self.width = self.t_old, self.t - self.t_old
        for stage in range(self.stages + 1, self.all_stages):
            self._evaluate(stage, self.t_old, self.y_old, self.width, self.point)
        copy(self.y_old, self.coefficients, self.n)
        for i in range(self.degree):
            weights = self.weights[(self.all_stages + i) * _ROW :]
            term = self.coefficients[(i + 1) * self.stride :]
            combine(weights, self.all_stages, self.k, self.stride, self.width, term)

    def _evaluate(self, stage: int, t: float, y: Floats, h: float, point: Floats) -> None:
        combine(self.weights[stage * _ROW :], stage, self.k, self.stride, h, point)
        add(point, 1.0, y, self.stride)
        self.rates(t + self.times[stage] * h, point, self.k[stage * self.stride :])

    def _error(self, h: float) -> float:
        self.set_scale(self.y, self.new)
        combine(self.errors, self.stages + 1, self.k, self.stride, h, self.error)
        error = self.norm(self.error)
        if self.all_stages == self.stages + 1 or error == 0:
            return error
        combine(self.errors[_ROW:], self.stages + 1, self.k, self.stride, h, self.error)
        rough = self.norm(self.error)
        return error * error / math.sqrt(error * error + 0.01 * rough * rough)

    def _eigenvalue(self) -> float:
        """An estimate of the magnitude of the Jacobian's largest eigenvalue.

        It comes from the last two stages, which but for RK23 are at the same time.
        """
        before, rise, run = self.k[(self.stages - 1) * self.stride :], 0.0, 0.0
        for i in range(self.n):
            rise = max(rise, abs(before[self.stride + i] - before[i]))
            run = max(run, abs(self.new[i] - self.point[i]))
        return rise / run if run > 0 else 0.0


class RK23(RungeKutta):
    """Bogacki and Shampine's pair of orders 3 and 2."""

    def __init__(self, equation: Equation) -> None:
        self.load(equation, _RK23)


class RK45(RungeKutta):
    """Dormand and Prince's pair of orders 5 and 4."""

    def __init__(self, equation: Equation) -> None:
        self.load(equation, _RK45)


class DOP853(RungeKutta):
    """Dormand and Prince's method of order 8."""

    def __init__(self, equation: Equation) -> None:
        self.load(equation, _DOP853)
