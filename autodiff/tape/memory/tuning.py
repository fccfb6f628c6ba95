"""What the tape asks of Python's memory management: three settings, and who holds an array."""

import gc
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from sys import getrecursionlimit, getrefcount, setrecursionlimit
from typing import Any

import numpy as np

_RARELY = 2003, 200, 100  # the first is odd, to tell it from a user's own choice
_usual: tuple[int, int, int] | None = None
_DEEPER = 4003  # odd for the same reason
_usual_depth = 0


@cache
def keep_freed_memory() -> None:
    """Teach glibc to reuse large blocks, up to 64 MB of them, by freeing one.

    Otherwise it hands each large temporary back to the system, and the page faults of the next
    one cost more than its arithmetic. The block is never touched, so it costs nothing elsewhere.
    """
    np.empty(31 * 2**20, np.uint8)


def raise_limits() -> None:
    """Raise the garbage collector's thresholds and the recursion limit, while a tape is open.

    A growing tape sets off scans of older objects in vain, for a quarter of a long loop's time.
    Young garbage, which may hold large arrays, is still collected about as often as Python 3.13
    does. Followed code has up to three of our frames between each two of its own.
    """
    global _usual, _usual_depth
    if 0 < (thresholds := gc.get_threshold())[0] < _RARELY[0]:
        _usual = thresholds
        gc.set_threshold(*map(max, thresholds, _RARELY))
    if (limit := getrecursionlimit()) < _DEEPER:
        _usual_depth = limit
        setrecursionlimit(_DEEPER)


def restore_limits() -> None:
    if _usual is not None and gc.get_threshold()[0] == _RARELY[0]:
        gc.set_threshold(*_usual)
    if _usual_depth and getrecursionlimit() == _DEEPER:
        setrecursionlimit(_usual_depth)


@cache
def capacity() -> float:
    """The bytes that this process could hold at most: the machine's, or a limit that was set."""
    limits = [np.inf]
    with suppress(AttributeError, ValueError, OSError):  # Windows has no `sysconf`
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ImportError):
        import resource

        limits += [resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)


def is_unshared(holder: Any, key: Any) -> bool:
    """Whether `holder[key]` is a writable plain array whose memory nothing else refers to."""
    if type(holder[key]) is not np.ndarray or getrefcount(holder[key]) > _HELD_ONCE:
        return False
    flags = holder[key].flags
    return bool(flags.owndata and flags.writeable)


_HELD_ONCE = (lambda holder: getrefcount(holder[0]))([object()])
