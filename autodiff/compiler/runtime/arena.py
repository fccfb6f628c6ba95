"""Planning the arena: one block of memory, shared by values whose lifetimes do not overlap."""

from collections import defaultdict
from collections.abc import Iterable

ALIGNMENT = 64
_STAGGER = 320  # large arrays of equal size would otherwise compete for the same cache sets


def padded(size: int) -> int:
    if size <= 32:
        return 32 if size > 16 else 16 if size > 8 else 8
    return -(-size // ALIGNMENT) * ALIGNMENT + (_STAGGER if size >= 16384 else 0)


def plan(lifetimes: Iterable[tuple[int, int, int]]) -> tuple[list[int], int]:
    """An offset for each (first, last, size), given in the order of `first`; and the total size.

    Memory that was freed last is used first, since it is the likeliest to be in cache.
    """
    offsets, end = [], 0
    free: dict[int, list[int]] = defaultdict(list)
    expiring: dict[int, list[tuple[int, int]]] = defaultdict(list)
    now = 0
    for first, last, size in lifetimes:
        while now < first:
            for room, offset in expiring.pop(now, ()):
                free[room].append(offset)
            now += 1
        room = padded(size)
        if room > 4096 and not free[room]:
            room = min((r for r, unused in free.items() if unused and r > room), default=room)
        if free[room]:
            offset = free[room].pop()
        else:
            offset = -(-end // min(room, ALIGNMENT)) * min(room, ALIGNMENT)
            end = offset + room
        offsets.append(offset)
        expiring[last].append((room, offset))
    return offsets, padded(end + ALIGNMENT)
