"""One row of a fused kernel as a graph of scalar operations.

A value that is stored and loaded again within the row is passed on directly, and the store goes
too unless someone outside the kernel reads that memory. That is what fusion saves.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.kernels import Fused
from autodiff.compiler.ir.rows import Access, Rows, collapsed
from autodiff.compiler.ir.steps import Constant, Loop, Memory
from autodiff.compiler.kernels.functions import OUR_OWN


class Address(NamedTuple):
    """Where a load or a store is in the first row, and how that moves from row to row."""

    memory: Memory
    anchor: int
    offset: int
    strides: tuple[int, ...]  # along the kernel's loops
    dtype: np.dtype


class Scalar(NamedTuple):
    """An operation, whose operands are positions in the graph.

    "load" and "store" have an Address as `detail`, and a byte offset as a last operand if they
    gather or scatter. "add into", "maximum into" and "minimum into" are stores that combine.
    """

    op: str
    dtype: np.dtype
    operands: tuple[int, ...]
    detail: Any = None

    @property
    def is_indexed(self) -> bool:
        """For a load or a store: whether it gathers or scatters."""
        return len(self.operands) == (1 if self.op == "load" else 2)

    @property
    def index_position(self) -> int | None:
        return self.operands[-1] if self.is_indexed else None

    @property
    def is_total(self) -> bool:
        """Whether it combines the values of many rows into one place."""
        return self.op.endswith(" into") and not self.is_indexed


class Graph:
    """The scalar operations of one row of a Fused kernel. `live` lists those that are needed."""

    def __init__(self, kernel: Fused, private: Collection[Memory]) -> None:
        self.scalars: list[Scalar] = []
        self.in_order = False  # rows must run one by one
        self.entries: list[list[range]] = []  # for each loop, the operations of each of its entries
        self._shared: dict[Scalar, int] = {}
        self._held: dict[Memory, dict[Address, int]] = defaultdict(dict)
        self._unread: dict[Memory, dict[Address, int]] = defaultdict(dict)
        self._reductions: dict[tuple[Address, str], int] = {}
        self._effects: set[int] = set()
        self._loaded: set[Memory] = set()

        self.domain, self._merge = collapsed(kernel.loops)
        for rows in kernel.loops:
            self._add(rows)
        for (address, combine), value in self._reductions.items():
            self._effect(Scalar(f"{combine} into", address.dtype, (value,), address))
        unseen = {memory for memory in private if memory not in self._loaded}
        self.live = self._reachable(unseen)
        self.steady = self._steady() if self.domain else set()

    def is_scattered(self, scalar: Scalar) -> bool:
        """Whether it is a load or a store that neither stays in place nor moves entry by entry."""
        if type(scalar.detail) is not Address:
            return False
        moves = scalar.is_indexed and scalar.index_position not in self.steady
        return moves or scalar.detail.strides[-1] not in (0, scalar.dtype.itemsize)

    def constant(self, value: Any, dtype: np.dtype) -> int:
        return self._pure(Scalar("constant", dtype, (), Constant.of(value, dtype)))

    def operation(self, name: str, dtype: np.dtype, *operands: int) -> int:
        if name in OUR_OWN:
            return int(OUR_OWN[name](*[Expression(self, x, dtype) for x in operands]).value)
        if name == "copy":
            return operands[0]
        return self._pure(Scalar(name, dtype, operands))

    def _pure(self, scalar: Scalar) -> int:
        position = self._shared.setdefault(scalar, len(self.scalars))
        if position == len(self.scalars):
            self.scalars.append(scalar)
        return position

    def _effect(self, scalar: Scalar) -> int:
        self._effects.add(len(self.scalars))
        self.scalars.append(scalar)
        return len(self.scalars) - 1

    def _add(self, rows: Rows) -> None:
        loop = rows.loop
        places = [self._addresses(access) for access in rows.accesses]
        self.in_order |= (
            loop.op == "scatter"
            and not loop.combine
            and rows.width > 1
            and (type(loop.sources[1]) is not Constant and len(set(rows.accesses[-2].offsets)) > 1)
        )
        bounds = [len(self.scalars)]
        for entry in range(rows.width):
            self._add_entry(loop, (addresses[entry] for addresses in places))
            bounds.append(len(self.scalars))
        self.entries.append([range(*span) for span in pairwise(bounds)])

    def _add_entry(self, loop: Loop, addresses: Iterator[Address]) -> None:
        values: list[Any] = []
        for position, source in enumerate(loop.sources):
            if type(source) is Constant:
                values.append(self._pure(Scalar("constant", source.dtype, (), source)))
            elif loop.op == "gather" and position == 0:
                values.append(next(addresses))
            else:
                values.append(self._load(next(addresses)))
        if loop.op == "check":
            self._effect(Scalar("check", loop.sources[0].dtype, tuple(values)))
            return
        target = next(addresses)
        if loop.op == "scatter":
            self._held.pop(target.memory, None)
            self._unread.pop(target.memory, None)
            op = "add into" if loop.combine else "store"
            self._effect(Scalar(op, target.dtype, tuple(values), target))
        elif loop.op == "gather":
            self._store(target, self._fetch(values[0], values[1]), loop)
        else:
            self._store(target, self.operation(loop.op, target.dtype, *values), loop)

    def _addresses(self, access: Access) -> list[Address]:
        ref, strides = access.ref, tuple(access.strides[axis] for axis in self._merge)
        return [Address(ref.memory, ref.anchor, at, strides, ref.dtype) for at in access.offsets]

    def _fetch(self, address: Address, *offset: int) -> int:
        self._loaded.add(address.memory)
        self._unread.pop(address.memory, None)
        self.scalars.append(Scalar("load", address.dtype, offset, address))
        return len(self.scalars) - 1

    def _load(self, address: Address) -> int:
        held = self._held[address.memory]
        if address not in held:
            held[address] = self._fetch(address)
        return held[address]

    def _store(self, address: Address, value: int, loop: Loop) -> None:
        combine = loop.combine
        if combine and 0 in address.strides:
            earlier = self._reductions.get((address, combine))
            if earlier is not None:
                value = self.operation(combine, address.dtype, earlier, value)
            self._reductions[address, combine] = value
            return
        if combine:
            so_far = self._load(address)
            start = self.scalars[so_far].detail
            from_zero = combine == "add" and type(start) is Constant and start.value == 0
            # A sum keeps its first 0, which makes that of negative zeros positive, as in NumPy.
            if not from_zero or _reduces(loop):
                value = self.operation(combine, address.dtype, so_far, value)
        held, unread = self._held[address.memory], self._unread[address.memory]
        if len(address.memory.anchors) > 1:  # another anchor may be the same place
            for other in [other for other in held if other.anchor != address.anchor]:
                del held[other]
        self._effects.discard(unread.get(address, -1))
        held[address] = value
        unread[address] = self._effect(Scalar("store", address.dtype, (value,), address))

    def _steady(self) -> set[int]:
        """The operations whose results do not change along the innermost loop."""
        steady = set[int]()
        for position in self.live:
            op, _, operands, detail = self.scalars[position]
            moves = type(detail) is Address and (op != "load" or detail.strides[-1])
            if not moves and op != "check" and steady.issuperset(operands):
                steady.add(position)
        return steady

    def _reachable(self, unseen: set[Memory]) -> list[int]:
        needed = {
            position
            for position in self._effects
            if self.scalars[position].op == "check"
            or self.scalars[position].detail.memory not in unseen
        }
        for position in reversed(range(len(self.scalars))):
            if position in needed:
                needed.update(self.scalars[position].operands)
        return sorted(needed)


def _reduces(loop: Loop) -> bool:
    target = loop.target
    return target is not None and any(n > 1 and not s for n, s in zip(target.shape, target.strides))
