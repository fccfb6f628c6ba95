"""Large kernels that work row by row take turns on blocks of rows."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.compiler.passes import blocking, chunks
from autodiff.compiler.passes.fusion import fuse
from tests.compiler.ir_text import assert_rewrites, parse
from tests.compiler.tools import assert_same, calls_of, compiled


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocking, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(chunks, "CHUNK_WORK", 2000)


def test_a_matrix_is_read_once_and_its_product_shrinks():
    assert_rewrites(
        lambda steps: blocking.block(fuse(steps)),
        """
        b1[640:1, 1000:0] += b0[640, 1000]
        t2[640] = sin b1[640]
        t3[640, 1000] = multiply b0[640, 1000], t2[640:1, 1000:0]
        b4[640:0, 1000:1] += t3[640, 1000]
        """,
        """
        20 blocks:
          fused over 32 x 1000:
            b1[32:1, 1000:0] += b0[32, 1000]
          fused over 32:
            t8[32] = sin b1[32]
          fused over 32 x 1000:
            t9[32, 1000] = multiply b0[32, 1000], t8[32:1, 1000:0]
            b4[32:0, 1000:1] += t9[32, 1000]
        """,
    )


@pytest.mark.parametrize(
    "reader",
    [
        "b2[999, 1000] = cos b1+1000[999, 1000]",
        "b2[1000, 1000] = cos b1[1000:1, 1000:1000]",
        "b2[1000, 1000] = cos b1+999000[1000:-1000, 1000:1]",
        "b2[1000, 1000] = cos b1[1000:0, 1000:1]",
    ],
    ids=["shifted", "transposed", "reversed", "first row"],
)
def test_a_kernel_that_needs_other_rows_waits(reader):
    kernels = fuse(parse(f"b1[1000, 1000] = sin b0[1000, 1000]\n{reader}")[0])
    assert blocking.block(kernels) == kernels


def test_a_network_needs_no_memory_for_its_layers(small_blocks):
    def loss(weights, x):
        return np.mean(np.tanh(np.tanh(x @ weights[0]) @ weights[1]) ** 2)

    rng, gradient = np.random.default_rng(0), ad.value_and_grad(loss)
    f, weights, x = compiled(gradient), rng.normal(size=(2, 20, 20)), rng.normal(size=(4001, 20))
    assert_same(f(weights, x), gradient(weights, x))
    assert f.jitted.replays[0].executable.table.arena_size < x.nbytes


def test_a_failed_check_in_a_late_block_is_noticed(small_blocks):
    def function(x):
        sums = np.sin(x).sum(axis=1)
        return x[np.arange(640), (sums * x[:, 0]).astype(int)] * np.cos(x - sums[:, None]).sum(1)

    f, x = compiled(function), np.full((640, 20), 0.1)
    assert_same(f(x), function(x))
    assert any("blocks" in call.name for call in calls_of(f.jitted))
    x[-1, 0] = 100
    with pytest.raises(IndexError):
        f(x)


def random_rows(rng, rows):
    """A function of a tall matrix and a square one, most of whose steps go row by row."""
    labels = rng.integers(rows, size=rows)

    def overwrite(u, v, w):
        u[:, 2:] += v[:, :-2]
        return u

    steps = [
        lambda u, v, w: np.tanh(u @ w) + v,
        lambda u, v, w: np.sin(u @ w.T),
        lambda u, v, w: np.exp(np.sin(u) - v.max(axis=1, keepdims=True)),
        lambda u, v, w: u * np.cos(v @ w[0])[:, None],
        lambda u, v, w: u - v.mean(axis=0),
        lambda u, v, w: u @ np.tanh(u.T @ v / rows),
        lambda u, v, w: v @ np.cos(u.T @ u / rows) / 9,
        lambda u, v, w: u[labels] + v[::-1],
        lambda u, v, w: np.sin(u.reshape(-1, 2, 10) @ w[:10, :10]).reshape(v.shape),
        lambda u, v, w: np.sin(u.reshape(-1, 4, 5) @ v.reshape(-1, 5, 4)).sum((1, 2))[:, None] + u,
        overwrite,
    ]
    statements = [(rng.choice(steps), *rng.integers(2, size=3)) for _ in range(4)]

    def function(x, w):
        arrays = [x * 1.0, np.sin(x)]
        for step, target, first, second in statements:
            arrays[target] = step(arrays[first], arrays[second], w)
        return np.sum(arrays[0] * arrays[1])

    return function


@pytest.mark.parametrize(
    "seed", [0, *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 16)]]
)
def test_random_row_programs(seed, small_blocks):
    rng, rows = np.random.default_rng(seed), [640, 601][seed % 2]
    gradient = ad.value_and_grad(random_rows(rng, rows), argnums=(0, 1))
    x, w = rng.normal(size=(rows, 20)), rng.normal(size=(20, 20)) / 5
    assert_same(compiled(gradient)(x, w), gradient(x, w), slack=100)
