"""Staged loops over large arrays: pieces of joined arrays, and inner loops that threads share."""

import numpy as np
import pytest

from autodiff.compiler.loops import printer
from autodiff.compiler.loops.ir import Loop, walk
from autodiff.compiler.loops.passes.independence import sharing_of
from autodiff.compiler.passes import chunks
from tests.compiler import grids
from tests.compiler.loops.tools import always_staged, assert_staged
from tests.compiler.tools import compiled, run_script


@pytest.fixture(autouse=True)
def small_arrays_count_as_large(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_WORK", 200)


def passes_of(jitted):
    return [code.procedure for code in jitted.loops[0].natives[0].passes]


def sharings(procedure):
    loops = (statement for statement in walk(procedure.body) if type(statement) is Loop)
    return list(filter(None, map(sharing_of, loops)))


@pytest.mark.parametrize("name", grids.TIME_LOOPS)
def test_threads_share_both_passes_of_a_time_loop(name):
    function, shape = grids.TIME_LOOPS[name]
    jitted = assert_staged(function, grids.start(shape))
    forward, backward = passes_of(jitted)
    assert sharings(forward)
    assert sharings(backward) or name == "mirrored"  # each of its rows adds to all the others


def test_neighbouring_chunks_of_a_stencils_backward_pass_take_turns():
    forward, backward = passes_of(assert_staged(grids.heat, grids.start((30, 26))))
    assert {each.colours for each in sharings(forward)} == {1}
    assert 2 in {each.colours for each in sharings(backward)}


def test_an_iteration_that_needs_the_one_before_is_not_shared():
    def gauss_seidel(u):
        u = u.copy()
        for _ in range(3):
            for i in range(1, 39):
                u[i] = 0.5 * np.sin(u[i - 1] + u[i + 1])
        return np.sum(u * u)

    assert not any(map(sharings, passes_of(assert_staged(gauss_seidel, grids.start((40, 20))))))


def test_two_names_for_one_array_make_one_chunk():
    def function(u):
        v = u
        for _ in range(4):
            u, v = np.sin(u[::-1] * v), u
        return np.sum(u * v)

    backward = passes_of(assert_staged(function, grids.start((40, 20))))[1]
    assert any(each.apart for each in sharings(backward))


def test_a_check_that_fails_in_a_chunk_raises_the_users_error():
    def function(table, places):
        x = table * table
        for _ in range(3):
            x = np.sin(table[places] + x)
        return x

    f, x, places = compiled(function), grids.start((900,)), np.arange(900)[::-1].copy()
    with always_staged():
        np.testing.assert_allclose(f(x, places), function(x, places))
        assert sharings(f.jitted.loops[0].natives[0].code(keeps=False).procedure)
        places[500] = 900
        with pytest.raises(IndexError):
            f(x, places)


def test_rolled_arrays_are_never_stored():
    def function(u):
        for _ in range(3):
            u = np.sin(np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 2, 1) + np.roll(u, -1, 1))
        return np.sum(u)

    forward = passes_of(assert_staged(function, grids.start((30, 26))))[0]
    assert "r1[" not in printer.text_of(forward)


@pytest.mark.parametrize(
    "step",
    [
        lambda u: np.roll(u, 0, 1) + np.roll(u, -37, 0) + np.roll(u.ravel(), 5).reshape(u.shape),
        lambda u: np.pad(u[2:, :-3], ((0, 2), (1, 2))) * np.pad(u[1:-1, 1:-1], 1),
        lambda u: np.roll(u, 1, 0) @ np.roll(u, 1, 1).T @ u / 100,
        lambda u: u * np.sum(np.pad(u, 1), axis=0)[1:-1] / 10 + np.max(np.roll(u, 1, 1)),
        lambda u: np.concatenate([np.roll(u, 1, 1)[:3], np.pad(u[4:], ((1, 0), (0, 0))) + 1]),
        lambda u: sum(np.roll(np.roll(u, i, 0), -i, 1) for i in range(4)) / 4,
        lambda u: np.roll(u, 1, 0) + np.roll(u, 3, 0) + np.roll(u, 5, 1) * np.roll(u, 2, 1)[0],
    ],
)
def test_pieces_serve_any_use(step):
    def function(u):
        u = u.copy()
        for i in range(3):
            u[...] = np.roll(np.sin(step(u)), 1, 0)
            u += 0.1 * np.roll(u, i, 1)
        return np.sum(u * np.arange(u.shape[1]))

    assert_staged(function, grids.start((14, 11)))


@pytest.mark.slow
def test_the_same_bits_for_any_number_of_threads(tmp_path):
    script = """
        from tests.compiler import grids
        from tests.compiler.loops.tools import always_staged

        with always_staged():
            print(grids.digest(scale=12))
    """
    assert len({run_script(tmp_path, script, OMP_NUM_THREADS=n) for n in "12"}) == 1
