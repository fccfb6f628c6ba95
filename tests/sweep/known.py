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


TAILS = "cdf logcdf sf logsf"
KNOWN = {
    "power": Fault(
        "the mixed derivative of x ** y at x = 0 and y <= 1 is finite, not -inf",
        ["power", "float_power"],
        lambda x, y: x == 0 and y <= 1,
    ),
    "betabinom": Fault(
        "differences of digamma functions cancel at a tiny a or a huge b",
        _methods("betabinom", f"pmf logpmf {TAILS}"),
        lambda k, n, a, b: a < 0.01 or b > 100,
    ),
}


def points_of(row, known):
    """`row` with only the points that have a known fault, or with only the others."""
    tests = [fault.holds_at for fault in KNOWN.values() if row.name in fault.rows]
    keep = lambda points: [p for p in points if any(test(*p) for test in tests) == known]
    return row._replace(points=keep(row.points), edges=keep(row.edges), unknown=keep(row.unknown))
