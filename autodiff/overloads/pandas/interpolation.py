"""The rule for `interpolate`, which fills the gaps in each column."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.pandas import cells, tables
from autodiff.overloads.pandas.calls import Call, dispatch, method, rule
from autodiff.overloads.pandas.elementwise import is_along_rows
from autodiff.overloads.pandas.handles import Unsupported
from autodiff.overloads.pandas.tables import numbers, table_of
from autodiff.overloads.tools import followed
from gradients.operation import Array

_BETWEEN_NEIGHBOURS = ("linear", "time", "index", "values", "nearest", "zero", "slinear")
_CURVES = {
    "cubicspline": "CubicSpline",
    "pchip": "PchipInterpolator",
    "akima": "Akima1DInterpolator",
}
_ORDERS = {"quadratic": 2, "cubic": 3}


@rule("interpolate")
def interpolate(call: Call) -> Any:
    table, real = call.owner, call.real()
    if table.ndim == 2 and not is_along_rows(call.option("axis")):
        return call.checked(dispatch(call.on(table.T).changed(axis=0)).T)
    columns = np.flatnonzero(tables.tracked_columns(table)).tolist()
    fill = _between_neighbours if call.option("method") in _BETWEEN_NEIGHBOURS else _on_curves
    return call.computed(real, fill(call, columns), columns)


def _between_neighbours(call: Call, columns: list[int]) -> Array:
    """Interpolating 0, 1, 2, ... tells between which known cells each gap lies, and how far."""
    if call.option("fill_value") is not None:
        raise Unsupported("with a fill_value")
    table = call.owner
    known = tables.present(table, columns).T
    ranks = np.where(known, np.cumsum(known).reshape(known.shape) - 1.0, np.nan).T
    places = cells.cells_of(call.on(cells.with_cells(table._real, columns, ranks)).real(), columns)
    places = np.nan_to_num(places)
    lower, upper = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
    values = numbers(table, columns, missing=0).T[known]
    weight = places - lower
    return (1 - weight) * values[lower] + weight * values[upper]


def _on_curves(call: Call, columns: list[int]) -> Array:
    table, curve = call.owner, _curve(call)
    labels = getattr(table.index, "asi8", None)
    at = np.asarray(table.index if labels is None else labels, float)

    def filled(column: int) -> Array:
        values, known = numbers(table, [column]).ravel(), tables.present(table, [column]).ravel()
        if known.all():
            return values
        through = np.flatnonzero(known)[np.argsort(at[known])]
        return np.where(known, values, followed(curve(at[through], values[through]))(at))

    return np.stack(list(map(filled, columns)), axis=1) if table.ndim == 2 else filled(0)


def _curve(call: Call) -> Callable[[Any, Any], Any]:
    """SciPy's interpolant that pandas uses for this method."""
    from scipy import interpolate

    name = call.option("method")
    if name in _CURVES:
        return followed(getattr(interpolate, _CURVES[name]))
    order = call.option("order") if name == "polynomial" else _ORDERS.get(name)
    if order is None:
        raise Unsupported(f"with method={name!r}")
    return lambda x, y: followed(interpolate.make_interp_spline)(x, y, order)


@rule("interpolate", of="groups")
def upsample(call: Call) -> Any:
    """Of a Resampler. Releases differ in their use of the rows that fall between the new ones."""
    regular = method(call.owner, "asfreq")
    if not table_of(call.owner).index.isin(regular.index).all():
        raise Unsupported("where rows fall between the new ones")
    return call.checked(method(regular, "interpolate", *call.args[1:], **call.kwargs))
