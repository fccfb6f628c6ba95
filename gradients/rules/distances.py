"""Squared distances between two sets of points, without the array of all their differences."""

import numpy as np

from gradients.lazy import scipy
from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.registry import register


@primitive("squared_distances")
def squared_distances(a: Array, b: Array) -> Array:
    """Both hold one point of doubles in each row."""
    return scipy.spatial.distance.cdist(a, b, "sqeuclidean")


@register("squared_distances", unused_outputs=(0,))
def squared_distances_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    a, b = op.inputs
    centre = np.mean(b, axis=0)  # far from the origin, the two terms below would cancel
    a, b = a - centre, b - centre
    return [
        None if i in op.skip_input_indices else 2 * (np.sum(g, axis=1)[:, None] * own - g @ other)
        for i, (g, own, other) in enumerate([(grad, a, b), (grad.T, b, a)])
    ]
