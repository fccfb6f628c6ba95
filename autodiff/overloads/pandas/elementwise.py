"""Rules for operators, ufuncs and other calls that work cell by cell, on aligned operands."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.operators import BINARY, COMPARISONS, UNARY
from autodiff.overloads.pandas import cells, tables
from autodiff.overloads.pandas.calls import (
    RULES,
    Call,
    call_named,
    concretised,
    is_callback,
    method,
    rule,
    run_plain,
)
from autodiff.overloads.pandas.handles import Sources, Unsupported
from autodiff.overloads.pandas.moves import move, replace_contents
from autodiff.overloads.pandas.tables import Table, numbers, real_of
from autodiff.overloads.tools import NO_VALUE, operand
from autodiff.tape import Tensor, assign
from gradients.operation import Array
from gradients.rules.arithmetic import cast

OPERATORS = {
    name: x
    for name, x in (BINARY | COMPARISONS).items()
    if "shift" not in name and name != "matmul"
}
# Their result is NaN wherever an operand is. Such cells are computed from ones instead, so that no
# NaN meets a zero in the backward pass.
_PASS_NAN = (np.add, np.subtract, np.multiply, np.divide)


def _has_labels(value: Any) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame)


def is_along_rows(axis: Any) -> bool:
    return axis in (0, "index", "rows")


def _aligned(table: Any, other: Any, axis: Any, **options: Any) -> tuple[Any, Any]:
    """Two tables with equal labels. A Series is matched with one axis of a DataFrame."""
    if table.ndim < other.ndim:
        join = {"left": "right", "right": "left"}.get(options["join"], "outer")
        return _aligned(other, table, axis, **options | {"join": join})[::-1]
    if table.ndim == other.ndim:
        same, axis = cells.have_same_labels(real_of(table), real_of(other)), None
    else:
        axis = 0 if is_along_rows(axis) else 1
        same = table.axes[axis].equals(other.index)
    return (table, other) if same else method(table, "align", other, axis=axis, **options)


def apply_to_cells(
    call: Call, formula: Callable[..., Array], operands: list[Any], missing: Any = None
) -> Any:
    """The result of `call`, whose tracked columns are `formula(*operands)`."""
    real = call.real()
    if real is NotImplemented:
        return real
    if not isinstance(real, cells.TABLES):
        raise Unsupported
    has_options = call.name.isalpha() and isinstance(call.function, type(apply_to_cells))
    axis, level = (call.option(name) if has_options else None for name in ("axis", "level"))
    if len(operands) == 2 and all(map(_has_labels, operands)):  # repeated labels pair up first
        operands = list(_aligned(operands[0], operands[1], axis, join="outer", level=level))
    operands = [
        _aligned(x, real, axis, join="right", level=level)[0] if _has_labels(x) else x
        for x in operands
    ]
    across = real.ndim == 2 and not is_along_rows(axis)
    tracked = np.zeros(real.shape[1] if real.ndim == 2 else 1, bool)
    for x in operands:
        if type(x) is Table and x.ndim == real.ndim:
            tracked |= tables.tracked_columns(x)
        elif type(x) is Table or (not isinstance(x, cells.TABLES) and type(operand(x)) is Tensor):
            tracked |= [dtype.kind in "biufcO" for dtype in cells.dtypes_of(real)]
    columns = np.flatnonzero(tracked).tolist()

    def array(x: Any) -> Array:
        if isinstance(x, pd.DataFrame):
            return numbers(x, columns, missing)
        x = numbers(x, None, missing) if isinstance(x, cells.TABLES) else operand(x)
        if x.dtype.kind not in "biufc":
            raise Unsupported(f"with values of dtype {x.dtype}")
        if real.ndim == 1 or not x.ndim:
            return x
        if x.ndim == 1 and not across:
            return x[:, None]
        return x if tracked.all() or x.shape[-1] == 1 else x[..., columns]

    if not columns:
        return real
    with np.errstate(all="ignore"):
        values = formula(*[x if type(x) in (int, float) else array(x) for x in operands])
    return call.computed(real, values, columns)


def _apply_ufunc(
    call: Call, ufunc: np.ufunc, operands: Any, fill: Any = None, reflected: bool = False
) -> Any:
    if fill is None and ufunc in _PASS_NAN:
        fill = 1
    if ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        fill = 0
    formula = operator.pow if ufunc is np.power else ufunc  # `x ** 2` is quicker
    return apply_to_cells(
        call, (lambda a, b: formula(b, a)) if reflected else formula, list(operands), fill
    )


def _add_operator(name: str, ufunc: np.ufunc) -> None:
    def special(call: Call) -> Any:
        return _apply_ufunc(call, ufunc, call.args, None, call.name == f"__r{name}__")

    def flexible(call: Call) -> Any:
        operands, fill = (call.owner, call.option("other")), concretised(call.option("fill_value"))
        return _apply_ufunc(call, ufunc, operands, fill, call.name == f"r{name}")

    def update(call: Call) -> Any:
        result = call_named(f"__{name}__", getattr(operator, f"__{name}__"), *call.args)
        if isinstance(call.owner, pd.Index):
            return result
        if not cells.have_same_labels(real_of(result), real_of(call.owner)):
            result = method(result, "reindex_like", real_of(call.owner))
        return replace_contents(call.owner, result)

    rule(f"__{name}__ __r{name}__")(special)
    rule(f"__i{name}__")(update)
    rule(f"{name} r{name}")(flexible)


for _name, _ufunc in OPERATORS.items():
    _add_operator(_name, _ufunc)
for _name, _ufunc in UNARY.items():
    rule(f"__{_name}__ {_name}")(lambda call, f=_ufunc: apply_to_cells(call, f, [call.owner]))  # type: ignore[misc]

_REDUCED_BY = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}


def _is_default(option: str, value: Any) -> bool:
    return value is None or value is NO_VALUE or value is (option == "where")


@rule("__array_ufunc__")
def array_ufunc(call: Call) -> Any:
    _, ufunc, how, *inputs = call.args
    options = {
        name: x for name, x in call.kwargs.items() if name == "axis" or not _is_default(name, x)
    }
    (out,) = options.pop("out", (None,)) if ufunc.nout == 1 else (None,)
    plain = Call(ufunc.__name__, getattr(ufunc, how), inputs, options, call.follower)
    if how == "reduce" and ufunc in _REDUCED_BY and options.keys() <= {"axis"}:
        result = plain.checked(
            method(inputs[0], _REDUCED_BY[ufunc], axis=options.get("axis", 0), skipna=False)
        )
    elif how == "accumulate" and not options:
        result = plain.computed(plain.real(), ufunc.accumulate(numbers(inputs[0])))
    elif how != "__call__" or options or ufunc.nout > 1:
        raise Unsupported(f"for this form of {ufunc.__name__}")
    elif ufunc is np.matmul:
        result = RULES["tables", "dot"](plain)
    else:
        result = _apply_ufunc(plain, ufunc, inputs)
    if isinstance(out, np.ndarray):
        call.followed(assign)(out, ..., numbers(result))
    elif out is not None:
        raise Unsupported("with a table for out")
    return result


@rule("round __round__")
def round_cells(call: Call) -> Any:
    decimals = call.option("decimals", 0)
    if not isinstance(decimals, int | np.integer):
        raise Unsupported("with decimals for each column")
    return apply_to_cells(call, lambda x: np.round(x, decimals), [call.owner])


@rule("astype")
def astype(call: Call) -> Any:
    real, columns = call.real(), np.flatnonzero(tables.tracked_columns(call.owner)).tolist()
    dtypes = cells.dtypes_of(real, columns)
    if (tables.present(call.owner, columns) & ~tables.present(real, columns)).any():
        raise Unsupported("for a dtype that holds no numbers")
    if any(type(dtype) is pd.CategoricalDtype for dtype in dtypes):
        raise Unsupported("for categories")
    parts = [numbers(call.owner, [j]) for j in columns]
    parts = [
        cast(x, np.dtype(dtype.type)) if dtype.kind != "O" else x for x, dtype in zip(parts, dtypes)
    ]
    return call.computed(real, np.hstack(parts) if len(parts) > 1 else parts[0], columns)


@rule("clip")
def clip(call: Call) -> Any:
    def clipped(x: Array, *bounds: Array) -> Array:
        lower, upper = (np.where(np.isnan(b), end, b) for b, end in zip(bounds, (-np.inf, np.inf)))
        if not lower.ndim and not upper.ndim:
            return np.clip(x, np.minimum(lower, upper), np.maximum(lower, upper))
        return np.where(x > upper, upper, np.maximum(np.minimum(x, upper), lower))  # they may cross

    bounds = [call.option(name) for name in ("lower", "upper")]
    bounds = [np.nan if bound is None else bound for bound in bounds]
    return apply_to_cells(call, clipped, [call.owner, *bounds])


@rule("between")
def between(call: Call) -> Any:
    inclusive = call.option("inclusive")
    above = np.greater_equal if inclusive in ("both", "left") else np.greater
    below = np.less_equal if inclusive in ("both", "right") else np.less
    operands = [call.owner, call.option("left"), call.option("right")]
    return apply_to_cells(call, lambda x, a, b: above(x, a) & below(x, b), operands)


@rule("where mask", always=True)
def where(call: Call) -> Any:
    """A move, unless compiled code can leave the condition free to change."""
    if not _has_labels(call.owner):
        return move(call) if call.has_tensors() else run_plain(call)
    given = {name: call.option(name) for name in ("cond", "other")}
    if called := {
        name: call.followed(x)(call.owner) for name, x in given.items() if is_callback(x)
    }:
        changed = call.changed(**called)
        return call_named(call.name, call.function, *changed.args, **changed.kwargs)
    if not call.has_tensors():
        return run_plain(call)
    condition, other = given.values()
    is_free = type(condition) is Tensor or (
        type(condition) is Table and cells.have_same_labels(condition._real, real_of(call.owner))
    )
    is_numeric = cells.common_dtype(cells.dtypes_of(real_of(call.owner))) is not None
    if not is_free or not is_numeric or other is None or condition.shape != call.owner.shape:
        return move(call)
    choose = np.where if call.name == "where" else lambda c, x, y: np.where(c, y, x)
    return apply_to_cells(call, choose, [condition, call.owner, other])


@rule("case_when", always=True)
def case_when(call: Call) -> Any:
    cases = call.option("caselist")
    if not call.has_tensors() and not any(map(is_callback, call.leaves())):
        return run_plain(call)
    result = owner = call.owner
    for case in reversed(cases):
        condition, value = (call.followed(x)(owner) if is_callback(x) else x for x in case)
        result = method(result, "mask", condition, value)
    return result


@rule("replace")
def replace(call: Call) -> Any:
    """Cells that pandas leaves as they are keep their handles."""
    if type(call.owner) is not Table:  # only the new values are tracked
        sources: Sources = {}
        if not isinstance(old := call.option("to_replace"), dict):
            concretised(old)
        coded = call.map(lambda leaf: tables.coded_of(leaf, sources))
        return tables.paired(call.real(), coded.run(), sources)
    concretised((call.args[1:], call.kwargs))

    def replaced(plain: Call) -> Any:
        result = plain.run()
        return result.where(result != plain.owner, 0), (result != plain.owner)

    call.decided(replaced)
    real = call.real()
    kept = cells.cells_of(real) == cells.cells_of(real_of(call.owner))
    columns = np.flatnonzero(tables.tracked_columns(call.owner)).tolist()
    kept = kept if kept.ndim == 1 else kept[:, columns]
    values = np.where(kept, numbers(call.owner, columns), cells.cells_of(real, columns))
    return call.computed(real, values, columns)


@rule("diff pct_change", of="tables groups")
def change(call: Call) -> Any:
    owner = call.owner
    if call.option("freq") is not None or isinstance(owner, pd.Index):
        raise Unsupported
    axis = {"axis": call.option("axis")} if call.option("axis") and call.kind == "tables" else {}
    if call.name == "pct_change" and call.option("fill_method", "pad") is not None:  # pandas 2
        filled = owner.ffill(**axis)
        if call.kind == "groups":
            owner = tables.Helper(tables.rebound(real_of(owner), real_of(filled)), filled)
        else:
            owner = filled
    now, before = (method(owner, "shift", n, **axis) for n in (0, call.option("periods")))
    return call.checked(now - before if call.name == "diff" else now / before - 1)
