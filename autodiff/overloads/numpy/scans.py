"""Running sums and products, and the differences that undo them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.overloads.numpy.reductions import in_working_dtype, is_given, with_nan_as
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import NO_VALUE, operand, setting
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules import scans
from gradients.rules.arithmetic import cast
from gradients.rules.scans import along


def _scan(scan: Primitive, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    a = in_working_dtype(a, dtype, out)
    if axis is None or not a.ndim:
        a = np.ravel(a)
    result = scan(a, axis=normalize_axis_index(setting(axis) or 0, a.ndim))
    return deliver(result if dtype is None else cast(result, np.dtype(dtype)), out)


cumsum = overload(np.cumsum)(partial(_scan, scans.cumsum))
cumprod = overload(np.cumprod)(partial(_scan, scans.cumprod))
overload(np.nancumsum)(partial(with_nan_as, 0, cumsum))
overload(np.nancumprod)(partial(with_nan_as, 1, cumprod))


def _cumulative(
    scan: Primitive,
    identity: int,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Array:
    x = in_working_dtype(x, dtype, out)
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` is required.")
    result = _scan(scan, x, axis, dtype)
    if include_initial:
        axis = normalize_axis_index(setting(axis) or 0, result.ndim)
        result = np.concatenate([_layer(result.dtype.type(identity), result, axis), result], axis)
    return deliver(result, out)


overload(np.cumulative_sum)(partial(_cumulative, scans.cumsum, 0))
overload(np.cumulative_prod)(partial(_cumulative, scans.cumprod, 1))


def _layer(value: Any, a: Array, axis: int) -> Array:
    """`value`, fit to be joined to `a` along that axis."""
    value = operand(value)
    return (
        value if value.ndim else np.broadcast_to(value, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))
    )


@overload(np.diff)
def diff(
    a: Any, n: Any = 1, axis: Any = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE
) -> Array:
    n = setting(n)
    if n == 0:
        return a
    a = operand(a)
    if n < 0 or not a.ndim:
        raise ValueError("diff needs a non-negative order and at least one dimension")
    axis = normalize_axis_index(setting(axis), a.ndim)
    parts = [_layer(part, a, axis) for part in (prepend, a, append) if is_given(part)]
    if len(parts) > 1:
        a = np.concatenate(parts, axis)
    subtract = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = subtract(along(a, axis, slice(1, None)), along(a, axis, slice(-1)))
    return a
