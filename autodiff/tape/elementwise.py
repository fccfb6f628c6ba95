"""The backward step of an elementwise operation, which is most of any walk."""

from typing import Any

import numpy as np

from autodiff.tape.context import context, placing
from autodiff.tape.cotangents import Cotangents, fit
from autodiff.tape.node import Node
from autodiff.tape.tensor import Tensor
from gradients.operation import Array, ForwardOperation
from gradients.registry import Rule
from gradients.rules.arithmetic import silence

_LARGE = 4096  # entries, from which a pass over memory costs more than deciding to skip it


def silenced(result: Array, grad: Array) -> Array:
    """A cotangent of zero contributes zero, even against an infinite or NaN slope."""
    data = result
    if type(result) is Tensor:
        if context.tracer is not None:
            return silence(result, grad)  # compiled code will meet other numbers
        data = result._plain
        if placing and context.devices.is_away(data):
            return silence(result, grad)  # cheaper than copying it out to look
    if type(data) is np.ndarray:
        data = data if data.ndim == 1 else data.ravel("K")
        data = data.dot(data)
    return silence(result, grad) if data != data else result


def pull_back_formulas(
    rule: Rule, op: ForwardOperation, grad: Array, cotangents: Cotangents
) -> None:
    """What the general step does, for plain real values and a rule made of formulas."""
    output = op.outputs[0]
    operands, skipped, totals = (*op.inputs, output), op.skip_input_indices, cotangents.of
    cotangents.owned.discard(output)
    if type(grad) is np.ndarray and grad.size >= _LARGE:
        _pull_back_large(rule, op, grad, cotangents)
        return
    for position, formula, reads in rule.formulas:
        if position in skipped:
            continue
        if len(reads) == 1:
            value = operands[reads[0]]
            result = formula(grad, value.value if type(value) is Node else value)
        else:
            result = formula(grad, *_values(operands, reads)) if reads else formula(grad)
        if result is None:
            continue
        if rule.elementwise and (type(result) is not np.float64 or result != result):
            result = silenced(result, grad)
        node = operands[position]
        if getattr(result, "shape", None) != node.shape or result.dtype is not node.dtype:
            result = fit(result, node)
        if node in totals:
            cotangents.add(node, result)
        else:
            totals[node] = result


def _values(operands: Any, reads: Any) -> list[Array]:
    return [operands[i].value if type(operands[i]) is Node else operands[i] for i in reads]


def _pull_back_large(rule: Rule, op: ForwardOperation, grad: Array, cotangents: Cotangents) -> None:
    """The same with as few passes over memory as possible."""
    output = op.outputs[0]
    operands, skipped = (*op.inputs, output), op.skip_input_indices
    if 0 in grad.strides:
        # The cotangent of a sum repeats one number. Work with that number for as long as possible.
        grad = grad[tuple([slice(None) if stride else slice(1) for stride in grad.strides])]
    for position, formula, reads in rule.formulas:
        if position in skipped:
            continue
        node, values = operands[position], [grad, *_values(operands, reads)]
        if not reads and grad.shape == output.shape != node.shape:
            cotangents.add(node, fit(formula(fit(grad, node)), node))  # linear, so sum first
            continue
        result = formula(*values)
        if result is None:
            continue
        if rule.elementwise and not (grad.size < _LARGE and grad.all()):
            result = silenced(result, grad)
        if np.shape(result) != output.shape:
            result = np.broadcast_to(result, output.shape)
        if getattr(result, "shape", None) != node.shape or result.dtype is not node.dtype:
            result = fit(result, node)
        fresh = type(result) is np.ndarray and result.base is None
        cotangents.add(node, result, fresh and not any(result is value for value in values))
