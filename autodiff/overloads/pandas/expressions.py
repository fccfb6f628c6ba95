"""Rules for `eval` and `query`, whose text names columns and the variables of the caller."""

import ast
import re
import sys
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas.calls import Call, argument, mapped, method, rule, run_plain
from autodiff.overloads.pandas.handles import Unsupported
from autodiff.overloads.pandas.moves import replace_contents
from autodiff.overloads.pandas.tables import Table
from autodiff.tape.context import captures, note_effect
from gradients.errors import calling_frame
from gradients.origins import ENGINE

_NAME = r"[^\W\d]\w*"
_NODES = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.Call, ast.Attribute),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)


def _with_variables(call: Call) -> Call:
    """The call with the caller's variables as an argument, since our frames lie in between."""
    frame = calling_frame(ENGINE)
    for _ in range(call.option("level", 0)):
        frame = frame.f_back or frame
    given = {**(call.option("global_dict") or {}), **(call.option("local_dict") or {})}
    mark = "@" if isinstance(call.owner, pd.DataFrame) else r"\b"
    for name in set(re.findall(f"{mark}({_NAME})", str(call.option("expr")))) - given.keys():
        if name in frame.f_locals:
            given[name] = frame.f_locals[name]
        elif name in frame.f_globals:
            given[name] = frame.f_globals[name]
            _guard_global(frame.f_globals, name)
    given = mapped(given, argument)
    captures().read(list(given.values()))
    return call.changed(local_dict=given, level=0)


def _guard_global(namespace: dict[str, Any], name: str) -> None:
    module = sys.modules.get(namespace.get("__name__", ""))
    if module is not None and vars(module) is namespace:
        captures().attribute(module, name)
    else:
        note_effect(f"pandas reads the global {name} by its name")


def _named_columns(call: Call) -> Call:
    """The call on those columns alone that its text may name, which may all be plain."""
    table, text = call.owner, call.option("expr")
    if type(table) is not Table:
        return call
    words = {*re.findall(_NAME, text), *re.findall("`([^`]*)`", text)}
    return call.on(table.loc[:, table.columns.isin(words)])


@rule("query", always=True)
def query(call: Call) -> Any:
    call = _with_variables(call)
    if not call.has_tensors():
        return run_plain(call)
    test = _named_columns(call)

    def truths(plain: Call) -> Any:
        return plain.owner.eval(plain.option("expr"), local_dict=plain.option("local_dict"))

    rows = test.decided(truths) if test.has_tensors() else truths(test)
    return _returned(call, method(call.owner, "__getitem__", rows))


def _returned(call: Call, result: Any) -> Any:
    if not call.option("inplace"):
        return result
    replace_contents(call.owner, result)
    return None


@rule("eval", always=True)
def evaluate(call: Call) -> Any:
    call = _with_variables(call)
    if not call.has_tensors():
        return run_plain(call)
    is_method, quoted = isinstance(call.owner, pd.DataFrame), dict[str, str]()

    def unquoted(match: re.Match[str]) -> str:
        quoted[name := f"quoted_{len(quoted)}_"] = match[1]
        return name

    text = re.sub("`([^`]*)`", unquoted, call.option("expr"))
    text = re.sub(f"@({_NAME})", r"local_\1_", text) if is_method else text
    variables = {
        f"local_{name}_" if is_method else name: x for name, x in call.option("local_dict").items()
    }
    table: Any = method(call.owner, "copy") if is_method else None
    result = table
    for line in filter(None, map(str.strip, text.splitlines())):
        statement: Any = ast.parse(line).body[0]
        expression = ast.Expression(statement.value)
        if re.search("[&|]", line) or not all(isinstance(x, _NODES) for x in ast.walk(expression)):
            raise Unsupported("with this expression")  # pandas gives these another meaning
        scope = dict(variables)
        for name in {x.id for x in ast.walk(expression) if isinstance(x, ast.Name)} - scope.keys():
            label = quoted.get(name, name)
            if is_method and label in table.columns:
                scope[name] = table[label]
            elif isinstance(getattr(np, name, None), np.ufunc):
                scope[name] = getattr(np, name)
            else:
                call.real()  # pandas' own error
                raise Unsupported(f"with the name {name}")
        value = eval(
            compile(expression, "<pandas expression>", "eval"), {"__builtins__": {}}, scope
        )
        if isinstance(statement, ast.Assign):
            target = ast.unparse(statement.targets[0])
            method(table, "__setitem__", quoted.get(target, target), value)
        else:
            result = value
    return _returned(call, call.changed(inplace=False).checked(result))
