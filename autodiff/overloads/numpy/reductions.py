"""Sums, products, means and extremes, and their forms that pass over NaN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import NO_VALUE, axes_of, followed, operand
from autodiff.tape import count_along
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules import reductions as rules
from gradients.rules.arithmetic import cast


def is_given(option: Any, default: Any = None) -> bool:
    return option is not NO_VALUE and option is not default


def is_set(option: Any) -> bool:
    return option is not NO_VALUE and bool(option)


def reduced_axes(a: Array, axis: Any) -> tuple[int, ...]:
    """The axes of a ufunc's reduction, which accepts axis 0 or -1 for a scalar."""
    ndim = a.ndim
    return () if not ndim and axis in (0, -1) else axes_of(axis, ndim)


def in_working_dtype(a: Any, dtype: Any, out: Any) -> Array:
    """The operand of a reduction or a scan, which a wider `out` widens."""
    a = operand(a)
    if dtype is None and out is not None and a.dtype.kind in "fc":
        dtype = np.promote_types(a.dtype, out.dtype)
    return a if dtype is None else cast(a, np.dtype(dtype))


def masked(a: Array, where: Any, neutral: Any) -> Array:
    """`a` with `neutral` in the places that `where` leaves out."""
    if not is_given(where, True):
        return a
    where = operand(where)
    if where.dtype.kind != "b" or np.broadcast_shapes(where.shape, a.shape) != a.shape:
        raise ValueError(f"where must be a boolean mask that broadcasts to shape {a.shape}")
    return np.where(where, a, cast(operand(neutral), a.dtype))


def reduce_with_identity(
    reduce: Primitive,
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Array:
    a = in_working_dtype(a, dtype, out)
    if where is not True:
        a = masked(a, where, ufunc.identity)
    result = reduce(a, axis=reduced_axes(a, axis), keepdims=is_set(keepdims))
    if dtype is not None:
        result = cast(result, np.dtype(dtype))
    if is_given(initial):
        result = ufunc(result, cast(operand(initial), result.dtype))
    return deliver(result, out)


total = overload("numpy.sum", reason="compiled")(
    partial(reduce_with_identity, rules.reduce_sum, np.add)
)
product = overload("numpy.prod", reason="compiled")(
    partial(reduce_with_identity, rules.reduce_prod, np.multiply)
)


def count_of(a: Array, axis: Any, keepdims: Any, where: Any, dtype: np.dtype) -> Array:
    """How many entries a reduction takes in, as a number that leaves `dtype` as it is."""
    if not is_given(where, True):
        return count_along(a, axes_of(axis, a.ndim))
    mask = np.broadcast_to(operand(where), a.shape)
    return total(mask, axis, np.finfo(np.result_type(dtype, np.float32)).dtype, None, keepdims)


@overload("numpy.mean", reason="compiled")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Array:
    a = in_working_dtype(a, dtype, out)
    if a.dtype.char in "fd" and where is True:  # nothing to cast or to mask
        axes = axes_of(axis, a.ndim)
        summed = rules.reduce_sum(a, axis=axes, keepdims=is_set(keepdims))
        return deliver(cast(summed / count_along(a, axes), a.dtype), out)
    dtype = np.dtype(float) if dtype is None and a.dtype.kind in "biu" else a.dtype
    summed = total(
        a, axis, np.float32 if dtype == np.float16 else dtype, None, keepdims, where=where
    )
    return deliver(cast(summed / count_of(a, axis, keepdims, where, dtype), dtype), out)


def extreme(
    reduce: Primitive,
    beaten: float,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Array:
    """A maximum or a minimum. `beaten` is a value that loses to any other."""
    a, keep = operand(a), is_set(keepdims)
    axes = reduced_axes(a, axis)
    if not is_given(initial):
        if is_given(where, True):
            raise ValueError("to use a where mask in this reduction, one has to specify 'initial'")
        return deliver(reduce(a, axis=axes, keepdims=keep), out)
    # `initial` is one more candidate, so that a tie with it is shared like any other.
    initial = cast(operand(initial), a.dtype)
    rows = rules.as_rows(masked(a, where, beaten if a.dtype.kind in "fc" else initial), axes)
    rows = np.concatenate([rows, np.broadcast_to(initial, (*rows.shape[:-1], 1))], axis=-1)
    result = reduce(rows, axis=(rows.ndim - 1,), keepdims=False)
    return deliver(np.expand_dims(result, axes) if keep and axes else result, out)


largest = overload("numpy.max", "numpy.amax", reason="compiled")(
    partial(extreme, rules.reduce_max, -np.inf)
)
smallest = overload("numpy.min", "numpy.amin", reason="compiled")(
    partial(extreme, rules.reduce_min, np.inf)
)
largest_number = overload("numpy.nanmax", reason="speed")(
    partial(extreme, rules.reduce_fmax, np.nan)
)
smallest_number = overload("numpy.nanmin", reason="speed")(
    partial(extreme, rules.reduce_fmin, np.nan)
)


def among_numbers(
    function: Callable[..., Array], a: Any, *args: Any, where: Any = True, **kwargs: Any
) -> Array:
    a = operand(a)
    mask = ~np.isnan(a) & operand(where) if is_given(where, True) else ~np.isnan(a)
    return function(a, *args, where=mask, **kwargs)


overload("numpy.nanmean", reason="jit")(partial(among_numbers, mean))


@overload("numpy.minmax", reason="compiled")
def minmax(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> tuple[Array, Array]:
    outs = (None, None) if out is None else out
    initials = initial if isinstance(initial, tuple) else (initial, initial)
    low, high = (
        followed(reduce)(a, axis, target, keepdims, first, where)
        for reduce, target, first in zip((np.min, np.max), outs, initials, strict=True)
    )
    return low, high
