"""Caches keyed on values, which would hand back results that the tape knows nothing of."""

from types import FunctionType
from typing import Any

from autodiff.follow.escape import arrays_within, owned_within
from autodiff.follow.source import is_instrumented
from autodiff.tape import Tensor, is_tracked, lift
from autodiff.tape.context import context, unfollowed
from autodiff.tape.extend import node_of


def call_cached(cached: Any, memo: dict[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an `lru_cache`. Results of tracked values go into `memo`, which lasts for one call."""
    function = cached.__wrapped__
    tensors = [x for x in map(lift, arrays_within((args, kwargs))) if isinstance(x, Tensor)]
    tensors += [tensor for _, tensor in owned_within([function])]
    if any(map(is_tracked, tensors)):
        arguments = tuple(map(_key, args)), tuple((k, _key(v)) for k, v in kwargs.items())
        key = arguments, tuple(map(node_of, tensors))
        if key not in memo:
            memo[key] = context.follow(function)(*args, **kwargs)
        return memo[key]
    if tensors or (type(function) is FunctionType and is_instrumented(function.__code__)):
        return lift(cached(*args, **kwargs))  # it may close over watched values
    result = unfollowed(cached, *args, **kwargs)
    if context.tracer is not None:
        context.tracer.captures.cached(cached, args, kwargs, result)
    return lift(result)


def _key(value: Any) -> Any:
    if isinstance(value, Tensor) and is_tracked(value):
        return node_of(value)
    return tuple(map(_key, value)) if isinstance(value, tuple) else (type(value), value)
