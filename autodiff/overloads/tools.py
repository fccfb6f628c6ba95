"""Helpers that most overloads use: converting operands, and reading options."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.tape import (
    PYTHON_DTYPES,
    Tensor,
    as_operand,
    concretise,
    concretise_or_refuse,
    concretise_unguarded,
    is_watched,
    kind_of,
    note_text,
    raw_value,
    wrap,
)
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import context
from gradients.operation import Array
from gradients.rules.arithmetic import astype, cast
from gradients.rules.shapes import reshape

NO_VALUE: Any = inspect.signature(np.sum).parameters["initial"].default


def operand(value: Any) -> Array:
    """`value` as a Tensor or plain array with NumPy's methods. A scalar stays a scalar."""
    if type(value) is not Tensor:
        value = as_operand(value)
    kind: Any = type(raw_value(value) if type(value) is Tensor else value)
    return astype(value, dtype=PYTHON_DTYPES[kind]) if kind in PYTHON_DTYPES else value


def as_array(value: Any, dtype: Any = None) -> Array:
    """Like `np.asarray`, keeping Tensors."""
    value = operand(value)
    if dtype is not None:
        value = cast(value, np.dtype(dtype))
    return value if kind_of(value) is np.ndarray else reshape(value, shape=())


def inexact(value: Any) -> Array:
    """`operand(value)`, with integers and booleans turned into float64."""
    value = operand(value)
    return value if value.dtype.kind in "fc" else cast(value, np.dtype(float))


def scalar_if_0d(value: Array) -> Array:
    return value[()] if kind_of(value) is np.ndarray and not value.ndim else value


def writable_zeros(shape: Any, dtype: Any = float) -> Tensor:
    """Zeros that can take a watched value."""
    return wrap(np.zeros(shape, dtype))


def setting(value: Any) -> Any:
    """An option such as a shape or an axis, as plain values. Refused if it is watched."""
    return replace_tensors(
        value, lambda tensor: concretise_or_refuse(tensor, "used as an option of a function")
    )


def concretise_tree(value: Any) -> Any:
    """Plain values to choose a method by, never to compute with. Compiled code guards them."""
    return replace_tensors(value, concretise)


def spelled(values: Any, text: Any) -> Any:
    """Returns `text`, and tells the tape that it was made of `values`, in case it is parsed."""
    replace_tensors(values, lambda tensor: note_text(tensor, text))
    return text


def rounded(value: Array, result: Array, decimals: int) -> Array:
    """Returns `result`, the rounded `value`, and notes it if it could be the key of a cache."""
    if decimals > 1 and is_watched(value):
        note_text(value, concretise_unguarded(result))
    return result


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """NumPy's `axis` argument as a sorted tuple; None is every axis."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(setting(axis), ndim)))


def followed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callback of the user's, with its calls followed."""
    return context.follow(function)


def from_source(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function with its own source followed, and not its overload."""
    return context.follow(function, overloads=False)(*args, **kwargs)


def attributes(owner: Any, names: str) -> list[Any]:
    """Attributes of a library's object, read as followed code does, so that `jit` guards them."""
    return [followed(getattr)(owner, name) for name in names.split()]
