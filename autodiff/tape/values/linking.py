"""Detaching a value from the tapes, and linking it to them by an operation of our choice."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autodiff.tape.context import lifting, placing
from autodiff.tape.forward import apply, unpack
from autodiff.tape.node import Node
from autodiff.tape.recorder import Recorder, Recorders, merge
from autodiff.tape.tensor import Tensor, node_of, wrap
from autodiff.tape.values.access import dtype_of
from autodiff.tape.values.operands import as_operand
from gradients.operation import Array
from gradients.primitive import Primitive, primitive
from gradients.rules.arithmetic import stop_gradient

_duplicate = stop_gradient.function
_identity = primitive("copy")(_duplicate)


def detached(value: Array) -> Tensor:
    """A copy that no tape watches. The compiler still knows where it came from."""
    result = apply(stop_gradient, (value,))
    if not isinstance(result, Tensor):
        return wrap(result)
    if result._node is not None:
        result._node.recorders = tuple(
            tape for tape in result._node.recorders if not tape.differentiates
        )
    return result


def duplicate(value: Array) -> Tensor:
    """A copy of the same type and layout with a node of its own, on the tapes that `value` is."""
    if type(value) is np.ndarray and not (lifting or placing):
        return wrap(value.copy("K"))
    result = apply(_identity, (value,))
    return result if isinstance(result, Tensor) else wrap(result)


def attach(tensor: Tensor, recorders: Recorders) -> Node:
    """The node of `tensor`, a new one for a constant, which these recorders watch from now on."""
    node = tensor._node = node_of(tensor) or Node(tensor._plain, ())
    node.recorders = merge(node.recorders, recorders)
    return node


def link(
    name: str, inputs: Sequence[Array], results: Sequence[Array], attrs: Mapping[str, Any]
) -> list[Array]:
    """Copies of `results` that the tapes take for the outputs of operation `name` on `inputs`."""
    nodes, values, recorders = unpack(inputs)
    return link_nodes(name, nodes, values, recorders, results, attrs)


def link_nodes(
    name: str,
    nodes: Sequence[Node | None],
    values: Sequence[Array],
    recorders: Sequence[Recorder],
    results: Sequence[Array],
    attrs: Mapping[str, Any],
) -> list[Array]:
    tapes = tuple(tape for tape in recorders if tape.differentiates)
    copies = [detached(as_operand(result)) for result in results]
    outputs = [attach(x, tapes if dtype_of(x).kind in "fc" else ()) for x in copies]
    made = [tensor._plain for tensor in copies]
    for tape in tapes:
        if tape.active:
            tape.record(Primitive(name, _duplicate), nodes, values, outputs, made, attrs)
    return [
        t if t.dtype.kind in "fc" or node.recorders else t._plain
        for t, node in zip(copies, outputs)
    ]
