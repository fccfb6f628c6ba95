"""Tools for the points at which a rule's usual formula cancels, underflows or gives 0 * inf."""

from collections.abc import Callable
from math import factorial, prod

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register


def patched(usual: Array, where: Array, other: Callable[[], Array]) -> Array:
    """`usual`, but `other()` at the entries `where`. It is not called if there can be none."""
    if type(where) in (np.ndarray, np.bool_, bool) and not np.count_nonzero(where):
        return usual
    return np.where(where, other(), usual)


@primitive("power_at_zero", composite=True)
def power_at_zero(x: Array, power: Array, *, by_x: int = 0, by_power: int = 0) -> Array:
    """The limit at x = 0 of a derivative of x ** power. Entries with another x are 0."""
    limit = np.zeros(
        np.broadcast_shapes(np.shape(x), np.shape(power)), np.result_type(x, power, 1.0)
    )
    if type(x) in (np.ndarray, np.float64, float) and np.all(x):
        return limit[()]
    # The leading term is the product of these, times x ** (power - by_x) * log(x) ** by_power.
    factors = [power - k for k in range(by_x)]
    vanishes = prod(factors) == 0
    sign = (-1) ** by_power * prod(np.where(f == 0, -1, np.sign(f)) for f in factors)
    found = sign * np.inf
    if not by_power:
        found = np.where(power == by_x, factorial(by_x), np.where(vanishes, 0, found))
    found = np.where(power > by_x, 0, np.where(np.isnan(power), np.nan, found))
    return np.where(x == 0, found, limit).astype(limit.dtype)[()]


@register("power_at_zero", unused_outputs=(0,), elementwise=True)
def power_at_zero_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    by_x, by_power = op.attrs.get("by_x", 0), op.attrs.get("by_power", 0)
    return [
        None
        if i in op.skip_input_indices
        else grad * power_at_zero(*op.inputs, by_x=by_x + 1 - i, by_power=by_power + i)
        for i in range(2)
    ]


def power_law(x: Array, power: Array, log_factor: Array) -> Array:
    """exp(log_factor) * x ** power, by logarithms, and with the right derivatives at x = 0."""
    zero = x == 0
    usual = np.exp(power * np.log(patched(x, zero, lambda: 1)) + log_factor)
    # Beside a high power the factor may overflow, and every derivative in use is 0.
    factor = lambda: np.exp(np.where(zero & (power < 8), log_factor, 0))
    return patched(usual, zero, lambda: power_at_zero(x, power) * factor())
