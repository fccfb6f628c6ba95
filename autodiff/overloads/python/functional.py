"""Standard functions that call a function for us, or step through an array."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.overloads.table import overload
from autodiff.overloads.tools import followed
from autodiff.tape.adoption import see
from autodiff.tape.context import mark_iteration


class _Rows:
    """A plain array, read one row at a time: it may be adopted in the middle of the loop."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, row: int) -> Any:
        return see(self.array)[row]


def steppable(value: Any) -> Any:
    value = see(value)
    plain = type(value) is np.ndarray and value.ndim and value.dtype.kind in "fc"
    return _Rows(value) if plain else value


def _stepping(original: Callable[..., Iterator[Any]], *args: Any, **kwargs: Any) -> Iterator[Any]:
    return original(*map(steppable, args), **kwargs)


for _original in (zip, enumerate, reversed, iter):
    overload(_original, always=True)(functools.partial(_stepping, _original))


def _each_turn(function: Any) -> Any:
    if function is None:
        return None
    function = followed(function)

    def turn(*args: Any) -> Any:
        mark_iteration()
        return function(*map(see, args))

    return turn


def _function_first(original: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
    return original(_each_turn(function), *map(see, args), **kwargs)


for _caller in (
    map, filter, functools.reduce, itertools.starmap, itertools.takewhile, itertools.dropwhile,
    itertools.filterfalse,
):  # fmt: skip
    overload(_caller, always=True)(functools.partial(_function_first, _caller))


@overload(itertools.accumulate, always=True)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    return itertools.accumulate(map(see, see(iterable)), _each_turn(func), initial=initial)


def _with_key(original: Callable[..., Any], *args: Any, key: Any = None, **kwargs: Any) -> Any:
    return original(*args, key=key and followed(key), **kwargs)


for _keyed in (sorted, max, min):
    overload(_keyed, always=True)(functools.partial(_with_key, _keyed))
