"""Interleaved accesses, as to the rows of an (n, 3) array or the parts of complex numbers.

Taken alone, each such access would move its lanes one by one. Together they are one contiguous
load or store of several short *records*, and a few shuffles.
"""

from collections import defaultdict
from typing import NamedTuple

from autodiff.compiler.ir.steps import Memory
from autodiff.compiler.kernels.graph import Address, Graph

_MOST_FIELDS = 4


class Record(NamedTuple):
    """Adjacent entries that one row uses, and that the next row's follow."""

    first: Address
    fields: int
    loaded: int  # how many to load of the last record, which may end the array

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
        lowest = min(address.offset for address in addresses.values())
        groups: dict[tuple[object, ...], dict[int, Address]] = defaultdict(dict)
        for (position, address), scalar in zip(addresses.items(), scalars):
            fields, rest = divmod(address.strides[-1], address.dtype.itemsize)
            rest += address.offset % address.dtype.itemsize
            if 2 <= fields <= _MOST_FIELDS and not rest and not scalar.is_indexed:
                window = (address.offset - lowest) // address.strides[-1]
                groups[address._replace(offset=window), scalar.op][position] = address
        for (_, op), group in groups.items():
            first, used = min(group.values(), key=lambda a: a.offset), set(group.values())
            size = first.dtype.itemsize
            loaded = (max(address.offset for address in used) - first.offset) // size + 1
            record = Record(first, first.strides[-1] // size, loaded)
            if op == "load" or len(used) == record.fields:
                found.update(dict.fromkeys(group, record))
    return found
