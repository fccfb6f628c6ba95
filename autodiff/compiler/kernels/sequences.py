"""Routines in the Python subset, for work in which each step depends on the one before it.

Most take `count` lines of `length` entries, which lie one after the other.
"""

import math

from autodiff.staging.subset import Abort, Floats, Ints, floats


def lfilter(
    count: int, length: int, order: int, feeds_back: int, b: Floats, a: Floats, x: Floats, y: Floats
) -> None:
    """The transposed direct form II, as SciPy has it. `b` and `a` are divided by a[0] already."""
    state = floats(order)
    for line in range(count):
        for k in range(order):
            state[k] = 0.0
        for i in range(line * length, (line + 1) * length):
            given = x[i]
            y[i] = state[0] + b[0] * given
            fed = y[i] if feeds_back == 1 else 0.0
            for k in range(1, order):
                state[k - 1] = state[k] + given * b[k] - fed * a[k]


def recurrence(count: int, length: int, a: Floats, b: Floats, y: Floats) -> None:
    """y[i] = a[i] * y[i - 1] + b[i], where a zero beats an infinity."""
    for line in range(count):
        last = 0.0
        for i in range(line * length, (line + 1) * length):
            last = (0.0 if a[i] == 0 or last == 0 else a[i] * last) + b[i]
            y[i] = last


def match_entries(
    count: int, length: int, values: Floats, keys: Floats, order: Ints, places: Ints, result: Floats
) -> None:
    """Each run of equal keys, in their `order`, gives the mean of its values to its `places`."""
    for line in range(count):
        base = line * length
        start = base
        while start < base + length:
            stop, total = start + 1, values[base + order[start]]
            while stop < base + length and keys[base + order[stop]] == keys[base + order[start]]:
                total += values[base + order[stop]]
                stop += 1
            for i in range(start, stop):
                result[base + places[i]] = total / (stop - start)
            start = stop


def row_orders(length: int, rows: int, swaps: Ints, order: Ints, inverse: Ints) -> None:
    """The permutation that LAPACK's row swaps make, and its inverse."""
    for i in range(rows):
        order[i] = i
    for i in range(length):
        moved = order[i]
        order[i] = order[swaps[i]]
        order[swaps[i]] = moved
    for i in range(rows):
        inverse[order[i]] = i


def search(count: int, length: int, right: int, table: Floats, keys: Floats, found: Ints) -> None:
    """`np.searchsorted`. Keys often come in order, so each is first sought beside the last one."""
    place = 0
    for start in range(0, count, 64):
        i, stop = start, min(start + 64, count)
        while i < stop and 0 < place < length - 1:
            key = keys[i]
            if not table[place - 1] < key < table[place]:
                if not table[place - 1] < key < table[place + 1]:
                    break
                place += int(table[place] <= key if right == 1 else table[place] < key)
            found[i] = place
            i += 1
        _bisect(stop - i, length, right, table, keys[i:], found[i:])
        place = found[stop - 1]


def _bisect(count: int, length: int, right: int, table: Floats, keys: Floats, found: Ints) -> None:
    """Step by step for all keys together, so that no step waits for a load or guesses a branch."""
    for i in range(count):
        found[i] = 0
    remaining = length
    while remaining > 0:
        half = remaining // 2
        remaining -= max(half, 1)
        for i in range(count):
            entry, key = table[found[i] + half], keys[i]
            is_past = int(key <= entry) + int(math.isnan(entry))
            is_up_to = int(entry <= key) + int(math.isnan(key))
            found[i] += max(half, 1) * int(is_up_to > 0 if right == 1 else is_past == 0)


def sparse_product(
    count: int,
    height: int,
    length: int,
    width: int,
    values: Floats,
    rows: Ints,
    columns: Ints,
    x: Floats,
    y: Floats,
) -> None:
    """`y = A @ x`, where A has `count` stored entries and `x` is `length` by `width`."""
    for i in range(height * width):
        y[i] = 0.0
    for k in range(count):
        if not (0 <= rows[k] < height and 0 <= columns[k] < length):
            raise Abort(1)
        value, source, target = values[k], x[columns[k] * width :], y[rows[k] * width :]
        for j in range(width):
            target[j] += value * source[j]
