"""np.matrix. Its functions give the numbers of a plain array's, in another shape and class."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.overloads.standins.base import (
    STAND_INS,
    StandIn,
    call_on_arrays,
    is_array,
    unwrapped,
)
from autodiff.overloads.table import name_of, overload
from autodiff.overloads.tools import as_array, operand
from autodiff.tape import (
    Tensor,
    assign,
    concretise_shape,
    concretise_unguarded,
    lift,
    pytrees,
    read,
)
from autodiff.tape.arguments import replace_tensors, scan
from autodiff.tape.context import unfollowed
from gradients.operation import Array

_METHODS = """all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal
    dot flatten item max mean min nonzero prod ravel repeat reshape round squeeze std sum take
    tolist trace transpose var"""


class Matrix(StandIn):
    _imitates = "numpy", "matrix"
    _way_out = "Make it a plain array first, with np.asarray(...)."
    __class__ = np.matrix  # type: ignore[assignment]

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def _of(cls, value: Any) -> "Matrix":
        return cls(lift(np.asarray(value)))

    @classmethod
    def _elementwise(cls, ufunc: np.ufunc, *operands: Any) -> Any:
        return _dressed(ufunc(*unwrapped(operands)))

    @classmethod
    def _call(cls, function: Any, args: Any, kwargs: Any) -> Any:
        """A call on plain copies tells which results are matrices, and their shapes."""
        objects: list[Any] = []
        scan((args, kwargs), objects)
        if any(STAND_INS[type(x)] is not cls and not isinstance(x, type) for x in objects):
            return NotImplemented
        plain_args, plain_kwargs = pytrees.map_leaves(_plain_copy, (args, kwargs))
        model = unfollowed(function, *plain_args, **plain_kwargs)
        result = call_on_arrays(function, *args, **kwargs)

        def like(expected: Any, found: Any) -> Any:
            if not isinstance(expected, np.ndarray | np.generic):
                return found
            found = unwrapped(found)
            numbers, wanted = np.ravel(concretise_shape(found)), np.ravel(expected)
            if function is not np.empty_like and not _agree(numbers, wanted):
                cls._refuse(name_of(function))
            if np.shape(found) != expected.shape:
                found = np.reshape(found, expected.shape)
            return _dressed(found) if type(expected) is np.matrix else found

        if type(model) in (list, tuple):
            return type(model)(map(like, model, result))
        if hasattr(model, "_make"):
            return result._make(map(like, model, result))
        return like(model, result)

    def _unlifted(self) -> Any:
        return concretise_unguarded(self._array).view(np.matrix)

    A = property(StandIn._as_array)
    A1 = property(lambda self: self._array.ravel())
    T = property(lambda self: Matrix(self._array.T))
    H = property(lambda self: Matrix(np.conj(self._array).T))
    real = property(lambda self: Matrix(self._array.real))
    imag = property(lambda self: Matrix(self._array.imag))
    flat = property(lambda self: self._array.flat)

    def getI(self) -> "Matrix":
        rows, columns = self.shape
        return Matrix((np.linalg.inv if rows == columns else np.linalg.pinv)(self._array))

    I = property(getI)  # noqa: E741
    getA, getA1, getT, getH = A.fget, A1.fget, T.fget, H.fget

    def __getitem__(self, index: Any) -> Any:
        index = unwrapped(index)
        part = read(self._array, index)
        if part.ndim != 1:
            return _dressed(part) if part.ndim else part
        is_column = type(index) is tuple and len(index) > 1 and np.isscalar(index[1])
        return _dressed(part[:, None] if is_column else part[None])

    def __setitem__(self, index: Any, value: Any) -> None:
        index, value = unwrapped((index, value))
        if type(index) is tuple and len(index) == 2 and np.ndim(value) == 2:
            if type(index[0]) is slice and np.isscalar(index[1]):  # a column keeps both axes
                index = index[0], index[1], None
        assign(self._array, index, value)
        self._array = lift(self._array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __mul__(self, other: Any) -> Any:
        if not is_array(other) and not isinstance(other, list | tuple):
            return NotImplemented
        other = operand(unwrapped(other))
        if not other.ndim and not isinstance(other, np.ndarray):
            return Matrix(self._array * other)
        return Matrix(np.dot(self._array, np.atleast_2d(other)))

    def __rmul__(self, other: Any) -> Any:
        return _dressed(np.dot(operand(unwrapped(other)), self._array))

    def __matmul__(self, other: Any) -> Any:
        return _dressed(self._array @ unwrapped(other))

    def __rmatmul__(self, other: Any) -> Any:
        return _dressed(unwrapped(other) @ self._array)

    def __pow__(self, exponent: Any) -> Any:
        return Matrix(np.linalg.matrix_power(self._array, exponent))

    def __rpow__(self, base: Any) -> Any:
        return NotImplemented


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: Matrix._call_method(name, *args, **kwargs)


for _name in _METHODS.split():
    setattr(Matrix, _name, _method(_name))


def _dressed(array: Array) -> Any:
    array = array if array.ndim >= 2 else array.reshape(1, -1)
    return Matrix(array) if isinstance(array, Tensor) else array.view(np.matrix)


def _plain_copy(value: Any) -> Any:
    if type(value) is Matrix:
        return np.array(concretise_shape(value._array)).view(np.matrix)
    value = replace_tensors(value, concretise_shape)
    return value.copy("K") if isinstance(value, np.ndarray) else value


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.size != expected.size or expected.dtype.kind not in "fc":
        return found.size == expected.size
    digits = np.sqrt(np.finfo(expected.dtype).eps)
    scale = np.max(np.abs(expected), where=np.isfinite(expected), initial=1)
    return np.allclose(found, expected, rtol=0, atol=digits * scale, equal_nan=True)


@overload(np.matrix)
def matrix(data: Any, dtype: Any = None, copy: bool = True) -> Any:
    array = as_array(unwrapped(data), dtype)
    if array.ndim > 2:
        raise ValueError("matrix must be 2-dimensional")
    return _dressed(array.copy() if copy else array[...])


@overload(np.asmatrix)
def asmatrix(data: Any, dtype: Any = None) -> Any:
    return matrix(data, dtype, copy=False)
