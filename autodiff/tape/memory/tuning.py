"""What the tape asks of Python's memory management: three settings, and who holds an array."""

import gc
from functools import cache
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


def collect_rarely() -> None:
    """Raise the garbage collector's thresholds: a growing tape sets it off in vain.

    Its scans of older objects cost a quarter of a long loop's time, so they wait. Young garbage,
    which may hold large arrays, is still collected about as often as Python 3.13 does.
    """
    global _usual
    thresholds = gc.get_threshold()
    if 0 < thresholds[0] < _RARELY[0]:
        _usual = thresholds
        gc.set_threshold(*map(max, thresholds, _RARELY))


def collect_as_usual() -> None:
    if _usual is not None and gc.get_threshold()[0] == _RARELY[0]:
        gc.set_threshold(*_usual)


def recurse_deeper() -> None:
    """Raise the recursion limit: followed code has up to three of our frames to each of its own."""
    global _usual_depth
    limit = getrecursionlimit()
    if limit < _DEEPER:
        _usual_depth = limit
        setrecursionlimit(_DEEPER)


def recurse_as_usual() -> None:
    if _usual_depth and getrecursionlimit() == _DEEPER:
        setrecursionlimit(_usual_depth)


def is_unshared(holder: Any, key: Any) -> bool:
    """Whether `holder[key]` is a writable plain array whose memory nothing else refers to."""
    if type(holder[key]) is not np.ndarray or getrefcount(holder[key]) > _HELD_ONCE:
        return False
    flags = holder[key].flags
    return bool(flags.owndata and flags.writeable)


_HELD_ONCE = (lambda holder: getrefcount(holder[0]))([object()])
