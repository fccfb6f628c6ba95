"""Python's operators on Tensors."""

import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autodiff.overloads.dispatch import FOREIGN, call_special, defers, reflects_first
from autodiff.overloads.standins.base import (
    STAND_INS,
    class_of,
    is_stand_in,
    is_subclass,
    operate,
)
from autodiff.overloads.table import lookup
from autodiff.overloads.ufuncs import boxed, call_ufunc
from autodiff.tape import (
    PYTHON_DTYPES,
    Tensor,
    Variable,
    accumulate,
    apply,
    as_operand,
    concretise_shape,
    fast_paths,
    raw_value,
)
from autodiff.tape.context import context, present_follower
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
COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_KNOWN = frozenset({Tensor, Variable, np.float64, *PYTHON_DTYPES})
_NUMBERS, _SEQUENCES = (Tensor, np.generic, np.ndarray, float, int, complex), (list, tuple, range)
_REFLECTIONS = {
    name: f"__{mirror}__" for name, mirror in zip(COMPARISONS, ("gt", "ge", "lt", "le", "eq", "ne"))
}
_POWERS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}  # as NumPy has


def special_methods() -> dict[str, Callable[..., Any]]:
    methods: dict[str, Callable[..., Any]] = {}
    for name, ufunc in (BINARY | COMPARISONS | UNARY).items():
        primitive = operator_primitive(name, ufunc)
        if name in UNARY:
            methods[f"__{name}__"] = _unary(primitive)
            continue
        methods[f"__{name}__"] = fast_paths.binary(primitive, _binary(primitive, name))
        if name in BINARY:
            methods[f"__r{name}__"] = _swapped(
                fast_paths.binary(primitive, _reflected(primitive, name))
            )
            methods[f"__i{name}__"] = _in_place(ufunc, methods[f"__{name}__"])
    methods["__divmod__"] = lambda self, other: (self // other, self % other)
    methods["__rdivmod__"] = lambda self, other: (other // self, other % self)
    return methods


def operator_primitive(name: str, ufunc: np.ufunc) -> Primitive:
    """Python's operator, not the ufunc: Python numbers stay Python numbers, and it is faster."""
    return Primitive(ufunc.__name__, getattr(operator, f"__{name}__"))


def _unary(primitive: Primitive) -> Callable[..., Any]:
    return fast_paths.unary(primitive, lambda self: apply(primitive, (self,)))


def _swapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(other, self)


def _binary(primitive: Primitive, name: str) -> Callable[..., Any]:
    def method(self: Tensor, other: Any) -> Any:
        if type(other) in _KNOWN or _is_plain(self, other):
            return apply(primitive, (self, other))
        if name in ("eq", "ne") and (other is None or isinstance(other, str)):
            return primitive.function(raw_value(self), other)
        return operate_with(name, self, other)

    return method


def _reflected(primitive: Primitive, name: str) -> Callable[..., Any]:
    def method(other: Any, self: Tensor) -> Any:
        if type(other) in _KNOWN or _is_plain(self, other):
            return apply(primitive, (other, self))
        if STAND_INS[type(other)] and not is_stand_in(other):
            return operate(primitive.function, other, self)
        # A sparse matrix, say: its overloaded operator serves where calls are not followed too.
        theirs = lookup(getattr(type(other), f"__{name}__", None))
        if theirs is not None:
            return theirs.function(other, self)
        return _array_operator(name, self, other, reflected=True)

    return method


def _is_plain(tensor: Tensor, other: Any) -> bool:
    """Whether only the numbers in `other` matter here."""
    if type(other) is np.ndarray:
        return other.dtype.kind != "O" or all(isinstance(x, _NUMBERS) for x in other.flat)
    if FOREIGN[type(other)]:
        return False
    if isinstance(other, list | tuple | range):
        return type(raw_value(tensor)) is np.ndarray or tensor.dtype.kind in "fc"  # [0] * n repeats
    if isinstance(other, float | int | complex) and not isinstance(other, np.generic):
        # Beside a Python number, a subclass may have the say.
        return type(other) in PYTHON_DTYPES or type(raw_value(tensor)) not in PYTHON_DTYPES
    return isinstance(other, np.generic | np.ndarray)


def operate_with(name: str, left: Any, right: Any) -> Any:
    """Python's protocol for `left <name> right`, where `left` is NumPy's and `right` is not."""
    reflected = _REFLECTIONS.get(name, f"__r{name}__")
    first = reflects_first(left, right, reflected)
    result = _reflect(right, reflected, left) if first else NotImplemented
    if result is NotImplemented and is_subclass(left):
        result = call_special(left, f"__{name}__", right)
    elif result is NotImplemented:
        result = _array_operator(name, left, right)
    return _reflect(right, reflected, left) if result is NotImplemented and not first else result


def _reflect(right: Any, reflected: str, left: Any) -> Any:
    theirs = lookup(getattr(type(right), reflected, None))
    if theirs is not None:
        return theirs.function(right, left)
    if type(getattr(class_of(right), reflected, None)) is FunctionType or is_subclass(right):
        return call_special(right, reflected, left)
    return NotImplemented  # Python asks a compiled class itself


def _array_operator(name: str, self: Any, other: Any, reflected: bool = False) -> Any:
    """What the operator of a number or an array does: defer, or call its ufunc."""
    operands = (other, self) if reflected else (self, other)
    ufunc, kind = (BINARY | COMPARISONS)[name], class_of(self)
    if kind in PYTHON_DTYPES and type(other) is not np.ndarray:
        if not isinstance(other, float | int | complex):
            return NotImplemented
        return apply(operator_primitive(name, ufunc), operands)
    if not reflected and defers(self, other):
        return NotImplemented
    if name == "pow" and not reflected and type(other) in (int, float) and self.dtype.kind in "fc":
        if (special := _POWERS.get((type(other), other))) is not None:
            return call_ufunc(special, "__call__", self)
    if type(other) is np.ndarray and other.dtype.kind == "O" and type(self) is Tensor:
        return context.follow(_entry_by_entry)(ufunc, *operands)
    if _is_array_like(other):
        return call_ufunc(ufunc, "__call__", *operands)
    if reflected or not issubclass(kind, np.ndarray) or is_subclass(self):
        return NotImplemented
    # Any other object, such as a number with an uncertainty, meets each entry in turn.
    return context.follow(_entry_by_entry)(ufunc, self, other)


def _is_array_like(value: Any) -> bool:
    return (
        FOREIGN[type(value)]
        or hasattr(value, "__array__")
        or isinstance(value, _SEQUENCES + _NUMBERS)
    )


def _entry_by_entry(ufunc: np.ufunc, *operands: Any) -> Any:
    arrays = [boxed(x) if type(x) is Tensor else np.asarray(x) for x in operands]
    for kind in {type(entry) for array in arrays for entry in array.flat}:
        present_follower().instrument_class(kind)
    return ufunc(*arrays)


def _in_place(ufunc: np.ufunc, plain: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tensor, other: Any) -> Any:
        if type(self) is not Tensor and isinstance(self, Variable):
            return self.assign(plain(self.unwatched(), other))
        if type(raw_value(self)) is not np.ndarray:
            return plain(self, other)  # a scalar is immutable: the name is rebound
        if type(other) not in _KNOWN and not _is_plain(self, other):
            return update(ufunc, self, other)
        other = as_operand(other)
        if ufunc is np.add and _fits(concretise_shape(other), raw_value(self)):
            accumulate(self, ..., other)
            return self
        return call_ufunc(ufunc, "__call__", self, other, out=self)

    return method


def update(ufunc: np.ufunc, self: Any, other: Any) -> Any:
    if not _is_array_like(other) or defers(self, other, in_place=True):
        return NotImplemented
    return call_ufunc(ufunc, "__call__", self, other, out=(self,))


def array_methods() -> dict[str, Callable[..., Any]]:
    """The operators of ndarray, for an instance of a subclass or its stand-in."""
    methods: dict[str, Callable[..., Any]] = {}
    for name in BINARY | COMPARISONS:
        methods[f"__{name}__"] = partial(_array_operator, name)
    for name, ufunc in BINARY.items():
        methods[f"__r{name}__"] = partial(_array_operator, name, reflected=True)
        methods[f"__i{name}__"] = partial(update, ufunc)
    for name, ufunc in (UNARY | {"divmod": np.divmod}).items():
        methods[f"__{name}__"] = partial(call_ufunc, ufunc, "__call__")
    methods["__rdivmod__"] = _swapped(methods["__divmod__"])
    return methods


def _fits(value: Any, target: np.ndarray) -> bool:
    same = getattr(value, "dtype", None) is target.dtype
    fits = same or np.result_type(value, target) == target.dtype
    return fits and getattr(value, "ndim", 0) <= target.ndim
