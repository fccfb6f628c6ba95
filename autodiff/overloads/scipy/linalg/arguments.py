"""SciPy's conventions for the arguments of scipy.linalg."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from autodiff.overloads.tools import inexact, operand
from autodiff.tape import detached
from autodiff.tape.context import mark_iteration
from gradients.operation import Array


def checked(value: Any, check_finite: bool) -> Array:
    value = inexact(value)
    if check_finite and np.sum(~np.isfinite(value)) != 0:
        raise ValueError("array must not contain infs or NaNs")
    return value


def matrix(value: Any, check_finite: bool) -> Array:
    value = checked(value, check_finite)
    if value.ndim < 2:
        raise ValueError("expected matrix")
    return value


def square(value: Any, check_finite: bool, promote: bool = False) -> Array:
    """With `promote`, a single number is a matrix too."""
    value = checked(value, check_finite)
    if promote and value.ndim < 2:
        value = np.reshape(value, (1, -1))
    if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
        raise ValueError("expected square matrix")
    return value


def with_slope_of(value: Array, model: Array) -> Array:
    """SciPy's own `value`, with the derivatives of a `model` that nearly equals it."""
    return value + (model - detached(model))


def by_columns(solver: Callable[[Array], Array], b: Array, rows: int) -> Array:
    """Apply a solver for matrices to a right-hand side that may be a vector."""
    if not b.ndim or b.shape[-min(b.ndim, 2)] != rows:
        raise ValueError(f"incompatible shapes: the matrix has {rows} rows, and b is {b.shape}")
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


def batched(**core_ndims: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Map a function over the axes in front of the named arguments' own, as SciPy does."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        names = list(inspect.signature(function).parameters)

        @wraps(function)
        def mapped(*args: Any, **kwargs: Any) -> Any:
            if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
                return function(*args, **kwargs)  # raises Python's own TypeError
            kwargs.update(zip(names, args))
            arrays = {n: operand(kwargs[n]) for n in core_ndims if kwargs.get(n) is not None}
            leading = {name: x.shape[: -core_ndims[name]] for name, x in arrays.items()}
            if not any(leading.values()):
                return function(**kwargs | arrays)
            batch = np.broadcast_shapes(*leading.values())
            if 0 in batch:
                raise ValueError(f"`{function.__name__}` does not support zero-size batches.")
            for name, x in arrays.items():
                arrays[name] = np.broadcast_to(x, batch + x.shape[len(leading[name]) :])
            results = []
            for place in np.ndindex(batch):
                mark_iteration()
                results.append(function(**kwargs | {n: x[place] for n, x in arrays.items()}))
            mark_iteration()
            if not isinstance(results[0], tuple):
                return _stacked(results, batch)
            parts = [_stacked(part, batch) for part in zip(*results)]
            return parts if len(parts) > 1 else parts[0]

        return mapped

    return decorate


def _stacked(parts: Any, batch: tuple[int, ...]) -> Array:
    whole = np.stack([operand(part) for part in parts])
    return whole.reshape(batch + whole.shape[1:])
