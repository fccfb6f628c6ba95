"""The backward step of an elementwise operation, which is most of any walk."""

from typing import Any

import numpy as np
from numpy import float64

from autodiff.tape.cotangents import Cotangents, fit
from autodiff.tape.node import DOUBLE, Node
from gradients.operation import Array, ForwardOperation
from gradients.registry import Rule


def pull_back_formulas(
    rule: Rule, op: ForwardOperation, grad: Array, cotangents: Cotangents
) -> None:
    """What the general step does, for plain real values and a rule made of formulas."""
    inputs, totals, (output,) = op.inputs, cotangents.of, op.outputs
    for position, formula, reads in rule.formulas:
        if position in op.skip_input_indices:
            continue
        if not reads:
            result = formula(grad)
        elif len(reads) == 1:
            value = inputs[reads[0]] if reads[0] >= 0 else output
            result = formula(grad, value.value if type(value) is Node else value)
        elif len(reads) == 2:
            first, second = reads
            a, b = (
                inputs[first] if first >= 0 else output,
                inputs[second] if second >= 0 else output,
            )
            result = formula(
                grad, a.value if type(a) is Node else a, b.value if type(b) is Node else b
            )
        else:
            result = formula(grad, *_values(op, reads))
        node = inputs[position]
        if type(result) is not float64 or node.dtype is not DOUBLE:
            if node.shape != output.shape or result.dtype is not node.dtype:
                result = fit(result, node)
        if node not in totals:
            totals[node] = result
        elif node in cotangents.owned:
            totals[node] += result
        else:
            totals[node] = totals[node] + result


def _values(op: ForwardOperation, reads: Any) -> list[Array]:
    values = []
    for position in reads:
        value = op.inputs[position] if position >= 0 else op.outputs[0]
        values.append(value.value if type(value) is Node else value)
    return values


def pull_back_large(rule: Rule, op: ForwardOperation, grad: Array, cotangents: Cotangents) -> None:
    """The same with as few passes over memory as possible."""
    shape, skipped = grad.shape, op.skip_input_indices
    if 0 in grad.strides:
        # The cotangent of a sum repeats one number. Work with that number for as long as possible.
        grad = grad[tuple([slice(None) if stride else slice(1) for stride in grad.strides])]
    for position, formula, reads in rule.formulas:
        if position in skipped:
            continue
        node = op.inputs[position]
        if not reads and grad.shape == shape != node.shape:
            cotangents.add(node, fit(formula(fit(grad, node)), node))  # linear, so sum first
            continue
        result = formula(grad, *_values(op, reads)) if reads else formula(grad)
        if result.shape != shape:
            result = np.broadcast_to(result, shape)
        if shape != node.shape or result.dtype is not node.dtype:
            result = fit(result, node)
        cotangents.add(node, result)
