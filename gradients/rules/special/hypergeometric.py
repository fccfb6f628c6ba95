"""Hypergeometric functions, orthogonal polynomials and Legendre functions."""

from collections.abc import Callable

import numpy as np

from gradients.formulas import elementwise
from gradients.lazy import scipy
from gradients.operation import Array
from gradients.primitive import primitive
from gradients.rules.edges import patched
from gradients.rules.special.parameters import by_parameter
from gradients.rules.special.tools import partly, several, sp

_DEGREE, _PARAMETER = "its degree", "its parameters"


def _times(factor: Array, value: Array) -> Array:
    """A series that has ended is flat, whatever the next function in its family is."""
    return factor * np.where((factor == 0) & ~np.isfinite(value), 0, value)


def _by_argument(name: str, fixed: tuple[str, ...], formula: Callable[..., Array]) -> None:
    partly(name, *fixed, formula, holomorphic=True)


elementwise(
    "hyp0f1",
    lambda g, x, y: g * by_parameter("hyp0f1", 0, x, y),
    lambda g, x, y: g * (sp.hyp0f1(x + 1.0, y) / x),
    holomorphic=True,
)
for _name, _slope in {
    "hyp1f1": lambda g, x, y, z: g * _times(x, sp.hyp1f1(x + 1.0, y + 1.0, z) / y),
    "hyperu": lambda g, x, y, z: -g * _times(x, sp.hyperu(x + 1.0, y + 1.0, z)),
}.items():
    elementwise(
        _name,
        *[lambda g, x, y, z, *, f=_name, i=i: g * by_parameter(f, i, x, y, z) for i in range(2)],
        _slope,
        holomorphic=True,
    )
elementwise(
    "hyp2f1",
    *[lambda g, x, y, z, w, *, i=i: g * by_parameter("hyp2f1", i, x, y, z, w) for i in range(3)],
    lambda g, x, y, z, w: g * _times(x * y, sp.hyp2f1(x + 1.0, y + 1.0, z + 1.0, w) / z),
    holomorphic=True,
)
_by_argument(
    "wright_bessel", (_PARAMETER,) * 2, lambda g, x, y, z: g * sp.wright_bessel(x, x + y, z)
)
_by_argument(
    "log_wright_bessel",
    (_PARAMETER,) * 2,
    lambda g, x, y, z, out: g * np.exp(sp.log_wright_bessel(x, x + y, z) - out),
)
several("pbdv", lambda v, x, d, slope: (slope, (x * x / 4 - v - 0.5) * d), "its order")


def _lowered(name: str, n: Array, *args: Array) -> Array:
    """The polynomial of the next lower degree in a family, and 0 below the constant."""
    return np.where(n == 0, 0, getattr(sp, name)(np.where(n == 0, 1, n) - 1, *args))


def _slope_of_legendre(n: Array, x: Array) -> Array:
    return _lowered("eval_gegenbauer", np.where(n <= -1, -n - 1, n), 1.5, x)


def _slope_of_chebyt(n: Array, x: Array) -> Array:
    return n * _lowered("eval_chebyu", n, x)


def _slope_of_chebyu(n: Array, x: Array) -> Array:
    mirrored = np.abs(n + 1) - 1  # U(-n - 2) is -U(n)
    return 2 * np.sign(n + 1) * _lowered("eval_gegenbauer", np.where(n == -1, 0, mirrored), 2.0, x)


def _slope_of_jacobi(n: Array, a: Array, b: Array, x: Array) -> Array:
    return (n + a + b + 1) / 2 * _lowered("eval_jacobi", n, a + 1.0, b + 1.0, x)


_POLYNOMIALS: dict[str, Callable[..., Array]] = {
    "eval_legendre": lambda g, x, y: g * _slope_of_legendre(x, y),
    "eval_sh_legendre": lambda g, x, y: g * (2 * _slope_of_legendre(x, 2 * y - 1)),
    "eval_chebyt": lambda g, x, y: g * _slope_of_chebyt(x, y),
    "eval_chebyc": lambda g, x, y: g * _slope_of_chebyt(x, y / 2),
    "eval_sh_chebyt": lambda g, x, y: g * (2 * _slope_of_chebyt(x, 2 * y - 1)),
    "eval_chebyu": lambda g, x, y: g * _slope_of_chebyu(x, y),
    "eval_chebys": lambda g, x, y: g * (_slope_of_chebyu(x, y / 2) / 2),
    "eval_sh_chebyu": lambda g, x, y: g * (2 * _slope_of_chebyu(x, 2 * y - 1)),
    "eval_laguerre": lambda g, x, y: -g * _lowered("eval_genlaguerre", x, 1.0, y),
    "eval_hermite": lambda g, x, y: g * (2 * x * _lowered("eval_hermite", x, y)),
    "eval_hermitenorm": lambda g, x, y: g * (x * _lowered("eval_hermitenorm", x, y)),
}
for _name, _formula in _POLYNOMIALS.items():
    _by_argument(_name, (_DEGREE,), _formula)
_by_argument(
    "eval_genlaguerre",
    (_DEGREE, _PARAMETER),
    lambda g, x, y, z: -g * _lowered("eval_genlaguerre", x, y + 1.0, z),
)
_by_argument(
    "eval_gegenbauer",
    (_DEGREE, _PARAMETER),
    lambda g, x, y, z: g * (2 * y * _lowered("eval_gegenbauer", x, y + 1.0, z)),
)
_by_argument(
    "eval_jacobi",
    (_DEGREE, _PARAMETER, _PARAMETER),
    lambda g, x, y, z, w: g * _slope_of_jacobi(x, y, z, w),
)
_by_argument(
    "eval_sh_jacobi",
    (_DEGREE, _PARAMETER, _PARAMETER),
    lambda g, x, y, z, w: (
        g * (2 * _slope_of_jacobi(x, y - z, z - 1.0, 2 * w - 1) / sp.binom(2 * x + y - 1.0, x))
    ),
)


def _slope_of_lpmv_at_pole(m: Array, v: Array, x: Array) -> Array:
    """DLMF 14.3.4 and 14.3.5: a power of 1 - x² times a series that starts at x = 1."""
    order, v = np.abs(m) * 1.0, np.where(v <= -1, -v - 1, v) * 1.0
    factor = np.where(m < 0, 1, sp._cospi(order) * sp.poch(v - order + 1, 2 * order))
    factor = factor * sp.rgamma(order + 1) / 2**order
    factor = np.where(x < 0, -factor * sp._cospi(v + order), factor)  # by parity
    x, a, b, c = np.where(x < 0, -x, x), order - v, order + v + 1, order + 1
    gap, half = (1 - x) * (1 + x), (1 - x) / 2
    by_power = order * x * np.power(gap, order / 2 - 1) * sp.hyp2f1(a, b, c, half)
    by_series = np.power(gap, order / 2) * (a * b / (2 * c)) * sp.hyp2f1(a + 1, b + 1, c + 1, half)
    return _times(factor, -by_power - by_series)


def _slope_of_lpmv(m: Array, v: Array, x: Array, out: Array) -> Array:
    """DLMF 14.10.4. The order 0 is a plain Legendre function, which is smooth at the ends too."""
    gap = (1 - x) * (1 + x)
    general = ((v + 1) * x * out - (v - m + 1) * sp.lpmv(m, v + 1.0, x)) / gap
    near_pole = (gap * (1 + v * v) < 0.1) & ((x > 0) | (v == np.floor(v)))
    general = patched(general, near_pole, lambda: _slope_of_lpmv_at_pole(m, v, x))
    return np.where(m == 0, _slope_of_legendre(v, x), general)


partly("lpmv", "its order", _DEGREE, lambda g, x, y, z, out: g * _slope_of_lpmv(x, y, z, out))


@primitive("sph_legendre")
def sph_legendre(n: Array, m: Array, theta: Array) -> Array:
    """The polar factor of a spherical harmonic."""
    return np.real(scipy.special.sph_harm_y(n, m, theta, theta * 0)).copy()


def _slope_of_sph_legendre(n: Array, m: Array, theta: Array) -> Array:
    """The ladder operators, which hold at the poles too."""
    up, down = (np.sqrt(np.maximum((n - k) * (n + k + 1), 0)) for k in (m, -m))
    slope = up * sph_legendre(n, m + 1, theta) - down * sph_legendre(n, m - 1, theta)
    # SciPy takes the sine of the polar angle without its sign.
    return np.where(np.abs(m) > n, 0, np.where(np.sin(theta) < 0, -slope, slope) / 2)


elementwise("sph_legendre", None, None, lambda g, x, y, z: g * _slope_of_sph_legendre(x, y, z))
