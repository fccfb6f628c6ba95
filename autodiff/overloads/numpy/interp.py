"""Piecewise linear interpolation."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, operand, scalar_if_0d
from autodiff.tape import is_watched
from gradients.operation import Array
from gradients.rules import interp as rules
from gradients.rules.arithmetic import cast, make_complex


@overload("numpy.interp", reason="compiled")
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, xp, fp = _real(x), _real(xp), operand(fp)
    fp = as_array(fp, complex if fp.dtype.kind == "c" else float)
    if period is not None:
        x, xp, fp = _one_period(x, xp, fp, _real(period))
        left = right = None
    if fp.dtype.kind == "c":
        result = make_complex(rules.interp(x, xp, fp.real), rules.interp(x, xp, fp.imag))
    else:
        result = rules.interp(x, xp, fp)
    if is_watched(result) and np.any(xp[1:] < xp[:-1]):
        unsupported(
            "np.interp with knots xp that do not increase, where its value is undefined,",
            "Sort the knots first: order = np.argsort(xp), then pass xp[order] and fp[order].",
        )
    if left is not None:
        result = np.where(x < xp[0], cast(operand(left), fp.dtype), result)
    if right is not None:
        result = np.where(x > xp[-1], cast(operand(right), fp.dtype), result)
    return scalar_if_0d(result)


def _real(value: Any) -> Array:
    value = operand(value)
    if value.dtype.kind == "c":
        raise TypeError(f"Cannot cast array data from {value.dtype!r} to dtype('float64')")
    return cast(value, np.dtype(float))


def _one_period(x: Array, xp: Array, fp: Array, period: Array) -> tuple[Array, Array, Array]:
    """Everything wrapped into one period, with one more knot beyond each end."""
    if period == 0:
        raise ValueError("period must be a non-zero value")
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError("fp and xp must be 1-D sequences of the same length")
    period = abs(period)
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = xp[order], fp[order]
    knots = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return x % period, knots, np.concatenate([fp[-1:], fp, fp[:1]])
