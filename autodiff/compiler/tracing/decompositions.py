"""Primitives that the trace holds as the simpler operations which they are made of.

A *composite* primitive is traced through its own function. A short cosine transform is a product
with its matrix. A sparse system whose entries can be ordered into a narrow band is traced as
LAPACK's banded factorisation, which later solves share.
"""

from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir.operations import factor_band, solve_band
from autodiff.tape import concretise, concretise_unguarded, same_bytes
from gradients.lazy import scipy
from gradients.operation import Array
from gradients.primitive import Primitive
from gradients.rules.arithmetic import cast

_WIDEST = 64  # diagonals on either side. Beyond, SuperLU's orderings save more than Python costs.
_CHEAP = 100_000  # multiplications
_REMEMBERED = 2
_LONGEST = 128  # entries of a transform. Beyond, an FFT is the faster.


class _Factors(NamedTuple):
    """The factorisation of a sparse matrix whose rows and columns were put in `order`."""

    values: Array
    pattern: np.ndarray
    order: np.ndarray
    widths: dict[str, int]
    packed: tuple[Array, Array]


class Decompositions:
    """Decomposes the primitives of one trace, and remembers its latest sparse factorisations."""

    def __init__(self) -> None:
        self._factors: list[_Factors] = []

    def has(self, primitive: Primitive) -> bool:
        return primitive.composite or primitive.name in ("dct", "sparse_solve")

    def result(
        self, primitive: Primitive, inputs: list[Array], attrs: Any, moves: bool
    ) -> Array | None:
        """The result again, from operations on the traced `inputs`. None keeps the primitive.

        With `moves`, the first input is watched, and so likely to differ from call to call.
        """
        with np.errstate(all="ignore"):
            if primitive.composite:
                return primitive.function(*inputs, **attrs)
            if primitive.name == "dct":
                return _as_product(primitive, *inputs, **attrs)
            return self._solve(moves, *inputs, **attrs)

    def _solve(
        self,
        moves: bool,
        values: Array,
        rows: Array,
        columns: Array,
        b: Array,
        transposed: bool = False,
    ) -> Array | None:
        dtype, n = np.result_type(values, b, np.float32), len(b)
        found = self._factored(cast(values, dtype), rows, columns, n, moves) if b.size else None
        if found is None:
            return None
        right = cast(b, dtype).reshape(n, -1)[found.order]
        x = solve_band(*found.packed, right, trans="T" if transposed else "N", **found.widths)
        return x[np.argsort(found.order)].reshape(b.shape)

    def _factored(
        self, values: Array, rows: Array, columns: Array, n: int, moves: bool
    ) -> _Factors | None:
        pattern = np.array([concretise_unguarded(rows), concretise_unguarded(columns)])
        numbers = concretise_unguarded(values)
        for earlier in self._factors:
            is_equal = same_bytes(concretise_unguarded(earlier.values), numbers)
            if is_equal and len(earlier.order) == n and same_bytes(earlier.pattern, pattern):
                concretise(rows), concretise(columns), concretise(np.all(earlier.values == values))
                return earlier
        order = _narrowest_order(pattern, n)
        i, j = np.argsort(order)[pattern]
        lower, upper = (int(np.max(gaps, initial=0)) for gaps in (i - j, j - i))
        if max(lower, upper) > _WIDEST or not np.all(np.isfinite(numbers)):
            return None
        if not moves and n * lower * upper > _CHEAP:
            return None  # the primitive keeps its factors from call to call
        concretise(rows), concretise(columns)
        height, widths = 2 * lower + upper + 1, {"lower": lower, "upper": upper}
        band = _summed_at(values, j * height + lower + upper + i - j, n * height).reshape(n, height)
        try:
            packed = factor_band(band, **widths)
        except np.linalg.LinAlgError:
            return None
        found = _Factors(values.copy(), pattern, order, widths, packed)
        self._factors = [found, *self._factors[: _REMEMBERED - 1]]
        return found


def _as_product(transform: Primitive, x: Array, axis: int, **options: Any) -> Array | None:
    if x.shape[axis] > _LONGEST or x.dtype.kind not in "fc":
        return None
    matrix = transform.function(np.eye(x.shape[axis], dtype=x.dtype), axis=1, **options)
    return np.swapaxes(np.swapaxes(x, axis, -1) @ matrix, axis, -1)


def _summed_at(values: Array, places: np.ndarray, size: int) -> Array:
    total = np.zeros_like(values, shape=size)
    np.add.at(total, places, values)
    return total


def _narrowest_order(pattern: np.ndarray, n: int) -> np.ndarray:
    """The given order of the unknowns, or that of reverse Cuthill-McKee if its band is narrower."""
    graph = scipy.sparse.csr_array((np.ones(pattern.shape[1]), pattern.astype(np.intc)), (n, n))
    orders = np.arange(n), scipy.sparse.csgraph.reverse_cuthill_mckee(graph).astype(np.intp)
    return min(orders, key=lambda order: np.ptp(np.argsort(order)[pattern], axis=0).max(initial=0))
