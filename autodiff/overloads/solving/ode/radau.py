"""The Radau IIA method of order 5, with SciPy's control of the step and of Newton's method.

See Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8. In the eigenbasis
of the tableau, the three stages decouple into one real and one complex linear system.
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
from autodiff.staging.subset import Floats

_ITERATIONS, _SHRINK, _GROW = 6, 0.2, 10.0
_TIMES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3
_POLYNOMIAL = np.linalg.inv(_TIMES[:, None] ** np.arange(1, 4))  # its coefficients, by the stages


def _eigenbasis() -> tuple[float, float, float, Floats]:
    inverse_tableau = np.arange(1, 4) * _TIMES[:, None] ** np.arange(3) @ _POLYNOMIAL
    values, vectors = np.linalg.eig(inverse_tableau)
    _, real, upper = np.argsort(values.imag)
    vectors = vectors / vectors[2]
    pair = vectors[:, upper]
    basis = np.stack([vectors[:, real].real, pair.real, pair.imag], 1)
    return values[real].real, values[upper].real, -values[upper].imag, basis


_REAL, _SHIFT, _TURN, _BASIS = _eigenbasis()
_INVERSE_BASIS = np.linalg.inv(_BASIS)


class Radau(Stepper):
    """The Stepper of SciPy's `Radau`: implicit, with three stages."""

    f: Floats
    z: Floats  # each stage less y
    w: Floats  # the same in the eigenbasis
    stages: Floats  # their rates
    change: Floats
    point: Floats
    error: Floats
    factored: float  # the step of the factors, or 0
    fresh: bool  # whether the Jacobian is that of y
    continues: bool  # whether there was a step before
    h_old: float
    error_old: float
    iterations: int
    rate: float

    def __init__(self, equation: Equation) -> None:
        self.prepare(equation, 3)
        self.f, self.point, self.error = self.vectors(1), self.vectors(1), self.vectors(1)
        self.z, self.w = self.vectors(3), self.vectors(3)
        self.stages, self.change = self.vectors(3), self.vectors(3)

    def start(self, t: float, y: Floats, end: float, h: float) -> None:
        self.t, self.h, self.h_old, self.continues = t, h, 0.0, False
        copy(y, self.y, self.n)
        self.rates(t, self.y, self.f)
        if h == 0:
            self.h = self.first_step(self.f, end, 3, self.point, self.error)
        self._renew_jacobian()

    def step(self, end: float) -> bool:
        t, least, rejected = self.t, 10 * spacing(self.t), False
        h = self.max_step if self.h > self.max_step else max(self.h, least)
        if h != self.h:
            self.h_old = 0.0
        while h >= least:
            t_new = min(t + h, end)
            h = t_new - t
            converged = self._collocate(h)
            if not converged and not self.fresh:
                self._renew_jacobian()
                converged = self._collocate(h)
            if not converged:
                h, self.factored = h / 2, 0.0
                continue
            error = self._error(h, rejected)
            factor = 0.9 * (2 * _ITERATIONS + 1) / (2 * _ITERATIONS + self.iterations)
            factor *= error**-0.25
            if self.h_old != 0 and error != 0:
                factor *= min(1.0, h / self.h_old * (self.error_old / error) ** 0.25)
            if error <= 1:
                self._accept(t_new, error, min(_GROW, factor))
                return True
            h, self.factored, rejected = h * max(_SHRINK, factor), 0.0, True
        return False

    def fit(self) -> None:
        pass

    def _accept(self, t: float, error: float, factor: float) -> None:
        self.t_old, self.origin, self.width, self.t = self.t, self.t, t - self.t, t
        copy(self.y, self.coefficients, self.n)
        self._transform(_POLYNOMIAL, self.z, self.coefficients[self.stride :])
        add(self.y, 1.0, self.z[2 * self.stride :], self.n)
        self.rates(t, self.y, self.f)
        slow = self.iterations > 2 and self.rate > 1e-3
        if slow or factor >= 1.2:
            self.factored = 0.0
        else:
            factor = 1.0
        self.h_old, self.error_old, self.h = self.h, error, self.width * factor
        self.fresh, self.continues = False, True
        if slow:
            self._renew_jacobian()

    def _renew_jacobian(self) -> None:
        self.set_scale(self.y, self.y)
        self.linearise(self.t, self.y, self.f)
        self.fresh, self.factored = True, 0.0

    def _transform(self, matrix: Floats, source: Floats, target: Floats) -> None:
        a, b, c = matrix[0], matrix[1], matrix[2]
        d, e, f = matrix[3], matrix[4], matrix[5]
        g, h, k, s = matrix[6], matrix[7], matrix[8], self.stride
        for i in range(s):
            x, y, z = source[i], source[s + i], source[2 * s + i]
            target[i] = a * x + b * y + c * z
            target[s + i] = d * x + e * y + f * z
            target[2 * s + i] = g * x + h * y + k * z

    def _collocate(self, h: float) -> bool:
        """Solve for the stages by Newton's method, from the polynomial of the last step."""
        n, s, z, w, change = self.n, self.stride, self.z, self.w, self.change
        if self.factored == 0:
            self.equation.matrix.factor(_REAL / h)
            self.equation.matrix.factor_complex(_SHIFT / h, _TURN / h)
            self.factored, self.nlu = h, self.nlu + 2
        fill(z, 0.0, 3 * s)
        for stage in range(3 if self.continues else 0):
            self.interpolate(self.t + h * _TIMES[stage], z[stage * s :])
            add(z[stage * s :], -1.0, self.y, n)
        self._transform(_INVERSE_BASIS, z, w)
        self.set_scale(self.y, self.y)
        tolerance = max(10 * EPS / self.rtol[0], min(0.03, math.sqrt(self.rtol[0])))
        real, shift, turn, before = _REAL / h, _SHIFT / h, _TURN / h, 0.0
        for k in range(_ITERATIONS):
            for stage in range(3):
                for i in range(n):
                    self.point[i] = self.y[i] + z[stage * s + i]
                self.rates(self.t + h * _TIMES[stage], self.point, self.stages[stage * s :])
            if not is_finite(self.stages, 3 * s):
                return False
            self._transform(_INVERSE_BASIS, self.stages, change)
            for i in range(n):
                change[i] -= real * w[i]
                change[s + i] -= shift * w[s + i] - turn * w[2 * s + i]
                change[2 * s + i] -= shift * w[2 * s + i] + turn * w[s + i]
            self._solve_real(change)
            self._solve_complex(change[s:], change[2 * s :])
            a, b, c = self.norm(change), self.norm(change[s:]), self.norm(change[2 * s :])
            size = math.sqrt((a * a + b * b + c * c) / 3)
            self.iterations, self.rate = k + 1, size / before
            remaining = self.rate / (1 - self.rate) * size
            if k > 0 and not (
                self.rate < 1 and remaining * self.rate ** (_ITERATIONS - k - 1) <= tolerance
            ):
                return False
            add(w, 1.0, change, 3 * s)
            self._transform(_BASIS, w, z)
            if size == 0 or (k > 0 and remaining < tolerance):
                return True
            before = size
        return False

    def _error(self, h: float, again: bool) -> float:
        n, error, weighted = self.n, self.error, self.change
        combine(_ERROR, 3, self.z, self.stride, 1 / h, weighted)
        for i in range(n):
            error[i] = self.f[i] + weighted[i]
            self.point[i] = self.y[i] + self.z[2 * self.stride + i]
        self._solve_real(error)
        self.set_scale(self.y, self.point)
        if again and self.norm(error) > 1:  # a second estimate, which damps stiff components
            for i in range(n):
                self.point[i] = self.y[i] + error[i]
            self.rates(self.t, self.point, error)
            add(error, 1.0, weighted, n)
            self._solve_real(error)
        return self.norm(error)

    def _solve_real(self, b: Floats) -> None:
        equation, n = self.equation, self.equation.matrix.n
        for block in range(equation.blocks):
            equation.matrix.solve(b[block * n :])
        equation.couple(b, b[n:])
        for i in range(equation.blocks * n, self.n):
            b[i] *= self.factored / _REAL

    def _solve_complex(self, x: Floats, y: Floats) -> None:
        equation, n = self.equation, self.equation.matrix.n
        for block in range(equation.blocks):
            equation.matrix.solve_complex(x[block * n :], y[block * n :])
        equation.couple(x, x[n:])
        equation.couple(y, y[n:])
        inverse = self.factored / (_SHIFT * _SHIFT + _TURN * _TURN)
        a, b = _SHIFT * inverse, _TURN * inverse
        for i in range(equation.blocks * n, self.n):
            x[i], y[i] = a * x[i] + b * y[i], a * y[i] - b * x[i]
