"""Operations that the user defines, and `stop_gradient`."""

import zlib
from collections.abc import Callable, Iterable
from functools import partial, wraps
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from autodiff.follow import follow
from autodiff.follow.escape import arrays_within, check_escape
from autodiff.follow.source import original_of
from autodiff.tape import (
    apply,
    concretise_or_refuse,
    detached,
    is_watched,
    parameters,
    pytrees,
    snapshot,
    walker,
)
from autodiff.tape.arguments import Holds, replace_tensors, scan
from autodiff.tape.context import context, is_tracing, remembered
from gradients import default_registry
from gradients.errors import AutodiffError, refusal
from gradients.operation import Array
from gradients.origins import ENGINE, origin_of
from gradients.primitive import Primitive

_BUILT_IN = frozenset(default_registry)
_without_rule: dict[str, str] = {}  # by name: the definition of a primitive whose rule is to come


def stop_gradient(x: Any) -> Any:
    """The value of `x`, or of a pytree, as a constant to every tape.

    Examples:
        >>> ad.grad(lambda x: x * ad.stop_gradient(x))(3.0)
        np.float64(3.0)
    """
    objects: list[Any] = []
    result = replace_tensors(x, detached)
    leaves, structure = parameters.flatten(
        result, parameters.holds_watched, chosen=parameters.everything
    )
    if type(structure) is parameters.Structure:
        result = structure.unflatten(replace_tensors(leaves, detached))
    scan((result,), objects)
    if any(map(is_watched, arrays_within(objects))):
        raise refusal(
            "stop_gradient was given an object that holds a watched value, which it cannot cut.",
            "Call it on the object's arrays, or on a tuple, list, dict or dataclass of them.",
        )
    return result


def primitive(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator: the tape records a call as one operation, whose rule is registered as `name`.

    The function gets plain NumPy values and returns an array or a tuple of them. Positional
    arguments are the operation's inputs; keywords are its `attrs` and have no gradient. A name that
    belongs to another operation is refused.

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

    if name in _BUILT_IN:
        raise _taken(name, "a built-in operation")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def isolated(*inputs: Array, **attrs: Any) -> Any:
            result = function(*map(_read_only, inputs), **attrs)
            return tuple(map(_owned, result)) if isinstance(result, tuple) else _owned(result)

        operation = Primitive(name, isolated, builtin=False)
        definition = _definition(function)
        # A rule registered first belongs to this primitive, unless an earlier namesake has none.
        rule = default_registry.rules.get(name)
        if rule is not None and not rule.serves:
            rule.serves.append(_without_rule.get(name, definition))
        _without_rule.pop(name, None)
        if rule is None or rule.serves != [definition]:
            _without_rule[name] = definition

        @wraps(function)
        def call(*inputs: Any, **attrs: Any) -> Any:
            return _call(operation, function, definition, inputs, attrs)

        return call

    return decorate


def _call(operation: Primitive, function: Any, definition: str, inputs: Any, attrs: Any) -> Any:
    """One call of a user's primitive. As a closure, it would be pickled with the engine's state."""
    attrs = replace_tensors(
        attrs, lambda x: concretise_or_refuse(x, f"passed to {operation.name} by keyword")
    )
    objects = [function, attrs]
    holds = scan(inputs, objects)
    check_escape(function, "is a primitive, which is not followed", objects)
    if not holds:
        # Under jit, what it reads from outside has to be guarded.
        return (follow(function) if is_tracing() else function)(*inputs, **attrs)
    if holds is Holds.WATCHED:
        _check_rules(operation.name, definition)
    kept = pytrees.map_leaves(snapshot, attrs)
    return apply(operation, inputs, kept)  # the rule reads them later


def _definition(function: Any) -> str:
    """A text that identifies a primitive's function, even if a notebook defines it again."""
    holders = walker.walk([function], _settings)
    settings = [_label(x) for holder in holders for x in _settings(holder) or ()]
    return f"{_label(function)} {settings}"


def _label(value: Any) -> str:
    """A constant's value, a function's name and body, or else the name of the class."""
    if type(value) in walker.ATOMS or issubclass(type(value), np.generic):
        return repr(value)
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return f"{value.shape} {zlib.crc32(value.tobytes())}"
    return _name(value) if callable(value) else type(value).__name__


def _name(function: Any) -> str:
    while type(function) is partial:
        function = function.func
    name = getattr(function, "__qualname__", getattr(function, "__name__", type(function).__name__))
    if type(function) is FunctionType:
        return f"{function.__module__}.{name} {_body(original_of(function.__code__))}"
    return str(name)


def _body(code: CodeType) -> str:
    """What code does, wherever in its file it stands."""
    constants = [_body(x) if type(x) is CodeType else x for x in code.co_consts]
    return f"{code.co_code.hex()} {constants} {code.co_names}"


def _settings(value: Any) -> Iterable[Any] | None:
    """The values that a closure, a partial or a callable object has bound, for `walker.walk`."""
    if type(value) is FunctionType:
        return [
            *(value.__closure__ or ()),
            *(value.__defaults__ or ()),
            *(value.__kwdefaults__ or {}).values(),
        ]
    if type(value) is tuple:
        return value
    if type(value) is partial:
        return [value.func, *value.args, *value.keywords.values()]
    if type(value) is MethodType:
        return [value.__func__, *walker.instance_dict(value.__self__).values()]
    if type(type(value).__call__) is FunctionType and origin_of(value) is not ENGINE:
        return [type(value).__call__, *walker.instance_dict(value).values()]
    return walker.parts(value) if type(value) is CellType else None


def _check_rules(name: str, definition: str) -> None:
    """Refuse to record a primitive if a tape would give it the rule of another operation."""
    for tape in context.recorders:
        rule = tape.rules.get(name)
        if rule is None:
            continue
        if not rule.serves:
            rule.serves.append(_without_rule.pop(name, definition))
        if rule.serves[0] != definition:
            raise remembered(_taken(name, "another primitive"))
        if type(rule.function) is FunctionType and origin_of(rule.function) is ENGINE:
            raise remembered(_taken(name, "a built-in operation"))


def _taken(name: str, owner: str) -> AutodiffError:
    return refusal(
        f"The name {name!r} and its gradient rule belong to {owner}.",
        "Give this primitive a name of its own, and register its rule under that name. "
        "If you have edited the primitive, register its rule again.",
        also=ValueError,
    )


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
