"""Making sparse matrices, converting them, and joining them."""

import inspect
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.overloads.scipy.sparse.dense import as_dense
from autodiff.overloads.scipy.sparse.entries import (
    CLASSES,
    FORMATS,
    Entries,
    entries,
    filled,
    format_of,
    holding,
    is_scalar,
    method,
    moved,
    notice,
    plain,
    replace,
)
from autodiff.overloads.table import overload, overload_each
from autodiff.overloads.tools import concretise_tree, operand, setting
from autodiff.tape import is_watched
from autodiff.tape.context import unfollowed
from gradients.operation import Array


def _construct(
    cls: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any
) -> Any:
    shape, options = setting(shape), setting(options)
    if isinstance(arg1, tuple) and all(map(is_scalar, arg1)):
        return unfollowed(cls, setting(arg1), shape, dtype, **options)
    if cls._format in ("lil", "dok") and getattr(arg1, "_format", None) == cls._format:
        source = arg1 if dtype is None else astype(arg1, dtype, copy=False)
        return unfollowed(cls, with_values(source, np.copy) if copy else source, **options)
    if _lends_data(arg1, cls._format) and shape in (None, arg1._shape) and not options:
        arg1, shape = _stored_form(arg1, cls._format), arg1._shape
    if not isinstance(arg1, tuple):
        source = entries(arg1 if sparse.issparse(arg1) else as_dense(arg1))
        if issubclass(cls, sparse.spmatrix) and len(source.shape) == 1:
            row = np.zeros_like(source.coords[0])
            source = Entries(source.values, (row, *source.coords), (1, *source.shape))
        source = source.summed()
        numbered = unfollowed(cls, source.numbered(arg1, "coo"), shape, **options)
        return filled(numbered, _typed(source.values, dtype))
    values, pattern = _typed(operand(arg1[0]), dtype), concretise_tree(arg1[1:])
    blank = np.zeros(values.shape, values.dtype)
    if len(pattern) == 1 and cls._format not in ("coo", "dia"):
        triplets = _construct(sparse.coo_array, (values, *pattern), shape)
        return _construct(cls, triplets, **options)
    result = unfollowed(cls, (blank, *pattern), shape, copy=True, **options)
    values = np.copy(values) if copy else values
    values = values if cls._format in ("coo", "dia") else values[...]  # SciPy prunes the others
    return holding(result, values if values.ndim == result.data.ndim else values[None])


def _lends_data(a: Any, format: str) -> bool:
    """Whether SciPy can convert `a` without a copy, so that a write reaches both matrices."""
    if not sparse.issparse(a) or len(a._shape) != 2 or a._format in ("lil", "dok"):
        return False
    return a._format == format or (format == "coo" and a._format in ("csr", "csc"))


def _stored_form(a: Any, format: str) -> tuple[Any, ...]:
    """The constructor's argument for a matrix on the same `data`."""
    notice(a)
    if format == "coo":
        return a.data, entries(a).coords
    return (a.data, a.offsets) if format == "dia" else (a.data, a.indices, a.indptr)


def _class_like(a: Any, format: str) -> Any:
    return getattr(sparse, format + ("_matrix" if isinstance(a, sparse.spmatrix) else "_array"))


def _typed(values: Array, dtype: Any) -> Array:
    return values if dtype is None else values.astype(dtype, copy=False)


for _class in CLASSES:
    overload(_class, reason="speed")(partial(_construct, _class))


def _convert(format: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    if a._format == format != "bsr":
        return copy(a) if any(args) or kwargs.get("copy") else a
    if format == "coo" and _lends_data(a, format) and not _copies(a, *args, **kwargs):
        return _construct(_class_like(a, format), a)
    return moved(methodcaller(f"to{format}", *args, **kwargs), a)


def _copies(a: Any, copy: Any = None) -> bool:
    """The default of `tocoo` varies with the format, and with SciPy's release."""
    return bool(
        inspect.signature(type(a).tocoo).parameters["copy"].default if copy is None else copy
    )


def _move(name: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    return moved(methodcaller(name, *concretise_tree(args), **concretise_tree(kwargs)), a)


for _name in FORMATS:
    method(f"to{_name}")(partial(_convert, _name))
for _name in ("reshape", "diagonal", "getrow", "getcol"):
    method(_name)(partial(_move, _name))
overload_each(
    "scipy.sparse",
    "tril triu",
    lambda f, A, *args, **kwargs: moved(f, A, *args, **kwargs),
    reason="speed",
)


def with_values(a: Any, change: Callable[[Array], Array]) -> Any:
    """A new matrix with the same pattern. `change` must be additive, or the entries summed."""
    if a._format in ("lil", "dok"):
        source = entries(a)
        return source._replace(values=change(source.values)).matrix(a, a._format)
    notice(a)
    result = object.__new__(type(a))
    for name, member in vars(a).items():
        if name == "coords":
            member = tuple(np.copy(plain(c)) for c in member)
        elif name in ("indices", "indptr", "offsets"):
            member = np.copy(plain(member))
        setattr(result, name, member)
    return holding(result, change(operand(a.data)))


@method("copy", reason="speed")
def copy(a: Any) -> Any:
    return with_values(a, np.copy)


@method("astype", reason="speed")
def astype(a: Any, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
    if not copy and np.dtype(dtype) == a.dtype:
        return a
    return with_values(a, lambda values: values.astype(dtype, casting=casting))


@method("transpose")
def transpose(a: Any, axes: Any = None, copy: bool = False) -> Any:
    format = {"csr": "csc", "csc": "csr", "coo": "coo"}.get(a._format)
    if format is None or len(a._shape) != 2 or axes is not None:
        return _move("transpose", a, axes)
    data, *pattern = _stored_form(a, format)
    form = (data, pattern[0][::-1]) if format == "coo" else (data, *pattern)
    return _construct(_class_like(a, format), form, a._shape[::-1], copy=copy)


@method("toarray")
def toarray(a: Any, order: str | None = None) -> Array:
    result = entries(a).dense()
    by_columns = order == "F" or (order is None and a._format == "csc")
    return np.copy(result, "F") if by_columns else result


def _keys_in_storage(a: Any, source: Entries) -> np.ndarray:
    """They increase if `a` is in canonical form."""
    return (source.transposed() if a._format == "csc" else source).keys()


@method("sum_duplicates", reason="speed")
def sum_duplicates(a: Any) -> None:
    source = entries(a)
    if np.any(np.diff(_keys_in_storage(a, source)) <= 0) and a._format != "bsr":
        source = source.summed()
        replace(a, source.where(np.argsort(source.keys())).matrix(a, a._format))


@method("sort_indices", reason="speed")
def sort_indices(a: Any) -> None:
    source = entries(a)
    keys = _keys_in_storage(a, source)
    if np.any(np.diff(keys) < 0) and a._format != "bsr":
        order = np.argsort(keys, kind="stable")
        form = source.values[order], plain(a.indices)[order], a.indptr
        replace(a, _construct(type(a), form, a._shape))


@method("eliminate_zeros")
def eliminate_zeros(a: Any) -> None:
    """A watched zero stays: it has a gradient."""
    if not is_watched(operand(a.data)):
        source = entries(a)
        replace(a, source.where(concretise_tree(source.values != 0)).matrix(a, a._format))


@overload("scipy.sparse.find", reason="speed")
def find(A: Any) -> tuple[Array, Array, Array]:
    """A watched zero is found too."""
    source = entries(A).summed()
    if not is_watched(source.values):
        source = source.where(concretise_tree(source.values != 0))
    source = source.where(np.argsort(source.keys()))
    return source.coords[0], source.coords[1], source.values


class _Numbering:
    """Numbers the values of several arguments in turn, for a function that moves them all."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.next = 1

    def _take(self, values: Array) -> int:
        self.parts.append(values.reshape(-1))
        self.next += values.size
        return self.next - values.size

    def dense(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and not all(map(is_scalar, value)):
            return [self.dense(part) for part in value]
        values = operand(value)
        return self._take(values) + np.arange(values.size, dtype=float).reshape(values.shape)

    def block(self, block: Any) -> Any:
        if block is None:
            return None
        if not sparse.issparse(block):
            return self.dense(as_dense(block)) if is_watched(as_dense(block)) else self._few(block)
        source = entries(block).summed()
        return source.numbered(block, format_of(block), self._take(source.values))

    def _few(self, block: Any) -> Any:
        source = entries(block)
        numbers = source.numbered(None, "coo", self._take(source.values))
        return unfollowed(numbers.toarray)

    def fill(self, function: Any, first: Any, dtype: Any, **options: Any) -> Any:
        numbered = unfollowed(function, first, **setting(options))
        return filled(numbered, _typed(np.concatenate(self.parts), dtype))


def _diags(
    function: Any,
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Any:
    numbering = _Numbering()
    options = {"offsets": offsets, "shape": shape, "format": format, "dtype": dtype}
    return numbering.fill(function, numbering.dense(diagonals), **options)


def _join(function: Any, blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    numbering = _Numbering()
    if function.__name__ in ("bmat", "block_array"):
        numbered = [[numbering.block(block) for block in row] for row in blocks]
    else:
        numbered = [numbering.block(block) for block in blocks]
    return numbering.fill(function, numbered, format=format, dtype=dtype)


overload_each("scipy.sparse", "diags diags_array", _diags, reason="jit")
overload_each("scipy.sparse", "bmat block_array hstack vstack", _join, reason="compiled")


@overload("scipy.sparse.block_diag", reason="speed")
def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Any:
    return _join(sparse.block_diag, mats, format, dtype)


@overload("scipy.sparse.kron", reason="speed")
def kron(A: Any, B: Any, format: str | None = None) -> Any:
    a, b = entries(A), entries(B)
    if len(a.shape) != 2 or len(b.shape) != 2:
        return NotImplemented
    coords = tuple(
        (outer.astype(np.intp)[:, None] * length + inner).ravel()
        for outer, inner, length in zip(a.coords, b.coords, b.shape)
    )
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    product = Entries((a.values[:, None] * b.values).reshape(-1), coords, shape)
    arrays = [x for x in (A, B) if isinstance(x, sparse.sparray)]
    return product.matrix(arrays[0] if arrays else unfollowed(sparse.eye, 1), format or "coo")
