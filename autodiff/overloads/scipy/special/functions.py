"""Special functions that SciPy wraps in Python."""

from functools import partial
from math import pi
from typing import Any

import numpy as np
from scipy import special

from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, inexact, operand, scalar_if_0d
from autodiff.overloads.ufuncs import call_ufunc
from gradients.operation import Array
from gradients.rules.special.bessel import spherical_bessel, spherical_slope
from gradients.rules.special.hypergeometric import sph_legendre
from gradients.rules.special.tools import sp


def _unwrapped(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Any:
    return call_ufunc(ufunc, "__call__", *args, **kwargs)


# With SCIPY_ARRAY_API=1, public names are wrappers that ask the arguments for their namespace.
for _wrapper in {id(x): x for x in vars(special).values()}.values():
    if isinstance(_ufunc := getattr(_wrapper, "__wrapped__", None), np.ufunc):
        overload(_wrapper, reason="compiled")(partial(_unwrapped, _ufunc))


def _whole(n: Any) -> Array:
    return as_array(n, np.long)


@overload("scipy.special.factorial", reason="kink")
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Array:
    """SciPy's source answers 1 at the points 0 and 1, which has no slope."""
    n = operand(n)
    if exact or extend not in ("zero", "complex") or (n.dtype.kind == "c" and extend == "zero"):
        return NotImplemented
    if extend == "complex":
        return scalar_if_0d(np.where(n == -1, np.nan, sp.gamma(n + 1)))
    return scalar_if_0d(as_array(np.where(n < 0, 0, sp.gamma(n + 1)), float))


@overload("scipy.special.diric", reason="kink")
def diric(x: Any, n: Any) -> Array:
    """A ratio of two sincs about the nearest peak, which is smooth at the peak."""
    x, n = inexact(x), operand(n)
    turns = np.rint(x / (2 * pi))
    offset = x / (2 * pi) - turns
    value = np.where(turns * (n - 1) % 2 == 0, 1, -1) * np.sinc(n * offset) / np.sinc(offset)
    return as_array(np.where((n <= 0) | (n != np.floor(n)), np.nan, value), np.result_type(x, n))


def _spherical(kind: str, n: Any, z: Any, derivative: bool = False) -> Array:
    n, z = _whole(n), inexact(z)
    return scalar_if_0d(
        spherical_slope(n, z, kind) if derivative else spherical_bessel(n, z, kind=kind)
    )


for _kind in "jyik":
    overload(f"scipy.special.spherical_{_kind}n", reason="compiled")(partial(_spherical, _kind))


def _values_only(name: str, diff_n: int) -> None:
    if diff_n:
        unsupported(f"scipy.special.{name} with diff_n={diff_n}", "Use ad.grad on the values.")


@overload("scipy.special.sph_harm_y")
def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, *, diff_n: int = 0) -> Array:
    _values_only("sph_harm_y", diff_n)
    n, m = _whole(n), _whole(m)
    return sph_legendre(n, m, inexact(theta)) * np.exp(1j * m * inexact(phi))


@overload("scipy.special.sph_harm_y_all")
def sph_harm_y_all(n: int, m: int, theta: Any, phi: Any, *, diff_n: int = 0) -> Array:
    theta, phi = np.broadcast_arrays(inexact(theta), inexact(phi))
    points = (..., *[None] * theta.ndim)
    orders = np.r_[0 : m + 1, -m:0]
    return sph_harm_y(np.arange(n + 1)[:, None][points], orders[points], theta, phi, diff_n=diff_n)


@overload("scipy.special.sph_legendre_p")
def sph_legendre_p(n: Any, m: Any, theta: Any, *, diff_n: int = 0) -> Array:
    _values_only("sph_legendre_p", diff_n)
    return sph_legendre(_whole(n), _whole(m), inexact(theta))[None]


@overload("scipy.special.legendre_p")
def legendre_p(n: Any, z: Any, *, diff_n: int = 0) -> Array:
    """The k-th derivative is (2k - 1)!! times a Gegenbauer polynomial of degree n - k."""
    n, z = _whole(n), inexact(z)
    n = np.where(n < 0, 1, n)  # SciPy's recurrence then stops where it starts
    factors = np.cumprod([1, *range(1, 2 * diff_n, 2)])
    return np.stack([f * sp.eval_gegenbauer(n - k, k + 0.5, z) for k, f in enumerate(factors)])


@overload("scipy.special.legendre_p_all")
def legendre_p_all(n: int, z: Any, *, diff_n: int = 0) -> Array:
    z = inexact(z)
    return legendre_p(np.arange(n + 1)[..., *[None] * z.ndim], z, diff_n=diff_n)
