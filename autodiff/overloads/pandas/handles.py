"""Handles: floats that pandas moves about as data, each naming one entry of a tracked array.

The 64 bits of a handle are a tag, the key of its *source* array and an offset into that. The tag
puts all handles near -1e272, so that one which is cast or computed with cannot pass for data.

No handle names a NaN. A NaN stays itself, so pandas sees the true pattern of missing cells, and
compiled code guards that pattern.
"""

from itertools import count
from typing import Any

import numpy as np

from autodiff.overloads.tools import operand
from autodiff.tape import Tensor, concretise, concretise_unguarded
from gradients.operation import Array

Sources = dict[int, Array]
"""By key: flat arrays or scalars that nobody writes."""

_TAG, _KEY_BITS, _OFFSET_BITS = 0xF8, 26, 30
_keys = count()


class Unsupported(Exception):
    """No rule covers this call. The argument, if any, says what about it."""


def new_key() -> int:
    return next(_keys) % 2**_KEY_BITS


def handle(key: int, offsets: Any) -> Any:
    first = (_TAG << _KEY_BITS | key) << _OFFSET_BITS
    return (np.uint64(first) + np.asarray(offsets, np.uint64)).view(np.float64)


def _bits(cells: Any) -> Any:
    return np.asarray(np.real(cells), np.float64).view(np.uint64)


def is_handle(cells: Any) -> Any:
    return _bits(cells) >> (_KEY_BITS + _OFFSET_BITS) == _TAG


def _parts(handles: Any) -> tuple[Any, Any]:
    """The keys and the offsets."""
    bits = _bits(handles).view(np.int64)
    return bits >> _OFFSET_BITS & 2**_KEY_BITS - 1, bits & 2**_OFFSET_BITS - 1


def missing_entries(values: Array) -> Any:
    """Where `values` is NaN. Compiled code guards that, and where it is infinite."""
    finite = concretise(np.isfinite(values))
    return ~finite if np.all(finite) else concretise(np.isnan(values))


def encode(values: Tensor, sources: Sources) -> Any:
    """The handles of `values`, which is added to `sources` and must not be written afterwards."""
    values, key = operand(values), new_key()
    if values.size >= 2**_OFFSET_BITS:
        raise Unsupported("with this many entries")
    sources[key] = np.ravel(values) if isinstance(values, np.ndarray) else values
    handles = handle(key, np.arange(values.size).reshape(values.shape))
    return np.where(missing_entries(values), np.nan, handles)[()]


def sources_of(cells: Any, sources: Sources) -> Sources:
    """Those of `sources` that the handles among `cells` name."""
    keys = _parts(np.asarray(cells)[is_handle(cells)])[0]
    distinct = keys[:1] if (keys == keys[:1]).all() else np.unique(keys)
    try:
        return {key: sources[key] for key in distinct.tolist()}
    except KeyError:
        raise Unsupported from None


def plain_sources(sources: Sources) -> Sources:
    return {key: concretise_unguarded(source) for key, source in sources.items()}


def entry(cell: Any, sources: Sources) -> Array:
    """The scalar that one handle names."""
    (source,) = sources_of(cell, sources).values()
    return source[int(_parts(cell)[1])] if isinstance(source, np.ndarray) else source


def decode(cells: np.ndarray, sources: Sources) -> Array:
    """`cells` with the named entry in the place of each handle. It may be a view of a source."""
    sources, named = sources_of(cells, sources), is_handle(cells)
    if not sources:
        return cells
    keys, offsets = _parts(cells[named])
    if len(sources) == 1:
        (source,) = sources.values()
        if isinstance(source, np.ndarray):
            if named.all():
                return _taken(source, offsets).reshape(cells.shape)
            if source.size == cells.size and np.array_equal(offsets, np.flatnonzero(named)):
                return np.where(named, source.reshape(cells.shape), np.where(named, 0, cells))
    arrays = [key for key, source in sources.items() if isinstance(source, np.ndarray)]
    scalars = [key for key, source in sources.items() if not isinstance(source, np.ndarray)]
    pool = [sources[key] for key in arrays]
    starts = np.cumsum([0, *map(len, pool), *[1] * len(scalars)])
    if scalars:
        pool.append(np.stack([sources[key] for key in scalars]))
    order = np.argsort(pooled := arrays + scalars)
    places = np.empty(cells.shape, np.intp)
    places[named] = starts[order[np.searchsorted(pooled, keys, sorter=order)]] + offsets
    if not named.all():
        places[~named] = starts[-1] + np.arange(cells.size - len(keys))
        pool.append(cells[~named])
    whole = np.concatenate(pool) if len(pool) > 1 else pool[0]
    return _taken(whole, places.ravel()).reshape(cells.shape)


def _taken(source: Array, places: np.ndarray) -> Array:
    """`source[places]`; by a slice if they are evenly spaced, which compiles to no copy."""
    if places.max() >= len(source):
        raise Unsupported
    first, step = int(places[0]), int(places[1] - places[0]) if len(places) > 1 else 1
    if step > 0 and np.array_equal(places, first + step * np.arange(len(places))):
        return source if len(places) == len(source) else source[first : int(places[-1]) + 1 : step]
    return source[places]
