"""Sorting, sets, quantiles, interpolation and histograms."""

import numpy as np

from tests.cases import Case, Input, real

KNOTS = Input((4,), -1.5, 1.5, np.sort)


def in_place(x, name, *args):
    y = x * x
    getattr(y[1:], name)(*args)
    return y


CASES = [
    Case("np.sort", lambda x: np.sort(x, axis=0), real(3, 2), complex=True),
    Case("np.partition", lambda x: np.partition(x, [1, 3], axis=None), real(2, 3)),
    Case("ndarray.sort", lambda x: in_place(x, "sort"), real(5)),
    Case("ndarray.partition", lambda x: in_place(x, "partition", 2), real(5)),
    Case("np.unique", lambda x: np.unique(x[[0, 1, 0, 2]], return_counts=True), real(3)),
    Case("np.unique axis", lambda x: np.unique(x[:, [0, 1, 0]], axis=1), real(2, 2)),
    Case("np.interp", np.interp, real(2, 3), KNOTS, real(4)),
    Case("np.interp ends", np.interp, real(6, low=-3, high=3), KNOTS, real(4), real(), real()),
    Case("np.interp period", lambda x, f: np.interp(x, [0, 2, 1], f, period=2.5), real(), real(3)),
    Case("np.interp complex", lambda f: np.interp([0.2, 1.7], [0, 1, 2], f), real(3), complex=True),
]
