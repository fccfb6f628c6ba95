"""Batching rules: one primitive applied to many examples, which lie along a leading axis.

`vmap` uses them for its examples, and forward mode for its directions. A rule gets the operands,
a flag for each that says whether it is *mapped* (has that axis), and the attrs of one example.
A primitive without a rule runs once for each example.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autodiff.tape.context import mark_iteration
from autodiff.tape.forward_mode.versions import written
from autodiff.tape.values.access import dtype_of
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.regions import OPERAND, Index, Order, Window
from gradients.registry import default_registry
from gradients.rules.indexing import getitem
from gradients.rules.reductions import reduce_sum
from gradients.rules.shapes import broadcast_to, concatenate, reshape, stack, transpose

Attrs = Mapping[str, Any]
Mapped = Sequence[bool]
BatchingRule = Callable[[Primitive, Sequence[Array], Mapped, Attrs], Any]

SEVERAL_RESULTS = frozenset("modf frexp fresnel airy pbdv sici shichi ellipj".split())  # noqa: SIM905
"""The elementwise operations that have more than one output."""

STACKED = frozenset(
    "solve solve_triangular inv det slogdet cofactors cholesky eigh svd qr expm".split()  # noqa: SIM905
)
"""The operations on the last two axes, which treat each matrix of a stack alone."""

ALONG_AXIS = frozenset(
    """sum max min nanmax nanmin prod reduce_hypot reduce_logaddexp cumsum cumprod recurrence
    running_extreme running_logaddexp sort partition match_entries concatenate fft ifft rfft irfft
    dct spline_filter""".split()  # noqa: SIM905
)
"""The operations along their attr `axis`, which treat each place on the other axes alone."""

_ALL = slice(None)
_RULES: dict[str, BatchingRule] = {}


class Ragged(Exception):
    """The examples' results may differ in shape, so they do not form one array."""


def batched(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    """The mapped result of `primitive`, or a tuple of them. Some operand has to be mapped."""
    rule = _rule_of(primitive) if primitive.builtin else None
    result = rule(primitive, values, mapped, attrs) if rule else NotImplemented
    return _loop(primitive, values, mapped, attrs) if result is NotImplemented else result


def is_vectorised(primitive: Primitive) -> bool:
    """Whether it acts on each entry alone, and takes arrays of any shape."""
    return _rule_of(primitive) in (_elementwise, _revalue)


def _rule_of(primitive: Primitive) -> BatchingRule | None:
    name, function = primitive.name, primitive.function
    if name in _RULES:
        return _RULES[name]
    if isinstance(function, np.ufunc) or getattr(function, "__module__", "") == "_operator":
        return _elementwise
    rule = default_registry.rules.get(name)
    return _elementwise if rule and (rule.elementwise or rule.formulas is not None) else None


def _loop(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    results = []
    for i in range(_size(values, mapped)):
        mark_iteration()
        results.append(primitive(*[x[i] if m else x for x, m in zip(values, mapped)], **attrs))
    mark_iteration()
    is_tuple = isinstance(results[0], tuple)
    outputs = list(zip(*results)) if is_tuple else [tuple(results)]
    if any(len(set(map(shape_of, parts))) > 1 for parts in outputs):
        raise Ragged
    return tuple([stack(*parts) for parts in outputs]) if is_tuple else stack(*results)


def _batches(*names: str) -> Callable[[BatchingRule], BatchingRule]:
    def register(rule: BatchingRule) -> BatchingRule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def shape_of(value: Array) -> tuple[int, ...]:
    return getattr(value, "shape", ())


def _size(values: Sequence[Array], mapped: Mapped) -> int:
    return int(values[list(mapped).index(True)].shape[0])


def _rank(values: Sequence[Array], mapped: Mapped) -> int:
    """The most axes that an operand of one example has."""
    return max(len(shape_of(x)) - m for x, m in zip(values, mapped))


def widened(value: Array, rank: int) -> Array:
    """A mapped value with axes of length one put in, so that each example has `rank` axes."""
    missing = rank + 1 - value.ndim
    return getitem(value, index=(_ALL, *[None] * missing)) if missing > 0 else value


def spread(value: Array, size: int) -> Array:
    """An unmapped value as a mapped one."""
    return broadcast_to(value, shape=(size, *shape_of(value)))


def _all_mapped(values: Sequence[Array], mapped: Mapped) -> list[Array]:
    size = _size(values, mapped)
    return [x if m else spread(x, size) for x, m in zip(values, mapped)]


def moved(value: Array, source: int, destination: int) -> Array:
    """`np.moveaxis` as a primitive, which a plain array passes through quickly."""
    axes = [axis for axis in range(value.ndim) if axis != source % value.ndim]
    axes.insert(destination % value.ndim, source % value.ndim)
    return value if axes == sorted(axes) else transpose(value, axes=tuple(axes))


def batch_order(order: Order) -> Order:
    """The layout of a batch whose examples each lie in `order`, one after the other."""
    return None if order is None else (0, *[axis + 1 for axis in order])


@_batches("around", "stop_gradient")
def _elementwise(
    primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs
) -> Any:
    rank = _rank(values, mapped)
    return primitive(*[widened(x, rank) if m else x for x, m in zip(values, mapped)], **attrs)


@_batches("normal_orthant")
def _scalars_only(
    primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs
) -> Any:
    return NotImplemented


@_batches("revalue")
def _revalue(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    return _elementwise(primitive, _all_mapped(values, mapped), [True, True], attrs)


@_batches("item", "copy")
def _copy(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    return values[0]  # nobody writes a value without asking `Versions` first


@_batches(*ALONG_AXIS)
def _along_axis(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    axis = attrs["axis"]
    axis = tuple([each + 1 for each in axis]) if isinstance(axis, tuple) else axis + (axis >= 0)
    return primitive(*_all_mapped(values, mapped), **{**attrs, "axis": axis})


@_batches("stack")
def _stack(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    parts = [getitem(x, index=(_ALL, None)) for x in _all_mapped(values, mapped)]
    return concatenate(*parts, axis=1)


@_batches("reshape", "broadcast_to")
def _to_shape(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    (x,), shape = values, attrs["shape"]
    shape = tuple(shape) if np.iterable(shape) else (shape,)
    return primitive(x if primitive is reshape else widened(x, len(shape)), shape=(len(x), *shape))


@_batches("transpose")
def _transpose(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    rank = values[0].ndim - 1
    return primitive(values[0], axes=(0, *[axis % rank + 1 for axis in attrs["axes"]]))


@_batches("as_strided")
def _as_strided(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    """The operand has to be laid out in the `batch_order` of the window's order."""
    return primitive(values[0], window=_batch_window(attrs["window"], values[0]))


def _batch_window(window: Window, base: Array) -> Window:
    size = len(base)
    step = base.size // size * base.dtype.itemsize
    shape, strides = (size, *window.shape), (step, *window.strides)
    return Window(window.offset, shape, strides, window.dtype, batch_order(window.order))


@_batches("matmul")
def _matmul(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    (a, b), (a_rank, b_rank) = values, [x.ndim - m for x, m in zip(values, mapped)]
    if not mapped[1] and b_rank <= 2:  # one large product instead of a stack of them
        rows = reshape(a, shape=(a.size // (a.shape[-1] or 1), a.shape[-1])) if a.size else a
        return reshape(primitive(rows, b), shape=a.shape[:-1] + b.shape[1:])
    if not mapped[0] and b_rank == 1 and a_rank <= 2:
        return primitive(b, moved(a, 0, -1))
    if a_rank == b_rank == 1:
        return (
            reduce_sum(a * b, axis=(1,), keepdims=False) if a.dtype.kind != "b" else NotImplemented
        )
    a = getitem(a, index=(..., None, _ALL)) if a_rank == 1 else a
    b = getitem(b, index=(..., None)) if b_rank == 1 else b
    product = _elementwise(primitive, [a, b], mapped, attrs)
    return getitem(product, index=(..., 0 if a_rank == 1 else _ALL, 0 if b_rank == 1 else _ALL))


@_batches(*STACKED)
def _stacked(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    if attrs.get("driver") is not None:
        return NotImplemented  # SciPy's take one matrix
    if list(mapped) == [False, True] and values[0].ndim == 2 and values[1].ndim == 3:
        return _as_columns(primitive, values, mapped, attrs)
    return _elementwise(primitive, values, mapped, attrs)


@_batches("sparse_matmul", "sparse_solve", "factored_solve", "solve_banded")
def _as_columns(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    """One matrix serves all examples, whose last operands become the columns of one."""
    *shared, columns = values
    if any(mapped[:-1]) or not columns.size:
        return NotImplemented
    columns = moved(columns, 0, 1)
    result = primitive(*shared, reshape(columns, shape=(len(columns), -1)), **attrs)
    return moved(reshape(result, shape=(len(result), *columns.shape[1:])), 1, 0)


@_batches("interp", "lfilter")
def _any_shape(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    """One operand, the places or the signal, may have further axes."""
    free = [True, False, False] if primitive.name == "interp" else [False, False, True]
    return primitive(*values, **attrs) if list(mapped) == free else NotImplemented


@_batches("sliding_dot")
def _sliding_dot(
    primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs
) -> Any:
    return NotImplemented if mapped[1] else primitive(values[0], values[1][None])


@_batches("getitem")
def _getitem(primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs) -> Any:
    x, *arrays = values
    if not arrays:
        return primitive(x, index=(_ALL, *attrs["index"]))
    axis, index, arrays, lands = _batch_index(x, attrs["index"], arrays, mapped)
    return moved(primitive(moved(x, 0, axis) if mapped[0] else x, *arrays, index=index), lands, 0)


def batched_write(
    primitive: Primitive, values: Sequence[Array], mapped: Mapped, attrs: Attrs
) -> Array:
    """`setitem` or `add_at` on a mapped array that `Versions.writable` gave in `batch_order`."""
    (base, value, *arrays), index, window = values, attrs["index"], attrs["window"]
    if not base.size:
        return base
    if window is None and not arrays:  # the commonest write needs no window
        index, rank = (_ALL, *index), _example(base)[index].ndim
        value = _with_rank(value, rank) if mapped[1] else value
        return written(primitive, [base, value], {"index": index, "window": None})
    view = _batch_window(window or _whole(base), base)
    shape = view.shape[1:]
    rank = _indexed_rank(shape, index, arrays, mapped[2:])
    axis, index, arrays, lands = _batch_index(view, index, arrays, [True, *mapped[2:]])
    axes = [*range(1, len(shape) + 1)]
    axes.insert(axis, 0)
    view = view._replace(
        shape=tuple([view.shape[a] for a in axes]), strides=tuple([view.strides[a] for a in axes])
    )
    if mapped[1] or shape_of(value):
        value = moved(_with_rank(value if mapped[1] else value[None], rank), 0, lands)
    return written(primitive, [base, value, *arrays], {"index": index, "window": view})


def _example(base: Array) -> np.ndarray:
    """An array of the shape of one example, which takes no memory."""
    return np.ndarray(base.shape[1:], bool, b"\0", 0, (0,) * (base.ndim - 1))


def _whole(base: Array) -> Window:
    """The window onto all of one example, in C order."""
    shape, size = base.shape[1:], base.dtype.itemsize
    strides = tuple([size * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))])
    return Window(0, shape, strides, base.dtype, None)


def _with_rank(value: Array, rank: int) -> Array:
    """A write also ignores leading axes of length one."""
    extra = value.ndim - 1 - rank
    return getitem(value, index=(_ALL, *[0] * extra)) if extra > 0 else widened(value, rank)


def _spans(arrays: Sequence[Array], mapped: Mapped) -> list[tuple[int, int]]:
    """For each index array, how many axes of one example it indexes, and how many it gives."""
    ranks = [len(shape_of(x)) - m for x, m in zip(arrays, mapped)]
    return [(n, 1) if dtype_of(x).kind == "b" else (1, n) for x, n in zip(arrays, ranks)]


def _indexed_rank(shape: Any, index: Index, arrays: Sequence[Array], mapped: Mapped) -> int:
    spans = _spans(arrays, mapped)
    used = sum(type(part) is int for part in index) + sum(span[0] for span in spans)
    return len(shape) - used + index.count(None) + max([span[1] for span in spans], default=0)


def _batch_index(
    x: Any, index: Index, arrays: Sequence[Array], mapped: Mapped
) -> tuple[int, Index, list[Array], int]:
    """How to index a batch: where to put the batch axis of `x`, the index, its arrays, and the axis
    of the result on which the examples then lie. `mapped` has a flag for `x` and for each array."""
    rank = len(x.shape) - mapped[0]
    if not any(mapped[1:]):  # a last axis stays last, wherever NumPy puts the arrays' axes
        return rank, (*index, _ALL) if ... in index else index, list(arrays), -1
    if any(m and dtype_of(array).kind == "b" for array, m in zip(arrays, mapped[1:])):
        raise Ragged
    spans, size = _spans(arrays, mapped[1:]), _size(arrays, mapped[1:])
    advanced = [i for i, part in enumerate(index) if part is OPERAND or type(part) is int]
    first, before = advanced[0], index[: advanced[0]]
    axis = sum(type(part) is slice for part in before)
    if ... in before:
        named = sum(type(part) in (slice, int) for part in index)
        axis += rank - named - sum(span[0] for span in spans)
    are_adjacent = len(advanced) == advanced[-1] - first + 1
    width = max(span[1] for span in spans)
    arrays = [widened(array, width) if m else array for array, m in zip(arrays, mapped[1:])]
    if mapped[0]:  # each example picks itself, by one more array beside the first
        arrays.insert(0, widened(np.arange(size), width))
        index = (*before, OPERAND, *index[first:])
    return axis, index, arrays, axis + before.count(None) if are_adjacent else 0
