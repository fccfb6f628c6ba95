"""Iterations of a loop on large arrays pass over them together."""

from itertools import pairwise

import numpy as np
import pytest

import autodiff as ad
from autodiff.compiler.passes import wavefronts
from autodiff.compiler.runtime import threads
from autodiff.compiler.runtime import wavefronts as schedules
from tests.compiler import grids
from tests.compiler.passes.test_stencils import random_statements
from tests.compiler.tools import assert_same, compiled, run_script


@pytest.fixture(autouse=True)
def small_grids_count_as_large(monkeypatch):
    monkeypatch.setattr(wavefronts, "_SMALLEST_GRID", 2048)
    monkeypatch.setattr(wavefronts, "_CHUNK_BYTES", 256)


def schedules_of(f):
    return f.jitted.replays[0].executable.table.schedules


def in_other_orders(gradient, u, parts, monkeypatch):
    """The result of a replay whose tiles run backwards in each phase, as threads may have them."""
    planned = schedules.schedule

    def backwards(rows, _):
        phases, tiles, chunks = planned(rows, parts)
        pieces = np.split(chunks, tiles[1:-1])
        pieces = [x for a, b in pairwise(phases) for x in pieces[a:b][::-1]]
        return schedules.Schedule(phases, np.cumsum([0, *map(len, pieces)]), np.concatenate(pieces))

    with monkeypatch.context() as patch:
        patch.setattr(schedules, "schedule", backwards)
        return compiled(gradient)(u)


@pytest.mark.parametrize("name", grids.TIME_LOOPS)
def test_a_time_loop_has_the_same_bits_for_any_number_of_parts(name, monkeypatch):
    function, shape = grids.TIME_LOOPS[name]
    gradient, u = ad.value_and_grad(function), grids.start(shape)
    f = compiled(gradient)
    found = f(u)
    assert schedules_of(f)
    assert_same(found, gradient(u), slack=10)
    for parts in (2, 5):
        assert_same(in_other_orders(gradient, u, parts, monkeypatch), found, slack=0)


@pytest.mark.parametrize("function", [grids.heat, grids.wave, grids.periodic])
def test_the_last_iteration_starts_long_before_the_first_ends(function, monkeypatch):
    monkeypatch.setattr(threads, "seats", lambda: 1)
    f = compiled(ad.value_and_grad(function))
    f(grids.start((600, 32)))
    for schedule in schedules_of(f):
        words = schedule.chunks[:, 0]
        first, *_, last = np.flatnonzero(np.bincount(words) > 300)
        assert np.median(np.flatnonzero(words == last)) < 0.6 * len(words)
        assert np.median(np.flatnonzero(words == first)) > 0.4 * len(words)


def test_a_loop_that_may_fail_runs_in_plain_order():
    def function(u, places):
        for _ in range(6):
            u = np.sin(u[places]) + u
        return u

    f, u, places = compiled(function), grids.start((900,)), np.arange(900)[::-1].copy()
    assert_same(f(u, places), function(u, places))
    assert not schedules_of(f)


@pytest.mark.parametrize(
    "seed", [*range(2), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14)]]
)
def test_random_time_loops(seed, monkeypatch):
    rng, shape = np.random.default_rng(seed), [(40, 24), (700,), (14, 6, 22)][seed % 3]
    step = random_statements(rng, shape, count=3)

    def function(x):
        arrays = [x * 1.0, np.sin(x), x * x]
        for _ in range(7):
            step(arrays)
        return np.sum(arrays[0] * arrays[1]) + np.sum(arrays[2] ** 2)

    gradient, u = ad.value_and_grad(function), grids.start(shape) / 2
    assert_same(in_other_orders(gradient, u, 3, monkeypatch), gradient(u), slack=100)


@pytest.mark.slow
def test_the_same_bits_for_any_number_of_threads(tmp_path):
    script = """
        from autodiff.compiler.passes import wavefronts
        from tests.compiler import grids

        wavefronts._SMALLEST_GRID, wavefronts._CHUNK_BYTES = 2**17, 2**12
        print(grids.digest(scale=8))
    """
    assert len({run_script(tmp_path, script, OMP_NUM_THREADS=n) for n in "12"}) == 1
