"""Operations that Python rounds exactly, where NumPy does not."""

import math

import numpy as np

from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import register

exact_sum = Primitive("fsum", math.fsum)


@register("fsum", unused_inputs=(0,), unused_outputs=(0,))
def fsum_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (np.broadcast_to(grad, op.inputs[0].shape),)
