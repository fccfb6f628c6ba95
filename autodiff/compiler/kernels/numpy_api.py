"""NumPy's own C loops, called by pointer: those of any ufunc, and those that sort and search.

NumPy runs them without the GIL as well. Where a release hides one, there is no pointer, and the
operation stays a callback.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.kernels.writer import Writer

_CALL_INFO = b"numpy_1.24_ufunc_call_info"
_GET_ARRAY_FUNCTIONS = 365  # in NumPy's table of its C API
_SLOTS = {"argmax": 26, "sort": 33, "argsort": 36, "argmin": 46}  # in PyArray_ArrFuncs
_KINDS = {None: 0, "quicksort": 0, "stable": 2, "mergesort": 2}  # slots after the default sort

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _CallInfo(ctypes.Structure):
    """As the docstring of `np.ufunc._get_strided_loop` lays it out."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("needs_gil", ctypes.c_bool),
    )


class StridedLoop(NamedTuple):
    """The inner loop of a ufunc for some dtypes. The capsule keeps its context alive."""

    dtypes: tuple[np.dtype, ...]
    info: _CallInfo
    capsule: Any

    def call(self, out: Writer, pointers: Sequence[str], sizes: Any, strides: Any) -> None:
        """The first size and the first stride of each operand are the loop's; core axes follow."""
        rows = [_row(out, *x) for x in (("ptr", pointers), ("i64", sizes), ("i64", strides))]
        context, data = (f"ptr {_at(x)}" for x in (self.info.context, self.info.data))
        arguments = ", ".join([context, *rows, data])
        status = out.let(f"call i32 {_at(self.info.function)}({arguments})")
        out.fail_unless(out.let(f"icmp eq i32 {status}, 0"))


def _at(address: int | None) -> str:
    return f"inttoptr (i64 {address or 0} to ptr)"


def _row(out: Writer, kind: str, values: Sequence[Any]) -> str:
    row = out.variable(f"[{len(values)} x {kind}]", "poison")
    for position, value in enumerate(values):
        out.store(kind, str(value), out.shifted(row, 8 * position))
    return f"ptr {row}"


@cache  # for good, since compiled code points into the capsule
def strided_loop(ufunc: Any, *kinds: Any) -> StridedLoop | None:
    """The loop for inputs of these dtypes, or Python's types of numbers."""
    try:
        dtypes, capsule = ufunc._resolve_dtypes_and_context((*kinds, *[None] * ufunc.nout))
        ufunc._get_strided_loop(capsule)
        info = _CallInfo.from_address(_capsule_pointer(capsule, _CALL_INFO))
    except (AttributeError, TypeError, ValueError):
        return None
    return None if info.needs_gil else StridedLoop(dtypes, info, capsule)


def array_function(name: str, dtype: np.dtype, kind: Any = None, stable: Any = None) -> str | None:
    """One of the `_SLOTS` of a dtype, as LLVM text. Each takes a contiguous vector."""
    if kind not in _KINDS:
        return None
    table = _capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(_word(table, _GET_ARRAY_FUNCTIONS))
    address = _word(get(dtype), _SLOTS[name] + _KINDS["stable" if stable else kind])
    return _at(address) if address else None


def _word(address: int, position: int) -> int:
    return ctypes.c_void_p.from_address(address + 8 * position).value or 0
