"""Functions that write into an array."""

from typing import Any

import numpy as np

from autodiff.overloads.numpy.selection import as_indices, cycled
from autodiff.overloads.numpy.shapes import ravel
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import overload, overload_each
from autodiff.overloads.tools import as_array, followed, operand
from autodiff.tape import (
    Variable,
    as_operand,
    assign,
    concretise_shape,
    detached,
    is_same_view,
    read,
    wrap,
)
from gradients.operation import Array
from gradients.rules.arithmetic import cast, where


def _check_target(name: str, target: Any) -> None:
    if not isinstance(target, np.ndarray):
        raise TypeError(f"{name}: the array to write must be numpy.ndarray, not {type(target)}")


def assign_flat(a: Array, index: Any, values: Array) -> None:
    """Write at `index` of the entries of `a`, counted in C order."""
    if a.flags.c_contiguous and type(a) is not Variable:  # whose views are read-only
        assign(a.reshape(-1), index, values)
    else:
        places = read(wrap(np.arange(a.size)), index)
        assign(a, call_discrete(np.unravel_index, places, a.shape), values)


@overload("numpy.ndarray.put")
def put(a: Any, indices: Any, values: Any, mode: str = "raise") -> None:
    places, values = as_indices(indices, a.size, mode), operand(values)
    if values.size:
        assign_flat(a, places, cycled(values, places.shape))


def _as_mask(name: str, mask: Any, target: Array) -> Array:
    _check_target(name, target)
    mask = as_array(mask, bool)
    if mask.size != target.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    return mask.reshape(target.shape)


@overload("numpy.putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask, values = _as_mask("putmask", mask, a), operand(values)
    if values.size:
        assign(a, ..., where(mask, cycled(cast(values, a.dtype), a.shape), as_operand(a)))


@overload("numpy.place", reason="compiled")
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask, vals = _as_mask("place", mask, arr), ravel(vals)
    if vals.size:
        turn = call_discrete(np.cumsum, mask) - 1
        putmask(arr, mask, read(vals, turn % vals.size))
    elif np.any(mask):
        raise ValueError("Cannot insert from an empty array!")


@overload("numpy.copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    _check_target("copyto", dst)
    src = as_operand(src)
    sample = np.empty(0, src.dtype) if isinstance(src, np.ndarray) else concretise_shape(src)
    np.copyto(np.empty(0, dst.dtype), sample, casting)  # NumPy's own error
    if where is not True:
        src = np.where(where, cast(operand(src), dst.dtype), dst)
    if not is_same_view(src, as_operand(dst)):  # NumPy lets that pass, even if read-only
        assign(dst, ..., src)


def _into_variable(write: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A Variable's memory is read-only, so `write` edits a copy, which is then assigned."""
    if not args or type(args[0]) is not Variable:
        return NotImplemented
    edited = np.copy(detached(args[0]))
    followed(write)(edited, *args[1:], **kwargs)
    args[0].assign(edited)


overload_each("numpy", "put put_along_axis fill_diagonal", _into_variable, reason="compiled")
