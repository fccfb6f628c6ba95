"""Tensor's shape and dtype, and its conversions to Python's and NumPy's types."""

import operator
import sys
from collections.abc import Iterator
from math import prod
from types import FunctionType
from typing import Any

import numpy as np

from autodiff.tape.context import context, placing, selecting
from autodiff.tape.mutation.ownership import borrow
from autodiff.tape.node import PYTHON_DTYPES
from autodiff.tape.tensor import Tensor, concretise, node_of
from autodiff.tape.values.access import concretise_or_refuse, guard_length, is_tracked
from autodiff.tape.values.text import concretise_for_text, is_formatting, note_integer, note_text


class _Methods(Tensor):
    """The members that `attach` copies onto Tensor."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        if selecting:
            guard_length(self)
        return getattr(self._plain, "shape", ())

    @property
    def dtype(self) -> np.dtype:
        return PYTHON_DTYPES.get(type(self._plain)) or self._plain.dtype

    @property
    def ndim(self) -> int:
        return getattr(self._plain, "ndim", 0)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        if selecting:
            guard_length(self)
        return len(self._plain)

    def __iter__(self) -> Iterator[Any]:
        iter(self._plain)  # a scalar raises its own TypeError
        # Not a `map`: if the user keeps it, `leaks` can put the plain array in a generator.
        return (self[i] for i in range(len(self if selecting else self._plain)))

    # These concretise the value, which loses no gradient.

    def __bool__(self) -> bool:
        return bool(concretise(self != 0 if self.dtype.kind != "b" else self))

    def __int__(self) -> int:
        return note_integer(
            self, int(concretise(np.trunc(self) if self.dtype.kind == "f" else self))
        )

    def __index__(self) -> int:
        return operator.index(concretise(self) if self.dtype.kind in "biu" else self._plain)

    def __repr__(self) -> str:
        if context.follower is not None and type(self) is Tensor:
            return note_text(self, repr(concretise_for_text(self)))
        return f"{type(self).__name__}({concretise(self)!r})"

    def __str__(self) -> str:
        return note_text(self, str(concretise_for_text(self)))

    def __format__(self, spec: str) -> str:
        return note_text(self, format(concretise_for_text(self), spec))

    # These would take a number out to compute with, so a watched one is refused.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        data = concretise_or_refuse(self, "converted to a plain NumPy array")
        if is_tracked(self):
            return np.array(data, dtype)
        if context.follower is not None:
            borrow(self)
        elif placing:
            context.devices.share(data)
        return np.array(data, dtype, copy=copy)

    def __float__(self) -> float:
        if self._node is not None and is_formatting(sys._getframe().f_back):
            note_text(self, str(data := concretise_for_text(self)))
            return float(data)
        return float(concretise_or_refuse(self, "converted to a plain float"))

    def __complex__(self) -> complex:
        return complex(concretise_or_refuse(self, "converted to a plain complex"))

    def __hash__(self) -> int:
        if type(self._plain) is np.ndarray:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        node = node_of(self)
        for tape in node.recorders if node else ():
            if tape.active and (key := tape.hash_of(node, self._plain)) is not None:  # type: ignore[arg-type]
                return key
        if node is None or all(
            tape.checks_ties or not tape.differentiates for tape in node.recorders
        ):
            return hash(concretise(self))  # finding an equal key is a tie, which the tape will note
        return hash(concretise_or_refuse(self, "used as a key of a dict, a set or a cache"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return concretise_or_refuse(self, "pickled").__reduce_ex__(protocol)


def attach() -> None:
    for name, member in vars(_Methods).items():
        if isinstance(member, FunctionType | property):
            setattr(Tensor, name, member)
