"""Small operations on the plain arrays and scalars that a check moves about."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.tape import Tensor
from gradients.operation import Array

EPSILON = float(np.finfo(float).eps)


def is_inexact(value: Any) -> bool:
    numeric = isinstance(value, np.ndarray | np.generic | float | complex)
    return numeric and np.result_type(value).kind in "fc"


def plain_copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.numpy()
    return value.copy("K") if isinstance(value, np.ndarray) else value


def widened(value: Array) -> Array:
    """`value` in at least double precision."""
    dtype = np.promote_types(np.result_type(value), float)
    return value if dtype == np.result_type(value) else value.astype(dtype)


def moved(value: Array, shift: Array) -> Array:
    """`value + shift`, with the type and layout of `value`."""
    if not isinstance(value, np.ndarray):
        return type(value)(value + shift)
    result = value.copy("K")
    result += shift
    return result


def epsilon_of(values: Sequence[Array]) -> float:
    """The rounding unit of the least precise of `values`."""
    units = [float(np.finfo(np.result_type(x)).eps) for x in values if is_inexact(x)]
    return max([EPSILON, *units])


def terms(weights: Array, values: Array) -> np.ndarray:
    """The terms of a real inner product. A weight of zero hides an inf or a NaN."""
    with np.errstate(all="ignore"):
        return np.where(weights == 0, 0.0, np.real(np.conj(widened(weights)) * values))


def dot(weights: Array, values: Array) -> float:
    return float(np.sum(terms(weights, values)))


def largest(values: Array) -> float:
    """The greatest finite magnitude, or zero."""
    sizes = np.abs(values)
    return float(np.max(sizes, initial=0.0, where=np.isfinite(sizes)))


def random_like(rng: np.random.Generator, value: Array) -> Array:
    """Entries of either sign, and of a size between 1/2 and 1 so that none goes untested."""
    parts = rng.uniform(-0.5, 0.5, (1 + np.iscomplexobj(value), *np.shape(value)))
    parts += np.copysign(0.5, parts)
    return parts[0] + 1j * parts[1] if np.iscomplexobj(value) else parts[0]
