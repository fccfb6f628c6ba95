"""Giving the copy of an argument the layout of the original.

A copy fills its memory. Whether `ravel`, `reshape` or `ascontiguousarray` returns a view depends on
gaps and directions, so a function could tell such a copy from a column or a reversed array.
"""

from typing import Any

import numpy as np

from autodiff.tape.mutation.indexing import assign, read
from autodiff.tape.tensor import Tensor, wrap
from gradients.regions import is_compact
from gradients.rules.shapes import transpose


def laid_out_like(copy: Tensor, model: Any, writeable: bool = False) -> Tensor:
    """`copy`, or a copy of it, of which NumPy makes views where it would of the plain `model`.

    It is read-only if the model is, unless `writeable`.
    """
    if type(model) is not np.ndarray:
        return copy
    flags = model.flags
    if not flags.forc and not is_compact(model):
        copy, numbers = _room_like(model), copy
        assign(copy, ..., numbers)
    if not (flags.writeable or writeable):
        copy._plain.flags.writeable = False
    return copy


def _room_like(model: np.ndarray) -> Tensor:
    """Zeros whose axes have the order and directions of the model's, and gaps where it has any.

    Entries that the model repeats, as a broadcast does, get a place each, and so a gradient each.
    """
    sizes = [abs(stride) or np.inf for stride in model.strides]
    order = sorted(range(model.ndim), key=lambda axis: -sizes[axis])
    shape, index = [1] * model.ndim, [slice(None)] * model.ndim
    inner, filled = None, model.itemsize
    for place, axis in reversed(list(enumerate(order))):
        length, step = model.shape[axis], -1 if model.strides[axis] < 0 else 1
        if length == 1:
            continue
        shape[place] = length
        if sizes[axis] != filled:
            if inner is None:
                shape[place], step = 2 * length, 2 * step
            else:
                shape[inner] += 1
        last = abs(step) * (length - 1)
        index[place] = slice(0, last + 1, step) if step > 0 else slice(last, None, step)
        inner, filled = place, abs(model.strides[axis]) * length
    room = read(wrap(np.zeros(shape, model.dtype)), tuple(index))
    return transpose(room, axes=tuple(np.argsort(order).tolist()))
