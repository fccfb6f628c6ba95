"""Operations that move entries without changing them."""

from functools import cache
from itertools import accumulate

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import primitive
from gradients.regions import Order
from gradients.registry import ALL, register


@primitive("reshape", aliases=True)
def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    return np.asarray(x).reshape(shape)


@register("reshape", unused_inputs=ALL, unused_outputs=ALL)
def reshape_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (reshape(grad, shape=getattr(op.inputs[0], "shape", ())),)


@primitive("transpose", aliases=True)
def transpose(x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes)


@register("transpose", unused_inputs=ALL, unused_outputs=ALL)
def transpose_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (grad.transpose(_inverse(op.attrs["axes"])),)


@cache
def _inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


@primitive("broadcast_to", aliases=True)
def broadcast_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    if isinstance(x, np.generic):  # the cotangent of a sum; ten times faster
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


@primitive("copy")
def copy(x: Array, *, order: Order = None) -> Array:
    """A new array, even of a scalar, laid out in that order."""
    if order is None:
        return np.array(x, order="C")
    return np.array(x.transpose(order), order="C").transpose(np.argsort(order))


@register("copy", unused_inputs=ALL, unused_outputs=ALL)
@register("broadcast_to", unused_inputs=ALL, unused_outputs=ALL)
def identity_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (grad,)


@primitive("concatenate")
def concatenate(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@register("concatenate", unused_inputs=ALL, unused_outputs=ALL)
def concatenate_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    axis = op.attrs["axis"]
    ends = list(accumulate(part.shape[axis] for part in op.inputs))
    before = (slice(None),) * axis
    return [
        None if i in op.skip_input_indices else grad[(*before, slice(start, end))]
        for i, (start, end) in enumerate(zip([0, *ends], ends))
    ]


@primitive("stack")
def stack(*parts: Array) -> Array:
    """Along a new first axis, as `np.array` does with a list."""
    return np.array(parts)


@register("stack", unused_inputs=ALL, unused_outputs=ALL)
def stack_grad(op: ForwardOperation, grad: Array) -> list[Array]:
    return [None if i in op.skip_input_indices else grad[i] for i in range(len(op.inputs))]
