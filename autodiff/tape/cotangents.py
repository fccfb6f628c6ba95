"""The cotangent of each node during one backward walk: fitting, adding, and editing in place."""

import numpy as np

from autodiff.tape.context import context
from autodiff.tape.indexing import write
from autodiff.tape.node import Node
from autodiff.tape.tensor import Tensor, data_of, wrap
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import Cleared, Index, Scattered, Window, has_order, zeros_in_order
from gradients.rules.arithmetic import cast
from gradients.rules.indexing import add_at, setitem
from gradients.rules.reductions import reduce_sum
from gradients.rules.shapes import copy, reshape


class Cotangents:
    """Plain arrays while nothing else records; Tensors while something does."""

    def __init__(self, through_views: bool) -> None:
        self.of: dict[Node, Array] = {}
        # Nodes whose cotangent is an array that nobody else refers to.
        self.owned: set[Node] = set()
        # Whether a part of a view's cotangent may go straight to the array that it views.
        self.selections = context.tracer and context.tracer.selections
        self.through_views = through_views and self.selections is None

    def add(self, node: Node, grad: Array, fresh: bool = False) -> None:
        """Add a cotangent that has the node's shape and dtype, and is ours to edit if `fresh`."""
        if self.selections is not None:
            grad = self.selections.like(node, grad)
        total = self.of.get(node)
        if total is None or (fresh and node not in self.owned):
            self.of[node] = grad
            if fresh:
                self.owned.add(node)
                if total is not None:
                    self.add(node, total)
        elif node not in self.owned:
            self.of[node] = total + grad
            if node.shape:
                self.owned.add(node)
        elif type(total) is np.ndarray and type(grad) is not Tensor:
            total += grad
        else:
            self._edit(add_at, node, grad, (...,), (), None)

    def scatter(self, node: Node, part: Scattered) -> None:
        window = part.window
        if window is None and node.within is not None and self.through_views:
            node, window = node.within
        if window is None and not part.arrays and node in self.owned:
            total = self.of[node]
            if type(total) is np.ndarray and type(part.values) is not Tensor:
                total[part.where] += part.values
                return
        self._edit(add_at, node, part.values, part.where, part.arrays, window)

    def hand_down(self, old: Node, grad: Array, owned: bool, cleared: Cleared) -> None:
        """Pass the cotangent of a written array on to its version before the write."""
        earlier = self.of.pop(old, None)
        self.of[old] = grad
        (self.owned.add if owned else self.owned.discard)(old)
        if cleared.where is not None:
            self._edit(setitem, old, 0.0, cleared.where, cleared.arrays, cleared.window)
        if earlier is not None:
            self.add(old, earlier)

    def _edit(
        self,
        primitive: Primitive,
        node: Node,
        value: Array,
        index: Index,
        arrays: Array,
        window: Window | None,
    ) -> None:
        buffer, order = self.of.get(node), window and window.order
        if buffer is None:
            buffer = zeros_in_order(node.shape, node.dtype, order)
            if self.selections is not None:
                buffer = self.selections.like(node, buffer)
        elif node not in self.owned or (window and not has_order(data_of(buffer), order)):
            buffer = copy(buffer, order=order)
        if (
            type(buffer) is Tensor
            or type(value) is Tensor
            or (arrays and Tensor in map(type, arrays))
        ):
            buffer = buffer if type(buffer) is Tensor else wrap(buffer)
            write(primitive, buffer, value, index, arrays, window)
        else:
            primitive.function(buffer, value, *arrays, index=index, window=window)
        self.of[node] = buffer
        self.owned.add(node)


def fit(grad: Array, node: Node) -> Array | None:
    """`grad` summed and cast back to the node's shape and dtype; None if it cannot be."""
    if type(grad) is not Tensor and not isinstance(grad, np.ndarray | np.generic):
        grad = np.asarray(grad)
    shape = grad.shape
    if shape != node.shape:
        extra = len(shape) - len(node.shape)
        if extra < 0 or any(n not in (1, m) for n, m in zip(node.shape, shape[extra:])):
            return None
        stretched = [extra + i for i, n in enumerate(node.shape) if n != shape[extra + i]]
        grad = _summed(grad, (*range(extra), *stretched))
        if stretched:
            grad = reshape(grad, shape=node.shape)
    return grad if grad.dtype == node.dtype else cast(grad, node.dtype)


def _summed(grad: Array, axes: tuple[int, ...]) -> Array:
    if (
        type(grad) is np.ndarray
        and grad.size > 4096
        and grad.shape[-1] < 64
        and len(axes) < grad.ndim
    ):
        if grad.dtype == np.float64:  # several times faster than `sum` when rows are short
            kept = [axis for axis in range(grad.ndim) if axis not in axes]
            return np.einsum(grad, range(grad.ndim), kept)
    return reduce_sum(grad, axis=axes, keepdims=False)
