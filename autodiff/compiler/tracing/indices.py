"""Advanced indexing, reduced to a view and integer arrays on adjacent axes of that view."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.compiler.ir.trace import Place
from autodiff.tape.extend import Node
from gradients.operation import Array
from gradients.regions import OPERAND, Index

if TYPE_CHECKING:
    from autodiff.compiler.tracing.tracer import Tracer


def resolve_index(
    tracer: "Tracer",
    data: np.ndarray,
    index: Index,
    nodes: Sequence[Node | None],
    values: Sequence[Array],
) -> tuple[np.ndarray, list[Place], int]:
    """The view of `data`, the places of the integer arrays, and the first axis that they index."""
    operands = iter(zip(nodes, values))
    spans = [_axes_indexed(value) for value in values]
    plain = sum(part is not None and part is not ... and part is not OPERAND for part in index)
    basic: list[Any] = []
    arrays: list[Place] = []
    axes: list[int] = []
    positions = []
    for position, part in enumerate(index):
        if part is ...:
            basic += [slice(None)] * (data.ndim - plain - sum(spans))
        elif part is None or type(part) is slice:
            basic.append(part)
        else:
            positions.append(position)
            node, value = next(operands) if part is OPERAND else (None, part)
            found = _integer_arrays(tracer, node, value)
            axes += range(len(basic), len(basic) + len(found))
            basic += [slice(None) if _axes_indexed(value) else None] * len(found)
            arrays += found
    view = data[(*basic, ...)]
    if positions == list(range(positions[0], positions[-1] + 1)):
        return view, arrays, axes[0]
    return np.moveaxis(view, axes, range(len(axes))), arrays, 0  # NumPy puts them first


def _axes_indexed(value: Array) -> int:
    return np.ndim(value) if np.result_type(value).kind == "b" else 1


def _integer_arrays(tracer: "Tracer", node: Node | None, value: Array) -> list[Place]:
    if np.result_type(value).kind != "b":
        return [tracer.place(node, value)]
    found = [np.array(array) for array in np.nonzero(np.atleast_1d(value))]
    if node is None or tracer not in node.recorders:
        return list(map(tracer.trace.constant, found))
    if not np.ndim(value):
        tracer.observe(node, value)
        return [tracer.trace.constant(found[0])]
    return tracer.nonzero(tracer.place(node, value), list(map(len, found)))
