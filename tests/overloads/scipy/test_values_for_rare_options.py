"""Corners of SciPy and NumPy in which an overload could quietly give other numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, ndimage, optimize, signal
from scipy.sparse import csgraph

import autodiff as ad

IMAGE = np.cos(np.arange(20.0) ** 2).reshape(4, 5)
HOLE = np.where(np.arange(20).reshape(4, 5) == 7, np.nan, 0)
DISC = np.hypot(*np.mgrid[-2:3, -2:3]) <= 2

CORNERS = {
    "zero weights skip a NaN": lambda x: ndimage.convolve(x + HOLE, np.eye(3)),
    "many zero weights skip a NaN": lambda x: ndimage.correlate(x + HOLE, DISC),
    "sizes follow the axes": lambda x: ndimage.maximum_filter(x, (2, 3), axes=(1, 0)),
    "origins do not": lambda x: ndimage.correlate(x, IMAGE[:2, :3], axes=(1, 0), origin=(0, 1)),
    "halves in a mirror": lambda x: ndimage.shift(x, (3.5, -2.5), order=0, mode="mirror"),
    "halves reflected": lambda x: ndimage.shift(x, (3.5, -2.5), order=0, mode="reflect"),
    "the larger kernel": lambda x: signal.correlate2d(x[:2, :2] + 1j, x * (1 + 2j), "valid"),
    "a repeated site": lambda x: interpolate.interp1d([0, 1, 1, 2], x, axis=0)(1.0),
    "a grid of one line": lambda x: interpolate.interpn(([0], range(5)), x[:1], [0, 1.5]),
    "tiny weights are no edges": lambda x: csgraph.dijkstra(np.abs(x[:, :4]) * 2e-8) * 1e8,
    "a list to fit": lambda x: optimize.isotonic_regression(list(x[0])).x,
    "padding keeps the layout": lambda x: np.pad(x.T, 1).ravel("K"),
}


@pytest.mark.parametrize("function", CORNERS.values(), ids=CORNERS)
def test_the_value_is_the_librarys(function):
    assert_allclose(ad.vjp(function, IMAGE)[0], function(IMAGE), atol=1e-14)
