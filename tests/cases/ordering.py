"""Sorting, sets, quantiles, interpolation and histograms."""

import numpy as np

from tests.cases import Case, Input, positive, real, unit

KNOTS = Input((4,), -1.5, 1.5, np.sort)
HOLES = np.array([[0, np.nan, 0, 0], [np.nan, 0, 0, np.nan]], np.float32)


def weighted_quantiles(x):
    return np.quantile(x, [0.3, 0.8], 1, method="inverted_cdf", weights=[1, 2, 4])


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
    Case("np.sort_complex", np.sort_complex, real(3), complex=True),
    *(
        Case(f"np.{f.__name__}", lambda x, f=f: f(x[[0, 1, 0, 2]]), real(3))
        for f in (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)
    ),
    *(
        Case(f"np.{f.__name__}", lambda x, f=f: f(x[:3], x[1:]), real(4))
        for f in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)
    ),
    Case("np.median", lambda x: (np.median(x, 0), np.median(x, keepdims=True)), real(3, 2)),
    Case("np.quantile", lambda x, q: np.quantile(x, q, axis=1), real(2, 4), unit(2)),
    Case("np.quantile weights", weighted_quantiles, real(2, 3)),
    Case("np.percentile", lambda x, q: np.percentile(x, 100 * q, method="hazen"), real(5), unit()),
    Case("np.nanquantile", lambda x, q: np.nanquantile(x + HOLES, q, 1), real(2, 4), unit()),
    Case("np.nanpercentile", lambda x: np.nanpercentile(x + HOLES, [[30], [60]]), real(2, 4)),
    Case("np.bincount", lambda w: np.bincount([1, 0, 1], w, minlength=4), real(3)),
    Case("np.histogram", lambda x, w: np.histogram(x, 3, weights=w), real(6), real(6)),
    Case(
        "np.histogram density",
        lambda x, edges, w: np.histogram(x, edges, weights=w, density=True),
        real(8),
        KNOTS,
        positive(8),
    ),
    Case("np.histogram_bin_edges", lambda x: np.histogram_bin_edges(x, 3), real(4)),
    Case("np.histogram2d", lambda x, w: np.histogram2d(*x, 2, weights=w), real(2, 5), real(5)),
    Case("np.histogramdd", lambda x: np.histogramdd(x, (2, 3), density=True), real(5, 2)),
]

if hasattr(np, "minmax"):
    CASES += [
        Case("np.minmax", lambda x: np.minmax(x, axis=1, initial=0.1), real(3, 4)),
        Case("np.sort descending", lambda x: np.sort(x, descending=True), real(3, 4)),
    ]
