"""Rules for calls that only rearrange cells: pandas makes each call again, on handles.

Selection, alignment, joins and reshaping need no code of their own, only their names here.
"""

from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas import aliasing, cells, handles, tables
from autodiff.overloads.pandas.calls import (
    WRITING,
    Call,
    concretised,
    dispatch,
    is_callback,
    mapped,
    method,
    rule,
    run_plain,
    with_plain_callbacks,
)
from autodiff.overloads.pandas.handles import Sources, Unsupported
from autodiff.overloads.pandas.tables import Helper, Table, coded_of, real_of, table_of
from autodiff.overloads.tools import spelled
from autodiff.tape import Tensor, concretise, concretise_unguarded, is_watched
from autodiff.tape.context import note_effect
from gradients.rules.arithmetic import cast

# The parameters that hold cells, beside the first. All others are labels, keys and options.
_DATA = frozenset("data value other objs right fill_value values arg func".split())  # noqa: SIM905
# For each function, the parameters that name columns whose values it looks at.
KEYS = {
    name: parameters.split()
    for names, parameters in {
        "merge join merge_asof merge_ordered": "on left_on right_on by left_by right_by",
        "groupby sort_values": "by",
        "rolling resample": "on",
        "set_index": "keys",
        "pivot pivot_table nlargest nsmallest": "index columns",
        "drop_duplicates": "subset",
    }.items()
    for name in names.split()
}


def key_columns(call: Call, table: Any) -> list[int]:
    """The positions of the tracked columns of `table` whose values the call looks at."""
    if call.name not in KEYS or type(table) is not Table or table.ndim == 1:
        return []
    given = [call.option(name) for name in KEYS[call.name]]
    labels = [y for x in given for y in (x if isinstance(x, list) else [x]) if y is not None]
    if call.name == "drop_duplicates":
        labels = list(table.columns) if given == [None] else [*labels, *np.ravel(given)]
    elif call.name.startswith("merge") and not labels and call.option("how") != "cross":
        if not (call.option("left_index") or call.option("right_index")):
            labels = list(
                call.owner.columns.intersection(pd.DataFrame(real_of(call.option("right"))).columns)
            )
    named = set(filter(pd.api.types.is_hashable, labels))
    tracked = tables.tracked_columns(table)
    return [j for j, label in enumerate(table.columns) if tracked[j] and label in named]


def coded_call(call: Call, sources: Sources) -> Call:
    """The call with handles for its tracked cells, and plain values for its labels and keys."""

    def coded(leaf: Any) -> Any:
        result = coded_of(leaf, sources)
        if keys := key_columns(call, leaf):
            concretised(tables.numbers(leaf, keys))
            plain = cells.columns_of(leaf._real)
            result = cells.with_columns(result, keys, [plain[j] for j in keys])
        return result

    arguments = call.bound.arguments
    first = next(iter(arguments), None)
    return call.changed(
        **{
            name: mapped(value, coded) if name in _DATA or name == first else concretised(value)
            for name, value in arguments.items()
        }
    )


def _run_coded(call: Call) -> Any:
    try:
        with np.errstate(all="ignore"):
            return call.run()
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Unsupported from error


@rule(
    """__iter__ __getattr__ get xs take head tail filter drop dropna squeeze item
    loc iloc at iat itertuples tolist to_list to_dict to_frame to_series copy T
    transpose stack unstack melt pivot wide_to_long lreshape explode repeat shift reindex
    reindex_like align asfreq asof truncate between_time at_time sort_index set_index reset_index
    set_axis set_names rename rename_axis add_prefix add_suffix droplevel swaplevel reorder_levels
    to_period to_timestamp tz_localize tz_convert concat merge join merge_asof merge_ordered
    combine_first fillna ffill bfill infer_objects to_numeric from_dict get_dummies json_normalize
    from_records groupby resample rolling expanding set_flags"""
)
@rule(
    """__getitem__ __getattr__ __iter__ first last nth head tail take get_group shift ffill bfill
    asfreq nearest rolling expanding resample""",
    of="groups",
)
@rule("__iter__", of="windows")
def move(call: Call) -> Any:
    call, sources = with_plain_callbacks(call), Sources()
    real = call.real()
    return tables.paired(real, _run_coded(coded_call(call, sources)), sources)


@rule("construct")
def construct(call: Call) -> Any:
    sources: Sources = {}
    plain = call.changed(data=mapped(call.option("data"), _numbers))
    real, coded = plain.real(), coded_call(call, sources)
    dtype = call.option("dtype")
    if dtype is not None and pd.api.types.pandas_dtype(dtype).kind in "fc":
        coded = coded.changed(dtype=None)
    result = tables.paired(real, _run_coded(coded), sources)
    aliasing.note_shared_inputs(call.option("data"), plain.option("data"), real)
    return result


@rule("Index")
def construct_index(call: Call) -> Any:
    """Labels are best plain, and only a gradient is worth more."""
    if not any(map(is_watched, call.tensors())):
        raise Unsupported
    return construct(call)


@rule("to_xarray")
def to_xarray(call: Call) -> Any:
    import xarray

    convert = (
        xarray.DataArray.from_series if call.owner.ndim == 1 else xarray.Dataset.from_dataframe
    )
    return call.followed(convert)(call.owner)


def _numbers(leaf: Any) -> Any:
    return np.array(concretise_unguarded(leaf)) if type(leaf) is Tensor and leaf.ndim else leaf


def _with_keys_called(call: Call, name: str) -> Call:
    """pandas calls a function that is given as a key, with the table."""

    def called(key: Any) -> Any:
        return call.followed(key)(table_of(call.owner)) if is_callback(key) else key

    key = call.option(name)
    if type(key) is tuple and any(map(is_callback, key)):
        return call.changed(**{name: tuple(map(called, key))})
    return call.changed(**{name: called(key)}) if is_callback(key) else call


@rule("__getitem__")
def select(call: Call) -> Any:
    owner, key = call.owner, call.args[1]
    if type(owner) is Table and owner.ndim == 2 and type(key) is str:  # the commonest call
        return tables.paired(owner._real[key], owner._coded[key], owner._sources)
    return move(_with_keys_called(call, "key") if "key" in call.bound.arguments else call)


@rule("iterrows items", always=True)
def iterate(call: Call) -> Any:
    """The loop may write a tracked value into the table, which pandas' generator must not see."""
    return move(call) if call.has_tensors() else run_plain(call.on(call.owner.copy(deep=False)))


@rule("select_dtypes")
def select_dtypes(call: Call) -> Any:
    """The coded copy has other dtypes."""
    return method(call.owner, "__getitem__", list(call.real().columns))


@rule(" ".join(WRITING))
def write(call: Call) -> Any:
    if call.name == "__setitem__":
        call = _with_keys_called(call, "key")
    target = table_of(call.owner)
    if not isinstance(target, cells.TABLES):
        raise Unsupported
    if call.name == "__setattr__" and not _names_cells(target, call.args[1]):
        return _set_attribute(target, *call.args[1:])
    if isinstance(target, pd.Index):
        raise Unsupported
    replaces = call.owner is target and target.ndim == 2 and type(call.args[1]) is str
    if not replaces:  # truth values need a column of their own
        call = call.map(
            lambda leaf: concretised(leaf) if leaf is not call.owner and _is_boolean(leaf) else leaf
        )
    table = tables.lift_in_place(target)
    if call.owner is not table and type(call.owner) is not Helper:
        call = call.on(Helper(tables.rebound(call.owner, table._real), table))
    try:
        if not table._owns_coded:
            vars(table).update(_coded=cells.widened(table._coded).copy(), _owns_coded=True)
        coded = coded_call(call, table._sources)
        with aliasing.writing(table, skip=replaces):
            try:
                result = _run_coded(coded)
            except Unsupported:
                call.on(_on_a_copy(call.owner)).real()  # pandas' own error, if there is one
                raise Unsupported("into a column that is not of floats") from None
            real = call.real()
        return tables.paired(real, result, table._sources)
    finally:
        if not table._sources:
            table.__unlift__()


def _is_boolean(leaf: Any) -> bool:
    return type(leaf) in (Tensor, Table) and leaf.ndim < 2 and leaf.dtype == bool


def _on_a_copy(owner: Any) -> Any:
    twin = table_of(owner)._real.copy()
    return tables.rebound(owner._real, twin) if type(owner) is Helper else twin


def _names_cells(table: Any, name: str) -> bool:
    is_member = isinstance(table, pd.Index) or hasattr(table.__class__, name)
    return not is_member and name in table.axes[-1]


def _set_attribute(table: Any, name: str, value: Any) -> None:
    """Labels, or an attribute of the user's, which may be anything."""
    if hasattr(table.__class__, name):
        value = concretised(value)
        if type(table) is Table:
            vars(table)["_coded"] = table._coded.copy(deep=False)
            setattr(table._coded, name, value)
    setattr(real_of(table), name, value)


def replace_contents(target: Any, result: Any) -> Any:
    """Give `target` the labels and cells of `result`, as an update in place does."""
    parent = aliasing.parent_of(real_of(target))
    if parent is None:
        aliasing.note_update(target)
    table = tables.lift_in_place(target)
    table._real._update_inplace(real_of(result).copy())
    sources: Sources = {}
    vars(table).update(_coded=coded_of(result, sources), _sources=sources, _owns_coded=False)
    if not sources:
        table.__unlift__()
    if parent is not None:
        method(tables.stand_in_of(parent[0]), "__setitem__", parent[1], target)
    return target


@rule("inplace")
def in_place(call: Call) -> Any:
    """Any call with `inplace=True`."""
    replace_contents(call.owner, dispatch(call.changed(inplace=False)))
    returns_self = aliasing.COPIES_ON_WRITE and call.name in _RETURN_SELF
    return call.owner if returns_self else None


_RETURN_SELF = ("fillna", "ffill", "bfill", "replace", "interpolate", "where", "mask", "clip")


@rule("sort_values nlargest nsmallest drop_duplicates sample")
def choose_rows(call: Call) -> Any:
    """Rows that are chosen by their values, or by a generator that must draw only once."""
    owner = call.owner
    if call.name != "sample" and owner.ndim == 2 and not key_columns(call, owner):
        return move(call)
    if not isinstance(owner, pd.Series | pd.DataFrame) or call.option("axis") in (1, "columns"):
        raise Unsupported
    relabel = call.option("ignore_index", False)
    call = with_plain_callbacks(call.changed(ignore_index=False) if relabel else call)

    def rows(plain: Call) -> np.ndarray:
        table = plain.owner
        named = (
            table.ndim == 2
            and any(table.index.names)
            and not table.columns.isin(table.index.names).any()
        )
        return plain.on(table.reset_index(drop=not named)).run().index.to_numpy()

    if call.name == "sample":
        if isinstance(call.option("weights"), pd.Series | str):
            raise Unsupported("with weights")
        numbered = real_of(owner).reset_index(drop=True)
        chosen = run_plain(call.on(numbered).map(concretised)).index
    else:
        chosen = call.decided(rows)
    result = method(owner, "take", chosen)
    return method(result, "reset_index", drop=True) if relabel else result


@rule("unique")
def unique(call: Call) -> Any:
    if not isinstance(call.owner, pd.Series):
        raise Unsupported
    return call.checked(method(call.owner, "drop_duplicates").to_numpy())


@rule("values to_numpy __array__")
def to_array(call: Call) -> Any:
    table, real = call.owner, call.real()
    if type(table) is not Table or type(real) is not np.ndarray:
        raise Unsupported
    if real.dtype == object:
        return tables.paired(real, table._coded.to_numpy(object), table._sources)
    if real.dtype.kind not in "biufc":
        raise Unsupported
    missing = concretised(call.option("na_value")) if call.name == "to_numpy" else None
    result = cast(tables.numbers(table, missing=missing), real.dtype)
    result = result.copy("F" if real.flags.fnc else "C")
    aliasing.note_shared_output(result, real, table._real)
    return result


@rule(
    """__len__ __bool__ __dir__ keys index columns axes shape ndim size dtype dtypes
    name names empty attrs flags nbytes memory_usage hasnans isna isnull notna notnull count
    first_valid_index last_valid_index _constructor _constructor_sliced _constructor_expanddim
    is_scalar is_list_like is_dict_like is_array_like is_hashable is_number is_float is_integer
    is_bool is_numeric_dtype is_float_dtype is_integer_dtype is_bool_dtype is_object_dtype
    is_complex_dtype is_string_dtype is_extension_array_dtype is_datetime64_any_dtype is_sparse"""
)
@rule("__len__ __dir__ size count ngroup ngroups cumcount groups indices ndim keys", of="groups")
@rule("count ndim", of="windows")
def describe(call: Call) -> Any:
    """Answers that depend only on labels, dtypes and the pattern of missing cells."""
    for leaf in call.leaves():
        if type(leaf) is Tensor and call.name.startswith(("isn", "notn")):
            handles.missing_entries(leaf)
    return call.real()


@rule(
    """idxmax idxmin argmax argmin argsort rank nunique duplicated isin equals searchsorted
    get_indexer get_loc is_unique is_monotonic_increasing is_monotonic_decreasing"""
)
@rule("idxmax idxmin rank nunique any all", of="groups")
@rule("rank", of="windows")
def decide(call: Call) -> Any:
    """Answers that are flat in the numbers."""
    return call.decided()


@rule("cut qcut")
def cut(call: Call) -> Any:
    """The bin of each number is flat in it. The edges and the labels need not be."""
    edges = call.option("bins" if call.name == "cut" else "q")
    concretised(call.option("labels"))
    if call.option("retbins"):
        is_given = call.name == "cut" and pd.api.types.is_list_like(edges)
        concretised(edges if is_given else call.args, "for the edges that `retbins` returns")
    return call.decided()


@rule("__contains__")
def contains(call: Call) -> Any:
    looks_at_numbers = isinstance(call.owner, pd.Index) or type(call.args[1]) is Tensor
    return call.decided() if looks_at_numbers else call.real()


@rule("__repr__ __str__ to_string to_markdown to_html to_latex to_csv to_json info")
@rule("__repr__ __str__", of="groups windows")
def show(call: Call) -> Any:
    tensors = list(call.tensors())
    note_effect("it makes text of a table whose numbers change\nShow its .to_numpy() instead.")
    for tensor in tensors:
        concretise(tensor)
    text = run_plain(call.map(real_of))
    call.followed(spelled)(tensors, str(text))  # None, if it went to a file
    return text
