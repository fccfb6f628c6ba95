"""Giving an overload's results the memory order of the library's own.

The order decides whether a later `ravel` or `reshape` is a view, and so where a write goes. Most
overloads have it right by construction. For those named here it follows from LAPACK, or from
details that change between releases, so the library is asked: once for each kind of call.
"""

from typing import Any

import numpy as np

from autodiff.tape import Tensor, concretise_unguarded, laid_out_like, pytrees, raw_value, wrap
from autodiff.tape.context import placing, unfollowed
from gradients.operation import Array
from gradients.regions import Order, has_order, memory_order
from gradients.rules.shapes import copy

_FOURIER = "fft ifft rfft irfft hfft ihfft"
_NAMES = {
    "numpy": """cross delete gradient insert linspace median pad quantile percentile select tile
        unique""",
    "numpy.linalg": "cholesky",
    "scipy.cluster.hierarchy": "linkage",
    "scipy.fft": " ".join(name + end for name in _FOURIER.split() for end in ("", "2", "n")),
    "scipy.fftpack": "fft ifft rfft irfft fftn ifftn",
    "scipy.linalg": """cholesky_banded eig eig_banded eigh eigh_tridiagonal expm_frechet hessenberg
        matrix_balance pinv polar qr rq schur""",
    "scipy.signal": "lfilter upfirdn",
}
ASKED = frozenset(f"{module}.{name}" for module, names in _NAMES.items() for name in names.split())

_OPTIONS = (str, bool, int, type(None))
_MOST_KNOWN = 1024
_known: dict[Any, list[Order]] = {}


def in_order_of(original: Any, args: Any, kwargs: Any, result: Any) -> Any:
    """`result`, with each array laid out as `original` would have laid it out."""
    parts, nesting = pytrees.flatten(result)
    if placing or not any(type(x) is Tensor and x.ndim > 1 for x in parts):
        return result
    leaves, structure = pytrees.flatten((tuple(args), kwargs))
    values = [raw_value(x) if isinstance(x, Tensor) else x for x in leaves]
    if any(map(callable, values)) or any(x is y for x in parts for y in leaves):
        return result  # a callback must not run twice, and `out` stays itself
    key = id(original), structure, tuple(map(_kind, values))
    if key not in _known:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        args, kwargs = structure.unflatten(map(_copied, leaves))
        try:
            with np.errstate(all="ignore"):
                models = pytrees.flatten(unfollowed(original, *args, **kwargs))[0]
        except Exception:  # an object among the arguments holds Tensors
            return result
        _known[key] = [memory_order(x) if type(x) is np.ndarray else None for x in models]
    orders = _known[key]
    return nesting.unflatten(map(_in_order, parts, orders)) if len(orders) == len(parts) else result


def _kind(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.shape, value.strides, value.dtype
    return value if type(value) in _OPTIONS else type(value)


def _copied(value: Any) -> Any:
    """A plain copy of an argument in the same layout, since the call may overwrite it."""
    data = concretise_unguarded(value)
    if type(data) is not np.ndarray or data.dtype.kind not in "biufc":
        return data
    return raw_value(laid_out_like(wrap(data.copy("K")), data))


def _in_order(part: Array, order: Order) -> Array:
    if type(part) is not Tensor or part.ndim < 2 or has_order(raw_value(part), order):
        return part
    return copy(part, order=order)
