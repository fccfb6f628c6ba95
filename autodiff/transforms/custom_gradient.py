"""`custom_gradient`: a function that brings its own derivative."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec

from autodiff.follow import follow
from autodiff.follow.scope import scoped
from autodiff.staging.recorder import is_staging
from autodiff.tape import Tensor, as_operand, duplicate, is_watched, link, parameters, pytrees
from autodiff.tape.arguments import scan
from autodiff.tape.context import context
from autodiff.transforms.blocks import Block, watched_leaves
from autodiff.transforms.evaluation import plain
from autodiff.wrapper import transformed
from gradients.errors import refusal
from gradients.operation import Array

P = ParamSpec("P")


def custom_gradient(f: Callable[P, tuple[Any, Callable[..., Any]]]) -> Callable[P, Any]:
    """Decorator: `f` returns `(value, grad_fn)`, and `grad_fn` replaces its derivative.

    `grad_fn` takes one cotangent for each array in `value`, and returns one gradient, or None,
    for each positional argument. If `f` reads Variables, it also takes `variables=` and returns
    `(argument_gradients, variable_gradients)`. Compiled code may be called inside `f`.

    Examples:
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
    keywords = watched_leaves(kwargs)[0]
    if any(map(is_watched, keywords)):
        raise refusal(
            "A watched value was passed by keyword, and grad_fn gives it no gradient.",
            "Pass it by position.",
        )
    block = Block(args, kwargs)
    escapes: list[Tensor] = []
    outer, context.leaked = context.leaked, escapes
    try:
        value, grad_fn = _value_and_function(block.call(f))
    finally:
        context.leaked = outer
    results, nesting = parameters.flatten(value)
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
    arguments = [watched_leaves(argument)[1] for argument in args]

    def pullback(f: Any, grad_fn: Any, *cotangents: Array) -> list[Array]:
        extra = {"variables": variables} if variables else {}
        seen = len(escapes)
        outer, context.leaked = context.leaked, escapes
        try:
            grads = follow(grad_fn)(*cotangents, **extra)
        finally:
            context.leaked = outer
        grads, by_variable = grads if variables else (grads, [])
        grads = [*_by_argument(grads, arguments), *[None] * len(keywords)]
        if len(by_variable) != len(variables):
            raise _wrong_count(len(variables), "variable")
        by_id = dict(zip(map(id, variables), by_variable))
        grads += [by_id.pop(id(variable), None) for variable in outside.values()]
        # grad_fn may return a buffer that its next call overwrites.
        grads = [
            None if g is None or parameters.is_dataclass(g) else duplicate(as_operand(g))
            for g in grads
        ]
        lost = [x for x in escapes if is_watched(x)]
        del escapes[seen:]
        # A higher derivative would miss the values that leaked. A ruleless operation refuses it.
        name = f"derivative of {getattr(f, '__name__', 'custom_gradient')}"
        return [plain(g) if g is None or not lost else link(name, lost, [g], {})[0] for g in grads]

    rule = partial(scoped, pullback, f, grad_fn)
    if is_staging():
        from autodiff.overloads.solving.custom_rules import with_staged_rule  # it loads SciPy

        sources = [*block.leaves, *outside.values()]
        linked = with_staged_rule(results, sources, rule, is_complete=not escapes)
        return nesting.unflatten(block.with_classes(linked))
    return nesting.unflatten(block.link("custom_gradient", list(outside), results, rule))


def _value_and_function(result: Any) -> tuple[Any, Callable[..., Any]]:
    if not isinstance(result, tuple) or len(result) != 2 or not callable(result[1]):
        raise refusal(
            "A custom_gradient function did not return a value and a function.",
            "End it with `return value, grad_fn`.",
            also=TypeError,
        )
    return result


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    taken = inspect.signature(grad_fn).parameters
    return "variables" in taken or any(p.kind is p.VAR_KEYWORD for p in taken.values())


def _by_argument(grads: Any, children: list[Any]) -> list[Array]:
    """What grad_fn returned, with one entry for each leaf of the arguments' structures."""
    if len(children) == 1 and not (isinstance(grads, tuple | list) and _is_single(children[0])):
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
            else pytrees.leaves_like(child, grad, "A gradient")
        )
    ]


def _is_single(structure: Any) -> bool:
    """Whether this is the structure of one array, dataclass or table."""
    return bool(getattr(structure, "outer", structure).is_leaf())


def _wrong_count(count: int, noun: str) -> Exception:
    return refusal(
        f"grad_fn must return {count} gradient(s), one for each {noun}.",
        "Return None for one that has no gradient.",
        also=ValueError,
    )
