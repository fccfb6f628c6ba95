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
from autodiff.overloads.pandas.calls import Call, dispatch, method, rule
from autodiff.overloads.pandas.formulas import REDUCTIONS, by_segments, root
from autodiff.overloads.pandas.handles import Sources, Unsupported
from autodiff.overloads.pandas.moves import move
from autodiff.overloads.pandas.reductions import formula_of
from autodiff.overloads.pandas.tables import Helper, Table, real_of, table_of
from autodiff.overloads.tools import inexact, operand
from autodiff.tape import Tensor, concretise, concretise_unguarded, is_tracked
from gradients.operation import Array

_MOST_GATHERED = 2**22  # entries in all the windows of a column. Beyond it, running sums serve.


_SMOOTHING: dict[str, Callable[[Array], Array]] = {
    "alpha": lambda alpha: alpha,
    "com": lambda com: 1 / (1 + com),
    "span": lambda span: 2 / (1 + span),
    "halflife": lambda halflife: -np.expm1(np.log(0.5) / halflife),
}


@rule("ewm", of="tables groups")
def exponential_window(call: Call) -> Any:
    name = next((name for name in _SMOOTHING if type(call.option(name)) is Tensor), None)
    if name is None:
        return move(call)
    given = call.option(name)
    window = dispatch(call.changed(**{name: concretise_unguarded(given)}))
    smoothing = _SMOOTHING[name](operand(given))
    concretise((smoothing > 0) & (smoothing < 1))  # beyond that, pandas raises an error
    return Helper(real_of(window), table_of(window), smoothing)


@rule("__getitem__ __getattr__", of="windows")
def select(call: Call) -> Any:
    part, smoothing = move(call), getattr(call.owner, "_smoothing", None)
    return part if smoothing is None else Helper(real_of(part), table_of(part), smoothing)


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
        if call.owner._smoothing is None and not handles.is_handle(cells).any():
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


def _recurrence(factors: Array, terms: Array) -> Array:
    """`y[t] = factors[t] * y[t - 1] + terms[t]`, in a number of steps that grows as log(n)."""
    reach = 1
    while reach < len(terms) and (is_tracked(factors) or factors[reach:].any()):
        terms = np.concatenate([terms[:reach], terms[reach:] + factors[reach:] * terms[:-reach]])
        factors = np.concatenate([factors[:reach], factors[reach:] * factors[:-reach]])
        reach *= 2
    return terms


def _exponential(
    call: Call, mean: Any, x: Array, known: Any, starts: Any, ends: Any, least: int
) -> Array:
    """Each new entry has a share in the mean, and the mean before it has the rest."""
    window, smoothing = real_of(call.owner), call.owner._smoothing
    seen = np.cumsum(known)
    seen = seen - np.repeat((seen - known)[starts], ends - starts)  # so far, in its group
    is_later = seen - known > 0
    decay = 1 - (1 / (1 + window._com) if smoothing is None else smoothing)
    decays = np.where(is_later, np.where(known | (not window.ignore_na), decay, 1.0), 0)
    if call.name == "sum":
        return _recurrence(decays, x)
    if smoothing is None:  # pandas' own kernel reveals the shares, whatever its options and times
        signal = np.where(known, np.where(seen > 1, (-1.0) ** seen, 0), np.nan)
        answer = mean(signal, starts, ends, 1)
        before = np.roll(answer, 1)
        share = (answer - before) / (signal - before)
    elif window.adjust:
        share = 1 / np.where(known, _recurrence(decays, known + 0.0), 1)
    else:
        gaps = np.ones(len(x))
        if not window.ignore_na:
            gaps[known] = np.diff(np.flatnonzero(known), prepend=-1)
        share = smoothing / (decay**gaps + smoothing)
    share = np.where(known & is_later, share, known)
    rest = np.where(is_later, 1 - share, 0)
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
    """pandas pairs the columns. The variances of their sum and difference give each result."""
    real, window = call.real(), real_of(call.owner)
    if hasattr(window, "_grouper"):
        raise Unsupported("after groupby")
    options = {name: x for name in ("ddof", "bias") if (x := call.option(name)) is not None}
    smoothing = getattr(call.owner, "_smoothing", None)
    sources: Sources = {}

    def variance(series: Any) -> Any:
        helper = tables.rebound(window, real_of(series))
        helper._selection = None
        is_plain = type(series) is not Table and smoothing is None
        return method(helper if is_plain else Helper(helper, series, smoothing), "var", **options)

    def of_pair(*coded: Any) -> Any:
        x, y = tables.decoded(coded, sources)
        result = (variance(x + y) - variance(x - y)) / 4
        if call.name == "corr":
            result = result / (variance(x) * variance(y)) ** 0.5
        return tables.coded_of(result, sources)

    coded = tables.coded_of(call.owner, sources)
    other, pairwise = tables.coded_of(call.option("other"), sources), call.option("pairwise")
    result = coded._apply_pairwise(
        coded._selected_obj, other, pairwise, of_pair, call.option("numeric_only")
    )
    columns = np.flatnonzero(cells.coded_columns(result)).tolist()
    return call.computed(real, handles.decode(cells.cells_of(result, columns), sources), columns)
