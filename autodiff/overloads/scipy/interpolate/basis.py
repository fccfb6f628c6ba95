"""B-splines as functions of their knots, their coefficients and the places asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from autodiff.overloads.kinks import corner_term
from autodiff.overloads.tools import followed, writable_zeros
from autodiff.tape import accumulate, concretise_unguarded, is_watched, read
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import unfollowed
from gradients.operation import Array


def checked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own result, for its exceptions and its form. The caller replaces its numbers."""
    args, kwargs = replace_tensors((args, kwargs), lambda x: np.copy(concretise_unguarded(x))[()])
    return unfollowed(function, *args, **kwargs)


def basis(
    knots: Array, degree: int, places: Array, nu: int = 0, side: str = "right"
) -> tuple[Array, Array]:
    """The numbers and the values of the B-splines that are not zero at each of the places.

    Both have a first axis of `degree + 1`. This is the recursion of Cox and de Boor, whose last
    `nu` levels take derivatives.
    """
    count = len(knots) - degree - 1
    span = degree + np.searchsorted(knots[degree + 1 : count], places, side)
    near = read(knots, span + np.arange(1 - degree, degree + 1)[:, None])
    values, zeros = np.full((1, len(places)), float(nu <= degree)), np.zeros((1, len(places)))
    for level in range(1, degree + 1):
        left, right = near[degree - level : degree], near[degree : degree + level]
        scaled = values / (right - left)
        if level > degree - nu:
            falling, rising = -level * scaled, level * scaled
        else:
            falling, rising = (right - places) * scaled, (places - left) * scaled
        values = np.concatenate([falling, zeros]) + np.concatenate([zeros, rising])
    return span + np.arange(-degree, 1)[:, None], values


def spline_at(
    knots: Sequence[Array],
    coefficients: Array,
    degrees: Sequence[int],
    places: Sequence[Array],
    orders: Sequence[int],
) -> Array:
    """A tensor-product spline at points, given as one flat array for each of its first axes."""
    bases = list(map(basis, knots, degrees, places, orders))
    values = _combined(coefficients, bases)
    for axis, (t, degree, x, nu) in enumerate(zip(knots, degrees, places, orders)):
        if degree - nu == 1 and (is_watched(x) or is_watched(t)):
            past = x - read(t, bases[axis][0][-1])
            if np.any(past == 0):
                left, right = (
                    _combined(coefficients, [*bases[:axis], slopes, *bases[axis + 1 :]])
                    for slopes in (basis(t, degree, x, degree, side) for side in ("left", "right"))
                )
                values = values + corner_term(_by_row(past, values), left, right)
    return values


def _combined(coefficients: Array, bases: Sequence[tuple[Array, Array]]) -> Array:
    numbers, factors = zip(*bases)
    rank, trailing = len(bases), [1] * (coefficients.ndim - len(bases))
    index = [
        np.reshape(n, (len(n), *[1] * (rank - 1 - i), n.shape[1])) for i, n in enumerate(numbers)
    ]
    values = read(coefficients, tuple(index))
    for i, factor in enumerate(factors):
        shape = (len(factor), *[1] * (rank - 1 - i), factor.shape[1], *trailing)
        values = np.sum(values * np.reshape(factor, shape), axis=0)
    return values


def masked(values: Array, keep: Array, fill: Array = np.nan) -> Array:
    """`values` in the rows to keep."""
    return np.where(_by_row(keep, values), values, fill)


def _by_row(column: Array, like: Array) -> Array:
    return np.reshape(column, (len(column), *[1] * (like.ndim - 1)))


def clamped(inner: Array, first: Array, last: Array, degree: int) -> Array:
    ends = [np.broadcast_to(end, (degree + 1,)) for end in (first, last)]
    return np.concatenate([ends[0], inner, ends[1]])


def not_a_knot(sites: Array, degree: int) -> Array:
    """The knots that SciPy and FITPACK choose to interpolate at `sites`."""
    inner = sites if degree % 2 else (sites[1:] + sites[:-1]) / 2
    skipped = (degree + 1) // 2
    return clamped(inner[skipped : len(inner) - skipped], sites[0], sites[-1], degree)


def periodic_knots(sites: Array, degree: int) -> Array:
    inner = sites
    if not degree % 2:
        inner = np.concatenate([sites[:1], (sites[1:-1] + sites[:-2]) / 2, sites[-1:]])
    turns, place = np.divmod(np.arange(-degree, len(sites) + degree), len(sites) - 1)
    return inner[place] + turns * (sites[-1] - sites[0])


def _matrix(shape: tuple[int, int], rows: Array, columns: Array, values: Array) -> Array:
    matrix = writable_zeros(shape)
    accumulate(matrix, (rows, columns), values)
    return matrix


def _columns(values: Array) -> Array:
    return np.reshape(values, (len(values), -1))


def interpolating(
    knots: Array,
    degree: int,
    sites: Array,
    values: Array,
    first: Sequence[tuple[int, Array]] = (),
    last: Sequence[tuple[int, Array]] = (),
) -> Array:
    """The coefficients of the spline through `values`, with these derivatives at its ends."""
    if np.any(np.diff(sites) <= 0):
        raise ValueError("Expect x to be a 1D strictly increasing sequence.")
    conditions = [
        *[(sites[:1], nu, np.broadcast_to(value, (1, *values.shape[1:]))) for nu, value in first],
        (sites, 0, values),
        *[(sites[-1:], nu, np.broadcast_to(value, (1, *values.shape[1:]))) for nu, value in last],
    ]
    parts = [basis(knots, degree, places, nu) for places, nu, _ in conditions]
    columns, entries = (np.concatenate(side, axis=1) for side in zip(*parts))
    wanted = np.concatenate([target for *_, target in conditions])
    count = len(wanted)
    bands = _matrix((2 * degree + 1, count), degree + np.arange(count) - columns, columns, entries)
    found = followed(scipy.linalg.solve_banded)(
        (degree, degree), bands, _columns(wanted), check_finite=False
    )
    return np.reshape(found, wanted.shape)


def interpolating_periodic(knots: Array, degree: int, sites: Array, values: Array) -> Array:
    """The same for a periodic spline, which never reads the last value."""
    count = len(sites) - 1
    columns, entries = basis(knots, degree, sites[:-1])
    matrix = _matrix((count, count), np.arange(count), columns % count, entries)
    found = np.reshape(np.linalg.solve(matrix, _columns(values[:-1])), values[:-1].shape)
    return found[np.arange(count + degree) % count]


def least_squares(knots: Array, degree: int, sites: Array, values: Array, weights: Array) -> Array:
    columns, entries = basis(knots, degree, sites)
    shape = len(sites), len(knots) - degree - 1
    weights = np.ones(len(sites)) if weights is None else weights
    q, r = np.linalg.qr(_matrix(shape, np.arange(len(sites)), columns, entries * weights))
    found = np.linalg.solve(r, q.T @ (_columns(values) * weights[:, None]))
    return np.reshape(found, (-1, *values.shape[1:]))


def integral(knots: Array, coefficients: Array, degree: int, ends: Array) -> Array:
    """The integral between two places, with the outer pieces continued."""
    count = len(knots) - degree - 1
    areas = (knots[degree + 1 :] - knots[:count]) / (degree + 1)
    parts = coefficients[:count] * _by_row(areas, coefficients)
    totals = np.concatenate([np.zeros_like(parts[:1]), np.cumsum(parts, axis=0)])
    wider = np.concatenate([knots[:1], knots, knots[-1:]])
    low, high = spline_at([wider], totals, [degree + 1], [ends], [0])
    return high - low
