"""Taking and writing chosen entries, diagonals and triangles."""

import numpy as np

from tests.cases import Case, real

V, M, SQUARE, CUBE = real(4), real(2, 3), real(3, 3), real(2, 3, 3)
MASK = np.array([[True, False, True], [False, True, True]])


def after(write, order="C"):
    """A function that returns its first argument's square, after `write` has changed it."""

    def function(x, *others):
        y = np.array(x * x, order=order)
        write(y, *others)
        return y

    return function


def write_flat(y, v):
    y.flat[::2] += v[:3]
    y.flat[[4, 1, 3]] = v[:2]
    y.flat[y.ravel() > 3] = v
    y.flat[0] = v[3]


def assign_flat(y, v):
    y.flat = v


CASES = [
    Case("np.take", lambda x: (np.take(x, [[5, 0], [0, -1]]), np.take(x, 1, 1)), M, complex=True),
    Case("np.take modes", lambda x: [np.take(x, [-1, 7], mode=m) for m in ("wrap", "clip")], V),
    Case("ndarray.take", lambda x: x.take(x.argsort()[:2]), V),
    Case("np.take_along_axis", lambda x: np.take_along_axis(x, np.argsort(x, 0), 0), M),
    Case("np.compress", lambda x: np.compress([0, 1, 1], x, axis=1), M),
    Case("ndarray.compress", lambda x: x.compress(x > 0), V),
    Case("np.extract", lambda x: np.extract(MASK, x), M),
    Case("np.choose", lambda x, y: np.choose([2, 0, 1], [x, y, 0.5]), M, real()),
    Case("ndarray.choose", lambda x: (x > 0).choose(x, x * x), V),
    Case("np.ix_", lambda x: x[np.ix_(np.argsort(x[:, 0]), [0, 2])], M),
    Case("np.repeat", lambda x: (np.repeat(x, 2), np.repeat(x, [2, 0, 1], -1)), M, complex=True),
    Case("ndarray.repeat", lambda x, s: (x.repeat(2, axis=0), s.repeat(3)), M, real()),
    Case("np.tile", lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 2))), M),
    Case("np.resize", lambda x: (np.resize(x, (3, 3)), np.resize(x, 4)), M),
    Case("np.roll", lambda x: (np.roll(x, 2), np.roll(x, (1, -4), (0, 1)), np.roll(x, 2, 0)), M),
    Case("np.delete", lambda x: (np.delete(x, 1, 1), np.delete(x, x.argmax())), M),
    Case("np.insert", lambda x, v: (np.insert(x, 1, v, 1), np.insert(x, [0, 4], v)), M, real(2)),
    Case("np.trim_zeros", lambda x: np.trim_zeros(np.r_[0, x, 0, 0]), V),
    Case("np.put", after(lambda y, v: np.put(y, [0, 7, 0], v[:2], mode="wrap")), M, V),
    Case("ndarray.put", after(lambda y, v: y.put([-1, 2], v), "F"), M, V),
    Case(
        "np.put_along_axis",
        after(lambda y, v: np.put_along_axis(y, y.argmax(1, keepdims=True), v, 1)),
        M,
        real(2, 1),
    ),
    Case("np.putmask", after(lambda y, v: np.putmask(y, y > 1, v)), M, V),
    Case("np.place", after(lambda y, v: np.place(y, MASK, v)), M, real(3)),
    Case("np.copyto", after(lambda y, v: np.copyto(y, v, where=MASK)), M, real(3), complex=True),
    Case("ndarray.fill", after(lambda y, s: y[0].fill(s)), M, real()),
    Case("ndarray.flat", lambda x: (x.T.flat[1], x.flat[::2], x.T.flat[[[0, 4]]], *x.flat), M),
    Case("ndarray.flat as an operand", lambda x: (np.sum(x.flat), np.array(x.T.flat)), M),
    Case("ndarray.flat writes", after(write_flat), M, V),
    Case("ndarray.flat writes in Fortran order", after(write_flat, "F"), M, V),
    Case("ndarray.flat assigned", after(assign_flat), M, V),
    Case("np.broadcast", lambda x, y: [a * b for a, b in np.broadcast(x, y)], real(2, 1), real(2)),
    Case("np.ndenumerate", lambda x: [v * (i + 2 * j) for (i, j), v in np.ndenumerate(x)], M),
    Case("np.diag", lambda v, x: (np.diag(v), np.diag(v, -1), np.diag(x, 1)), V, M, complex=True),
    Case("np.diagflat", lambda x: np.diagflat(x, 1), real(2, 2)),
    Case("np.diagonal", lambda x: np.diagonal(x, -1, 2, 0), CUBE),
    Case("ndarray.diagonal", lambda x: x.T.diagonal(), M),
    Case("np.trace", lambda x: (np.trace(x[0]), np.trace(x, 1, -2, -1)), CUBE, complex=True),
    Case("ndarray.trace", lambda x: x.trace(), M),
    Case("np.fill_diagonal", after(lambda y, v: np.fill_diagonal(y, v), "F"), SQUARE, real(2)),
    Case(
        "np.fill_diagonal wrap",
        after(lambda y, s: np.fill_diagonal(y, s, wrap=True)),
        real(5, 2),
        real(),
    ),
    Case("np.tril", lambda x: (np.tril(x), np.tril(x[0, 0], -1)), CUBE, complex=True),
    Case("np.triu", lambda x: np.triu(x, 1), M),
]
