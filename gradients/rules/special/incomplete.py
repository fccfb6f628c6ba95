"""Incomplete gamma and beta functions and their inverses, by their shapes too.

A derivative by the shapes is the integral of that derivative of the density. In the variable
u = log x, or logit x for beta, each density is log-concave and smooth on the whole line, so one
fixed quadrature from u away from the mode serves every shape, and keeps relative accuracy in the
tails. The integral over the whole line is zero, which gives the other side.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from math import comb, pi, prod
from typing import NamedTuple

import numpy as np

from gradients.formulas import elementwise
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.special.error import normal_density
from gradients.rules.special.gamma import polygamma
from gradients.rules.special.tools import raised, sp, summed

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
    found = polygamma(order, a + b)
    if all(orders):
        return found
    found = found - polygamma(order, a if orders[0] else b)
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


def _gamma_density(a: Array, x: Array) -> Array:
    return np.where(x == np.inf, 0, np.exp(sp.xlogy(a - 1.0, x) - x - sp.gammaln(a)))


def _gamma_by_a(a: Array, x: Array) -> Array:
    return cdf_by_shapes(np.log(x), a, family="gamma", orders=(1,))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(sp.xlogy(a - 1.0, x) + sp.xlog1py(b - 1.0, -x) - sp.betaln(a, b))


def _beta_by_a(a: Array, b: Array, x: Array) -> Array:
    return cdf_by_shapes(sp.logit(x), a, b, family="beta", orders=(1, 0))


def _beta_by_b(a: Array, b: Array, x: Array) -> Array:
    return cdf_by_shapes(sp.logit(x), a, b, family="beta", orders=(0, 1))


def _per(change: Array, density: Array) -> Array:
    """How far a quantile moves. An end of the support stays where it is."""
    return -change / np.where(change == 0, 1, density)


def _register_tail(suffix: str, sign: int) -> None:
    elementwise(
        f"gammainc{suffix}",
        lambda g, x, y: sign * g * _gamma_by_a(x, y),
        lambda g, x, y: sign * g * _gamma_density(x, y),
    )
    elementwise(
        f"gammainc{suffix}inv",
        lambda g, x, out: g * _per(_gamma_by_a(x, out), _gamma_density(x, out)),
        lambda g, x, out: sign * g / _gamma_density(x, out),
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


def _student_density(df: Array, t: Array) -> Array:
    normal = df == np.inf
    df = np.where(normal, 1, df)
    density = sp.poch(df / 2, 0.5) / np.sqrt(pi * df) * np.exp(-(df + 1) / 2 * np.log1p(t * t / df))
    return np.where(normal, normal_density(t), density)


def _student_by_df(df: Array, t: Array) -> Array:
    """The tail beyond t is half of betainc(df / 2, 1 / 2, df / (df + t²))."""
    centre, end = t == 0, np.isinf(t)
    away = np.where(centre | end, 1, t)
    u = np.log(df) - 2 * np.log(np.abs(away))
    by_shape = cdf_by_shapes(u, df / 2, 0.5, family="beta", orders=(1, 0))
    slope = -np.sign(away) * by_shape / 4 - away * _student_density(df, away) / (2 * df)
    # The first term of the power series in t, for the sake of the mixed derivative.
    growth = (sp.psi((df + 1) / 2) - sp.psi(df / 2) - 1 / df) / 2
    linear = np.where(centre, t, 0) * _student_density(df, 0.0) * growth
    return np.where(centre | end, linear, slope)


elementwise(
    "stdtr", lambda g, x, y: g * _student_by_df(x, y), lambda g, x, y: g * _student_density(x, y)
)
elementwise(
    "stdtrit",
    lambda g, x, out: g * -(_student_by_df(x, out) / _student_density(x, out)),
    lambda g, x, out: g / _student_density(x, out),
)
