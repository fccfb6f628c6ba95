"""The matrix `shift * I - J` of an implicit method, and its sparse LU factors.

The order of elimination and the places of the factors' entries are fixed beforehand, from the
pattern of J, so dense, banded and general sparse systems share one code. There is no pivoting.
The factors only steer Newton's method: if they are poor the step shrinks, and the diagonal grows.
Large dense factors are LAPACK's.
"""

import math
from functools import lru_cache, reduce
from operator import or_

import numpy as np
import scipy
from scipy.linalg import cython_lapack

from autodiff.overloads.solving.drivers import pointer_in
from autodiff.staging.subset import Floats, Ints, Record, Signals, call_c, floats, ints

_FEWEST_FOR_LAPACK = 48  # unknowns
_DGETRF, _DGETRS, _ZGETRF, _ZGETRS = (
    pointer_in(cython_lapack.__pyx_capi__[name])
    for name in ("dgetrf", "dgetrs", "zgetrf", "zgetrs")
)
_TRANSPOSED, _ONE = np.array([ord("T")]), np.array([1])  # LAPACK reads their low bytes

NO_MATRIX = np.zeros(8, np.int64)
"""The layout to give an explicit method."""


def layout_for(pattern: "scipy.sparse.sparray") -> Ints:
    """What a NewtonMatrix is made from. It serves for the transpose too."""
    ones = scipy.sparse.csr_array(pattern, dtype=bool)
    both = scipy.sparse.csr_array(ones + ones.T + scipy.sparse.eye_array(ones.shape[0], dtype=bool))
    if both.shape[0] >= _FEWEST_FOR_LAPACK and 3 * both.nnz > both.shape[0] ** 2:
        both = scipy.sparse.csr_array(np.ones(both.shape, bool))
    both.sort_indices()
    return _layout(*(part.astype(np.int64).tobytes() for part in (both.indptr, both.indices)))


@lru_cache(16)
def _layout(indptr: bytes, indices: bytes) -> Ints:
    starts, columns = np.frombuffer(indptr, np.int64), np.frombuffer(indices, np.int64)
    n, rows = len(starts) - 1, np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    order = _elimination_order(rows, columns, n)
    rank = np.argsort(order)
    is_full = len(rows) == n * n
    upper = (
        np.transpose(np.triu_indices(n, 1)) if is_full else _filled(rank[rows], rank[columns], n)
    )
    keys = np.unique(np.concatenate([upper @ (n, 1), upper @ (1, n), np.arange(n) * (n + 1)]))
    colours = np.arange(n) if is_full else _colours(np.split(columns, starts[1:-1]))
    by_colour = np.argsort(colours[columns], kind="stable")
    rows, columns = rows[by_colour], columns[by_colour]
    parts = [
        (n, len(keys), colours.max() + 1, len(rows)),
        order,
        rank,
        np.searchsorted(keys, np.arange(n + 1) * n),
        np.searchsorted(keys, np.arange(n) * (n + 1)),
        order[keys % n],
        np.array_equal(order, np.arange(n)) * _has_no_gaps(keys, n),
        colours,
        np.searchsorted(colours[columns], np.arange(colours.max() + 2)),
        rows,
        columns,
        np.searchsorted(keys, rank[rows] * n + rank[columns]),
        np.searchsorted(keys, rank[columns] * n + rank[rows]),
    ]
    return np.concatenate(parts, dtype=np.int64)


def _elimination_order(rows: Ints, columns: Ints, n: int) -> Ints:
    """The given order for a matrix that fills most of a band, and else one of minimum degree."""
    if n * (np.max(rows - columns) + 1) <= 4 * len(rows):
        return np.arange(n)
    dominant = scipy.sparse.csc_matrix((np.where(rows == columns, n, -1.0), (rows, columns)))
    factors = scipy.sparse.linalg.splu(dominant, "MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return np.argsort(factors.perm_c)


def _filled(rows: Ints, columns: Ints, n: int) -> Ints:
    """The row and column of each entry of U above its diagonal."""
    later: list[set[int]] = [set() for _ in range(n)]
    for row, column in zip(rows[rows < columns].tolist(), columns[rows < columns].tolist()):
        later[row].add(column)
    for entries in later:
        if entries:
            parent = min(entries)
            later[parent] |= entries - {parent}
    pairs = [(row, column) for row, entries in enumerate(later) for column in entries]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _has_no_gaps(keys: Ints, n: int) -> np.ndarray:
    """For each row, whether its entries from the diagonal on are neighbours."""
    first, last = (np.searchsorted(keys, np.arange(n) * n + x) for x in (np.arange(n), n))
    return keys[last - 1] - keys[first] == last - 1 - first  # type: ignore[no-any-return]


def _colours(neighbours: list[Ints]) -> Ints:
    """Columns of one colour share no row, so one product with J gives them all."""
    colours, in_row = [], [0] * len(neighbours)  # the colours in each row, as bits
    for rows in map(np.ndarray.tolist, neighbours):
        taken = reduce(or_, map(in_row.__getitem__, rows))
        free = ~taken & (taken + 1)
        colours.append(free.bit_length() - 1)
        for row in rows:
            in_row[row] |= free
    return np.array(colours)


class NewtonMatrix(Record):
    """J and the factors share one compressed layout, whose rows come in the `order` of elimination.

    L has a unit diagonal, and the diagonal of U is kept as its reciprocal. There are two sets of
    factors: for a real shift, and for a complex one.
    """

    n: int
    size: int
    order: Ints
    rank: Ints  # of each row in that order
    starts: Ints
    diagonal: Ints
    columns: Ints
    is_run: Ints  # whether a row of U has no gaps
    # The entries of J itself, by the colour of their column.
    colours: int
    colour_of: Ints
    colour_starts: Ints
    entry_rows: Ints
    entry_columns: Ints
    places: Ints
    mirrored: Ints

    jacobian: Floats
    factors: Floats
    real: Floats
    imag: Floats
    row: Floats
    signals: Signals
    by_lapack: bool
    count: Ints  # points to n
    pivots: Ints  # real, complex, and LAPACK's status

    def __init__(self, layout: Ints) -> None:
        n, size, entries = layout[0], layout[1], layout[3]
        self.n, self.size, self.colours, self.order = n, size, layout[2], layout[4:]
        self.rank = self.order[n:]
        self.starts = self.rank[n:]
        self.diagonal = self.starts[n + 1 :]
        self.columns = self.diagonal[n:]
        self.is_run = self.columns[size:]
        self.colour_of = self.is_run[n:]
        self.colour_starts = self.colour_of[n:]
        self.entry_rows = self.colour_starts[self.colours + 1 :]
        self.entry_columns = self.entry_rows[entries:]
        self.places = self.entry_columns[entries:]
        self.mirrored = self.places[entries:]
        self.jacobian, self.factors = floats(size), floats(size)
        self.real, self.row, self.signals = floats(2 * size), floats(2 * n), Signals()
        self.imag, self.count, self.pivots = self.real[size:], layout, ints(2 * n + 1)
        self.by_lapack = n >= _FEWEST_FOR_LAPACK and entries == n * n

    def take(self, colour: int, product: Floats, seed: Floats, transposed: bool) -> None:
        """Fill in the columns of one colour, from the `product` of J, or of Jᵀ, with `seed`."""
        places = self.mirrored if transposed else self.places
        for k in range(self.colour_starts[colour], self.colour_starts[colour + 1]):
            slope = product[self.entry_rows[k]] / seed[self.entry_columns[k]]
            self.jacobian[places[k]] = slope if math.isfinite(slope) else 0.0

    def norm(self, scale: Floats) -> float:
        """The largest row sum of |J|, for unknowns in units of `scale`."""
        largest = 0.0
        for i in range(self.n):
            total = 0.0
            for k in range(self.starts[i], self.starts[i + 1]):
                total += abs(self.jacobian[k]) * scale[self.columns[k]]
            largest = max(largest, total / scale[self.order[i]])
        return largest

    def factor(self, shift: float) -> None:
        lu, row, columns, starts = self.factors, self.row, self.columns, self.starts
        if self.by_lapack:
            self._factor_densely(_DGETRF, lu, 1, shift, 0.0)
            return
        for i in range(self.n):
            self.signals.poll()
            for k in range(starts[i], starts[i + 1]):
                row[columns[k]] = -self.jacobian[k]
            row[self.order[i]] += shift
            for k in range(starts[i], self.diagonal[i]):
                pivot = self.rank[columns[k]]
                first, last = self.diagonal[pivot] + 1, starts[pivot + 1]
                lu[k] = ratio = row[columns[k]] * lu[first - 1]
                if self.is_run[pivot] != 0 and last - first > 7:
                    _subtract(row[pivot + 1 :], ratio, lu[first:], last - first)
                else:
                    for j in range(first, last):
                        row[columns[j]] -= ratio * lu[j]
            for k in range(self.diagonal[i], starts[i + 1]):
                lu[k] = row[columns[k]]
            lu[self.diagonal[i]] = 1 / lu[self.diagonal[i]]

    def solve(self, b: Floats) -> None:
        lu, columns, order = self.factors, self.columns, self.order
        if self.by_lapack:
            self._solve_densely(_DGETRS, lu, 1, b)
            return
        for i in range(self.n):
            total = b[order[i]]
            for k in range(self.starts[i], self.diagonal[i]):
                total -= lu[k] * b[columns[k]]
            b[order[i]] = total
        for i in range(self.n - 1, -1, -1):
            total = b[order[i]]
            for k in range(self.starts[i + 1] - 1, self.diagonal[i], -1):
                total -= lu[k] * b[columns[k]]
            b[order[i]] = total * lu[self.diagonal[i]]

    def factor_complex(self, shift: float, turn: float) -> None:
        """For `shift + 1j * turn`."""
        re, im, columns, starts = self.real, self.imag, self.columns, self.starts
        x, y = self.row, self.row[self.n :]
        if self.by_lapack:
            self._factor_densely(_ZGETRF, re, 2, shift, turn)
            return
        for i in range(self.n):
            self.signals.poll()
            for k in range(starts[i], starts[i + 1]):
                x[columns[k]], y[columns[k]] = -self.jacobian[k], 0.0
            x[self.order[i]] += shift
            y[self.order[i]] = turn
            for k in range(starts[i], self.diagonal[i]):
                pivot = self.rank[columns[k]]
                first, last = self.diagonal[pivot] + 1, starts[pivot + 1]
                re[k] = a = x[columns[k]] * re[first - 1] - y[columns[k]] * im[first - 1]
                im[k] = b = x[columns[k]] * im[first - 1] + y[columns[k]] * re[first - 1]
                if self.is_run[pivot] != 0 and last - first > 7:
                    _subtract(x[pivot + 1 :], a, re[first:], last - first)
                    _subtract(x[pivot + 1 :], -b, im[first:], last - first)
                    _subtract(y[pivot + 1 :], a, im[first:], last - first)
                    _subtract(y[pivot + 1 :], b, re[first:], last - first)
                else:
                    for j in range(first, last):
                        x[columns[j]] -= a * re[j] - b * im[j]
                        y[columns[j]] -= a * im[j] + b * re[j]
            for k in range(self.diagonal[i], starts[i + 1]):
                re[k], im[k] = x[columns[k]], y[columns[k]]
            k = self.diagonal[i]
            inverse = 1 / (re[k] * re[k] + im[k] * im[k])
            re[k], im[k] = re[k] * inverse, -im[k] * inverse

    def solve_complex(self, x: Floats, y: Floats) -> None:
        """For the right-hand side `x + 1j * y`."""
        re, im, columns, order = self.real, self.imag, self.columns, self.order
        if self.by_lapack:
            for i in range(self.n):
                self.row[2 * i], self.row[2 * i + 1] = x[i], y[i]
            self._solve_densely(_ZGETRS, re, 2, self.row)
            for i in range(self.n):
                x[i], y[i] = self.row[2 * i], self.row[2 * i + 1]
            return
        for i in range(self.n):
            a, b = x[order[i]], y[order[i]]
            for k in range(self.starts[i], self.diagonal[i]):
                a -= re[k] * x[columns[k]] - im[k] * y[columns[k]]
                b -= re[k] * y[columns[k]] + im[k] * x[columns[k]]
            x[order[i]], y[order[i]] = a, b
        for i in range(self.n - 1, -1, -1):
            a, b = x[order[i]], y[order[i]]
            for k in range(self.starts[i + 1] - 1, self.diagonal[i], -1):
                a -= re[k] * x[columns[k]] - im[k] * y[columns[k]]
                b -= re[k] * y[columns[k]] + im[k] * x[columns[k]]
            k = self.diagonal[i]
            x[order[i]], y[order[i]] = a * re[k] - b * im[k], a * im[k] + b * re[k]

    def _factor_densely(
        self, getrf: int, lu: Floats, words: int, shift: float, turn: float
    ) -> None:
        """An entry takes that many `words`. LAPACK sees the transpose."""
        n, count = self.n, self.count
        for k in range(self.size):
            lu[words * k + words - 1] = 0.0
            lu[words * k] = -self.jacobian[k]
        for k in range(n):
            lu[words * k * (n + 1)] += shift
            lu[words * k * (n + 1) + words - 1] += turn
        call_c(getrf, count, count, lu, count, self.pivots[(words - 1) * n :], self.pivots[2 * n :])

    def _solve_densely(self, getrs: int, lu: Floats, words: int, b: Floats) -> None:
        count, pivots, status = (
            self.count,
            self.pivots[(words - 1) * self.n :],
            self.pivots[2 * self.n :],
        )
        call_c(getrs, _TRANSPOSED, count, _ONE, lu, count, pivots, b, count, status)


def _subtract(target: Floats, factor: float, source: Floats, count: int) -> None:
    for i in range(count):
        target[i] -= factor * source[i]
