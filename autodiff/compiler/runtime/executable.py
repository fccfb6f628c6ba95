"""Running a table, with Python stepping in for callbacks."""

import ctypes
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from autodiff.compiler.ir.steps import Callback, Ref, extent
from autodiff.compiler.ir.table import Launch, Table
from autodiff.compiler.runtime import threads
from autodiff.compiler.runtime.dispatcher import dispatcher
from autodiff.compiler.runtime.table import aligned_bytes


class _Instance:
    """A table with an arena of its own. Each thread that is running needs one."""

    def __init__(self, table: Table) -> None:
        self.arena = aligned_bytes(table.arena_size)
        self.words = table.words + table.in_arena * self.arena.ctypes.data
        self.view = memoryview(self.words)  # faster to index
        self.start = self.words.ctypes.data
        self.patches = table.patches * (8, 1, 1) + (self.start, 0, 0)
        first_patch = self.patches.ctypes.data
        self.end = self.start + self.words.nbytes
        bounds = self.start, self.end, first_patch, first_patch + self.patches.nbytes
        self.header = (ctypes.c_int64 * 4)(*bounds)
        self.header_address = ctypes.addressof(self.header)
        # By row: its Launch, and for a callback the pointers and the arrays made from them.
        self.stops: dict[int, list[Any]] = {}


class Executable:
    """A table that is ready to run, on any number of threads at once."""

    def __init__(self, table: Table, keep_alive: Any) -> None:
        self.table, self._keep_alive = table, keep_alive
        self.calls = list(dict.fromkeys(call for rows in table.bodies for _, call in rows))
        self._threaded = any(call.chunks > 1 for call in self.calls)
        self._idle: list[_Instance] = []
        self._run = dispatcher().run

    def run(self, arrays: tuple[np.ndarray, ...]) -> Launch | None:
        """Returns the Launch that failed, if one did."""
        try:
            instance = self._idle.pop()
        except IndexError:
            instance = _Instance(self.table)
        if self._threaded:
            threads.start_workers()
        failed = self._resume(instance) if self._run(instance.header_address, arrays) else None
        self._idle.append(instance)  # after an exception, the next call makes a new one
        return failed

    @np.errstate(all="ignore")
    def _resume(self, instance: _Instance) -> Launch | None:
        """Run the rest of a table that has stopped."""
        while (failed := self._step_in(instance)) is None:
            if not self._run(instance.header_address, None):
                break
        instance.header[0] = instance.start
        return failed

    def _step_in(self, instance: _Instance) -> Launch | None:
        """Deal with the row that stopped the table, and move past it."""
        word = (instance.header[0] - instance.start) // 8
        stop = instance.stops.get(word)
        if stop is None:
            stop = instance.stops[word] = [self.table.call_at(word), None, None]
        call, end = stop[0], word + instance.view[word + 1] // 8
        instance.header[0] = instance.start + 8 * end
        if call is None or call.callback is None:
            return call
        pointers = instance.view[word + 2 : end].tolist()
        if pointers != stop[1]:
            refs = call.callback.reads + call.callback.writes
            stop[1:] = pointers, list(map(_array_at, pointers, refs))
        return None if _call_back(call.callback, stop[2]) else call

    def profile(self, arrays: tuple[np.ndarray, ...]) -> Iterator[tuple[Launch, float]]:
        """Run row by row, and time each. The clock adds a fraction of a microsecond to a row."""
        instance = _Instance(self.table)
        header = instance.header
        if self._run(instance.header_address, arrays):  # this patches, and warms the caches
            self._resume(instance)
        for start, rows in zip(self.table.starts.tolist(), self.table.bodies):
            for offset, call in rows:
                header[0] = header[1] = instance.start + 8 * (start + offset)
                before = perf_counter()
                self._run(instance.header_address, None)
                overhead = perf_counter() - before
                header[1] += int(instance.words[start + offset + 1])
                before = perf_counter()
                if self._run(instance.header_address, None) and self._step_in(instance):
                    return
                yield call, max(perf_counter() - before - overhead, 0.0)


def _array_at(address: int, ref: Ref) -> np.ndarray:
    if not ref.size:
        return np.empty(ref.shape, ref.dtype)
    low, high = extent(ref.shape, ref.strides)
    memory = (ctypes.c_char * (high - low + ref.dtype.itemsize)).from_address(address + low)
    return np.ndarray(ref.shape, ref.dtype, memory, -low, ref.strides)


def _call_back(callback: Callback, arrays: list[np.ndarray]) -> bool:
    """False if the operation does not do what it did when it was recorded."""
    count = len(callback.kinds)
    inputs = [x if k is np.ndarray else k(x[()]) for x, k in zip(arrays, callback.kinds)]
    try:
        results = callback.primitive.function(*inputs, **callback.attrs)
    except Exception:
        return False  # the eager run that follows raises it, with the user's line
    results = results if type(results) is tuple else (results,)
    if len(results) != len(arrays) - count:
        return False
    for target, result in zip(arrays[count:], map(np.asarray, results)):
        if result.shape != target.shape or result.dtype != target.dtype:
            return False
        target[...] = result
    return True
