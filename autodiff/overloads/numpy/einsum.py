"""Einstein summation, as diagonals, sums, products and batched matrix products.

Each operand is a `Term`. Terms are contracted two at a time in the cheapest order that NumPy's
path search finds, whatever `optimize` says: the order changes only the rounding.
"""

from functools import lru_cache, partial
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from autodiff.overloads.table import deliver, overload, unsupported
from autodiff.overloads.tools import operand, scalar_if_0d, setting
from autodiff.tape import view_as
from gradients.operation import Array
from gradients.rules import shapes

_LETTERS = ascii_uppercase + ascii_lowercase
_SEARCHED_IN_FULL = 4  # operands; the full search takes factorial time


class Term(NamedTuple):
    """An array with a letter for each axis."""

    array: Array
    labels: str

    def lengths(self, labels: str) -> list[int]:
        """The length along each label; 1 where it has no such axis."""
        return [self.array.shape[self.labels.index(x)] if x in self.labels else 1 for x in labels]

    def arranged(self, labels: str, shape: Any = None) -> Array:
        """The array with its axes in the order of `labels`, and then in `shape`."""
        array, axes = self.array, tuple(self.labels.index(x) for x in labels if x in self.labels)
        if axes != tuple(range(len(axes))):
            array = shapes.transpose(array, axes=axes)
        return _reshaped(array, self.lengths(labels) if shape is None else shape)

    def summed_to(self, kept: str) -> "Term":
        """Without the axes whose labels are not in `kept`."""
        axes = tuple(i for i, x in enumerate(self.labels) if x not in kept)
        if not axes:
            return self
        return Term(np.sum(self.array, axes, self.array.dtype), _among(self.labels, kept))


def _reshaped(array: Array, shape: Any) -> Array:
    return array if array.shape == tuple(shape) else shapes.reshape(array, shape=tuple(shape))


def _among(labels: str, others: str) -> str:
    return "".join(x for x in labels if x in others)


def _besides(labels: str, others: str) -> str:
    return "".join(x for x in labels if x not in others)


@overload("numpy.einsum", reason="compiled")
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
) -> Array:
    subscripts, *arrays = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [operand(array) for array in arrays]
    inputs, output, path = _plan(subscripts, tuple(array.shape for array in arrays))
    if len(arrays) == 1 and set(inputs[0]) == set(output):
        view = _diagonal(arrays[0], inputs[0]).arranged(output)
        return deliver(view[()] if view is arrays[0] else scalar_if_0d(view), out)

    if dtype is None:
        dtype = np.result_type(*[x.dtype for x in (*arrays, out) if x is not None])
    arrays = [x if x.dtype == dtype else x.astype(dtype, casting=casting) for x in arrays]
    terms = _unbroadcast(list(map(_diagonal, arrays, inputs)))
    for step in path:
        term, *others = [terms.pop(i) for i in sorted(step, reverse=True)]
        while others:
            other = others.pop()
            term = _contract(other, term, output + "".join(t.labels for t in (*terms, *others)))
        terms.append(term)
    result = terms[0].summed_to(output).arranged(output)
    if order.upper() in "CF" and result.ndim > 1:
        result = np.copy(result, order.upper())
    return deliver(scalar_if_0d(result), out)


def _from_sublists(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """`einsum(a, [0, 1], b, [1], [0])` as a string and the arrays."""

    def spelled(sublist: Any) -> str:
        if any(x is not ... and not 0 <= x < len(_LETTERS) for x in sublist):
            raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
        return "".join("..." if x is ... else _LETTERS[x] for x in sublist)

    inputs = ",".join(map(spelled, setting(operands[1::2])))
    if len(operands) % 2:
        return f"{inputs}->{spelled(setting(operands[-1]))}", *operands[:-1:2]
    return inputs, *operands[::2]


@lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[list[str], str, list[Any]]:
    """The labels of each input and of the output, and the order of contraction."""
    np.einsum(subscripts, *[np.zeros((1,) * len(shape)) for shape in shapes])  # NumPy's own errors
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs, spare = left.split(","), _besides(_LETTERS, subscripts)
    hidden = [len(shape) - len(x.replace("...", "")) for x, shape in zip(inputs, shapes)]
    if max(hidden) > len(spare):
        unsupported(f"np.einsum over more than {len(_LETTERS)} axes")
    batch = spare[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(x for x in _among(left, _LETTERS) if left.count(x) == 1))
    inputs = [x.replace("...", batch[len(batch) - count :]) for x, count in zip(inputs, hidden)]
    output = output.replace("...", batch)

    method = "optimal" if len(shapes) <= _SEARCHED_IN_FULL else "greedy"
    blanks = [np.broadcast_to(0.0, shape) for shape in shapes]
    path, _ = np.einsum_path(f"{','.join(inputs)}->{output}", *blanks, optimize=(method, 2**62))
    return inputs, output, path[1:]


def _diagonal(array: Array, labels: str) -> Term:
    """A view with one axis for each distinct label."""
    distinct = _distinct(labels)
    if distinct != labels:
        array = view_as(array, partial(np.einsum, f"{labels}->{distinct}"))
    return Term(array, distinct)


def _unbroadcast(terms: list[Term]) -> list[Term]:
    """Without the axes of length one that broadcast against another term's."""
    long = {x for t in terms for x, n in zip(t.labels, t.array.shape) if n != 1}
    results = []
    for term in terms:
        axes = zip(term.labels, term.array.shape)
        labels = "".join(x for x, n in axes if n != 1 or x not in long)
        results.append(Term(_reshaped(term.array, term.lengths(labels)), labels))
    return results


def _contract(a: Term, b: Term, needed: str) -> Term:
    """The product of two terms, summed over every label that is not `needed`."""
    a, b = a.summed_to(needed + b.labels), b.summed_to(needed + a.labels)
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _besides(shared, needed)
    rows, columns = _besides(a.labels, shared), _besides(b.labels, shared)
    if not inner or (batch and not rows and not columns):
        # A matrix product would only be a slow way to multiply, and could not be fused.
        labels = a.labels + columns if inner else _among(_distinct(needed), a.labels + columns)
        return Term(a.arranged(labels) * b.arranged(labels), labels).summed_to(needed)

    lead, depth = a.lengths(batch), prod(a.lengths(inner))
    height = [prod(a.lengths(rows))] if rows or batch else []
    width = [prod(b.lengths(columns))] if columns or batch else []
    left = a.arranged(batch + rows + inner, (*lead, *height, depth))
    right = b.arranged(batch + inner + columns, (*lead, depth, *width))
    shape = (*lead, *a.lengths(rows), *b.lengths(columns))
    return Term(_reshaped(left @ right, shape), batch + rows + columns)


def _distinct(labels: str) -> str:
    return "".join(dict.fromkeys(labels))
