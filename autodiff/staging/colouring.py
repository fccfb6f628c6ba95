"""Colouring: groups of columns, and of rows, whose sums give every entry of a sparse matrix.

An entry can be read from the sum of a group of columns if no other column of the group has an entry
in its row. A dense row would put each column into a group of its own, so its entries are read from
sums of rows instead (bicolouring). In a symmetric matrix they are read from the mirror image, which
makes the groups a star colouring. Each colouring is greedy, in time linear in the entries.
"""

from typing import NamedTuple

import numpy as np

from autodiff.staging.patterns import Pattern
from autodiff.tape.extend import Linearization, products
from gradients.operation import Array
from gradients.regions import OPERAND
from gradients.rules.indexing import getitem
from gradients.rules.shapes import concatenate, reshape

_FEW = 16  # colours, which are not worth a second kind of pass
_ROW_COST = 1.5  # of a backward pass, in forward passes


class Colouring(NamedTuple):
    """The colour of each column and each row, or -1 for none.

    Attributes:
        places: For each entry of the pattern, where it lies among the sums, once those of the
            columns and then those of the rows are laid end to end.
    """

    columns: np.ndarray
    rows: np.ndarray
    places: np.ndarray

    @property
    def passes(self) -> int:
        """How many the sums take: one for each colour."""
        return int(self.columns.max(initial=-1) + self.rows.max(initial=-1) + 2)


def colour(pattern: Pattern, by_columns: bool = True) -> Colouring:
    """The colouring with few passes. Without `by_columns`, only rows are used."""
    (height, width), rows, columns = pattern.shape, pattern.rows, pattern.indices
    forward = _read_from_columns(pattern, rows) if by_columns else np.zeros(len(rows), bool)
    of_columns = _greedy(columns, rows, forward, width, height)
    of_rows = _greedy(rows, columns, ~forward, height, width)
    places = of_columns[columns] * height + rows
    if not forward.all():
        start = (of_columns.max(initial=-1) + 1) * height
        places = np.where(forward, places, start + of_rows[rows] * width + columns)
    return Colouring(of_columns, of_rows, places)


def colour_symmetric(pattern: Pattern) -> Colouring:
    """For a symmetric matrix. Of each two mirror images, the one in the shorter row is read."""
    size, rows, columns = pattern.shape[0], pattern.rows, pattern.indices
    rank = np.diff(pattern.indptr) * size + np.arange(size)
    read = rank[rows] <= rank[columns]
    colours = _greedy(columns, rows, read, size, size)
    places = np.where(read, colours[columns] * size + rows, colours[rows] * size + columns)
    return Colouring(colours, np.full(size, -1), places)


def entries(linear: Linearization, colouring: Colouring, checked: bool = True) -> Array:
    """The numbers of the Jacobian at the places of its pattern: one product for each colour.

    Unless they are `checked`, they are right only if they are all finite.
    """
    sums = []
    for colours, forward, ports in (
        (colouring.columns, True, linear.targets),
        (colouring.rows, False, linear.sources),
    ):
        if count := int(colours.max(initial=-1)) + 1:
            parts = [
                np.zeros((count, port.size), port.dtype)
                if x is None
                else reshape(x, shape=(count, port.size))
                for port, x in zip(ports, products(linear, colours, forward, checked))
            ]
            sums.append(reshape(_joined(parts, axis=1), shape=(-1,)))
    return (
        getitem(_joined(sums, axis=0), colouring.places, index=(OPERAND,)) if sums else np.zeros(0)
    )


def _joined(parts: list[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else concatenate(*parts, axis=axis)


def _read_from_columns(pattern: Pattern, rows: np.ndarray) -> np.ndarray:
    """Which entries to read from sums of columns.

    Columns need at least as many colours as one row has such entries, and rows likewise. So the
    candidates are all entries, none, and those in rows that are short, or shorter than the column.
    """
    columns, lengths = pattern.indices, np.diff(pattern.indptr)
    everything = np.ones(len(rows), bool)
    longest = lengths.max(initial=0)
    heights = np.bincount(columns, minlength=1)
    if longest <= min(_FEW, 2 * heights.max()):
        return everything

    def passes(forward: np.ndarray) -> float:
        ahead, back = (
            np.bincount(x, minlength=1).max() for x in (rows[forward], columns[~forward])
        )
        return float(ahead + _ROW_COST * back + (2 if ahead and back else 0))

    own = lengths[rows]
    shorter = own <= heights[columns]
    limits = 2 ** np.flatnonzero(np.bincount(np.frexp(lengths[lengths > 0] - 1)[1]))
    mixed = min((shorter | (own <= limit) for limit in (0, *limits)), key=passes)
    return min(everything, ~everything, mixed, key=passes)


def _by_place(lines: Pattern) -> np.ndarray | None:
    """The colours, if each line has one place among those on all its crossings, as in blocks."""
    crossings, colours = lines.transposed(), np.full(lines.shape[0], -1)
    places = np.arange(len(crossings.indices)) - crossings.indptr[crossings.rows]
    colours[crossings.indices] = places
    return colours if np.array_equal(colours[crossings.indices], places) else None


def _greedy(
    lines: np.ndarray, crossings: np.ndarray, read: np.ndarray, count: int, across: int
) -> np.ndarray:
    """The lowest possible colour for each of `count` lines, in turn.

    Entry k lies on `lines[k]` and on `crossings[k]`. If it is `read`, no other line with an entry
    on that crossing may have the same colour. A line of which nothing is read gets -1.
    """
    colours = np.full(count, -1)
    if not read.any():
        return colours
    in_the_way = ~read & (np.bincount(crossings[read], minlength=across) > 0)[crossings]
    own, other = (Pattern.of(lines[x], crossings[x], (count, across)) for x in (read, in_the_way))
    if not len(other.indices) and (by_place := _by_place(own)) is not None:
        return by_place
    own_starts, other_starts = own.indptr.tolist(), other.indptr.tolist()
    own_places, other_places = memoryview(own.indices), memoryview(other.indices)  # type: ignore[arg-type]
    # For each crossing, as bits: the colours that meet it, and those that are read there.
    present = [0] * across
    wanted = [0] * across if in_the_way.any() else None
    for line in np.flatnonzero(np.diff(own.indptr)).tolist():
        mine, taken = own_places[own_starts[line] : own_starts[line + 1]].tolist(), 0
        for crossing in mine:
            taken |= present[crossing]
        if wanted is not None:
            passed = other_places[other_starts[line] : other_starts[line + 1]].tolist()
            for crossing in passed:
                taken |= wanted[crossing]
        bit = ~taken & (taken + 1)
        colours[line] = bit.bit_length() - 1
        for crossing in mine:
            present[crossing] |= bit
        if wanted is not None:
            for crossing in mine:
                wanted[crossing] |= bit
            for crossing in passed:
                present[crossing] |= bit
    return colours
