"""Standard functions that call a function for us, or step through an array."""

import contextlib
import functools
import heapq
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.overloads.python.replacements import replacement
from autodiff.overloads.tools import followed
from autodiff.tape import lift
from autodiff.tape.context import captures, context, mark_iteration


class _Rows:
    """A plain array, read one row at a time: it may become owned in the middle of the loop."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, row: int) -> Any:
        return lift(self.array)[row]


def steppable(value: Any) -> Any:
    """`value`, to iterate over."""
    if type(value) is np.ndarray:
        value = lift(value)
        plain = type(value) is np.ndarray and value.ndim and value.dtype.kind in "fc"
        value = _Rows(value) if plain else value
    elif context.follower is not None:
        context.follower.instrument_class(type(value))
    captures().stepped(value)
    return value


def _stepping(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    return original(*map(steppable, args), **kwargs)


for _original in (
    zip, enumerate, reversed, iter, itertools.chain, itertools.islice, itertools.pairwise,
    itertools.zip_longest,
):  # fmt: skip
    replacement(_original)(functools.partial(_stepping, _original))


def chain_from_iterable(iterables: Any, /) -> Iterator[Any]:
    return itertools.chain.from_iterable(map(steppable, steppable(iterables)))


def _per_iteration(function: Any) -> Any:
    if not callable(function):
        return function
    function = followed(function)

    def iteration(*args: Any) -> Any:
        mark_iteration()
        return function(*map(lift, args))

    return iteration


def _function_first(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    iterables = args[1:2] if original is functools.reduce else args[1:]
    rest = args[1 + len(iterables) :]
    if original in (filter, itertools.filterfalse) and args and args[0] is None:
        args = (bool, *args[1:])  # so that each item is lifted before its truth is asked
    return lift(
        original(*map(_per_iteration, args[:1]), *map(steppable, iterables), *rest, **kwargs)
    )


for _caller in (
    map, filter, functools.reduce, itertools.takewhile, itertools.dropwhile, itertools.filterfalse,
):  # fmt: skip
    replacement(_caller)(functools.partial(_function_first, _caller))


@replacement(itertools.starmap)
def starmap(function: Any, iterable: Any, /) -> Iterator[Any]:
    return itertools.starmap(_per_iteration(function), map(lift, steppable(iterable)))


@replacement(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    step = _per_iteration(operator.add if func is None else func)
    return itertools.accumulate(steppable(iterable), step, initial=initial)


def with_key(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    key = kwargs.get("key")
    if callable(key):
        key = followed(key)
        kwargs["key"] = lambda item: key(lift(item))
    captures().call(original, args, {})
    return lift(original(*args, **kwargs))


for _keyed in (sorted, list.sort, heapq.nsmallest, heapq.nlargest, itertools.groupby):
    replacement(_keyed, "callback")(functools.partial(with_key, _keyed))


@replacement(contextlib._GeneratorContextManager, "callback")
def generator_context(func: Any, args: Any, kwds: Any) -> Any:
    """What a function under `@contextmanager` returns."""
    return contextlib._GeneratorContextManager(followed(func), args, kwds)
