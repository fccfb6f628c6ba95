"""The native dispatcher, which runs a table without the GIL.

It first fills in the pointers into the call's own arrays, which it reads from a tuple of them.
"""

from functools import cache
from typing import Any, NamedTuple

from autodiff.compiler.kernels import llvm
from autodiff.compiler.kernels.writer import ENTRY, Writer
from autodiff.compiler.runtime.python_api import (
    FIRST_ITEM,
    api,
    array_test_code,
    as_bool,
    builtin,
    data_of,
)

_RUN = f"{ENTRY}.run"
_AHEAD = 8192  # bytes of a table that are fetched early, since a long one outgrows the caches


class Dispatcher(NamedTuple):
    """The dispatcher's entry points."""

    run: Any
    """`run(header, arrays)` returns False at the table's end, and True if a row stopped it.

    `header` is the address of four words: the row to start at, and the table's end; then the start
    and the end of the patches, each a word's address, a position in `arrays`, and an offset. After
    a stop, the first word is the row that stopped. If `arrays` is None, nothing is patched.
    """
    stop: int  # a kernel that only stops the table, for Python to step in
    keep_alive: Any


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
            array = out.load("ptr", out.stepped(out.shifted("%arrays", FIRST_ITEM), position, 8))
            out.store("ptr", out.shifted(data_of(out, array), offset), out.load("ptr", words))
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


def _entry_code() -> str:
    """The dispatcher as a Python builtin, which costs a fifth of a call through ctypes."""
    out = Writer()
    header = out.let(f"call ptr {api('PyLong_AsVoidPtr')}(ptr {out.operand(0)})")
    given = out.let(f"icmp ne ptr {out.operand(1)}, inttoptr (i64 {id(None)} to ptr)")
    arrays = out.let(f"select i1 {given}, ptr {out.operand(1)}, ptr null")
    thread = out.let(f"call ptr {api('PyEval_SaveThread')}()")
    status = out.let(f"call i32 {_RUN}(ptr {header}, ptr {arrays})")
    out.do(f"call void {api('PyEval_RestoreThread')}(ptr {thread})")
    raised = out.let(f"call ptr {api('PyErr_Occurred')}()")  # by a ufunc's loop
    with out.when(out.let(f"icmp ne ptr {raised}, null"), rarely=True):
        out.do(f"ret ptr null\n{out.label()}:")
    return as_bool(out, out.let(f"icmp ne i32 {status}, 0")) + _run_code().replace(ENTRY, _RUN)


@cache
def dispatcher() -> Dispatcher:
    # One module for all that a first call needs, since LLVM takes milliseconds to start on one.
    entry = _entry_code()
    natives = llvm.host().compile([Writer().function("1"), entry, array_test_code()])
    return Dispatcher(builtin(entry), natives[0].address, natives)
