"""Sparse matrices with watched entries.

Such a matrix is SciPy's own object, with a Tensor as its `data`; the lists of a LIL matrix and the
dict of a DOK matrix hold a `Slot` for each watched entry. Its pattern is plain, and never depends
on a watched value: a watched zero is stored like any other number.

An operation that only moves entries is left to SciPy. It runs on a `numbered` copy, whose entries
are 1, 2, 3, ..., and the numbers that come out say where each value went.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autodiff.overloads.table import Reason, overload
from autodiff.overloads.tools import concretise_tree, operand, writable_zeros
from autodiff.tape import Tensor, accumulate, borrow, is_tracked, is_watched, lift, read
from autodiff.tape.context import captures, context, unfollowed
from gradients.operation import Array
from gradients.rules.arithmetic import cast

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
CLASSES = [getattr(sparse, f"{name}_{kind}") for name in FORMATS for kind in ("array", "matrix")]


def method(*names: str, reason: Reason = "compiled", always: bool = False) -> Callable[[Any], Any]:
    """Overload the methods of these names, in every sparse class."""
    found = [getattr(cls, name, None) for cls in CLASSES for name in names]
    return overload(*found, reason=reason, always=always)


class Slot:
    """An entry of a LIL or DOK matrix: a scalar, or a place in a vector that nobody writes."""

    __slots__ = ("place", "source")

    def __init__(self, source: Array, place: int | None = None) -> None:
        self.source, self.place = source, place

    def value(self) -> Array:
        return self.source if self.place is None else self.source[self.place]

    def __float__(self) -> float:
        return float(self.value())

    def __complex__(self) -> complex:
        return complex(self.value())


def gathered(items: Sequence[Any], dtype: np.dtype) -> Array:
    """The vector of some numbers and slots, in few operations."""
    plain = np.array([0 if type(x) is Slot else x for x in items], dtype)
    places, end = np.arange(len(items)), len(items)
    starts: dict[int, int] = {}
    vectors, scalars = [plain], {}
    for i, item in enumerate(items):
        if type(item) is not Slot:
            continue
        if item.place is None:
            scalars[i] = item.source
            continue
        if id(item.source) not in starts:
            starts[id(item.source)], end = end, end + len(item.source)
            vectors.append(item.source)
        places[i] = starts[id(item.source)] + item.place
    if scalars:
        places[list(scalars)] = end + np.arange(len(scalars))
        vectors.append(operand(list(scalars.values())))
    return plain if len(vectors) == 1 else cast(np.concatenate(vectors)[places], dtype)


def note_slots(a: Any, source: Array) -> None:
    """Mark `a` as holding slots, with a Tensor that a scan of its attributes will find."""
    a._watched = source
    if context.follower is not None:
        context.follower.instrument_class(type(a))


def has_slots(a: Any) -> bool:
    return hasattr(a, "_watched")


def stored(value: Array) -> Array:
    """What a matrix keeps as its `data`: a Tensor only if it has to be one."""
    return borrow(value) if isinstance(value, Tensor) and not is_tracked(value) else value


def notice(a: Any) -> None:
    """Tell the compiler that all of `a` is about to be read, in case it was captured."""
    captures().whole(a)


def holding(a: Any, values: Array) -> Any:
    """`a` with that `data`. Python itself calls `-a` and `abs(a)`, so its class is followed."""
    a.data = stored(values)
    if context.follower is not None:
        context.follower.instrument_class(type(a))
    return a


def plain(value: Any) -> Any:
    """Indices, as they are now. Compiled code checks that they stay the same."""
    return concretise_tree(lift(value))


class Entries(NamedTuple):
    """Values, and one array of indices for each axis. Values at the same place add up."""

    values: Array
    coords: tuple[np.ndarray, ...]
    shape: tuple[int, ...]

    def keys(self) -> np.ndarray:
        return np.ravel_multi_index(self.coords, self.shape) if len(self.values) else self.coords[0]

    def summed(self) -> "Entries":
        """With one entry for each place."""
        keys, places = np.unique(self.keys(), return_inverse=True)
        if len(keys) == len(places):
            return self
        values = added_at(len(keys), places, self.values)
        return Entries(values, np.unravel_index(keys, self.shape), self.shape)

    def where(self, chosen: np.ndarray) -> "Entries":
        return Entries(self.values[chosen], tuple(c[chosen] for c in self.coords), self.shape)

    def plus(self, other: "Entries") -> "Entries":
        if self.shape != other.shape:
            raise ValueError("inconsistent shapes")
        coords = tuple(map(np.concatenate, zip(self.coords, other.coords)))
        return Entries(np.concatenate([self.values, other.values]), coords, self.shape)

    def dense(self) -> Array:
        return added_at(self.shape, self.coords, self.values)

    def transposed(self) -> "Entries":
        return Entries(self.values, self.coords[::-1], self.shape[::-1])

    def numbered(self, like: Any, format: str, first: int = 1) -> Any:
        numbers = np.arange(first, first + len(self.values), dtype=float)
        cls = sparse.coo_matrix if isinstance(like, sparse.spmatrix) else sparse.coo_array
        return unfollowed(lambda: cls((numbers, self.coords), shape=self.shape).asformat(format))

    def matrix(self, like: Any, format: str) -> Any:
        """A sparse matrix if `like` is one, and else a sparse array."""
        whole = self.summed()
        return filled(whole.numbered(like, format), whole.values)


def added_at(shape: Any, index: Any, values: Array) -> Array:
    total = writable_zeros(shape, values.dtype)
    accumulate(total, index, values)
    return total


def entries(a: Any) -> Entries:
    """Of a sparse matrix, or of a dense one, all of whose entries count if it is watched."""
    if not sparse.issparse(a):
        a = stored(operand(a))
        a = a.reshape(1, 1) if not a.ndim else a
        coords = np.nonzero(np.ones(a.shape) if is_watched(a) else concretise_tree(a != 0))
        return Entries(a[coords], coords, a.shape)
    notice(a)
    shape = a._shape
    if a._format == "lil":
        rows = np.repeat(np.arange(shape[0]), [len(row) for row in a.rows])
        coords = rows, np.fromiter(chain.from_iterable(a.rows), np.intp)
        return Entries(gathered(list(chain.from_iterable(a.data)), a.dtype), coords, shape)
    if a._format == "dok":
        coords = tuple(np.array(list(a._dict), np.intp).reshape(-1, len(shape)).T)
        return Entries(gathered(list(a._dict.values()), a.dtype), coords, shape)
    values = stored(lift(a.data))
    if a._format == "coo":
        return Entries(values, tuple(plain(c) for c in a.coords), shape)
    if a._format in ("csr", "csc"):
        minor, starts = plain(a.indices), plain(a.indptr)
        major = np.repeat(np.arange(len(starts) - 1, dtype=minor.dtype), np.diff(starts))
        coords = (minor, major) if a._format == "csc" else (major, minor)
        return Entries(values, coords[-len(shape) :], shape)
    numbers = np.arange(1.0, values.size + 1).reshape(values.shape)
    pattern = [a.offsets] if a._format == "dia" else [a.indices, a.indptr]
    numbered = unfollowed(lambda: type(a)((numbers, *map(plain, pattern)), shape=shape).tocoo())
    return Entries(values.reshape(-1)[numbered.data.astype(np.intp) - 1], numbered.coords, shape)


def filled(numbered: Any, values: Array) -> Any:
    """`numbered`, a result on numbered matrices, with each number replaced by its value."""
    values = np.concatenate([np.zeros(1, values.dtype), values])
    if not sparse.issparse(numbered):
        return read(values, np.asarray(numbered).astype(np.intp)[()])
    if numbered._format not in ("lil", "dok"):
        return holding(numbered, values[numbered.data.astype(np.intp)])
    values = stored(values)
    slots: Any = values
    if isinstance(values, Tensor):
        slots = [Slot(values, place) for place in range(len(values))]
        note_slots(numbered, values)
    numbered.dtype = values.dtype
    if numbered._format == "dok":
        numbered._dict = {key: slots[int(number)] for key, number in numbered._dict.items()}
    for row in numbered.data if numbered._format == "lil" else ():
        row[:] = [slots[int(number)] for number in row]
    return numbered


def moved(function: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The result of a function of SciPy's that only moves or drops the entries of `a`."""
    whole = entries(a).summed()
    numbered = whole.numbered(a, format_of(a))
    return filled(
        unfollowed(function, numbered, *concretise_tree(args), **concretise_tree(kwargs)),
        whole.values,
    )


def format_of(a: Any) -> str:
    return a._format if sparse.issparse(a) else "coo"


def replace(a: Any, new: Any) -> Any:
    """Give `a` the contents of `new`."""
    vars(a).clear()
    vars(a).update(vars(new))
    return a


def is_scalar(value: Any) -> bool:
    return not sparse.issparse(value) and not isinstance(value, list | tuple) and not np.ndim(value)
