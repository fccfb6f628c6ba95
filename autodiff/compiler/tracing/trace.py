"""A trace: operations on numbered buffers, cut into segments at each turn of a loop.

Segments that differ only in their buffers and offsets share one Body, so a loop of any length
costs a few integers a turn, and is compiled once.
"""

from array import array
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from gradients.errors import Site
from gradients.operation import Array
from gradients.primitive import Primitive

LONGEST_SEGMENT = 1500


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """How a value lies in its buffer. Equal layouts are one object; see `Trace.layout`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    kind: type  # ndarray, or the type of a scalar


Place = tuple[int, int, Layout]
"""A buffer's number, a byte offset, and a layout."""


class Operation(NamedTuple):
    """One operation of a Body. An operand is a buffer's number within the body, and a layout."""

    primitive: Primitive
    attrs: Mapping[str, Any]
    inputs: tuple[tuple[int, Layout], ...]
    outputs: tuple[tuple[int, Layout], ...]
    site: Site


@dataclass(eq=False)
class Body:
    """The operations of equal segments, and a row for each segment.

    A row of `buffers` has the trace's number for each of the body's buffers. A row of `offsets`
    has the offset of each operand, in the order in which the operations name them.
    """

    operations: list[Operation]
    born: frozenset[int]  # the buffers that it makes
    width: int
    buffers: array = field(default_factory=lambda: array("q"))
    offsets: array = field(default_factory=lambda: array("q"))


class Trace:
    def __init__(self) -> None:
        self.sizes = array("q")  # of each buffer, in bytes
        self.constants: dict[int, bytes] = {}
        self.segments: list[Body] = []
        self.length = 0
        self._bodies: dict[Hashable, Body] = {}
        self._layouts: dict[Any, Layout] = {}
        self._interned: dict[Any, Any] = {}
        self._start_segment()

    def _start_segment(self) -> None:
        self._key: list[Any] = []
        self._details: list[tuple[Mapping[str, Any], Site, bool]] = []
        self._numbers: dict[int, int] = {}
        self._buffers: list[int] = []
        self._offsets: list[int] = []

    def layout(self, shape: Any, strides: Any, dtype: np.dtype, kind: type = np.ndarray) -> Layout:
        key = shape, strides, dtype, kind
        return self._layouts.get(key) or self._layouts.setdefault(key, Layout(*key))

    def layout_of(self, data: Array) -> Layout:
        kind = type(data)
        if kind is np.ndarray:
            key = data.shape, data.strides, data.dtype, kind
            return self._layouts.get(key) or self.layout(*key)
        found = self._layouts.get(kind)
        return found or self._layouts.setdefault(kind, self.layout((), (), np.dtype(kind), kind))

    def allocate(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def constant(self, data: Array) -> Place:
        """The place of a value that is the same on every call."""
        if type(data) is not np.ndarray:
            key = (type(data), data if data else repr(data))  # 0.0 equals -0.0
            if key not in self._interned:
                content = np.array(data).tobytes()
                self._interned[key] = self.intern(content), 0, self.layout_of(data)
            return self._interned[key]
        core = data[(*(slice(0, 1) if n == 0 else slice(None) for n in data.strides), ...)]
        content = core.tobytes()
        if core.size and content == content[: core.itemsize] * core.size:
            content, strides = content[: core.itemsize], (0,) * data.ndim
        else:
            steps = np.empty(core.shape, core.dtype).strides
            strides = tuple(step if n > 1 else 0 for step, n in zip(steps, core.shape))
        return self.intern(content), 0, self.layout(data.shape, strides, data.dtype)

    def intern(self, content: bytes) -> int:
        buffer = self._interned.get(content)
        if buffer is None:
            buffer = self._interned[content] = self.allocate(len(content))
            self.constants[buffer] = content
        return buffer

    def append(
        self,
        primitive: Primitive,
        attrs: Mapping[str, Any],
        inputs: list[Place],
        outputs: list[Place],
        site: Site,
        updates: bool = False,
    ) -> None:
        """Add an operation. Its outputs are new buffers, unless it `updates` them."""
        numbers, buffers, offsets = self._numbers, self._buffers, self._offsets
        key = [primitive, _frozen(attrs) if attrs else None, len(inputs)]
        for buffer, offset, layout in inputs + outputs:
            if buffer in numbers:
                key += numbers[buffer], layout
            else:
                if buffer not in self.constants:  # two constants may be equal by chance
                    numbers[buffer] = len(buffers)
                key += len(buffers), layout
                buffers.append(buffer)
            offsets.append(offset)
        self._key.append(tuple(key))
        self._details.append((attrs, site, updates))
        if len(self._key) >= LONGEST_SEGMENT:
            self.cut()

    def cut(self) -> None:
        """End the present segment."""
        if not self._key:
            return
        key = tuple(self._key)
        body = self._bodies.get(key)
        if body is None:
            body = self._bodies[key] = self._new_body()
        body.buffers.extend(self._buffers)
        body.offsets.extend(self._offsets)
        self.segments.append(body)
        self.length += len(key)
        self._start_segment()

    def _new_body(self) -> Body:
        operations, born = [], set[int]()
        for (primitive, _, count, *flat), (attrs, site, updates) in zip(self._key, self._details):
            operands = tuple(zip(flat[::2], flat[1::2]))
            operations.append(Operation(primitive, attrs, operands[:count], operands[count:], site))
            born.update(() if updates else [number for number, _ in operands[count:]])
        return Body(operations, frozenset(born), len(self._buffers))


def _frozen(value: Any) -> Any:
    """A key that is equal for equal attrs."""
    kind = type(value)
    if kind is Layout:
        return value
    if kind in (tuple, list):
        return kind, *map(_frozen, value)
    if kind is dict:
        return tuple([(name, _frozen(item)) for name, item in value.items()])
    if kind in (float, complex, slice):
        return repr(value)
    if kind is np.ndarray:
        return value.shape, value.dtype, value.tobytes()
    if is_dataclass(kind):
        return kind, *[_frozen(getattr(value, member.name)) for member in fields(kind)]
    try:
        hash(value)
    except TypeError:
        return id(value)  # a new body keeps its attrs, and so their ids, alive
    return kind, value
