"""A selection whose length changes with every call stays compiled, and stays right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

FIRST, SECOND = np.triu_indices(6, 1)


def total(x):
    return np.sum(x[x < 0.3] ** 2)


def mean_and_constant_terms(x):
    r = x.ravel()
    near = r[np.abs(r) < 0.8]
    return np.mean(np.exp(near) + r[0]) + 2 * np.sum(near + r[1]) + r[2] * near.sum()


def pair_potential(x):
    d = x[FIRST] - x[SECOND]
    r = np.linalg.norm(d, axis=1)
    inside = r < 2.2
    d, r = d[inside], r[inside]
    return np.sum(1 / r**2 - np.sum((d / r[:, None])[:, :2] ** 2, axis=1)) + np.sum(d[:, 2] * r)


def neighbour_list(x):
    r = np.sum((x[FIRST] - x[SECOND]) ** 2, axis=1)
    i, j = FIRST[r < 5], SECOND[r < 5]
    force = np.zeros((6, 3))
    np.add.at(force, i, np.sin(x[i] - x[j]))
    return np.sum(force**2)


def indices_of_a_mask(x):
    i, j = np.nonzero(x > 0)
    return np.sum(x[i, j] * x[0, j])


def single_entries(x):
    r = x.ravel()
    columns = np.stack([r, r * r])[:, r < 0.8]
    return columns[0, -1] * columns[1][1] + columns[:, -2] @ columns.T[0]


def a_written_column(x):
    columns = x.reshape(2, -1)[:, x.ravel()[:9] < 1]
    last = columns[:, -1]
    last *= x[0, 0]
    columns[0] += 1
    return np.sum(columns**2) + last[0]


def piecewise(x):
    y = np.zeros_like(x)
    high = x > 0.2
    y[high] = np.log(x[high])
    y[~high] = x[~high] ** 3
    y[y < -0.1] = -0.1
    y[x < 0] *= x[0, 0]
    return np.sum(y * x)


def selected_twice(x):
    positive = x[x > -0.5]
    return np.sum(np.sin(positive[positive < 1.0])) + positive.max() * (positive @ positive)


def rows_times_a_matrix(x):
    rows = x[x[:, 0] > -0.6]
    rows[:, 1] = rows[:, 0] * 2
    return np.sum(np.tanh(rows @ x[:3])) + np.var(rows @ x[0])


def points(count):
    return np.random.default_rng(3).normal(size=(count, 6, 3))


@pytest.mark.filterwarnings("error::autodiff.EagerWarning")
@pytest.mark.parametrize(
    "loss",
    [
        total,
        mean_and_constant_terms,
        pair_potential,
        neighbour_list,
        indices_of_a_mask,
        single_entries,
        piecewise,
        selected_twice,
        rows_times_a_matrix,
    ],
)
def test_two_recordings_serve_every_length(loss):
    eager = ad.value_and_grad(loss)
    compiled = ad.jit(eager)
    for x in points(25):
        for found, expected in zip(compiled(x), eager(x)):
            assert_allclose(found, expected, rtol=1e-11, atol=1e-12)
    assert len(compiled.replays) == 2


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: np.sum(x[x > 0]) / len(x[x > 0]),
        lambda x: np.sum(x[x > 0]) * np.size(x[x > 0]),
        lambda x: np.sum(x[x > 0] + np.ones_like(x[x > 0])) ** 2,
        lambda x: np.sum(np.cumsum(x[x > 0]) ** 2),
        lambda x: np.sum(x[x > 0][::-1][1:] ** 3) + x[x > 0][0],
        lambda x: np.sum(np.outer(x[x > 0], x[x > 0])),
        a_written_column,
        lambda x: np.sum(x[x > 0].__imul__(x[0, 0])[1::2].__iadd__(1) ** 2),
        lambda x: sum(value**2 for value in x[x > 0]),
        lambda x: np.sum(np.sort(x[x[:, 0] > -1].T, axis=0)[0] ** 2),
    ],
)
def test_a_use_of_the_length_is_never_stale(loss):
    eager = ad.value_and_grad(loss)
    compiled = ad.jit(eager)
    for x in points(14):
        for found, expected in zip(compiled(x), eager(x)):
            assert_allclose(found, expected, rtol=1e-11, atol=1e-12)


def test_an_entry_beyond_a_selection_raises():
    third = ad.jit(lambda x: x[x > 0][-3])
    for x in points(4):
        assert third(x) == x[x > 0][-3]
    with pytest.raises(IndexError):
        third(np.eye(6, 3) * [1, 1, 0])


def test_a_returned_selection_has_its_own_length():
    compiled = ad.jit(lambda x: 2 * x[x > 0])
    for x in points(6):
        assert_allclose(compiled(x), 2 * x[x > 0])


def test_an_empty_selection_sums_to_zero_and_has_no_maximum():
    summed, largest = ad.jit(lambda x: x[x > 0].sum()), ad.jit(lambda x: x[x > 0].max())
    for x in points(4):
        assert largest(x) == x.max()
        summed(x)
    assert summed(-np.ones((6, 3))) == 0
    with pytest.raises(ValueError, match="zero-size"):
        largest(-np.ones((6, 3)))
