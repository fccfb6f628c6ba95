"""Statistics with an exponent, at the points where SciPy's source would lose a slope."""

import inspect
from typing import Any

import numpy as np
from scipy import stats

from autodiff.overloads.table import overload, overload_each, unsupported
from autodiff.overloads.tools import from_source, inexact, operand, scalar_if_0d
from autodiff.tape import is_watched
from gradients.operation import Array
from gradients.rules.special.tools import sp


@overload("scipy.stats._morestats._yeojohnson_transform", reason="kink")
def yeojohnson_transform(x: Any, lmbda: Any, xp: Any = None) -> Array:
    x = inexact(x)
    sign = np.where(x < 0, -1, 1).astype(x.dtype)
    return sign * sp.boxcox1p(sign * x, np.where(x < 0, 2 - lmbda, lmbda)).astype(x.dtype)


@overload("scipy.stats.yeojohnson_llf", reason="kink")
def yeojohnson_llf(lmb: Any, data: Any, **options: Any) -> Array:
    """SciPy's source has sign(x) log(1 + |x|), which would lose its slope of one at zero."""
    data = operand(data)
    if not is_watched(data) or not np.any(data == 0):
        return NotImplemented
    result = from_source(stats.yeojohnson_llf, lmb, data, **options)
    zeros = np.sum(np.where(data == 0, data, 0), options.get("axis", 0))
    return result + (lmb - 1) * (np.reshape(zeros, result.shape) if result.ndim else zeros)


@overload("scipy.stats.boxcox_llf", reason="kink")
def boxcox_llf(
    lmb: Any, data: Any, *, axis: Any = 0, keepdims: bool = False, nan_policy: str = "propagate"
) -> Array:
    if not is_watched(lmb):
        return NotImplemented
    if nan_policy != "propagate":
        unsupported(f"scipy.stats.boxcox_llf by its exponent, with nan_policy={nan_policy!r},")
    logs = np.log(inexact(data))
    # Over their geometric mean, the powers of the data stay in range.
    centred = logs - np.mean(logs, axis, keepdims=True)
    variance = np.var(centred * sp.exprel(lmb * centred), axis, keepdims=keepdims)
    count = logs.size // np.size(variance)
    return scalar_if_0d(-np.sum(logs, axis, keepdims=keepdims) - count / 2 * np.log(variance))


def _away_from(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Refuse an exponent at which `function` switches to a limiting formula."""
    name, limits = ("p", (0,)) if function.__name__ == "pmean" else ("lambda_", (-1, 0, 1))
    exponent = inspect.signature(function).bind(*args, **kwargs).arguments.get(name)
    if is_watched(exponent) and any(operand(exponent) == limit for limit in limits):
        unsupported(
            f"scipy.stats.{function.__name__} at {name} = {exponent}, where SciPy changes formula,",
            f"Start from another value of {name}, or hold it constant with ad.stop_gradient.",
        )
    return NotImplemented


overload_each("scipy.stats", "pmean power_divergence", _away_from, reason="refusal")
