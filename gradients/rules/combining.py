"""Combining values into places of a vector, as `ufunc.at` does, but into a copy."""

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import register
from gradients.rules.arithmetic import cast


def combined_at(base: Array, *operands: Array, ufunc: np.ufunc) -> Array:
    result = base.copy()
    ufunc.at(result, *operands)
    return result


extreme_at = Primitive("extreme_at", combined_at)


@primitive("bincount")
def bincount(places: Array, weights: Array, *, length: int) -> Array:
    """The float64 sum of the weights at each place. Every place is below `length`."""
    return np.bincount(places, weights, length).astype(float, copy=False)


@register("bincount", unused_inputs=(1,), unused_outputs=(0,))
def bincount_grad(op: ForwardOperation, grad: Array) -> tuple[None, Array]:
    return None, grad[op.inputs[0]]


@register("extreme_at")
def extreme_at_grad(op: ForwardOperation, grad: Array) -> tuple[Array, None, Array]:
    """The old entry and the new values tie on equal terms."""
    (base, places, values), (out,) = op.inputs, op.outputs
    stays, wins = base == out, values == out[places]
    count = bincount(places, cast(wins, np.dtype(float)), length=len(out)) + stays
    share = grad / cast(count, grad.dtype)
    return np.where(stays, share, 0), None, np.where(wins, share[places], 0)
