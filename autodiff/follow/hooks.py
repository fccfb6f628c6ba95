"""What rewritten code calls; see `rewrite`. On a thread that follows nothing, each is a no-op."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.follow.proxies import Attributes, Items
from autodiff.overloads.arguments import ATOMS, claimed, replace_tensors
from autodiff.overloads.operators import BINARY
from autodiff.overloads.python.functional import steppable
from autodiff.tape import adoption
from autodiff.tape.context import adopting, context, mark_iteration
from autodiff.tape.tensor import Tensor, data_of, look

__all__ = ["adopting", "mark_iteration"]

_SIMPLE = ATOMS | {Tensor, list, tuple, dict}
_UNROLLED = 4  # a loop this short, inside another, is compiled as part of that one's body


def see(value: Any) -> Any:
    if type(value) is np.ndarray and context.follower is not None:
        return adoption.see(value)
    return value


def call(function: Any) -> Any:
    follower = context.follower
    return function if follower is None else follower.resolve(function)


def attributes(owner: Any) -> Any:
    if type(owner) is Tensor:
        return owner
    follower = context.follower
    if follower is None:
        return owner
    if type(owner) not in follower.classes:
        follower.meet(type(owner))
    return Attributes(owner) if adopting or context.tracer is not None else owner


def items(container: Any) -> Any:
    if type(container) is Tensor or context.follower is None:
        return container
    if type(container) in _SIMPLE and not adopting and context.tracer is None:
        return container
    return Items(container)


def loop(iterable: Any) -> Any:
    follower = context.follower
    if follower is None:
        return iterable
    follower.meet(type(iterable))
    tracer, iterable = context.tracer, steppable(iterable)
    if tracer is None:
        return iterable
    tracer.captures.stepped(iterable)
    short = type(iterable) in (range, list, tuple) and len(iterable) <= _UNROLLED
    return iterable if short and tracer.loop_depth else _turns(tracer, iter(iterable))


def _turns(tracer: Any, iterator: Iterator[Any]) -> Iterator[Any]:
    tracer.loop_depth += 1
    try:
        tracer.cut()
        for value in iterator:
            yield value
            tracer.cut()
    finally:
        tracer.loop_depth -= 1


def compared(value: Any) -> Any:
    if type(value) not in _SIMPLE and context.tracer is not None:
        context.tracer.captures.pin(value)
    return value


def identity(value: Any) -> Any:
    return compared(value) if context.follower is None else adoption.unsee(compared(value))


def _operator(name: str, in_place: bool) -> Callable[[Any, Any], Any]:
    method = f"__{'i' * in_place}{name}__"
    plain = getattr(operator, method)

    def hook(left: Any, right: Any) -> Any:
        if type(left) in _SIMPLE and type(right) in _SIMPLE and type(left) is not str:
            return plain(left, right)
        follower = context.follower
        if follower is None:
            return plain(left, right)
        if type(left) is str:  # "%.3f" % x
            return plain(left, replace_tensors(right, look) if name == "mod" else right)
        left, right = adoption.see(left), adoption.see(right)
        for first, second, special in ((left, right, method), (right, left, f"__r{name}__")):
            if type(first) not in _SIMPLE and type(data_of(first)) is not np.ndarray:
                result = follower.operate(first, special, second)
                if result is not NotImplemented:
                    return result
        if in_place:
            return adoption.unsee(plain(left, right))
        return claimed([plain(left, right)])

    return hook


for _name in BINARY:
    globals()[f"op_{_name}"] = _operator(_name, in_place=False)
    globals()[f"op_i{_name}"] = _operator(_name, in_place=True)
