"""Non-contiguous arguments. A function gets a copy with gaps wherever the original has them.

NumPy then makes views and copies of it in the same places, as in `ravel` and `reshape`, while
compiled code reads a block of about twice the size at most, however far apart the entries were.
"""

from collections.abc import Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape import address
from gradients.regions import zeros_in_order


class View(NamedTuple):
    """Where a view lies, in bytes from the first entry of another array."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    writeable: bool

    @classmethod
    def between(cls, array: np.ndarray, view: np.ndarray) -> "View":
        offset = address(view) - address(array)
        return cls(offset, view.shape, view.strides, view.dtype, view.flags.writeable)

    def of(self, array: np.ndarray) -> np.ndarray:
        interface = {
            "data": (address(array) + self.offset, not (self.writeable and array.flags.writeable)),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, base=array))


class Padding:
    """How arrays with the shape and strides of `like` lie in a compact block, at `block[index]`."""

    def __init__(self, like: np.ndarray) -> None:
        self.strides, self.shape = like.strides, list(like.shape)
        axes = [axis for axis in range(like.ndim) if like.shape[axis] > 1]
        if all(like.strides[axis] for axis in axes):
            axes.sort(key=lambda axis: -abs(like.strides[axis]))
        self.order = (*(axis for axis in range(like.ndim) if axis not in axes), *axes)
        self.steps = [-1 if stride < 0 else 1 for stride in like.strides]
        if abs(like.strides[axes[-1]]) != like.itemsize:
            self.steps[axes[-1]] *= 2
            self.shape[axes[-1]] *= 2
        for outer, inner in pairwise(axes):
            self.shape[inner] += (
                abs(like.strides[outer]) != abs(like.strides[inner]) * like.shape[inner]
            )
        self.index = tuple(
            slice(0, length * step, step) if step > 0 else slice((1 - length) * step, None, step)
            for length, step in zip(like.shape, self.steps)
        )

    def __call__(self, array: np.ndarray) -> np.ndarray:
        """A new block that holds the numbers of `array`."""
        block = zeros_in_order(tuple(self.shape), array.dtype, self.order)
        block[self.index] = array
        return block

    def view(self, block: np.ndarray, part: np.ndarray) -> View:
        """Where `part`, which is a view of `block[index]`, lies in the array that was copied."""
        within = View.between(block, part)
        first = self._offset(block.strides, within.offset)
        strides = tuple(
            self._offset(block.strides, within.offset + stride) - first if length > 1 else 0
            for length, stride in zip(part.shape, part.strides)
        )
        return within._replace(offset=first, strides=strides)

    def _offset(self, block_strides: Sequence[int], remainder: int) -> Any:
        offset = 0
        for axis in self.order:
            if self.shape[axis] > 1:
                position, remainder = divmod(remainder, block_strides[axis])
                entry = (position - self.index[axis].start) // self.steps[axis]
                offset += entry * self.strides[axis]
        return offset + remainder
