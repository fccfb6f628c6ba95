"""Points where SciPy's source takes a short cut that has no slope, although the function has."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, linalg, signal, spatial, stats

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
NODES, VALUES = np.arange(4.0), np.array([0.5, -1.0, 2.0, 0.3])

AT_ZERO = {
    "lsim input": lambda t: signal.lsim(([1], [1, 1, 1]), t * VALUES, NODES, [1, 2])[1],
    "numerator": lambda t: signal.TransferFunction([0, t, 1], [2, 1, 1]).step(T=NODES)[1],
    "numerators": lambda t: signal.tf2ss([[t, 1], [0, 2]], [1, 1, 1])[2],
    "gain": lambda t: signal.zpk2ss([-1], [-2, -3], t)[2],
    "lp2hp": lambda t: np.concatenate(signal.lp2hp([1.0, 2], [1.0, 2, 3], 1 + t)),
    "polynomial": lambda t: interpolate.BarycentricInterpolator(NODES, VALUES, rng=0)(NODES + t),
    "nodes": lambda t: interpolate.BarycentricInterpolator(NODES + t * VALUES, VALUES, rng=0)(1),
    "rational": lambda t: interpolate.FloaterHormannInterpolator(NODES, VALUES, d=1)(NODES + t),
    "Yeo-Johnson": lambda t: stats.yeojohnson_llf(0.99, NODES + t * VALUES),
    "t as normal": lambda t: stats.t.cdf(VALUES + t, np.inf),
}


@pytest.mark.parametrize("function", AT_ZERO.values(), ids=AT_ZERO)
def test_value_and_slope(function):
    value, slope = ad.jvp(function, (0.0,), (1.0,))
    assert_allclose(value, function(0.0), atol=1e-14)
    assert_allclose(slope, (function(1e-5) - function(-1e-5)) / 2e-5, atol=1e-7)


def test_a_coefficient_that_cancels_is_dropped_as_in_scipy():
    def gain(damping):
        return signal.ss2zpk([[0, 1], [-2, -damping]], [[0], [1]], [[damping, 0]], 0)[2]

    for damping in (3.0, 4.5, 9.0):
        assert_allclose(ad.value_and_grad(gain)(damping)[0], gain(damping))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda t: signal.normalize([1], [t, 1, 1])[1][-1], "leading coefficient"),
        (lambda t: signal.tf2zpk([t, 1], [1, 1, 1])[2], "leading coefficient"),
        (lambda t: signal.bilinear([t, 1], [1, 1, 1])[0][0], "leading coefficient"),
        (lambda t: linalg.funm(np.eye(2) + t, np.exp)[0, 1], "repeated eigenvalue"),
        (lambda t: spatial.geometric_slerp([1, 0], [np.cos(t), np.sin(t)], 0.5)[1], "equal points"),
    ],
)
def test_the_others_are_refused(function, words):
    with pytest.raises(ad.AutodiffError, match=words):
        ad.grad(function)(0.0)
