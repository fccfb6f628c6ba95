"""Bessel functions and their kin: Hankel, Airy, Struve and Kelvin (DLMF 9 to 11)."""

from collections.abc import Callable
from math import comb, pi, sqrt

import numpy as np

from gradients.formulas import elementwise
from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import register
from gradients.rules.edges import patched
from gradients.rules.special.incomplete import log_gamma_density
from gradients.rules.special.parameters import by_parameter
from gradients.rules.special.tools import partly, polynomial, refuse_if, several, sp, summed

_ORDER = "its order"

elementwise("j0", lambda g, x: -g * sp.j1(x))
elementwise("j1", lambda g, x: g * (0.5 * (sp.j0(x) - sp.jv(2.0, x))))
elementwise("y0", lambda g, x: -g * sp.y1(x))
elementwise("y1", lambda g, x, out: g * (sp.y0(x) - out / x))
elementwise("i0", lambda g, x: g * sp.i1(x))
elementwise("i1", lambda g, x: g * (0.5 * (sp.i0(x) + sp.iv(2.0, x))))
elementwise("k0", lambda g, x: -g * sp.k1(x))
elementwise("k1", lambda g, x, out: -g * (sp.k0(x) + out / x))


def _is_far(v: Array, x: Array) -> Array:
    return np.real(x) > 200 + 2.0 * v * v


def _expansion(v: Array, x: Array, turn: complex) -> tuple[Array, Array]:
    """The slopes by v and by x of the logarithm of a scaled function at large x (DLMF 10.40).

    The function is a multiple of the sum of a_k(v) turn**k / x**(k + 1/2).
    """
    term, term_by_v, total, by_v, weighted = 1, 0, 1, 0, 0.5
    for k in range(1, 12):
        step, factor = np.divide(turn / (8 * k), x), 4.0 * v * v - (2 * k - 1) ** 2
        term, term_by_v = term * factor * step, (term_by_v * factor + 8.0 * v * term) * step
        total, by_v, weighted = total + term, by_v + term_by_v, weighted + (k + 0.5) * term
    return by_v / total, -weighted / total / x


def _far_out(slope: Array, v: Array, x: Array, out: Array, turn: complex) -> Array:
    """The `slope` of a scaled function, whose terms cancel at large x."""
    return patched(slope, _is_far(v, x), lambda: out * _expansion(v, x, turn)[1])


def _slope_of_scaled_i(slope: Array, v: Array, x: Array, out: Array) -> Array:
    """`slope` is that of the function before scaling, scaled."""
    side = np.sign(x)
    return _far_out(slope - side * out, v, side * x, side * out, -1)


elementwise("i0e", lambda g, x, out: g * _slope_of_scaled_i(sp.i1e(x), 0, x, out))
elementwise(
    "i1e", lambda g, x, out: g * _slope_of_scaled_i(0.5 * (sp.i0e(x) + sp.ive(2.0, x)), 1, x, out)
)
elementwise("k0e", lambda g, x, out: g * _far_out(out - sp.k1e(x), 0, x, out, 1))
elementwise("k1e", lambda g, x, out: g * _far_out(out - sp.k0e(x) - out / x, 1, x, out, 1))


def _difference(name: str, v: Array, x: Array) -> Array:
    return 0.5 * (getattr(sp, name)(v - 1.0, x) - getattr(sp, name)(v + 1.0, x))


def _mean(name: str, v: Array, x: Array) -> Array:
    return 0.5 * (getattr(sp, name)(v - 1.0, x) + getattr(sp, name)(v + 1.0, x))


def _rescaled(g: Array, out: Array, slope: Array, decay: Array) -> Array:
    """For f(z) exp(-|Re z|) and the like, whose factor is not holomorphic."""
    if not np.iscomplexobj(out):
        return g * (slope - np.real(decay) * out)
    return g * np.conjugate(slope) - decay * np.real(np.conjugate(out) * g)


def _ive_by_argument(g: Array, x: Array, y: Array, out: Array) -> Array:
    if np.iscomplexobj(out):
        return _rescaled(g, out, _mean("ive", x, y), np.sign(np.real(y)))
    return g * _slope_of_scaled_i(_mean("ive", x, y), x, y, out)


@primitive("kve_by_order")
def _kve_by_order(v: Array, x: Array, *, order: int) -> Array:
    """The trapezoidal rule on DLMF 10.32.9, whose integrand is even and entire."""
    refuse_if(np.iscomplexobj(x), "scipy.special.kv by its order, at a complex argument,")
    midpoints = (np.arange(256) + 0.5) / 256

    def terms(v: Array, x: Array) -> Array:
        end = np.arcsinh(np.abs(v) / x) + 2 * np.arcsinh(np.sqrt(25 / np.hypot(x, v)))
        t = end * midpoints
        larger = np.exp(np.abs(v) * t - 2 * x * np.sinh(t / 2) ** 2)
        gap = np.expm1(-2 * np.abs(v) * t)
        return end / 512 * t**order * larger * (-np.sign(v) * gap if order % 2 else 2 + gap)

    return summed(terms, v, x)


@primitive("ive_by_order")
def _ive_by_order(v: Array, x: Array, *, order: int) -> Array:
    """Each term of the power series is a product of two gamma densities. Sum those that count."""
    what = "scipy.special.iv by its order, at a negative or complex argument,"
    refuse_if(np.iscomplexobj(x) or np.any(x < 0), what)

    def terms(v: Array, x: Array) -> Array:
        width = int(20 + 5 * sqrt(np.max(x, initial=0, where=np.isfinite(x))))
        m = np.maximum(np.floor((np.hypot(v, x) - v) / 2) - width, 0) + np.arange(2 * width)
        u = np.log(x / 2)
        weights = np.exp((m - 1) * u - x / 2 - sp.gammaln(m + 1))
        return np.where((x == 0) & (v > 0), 0, weights * log_gamma_density(u, m + v + 1, order))

    def reflection() -> Array:
        """I(v) - I(-v) is -2 / pi sin(pi v) K(v), by DLMF 10.27.2."""
        sine = lambda k: pi**k * (-1) ** (k // 2) * (sp._cospi if k % 2 else sp._sinpi)(v)
        total = sum(
            comb(order, k) * sine(k) * _kve_derivative(v, x, order - k) for k in range(order + 1)
        )
        return -2 / pi * np.exp(-2 * x) * total

    below = np.less_equal(v, -1)
    found = summed(terms, np.where(below, -v, v), x)
    return patched(found, below, lambda: (-1) ** order * found + reflection())[()]


def _kve_derivative(v: Array, x: Array, order: int) -> Array:
    return _kve_by_order(v, x, order=order) if order else sp.kve(v, x)


def _ive_derivative(v: Array, x: Array, order: int) -> Array:
    return _ive_by_order(v, x, order=order) if order else sp.ive(v, x)


def _register_by_order(by_order: Primitive, by_x: Callable[..., Array]) -> None:
    @register(by_order.name, elementwise=True)
    def rule(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
        (v, x), order, skipped = op.inputs, op.attrs["order"], op.skip_input_indices
        return (
            None if 0 in skipped else grad * by_order(v, x, order=order + 1),
            None if 1 in skipped else grad * by_x(v, x, order, op.outputs[0]),
        )


# DLMF 10.29.2, differentiated k times by the order.
_register_by_order(
    _kve_by_order,
    lambda v, x, k, out: (
        out - _kve_derivative(v + 1, x, k) + (v * out + k * _kve_derivative(v, x, k - 1)) / x
    ),
)
_register_by_order(
    _ive_by_order,
    lambda v, x, k, out: (
        _ive_derivative(v + 1, x, k) - out + (v * out + k * _ive_derivative(v, x, k - 1)) / x
    ),
)
elementwise(
    "iv",
    lambda g, x, y: g * (_ive_derivative(x, y, 1) * np.exp(y)),
    lambda g, x, y: g * _mean("iv", x, y),
    holomorphic=True,
)
elementwise(
    "ive",
    lambda g, x, y, out: (
        g * patched(_ive_derivative(x, y, 1), _is_far(x, y), lambda: out * _expansion(x, y, -1)[0])
    ),
    _ive_by_argument,
)
elementwise(
    "kv",
    lambda g, x, y: g * (_kve_derivative(x, y, 1) * np.exp(-y)),
    lambda g, x, y: -g * _mean("kv", x, y),
    holomorphic=True,
)
elementwise(
    "kve",
    lambda g, x, y: g * _kve_derivative(x, y, 1),
    lambda g, x, y, out: g * _far_out(out - _mean("kve", x, y), x, y, out, 1),
    holomorphic=True,
)
elementwise("kn", None, lambda g, x, y: -g * _mean("kv", np.trunc(x), y))
elementwise("yn", None, lambda g, x, y: g * _difference("yv", np.trunc(x), y))


def _hankel_by_order(v: Array, x: Array, turn: complex) -> Array:
    return by_parameter("jv", 0, v, x) + turn * by_parameter("yv", 0, v, x)


for _name in ("jv", "yv"):
    _by_order = lambda g, x, y, *, f=_name: g * by_parameter(f, 0, x, y)
    elementwise(
        _name, _by_order, lambda g, x, y, *, f=_name: g * _difference(f, x, y), holomorphic=True
    )
    elementwise(
        f"{_name}e",
        _by_order,  # on the real line nothing is scaled
        lambda g, x, y, out, *, f=f"{_name}e": _rescaled(
            g, out, _difference(f, x, y), 1j * np.sign(np.imag(y))
        ),
    )
for _name, _turn in (("hankel1", 1j), ("hankel2", -1j)):
    elementwise(
        _name,
        lambda g, x, y, *, turn=_turn: g * _hankel_by_order(x, y, turn),
        lambda g, x, y, *, f=_name: g * _difference(f, x, y),
        holomorphic=True,
    )
    elementwise(
        f"{_name}e",
        lambda g, x, y, out, *, turn=_turn: (
            g
            * patched(
                _hankel_by_order(x, y, turn) * np.exp(-turn * y),
                _is_far(x, y),
                lambda: out * (_expansion(x, y, turn)[0] - turn * pi / 2),
            )
        ),
        lambda g, x, y, out, *, f=f"{_name}e", turn=_turn: (
            g * _far_out(_difference(f, x, y) - turn * out, x, y, out, turn)
        ),
        holomorphic=True,
    )


@primitive("spherical_bessel")
def spherical_bessel(n: Array, z: Array, *, kind: str) -> Array:
    """`kind` is "j", "y", "i" or "k"."""
    return getattr(scipy.special, f"spherical_{kind}n")(n, z)


def spherical_slope(n: Array, z: Array, kind: str) -> Array:
    """DLMF 10.51.1 and 10.51.4, which do not divide by z."""
    below = n * spherical_bessel(np.maximum(n, 1) - 1, z, kind=kind)
    above = (n + 1) * spherical_bessel(n + 1, z, kind=kind)
    total = below - above if kind in "jy" else below + above
    return (-total if kind == "k" else total) / (2 * n + 1)


@register("spherical_bessel", unused_outputs=(0,), holomorphic=True, elementwise=True)
def spherical_bessel_grad(op: ForwardOperation, grad: Array) -> tuple[None, Array]:
    n, z = op.inputs
    return None, grad * spherical_slope(n, z, op.attrs["kind"])


several("airy", lambda x, ai, aip, bi, bip: (aip, x * ai, bip, x * bi))


def _slope_of_struve(name: str, v: Array, x: Array) -> Array:
    """DLMF 11.4.24 and 11.4.26. At the order 0 their own slopes would cancel near x = 0."""
    neighbours, sign = (_difference, -1) if name == "struve" else (_mean, 1)
    source = np.power(x / 2, v * 1.0) * sp.rgamma(v + 1.5) / (2 * sqrt(pi))
    at_order_zero = lambda: 2 / pi + sign * getattr(sp, name)(1.0, x)
    return patched(neighbours(name, v, x) + source, v == 0, at_order_zero)


for _name in ("struve", "modstruve"):
    partly(_name, _ORDER, lambda g, x, y, *, f=_name: g * _slope_of_struve(f, x, y))


def _over_x(out: Array, x: Array, series: tuple[float, ...]) -> Array:
    """out / x, which near 0 is that `series` in x²."""
    return patched(out / x, np.abs(x) < 0.1, lambda: polynomial(x * x, series))


_BERP, _BEIP = (0, -1 / 16, 0, 1 / 18432), (1 / 2, 0, -1 / 384, 0, 1 / 1474560)

for _name in ("ber", "bei", "ker", "kei"):
    elementwise(_name, lambda g, x, *, f=f"{_name}p": g * getattr(sp, f)(x))
elementwise("berp", lambda g, x, out: -g * (sp.bei(x) + _over_x(out, x, _BERP)))
elementwise("beip", lambda g, x, out: g * (sp.ber(x) - _over_x(out, x, _BEIP)))
elementwise("kerp", lambda g, x, out: -g * (sp.kei(x) + out / x))
elementwise("keip", lambda g, x, out: g * (sp.ker(x) - out / x))
