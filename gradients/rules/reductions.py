"""Reductions. `axis` is always a sorted tuple of non-negative axes."""

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register
from gradients.rules.arithmetic import cast
from gradients.rules.shapes import broadcast_to, reshape

reduce_sum = Primitive("sum", np.add.reduce)
reduce_max = Primitive("max", np.maximum.reduce)
reduce_min = Primitive("min", np.minimum.reduce)


def with_reduced_axes(value: Array, op: ForwardOperation) -> Array:
    """A value shaped like the result of `op`, made to broadcast against its input."""
    if op.attrs["keepdims"] or not np.ndim(value):
        return value
    axes = op.attrs["axis"]
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(op.inputs[0].shape))
    return reshape(value, shape=shape)


@register("sum", unused_inputs=(0,), unused_outputs=(0,))
def sum_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (broadcast_to(with_reduced_axes(grad, op), shape=np.shape(op.inputs[0])),)


@register("max")
@register("min")
def extreme_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    """Ties share equally. A NaN is the extreme, as it is in the value."""
    (x,) = op.inputs
    chosen = (x == with_reduced_axes(op.outputs[0], op)) | (x != x)
    count = reduce_sum(cast(chosen, grad.dtype), axis=op.attrs["axis"], keepdims=True)
    return (np.where(chosen, with_reduced_axes(grad, op) / count, 0),)
