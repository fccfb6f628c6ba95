"""First and second derivatives by one-sided differences in mpmath, and their comparison with ours.

A point is a tuple of arguments. A float is differentiated; an int or a Fraction is held constant.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from math import inf, isfinite, isinf, isnan, prod
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

import autodiff as ad

TOLERANCES = {1: 1e-9, 2: 1e-7}  # relative, by order

# Digits of the step and of the arithmetic. A slope of 1e-260 beside a value of 1 needs the last
# two, which also tell a limit of zero or infinity from a number.
_LADDER = ((20, 70), (30, 170), (25, 440), (50, 490))


class Row(NamedTuple):
    """A function, the same in mpmath, and the points at which they are compared."""

    name: str
    function: Callable
    reference: Callable
    points: list[tuple]
    edges: list[tuple] = ()  # where a second derivative or an infinite slope may be NaN
    unknown: list[tuple] = ()  # where anything may be NaN or refused
    composed: bool = False  # by the chain rule from several rules; see `_floor`


def grid(*axes):
    return list(product(*axes))


def exact(x):
    return x if isinstance(x, int) else mpf(float(x))


class Differences:
    """The derivatives of `reference` at one point. At an edge, steps go into the domain."""

    def __init__(self, reference, point):
        self.reference, self.point = reference, point
        self.at = cache(self._at)

    def _at(self, moves, rung):
        """The value after one step for each (position, direction) in `moves`."""
        args = list(map(exact, self.point))
        for position, direction in moves:
            args[position] += direction * self._step(position, rung)
        try:
            value = mp.mpmathify(self.reference(*args))
        except (ValueError, ZeroDivisionError):
            return mp.nan
        return mp.nan if mp.im(value) else mp.re(value)

    def _step(self, position, rung):
        return mpf(abs(self.point[position]) or 1) / 10 ** rung[0]

    def estimate(self, by, rung):
        with mp.workdps(rung[1]):
            moves = [(i, -1 if mp.isnan(self.at(((i, 1),), rung)) else 1) for i in by]
            total = 0
            for taken in product((0, 1), repeat=len(by)):
                some = tuple(sorted(move for move, t in zip(moves, taken) if t))
                total += (-1) ** (len(by) - sum(taken)) * self.at(some, rung)
            return total / mp.fprod(side * self._step(i, rung) for i, side in moves)

    def rough(self, by):
        return float(self.estimate(by, _LADDER[0]))

    def derivative(self, by, guess, rtol):
        """By the positions in `by`. Noise cannot agree with `guess`, so agreement ends the work."""
        for rung in _LADDER[:2]:
            found = float(self.estimate(by, rung))
            if found and isfinite(found) and abs(found - guess) <= rtol * abs(found):
                return found
        coarse, fine = (self.estimate(by, rung) for rung in _LADDER[2:])
        if abs(fine) < 0.7 * abs(coarse) or abs(fine) < 1e-300:
            return 0.0
        diverges = abs(coarse) > 1e-100 and abs(fine) > 1.4 * abs(coarse)
        return float(fine * inf if diverges else fine)


def our_derivatives(function, points, dtype=float, transform=lambda f: f):
    """For each point, the derivatives by each position and each pair of positions."""
    watched = tuple(i for i, x in enumerate(points[0]) if isinstance(x, float))
    columns = [
        np.array(column, int if all(isinstance(x, int) for x in column) else dtype)
        for column in zip(*points)
    ]

    def total(*args):
        return np.sum(function(*args))

    def total_slope(i):
        return lambda *args: np.sum(ad.grad(total, i)(*args))

    found = {}
    with np.errstate(all="ignore"):
        for i, slope in zip(watched, transform(ad.grad(total, watched))(*columns)):
            found[i,] = slope
            for j, curvature in zip(watched, transform(ad.grad(total_slope(i), watched))(*columns)):
                found[i, j] = curvature
    return [{by: float(found[by][k]) for by in found} for k in range(len(points))]


def _floor(row, differences, by, true):
    """The absolute error that rounding leaves in any formula.

    A rule has one only beside a zero crossing. A composition adds up terms of the size of its
    slopes, so a curvature that would not change those in 11 digits is lost in it.
    """
    size = lambda *by: abs(differences.rough(by))
    reach = [max(abs(differences.point[i]), 1) for i in by]
    is_log, floor = ".log" in row.name, 0
    if true == 0 or (row.composed and row.name.endswith(("pdf", "pmf"))):
        floor += 1e-14 * max(size(), is_log and true == 0) / prod(reach)
    if len(by) == 2:
        i, j = by
        if true == 0 or min(abs(differences.point[k]) for k in by) < 1e-3:
            floor += 1e-14 * max(size(), size(i), size(j))
        if row.composed:
            squared = size(i) * size(j) / (1 if is_log else size() or 1)
            floor += 1e-11 * max(size(i) / reach[1], size(j) / reach[0]) + 1e-13 * squared
    return floor


def faults(row, tolerances=TOLERANCES, **options):
    """A line for each derivative that is wrong, or is NaN where the row does not allow that."""
    points = [*row.points, *row.edges]
    results = our_derivatives(row.function, points, **options) if points else []
    for point in row.unknown:
        try:
            results += our_derivatives(row.function, [point], **options)
            points.append(point)
        except ad.AutodiffError:
            pass
    lines = []
    for point, result in zip(points, results):
        differences = Differences(row.reference, point)
        value = differences.rough(())
        assert not isnan(value), f"{row.name}{point} has no reference"
        for by, ours in result.items():
            lenient = point in row.unknown or (point in row.edges and len(by) == 2)
            if (isnan(ours) and lenient) or (isinf(value) and len(by) == 2):
                continue
            true = differences.derivative(by, ours, tolerances[len(by)])
            if isnan(true) or (isnan(ours) and isinf(true) and point in row.edges):
                continue
            allowed = tolerances[len(by)] * abs(true) + 1e-300 if isfinite(true) else 0
            if ours != true and not abs(ours - true) <= allowed:
                if isfinite(true) and abs(ours - true) <= _floor(row, differences, by, true):
                    continue
                shown = ", ".join(map(str, point))
                lines.append(f"{row.name}({shown}) by {by}: {ours:.11g}, not {true:.11g}")
    return lines
