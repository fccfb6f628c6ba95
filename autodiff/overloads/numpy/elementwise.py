"""Elementwise functions that are not ufuncs."""

from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_descriptive, call_discrete
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import (
    NO_VALUE,
    as_array,
    inexact,
    operand,
    rounded,
    scalar_if_0d,
    setting,
)
from autodiff.overloads.ufuncs import call_ufunc
from autodiff.tape import as_operand, assign, concretise_shape, dtype_of, is_watched, note_equality
from gradients.lazy import scipy
from gradients.operation import Array
from gradients.rules import arithmetic
from gradients.rules.sinc import sinc


@overload("numpy.where")
def where(condition: Any, /, *choices: Any) -> Array:
    if is_watched(condition):
        note_equality(condition, 0.0)
    if not choices:
        return call_discrete(np.nonzero, condition)
    condition = as_operand(condition)
    if dtype_of(condition).kind != "b":
        condition = condition != 0
    return arithmetic.where(condition, *map(as_operand, choices))


@overload("numpy.real", reason="compiled")
def real(val: Any) -> Array:
    val = as_operand(val)
    return arithmetic.real(val) if np.iscomplexobj(val) else val


@overload("numpy.imag", reason="compiled")
def imag(val: Any) -> Array:
    val = as_operand(val)
    if np.iscomplexobj(val):
        return arithmetic.imag(val)
    return call_descriptive(np.imag, val)  # read-only zeros


@overload("numpy.ndarray.conj", "numpy.ndarray.conjugate")
def conjugate(a: Any) -> Array:
    return np.conjugate(a) if np.iscomplexobj(a) else a


@overload("numpy.divmod")
def quotient_and_remainder(x: Any, y: Any, /) -> tuple[Array, Array]:
    x, y = as_operand(x), as_operand(y)
    return np.floor_divide(x, y), np.remainder(x, y)


@overload("numpy.clip", reason="compiled")
def clip(
    a: Any,
    a_min: Any = NO_VALUE,
    a_max: Any = NO_VALUE,
    out: Any = None,
    *,
    min: Any = NO_VALUE,
    max: Any = NO_VALUE,
    **options: Any,
) -> Array:
    if a_min is NO_VALUE and a_max is NO_VALUE:
        a_min, a_max = (None if bound is NO_VALUE else bound for bound in (min, max))
    elif a_min is NO_VALUE or a_max is NO_VALUE:
        raise TypeError("clip() takes both of 'a_min' and 'a_max', or neither")
    elif min is not NO_VALUE or max is not NO_VALUE:
        raise ValueError("clip() takes either 'a_min' and 'a_max', or 'min' and 'max'")
    return clip_method(a, a_min, a_max, out, **options)


@overload("numpy.ndarray.clip", "numpy._core.umath.clip")
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Array:
    """`ndarray.clip`. An entry on a bound shares its gradient with that bound."""
    a = operand(a)
    low, high = (None if bound is None else as_operand(bound) for bound in (min, max))
    if a.dtype.kind in "iu":  # a Python integer may lie beyond what the dtype holds
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    result = a if low is None else np.maximum(a, low)
    result = result if high is None else np.minimum(result, high)
    if low is not None and high is not None and is_watched(a) and np.any(low == high):
        # Between equal bounds the result does not move with `a` at all.
        result = scalar_if_0d(
            np.where((a == low) & (a == high), _middle(low, high, result), result)
        )
    if options or result is a:
        return call_ufunc(np.positive, "__call__", result, out=out, **options)
    return deliver(result, out[0] if isinstance(out, tuple) else out)


def _middle(low: Array, high: Array, like: Array) -> Array:
    return arithmetic.cast(operand(low / 2 + high / 2), like.dtype)


@overload("numpy.round", "numpy.around", reason="compiled")
def around(a: Any, decimals: Any = 0, out: Any = None) -> Array:
    a, decimals = operand(a), setting(decimals)
    whole = decimals == 0 and a.dtype.kind in "fc"
    result = np.rint(a) if whole else arithmetic.round_to(a, decimals=decimals)
    return deliver(rounded(a, result, decimals), out)


overload("numpy.sinc", reason="stability")(lambda x: sinc(operand(x)))


@overload("numpy.i0", reason="speed")
def i0(x: Any) -> Array:
    x = inexact(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return as_array(scipy.special.i0(x), x.dtype)


@overload("numpy.nan_to_num", reason="jit")
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    x = operand(x)
    if x.dtype.kind not in "fc":
        return scalar_if_0d(np.copy(x) if copy else x)
    limits = np.finfo(x.dtype)

    def mended(part: Array) -> Array:
        faults = np.isnan(part), part == np.inf, part == -np.inf
        for fault, value, default in zip(
            faults, (nan, posinf, neginf), (0, limits.max, limits.min)
        ):
            value = operand(default if value is None else value)
            part = arithmetic.where(fault, arithmetic.cast(value, limits.dtype), part)
        return part

    result = mended(real(x))
    if x.dtype.kind == "c":
        result = arithmetic.make_complex(result, mended(imag(x)))
    if not copy and isinstance(x, np.ndarray):
        assign(x, ..., result)
        result = x
    return scalar_if_0d(result)


@overload("numpy.select", reason="speed")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = list(map(operand, condlist)), list(map(as_operand, choicelist))
    if len(conditions) != len(choices) or not choices:
        raise ValueError("select needs one choice for each condition, and at least one")
    if any(condition.dtype.kind != "b" for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    default = as_operand(default)
    dtype = np.result_type(*map(concretise_shape, (*choices, default)))
    result = arithmetic.cast(operand(default), dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        result = arithmetic.where(condition, choice, result)
    return result
