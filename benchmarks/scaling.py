"""Time and memory at ten times the size, as ratios. A linear job should stay under 12.

Each figure is the least of three fresh processes on one core, with the sizes taking turns. Time is
CPU time, page faults included. Memory is the peak of resident memory that the calls add, so it
counts the tape, the trace and the compiled arena alike. The control is the job in plain NumPy,
without a gradient: its ratio is what the caches and the allocator do to anyone. It needs Linux.

Name jobs or modes as arguments to run only those.
"""

import multiprocessing
import os
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

import autodiff as ad


def fill_and_read(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = 0.5 * out[i - 1] + x[i] ** 2
    total = 0.0
    for i in range(len(x)):
        total += out[i] * x[i]
    return total


def time_steps(x):
    y = x[:2]
    for _ in range(len(x)):
        y = y + 1e-5 * np.sin(y[::-1])
    return y @ y


def whole_arrays(x):
    return np.sum(np.tanh(x[1:] - x[:-1]) ** 2) + np.log(np.sum(np.exp(x)))


def sparse_jacobian(x):
    """Banded, with one dense row and one dense column."""
    return np.append(np.diff(x, 2) + x[0] * np.exp(x[1:-1]), x @ x)


def sparse_hessian(x):
    return np.sum(np.exp(x[0] * np.diff(x) ** 2))


SPARSE = {sparse_jacobian: ad.jacobian, sparse_hessian: ad.hessian}
JOBS = {fill_and_read: 10_000, time_steps: 10_000, whole_arrays: 4_000_000}
JOBS |= dict.fromkeys(SPARSE, 100_000)
MODES = ("numpy", "eager", "jit")
REPEATS = 3


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def milliseconds(function, *args):
    start = time.process_time()
    result = function(*args)
    return 1e3 * (time.process_time() - start), result


def first_and_later(function, x):
    first, later = milliseconds(function, x)[0], []
    while len(later) < 3 or sum(later) < 500:
        later.append(milliseconds(function, x)[0])
    return {"first call": first, "later call": min(later)}


def derivative(job):
    return SPARSE[job](job, sparse=True) if job in SPARSE else ad.grad(job)


def measure(job, mode, size):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    x = np.linspace(0.0, 1.0, size)
    ad.jit(derivative(job))(x[:50])  # imports, the source rewrite and LLVM's start are not the job
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    if mode == "eager" and job in SPARSE:
        found = first_and_later(derivative(job), x)
    elif mode == "eager":
        forward, (_, pullback) = milliseconds(ad.vjp, job, x)
        found = {"forward": forward, "backward": milliseconds(pullback, 1.0)[0]}
    else:
        found = first_and_later(job if mode == "numpy" else ad.jit(derivative(job)), x)
    if mode != "numpy":
        found["memory"] = (resident("VmHWM") - before) / 1e6
    return found


def main():
    jobs = [job for job in JOBS if job.__name__ in sys.argv] or JOBS
    modes = [mode for mode in MODES if mode in sys.argv] or MODES
    print(f"{'job':17}{'mode':10}{'measure':12}{'n':>12}{'10 n':>12}{'ratio':>7}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for job, mode in product(jobs, modes):
            sizes = [JOBS[job], 10 * JOBS[job]] * REPEATS
            runs = [pool.apply(measure, (job, mode, size)) for size in sizes]
            for name in runs[0]:
                a, b = (min(run[name] for run in runs[side::2]) for side in (0, 1))
                unit = "MB" if name == "memory" else "ms"
                label = f"{job.__name__:17}{mode:10}{name:12}"
                print(f"{label}{a:9.2f} {unit}{b:9.2f} {unit}{b / a:7.1f}", flush=True)


if __name__ == "__main__":
    main()
