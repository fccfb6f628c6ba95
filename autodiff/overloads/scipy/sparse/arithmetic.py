"""Sums, products and reductions of sparse matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.overloads.scipy.sparse.construction import with_values
from autodiff.overloads.scipy.sparse.dense import as_dense, dense_like
from autodiff.overloads.scipy.sparse.entries import (
    Entries,
    added_at,
    entries,
    is_scalar,
    method,
    replace,
)
from autodiff.overloads.tools import axes_of
from autodiff.tape import assign, is_watched
from autodiff.tape.context import is_tracing
from gradients.operation import Array
from gradients.rules.arithmetic import cast
from gradients.rules.sparse import sparse_matmul


def _result_format(a: Any) -> str:
    return a._format if a._format in ("csc", "bsr") else "csr"


def _add(own_sign: int, other_sign: int, a: Any, other: Any) -> Any:
    own = _signed(entries(a), own_sign)
    if sparse.issparse(other):
        format = "dia" if a._format == other._format == "dia" else _result_format(a)
        return own.plus(_signed(entries(other), other_sign)).matrix(a, format)
    other = as_dense(other)
    if other.ndim:
        return dense_like(a, own.dense() + np.broadcast_to(other * other_sign, own.shape))
    if is_watched(other) or other != 0:
        raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
    return own.matrix(a, a._format)


def _signed(source: Entries, sign: int) -> Entries:
    return source if sign > 0 else source._replace(values=-source.values)


method("__add__", "__radd__")(partial(_add, 1, 1))
method("__sub__")(partial(_add, 1, -1))
method("__rsub__")(partial(_add, -1, 1))


def _add_in_place(sign: int, a: Any, other: Any) -> Any:
    """Only LIL does this in place. Python rebinds the name for the others."""
    if a._format != "lil":
        return _add(1, sign, a, other)
    if is_scalar(other):
        return replace(a, _add(1, sign, a, other))
    total = entries(a).plus(
        _signed(entries(other if sparse.issparse(other) else _spread(other, a._shape)), sign)
    )
    return replace(a, total._replace(values=cast(total.values, a.dtype)).matrix(a, "lil"))


def _spread(dense: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(as_dense(dense), shape)


method("__iadd__", reason="speed")(partial(_add_in_place, 1))
method("__isub__", reason="speed")(partial(_add_in_place, -1))


@method("multiply", reason="speed")
def multiply(a: Any, other: Any) -> Any:
    if is_scalar(other):
        return with_values(a, lambda values: values * other)
    other = other if sparse.issparse(other) else as_dense(other)
    shape = np.broadcast_shapes(a._shape, other.shape)
    own = _broadcast(entries(a), shape)
    if not sparse.issparse(other):
        return own._replace(values=own.values * _spread(other, shape)[own.coords]).matrix(a, "coo")
    own, theirs = own.summed(), _broadcast(entries(other), shape).summed()
    _, mine, yours = np.intersect1d(own.keys(), theirs.keys(), True, return_indices=True)
    own = own.where(mine)
    return own._replace(values=own.values * theirs.values[yours]).matrix(a, _result_format(a))


def _broadcast(source: Entries, shape: tuple[int, ...]) -> Entries:
    extra = len(shape) - len(source.shape)
    values, coords = source.values, [np.zeros_like(source.coords[0])] * extra + [*source.coords]
    for axis, (have, want) in enumerate(zip((1,) * extra + source.shape, shape)):
        if have != want:
            again, along = np.divmod(np.arange(len(values) * want), want)
            values, coords = values[again], [c[again] for c in coords]
            coords[axis] = along
    return Entries(values, tuple(coords), shape)


@method("__truediv__", reason="speed")
def divide(a: Any, other: Any) -> Any:
    if sparse.issparse(other):  # 0 / 0 fills the result, in SciPy too
        return dense_like(a, entries(a).dense() / entries(other).dense())
    return multiply(a, 1 / (other if is_scalar(other) else as_dense(other)))


def _scale_in_place(divides: bool, a: Any, other: Any) -> Any:
    if not is_scalar(other):
        return divide(a, other) if divides else times(a, other)
    scaled = divide(a, other) if divides else multiply(a, other)
    if a._format in ("lil", "dok"):
        return replace(a, scaled)
    assign(a.data, ..., as_dense(scaled.data))
    return a


method("__imul__", reason="speed")(partial(_scale_in_place, False))
method("__itruediv__", reason="speed")(partial(_scale_in_place, True))


def apply_to(a: Entries, x: Array) -> Array:
    """The product with a dense vector or matrix."""
    if is_tracing() and x.ndim == 1:  # compiles to native loops
        return added_at(a.shape[0], a.coords[0], a.values * x[a.coords[1]])
    return sparse_matmul(a.values, *a.coords, x, height=a.shape[0])


def _sparse_product(a: Entries, b: Entries) -> Entries:
    """One term for each pair of an entry in column k of `a` and an entry in row k of `b`."""
    order = np.argsort(b.coords[0], kind="stable")
    starts = np.searchsorted(b.coords[0][order], np.arange(b.shape[0] + 1))
    counts = np.diff(starts)[a.coords[1]]
    left = np.repeat(np.arange(len(counts)), counts)
    shifts = starts[a.coords[1]] - (np.cumsum(counts) - counts)
    right = order[np.arange(len(left)) + shifts[left]]
    coords = a.coords[0][left], b.coords[1][right]
    return Entries(a.values[left] * b.values[right], coords, (a.shape[0], b.shape[1]))


def _as_row(source: Entries) -> Entries:
    if len(source.shape) != 1:
        return source
    return Entries(source.values, (0 * source.coords[0], *source.coords), (1, *source.shape))


def _product(a: Any, other: Any, reflected: bool) -> Any:
    if is_scalar(other):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    own, is_matrix = entries(a), isinstance(other, np.matrix)
    theirs = entries(other) if sparse.issparse(other) else as_dense(other)
    if len(own.shape) > 2 or len(theirs.shape) > 2:
        return NotImplemented
    if own.shape[0 if reflected else -1] != theirs.shape[-1 if reflected else 0]:
        raise ValueError(f"matmul: dimension mismatch between {own.shape} and {theirs.shape}")
    if isinstance(theirs, Entries):
        left, right = (theirs, own) if reflected else (own, theirs)
        kept = [axis for axis, side in enumerate((left, right)) if len(side.shape) == 2]
        both = _sparse_product(_as_row(left), _as_row(right.transposed()).transposed())
        if not kept:
            return np.sum(both.values)
        coords, shape = (tuple(part[axis] for axis in kept) for part in both[1:])
        return Entries(both.values, coords, shape).matrix(a, _result_format(a))
    if reflected:
        result = apply_to(_as_row(own.transposed()), theirs.T)
    else:
        result = apply_to(_as_row(own), theirs)
    result = result[0] if len(own.shape) == 1 else result.T if reflected else result
    return dense_like(a, result) if is_matrix else result


@method("__matmul__")
def matmul(a: Any, other: Any) -> Any:
    return _product(a, other, reflected=False)


@method("__rmatmul__")
def reflected_matmul(a: Any, other: Any) -> Any:
    return _product(a, other, reflected=True)


@method("__mul__")
def times(a: Any, other: Any) -> Any:
    return (matmul if isinstance(a, sparse.spmatrix) and not is_scalar(other) else multiply)(
        a, other
    )


@method("__rmul__")
def reflected_times(a: Any, other: Any) -> Any:
    if isinstance(a, sparse.spmatrix) and not is_scalar(other):
        return reflected_matmul(a, other)
    return multiply(a, other)


def _map(function: Callable[[Array], Array], a: Any) -> Any:
    source = entries(a).summed()
    format = "csr" if a._format in ("lil", "dok") else a._format
    return source._replace(values=function(source.values)).matrix(a, format)


def _extreme(function: np.ufunc, a: Any, other: Any) -> Any:
    own = entries(a)
    if is_scalar(other) and not is_watched(other) and other == 0:
        return _map(lambda values: function(values, 0), a)
    if not sparse.issparse(other):
        result = function(own.dense(), as_dense(other))
        return entries(result).matrix(a, "csr") if is_scalar(other) else dense_like(a, result)
    first, second = aligned_entries(own, entries(other))
    return first._replace(values=function(first.values, second.values)).matrix(a, "csr")


def aligned_entries(a: Entries, b: Entries) -> tuple[Entries, Entries]:
    """Both, on the union of their patterns."""
    a_zeros, b_zeros = (x._replace(values=np.zeros(len(x.values), x.values.dtype)) for x in (a, b))
    return a.plus(b_zeros).summed(), a_zeros.plus(b).summed()


method("maximum")(partial(_extreme, np.maximum))
method("minimum")(partial(_extreme, np.minimum))


@method("sum", reason="speed")
def total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    source = entries(a)
    values = source.values if dtype is None else cast(source.values, np.dtype(dtype))
    if values.dtype.kind in "biu" and dtype is None:
        values = cast(values, np.dtype(np.uint if values.dtype.kind == "u" else np.intp))
    kept = [i for i in range(len(source.shape)) if i not in axes_of(axis, len(source.shape))]
    if not kept:
        return np.sum(values)
    coords, shape = (tuple(part[i] for i in kept) for part in source[1:])
    result = added_at(shape, coords, values)
    if not isinstance(a, sparse.spmatrix):
        return result
    return dense_like(a, result[:, None] if kept == [0] else result)
