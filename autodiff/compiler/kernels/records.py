"""Interleaved accesses, as to the rows of an (n, 3) array or the parts of complex numbers.

Taken alone, each such access would move its lanes one by one. Together they move whole *records*
of adjacent entries, which a few shuffles turn into a vector for each field.
"""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from autodiff.compiler.ir.steps import BOOL, Memory
from autodiff.compiler.kernels.graph import Address, Graph

_MOST_PACKED = 4  # fields


class Record(NamedTuple):
    """Adjacent entries that one row uses."""

    first: Address
    fields: int
    # If the next row's follow, all rows move as one vector. It ends after this many of the last.
    packed: int = 0
    shift: int | None = None  # the position of the offset, if it is gathered

    def field(self, address: Address) -> int:
        return (address.offset - self.first.offset) // address.dtype.itemsize


def records_of(graph: Graph) -> dict[int, Record]:
    """The Record of each load and store that is part of one, by its position in the graph."""
    accesses: dict[Memory, dict[int, Address]] = defaultdict(dict)
    for position in graph.live if graph.domain else ():
        if type(address := graph.scalars[position].detail) is Address:
            accesses[address.memory][position] = address
    found: dict[int, Record] = {}
    for addresses in accesses.values():
        # Loads move up and stores move down, so no two patterns may reach the same entry.
        patterns = {address._replace(offset=0) for address in addresses.values()}
        scalars = [graph.scalars[position] for position in addresses]
        is_regular = len(patterns) == 1 and not any(s.is_indexed or s.is_total for s in scalars)
        if not is_regular and any(s.op != "load" for s in scalars):
            continue
        groups: dict[tuple[Address, str, int | None], dict[int, Address]] = defaultdict(dict)
        for (position, address), scalar in zip(addresses.items(), scalars):
            if graph.is_scattered(scalar) and position not in graph.steady:
                pattern = address._replace(offset=address.offset % address.dtype.itemsize)
                groups[pattern, scalar.op, scalar.index_position][position] = address
        for (pattern, op, index), group in groups.items():
            fields, rest = divmod(pattern.strides[-1], pattern.dtype.itemsize)
            if index is None and 2 <= fields <= _MOST_PACKED and not rest:
                found |= _packed(group, fields, op == "load")
            elif pattern.dtype != BOOL:
                found |= _runs(group, index)
    return found


def _packed(accesses: dict[int, Address], fields: int, loads: bool) -> dict[int, Record]:
    lowest = min(address.offset for address in accesses.values())
    windows: dict[int, dict[int, Address]] = defaultdict(dict)
    for position, address in accesses.items():
        windows[(address.offset - lowest) // address.strides[-1]][position] = address
    found: dict[int, Record] = {}
    for window in windows.values():
        first, used = min(window.values(), key=lambda a: a.offset), set(window.values())
        packed = (max(a.offset for a in used) - first.offset) // first.dtype.itemsize + 1
        if loads or len(used) == fields:
            found |= dict.fromkeys(window, Record(first, fields, packed))
    return found


def _runs(accesses: dict[int, Address], index: int | None) -> dict[int, Record]:
    records: dict[Address, Record] = {}
    ranked = enumerate(sorted(set(accesses.values()), key=lambda address: address.offset))
    for _, items in groupby(ranked, lambda x: x[1].offset - x[0] * x[1].dtype.itemsize):
        if len(run := [address for _, address in items]) > 1:
            records |= dict.fromkeys(run, Record(run[0], len(run), shift=index))
    return {position: records[at] for position, at in accesses.items() if at in records}
