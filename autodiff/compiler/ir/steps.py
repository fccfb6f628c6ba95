"""The steps that operations are lowered to: loops over strided memory, routines and callbacks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir import operations
from gradients.errors import Site

BOOL, INDEX, DOUBLE = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)


@dataclass(eq=False)
class Memory:
    """A buffer of the trace as the steps of one body see it, or a temporary that lowering made."""

    size: int
    number: int | None = None  # among the body's buffers; None if lowering made it
    temporary: bool = True  # nothing before or after this segment uses it
    new: bool = True  # nothing before this segment does
    # Offsets that differ from segment to segment, one array for each anchor. Anchor 0 is the start.
    anchors: list[Any] = field(default_factory=lambda: [0])


class Ref(NamedTuple):
    """A strided view of a Memory, `offset` bytes from one of its anchors."""

    memory: Memory
    anchor: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def distinct(self) -> int:
        """How many entries it has apart from those repeated by broadcasting."""
        return prod(n for n, stride in zip(self.shape, self.strides) if stride)

    @property
    def fills_memory(self) -> bool:
        return self.anchor == 0 and self.distinct * self.dtype.itemsize == self.memory.size

    def broadcast(self, shape: tuple[int, ...]) -> "Ref":
        """Also drops leading axes of length one, as an assignment does."""
        own = [0] * len(shape) + [s if n != 1 else 0 for n, s in zip(self.shape, self.strides)]
        return self._replace(shape=shape, strides=tuple(own[len(own) - len(shape) :]))

    def transpose(self, axes: Any) -> "Ref":
        shape, strides = (tuple(side[axis] for axis in axes) for side in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    @property
    def mT(self) -> "Ref":
        count = len(self.shape)
        return self.transpose((*range(count - 2), count - 1, count - 2))

    def expand(self, axis: int, length: int = 1) -> "Ref":
        """With a new axis along which it does not move."""
        axis %= len(self.shape) + 1
        shape = (*self.shape[:axis], length, *self.shape[axis:])
        return self._replace(shape=shape, strides=(*self.strides[:axis], 0, *self.strides[axis:]))

    def at(self, axis: int, position: int = 0) -> "Ref":
        """One position along an axis, which is dropped."""
        axis %= len(self.shape)
        rest = self.transpose([a for a in range(len(self.shape)) if a != axis])
        return rest._replace(offset=self.offset + position * self.strides[axis])

    def cut(self, axis: int, start: int, stop: int) -> "Ref":
        shape = list(self.shape)
        shape[axis] = stop - start
        return self._replace(shape=tuple(shape), offset=self.offset + start * self.strides[axis])


def temporary(shape: tuple[int, ...], dtype: np.dtype, order: Any = None) -> Ref:
    """New memory, with its axes from slowest to fastest in `order`."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] != 1 else 0
        step *= shape[axis]
    return Ref(Memory(step), 0, 0, shape, tuple(strides), dtype)


def extent(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest and the highest offset among the entries of a view, from its first entry."""
    reaches = [stride * (n - 1) for stride, n in zip(strides, shape)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


class Constant(NamedTuple):
    """A number known at compile time. Its bytes tell -0.0 from 0.0."""

    content: bytes
    dtype: np.dtype

    @classmethod
    def of(cls, value: Any, dtype: np.dtype) -> "Constant":
        with np.errstate(all="ignore"):
            return cls(np.asarray(value).astype(dtype).tobytes(), dtype)

    @property
    def value(self) -> Any:
        return np.frombuffer(self.content, self.dtype)[0]


Operand = Ref | Constant


@dataclass(eq=False)
class Loop:
    """`target = op(*sources)` at each position of `shape`, which every Ref here has.

    With `combine`, the result is added to the target, or competes with it; where the target does
    not move along an axis, that is a reduction. Three ops are special. "gather" reads its first
    source, and "scatter" writes its target, at a further byte offset given by the last source.
    "check" has no target, and fails the call unless its source is true.
    """

    op: str
    shape: tuple[int, ...]
    target: Ref | None
    sources: tuple[Operand, ...]
    site: Site
    combine: str | None = None
    recomputes: bool = False  # it belongs in the kernel of the one loop that reads it

    @property
    def reads(self) -> list[Ref]:
        return [source for source in self.sources if type(source) is Ref]

    @property
    def writes(self) -> list[Ref]:
        return [] if self.target is None else [self.target]

    @property
    def essential(self) -> bool:
        return self.op == "check"


class RowWise(NamedTuple):
    """How a Routine works on some of its rows. A result without an axis of rows is added to."""

    axes: tuple[int | None, ...]  # of each operand
    code: Callable[..., str]  # for these parts of the operands
    fewest: int  # rows on which it is still fast
    work: int  # for all rows, in scalar operations


@dataclass(eq=False)
class Routine:
    """A kernel that is written whole. `code` takes pointers to `reads`, then to `writes`."""

    name: str
    code: str
    reads: list[Ref]
    writes: list[Ref]
    site: Site
    essential: bool = False  # it may fail the call
    chunks: int = 1
    checks_length: bool = False  # it fails if a mask selects another number of entries
    rows: RowWise | None = None
    owners: object = None  # of other code that it calls


@dataclass(eq=False)
class Callback:
    """An operation that NumPy runs. `kinds` has the Python type of each of its inputs."""

    primitive: Any
    attrs: Any
    kinds: list[type]
    reads: list[Ref]
    writes: list[Ref]
    site: Site
    essential: bool = True

    @property
    def name(self) -> str:
        function = getattr(self.attrs.get("call"), "function", None)
        return str(getattr(function, "__name__", self.primitive.name))

    @property
    def checks_length(self) -> bool:
        function = getattr(self.attrs.get("call"), "function", None)
        return self.primitive is operations.nonzero or function in operations.NONZERO_FUNCTIONS


Step = Loop | Routine | Callback


def refs_of(step: Step) -> Iterator[Ref]:
    yield from step.reads
    yield from step.writes


def neutral(combine: str, dtype: np.dtype) -> Any:
    """What a reduction starts from."""
    if combine == "add":
        return 0
    if dtype.kind == "f":
        return -np.inf if combine == "maximum" else np.inf
    return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max
