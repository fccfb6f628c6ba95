"""Walking over an array: `ndarray.flat`, `np.broadcast`, `np.nditer` and their relatives."""

from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.overloads.numpy.selection import cycled
from autodiff.overloads.numpy.shapes import broadcast_arrays, flatten, ravel
from autodiff.overloads.numpy.writing import assign_flat
from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.table import overload, unsupported
from autodiff.overloads.tools import as_array, concretise_tree, followed, operand, setting
from autodiff.tape import Tensor, assign, concretise_shape, concretise_unguarded, lift, read, wrap
from autodiff.tape.context import mark_iteration
from gradients.operation import Array
from gradients.rules.shapes import copy


class Flat(Tensor):
    """`array.flat`. As an operand it stands for the entries that the array has at that moment."""

    __slots__ = ("_array", "index")

    def __init__(self, array: Array) -> None:
        self._array, self.index = array, 0
        self._node = self._storage = self._seen = None

    @property
    def base(self) -> Array:
        return lift(self._array)

    @property
    def coords(self) -> tuple[int, ...]:
        shape = self._array.shape
        room = (shape[0] + 1, *(n or 1 for n in shape[1:])) if shape else ()  # for the end, too
        return tuple(map(int, np.unravel_index(self.index if shape else 0, room)))

    @property
    def _plain(self) -> np.ndarray:
        return concretise_unguarded(self._array).ravel()

    def _read(self) -> Tensor:
        entries = ravel(self.base)
        return entries if isinstance(entries, Tensor) else wrap(entries.copy())

    def __unlift__(self) -> Any:
        """NumPy's own iterator, at the same place, once the array is plain again."""
        entries = self._array.flat
        next(islice(entries, self.index, self.index), None)
        return entries

    def copy(self) -> Array:
        return flatten(self.base)

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Array:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, index: Any) -> Array:
        if type(index) is int and 0 <= index < len(self):
            return read(self.base, np.unravel_index(index, self._array.shape))
        part = read(ravel(self.base), index)
        return copy(part) if isinstance(index, slice | tuple) or index is ... else part

    def __setitem__(self, index: Any, value: Any) -> None:
        value = operand(value)
        if value.size == 1:
            assign_flat(self.base, index, value.reshape(()) if value.ndim else value)
        elif value.size:
            assign_flat(self.base, index, cycled(value, self._shape_at(index)))

    def _shape_at(self, index: Any) -> tuple[int, ...]:
        if not isinstance(index, Tensor):
            return np.shape(np.broadcast_to(False, len(self))[concretise_tree(index)])
        is_mask = index.dtype.kind == "b"
        return (int(call_discrete(np.count_nonzero, index)),) if is_mask else index.shape


@overload("numpy.broadcast")
class Broadcast:
    """`np.broadcast` of Tensors."""

    def __init__(self, *arrays: Any) -> None:
        parts = [x for a in arrays for x in (a._arrays if type(a) is Broadcast else [a])]
        self._arrays: list[Array] = [as_array(part) for part in parts]
        self.shape = np.broadcast_shapes(*[array.shape for array in self._arrays])
        self.ndim = self.nd = len(self.shape)
        self.size, self.numiter = prod(self.shape), len(parts)
        self._iters: tuple[Flat, ...] = ()

    @property
    def iters(self) -> tuple[Flat, ...]:
        self._iters = self._iters or tuple(map(Flat, broadcast_arrays(*self._arrays)))
        return self._iters

    @property
    def index(self) -> int:
        return self.iters[0].index

    def reset(self) -> None:
        self._iters = ()

    def __iter__(self) -> "Broadcast":
        return self

    def __next__(self) -> tuple[Array, ...]:
        return tuple([next(entries) for entries in self.iters])


@overload("numpy.apply_along_axis", reason="callback")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Array:
    arr, function = as_array(arr), followed(func1d)
    axis = normalize_axis_index(setting(axis), arr.ndim)
    lines, results = np.moveaxis(arr, axis, -1), []
    for place in np.ndindex(lines.shape[:-1]):
        mark_iteration()
        results.append(np.copy(operand(function(lines[place], *args, **kwargs))))
    mark_iteration()
    if not results:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = results[0]
    result = as_array(np.stack(results), first.dtype).reshape(lines.shape[:-1] + first.shape)
    return np.moveaxis(result, range(-first.ndim, 0), range(axis, axis + first.ndim))


@overload("numpy.nditer")
class Nditer:
    """`np.nditer` of Tensors, entry by entry. NumPy's own iterator chooses the places."""

    _FLAGS = frozenset({"multi_index", "c_index", "f_index", "zerosize_ok", "refs_ok"})

    def __init__(self, op: Any, flags: Any = None, op_flags: Any = None, **options: Any) -> None:
        order, dtypes = options.pop("order", "K"), options.pop("op_dtypes", None)
        refused = sorted({*(flags or ())} - self._FLAGS) + sorted(options)
        if refused:
            unsupported(f"np.nditer with {', '.join(refused)}")
        given = [
            x if x is None else as_array(x) for x in (op if type(op) in (list, tuple) else [op])
        ]
        flags = list({*(flags or ()), "multi_index"})
        self._places = np.nditer(list(map(concretise_shape, given)), flags, op_flags, dtypes, order)
        made = self._places.operands
        self.operands = tuple(wrap(new) if x is None else x for x, new in zip(given, made))
        self._started = False

    def __getattr__(self, name: str) -> Any:
        if name not in _NDITER_STATE:
            raise AttributeError(f"np.nditer of a watched array has no attribute {name!r}")
        return getattr(self._places, name)

    def _place(self, array: Array) -> tuple[Any, ...]:
        place = self._places.multi_index[self._places.ndim - array.ndim :]
        return (*[i if n > 1 else 0 for i, n in zip(place, array.shape)], ...)

    def __len__(self) -> int:
        return len(self.operands)

    def __getitem__(self, which: int) -> Array:
        array = lift(self.operands[which])
        return array[self._place(array)]

    def __setitem__(self, which: int, value: Any) -> None:
        array = lift(self.operands[which])
        assign(array, self._place(array), value)

    @property
    def value(self) -> Any:
        return self[0] if len(self) == 1 else tuple([self[i] for i in range(len(self))])

    def reset(self) -> None:
        self._places.reset()
        self._started = False

    def __iter__(self) -> "Nditer":
        return self

    def __next__(self) -> Any:
        if self._started:
            self._places.iternext()
        self._started = True
        if self._places.finished:
            raise StopIteration
        return self.value

    def __enter__(self) -> "Nditer":
        return self

    def __exit__(self, *error: object) -> None:
        self._places.close()


_NDITER_STATE = """close dtypes finished has_index index iterindex iternext itersize multi_index
    ndim nop shape""".split()  # noqa: SIM905
