"""A sum of outer products in a loop becomes one matrix product, unless the loop looks at it."""

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tools import assert_same, calls_of, compiled

rng = np.random.default_rng(0)
W, H = rng.normal(size=(2, 24, 24)) / 5, rng.normal(size=(24, 3))


def iterated(step, start):
    def function(w, h):
        h = h[:, start]
        for _ in range(12):
            h = np.tanh(step(w, h))
        return np.sum(h * h)

    return function


def two_layers(w, h):
    h = h[:, 0]
    for layer in (w[0].copy(), w[1].copy()):
        for _ in range(12):
            h = np.sin(layer @ h)
    return np.sum(h)


def products_of(function, *args):
    f = compiled(function)
    assert_same(f(*args), function(*args))
    moved = [x * 0.9 for x in args]
    assert_same(f(*moved), function(*moved))
    return sum(call.name == "matmul" for call in calls_of(f.jitted))


@pytest.mark.parametrize(
    ("step", "count"),
    [
        (lambda w, h: w @ h, 1),
        (lambda w, h: h @ w, 1),
        (lambda w, h: w.T @ (w @ h), 2),
        (lambda w, h: w[4:, :20].T @ (w[:20] @ h) @ w[:20], 3),
    ],
)
def test_matrices_times_vectors(step, count):
    assert products_of(ad.grad(iterated(step, 0)), W[0], H) == count


def test_a_matrix_times_a_few_vectors():
    products_of(ad.grad(iterated(lambda w, h: w @ h, slice(3))), W[0], H)


def test_one_body_for_two_matrices():
    products_of(ad.grad(two_layers), W, H)


@pytest.mark.parametrize("peek", ["nothing", "total", "term"])
def test_what_the_loop_reads_is_up_to_date(peek):
    def function(rows):
        total, kept, u = np.zeros((24, 24)), [], rows[0].copy()
        for row in rows:
            term = u[:, None] * row
            u[0] = u[1] * row[2]
            np.add.at(total, slice(None), term)
            kept.append({"nothing": u, "total": total[3], "term": term[3]}[peek][5])
        return total, np.stack(kept)

    assert products_of(function, W[0]) == (peek == "nothing")
