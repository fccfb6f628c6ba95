"""The forward pass: run a primitive at once, and tell the recorders that watch its inputs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from autodiff.tape.context import FAST_PATHS, announce, context, monitoring, placing, unfollowed
from autodiff.tape.mutation.views import compact, is_view, record_view
from autodiff.tape.node import PYTHON_DTYPES, Node, Nodes
from autodiff.tape.recorder import NO_ATTRS, Attrs, Recorders, Values, carried, merge
from autodiff.tape.tensor import Tensor, node_of, wrap
from autodiff.tape.values.access import concretise_all, refuse_dtype
from autodiff.tape.values.operands import as_operand
from gradients.operation import Array
from gradients.primitive import Primitive


def apply(primitive: Primitive, inputs: Sequence[Any], attrs: Attrs = NO_ATTRS) -> Any:
    """The result of a primitive: a Tensor or a tuple of them, or plain integers and booleans."""
    nodes, values, recorders = unpack(inputs)
    try:
        if placing:
            result, recorders = context.devices.run(primitive, nodes, values, attrs, recorders)
        elif attrs is NO_ATTRS or primitive.aliases:
            result = primitive.function(*values, **attrs)
        else:
            result = unfollowed(primitive.function, *values, **attrs)
    except Exception:
        concretise_all(inputs)  # if the caller catches this, its path depends on these numbers
        raise
    if type(result) is ndarray:
        if primitive.aliases and is_view(result, values[0]):
            note = partial(record_one, primitive, nodes, values, result, attrs, recorders)
            return record_view(primitive, inputs, result, attrs, note)
        # A read-only result is a broadcast scalar, which is best left as it is.
        if result.flags.writeable if primitive.aliases else result.base is not None:
            result = compact(result)
    elif isinstance(result, tuple):
        return tuple(record(primitive, nodes, values, [*map(compact, result)], attrs, recorders))
    return record_one(primitive, nodes, values, result, attrs, recorders)


Tensor.__apply_primitive__ = staticmethod(apply)  # type: ignore[attr-defined]


def unpack(inputs: Sequence[Any]) -> tuple[list[Node | None], list[Array], Recorders]:
    """The operands' nodes and plain values, and the recorders that the result inherits."""
    nodes: list[Node | None] = []
    values = []
    recorders: Recorders = ()
    for operand in inputs:
        if type(operand) is not Tensor and type(operand) not in PYTHON_DTYPES:
            operand = as_operand(operand)
        if type(operand) is not Tensor:
            nodes.append(None)
            values.append(operand)
            continue
        nodes.append(node := operand._node if operand._storage is None else node_of(operand))
        values.append(operand._plain)
        if node is not None and node.recorders is not recorders:
            recorders = merge(recorders, node.recorders) if recorders else node.recorders
    if monitoring:
        recorders = announce(recorders)
    for recorder in recorders:
        if not recorder.active:
            return nodes, values, carried(recorders)
    return nodes, values, recorders


def record_one(
    primitive: Primitive, nodes: Any, values: Values, result: Array, attrs: Attrs, to: Recorders
) -> Any:
    """`record` for one result. If one recorder alone watches, it may take a fast path."""
    if to and to is to[0].singleton and FAST_PATHS:
        if (tensor := to[0].record_fast(primitive, nodes, values, result, attrs)) is not None:
            return tensor
    return record(primitive, nodes, values, (result,), attrs, to)[0]


def record(
    primitive: Primitive, nodes: Nodes, values: Values, results: Values, attrs: Attrs, to: Recorders
) -> list[Any]:
    """Give `results` their nodes and Tensors, and hand the operation `to` each recorder."""
    outputs = [Node(result, to) for result in results]
    for node in outputs:
        if node.dtype.kind not in "fc":
            node.recorders = tuple([recorder for recorder in to if not recorder.differentiates])
            if node.dtype.kind not in "biu" and to:
                refuse_dtype(node.dtype, to)
    for each in to:
        if each.active and not each.record(primitive, nodes, values, outputs, results, attrs):
            for node in outputs:
                node.recorders = tuple([other for other in node.recorders if other is not each])
    return list(map(_result, results, outputs))


def _result(result: Array, node: Node) -> Array:
    if node.recorders:
        return wrap(result, node)
    # Followed code may yet write a watched value into a constant array, but never into a scalar.
    if node.dtype.kind in "fc" and (type(result) is ndarray or context.follower is None):
        return wrap(result)
    return result
