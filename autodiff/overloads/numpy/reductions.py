"""Sums, means and extremes."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import NO_VALUE, axes_of, operand
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules.arithmetic import cast
from gradients.rules.reductions import reduce_max, reduce_min, reduce_sum


def _is_given(option: Any, default: Any = None) -> bool:
    return option is not NO_VALUE and option is not default


@overload(np.sum)
def total(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Array:
    a = operand(a)
    if dtype is not None:
        a = cast(a, np.dtype(dtype))
    if _is_given(where, True):
        a = np.where(where, a, np.zeros((), a.dtype))
    keep = keepdims is not NO_VALUE and bool(keepdims)
    result = reduce_sum(a, axis=axes_of(axis, a.ndim), keepdims=keep)
    if dtype is not None:
        result = cast(result, np.dtype(dtype))
    if _is_given(initial):
        result = result + cast(operand(initial), result.dtype)
    return deliver(result, out)


@overload(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Array:
    a = operand(a)
    if dtype is None and a.dtype.kind in "biu":
        dtype = float
    result = total(a, axis, dtype, None, keepdims, where=where)
    if _is_given(where, True):
        count = total(np.broadcast_to(operand(where), a.shape), axis, result.dtype, None, keepdims)
    else:
        count = prod(a.shape[axis] for axis in axes_of(axis, a.ndim))
    return deliver(result / count, out)


def _extreme(
    reduce: Primitive,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Array:
    a, keep = operand(a), keepdims is not NO_VALUE and bool(keepdims)
    axes = axes_of(axis, a.ndim)
    if not _is_given(initial):
        if _is_given(where, True):
            raise ValueError("to use a where mask in this reduction, one has to specify 'initial'")
        return deliver(reduce(a, axis=axes, keepdims=keep), out)
    # `initial` is one more candidate, so that a tie with it is shared like any other.
    initial = cast(operand(initial), a.dtype)
    if _is_given(where, True):
        beaten = -np.inf if reduce is reduce_max else np.inf
        a = np.where(where, a, beaten if a.dtype.kind == "f" else initial)
    rest = tuple(n for i, n in enumerate(a.shape) if i not in axes)
    rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(*rest, prod(a.shape[i] for i in axes))
    rows = np.concatenate([rows, np.broadcast_to(initial, (*rest, 1))], axis=-1)
    result = reduce(rows, axis=(len(rest),), keepdims=False)
    return deliver(np.expand_dims(result, axes) if keep else result, out)


overload(np.max, np.amax)(partial(_extreme, reduce_max))
overload(np.min, np.amin)(partial(_extreme, reduce_min))
