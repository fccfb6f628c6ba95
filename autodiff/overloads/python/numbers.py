"""Builtins that convert or combine numbers. `abs`, `pow` and the like call Tensor's methods."""

import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autodiff.overloads.python.functional import steppable, with_key
from autodiff.overloads.python.replacements import replacement
from autodiff.overloads.tools import followed, operand
from autodiff.tape import (
    LONG_LIST,
    PYTHON_DTYPES,
    Tensor,
    concretise,
    concretise_unguarded,
    is_tracked,
    lift,
    stacked,
)
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import context, is_tracing, mark_iteration, unfollowed
from gradients.operation import Array
from gradients.rules.arithmetic import cast, item, make_complex

DOUBLES = (float, np.float64)


def plainly(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Python's own result or error. Compiled code guards the values that led to an error."""
    plain, plain_kwargs = replace_tensors((args, kwargs), concretise_unguarded)
    try:
        return unfollowed(original, *plain, **plain_kwargs)
    except Exception:
        replace_tensors((args, kwargs), concretise)
        raise


def _unboxed(value: Any, special: str) -> Any:
    """What a conversion method written in Python returns, which may be a Tensor."""
    value = lift(value)
    if type(value) not in PYTHON_DTYPES and not isinstance(value, Tensor):
        if type(value) is np.ndarray and value.dtype.hasobject and not value.ndim:
            return _unboxed(value.item(), special)
        if type(getattr(type(value), special, None)) is FunctionType and context.follower:
            return followed(getattr(value, special))()
    return value


def _python_number(kind: type, value: Tensor) -> Array:
    data = concretise_unguarded(value)
    if type(data) is kind:
        return value
    if type(data) is np.dtype(kind).type:
        return item(value)
    kind(data)  # Python's own error, for an array or a complex number
    value = operand(value)
    return item(cast(value.reshape(()) if value.ndim else value, np.dtype(kind)))


@replacement(float)
def to_float(x: Any = 0.0, /) -> Array:
    x = _unboxed(x, "__float__")
    return _python_number(float, x) if isinstance(x, Tensor) else float(x)


@replacement(complex)
def to_complex(*args: Any, **kwargs: Any) -> Array:
    args = tuple(_unboxed(_unboxed(x, "__complex__"), "__float__") for x in args)
    if not any(isinstance(x, Tensor) for x in (*args, *kwargs.values())):
        return complex(*args, **kwargs)
    plainly(complex, *args, **kwargs)
    parts = dict(zip(("real", "imag"), args)) | kwargs
    real, imag = parts.get("real", 0.0), parts.get("imag")
    if imag is None:
        return _python_number(complex, real)
    if np.iscomplexobj(real) or np.iscomplexobj(imag):
        return to_complex(real) + 1j * to_complex(imag)
    return item(make_complex(to_float(real), to_float(imag)))


def _long_array(values: Any) -> Array | None:
    """Under `jit`, many floats as the one array that they lie in, so that no loop is unrolled."""
    if not is_tracing():
        return None
    whole: Any = lift(values) if isinstance(values, np.ndarray) else stacked(values, operand)
    is_long = type(whole) is Tensor and whole.ndim and len(whole) >= LONG_LIST
    return whole if is_long and whole.dtype == float else None


def _like_items(result: Array, values: Any) -> Array:
    return item(result) if type(concretise_unguarded(values[-1])) is float else result


@replacement(sum)
def total(iterable: Any, /, start: Any = 0) -> Any:
    if (whole := _long_array(iterable)) is not None and type(start) in PYTHON_DTYPES:
        return _like_items(start + np.sum(whole, 0), iterable)
    items, plain = iter(steppable(iterable)), []
    if isinstance(start, str | bytes | bytearray):
        return sum(items, start)  # Python's own error
    for value in items:  # Python's compensated sum, for as long as the items are plain numbers
        if type(value) not in PYTHON_DTYPES or type(start) not in PYTHON_DTYPES:
            break
        plain.append(value)
    else:
        return sum(plain, lift(start))
    add = context.follower.resolve(operator.add) if context.follower else operator.add
    start = add(sum(plain, start), value)
    for value in items:
        mark_iteration()
        start = add(start, value)
    mark_iteration()
    return start


def _extreme(original: Callable[..., Any], ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    """`max` or `min`. Ties share the gradient, and under `jit` the winner may change."""
    if not args or kwargs.get("key") is not None or (len(args) > 1 and kwargs):
        return with_key(original, *args, **kwargs)
    whole = _long_array(args[0]) if len(args) == 1 else None
    if whole is not None and whole.ndim == 1 and not np.isnan(whole).any():
        return _like_items(ufunc.reduce(whole), args[0])
    values = list(steppable(args[0])) if len(args) == 1 else args
    if len(values) < 2 or Tensor not in map(type, values):
        return lift(original(values, **kwargs))
    numbers = [concretise_unguarded(value) for value in values]
    tracked = [number for number, value in zip(numbers, values) if is_tracked(value)]
    if not any(type(x) in DOUBLES for x in tracked) or not all(map(_is_real, numbers)):
        return original(values, **kwargs)
    best = original(numbers, **kwargs)
    if not is_tracing():
        values = [value for value, x in zip(values, numbers) if x is best or x == best]
        if len(values) == 1 or not any(map(is_tracked, values)):
            return values[0]
    elif np.isnan(operand(values)).any():  # Python's answer then depends on the order
        return original(values)
    result = ufunc(*values) if len(values) == 2 else ufunc.reduce(operand(values))
    return result if np.float64 in map(type, numbers) else item(result)


def _is_real(number: Any) -> bool:
    return type(number) in DOUBLES or (type(number) is int and abs(number) < 2**53)


replacement(max)(partial(_extreme, max, np.maximum))
replacement(min)(partial(_extreme, min, np.minimum))
