"""The stand-ins for pandas objects, and the conversions between them, Tensors and handles."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from pandas._libs.indexing import NDFrameIndexerBase as Indexer
from pandas.core import window
from pandas.core.groupby import GroupBy
from pandas.core.resample import Resampler

from autodiff.overloads.pandas import PandasStandIn, cells, handles
from autodiff.overloads.pandas.cells import TABLES, Columns
from autodiff.overloads.pandas.handles import Sources, Unsupported, is_handle
from autodiff.tape import Tensor, as_operand, concretise_unguarded, is_tracked, walker
from autodiff.tape.context import context, unfollowed
from gradients.operation import Array
from gradients.rules.arithmetic import cast

GROUPS = (GroupBy, Resampler)
WINDOWS = (window.Rolling, window.Expanding, window.ExponentialMovingWindow, window.Window)
HELPERS = (*GROUPS, *WINDOWS, Indexer)
"""Objects that work on a table, which is their attribute `obj`."""

_set, _set_class = object.__setattr__, vars(object)["__class__"].__set__
_by_real: "WeakValueDictionary[int, Table]" = WeakValueDictionary()


class Table(PandasStandIn):
    """The stand-in for a Series, a DataFrame or an Index with tracked cells.

    A real table becomes one in place when a tracked value is written into it, and turns back in
    place too. So everyone who holds it sees the write, and nobody reads its bare numbers.

    Attributes:
        _real: A real table with the numbers.
        _coded: One with the same labels, and a handle in each tracked cell.
        _sources: What the handles name.
        _owns_coded: Whether no other table shares the memory of `_coded`.
    """

    _coded: Any
    _sources: Sources
    _owns_coded: bool

    def __init__(self, real: Any, coded: Any, sources: Sources) -> None:
        state = {"_real": real, "_coded": coded, "_sources": sources, "_owns_coded": False}
        _set(self, "__dict__", state)
        _by_real[id(real)] = self

    def __is_tracked__(self) -> bool:
        return any(map(is_tracked, self._sources.values()))

    def __unlift__(self) -> Any:
        real = self._real
        _by_real.pop(id(real), None)
        vars(real).get("_item_cache", {}).clear()  # pandas 2 ties those columns to `real`
        _set(self, "__dict__", vars(real))
        _set_class(self, type(real))
        return self


class Helper(PandasStandIn):
    """The stand-in for one of the `HELPERS`, such as a GroupBy, of the table `_table`.

    An exponential window may have a tracked `_smoothing` factor, and then a real table.
    """

    _table: Any
    _smoothing: Array | None

    def __init__(self, real: Any, table: Any, smoothing: Array | None = None) -> None:
        vars(self).update(_real=real, _table=table, _smoothing=smoothing)

    def __is_tracked__(self) -> bool:
        has_cells = type(self._table) is Table and self._table.__is_tracked__()
        return has_cells or is_tracked(self._smoothing)

    def __unlift__(self) -> Any:
        return self._real


def lift_in_place(table: Any) -> Table:
    """Turn a real table into a Table without handles."""
    if type(table) is not Table:
        real = object.__new__(type(table))
        _set(real, "__dict__", vars(table))
        coded = cells.widened(real).copy(deep=False)
        _set_class(table, Table)
        Table.__init__(table, real, coded, {})
        if context.scope is not None:
            context.scope.roots.append(table)
    return table


def stand_in_of(real: Any) -> Any:
    """The Table that `real` belongs to, or else `real`."""
    return _by_real.get(id(real), real)


def rebound(helper: Any, table: Any) -> Any:
    """A helper like the real `helper`, for another table with the same labels."""
    if isinstance(helper, Indexer):
        twin = type(helper)(helper.name, table)
        vars(twin).update(vars(helper))
        return twin
    twin = object.__new__(type(helper))
    vars(twin).update(vars(helper), obj=table, _cache={})
    if "_groupby" in vars(helper):  # the Resampler of a GroupBy
        twin._groupby = rebound(helper._groupby, table)
    return twin


def table_of(value: Any) -> Any:
    """The table that a helper works on. Any other value stays itself."""
    if type(value) is Helper:
        return value._table
    return value.obj if issubclass(type(value), HELPERS) else value


def real_of(value: Any) -> Any:
    return value._real if issubclass(type(value), PandasStandIn) else value


def coded_of(value: Any, sources: Sources) -> Any:
    """`value` with handles for its tracked numbers, whose sources are added to `sources`."""
    kind = type(value)
    if kind is Table:
        sources.update(value._sources)
        return value._coded
    if kind is Helper:
        return rebound(value._real, coded_of(value._table, sources))
    if issubclass(kind, Tensor):
        return handles.encode(copy(as_operand(value)), sources)
    return cells.widened(value) if issubclass(kind, pd.Series | pd.DataFrame) else value


def tracked_columns(table: Any) -> np.ndarray:
    """For each column of a table, whether it has a tracked cell."""
    if type(table) is Table:
        return cells.coded_columns(table._coded)
    return np.zeros(table.shape[1] if table.ndim == 2 else 1, bool)


def numbers(table: Any, columns: Columns = None, missing: Any = None) -> Array:
    """These columns as one array, which must not be written. `missing` replaces NaN."""
    real = real_of(table)
    dtypes, expected = cells.dtypes_of(real, columns), cells.cells_of(real, columns)
    found, sources = expected, {}
    if type(table) is Table:
        found, sources = cells.cells_of(table._coded, columns), table._sources
        sources = handles.sources_of(found, sources)
        plain = handles.decode(found, handles.plain_sources(sources))
        if not np.array_equal(plain, expected, equal_nan=True):  # it may yet be rounded
            for column, wanted, dtype in zip(*map(cells.split, (plain, expected)), dtypes):
                narrow = dtype.kind == "f" and getattr(dtype, "numpy_dtype", dtype)
                if not np.array_equal(column.astype(narrow or column.dtype), wanted, True):
                    raise Unsupported("after a write to a table that shares its memory")
    if missing is not None:
        found = np.where(np.isnan(found), missing, found)
    values, dtype = handles.decode(found, sources), cells.common_dtype(dtypes)
    return values if dtype is None else cast(values, dtype)


def present(table: Any, columns: Columns = None) -> np.ndarray:
    """Where these columns hold a number."""
    return ~np.isnan(cells.cells_of(real_of(table), columns))


def computed(real: Any, values: Array, columns: Columns = None, scale: Any = lambda: 0) -> Any:
    """The stand-in for pandas' own result `real`, if a rule found `values` for these columns.

    Where `real` is NaN, `values` may hold anything: the guarded pattern of missing inputs decides
    that. `scale()` is the size of the inputs, against which rounding errors are judged.
    """
    if not is_tracked(values):
        return real
    is_table = isinstance(real, TABLES)
    if is_table:
        expected, dtypes = cells.cells_of(real, columns), cells.dtypes_of(real, columns)
        if any(dtype.kind not in "biufcO" for dtype in dtypes):
            raise Unsupported(f"with a result of dtype {dtypes[0]}")
    else:
        expected = np.asarray(np.nan if real is pd.NA else real)
        dtypes = [expected.dtype]
        if expected.dtype.kind not in "biufc":
            raise Unsupported
    if values.shape != expected.shape:
        values = np.broadcast_to(values, expected.shape)
    known = ~np.isnan(expected)
    _require_close(np.asarray(concretise_unguarded(values))[known], expected[known], dtypes, scale)
    if (dtype := cells.common_dtype(dtypes)) is not None:
        values = cast(values, dtype)
    if not is_table:
        if not known.all():
            handles.missing_entries(values)
            return np.where(known, values, np.nan) if known.ndim else real
        return values if isinstance(real, np.ndarray) else _like_scalar(values, real)
    sources: Sources = {}
    coded = cells.with_cells(real, columns, np.asarray(handles.encode(values, sources)), known)
    ours = cells.with_cells(real, columns, np.array(concretise_unguarded(values)), known)
    return Table(cells.with_dtypes_of(ours, real), coded, sources) if known.any() else real


def _require_close(found: Any, expected: Any, dtypes: Any, scale: Callable[[], Any]) -> None:
    narrow = any(dtype.kind == "f" and np.dtype(dtype.type).itemsize < 8 for dtype in dtypes)
    tolerance = 1e-3 if narrow or found.dtype == np.float32 else 1e-6
    size = np.max(np.abs(expected + 0.0), where=np.isfinite(expected), initial=0)
    if not np.allclose(found, expected, 0, tolerance * size):
        if not np.allclose(found, expected, 0, tolerance * max(size, scale())):
            raise Unsupported


def _like_scalar(value: Array, model: Any) -> Array:
    value = value[()] if isinstance(value, np.ndarray) else value
    return (
        cast(value, model.dtype)
        if isinstance(model, np.generic)
        else cast(value, np.dtype(type(model))).item()
    )


def paired(real: Any, coded: Any, sources: Sources) -> Any:
    """One result from those of two calls that only moved cells: on numbers, and on handles."""
    if isinstance(real, TABLES):
        return _paired_tables(real, coded, sources)
    if isinstance(real, HELPERS):
        table = paired(real.obj, coded.obj, sources)
        return Helper(real, table) if type(table) is Table else real
    if isinstance(real, Iterator):
        return (unfollowed(paired, a, b, sources) for a, b in zip(real, coded))
    if isinstance(coded, float) and is_handle(coded):
        value = _like_scalar(handles.entry(coded, sources), real)
        cells.require_equal(concretise_unguarded(value), real)
        return value
    if type(real) is np.ndarray and real.dtype.kind != "O":
        cells.require_equal(coded, real)
    elif (parts := walker.items(real)) is not None:
        others = walker.items(coded)
        if others is None or len(others) != len(parts):
            raise Unsupported
        return walker.rebuilt(real, [paired(a, b, sources) for a, b in zip(parts, others)])
    elif real is not coded and not _is_same(real, coded):
        raise Unsupported
    return real


def _is_same(first: Any, second: Any) -> bool:
    with suppress(TypeError, ValueError):
        return bool(first == second or (first != first and second != second))
    return False


def _paired_tables(real: Any, coded: Any, sources: Sources) -> Any:
    if stand_in_of(real) is not real:
        return stand_in_of(real)
    if not isinstance(coded, TABLES) or not cells.have_same_labels(real, coded):
        raise Unsupported
    found = cells.cells_of(coded)
    named = is_handle(found)
    cells.require_equal(found[~named], cells.cells_of(real)[~named])  # `numbers` checks the rest
    for ours, theirs in zip(cells.columns_of(coded), cells.columns_of(real)):
        if ours.dtype == object and any(map(_holds_handle, ours)):
            raise Unsupported("with several watched values in one cell")
        if theirs.dtype.kind in "biufc" or theirs.dtype == object or ours is theirs:
            continue
        if not is_handle(cells.as_floats(ours)).any():  # text or dates, unlike watched categories
            if ours.dtype != theirs.dtype or not pd.array(theirs).equals(pd.array(ours)):
                raise Unsupported
    return Table(real, coded, handles.sources_of(found, sources)) if named.any() else real


def _holds_handle(cell: Any) -> bool:
    """Whether a cell is a container, with a handle somewhere inside."""
    if type(cell) is str or isinstance(cell, float):
        return False
    found: list[bool] = []

    def note(leaf: Any) -> Any:
        found.append(_is_coded(leaf))
        return leaf

    walker.mapped(cell, note, skip=())
    return any(found)


def _is_coded(value: Any) -> bool:
    if issubclass(type(value), TABLES):
        return bool(cells.coded_columns(value).any())
    is_float = issubclass(type(value), float) or (
        type(value) is np.ndarray and value.dtype == float
    )
    return is_float and bool(is_handle(value).any())


def decoded(coded: Any, sources: Sources) -> Any:
    """What pandas made of handles alone, with Tensors and stand-ins in their place."""

    def leaf(value: Any) -> Any:
        if issubclass(type(value), TABLES):
            return _decoded_table(value, sources)
        if not _is_coded(value):
            return value
        if isinstance(value, float):
            found = handles.entry(value, sources)
            return found.item() if type(value) is float else found
        return copy(handles.decode(value, sources))

    return walker.mapped(coded, leaf, skip=())


def _decoded_table(coded: Any, sources: Sources) -> Any:
    for j, column in enumerate(cells.columns_of(coded)):
        if column.dtype == object and any(map(_holds_handle, column)):  # these cells get Tensors
            boxed = (decoded(x, sources) if _holds_handle(x) else x for x in column)
            coded = cells.with_columns(coded, [j], [np.fromiter(boxed, object, len(column))])
    columns = np.flatnonzero(cells.coded_columns(coded)).tolist()
    if not columns:
        return coded
    found = cells.cells_of(coded, columns)
    sources = handles.sources_of(found, sources)
    real, plain = coded, handles.plain_sources(sources)
    if len({np.result_type(x) for x in plain.values()}) == 1:
        real = cells.with_cells(
            real, columns, np.array(handles.decode(found, plain)), is_handle(found)
        )
    else:  # each column has a dtype of its own
        for j, column in zip(columns, cells.split(found)):
            values = np.array(handles.decode(column, plain)).reshape(-1, *[1] * (coded.ndim - 1))
            real = cells.with_cells(real, [j], values, is_handle(column).reshape(values.shape))
    if "name" in vars(coded):  # pandas tells a group its key
        _set(real, "name", coded.name)
    return Table(real, coded, sources) if any(map(is_tracked, sources.values())) else real
