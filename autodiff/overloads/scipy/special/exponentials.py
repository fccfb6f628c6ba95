"""Sums of exponentials, shifted so that they cannot overflow."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload
from autodiff.overloads.tools import inexact, operand, scalar_if_0d
from autodiff.tape import Tensor, concretise_shape, detached, is_tracked
from autodiff.tape.extend import node_of
from gradients.operation import Array


def _peak(x: Array, axis: Any) -> Array:
    """A constant to subtract before exponentiating. The result does not depend on it."""
    held = detached(x)
    peak = np.max(
        np.real(held if is_tracked(held) else concretise_shape(held)), axis, keepdims=True
    )
    return np.where(np.isfinite(peak), peak, 0)


def _from_leader(shifted: Array, axis: Any, counted: Array = True) -> tuple[Array, Array]:
    """`shifted` less an entry that dominates its slice, and that entry, whose value is 0.

    The leader's slope is then the sum of the others' small ones, not 1 minus a number close to 1.
    """
    if shifted.dtype.kind == "c":
        return shifted, 0
    close = (shifted > -7) & counted
    leads = close & (shifted == 0) & (np.sum(close, axis, keepdims=True) == 1)
    if type(leads) is np.ndarray and not leads.any():
        return shifted, 0
    leader = np.sum(np.where(leads, shifted, 0), axis, keepdims=True)
    return np.where(leads, 0, shifted - leader), leader


def _is_watched_twice(x: Array) -> bool:
    node = node_of(x) if isinstance(x, Tensor) else None
    return node is not None and sum(t.active and t.differentiates for t in node.recorders) > 1


@overload("scipy.special.logsumexp", reason="jit")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = inexact(a)
    if not a.size or not a.ndim:
        return NotImplemented
    b = b if b is None else operand(b)
    peak = _peak(a if b is None else np.where(b == 0, -np.inf, a), axis)
    shifted = a - peak
    if _is_watched_twice(a):  # the first derivative has no subtraction in it
        shifted, leader = _from_leader(shifted, axis, b is None or b != 0)
        peak = peak + leader
    terms = np.exp(shifted)
    if b is not None:
        terms = b * np.where((b == 0) & ~np.isfinite(terms), 0, terms)
    total = np.sum(terms, axis, keepdims=keepdims)
    peak = peak.reshape(total.shape)
    with np.errstate(divide="ignore"):
        result = scalar_if_0d(np.log(np.abs(total) if return_sign else total) + peak)
    return (result, np.sign(total)) if return_sign else result


@overload("scipy.special.softmax", reason="speed")
def softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    terms = np.exp(_from_leader(x - np.max(detached(x), axis, keepdims=True), axis)[0])
    return terms / np.sum(terms, axis, keepdims=True)


@overload("scipy.special.log_softmax", reason="jit")
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    shifted, _ = _from_leader(x - _peak(x, axis), axis)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
