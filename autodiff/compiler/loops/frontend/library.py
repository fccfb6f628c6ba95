"""NumPy's functions and methods that make, view or reduce an array, on shapes that may vary."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.compiler.loops.builder import known
from autodiff.compiler.loops.frontend import arrays, indexing, lists, numerics, prelude
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.indexing import as_int, python_int
from autodiff.compiler.loops.frontend.numerics import as_array, evaluated
from autodiff.compiler.loops.frontend.values import (
    Handler,
    Method,
    Shape,
    View,
    is_array,
    is_list,
    is_static,
)
from autodiff.compiler.loops.ir import Tie, Unstageable
from autodiff.compiler.loops.numbers import (
    Number,
    calculate,
    convert,
    is_native,
    is_number,
    kind_of,
    python_kind,
)

HANDLERS: dict[int, Callable[..., Any]] = {}
"""By the id of a callable: what stages a call of it. NotImplemented leaves that to others."""


def handles(*callables: Any) -> Callable[[Any], Any]:
    def add(function: Any) -> Any:
        HANDLERS.update(dict.fromkeys(map(id, callables), function))
        return function

    return add


def lengths_of(t: Context, shape: Any) -> Shape:
    parts = lists.items(t, shape) if is_list(shape) or type(shape) is tuple else [shape]
    return tuple(as_int(t, part) for part in parts)


def _dtype(given: Any, default: Any) -> np.dtype:
    dtype = evaluated(np.dtype, default if given is None else given)
    if not is_native(np.empty(0, dtype)):
        raise Unstageable(f"it makes an array of dtype {dtype}")
    return dtype  # type: ignore[no-any-return]


def _axes(axis: Any, source: Any) -> tuple[int, ...]:
    rank = len(source.shape)
    if not is_static(axis):
        raise Unstageable("an axis varies")
    return tuple(range(rank)) if axis is None else evaluated(normalize_axis_tuple, axis, rank)


@handles(np.full)
def _full(t: Context, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    lengths, value = lengths_of(t, shape), numerics.operand(t, fill_value)
    for length in lengths:
        t.check(t.out.test("less_equal", 0, length), "a length is negative")
    dtype = _dtype(dtype, kind_of(value))
    t.count(prod(map(arrays.likely, lengths)))
    value = arrays.fitted(t, value, lengths, dtype)
    return arrays.formula(t, lengths, dtype, partial(arrays.entry, t, value), [value])


@handles(np.full_like)
def _full_like(t: Context, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    model = as_array(t, a)
    made = _full(t, _shape_of(t, model), fill_value, _dtype(dtype, model.dtype))
    made.order = arrays.order_like(model)
    return made


def _filled(value: float, t: Context, shape: Any, dtype: Any = None) -> Any:
    return _full(t, shape, value, dtype)


def _filled_like(value: float, t: Context, a: Any, dtype: Any = None) -> Any:
    return _full_like(t, a, value, dtype)


handles(np.zeros, np.empty)(partial(_filled, 0.0))
handles(np.ones)(partial(_filled, 1.0))
handles(np.zeros_like, np.empty_like)(partial(_filled_like, 0.0))
handles(np.ones_like)(partial(_filled_like, 1.0))


@handles(np.eye, np.identity)
def _eye(t: Context, N: Any) -> Any:
    length = as_int(t, N)
    t.check(t.out.test("less_equal", 0, length), "a length is negative")
    at = lambda index: Number(bool, t.out.value(t.out.test("equal", *index)))
    return arrays.formula(t, (length, length), np.dtype(float), at)


@handles(np.arange)
def _arange(t: Context, /, *args: Any) -> Any:
    if not all(is_number(x) and np.dtype(kind_of(x)) == int for x in args):
        return NotImplemented
    return numerics.operand(t, t.call(range, *args))


@handles(np.array, np.copy)
def _array(t: Context, object: Any, dtype: Any = None) -> Any:
    source = as_array(t, object)
    dtype = _dtype(dtype, source.dtype)
    t.count(prod(map(arrays.likely, source.shape)))
    is_new = not is_array(object) and dtype == source.dtype
    return source if is_new else arrays.copied_alike(t, source, dtype)


@handles(np.asarray, np.asanyarray)
def _asarray(t: Context, a: Any, dtype: Any = None) -> Any:
    source = as_array(t, a)
    return source if _dtype(dtype, source.dtype) == source.dtype else _array(t, source, dtype)


@handles(np.shape)
def _shape_of(t: Context, a: Any) -> Any:
    return tuple(map(python_int, as_array(t, a).shape))


handles(np.ndim)(lambda t, a: 0 if is_number(a) else len(as_array(t, a).shape))
handles(np.size)(lambda t, a: python_int(prod(as_array(t, a).shape)))
handles(np.isscalar)(lambda t, element: is_number(element) or type(element) is str)
handles(np.real)(lambda t, val: numerics.part(t, val, 0))
handles(np.imag)(lambda t, val: numerics.part(t, val, 1))
handles(prelude.note_step)(lambda t, a, b: numerics.compared(t, a, b, orders=True, is_step=True))
handles(np.matmul)(lambda t, x1, x2, /: numerics.matmul(t, x1, x2))


@handles(prelude.note_tie)
def _note_tie(t: Context, x: Number) -> None:
    still = calculate(t.out, "stop_gradient", x)
    t.out.append(Tie(x.value, still.value, False, t.failure(numerics.DOUBT, is_doubt=True)))


@handles(np.nan_to_num)
def _nan_to_num(t: Context, x: Any, *options: Any, **named: Any) -> Any:
    """It is a test for NaN, which may mend a 0 / 0. Its overload does the rest."""
    arrays.stored(t, numerics.elementwise(t, np.isnan, arrays.stored(t, x)))
    return NotImplemented


@handles(np.where)
def _where(t: Context, condition: Any, x: Any, y: Any, /) -> Any:
    return as_array(t, numerics.elementwise(t, "where", condition, x, y))


@handles(np.isclose)
def _isclose(t: Context, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    def is_close(x: Any, y: Any, rtol: Any, atol: Any) -> Any:
        gap = abs(calculate(t.out, "subtract", x, y))
        t.check(known(np.isfinite(gap).value), "a number that it compares is not finite")
        bound = atol + calculate(t.out, "multiply", rtol, calculate(t.out, "absolute", y))
        numerics.compared(t, gap, bound, orders=True)
        return gap <= bound

    operands = [numerics.operand(t, x) for x in (a, b, rtol, atol)]
    if any(np.dtype(kind_of(x)).kind not in "fc" for x in operands[:2] if not is_static(x)):
        return NotImplemented
    return arrays.mapped(t, is_close, np.dtype(bool), *operands)


@handles(np.allclose)
def _allclose(t: Context, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    are_close = _isclose(t, a, b, rtol, atol)
    return are_close if are_close is NotImplemented else t.call(bool, t.call(np.all, are_close))


@handles(np.reshape)
def _reshape(t: Context, a: Any, /, shape: Any) -> Any:
    return indexing.reshaped(t, as_array(t, a), lengths_of(t, shape))


@handles(np.ravel)
def _ravel(t: Context, a: Any) -> Any:
    view = arrays.stored(t, as_array(t, a))
    return _reshape(t, view if indexing.is_contiguous(view) else arrays.copied(t, view), -1)


@handles(np.transpose)
def _transpose(t: Context, a: Any, axes: Any = None) -> Any:
    source = as_array(t, a)
    order = _axes(None, source)[::-1] if axes is None else _axes(lengths_of(t, axes), source)
    return (
        indexing.transposed(t, source, order) if len(order) == len(source.shape) else NotImplemented
    )


@handles(np.sum)
def _sum(t: Context, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    source = as_array(t, a)
    return numerics.total(t, source, _axes(axis, source), evaluated(bool, keepdims))


def _extreme(combine: str, t: Context, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    source = as_array(t, a)
    return numerics.extreme(t, combine, source, _axes(axis, source), evaluated(bool, keepdims))


handles(np.max, np.amax)(partial(_extreme, "maximum"))
handles(np.min, np.amin)(partial(_extreme, "minimum"))


def _join(join: Any, t: Context, parts: Any, /, axis: Any = 0) -> Any:
    if type(axis) is not int or is_array(parts):
        return NotImplemented
    if type(parts) is View:
        if axis or len(parts.shape) < 2 - (join is numerics.stack):
            return NotImplemented
        whole = as_array(t, parts)
        t.check(t.out.test("less", 0, whole.shape[0]), "it joins no arrays")
        shape = prod(whole.shape[:2]), *whole.shape[2:]
        return whole if join is numerics.stack else indexing.reshaped(t, whole, shape)
    return join(t, lists.items(t, parts), axis)


handles(np.concatenate)(partial(_join, numerics.concatenate))
handles(np.stack)(partial(_join, numerics.stack))


@handles(np.roll)
def _roll(t: Context, a: Any, shift: Any, axis: Any = None) -> Any:
    view = arrays.stored(t, as_array(t, a))
    if not is_number(shift) or (len(view.shape) != 1 if axis is None else type(axis) is not int):
        return NotImplemented
    (axis,) = _axes(axis or 0, view)
    before = [slice(None)] * axis
    cut = t.call(np.remainder, python_int(-as_int(t, shift)), python_int(view.shape[axis]))
    parts = [indexing.read(t, view, [*before, part]) for part in (slice(cut, None), slice(cut))]
    return numerics.concatenate(t, parts, axis)


@handles(np.pad)
def _pad(t: Context, array: Any, pad_width: Any) -> Any:
    """With zeros. The other forms are left to the overload."""
    result = as_array(t, array)
    if not is_static(pad_width) or not result.shape or arrays.order_like(result):
        return NotImplemented
    widths = evaluated(np.broadcast_to, pad_width, (len(result.shape), 2))
    if widths.dtype.kind != "i" or np.any(widths < 0):
        return NotImplemented
    for axis, pair in enumerate(widths.tolist()):
        shapes = [(*result.shape[:axis], width, *result.shape[axis + 1 :]) for width in pair]
        head, tail = (arrays.formula(t, x, result.dtype, lambda _: 0) for x in shapes)
        result = numerics.concatenate(t, [head, result, tail], axis)
    return result


def scalar_type(kind: type, t: Context, value: Any = 0, /) -> Any:
    """A call of `np.float64` or the like."""
    value = numerics.operand(t, value)
    return numerics.cast(
        t, arrays.fitted(t, value, getattr(value, "shape", ()), np.dtype(kind)), np.dtype(kind)
    )


# Attributes and methods.


def _item(t: Context, a: Any) -> Any:
    source = as_array(t, a)
    t.check(t.out.test("equal", prod(source.shape), 1), "an array is no single number")
    value = arrays.entry(t, arrays.stored(t, source), (0,) * len(source.shape))
    return numerics.folded(convert(t.out, value, python_kind(source.dtype)))


def _copy(t: Context, a: Any) -> Any:
    source = as_array(t, a)
    t.count(prod(map(arrays.likely, source.shape)))
    return arrays.copied(t, source)


def _spread(function: Any, t: Context, a: Any, *parts: Any) -> Any:
    """A method that takes a tuple either whole or as its arguments."""
    return t.call(function, a, *parts) if len(parts) < 2 else t.call(function, a, parts)


_METHODS: dict[str, Callable[..., Any]] = {
    "copy": lambda t, a: _copy(t, a) if is_array(a) else a,
    "astype": lambda t, a, dtype: numerics.cast(t, a, _dtype(dtype, None)),
    "flatten": lambda t, a: _reshape(t, _copy(t, a), -1),
    "fill": lambda t, a, value: arrays.assign(t, arrays.stored(t, a), numerics.operand(t, value)),
    "item": _item,
    "tolist": lambda t, a: t.call(prelude.tolist, a),
    "reshape": partial(_spread, np.reshape),
    "transpose": partial(_spread, np.transpose),
}
_LIKE_FUNCTIONS = frozenset(
    """all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean min
    nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace
    var""".split()  # noqa: SIM905
)
_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    **{name: HANDLERS[id(getattr(np, name))] for name in ("shape", "ndim", "size", "real", "imag")},
    "dtype": lambda t, a: np.dtype(kind_of(a)),
    "T": lambda t, a: _transpose(t, a) if is_array(a) else a,
}


def attribute(t: Context, value: Any, name: str) -> Any:
    """An attribute of an array or a number."""
    if is_array(value) or hasattr(kind_of(value), name):
        if name in _ATTRIBUTES:
            return _ATTRIBUTES[name](t, value)
        if name in _METHODS:
            return Method(Handler(_METHODS[name]), value)
        if name in _LIKE_FUNCTIONS:
            return Method(getattr(np, name), value)
    raise Unstageable(f"it uses the attribute {name} of an array or a number")
