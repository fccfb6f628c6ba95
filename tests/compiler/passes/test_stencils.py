"""Shifted loops are split at their edges, so that their interiors fuse."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.compiler.passes.stencils import align_stencils
from tests.compiler.ir_text import assert_rewrites
from tests.compiler.tools import assert_same, calls_of, compiled


def test_edges_come_first_and_interiors_line_up():
    assert_rewrites(
        align_stencils,
        """
        b0[3000] = 0.0
        b0[2999] += b1[2999]
        b0+1[2999] += b2[2999]
        """,
        """
        b0[1] = 0.0
        b0[1] += b1[1]
        b0+2999[1] = 0.0
        b0+2999[1] += b2+2998[1]
        b0+1[2998] = 0.0
        b0+1[2998] += b1+1[2998]
        b0+1[2998] += b2[2998]
        """,
    )


def test_a_rolled_array_shrinks_to_each_box():
    assert_rewrites(
        align_stencils,
        """
        t1[1] = b0+2999[1]
        t1+1[2999] = b0[2999]
        b2[3000] = sin t1[3000]
        """,
        """
        t3[1] = b0+2999[1]
        b2[1] = sin t3[1]
        t4[2999] = b0[2999]
        b2+1[2999] = sin t4[2999]
        """,
    )


@pytest.mark.parametrize(
    "steps",
    [
        "b0[39] += b1[39]\nb0+1[39] += b2[39]",
        "b0[2999] += b1[2999]\nb2[3000] = routine 'scan' b0[3000]\nb0+1[2999] += b1[2999]",
        "t1[3000] = sin b0[3000]\nb2[2999] = add t1[2999], t1+1[2999]",
    ],
    ids=["small", "read in between", "needs its neighbour"],
)
def test_what_is_left(steps):
    assert_rewrites(align_stencils, steps)


def test_a_periodic_stencil_is_one_pass_each_way():
    def function(u):
        around = sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return np.pad(np.sin(around[1:-1, 1:-1]), 1) + u

    f, u = compiled(function), np.random.default_rng(0).normal(size=(60, 70))
    assert_same(f(u), function(u))
    assert sum(" x " in call.name and call.work > u.size for call in calls_of(f.jitted)) == 1


def random_statements(rng, shape, count):
    """A function that shifts, pads, joins and overwrites the three arrays in a list at random."""

    def window(trim):
        starts = [rng.integers(n + 1) for n in trim]
        return tuple(slice(a, a + n - t) for a, n, t in zip(starts, shape, trim))

    def statement():
        trim, axis = rng.integers(2, size=len(shape)), rng.integers(len(shape))
        a, b, shift = window(trim), window(trim), rng.choice([-2, -1, 1])
        widths = [(s.start, n - s.stop) for s, n in zip(a, shape)]

        def add(u, v):
            u[a] += 0.5 * v[b] * u[b]
            return u

        def assign(u, v):
            u[a] = np.sin(v[b])
            return u

        return rng.choice(
            [
                add,
                assign,
                lambda u, v: np.roll(u, shift, axis) - 0.5 * v,
                lambda u, v: np.pad(np.tanh(u[a] - v[b]), widths) + v,
                lambda u, v: u * np.cos(np.mean(v[a] * u[b])),
                lambda u, v: u - np.mean(v, axis=axis, keepdims=True),
                lambda u, v: np.flip(u, axis) + np.exp(-v * v),
            ]
        )

    statements = [(statement(), *rng.integers(3, size=3)) for _ in range(count)]

    def run(arrays):
        for step, target, first, second in statements:
            arrays[target] = step(arrays[first], arrays[second])
        return arrays

    return run


def random_stencil(rng, shape):
    statements = random_statements(rng, shape, count=6)

    def function(x, y):
        arrays = statements([x * 1.0, np.sin(y), x * y])
        return np.sum(arrays[0] * arrays[1]) + np.sum(arrays[2] ** 2)

    return function


@pytest.mark.parametrize(
    "seed", [*range(3), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 24)]]
)
def test_random_stencils(seed):
    rng, shape = np.random.default_rng(seed), [(70,), (20, 24), (12, 13, 22)][seed % 3]
    gradient = ad.value_and_grad(random_stencil(rng, shape), argnums=(0, 1))
    x, y = (np.array(rng.normal(size=shape), order=rng.choice([*"CCCF"])) for _ in range(2))
    assert_same(compiled(gradient)(x, y), gradient(x, y), slack=10)
