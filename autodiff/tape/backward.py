"""The backward pass: one loop over the recorded operations, from the last to the first."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autodiff.tape.context import context, monitoring, placing, unfollowed
from autodiff.tape.cotangents import Cotangents, fit
from autodiff.tape.elementwise import has_finite_slope, pull_back_formulas, silenced
from autodiff.tape.node import DOUBLE, Node
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import data_of, wrap
from gradients.errors import ENGINE, AutodiffError, author_of, refusal
from gradients.operation import Array, ForwardOperation
from gradients.regions import Cleared, Scattered
from gradients.registry import Rule, default_registry, missing_rule
from gradients.rules.shapes import copy

_SEQUENCES = (tuple, list)
READ = default_registry._rules["getitem"]


def backward(
    recording: Recording,
    seeds: Sequence[tuple[Node, Array]],
    sources: Sequence[Node],
    release: bool,
) -> dict[Node, Array]:
    """The cotangent of each source that the seeds reach, each in memory of its own.

    With `release`, the recording is emptied as the walk goes, so values are freed early.
    """
    wanted = set(sources)
    operations = _downstream(recording, wanted)
    if release:
        recording.operations, recording.stand_in = [], None
    cotangents = Cotangents(through_views=all(_is_whole(node, recording) for node in wanted))
    for node, seed in seeds:
        cotangents.add(node, context.devices.seed(node, seed) if placing else seed)
    with np.errstate(all="ignore"):
        return unfollowed(_walk, recording, operations, cotangents, dict.fromkeys(sources))


def _walk(
    recording: Recording,
    operations: list[ForwardOperation],
    cotangents: Cotangents,
    wanted: Collection[Node],
) -> dict[Node, Array]:
    pending, owned, rules = cotangents.of, cotangents.owned, recording.rules
    found: dict[Node, Array] = {}
    tracer = context.tracer
    short_ways = None if tracer is None or monitoring or placing else tracer.short_ways
    while operations:
        op = operations.pop()
        node, rule = op.outputs[0], rules.get(op.op_name)
        if rule is None or len(op.outputs) > 1 or node in wanted:
            _step(recording, op, cotangents, wanted, found)
        elif not cotangents.plain:
            if short_ways is None or not short_ways.pull_back(rule, op, cotangents):
                _step(recording, op, cotangents, wanted, found)
        elif (grad := pending.pop(node, None)) is not None:
            # What `_step` does, by short ways for plain values.
            if rule is READ and len(op.inputs) == 1:  # an entry or a slice
                cotangents.add_part(op.inputs[0], op.attrs["index"], grad)
            elif rule.function is None or (node.dtype is not DOUBLE and node.dtype.kind == "c"):
                _pull_back(recording, op, [grad], cotangents)
            elif rule.formulas is not None:
                pull_back_formulas(rule, op, grad, cotangents)
            else:
                _hand_out(
                    recording, rule, op, rule.function(with_values(op), grad), grad, cotangents
                )
            if node in owned:
                owned.remove(node)  # or it would keep its value alive
    if tracer is not None:
        tracer.retrace(None)
    for node in wanted:
        if node in pending:
            as_is = node in owned or (cotangents.owns(node) and pending[node].flags.c_contiguous)
            found[node] = pending[node] if as_is else _own(pending[node])
    return found


def _step(
    recording: Recording,
    op: ForwardOperation,
    cotangents: Cotangents,
    wanted: Collection[Node],
    found: dict[Node, Array],
) -> None:
    """The general step, which serves any operation, whatever is recording or monitoring."""
    grads, reached = [], False
    for node in op.outputs:
        grad = cotangents.of.pop(node, None)
        grads.append(grad)
        if grad is not None:
            reached = True
            if node in wanted:
                found[node] = _own(grad)
    if reached:
        if context.tracer is not None:
            context.tracer.retrace(op)
        _pull_back(recording, op, grads, cotangents)
        cotangents.owned.difference_update(op.outputs)


def _is_whole(node: Node, recording: Recording) -> bool:
    """Whether a source is known not to be a view of another watched value."""
    return node.aliases is None or node in recording.roots


def _own(grad: Array) -> Array:
    data = data_of(grad)
    return copy(grad) if type(data) is np.ndarray else grad


def _downstream(recording: Recording, sources: set[Node]) -> list[ForwardOperation]:
    """The operations that depend on `sources`, each skipping its inputs that do not."""
    if recording.roots <= sources:
        return list(recording.operations)
    reached, found = set(sources), []
    for op in recording.operations:
        skipped = op.skip_input_indices
        more = [i for i, node in enumerate(op.inputs) if i not in skipped and node not in reached]
        if len(skipped) + len(more) < len(op.inputs):
            reached.update(op.outputs)
            found.append(replace(op, skip_input_indices=skipped | set(more)) if more else op)
    return found


def _pull_back(
    recording: Recording, op: ForwardOperation, grads: list[Array], cotangents: Cotangents
) -> None:
    """Apply the rule of one operation, and add what it returns to the inputs' cotangents."""
    rule = recording.rules.get(op.op_name)
    if rule is None:
        raise _refusal(recording, op, *missing_rule(op.op_name), also=KeyError)
    if rule.function is not None:
        results = (_run_monitored if monitoring else _run_rule)(rule, op, grads)
        _hand_out(recording, rule, op, results, grads[0], cotangents)


def _hand_out(
    recording: Recording,
    rule: Rule,
    op: ForwardOperation,
    results: Any,
    grad: Array,
    cotangents: Cotangents,
) -> None:
    """Add what a rule returned to the cotangents of its inputs. `grad` is its first output's."""
    if not isinstance(results, _SEQUENCES) or len(results) != len(op.inputs):
        raise _refusal(
            recording,
            op,
            f"The gradient rule of {op.op_name!r} did not return {len(op.inputs)} gradient(s).",
            "Return a tuple with one gradient, or None, for each input.",
        )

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
            if rule.elementwise and result is not grad and not has_finite_slope(op):
                result = silenced(result, grad)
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


def _run_monitored(rule: Rule, op: ForwardOperation, grads: list[Array]) -> Any:
    run = partial(_run_rule, rule, op, grads)
    for monitor in context.monitors:
        run = partial(monitor.backward, op, grads, run)
    return run()


def _run_rule(rule: Rule, op: ForwardOperation, grads: list[Array]) -> Any:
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
    seen.skip_input_indices, seen._site = op.skip_input_indices, op._site
    return seen


def saved_values(operands: Iterable[Any]) -> list[Array]:
    values = []
    for operand in operands:
        if type(operand) is Node and operand.value is not None:
            node, operand = operand, operand.value
            for tape in node.tapes:
                if tape.recording:
                    operand = wrap(node.value, node)
                    break
        values.append(operand)
    return values


def _refusal(
    recording: Recording, op: ForwardOperation, reason: str, way_out: str, also: type = ValueError
) -> AutodiffError:
    sites = op._site and recording.ruleless.get(op._site, [op._site])
    return refusal(reason, way_out, also=also, sites=sites)
