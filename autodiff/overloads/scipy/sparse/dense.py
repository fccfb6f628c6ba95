"""The dense results of the `*_matrix` classes, which are of the class np.matrix."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from autodiff.overloads.table import unsupported
from autodiff.overloads.tools import operand, peek
from autodiff.tape.tensor import is_watched
from gradients.operation import Array


def dense_like(like: Any, values: Array) -> Any:
    if not isinstance(like, sparse.spmatrix) or not values.ndim:
        return values
    values = values if values.ndim == 2 else values.reshape(1, -1)
    return Matrix(values) if is_watched(values) else np.array(peek(values)).view(np.matrix)


def as_dense(value: Any) -> Array:
    return operand(value.A if isinstance(value, Matrix | np.matrix) else value)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: Matrix(function(*map(as_dense, operands)))


class Matrix:
    """A watched np.matrix. It is no Tensor, whose `*` would silently mean something else."""

    __array_priority__ = 10.0
    ndim = 2

    def __init__(self, array: Array) -> None:
        self.A, self.shape, self.dtype, self.size = array, array.shape, array.dtype, array.size

    @property
    def A1(self) -> Array:
        return self.A.ravel()

    @property
    def T(self) -> "Matrix":
        return Matrix(self.A.T)

    def flatten(self) -> "Matrix":
        return Matrix(self.A.flatten()[None])

    def ravel(self) -> "Matrix":
        return Matrix(self.A.reshape(1, -1))

    def sum(self, axis: int | None = None) -> Any:
        return np.sum(self.A) if axis is None else Matrix(np.sum(self.A, axis, keepdims=True))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        part = self.A[index]
        if part.ndim != 1:
            return Matrix(part) if part.ndim else part
        is_column = isinstance(index, tuple) and np.isscalar(index[-1]) and len(index) > 1
        return Matrix(part[:, None] if is_column else part[None])

    __neg__ = _elementwise(operator.neg)
    __add__ = __radd__ = _elementwise(operator.add)
    __sub__, __rsub__ = _elementwise(operator.sub), _elementwise(lambda a, b: b - a)
    __truediv__, __rtruediv__ = _elementwise(operator.truediv), _elementwise(lambda a, b: b / a)

    def __mul__(self, other: Any) -> Any:
        return NotImplemented if sparse.issparse(other) else Matrix(np.dot(self.A, _rows(other)))

    def __rmul__(self, other: Any) -> "Matrix":
        return Matrix(np.dot(_rows(other), self.A))

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **options: Any) -> Any:
        if how != "__call__" or options or ufunc.signature or ufunc is np.multiply:
            self._refuse()
        return _elementwise(ufunc)(*inputs)

    def _as_array(self) -> Array:
        """For np.asarray and np.array, which drop the class."""
        return self.A

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        unsupported(
            "This use of an np.matrix, which a sparse matrix returned,",
            "Make it an array first, with np.asarray(...) or .toarray().",
        )

    __array__ = __pow__ = __matmul__ = __rmatmul__ = __setitem__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        self._refuse()


def _rows(value: Any) -> Array:
    value = as_dense(value)
    return value[None] if value.ndim == 1 else value
