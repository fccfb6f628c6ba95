"""NumPy functions in plain Python, which the interpreter stages as it does the user's code.

They serve shapes that vary and small systems, for which the overloads would call back into NumPy.
One that returns NotImplemented leaves the call to its overload. They also run as they are.
"""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from gradients.operation import Array
from gradients.rules.arithmetic import cone_root
from gradients.rules.special.tools import revalue

_SMALL = 32  # the order of the largest system that is solved here


def note_step(a: Array, b: Array) -> None:
    """A place has been chosen, and would be another if these two numbers passed each other."""


def note_tie(x: Array) -> None:
    """The slope that the loop gives is right only if this number does not move."""


def note_triple(a: Array, value: Array) -> None:
    """Where three entries tie, their shares of a slope may not add up; see `tape.doubts`."""
    if np.sum(a == value) > 2:
        for entry in a.ravel():
            if entry == value:
                note_tie(entry)


def note_triples(a: Array, ordered: Array, axis: int) -> None:
    lines = np.transpose(
        ordered, [axis % a.ndim] + [i for i in range(a.ndim) if i != axis % a.ndim]
    )
    for value in lines[2:][lines[2:] == lines[:-2]]:
        note_triple(a, value)


def nonzero(mask: Array) -> tuple[Array, ...]:
    flat = mask.ravel()
    places, count = np.empty(flat.size, int), 0
    for i in range(flat.size):
        if flat[i]:
            places[count] = i
            count += 1
    places, index = places[:count], ()
    for length in mask.shape[:0:-1]:
        places, index = places // length, (places % length, *index)  # type: ignore[assignment]
    return places, *index


def tolist(a: Array) -> Any:
    if a.ndim < 2:
        return [entry.item() for entry in a] if a.ndim else a.item()
    if a.ndim > 2:
        raise ValueError("too many axes")
    return [[entry.item() for entry in row] for row in a]


def _where_best(a: Array, axis: Any, sign: int) -> Array:
    a = np.asarray(a)
    if a.dtype.kind not in "fi" or (axis is not None and a.ndim > 1):
        return NotImplemented
    flat = a.ravel()
    place, best, second = 0, flat[0], flat[0]
    for i in range(1, flat.size):
        if best == best and not (flat[i] <= best if sign > 0 else flat[i] >= best):
            place, best, second = i, flat[i], best
        elif i == 1 or (flat[i] > second if sign > 0 else flat[i] < second):
            second = flat[i]
    note_step(best, second)
    return np.int64(place)


def argmax(a: Array, axis: Any = None) -> Array:
    return _where_best(a, axis, 1)


def argmin(a: Array, axis: Any = None) -> Array:
    return _where_best(a, axis, -1)


def cumsum(a: Array, axis: Any = None) -> Array:
    sums = np.array(a)
    if sums.dtype.kind not in "fc" or (sums.ndim > 1 and axis != 0) or not sums.ndim:
        return NotImplemented
    for i in range(1, len(sums)):
        sums[i] += sums[i - 1]
    return sums


def prod(a: Array, axis: Any = None, keepdims: bool = False) -> Array:
    a = np.asarray(a)
    if a.dtype.kind not in "fc" or keepdims or (axis is not None and a.ndim > 1):
        return NotImplemented
    product = a.dtype.type(1)
    for factor in a.ravel():
        product = product * factor
    return product


def searchsorted(a: Array, v: Array, side: str = "left") -> Array:
    if np.ndim(v):
        return NotImplemented
    place = _place_in(a, v, side)
    if len(a):
        below, above = a[max(place - 1, 0)], a[min(place, len(a) - 1)]
        note_step(v, below if v - below < above - v else above)
    return place


def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    if np.ndim(x):
        return NotImplemented
    for i in range(1, len(bins)):
        if bins[i] < bins[i - 1]:
            raise ValueError("the bins do not increase")
    return searchsorted(bins, x, "left" if right else "right")


def _place_in(a: Array, v: Array, side: str) -> Array:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        if (a[middle] < v if side == "left" else a[middle] <= v) or v != v:
            low = middle + 1
        else:
            high = middle
    if v != v:
        raise ValueError("NaN sorts last")
    return np.int64(low)


def interp(x: Array, xp: Array, fp: Array) -> Array:
    """At a knot the slope is the mean of those on both sides, as with any other tie."""
    if np.ndim(x) > 1 or np.ndim(fp) != 1 or np.ndim(xp) != 1:
        return NotImplemented
    if np.ndim(x):
        return np.array([_interpolated(point, xp, fp) for point in x])
    return _interpolated(x, xp, fp)


def _interpolated(x: Array, xp: Array, fp: Array) -> Array:
    if len(xp) != len(fp):
        raise ValueError("the lengths differ")
    above = _place_in(xp, x, "right")
    value = _on_segment(x, xp, fp, above)
    if above > 0 and xp[above - 1] == x:
        value = revalue(0.5 * (value + _on_segment(x, xp, fp, above - 1)), value)
    return value


def _on_segment(x: Array, xp: Array, fp: Array, end: Array) -> Array:
    if end == 0 or end == len(xp):
        return np.float64(1) * fp[min(end, len(xp) - 1)]
    slope = np.float64(1) * (fp[end] - fp[end - 1]) / (xp[end] - xp[end - 1])
    return slope * (x - xp[end - 1]) + fp[end - 1]


def mean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    a = np.asarray(a)
    if isinstance(axis, tuple):
        return NotImplemented
    return np.sum(a, axis, keepdims=keepdims) / (a.size if axis is None else a.shape[axis])


def var(a: Array, axis: Any = None, *, ddof: int = 0) -> Array:
    a = np.asarray(a)
    if isinstance(axis, tuple) or a.dtype.kind == "c":
        return NotImplemented
    gaps = a - mean(a, axis, keepdims=True)
    return np.sum(gaps * gaps, axis) / max((a.size if axis is None else a.shape[axis]) - ddof, 0)


def std(a: Array, axis: Any = None, *, ddof: int = 0) -> Array:
    variance = var(a, axis, ddof=ddof)
    return variance if variance is NotImplemented else cone_root(variance)


def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = np.asarray(x)
    is_vector = isinstance(axis, int) or (axis is None and x.ndim == 1)
    if x.dtype.kind != "f":
        return NotImplemented
    if ord is None or (is_vector and ord == 2):
        return cone_root(np.sum(x * x, axis, keepdims=keepdims))
    if is_vector and ord in (1, np.inf):
        return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)
    return NotImplemented


def any_of(a: Array, axis: Any = None) -> Array:
    return np.sum(np.asarray(a) != 0, axis) != 0


def all_of(a: Array, axis: Any = None) -> Array:
    return np.sum(np.asarray(a) == 0, axis) == 0


def clip(a: Array, a_min: Array = None, a_max: Array = None) -> Array:
    if a_min is None and a_max is None:
        return NotImplemented
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


def dot(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.asarray(a) * np.asarray(b)
    return NotImplemented if np.ndim(b) > 2 else np.matmul(a, b)


def vdot(a: Array, b: Array) -> Array:
    return np.conjugate(np.ravel(a)) @ np.ravel(b)


def inner(a: Array, b: Array) -> Array:
    return np.matmul(a, b) if np.ndim(a) and np.ndim(b) == 1 else NotImplemented


def outer(a: Array, b: Array) -> Array:
    return np.ravel(a)[:, None] * np.ravel(b)


def diff(a: Array) -> Array:
    a = np.asarray(a)
    return a[..., 1:] - a[..., :-1] if a.dtype.kind != "b" else NotImplemented


def flip(m: Array) -> Array:
    return np.asarray(m)[(slice(None, None, -1),) * np.ndim(m)]


def append(arr: Array, values: Array, axis: Any = None) -> Array:
    if axis is None:
        return np.concatenate([np.ravel(arr), np.ravel(values)])
    return np.concatenate([arr, values], axis)


def hstack(tup: Any) -> Array:
    parts = [np.ravel(part) if np.ndim(part) == 0 else part for part in tup]
    return np.concatenate(parts, 0 if np.ndim(parts[0]) == 1 else 1)


def vstack(tup: Any) -> Array:
    if isinstance(tup, list) and np.ndim(tup[0]) == 1 and np.ndim(tup[-1]) == 1:
        return np.array(tup)
    return np.concatenate([np.reshape(x, (1, -1)) if np.ndim(x) < 2 else x for x in tup])


def trapezoid(y: Array, x: Array = None, dx: Array = 1.0) -> Array:
    y = np.asarray(y)
    if y.ndim != 1 or np.ndim(x if x is not None else y) != 1:
        return NotImplemented
    return np.sum((dx if x is None else diff(x)) * (y[1:] + y[:-1]) / 2.0)


def bisect_left(a: Any, x: Array) -> int:
    return int(searchsorted(a, x, "left"))


def bisect_right(a: Any, x: Array) -> int:
    return int(searchsorted(a, x, "right"))


def _is_small(a: Array) -> bool:
    if a.ndim != 2 or a.dtype != np.float64 or a.shape[0] != a.shape[1]:
        return False
    return bool(0 < len(a) <= _SMALL)


def _eliminate(a: Array, b: Array) -> tuple[Array, Array, float]:
    """Gauss's elimination with partial pivoting: the triangle, the right side, and the parity."""
    a, b, parity = a.copy(), b.astype(float), 1.0
    for k in range(len(a)):
        pivot = k
        for i in range(k + 1, len(a)):
            if abs(a[i, k]) > abs(a[pivot, k]):
                pivot = i
        if a[pivot, k] == 0:
            raise np.linalg.LinAlgError
        if pivot != k:
            a[k], a[pivot] = a[pivot].copy(), a[k].copy()
            b[k], b[pivot] = b[pivot].copy(), b[k].copy()
            parity = -parity
        for i in range(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            a[i, k + 1 :] -= factor * a[k, k + 1 :]
            b[i] -= factor * b[k]
    return a, b, parity


def solve(a: Array, b: Array) -> Array:
    a, b = np.asarray(a), np.asarray(b)
    if not _is_small(a) or b.ndim not in (1, 2) or b.dtype.kind == "c" or len(b) != len(a):
        return NotImplemented
    upper, x, _ = _eliminate(a, b)
    for k in range(len(a) - 1, -1, -1):
        x[k] = (x[k] - upper[k, k + 1 :] @ x[k + 1 :]) / upper[k, k]
    return x


def inv(a: Array) -> Array:
    return solve(a, np.eye(len(a))) if _is_small(np.asarray(a)) else NotImplemented


def det(a: Array) -> Array:
    a = np.asarray(a)
    if not _is_small(a):
        return NotImplemented
    upper, _, product = _eliminate(a, np.zeros(len(a)))
    for k in range(len(a)):
        product = product * upper[k, k]
    return product


def slogdet(a: Array) -> Array:
    if not _is_small(a):
        return NotImplemented
    upper, _, sign = _eliminate(a, np.zeros(len(a)))
    logarithm = 0.0
    for k in range(len(a)):
        sign, logarithm = sign * np.sign(upper[k, k]), logarithm + np.log(abs(upper[k, k]))
    return sign, logarithm


def cholesky(a: Array) -> Array:
    if not _is_small(a):
        return NotImplemented
    low = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(i):
            low[i, j] = (a[i, j] - low[i, :j] @ low[j, :j]) / low[j, j]
        pivot = a[i, i] - low[i, :i] @ low[i, :i]
        if not pivot > 0:
            raise np.linalg.LinAlgError
        low[i, i] = np.sqrt(pivot)
    return low


def solve_triangular(a: Array, b: Array, *, lower: bool, unit_diagonal: bool = False) -> Array:
    if not _is_small(a) or b.ndim != 2 or b.dtype != a.dtype:
        return NotImplemented
    x = b.copy()
    a, rows = (a, x) if lower else (a[::-1, ::-1], x[::-1])
    for i in range(len(a)):
        pivot = 1.0 if unit_diagonal else a[i, i]
        if pivot == 0:
            raise np.linalg.LinAlgError
        rows[i] = (rows[i] - a[i, :i] @ rows[:i]) / pivot
    return x


def sparse_matmul(values: Array, rows: Array, columns: Array, x: Array, *, height: int) -> Array:
    if values.dtype != x.dtype or x.dtype.kind != "f":
        return NotImplemented
    product = np.zeros((height, *x.shape[1:]), x.dtype)
    for k in range(len(values)):
        product[rows[k]] += values[k] * x[columns[k]]
    return product


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, function.__name__): function
        for function in (
            *(argmax, argmin, cumsum, prod, searchsorted, digitize, interp, mean, var, std, clip),
            *(dot, vdot, inner, outer, diff, flip, append, hstack, vstack, trapezoid),
        )
    },
    **{getattr(np.linalg, function.__name__): function for function in (norm, solve, inv, det)},
    bisect.bisect_left: bisect_left,
    bisect.bisect_right: bisect_right,
    np.any: any_of,
    np.all: all_of,
}
"""By the function that each stands for."""

PRIMITIVES: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (cumsum, solve, inv, det, slogdet, cholesky, solve_triangular, sparse_matmul)
}
"""By the name of a primitive, whose attrs are their keywords."""
