"""Caches keyed on values, which would hand back results that the tape knows nothing of."""

import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from autodiff.follow.reach import adopted_within, arrays_within
from autodiff.follow.source import is_rewritten
from autodiff.tape.adoption import see
from autodiff.tape.context import context, unfollowed
from autodiff.tape.tensor import Tensor, is_tracked, is_watched, node_of, numbers_of
from gradients.errors import INSTALLED, Line, calling_site


def call_cached(cached: Any, memo: dict[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an `lru_cache`. Results of tracked values go into `memo`, which lasts for one call."""
    function = cached.__wrapped__
    tensors = [x for x in map(see, arrays_within((args, kwargs))) if isinstance(x, Tensor)]
    tensors += [tensor for _, tensor in adopted_within([function])]
    if any(map(is_tracked, tensors)):
        arguments = tuple(map(_key, args)), tuple((k, _key(v)) for k, v in kwargs.items())
        key = arguments, tuple(map(node_of, tensors))
        if key not in memo:
            memo[key] = context.follow(function)(*args, **kwargs)
        return memo[key]
    if tensors or (type(function) is FunctionType and is_rewritten(function.__code__)):
        return see(cached(*args, **kwargs))  # it may close over watched values
    result = unfollowed(cached, *args, **kwargs)
    if context.tracer is not None:
        context.tracer.captures.cached(cached, args, kwargs, result)
    return see(result)


def _key(value: Any) -> Any:
    if isinstance(value, Tensor) and is_tracked(value):
        return node_of(value)
    return tuple(map(_key, value)) if isinstance(value, tuple) else (type(value), value)


def warn_if_same(first: Any, second: Any) -> None:
    """Warn if a source is being compared with a plain copy of itself, as a cache would."""
    first, second = see(first), see(second)
    for watched, other in ((first, second), (second, first)):
        if type(other) is np.ndarray:
            suspect = other.ndim > 0
        else:
            suspect = type(other) is Tensor and (other.ndim > 0 or other._node is not None)
        if suspect and is_watched(watched) and not is_tracked(other) and _same(watched, other):
            tapes = [t for t in node_of(watched).tapes if t.differentiates]  # type: ignore[union-attr]
            sources = (x for tape in tapes for x, _ in getattr(tape, "watched", {}).values())
            left_over = type(other) is Tensor and other._node is not None  # by an earlier call
            if left_over or any(_same(source, other) for source in sources):
                line = Line.at(calling_site(INSTALLED))
                warnings.warn_explicit(
                    "A watched value equals an unwatched one that it was compared with "
                    f"({Line.at(calling_site())}). If that is a cache's test, the cached result "
                    "has no gradient: clear the cache before differentiating.",
                    UserWarning,
                    line.filename,
                    line.number,
                )


def _same(first: Any, second: Any) -> bool:
    a, b = np.ravel(numbers_of(first)), np.ravel(numbers_of(second))
    return a.size == b.size > 0 and b.dtype.kind in "fc" and bool((a == b).all())


def comparing(compare: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) >= 2:
            warn_if_same(*args[:2])
        return compare(*args, **kwargs)

    return call


COMPARISONS = frozenset(
    map(id, (np.array_equal, np.array_equiv, np.allclose, np.isclose, np.equal, np.not_equal))
)
