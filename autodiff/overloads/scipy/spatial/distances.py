"""Distances between points. Each metric is one formula over the last axis of two stacks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import distance

from autodiff.overloads.kinks import doubt_tips
from autodiff.overloads.opaque import call_discrete, discrete
from autodiff.overloads.private import private
from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, concretise_tree, followed, inexact, scalar_if_0d
from autodiff.tape import detached, is_watched
from autodiff.tape.context import is_tracing
from gradients.operation import Array
from gradients.rules.arithmetic import cone_root
from gradients.rules.distances import squared_distances
from gradients.rules.special.tools import ratio, revalue, sp


def root(powers: Array, p: Any = None) -> Array:
    """The p-th root of a sum of powers, with the subgradient 0 at the tip."""
    if p is None:
        return cone_root(powers)
    doubt_tips(powers)
    tip = powers == 0
    away = np.where(tip, 1, powers)
    return scalar_if_0d(np.where(tip, 0, away ** (1 / p)))


def _total(terms: Array, w: Array = None) -> Array:
    return np.sum(terms if w is None else w * terms, axis=-1)


def _sqeuclidean(u: Array, v: Array, w: Array = None) -> Array:
    return _total(np.square(u - v), w)


def _euclidean(u: Array, v: Array, w: Array = None) -> Array:
    if u.dtype.kind == "c" or v.dtype.kind == "c":
        return root(_total(np.square((u - v).real) + np.square((u - v).imag), w))
    return root(_sqeuclidean(u, v, w))


def _cityblock(u: Array, v: Array, w: Array = None) -> Array:
    return _total(np.abs(u - v), w)


def _chebyshev(u: Array, v: Array, w: Array = None) -> Array:
    return np.max(np.abs(u - v) if w is None else np.where(w > 0, np.abs(u - v), 0), axis=-1)


def minkowski(u: Array, v: Array, p: Any = 2, w: Array = None) -> Array:
    if p <= 0:
        raise ValueError("p must be greater than 0")
    if p == np.inf:
        return _chebyshev(u, v, w)
    if not is_watched(p) and p in (1, 2):
        return _cityblock(u, v, w) if p == 1 else _euclidean(u, v, w)
    return root(_total(np.abs(u - v) ** p, w), p)


def _cosine(u: Array, v: Array, w: Array = None) -> Array:
    # Not clipped to [0, 2] on the tape: rounding would erase the curvature at parallel vectors.
    lengths = np.sqrt(_total(u * u, w)) * np.sqrt(_total(v * v, w))
    value = 1 - _total(u * v, w) / lengths
    return revalue(value, np.clip(detached(value), 0, 2))


def _correlation(u: Array, v: Array, w: Array = None, centered: bool = True) -> Array:
    if centered:
        u, v = (x - (_total(x, w) / _total(np.ones_like(x), w))[..., None] for x in (u, v))
    return _cosine(u, v, w)


def _seuclidean(u: Array, v: Array, V: Array) -> Array:
    return root(_total(np.square(u - v) / V))


def _mahalanobis(u: Array, v: Array, VI: Array) -> Array:
    return root(_total(((u - v) @ np.atleast_2d(VI)) * (u - v)))


def _braycurtis(u: Array, v: Array, w: Array = None) -> Array:
    return _cityblock(u, v, w) / _total(np.abs(u + v), w)


def _canberra(u: Array, v: Array, w: Array = None) -> Array:
    size = np.abs(u) + np.abs(v)
    return _total(np.where(size == 0, 0, ratio(np.abs(u - v), size)), w)


def _jensenshannon(u: Array, v: Array, base: Any = None) -> Array:
    u, v = u / _total(u)[..., None], v / _total(v)[..., None]
    middle = (u + v) / 2
    divergence = _total(sp.rel_entr(u, middle) + sp.rel_entr(v, middle)) / 2
    return root(divergence if base is None else divergence / np.log(base))


_METRICS: dict[str, Callable[..., Array]] = {
    "braycurtis": _braycurtis,
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": _cityblock,
    "correlation": _correlation,
    "cosine": _cosine,
    "euclidean": _euclidean,
    "jensenshannon": _jensenshannon,
    "mahalanobis": _mahalanobis,
    "minkowski": minkowski,
    "seuclidean": _seuclidean,
    "sqeuclidean": _sqeuclidean,
}


def _arrays(options: dict[str, Any]) -> dict[str, Any]:
    """The options of a metric, with its weights as arrays of doubles."""
    found = {name: value for name, value in options.items() if value is not None}
    for name in found.keys() & {"w", "V", "VI"}:
        found[name] = as_array(found[name], float)
    if "w" in found and np.any(found["w"] < 0):
        raise ValueError("Input weights should be all non-negative")
    return found


def _between_vectors(name: str, u: Any, v: Any, *args: Any, **kwargs: Any) -> Array:
    u, v, metric = inexact(u), inexact(v), _METRICS[name]
    if u.ndim != 1 or v.ndim != 1:
        raise ValueError("Input vector should be 1-D.")
    if name in ("braycurtis", "canberra", "seuclidean"):
        v = as_array(v, float)
    options = dict(zip(metric.__code__.co_varnames[2:], args), **kwargs)
    return metric(u, v, **_arrays(options))


for _name in _METRICS.keys() - {"jensenshannon"}:
    overload(f"scipy.spatial.distance.{_name}", reason="kink")(partial(_between_vectors, _name))


@overload("scipy.spatial.distance.jensenshannon", reason="kink")
def jensenshannon(
    p: Any, q: Any, base: Any = None, *, axis: int = 0, keepdims: bool = False
) -> Any:
    p, q = np.broadcast_arrays(inexact(p), inexact(q))
    result = _jensenshannon(np.moveaxis(p, axis, -1), np.moveaxis(q, axis, -1), base)
    return np.expand_dims(result, axis) if keepdims else result


_ALIASES = private("scipy.spatial.distance._METRIC_ALIAS") or {}


def _name_of(metric: Any) -> str | None:
    if not isinstance(metric, str):
        return None
    return getattr(_ALIASES.get(metric.lower()), "canonical_name", metric.lower())


def _by_products(metric: Any, options: dict[str, Any], a: Array, b: Array) -> Array | None:
    """All the distances by matrix products, where that beats forming every difference."""
    fuses = is_tracing() and a.shape[1] < 8
    if options or fuses or a.size * len(b) < 2**14 or not np.isfinite(np.sum(a) + np.sum(b)):
        return None
    name = _name_of(metric)
    if name in ("euclidean", "sqeuclidean"):
        squares = squared_distances(a, b)
        return root(squares) if name == "euclidean" else squares
    if name == "correlation":
        a, b = (x - np.mean(x, axis=1, keepdims=True) for x in (a, b))
    elif name != "cosine":
        return None
    return squared_distances(*[x / np.sqrt(_total(x * x))[:, None] for x in (a, b)]) / 2


def _metric_for(metric: Any, options: dict[str, Any], *samples: Array) -> Any:
    """The formula of a named metric with its options bound, or None if it has no formula here."""
    name = _name_of(metric)
    if name not in _METRICS:
        return None
    options = _arrays(options)
    if name == "seuclidean" and "V" not in options:
        options["V"] = np.var(np.concatenate(samples), axis=0, ddof=1)
    if name == "mahalanobis" and "VI" not in options:
        points = np.concatenate(samples)
        if len(points) <= points.shape[1]:
            raise ValueError("The number of observations is too small: the covariance is singular.")
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(points.T)))
    return partial(_METRICS[name], **options)


def _points(x: Any, name: str) -> Array:
    x = as_array(x, float)
    if x.ndim != 2:
        raise ValueError(f"{name} must be a 2-dimensional array.")
    return x


@overload("scipy.spatial.distance.cdist", reason="compiled")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Array:
    XA, XB = _points(XA, "XA"), _points(XB, "XB")
    if XA.shape[1] != XB.shape[1]:
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    if (table := _by_products(metric, options, XA, XB)) is not None:
        return table
    formula = _metric_for(metric, options, XA, XB)
    return NotImplemented if formula is None else formula(XA[:, None, :], XB[None, :, :])


@overload("scipy.spatial.distance.pdist", reason="compiled")
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Array:
    X = _points(X, "X")
    first, second = np.triu_indices(len(X), 1)
    if callable(metric):
        return as_array(
            [followed(metric)(X[i], X[j], **options) for i, j in zip(first, second)], float
        )
    if (table := _by_products(metric, options, X, X)) is not None:
        return table.reshape(-1)[first * len(X) + second]
    formula = _metric_for(metric, options, X)
    return NotImplemented if formula is None else formula(X[first], X[second])


@overload("scipy.spatial.distance.squareform", reason="compiled")
def squareform(X: Any, force: str = "no", checks: bool = True) -> Array:
    X = as_array(X)
    if X.ndim not in {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2)):
        raise ValueError(f"squareform cannot take {X.ndim} dimensions with force={force!r}.")
    if X.ndim == 1:
        places = distance.squareform(np.arange(1, len(X) + 1))
        return np.concatenate([np.zeros(1, X.dtype), X])[places]
    if X.shape[0] != X.shape[1]:
        raise ValueError("The matrix argument must be square.")
    if checks and not call_discrete(distance.is_valid_dm, X):
        distance.is_valid_dm(concretise_tree(X), throw=True, name="X")
    return X[np.triu_indices(len(X), 1)]


@overload("scipy.spatial.distance.directed_hausdorff", reason="compiled")
def directed_hausdorff(u: Any, v: Any, rng: Any = 0) -> tuple[Array, int, int]:
    _, i, j = distance.directed_hausdorff(concretise_tree(u), concretise_tree(v), rng)
    return np.max(np.min(cdist(u, v), axis=1)), i, j


@overload("scipy.spatial.minkowski_distance", reason="speed")
def minkowski_distance(x: Any, y: Any, p: Any = 2) -> Array:
    x, y = inexact(x), inexact(y)
    dtype = np.result_type(x.dtype, y.dtype, float)
    return minkowski(as_array(x, dtype), as_array(y, dtype), p)


discrete("scipy.spatial.distance", "is_valid_dm is_valid_y num_obs_dm num_obs_y")
