"""An optimum that a bound holds moves with it, even if the solver stops short of that bound."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import autodiff as ad


@pytest.mark.parametrize(
    ("place", "slope"),
    [
        (lambda p: optimize.minimize_scalar(lambda x: (x - 5) ** 2, bounds=(0, p)).x, 1),
        (
            lambda p: optimize.minimize(lambda x: (x[0] - 3 * p) ** 2, [0.0], bounds=[(0, 1)]).x[0],
            0,
        ),
        (lambda p: optimize.minimize(lambda x: p * x[0], [0.5], bounds=[(0, 1)]).x[0], 0),
        (lambda p: optimize.fminbound(lambda x: (x + p) ** 2, 0, 1000), 0),
        (
            lambda p: optimize.least_squares(
                lambda x: np.array([x[0] + p / 500, np.sinh(x[1] - 1), 30]), [1.0, 2], bounds=(0, 9)
            ).x[0],
            0,
        ),
    ],
)
def test_an_optimum_on_or_just_short_of_its_bound_moves_with_it(place, slope):
    assert_allclose(ad.grad(place)(0.4), slope, atol=1e-12)


def test_a_bound_that_is_not_reached_has_no_gradient():
    place = lambda p: optimize.fminbound(lambda x: (x - p[0]) ** 2, 0, p[1])
    assert_allclose(ad.grad(place)(np.array([1.0, 3.0])), [1, 0])
