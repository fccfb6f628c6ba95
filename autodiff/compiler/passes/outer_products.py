"""Outer products that a loop adds to one matrix become one matrix product after the loop.

The gradient of `W @ h` in a loop is such a sum. Each iteration then stores two vectors, where it
made a pass over the whole matrix. This pass edits the trace.
"""

from array import array
from collections import defaultdict
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir import operations
from autodiff.compiler.ir.trace import Body, Layout, Operation, Place, Trace
from gradients.primitive import ufunc_primitive

_FEWEST = 6  # iterations
_SMALLEST = 256  # entries of the matrix


class _Update(NamedTuple):
    """`total += left @ right`, at two positions of a Body. The layouts are those of matrices."""

    product: int
    addition: int
    left: Layout
    right: Layout
    total: Layout


def defer_outer_products(trace: Trace, results: Collection[int]) -> None:
    for body in dict.fromkeys(trace.segments):
        if len(body.buffers) >= _FEWEST * body.width:
            for op in [op for op in body.operations if op.primitive is operations.accumulate]:
                if update := _update_by(trace, body, op):
                    _defer(trace, body, update, results)


def _update_by(trace: Trace, body: Body, addition: Operation) -> _Update | None:
    (_, total), (number, term) = addition.inputs
    if len(total.shape) != 2 or total.dtype.kind != "f" or np.prod(total.shape) < _SMALLEST:
        return None
    users = [i for i, op in enumerate(body.operations) if number in _numbers(op)]
    product = body.operations[users[0]]
    if len(users) != 2 or len(product.inputs) != 2 or _numbers(product)[2:] != [number]:
        return None
    left, right, made = (layout for _, layout in product.inputs + product.outputs)
    if term.shape != total.shape or {x.dtype for x in (left, right, made, term)} != {total.dtype}:
        return None
    if (term.shape, term.strides) != (made.shape, made.strides):
        total, term = _transposed(trace, total), _transposed(trace, term)
    if (term.shape, term.strides) != (made.shape, made.strides):
        return None
    (m, n), name = made.shape, product.primitive.name if product.primitive.builtin else None
    if name == "multiply" and left.shape == (m, 1) and right.shape in ((n,), (1, n)):
        right = trace.layout((1, n), (0, right.strides[-1]), right.dtype)
    elif name != "matmul" or len(left.shape) != 2 or len(right.shape) != 2:
        return None
    is_thin = 2 * left.shape[1] * (m + n) <= m * n
    return _Update(users[0], users[1], left, right, total) if is_thin else None


def _defer(trace: Trace, body: Body, update: _Update, results: Collection[int]) -> None:
    product, addition = (body.operations[i] for i in update[:2])
    buffers = np.array(body.buffers).reshape(-1, body.width)
    offsets = np.array(body.offsets).reshape(len(buffers), -1)
    starts = list(accumulate(map(len, map(_numbers, body.operations)), initial=0))
    times = [time for time, each in enumerate(trace.segments) if each is body]
    totals, terms = (buffers[:, number] for number, _ in addition.inputs)
    runs: dict[tuple[int, int], list[int]] = defaultdict(list)
    for row, place in enumerate(zip(totals.tolist(), offsets[:, starts[update.addition]].tolist())):
        runs[place].append(row)
    if _is_used_elsewhere(trace, terms, results) or not all(
        len(rows) >= _FEWEST and _is_only_added_to(trace, buffer, times[rows[0]], times[rows[-1]])
        for (buffer, _), rows in runs.items()
    ):
        return

    # Each factor goes into a stack, which has a row for each column of `left` or row of `right`.
    (m, k), (_, n), dtype = update.left.shape, update.right.shape, update.total.dtype
    step = dtype.itemsize
    stacks, slots = np.zeros((2, len(buffers), 2), np.int64)
    for (total, offset), rows in sorted(runs.items(), key=lambda run: -run[1][-1]):
        left = trace.layout((m, k * len(rows)), (step, m * step), dtype)
        right = trace.layout((k * len(rows), n), (n * step, step), dtype)
        stacks[rows] = pair = trace.allocate(left.nbytes), trace.allocate(right.nbytes)
        slots[rows] = np.outer(range(len(rows)), (k * m * step, k * n * step))
        places = (pair[0], 0, left), (pair[1], 0, right), (total, offset, update.total)
        trace.segments.insert(times[rows[-1]] + 1, _added_product(trace, product, *places))

    parts = (
        trace.layout((m, k), (step, m * step), dtype),
        trace.layout((k, n), (n * step, step), dtype),
    )
    tables = np.split(offsets, starts[1:-1], axis=1)
    sources = tables[update.product]
    for i, (position, layout) in enumerate(zip(update[:2], (update.left, update.right))):
        target, source = (body.width + i, parts[i]), (product.inputs[i][0], layout)
        store = Operation(operations.assign, {}, (target, source), (target,), product.site)
        del body.operations[position], tables[position]
        body.operations.insert(update.product, store)  # a factor may change after the product
        tables.insert(update.product, np.stack([slots[:, i], sources[:, i], slots[:, i]], axis=1))
    body.width += 2
    body.buffers = array("q", np.hstack([buffers, stacks]).tobytes())
    body.offsets = array("q", np.hstack(tables).tobytes())


def _added_product(trace: Trace, like: Operation, left: Place, right: Place, total: Place) -> Body:
    """A segment of its own for `total += left @ right`."""
    shape, dtype = total[2].shape, total[2].dtype
    term = trace.layout(shape, (shape[1] * dtype.itemsize, dtype.itemsize), dtype)
    a, b, c, whole = enumerate((left[2], right[2], term, total[2]))
    steps = [
        Operation(ufunc_primitive(np.matmul), {}, (a, b), (c,), like.site),
        Operation(operations.accumulate, {}, (whole, c), (whole,), like.site),
    ]
    buffers = array("q", [left[0], right[0], trace.allocate(term.nbytes), total[0]])
    return Body(steps, frozenset({2}), 4, buffers, array("q", [0, 0, 0, total[1], 0, total[1]]))


def _is_used_elsewhere(trace: Trace, buffers: np.ndarray, results: Collection[int]) -> bool:
    """Whether more than one segment, or the caller, has one of these buffers."""
    every = np.concatenate([*(body.buffers for body in set(trace.segments)), [*results, -1]])
    return int(np.isin(every, buffers).sum()) > len(buffers)


def _is_only_added_to(trace: Trace, buffer: int, first: int, last: int) -> bool:
    """Whether nothing else happens to `buffer` from the time `first` to the time `last`."""
    for body in set(trace.segments[first : last + 1]):
        before, count = trace.segments[:first].count(body), trace.segments[: last + 1].count(body)
        rows = np.asarray(body.buffers).reshape(-1, body.width)[before:count]
        numbers = set(np.flatnonzero((rows == buffer).any(axis=0)).tolist())
        for op in body.operations if numbers else ():
            used = _numbers(op)[1:2] if op.primitive is operations.accumulate else _numbers(op)
            if numbers.intersection(used):
                return False
    return True


def _numbers(op: Operation) -> list[int]:
    return [number for number, _ in op.inputs + op.outputs]


def _transposed(trace: Trace, layout: Layout) -> Layout:
    return trace.layout(layout.shape[::-1], layout.strides[::-1], layout.dtype)
