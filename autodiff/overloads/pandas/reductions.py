"""Rules for reductions, scans, covariances and matrix products of whole tables."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas import cells, formulas, tables
from autodiff.overloads.pandas.calls import Call, concretised, method, rule
from autodiff.overloads.pandas.formulas import OPTIONS, REDUCTIONS, SCANS, Formula
from autodiff.overloads.pandas.handles import Unsupported
from autodiff.overloads.pandas.tables import numbers, present, real_of
from autodiff.overloads.tools import inexact, operand
from gradients.operation import Array

_TRUTHS: dict[str, Formula] = {
    "any": lambda x, present: np.any((x != 0) & present, axis=0),
    "all": lambda x, present: np.all((x != 0) | ~present, axis=0),
}


def formula_of(call: Call) -> Formula:
    """The formula for the method that is called, with its options."""
    options = {name: concretised(call.option(name)) for name in OPTIONS.get(call.name, ())}
    return partial((REDUCTIONS | SCANS | _TRUTHS)[call.name], **options)


def operands(table: Any, columns: cells.Columns = None) -> tuple[Array, np.ndarray]:
    """What a formula takes."""
    return inexact(numbers(table, columns, missing=0)), present(table, columns)


def _numeric_columns(call: Call) -> list[int] | None:
    table = real_of(call.owner)
    if table.ndim == 1 or not call.option("numeric_only"):
        return None
    return [j for j, dtype in enumerate(cells.dtypes_of(table)) if dtype.kind in "biufc"]


@rule(" ".join(REDUCTIONS | _TRUTHS))
def reduce(call: Call) -> Any:
    real, axis = call.real(), call.option("axis")
    if not isinstance(call.owner, cells.TABLES) or call.option("method", "single") != "single":
        raise Unsupported
    if call.name in _TRUTHS and not call.option("skipna"):
        return call.decided()
    x, known = operands(call.owner, _numeric_columns(call))
    if not x.size:
        return real
    if x.ndim == 2 and not isinstance(real, cells.TABLES):
        x, known = x.ravel(), known.ravel()
    elif axis in (1, "columns"):
        x, known = x.T, known.T
    return call.computed(real, formula_of(call)(x, known))


@rule(" ".join(SCANS))
def scan(call: Call) -> Any:
    real, formula = call.real(), formula_of(call)
    if call.option("axis") in (1, "columns"):
        x, known = operands(call.owner, _numeric_columns(call))
        return call.computed(real, formula(x.T, known.T).T)
    table = call.owner if real.shape == call.owner.shape else call.owner[list(real.columns)]
    columns = np.flatnonzero(tables.tracked_columns(table)).tolist()
    return call.computed(real, formula(*operands(table, columns)), columns) if columns else real


@rule("describe")
def describe(call: Call) -> Any:
    real = call.real()
    if "std" not in real.index or "top" in real.index:
        raise Unsupported("for columns that are no numbers")
    table = call.owner
    if real.shape[1:] != table.shape[1:]:
        if not real.columns.is_unique:
            raise Unsupported("with repeated column labels")
        table = table[list(real.columns)]
    x, known = operands(table)
    levels = [float(label[:-1]) / 100 for label in real.index if label.endswith("%")]
    rows = [
        known.sum(axis=0) + 0.0,
        *(REDUCTIONS[name](x, known) for name in ("mean", "std", "min")),
    ]
    rows += [*REDUCTIONS["quantile"](x, known, levels), REDUCTIONS["max"](x, known)]
    return call.computed(real, np.stack(rows))


def _covariance(name: str, x: Array, y: Array, known: np.ndarray, ddof: Any) -> Array:
    """Along the first axis, over the entries that are `known` of both."""
    x, y = (formulas.deviations(np.broadcast_to(z, known.shape), known) for z in (x, y))
    product, count = np.sum(x * y, axis=0), known.sum(axis=0)
    if name == "cov":
        return product / np.maximum(count - ddof, 1.0)
    return product / np.sqrt(np.sum(x * x, axis=0) * np.sum(y * y, axis=0) + (count < 2))


@rule("cov corr")
def covariance(call: Call) -> Any:
    real, ddof = call.real(), call.option("ddof", 1)
    if call.option("method", "pearson") != "pearson":
        return call.decided() if isinstance(call.option("method"), str) else _unsupported()
    if call.owner.ndim == 1:
        pair = method(call.owner, "align", call.option("other"), join="inner")
        (x, known), (y, also) = map(operands, pair)
        return call.computed(
            real, _covariance(call.name, x, y, known & also, 1 if ddof is None else ddof)
        )
    x, known = operands(call.owner, _numeric_columns(call))
    if known.all():
        return call.computed(
            real, np.cov(x.T, ddof=ddof) if call.name == "cov" else np.corrcoef(x.T)
        )
    both = known[:, :, None] & known[:, None]  # with gaps, pandas passes `ddof` over
    return call.computed(real, _covariance(call.name, x[:, :, None], x[:, None], both, 1))


def _unsupported() -> Any:
    raise Unsupported("with a function for its method")


@rule("autocorr")
def autocorrelation(call: Call) -> Any:
    return call.checked(method(call.owner, "corr", call.owner.shift(call.option("lag"))))


@rule("corrwith")
def correlation_with(call: Call) -> Any:
    table, other, real = call.owner, call.option("other"), call.real()
    if call.option("method") != "pearson" or call.option("axis") not in (0, "index"):
        raise Unsupported
    table, other = method(table, "align", other, join="inner", axis=0)
    labels = list(real.index)
    x, known = operands(method(table, "reindex", columns=labels))
    y, also = operands(
        other.to_frame() if other.ndim == 1 else method(other, "reindex", columns=labels)
    )
    return call.computed(real, _covariance("corr", x, y, known & also, 1))


@rule("dot __matmul__ __rmatmul__")
def product(call: Call) -> Any:
    real = call.real()
    left, right = (*call.args, *call.kwargs.values())[:: -1 if call.name == "__rmatmul__" else 1]
    if all(isinstance(x, pd.Series | pd.DataFrame) for x in (left, right)):
        if not left.axes[-1].equals(right.index):
            right = method(right, "reindex", left.axes[-1])
    x, y = (numbers(z) if isinstance(z, cells.TABLES) else operand(z) for z in (left, right))
    return call.computed(real, x @ y)
