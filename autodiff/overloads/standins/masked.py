"""Masked arrays. The numbers under the mask are not kept, so reading them is refused."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from autodiff.overloads.standins.base import STAND_INS, StandIn, call_on_arrays, lifted
from autodiff.overloads.standins.gaps import REDUCTIONS, reduce_present
from autodiff.overloads.tools import as_array, concretise_tree, operand
from autodiff.tape import Tensor, concretise_unguarded, read
from gradients.operation import Array

_REARRANGING = ("copy", "flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose")
_BLIND_TO_MASKS = ("dot", "matmul", "inner", "outer", "einsum", "where", "interp", "solve")
_CLASSES = ("MaskedArray", "MaskedConstant")
_ALIASES = {"amin": "min", "amax": "max"}


class Masked(StandIn):
    _imitates = "numpy", "MaskedArray"
    _way_out = "Use a plain array: masked.filled(...) or masked.compressed(), or np.where."

    def __init__(self, array: Array, mask: Any) -> None:
        self._array, self._gaps = (
            array,
            np.array(np.broadcast_to(concretise_tree(mask), array.shape), bool),
        )
        self._gaps.flags.writeable = False
        self._has_mask = bool(np.ndim(mask) or self._gaps.any())  # else it is np.ma.nomask

    __class__ = property(lambda self: np.ma.MaskedArray)  # type: ignore[assignment]

    @classmethod
    def _serves(cls, kind: type) -> bool:
        return str(kind.__module__).startswith("numpy.ma") and kind.__name__ in _CLASSES

    @classmethod
    def _of(cls, value: Any) -> "Masked":
        return cls(np.asarray(value), np.ma.getmask(value))

    @classmethod
    def _elementwise(cls, ufunc: np.ufunc, *operands: Any) -> Any:
        arrays, masks = zip(*map(_parts, operands))
        with np.errstate(all="ignore"):
            result = ufunc(*arrays)
        mask = reduce(np.logical_or, masks)
        if np.ma.core.ufunc_domain.get(ufunc) is not None or ufunc is np.power:  # type: ignore[attr-defined]
            mask = mask | concretise_tree(~np.isfinite(result))
        return _dressed(result, mask)

    @classmethod
    def _call(cls, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__call__" and type(getattr(args[0], "f", None)) is np.ufunc and not kwargs:
            return cls._elementwise(args[0].f, *args[1:])
        name = _ALIASES.get(name, name)
        of_masks = function is getattr(np.ma, name, None)
        if of_masks and name in _FUNCTIONS:
            return _FUNCTIONS[name](*args, **kwargs)
        if args and STAND_INS[type(args[0])] and (of_masks or function is getattr(np, name, None)):
            if name in (*REDUCTIONS, "filled", "count", "compressed", "transpose", "ravel"):
                return getattr(lifted(args[0]), name)(*args[1:], **kwargs)
            if name in ("shape", "ndim", "size"):
                return function(lifted(args[0])._gaps, *args[1:], **kwargs)
            if name in ("array", "asarray") and not of_masks and not kwargs.get("subok"):
                return call_on_arrays(function, *args, **kwargs)
        if not of_masks and not str(getattr(function, "__module__", "")).startswith("numpy.ma"):
            if name in _BLIND_TO_MASKS:
                return call_on_arrays(function, *args, **kwargs)  # refused if there are gaps
        return cls._refuse(f"The function {name}")

    def _unlifted(self) -> Any:
        return np.ma.array(concretise_unguarded(self._array), mask=self._gaps.copy())

    def _as_array(self) -> Array:
        return self._refuse("What is under the mask") if self._gaps.any() else self._array

    mask = property(lambda self: self._gaps)
    data = property(_as_array)
    T = property(lambda self: self.transpose())

    def filled(self, fill_value: Any = None) -> Array:
        if fill_value is None or not self._gaps.any():
            return self._as_array()
        return np.where(self._gaps, as_array(fill_value, self.dtype), self._array)

    def compressed(self) -> Array:
        return self._array[~self._gaps] if self._has_mask else self._array.ravel()

    def count(self, axis: Any = None, keepdims: bool = False) -> Any:
        return np.sum(~self._gaps, axis, keepdims=keepdims)

    def __getitem__(self, index: Any) -> Any:
        return _dressed(read(self._array, index), self._gaps[concretise_tree(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._refuse("Changing entries")

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def _parts(value: Any) -> tuple[Array, Any]:
    value = lifted(value)
    if type(value) is Masked:
        return value._array, value._gaps
    if STAND_INS[type(value)]:
        Masked._refuse("This operation")
    return value, False


def _dressed(array: Array, mask: Any) -> Any:
    if not np.ndim(array):
        return np.ma.masked if mask else array
    if isinstance(array, Tensor):
        return Masked(array, mask)
    return np.ma.array(array, mask=np.broadcast_to(mask, array.shape).copy())


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Masked, axis: Any = None, *more: Any, **options: Any) -> Any:
        ddof = options.pop("ddof", 0) if name in ("var", "std") else 0
        if more or set(options) - {"keepdims"}:
            self._refuse(f"This form of {name}")
        result = reduce_present(name, self._array, self._gaps, ddof, axis=axis, **options)
        return _dressed(result, self.count(axis, **options) <= ddof)

    return method


def _rearranging(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: Masked(
        *(getattr(part, name)(*args, **kwargs) for part in (self._array, self._gaps))
    )


for _name in REDUCTIONS:
    setattr(Masked, _name, _reduction(_name))
for _name in _REARRANGING:
    setattr(Masked, _name, _rearranging(_name))


def _array(data: Any, *more: Any, mask: Any = False, copy: bool = False, **options: Any) -> Masked:
    if more or options:
        Masked._refuse("This way to make the mask")
    values, own = _parts(data)
    values, mask = as_array(values), np.asarray(concretise_tree(mask), bool)
    mask = mask.reshape(values.shape) if mask.ndim and mask.size == values.size else mask
    return Masked(np.copy(values) if copy else values[...], own | mask)


def _masked_where(condition: Any, a: Any, copy: bool = True) -> Masked:
    truths, gaps = _parts(condition)
    return _array(a, mask=np.logical_or(concretise_tree(truths), gaps), copy=copy)


def _masked_if(test: np.ufunc) -> Callable[..., Masked]:
    return lambda x, value, copy=True: _masked_where(test(_parts(x)[0], value), x, copy)


def _average(a: Any, axis: Any = None, weights: Any = None, **options: Any) -> Any:
    a = _array(a)
    if weights is None:
        return a.mean(axis, **options)
    weights, gaps = _parts(weights)
    weights = operand(weights)
    if weights.shape != a.shape:
        shape = [-1 if i == axis % a.ndim else 1 for i in range(a.ndim)]
        weights, gaps = weights.reshape(shape), np.broadcast_to(gaps, weights.shape).reshape(shape)
    weights = Masked(np.broadcast_to(weights, a.shape), a._gaps | gaps)
    return (a * weights).sum(axis, **options) / weights.sum(axis, **options)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "asarray": _array,
    "MaskedArray": lambda data, mask=False, **options: _array(data, mask=mask, **options),
    "masked_where": _masked_where,
    "masked_invalid": lambda a, copy=True: _masked_where(~np.isfinite(_parts(a)[0]), a, copy),
    "masked_less": _masked_if(np.less),
    "masked_less_equal": _masked_if(np.less_equal),
    "masked_greater": _masked_if(np.greater),
    "masked_greater_equal": _masked_if(np.greater_equal),
    "masked_equal": _masked_if(np.equal),
    "getmaskarray": lambda arr: _array(arr)._gaps.copy(),
    "is_masked": lambda x: bool(_array(x)._gaps.any()),
    "average": _average,
}


def call_if_known(function: Any, args: Any, kwargs: Any) -> Any:
    """A function of np.ma on Tensors. NotImplemented if it is none of those above."""
    name = getattr(function, "__name__", "")
    if name in _FUNCTIONS and function is getattr(np.ma, name):
        return _FUNCTIONS[name](*args, **kwargs)
    return NotImplemented
