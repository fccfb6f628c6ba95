"""Pattern, and the graph of dependence between entries from which one is read.

The graph is solved by passing sets of sources from each vertex to its users. Two things keep that
linear where one row is dense: a vertex with a single use is merged into its user, and a *hub*, a
vertex with a large set, stands for that set until the end.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape.extend import capacity
from gradients.errors import refusal
from gradients.lazy import scipy

Vertices = Any
"""An integer array with the shape of a value. Vertex 0 stands for every constant."""

INDEX = np.dtype(np.intp)
_LARGEST_SET = 64  # of a vertex that is no hub
_SAMPLE = 32  # rows, by which the size of a pattern is judged
_BYTES_PER_ENTRY = 64  # while a pattern is coloured and filled


class Pattern(NamedTuple):
    """Where a matrix may have nonzeros, in the CSR format with sorted indices."""

    indptr: np.ndarray
    indices: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "Pattern":
        """The Pattern with entries at these places, which come in any order and may repeat."""
        shift = int(shape[1]).bit_length()
        keys = _distinct(np.left_shift(rows, shift, dtype=INDEX) | columns)
        lengths = np.bincount(keys >> shift, minlength=shape[0])
        return cls(_starts(lengths), keys & ((1 << shift) - 1), shape)

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def entries_in(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each entry of these rows: which of them it is in, and its position in `indices`."""
        starts = self.indptr[rows]
        lengths = self.indptr[rows + 1] - starts
        return np.repeat(np.arange(len(rows)), lengths), _ranges(starts, lengths)

    def positions(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where these entries of the pattern lie in `indices`."""
        width = self.shape[1]
        return np.searchsorted(self.rows * width + self.indices, rows * width + columns)

    def transposed(self) -> "Pattern":
        return Pattern.of(self.indices, self.rows, self.shape[::-1])

    def equals(self, other: "Pattern") -> bool:
        return all(map(np.array_equal, self, other))

    def matrix(self) -> Any:
        """A `csr_array` that is True at each entry."""
        flags = np.ones(len(self.indices), bool)
        return scipy.sparse.csr_array((flags, self.indices, self.indptr), self.shape)


class Graph:
    """Vertices, and edges from each to earlier ones. Those from 1 to `columns` are the sources."""

    def __init__(self, columns: int) -> None:
        self.columns, self.count = columns, columns + 1
        self._edges: list[tuple[Vertices, Vertices]] = []

    def new(self, shape: tuple[int, ...]) -> Vertices:
        start, self.count = self.count, self.count + prod(shape)
        return np.arange(start, self.count).reshape(shape) if shape else np.intp(start)

    def link(self, users: Vertices, used: Vertices) -> None:
        """Edges between matching entries, after broadcasting."""
        if users.shape != used.shape:
            users, used = np.broadcast_arrays(users, used)
        self._edges.append((users.flatten(), used.flatten()))

    def joined(self, shape: tuple[int, ...], *parts: Vertices) -> Vertices:
        """New vertices, each of which depends on the entries of `parts` that broadcast with it."""
        vertices = self.new(shape)
        for part in parts:
            self.link(vertices, part)
        return vertices

    def reduced(self, part: Vertices, axes: Sequence[int]) -> Vertices:
        """One new vertex for each line along `axes`, which keep a length of one."""
        axes = [axis % part.ndim for axis in axes]
        return self.joined(tuple([1 if a in axes else n for a, n in enumerate(part.shape)]), part)

    def add_reversed(self, other: "Graph", ends: Vertices, used: Vertices) -> Vertices:
        """A copy of `other` with its edges turned round, whose `ends` use these of our vertices.

        Returns the copies of its sources.
        """
        copies = self.new((other.count,))
        copies[0] = 0
        self._edges += [(copies[earlier], copies[later]) for later, earlier in other._edges]
        self.link(copies[ends], used)
        return copies[1 : other.columns + 1]

    def reach(self, targets: np.ndarray) -> Pattern:
        """A row for each of these vertices, with the sources that it depends on."""
        users, used = self._contracted(targets)
        inner = used > self.columns
        ahead = Pattern.of(users, used, (self.count, self.count))
        behind = Pattern.of(used[inner], users[inner], ahead.shape)
        waiting = np.bincount(behind.indices, minlength=self.count)
        sets = _Sets(self.count, self.columns)
        ready = np.flatnonzero((waiting == 0) & (np.diff(ahead.indptr) > 0))
        while ready.size:  # one layer at a time: the vertices that use only finished ones
            which, edges = ahead.entries_in(ready)
            sets.unite(ready, which, ahead.indices[edges])
            following = behind.indices[behind.entries_in(ready)[1]]
            np.subtract.at(waiting, following, 1)
            ready = _distinct(following[waiting[following] == 0])
        return sets.sources_of(targets)

    def _contracted(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The edges, after each vertex with a single use is merged into its user."""
        edges, self._edges = [(targets[:0], targets[:0]), *self._edges], []
        users, used = (np.concatenate(side) for side in zip(*edges))
        del edges
        uses = np.bincount(used, minlength=self.count)
        uses[targets] += 2
        uses[: self.columns + 1] = 2
        merges = uses[used] == 1
        home = np.where(uses > 0, np.arange(self.count), 0)  # what nothing uses goes to vertex 0
        active = used[merges]
        home[active] = users[merges]
        while active.size:
            further = home[home[active]]
            has_moved = further != home[active]
            home[active] = further
            active = active[has_moved]
        users = home[users]
        kept = ~merges & (used > 0) & (users > 0)
        users, used = users[kept], used[kept]
        # A vertex that depends on constants alone still has to finish, so it gets an edge to 0.
        bare = np.ones(self.count, bool)
        bare[users] = bare[: self.columns + 1] = False
        bare = _distinct(used[bare[used]])
        return np.concatenate([users, bare]), np.concatenate([used, 0 * bare])


class _Sets:
    """A sorted set for each vertex, all in one pool. Hubs are numbered after the sources."""

    def __init__(self, count: int, columns: int) -> None:
        self._columns = self._width = self._filled = columns
        self._starts, self._lengths = np.zeros((2, count), INDEX)
        self._pool = np.arange(columns)
        self._starts[1 : columns + 1], self._lengths[1 : columns + 1] = self._pool, 1
        self._hubs: list[tuple[np.ndarray, np.ndarray]] = []  # the starts and lengths of their sets

    def unite(self, vertices: np.ndarray, which: np.ndarray, parts: np.ndarray) -> None:
        """Give `vertices[i]` the union of the sets of the `parts` where `which` is i."""
        lengths = self._lengths[parts]
        members = self._pool[_ranges(self._starts[parts], lengths)]
        union = Pattern.of(np.repeat(which, lengths), members, (len(vertices), self._width))
        self._store(vertices, union.indptr, union.indices)
        hubs = vertices[self._lengths[vertices] > _LARGEST_SET]
        if hubs.size:
            self._hubs.append((self._starts[hubs], self._lengths[hubs]))
            self._store(hubs, np.arange(hubs.size + 1), self._width + np.arange(hubs.size))
            self._width += hubs.size

    def _store(self, vertices: np.ndarray, indptr: np.ndarray, members: np.ndarray) -> None:
        start, self._filled = self._filled, self._filled + len(members)
        if self._filled > len(self._pool):
            self._pool = np.concatenate([self._pool[:start], np.empty(self._filled, INDEX)])
        self._pool[start : self._filled] = members
        self._starts[vertices], self._lengths[vertices] = start + indptr[:-1], np.diff(indptr)

    def sources_of(self, vertices: np.ndarray) -> Pattern:
        found = self._pattern(self._starts[vertices], self._lengths[vertices])
        if not self._hubs:
            return found
        rows, hubs = found.matrix(), self._pattern(*map(np.concatenate, zip(*self._hubs))).matrix()
        wide = np.flatnonzero(np.diff(rows[:, self._columns :].indptr))
        if len(wide) > _SAMPLE and _BYTES_PER_ENTRY * len(wide) * self._columns > capacity():
            sample = _expanded(rows[wide[:: len(wide) // _SAMPLE]], hubs)
            _check_size(len(wide) * int(np.median(np.diff(sample.indptr))))
        whole = _expanded(rows, hubs).sorted_indices()
        return Pattern(whole.indptr.astype(INDEX), whole.indices.astype(INDEX), whole.shape)

    def _pattern(self, starts: np.ndarray, lengths: np.ndarray) -> Pattern:
        members = self._pool[_ranges(starts, lengths)]
        return Pattern(_starts(lengths), members, (len(starts), self._width))


def _expanded(rows: Any, hubs: Any) -> Any:
    """Sets of sources and hubs, as boolean matrices, with each hub replaced by its sources."""
    columns = hubs.shape[1] - hubs.shape[0]
    onward = hubs[:, columns:]
    reached = newest = rows[:, columns:]
    while newest.nnz:
        newest = newest @ onward > reached
        reached = reached + newest
    return rows[:, :columns] + reached @ hubs[:, :columns]


def _check_size(entries: int) -> None:
    if _BYTES_PER_ENTRY * entries > capacity():
        raise refusal(
            f"This derivative is not sparse enough: its pattern has some {entries:,} entries, "
            "which do not fit in memory.",
            "Make a quantity that couples all unknowns, such as a mean, an unknown of its own.\n"
            "For products with vectors, use ad.jvp, ad.vjp or ad.hvp.",
        )


def _starts(lengths: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, INDEX)
    np.cumsum(lengths, out=starts[1:])
    return starts


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges with these starts and lengths, one after the other."""
    before = _starts(lengths)
    return np.repeat(starts - before[:-1], lengths) + np.arange(before[-1])


def _distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique`, which hashes in some releases, and is then several times slower."""
    keys = np.sort(keys)
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])] if len(keys) else keys
