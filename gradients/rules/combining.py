"""Combining values into places of a vector, as `ufunc.at` does, but into a copy."""

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register
from gradients.rules.arithmetic import cast


def combined_at(base: Array, *operands: Array, ufunc: np.ufunc) -> Array:
    result = base.copy()
    ufunc.at(result, *operands)
    return result


extreme_at = Primitive("extreme_at", combined_at)


@register("extreme_at")
def extreme_at_grad(op: ForwardOperation, grad: Array) -> tuple[Array, None, Array]:
    """The old entry and the new values tie on equal terms."""
    (base, places, values), (out,) = op.inputs, op.outputs
    stays, wins = base == out, values == out[places]
    count = np.bincount(places, wins, len(out)) + stays
    share = grad / cast(count, grad.dtype)
    return np.where(stays, share, 0), None, np.where(wins, share[places], 0)
