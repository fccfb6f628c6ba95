"""The backward step of one operation: run its rule, and add the results to the cotangents."""

from collections.abc import Iterable
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
from numpy import ndarray

from autodiff.tape import refusals
from autodiff.tape.context import context, monitoring, open_recorders, placing
from autodiff.tape.mutation import buffers
from autodiff.tape.node import Node
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import Tensor, concretise, wrap
from autodiff.tape.values.access import is_tracked
from autodiff.tape.values.linking import detached
from gradients.operation import Array, ForwardOperation
from gradients.regions import Cleared, Scattered, broadcast_axes
from gradients.registry import Rule, is_built_in
from gradients.rules.arithmetic import cast
from gradients.rules.indexing import add_at
from gradients.rules.reductions import reduce_sum
from gradients.rules.shapes import reshape


class Cotangents:
    """The cotangent of each node: a plain array while nothing else records, else a Tensor."""

    def __init__(self, through_views: bool) -> None:
        self.of: dict[Node, Array] = {}
        self.exclusive: set[Node] = set()  # those whose array nobody else refers to
        self.plain = not (open_recorders or monitoring or placing)  # no cotangent is a Tensor
        self.masked_shapes = None if context.tracer is None else context.tracer.masked_shapes
        # Whether a part of a view's cotangent may go straight to the array that it views.
        self.through_views = through_views and self.masked_shapes is None

    def add(self, node: Node, grad: Array) -> None:
        """Add a cotangent that has the node's shape and dtype."""
        if type(grad) is Tensor:
            self.plain = False
        if self.masked_shapes is not None:
            grad = self.masked_shapes.like(node, grad)
        if node not in self.of:
            self.of[node] = grad
        elif node not in self.exclusive:
            self.of[node] = self.of[node] + grad
            if node.shape:
                self.exclusive.add(node)
        elif self.plain:
            self.of[node] += grad
        else:
            buffers.edit(self, add_at, node, grad)


def results_of(recording: Recording, op: ForwardOperation, grads: list[Array]) -> Any:
    """What the rule of `op` returns for the cotangents of its outputs, in view of any monitor."""
    rule = recording.rules.get(op.op_name)
    if rule is None:
        raise refusals.no_rule(recording, op)
    if rule.function is None:
        return [None] * len(op.inputs)
    run = partial(run_rule, rule, op, grads)
    for monitor in context.monitors if monitoring else ():
        run = partial(monitor.backward, op, grads, run)
    return run()


def run_rule(rule: Rule, op: ForwardOperation, grads: list[Array]) -> Any:
    if len(grads) > 1 and rule.default_zeros:
        grads = [np.zeros(n.shape, n.dtype) if g is None else g for n, g in zip(op.outputs, grads)]
    function: Any = rule.function
    if context.recorders and not is_built_in(function):
        function = context.follow(function)
    if not rule.holomorphic or op.outputs[0].dtype.kind != "c":
        return function(with_values(op), *grads)
    conjugate = lambda grad: None if grad is None else np.conjugate(grad)
    results = function(with_values(op), *map(conjugate, grads))
    return list(map(conjugate, results)) if isinstance(results, (tuple, list)) else results


def with_values(op: ForwardOperation) -> ForwardOperation:
    """A recorded operation as its rule sees it: with saved values in the place of nodes."""
    inputs, outputs = saved_values(op.inputs), saved_values(op.outputs)
    return ForwardOperation(op.op_name, inputs, outputs, op.attrs, op.skip_input_indices, op.site)


def saved_values(operands: Iterable[Any]) -> list[Array]:
    """Each node's value: a Tensor if a recorder still watches it, which then records the rule."""
    values = []
    for operand in operands:
        if type(operand) is Node and operand.value is not None:
            node, operand = operand, operand.value
            for recorder in node.recorders:
                if recorder.active:
                    operand = wrap(node.value, node)
                    break
        values.append(operand)
    return values


def hand_out(
    recording: Recording, op: ForwardOperation, results: Any, grad: Array, cotangents: Cotangents
) -> None:
    """Add what a rule returned to the cotangents of its inputs. `grad` is its first output's."""
    if not isinstance(results, (tuple, list)) or len(results) != len(op.inputs):
        raise refusals.wrong_count(recording, op)
    for position, result in enumerate(results):
        if result is None or position in op.skip_input_indices:
            continue
        node = op.inputs[position]
        if type(result) is Scattered:
            buffers.scatter(cotangents, node, result)
        elif type(result) is Cleared:
            buffers.hand_down(cotangents, node, grad, op.outputs[0] in cotangents.exclusive, result)
        elif (fitted := fit(result, node)) is not None:
            cotangents.add(node, fitted)
        else:
            raise refusals.wrong_shape(recording, op, position, np.shape(result))


def fit(grad: Array, node: Node) -> Array | None:
    """`grad`, summed over broadcast axes and cast to be like `node`. None if it cannot be."""
    if type(grad) is not Tensor and not isinstance(grad, (ndarray, np.generic)):
        grad = np.asarray(grad)
    if (shape := grad.shape) != node.shape:
        if (axes := broadcast_axes(node.shape, shape)) is None:
            return None
        grad = reduce_sum(grad, axis=axes, keepdims=False)
        if len(shape) - len(axes) != len(node.shape):
            grad = reshape(grad, shape=node.shape)
    return grad if grad.dtype == node.dtype else cast(grad, node.dtype)


def is_finite(grad: Array) -> bool:
    """Whether all entries are surely finite. Under `jit`, True is guarded and False is not."""
    data = grad._plain if type(grad) is Tensor else grad
    if placing and context.devices.is_away(data):
        return bool(np.isfinite(np.sum(detached(grad))))
    if type(data) is ndarray:
        data = data if data.ndim == 1 else data.ravel("K")
        data = data.dot(data) if data.dtype.char in "df" else data.sum()
    if isfinite(abs(data)) and context.tracer is not None and is_tracked(grad):
        return bool(np.all(concretise(np.isfinite(grad))))
    return isfinite(abs(data))
