"""Each way of writing a kernel's loops gives NumPy's result: tails, lines, records and packs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.compiler.tools import assert_same, compiled


def check(function, *shapes, dtype=float):
    """Small integers keep sums exact in any order."""
    rng, f = np.random.default_rng(0), compiled(function)
    for _ in range(2):
        args = [rng.integers(-9, 10, shape).astype(dtype) for shape in shapes]
        for found, expected in zip(f(*args), function(*args), strict=True):
            assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("shape", [(67, 17), (21, 30), (2, 35, 23), (9001, 39)])
def test_totals_of_lines(processor, shape):
    def f(x, v):
        return x @ v, np.max(x - 20, axis=-1), np.sum(x, axis=-2), np.min(x + 20)

    check(f, shape, shape[-1:], dtype=np.float32 if processor % 2 else float)


@pytest.mark.parametrize("fields", [2, 3, 4])
def test_interleaved_rows(processor, fields):
    def f(x, y):
        whole, part = x * np.sum(y, axis=1, keepdims=True), y.copy()
        part[:, 1] += x[:, 0]
        return whole, part, x[1:, -1] - x[:-1, 0], x > y[:, :1]

    check(f, (45, fields), (45, fields))


def test_tiny_arrays(processor):
    def f(a, b):
        c = a @ b.T + a[::-1]
        c[1:] += c[0] * np.sum(b, axis=0)
        c[[2, 0, 2], [1, 1, 1]] = b[0, :3]
        return c, np.where(c > 0, c, b.T).max(axis=1), np.sum(c), c.astype(np.int32)[:, ::2]

    check(f, (4, 4), (4, 4))


@pytest.mark.parametrize(("fields", "dtype"), [(5, float), (15, np.float32)])
def test_long_records_are_transposed(processor, fields, dtype):
    def function(x, chosen):
        rows = np.exp(x[:, 1:] - x[chosen, :-1])
        return rows / rows.sum(axis=1, keepdims=True)

    rng = np.random.default_rng(processor)
    x, chosen = rng.normal(size=(53, fields + 1)).astype(dtype), rng.integers(53, size=53)
    assert_same(compiled(function)(x, chosen), function(x, chosen))


@pytest.mark.parametrize("length", [21, 64])
def test_whole_rows_are_gathered_and_scattered(length):
    def function(table, chosen):
        rows, totals = table[chosen], np.zeros_like(table)
        np.add.at(totals, chosen, rows * rows)
        table = table.copy()
        table[chosen] = totals[: len(chosen)]
        return rows, totals, table

    rng = np.random.default_rng(0)
    table, chosen = rng.normal(size=(40, length)), rng.integers(-9, 9, 30)
    assert_same(compiled(function)(table, chosen), function(table, chosen))
