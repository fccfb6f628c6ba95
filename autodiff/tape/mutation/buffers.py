"""Editing a cotangent in place, so that a read or a write of a part costs only that part."""

from __future__ import annotations

from typing import TYPE_CHECKING

from autodiff.tape.memory.tuning import is_unshared
from autodiff.tape.mutation.writing import write
from autodiff.tape.node import Node
from autodiff.tape.recorder import Values
from autodiff.tape.tensor import Tensor, wrap
from autodiff.tape.values.access import concretise_shape
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import Cleared, Index, Scattered, Window, has_order, zeros_in_order
from gradients.rules.indexing import add_at, setitem
from gradients.rules.shapes import copy

if TYPE_CHECKING:
    from autodiff.tape.pullback import Cotangents


def is_exclusive(cotangents: Cotangents, node: Node) -> bool:
    """Whether nothing else refers to the cotangent of `node`, so that it may be edited."""
    return node in cotangents.exclusive or is_unshared(cotangents.of, node)


def scatter(cotangents: Cotangents, node: Node, part: Scattered) -> None:
    """Add the cotangent of a read to the part of `node` that was read."""
    window = part.window
    if window is None and node.within is not None and cotangents.through_views:
        node, window = node.within
    edit(cotangents, add_at, node, part.values, part.where, part.arrays, window)


def hand_down(cotangents: Cotangents, old: Node, grad: Array, mine: bool, part: Cleared) -> None:
    """Pass the cotangent of a written array on to its `old` version, less the written part.

    `mine` says that nothing else refers to `grad`.
    """
    earlier, exclusive = cotangents.of.pop(old, None), cotangents.exclusive
    cotangents.of[old] = grad
    (exclusive.add if mine else exclusive.discard)(old)
    if part.where is not None:
        edit(cotangents, setitem, old, 0.0, part.where, part.arrays, part.window)
    if earlier is not None:
        cotangents.add(old, earlier)


def edit(
    cotangents: Cotangents,
    primitive: Primitive,
    node: Node,
    value: Array,
    index: Index = (...,),
    arrays: Values = (),
    window: Window | None = None,
) -> None:
    """Run `setitem` or `add_at` on the cotangent of `node`, or on a copy if it is shared."""
    editable = node in cotangents.of and is_exclusive(cotangents, node)
    buffer, order = cotangents.of.get(node), window.order if window else None
    if buffer is None:
        buffer = zeros_in_order(node.shape, node.dtype, order)
        if cotangents.masked_shapes is not None:
            buffer = cotangents.masked_shapes.like(node, buffer)
    elif not editable or (window and not has_order(concretise_shape(buffer), order)):
        buffer = copy(buffer, order=order)
    if type(buffer) is Tensor or type(value) is Tensor or (arrays and Tensor in map(type, arrays)):
        cotangents.plain = False
        buffer = buffer if type(buffer) is Tensor else wrap(buffer)
        write(primitive, buffer, value, index, arrays, window)
    else:
        primitive.function(buffer, value, *arrays, index=index, window=window)
    cotangents.of[node] = buffer
    cotangents.exclusive.add(node)
