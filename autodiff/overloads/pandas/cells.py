"""The cells of real pandas objects, read and replaced as arrays.

A *table* is a Series, a DataFrame or an Index. The first and the last have one column.
"""

from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas.handles import Unsupported, is_handle

TABLES = (pd.Series, pd.DataFrame, pd.Index)

Columns = Iterable[int] | None
"""Positions of columns. None is all of them."""


def columns_of(table: Any) -> list[Any]:
    """The array behind each column: NumPy's, or an extension array."""
    return list(table._iter_column_arrays()) if table.ndim == 2 else [table._values]


def labels_of(table: Any) -> list[Any]:
    return [] if isinstance(table, pd.Index) else table.axes


def have_same_labels(first: Any, second: Any) -> bool:
    pairs = zip(labels_of(first), labels_of(second))
    return first.shape == second.shape and all(a is b or a.equals(b) for a, b in pairs)


def as_floats(column: Any) -> np.ndarray:
    """A column in double precision, with NaN for whatever is no number."""
    if type(column) is pd.Categorical and column.categories.dtype.kind in "biuf":
        column = np.asarray(column)
    kind = column.dtype.kind
    if type(column) is not np.ndarray:
        if kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)
    elif kind in "biufc":
        return column.astype(complex if kind == "c" else float, copy=False)
    elif kind == "O" and pd.api.types.infer_dtype(column) != "string":
        numbers = [x if issubclass(type(x), Number | np.bool_) else np.nan for x in column]
        return np.array(numbers, complex if complex in map(type, numbers) else float)
    return np.broadcast_to(np.nan, len(column))


def cells_of(table: Any, columns: Columns = None) -> np.ndarray:
    """The numbers in these columns, with as many axes as `table`."""
    arrays = columns_of(table)
    if table.ndim == 1:
        return as_floats(arrays[0])
    chosen = [
        as_floats(x) for x in (arrays if columns is None else map(arrays.__getitem__, columns))
    ]
    return np.stack(chosen, axis=1) if chosen else np.empty((len(table), 0))


def coded_columns(table: Any) -> np.ndarray:
    """For each column, whether it holds a handle."""
    return np.atleast_1d(is_handle(cells_of(table)).any(axis=0))


def dtypes_of(table: Any, columns: Columns = None) -> list[Any]:
    arrays = columns_of(table)
    return [arrays[j].dtype for j in (range(len(arrays)) if columns is None else columns)]


def common_dtype(dtypes: Iterable[Any]) -> np.dtype | None:
    """The dtype that holds columns of these dtypes, if all are NumPy's and numeric."""
    distinct = set(dtypes)
    if distinct and all(isinstance(x, np.dtype) and x.kind in "biufc" for x in distinct):
        return np.result_type(*distinct)
    return None


def with_columns(table: Any, columns: Columns, arrays: Iterable[Any]) -> Any:
    """A table with the labels of `table`, and `arrays` in the place of these columns."""
    arrays = list(arrays)
    if table.ndim == 1:
        labels = {} if isinstance(table, pd.Index) else {"index": table.index}
        kind = type(table) if labels else pd.Index
        return kind(arrays[0], name=table.name, dtype=arrays[0].dtype, **labels)
    dtypes = {x.dtype for x in arrays}
    if len(arrays) == table.shape[1] and len(dtypes) == 1 and common_dtype(dtypes) is not None:
        block = np.stack(arrays).T
        return table._constructor(block, table.index, table.columns, copy=False).__finalize__(table)
    result = table.copy(deep=False)
    for j, array in zip(range(len(arrays)) if columns is None else columns, arrays):
        result.isetitem(j, pd.Series(array, table.index, array.dtype))
    return result


def split(cells: np.ndarray) -> list[np.ndarray]:
    """The columns of what `cells_of` gives."""
    return [cells] if cells.ndim == 1 else list(cells.T)


def with_cells(table: Any, columns: Columns, cells: np.ndarray, where: Any = True) -> Any:
    """`table` with `cells` in these columns, `where` that is true. An object column stays one."""
    old = columns_of(table)
    positions = range(len(old)) if columns is None else list(columns)
    masks = split(np.broadcast_to(where, cells.shape))

    def column(j: int, new: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if old[j].dtype == object:
            return np.where(mask, new.astype(object), old[j])
        return new if mask.all() else np.where(mask, new, as_floats(old[j]))

    return with_columns(table, positions, map(column, positions, split(cells), masks))


def with_dtypes_of(table: Any, model: Any) -> Any:
    wanted = dtypes_of(model)
    changed = [j for j, dtype in enumerate(dtypes_of(table)) if dtype != wanted[j]]
    arrays = columns_of(table)
    cast = [pd.Series(arrays[j]).astype(wanted[j])._values for j in changed]
    return with_columns(table, changed, cast) if changed else table


def widened(table: Any) -> Any:
    """`table`, with room for a handle in each column of floats."""
    arrays = columns_of(table)
    narrow = [j for j, x in enumerate(arrays) if x.dtype.kind == "f" and x.dtype != np.float64]
    return with_columns(table, narrow, [as_floats(arrays[j]) for j in narrow]) if narrow else table


def require_equal(found: Any, expected: Any) -> None:
    if np.shape(found) != np.shape(expected) or not np.array_equal(found, expected, equal_nan=True):
        raise Unsupported
