"""A pandas Series, for arithmetic between those of one index. pandas is never imported here."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.overloads.spies import call_foreign
from autodiff.overloads.standins.base import STAND_INS, StandIn, call_on_arrays, lifted, unwrapped
from autodiff.overloads.tools import concretise_tree
from autodiff.tape import Tensor, concretise_unguarded, pytrees, read
from autodiff.tape.context import note_effect, unfollowed
from gradients.operation import Array

REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max")
# These take a Series as the array of its values, and return no Series.
_ON_VALUES = """array asarray asanyarray ascontiguousarray shape ndim size where dot vdot inner
    concatenate stack vstack hstack column_stack diff interp convolve correlate corrcoef cov median
    percentile quantile average trapezoid gradient polyfit nansum nanmean norm outer"""
_IGNORE_LABELS = frozenset(_ON_VALUES.split())


class Series(StandIn):
    """The stand-in for a pandas Series."""

    _imitates = "pandas", "Series"
    _way_out = "Take the plain array out of each Series first, with .to_numpy()."

    def __init__(self, array: Array, like: Any) -> None:
        self._array, self._like = array, like  # a real Series with the same labels

    __class__ = property(lambda self: type(self._like))  # type: ignore[assignment]

    @classmethod
    def _of(cls, value: Any) -> "Series":
        note_effect("it computes with a pandas Series")
        array = unfollowed(np.array, value)
        if array.dtype.kind not in "biufc":
            cls._refuse(f"The dtype {array.dtype}")
        return cls(array, value)

    @classmethod
    def _elementwise(cls, ufunc: np.ufunc, *operands: Any) -> Any:
        first, *others = (x for x in operands if type(x) is cls)
        if not all(unfollowed(first.index.equals, other.index) for other in others):
            cls._refuse("Aligning the index")
        result = ufunc(*unwrapped(operands))
        if result.shape != first.shape:
            raise ValueError(f"The result has shape {result.shape}, but a Series has one axis")
        return _dressed(result, first._like)

    @classmethod
    def _call(cls, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name in REDUCTIONS and function is getattr(np, name) and len(args) == 1:
            if not STAND_INS[type(args[0])]:  # a list of them
                return call_on_arrays(function, *args, **kwargs)
            options = {"ddof": 0} if name in ("var", "std") else {}
            return getattr(lifted(args[0]), name)(**options | kwargs)
        if name in _IGNORE_LABELS or str(getattr(function, "__module__", "")).startswith("scipy"):
            return call_on_arrays(function, *args, **kwargs)
        if any(type(leaf) is cls for leaf in pytrees.flatten((args, kwargs))[0]):
            cls._refuse(f"The function {name}")
        of_numpy = str(getattr(function, "__module__", "")).startswith("numpy")
        return call_foreign(function, args, kwargs) if of_numpy else NotImplemented

    def __unlift__(self) -> Any:
        return unfollowed(self.__class__, concretise_unguarded(self._array), self.index, copy=False)

    def _updated(self, array: Array) -> Any:
        return _dressed(array, self._like)

    def _update(self, name: str, other: Any) -> Any:
        if not isinstance(self._array, Tensor):  # a copy of a real one, which others may hold
            self._refuse("An update in place")
        self._array = getattr(self, f"__{name}__")(other)._array
        return self

    index = property(lambda self: unfollowed(getattr, self._like, "index"))
    values = property(StandIn.__numbers__)
    iloc = property(lambda self: _Selector(self, "iloc"))
    loc = property(lambda self: _Selector(self, "loc"))

    def to_numpy(self) -> Array:
        return self._array

    def abs(self) -> Any:
        return np.abs(self)

    def __getitem__(self, key: Any) -> Any:
        return _Selector(self, None)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._refuse("Changing entries")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._array)

    def __matmul__(self, other: Any) -> Any:
        if STAND_INS[type(other)]:
            return np.sum((self * other)._array)
        return self._array @ other

    def __rmatmul__(self, other: Any) -> Any:
        return other @ self._array

    dot = __matmul__

    def __contains__(self, label: Any) -> bool:
        return label in self._like


class _Selector:
    """Selects from the positions as pandas would, and then reads those of the values."""

    def __init__(self, series: Series, how: str | None) -> None:
        self.series, self.how = series, how

    def __getitem__(self, key: Any) -> Any:
        series, key = self.series, concretise_tree(key)
        places = unfollowed(series.__class__, np.arange(len(series)), series.index)
        owner = places if self.how is None else getattr(places, self.how)
        chosen = unfollowed(owner.__getitem__, key)
        if not STAND_INS[type(chosen)]:
            return read(series._array, int(chosen))
        return _dressed(read(series._array, unfollowed(np.array, chosen)), chosen)


def frame_product(left: Any, right: Any) -> Any:
    """`np.matmul` of a DataFrame and a vector, which is a Series. Otherwise NotImplemented."""
    frame, vector = (right, left) if isinstance(left, Tensor) else (left, right)
    kind = type(frame)
    if (kind.__module__.partition(".")[0], kind.__name__) != ("pandas", "DataFrame"):
        return NotImplemented
    if not isinstance(vector, Tensor) or vector.ndim != 1:
        return NotImplemented
    like = lifted(
        unfollowed(np.matmul, concretise_unguarded(left), concretise_unguarded(right))
    )._like
    numbers = unfollowed(np.array, frame)
    return _dressed(numbers @ vector if frame is left else vector @ numbers, like)


def _dressed(array: Array, like: Any) -> Any:
    if isinstance(array, Tensor) and array.dtype.kind in "fc":
        return Series(array, like)
    return unfollowed(lambda: type(like)(concretise_tree(array), like.index))


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Series, **options: Any) -> Any:
        ddof = options.pop("ddof", 1) if name in ("var", "std") else 0
        if options:
            self._refuse(f"This form of {name}")
        values = self._array[concretise_tree(~np.isnan(self._array))]
        if len(values) <= ddof and name not in ("sum", "prod"):
            return np.float64(np.nan)
        return getattr(np, name)(values, **{"ddof": ddof} if name in ("var", "std") else {})

    return method


for _name in REDUCTIONS:
    setattr(Series, _name, _reduction(_name))
