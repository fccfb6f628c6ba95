"""Polynomials, old and new. Nearly all of NumPy's source for them is followed.

That source drops a coefficient, or takes a special path, when it finds an exact zero. If that zero
is watched, as a parameter that starts at zero is, its gradient would be lost. The overloads
here keep such a coefficient, so a result then has the length that it has at every point nearby.
"""

from typing import Any

import numpy as np
from numpy.polynomial import polyutils

from autodiff.overloads.opaque import discrete
from autodiff.overloads.table import overload, overload_each, unsupported
from autodiff.overloads.tools import from_source, inexact, operand, setting
from autodiff.tape import varies
from autodiff.tape.context import context
from gradients.operation import Array

_FAMILIES = "polynomial.poly chebyshev.cheb legendre.leg laguerre.lag hermite.herm hermite_e.herme"


discrete("numpy.polynomial.polyutils", "format_float")


def _is_moving_zero(value: Array) -> bool:
    return not np.any(value != 0) and varies(value)


@overload("numpy.polynomial.polyutils.trimseq", reason="kink")
def trim_last(seq: Any) -> Any:
    """`seq` without the zeros at its end that stay zero nearby. One entry always remains."""
    length = len(seq)
    while length > 1 and seq[length - 1] == 0 and not varies(seq[length - 1]):
        length -= 1
    return seq if length == len(seq) else seq[:length]


def _trim_first(coefficients: Array) -> Array:
    return trim_last(coefficients[::-1])[::-1]


@overload("numpy.polynomial.polyutils.trimcoef", reason="kink")
def trimcoef(c: Any, tol: Any = 0) -> Array:
    return _as_series(c) if tol == 0 else NotImplemented


def _as_series(c: Any) -> Array:
    return context.follow(polyutils.as_series)([c])[0]


def _line(line: Any, off: Any, scl: Any) -> Array:
    if not _is_moving_zero(scl):
        return NotImplemented
    return off * np.array([1, 0], np.int8) + scl * line(0, 1)


def _times_x(mulx: Any, c: Any) -> Array:
    series = _as_series(c)
    if len(series) > 1 or not _is_moving_zero(series):
        return from_source(mulx, series)
    return series * mulx(np.ones(1, series.dtype))


def _integral(
    integrate: Any, c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: int = 0
) -> Array:
    c, m, axis = np.atleast_1d(inexact(c)), setting(m), setting(axis)
    if c.shape[axis] > 1 or np.any(c * scl != 0):
        return NotImplemented
    constants = list(k) if np.iterable(k) else [k]
    if not any(map(varies, [c * scl, *constants[: m - 1]])):
        return NotImplemented
    longer = np.concatenate([c, np.zeros(c.shape, c.dtype)], axis)
    return np.delete(from_source(integrate, longer, m, k, lbnd, scl, axis), -1, axis)


for _prefix in _FAMILIES.split():
    for _name, _form in (("line", _line), ("mulx", _times_x), ("int", _integral)):
        overload_each("numpy.polynomial", _prefix + _name, _form, reason="kink")


@overload("numpy.poly1d", reason="kink")
def poly1d(c_or_r: Any, r: bool = False, variable: Any = None) -> np.poly1d:
    result = from_source(np.poly1d, c_or_r, r, variable)
    if not r and not isinstance(c_or_r, np.poly1d):
        given = np.atleast_1d(operand(c_or_r))
        if len(given) and given[0] == 0:
            result._coeffs = _trim_first(given)
    return result


@overload("numpy.polydiv", reason="kink")
def polydiv(u: Any, v: Any) -> Any:
    dividend, divisor = (np.atleast_1d(inexact(x)) for x in (u, v))
    quotient, remainder = from_source(np.polydiv, dividend, divisor)
    dropped = slice(max(len(dividend) - len(divisor) + 1, 0), -len(remainder))
    if len(dividend[dropped]):
        full = np.polysub(dividend, np.convolve(quotient, divisor))[-len(dividend) :]
        if varies(full[dropped]):
            remainder = full[dropped.start :]
    if isinstance(u, np.poly1d) or isinstance(v, np.poly1d):
        return poly1d(quotient), poly1d(remainder)
    return quotient, remainder


@overload("numpy.roots", reason="kink")
def roots(p: Any) -> Array:
    p = np.atleast_1d(inexact(p))
    if p.ndim != 1 or len(p) < 2:
        return NotImplemented
    p = _trim_first(p)
    if p[0] == 0 and len(p) > 1:
        unsupported(
            "np.roots of a polynomial whose leading coefficient passes through zero",
            "A root is at infinity there. Leave that coefficient out, or start away from zero.",
        )
    kept = trim_last(p)
    if len(kept) < 2:
        return NotImplemented
    first_row = -kept[None, 1:] / kept[0]
    below = np.eye(len(kept) - 2, len(kept) - 1, dtype=p.dtype)
    found = np.linalg.eigvals(np.concatenate([first_row, below]))
    if p.dtype.kind == "f" and found.dtype.kind == "c" and not np.any(found.imag != 0):
        found = found.real  # from NumPy 2.5, eigenvalues are always complex
    if kept[-1] == 0:
        found = found[np.argsort(found == 0, kind="stable")]  # NumPy lists them last
    return np.concatenate([found, np.zeros(len(p) - len(kept), found.dtype)])
