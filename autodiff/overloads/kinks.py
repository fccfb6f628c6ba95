"""Kinks that an overload makes itself: corners of an interpolant, and tips of cones."""

import numpy as np

from autodiff.tape import Tensor, detached, raise_doubt
from autodiff.tape.context import context
from autodiff.tape.extend import node_of
from gradients.operation import Array


def corner_term(past: Array, left: Array, right: Array) -> Array:
    """Zeros that, added to an interpolant, turn its `right` slope into the one of least norm.

    `past` is how far each place lies beyond a corner, and `left` the slope before that corner.
    """
    slope, jump = detached(right), detached(left - right)
    corner = (past == 0) & (jump != 0) & np.isfinite(jump)
    share = -np.real(slope / np.where(corner, jump, 1))
    return np.where(corner, past * np.clip(share, 0, 1) * (left - right), 0)


def doubt_tips(size: Array) -> None:
    """Raise a doubt about second derivatives where `size`, a norm or a singular value, is 0."""
    node = node_of(size) if isinstance(size, Tensor) else None
    tapes = [t for t in context.recorders if node and t.differentiates and t in node.recorders]
    if len(tapes) > 1 and np.sum(size == 0):
        raise_doubt(
            tapes[:-1],
            "This norm or singular value is 0, where its second derivative is unknown.",
            "Write a sum of squares or powers without the root.",
        )
