"""Worker threads, which share the chunks of a large kernel with the thread that runs the table.

The caller takes chunks like any worker, so it never waits for one to wake. Workers spin for a
moment after a job and then sleep, which leaves the cores to BLAS. They are native threads that
never touch Python, and a forked child starts its own.
"""

import ctypes
import os
import threading
from functools import cache

import numpy as np

from autodiff.compiler.kernels.writer import Writer
from autodiff.compiler.runtime.python_api import api, immortal

_MOST_WORKERS = 31
_SPINS = 200_000  # about 100 µs

# Words of the shared state, a cache line apart where threads fight over them.
_BUSY, _WORKERS, _KERNEL, _OPERANDS, _TICKET, _DONE, _FAILED, _SEATS = 0, 1, 2, 3, 8, 16, 17, 24
_state = np.zeros(_SEATS + 2 * _MOST_WORKERS, np.int64)  # a seat is: asleep or not, and a lock
_starting = threading.Lock()
_started = False


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    most = min(cores or 1, _MOST_WORKERS + 1)
    return max(1, min(most, int(limit) if limit.isdigit() else most))


@cache
def seats() -> int:
    """How many threads may ever share a kernel. It is told the number of the one that runs it."""
    return thread_count()


def _word(number: int) -> str:
    return f"inttoptr (i64 {_state.ctypes.data + 8 * number} to ptr)"


def _take_chunks(out: Writer, took: str, seat: str) -> None:
    """Run chunks while there are any. The ticket counts down how many nobody has taken."""
    again, have, won, none = (out.label() for _ in range(4))
    out.do(f"br label %{again}\n{again}:")
    left = out.let(f"load atomic i64, ptr {_word(_TICKET)} acquire, align 8")
    out.do(f"br i1 {out.let(f'icmp sgt i64 {left}, 0')}, label %{have}, label %{none}\n{have}:")
    chunk = out.let(f"sub i64 {left}, 1")
    swap = out.let(f"cmpxchg ptr {_word(_TICKET)}, i64 {left}, i64 {chunk} acq_rel acquire")
    swapped = out.let(f"extractvalue {{i64, i1}} {swap}, 1")
    out.do(f"br i1 {swapped}, label %{won}, label %{again}\n{won}:")
    kernel, operands = out.load("ptr", _word(_KERNEL)), out.load("ptr", _word(_OPERANDS))
    status = out.let(f"call i32 {kernel}(ptr {operands}, i64 {chunk}, i64 {seat})")
    out.let(f"atomicrmw or ptr {_word(_FAILED)}, i32 {status} monotonic")
    out.let(f"atomicrmw add ptr {_word(_DONE)}, i64 1 release")
    out.store("i64", "0", took)
    out.do(f"br label %{again}\n{none}:")


def _spread_code() -> str:
    """A kernel whose operands are another kernel, its number of chunks, and its operands."""
    out = Writer()
    kernel, chunks = out.operand(0), out.load("i64", out.shifted("%operands", 8))
    operands, workers = out.shifted("%operands", 16), out.load("i64", _word(_WORKERS))
    with out.when(out.let(f"icmp sgt i64 {workers}, 0")):
        busy = out.let(f"atomicrmw xchg ptr {_word(_BUSY)}, i64 1 acquire")
        with out.when(out.let(f"icmp eq i64 {busy}, 0")):
            out.store("ptr", kernel, _word(_KERNEL))
            out.store("ptr", operands, _word(_OPERANDS))
            out.store("i64", "0", _word(_DONE))
            out.store("i32", "0", _word(_FAILED))
            out.do(f"store atomic i64 {chunks}, ptr {_word(_TICKET)} seq_cst, align 8")
            with out.loop(workers) as worker:
                seat = out.stepped(_word(_SEATS), worker, 16)
                asleep = out.let(f"atomicrmw xchg ptr {seat}, i64 0 seq_cst")
                with out.when(out.let(f"icmp ne i64 {asleep}, 0")):
                    lock = out.load("ptr", out.shifted(seat, 8))
                    out.do(f"call void {api('PyThread_release_lock')}(ptr {lock})")
            _take_chunks(out, out.variable("i64", "0"), "0")
            out.do("br label %wait\nwait:")
            done = out.let(f"load atomic i64, ptr {_word(_DONE)} acquire, align 8")
            out.do(
                f"br i1 {out.let(f'icmp eq i64 {done}, {chunks}')}, label %all, label %wait\nall:"
            )
            failed = out.load("i32", _word(_FAILED))
            out.do(f"store atomic i64 0, ptr {_word(_BUSY)} release, align 8")
            out.do(f"ret i32 {failed}\n{out.label()}:")
    with out.loop(chunks) as chunk:  # alone, or another table has the workers
        status = out.let(f"call i32 {kernel}(ptr {operands}, i64 {chunk}, i64 0)")
        out.fail_unless(out.let(f"icmp eq i32 {status}, 0"))
    return out.function()


def _worker_code() -> str:
    out = Writer()
    idle = out.variable("i64", "0")
    address = out.let("ptrtoint ptr %seat to i64")
    distance = out.let(f"sub i64 {address}, {_state.ctypes.data + 8 * (_SEATS - 2)}")
    number = out.let(f"udiv i64 {distance}, 16")  # from 1, since the caller has 0
    out.do("br label %forever\nforever:")
    _take_chunks(out, idle, number)
    spins = out.let(f"add i64 {out.load('i64', idle)}, 1")
    out.store("i64", spins, idle)
    with out.when(out.let(f"icmp sgt i64 {spins}, {_SPINS}")):
        out.do("store atomic i64 1, ptr %seat seq_cst, align 8")
        lock = out.load("ptr", out.shifted("%seat", 8))
        out.let(f"call i32 {api('PyThread_acquire_lock')}(ptr {lock}, i32 1)")
        out.store("i64", "0", idle)
    out.do("br label %forever\nnever:")
    return out.function(parameters="ptr %seat")


@cache
def spread() -> int:
    return immortal(_spread_code(), _state)  # workers may run on while the interpreter shuts down


def start_workers() -> None:
    global _started
    if _started:
        return
    with _starting:
        count = 0 if _started else min(seats(), thread_count()) - 1
        _started = True
        if not count:
            return
        code, word = immortal(_worker_code(), _state), ctypes.c_void_p
        allocate = ctypes.PYFUNCTYPE(word)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(word, word, ctypes.c_int)(
            ("PyThread_acquire_lock", ctypes.pythonapi)
        )
        start = ctypes.PYFUNCTYPE(word, word, word)(("PyThread_start_new_thread", ctypes.pythonapi))
        for seat in range(_SEATS, _SEATS + 2 * count, 2):
            _state[seat + 1] = lock = allocate()
            acquire(lock, 1)
            start(code, _state.ctypes.data + 8 * seat)
        _state[_WORKERS] = count


def _forget_workers() -> None:
    global _started, _starting
    _state[:], _started, _starting = 0, False, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
