"""Reductions that skip the missing entries of an array."""

from typing import Any

import numpy as np

from gradients.operation import Array

REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max")


def reduce_present(name: str, values: Array, missing: Any, ddof: Any = 0, **axes: Any) -> Array:
    """Where nothing is present, the result is finite or infinite, but of no meaning."""
    neutral = {"sum": 0, "prod": 1, "min": np.inf, "max": -np.inf}
    if name in neutral:
        return getattr(np, name)(np.where(missing, neutral[name], values), **axes)
    if name != "mean":
        centre = reduce_present("mean", values, missing, **axes | {"keepdims": True})
        values = np.where(missing, 0, values - centre)
        values = np.real(values * np.conj(values))
    count = np.maximum(np.sum(~missing, **axes) - ddof, 1)
    mean = reduce_present("sum", values, missing, **axes) / count
    if name != "std":
        return mean
    return np.where(mean == 0, 0, np.sqrt(mean))[()]  # no slope at the tip
