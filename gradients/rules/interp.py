"""Piecewise linear interpolation of real float64 values, constant beyond the last knots."""

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.regions import OPERAND, Scattered
from gradients.registry import register
from gradients.rules.indexing import getitem
from gradients.rules.shapes import concatenate, stack

interp = Primitive("interp", np.interp)


def least_between(a: Array, b: Array) -> Array:
    """The number nearest to zero between two slopes: the gradient at the kink where they meet."""
    return np.where(np.sign(a) == np.sign(b), np.where(np.abs(a) < np.abs(b), a, b), 0)


def _at(table: Array, places: Array) -> Array:
    """`table[places]`. NumPy's own indexing of a constant would fix the places under `jit`."""
    return getitem(table, places, index=(OPERAND,))


@register("interp", reads=[(0, 1, 2), (0, 1, 2), (0, 1)])
def interp_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array, Array]:
    (x, xp, fp), skipped = op.inputs, op.skip_input_indices
    piece = np.searchsorted(xp, x, side="right")
    lower, upper = np.maximum(piece - 1, 0), np.minimum(piece, len(xp) - 1)
    start = _at(xp, lower)

    by_x: Array = None
    if not skipped >= {0, 1}:
        flat = np.zeros(1)
        slopes = concatenate(flat, (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1]), flat, axis=0)
        at_knots = least_between(slopes[np.searchsorted(xp, xp)], slopes[1:])
        slope = np.where(x == start, _at(at_knots, lower), _at(slopes, piece))
        by_x = np.where(~np.isfinite(slope) & (grad == 0), 0, grad * slope)
    if skipped >= {1, 2}:
        return by_x, None, None

    share = np.where(lower == upper, 0, (x - start) / (_at(xp, upper) - start))
    shares, knots = stack(1 - share, share), (stack(lower, upper),)
    return (
        by_x,
        None if 1 in skipped else Scattered(-by_x * shares, (OPERAND,), knots),
        None if 2 in skipped else Scattered(grad * shares, (OPERAND,), knots),
    )
