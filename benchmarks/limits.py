"""What limits the workloads on which a compiled gradient takes more than half of JAX's time.

Each row sets the compiled value and gradient beside a probe that does only the part of the work
which the machine cannot do faster. Both are the least CPU time of many calls on one core.

Name workloads as arguments to run only those.
"""

import os
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

import autodiff as ad
from harness.workload import load

SECONDS = 0.3


def least(function):
    """Seconds for one call."""
    function()
    times = []
    while sum(times) < SECONDS:
        start = time.thread_time()
        for _ in range(10):
            function()
        times.append(time.thread_time() - start)
    return min(times) / 10


def at_peak(multiplications, dtype):
    """The time of so many multiply-adds, at the speed of BLAS on a large square product."""
    a, b, c = np.ones((3, 768, 768), dtype)
    return multiplications * least(partial(np.matmul, a, b, out=c)) / len(a) ** 3


def mlp(workload):
    layers = [workload.BATCH * m * n for m, n in pairwise(workload.SIZES)]
    # Each layer has a product forward and two backward, but the images need no gradient.
    yield "BLAS: its products at peak speed", at_peak(3 * sum(layers) - layers[0], np.float32)


def gmm(workload):
    count = 2 * workload.K * workload.N * workload.D**2
    yield "BLAS: its two products at peak speed", at_peak(count, np.float64)
    saved = np.ones((2, workload.K * workload.N * workload.D))

    def passes():
        saved[...] = 2.0
        saved.max()

    yield "bandwidth: saving two arrays and reading them back", least(passes)


def logsumexp(workload):
    (x,) = workload.inputs()
    out = np.empty_like(x)

    def passes():
        x.max()
        np.negative(x, out=out)
        np.add(out, x, out=out)

    yield "bandwidth: three passes in NumPy, without exp", least(passes)
    rows, in_cache = 500, ad.jit(lambda a, b: np.exp(a[:, None] + b).sum())
    yield (
        "arithmetic: its exponentials in cache",
        least(partial(in_cache, x[:rows], x[: len(x) // rows])),
    )


def heat(workload):
    saved = np.ones((workload.STEPS, workload.SIZE**2))
    u, rate, change, total = np.ones((4, saved.shape[1]))

    def passes():
        """A step's kernels read ten arrays and write six, one of which is saved."""
        for row in saved:
            np.maximum(u, rate, out=row)
            np.negative(u, out=change)
            np.maximum(u, change, out=u)
        for row in saved[::-1]:
            np.maximum(total, row, out=total)
            np.negative(rate, out=change)
            np.maximum(u, change, out=u)

    yield "bandwidth: as many reads and writes in NumPy", least(passes)


def wave(workload):
    arrays = np.ones((10, workload.SIZE**2))

    def passes():
        """A step reads or writes 11 arrays forward, as many when it is recomputed, and 20 back."""
        for i in range(42 // 3):
            np.maximum(arrays[i % 10], arrays[(i + 3) % 10], out=arrays[(i + 7) % 10])

    yield "bandwidth: as many reads and writes in NumPy", workload.STEPS * least(passes)


def ode(workload):
    # In either pass, 21 operations of a step each wait for the one before.
    chain = np.ones(2 * 21 * workload.STEPS)
    yield "latency: as many dependent additions", least(partial(ad.jit(np.cumsum), chain))


def main():
    print("| Workload | Compiled | Limit | Its time | Share |\n| --- | --: | --- | --: | --: |")
    for probes in (mlp, gmm, logsumexp, heat, ode, wave):
        if (name := probes.__name__) in (sys.argv[1:] or [name]):
            workload = load(next(Path(__file__).parent.glob(f"*/{name}.py")))
            gradient = ad.jit(ad.value_and_grad(workload.objective))
            ours = least(partial(gradient, *workload.inputs()))
            for limit, floor in probes(workload):
                cells = (
                    f"{1e6 * ours:.0f} µs",
                    limit,
                    f"{1e6 * floor:.0f} µs",
                    f"{floor / ours:.0%}",
                )
                print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
