"""Calling a ufunc on Tensors, with its keywords and its methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.table import OVERLOADS, catch_up, invoke, unsupported
from autodiff.overloads.tools import operand
from autodiff.tape.forward import apply, as_operand
from autodiff.tape.indexing import assign
from autodiff.tape.tensor import data_of
from gradients.operation import Array
from gradients.primitive import ufunc_primitive
from gradients.rules.arithmetic import cast, where

UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
"""`reduce`, `at` and so on. Each takes the ufunc, then that method's arguments."""


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method != "__call__":
        if method not in UFUNC_METHODS:
            unsupported(f"{ufunc.__name__}.{method}")
        return UFUNC_METHODS[method](ufunc, *inputs, **kwargs)
    if kwargs or len(inputs) != ufunc.nin:
        return _with_keywords(ufunc, inputs, **kwargs)
    catch_up()
    composed = OVERLOADS.get(id(ufunc))
    result = NotImplemented if composed is None else invoke(composed, inputs, {})
    return apply(ufunc_primitive(ufunc), inputs) if result is NotImplemented else result


def _with_keywords(
    ufunc: np.ufunc,
    inputs: tuple[Any, ...],
    out: Any = None,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    **others: Any,
) -> Any:
    mask = others.pop("where", True)
    if others or len(inputs) < ufunc.nin:
        unsupported(f"{ufunc.__name__} with {', '.join(others) or 'too few arguments'}")
    inputs, outs = inputs[: ufunc.nin], inputs[ufunc.nin :]
    if out is not None and out is not ...:
        outs = out if isinstance(out, tuple) else (out,)
    if dtype is not None and np.dtype(dtype).kind != "b":
        inputs = tuple(_cast_checked(ufunc, operand(x), np.dtype(dtype), casting) for x in inputs)

    result = call_ufunc(ufunc, "__call__", *inputs)
    results = list(result) if ufunc.nout > 1 else [result]
    for position, value in enumerate(results):
        target = outs[position] if position < len(outs) else None
        if target is not None:
            value = _cast_checked(ufunc, value, target.dtype, casting)
            assign(target, ..., value if mask is True else where(mask, value, as_operand(target)))
            results[position] = target
        elif mask is not True:
            results[position] = where(mask, value, np.zeros((), value.dtype))
        elif out is ... or (order in "CF" and np.ndim(value) > 1):
            results[position] = np.copy(value, order=order)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _cast_checked(ufunc: np.ufunc, value: Array, dtype: np.dtype, casting: Any) -> Array:
    if not np.can_cast(value.dtype, dtype, casting):
        found = np.result_type(data_of(value))
        raise TypeError(
            f"Cannot cast ufunc {ufunc.__name__!r} output from {found!r} to {dtype!r} "
            f"with casting rule {casting!r}"
        )
    return cast(value, dtype)
