"""Solves, determinants and Cholesky factors: written out when tiny, and otherwise routines.

A singular or indefinite matrix fails the call, and the eager run that follows raises the error.
"""

from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

from autodiff.compiler.ir.expressions import Expression
from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import INDEX, Ref, temporary
from autodiff.compiler.kernels import blas, lu, triangular
from autodiff.compiler.kernels.tiles import tile_shape
from autodiff.compiler.lowering.builder import StepBuilder, lowers
from autodiff.compiler.lowering.elementwise import reduce_into, sign
from autodiff.compiler.lowering.products import chunks_for

Matrix = list[list[Expression]]
_TINY = 4
_LARGE = 1024  # beyond this side, LAPACK's blocking for the cache beats our own kernels


def _lowers_floats(*names: str) -> Callable[[Callable[..., None]], Any]:
    """The lowering takes the Refs of inputs and outputs, which are of one dtype and not empty."""

    def define(lowering: Callable[..., None]) -> Any:
        def checked(builder: StepBuilder, op: Bound) -> Any:
            refs = [value.ref for value in op.inputs + op.outputs]
            if len({ref.dtype for ref in refs}) > 1 or not all(ref.size for ref in refs):
                return NotImplemented
            return lowering(builder, *refs, **op.attrs)

        lowers(*names, may_fail=True)(checked)
        return lowering

    return define


def _entries(builder: StepBuilder, a: Ref) -> Matrix:
    rows, columns = a.shape[-2:]
    return [[builder.read(a.at(-1, j).at(-1, i)) for j in range(columns)] for i in range(rows)]


def _store(builder: StepBuilder, target: Ref, matrix: Matrix) -> None:
    for i, row in enumerate(matrix):
        for j, entry in enumerate(row):
            builder.write(target.at(-1, j).at(-1, i), entry)


def _eliminate(rows: Matrix) -> Expression:
    """Gaussian elimination with partial pivoting, in place. Returns the sign of the permutation."""
    parity = rows[0][0].like(1)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            parity = swap.choose(-parity, parity)
            for j in range(k, len(rows[k])):
                upper, lower = rows[k][j], rows[i][j]
                rows[k][j], rows[i][j] = swap.choose(lower, upper), swap.choose(upper, lower)
        for i in range(k + 1, len(rows)):
            factor = rows[i][k].equals(0).choose(0, rows[i][k] / rows[k][k])
            for j in range(k + 1, len(rows[k])):
                rows[i][j] = rows[i][j] - factor * rows[k][j]
    return parity


def _substitute(
    builder: StepBuilder, a: Matrix, b: Matrix, lower: bool, unit: bool = False
) -> Matrix:
    order = list(range(len(a)))[:: 1 if lower else -1]
    x = list(b)
    for done, i in enumerate(order):
        for k in order[:done]:
            x[i] = [entry - a[i][k] * known for entry, known in zip(x[i], x[k])]
        if not unit:
            builder.check(a[i][i].differs(0))
            x[i] = [entry / a[i][i] for entry in x[i]]
    return x


def _solve_tiny(builder: StepBuilder, a: Ref, b: Matrix, x: Ref) -> None:
    rows = [left + right for left, right in zip(_entries(builder, a), b)]
    _eliminate(rows)
    _store(builder, x, _substitute(builder, rows, [row[len(rows) :] for row in rows], lower=False))


def _column_major(builder: StepBuilder, a: Ref) -> Ref:
    count = len(a.shape)
    return builder.copied(a, a.dtype, (*range(count - 2), count - 1, count - 2))


class _LU(NamedTuple):
    """`a[order] = L @ U`, with both triangles in `factors`. If `transposed`, that holds of aᵀ."""

    factors: Ref
    order: Ref
    signs: Ref  # of the determinants
    transposed: bool = False


def _factored(builder: StepBuilder, a: Ref) -> _LU:
    """The factors of `a`. A gradient solves with the transpose, and so finds them made."""
    for transposed in (False, True):
        if found := builder.recall("LU", a.mT if transposed else a):
            return _LU._make([*found, transposed])
    (*batch, n, _), step = a.shape, a.dtype.itemsize
    order, signs = temporary(a.shape[:-1], INDEX), temporary(a.shape[:-2], a.dtype)
    if n > _LARGE:
        factors, pivots = _column_major(builder, a), temporary(a.shape[:-1], blas.integer())
        results = [factors, order, signs, pivots]
        builder.routine("LU (LAPACK)", blas.getrf(*results), [factors], results)
    else:
        side = -(-n // lu.panel_width()) * lu.panel_width()
        # Rows that are a multiple of 512 bytes apart would compete for a few cache sets.
        padded = temporary((*batch, side, side + 16 * (side * step % 512 == 0)), a.dtype)
        factors = padded.cut(-2, 0, n).cut(-1, 0, n)
        if side > n:
            builder.fill(padded, 0)
        builder.write(factors, builder.read(a))
        chunks = min([*batch, 1][0], chunks_for(a.size * (n + 64) // 3))
        code = lu.factor(factors, order, signs, chunks)
        builder.routine("LU", code, [factors], [factors, order, signs], chunks=chunks)
    builder.remember("LU", a, [factors, order, signs])
    return _LU(factors, order, signs)


def _solve_by_factors(builder: StepBuilder, a: Ref, b: Ref, x: Ref) -> None:
    factors, order, _, transposed = _factored(builder, a)
    builder.check(builder.read(_diagonal(factors)).differs(0))
    work, permuted = temporary(x.shape, x.dtype), (x if transposed else b.broadcast(x.shape))
    offsets = builder.read(order.expand(-1)) * permuted.strides[-2]
    first_row = permuted.at(-2).expand(-2, x.shape[-2])
    if transposed:
        builder.write(work, builder.read(b))
    else:
        builder.loop("gather", work, first_row, offsets.value)
    for lower in (True, False):
        _substitute_rows(
            builder, factors.mT if transposed else factors, work, lower, lower != transposed
        )
    if transposed:
        builder.loop("scatter", first_row, work, offsets.value)
    else:
        builder.write(x, builder.read(work))


@_lowers_floats("solve")
def solve(builder: StepBuilder, a: Ref, b: Ref, x: Ref) -> None:
    if max(b.shape[-2:]) <= _TINY:
        _solve_tiny(builder, a, _entries(builder, b), x)
    else:
        _solve_by_factors(builder, a, b, x)


@_lowers_floats("inv")
def inv(builder: StepBuilder, a: Ref, x: Ref) -> None:
    n = a.shape[-1]
    if n <= _TINY:
        like = builder.read(a).like
        _solve_tiny(builder, a, [[like(i == j) for j in range(n)] for i in range(n)], x)
    else:
        identity = temporary((n, n), a.dtype)
        builder.fill(identity, 0)
        builder.fill(_diagonal(identity), 1)
        _solve_by_factors(builder, a, identity, x)


def _diagonal(a: Ref) -> Ref:
    return a._replace(shape=a.shape[:-1], strides=(*a.strides[:-2], sum(a.strides[-2:])))


@_lowers_floats("slogdet")
def slogdet(builder: StepBuilder, a: Ref, signs: Ref, logs: Ref) -> None:
    if a.shape[-1] <= _TINY:
        rows = _entries(builder, a)
        parity = _eliminate(rows)
        pivots = [row[i] for i, row in enumerate(rows)]
        builder.finish(signs, reduce(mul, map(sign, pivots), parity))
        builder.finish(logs, reduce(add, [abs(pivot).apply("log") for pivot in pivots]))
        return
    found = _factored(builder, a)
    builder.write(signs, builder.read(found.signs))
    diagonal = _diagonal(found.factors)
    reduce_into(builder, logs.expand(-1), abs(builder.read(diagonal)).apply("log"), diagonal.shape)


@_lowers_floats("det")
def det(builder: StepBuilder, a: Ref, result: Ref) -> None:
    if a.shape[-1] <= _TINY:
        rows = _entries(builder, a)
        parity = _eliminate(rows)
        builder.finish(result, reduce(mul, [row[i] for i, row in enumerate(rows)], parity))
    else:
        signs, logs = (temporary(result.shape, result.dtype) for _ in range(2))
        slogdet(builder, a, signs, logs)
        builder.finish(result, builder.read(signs) * builder.read(logs).apply("exp"))


@_lowers_floats("cholesky")
def cholesky(builder: StepBuilder, a: Ref, factor: Ref) -> None:
    n = a.shape[-1]
    if n > _TINY:
        work = _column_major(builder, a)
        name, write = ("", triangular.cholesky) if n <= _LARGE else (" (LAPACK)", blas.potrf)
        builder.routine(f"cholesky{name}", write(work), [work], [work], essential=True)
        builder.write(factor, builder.read(work))
        return
    rows = _entries(builder, a)
    for i in range(n):
        for j in range(i + 1):
            rest = reduce(lambda total, k: total - rows[i][k] * rows[j][k], range(j), rows[i][j])
            if i == j:
                builder.check(rest > 0)
            rows[i][j] = rest.apply("sqrt") if i == j else rest / rows[j][j]
        rows[i][i + 1 :] = [rows[0][0].like(0)] * (n - i - 1)
    _store(builder, factor, rows)


@_lowers_floats("solve_triangular")
def solve_triangular(
    builder: StepBuilder, a: Ref, b: Ref, x: Ref, lower: bool, unit_diagonal: bool = False
) -> None:
    if max(b.shape[-2:]) <= _TINY:
        found = _substitute(
            builder, _entries(builder, a), _entries(builder, b), lower, unit_diagonal
        )
        _store(builder, x, found)
        return
    if not unit_diagonal:
        builder.check(builder.read(_diagonal(a)).differs(0))
    in_rows = x.shape[-1] == 1 or x.strides[-1] == x.dtype.itemsize
    work = x if in_rows and blas.can_read(x) else temporary(x.shape, x.dtype)
    builder.write(work, builder.read(b))
    a = a if blas.can_read(a) else builder.copied(a, a.dtype)
    _substitute_rows(builder, a, work, lower, unit_diagonal)
    if work is not x:
        builder.write(x, builder.read(work))


def _substitute_rows(builder: StepBuilder, a: Ref, x: Ref, lower: bool, unit: bool) -> None:
    """x = a⁻¹ x for a triangular `a`. The rows of `x` are contiguous."""
    a, (n, count) = a.broadcast(x.shape[:-2] + a.shape[-2:]), x.shape[-2:]
    if n <= _LARGE:
        panels = count // tile_shape(count, x.dtype)[1]
        chunks = max(1, min(panels, chunks_for(x.size * n // 2)))
        code = triangular.solve(a, x, lower, unit, chunks)
        builder.routine("solve_triangular", code, [a, x], [x], chunks=chunks)
    else:
        builder.routine("solve_triangular (BLAS)", blas.trsm(a, x, lower, unit), [a, x], [x])
