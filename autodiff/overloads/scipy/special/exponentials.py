"""Sums of exponentials, shifted so that they cannot overflow."""

from typing import Any

import numpy as np
from scipy import special

from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact, operand, scalar_if_0d
from autodiff.tape.linking import detached
from autodiff.tape.tensor import data_of, is_tracked
from gradients.operation import Array


def _peak(x: Array, axis: Any) -> Array:
    """A constant to subtract before exponentiating. The result does not depend on it."""
    held = detached(x)
    peak = np.max(np.real(held if is_tracked(held) else data_of(held)), axis, keepdims=True)
    return np.where(np.isfinite(peak), peak, 0)


@overload(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = inexact(a)
    if not a.size or not a.ndim:
        return NotImplemented
    if b is None:
        peak = _peak(a, axis)
        terms = np.exp(a - peak)
    else:
        b = operand(b)
        peak = _peak(np.where(b == 0, -np.inf, a), axis)
        scaled = np.exp(a - peak)
        terms = b * np.where((b == 0) & ~np.isfinite(scaled), 0, scaled)
    total = np.sum(terms, axis, keepdims=keepdims)
    peak = peak.reshape(np.shape(total))
    with np.errstate(divide="ignore"):
        result = scalar_if_0d(np.log(np.abs(total) if return_sign else total) + peak)
    return (result, np.sign(total)) if return_sign else result


@overload(special.softmax)
def softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    terms = np.exp(x - np.max(detached(x), axis, keepdims=True))
    return terms / np.sum(terms, axis, keepdims=True)


@overload(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    shifted = x - _peak(x, axis)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@overload(special.softplus)
def softplus(x: Any, **options: Any) -> Array:
    return np.logaddexp(0, operand(x), **options)
