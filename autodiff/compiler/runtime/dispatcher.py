"""The native dispatcher, which runs a table without the GIL.

It first fills in the pointers into the call's own arrays, which it reads from a tuple of them.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.writer import Writer

# Where CPython keeps a tuple's items, and NumPy an array's data pointer.
_FIRST_ITEM, _DATA = tuple.__basicsize__, object.__basicsize__
_AHEAD = 8192  # bytes of a table that are fetched early, since a long one outgrows the caches


class Dispatcher(NamedTuple):
    """The dispatcher's entry points."""

    run: Any
    """`run(header, id(arrays))` returns 0 at the table's end, and 1 if a row stopped it.

    The header's words are: the row to start at, and the table's end; then the start and the end
    of the patches, each a word's address, a position in `arrays`, and an offset. After a stop, the
    first word is the row that stopped. Without `arrays`, nothing is patched.
    """
    stop: int  # a kernel that only stops the table, for Python to step in
    keep_alive: Any


@cache
def knows_the_layouts() -> bool:
    """A self-test: whether tuples and arrays keep their pointers where the dispatcher looks."""
    arrays = np.empty(1), np.empty(3)[1:]

    def word(owner: object, offset: int) -> int | None:
        return ctypes.c_void_p.from_address(id(owner) + offset).value

    return ctypes.sizeof(ctypes.c_void_p) == 8 and all(
        word(arrays, _FIRST_ITEM + 8 * i) == id(array) and word(array, _DATA) == array.ctypes.data
        for i, array in enumerate(arrays)
    )


def _run_code() -> str:
    out = Writer()
    first, end, patches, patches_end = (
        out.load("i64", out.shifted("%header", 8 * i)) for i in range(4)
    )
    given = out.let("icmp ne ptr %arrays, null")
    with out.when(out.let(f"and i1 {given}, {out.let(f'icmp ne i64 {patches}, {patches_end}')}")):
        with out.loop(patches_end, patches, 24) as patch:
            words = out.let(f"inttoptr i64 {patch} to ptr")
            position, offset = (out.load("i64", out.shifted(words, 8 * i)) for i in (1, 2))
            array = out.load("ptr", out.stepped(out.shifted("%arrays", _FIRST_ITEM), position, 8))
            data = out.load("ptr", out.shifted(array, _DATA))
            out.store("ptr", out.shifted(data, offset), out.load("ptr", words))
    cursor = out.variable("i64", first)
    out.do("br label %next\nnext:")
    here = out.load("i64", cursor)
    out.do(f"br i1 {out.let(f'icmp eq i64 {here}, {end}')}, label %done, label %row\nrow:")
    row = out.let(f"inttoptr i64 {here} to ptr")
    ahead = out.shifted(row, _AHEAD)  # past the end does no harm
    out.do(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1) ;declare")
    out.store("i64", out.let(f"add i64 {here}, {out.load('i64', out.shifted(row, 8))}"), cursor)
    status = out.let(f"call i32 {out.load('ptr', row)}(ptr {out.shifted(row, 16)}, i64 0)")
    out.do(f"br i1 {out.let(f'icmp eq i32 {status}, 0')}, label %next, label %stopped\nstopped:")
    out.store("i64", here, "%header")
    out.do("ret i32 1\ndone:")
    return out.function(parameters="ptr %header, ptr %arrays")


@cache
def dispatcher() -> Dispatcher:
    run, stop = natives = llvm.host().compile([_run_code(), Writer().function("1")])
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
    return Dispatcher(signature(run.address), stop.address, natives)
