"""The convention at the corners of a piecewise linear interpolant."""

import numpy as np

from autodiff.tape.linking import detached
from gradients.operation import Array


def corner_term(past: Array, left: Array, right: Array) -> Array:
    """Zeros that, added to an interpolant, turn its `right` slope into the one of least norm.

    `past` is how far each place lies beyond a corner, and `left` the slope before that corner.
    """
    slope, jump = detached(right), detached(left - right)
    corner = (past == 0) & (jump != 0) & np.isfinite(jump)
    share = -np.real(slope / np.where(corner, jump, 1))
    return np.where(corner, past * np.clip(share, 0, 1) * (left - right), 0)
