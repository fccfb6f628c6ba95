"""The graph of dependence, against the closure of its matrix."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autodiff as ad
from autodiff.staging import patterns
from autodiff.staging.patterns import Graph, Pattern


def test_places_are_sorted_and_counted_once():
    pattern = Pattern.of(np.array([2, 0, 2, 2]), np.array([3, 1, 0, 3]), (4, 4))
    assert (pattern.indptr.tolist(), pattern.indices.tolist()) == ([0, 1, 1, 3, 3], [1, 0, 3])
    assert_array_equal(pattern.transposed().matrix().toarray(), pattern.matrix().toarray().T)


@pytest.mark.parametrize("largest_set", [1, 3, 64])
def test_random_graphs(monkeypatch, largest_set):
    monkeypatch.setattr(patterns, "_LARGEST_SET", largest_set)
    rng = np.random.default_rng(largest_set)
    for _ in range(15):
        graph, reached = Graph(12), list(np.eye(13, 12, -1, dtype=bool))
        for _ in range(40):
            used = rng.integers(graph.count, size=rng.integers(4))
            graph.joined((), used)
            reached.append(np.array(reached)[used].any(axis=0))
        targets = rng.integers(graph.count, size=8)
        found = graph.reach(targets).matrix()
        assert found.has_canonical_format
        assert_array_equal(found.toarray(), np.array(reached)[targets])


def test_dense_rows_through_values_that_all_depend_on_everything():
    def constraints(x):
        shares = special.softmax(x)
        return np.append(np.diff(x), [np.sum(shares * np.log(shares)), np.sum(shares**2)])

    x = np.linspace(0, 1, 10_000)
    ad.jacobian(constraints, sparse=True)(x[:100])
    tracemalloc.start()
    try:
        found = ad.jacobian(constraints, sparse=True)(x)
        assert tracemalloc.get_traced_memory()[1] < 300 * x.nbytes
    finally:
        tracemalloc.stop()
    assert_allclose(found[[-1]].toarray()[0], ad.grad(lambda x: constraints(x)[-1])(x), atol=1e-20)
