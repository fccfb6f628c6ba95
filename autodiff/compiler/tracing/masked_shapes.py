"""Masked dynamic shapes: values such as `r[r < cutoff]`, whose length changes from call to call.

In the trace, such a value keeps its full length and goes with the mask. Elementwise work runs on
every entry, and a sum or a write leaves out those that the mask does not select. Any other
operation, and any use of the length in Python, *specialises* it: the length becomes a guard.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autodiff.compiler.ir import operations
from autodiff.compiler.ir.steps import extent
from autodiff.compiler.ir.trace import Place
from autodiff.tape import Tensor, apply, concretise, raw_value, wrap
from autodiff.tape.extend import Node, node_of, raw_node
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules.arithmetic import item

if TYPE_CHECKING:
    from autodiff.compiler.tracing.tracer import Tracer

_ALL = slice(None)
_relabel = Primitive("copy", lambda x: x.copy())


@dataclass(eq=False)
class DynamicLength:
    """A length that is the number of true entries of `mask`. `length` is the recorded call's."""

    mask: Tensor  # one-dimensional
    length: int
    specialised: bool = False


class Masked(NamedTuple):
    """A value with an axis of dynamic length, which the trace has `padded` to the mask's."""

    padded: Tensor
    axis: int  # negative, so that it survives broadcasting
    dynamic: DynamicLength

    @property
    def mask(self) -> Tensor:
        """Shaped to broadcast against `padded`."""
        return self.dynamic.mask[(_ALL, *[None] * (-1 - self.axis))]


class Unsupported(Exception):
    """Raised by an operation that needs the selected entries side by side, and so specialises."""


def masked(node: Node | None) -> Masked | None:
    """The Masked that a node of dynamic length has instead of a Place; None for any other."""
    place = node and node.place
    return place[0] if place and type(place[0]) is Masked else None


class MaskedShapes:
    """The dynamic lengths of one trace, and the conversions between masked and ordinary values."""

    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer
        self._of_mask: dict[Node, DynamicLength] = {}

    def specialise(self, node: Node | None) -> None:
        found = masked(node)
        if found is not None and not found.dynamic.specialised:
            found.dynamic.specialised = True
            concretise(np.sum(found.dynamic.mask))

    def length(self, node: Node | None, axes: Sequence[int]) -> Array:
        """The number of entries along these axes, if it varies. Otherwise None."""
        found = masked(node)
        if node is None or found is None or len(node.shape) + found.axis not in axes:
            return None
        others = [n for i, n in enumerate(node.shape) if i in axes and i - node.ndim != found.axis]
        return item(np.sum(found.dynamic.mask) * prod(others))

    def compacted(self, node: Node, data: np.ndarray) -> Place:
        """The selected entries alone, in a new buffer, laid out as `data` is."""
        found, tracer = node.place[0], self.tracer
        self.specialise(node)
        place = tracer.fresh(np.empty(data.shape, data.dtype))
        axis = data.ndim + found.axis
        (indices,) = tracer.nonzero(tracer.place_of(found.dynamic.mask), [found.dynamic.length])
        tracer.emit(
            operations.gather, {"first": axis}, [tracer.place_of(found.padded), indices], [place]
        )
        return self._laid_out(place, data)

    def _laid_out(self, place: Place, data: np.ndarray) -> Place:
        """The contiguous array at `place`, with the strides of `data`."""
        tracer = self.tracer
        if place[2].strides == data.strides:
            return place
        low, high = extent(data.shape, data.strides)
        buffer = tracer.trace.allocate(high - low + data.itemsize)
        core = tuple(n if stride else 1 for n, stride in zip(data.shape, data.strides))
        target = buffer, -low, tracer.trace.layout(core, data.strides, data.dtype)
        source = place[0], 0, tracer.trace.layout(core, place[2].strides, data.dtype)
        tracer.emit(operations.materialise, {}, [source], [target])
        return buffer, -low, tracer.trace.layout_of(data)

    def like(self, node: Node, grad: Array) -> Array:
        """A cotangent of `node`, selected as that is, even if it is the same number throughout."""
        model, own = masked(node), node_of(grad) if isinstance(grad, Tensor) else None
        if model is None or model.dynamic.specialised or masked(own):
            return grad
        data = raw_value(grad) if isinstance(grad, Tensor) else grad
        try:
            padded = np.broadcast_to(self._padded(own, data, model), model.padded.shape)
        except Unsupported:
            self.specialise(node)
            return grad
        if own is None or self.tracer not in own.recorders:
            padded = np.where(model.mask, padded, padded)  # traced, like every padded value
            grad = wrap(data, Node(data, (*(own.recorders if own else ()), self.tracer)))
        else:
            grad = apply(_relabel, (grad,))
        self.tracer.settle(raw_node(grad), model._replace(padded=padded))
        return grad

    def _traced_only(self, node: Node | None, data: Array) -> Array:
        """An ordinary operand, as a value that the tracer alone watches."""
        if masked(node):
            raise Unsupported
        if node is None or self.tracer not in node.recorders:
            return data
        return self._at(node.place[0], data)

    def _at(self, place: Place, data: Array) -> Tensor:
        operand = Node(data, self.tracer.singleton or ())
        self.tracer.settle(operand, place)
        return wrap(data, operand)

    def _padded(self, node: Node | None, data: Array, model: Masked) -> Array:
        """An operand that broadcasts against `model`, at the full length."""
        found = masked(node)
        if found is not None:
            if found.axis != model.axis or found.dynamic.specialised:
                raise Unsupported
            self._require_same(found.dynamic, model.dynamic)
            return found.padded
        operand = self._traced_only(node, data)
        if np.ndim(data) < -model.axis or data.shape[model.axis] == 1:
            return operand
        first = (..., slice(1), *[_ALL] * (-1 - model.axis))
        if data.strides[model.axis] == 0 or (operand is data and (data == data[first]).all()):
            return operand[first]
        raise Unsupported

    def _require_same(self, first: DynamicLength, second: DynamicLength) -> None:
        if first is not second:
            if not np.array_equal(raw_value(first.mask), raw_value(second.mask)):
                raise Unsupported
            concretise(np.sum(first.mask != second.mask))

    def _dynamic_length(self, node: Node | None, mask: Array) -> DynamicLength:
        """The length that a boolean index gives its result."""
        if (
            node is None
            or self.tracer not in node.recorders
            or node.dtype.kind != "b"
            or not node.shape
        ):
            raise Unsupported
        if node not in self._of_mask:
            outer, length = masked(node), int(np.count_nonzero(mask))
            if length < 2 or (outer and (node.ndim > 1 or outer.dynamic.specialised)):
                raise Unsupported  # a length of one could be taken for a broadcast
            flat = outer.padded & outer.mask if outer else self._traced_only(node, mask).flatten()
            self._of_mask[node] = DynamicLength(flat, length)
        if self._of_mask[node].specialised:
            raise Unsupported
        return self._of_mask[node]
