"""Operations that the user defines, and `stop_gradient`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from autodiff.follow import follow
from autodiff.follow.reach import arrays_within, guard_adopted
from autodiff.overloads.arguments import replace_tensors, scan
from autodiff.tape import nests
from autodiff.tape.context import context
from autodiff.tape.forward import apply
from autodiff.tape.linking import detached
from autodiff.tape.tensor import escape, is_watched
from gradients.errors import refusal
from gradients.operation import Array
from gradients.primitive import Primitive


def stop_gradient(x: Any) -> Any:
    """The value of `x`, or of a nest, as a constant to every tape.

    Examples:
        >>> ad.grad(lambda x: x * ad.stop_gradient(x))(3.0)
        np.float64(3.0)
    """
    objects: list[Any] = []
    result = replace_tensors(x, detached)
    scan((result,), objects)
    if any(map(is_watched, arrays_within(objects))):
        raise refusal(
            "stop_gradient was given an object that holds a watched value, which it cannot cut.",
            "Call it on the object's arrays, or on a tuple, list or dict of them.",
        )
    return result


def primitive(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator: the tape records a call as one operation, whose rule is registered as `name`.

    The function gets plain NumPy values and returns an array or a tuple of them. Positional
    arguments are the operation's inputs; keywords are its `attrs` and have no gradient.

    Examples:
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
            return _call(operation, function, inputs, attrs)

        return call

    return decorate


def _call(operation: Primitive, function: Any, inputs: Any, attrs: dict[str, Any]) -> Any:
    """Not a closure, which would take the engine's state along when it is sent to a worker."""
    attrs = replace_tensors(attrs, lambda x: escape(x, f"passed to {operation.name} by keyword"))
    objects = [function, attrs]
    holds = scan(inputs, objects)
    guard_adopted(function, "is a primitive, which is not followed", objects)
    if not holds:
        # Under jit, what it reads from outside has to be guarded.
        return (function if context.tracer is None else follow(function))(*inputs, **attrs)
    kept = nests.map_leaves(lambda x: x.copy() if type(x) is np.ndarray else x, attrs)
    return apply(operation, inputs, kept)  # the rule reads them later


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
