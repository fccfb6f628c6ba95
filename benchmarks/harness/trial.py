"""The measuring process: one tool on one workload."""

import contextlib
import ctypes
import math
import os
import sys
import time
import traceback
from pathlib import Path

import numpy as np

from harness.tools import TOOLS
from harness.workload import leaves, load, map_leaves

BATCH_SECONDS = 0.005
MEMORY_LIMIT = 6 * 2**30


def memory_status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def limit_memory():
    """Make a runaway allocation fail in this process instead of exhausting the machine."""
    with contextlib.suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))


def measure_once(function):
    """Return the seconds a call takes, and the resident bytes it adds at its peak (glibc only)."""
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = memory_status("VmRSS")
    except OSError:
        before = None
    start = time.perf_counter()
    function()
    seconds = time.perf_counter() - start
    return seconds, None if before is None else max(memory_status("VmHWM") - before, 0)


def last_element_bits(array):
    """Return a writable view of the last element of `array` as an integer."""
    return memoryview(array.reshape(-1)[-1:].view(f"i{array.itemsize}"))


class Trial:
    """One tool on one workload."""

    def __init__(self, tool, path, points):
        self.forward_only = tool == "numpy"
        self.call, self.convert = TOOLS[tool].build(load(path))
        self.points = points
        self.buffers = map_leaves(np.copy, points)
        self.order = (0, 1)
        self.pairs_per_batch = 1
        self.pairs_timed = 0
        self._refill()

    def _refill(self):
        sources = leaves([self.points[index] for index in self.order])
        for buffer, source in zip(leaves(self.buffers), sources, strict=True):
            buffer[...] = source
        self.args = [self.convert(args) for args in self.buffers]

    def one_call(self):
        return measure_once(lambda: self.call(*self.args[0]))

    def answers(self):
        """Swap the contents of the two sets of inputs; return (value, gradient) at each point."""
        self.order = self.order[::-1]
        self._refill()
        outputs = [self.call(*args) for args in self.args]
        for buffers, index in zip(self.buffers, self.order, strict=True):
            if not all(map(np.array_equal, leaves(buffers), leaves(self.points[index]))):
                raise RuntimeError("the call changed its arguments")
        answers = []
        for value, gradient in (outputs[index] for index in self.order):
            parts = None if self.forward_only else [np.asarray(g) for g in leaves(gradient)]
            answers.append((np.asarray(value), parts))
        return answers

    def fastest_batch(self, seconds):
        """Run batches for about `seconds`, and return the least time per call.

        One parameter moves by one unit in the last place before each call.
        """
        call, (first, second) = self.call, self.args
        first_bits, second_bits = (last_element_bits(leaves(b[0])[-1]) for b in self.buffers)
        first_bits[0] += self.pairs_timed
        second_bits[0] += self.pairs_timed
        best, deadline = math.inf, time.perf_counter() + seconds
        while True:
            start = time.perf_counter()
            for _ in range(self.pairs_per_batch):
                first_bits[0] += 1
                call(*first)
                second_bits[0] += 1
                call(*second)
            end = time.perf_counter()
            self.pairs_timed += self.pairs_per_batch
            best = min(best, (end - start) / (2 * self.pairs_per_batch))
            if end - start < BATCH_SECONDS / 2:
                self.pairs_per_batch *= 2
            if end >= deadline:
                return best


def serve(connection):
    """Build a Trial from the first request, then run its methods on request.

    A reply is (result, None), or (traceback, one-line description) after an exception.
    """
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    limit_memory()
    trial = None
    with contextlib.suppress(EOFError):
        while True:
            method, args = connection.recv()
            try:
                if method == "start":
                    trial, reply = Trial(*args), None
                else:
                    reply = getattr(trial, method)(*args)
                connection.send((reply, None))
            except Exception as error:
                message = str(error).strip().partition("\n")[0][:160]
                connection.send((traceback.format_exc(), f"{type(error).__name__}: {message}"))
