"""The methods of SciPy's univariate distributions, over each one's own private formulas.

SciPy takes the points inside the support out, evaluates them and puts them back. Here every point
is evaluated and `np.where` chooses, so no shape depends on the data. A subclass from elsewhere may
rely on seeing only good points, and is followed through SciPy's source instead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rv_continuous, rv_discrete

from autodiff.overloads.scipy.stats.branches import on_vectors
from autodiff.overloads.scipy.stats.edges import vanishes_at_zero, with_edges
from autodiff.overloads.scipy.stats.formulas import refuse_at_knots, refuse_at_seams
from autodiff.overloads.table import overload
from autodiff.overloads.tools import followed, operand, scalar_if_0d
from autodiff.tape import Tensor, detached
from gradients.operation import Array
from gradients.rules.arithmetic import cast

DOUBLE = np.dtype(float)

# Their formulas are plain arithmetic, so a shape's normalising constant is computed only once.
_BROADCASTING = {
    *("beta", "binom", "chi", "chi2", "f", "gamma", "genextreme", "gennorm", "genpareto"),
    *("invgamma", "nakagami", "nbinom", "poisson", "t", "truncnorm", "vonmises", "weibull_min"),
}


def is_builtin(dist: Any) -> bool:
    """Whether it is one of SciPy's named distributions, which hold no data of their own."""
    return type(dist).__module__.endswith(("._continuous_distns", "._discrete_distns")) and (
        type(dist).__name__.endswith("_gen")
    )


class Parameters(NamedTuple):
    """A distribution with its arguments sorted out."""

    dist: Any
    shapes: tuple[Array, ...]
    loc: Array
    scale: Array

    @classmethod
    def of(cls, dist: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> "Parameters":
        shapes, loc, scale = dist._parse_args(*args, **kwargs)
        shapes = tuple(map(operand, shapes))
        refuse_at_seams(dist, shapes)
        return cls(dist, shapes, operand(loc), operand(scale))

    def support(self) -> tuple[Array, Array]:
        if not self.shapes:
            return self.dist.a, self.dist.b
        return followed(self.dist._get_support)(*self.shapes)

    def valid(self) -> Array:
        positive = self.scale > 0
        return followed(self.dist._argcheck)(*self.shapes) & positive if self.shapes else positive

    def call(self, name: str, x: Array) -> Array:
        """The private method of that name, at standardized points."""
        method, broadcasts = getattr(self.dist, name), self.dist.name in _BROADCASTING
        value = cast(on_vectors(method, x, *self.shapes, broadcasts=broadcasts), DOUBLE)
        return with_edges(self.dist, name, value, x, *self.shapes)


def is_plain(value: Any, number: Any) -> bool:
    """Whether `value` is known to be that very number, now and in compiled code."""
    return not isinstance(value, Tensor) and np.ndim(value) == 0 and value == number


def choose(condition: Array, first: Array, second: Array) -> Array:
    """`np.where`, left out if the condition is a constant truth."""
    return first if is_plain(condition, True) else np.where(condition, first, second)


def _standardized(p: Parameters, x: Any) -> Array:
    z = operand(x)
    z = z - p.loc if not is_plain(p.loc, 0) or p.loc.dtype.kind == "f" else z
    return cast(z / p.scale if isinstance(p.dist, rv_continuous) else z, DOUBLE)


def _inner_point(low: Array, high: Array) -> Array:
    """Some point of the support, to stand in for those outside."""
    low, high = (detached(end) if isinstance(end, Tensor) else end for end in (low, high))
    start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, 0))
    return (start + np.where(np.isfinite(high), high, start + 2)) / 2


def _checked(p: Parameters, x: Array, value: Array) -> Array:
    return scalar_if_0d(np.where(p.valid() & (x == x), value, p.dist.badvalue))


def _density(name: str, dist: Any, x: Any, *args: Any, **kwargs: Any) -> Array:
    if not is_builtin(dist) or operand(x).dtype.kind == "c":
        return NotImplemented
    p = Parameters.of(dist, args, kwargs)
    z, (low, high), is_log = _standardized(p, x), p.support(), name.startswith("_log")
    if isinstance(dist, rv_discrete):
        inside = (low <= z) & (z <= high) & (np.floor(z) == z)
        value = p.call(name, np.where(inside, z, np.floor(_inner_point(low, high))))
    else:
        if is_plain(low, -inf) and is_plain(high, inf):
            inside, value = True, p.call(name, z)
        else:
            inside = followed(dist._support_mask)(z, *p.shapes)
            if not is_log and (edge := vanishes_at_zero(dist, z, *p.shapes)) is not False:
                inside = inside | edge
            value = p.call(name, np.where(inside, z, _inner_point(low, high)))
        with np.errstate(all="ignore"):
            value = value - np.log(p.scale) if is_log else value / p.scale
    return _checked(p, z, choose(inside, value, -inf if is_log else 0.0))


def _tail(
    name: str, left: float, right: float, dist: Any, x: Any, *args: Any, **kwargs: Any
) -> Any:
    """A distribution or survival function, which is `left` and `right` beyond the support."""
    if not is_builtin(dist) or operand(x).dtype.kind == "c":
        return NotImplemented
    p = Parameters.of(dist, args, kwargs)
    z, (low, high) = _standardized(p, x), p.support()
    refuse_at_knots(dist, z, p.shapes)
    is_discrete = isinstance(dist, rv_discrete)
    inside = ((low <= z) & (z > -inf) if is_discrete else low < z) & (z < high)
    inner = np.where(inside, z, _inner_point(low, high))
    value = p.call(name, np.floor(inner) if is_discrete else inner)
    return _checked(p, z, np.where(inside, value, np.where(z >= high, right, left)))


def _quantile(name: str, dist: Any, q: Any, *args: Any, **kwargs: Any) -> Array:
    if not is_builtin(dist):
        return NotImplemented
    p, q = Parameters.of(dist, args, kwargs), operand(q)
    ends = p.support() if name == "_ppf" else p.support()[::-1]
    inside = (q > 0) & (q < 1)
    beyond = np.where(q == 0, ends[0], np.where(q == 1, ends[1], dist.badvalue))
    z = np.where(inside, p.call(name, np.where(inside, q, 0.5)), beyond)
    with np.errstate(invalid="ignore"):
        return _checked(p, q, z * p.scale + p.loc)


def _log_tail(own: str, other: str, dist: Any, x: Array, *shapes: Array) -> Array:
    """SciPy's default chooses the smaller tail by the median, which may take a root finder."""
    if not is_builtin(dist):
        return NotImplemented
    tail, rest = (followed(getattr(dist, name))(x, *shapes) for name in (own, other))
    return np.where(tail < 0.5, np.log(tail), np.log1p(-rest))


def _of_counts(
    method: Callable[..., Array], dist: Any, /, k: Any, *args: Any, **kwargs: Any
) -> Any:
    """A discrete distribution calls its point `k`."""
    return method(dist, k, *args, **kwargs)


overload("scipy.stats.rv_continuous._logcdf", reason="jit")(partial(_log_tail, "_cdf", "_sf"))
overload("scipy.stats.rv_continuous._logsf", reason="jit")(partial(_log_tail, "_sf", "_cdf"))

_METHODS: dict[str, Callable[..., Array]] = {
    "cdf": partial(_tail, "_cdf", 0.0, 1.0),
    "sf": partial(_tail, "_sf", 1.0, 0.0),
    "logcdf": partial(_tail, "_logcdf", -inf, 0.0),
    "logsf": partial(_tail, "_logsf", 0.0, -inf),
}
for _name, _method in _METHODS.items():
    overload(f"scipy.stats.rv_continuous.{_name}", reason="jit")(_method)
    overload(f"scipy.stats.rv_discrete.{_name}", reason="jit")(partial(_of_counts, _method))
for _name in ("pdf", "logpdf"):
    overload(f"scipy.stats.rv_continuous.{_name}", reason="jit")(partial(_density, f"_{_name}"))
for _name in ("pmf", "logpmf"):
    overload(f"scipy.stats.rv_discrete.{_name}", reason="jit")(
        partial(_of_counts, partial(_density, f"_{_name}"))
    )
for _name in ("ppf", "isf"):
    overload(f"scipy.stats.rv_continuous.{_name}", reason="jit")(partial(_quantile, f"_{_name}"))
