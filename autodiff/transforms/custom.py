"""Gradients that the user defines: by a rule, by a function, by recomputing, or as zero."""

import inspect
import zlib
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from autodiff.follow import follow
from autodiff.overloads.arguments import replace_tensors, scan
from autodiff.tape import nests
from autodiff.tape.adoption import see
from autodiff.tape.backward import backward
from autodiff.tape.context import context, enter, leave
from autodiff.tape.forward import apply, as_operand
from autodiff.tape.linking import detached, duplicate, link, link_nodes
from autodiff.tape.node import Node, merge
from autodiff.tape.recording import Recording
from autodiff.tape.tensor import Tensor, escape, is_watched, node_of, numbers_of
from autodiff.tape.variable import Variable
from autodiff.transforms.evaluation import plain
from autodiff.wrapper import transformed
from gradients.errors import refusal
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive

P = ParamSpec("P")


def stop_gradient(x: Any) -> Any:
    """The value of `x`, or of a nest, as a constant to every tape.

    >>> ad.grad(lambda x: x * ad.stop_gradient(x))(3.0)
    np.float64(3.0)
    """
    return replace_tensors(x, detached)


def primitive(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator: the tape records a call as one operation, whose rule is registered as `name`.

    The function gets plain NumPy values and returns an array or a tuple of them. Positional
    arguments are the operation's inputs; keywords are its `attrs` and have no gradient.

    >>> @ad.primitive("cube")
    ... def cube(x):
    ...     return x**3
    >>> @gradients.default_registry.register("cube", override=True)
    ... def cube_grad(op, grad):
    ...     return (grad * 3 * op.inputs[0] ** 2,)
    >>> ad.grad(cube)(2.0)
    np.float64(12.0)
    """
    if not isinstance(name, str):
        raise refusal("A primitive needs a name.", 'Write @ad.primitive("name").', also=TypeError)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def isolated(*inputs: Array, **attrs: Any) -> Any:
            result = function(*map(_read_only, inputs), **attrs)
            return tuple(map(_owned, result)) if isinstance(result, tuple) else _owned(result)

        operation = Primitive(name, isolated, builtin=False)

        @wraps(function)
        def call(*inputs: Any, **attrs: Any) -> Any:
            attrs = replace_tensors(attrs, lambda x: escape(x, f"passed to {name} by keyword"))
            return apply(operation, inputs, attrs) if scan(inputs) else function(*inputs, **attrs)

        return call

    return decorate


def _read_only(value: Array) -> Array:
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    return value


def _owned(result: Any) -> Array:
    """A copy, since the function may return a view of its input, or a buffer that it reuses."""
    if is_watched(result):
        raise refusal(
            "A primitive used a watched value that is not among its arguments.",
            "Pass that value as a positional argument.",
        )
    return np.array(result) if np.ndim(result) else np.asarray(result)[()]


class _Block:
    """A call of a function on private copies of its arguments, and what the tapes saw of it."""

    def __init__(self, args: Any, kwargs: Any) -> None:
        self.leaves, self.nesting = nests.flatten((tuple(args), kwargs))
        self.leaves = [_snapshot(see(leaf)) for leaf in self.leaves]
        self.tapes = [t for t in context.recorders if isinstance(t, Recording) and t.recording]
        for leaf in self.leaves:
            node = node_of(leaf) if isinstance(leaf, Tensor) else None
            others = node.tapes if node else ()
            self.tapes += [t for t in others if isinstance(t, Recording) and t not in self.tapes]
        self.starts = [len(tape.operations) for tape in self.tapes]

    def call(self, function: Callable[..., Any]) -> Any:
        """Call `function` on further copies, which it cannot edit unnoticed."""
        given = [duplicate(x) if isinstance(x, Tensor) else _snapshot(x) for x in self.leaves]
        before = [node_of(x) if isinstance(x, Tensor) else None for x in given]
        args, kwargs = self.nesting.unflatten(given)
        result = follow(function)(*args, **kwargs)
        if any(node is not None and node_of(x) is not node for x, node in zip(given, before)):
            raise refusal(
                f"{getattr(function, '__name__', function)} writes to one of its arguments, "
                "which custom_gradient and recompute_grad do not pass on.",
                "Write into a copy, and return that.",
            )
        return result

    def operations(self) -> list[tuple[Recording, list[ForwardOperation]]]:
        return [(tape, tape.operations[start:]) for tape, start in zip(self.tapes, self.starts)]

    def closed_over(self, outputs: Sequence[Array]) -> dict[Node, Variable | None]:
        """The watched values, other than arguments, that `outputs` depend on."""
        arguments = {node_of(x) for x in self.leaves if isinstance(x, Tensor)}
        ends = [node_of(x) for x in map(as_operand, outputs) if isinstance(x, Tensor)]
        found: dict[Node, Variable | None] = {}
        for tape, operations in self.operations():
            needed = dict.fromkeys(node for node in ends if node and tape in node.tapes)
            for op in reversed(operations):
                if [needed.pop(node) for node in op.outputs if node in needed]:
                    used = (x for i, x in enumerate(op.inputs) if i not in op.skip_input_indices)
                    needed.update(dict.fromkeys(used))
            for node in needed:
                if node not in arguments:
                    readers = (v for v, reads in tape.watched.values() if node in reads)
                    found[node] = next((v for v in readers if isinstance(v, Variable)), None)
        return found

    def link(self, name: str, outside: Sequence[Node], results: Any, pullback: Any) -> list[Array]:
        nodes = [node_of(x) if isinstance(x, Tensor) else None for x in self.leaves]
        nodes += outside
        tapes = tuple(dict.fromkeys(tape for node in nodes if node for tape in node.tapes))
        values = [None] * len(nodes)
        return link_nodes(name, nodes, values, tapes, results, {"pullback": pullback})


def _snapshot(value: Any) -> Any:
    if isinstance(value, Tensor):
        return duplicate(value)
    return value.copy("K") if type(value) is np.ndarray else value


def custom_gradient(f: Callable[P, tuple[Any, Callable[..., Any]]]) -> Callable[P, Any]:
    """Decorator: `f` returns `(value, grad_fn)`, and `grad_fn` replaces its derivative.

    `grad_fn` takes one cotangent for each array in `value`, and returns one gradient, or None,
    for each positional argument. If `f` reads Variables, it also takes `variables=` and returns
    `(argument_gradients, variable_gradients)`. Compiled code may be called inside `f`.

    >>> @ad.custom_gradient
    ... def clipped(x):
    ...     return x, lambda grad: np.minimum(grad, 1.0)
    >>> ad.grad(lambda x: 5 * clipped(x))(2.0)
    np.float64(1.0)
    """
    return transformed(_custom_gradient, f)


def _custom_gradient(f: Any, args: Any, kwargs: Any) -> Any:
    if not context.recorders and not scan((args, kwargs)):
        return _value_and_function(f(*args, **kwargs))[0]
    if any(map(is_watched, nests.flatten(kwargs)[0])):
        raise refusal(
            "A watched value was passed by keyword, and grad_fn gives it no gradient.",
            "Pass it by position.",
        )
    block = _Block(args, kwargs)
    escapes: list[Tensor] = []
    outer, context.escapes = context.escapes, escapes
    try:
        value, grad_fn = _value_and_function(block.call(f))
    finally:
        context.escapes = outer
    results, nesting = nests.flatten(value)
    outside = block.closed_over([*results, *escapes])
    variables = list(dict.fromkeys(outside.values()))
    if any(variable is None for variable in variables):
        raise refusal(
            "A custom_gradient function closes over a watched value, whose gradient would be lost.",
            "Pass that value as an argument.",
        )
    if variables and not _takes_variables(grad_fn):
        raise refusal(
            "This custom_gradient function reads Variables, but its grad_fn takes no `variables`.",
            "Write grad_fn(*grads, variables), returning (argument_grads, variable_grads).",
            also=TypeError,
        )
    arguments = nests.flatten(tuple(args))[1]

    def pullback(*cotangents: Array) -> list[Array]:
        extra = {"variables": variables} if variables else {}
        seen = len(escapes)
        outer, context.escapes = context.escapes, escapes
        try:
            grads = follow(grad_fn)(*cotangents, **extra)
        finally:
            context.escapes = outer
        grads, by_variable = grads if variables else (grads, [])
        grads = [*_by_argument(grads, arguments), *[None] * len(nests.flatten(kwargs)[0])]
        if len(by_variable) != len(variables):
            raise _wrong_count(len(variables), "variable")
        by_id = dict(zip(map(id, variables), by_variable))
        grads += [by_id.pop(id(variable), None) for variable in outside.values()]
        lost = [x for x in escapes if is_watched(x)]
        del escapes[seen:]
        # What left the tapes is missing from a higher derivative, so that must be refused.
        name = f"derivative of {getattr(f, '__name__', 'custom_gradient')}"
        return [plain(g) if g is None or not lost else link(name, lost, [g], {})[0] for g in grads]

    return nesting.unflatten(block.link("custom_gradient", list(outside), results, pullback))


def _value_and_function(result: Any) -> tuple[Any, Callable[..., Any]]:
    if not isinstance(result, tuple) or len(result) != 2 or not callable(result[1]):
        raise refusal(
            "A custom_gradient function did not return a value and a function.",
            "End it with `return value, grad_fn`.",
            also=TypeError,
        )
    return result


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    parameters = inspect.signature(grad_fn).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _by_argument(grads: Any, arguments: Any) -> list[Array]:
    """What grad_fn returned, with one entry for each leaf of the arguments."""
    children = arguments.children()
    if len(children) == 1 and not (isinstance(grads, tuple | list) and children[0].is_leaf()):
        wrapped = isinstance(grads, tuple) and len(grads) == 1 and children[0].num_leaves > 1
        grads = grads if wrapped else (grads,)
    if not isinstance(grads, tuple | list) or len(grads) != len(children):
        raise _wrong_count(len(children), "positional argument")
    return [
        leaf
        for child, grad in zip(children, grads)
        for leaf in (
            [None] * child.num_leaves
            if grad is None
            else nests.leaves_like(child, grad, "A gradient")
        )
    ]


def _wrong_count(count: int, noun: str) -> Exception:
    return refusal(
        f"grad_fn must return {count} gradient(s), one for each {noun}.",
        "Return None for one that has no gradient.",
        also=ValueError,
    )


def recompute_grad(f: Callable[P, Any]) -> Callable[P, Any]:
    """Decorator: keep only the arguments of `f`, and run it again in the backward pass.

    This trades time for memory. `f` must give the same result the second time, or is refused.

    >>> step = ad.recompute_grad(lambda x: np.sin(np.sin(x)))
    >>> ad.grad(lambda x: step(step(x)))(0.0)
    np.float64(1.0)
    """
    return transformed(_recompute_grad, f)


def _recompute_grad(f: Any, args: Any, kwargs: Any) -> Any:
    if not context.recorders and not scan((args, kwargs)):
        return f(*args, **kwargs)
    block = _Block(args, kwargs)
    results, nesting = nests.flatten(block.call(f))
    outside = block.closed_over(results)
    checksums = list(map(_checksum, results))
    registry = block.tapes[-1].registry if block.tapes else None

    def pullback(*cotangents: Array) -> list[Array]:
        assert registry is not None
        again = Recording(registry, watch_accessed_variables=False)
        arguments = [node_of(x) if isinstance(x, Tensor) else None for x in block.leaves]
        for node in filter(None, [*arguments, *outside]):
            node.tapes = merge(node.tapes, (again,))
        again.watched = {id(v): (v, []) for v in outside.values() if v is not None}
        again.recording = True
        enter(again)
        try:
            redone = [as_operand(x) for x in nests.flatten(block.call(f))[0]]
            ends = [node_of(x) if isinstance(x, Tensor) else None for x in redone]
            again.recording = False
            used = {id(x) for op in again.operations for x in op.inputs} | set(map(id, ends))
            lost = any(v is None and id(node) not in used for node, v in outside.items())
            if lost or list(map(_checksum, redone)) != checksums:
                raise refusal(
                    f"{getattr(f, '__name__', f)} gave another result when it was recomputed.",
                    "Pass it, as arguments, whatever changes between calls: Variables that are "
                    "assigned, loop variables, random numbers.",
                )
            groups: list[Any] = [[node] for node in arguments]
            groups += [[n] if v is None else again.watched[id(v)][1] for n, v in outside.items()]
            seeds = [(end, g) for end, g in zip(ends, cotangents) if end and again in end.tapes]
            found = backward(again, seeds, [n for group in groups for n in group if n], True)
        finally:
            leave(again)
            again.close()
            for node in filter(None, [*arguments, *outside]):
                node.tapes = tuple(tape for tape in node.tapes if tape is not again)
        parts = [[found.pop(node) for node in group if node in found] for group in groups]
        return [plain(sum(part[1:], part[0])) if part else None for part in parts]

    frozen = [detached(as_operand(result)) for result in results]
    for (tape, operations), start in zip(block.operations(), block.starts):
        del tape.operations[start:]
        for node in (node for op in operations for node in op.outputs):
            # If one of these values got out of f by another way, using it is refused.
            node.tapes = tuple(tape.missed if other is tape else other for other in node.tapes)
    return nesting.unflatten(block.link("recompute_grad", list(outside), frozen, pullback))


def _checksum(value: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(numbers_of(value)).data)
