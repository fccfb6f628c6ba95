"""Rules for calls that take a function, or the name of one: `apply`, `agg`, `assign` and so on.

pandas runs once, on the coded table. The function gets stand-ins and Tensors in the place of the
handles, and what it returns is coded again.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas import aliasing, cells, groups, handles
from autodiff.overloads.pandas.calls import (
    Call,
    argument,
    concretised,
    is_callback,
    mapped,
    method,
    named_like,
    rule,
    run_plain,
)
from autodiff.overloads.pandas.formulas import REDUCTIONS, by_segments
from autodiff.overloads.pandas.handles import Sources, Unsupported
from autodiff.overloads.pandas.moves import coded_call, move
from autodiff.overloads.pandas.tables import Table, coded_of, decoded, table_of
from autodiff.overloads.tools import inexact
from autodiff.tape import Tensor, concretise, concretise_unguarded, walker

_FEWEST = {"var": 2, "std": 2, "sem": 2, "skew": 3, "kurt": 4}  # entries, for a result but NaN
_MOVING = ("first", "last", "size", "count", "cumcount", "ngroup")  # right on handles as they are
_AGGREGATING = ("agg", "aggregate", "pivot_table", "crosstab")


class _Callbacks:
    """The functions that pandas gets in one call, and the sources of the handles they pass."""

    def __init__(self, call: Call) -> None:
        self.call, self.sources = call, Sources()
        # By the name of a reduction: the key of its results, and the cells of each group.
        self._postponed: dict[str, tuple[int, list[np.ndarray]]] = defaultdict(
            lambda: (handles.new_key(), [])
        )

    def replaced(self, spec: Any) -> Any:
        """A function, a name, or a list or dict of those, in the form that takes handles."""
        if isinstance(spec, dict):
            return {key: self.replaced(x) for key, x in spec.items()}
        if isinstance(spec, list | tuple):
            return [self.labelled(x) if isinstance(x, tuple) else self.replaced(x) for x in spec]
        name = _name_for(self.call, spec)
        if name is None:
            return self._function(spec) if callable(spec) else spec
        if name in _MOVING or (
            type(table_of(self.call.owner)) is not Table and self.call.name != "crosstab"
        ):
            return spec
        wrapper = partial(self._named, name)
        return named_like(spec, lambda part: wrapper(part), default=name)

    def labelled(self, pair: Any) -> Any:
        label, spec = (pair.column, pair.aggfunc) if isinstance(pair, pd.NamedAgg) else pair
        if getattr(pair, "args", None) or getattr(pair, "kwargs", None):
            raise Unsupported("with arguments in a NamedAgg")
        return label, self.replaced(spec)

    def _function(self, function: Callable[..., Any]) -> Any:
        followed = self.call.followed(function)
        # Here pandas tries single floats first, and the whole Series if that fails. A Tensor has
        # methods that a float lacks, so the first cell is tried as a float too.
        name = self.call.name
        tries_floats = name == "transform" or (
            name in _AGGREGATING and not aliasing.COPIES_ON_WRITE
        )

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            nonlocal tries_floats
            args = decoded(args, self.sources)
            if tries_floats and type(args[0]) is Tensor and not args[0].ndim:
                followed(concretise_unguarded(args[0]), *args[1:], **kwargs)
                tries_floats = False
            return mapped(followed(*args, **kwargs), self._coded)

        return named_like(function, wrapper)

    def _coded(self, leaf: Any) -> Any:
        leaf = argument(leaf)
        if type(leaf) is Tensor and leaf.dtype == bool:
            return concretise(leaf)
        return coded_of(leaf, self.sources) if type(leaf) in (Tensor, Table) else leaf

    def _named(self, name: str, part: Any) -> Any:
        """A reduction of one group is put off, so that one formula serves all groups."""
        if not isinstance(part, pd.Series | pd.DataFrame):
            raise TypeError(f"{name} needs a table")
        if name not in REDUCTIONS or part.ndim == 2 or not cells.coded_columns(part).any():
            return mapped(method(decoded(part, self.sources), name), self._coded)
        found = cells.cells_of(part)
        found = found[~np.isnan(found)]
        if len(found) < _FEWEST.get(name, 1):
            return np.nan
        key, parts = self._postponed[name]
        parts.append(found)
        return handles.handle(key, len(parts) - 1)[()]

    def result(self, coded: Any) -> Any:
        for name, (key, parts) in self._postponed.items():
            x = inexact(handles.decode(np.concatenate(parts), self.sources))
            ends, rows = np.cumsum(list(map(len, parts))), np.arange(len(x))
            bounds = np.append(0, ends[:-1]), ends
            self.sources[key] = by_segments(REDUCTIONS[name], x, rows >= 0, rows, bounds)
            if handles.missing_entries(self.sources[key]).any():
                raise Unsupported(f"where {name} is not defined")
        return decoded(coded, self.sources)


def _name_for(call: Call, function: Any) -> str | None:
    """The name of the method that pandas takes `function` for, if any."""
    if isinstance(function, str):
        return function
    if aliasing.COPIES_ON_WRITE or not callable(function) or not pd.api.types.is_hashable(function):
        return None
    translates = call.name in _AGGREGATING or (call.kind == "groups" and call.name == "transform")
    return pd.core.common.get_cython_func(function) if translates else None


def _is_plain(call: Call, *specs: Any) -> bool:
    """Whether no Tensor can come of this call."""
    functions = walker.leaves([[getattr(x, "aggfunc", x) for x in specs]])
    return not any(map(is_callback, functions)) and not call.has_tensors()


@rule("apply agg aggregate transform map applymap combine", always=True)
@rule("apply agg aggregate transform filter", of="groups", always=True)
@rule("apply agg aggregate", of="windows", always=True)
def apply(call: Call) -> Any:
    parameter = next((x for x in ("func", "arg", "mapper") if call.option(x) is not None), None)
    spec: Any = parameter and call.option(parameter)
    owner = call.owner
    if _is_plain(call, spec, *call.kwargs.values()):
        return run_plain(call)
    if call.name == "map" and not callable(spec):  # a look-up, with the cells for keys
        return move(call.on(concretised(owner)))
    if (name := _name_for(call, spec)) is not None:
        return _by_name(call, name, parameter)
    if type(spec) is np.ufunc and call.kind == "tables" and len(call.args) + len(call.kwargs) == 2:
        return spec(owner)
    callbacks = _Callbacks(call)
    if spec is None:  # named aggregations
        is_pair = lambda x: isinstance(x, tuple | pd.NamedAgg)
        changes = {
            key: callbacks.labelled(x) if is_pair(x) else callbacks.replaced(x)
            for key, x in call.kwargs.items()
            if key not in call.bound.signature.parameters
        }
    else:
        changes = {str(parameter): callbacks.replaced(spec)}
    if call.name == "combine":
        changes["other"] = coded_of(call.option("other"), callbacks.sources)
    # Further arguments go to the function as they are.
    return callbacks.result(call.on(coded_of(owner, callbacks.sources)).changed(**changes).run())


def _by_name(call: Call, name: str, parameter: Any) -> Any:
    args, kwargs = call.args[2:], {key: x for key, x in call.kwargs.items() if key != parameter}
    function = getattr(call.owner.__class__, name, None)
    if not callable(function):
        raise Unsupported(f"for {name!r}")
    if call.kind == "groups" and call.name == "transform":
        if name in REDUCTIONS:
            return groups.broadcast(call, Call(name, function, (call.owner, *args), kwargs, None))
        if name in _MOVING:
            return move(call)
        if name in ("nunique", "idxmax", "idxmin", "any", "all"):
            return call.decided()
    return call.checked(method(call.owner, name, *args, **kwargs))


@rule("pivot_table crosstab", always=True)
def pivot_table(call: Call) -> Any:
    if _is_plain(call, call.option("aggfunc")):
        return run_plain(call)
    if (normalize := call.option("normalize", False)) is not False:
        table = pivot_table(call.changed(normalize=False))
        axis = {"index": 1, 0: 1, "columns": 0, 1: 0}.get(
            normalize if normalize is not True else ""
        )
        total = table.sum().sum() if axis is None else table.sum(axis=axis)
        return call.checked(table.div(total, axis=1 - (axis or 0)).fillna(0))
    if call.name == "crosstab":
        call = call.changed(index=concretised(call.option("index")))
    callbacks = _Callbacks(call)
    coded = coded_call(call, callbacks.sources)
    return callbacks.result(coded.changed(aggfunc=callbacks.replaced(call.option("aggfunc"))).run())


@rule("assign", always=True)
def assign(call: Call) -> Any:
    if not call.has_tensors() and not any(map(is_callback, call.kwargs.values())):
        return run_plain(call)
    table = method(call.owner, "copy")
    for label, value in call.kwargs.items():
        value = call.followed(value)(table) if is_callback(value) else value
        method(table, "__setitem__", label, pd.core.common.apply_if_callable(value, table))
    return table


@rule("pipe", of="tables groups windows", always=True)
def pipe(call: Call) -> Any:
    owner, function, *args = call.args
    if isinstance(owner, pd.Series | pd.DataFrame) and aliasing.COPIES_ON_WRITE:
        owner = method(owner, "copy", deep=False)
    if isinstance(function, tuple):
        return call.followed(function[0])(*args, **call.kwargs, **{function[1]: owner})
    return call.followed(function)(owner, *args, **call.kwargs)
