"""The compiled parts of `PPoly` and `BPoly`. Their classes and `CubicSpline` are followed.

Coefficients have the axes (power, piece, column). At a breakpoint, the derivative by the place is
that of the piece which SciPy evaluates.
"""

from math import comb, perm
from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.private import private
from autodiff.overloads.solving.roots import as_root
from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact
from autodiff.staging.function import Function
from autodiff.tape import assign, read
from gradients.operation import Array


def _pieces(breaks: Array, places: Array) -> Array:
    sign = np.where(breaks[-1] >= breaks[0], 1.0, -1.0)
    return np.searchsorted(sign * breaks[1:-1], sign * places, side="right")


def _or_nan(values: Array, breaks: Array, places: Array, extrapolate: bool) -> Array:
    if extrapolate:
        return values
    low, high = np.minimum(breaks[0], breaks[-1]), np.maximum(breaks[0], breaks[-1])
    return np.where(((places >= low) & (places <= high))[:, None], values, np.nan)


def _horner(coefficients: Array, distance: Array, nu: int) -> Array:
    """The derivative of order `nu`; for -1, the integral from zero."""
    total = np.zeros(coefficients.shape[1:], coefficients.dtype)
    for row, power in enumerate(range(len(coefficients) - 1, max(nu, 0) - 1, -1)):
        factor = perm(power, nu) if nu >= 0 else 1 / (power + 1)
        term = coefficients[row] if factor == 1 else factor * coefficients[row]
        total = total * distance[:, None] + term if row else term
    return total if nu >= 0 else total * distance[:, None]


def _local(c: Array, breaks: Array, places: Array, nu: int) -> Array:
    piece = _pieces(breaks, places)
    return _horner(read(c, (slice(None), piece)), places - read(breaks, piece), nu)


@overload("scipy.interpolate._ppoly.evaluate")
def evaluate(c: Array, x: Array, xp: Array, dx: int, extrapolate: bool, out: Array) -> None:
    if dx < 0:
        raise ValueError("Order of derivative cannot be negative")
    assign(out, ..., _or_nan(_local(c, x, xp, dx), x, xp, extrapolate))


def _running_total(parts: Array) -> Array:
    return np.concatenate([np.zeros_like(parts[:1]), np.cumsum(parts[:-1], axis=0)])


@overload("scipy.interpolate._ppoly.fix_continuity")
def fix_continuity(c: Array, x: Array, order: int) -> None:
    """Set the constants of integration, which are zero so far, to join the pieces."""
    for nu in range(order, -1, -1):
        ends = _horner(np.copy(c), np.diff(x), nu)
        assign(c, len(c) - 1 - nu, _running_total(ends) / perm(nu, nu))


@overload("scipy.interpolate._ppoly.integrate")
def integrate(c: Array, x: Array, a: Any, b: Any, extrapolate: bool, out: Array) -> None:
    ends = inexact([a, b])
    before = read(_running_total(_horner(c, np.diff(x), -1)), _pieces(x, ends))
    before, inside = _or_nan(before, x, ends, extrapolate), _local(c, x, ends, -1)
    assign(out, ..., (before[1] - before[0]) + (inside[1] - inside[0]))


_real_roots = private("scipy.interpolate._ppoly.real_roots")


@overload(_real_roots)
def real_roots(
    c: Array, x: Array, y: Array, report_discont: bool, extrapolate: bool
) -> list[Array]:
    found = call_discrete(_real_roots, c, x, y, report_discont, extrapolate)
    return [_moving_roots(roots, c[:, :, i : i + 1], x, y) for i, roots in enumerate(found)]


def _moving_roots(roots: Array, c: Array, breaks: Array, level: Array) -> Array:
    def miss(places: Array, c: Array, breaks: Array, level: Array) -> list[Array]:
        return [_local(c, breaks, places, 0)[:, 0] - level]

    if not roots.size:
        return roots
    return as_root(roots, Function(miss), [c, breaks, inexact(level)], 0.0)


@overload("scipy.interpolate._ppoly.evaluate_bernstein")
def evaluate_bernstein(
    c: Array, x: Array, xp: Array, nu: int, extrapolate: bool, out: Array
) -> None:
    piece = _pieces(x, xp)
    width = read(np.diff(x), piece)[:, None]
    share = (xp - read(x, piece))[:, None] / width
    degree = len(c) - 1 - nu
    rows = np.diff(read(c, (slice(None), piece)), nu, axis=0) * perm(len(c) - 1, nu) / width**nu
    terms = (
        comb(degree, j) * share**j * (1 - share) ** (degree - j) * rows[j]
        for j in range(degree + 1)
    )
    assign(out, ..., _or_nan(sum(terms, np.zeros(out.shape)), x, xp, extrapolate))
