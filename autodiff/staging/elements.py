"""Sparse Jacobians of functions that gather, compute on each element alone, and scatter.

On an irregular mesh or network, colours grow with the busiest node, and each pass visits every
element. Between the gathers and the scatters, colours are as few as one element has inputs. So the
recording is cut there, and the Jacobian is assembled from the element matrices, as in a finite
element code: J = [I scatter] @ elements @ [I; gather].
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autodiff.staging.colouring import colour, entries
from autodiff.staging.patterns import Pattern
from autodiff.staging.sparsity import concrete_indices, jacobian_pattern
from autodiff.tape import concretise_unguarded, is_tracked
from autodiff.tape.extend import (
    Linearization,
    Node,
    backward_slice,
    saved_values,
    watched_inputs,
    written,
)
from gradients.operation import Array, ForwardOperation
from gradients.regions import OPERAND
from gradients.rules.indexing import add_at, getitem

_FEWEST_INDICES = 32
_ASSEMBLY = 3  # what it costs, in passes
_AT_PLACES = {"index": (OPERAND,), "window": None}


def assembled_entries(linear: Linearization, pattern: Pattern, passes: int) -> Array | None:
    """The numbers at the places of `pattern`, or None unless that takes fewer `passes` this way.

    Like unchecked `entries`, they are right only if they are all finite.
    """
    if passes <= _ASSEMBLY + 1 or (parts := _cut(linear)) is None:
        return None
    gather, elements, scatter = parts
    before, inner, after = map(jacobian_pattern, parts)
    colourings = colour(before), colour(inner), colour(after)
    if max(x.passes for x in colourings) + _ASSEMBLY >= passes:
        return None
    right, left = _below_identity(before), _below_identity(after.transposed())
    rows, columns = inner.rows, inner.indices
    count = np.diff(left.indptr)[rows] @ np.diff(right.indptr)[columns]
    if count > _ASSEMBLY * len(rows):
        return None

    # One term for each entry of `inner`, with an entry of `right` and one of `left` beside it.
    terms, in_right = right.entries_in(columns)
    which, in_left = left.entries_in(rows[terms])
    terms, in_right = terms[which], in_right[which]
    places = pattern.positions(left.indices[in_left], right.indices[in_right])
    is_permutation = np.all(np.bincount(places, minlength=len(pattern.indices)) == 1)
    if is_permutation:
        order = np.argsort(places)
        terms, in_left, in_right = terms[order], in_left[order], in_right[order]

    own = colourings[1]._replace(places=colourings[1].places[terms])
    values = entries(elements, own, checked=False)
    by_column = colourings[2].places[np.argsort(after.indices, kind="stable")]
    for part, colouring, size, chosen in (
        (gather, colourings[0], pattern.shape[1], in_right),
        (scatter, colourings[2]._replace(places=by_column), pattern.shape[0], in_left),
    ):
        slopes = entries(part, colouring, checked=False)
        if is_tracked(slopes) or np.any(concretise_unguarded(slopes) != 1):
            slopes = np.concatenate([np.ones(size, slopes.dtype), slopes])
            values = values * getitem(slopes, chosen, index=(OPERAND,))
    if is_permutation:
        return values
    total = np.zeros(len(pattern.indices), values.dtype)
    return written(add_at, [total, values, places], _AT_PLACES)


def _cut(linear: Linearization) -> tuple[Linearization, Linearization, Linearization] | None:
    """The derivatives up to the first gathers, from the last scatters, and of all in between."""
    ends = [node for port in linear.targets for node in port.nodes]
    operations = backward_slice(linear.recording.operations, ends)[0]
    gathers, scatters = _first_gathers(operations), _last_scatters(operations)
    picked, added = [op.outputs[0] for op in gathers], [op.inputs[1] for op in scatters]
    values = [*picked, *added, *linear.sources, *linear.targets]
    if not (gathers or scatters) or any(x.dtype.kind != "f" for x in values):
        return None
    # What is scattered may have other uses too, so the last part gets sources of its own.
    fresh = [Node(node, node.recorders) for node in added]

    def edited(changes: dict[ForwardOperation, ForwardOperation]) -> list[ForwardOperation]:
        return [changes.get(op, op) for op in operations]

    def without(op: ForwardOperation, position: int) -> ForwardOperation:
        return replace(op, skip_input_indices=op.skip_input_indices | {position})

    def with_inputs(op: ForwardOperation, *values: Array) -> ForwardOperation:
        return replace(op, inputs=[*values, *concrete_indices(op.inputs[len(values) :])])

    before = edited({op: with_inputs(op, op.inputs[0]) for op in gathers})
    between = [op for op in edited({op: without(op, 1) for op in scatters}) if op not in gathers]
    after = edited({op: with_inputs(op, op.inputs[0], x) for op, x in zip(scatters, fresh)})
    gather, elements = linear.part(before, picked, []), linear.part(between, added, picked)
    scatter = linear.part(after, [], fresh)
    gather.sources, elements.sources = linear.sources, [*linear.sources, *elements.sources]
    scatter.targets, elements.targets = linear.targets, [*linear.targets, *elements.targets]
    return gather, elements, scatter


def _first_gathers(operations: Sequence[ForwardOperation]) -> list[ForwardOperation]:
    """The gathers that come after no other gather or scatter."""
    found, later = [], set[Node]()
    for op in operations:
        if not later.isdisjoint(watched_inputs(op).values()) or _repeats(op, "add_at", 2):
            later.update(op.outputs)
        elif _repeats(op, "getitem", 1):
            found.append(op)
            later.update(op.outputs)
    return found


def _last_scatters(operations: Sequence[ForwardOperation]) -> list[ForwardOperation]:
    """Those whose results are not gathered or scattered again. They may add to one array."""
    found, earlier = [], set[Node]()
    for op in reversed(operations):
        inputs = watched_inputs(op)
        if not earlier.isdisjoint(op.outputs) or _repeats(op, "getitem", 1):
            earlier.update(inputs.values())
        elif 1 in inputs and _repeats(op, "add_at", 2):
            found.append(op)
            earlier.add(inputs[1])
    return found


def _repeats(op: ForwardOperation, name: str, first: int) -> bool:
    """Whether it has that name, and from input `first` on, a long index that repeats places."""
    arrays = saved_values(op.inputs[first:]) if op.op_name == name else ()
    return any(
        np.size(x) >= _FEWEST_INDICES and x.dtype.kind != "b" and len(np.unique(x)) < x.size
        for x in map(concretise_unguarded, arrays)
    )


def _below_identity(pattern: Pattern) -> Pattern:
    height, width = pattern.shape
    indptr = np.concatenate([np.arange(width), width + pattern.indptr])
    indices = np.concatenate([np.arange(width), pattern.indices])
    return Pattern(indptr, indices, (width + height, width))
