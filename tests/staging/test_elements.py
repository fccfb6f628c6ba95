"""Jacobians that are assembled from element matrices equal those from colours alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.transforms import sparse

rng = np.random.default_rng(0)
NODES = 30
HEADS = rng.integers(NODES, size=150)
TAILS = (HEADS + rng.integers(1, NODES, size=150)) % NODES
TRIANGLES = rng.integers(NODES + 2, size=(90, 3))  # some corners coincide
POINTS = rng.uniform(0.5, 1.5, (2, 2 * NODES))


def lengths(x):
    places = x.reshape(NODES, 2)
    return x[0] * np.linalg.norm(places[HEADS] - places[TAILS], axis=1)


def springs(x):
    places = np.sin(x).reshape(NODES, 2)
    return np.sum((np.linalg.norm(places[HEADS] - places[TAILS], axis=1) - 1) ** 2) + x @ x


def flows(x):
    size, angle = x[:NODES], x[NODES:]
    flow = size[HEADS] * size[TAILS] * np.sin(angle[HEADS] - angle[TAILS])
    net = np.bincount(HEADS, flow, NODES) - np.bincount(TAILS, flow, NODES)
    return np.concatenate([net * size, flow[:3]])


def residual(x):
    u = np.ones(NODES + 2)
    u[1:-1] = x[:NODES] * x[NODES:]
    corners, out = u[TRIANGLES], u**2
    np.add.at(out, TRIANGLES, corners * np.exp(corners.mean(axis=1, keepdims=True)))
    out[3] = u[3]
    return out[1:-1]


@pytest.fixture
def assembled(monkeypatch):
    """Whether each compiled Jacobian was assembled."""
    found, original = [], sparse.assembled_entries

    def noting(*args):
        values = original(*args)
        found.append(values is not None)
        return values

    monkeypatch.setattr(sparse, "assembled_entries", noting)
    return found


@pytest.mark.parametrize("f", [lengths, springs, flows, residual])
def test_assembly(f, assembled):
    derivative = ad.hessian if f is springs else ad.jacobian
    compiled = ad.jit(derivative(f, sparse=True))
    for x in POINTS:
        assert_allclose(compiled(x).toarray(), derivative(f)(x), atol=1e-11)
    assert assembled == [True]


def test_an_infinite_slope_that_is_selected_away(assembled):
    def f(x):
        total = np.bincount(HEADS, np.sqrt(x[TAILS]), NODES)
        return np.where(total > 99, total, x[:NODES])

    compiled = ad.jit(ad.jacobian(f, sparse=True))
    for x in (POINTS[0], 0 * POINTS[0]):
        assert_allclose(compiled(x).toarray(), np.eye(NODES, 2 * NODES))
    assert assembled[0]
