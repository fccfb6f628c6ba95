"""Rules for `groupby` and `resample`: pandas finds the groups, and a formula runs on segments."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas import cells, tables
from autodiff.overloads.pandas.calls import Call, method, rule
from autodiff.overloads.pandas.formulas import REDUCTIONS, SCANS, by_segments
from autodiff.overloads.pandas.handles import Unsupported
from autodiff.overloads.pandas.reductions import formula_of, operands
from autodiff.overloads.pandas.tables import Helper, numbers, real_of, table_of
from autodiff.overloads.tools import operand
from gradients.operation import Array


def _segments(groups: Any) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The rows of a real GroupBy, group after group; and where each group starts and ends."""
    sizes = groups.size()
    sizes = (sizes if sizes.ndim == 1 else sizes.iloc[:, -1]).to_numpy(np.intp)
    ends = np.cumsum(sizes)
    if isinstance(groups, pd.api.typing.Resampler):  # it has sorted its table, with NaT first
        return np.arange(len(groups.obj) - sizes.sum(), len(groups.obj)), (ends - sizes, ends)
    numbers = groups.ngroup().to_numpy(float)  # NaN for a row that is in no group
    rows = np.argsort(numbers, kind="stable")[: sizes.sum()]
    cells.require_equal(np.unique(numbers[rows], return_counts=True)[1], sizes[sizes > 0])
    return rows, (ends - sizes, ends)


def _matching_columns(call: Call, real: Any) -> tuple[list[int], list[int]]:
    """The positions of the tracked columns that the result has: in the table, and in the result."""
    table, groups = table_of(call.owner), real_of(call.owner)
    if table.ndim == 1:
        return [0], [0 if real.ndim == 1 else real.shape[1] - 1]  # after the keys
    chosen = groups._obj_with_exclusions
    labels = [chosen.name] if chosen.ndim == 1 else chosen.columns
    given = pd.Index([real.name]) if real.ndim == 1 else real.columns
    if not (table.columns.is_unique and given.is_unique):
        raise Unsupported("with repeated column labels")
    used = tables.tracked_columns(table) & table.columns.isin(labels) & table.columns.isin(given)
    return np.flatnonzero(used).tolist(), given.get_indexer(table.columns[used]).tolist()


def _finished(call: Call, real: Any, compute: Any) -> Any:
    """`real`, with `compute(numbers, present, rows, bounds)` in its tracked columns."""
    if type(call.owner) is not Helper or call.option("axis", 0) not in (0, "index"):
        raise Unsupported
    ours, theirs = _matching_columns(call, real)
    if not ours or not len(real):
        return real
    values = compute(*operands(table_of(call.owner), ours), *_segments(real_of(call.owner)))
    if len(values) != len(real):
        raise Unsupported
    return call.computed(real, values.reshape(-1, *[len(theirs)] * (real.ndim - 1)), theirs)


@rule(" ".join(REDUCTIONS), of="groups")
def reduce(call: Call) -> Any:
    if "_groupby" in vars(real_of(call.owner)) or np.ndim(call.option("q")):
        return group_by_group(call)
    return _finished(call, call.real(), partial(by_segments, formula_of(call)))


@rule(" ".join(SCANS), of="groups")
def scan(call: Call) -> Any:
    return _finished(call, call.real(), partial(by_segments, formula_of(call), scan=True))


def broadcast(call: Call, reduction: Call) -> Any:
    """`transform` with the name of a reduction: each row gets the result of its group."""

    def compute(x: Array, known: np.ndarray, rows: np.ndarray, bounds: Any) -> Array:
        starts, ends = bounds
        group_of = np.zeros(len(x), np.intp)
        group_of[rows] = np.repeat(np.arange(len(starts)), ends - starts)
        return by_segments(formula_of(reduction), x, known, rows, bounds)[group_of]

    real = call.real()
    if not real.index.equals(table_of(call.owner).index):
        raise Unsupported("for a table that is not sorted by its key")
    return _finished(call, real, compute)


@rule("describe corr cov corrwith nlargest nsmallest ohlc", of="groups")
def group_by_group(call: Call) -> Any:
    """A call whose result has several entries for each group, one group after the other."""
    real, groups = call.real(), real_of(call.owner)
    chosen = groups._obj_with_exclusions

    def entries(part: Any) -> Array:
        if part.ndim == 2:
            part = part[chosen.name if chosen.ndim == 1 else list(chosen.columns)]
        if "_groupby" in vars(groups):
            part = method(part, "groupby", groups._timegrouper)
        elif call.name == "ohlc":
            x = numbers(part.dropna())
            return np.stack([x[0], x.max(0), x.min(0), x[-1]], -1) if len(x) else np.zeros(4)
        result = method(part, call.name, *call.args[1:], **call.kwargs)
        if not isinstance(result, cells.TABLES):
            return operand(result)
        return numbers(result).T if call.name == "describe" else numbers(result)

    source = call.owner
    if "_groupby" in vars(groups):
        source = Helper(groups._groupby, table_of(source))
    values = np.concatenate([np.ravel(entries(part)) for _, part in source])
    if values.size != real.size:
        raise Unsupported
    return call.computed(real, values.reshape(real.shape))
