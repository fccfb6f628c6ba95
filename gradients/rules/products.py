"""Matrix products and convolution."""

from math import prod

import numpy as np
from numpy import ndarray

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register


@register("matmul", reads=[(1,), (0,)], holomorphic=True)
def matmul_grad(op: ForwardOperation, grad: Array) -> tuple[Array, Array]:
    a, b = op.inputs
    skipped = op.skip_input_indices
    by_a = by_b = None
    left, right = len(a.shape), len(b.shape)
    if left == right == 1:
        return None if 0 in skipped else grad * b, None if 1 in skipped else grad * a
    if 0 not in skipped:
        if right == 1:
            by_a = _outer(grad, b)
        elif left == 1:
            by_a = matrix_product(b, grad) if right == 2 else (b @ grad[..., None])[..., 0]
        else:
            by_a = matrix_product(grad, b.mT)
    if 1 not in skipped:
        if left == 1:
            by_b = a[:, None] * grad[..., None, :]
        elif right <= 2:
            # One product over all the batches, instead of a stack of them to be summed.
            rows = a if left == 2 else np.reshape(a, (prod(a.shape[:-1]), a.shape[-1]))
            if left > 2:
                grad = np.reshape(grad, (len(rows), *b.shape[1:]))
            by_b = matrix_product(rows.T, grad)
        else:
            by_b = a.mT @ grad
    return by_a, by_b


def matrix_product(a: Array, b: Array) -> Array:
    """`a @ b`. On plain matrices, a call of `dot` costs half as much."""
    if type(a) is type(b) is ndarray and a.ndim <= 2 and b.ndim <= 2:
        return a.dot(b)
    return a @ b


def _outer(a: Array, vector: Array) -> Array:
    if type(a) is type(vector) is ndarray and a.ndim == 1:
        return a[:, None].dot(vector[None])
    return a[..., None] * vector


convolve = Primitive("convolve", np.convolve)
"""Of two vectors, in mode "full" or "valid"."""


@register("convolve", reads=[(1,), (0,)], holomorphic=True)
def convolve_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    """Each factor's gradient is the cotangent convolved with the other one, reversed."""
    results: list[Array] = []
    for position, (own, other) in enumerate([op.inputs, op.inputs[::-1]]):
        if position in op.skip_input_indices:
            results.append(None)
        else:
            grows = op.attrs["mode"] == "valid" and own.shape >= other.shape
            results.append(convolve(grad, other[::-1], mode="full" if grows else "valid"))
    return results
