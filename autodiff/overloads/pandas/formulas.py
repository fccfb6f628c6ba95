"""Reductions and scans that skip missing entries, in NumPy, along the first axis.

Each takes the numbers, a constant mask of those that are `present`, and its options. The others
are finite, but of no meaning. So is a result for which too few are present, where pandas has NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.overloads.pandas.handles import Unsupported
from gradients.operation import Array

Formula = Callable[..., Array]


def _only(present: np.ndarray, x: Array, neutral: Any) -> Array:
    return x if present.all() else np.where(present, x, neutral)


def _count(present: np.ndarray, less: Any = 0) -> Any:
    return np.maximum(present.sum(axis=0) - less, 1.0)


def _sum(x: Array, present: np.ndarray) -> Array:
    return np.sum(_only(present, x, 0), axis=0)


def _mean(x: Array, present: np.ndarray) -> Array:
    return _sum(x, present) / _count(present)


def deviations(x: Array, present: np.ndarray) -> Array:
    return _only(present, x - _mean(x, present), 0)


def _var(x: Array, present: np.ndarray, ddof: Any = 1) -> Array:
    apart = deviations(x, present)
    squares = np.real(apart * np.conj(apart)) if x.dtype.kind == "c" else apart * apart
    return np.sum(squares, axis=0) / _count(present, ddof)


def root(variance: Array) -> Array:
    """A standard deviation. At its tip, zero, it has no slope."""
    positive = variance > 0
    return np.where(positive, np.sqrt(np.where(positive, variance, 1)), variance * 0)


def _std(x: Array, present: np.ndarray, ddof: Any = 1) -> Array:
    return np.linalg.norm(deviations(x, present), axis=0) / np.sqrt(_count(present, ddof))


def _sem(x: Array, present: np.ndarray, ddof: Any = 1) -> Array:
    return _std(x, present, ddof) / np.sqrt(_count(present))


def _standard_moment(x: Array, present: np.ndarray, order: int) -> Array:
    apart = deviations(x, present)
    squares = np.sum(apart * apart, axis=0) + (present.sum(axis=0) < order)
    return np.sum(apart**order, axis=0) / squares ** (order / 2)


def _skew(x: Array, present: np.ndarray) -> Array:
    n = _count(present)
    return n * np.sqrt(n - 1) / _count(present, 2) * _standard_moment(x, present, 3)


def _kurt(x: Array, present: np.ndarray) -> Array:
    n = _count(present)
    excess = n * (n + 1) * _standard_moment(x, present, 4) - 3 * (n - 1)
    return excess * (n - 1) / (_count(present, 2) * _count(present, 3))


_ROUNDINGS = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _quantile(x: Array, present: np.ndarray, q: Any = 0.5, interpolation: str = "linear") -> Array:
    """For a list of `q`, the results lie along a new first axis."""
    ordered = np.sort(np.where(present | ~present.any(axis=0), x, np.inf), axis=0)
    place = _ROUNDINGS[interpolation](np.multiply.outer(np.ravel(q), _count(present) - 1))
    lower, upper = (
        np.take_along_axis(ordered, rounded(place).astype(np.intp), axis=0)
        for rounded in (np.floor, np.ceil)
    )
    result = lower + (place - np.floor(place)) * (upper - lower)
    return result if np.ndim(q) else result[0]


REDUCTIONS: dict[str, Formula] = {
    "sum": _sum,
    "prod": lambda x, present: np.prod(_only(present, x, 1), axis=0),
    "mean": _mean,
    "var": _var,
    "std": _std,
    "sem": _sem,
    "skew": _skew,
    "kurt": _kurt,
    "min": lambda x, present: np.min(_only(present | ~present.any(0), x, np.inf), axis=0),
    "max": lambda x, present: np.max(_only(present | ~present.any(0), x, -np.inf), axis=0),
    "median": _quantile,
    "quantile": _quantile,
}
SCANS: dict[str, Formula] = {
    "cumsum": lambda x, present: np.cumsum(_only(present, x, 0), axis=0),
    "cumprod": lambda x, present: np.cumprod(_only(present, x, 1), axis=0),
    "cummin": lambda x, present: np.minimum.accumulate(_only(present, x, np.inf), axis=0),
    "cummax": lambda x, present: np.maximum.accumulate(_only(present, x, -np.inf), axis=0),
}
OPTIONS = dict.fromkeys(("var", "std", "sem"), ("ddof",)) | {"quantile": ("q", "interpolation")}
"""The parameters of each of pandas' methods that its formula needs."""


def _batches(lengths: np.ndarray) -> list[np.ndarray]:
    """Sets of segments to pad to one length. There are several if one set would waste memory."""
    if lengths.max() * len(lengths) <= 4 * max(lengths.sum(), 1000):
        return [np.arange(len(lengths))]
    sizes = np.log2(np.maximum(lengths, 1)).astype(int) // 2
    return [np.flatnonzero(sizes == size) for size in np.unique(sizes)]


def by_segments(
    formula: Formula,
    x: Array,
    present: np.ndarray,
    rows: np.ndarray,
    bounds: Any,
    scan: bool = False,
) -> Array:
    """Apply `formula` to each segment `x[rows[start:end]]`, for the starts and ends in `bounds`.

    A reduction gives a row for each segment. A `scan` gives one for each row of `x`.
    """
    starts, ends = bounds
    if not len(rows):
        raise Unsupported("without any rows")
    lengths, parts = np.maximum(ends - starts, 0), []
    places, done = np.zeros(len(x) if scan else len(starts), np.intp), 0
    for batch in _batches(lengths):
        steps = np.arange(max(lengths[batch].max(), 1))[:, None]
        inside = steps < lengths[batch]
        members = rows[np.minimum(starts[batch] + steps, len(rows) - 1)]
        result = formula(
            x[members], present[members] & inside.reshape(inside.shape + (1,) * (x.ndim - 1))
        )
        if scan:
            result = result.reshape(-1, *x.shape[1:])
            places[members[inside]] = done + np.flatnonzero(inside)
        else:
            places[batch] = done + np.arange(len(batch))
        parts.append(result)
        done += len(result)
    if len(parts) == 1:
        return parts[0][places] if scan else parts[0]
    return np.concatenate(parts)[places]
