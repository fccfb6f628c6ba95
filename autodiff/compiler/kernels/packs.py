"""A kernel without loops, whose tiny arrays are vectorised within its straight-line code.

The entries of one Loop go through the same operations. Those at the same depth form a *pack*, which
is one vector instruction; its operands are shuffled together from wherever their lanes were made.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from math import inf
from typing import NamedTuple

from autodiff.compiler.kernels.graph import Address, Graph
from autodiff.compiler.kernels.instructions import Instructions, Register
from autodiff.compiler.kernels.writer import Writer, type_of

_NARROWEST = 3  # lanes; for fewer, the shuffles cost more than they save


def packs_of(graph: Graph) -> Iterator[list[int]]:
    """The live operations, in groups of independent and equal ones, in an order that can run."""
    live, scalars = set(graph.live), graph.scalars
    for spans in graph.entries:
        entries = [[position for position in span if position in live] for span in spans]
        accesses = (scalars[p] for entry in entries for p in entry if _is_access(graph, p))
        if len(entries) < _NARROWEST or any(access.is_indexed for access in accesses):
            yield from ([position] for entry in entries for position in entry)
            continue
        depths: dict[int, float] = {}
        packs: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for entry in entries:
            counts = Counter[object]()
            for position in entry:
                op, dtype, operands, detail = scalars[position]
                depth = 1 + max([depths.get(operand, 0) for operand in operands], default=0)
                depths[position] = inf if op == "store" else depth
                key = depths[position], op, dtype, *[scalars[x].dtype for x in operands]
                counts[key] += 1
                packs[key, detail[:2] if type(detail) is Address else counts[key]].append(position)
        for pack in sorted(packs.values(), key=lambda pack: depths[pack[0]]):
            for part in _contiguous(graph, pack) if _is_access(graph, pack[0]) else [pack]:
                is_narrow = len(part) < _NARROWEST or scalars[part[0]].op == "constant"
                yield from [[position] for position in part] if is_narrow else [part]


def _is_access(graph: Graph, position: int) -> bool:
    return type(graph.scalars[position].detail) is Address


def _contiguous(graph: Graph, pack: list[int]) -> list[list[int]]:
    """Loads or stores in runs of adjacent addresses. Those of one address stay in their order."""
    size = graph.scalars[pack[0]].dtype.itemsize
    ranked = enumerate(sorted((graph.scalars[p].detail.offset, p) for p in pack))
    runs = groupby(ranked, lambda item: item[1][0] - size * item[0])
    return [[position for _, (_, position) in run] for _, run in runs]


class _Lane(NamedTuple):
    """Where the result of an operation is: one lane of a register of some `width`."""

    register: Register
    width: int
    number: int


class Packed:
    """Writes the packs of a Graph. `pointer` gives the place of an Address."""

    def __init__(self, graph: Graph, out: Writer, pointer: Callable[[Address], str]) -> None:
        self.graph, self.out, self.pointer = graph, out, pointer
        self._lanes: dict[int, _Lane] = {}
        self._vectors: dict[tuple[int, ...], Register] = {}

    def run(self, failed: str) -> None:
        for pack in packs_of(self.graph):
            members = [self.graph.scalars[position] for position in pack]
            first, ops = members[0], Instructions(self.out, len(pack))
            operands = [self._vector(column) for column in zip(*[s.operands for s in members])]
            if type(first.detail) is Address:
                place = self.pointer(first.detail)
                if first.is_indexed:
                    place = self.out.shifted(place, operands[-1].text)
                if first.op != "load":
                    ops.store(first.op, operands[0], place)
                    continue
                result = ops.load(first.dtype, place)
            elif first.op == "check":
                ops.check(operands[0], failed)
                continue
            elif first.op == "constant":
                result = ops.constant(first.detail.value, first.dtype)
            else:
                result = ops.apply(first.op, first.dtype, *operands)
            self._lanes.update((p, _Lane(result, len(pack), i)) for i, p in enumerate(pack))

    def _vector(self, positions: tuple[int, ...]) -> Register:
        """The results of these operations, side by side."""
        if positions not in self._vectors:
            self._vectors[positions] = self._assemble([self._lanes[p] for p in positions])
        return self._vectors[positions]

    def _assemble(self, lanes: list[_Lane]) -> Register:
        out, ops, dtype = self.out, Instructions(self.out, len(lanes)), lanes[0].register.dtype
        sources: dict[tuple[Register, int], dict[int, int]] = defaultdict(dict)
        for place, (register, width, number) in enumerate(lanes):
            sources[register, width][place] = number
        result = None
        for (register, width), chosen in sources.items():
            if width > 1:
                numbers = [chosen.get(place, min(chosen.values())) for place in range(ops.width)]
                spread = Instructions(out, width).part(register, numbers)
            elif len(chosen) > 1 or ops.width == 1:
                spread = Register(out.splat(register.text, dtype, ops.width), dtype)
            else:
                vector = ops.typed(result or Register("poison", dtype))
                entry = f"{type_of(dtype)} {register.text}, i32 {min(chosen)}"
                result = Register(out.let(f"insertelement {vector}, {entry}"), dtype)
                continue
            blend = [place + ops.width * (place in chosen) for place in range(ops.width)]
            result = spread if result is None else ops.zipped(result, spread, blend)
        assert result is not None
        return result
