"""Putting entries in order along a non-negative `axis`. Equal entries share their gradients."""

import numpy as np

from gradients.formulas import constant
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive, primitive
from gradients.registry import ALL, register
from gradients.rules.arithmetic import cast
from gradients.rules.scans import along
from gradients.rules.shapes import reshape

sort = Primitive("sort", np.sort)
partition = Primitive("partition", np.partition)


@primitive("match_entries")
def match_entries(values: Array, source: Array, target: Array, *, axis: int) -> Array:
    """For each entry of `target`, the mean of `values` at the equal entries of `source`.

    `target` is `source` in another order.
    """
    values, source, target = (x.swapaxes(axis, -1) for x in (values, source, target))
    order = np.argsort(source)
    values, keys = np.take_along_axis(values, order, -1), np.take_along_axis(source, order, -1)
    is_new = np.ones(keys.shape, bool)
    is_new[..., 1:] = keys[..., 1:] != keys[..., :-1]
    if not is_new.all():
        starts = np.flatnonzero(is_new)
        counts = np.diff(starts, append=keys.size)
        means = np.add.reduceat(values.ravel(), starts) / counts
        values[...] = np.repeat(means, counts).reshape(keys.shape)
    result = np.empty(values.shape, values.dtype)
    np.put_along_axis(result, np.argsort(target), values, -1)
    return result.swapaxes(axis, -1)


@register("match_entries", unused_inputs=(0,), unused_outputs=ALL)
def match_entries_grad(op: ForwardOperation, grad: Array) -> tuple[Array, None, None]:
    _, source, target = op.inputs
    return match_entries(grad, target, source, axis=op.attrs["axis"]), None, None


@register("sort")
@register("partition")
def sort_grad(op: ForwardOperation, grad: Array) -> tuple[Array]:
    return (match_entries(grad, op.outputs[0], op.inputs[0], axis=op.attrs["axis"]),)


@primitive("representatives")
def representatives(x: Array, first: Array, group: Array, counts: Array, *, axis: int) -> Array:
    """One entry for each group of equal ones. The other inputs are what `np.unique` returns."""
    return np.take(x, first, axis)


@register("representatives", unused_inputs=(0, 1), unused_outputs=ALL)
def representatives_grad(op: ForwardOperation, grad: Array) -> tuple[Array, None, None, None]:
    group, counts, axis = *op.inputs[2:], op.attrs["axis"]
    counts = reshape(cast(counts, grad.dtype), shape=counts.shape + (1,) * (grad.ndim - axis - 1))
    return along(grad / counts, axis, group), None, None, None


@primitive("quantile_places")
def quantile_places(q: Array, counts: Array, *, method: str) -> Array:
    """The fractional index of each quantile in the vector `q`, for each count of sorted entries."""
    places = np.empty(np.shape(counts) + q.shape)
    for count in np.unique(counts):
        places[counts == count] = np.quantile(np.arange(max(count, 1)), q, method=method)
    return places


constant("quantile_places")
