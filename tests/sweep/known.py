"""Points of the sweep at which a derivative is known to be off: strict expected failures."""

from collections.abc import Callable
from typing import NamedTuple


class Fault(NamedTuple):
    """What is wrong, in which rows, and at which of their points."""

    reason: str
    rows: list[str]
    holds_at: Callable[..., bool]


def _methods(dist, methods):
    return [f"{dist}.{method}" for method in methods.split()]


def _near_zero(x, *shapes):
    return abs(x) < 1e-4


def _by_a_power(dist, methods):
    reason = "the curvature near 0 goes through a power of x, whose terms cancel"
    return Fault(reason, _methods(dist, methods), _near_zero)


def _in_a_quantile(dist, methods):
    reason = "SciPy's quantile rounds a level of 1e-7 against 1"
    return Fault(reason, _methods(dist, methods), _near_zero)


TAILS = "cdf logcdf sf logsf"
KNOWN = {
    "power": Fault(
        "the mixed derivative of x ** y at x = 0 and y <= 1 is finite, not -inf",
        ["power", "float_power"],
        lambda x, y: x == 0 and y <= 1,
    ),
    "chi": _by_a_power("chi", "logsf"),
    "exponweib": _by_a_power("exponweib", "logsf"),
    "fisk": _by_a_power("fisk", "sf logsf"),
    "kappa3": _by_a_power("kappa3", "logsf"),
    "halfgennorm": _by_a_power("halfgennorm", "sf logsf"),
    "foldnorm": _in_a_quantile("foldnorm", "isf"),
    "genexpon": _in_a_quantile("genexpon", "ppf"),
    "kappa4 quantile": _in_a_quantile("kappa4", "isf"),
    "truncnorm": _in_a_quantile("truncnorm", "ppf isf"),
    "truncweibull_min": _in_a_quantile("truncweibull_min", "ppf"),
    "argus": Fault("the cdf is 1 - sf", _methods("argus", TAILS), _near_zero),
    "betabinom": Fault(
        "differences of digamma functions cancel at a tiny a or a huge b",
        _methods("betabinom", f"pmf logpmf {TAILS}"),
        lambda k, n, a, b: a < 0.01 or b > 100,
    ),
    "irwinhall": Fault(
        "the terms of the spline's slope cancel where its value is nearly 1",
        _methods("irwinhall", "cdf sf"),
        lambda x, n: min(x, n - x) < 0.01,
    ),
    "jf_skew_t": Fault(
        "1 + x / sqrt(a + b + x * x) cancels in the left tail",
        ["jf_skew_t.logpdf"],
        lambda x, a, b: x < -1e3,
    ),
    "kappa4": Fault(
        "the slope by h is of second order in the mass of the right tail, and cancels",
        _methods("kappa4", TAILS),
        lambda x, h, k: x * k > 0.99,
    ),
    "trapezoid": Fault(
        "the sf is 1 - cdf, which leaves noise in a mixed derivative that is 0",
        ["trapezoid.logsf"],
        lambda x, c, d: x > 0.99,
    ),
}


def points_of(row, known):
    """`row` with only the points that have a known fault, or with only the others."""
    tests = [fault.holds_at for fault in KNOWN.values() if row.name in fault.rows]
    keep = lambda points: [p for p in points if any(test(*p) for test in tests) == known]
    return row._replace(points=keep(row.points), edges=keep(row.edges), unknown=keep(row.unknown))
