"""Operations that carry their own gradient function."""

from gradients.operation import Array, ForwardOperation
from gradients.registry import ALL, register


@register("custom_gradient", unused_inputs=ALL, unused_outputs=ALL)
@register("recompute_grad", unused_inputs=ALL, unused_outputs=ALL)
def carried_grad(op: ForwardOperation, *grads: Array) -> list[Array]:
    return op.attrs["pullback"](*grads)
