"""Variances and correlations."""

from functools import partial
from typing import Any

import numpy as np

from autodiff.overloads.numpy import reductions
from autodiff.overloads.numpy.reductions import among_numbers, count_of, is_given, masked, total
from autodiff.overloads.table import deliver, overload
from autodiff.overloads.tools import NO_VALUE, inexact, operand
from autodiff.tape import detached
from gradients.operation import Array
from gradients.rules.arithmetic import cast, cone_root
from gradients.rules.special.tools import revalue


def _variance(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = NO_VALUE,
    correction: Any = NO_VALUE,
    _skips_nan: bool = False,
) -> Array:
    if is_given(correction):
        if ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    a = operand(a)
    # The divisor where no degree of freedom is left.
    too_few = np.nan if _skips_nan and a.dtype.kind in "fc" else 0
    a = inexact(a)
    if not is_given(mean):
        mean = reductions.mean(a, axis, dtype, None, True, where=where)
    deviations = masked(operand(a - mean), where, 0)
    if deviations.dtype.kind == "c":
        squares = np.square(deviations.real) + np.square(deviations.imag)
    else:
        squares = np.square(deviations)
    summed = total(squares, axis, dtype, None, keepdims)
    freedom = count_of(a, axis, keepdims, where, summed.dtype) - ddof
    if type(freedom) in (int, float):
        freedom = freedom if freedom > 0 else too_few
    else:
        freedom = np.where(freedom > 0, freedom, too_few)
    return deliver(cast(summed / freedom, summed.dtype), out)


def _deviation(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> Array:
    variance = _variance(a, axis, dtype, None, *args, **kwargs)
    return deliver(cast(cone_root(variance), variance.dtype), out)


overload("numpy.var", reason="compiled")(_variance)
overload("numpy.std", reason="compiled")(_deviation)
overload("numpy.nanvar", reason="jit")(partial(among_numbers, _variance, _skips_nan=True))
overload("numpy.nanstd", reason="kink")(partial(among_numbers, _deviation, _skips_nan=True))


@overload("numpy.corrcoef", reason="kink")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    y = None if y is None else operand(y)
    covariance = np.cov(operand(x), y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spreads = np.sqrt(np.real(np.diagonal(covariance)))
    ratios = covariance / spreads[:, None] / spreads
    # Clipping only mends rounding. As a kink, it would hide the curvature at a perfect fit.
    value = detached(ratios)
    for part in (value.real, value.imag) if value.dtype.kind == "c" else (value,):
        np.clip(part, -1, 1, out=part)
    return revalue(ratios, value)
