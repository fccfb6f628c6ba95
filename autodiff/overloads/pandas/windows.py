"""Rules for `rolling`, `expanding` and `ewm`.

pandas runs on the coded table, with our *kernel* in the place of its compiled one. So it still
finds the windows, orders the groups and labels the result. A kernel gets one column at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas import cells, handles, tables
from autodiff.overloads.pandas.calls import Call, method, rule
from autodiff.overloads.pandas.formulas import REDUCTIONS, by_segments, root
from autodiff.overloads.pandas.handles import Sources, Unsupported
from autodiff.overloads.pandas.reductions import formula_of
from autodiff.overloads.pandas.tables import Helper, Table, real_of, table_of
from autodiff.overloads.tools import inexact
from gradients.operation import Array

_MOST_GATHERED = 2**22  # entries in all the windows of a column. Beyond it, running sums serve.


@rule(" ".join(name for name in REDUCTIONS if name != "prod"), of="windows")
def reduce(call: Call) -> Any:
    window, real = real_of(call.owner), call.real()
    if type(call.owner) is not Helper or window.method != "single":
        raise Unsupported
    kernel: Callable[..., Array] = _rolling
    if isinstance(window, pd.api.typing.ExponentialMovingWindow):
        kernel = _exponential
    elif isinstance(window, pd.api.typing.Window):
        kernel = _weighted
    sources: Sources = {}
    tables.numbers(
        table_of(call.owner), np.flatnonzero(tables.tracked_columns(table_of(call.owner)))
    )
    coded = tables.coded_of(call.owner, sources)

    def column(mean: Any, cells: np.ndarray, *bounds: Any) -> np.ndarray:
        if not handles.is_handle(cells).any():
            return mean(cells, *bounds)
        plain = handles.decode(cells, handles.plain_sources(handles.sources_of(cells, sources)))
        known = np.isfinite(plain)  # windows pass over inf, too
        x = inexact(handles.decode(np.where(known, cells, 0), sources))
        return handles.encode(kernel(call, mean, x, known, *bounds), sources)

    usual = coded._apply
    coded._apply = lambda mean, *args, **kwargs: usual(partial(column, mean), *args, **kwargs)
    options = call.kwargs if kernel is _weighted else {"numeric_only": call.option("numeric_only")}
    result = coded.mean(**options)
    columns = np.flatnonzero(cells.coded_columns(result)).tolist()
    if not cells.have_same_labels(result, real):
        raise Unsupported
    values = handles.decode(cells.cells_of(result, columns), sources)
    return call.computed(real, values, columns)


def _rolling(call: Call, _: Any, x: Array, known: Any, starts: Any, ends: Any, least: int) -> Array:
    if np.sum(ends - starts) > _MOST_GATHERED and call.name in ("sum", "mean", "var", "std"):
        return _from_running_sums(call, x, known, starts, ends)
    return by_segments(formula_of(call), x, known, np.arange(len(x)), (starts, ends))


def _from_running_sums(call: Call, x: Array, known: Any, starts: Any, ends: Any) -> Array:
    def totals(values: Array) -> Array:
        running = np.concatenate([np.zeros(1), np.cumsum(values)])
        return running[ends] - running[starts]

    centre = x[int(np.argmax(known))]  # so that a large offset costs no digits
    x, count = np.where(known, x - centre, 0), totals(known)
    total = totals(x)
    if call.name == "sum":
        return total + count * centre
    if call.name == "mean":
        return total / np.maximum(count, 1) + centre
    squares = totals(x * x) - total * total / np.maximum(count, 1)
    variance = squares / np.maximum(count - call.option("ddof"), 1)
    return variance if call.name == "var" else root(variance)


def _weighted(call: Call, _: Any, x: Array, known: Any, weights: Any, least: int) -> Array:
    """A window with a `win_type`."""
    if call.name not in ("sum", "mean"):
        raise Unsupported("with a win_type")
    total, weight = (np.convolve(z, weights[::-1])[: len(x)] for z in (x, known))
    return total if call.name == "sum" else total / np.where(weight == 0, 1, weight)


def _recurrence(factors: np.ndarray, terms: Array) -> Array:
    """`y[t] = factors[t] * y[t - 1] + terms[t]`, in a number of steps that grows as log(n)."""
    factors, reach = factors.copy(), 1
    while reach < len(terms) and factors[reach:].any():
        terms = np.concatenate([terms[:reach], terms[reach:] + factors[reach:] * terms[:-reach]])
        factors[reach:] = factors[reach:] * factors[:-reach]
        reach *= 2
    return terms


def _exponential(
    call: Call, mean: Any, x: Array, known: Any, starts: Any, ends: Any, least: int
) -> Array:
    """Each new entry has a share in the mean, which pandas' own kernel reveals on a test signal."""
    window = real_of(call.owner)
    seen = np.cumsum(known)
    seen = seen - np.repeat((seen - known)[starts], ends - starts)  # so far, in its group
    if call.name == "sum":
        decays = np.where(known | (not window.ignore_na), 1 - 1 / (1 + window._com), 1.0)
        decays[starts] = 0
        return _recurrence(decays, x)
    signal = np.where(known, np.where(seen > 1, (-1.0) ** seen, 0), np.nan)
    answer = mean(signal, starts, ends, 1)
    before = np.roll(answer, 1)
    share = np.where(known & (seen > 1), (answer - before) / (signal - before), known)
    rest = np.where(seen - known > 0, 1 - share, 0)
    average = _recurrence(rest, share * x)
    if call.name == "mean":
        return average
    step = x - np.roll(average, 1)
    variance = _recurrence(rest, rest * share * step * step)
    if not call.option("bias"):
        spread = 1 - _recurrence(rest**2, share**2)
        variance = variance / np.where(spread > 0, spread, 1)
    return variance if call.name == "var" else root(variance)


@rule("cov corr", of="windows")
def covariance(call: Call) -> Any:
    """Of two Series, from the variances of their sum and their difference."""
    window, x, y = real_of(call.owner), table_of(call.owner), call.option("other")
    if not isinstance(y, pd.Series) or x.ndim != 1 or hasattr(window, "_grouper"):
        raise Unsupported("for anything but two Series")
    x, y = x + 0 * y, y + 0 * x  # each has the gaps of both
    options = {
        name: call.option(name) for name in ("ddof", "bias") if call.option(name) is not None
    }

    def variance(series: Any) -> Any:
        helper = tables.rebound(window, real_of(series))
        return method(Helper(helper, series) if type(series) is Table else helper, "var", **options)

    result = (variance(x + y) - variance(x - y)) / 4
    return call.checked(
        result if call.name == "cov" else result / (variance(x) * variance(y)) ** 0.5
    )
