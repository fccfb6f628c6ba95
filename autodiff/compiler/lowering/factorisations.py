"""Spectra, QR, banded systems, exponentials and complex solves, by pointer to NumPy and LAPACK.

Where NumPy or SciPy would raise, the call fails, and the eager run that follows raises the error.
"""

from typing import Any

import numpy as np

from autodiff.compiler.ir import operations
from autodiff.compiler.ir.outline import Bound
from autodiff.compiler.ir.steps import DOUBLE, INDEX, Ref, temporary
from autodiff.compiler.kernels import blas, sequences
from autodiff.compiler.kernels.expm import expm as expm_routine
from autodiff.compiler.lowering.builder import StepBuilder, lowers, parts
from autodiff.compiler.lowering.routines import call_routine
from autodiff.compiler.lowering.ufuncs import gufunc

_BLOCK = 64  # columns of workspace, which is what LAPACK's blocked routines ask for at most


def _refs(op: Bound) -> list[Ref]:
    return [value.ref for value in op.inputs + op.outputs]


def _require_finite(builder: StepBuilder, ref: Ref) -> None:
    for part in parts(ref):
        builder.check(abs(builder.read(part)) < np.inf)


def _by_numpy(builder: StepBuilder, name: str, inputs: list[Ref], results: list[Ref]) -> Any:
    """One of the ufuncs behind `np.linalg`. They compute in doubles, and give NaN if they fail."""
    ufunc = getattr(getattr(np.linalg, "_umath_linalg", None), name, None)
    dtype = np.result_type(DOUBLE, *[x.dtype for x in inputs])
    if gufunc(builder, ufunc, [builder.converted(x, dtype) for x in inputs], results) is not None:
        return NotImplemented
    found = builder.read(parts(results[0])[0])
    builder.check(found.equals(found))


def _lapack(
    builder: StepBuilder, name: str, writes: list[Ref], *arguments: Any, **options: Any
) -> None:
    """The Refs among the `arguments` are the operands. It sets those in `writes`."""
    reads = [x for x in arguments if type(x) is Ref]
    code = blas.lapack(name, reads, arguments, **options)
    builder.routine(f"{name} (LAPACK)", code, reads, writes, essential=True)


def _by_columns(shape: tuple[int, ...], dtype: np.dtype) -> Ref:
    return temporary((*shape[:-2], shape[-1], shape[-2]), dtype).mT


def _column_major(builder: StepBuilder, source: Ref, dtype: np.dtype) -> Ref:
    target = _by_columns(source.shape, dtype)
    builder.copy(target, source)
    return target


def _cleared(builder: StepBuilder, target: Ref) -> Ref:
    for part in parts(target):
        builder.fill(part, 0)
    return target


@lowers("solve", "inv", "cholesky", "det", "slogdet", real=False, complex=True, may_fail=True)
def complex_matrices(builder: StepBuilder, op: Bound) -> Any:
    name, count = op.primitive.name.replace("cholesky", "cholesky_lo"), len(op.inputs)
    return _by_numpy(builder, name, _refs(op)[:count], _refs(op)[count:])


@lowers("solve_triangular", real=False, complex=True, may_fail=True)
def complex_triangle(builder: StepBuilder, op: Bound) -> Any:
    a, b, x = _refs(op)
    if not x.size:
        return NotImplemented
    (n, count), batch = x.shape[-2:], x.shape[:-2]
    matrix, work = _column_major(builder, a, x.dtype), _by_columns(x.shape, x.dtype)
    builder.copy(work, b)
    options = "L" if op.attrs["lower"] else "U", "N", "U" if op.attrs.get("unit_diagonal") else "N"
    operands = matrix.broadcast((*batch, n, n)), n, work, n
    _lapack(builder, "trtrs", [work], *options, n, count, *operands, batch=batch)
    builder.copy(x, work)


@lowers("eigh", complex=True, may_fail=True)
def eigh(builder: StepBuilder, op: Bound) -> Any:
    (a, values, vectors), driver = _refs(op), op.attrs.get("driver")
    if driver in (None, "evd"):
        return _by_numpy(
            builder, "eigh_lo" if op.attrs["lower"] else "eigh_up", [a], [values, vectors]
        )
    if driver != "evr" or not a.size:
        return NotImplemented
    _require_finite(builder, a)
    n, dtype, is_complex = a.shape[0], vectors.dtype, vectors.dtype.kind == "c"
    work, z = _column_major(builder, a, dtype), _by_columns(a.shape, dtype)
    w, count = temporary((n,), values.dtype), temporary((), blas.integer())
    support = temporary((2 * n,), blas.integer())
    kinds = [dtype, *[values.dtype] * is_complex, blas.integer()]
    spaces = [temporary((_BLOCK * n,), kind) for kind in kinds]
    options = "V", "A", "L" if op.attrs["lower"] else "U", n, work, n, 0.0, 0.0, 0, 0, 0.0
    sized = [x for space in spaces for x in (space, space.size)]
    writes = [work, count, w, z, support, *spaces]
    _lapack(
        builder,
        "heevr" if is_complex else "syevr",
        writes,
        *options,
        count,
        w,
        z,
        n,
        support,
        *sized,
    )
    builder.copy(values, w)
    builder.copy(vectors, z)


@lowers("eig", real=False, complex=True, may_fail=True)
def eig(builder: StepBuilder, op: Bound) -> Any:
    a, *results = _refs(op)
    _require_finite(builder, a)
    return NotImplemented if op.attrs.get("by_scipy") else _by_numpy(builder, "eig", [a], results)


@lowers("svd", complex=True, may_fail=True)
def svd(builder: StepBuilder, op: Bound) -> Any:
    a, *results = _refs(op)
    if op.attrs.get("driver") not in (None, "gesdd"):
        return NotImplemented
    _require_finite(builder, a)
    return _by_numpy(builder, "svd_f" if op.attrs["full_matrices"] else "svd_s", [a], results)


@lowers("qr", complex=True, may_fail=True)
def qr(builder: StepBuilder, op: Bound) -> Any:
    a, q, r = _refs(op)
    if not a.size:
        return NotImplemented
    (m, n), batch, dtype = a.shape[-2:], a.shape[:-2], np.result_type(a.dtype, DOUBLE)
    count, width = min(m, n), q.shape[-1]
    work = _cleared(builder, _by_columns((*batch, m, max(n, width)), dtype))
    builder.copy(work.cut(-1, 0, n), a)
    upper, scales = (
        _cleared(builder, _by_columns(r.shape, dtype)),
        temporary((*batch, count), dtype),
    )
    length = _BLOCK * work.shape[-1]
    space = temporary((length,), dtype).broadcast((*batch, length))
    rest = work, m, scales, space, length
    _lapack(builder, "geqrf", [work, scales, space], m, n, *rest, batch=batch)
    _lapack(
        builder, "lacpy", [upper], "U", count, n, work, m, upper, width, batch=batch, info=False
    )
    name = "ungqr" if dtype.kind == "c" else "orgqr"
    _lapack(builder, name, [work, space], m, width, count, *rest, batch=batch)
    builder.copy(q, work.cut(-1, 0, width))
    builder.copy(r, upper)


@lowers("lu_factor", complex=True, may_fail=True)
def lu_factor(builder: StepBuilder, op: Bound) -> Any:
    a, packed, swaps = _refs(op)
    if not a.size:
        return NotImplemented
    work, pivots = _column_major(builder, a, packed.dtype), temporary(swaps.shape, blas.integer())
    _lapack(builder, "getrf", [work, pivots], *a.shape, work, a.shape[0], pivots)
    builder.copy(packed, work)
    builder.finish(swaps, builder.read(pivots) - 1)


@lowers("row_orders")
def row_orders(builder: StepBuilder, op: Bound) -> None:
    swaps, *orders = _refs(op)
    inputs = [swaps.size, op.attrs["rows"], builder.contiguous(swaps, INDEX)]
    call_routine(builder, sequences.row_orders, inputs, orders)


@lowers("solve_banded", complex=True, may_fail=True)
def solve_banded(builder: StepBuilder, op: Bound) -> Any:
    (band, b, x), lower, upper = _refs(op), op.attrs["lower"], op.attrs["upper"]
    if not x.size:
        return NotImplemented
    (n, count), work = x.shape, _column_major(builder, b, x.dtype)
    if op.attrs.get("definite"):
        half = _column_major(builder, band.cut(0, 0, upper + 1), x.dtype)
        _lapack(builder, "pbsv", [half, work], "U", n, upper, count, half, upper + 1, work, n)
    elif lower == upper == 1 < n:
        rows = builder.copied(band, x.dtype)
        diagonals = rows.at(0, 2), rows.at(0, 1), rows.at(0).cut(0, 1, n)
        _lapack(builder, "gtsv", [rows, work], n, count, *diagonals, work, n)
    else:
        height = 2 * lower + upper + 1
        factors, pivots = _by_columns((height, n), x.dtype), temporary((n,), blas.integer())
        builder.copy(_cleared(builder, factors).cut(0, lower, height), band)
        writes = [factors, pivots, work]
        _lapack(builder, "gbsv", writes, n, lower, upper, count, factors, height, pivots, work, n)
    builder.copy(x, work)


@lowers(operations.factor_band.name, complex=True, may_fail=True)
def factor_band(builder: StepBuilder, op: Bound) -> None:
    (band, factors, swaps), widths = _refs(op), (op.attrs["lower"], op.attrs["upper"])
    (n, height), pivots = factors.shape, temporary(swaps.shape, blas.integer())
    builder.copy(factors, band)
    _lapack(builder, "gbtrf", [factors, pivots], n, n, *widths, factors, height, pivots)
    builder.copy(swaps, pivots)


@lowers(operations.solve_band.name, complex=True, may_fail=True)
def solve_band(builder: StepBuilder, op: Bound) -> None:
    (factors, swaps, b, x), widths = _refs(op), (op.attrs["lower"], op.attrs["upper"])
    (n, height), work = factors.shape, _column_major(builder, b, x.dtype)
    matrix = builder.contiguous(factors, x.dtype), height, builder.contiguous(swaps, blas.integer())
    _lapack(builder, "gbtrs", [work], op.attrs["trans"], n, *widths, x.shape[1], *matrix, work, n)
    builder.copy(x, work)


@lowers("expm", complex=True, may_fail=True)
def expm(builder: StepBuilder, op: Bound) -> Any:
    a, result = _refs(op)
    if not a.size or len(a.shape) < 2:
        return NotImplemented
    n, dtype = a.shape[-1], np.result_type(a.dtype, DOUBLE)
    found, sizes = temporary(a.shape, dtype), (a.size // n**2, n, dtype.itemsize // 8)
    inputs = [*sizes, blas.address("gemm", dtype), builder.contiguous(a, dtype)]
    call_routine(builder, expm_routine, inputs, [found])
    builder.copy(result, found)
