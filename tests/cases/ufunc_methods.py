"""The methods and keywords of ufuncs."""

from functools import partial

import numpy as np

from tests.cases import Case, positive, real

MASK = np.array([True, False, True])
PLACES = ([0, 1, 0, 0], [2, 1, 2, 2])


def at(ufunc, x, *values):
    y = x + 1
    ufunc.at(y, PLACES, *values)
    return y


def with_out(x, y):
    out = x * x
    np.divide(x, y, out=out[::-1], where=MASK)
    return out


def each(method, names, call, *inputs):
    return [
        Case(f"np.{name}.{method}", partial(call, getattr(np, name)), *inputs)
        for name in names.split()
    ]


CASES = [
    *each(
        "reduce",
        "add multiply maximum fmin hypot logaddexp logaddexp2 divide",
        lambda f, x: f.reduce(x, 1),
        positive(2, 3),
    ),
    *each(
        "accumulate",
        "add multiply maximum fmin logaddexp logaddexp2 subtract",
        lambda f, x: f.accumulate(x, -1),
        real(2, 5),
    ),
    *each("reduceat", "add minimum multiply", lambda f, x: f.reduceat(x, [0, 3, 1], 1), real(2, 5)),
    *each("at", "add subtract multiply maximum", at, real(2, 3), real(4)),
    *each("at", "sin", at, real(2, 3)),
    *each("outer", "subtract power", lambda f, x, y: f.outer(x, y), positive(2), real(2, 2)),
    Case(
        "np.subtract.reduce where",
        lambda x, s: np.subtract.reduce(x, 1, keepdims=True, initial=s, where=MASK),
        real(2, 3),
        real(),
    ),
    Case("np.logical_or.accumulate", lambda x: x * np.logical_or.accumulate(x > 0), real(4)),
    Case("np.logical_and.reduce", lambda x: x * np.logical_and.reduce([x > -1, x < 1]), real(4)),
    Case("np.greater.outer", lambda x: x * np.greater.outer(x, x), real(3)),
    Case("np.divide out", with_out, real(3), positive(3), complex=True),
    Case("np.add dtype", lambda x: np.add(x, 2, dtype=complex), real(3)),
    Case("np.matmul axes", lambda x: np.matmul(x, x, axes=[(0, 1), (1, 0), (2, 0)]), real(2, 3, 2)),
    Case("np.vecdot keepdims", lambda x: np.vecdot(x, x[:, :1], axis=0, keepdims=True), real(2, 3)),
]
