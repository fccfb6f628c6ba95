"""Two settings of the process that a tape's pattern of allocation depends on."""

import gc
from functools import cache

import numpy as np

_RARELY = 1000  # collections of the middle generation for each full one; Python's default is 10
_usual: int | None = None


@cache
def keep_freed_memory() -> None:
    """Freeing one large block teaches glibc to reuse large blocks, up to 64 MB of them.

    Otherwise it hands each large temporary back to the system, and the page faults of the next
    one cost more than its arithmetic. The block is never touched, so it costs nothing elsewhere.
    """
    np.empty(31 * 2**20, np.uint8)


def postpone_full_collections() -> None:
    """A growing tape sets off scans of the whole heap, which find nothing in it to free.

    They cost a quarter of a long loop's time. Young garbage is still collected as usual.
    """
    global _usual
    young, middle, full = gc.get_threshold()
    if 0 < full < _RARELY:
        _usual = full
        gc.set_threshold(young, middle, _RARELY)


def resume_full_collections() -> None:
    young, middle, full = gc.get_threshold()
    if full == _RARELY and _usual is not None:
        gc.set_threshold(young, middle, _usual)
