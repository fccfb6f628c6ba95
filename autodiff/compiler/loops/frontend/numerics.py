"""NumPy's basic operations on abstract values. Each works on shapes that vary, too."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import known
from autodiff.compiler.loops.frontend import arrays, indexing, lists, prelude
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.values import (
    Array,
    Formula,
    Shape,
    Steps,
    View,
    is_array,
    is_list,
    is_static,
)
from autodiff.compiler.loops.ir import Call, Slab, Tie, Unstageable
from autodiff.compiler.loops.numbers import (
    Number,
    calculate,
    convert,
    has_slopes,
    is_number,
    kind_of,
    part_dtypes,
    promoted,
    signature,
    ufunc_named,
)
from gradients.primitive import ufunc_primitive

Type = tuple[Shape, np.dtype]

_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_STEPS = ("floor", "ceil", "trunc", "rint", "floor_divide")
_EQUALITIES = ("equal", "not_equal")
_LARGE_PRODUCT = 2**16  # multiplications, from which BLAS is worth a call into Python
DOUBT = "a comparison in it is at or near a tie"


def operand(t: Context, value: Any) -> Any:
    """A number or an array, as NumPy takes `value`."""
    if is_number(value) or is_array(value):
        return value
    if type(value) is View:
        return lists.as_array(t, value)
    if type(value) is range:
        start, step = value.start, value.step
        value = Steps(len(value), lambda i: indexing.python_int(start + i * step))
    elif type(value) is not Steps or not value.is_range:
        if not (is_list(value) or issubclass(type(value), tuple)):
            raise Unstageable(f"it computes with a {_name(value)}")
        return stack(t, lists.items(t, value))
    return arrays.formula(t, (value.count,), np.dtype(int), lambda at: value.item(at[0]))


def _name(value: Any) -> str:
    return str(getattr(value, "cls", type(value)).__name__)


def as_array(t: Context, value: Any) -> Array:
    value = operand(t, value)
    return value if is_array(value) else arrays.as_0d(t, value)  # type: ignore[no-any-return]


def folded(value: Any) -> Any:
    """A real number in the place of a Number that is constant."""
    if type(value) is Number and all(part.op == "constant" for part in value.parts):
        parts = list(map(known, value.parts))
        return value.kind(complex(*parts) if parts[1:] else parts[0])
    return value


def evaluated(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A call of a pure function on real objects. If it raises, Python has to."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        raise Unstageable(f"it raises {type(error).__name__}") from None


def elementwise(t: Context, function: Any, *operands: Any) -> Any:
    """A ufunc, or the primitive that `function` names."""
    name, operands = getattr(function, "__name__", function), [operand(t, x) for x in operands]  # type: ignore[assignment]
    if isinstance(function, np.ufunc) and is_static(tuple(operands)):
        return evaluated(function, *operands)
    kinds = tuple(map(kind_of, operands))
    is_known = type(function) is str or (ufunc_named(name) is function and has_slopes(name))
    types = evaluated(signature, name, kinds) if is_known else None
    if types is not None:
        return folded(arrays.mapped(t, partial(_entry, t, name), np.dtype(types[-1]), *operands))
    if not isinstance(function, np.ufunc):
        raise Unstageable(f"{name} has no kernel for numbers of this type")
    results = evaluated(function, *[kind(1) for kind in kinds])
    shape = arrays.broadcast_shape(t, [x.shape for x in operands if is_array(x)])
    outputs = [(shape, x.dtype) for x in (results if function.nout > 1 else [results])]
    made = opaque(t, ufunc_primitive(function), operands, outputs)
    return tuple(made) if function.nout > 1 else made[0]


def _entry(t: Context, name: str, *xs: Any) -> Number:
    if name in _ORDERS or name in _EQUALITIES:
        compared(t, xs[0], xs[1], orders=name in _ORDERS)
    elif name in ("isnan", "isfinite"):
        compared(t, xs[0], np.nan, orders=False)
    elif name in ("sign", "copysign", "heaviside"):
        compared(t, xs[name == "copysign"], 0, orders=False)
        compared(t, xs[name == "copysign"], 0, orders=True, is_step=True)
    elif name in _STEPS:
        rounded(t, name, calculate(t.out, "divide", *xs) if xs[1:] else xs[0], kind_of(xs[0]))
    return calculate(t.out, name, *xs)


def compared(t: Context, left: Any, right: Any, orders: bool, is_step: bool = False) -> None:
    """Note that the user's code decides something by two numbers."""
    dtype = np.dtype(promoted(kind_of(left), kind_of(right)))
    if dtype.kind in "fc" and (is_step or not t.in_prelude):
        failure = t.failure(DOUBT, is_doubt=True)
        for a, b in zip(*[convert(t.out, x, dtype.type).parts for x in (left, right)]):
            t.out.append(Tie(a, b, orders, failure, is_step))


def rounded(t: Context, name: str, value: Any, kind: type) -> None:
    """Rounding a number of that `kind` compares it with the nearest place where that jumps."""
    if type(value) is Number and np.dtype(kind).kind == "f":
        still = calculate(t.out, "stop_gradient", value)
        jump = np.floor(still) + 0.5 if name == "rint" else np.rint(still)
        compared(t, value, jump, orders=True, is_step=True)


def cast(t: Context, value: Any, dtype: np.dtype) -> Any:
    """A new array or a NumPy scalar of that dtype."""
    if is_array(value):
        return arrays.copied_alike(t, value, dtype)
    return folded(convert(t.out, value, dtype.type))


def part(t: Context, value: Any, which: int) -> Any:
    """The real or the imaginary part."""
    value = operand(t, value)
    if not is_array(value):
        made = calculate(t.out, ("real", "imag")[which], value)
        return folded(Number(float, made.value) if kind_of(value) is complex else made)
    if value.dtype.kind != "c":
        return arrays.formula(t, value.shape, value.dtype, lambda _: 0) if which else value
    view, dtype = arrays.stored(t, value), part_dtypes(value.dtype)[0]
    return replace(view, offset=view.offset + which * dtype.itemsize, dtype=dtype)


# Calls into Python.


def opaque(
    t: Context, function: Any, operands: Sequence[Any], outputs: Sequence[Type], **attrs: Any
) -> list[Any]:
    """The results of a primitive that has no form in the IR. Python runs it in each iteration."""
    slabs = [_slab(t, x) for x in operands if not is_static(x)]
    constants = [x if is_static(x) else None for x in operands]
    results = [arrays.allocate(t, *output) for output in outputs]
    for view in results:
        arrays.fill(t, view, 0)
    t.count(sum(prod(slab.shape) for slab in slabs))
    t.callbacks += t.weight
    failure = t.failure(f"{function.name} fails")
    run = partial(_run, function, constants, attrs)
    t.out.append(Call(function.name, run, slabs, [_slab(t, view) for view in results], failure))
    return [arrays.scalar_if_0d(t, arrays.copied(t, view)) for view in results]


def _slab(t: Context, value: Any) -> Slab:
    view = arrays.stored(t, as_array(t, value))
    if not arrays.is_fixed(view.shape):
        raise Unstageable("it calls back into NumPy with an array whose shape varies")
    if not arrays.is_fixed((view.offset, *view.strides)):
        view = arrays.stored(t, arrays.copied(t, view))
    kind = np.ndarray if is_array(value) else kind_of(value)
    return Slab(view.region, view.offset, view.shape, view.strides, view.dtype, kind)


def _run(function: Any, constants: list[Any], attrs: Any, *values: Any) -> Sequence[Any]:
    given = iter(values)
    result = function(*[next(given) if x is None else x for x in constants], **attrs)
    return result if type(result) is tuple else (result,)


# Reductions and products.


def total(t: Context, source: Any, axes: Sequence[int], keepdims: bool = False) -> Any:
    if source.dtype.kind in "biu":
        source = arrays.copied(t, source, np.sum(source.dtype.type(0)).dtype)
    return arrays.reduced(t, "add", source, axes, keepdims)


def extreme(t: Context, combine: str, source: Any, axes: Sequence[int], keepdims: bool) -> Any:
    """The maximum or minimum. Ties share its slope equally, and a NaN is the extreme."""
    if source.dtype.kind not in "fiu":
        raise Unstageable(f"it takes the {combine} of an array of dtype {source.dtype}")
    view = arrays.stored(t, source)
    t.check(t.out.test("less", 0, prod([view.shape[axis] for axis in axes])), "an array is empty")
    if view.dtype.kind != "f":
        return arrays.reduced(t, combine, view, axes, keepdims)
    held = elementwise(t, "stop_gradient", view)
    best = arrays.stored(t, arrays.reduced(t, combine, as_array(t, held), axes, True))

    if len(axes) == len(view.shape) and t.extremes.setdefault(view, combine) != combine:
        t.call(prelude.note_triple, view, arrays.entry(t, best, (0,) * len(axes)))

    def chosen(weigh: Callable[[Number], Any]) -> Any:
        terms = arrays.mapped(
            t, lambda x, y: np.where((x == y) | (x != x), weigh(x), 0), view.dtype, view, best
        )
        return arrays.stored(t, arrays.reduced(t, "add", as_array(t, terms), axes, True))

    mean = elementwise(t, "divide", chosen(lambda x: x), chosen(lambda x: 1))
    result = elementwise(t, "revalue", mean, best)
    if keepdims or not view.shape:
        return result
    return indexing.read(
        t, result, [0 if a in axes else slice(None) for a in range(len(view.shape))]
    )


def matmul(t: Context, left: Any, right: Any) -> Any:
    a, b = as_array(t, left), as_array(t, right)
    if not a.shape or not b.shape:
        raise Unstageable("it takes a matrix product with a number")
    is_column = len(b.shape) == 1
    inner = a.shape[-1]
    t.check(t.out.test("equal", inner, b.shape[-2 + is_column]), "two shapes differ")
    dtype = np.result_type(a.dtype, b.dtype)
    if dtype.kind == "b":
        raise Unstageable("it takes a matrix product of truth values")
    if len(a.shape) == 1 == len(b.shape):
        terms = arrays.mapped(t, partial(calculate, t.out, "multiply"), dtype, a, b)
        return arrays.reduced(t, "add", terms, [0], False)
    a, b = arrays.stored(t, (a, b))
    rows, columns = a.shape[-2:-1], () if is_column else b.shape[-1:]
    batch = arrays.broadcast_shape(t, [a.shape[:-2], b.shape[:-2]])
    shape, summed = (*batch, *rows, inner, *columns), len(batch) + len(rows)
    sizes = list(map(arrays.likely, shape))
    is_large = min(sizes[-3:]) >= 16 and prod(sizes) >= _LARGE_PRODUCT
    if rows and columns and is_large and arrays.is_fixed(shape):
        output = (*batch, *rows, *columns), dtype
        return opaque(t, ufunc_primitive(np.matmul), [a, b], [output])[0]

    def term(at: Shape) -> Number:
        x = arrays.entry(t, a, at[: summed + 1])
        return calculate(t.out, "multiply", x, arrays.entry(t, b, at[: len(batch)] + at[summed:]))

    terms = arrays.formula(t, shape, dtype, term, [a, b])
    terms.fastest = max(arrays.fastest_axis(a if is_column else b), -2)
    return arrays.reduced(t, "add", terms, [summed], False)


# Joining.


def stack(t: Context, parts: Sequence[Any], axis: int = 0) -> Formula:
    rows = [as_array(t, part) for part in parts]
    if not rows:
        return arrays.formula(t, (0,), np.dtype(float), lambda _: 0)
    axis %= len(rows[0].shape) + 1
    wide = [_with_axis(t, row, axis) for row in rows]
    return concatenate(t, wide, axis)


def _with_axis(t: Context, row: Array, axis: int) -> Formula:
    shape = (*row.shape[:axis], 1, *row.shape[axis:])
    at = lambda index: arrays.entry(t, row, index[:axis] + index[axis + 1 :])
    return arrays.formula(t, shape, row.dtype, at, [row])


def concatenate(t: Context, parts: Sequence[Any], axis: int) -> Formula:
    rows = [as_array(t, part) for part in parts]
    shape = list(rows[0].shape)
    if not -len(shape) <= axis < len(shape) or any(len(row.shape) != len(shape) for row in rows):
        raise Unstageable("it joins arrays of different ranks")
    axis %= len(shape)
    for row in rows[1:]:
        for other in set(range(len(shape))) - {axis}:
            t.check(t.out.test("equal", row.shape[other], shape[other]), "two shapes differ")
    shape[axis] = sum(row.shape[axis] for row in rows)
    t.count(prod(map(arrays.likely, shape)))
    return arrays.joined(t, rows, axis, tuple(shape), np.result_type(*[row.dtype for row in rows]))
