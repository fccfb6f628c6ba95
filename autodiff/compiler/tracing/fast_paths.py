"""The tracer's fast paths, for the operations that most of a long trace is made of.

Each does what the tape's general path would, and declines anything unusual.
"""

from collections.abc import Mapping
from sys import _getframe
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.follow.scalars import lifted_scalars
from autodiff.tape import Tensor, raw_value
from autodiff.tape.extend import (
    Cotangents,
    Node,
    fit,
    is_stale,
    raw_node,
    raw_storage,
    saved_values,
    scatter,
)
from autodiff.tape.fast_paths import READ, note
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.regions import Index, Scattered
from gradients.registry import Rule
from gradients.rules.indexing import add_at

if TYPE_CHECKING:
    from autodiff.compiler.tracing.tracer import Tracer

_NUMBERS = (float, int, np.float64)


class FastPaths:
    """Records common forward and backward operations for one tracer, without the general path."""

    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer

    def apply(
        self, primitive: Primitive, operands: tuple[Any, ...], attrs: Mapping[str, Any]
    ) -> Tensor | None:
        """An operation with one result in new memory, which at most one tape records as well."""
        tracer = self.tracer
        alone: Any = tracer.singleton
        tapes = alone
        nodes: list[Any] = []
        values = []
        skips: tuple[int, ...] = ()  # the operands that the tape does not watch
        for operand in operands:
            if type(operand) is Tensor:
                node = raw_node(operand)
                if node is None or (is_stale(operand)):
                    return None
                own = node.recorders
                if own == alone:
                    skips += (len(nodes),)
                elif len(own) != 2 or own[0] is not tracer:
                    return None
                elif own[1].active and (tapes is alone or tapes == own):
                    tapes = own
                elif own[1].active or own[1].placeholder is not None:
                    return None
                else:
                    skips += (len(nodes),)  # its tape is closed
                nodes.append(node)
                values.append(raw_value(operand))
            elif type(operand) in _NUMBERS and id(operand) not in lifted_scalars:
                skips += (len(nodes),)
                nodes.append(None)
                values.append(operand)
            else:
                return None
        if not tracer.active or not any(nodes):
            return None
        try:
            result = primitive.function(*values, **attrs)
        except Exception:
            return None  # the general path raises it, and notes that the path depends on it
        if tapes is alone:
            return tracer.record_fast(primitive, nodes, values, result, attrs)
        tape = tapes[1]
        rule = tape.rules.get(primitive.name)
        if rule is None or rule.function is None:
            return None
        count = len(nodes)
        skipped, kept = rule.plans.get((count, 1, skips)) or rule.plan(count, 1, skips)
        inputs = [node or value for node, value in zip(nodes, values)] if skips else nodes
        made = note(
            tape, primitive.name, inputs, skipped, attrs, result, count in kept, _getframe(1)
        )
        if made is not None:
            for position in kept:
                if position < count and nodes[position] is not None:
                    nodes[position].save(values[position])
            raw_node(made).recorders = tapes
            site = tape.operations[-1].site
            tracer.record(primitive, nodes, values, (raw_node(made),), (result,), attrs, site)
        return made

    def pull_back(self, rule: Rule, op: ForwardOperation, cotangents: Cotangents) -> bool:
        """The backward step of real formulas, or of a read of an entry or a slice."""
        node, reads_a_part = op.outputs[0], rule is READ and len(op.inputs) == 1
        if not (reads_a_part or (rule.formulas and node.dtype.kind == "f")):
            return False
        grad = cotangents.of.pop(node, None)
        if grad is not None:
            self.tracer.retrace(op)
            if not reads_a_part:
                self._formulas(rule, op, grad, cotangents)
            elif not self._add_part(op.inputs[0], op.attrs["index"], grad, cotangents):
                scatter(cotangents, op.inputs[0], Scattered(grad, op.attrs["index"]))
            cotangents.exclusive.discard(node)
        return True

    def _formulas(
        self, rule: Rule, op: ForwardOperation, grad: Array, cotangents: Cotangents
    ) -> None:
        operands = *op.inputs, *op.outputs
        for position, formula, reads in rule.formulas:
            if position in op.skip_input_indices:
                continue
            node = operands[position]
            values = saved_values(map(operands.__getitem__, reads)) if reads else ()
            result = formula(grad, *values)
            made = raw_node(result) if type(result) is Tensor else None
            if made is None or made.shape != node.shape or made.dtype is not node.dtype:
                result = fit(result, node)
            cotangents.add(node, result)

    def _add_part(self, node: Node, index: Index, grad: Array, cotangents: Cotangents) -> bool:
        """Add to a cotangent that only the tracer watches, and so needs no new version."""
        tracer, total = self.tracer, cotangents.of.get(node)
        if (
            node.within
            or node not in cotangents.exclusive
            or not type(total) is type(grad) is Tensor
        ):
            return False
        storage, term = raw_storage(total), raw_node(grad)
        if (
            storage is None
            or storage.data is not raw_value(total)
            or storage.on_write
            or raw_storage(grad)
        ):
            return False
        version, data = storage.node, storage.data
        if not (version and term and version.recorders == term.recorders == tracer.singleton):
            return False
        if version.aliases or version.value is not None or not tracer.active:
            return False
        tracer.before_write(version, data)
        data[index] += raw_value(grad)
        attrs = {"index": index, "window": None}
        tracer.record(add_at, (version, term), (data, raw_value(grad)), (version,), (data,), attrs)
        return True
