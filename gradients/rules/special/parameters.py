"""Derivatives of Bessel and hypergeometric functions by their orders and parameters.

These functions are analytic in their parameters, so Cauchy's formula gives any derivative from
values on a small circle around each. SciPy takes only real parameters; `complex_parameters` has
the formulas for the circle. The circle also avoids the whole numbers at which those degenerate.

The highest Taylor coefficients that the circle resolves are all rounding and aliasing, so they
measure the error. Each point takes the first formula and radius that leave it tiny.
"""

from collections.abc import Callable
from functools import reduce
from math import factorial, prod

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register
from gradients.rules.special.complex_parameters import FAMILIES, Family, Formula
from gradients.rules.special.tools import raised, refuse_if, sp

_NODES = 16
_CIRCLE = np.exp(2j * np.pi * (np.arange(_NODES) + 0.5) / _NODES)
_TO_TAYLOR = _CIRCLE[:, None] ** -np.arange(_NODES) / _NODES
_RADII = 1 / 8, 1 / 48, 1 / 300, 1 / 2000, 1 / 20000  # relative to a parameter, if that exceeds 1
_GOOD, _TOLERABLE, _UNRESOLVED = 1e-11, 1e-7, 1e-3  # relative errors
_BLOCK = 4096  # values at a time


def by_parameter(name: str, position: int, *args: Array) -> Array:
    """The slope of SciPy's function `name` by the parameter at `position`."""
    return by_parameters(*args, name=name, orders=raised((0,) * len(args), position))


@primitive("by_parameters")
def by_parameters(*args: Array, name: str, orders: tuple[int, ...]) -> Array:
    """A mixed derivative, with an order for each parameter and then for the argument."""
    what = f"scipy.special.{name} by its {'order' if name in ('jv', 'yv') else 'parameters'}"
    refuse_if(any(map(np.iscomplexobj, args)), f"{what}, at a complex argument,")
    family, points = FAMILIES[name], np.array(np.broadcast_arrays(*args), float)
    shape, points = points.shape[1:], points.reshape(len(args), -1)
    with np.errstate(all="ignore"):
        inside = np.isfinite([*points, getattr(sp, name)(*points)]).all(0)
        found, error = np.full(inside.shape, np.nan), np.where(inside, np.inf, 0)
        if name == "jv":  # it starts as the power of its order
            flat = (points[1] == 0) & (points[0] > orders[1])
            found[flat] = error[flat] = 0
        size = max(_BLOCK // _NODES ** np.count_nonzero(orders[:-1]), 1)
        for formula in family.formulas:
            chosen = np.flatnonzero((error > _GOOD) & formula.serves(points[-1]))
            chosen = chosen[np.argsort(points[-1, chosen])]  # neighbours take equally many terms
            for start in range(0, len(chosen), size):
                block, last = chosen[start : start + size], np.inf
                for radius in _RADII:
                    value, spread = _cauchy(family, formula, points[:, block], orders, radius)
                    better = spread < error[block]
                    found[block[better]], error[block[better]] = value[better], spread[better]
                    # A smaller circle has less aliasing, and more rounding.
                    going = (error[block] > _GOOD) & ((spread < last) | ~(spread < _UNRESOLVED))
                    if not going.any():
                        break
                    block, last = block[going], np.nan_to_num(spread[going], nan=np.inf)
    unknown = error > _TOLERABLE
    refuse_if(unknown & family.is_regular(points[-1]), f"{what}, where rounding hides the slope,")
    return np.where(unknown, np.nan, found).reshape(shape)[()]


def _cauchy(
    family: Family, formula: Formula, points: np.ndarray, orders: tuple[int, ...], radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The derivative at each column of `points`, and its relative error."""
    circled = [i for i, order in enumerate(orders[:-1]) if order or i == formula.degenerates]
    args, scale = list(points.reshape(*points.shape, *[1] * len(circled))), 1.0
    for axis, i in enumerate(circled):
        # Radii differ, so that no sum or difference of parameters stays where it is.
        size = radius * 0.7**axis * np.maximum(np.abs(args[i]), 1)
        if i == family.poles:
            size = np.minimum(
                size, 0.7**axis * np.abs(args[i] - np.minimum(args[i].round(), 0)) / 8
            )
        args[i] = args[i] + size * _CIRCLE.reshape(-1, *[1] * (len(circled) - axis - 1))
        scale = scale * size.ravel() ** orders[i]
    values = _by_argument(family, formula, orders[-1])(*args)
    taylor = reduce(lambda x, _: np.tensordot(x, _TO_TAYLOR, (1, 0)), circled, values)
    wanted, sizes = taylor[(..., *[orders[i] for i in circled])].real, np.abs(taylor)
    largest = lambda x: x.reshape(len(x), -1).max(1)
    noise = np.max([largest(sizes.take([-1, -2], 1 + axis)) for axis in range(len(circled))], 0)
    # Where the derivative crosses zero, only its size nearby can be asked for.
    error = np.where(noise == 0, 0, noise / np.maximum(np.abs(wanted), 1e-4 * largest(sizes)))
    return wanted / scale * prod(map(factorial, orders[:-1])), error


def _by_argument(family: Family, formula: Formula, order: int) -> Callable[..., np.ndarray]:
    function = formula.function
    if order and formula.less_one:
        function = lambda *args: 1 + formula.function(*args)
    return reduce(lambda f, _: lambda *args: family.slope(f, *args), range(order), function)


@register("by_parameters", unused_outputs=(0,), elementwise=True)
def by_parameters_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    name, orders = op.attrs["name"], op.attrs["orders"]
    return [
        None
        if i in op.skip_input_indices
        else grad * by_parameters(*op.inputs, name=name, orders=raised(orders, i))
        for i in range(len(op.inputs))
    ]
