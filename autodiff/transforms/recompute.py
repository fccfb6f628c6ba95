"""`recompute_grad`: running a function again instead of keeping its values."""

import zlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, ParamSpec

import numpy as np

from autodiff.follow import follow
from autodiff.follow.escape import arrays_within
from autodiff.follow.scope import scoped
from autodiff.staging.recorder import is_staging
from autodiff.tape import Tensor, as_operand, concretise_unguarded, detached, parameters
from autodiff.tape.arguments import scan
from autodiff.tape.context import context, enter, leave, will_call_back
from autodiff.tape.extend import (
    Linearization,
    Node,
    Port,
    Recording,
    Section,
    backward_slice,
    mark_stale,
    merge,
    node_of,
    raw_node,
)
from autodiff.transforms.blocks import Block
from autodiff.transforms.evaluation import plain
from autodiff.wrapper import transformed
from gradients.errors import refusal
from gradients.operation import Array, ForwardOperation, ShapeDtype

P = ParamSpec("P")


def recompute_grad(f: Callable[P, Any]) -> Callable[P, Any]:
    """Decorator: keep only the arguments of `f`, and run it again in the backward pass.

    This trades time for memory. `f` must give the same result the second time, or is refused.

    Examples:
        >>> step = ad.recompute_grad(lambda x: np.sin(np.sin(x)))
        >>> ad.grad(lambda x: step(step(x)))(0.0)
        np.float64(1.0)
    """
    return transformed(_recompute_grad, f)


def _recompute_grad(f: Any, args: Any, kwargs: Any) -> Any:
    if not context.recorders and not scan((args, kwargs)):
        return f(*args, **kwargs)
    if is_staging():  # a Program keeps no values anyway
        return follow(f)(*args, **kwargs)
    will_call_back()
    block = Block(args, kwargs)
    sections = list(map(Section, block.tapes))
    try:  # an ExitStack would keep an exception in a cycle, and the tape alive with it
        results, nesting = parameters.flatten(block.call(f))
    finally:
        for section in sections:
            section.close()
    known: dict[Any, Array] = {node_of(x): x for x in block.leaves if isinstance(x, Tensor)}
    for tape, section in zip(block.tapes, sections):
        tape.doubts += section.doubts(known)  # now, since its operations are about to go
    outside = block.closed_over(results)
    checksums = list(map(_checksum, results))
    variables = [v for v in outside.values() if v is not None]
    checksums += map(_checksum, variables)  # equal results can still have other slopes
    arguments = [node_of(x) if isinstance(x, Tensor) else None for x in block.leaves]
    sources = [node for node in (*arguments, *outside) if node]
    # Only a tape that watches every source has seen all that the second run will record.
    whole = [ops for tape, ops in block.operations() if all(tape in n.recorders for n in sources)]
    traits = _traits(whole[0]) if whole else None
    views = _views_refreshed(f, block, outside)
    registry = block.tapes[-1].registry if block.tapes else None

    def pullback(f: Any, *cotangents: Array, live: Any = None) -> list[Array]:
        assert registry is not None
        again = Recording(registry, watch_accessed_variables=False)
        for node in sources:
            node.recorders = merge(node.recorders, (again,))
        again.watched = {id(v): (v, []) for v in variables}
        again.active = True
        _make_stale(views)
        enter(again)
        try:
            redone = [as_operand(x) for x in parameters.flatten(block.call(f))[0]]
            ends = [node_of(x) if isinstance(x, Tensor) else None for x in redone]
            again.active = False
            used = {id(x) for op in again.operations for x in op.inputs} | set(map(id, ends))
            lost = any(v is None and id(node) not in used for node, v in outside.items())
            strayed = traits is not None and any(
                value is not None and (place, None) not in traits
                for place, value in _traits(backward_slice(again.operations, filter(None, ends))[0])
                - traits
            )
            if lost or strayed or list(map(_checksum, [*redone, *variables])) != checksums:
                raise refusal(
                    f"{getattr(f, '__name__', f)} gave another result when it was recomputed.",
                    "Pass it, as arguments, whatever changes between calls: Variables that are "
                    "assigned, loop variables, random numbers.",
                )
            groups = [[node] if node else [] for node in arguments]
            groups += [[n] if v is None else again.watched[id(v)][1] for n, v in outside.items()]
            ports = [Port(ns[0].shape, ns[0].dtype, ns) if ns else Port() for ns in groups]
            linearization = Linearization(again, [Port.of(x, again) for x in redone], ports)
            grads = linearization.pullback(
                cotangents, release=True, live=live or [True] * len(ends)
            )
        finally:
            leave(again)
            again.close()
            _make_stale(views)
            for node in sources:
                node.recorders = tuple(tape for tape in node.recorders if tape is not again)
        return list(map(plain, grads))

    frozen = [detached(as_operand(result)) for result in results]
    for (tape, operations), start in zip(block.operations(), block.starts):
        del tape.operations[start:]
        for node in (node for op in operations for node in op.outputs):
            # If one of these values got out of f by another way, using it is refused.
            node.recorders = tuple(
                tape.missed if other is tape else other for other in node.recorders
            )
    _make_stale(views)

    def rule(*cotangents: Array, live: Any = None) -> Any:
        return scoped(partial(pullback, live=live), f, *cotangents)

    return nesting.unflatten(block.link("recompute_grad", list(outside), frozen, rule))


def _views_refreshed(f: Any, block: Block, outside: Collection[Node]) -> list[Tensor]:
    """The views that `f` closes over, and read anew because their base had been written."""
    operations = (op for _, recorded in block.operations() for op in recorded)
    reads = {
        op.outputs[0] for op in operations if op.op_name == "as_strided" and op.inputs[0] in outside
    }
    found = arrays_within([f, block.leaves]) if reads else ()
    return [x for x in found if type(x) is Tensor and raw_node(x) in reads]


def _make_stale(views: list[Tensor]) -> None:
    """Make the next use of each view read it from its base again, on whichever tapes are open."""
    for view in views:
        mark_stale(view)


def _traits(operations: Sequence[ForwardOperation]) -> set[tuple[Any, Any]]:
    """Each operation's name, index and constants. None stands for another recorder's value.

    Two runs are compared by these, since their slopes can differ where their results are equal.
    """
    traits: set[tuple[Any, Any]] = set()
    checksums: dict[int, int] = {}
    for op in operations:
        traits.add((op.op_name, repr(op.attrs.get("index"))))
        for position in op.skip_input_indices:
            value, place = op.inputs[position], (op.op_name, position)
            if type(value) is Node:
                traits.add((place, None))
            elif type(value) is np.ndarray:
                if id(value) not in checksums:
                    checksums[id(value)] = _checksum(value)
                traits.add((place, checksums[id(value)]))
            elif type(value) is not ShapeDtype:
                traits.add((place, repr(value)))
    return traits


def _checksum(value: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(concretise_unguarded(value)).data)
