"""The attributes and operators of the stand-ins: each is that of the real class, made a `call`."""

import inspect
import operator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd

from autodiff.overloads.pandas import PandasStandIn, callbacks, expressions, interpolation, windows  # noqa: F401
from autodiff.overloads.pandas.calls import call, call_named, concretised, method
from autodiff.overloads.pandas.elementwise import OPERATORS, UNARY
from autodiff.overloads.pandas.tables import Helper, Table
from autodiff.overloads.table import overload
from autodiff.tape.context import context

_ABSENT: Any = object()
_ACCESSORS = ("sparse", "str", "dt", "cat", "list", "struct")
_FORWARDED = """getitem setitem delitem setattr iter len contains bool repr dir round
    reduce_ex float int"""


def _is_of_pandas(function: Any) -> bool:
    return str(getattr(function, "__module__", "pandas")).partition(".")[0] == "pandas"


def _get_attribute(self: PandasStandIn, name: str) -> Any:
    real = self._real
    member = inspect.getattr_static(type(real), name, _ABSENT)
    getter = member.fget if isinstance(member, property) else member
    if type(getter) is FunctionType and not _is_of_pandas(getter):  # of the user's subclass
        return MethodType(member, self) if getter is member else context.follow(getter)(self)
    if type(member) is FunctionType:
        return partial(call, member, self)
    if name == "obj" and type(self) is Helper:
        return self._table
    if name in vars(real):
        return vars(
            concretised(self, "by code that reads its internals") if name == "_mgr" else real
        )[name]
    if member is _ABSENT:
        if name.startswith("__") or not hasattr(type(real), "__getattr__"):
            raise AttributeError(f"{type(real).__name__!r} object has no attribute {name!r}")
        return method(self, "__getattr__", name)
    if isinstance(member, classmethod | staticmethod) or not hasattr(type(member), "__get__"):
        return getattr(real, name)
    if not _is_of_pandas(accessor := getattr(member, "_accessor", pd.Series)):  # the user's
        return context.follow(accessor)(self)
    if name in _ACCESSORS:
        getattr(real, name)  # `hasattr` needs pandas' own error
    return call_named(name, _getter(name), self)


def _getter(name: str, known: dict[str, Any] = {}) -> Any:  # noqa: B006
    return known.setdefault(name, lambda table: getattr(table, name))


def _forwarded(name: str) -> Any:
    def special(self: PandasStandIn, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self.__class__, name):
            raise TypeError(f"{self.__class__.__name__!r} object does not support {name}")
        return method(self, name, *args, **kwargs)

    return special


def _native_array(self: Table, dtype: Any = None, copy: Any = None) -> Any:
    """For NumPy itself, which needs a plain array."""
    return np.array(method(self, "__array__", dtype), copy=copy)


@overload(_native_array, always=True)
def _followed_array(self: Table, dtype: Any = None, copy: Any = None) -> Any:
    array = method(self, "__array__", dtype)
    return array.copy() if copy else array


def _operators() -> dict[str, Any]:
    """Python's own protocol decides which real operand has the say."""
    members: dict[str, Any] = {}
    for name in (*OPERATORS, "matmul"):
        forward = partial(call_named, f"__{name}__", getattr(operator, f"__{name}__"))
        members[f"__{name}__"] = lambda a, b, f=forward: f(a, b)
        if hasattr(operator, f"__i{name}__"):
            members[f"__r{name}__"] = lambda a, b, f=forward: f(b, a)
        if hasattr(pd.Series, f"__i{name}__"):
            members[f"__i{name}__"] = lambda a, b, name=name: call_named(
                f"__i{name}__", getattr(operator, f"__i{name}__"), a, b
            )
    return members | {f"__{name}__": _forwarded(f"__{name}__") for name in UNARY}


for _name in _FORWARDED.split():
    setattr(PandasStandIn, f"__{_name}__", _forwarded(f"__{_name}__"))
for _name, _member in {
    **_operators(),
    "__array__": _native_array,
    "__array_ufunc__": _forwarded("__array_ufunc__"),
    "__divmod__": lambda self, other: (self // other, self % other),
    "__rdivmod__": lambda self, other: (other // self, other % self),
    "__copy__": lambda self: self.copy(deep=False),
    "__deepcopy__": lambda self, memo: self.copy(),
}.items():
    setattr(Table, _name, _member)
PandasStandIn.__getattr__ = _get_attribute  # type: ignore[method-assign]
PandasStandIn.__str__ = PandasStandIn.__repr__  # type: ignore[method-assign]
