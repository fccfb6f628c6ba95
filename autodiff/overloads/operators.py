"""Python's operators on Tensors."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.standins.base import COMPARISONS, STAND_INS, is_stand_in, operate, unwrapped
from autodiff.overloads.table import lookup
from autodiff.overloads.ufuncs import call_ufunc
from autodiff.tape import direct
from autodiff.tape.forward import apply, as_operand
from autodiff.tape.indexing import accumulate
from autodiff.tape.node import PYTHON_DTYPES
from autodiff.tape.tensor import Tensor, data_of
from autodiff.tape.variable import Variable
from gradients.primitive import Primitive

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_KNOWN = frozenset({Tensor, Variable, np.ndarray, np.float64, *PYTHON_DTYPES})


def special_methods() -> dict[str, Callable[..., Any]]:
    methods: dict[str, Callable[..., Any]] = {}
    for name, ufunc in (BINARY | COMPARISONS | _UNARY).items():
        primitive = operator_primitive(name, ufunc)
        if name in _UNARY:
            methods[f"__{name}__"] = _unary(primitive)
            continue
        methods[f"__{name}__"] = direct.binary(primitive, _binary(primitive, name))
        if name in BINARY:
            methods[f"__r{name}__"] = _swapped(
                direct.binary(primitive, _reflected(primitive, name))
            )
            methods[f"__i{name}__"] = _in_place(ufunc, methods[f"__{name}__"])
    methods["__divmod__"] = lambda self, other: (self // other, self % other)
    methods["__rdivmod__"] = lambda self, other: (other // self, other % self)
    return methods


def operator_primitive(name: str, ufunc: np.ufunc) -> Primitive:
    """Python's operator, not the ufunc: Python numbers stay Python numbers, and it is faster."""
    return Primitive(ufunc.__name__, getattr(operator, f"__{name}__"))


def _unary(primitive: Primitive) -> Callable[..., Any]:
    return direct.unary(primitive, lambda self: apply(primitive, (self,)))


def _swapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(other, self)


def _binary(primitive: Primitive, name: str) -> Callable[..., Any]:
    def method(self: Tensor, other: Any) -> Any:
        if type(other) in _KNOWN or _takes_part(self, other):
            return apply(primitive, (self, other))
        if STAND_INS[type(other)]:
            return (
                NotImplemented if is_stand_in(other) else operate(primitive.function, self, other)
            )
        if name in ("eq", "ne") and (other is None or isinstance(other, str)):
            return primitive.function(self._plain, other)
        # A sparse matrix, say: its overloaded operator serves where calls are not followed too.
        theirs = lookup(getattr(type(other), f"__r{name}__", None))
        return NotImplemented if theirs is None else theirs.function(other, self)

    return method


def _reflected(primitive: Primitive, name: str) -> Callable[..., Any]:
    def method(other: Any, self: Tensor) -> Any:
        if type(other) in _KNOWN or _takes_part(self, other):
            return apply(primitive, (other, self))
        if STAND_INS[type(other)] and not is_stand_in(other):
            return operate(primitive.function, other, self)
        theirs = lookup(getattr(type(other), f"__{name}__", None))
        return NotImplemented if theirs is None else theirs.function(other, self)

    return method


def _takes_part(tensor: Tensor, other: Any) -> bool:
    """Whether NumPy would treat `other` as an array here, or leave the operation to it."""
    if STAND_INS[type(other)]:
        return False
    if isinstance(other, list | tuple | range):
        return type(tensor._plain) is np.ndarray or tensor.dtype.kind in "fc"  # [0] * n repeats
    if isinstance(other, np.generic | np.ndarray | float | int | complex):
        return True
    defers = getattr(other, "__array_ufunc__", True) is None
    return hasattr(other, "__array__") and not defers and not hasattr(other, "__array_priority__")


def _in_place(ufunc: np.ufunc, plain: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tensor, other: Any) -> Any:
        if type(self) is not Tensor and isinstance(self, Variable):
            return self.assign(plain(self._unwatched(), other))
        if type(self._plain) is not np.ndarray:
            return plain(self, other)  # a scalar is immutable: the name is rebound
        if STAND_INS[type(other)]:
            other = unwrapped(other)
        if type(other) not in _KNOWN and not _takes_part(self, other):
            return NotImplemented
        other = as_operand(other)
        if ufunc is np.add and _fits(data_of(other), self._plain):
            accumulate(self, ..., other)
            return self
        return call_ufunc(ufunc, "__call__", self, other, out=self)

    return method


def _fits(value: Any, target: np.ndarray) -> bool:
    same = getattr(value, "dtype", None) is target.dtype
    fits = same or np.result_type(value, target) == target.dtype
    return fits and getattr(value, "ndim", 0) <= target.ndim
