"""The methods and attributes of ndarray, and NumPy's dispatch protocols, on Tensor."""

import math
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from autodiff.overloads.dispatch import FOREIGN
from autodiff.overloads.numpy.iterators import Flat
from autodiff.overloads.numpy.memory import base_of, raw_memory, set_dtype, set_shape
from autodiff.overloads.numpy.shapes import matrix_transpose, transpose
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.operators import special_methods
from autodiff.overloads.standins.subclasses import Subclass
from autodiff.overloads.table import OVERLOADS, invoke, lookup, overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, rounded
from autodiff.overloads.ufuncs import call_ufunc
from autodiff.tape import (
    Tensor,
    assign,
    concretise,
    concretise_or_refuse,
    concretise_shape,
    concretise_unguarded,
    duplicate,
    fast_paths,
    is_tracked,
    lift,
    note_equality,
    note_integer,
    note_rounding,
    raw_value,
    read,
    wrap,
)
from autodiff.tape.context import context

# Methods that take the arguments of the NumPy function of their name.
_LIKE_FUNCTIONS = """all any argmax argmin argpartition argsort cumprod cumsum diagonal dot
    max mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take
    trace var""".split()  # noqa: SIM905
_IN_PLACE = frozenset({"fill", "put", "resize", "setflags"})
_LAYOUT = ("flags", "itemsize", "nbytes", "strides", "device", "__array_namespace__")
_MEMORY = ("ctypes", "data")
# What Python's numbers have and arrays lack. Each spells the value out exactly.
_DIGITS = ("as_integer_ratio", "hex", "bit_length", "bit_count", "to_bytes", "numerator")


def attach() -> None:
    members: dict[str, Any] = special_methods()
    for name, member in vars(np.ndarray).items():
        if callable(member) and not name.startswith("_"):
            members[name] = _method(name, member)
    for name in _LAYOUT:
        members[name] = property(lambda self, name=name: getattr(raw_value(self), name))  # type: ignore[misc]
    for name in _MEMORY:
        members[name] = property(partial(_memory_attribute, name))
    for name in _DIGITS:
        members[name] = property(partial(_digits_attribute, name))
    members |= {
        "shape": property(vars(Tensor)["shape"].fget, set_shape),
        "dtype": property(vars(Tensor)["dtype"].fget, set_dtype),
        "base": property(base_of),
        "denominator": property(lambda self: raw_value(self).denominator),
        "is_integer": _is_integer,
        "__round__": _round,
        "__floor__": lambda self: _whole(math.floor, self),
        "__ceil__": lambda self: _whole(math.ceil, self),
        "__trunc__": lambda self: _whole(math.trunc, self),
        "T": property(transpose),
        "mT": property(matrix_transpose),
        "flat": property(_flat, lambda self, value: _flat(self).__setitem__(..., value)),
        "real": property(np.real, lambda self, value: assign(np.real(self), ..., value)),
        "imag": property(np.imag, lambda self, value: assign(np.imag(self), ..., value)),
        "__getitem__": fast_paths.item(_getitem),
        "__iter__": fast_paths.items(Tensor.__iter__),
        "__setitem__": _setitem,
        "__delitem__": lambda self, index: raw_value(self).__delitem__(index),  # NumPy's own error
        "__contains__": lambda self, value: bool(np.any(self == value)),
        "__copy__": duplicate,
        "__deepcopy__": lambda self, memo: duplicate(self),
        "__array_ufunc__": lambda self, *args, **kwargs: call_ufunc(*args, **kwargs),
        "__array_function__": _array_function,
        "__array_wrap__": lambda self, array, *_: array,
        "__array_priority__": 100.0,
        "__pandas_priority__": 5000,  # above a DataFrame's, so that its operators defer
    }
    for name, member in members.items():
        setattr(Tensor, name, member)


@overload(vars(Tensor)["__array__"], always=True)
def _array_method(self: Tensor, dtype: Any = None, copy: Any = None) -> Any:
    """Followed code gets the Tensor. NumPy itself, which needs an ndarray, gets a refusal."""
    return context.follow(np.array)(self, dtype, copy=copy)


def _memory_attribute(name: str, self: Tensor) -> Any:
    getattr(raw_value(self), name)  # a Python number has none
    if name == "data" and self.dtype == bool and is_tracked(self):  # xarray asks each mask
        return concretise(self).data.toreadonly()
    return getattr(raw_memory(self, f"exposed as raw memory by .{name}"), name)


def _digits_attribute(name: str, self: Tensor) -> Any:
    getattr(raw_value(self), name)  # an array has none
    return getattr(concretise_or_refuse(self, f"spelled out by .{name}"), name)


def _is_integer(self: Tensor) -> Any:
    note_equality(self, np.rint(concretise_unguarded(self)))
    return call_discrete(methodcaller("is_integer"), self)


def _whole(rounding: Callable[[Any], int], self: Tensor) -> Any:
    note_rounding(rounding.__name__, self)
    return note_integer(self, call_discrete(rounding, self))


def _round(self: Tensor, ndigits: Any = None) -> Any:
    if not ndigits:
        note_rounding("rint", self)
    return note_integer(self, rounded(self, call_discrete(round, self, ndigits), ndigits or 0))


def _flat(self: Tensor) -> Flat:
    return Flat(as_array(self))


def _getitem(self: Tensor, index: Any) -> Any:
    if type(index) is str:
        return lift(raw_value(self)[index])  # a field of an owned array
    return read(self if type(raw_value(self)) is np.ndarray else np.reshape(self, ()), index)


def _setitem(self: Tensor, index: Any, value: Any) -> None:
    if type(index) is str:
        self, index = _getitem(self, index), ...
        value = value if isinstance(self, Tensor) else concretise_tree(value)
    elif self.dtype.names:
        unsupported("Writing whole records beside watched fields", "Write each field by its name.")
    assign(self, index, value)


def _array_function(self: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    kinds = types if context.follower is not None else (*types, *map(type, args))
    if len(kinds) > 1 and any(map(FOREIGN.__getitem__, kinds)):
        return context.follow(function)(*args, **kwargs)
    entry = lookup(function)
    result = NotImplemented if entry is None else invoke(entry, args, kwargs)
    if result is NotImplemented:
        return context.follow(function, overloads=False)(*args, **kwargs)
    return result


def _method(name: str, original: Any) -> Callable[..., Any]:
    entry = OVERLOADS.get(id(original))
    if entry is None and name in _LIKE_FUNCTIONS:
        entry = OVERLOADS[id(original)] = OVERLOADS[id(getattr(np, name))]

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if name in _IN_PLACE and isinstance(self, np.generic):
            self = wrap(
                np.array(concretise_shape(self))
            )  # a NumPy scalar edits a copy, and drops it
        for value in (*args, *kwargs.values()) if kwargs else args:
            if FOREIGN[type(value)]:
                return Subclass.__call_method__(name, self, *args, **kwargs)
        result = NotImplemented if entry is None else invoke(entry, (self, *args), kwargs)
        if result is NotImplemented:
            unbound = getattr(type(concretise_shape(self)), name)
            return context.follow(unbound, overloads=False)(self, *args, **kwargs)
        return result

    method.__name__ = name
    return method
