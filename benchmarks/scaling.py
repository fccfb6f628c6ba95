"""Time and memory at ten times the size, as ratios. A linear job should stay under 12.

Each measurement runs in a fresh process. Memory is the peak of resident memory that the calls add,
so it counts the tape, the trace and the compiled arena alike. It needs Linux.
"""

import multiprocessing
import sys
import time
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


JOBS = {fill_and_read: 10_000, time_steps: 10_000, whole_arrays: 4_000_000}


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def seconds(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def measure(job, size, compiled):
    x = np.linspace(0.0, 1.0, size)
    ad.jit(ad.grad(job))(x[:50])  # imports, the source rewrite and LLVM's start are not the job
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    if compiled:
        gradient = ad.jit(ad.grad(job))
        first = seconds(gradient, x)[0]
        times = {"first call": first, "later call": min(seconds(gradient, x)[0] for _ in range(9))}
    else:
        forward, (_, pullback) = seconds(ad.vjp, job, x)
        times = {"forward": forward, "backward": seconds(pullback, 1.0)[0]}
    return times, resident("VmHWM") - before


def main():
    print(f"{'job':15}{'mode':10}{'measure':12}{'n':>12}{'10 n':>12}{'ratio':>7}")
    context = multiprocessing.get_context("spawn")
    for job, size in JOBS.items():
        if sys.argv[1:] and job.__name__ not in sys.argv:
            continue
        for mode in ("eager", "jit"):
            with context.Pool(1, maxtasksperchild=1) as pool:
                small, large = (
                    pool.apply(measure, (job, n, mode == "jit")) for n in (size, 10 * size)
                )
            rows = [(name, 1e3 * t, 1e3 * large[0][name], "ms") for name, t in small[0].items()]
            for name, a, b, unit in [*rows, ("memory", small[1] / 1e6, large[1] / 1e6, "MB")]:
                print(
                    f"{job.__name__:15}{mode:10}{name:12}{a:9.2f} {unit}{b:9.2f} {unit}{b / a:7.1f}"
                )


if __name__ == "__main__":
    main()
