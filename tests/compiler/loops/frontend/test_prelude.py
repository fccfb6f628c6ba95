"""The prelude's functions, run as plain Python, against NumPy's."""

import bisect

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autodiff.compiler.loops.frontend import prelude

V, M = np.array([0.3, -1.2, 2.0, 2.0, 0.0]), np.cos(np.arange(25.0) ** 2).reshape(5, 5)
KNOTS = np.arange(5.0)
CALLS = {
    np.digitize: [(1.0, [0.0, 1.0, 2.0]), (1.0, [0.0, 1.0, 2.0], True)],
    np.vstack: [([np.ones(2), np.zeros(2)],), ((np.eye(2), np.ones(2)),)],
    np.trapezoid: [([1.0, 3.0, 2.0],), ([1.0, 3.0, 2.0], [0.0, 1.0, 5.0])],
    bisect.bisect_left: [([0.0, 1.0, 1.0, 2.0], 1.0)],
    bisect.bisect_right: [([0.0, 1.0, 1.0, 2.0], 1.0)],
    **{f: [(V,), (M,), (np.array([1, np.nan, 3, np.nan]),)] for f in (np.argmax, np.argmin)},
    **{f: [(V,), (M, 0)] for f in (np.cumsum, np.any, np.all, np.mean, np.var, np.std)},
    **{f: [(V, V), (V, V + 1)] for f in (np.vdot, np.outer, np.append, np.inner)},
    **{f: [(V,), (M,)] for f in (np.prod, np.diff, np.flip)},
    **{f: [(M,)] for f in (np.linalg.inv, np.linalg.det)},
    np.searchsorted: [(KNOTS, x, side) for x in (-1, 2, 2.5, 9) for side in ("left", "right")],
    np.interp: [(x, KNOTS, V) for x in (-1.0, 0.0, 1.0, 2.5, 4.0, 9.0)],
    np.clip: [(V, -1, 1), (V, None, 1)],
    np.dot: [(M, V), (V, M), (2.0, V)],
    np.hstack: [([1.0, V],), ([M, M],)],
    np.linalg.norm: [(V,), (M,), (V, 1), (V, np.inf), (M, 2, 1)],
    np.linalg.solve: [(M, V), (M, M.T)],
}


@pytest.mark.parametrize("function", prelude.FUNCTIONS, ids=lambda function: function.__name__)
def test_it_agrees_with_numpy(function):
    for args in CALLS[function]:
        assert_allclose(prelude.FUNCTIONS[function](*args), function(*args), atol=1e-13)


def test_nonzero_and_slogdet():
    assert_allclose(prelude.nonzero(M > 0), np.nonzero(M > 0))
    assert_allclose(prelude.slogdet(M), np.linalg.slogdet(M))
