"""The gamma function and its relatives, and the zeta functions."""

from math import factorial, log, pi

import numpy as np

from gradients.formulas import constant, elementwise
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register
from gradients.rules.edges import patched
from gradients.rules.special.elementary import slope_of_exprel
from gradients.rules.special.tools import refuse_if, sp

# The Bernoulli numbers B(2k) over (2k)!, from k = 1.
_BERNOULLI = [
    number / factorial(2 * k)
    for k, number in enumerate(
        (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510), start=1
    )
]
_TERMS = 12  # summed directly, before the Euler-Maclaurin formula takes over


def _polygamma(x: Array, *, order: int) -> Array:
    zeta = _complex_zeta(order + 1, x) if np.iscomplexobj(x) else sp._zeta(order + 1.0, x)
    return (-1.0) ** (order + 1) * factorial(order) * zeta


_REAL = Primitive("polygamma", _polygamma, composite=True)
_COMPLEX = Primitive("polygamma", _polygamma)  # its loop depends on the numbers


def polygamma(order: int, x: Array) -> Array:
    """A derivative of psi, real or complex."""
    return (_COMPLEX if np.iscomplexobj(x) else _REAL)(x, order=order) if order else sp.psi(x)


def _complex_zeta(s: int, q: Array) -> Array:
    """Hurwitz's function at a complex offset, which SciPy lacks."""
    total = np.zeros_like(q)
    while np.any(small := (q.real < _TERMS + s) & (q.real > -np.inf)):
        total, q = total + np.where(small, q**-s, 0), q + small
    tail, rising = q / (s - 1) + 0.5, s / q
    for k, coefficient in enumerate(_BERNOULLI):
        tail = tail + coefficient * rising
        rising = rising * (s + 2 * k + 1) * (s + 2 * k + 2) / (q * q)
    return total + tail * q**-s


@register("polygamma", unused_outputs=(0,), holomorphic=True, elementwise=True)
def polygamma_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (grad * polygamma(op.attrs["order"] + 1, op.inputs[0]),)


def _slope_of_rgamma(x: Array) -> Array:
    """1 / Γ is smooth at the poles of Γ, so the left half plane goes by reflection."""
    left = np.real(x) < 0.5
    y = np.where(left, 1 - x, x)
    reflected = sp.gamma(y) * (sp._cospi(x) - sp._sinpi(x) * sp.psi(y) / pi)
    return np.where(left, reflected, -sp.rgamma(y) * sp.psi(y))


def psi_step(x: Array, step: Array, order: int = 0) -> Array:
    """psi(x + step) - psi(x), or a derivative by x. A short step goes by the midpoint's series."""

    def series() -> Array:
        middle = x + step / 2
        return step * (
            polygamma(order + 1, middle) + step * step / 24 * polygamma(order + 3, middle)
        )

    usual = polygamma(order, x + step) - polygamma(order, x)
    return patched(usual, np.abs(step) < 1e-3 * x, series)


def _poch_by_start(x: Array, y: Array, out: Array) -> Array:
    """With a whole number of factors this is a polynomial, smooth at the poles of Γ too."""
    pole = (x <= 0) & (x == np.floor(x))
    flipped = pole & (x + y <= 0) & (y == np.floor(y))
    vanishing = pole & ~flipped
    start, step = np.where(flipped, 1 - x, x), np.where(flipped, -y, y)
    regular = out * psi_step(np.where(vanishing, 1, start), step)
    crossing = sp.gamma(x + y) * (_slope_of_rgamma(x) + sp.rgamma(x) * sp.psi(x + y))
    return np.where(vanishing, crossing, regular)


def _binom_by_n(g: Array, x: Array, y: Array, out: Array) -> Array:
    start = x - y + 1
    small = start < 0.5  # where Γ(start) has poles; elsewhere Γ(n + 1) may overflow
    crossing = _poch_by_start(start, y, sp.poch(start, y)) * sp.rgamma(y + 1)
    return g * np.where(small, crossing, out * psi_step(np.where(small, 1, start), y))


def _binom_by_k(g: Array, x: Array, y: Array, out: Array) -> Array:
    def by(near: Array, far: Array) -> Array:
        small = np.minimum(near, far) < 0.5
        crossing = sp.gamma(x + 1) * sp.rgamma(far) * _slope_of_rgamma(near)
        return np.where(small, crossing, -out * sp.psi(np.where(small, 1, near)))

    return g * (by(y + 1, x - y + 1) - by(x - y + 1, y + 1))


elementwise("gammaln", lambda g, x: g * sp.psi(x))
elementwise("loggamma", lambda g, x: g * sp.psi(x), holomorphic=True)
elementwise("gamma", lambda g, x, out: g * (out * sp.psi(x)), holomorphic=True)
elementwise("rgamma", lambda g, x: g * _slope_of_rgamma(x), holomorphic=True)
elementwise("psi", lambda g, x: g * polygamma(1, x), holomorphic=True)
constant("gammasgn")
elementwise("betaln", lambda g, x, y: -g * psi_step(x, y), lambda g, x, y: -g * psi_step(y, x))
elementwise(
    "beta",
    lambda g, x, y, out: -g * (out * psi_step(x, y)),
    lambda g, x, y, out: -g * (out * psi_step(y, x)),
)
elementwise(
    "poch",
    lambda g, x, y, out: g * _poch_by_start(x, y, out),
    lambda g, x, y, out: g * (out * sp.psi(x + y)),
)
elementwise("binom", _binom_by_n, _binom_by_k)


def _zeta_by_power(s: Array, q: Array) -> Array:
    """The Euler-Maclaurin formula for Hurwitz's function, differentiated term by term."""
    refuse_if(np.iscomplexobj(s), "scipy.special.zeta of a complex power")
    s, q = s * np.float64(1), q * np.float64(1)
    head = sum(-np.log(q + n) * (q + n) ** -s for n in range(_TERMS))
    end = q + _TERMS
    tail, tail_slope = 0.5, 0.0
    rising, rising_slope = s / end, 1 / end
    for k, coefficient in enumerate(_BERNOULLI):
        tail, tail_slope = tail + coefficient * rising, tail_slope + coefficient * rising_slope
        factor = (s + 2 * k + 1) * (s + 2 * k + 2) / end**2
        rising_slope = rising_slope * factor + rising * (2 * s + 4 * k + 3) / end**2
        rising = rising * factor
    # The integral, end ** (1 - s) / (s - 1). Beside the pole its slope by q would cancel.
    logarithm = np.log(end)
    integral = patched(
        -(end ** (1 - s)) / (s - 1) * (logarithm + 1 / (s - 1)),
        np.abs(s - 1) < 0.01,
        lambda: logarithm**2 * slope_of_exprel((1 - s) * logarithm) - 1 / (s - 1) ** 2,
    )
    return head + integral + end**-s * (tail_slope - logarithm * tail)


def _slope_of_riemann_zeta(s: Array) -> Array:
    refuse_if(np.iscomplexobj(s), "scipy.special.zeta of a complex power")
    left = s < -0.5
    slope = _zeta_by_power(np.where(left, 1 - s, s), 1.0)
    mirror = np.where(left, 1 - s, 2)
    zeta, sine = sp._riemann_zeta(mirror), sp._sinpi(s / 2)
    growth = sine * (log(2 * pi) - sp.psi(mirror)) + pi / 2 * sp._cospi(s / 2)
    reflected = 2 * (2 * pi) ** -mirror * sp.gamma(mirror) * (growth * zeta - sine * slope)
    return np.where(left, reflected, slope)


def _zeta_by_offset(g: Array, x: Array, y: Array) -> Array:
    return -g * (x * sp._zeta(x + 1, y))


elementwise("_zeta", lambda g, x, y: g * _zeta_by_power(x, y), _zeta_by_offset)
for _name in ("_riemann_zeta", "zetac"):
    elementwise(_name, lambda g, x: g * _slope_of_riemann_zeta(x))
