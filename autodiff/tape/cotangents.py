"""The cotangent of each node during one backward walk: fitting, adding, and editing in place."""

from functools import lru_cache

import numpy as np
from numpy import float64, ndarray

from autodiff.tape.context import context, monitoring, open_recorders, placing
from autodiff.tape.memory import is_unshared
from autodiff.tape.mutation.indexing import write
from autodiff.tape.node import Node
from autodiff.tape.tensor import Tensor, concretise_shape, wrap
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import Cleared, Index, Scattered, Window, has_order, zeros_in_order
from gradients.rules.arithmetic import cast
from gradients.rules.indexing import add_at, setitem
from gradients.rules.reductions import reduce_sum
from gradients.rules.shapes import copy, reshape

LARGE = 4096
"""Entries, from which a pass over memory costs more than deciding how to shorten it."""


class Cotangents:
    """Plain arrays while nothing else records; Tensors while something does."""

    def __init__(self, through_views: bool) -> None:
        # Whether every value of the walk is a plain array, so that the fast paths serve.
        self.plain = not (open_recorders or monitoring or placing)
        self.of: dict[Node, Array] = {}
        # Nodes whose cotangent is an array that nobody else refers to.
        self.owned: set[Node] = set()
        self.masked_shapes = context.tracer and context.tracer.masked_shapes
        # Whether a part of a view's cotangent may go straight to the array that it views.
        self.through_views = through_views and self.masked_shapes is None

    def owns(self, node: Node) -> bool:
        """Whether the cotangent of `node` may be edited in place."""
        return node in self.owned or is_unshared(self.of, node)

    def add(self, node: Node, grad: Array) -> None:
        """Add a cotangent that has the node's shape and dtype."""
        if type(grad) is Tensor:
            self.plain = False
        if self.masked_shapes is not None:
            grad = self.masked_shapes.like(node, grad)
        if node not in self.of:
            self.of[node] = grad
        elif self.plain and (node in self.owned or (grad.size > LARGE and self.owns(node))):
            self.of[node] += grad
        elif node not in self.owned:
            self.of[node] = self.of[node] + grad
            if node.shape:
                self.owned.add(node)
        else:
            self.edit(add_at, node, grad, (...,), (), None)

    def add_part(self, node: Node, index: Index, grad: Array) -> None:
        """`scatter` for a basic index, while every cotangent is plain."""
        if node.within is not None and self.through_views:
            self.scatter(node, Scattered(grad, index))
        elif node not in self.of:
            total = self.of[node] = np.zeros(node.shape, node.dtype)
            total[index] = grad
            self.owned.add(node)
        else:
            if node not in self.owned:
                if not is_unshared(self.of, node):
                    self.of[node] = np.array(self.of[node], order="C")
                self.owned.add(node)
            if type(grad) is ndarray and grad.size > LARGE and grad.shape[-1] <= 4:
                part = self.of[node][index]
                np.add(part, grad, out=part, order="F")  # NumPy is slow along short rows
            else:
                self.of[node][index] += grad

    def scatter(self, node: Node, part: Scattered) -> None:
        window = part.window
        if window is None and node.within is not None and self.through_views:
            node, window = node.within
        if window is None and not part.arrays and node in self.owned:
            total = self.of[node]
            if type(total) is ndarray and type(part.values) is not Tensor:
                total[part.where] += part.values
                return
        self.edit(add_at, node, part.values, part.where, part.arrays, window)

    def hand_down(self, old: Node, grad: Array, owned: bool, cleared: Cleared) -> None:
        """Pass the cotangent of a written array on to its version before the write."""
        earlier = self.of.pop(old, None)
        self.of[old] = grad
        (self.owned.add if owned else self.owned.discard)(old)
        index, arrays, window = cleared
        if index is not None:
            if self.plain and owned and window is None and not arrays:
                grad[index] = 0.0
            else:
                self.edit(setitem, old, 0.0, index, arrays, window)
        if earlier is not None:
            self.add(old, earlier)

    def edit(
        self,
        primitive: Primitive,
        node: Node,
        value: Array,
        index: Index,
        arrays: Array,
        window: Window | None,
    ) -> None:
        editable = node in self.of and self.owns(node)
        buffer, order = self.of.get(node), window and window.order
        if buffer is None:
            buffer = zeros_in_order(node.shape, node.dtype, order)
            if self.masked_shapes is not None:
                buffer = self.masked_shapes.like(node, buffer)
        elif not editable or (window and not has_order(concretise_shape(buffer), order)):
            buffer = copy(buffer, order=order)
        if (
            type(buffer) is Tensor
            or type(value) is Tensor
            or (arrays and Tensor in map(type, arrays))
        ):
            self.plain = False
            buffer = buffer if type(buffer) is Tensor else wrap(buffer)
            write(primitive, buffer, value, index, arrays, window)
        else:
            primitive.function(buffer, value, *arrays, index=index, window=window)
        self.of[node] = buffer
        self.owned.add(node)


def fit(grad: Array, node: Node) -> Array | None:
    """`grad` summed and cast back to the node's shape and dtype; None if it cannot be."""
    if type(grad) is not Tensor and not isinstance(grad, (ndarray, np.generic)):
        grad = np.asarray(grad)
    shape = grad.shape
    if shape != node.shape:
        axes = _broadcast_axes(node.shape, shape)
        if axes is None:
            return None
        grad = _summed(grad, axes)
        if len(shape) - len(axes) != len(node.shape):
            grad = reshape(grad, shape=node.shape)
    return grad if grad.dtype == node.dtype else cast(grad, node.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(small: tuple[int, ...], large: tuple[int, ...]) -> tuple[int, ...] | None:
    extra = len(large) - len(small)
    if extra < 0 or any(n not in (1, m) for n, m in zip(small, large[extra:])):
        return None
    return *range(extra), *[extra + i for i, n in enumerate(small) if n != large[extra + i]]


def _summed(grad: Array, axes: tuple[int, ...]) -> Array:
    """NumPy's `sum` is several times slower than BLAS or `einsum` when rows are short."""
    if type(grad) is ndarray and grad.size > LARGE and grad.shape[-1] < 64:
        if grad.dtype == float64 and len(axes) < grad.ndim:
            if axes == (grad.ndim - 1,) and grad.flags.c_contiguous:
                rows = grad.reshape(-1, grad.shape[-1])
                return rows.dot(np.ones(grad.shape[-1])).reshape(grad.shape[:-1])
            kept = [axis for axis in range(grad.ndim) if axis not in axes]
            return np.einsum(grad, range(grad.ndim), kept)
    return reduce_sum(grad, axis=axes, keepdims=False)
