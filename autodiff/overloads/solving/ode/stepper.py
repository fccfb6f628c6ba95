"""What an integration method needs of an equation, and what every method offers.

Time always runs forward here. An equation that is solved backward is reflected, which is exact.
"""

import math
from abc import abstractmethod

import numpy as np

from autodiff.overloads.solving import drivers
from autodiff.overloads.solving.ode.newton_matrix import NewtonMatrix
from autodiff.staging.subset import Floats, Record, floats

EPS = float(np.finfo(float).eps)

DECLINED = drivers.DECLINED
TOO_MANY, FAILED, STIFF, SLIDES, NO_SURFACE, COINCIDENT, JUMPS = range(DECLINED + 1, DECLINED + 8)
"""Why a routine aborts. The routine that raises one says what it means."""


class Equation(Record):
    """z' = rates(t, z).

    The unknowns are `blocks` vectors that share the Jacobian in `matrix`, and after them integrals,
    which no rate depends on.
    """

    size: int
    blocks: int
    matrix: NewtonMatrix

    @abstractmethod
    def rates(self, t: float, z: Floats, out: Floats) -> None: ...

    @abstractmethod
    def linearise(self, t: float, z: Floats, rates: Floats, steps: Floats) -> None:
        """Fill in the Jacobian. Differences, if they are used, take those `steps`."""

    @abstractmethod
    def couple(self, z: Floats, integrals: Floats) -> None:
        """Add to `integrals` the change of their rates for a change `z`, as last linearised."""


class Stepper(Record):
    """A method, at the time `t` of a solve. Set `rtol`, `atol` and `max_step`, then `start` it.

    After `fit`, the last step is a polynomial in `u = (t - origin) / width`, in Newton's form:
    `c[0] + (u - nodes[0]) * (c[1] + (u - nodes[1]) * ...)`, where each `c[i]` is a vector.
    """

    equation: Equation
    n: int
    stride: int  # between the vectors in one array
    rtol: Floats
    atol: Floats
    scale: Floats  # the error that is allowed in each unknown
    max_step: float
    overshoots: bool  # it serves `odeint`
    t: float
    t_old: float
    y: Floats
    h: float  # the next step
    stiffness: float  # an explicit method's estimate of h times the largest eigenvalue
    nfev: int
    njev: int
    nlu: int
    degree: int
    origin: float
    width: float
    nodes: Floats
    coefficients: Floats
    steps: Floats

    def __init__(self, equation: Equation) -> None:
        pass

    @abstractmethod
    def start(self, t: float, y: Floats, end: float, h: float) -> None:
        """Begin, or begin again. Without a first step `h`, it chooses one."""

    @abstractmethod
    def step(self, end: float) -> bool:
        """Take one step, not beyond `end`. Returns False, and stays where it is, if it cannot."""

    @abstractmethod
    def fit(self) -> None: ...

    def prepare(self, equation: Equation, degree: int) -> None:
        self.equation, self.n, self.degree = equation, equation.size, degree
        self.stride, self.max_step = (equation.size + 3) // 4 * 4, math.inf
        self.rtol, self.atol, self.scale = self.vectors(1), self.vectors(1), self.vectors(1)
        self.y, self.steps = self.vectors(1), self.vectors(1)
        self.nodes, self.coefficients = floats(degree), self.vectors(degree + 1)

    def vectors(self, count: int) -> Floats:
        return floats(count * self.stride)

    def rates(self, t: float, y: Floats, out: Floats) -> None:
        self.nfev += 1
        self.equation.rates(t, y, out)

    def interpolate(self, t: float, out: Floats) -> None:
        u = (t - self.origin) / self.width
        horner(self.coefficients, self.nodes, self.degree, self.stride, u, self.n, out)

    def set_scale(self, y: Floats, other: Floats) -> None:
        for i in range(self.n):
            self.scale[i] = self.atol[i] + max(abs(other[i]), abs(y[i])) * self.rtol[i]

    def norm(self, x: Floats) -> float:
        """The root mean square, in units of `scale`."""
        total = 0.0
        for i in range(self.n):
            ratio = x[i] / self.scale[i]
            total += ratio * ratio
        return math.sqrt(total / self.n)

    def first_step(self, f: Floats, end: float, order: int, point: Floats, slope: Floats) -> float:
        """The rule of Hairer, Nørsett and Wanner, section II.4, with SciPy's constants."""
        span = end - self.t
        self.set_scale(self.y, self.y)
        size, speed = self.norm(self.y), self.norm(f)
        h = min(1e-6 if size < 1e-5 or speed < 1e-5 else 0.01 * size / speed, span)
        for i in range(self.n):
            point[i] = self.y[i] + h * f[i]
        self.rates(self.t + h, point, slope)
        for i in range(self.n):
            slope[i] -= f[i]
        bend = self.norm(slope) / h
        if speed <= 1e-15 and bend <= 1e-15:
            return min(100 * h, max(1e-6, h * 1e-3), span, self.max_step)
        return min(100 * h, (0.01 / max(speed, bend)) ** (1 / (order + 1)), span, self.max_step)

    def linearise(self, t: float, y: Floats, f: Floats) -> None:
        """Steps of differences are large enough that rounding in `f` does not reach `h * J`."""
        self.njev += 1
        least = 1000 * self.h * EPS * self.n * largest_ratio(f, self.scale, self.n)
        for i in range(self.n):
            floor = (least if least > 0 else 1.0) * self.scale[i]
            self.steps[i] = max(math.sqrt(EPS) * abs(y[i]), floor)
        self.equation.linearise(t, y, f, self.steps)


def horner(
    c: Floats, nodes: Floats, degree: int, stride: int, u: float, n: int, out: Floats
) -> None:
    """A polynomial in Newton's form; see `Stepper`. Four entries at a time make short vectors."""
    for i in range(0, n - 3, 4):
        top = c[degree * stride + i :]
        w, x, y, z = top[0], top[1], top[2], top[3]
        for k in range(degree - 1, -1, -1):
            row, v = c[k * stride + i :], u - nodes[k]
            w, x, y, z = row[0] + v * w, row[1] + v * x, row[2] + v * y, row[3] + v * z
        out[i], out[i + 1], out[i + 2], out[i + 3] = w, x, y, z
    for i in range(n - n % 4, n):
        x = c[degree * stride + i]
        for k in range(degree - 1, -1, -1):
            x = c[k * stride + i] + (u - nodes[k]) * x
        out[i] = x


def combine(
    weights: Floats, count: int, vectors: Floats, stride: int, h: float, out: Floats
) -> None:
    """out = h * (weights @ vectors), for a `stride` that is a multiple of four."""
    for i in range(0, stride, 4):
        w = x = y = z = 0.0
        for k in range(count):
            row, v = vectors[k * stride + i :], weights[k]
            w, x, y, z = w + v * row[0], x + v * row[1], y + v * row[2], z + v * row[3]
        out[i], out[i + 1], out[i + 2], out[i + 3] = h * w, h * x, h * y, h * z


def copy(source: Floats, target: Floats, n: int) -> None:
    for i in range(n):
        target[i] = source[i]


def fill(target: Floats, value: float, n: int) -> None:
    for i in range(n):
        target[i] = value


def add(target: Floats, factor: float, source: Floats, n: int) -> None:
    for i in range(n):
        target[i] += factor * source[i]


def dot(x: Floats, y: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += x[i] * y[i]
    return total


def largest(x: Floats, n: int) -> float:
    found = 0.0
    for i in range(n):
        found = max(found, abs(x[i]))
    return found


def largest_ratio(x: Floats, scale: Floats, n: int) -> float:
    found = 0.0
    for i in range(n):
        found = max(found, abs(x[i]) / scale[i])
    return found


def is_finite(x: Floats, n: int) -> bool:
    count = 0
    for i in range(n):
        count += int(math.isfinite(x[i]))
    return count == n


def spacing(t: float) -> float:
    return math.nextafter(t, math.inf) - t
