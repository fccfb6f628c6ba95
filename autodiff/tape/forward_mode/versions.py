"""Versions: the values of an interpreter, so kept that a write costs only its own size.

On a tape or in a Program a write makes a new version of a whole array. A pass that runs such
operations again, on tangents or a batch, reuses the old version's memory if nothing else needs it.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape.mutation.writing import write
from autodiff.tape.tensor import Tensor, wrap
from autodiff.tape.values.access import raw_value
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import Order, has_order
from gradients.rules.shapes import copy


class _Block(NamedTuple):
    """Memory that a write has allocated, and the keys of its views. The first is the whole."""

    memory: np.ndarray
    keys: list[Hashable]


class Versions:
    """Arrays by key. `of` holds those that are still needed."""

    def __init__(self) -> None:
        self.of: dict[Any, Array] = {}
        self._blocks: dict[Hashable, _Block] = {}

    def put(self, key: Hashable, value: Array, operands: Iterable[Hashable]) -> None:
        """Store the result of an operation, which may be a view of one of its `operands`."""
        self.of[key] = value
        if self._blocks and type(data := _memory(value)) is np.ndarray:
            for block in map(self._blocks.get, operands):
                if block is not None and np.may_share_memory(data, block.memory):
                    block.keys.append(key)
                    self._blocks[key] = block

    def drop(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self.of.pop(key, None)
            self._blocks.pop(key, None)

    def writable(self, key: Hashable, order: Order, is_last_use: bool) -> Array:
        """The array of `key`, in memory that may be written. Its live views become copies."""
        value, block = self.of[key], self._blocks.get(key)
        if not is_last_use or block is None or block.keys[0] != key:
            return copy(value, order=order)
        if not has_order(block.memory, order):
            return copy(value, order=order)
        for view in block.keys[1:]:
            if self._blocks.pop(view, None) is not None:
                self.of[view] = copy(self.of[view])
        return value

    def own(self, key: Hashable, value: Array) -> None:
        """Store an array that `writable` gave, or a new one."""
        self.of[key], self._blocks[key] = value, _Block(_memory(value), [key])


def _memory(value: Array) -> Array:
    return raw_value(value) if type(value) is Tensor else value


def in_order(value: Array, order: Order) -> Array:
    """`value` itself if it is laid out in that order, and otherwise a copy that is."""
    data = _memory(value)
    fits = type(data) is np.ndarray and has_order(data, order)
    return value if fits else copy(value, order=order)


def written(primitive: Primitive, operands: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    """The first operand, after `setitem` or `add_at` has changed it in place."""
    target, value, *arrays = operands
    if Tensor not in map(type, operands):
        return primitive.function(*operands, **attrs)
    target = target if type(target) is Tensor else wrap(target)
    write(primitive, target, value, attrs["index"], arrays, attrs["window"])
    return target
