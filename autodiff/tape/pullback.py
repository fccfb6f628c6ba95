"""The backward step of one operation: run its rule, and add the results to the cotangents."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from autodiff.tape.context import context, monitoring
from autodiff.tape.cotangents import Cotangents, fit
from autodiff.tape.node import Node
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import wrap
from gradients.errors import ENGINE, AutodiffError, author_of, refusal
from gradients.operation import Array, ForwardOperation
from gradients.regions import Cleared, Scattered
from gradients.registry import Rule, missing_rule

_SEQUENCES = (tuple, list)


def results_of(recording: Recording, op: ForwardOperation, grads: list[Array]) -> Any:
    """What the rule of `op` returns for these cotangents, in view of any monitor."""
    rule = recording.rules.get(op.op_name)
    if rule is None:
        raise _refusal(recording, op, *missing_rule(op.op_name), also=KeyError)
    if rule.function is None:
        return [None] * len(op.inputs)
    if not monitoring:
        return run_rule(rule, op, grads)
    run = partial(run_rule, rule, op, grads)
    for monitor in context.monitors:
        run = partial(monitor.backward, op, grads, run)
    return run()


def hand_out(
    recording: Recording, op: ForwardOperation, results: Any, grad: Array, cotangents: Cotangents
) -> None:
    """Add what a rule returned to the cotangents of its inputs. `grad` is its first output's."""
    if not isinstance(results, _SEQUENCES) or len(results) != len(op.inputs):
        refuse_results(recording, op)
    skipped = op.skip_input_indices
    for position, result in enumerate(results):
        if result is None or position in skipped:
            continue
        node, kind = op.inputs[position], type(result)
        if kind is Scattered:
            cotangents.scatter(node, result)
        elif kind is Cleared:
            cotangents.hand_down(node, grad, op.outputs[0] in cotangents.owned, result)
        else:
            if getattr(result, "shape", None) != node.shape or result.dtype is not node.dtype:
                shape, result = np.shape(result), fit(result, node)
                if result is None:
                    raise _refusal(
                        recording,
                        op,
                        f"The gradient rule of {op.op_name!r} returned shape {shape} "
                        f"for input {position}, whose shape is {node.shape}.",
                        "Return the input's shape, or a shape that the input broadcasts to.",
                    )
            cotangents.add(node, result)


def refuse_results(recording: Recording, op: ForwardOperation) -> None:
    raise _refusal(
        recording,
        op,
        f"The gradient rule of {op.op_name!r} did not return {len(op.inputs)} gradient(s).",
        "Return a tuple with one gradient, or None, for each input.",
    )


def run_rule(rule: Rule, op: ForwardOperation, grads: list[Array]) -> Any:
    if len(grads) > 1 and rule.default_zeros:
        grads = [np.zeros(n.shape, n.dtype) if g is None else g for n, g in zip(op.outputs, grads)]
    function: Any = rule.function
    if context.recorders and _is_foreign(function):
        function = context.follow(function)
    if not rule.holomorphic or op.outputs[0].dtype.kind != "c":
        return function(with_values(op), *grads)
    results = function(with_values(op), *map(_conjugate, grads))
    return list(map(_conjugate, results)) if isinstance(results, _SEQUENCES) else results


def _is_foreign(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is None or author_of[code.co_filename] != ENGINE


def _conjugate(grad: Array) -> Array:
    return None if grad is None else np.conjugate(grad)


def with_values(op: ForwardOperation) -> ForwardOperation:
    """A recorded operation as its rule sees it: with saved values in the place of nodes."""
    seen = object.__new__(ForwardOperation)  # its constructor would double the time
    seen.inputs, seen.outputs = saved_values(op.inputs), saved_values(op.outputs)
    seen.op_name, seen.attrs = op.op_name, op.attrs
    seen.skip_input_indices, seen.site = op.skip_input_indices, op.site
    return seen


def saved_values(operands: Iterable[Any]) -> list[Array]:
    values = []
    for operand in operands:
        if type(operand) is Node and operand.value is not None:
            node, operand = operand, operand.value
            for tape in node.recorders:
                if tape.active:
                    operand = wrap(node.value, node)
                    break
        values.append(operand)
    return values


def _refusal(
    recording: Recording, op: ForwardOperation, reason: str, way_out: str, also: type = ValueError
) -> AutodiffError:
    sites = op.site and recording.ruleless.get(op.site, [op.site])
    return refusal(reason, way_out, also=also, sites=sites)
