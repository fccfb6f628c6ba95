"""Bessel and hypergeometric functions of a real argument, at complex orders and parameters.

A formula gives NaN where it has not converged. `parameters` differentiates them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gradients.operation import Array
from gradients.rules.special.tools import sp

Function = Callable[..., Array]

_MOST_TERMS = 4000


class Formula(NamedTuple):
    """One way to compute a function."""

    serves: Function  # of the argument: where it is worth trying
    function: Function  # of the parameters and the argument
    less_one: bool = False  # it leaves out the first term, 1, which would drown a tiny slope
    degenerates: int | None = None  # a parameter that must be off the real line in any case


class Family(NamedTuple):
    """One of SciPy's functions."""

    formulas: Sequence[Formula]
    slope: Function  # by the argument; takes a formula's function first
    is_regular: Function = np.isfinite  # of the argument: where all derivatives exist
    poles: int | None = None  # the parameter that has poles at 0, -1, -2 and so on


def _tail(upper: Sequence[Array], lower: Sequence[Array], z: Array) -> Array:
    """The hypergeometric series without its first term. A divergent one is taken as asymptotic."""
    asymptotic = len(upper) > len(lower) + 1
    # Terms may grow again until each parameter has passed through zero.
    least = (
        0
        if asymptotic
        else 2 * np.max(np.broadcast_arrays(*[-x.real for x in (*upper, *lower)]), 0)
    )
    term, total, going = 1.0, 0j, np.True_
    for k in range(_MOST_TERMS):
        ratio = z / (k + 1)
        for a in upper:
            ratio = ratio * (a + k)
        for b in lower:
            ratio = ratio / (b + k)
        term = term * ratio
        total = total + term
        if k % 4 == 3:
            small = (np.abs(term) <= 1e-17 * np.abs(total)) & (np.abs(ratio) < 1) & (k > least)
            going = going & ~small & (term != 0) & np.isfinite(total)
            if not going.any():
                break
            term = term * going
    return np.where(going, np.nan, total)


def _series(upper: Sequence[Array], lower: Sequence[Array], z: Array) -> Array:
    return 1 + _tail(upper, lower, z)


def _gammas(upper: Sequence[Array], lower: Sequence[Array], log_factor: Array = 0) -> Array:
    """exp(log_factor) times a quotient of gamma functions."""
    for x in upper:
        log_factor = log_factor + sp.loggamma(x + 0j)
    for x in lower:
        pole = (x.real <= 0) & (x == x.real.round())
        log_factor = np.where(pole, -np.inf, log_factor - sp.loggamma(x + 0j))
    return np.exp(log_factor)


def _miller(v: Array, x: Array) -> Array:
    """J by its ratios, from far above, and Neumann's sum for (x / 2) ** v (DLMF 3.6, 10.23.15)."""
    steps = np.floor(v.real)
    base, top = v - steps + 1, max(np.max(x), np.max(steps))
    if max(top, -np.min(steps)) > 10 * _MOST_TERMS:
        return v * x * np.nan
    ratio, total, product = 0, 0, 1  # J(base + n) / J(base + n - 1); the sum, by Horner's rule
    for n in range(2 * int(top / 2 + 4 * top**0.5 + 15), min(int(np.min(steps)) - 1, 0), -1):
        above, ratio = ratio, x / (2 * (base + n) - x * ratio)
        if n > 0 and n % 2:
            k = n // 2
            total = base + 2 * k + total * (base + k) / (k + 1) * ratio * above
        if n > 0:
            product = np.where(n < steps, product * ratio, product)
        else:
            product = np.where(n >= steps, product / ratio, product)
    return _gammas([], [base], base * np.log(x / 2)) / total * product


def _reflected(v: Array, x: Array) -> Array:
    """Y, by DLMF 10.2.3."""
    return (_miller(v, x) * sp._cospi(v) - _miller(-v, x)) / sp._sinpi(v)


def _hankel(v: Array, x: Array, turn: complex) -> Array:
    """Hankel's expansion for large x (DLMF 10.17.5). `turn` is i for the first kind, else -i."""
    wave = np.exp(turn * x) * np.exp(-turn * np.pi * (v / 2 + 0.25))
    return np.sqrt(2 / (np.pi * x)) * wave * _series([0.5 + v, 0.5 - v], [], 0.5 / (turn * x))


def _bessel(near: Function, first: complex, second: complex) -> Family:
    """The function that is that combination of the two Hankel functions."""
    far = lambda v, x: first * _hankel(v, x, 1j) + second * _hankel(v, x, -1j)
    formulas = Formula(lambda x: x > 40, far), Formula(lambda x: x > 0, near)
    return Family(formulas, lambda f, v, x: (f(v - 1, x) - f(v + 1, x)) / 2, lambda x: x > 0)


def _as_bessel(formula: Formula) -> Formula:
    """0F1 at a negative argument (DLMF 10.16.9)."""
    return Formula(
        lambda z: formula.serves(2 * np.sqrt(-z)),
        lambda b, z: (
            _gammas([b], [], (1 - b) / 2 * np.log(-z)) * formula.function(b - 1, 2 * np.sqrt(-z))
        ),
    )


def _kummer_far_left(a: Array, b: Array, z: Array) -> Array:
    """DLMF 13.7.2, whose other term is below exp(z)."""
    return _gammas([b], [b - a], -a * np.log(-z)) * _series([a, a - b + 1], [], -1 / z)


def _gauss_near_one(a: Array, b: Array, c: Array, gap: Array) -> Array:
    """2F1 at 1 - gap (DLMF 15.8.4)."""
    s = c - a - b
    power = np.where((gap == 0) & (s.real > 0), 0, np.exp(s * np.log(gap)))
    regular = _gammas([c, s], [c - a, c - b]) * _series([a, b], [1 - s], gap)
    return regular + power * _gammas([c, -s], [a, b]) * _series([c - a, c - b], [1 + s], gap)


def _tricomi(a: Array, b: Array, z: Array) -> Array:
    """U by its integral at a larger `a`, and then the recurrence (DLMF 13.4.4, 13.3.7)."""
    steps = int(np.max(np.ceil(3 - a.real), initial=0))
    a = a + steps
    above, here = _tricomi_integral(a + 1, b, z), _tricomi_integral(a, b, z)
    for _ in range(steps):
        above, here, a = here, (2 * a + z - b) * here - a * (a - b + 1) * above, a - 1
    return here


def _tricomi_integral(a: Array, b: Array, z: Array) -> Array:
    """The trapezoidal rule in u = log t. Every other node alone must nearly agree."""
    a, b, z = (x[..., None] for x in (a, b, z))
    low = np.log(a.real / (z + np.abs(b - a - 1))) - 1 - 40 / a.real
    width = np.log((2 * (a.real + np.abs(b)) + 60) / z) - low
    u = low + width * np.linspace(0, 1, 256)
    terms = _gammas([], [a], a * u + (b - a - 1) * np.logaddexp(0, u) - z * np.exp(u)) * width / 255
    even, odd = terms[..., ::2].sum(-1), terms[..., 1::2].sum(-1)
    return np.where(np.abs(even - odd) <= 1e-6 * np.abs(even), even + odd, np.nan)


def _confluent(serves: Function) -> Formula:
    return Formula(serves, lambda a, b, z: _tail([a], [b], z), less_one=True)


def _gauss(serves: Function) -> Formula:
    return Formula(serves, lambda a, b, c, z: _tail([a, b], [c], z), less_one=True)


def _pfaff(serves: Function) -> Formula:
    """2F1 at a negative argument (DLMF 15.8.1)."""
    return Formula(serves, lambda a, b, c, z: (1 - z) ** -a * _series([a, c - b], [c], z / (z - 1)))


_J = _bessel(_miller, 0.5, 0.5)
FAMILIES = {
    "jv": _J,
    "yv": _bessel(_reflected, -0.5j, 0.5j),
    "hyp0f1": Family(
        [
            Formula(lambda z: z > -100, lambda b, z: _tail([], [b], z), less_one=True),
            *map(_as_bessel, _J.formulas),
        ],
        lambda f, b, z: f(b + 1, z) / b,
        poles=0,
    ),
    "hyp1f1": Family(
        [
            _confluent(lambda z: z > -2),
            Formula(lambda z: z < -200, _kummer_far_left),
            Formula(lambda z: z < 0, lambda a, b, z: np.exp(z) * _series([b - a], [b], -z)),
            _confluent(lambda z: z <= -2),
        ],
        lambda f, a, b, z: a / b * f(a + 1, b + 1, z),
        poles=1,
    ),
    "hyp2f1": Family(
        [
            _gauss(lambda z: (z >= -0.5) & (z <= 0.9)),
            _pfaff(lambda z: (z >= -9) & (z < 0)),
            Formula(
                lambda z: (z > 0.5) & (z <= 1), lambda a, b, c, z: _gauss_near_one(a, b, c, 1 - z)
            ),
            Formula(
                lambda z: z < -1,
                lambda a, b, c, z: (1 - z) ** -a * _gauss_near_one(a, c - b, c, 1 / (1 - z)),
                degenerates=0,
            ),
            _pfaff(lambda z: z < -9),
            _gauss(lambda z: (z < -0.5) | (z > 0.9)),  # it may end, as a polynomial
        ],
        lambda f, a, b, c, z: a * b / c * f(a + 1, b + 1, c + 1, z),
        lambda z: z < 1,
        poles=2,
    ),
    "hyperu": Family(
        [Formula(lambda z: z > 0, _tricomi)],
        lambda f, a, b, z: -a * f(a + 1, b + 1, z),
        lambda z: z > 0,
    ),
}
