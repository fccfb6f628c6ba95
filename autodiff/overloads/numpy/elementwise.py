"""Elementwise functions that are not ufuncs."""

from typing import Any

import numpy as np

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import overload
from autodiff.tape.forward import as_operand
from gradients.operation import Array
from gradients.rules import arithmetic


@overload(np.where)
def where(condition: Any, /, *choices: Any) -> Array:
    if not choices:
        return call_discrete(np.nonzero, condition)
    condition = as_operand(condition)
    if np.result_type(condition).kind != "b":
        condition = condition != 0
    return arithmetic.where(condition, *map(as_operand, choices))


@overload(np.real)
def real(val: Any) -> Array:
    val = as_operand(val)
    return arithmetic.real(val) if np.iscomplexobj(val) else val


@overload(np.imag)
def imag(val: Any) -> Array:
    val = as_operand(val)
    return arithmetic.imag(val) if np.iscomplexobj(val) else np.zeros_like(val)[()]


@overload(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(a: Any) -> Array:
    return np.conjugate(a) if np.iscomplexobj(a) else a
