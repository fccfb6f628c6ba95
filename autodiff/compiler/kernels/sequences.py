"""Routines in the Python subset that go through `count` lines of `length` entries, one by one."""

from autodiff.staging.subset import Floats, Ints, floats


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
