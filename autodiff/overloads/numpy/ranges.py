"""Evenly spaced values and grids. `logspace`, `geomspace`, `mgrid` and `ogrid` are followed."""

from operator import index
from typing import Any

import numpy as np

from autodiff.overloads.numpy.shapes import broadcast_arrays
from autodiff.overloads.opaque import call_descriptive, call_plain
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, concretise_tree, operand
from autodiff.tape import as_operand, concretise_shape, is_tracked
from gradients.operation import Array
from gradients.rules import shapes
from gradients.rules.arithmetic import cast, where


@overload("numpy.linspace", reason="compiled")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    start, stop, num = as_operand(start), as_operand(stop), index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = np.result_type(concretise_shape(start), concretise_shape(stop), 1.0)
    start, stop = cast(start, working), cast(stop, working)
    span, gaps = stop - start, num - bool(endpoint)
    step = span / gaps if gaps > 0 else np.nan
    counts = np.arange(num, dtype=working, device=device).reshape(-1, *(1,) * span.ndim)
    result = counts * (step if gaps > 0 else span) + start
    if endpoint and num > 1:
        result = where(np.arange(num).reshape(counts.shape) == gaps, stop, result)
    if axis != 0:
        result = np.moveaxis(result, 0, axis)
    if dtype is not None:
        result = cast(np.floor(result) if np.dtype(dtype).kind in "iu" else result, np.dtype(dtype))
    return (result, step) if retstep else result


@overload("numpy.arange")
def arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Array:
    if stop is None:
        start, stop = 0, start
    bounds = start, stop, 1 if step is None else step
    dtype = call_descriptive(np.arange, *bounds, dtype=dtype, device=device).dtype
    if dtype.kind != "f" or not (is_tracked(start) or is_tracked(step)):
        return call_plain(np.arange, concretise_tree(bounds), {"dtype": dtype})
    start, stop, step = map(operand, bounds)
    counts = np.arange(int(np.ceil((stop - start) / step)), dtype=dtype)
    first = cast(start, dtype)
    return first + counts * (cast(start + step, dtype) - first)  # rounded as NumPy rounds it


@overload("numpy.meshgrid", reason="jit")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    lines = [as_array(x) for x in xi]
    blanks = call_descriptive(np.meshgrid, *lines, copy=False, sparse=True, indexing=indexing)
    grids: Any = [shapes.reshape(line, shape=blank.shape) for line, blank in zip(lines, blanks)]
    if not sparse:
        grids = broadcast_arrays(*grids)
    return tuple(map(shapes.copy, grids) if copy else grids)
