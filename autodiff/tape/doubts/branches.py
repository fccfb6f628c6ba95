"""Kinks inside a branch that ends at the kink, where only one side of the kink is ever seen.

`where(x >= 0, f(abs(x)), g(abs(x)))` is how a smooth function is often kept from overflowing. At 0
the branch needs a slope of 1 from `abs`, whose rule gives 0. Such a point raises a doubt.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

import numpy as np

from autodiff.tape.backward import backward
from autodiff.tape.context import context, placing
from autodiff.tape.doubts import Doubt
from autodiff.tape.node import Node
from autodiff.tape.pullback import saved_values
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import generic
from autodiff.tape.singular.activity import Activity, both, is_elementwise
from gradients.operation import Array, ForwardOperation

_TWO_SIDED = frozenset({"absolute", "fabs", "maximum", "minimum", "fmax", "fmin"})
_AFFINE = frozenset({"negative", "add", "subtract", "multiply", "divide", "astype", "item"})
_REASON = "This is at its kink, and so is a test that chooses one side of it."
_WAY_OUT = "Let the test choose the sign too, as in np.where(x >= 0, x, -x) for abs(x)."

Makers = dict[Node, ForwardOperation]


def branch_doubts(tape: Recording) -> list[Doubt]:
    """The doubt of a kink at the edge of its branch, if any. Under `jit` the tests are guards."""
    if placing or not tape.comparisons.orderings:
        return []
    kinks = [op for op in tape.operations if op.op_name in _TWO_SIDED and op.site]
    if context.tracer is None:  # a number is cheaper to test than to trace back
        kinks = [op for op in kinks if op.outputs[0].shape or is_tied(op)]
    if not kinks:
        return []
    makers = {op.outputs[0]: op for op in tape.operations}
    tips = {op: _tips(op) for op in _tested(tape, kinks, makers)}
    tips = {op: entries for op, entries in tips.items() if np.sum(entries)}
    if not tips:
        return []
    activity, nodes = Activity(tape, tape.operations), [op.outputs[0] for op in tips]
    ends = unused_results(tape.operations)
    grads = backward(tape, list(zip(ends, generic(ends))), nodes, release=False)
    for (op, entries), node in zip(tips.items(), nodes):
        grad = grads.get(node, 0.0)
        if np.sum(both(entries & (grad != 0) & np.isfinite(grad), activity.of(node))):
            return [Doubt([op.site], _REASON, _WAY_OUT, isolated=True)]  # type: ignore[list-item]
    return []


def is_tied(op: ForwardOperation) -> bool:
    """Whether a kink of numbers is at its tie. It is quick, and `jit` does not guard it."""
    a, b = op.inputs if len(op.inputs) == 2 else (op.inputs[0], 0)
    return bool((a.value if type(a) is Node else a) == (b.value if type(b) is Node else b))


def _tips(op: ForwardOperation) -> Array:
    x, *rest = saved_values(op.inputs)
    return x == (rest[0] if rest else 0)


def _tested(
    tape: Recording, kinks: list[ForwardOperation], makers: Makers
) -> Iterator[ForwardOperation]:
    """The kinks of a value that was also compared. An array's must feed a selection."""
    orderings = chain.from_iterable(tape.comparisons.orderings.values())
    compared = {_key(node, makers) for ordering in orderings for node in ordering[:2] if node}
    selected = None
    for op in kinks:
        if op.outputs[0].dtype.kind != "f" or compared.isdisjoint(_origins(op, makers)):
            continue
        if op.outputs[0].shape:
            selected = _selected(tape) if selected is None else selected
            if op.outputs[0] not in selected:
                continue
        yield op


def _watched(op: ForwardOperation) -> list[Node]:
    return [x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices]


def _key(node: Node, makers: Makers, depth: int = 2) -> Hashable:
    """A key that is equal for one expression written twice, although that makes two nodes."""
    op = makers.get(node)
    if op is not None and op.op_name == "getitem" and len(op.inputs) == 1:
        return op.inputs[0], repr(op.attrs["index"])
    if op is None or op.op_name not in _AFFINE or not depth:
        return node
    keys = [
        _key(x, makers, depth - 1) if i not in op.skip_input_indices else _constant_key(x)
        for i, x in enumerate(op.inputs)
    ]
    return op.op_name, *keys


def _constant_key(operand: Array) -> Hashable:
    """Of an array the tape may have kept only the shape."""
    return operand if isinstance(operand, float | int) else getattr(operand, "shape", ())


def _origins(op: ForwardOperation, makers: Makers, depth: int = 2) -> Iterator[Hashable]:
    """The operands of `op`, and what they were shifted or scaled from."""
    for node in _watched(op):
        yield _key(node, makers)
        if depth and (maker := makers.get(node)) is not None and maker.op_name in _AFFINE:
            yield from _origins(maker, makers, depth - 1)


def _selected(tape: Recording) -> set[Node]:
    """The values that reach a selection, or a product with a mask, entry by entry."""
    found: set[Node] = set()
    for op in reversed(tape.operations):
        if op.op_name == "multiply":
            selects = any(getattr(x, "dtype", None) == np.bool_ for x in op.inputs)
        else:
            selects = op.op_name == "where"
        rule = tape.rules.get(op.op_name)
        if selects or (op.outputs[0] in found and rule and is_elementwise(rule)):
            found.update(_watched(op))
    return found


def unused_results(operations: Sequence[ForwardOperation]) -> list[Node]:
    """The values that nothing uses, among which are the results of the function."""
    used = set(chain.from_iterable(map(_watched, operations)))
    return [x for op in operations for x in op.outputs if x not in used and x.dtype.kind in "fc"]
