"""The numerical differentiation formulas of orders 1 to 5, as SciPy's BDF controls them.

See Shampine and Reichelt, The MATLAB ODE Suite. The past is kept as backward differences at equal
steps, which are resampled when the step changes.
"""

import math

import numpy as np

from autodiff.overloads.solving.ode.stepper import (
    EPS,
    Equation,
    Stepper,
    add,
    combine,
    copy,
    fill,
    is_finite,
    spacing,
)
from autodiff.staging.subset import Floats, floats

_HIGHEST, _ITERATIONS, _SHRINK, _GROW = 5, 4, 0.2, 10.0
_KAPPA = np.array([0, -0.185, -1 / 9, -0.0823, -0.0415, 0])
_GAMMA = np.append(0, np.cumsum(1 / np.arange(1, _HIGHEST + 1)))
_ALPHA = (1 - _KAPPA) * _GAMMA
_ERROR = _KAPPA * _GAMMA + 1 / np.arange(1, _HIGHEST + 2)
_ONES = np.ones(_HIGHEST + 1)


class BDF(Stepper):
    """The Stepper of SciPy's `BDF`: implicit, with a varying order."""

    order: int
    equal_steps: int
    differences: Floats
    shift: float  # of the factors, or 0
    new: Floats
    past: Floats
    correction: Floats
    f: Floats
    weights: Floats
    iterations: int

    def __init__(self, equation: Equation) -> None:
        self.prepare(equation, _HIGHEST)
        self.differences, self.weights = self.vectors(_HIGHEST + 3), floats(_HIGHEST + 1)
        self.new, self.past = self.vectors(1), self.vectors(1)
        self.correction, self.f = self.vectors(1), self.vectors(1)
        for i in range(_HIGHEST):
            self.nodes[i] = -i

    def start(self, t: float, y: Floats, end: float, h: float) -> None:
        self.t, self.h, self.order, self.equal_steps, self.shift = t, h, 1, 0, 0.0
        copy(y, self.y, self.n)
        self.rates(t, self.y, self.f)
        if h == 0:
            self.h = self.first_step(self.f, end, 1, self.new, self.past)
        self.set_scale(self.y, self.y)
        self.linearise(t, self.y, self.f)
        for i in range(self.n):
            self.differences[i], self.differences[self.stride + i] = y[i], self.f[i] * self.h

    def step(self, end: float) -> bool:
        t, least, fresh = self.t, 10 * spacing(self.t), False
        if self.h > self.max_step or self.h < least:
            self._resample((self.max_step if self.h > self.max_step else least) / self.h)
            self.h = min(max(self.h, least), self.max_step)
        while self.h >= least:
            t_new = t + self.h
            if t_new > end:
                t_new, self.shift = end, 0.0
                self._resample((end - t) / self.h)
            self.h = t_new - t
            converged = self._correct(t_new, False)
            if not converged and not fresh:
                converged, fresh = self._correct(t_new, True), True
            if not converged:
                self.shift = 0.0
                self._resample(0.5)
                continue
            safety = 0.9 * (2 * _ITERATIONS + 1) / (2 * _ITERATIONS + self.iterations)
            self.set_scale(self.new, self.new)
            error = _ERROR[self.order] * self.norm(self.correction)
            if error <= 1:
                self._accept(t_new, error, safety)
                return True
            self._resample(max(_SHRINK, safety * error ** (-1 / (self.order + 1))))
        return False

    def fit(self) -> None:
        self.origin, self.width, self.degree, factorial = self.t, self.h, self.order, 1.0
        for k in range(self.order + 1):
            factorial *= max(k, 1)
            for i in range(k * self.stride, k * self.stride + self.n):
                self.coefficients[i] = self.differences[i] / factorial

    def _correct(self, t: float, renew: bool) -> bool:
        """Predict the new value, and correct it by Newton's method."""
        n, order, f, new, matrix = self.n, self.order, self.f, self.new, self.equation.matrix
        combine(_ONES, order + 1, self.differences, self.stride, 1.0, new)
        combine(_GAMMA, order + 1, self.differences, self.stride, 1 / _ALPHA[order], self.past)
        self.set_scale(new, new)
        if renew:
            self.equation.rates(t, new, f)
            self.linearise(t, new, f)
        if renew or self.shift == 0:
            self.shift, self.nlu = _ALPHA[order] / self.h, self.nlu + 1
            matrix.factor(self.shift)
        fill(self.correction, 0.0, n)
        tolerance = max(10 * EPS / self.rtol[0], min(0.03, math.sqrt(self.rtol[0])))
        weight, before = self.h / _ALPHA[order], 0.0
        for k in range(_ITERATIONS):
            self.rates(t, new, f)
            if not is_finite(f, n):
                return False
            for i in range(n):
                f[i] = self.shift * (weight * f[i] - self.past[i] - self.correction[i])
            matrix.solve(f)
            size, self.iterations = self.norm(f), k + 1
            rate = size / before
            remaining = rate / (1 - rate) * size
            if k > 0 and not (rate < 1 and remaining * rate ** (_ITERATIONS - k - 1) <= tolerance):
                return False
            add(new, 1.0, f, n)
            add(self.correction, 1.0, f, n)
            if size == 0 or (k > 0 and remaining < tolerance):
                return True
            before = size
        return False

    def _accept(self, t: float, error: float, safety: float) -> None:
        n, s, order, d = self.n, self.stride, self.order, self.differences
        self.t_old, self.t, self.y, self.new = self.t, t, self.new, self.y
        for i in range(n):
            d[(order + 2) * s + i] = self.correction[i] - d[(order + 1) * s + i]
            d[(order + 1) * s + i] = self.correction[i]
        for k in range(order, -1, -1):
            add(d[k * s :], 1.0, d[(k + 1) * s :], n)
        self.equal_steps += 1
        if self.equal_steps <= order:
            return
        best = error ** (-1 / (order + 1))
        if order > 1:
            lower = (_ERROR[order - 1] * self.norm(d[order * s :])) ** (-1 / order)
            if lower >= best:
                best, self.order = lower, order - 1
        if order < _HIGHEST:
            higher = (_ERROR[order + 1] * self.norm(d[(order + 2) * s :])) ** (-1 / (order + 2))
            if higher > best:
                best, self.order = higher, order + 1
        self.shift = 0.0
        self._resample(min(_GROW, safety * best))

    def _resample(self, factor: float) -> None:
        """Multiply the step by `factor`. The new k-th difference is a sum over k + 1 new points."""
        order, s, weights = self.order, self.stride, self.weights
        for k in range(1, order + 1):
            fill(weights, 0.0, order + 1)
            binomial = 1.0
            for point in range(1, k + 1):
                binomial *= (point - 1 - k) / point
                basis = 1.0
                for i in range(1, order + 1):
                    basis *= (i - 1 - factor * point) / i
                    weights[i] += binomial * basis
            rest = self.differences[k * s :]  # lower differences add nothing to this one
            combine(weights[k:], order + 1 - k, rest, s, 1.0, rest)
        self.h, self.equal_steps = self.h * factor, 0
