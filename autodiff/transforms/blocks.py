"""Block: a call that the tapes record as one operation, for custom_gradient and recompute_grad."""

from collections.abc import Callable, Sequence
from operator import is_not
from typing import Any

import numpy as np

from autodiff.follow import follow
from autodiff.overloads.standins.base import is_subclass
from autodiff.overloads.standins.subclasses import with_class_of, without_class
from autodiff.tape import (
    Tensor,
    Variable,
    as_operand,
    concretise_unguarded,
    duplicate,
    laid_out_like,
    lift,
    parameters,
    pytrees,
    raw_value,
    same_bytes,
    snapshot,
)
from autodiff.tape.context import context
from autodiff.tape.extend import Node, Recording, backward_slice, link_nodes, node_of
from gradients.errors import refusal
from gradients.operation import Array, ForwardOperation


class Block:
    """A call of a function on private copies of its arguments, and the operations that it made."""

    def __init__(self, args: Any, kwargs: Any) -> None:
        self.given, self.nesting = watched_leaves((tuple(args), kwargs))
        self.leaves = list(map(without_class, self.given))
        self.returned: list[Any] = []  # the results that are of a subclass of ndarray, or None
        self.layouts = [raw_value(x) if type(x) is Tensor else x for x in self.leaves]
        self.leaves = [_snapshot(lift(leaf)) for leaf in self.leaves]
        self.tapes = [t for t in context.recorders if isinstance(t, Recording) and t.active]
        for leaf in self.leaves:
            node = node_of(leaf) if isinstance(leaf, Tensor) else None
            others = node.recorders if node else ()
            self.tapes += [t for t in others if isinstance(t, Recording) and t not in self.tapes]
        self.starts = [len(tape.operations) for tape in self.tapes]

    def call(self, function: Callable[..., Any]) -> Any:
        """Call `function` on fresh copies of the arguments. A write to one of them is refused."""
        given = list(map(_argument, self.leaves, self.layouts))
        before = [node_of(x) if isinstance(x, Tensor) else None for x in given]
        typed = list(map(with_class_of, given, self.given))
        args, kwargs = parameters.instantiate(self.nesting, typed, self.leaves)
        items, nesting = pytrees.flatten((args, kwargs))
        result = follow(function)(*args, **kwargs)
        after, now = pytrees.flatten((args, kwargs))
        rearranged = now != nesting or any(map(is_not, after, items))
        if rearranged or any(map(_was_written, given, self.leaves, before)):
            raise refusal(
                f"{getattr(function, '__name__', function)} writes to one of its arguments, "
                "which custom_gradient and recompute_grad do not pass on.",
                "Write into a copy, and return that.",
            )
        leaves, nesting = pytrees.flatten(result)
        if not any(map(is_subclass, leaves)):
            return result
        self.returned = [x if is_subclass(x) else None for x in leaves]
        return nesting.unflatten(map(without_class, leaves))

    def operations(self) -> list[tuple[Recording, list[ForwardOperation]]]:
        return [(tape, tape.operations[start:]) for tape, start in zip(self.tapes, self.starts)]

    def closed_over(self, outputs: Sequence[Array]) -> dict[Node, Variable | None]:
        """The watched values, other than arguments, that `outputs` depend on."""
        arguments = {node_of(x) for x in self.leaves if isinstance(x, Tensor)}
        ends = [node_of(x) for x in map(as_operand, outputs) if isinstance(x, Tensor)]
        found: dict[Node, Variable | None] = {}
        for tape, operations in self.operations():
            watched = [node for node in ends if node and tape in node.recorders]
            for node in backward_slice(operations, watched)[1]:
                if node not in arguments:
                    readers = (v for v, reads in tape.watched.values() if node in reads)
                    found[node] = next((v for v in readers if isinstance(v, Variable)), None)
        return found

    def link(self, name: str, outside: Sequence[Node], results: Any, pullback: Any) -> list[Array]:
        nodes = [node_of(x) if isinstance(x, Tensor) else None for x in self.leaves]
        nodes += outside
        tapes = tuple(dict.fromkeys(tape for node in nodes if node for tape in node.recorders))
        values = [None] * len(nodes)
        attrs = {"pullback": pullback}
        return self.with_classes(link_nodes(name, nodes, values, tapes, results, attrs))

    def with_classes(self, results: list[Array]) -> list[Array]:
        """Copies of the call's results, with the subclasses of ndarray that those had."""
        return list(map(with_class_of, results, self.returned)) if self.returned else results


def watched_leaves(arguments: Any) -> tuple[list[Any], Any]:
    """Flatten arguments. A dataclass or a table without a watched value stays itself."""
    return parameters.flatten(arguments, parameters.holds_watched)


def _was_written(given: Any, original: Any, node: Node | None) -> bool:
    now = lift(given)
    if isinstance(now, Tensor):
        if node_of(now) is not node:
            return True
        if node is not None:
            return False
    elif type(now) is not np.ndarray or now.dtype.hasobject:
        return False
    return not same_bytes(
        np.asarray(concretise_unguarded(now)), np.asarray(concretise_unguarded(original))
    )


def _argument(snapshot: Any, layout: Any) -> Any:
    copy = _snapshot(snapshot)
    return laid_out_like(copy, layout) if type(copy) is Tensor else copy


def _snapshot(value: Any) -> Any:
    if isinstance(value, Tensor):
        return duplicate(value)
    return snapshot(value)
