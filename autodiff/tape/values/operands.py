"""Turning what the user passes to an operation into an operand: a Tensor, an array or a scalar."""

from collections import deque
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np
from numpy import ndarray

from autodiff.tape import walker
from autodiff.tape.arguments import lift_numbers, scan
from autodiff.tape.context import context, lifting
from autodiff.tape.mutation.ownership import lift
from autodiff.tape.node import PYTHON_DTYPES
from autodiff.tape.tensor import Tensor
from autodiff.tape.values.rows import stacked
from gradients.operation import Array
from gradients.rules.shapes import stack

_ENTRIES = frozenset({Tensor, float, int})
_SEQUENCES = (list, tuple, deque)


def as_operand(value: Any) -> Array:
    """`value` as a Tensor, an ndarray or a scalar. Lists may hold Tensors at any depth."""
    kind = type(value)
    if kind is Tensor:
        return value
    if kind is ndarray:
        if value.dtype.hasobject:
            return as_operand(value.tolist())
        return lift(value) if lifting else value
    if kind in PYTHON_DTYPES:
        return value
    if isinstance(value, _SEQUENCES) and (Tensor in map(type, value) or _holds_tensor(value)):
        if (whole := stacked(value, lambda x: as_operand(as_entry(x)))) is not None:
            return whole
        is_bare = _ENTRIES.issuperset(map(type, value))
        return stack(*(value if is_bare else [as_operand(as_entry(x)) for x in value]))
    if isinstance(value, Tensor):
        return value._read()
    if isinstance(value, np.generic):
        return value
    if isinstance(value, ndarray):
        numbers = lift_numbers(value)
        return np.asarray(value) if numbers is value else as_operand(numbers)
    if context.follower is not None and (held := context.follower.as_array(value)) is not value:
        return as_operand(held)
    if hasattr(kind, "__array__") and _holds_tensor(walker.attributes(value).values()):
        return as_operand(context.follow(kind.__array__)(value))  # such as np.poly1d
    return np.asarray(value)


def as_entry(value: Any) -> Any:
    """`value` for one entry of an array. NumPy converts it with `float`, which may scale a unit."""
    if type(value) is Tensor:
        return value
    method = getattr(value.__class__, "__float__", None)
    if type(method) is FunctionType or hasattr(type(value), "__numbers__"):
        if not getattr(value, "shape", ()):
            is_complex = getattr(getattr(value, "dtype", None), "kind", "") == "c"
            return context.follow(complex if is_complex else float)(value)
    return value


def _holds_tensor(values: Iterable[Any]) -> bool:
    """Whether there is a Tensor among `values` at any depth, even inside a subclass's stand-in."""
    others: list[Any] = []
    return bool(scan(values, others)) or Tensor in map(type, map(lift_numbers, others))
