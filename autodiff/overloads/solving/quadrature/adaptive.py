"""The integral of an integrand's gradient, by adaptive Gauss-Kronrod rules.

All components share their points, and each meets its own tolerance. The integrand itself is
component 0, and rules and halvings are QUADPACK's, so no feature that `quad` saw is missed.
Intervals end at each switch. One with a singular end goes to QUADPACK, which extrapolates.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import legendre

from autodiff.overloads.solving.quadrature.jumps import Jumps
from autodiff.overloads.solving.quadrature.quadpack import FINITE, Quadpack, points_between
from autodiff.overloads.solving.scalars import Compiled, Scalar
from autodiff.staging.compiled import Call, Evaluator
from autodiff.staging.subset import Abort, Floats, Ints, Record, address, floats
from autodiff.staging.templates import packed
from autodiff.tape.extend import linearize
from gradients.operation import Array

DIVERGES, TOO_MANY_SWITCHES, WEIGHTED_JUMP = 4, 5, 6
"""Codes of an Abort."""

NO_SWITCHES, FIXED_SWITCHES, MOVING_SWITCHES, PINNED_SWITCHES = range(4)

_DEEPEST = 10  # halvings
_MOST_HALVINGS, _MOST_CROSSINGS = 2000, 50_000
_ROUNDING = 1e-14
_LOOSEST = 1e-4  # error, where the tolerance cannot be met
_PROBABLY_DIVERGENT = 5  # a status of QUADPACK's


def _kronrod(n: int) -> Floats:
    """Rows: the 2n + 1 nodes on [-1, 1], their weights, and those less the Gauss rule's.

    The new nodes are the roots of the polynomial of degree n + 1 that is orthogonal, with the
    weight Pₙ, to all lower ones.
    """
    x, w = legendre.leggauss(2 * n + 2)
    basis = legendre.legvander(x, n + 1)
    moments = (basis[:, :-1].T * (w * basis[:, n])) @ basis
    stieltjes = np.append(np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1)
    gauss, gauss_weights = legendre.leggauss(n)
    nodes = np.sort(np.concatenate([gauss, legendre.legroots(stieltjes).real]))
    nodes = (nodes - nodes[::-1]) / 2
    weights = np.linalg.solve(legendre.legvander(nodes, 2 * n).T, 2 * np.eye(2 * n + 1)[0])
    rule = np.stack([nodes, weights, weights])
    rule[2, 1::2] -= gauss_weights
    return rule.ravel()


_RULE_21, _RULE_15 = _kronrod(10), _kronrod(7)


def weighted(call: Call) -> Sequence[Array]:
    """A variant: the integrand times the cotangent in the extra words, and its gradients."""

    def product(*inputs: Array) -> list[Array]:
        return [np.sum(call.extra * packed(call.function(*inputs)))]

    linear = linearize(product, call.inputs, call.wanted)
    return [*linear.outputs, *linear.vjp([1.0], call.wanted)]


class _Components(Scalar):
    """The `weighted` integrand and its gradient, as functions of u. `at` gives one `component`.

    On an infinite range x = origin - (1 - |u|) / u, which rises with u on (0, 1] and on [-1, 0).
    """

    f: Compiled
    size: int
    values: Floats
    component: int
    is_infinite: bool
    origin: float

    def __init__(self, f: Compiled, size: int) -> None:
        self.f, self.size, self.values = f, size, floats(size)

    def place(self, u: float) -> float:
        return self.origin - (1 - abs(u)) / u if self.is_infinite else u

    def coordinate(self, x: float, like: float) -> float:
        """The u of `x`, on the same side of the origin as the u `like`."""
        return math.copysign(1 / (1 + abs(x - self.origin)), like) if self.is_infinite else x

    def at(self, u: float) -> float:
        factor = 1 / (u * u) if self.is_infinite else 1.0
        self.values[0] = factor * self.f.at(self.place(u))
        for i in range(1, self.size):
            self.values[i] = 0.0
        self.f.function.add_gradient(1, factor, self.values[1:])
        return self.values[self.component]


class _Sums(Record):
    """For each component its integral, the error of that, and the integral of its magnitude."""

    size: int
    integral: Floats
    error: Floats
    magnitude: Floats

    def __init__(self, size: int) -> None:
        self.size, self.integral = size, floats(3 * size)
        self.error, self.magnitude = self.integral[size:], self.integral[2 * size :]

    def clear(self) -> None:
        for i in range(3 * self.size):
            self.integral[i] = 0.0

    def add(self, other: "_Sums") -> None:
        for i in range(3 * self.size):
            self.integral[i] += other.integral[i]


class _Interval(Record):
    """From u = `low` to `high`. Its switches lie between x = `first` and `last`."""

    low: float
    high: float
    first: float
    last: float
    depth: int
    is_measured: bool
    sums: _Sums
    following: "_Interval"

    def __init__(self, low: float, high: float, first: float, last: float, size: int) -> None:
        self.low, self.high, self.first, self.last, self.sums = low, high, first, last, _Sums(size)

    def split(self, high: float, last: float, low: float, first: float, depth: int) -> None:
        """End at the first pair of u and x. A new interval starts at the second."""
        rest = _Interval(low, self.high, first, self.last, self.sums.size)
        rest.following, rest.depth = self.following, depth
        self.following, self.depth = rest, depth
        self.high, self.last, self.is_measured = high, last, False


class _Partition(Record):
    """A list of intervals, which is refined until their `total` is within what is `allowed`.

    Attributes:
        rounding: For each component, the error that rounding alone makes for a unit integrand.
        largest: The greatest magnitude that the integrand has had on any interval.
    """

    f: _Components
    jumps: Jumps
    switches: int
    quadpack: Quadpack
    size: int
    head: _Interval
    count: int
    crossings: int
    places: Floats
    total: _Sums
    rounding: Floats
    allowed: Floats
    largest: float

    def __init__(self, f: _Components, jumps: Jumps, switches: int, limit: int) -> None:
        self.f, self.jumps, self.switches, self.size = f, jumps, switches, f.size
        self.quadpack, self.places, self.total = (
            Quadpack(max(limit, 200)),
            floats(23),
            _Sums(f.size),
        )
        self.rounding, self.allowed = floats(f.size), floats(f.size)

    def cover(self, low: float, high: float, points: Floats, count: int) -> None:
        f, first, last = self.f, self.jumps.first, self.jumps.last
        f.is_infinite = high - low == math.inf
        if not f.is_infinite:
            self.head, inside = _Interval(low, high, first, last, self.size), floats(count)
            for i in range(points_between(points, count, low, high, inside) - 1, -1, -1):
                self.head.split(inside[i], inside[i], inside[i], inside[i], 0)
        elif low > -math.inf:
            f.origin, self.head = low, _Interval(-1.0, 0.0, first, last, self.size)
        else:
            f.origin = high if high < math.inf else 0.0
            self.head = _Interval(0.0, 1.0, first, min(last, f.origin), self.size)
            if high == math.inf:
                self.head.following = _Interval(-1.0, 0.0, 0.0, last, self.size)

    def measure(self, atol: float, rtol: float) -> None:
        """Integrate over the new intervals, split them at their switches, and sum up."""
        total, each, self.count = self.total, self.head, 0
        total.clear()
        while address(each) != 0:
            while not each.is_measured:
                self._apply_rule(each)
                if self._may_switch(each):
                    self._split_at_switch(each)
            total.add(each.sums)
            each, self.count = each.following, self.count + 1
        for i in range(self.size):
            self.allowed[i] = rtol * total.magnitude[i] + self.rounding[i] * total.magnitude[0]
        self.allowed[0] = max(atol, max(rtol * abs(total.integral[0]), _ROUNDING * self.largest))

    def refines(self, start: int) -> bool:
        """Work on each interval with more than its share of an error that is too large.

        Components before `start` do not count. Returns whether there was such an interval.
        """
        each, found = self.head, False
        while address(each) != 0:
            following = each.following
            if each.depth <= _DEEPEST and self._lacking(each, start) < self.size:
                found, middle = True, (each.low + each.high) / 2
                if each.depth < _DEEPEST:
                    x = min(max(self.f.place(middle), each.first), each.last)
                    each.split(middle, x, middle, x, each.depth + 1)
                else:
                    self._extrapolate(each)
            each = following
        return found

    def integrate(self, method: int, i: int, low: float, high: float, sums: _Sums) -> None:
        """Leave one component to QUADPACK."""
        quadpack, self.f.component = self.quadpack, i
        atol = max(self.allowed[i] / (4 * self.count), 1e-300)
        quadpack.between(method, self.f, low, high, atol, 1e-12)
        sums.integral[i], sums.error[i] = quadpack.value, quadpack.error
        if quadpack.status == _PROBABLY_DIVERGENT:
            sums.error[i] += sums.magnitude[i]
        sums.magnitude[i] = max(sums.magnitude[i], abs(quadpack.value))

    def _lacking(self, interval: _Interval, start: int) -> int:
        """The first component from `start` on that needs work here, or their number."""
        for i in range(start, self.size):
            is_lacking = self.total.error[i] > self.allowed[i]
            if is_lacking and interval.sums.error[i] * self.count > self.allowed[i]:
                return i
        return self.size

    def _extrapolate(self, interval: _Interval) -> None:
        i, interval.depth = self._lacking(interval, 1), _DEEPEST + 1
        while i < self.size:
            self.integrate(FINITE, i, interval.low, interval.high, interval.sums)
            i = self._lacking(interval, i + 1)

    def _nodes(self) -> int:
        return 15 if self.f.is_infinite else 21

    def _apply_rule(self, interval: _Interval) -> None:
        f, sums, half = self.f, interval.sums, (interval.high - interval.low) / 2
        rule, n = _RULE_15 if f.is_infinite else _RULE_21, self._nodes()
        interval.is_measured = True
        sums.clear()
        for k in range(n if half > 0 else 0):
            u = (interval.low + interval.high) / 2 + half * rule[k]
            self.places[k + 1] = min(max(f.place(u), interval.first), interval.last)
            f.at(u)
            for i in range(self.size):
                sums.integral[i] += half * rule[n + k] * f.values[i]
                sums.magnitude[i] += half * rule[n + k] * abs(f.values[i])
                sums.error[i] += half * rule[2 * n + k] * f.values[i]
        for i in range(self.size):
            sums.error[i] = abs(sums.error[i])
        self.largest = max(self.largest, sums.magnitude[0])

    def _may_switch(self, interval: _Interval) -> bool:
        """A tail may have switches without end, but where it has died away they do not matter."""
        if self.crossings == _MOST_CROSSINGS and self.switches >= MOVING_SWITCHES:
            raise Abort(TOO_MANY_SWITCHES)
        is_tail = interval.last - interval.first == math.inf
        return (
            self.switches != NO_SWITCHES
            and self.crossings < _MOST_CROSSINGS
            and interval.low < interval.high
            and interval.first < interval.last
            and not (is_tail and interval.sums.magnitude[0] < 1e-17 * self.largest)
        )

    def _split_at_switch(self, interval: _Interval) -> None:
        f, jumps, places, n = self.f, self.jumps, self.places, self._nodes()
        places[0] = interval.first if interval.first > -math.inf else places[1]
        places[n + 1] = interval.last if interval.last < math.inf else places[n]
        if jumps.finds(places, n + 2):
            side = interval.low + interval.high
            below, above = max(jumps.below, interval.first), min(jumps.above, interval.last)
            high = f.coordinate(below, side) if below > interval.first else interval.low
            low = f.coordinate(above, side) if above < interval.last else interval.high
            interval.split(high, below, low, above, 0)
            self.crossings += 1


def gradient(
    function: Floats,
    sides: Floats,
    margin: Floats,
    captured: Floats,
    moving: Ints,
    parameters: int,
    cotangent: Floats,
    words: int,
    limits: Floats,
    points: Floats,
    count: int,
    switches: int,
    weighting: Floats,
    epsabs: float,
    rtol: float,
    limit: int,
    has_jumps: Floats,
    out: Floats,
) -> None:
    """The gradient by the `parameters`, which are the `moving` ones among the captured words.

    `limits` are the two of the integral, and then places just inside them. `weighting` holds the
    address of a method for `Quadpack.between` if the integral has a weight, and zero otherwise.
    """
    f, weight = Compiled(function, captured), 0.0
    for i in range(words):
        f.function.x[1 + i] = cotangent[i]
        weight += abs(cotangent[i])
    if weight == 0 or limits[0] == limits[1]:
        return
    low, high = min(limits[0], limits[1]), max(limits[0], limits[1])
    jumps = Jumps(f, Evaluator(sides, captured), Evaluator(margin, captured), parameters)
    jumps.first, jumps.last = min(limits[2], limits[3]), max(limits[2], limits[3])
    jumps.is_pinned = switches == PINNED_SWITCHES
    parts = _Partition(_Components(f, 1 + parameters), jumps, switches, limit)
    for i in range(parameters):
        size = abs(captured[moving[i]])
        parts.rounding[1 + i] = _ROUNDING / max(size, 1e-3)
    parts.cover(low, high, points, count)
    parts.measure(epsabs * weight, rtol)
    total = parts.total
    if weighting[0] != 0:
        if jumps.has_terms:
            raise Abort(WEIGHTED_JUMP)
        parts.f.is_infinite = False
        for i in range(parameters):
            parts.integrate(int(weighting[0]), 1 + i, low, high, total)
    else:
        while parts.count - parts.crossings < limit + _MOST_HALVINGS:
            if not parts.refines(0 if parts.count - parts.crossings < 2 * limit else 1):
                break
            parts.measure(epsabs * weight, rtol)
    for i in range(parameters):
        if total.error[1 + i] > _LOOSEST * total.magnitude[1 + i] + 100 * parts.allowed[1 + i]:
            raise Abort(DIVERGES)
        found = total.integral[1 + i] + jumps.terms[i]
        out[i] = found if limits[0] < limits[1] else -found
    has_jumps[0] = int(jumps.has_terms)
