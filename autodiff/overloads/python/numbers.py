"""Builtins that convert or combine numbers."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload
from autodiff.overloads.tools import operand
from autodiff.tape.adoption import see
from autodiff.tape.context import mark_iteration
from autodiff.tape.tensor import Tensor, data_of
from gradients.operation import Array
from gradients.rules.arithmetic import cast, item, make_complex


def _python_number(kind: type, value: Any) -> Array:
    value = see(value)
    kind(data_of(value))  # Python's own error, for an array or a complex number
    if type(data_of(value)) is kind:
        return value
    value = operand(value)
    return item(cast(value.reshape(()) if value.ndim else value, np.dtype(kind)))


@overload(float)
def to_float(x: Any, /) -> Array:
    return _python_number(float, x)


@overload(complex)
def to_complex(real: Any = 0, imag: Any = None) -> Array:
    if imag is None:
        return _python_number(complex, real)
    if np.iscomplexobj(real) or np.iscomplexobj(imag):
        return _python_number(complex, real + 1j * imag)
    return item(make_complex(to_float(real), to_float(imag)))


@overload(sum, always=True)
def total(iterable: Any, /, start: Any = 0) -> Any:
    if not isinstance(iterable, np.ndarray):
        items = iter(iterable)
        plain: list[Any] = []
        for value in items:  # Python's own compensated sum, until a Tensor turns up
            if isinstance(see(value), Tensor):
                start, iterable = sum(plain, see(start)) + see(value), items
                break
            plain.append(value)
        else:
            return sum(plain, see(start))
    for value in see(iterable):
        mark_iteration()
        start = start + see(value)
    mark_iteration()
    return start
