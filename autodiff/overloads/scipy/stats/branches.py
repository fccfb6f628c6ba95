"""SciPy's lazy selection between two formulas, without shapes that depend on the data."""

from typing import Any

import numpy as np

from autodiff.overloads.table import overload
from autodiff.overloads.tools import as_array, followed, operand
from autodiff.tape import Tensor
from gradients.operation import Array


def on_vectors(function: Any, first: Array, *others: Array, broadcasts: bool = False) -> Array:
    """Call one of SciPy's private formulas, which expects vectors of one length.

    If it is known that it `broadcasts`, a single number is not repeated.
    """
    shape = np.broadcast_shapes(first.shape, *[x.shape for x in others])
    vectors = [x.reshape(1) if broadcasts and x.size == 1 else _flat(x, shape) for x in others]
    first = _flat(first, shape)
    with np.errstate(all="ignore"):
        value = _flat(operand(followed(function)(first, *vectors)), first.shape)
    return value if value.shape == shape else value.reshape(shape)


def _flat(x: Array, shape: tuple[int, ...]) -> Array:
    x = x if x.shape == shape else np.broadcast_to(x, shape)
    return x if x.ndim == 1 else x.reshape(-1)


@overload("scipy.stats._continuous_distns.xpx.apply_where", reason="jit")
def apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Array:
    cond = operand(cond)
    arrays = [operand(x) for x in (args if isinstance(args, tuple) else (args,))]
    shape = np.broadcast_shapes(cond.shape, *[x.shape for x in arrays])
    arrays[0] = arrays[0] if arrays[0].shape == shape else np.broadcast_to(arrays[0], shape)
    if not isinstance(cond, Tensor) and (cond.all() or (f2 is not None and not cond.any())):
        return as_array(on_vectors(f1 if cond.all() else f2, *arrays)).copy()
    otherwise = fill_value if f2 is None else on_vectors(f2, *arrays)
    return np.where(cond, on_vectors(f1, *arrays), otherwise)


@overload("scipy._lib._util._lazywhere", reason="jit")
def lazywhere(cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Array:
    """The same, before SciPy 1.16."""
    return apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)
