"""How much faster ad.parallel is on two workers than on one, when shards are heavy.

    python benchmarks/parallel_speedup.py

Each worker has one thread, and both clusters get the same two shards. The steps alternate, so that
a change in the machine's load falls on both. It needs two idle cores.
"""

import statistics
import time

import numpy as np

import autodiff as ad

ROWS, WIDTH, LAYERS, ROUNDS = 32_000, 256, 6, 5


def loss(weights, shard):
    x, y = shard
    for layer in weights:
        x = np.tanh(x @ layer)
    return np.sum((x.mean(axis=1) - y) ** 2)


def seconds(step, weights):
    start = time.perf_counter()
    step(weights)
    return time.perf_counter() - start


def main():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(ROWS, WIDTH)), rng.normal(size=ROWS)
    weights = list(rng.normal(size=(LAYERS, WIDTH, WIDTH)) / np.sqrt(WIDTH))
    with (
        ad.parallel.value_and_grad(loss, data, workers=1, shards=2) as one,
        ad.parallel.value_and_grad(loss, data, workers=2, shards=2) as two,
    ):
        np.testing.assert_equal(one(weights), two(weights))  # and the workers compile
        rounds = [(seconds(one, weights), seconds(two, weights)) for _ in range(ROUNDS)]
    slow, fast = map(statistics.median, zip(*rounds))
    print(f"{LAYERS} layers of width {WIDTH} on {ROWS} rows, median of {ROUNDS} steps")
    print(f"one worker   {slow:.3f} s\ntwo workers  {fast:.3f} s\nspeed-up     {slow / fast:.2f}")


if __name__ == "__main__":
    main()
