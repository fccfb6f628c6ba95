"""Incomplete gamma and beta functions and their inverses, by their shapes too.

A derivative by the shapes is the integral of that derivative of the density. In the variable
u = log x, or logit x for beta, each density is log-concave and smooth on the whole line, so one
fixed quadrature from u away from the mode serves every shape, and keeps relative accuracy in the
tails. The integral over the whole line is zero, which gives the other side.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from math import comb, log, pi, prod
from typing import NamedTuple

import numpy as np

from gradients.formulas import elementwise
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.edges import patched, power_at_zero, power_law
from gradients.rules.special.elementary import slope_of_log1p_ratio
from gradients.rules.special.error import normal_density
from gradients.rules.special.gamma import polygamma, psi_step
from gradients.rules.special.tools import polynomial, raised, sp, summed

Orders = tuple[int, ...]
"""How many times to differentiate by each shape."""

# The double exponential rule for the half line, with nodes exp(t - exp(-t)).
_STEP = 1 / 24
_GRID = np.arange(-3.6, 4.4, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))


class _Family(NamedTuple):
    """Functions of u and the shapes."""

    log_density: Callable[..., Array]
    by_shapes: Callable[..., Array]  # a derivative of log_density; takes the orders first
    slope_and_curvature: Callable[..., tuple[Array, Array]]  # of log_density, along u


def _gamma_by_shapes(orders: Orders, u: Array, a: Array) -> Array:
    return u - sp.psi(a) if orders == (1,) else -polygamma(orders[0] - 1, a)


def _beta_by_shapes(orders: Orders, u: Array, a: Array, b: Array) -> Array:
    order = sum(orders) - 1
    if all(orders):
        return polygamma(order, a + b)
    found = psi_step(a, b, order) if orders[0] else psi_step(b, a, order)
    return found if order else found + sp.log_expit(u if orders[0] else -u)


_FAMILIES = {
    "gamma": _Family(
        lambda u, a: a * u - np.exp(u) - sp.gammaln(a),
        _gamma_by_shapes,
        lambda u, a: (a - np.exp(u), np.exp(u)),
    ),
    "beta": _Family(
        lambda u, a, b: a * sp.log_expit(u) + b * sp.log_expit(-u) - sp.betaln(a, b),
        _beta_by_shapes,
        lambda u, a, b: (a - (a + b) * sp.expit(u), (a + b) * sp.expit(u) * sp.expit(-u)),
    ),
}


def _density_by_shapes(family: _Family, orders: Orders, u: Array, shapes: Sequence[Array]) -> Array:
    """Leibniz's rule on f' = f (log f)'."""
    density = np.exp(family.log_density(u, *shapes))

    @cache
    def over_density(orders: Orders) -> Array:
        if not any(orders):
            return 1
        axis = next(i for i, order in enumerate(orders) if order)
        rest = raised(orders, axis, -1)
        return sum(
            prod(map(comb, rest, part))
            * family.by_shapes(raised(part, axis), u, *shapes)
            * over_density(tuple(whole - taken for whole, taken in zip(rest, part)))
            for part in product(*[range(order + 1) for order in rest])
        )

    return np.where(density == 0, 0, density * over_density(orders))


def log_gamma_density(u: Array, a: Array, order: int = 0) -> Array:
    """The density of the log of a gamma variable, differentiated `order` times by its shape."""
    return _density_by_shapes(_FAMILIES["gamma"], (order,), u, (a,))


@primitive("cdf_by_shapes")
def cdf_by_shapes(u: Array, *shapes: Array, family: str, orders: Orders) -> Array:
    """A derivative of the distribution function of the log of a gamma or the logit of a beta."""

    def tail(u: Array, *shapes: Array) -> Array:
        reach = _reach(_FAMILIES[family], u, shapes)
        values = _density_by_shapes(_FAMILIES[family], orders, u + reach * _NODES, shapes)
        return np.where(np.isinf(u), 0, -reach * _WEIGHTS * values)

    return summed(tail, u, *shapes)


def _reach(family: _Family, u: Array, shapes: Sequence[Array]) -> Array:
    """The signed distance, away from the mode, over which the density falls by a factor e."""
    slope, curvature = family.slope_and_curvature(u, *shapes)
    reach = np.where(slope > 0, -1, 1) / (np.abs(slope) + np.sqrt(curvature))
    start = family.log_density(u, *shapes)
    for _ in range(6):  # a small shape makes a plateau, whose end the local estimate misses
        fall = start - family.log_density(u + reach, *shapes)
        reach = reach * np.sqrt(np.clip(1 / np.abs(fall), 1 / 8, 8))
    return reach


@register("cdf_by_shapes", unused_outputs=(0,), elementwise=True)
def cdf_by_shapes_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    (u, *shapes), family, orders = op.inputs, op.attrs["family"], op.attrs["orders"]

    def slope(position: int) -> Array:
        if position:
            return cdf_by_shapes(u, *shapes, family=family, orders=raised(orders, position - 1))
        return np.where(np.isinf(u), 0, _density_by_shapes(_FAMILIES[family], orders, u, shapes))

    return [None if i in op.skip_input_indices else grad * slope(i) for i in range(len(op.inputs))]


@primitive("same_quantile")
def same_quantile(u: Array, *shapes: Array, family: str) -> Array:
    """`u`, the log of a gamma or the logit of a beta draw, moving so that it keeps its quantile."""
    return np.array(np.broadcast_arrays(u, *shapes)[0], float)[()]


@register("same_quantile", unused_inputs=(0,), elementwise=True)
def same_quantile_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    """After Figurnov et al., "Implicit reparameterization gradients" (2018)."""
    (_, *shapes), (u,), family = op.inputs, op.outputs, op.attrs["family"]
    ends = np.isinf(u)  # a draw that has rounded to an end of the support stays there
    u = np.where(ends, 0, u)
    density = np.exp(_FAMILIES[family].log_density(u, *shapes))

    def slope(position: int) -> Array:
        orders = raised((0,) * len(shapes), position - 1)
        return np.where(
            ends, 0, _per(cdf_by_shapes(u, *shapes, family=family, orders=orders), density)
        )

    skipped = {0, *op.skip_input_indices}
    return [None if i in skipped else grad * slope(i) for i in range(len(op.inputs))]


def gamma_density(a: Array, x: Array) -> Array:
    return patched(power_law(x, a - 1.0, -x - sp.gammaln(a)), x == np.inf, lambda: 0)


def _at_end(by_shape: Array, gap: Array, shape: Array) -> Array:
    """At an end of the support a tail goes like gap ** shape, whose mixed slope may be inf."""
    return patched(by_shape, gap == 0, lambda: power_at_zero(gap, shape, by_power=1))


def _gamma_by_a(a: Array, x: Array) -> Array:
    return _at_end(cdf_by_shapes(np.log(x), a, family="gamma", orders=(1,)), x, a)


def beta_law(x: Array, first: Array, second: Array, log_factor: Array) -> Array:
    """exp(log_factor) * x ** first * (1 - x) ** second."""
    one = x == 1
    usual = power_law(x, first, log_factor + second * np.log1p(-patched(x, one, lambda: 0)))
    return patched(usual, one, lambda: power_law(1 - x, second, log_factor + first * np.log(x)))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return beta_law(x, a - 1.0, b - 1.0, -sp.betaln(a, b))


def _beta_by_first(a: Array, b: Array, x: Array, rest: Array, u: Array) -> Array:
    """betainc by a, where `rest` is 1 - x and `u` the logit of x."""
    inside = _at_end(cdf_by_shapes(u, a, b, family="beta", orders=(1, 0)), x, a)
    by_factor = lambda: psi_step(a, b) / (b * sp.beta(a, np.minimum(b, 8)))  # as in power_law
    return patched(inside, rest == 0, lambda: -power_at_zero(rest, b) * by_factor())


def _beta_by_a(a: Array, b: Array, x: Array) -> Array:
    return _beta_by_first(a, b, x, 1 - x, sp.logit(x))


def _beta_by_b(a: Array, b: Array, x: Array) -> Array:
    return -_beta_by_first(b, a, 1 - x, x, -sp.logit(x))


def _per(change: Array, density: Array) -> Array:
    """How far a quantile moves. An end of the support stays where it is."""
    return -change / np.where(change == 0, 1, density)


def _register_tail(suffix: str, sign: int) -> None:
    elementwise(
        f"gammainc{suffix}",
        lambda g, x, y: sign * g * _gamma_by_a(x, y),
        lambda g, x, y: sign * g * gamma_density(x, y),
    )
    elementwise(
        f"gammainc{suffix}inv",
        lambda g, x, out: g * _per(_gamma_by_a(x, out), gamma_density(x, out)),
        lambda g, x, out: sign * g / gamma_density(x, out),
    )
    elementwise(
        f"betainc{suffix}",
        lambda g, x, y, z: sign * g * _beta_by_a(x, y, z),
        lambda g, x, y, z: sign * g * _beta_by_b(x, y, z),
        lambda g, x, y, z: sign * g * _beta_density(x, y, z),
    )
    elementwise(
        f"betainc{suffix}inv",
        lambda g, x, y, out: g * _per(_beta_by_a(x, y, out), _beta_density(x, y, out)),
        lambda g, x, y, out: g * _per(_beta_by_b(x, y, out), _beta_density(x, y, out)),
        lambda g, x, y, out: sign * g / _beta_density(x, y, out),
    )


_register_tail("", 1)
_register_tail("c", -1)


_LOG1P_RATIO = [(-1) ** k / (k + 1) for k in range(10)]


def student_log_density(df: Array, t: Array) -> Array:
    """With many degrees of freedom it goes by series in 1 / df, or its slope by df would cancel."""
    many, inverse = df > 100, np.divide(1, df)
    constant = patched(
        np.log(sp.poch(df / 2, 0.5)) - np.log(pi * df) / 2,
        many,
        lambda: (
            inverse * polynomial(inverse**2, (-1 / 4, 1 / 24, -1 / 20, 17 / 112)) - log(2 * pi) / 2
        ),
    )
    y = patched(t * t * inverse, df == np.inf, lambda: 0)
    series = lambda: (1 + inverse) * t * t * polynomial(y, _LOG1P_RATIO)
    return constant - patched((df + 1) * np.log1p(y), many & (y < 0.01), series) / 2


def _student_density(df: Array, t: Array) -> Array:
    return np.exp(student_log_density(df, t))


def _nearly_normal_by_df(df: Array, t: Array) -> Array:
    """From Hill's series for the normal deviate z with the same tail (CACM algorithm 395, 1970)."""
    inverse = np.divide(1, df)
    y, shrink = t * t * inverse, 1 - inverse / 2
    ratio = patched(np.log1p(y) / y, y < 0.01, lambda: polynomial(y, _LOG1P_RATIO))
    w = t * np.sqrt(shrink * ratio)
    w_by_df = w * inverse * (inverse / (2 * shrink) - y * slope_of_log1p_ratio(y) / ratio) / 2
    e, square = (inverse / shrink) ** 2 / 48, w * w
    first, second = w * (square + 3), w * polynomial(square, (85.5, 24, 3.3, 0.4))
    by_w = 1 + e * (3 * square + 3 - e * polynomial(square, (85.5, 72, 16.5, 2.8)))
    z_by_df = by_w * w_by_df - 2 * e * inverse / shrink * (first - 2 * e * second)
    return normal_density(w + e * (first - e * second)) * z_by_df


def _student_by_df(df: Array, t: Array) -> Array:
    """The tail beyond t is half of betainc(df / 2, 1 / 2, df / (df + t²))."""
    centre, end = np.abs(t) < 1e-3 * np.sqrt(np.minimum(df, 1)), np.isinf(t)
    away = np.where(centre | end, 1, t)
    u = np.log(df) - 2 * np.log(np.abs(away))
    by_shape = cdf_by_shapes(u, df / 2, 0.5, family="beta", orders=(1, 0))
    slope = -np.sign(away) * by_shape / 4 - away * _student_density(df, away) / (2 * df)

    def series() -> Array:
        """Two terms of the power series in t."""
        near, inverse = np.where(centre, t, 0), np.divide(1, df)
        growth = (psi_step(df / 2, 0.5) - inverse) / 2
        cubic = (inverse**2 - growth * (1 + inverse)) / 6
        return near * _student_density(df, 0.0) * (growth + cubic * near * near)

    slope = patched(slope, centre | end, series)
    return patched(slope, (df > 300) & (t * t < 0.03 * df), lambda: _nearly_normal_by_df(df, t))


elementwise(
    "stdtr", lambda g, x, y: g * _student_by_df(x, y), lambda g, x, y: g * _student_density(x, y)
)
elementwise(
    "stdtrit",
    lambda g, x, out: g * -(_student_by_df(x, out) / _student_density(x, out)),
    lambda g, x, out: g / _student_density(x, out),
)
