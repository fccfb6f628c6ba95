"""The trace: operations on numbered buffers, cut into a segment for each iteration of a loop.

Segments that differ only in their buffers and offsets share one Body, so a loop of any length
costs a few integers an iteration, and is compiled once.
"""

from array import array
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress, count, islice
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir.operations import UPDATES, materialise
from gradients.errors import Site
from gradients.operation import Array
from gradients.primitive import Primitive, frozen

LONGEST_SEGMENT = 1500
_FLOATS = (float, np.float64)


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """How a value lies in its buffer. Equal layouts are one object; see `Trace.layout`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    kind: type  # ndarray, or the type of a scalar
    nbytes: int  # of a buffer that it fills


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
    """The buffers, constants and segments of one recorded call. `append` and `cut` extend it."""

    def __init__(self) -> None:
        self.sizes = array("q")  # of each buffer, in bytes
        self.constants: dict[int, bytes] = {}
        self.segments: list[Body] = []
        self.length = 0
        self.layouts: dict[Any, Layout] = {}  # by their fields, and a scalar's also by its type
        self._bodies: dict[Hashable, tuple[Body, list[bool]]] = {}
        self._interned: dict[bytes, int] = {}
        self._scalars: dict[Any, Place] = {}
        # Of the present segment: each operation's signature, attrs, site and operands.
        self._pending: list[tuple[Hashable, Mapping[str, Any], Site, list[Place]]] = []

    def layout(self, shape: Any, strides: Any, dtype: np.dtype, kind: type = np.ndarray) -> Layout:
        key = shape, strides, dtype, kind
        found = self.layouts.get(key)
        return found or self.layouts.setdefault(key, Layout(*key, prod(shape) * dtype.itemsize))

    def layout_of(self, data: Array) -> Layout:
        kind = type(data)
        if kind is np.ndarray:
            key = data.shape, data.strides, data.dtype, kind
            return self.layouts.get(key) or self.layout(*key)
        found = self.layouts.get(kind)
        return found or self.layouts.setdefault(kind, self.layout((), (), np.dtype(kind), kind))

    def allocate(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def constant(self, data: Array) -> Place:
        """The place of a value that is the same on every call."""
        kind = type(data)
        if kind is not np.ndarray:
            exact = kind is int or (kind in _FLOATS and data)  # 0.0 equals -0.0
            key = kind, data if exact else np.array(data).tobytes()
            return self._scalars.get(key) or self._scalars.setdefault(key, self._scalar(data))
        core = data[(*(slice(0, 1) if n == 0 else slice(None) for n in data.strides), ...)]
        if core.size and _is_uniform(core):
            content, strides = core.flat[:1].tobytes(), (0,) * data.ndim
        else:
            content = core.tobytes()
            steps = np.empty(core.shape, core.dtype).strides
            strides = tuple(step if n > 1 else 0 for step, n in zip(steps, core.shape))
        return self.intern(content), 0, self.layout(data.shape, strides, data.dtype)

    def _scalar(self, number: Array) -> Place:
        if type(number) is int and not -(2**63) <= number < 2**64:
            # NumPy takes such an integer only beside floats, and rounds it to one.
            number = float(number) if number.bit_length() < 1024 else inf if number > 0 else -inf
        data = np.array(number)
        return self.intern(data.tobytes()), 0, self.layout((), (), data.dtype, type(number))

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
        operands: list[Place],
        site: Site,
        outputs: int = 1,
    ) -> None:
        """Add an operation. Its last operands are its `outputs`."""
        plain = outputs == 1 and not attrs
        signature = primitive if plain else (primitive, outputs, frozen(attrs))
        self._pending.append((signature, attrs, site, operands))
        if len(self._pending) >= LONGEST_SEGMENT:
            self.cut()

    def cut(self) -> None:
        """End the present segment. It visits every operand, so its loops are all in C."""
        if not self._pending:
            return
        signatures, _, _, operands = zip(*self._pending)
        buffers, offsets, layouts = zip(*chain.from_iterable(operands))
        # Where each operand's buffer first appears. Two constants may be equal only by chance.
        firsts: dict[int, int] = dict.fromkeys(filter(self.constants.__contains__, buffers), -1)
        pattern = tuple(map(firsts.setdefault, buffers, count()))
        key = signatures, tuple(map(len, operands)), pattern, layouts
        body, is_new = self._bodies.get(key) or self._bodies.setdefault(key, self._body(pattern))
        body.buffers.fromlist(list(compress(buffers, is_new)))
        body.offsets.fromlist(list(offsets))
        self.segments.append(body)
        self.length += len(signatures)
        self._pending = []

    def add_copy(self, source: Place, target: Place, first: bool) -> None:
        """Copy one whole buffer into another, before all segments or after them."""
        site = self.segments[0 if first else -1].operations[0].site
        copy = Operation(materialise, {}, ((0, source[2]),), ((1, target[2]),), site)
        buffers, offsets = array("q", [source[0], target[0]]), array("q", [0, 0])
        body = Body([copy], frozenset({1}), 2, buffers, offsets)
        self.segments.insert(0 if first else len(self.segments), body)

    def join(self) -> None:
        """Make one segment of all, which gives up sharing code for optimising across them."""
        segments, self.segments = self.segments, []
        tables = {body: (iter(body.buffers), iter(body.offsets)) for body in set(segments)}
        for body in segments:
            buffers, offsets = list(islice(tables[body][0], body.width)), tables[body][1]
            for op in body.operations:
                places = [(buffers[n], next(offsets), x) for n, x in op.inputs + op.outputs]
                signature = op.primitive, len(op.outputs)
                self._pending.append((signature, op.attrs, op.site, places))
        self.cut()

    def _body(self, pattern: tuple[int, ...]) -> tuple[Body, list[bool]]:
        """The present segment as a Body, and for each operand whether it brings a new buffer."""
        is_new = [first in (-1, position) for position, first in enumerate(pattern)]
        before = list(accumulate(is_new, initial=0))
        numbers = (before[i if new else pattern[i]] for i, new in enumerate(is_new))
        found, born = [], set[int]()
        for signature, attrs, site, places in self._pending:
            primitive, outputs = signature[:2] if type(signature) is tuple else (signature, 1)
            operands = tuple([(next(numbers), layout) for _, _, layout in places])
            split = len(operands) - outputs
            found.append(Operation(primitive, attrs, operands[:split], operands[split:], site))
            born.update(() if primitive in UPDATES else [number for number, _ in operands[split:]])
        return Body(found, frozenset(born), before[-1]), is_new


def _is_uniform(data: np.ndarray) -> bool:
    """Whether all entries have the same bytes. Large zeros are common, and are not copied."""
    if data.nbytes > 4096 and data.dtype.kind in "biuf" and data.itemsize <= 8:
        bits = data.view(f"u{data.itemsize}")
        return bool(bits.flat[0] == bits.flat[-1] and bits.min() == bits.max())
    content = data.tobytes()
    return content == content[: data.itemsize] * data.size
