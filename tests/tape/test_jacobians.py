"""Dense Jacobians by each route: columns, the recorded pullback, and one row at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
import gradients
from autodiff.tape import jacobians

X = np.random.default_rng(0).uniform(0.5, 1.5, 20)


@ad.primitive("running_squares")
def running_squares(x):
    return np.cumsum(x**2)


@gradients.default_registry.register("running_squares")
def running_squares_grad(op, grad):
    return (2 * op.inputs[0] * np.cumsum(grad[::-1])[::-1],)


def writes(x):
    grid = np.outer(x[:5], x[5:10])
    grid.T[1:] += np.sin(grid[:-1])
    grid[grid > 1.2] = x[0]
    return np.linalg.solve(grid + 5 * np.eye(5), np.sort(x).reshape(5, 4))


FUNCTIONS = {
    "writes": writes,
    "only a reverse rule": lambda x: running_squares(x) * np.max(x),
    "a strong zero": lambda x: np.sqrt(np.maximum(x - 1, 0)) * x[::-1],
}


@pytest.mark.parametrize("prepare", [lambda f: f, pytest.param(ad.jit, marks=pytest.mark.slow)])
@pytest.mark.parametrize("rows", [2, 18, 60])
@pytest.mark.parametrize("live_entries", [1000, 2**22])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_route_gives_the_rows_of_the_pullback(name, live_entries, rows, prepare, monkeypatch):
    monkeypatch.setattr(jacobians, "_LIVE_ENTRIES", live_entries)
    f = lambda x: np.resize(FUNCTIONS[name](x), rows)
    pullback = ad.vjp(f, X)[1]
    wanted = [pullback(unit)[0] for unit in np.eye(rows)]
    assert_allclose(prepare(ad.jacobian(f))(X), wanted, atol=1e-12)
