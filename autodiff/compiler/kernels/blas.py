"""Kernels that call SciPy's BLAS and LAPACK by pointer, once for each matrix of a stack.

These read matrices by columns. A row-major matrix is therefore its own transpose to them, and
transposes cost nothing.
"""

import ctypes
import importlib
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import Ref
from autodiff.compiler.kernels.writer import Writer, literal, type_of

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_INT_MAX = 2**31 - 1


@cache
def _routine(library: str, name: str) -> tuple[int, bytes]:
    """The address of a routine, and its signature in C."""
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(
        get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    ), signature


def integer() -> np.dtype:
    """The type of sizes and pivots. SciPy can be built for 64-bit ones."""
    is_int = _routine("lapack", "dgetrf")[1].startswith(b"void (int *")
    return np.dtype(np.int32 if is_int else np.int64)


def _columns(a: Ref) -> int | None:
    """The leading dimension of `a`, if it is stored by columns."""
    (rows, columns), (down, across), step = a.shape[-2:], a.strides[-2:], a.dtype.itemsize
    if rows > 1 and down != step:
        return None
    if columns == 1:
        return rows
    return across // step if across % step == 0 and rows <= across // step <= _INT_MAX else None


def can_read(a: Ref) -> bool:
    return bool(_columns(a) or _columns(a.mT))


def _call(out: Writer, library: str, name: str, dtype: np.dtype, *arguments: Any) -> None:
    """Fortran takes everything by reference: letters, integers and numbers as well as arrays."""
    pointers = []
    for argument in arguments:
        if type(argument) is int:
            argument = out.variable(type_of(integer()), str(argument))
        elif type(argument) is float:
            part = np.finfo(dtype).dtype
            kind = type_of(part)
            argument = out.variable(
                f"[2 x {kind}]", f"[{kind} {literal(argument, part)}, {kind} 0.0]"
            )
        elif len(argument) == 1:
            argument = out.variable("i8", str(ord(argument)))
        pointers.append(f"ptr {argument}")
    address, _ = _routine(library, _PREFIXES[dtype.char] + name)
    function = out.let(f"inttoptr i64 {address} to ptr")
    out.do(f"call void {function}({', '.join(pointers)})")


def _as_given(a: Ref) -> tuple[str, int | None]:
    return ("N", _columns(a)) if _columns(a) else ("T", _columns(a.mT))


def gemm(a: Ref, b: Ref, c: Ref) -> str:
    """c = a @ b, where rows of `c` are contiguous. BLAS computes cᵀ = bᵀ aᵀ."""
    out, (m, k), n = Writer(), a.shape[-2:], b.shape[-1]
    (first, ldb), (second, lda) = _as_given(b.mT), _as_given(a.mT)
    with out.each(c.shape[:-2], [a, b, c]) as (pa, pb, pc):
        options, operands = (first, second, n, m, k), (pb, ldb, pa, lda)
        _call(out, "blas", "gemm", c.dtype, *options, 1.0, *operands, 0.0, pc, _columns(c.mT))
    return out.function()


def trsm(a: Ref, x: Ref, lower: bool, unit: bool) -> str:
    """x = a⁻¹ x. The operands are a, x, and x again."""
    out, side = Writer(), "L"
    if not _columns(x):  # solve xᵀ aᵀ = bᵀ instead
        a, x, lower, side = a.mT, x.mT, not lower, "R"
    transposed, lda = _as_given(a)
    triangle = "L" if lower == (transposed == "N") else "U"
    with out.each(x.shape[:-2], [a, x]) as (pa, px):
        options = side, triangle, transposed, "U" if unit else "N"
        _call(out, "blas", "trsm", x.dtype, *options, *x.shape[-2:], 1.0, pa, lda, px, _columns(x))
    return out.function()


def address(name: str, dtype: np.dtype) -> int:
    """Of a routine of BLAS."""
    return _routine("blas", _PREFIXES[dtype.char] + name)[0]


def lapack(
    name: str, operands: list[Ref], arguments: Any, batch: tuple[int, ...] = (), info: bool = True
) -> str:
    """Any routine, in the dtype of its first operand. With `info`, it fails unless that is 0."""
    out = Writer()
    with out.each(batch, operands) as pointers:
        remaining, status = iter(pointers), out.variable(type_of(integer()), "0")
        given = [next(remaining) if type(x) is Ref else x for x in arguments]
        _call(out, "lapack", name, operands[0].dtype, *given, *[status] * info)
        out.fail_unless(_succeeded(out, status))
    return out.function()


def _succeeded(out: Writer, info: str) -> str:
    kind = type_of(integer())
    return out.let(f"icmp eq {kind} {out.load(kind, info)}, 0")


def potrf(a: Ref) -> str:
    """The lower Cholesky factor of the column-major `a` in its place, with zeros above."""
    out, n, step = Writer(), a.shape[-1], a.dtype.itemsize
    with out.each(a.shape[:-2], [a]) as (pa,):
        info = out.variable(type_of(integer()), "0")
        _call(out, "lapack", "potrf", a.dtype, "L", n, pa, n, info)
        out.fail_unless(_succeeded(out, info))
        with out.loop(n, 1) as j, out.loop(j) as i:
            above = out.stepped(out.stepped(pa, j, n * step), i, step)
            out.store(type_of(a.dtype), "0.0", above)
    return out.function()


def getrf(a: Ref, order: Ref, signs: Ref, pivots: Ref) -> str:
    """LU factors in the place of `a`, the `order` of its rows in them, and the determinant's sign.

    The operands are `a`, and then all four. `pivots` is working memory.
    """
    out, n, kind = Writer(), a.shape[-1], type_of(a.dtype)
    with out.each(a.shape[:-2], [a, a, order, signs, pivots]) as (pa, _, rows, result, swaps):
        info = out.variable(type_of(integer()), "0")
        _call(out, "lapack", "getrf", a.dtype, n, n, pa, n, swaps, info)
        sign = out.variable(kind, out.let(f"uitofp i1 {_succeeded(out, info)} to {kind}"))
        with out.loop(n) as i:
            out.store("i64", i, out.stepped(rows, i, 8))
        with out.loop(n) as i:
            row = out.load(type_of(pivots.dtype), out.stepped(swaps, i, pivots.dtype.itemsize))
            row = out.let(f"sext i32 {row} to i64") if pivots.dtype == np.int32 else row
            row = out.let(f"sub i64 {row}, 1")
            places = [out.stepped(rows, each, 8) for each in (i, row)]
            for place, number in zip(places, [out.load("i64", p) for p in reversed(places)]):
                out.store("i64", number, place)
            swapped = out.let(f"icmp ne i64 {row}, {i}")
            pivot = out.load(kind, out.stepped(pa, i, (n + 1) * a.dtype.itemsize))
            flips = out.let(f"xor i1 {swapped}, {out.let(f'fcmp olt {kind} {pivot}, 0.0')}")
            factor = out.let(f"select i1 {flips}, {kind} -1.0, {kind} 1.0")
            out.store(kind, out.let(f"fmul {kind} {out.load(kind, sign)}, {factor}"), sign)
        out.store(kind, out.load(kind, sign), result)
    return out.function()
