"""The functions of `statistics` that compute with exact fractions. The others are followed."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy

from autodiff.overloads.python.functional import steppable
from autodiff.overloads.python.numbers import plainly, to_float
from autodiff.overloads.python.replacements import replacement
from autodiff.overloads.table import overload
from autodiff.overloads.tools import concretise_tree, operand
from autodiff.tape.arguments import scan
from gradients.operation import Array
from gradients.rules.arithmetic import item


def _summary(
    original: Any, formula: Callable[..., Array], data: Any, *args: Any, **kwargs: Any
) -> Any:
    data = list(steppable(data))
    args = tuple(list(x) if hasattr(x, "__next__") else x for x in args)
    kwargs = {name: list(x) if hasattr(x, "__next__") else x for name, x in kwargs.items()}
    value = plainly(original, data, *args, **kwargs)
    if not scan((data, args, kwargs)):
        return value
    result = formula(operand(data), *args, *kwargs.values())
    return result if isinstance(value, np.generic) else item(result)


def _variance(ddof: int, data: Array, centre: Array = None) -> Array:
    if centre is None:
        return np.var(data, ddof=ddof)
    return np.sum((data - centre) ** 2) / (len(data) - ddof)


def _deviation(ddof: int, data: Array, centre: Array = None) -> Array:
    if centre is None:
        return np.std(data, ddof=ddof)
    return np.linalg.norm(data - centre) / np.sqrt(len(data) - ddof)


def _harmonic_mean(data: Array, weights: Any = None) -> Array:
    weights = np.ones(len(data)) if weights is None else operand(weights)
    concretise_tree(np.all(data >= 0) & np.all(weights >= 0))  # or Python raises
    return np.sum(weights) / np.sum(weights / data)


for _original, _formula in {
    statistics.mean: np.mean,
    statistics.harmonic_mean: _harmonic_mean,
    statistics.variance: partial(_variance, 1),
    statistics.pvariance: partial(_variance, 0),
    statistics.stdev: partial(_deviation, 1),
    statistics.pstdev: partial(_deviation, 0),
}.items():
    replacement(_original, "compiled")(partial(_summary, _original, _formula))


@overload("statistics._normal_dist_inv_cdf")
def normal_quantile(p: Any, mu: Any, sigma: Any, /) -> Array:
    return item(mu + sigma * scipy.special.ndtri(to_float(p)))
