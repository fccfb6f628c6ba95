"""`check_gradients` tells a solver's loose tolerance from a wrong gradient."""

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.sparse import linalg

import autodiff as ad

MATRIX = np.diag(np.arange(1.0, 21)) + 0.3
LOOSE = {
    "solve_ivp": lambda p: integrate.solve_ivp(lambda t, y: -p * y * y, (0, 1), [1.0]).y[0, -1],
    "bisect": lambda p: optimize.bisect(lambda x: x**3 - p, 0, 2, (), 1e-4),
    "quad": lambda p: integrate.quad(lambda x: 1 / (1e-2 + (x - p) ** 2), 0, 3, epsrel=0.9)[0],
    "cg": lambda p: linalg.cg(MATRIX + p * np.eye(20), np.ones(20), rtol=1e-2)[0][0],
    "minimize": lambda p: optimize.minimize(
        lambda x: np.exp(x[0]) - p * x[0], [1.0], jac=lambda x: np.exp(x) - p, tol=1e-3
    ).x[0],
}


@pytest.mark.parametrize(
    "name", [x if x == "bisect" else pytest.param(x, marks=pytest.mark.slow) for x in LOOSE]
)
def test_a_loose_tolerance_is_named(name):
    with pytest.raises(
        AssertionError, match=rf"tolerance is loose(.|\n)*{name}\(.*\n.*{__name__[-15:]}"
    ):
        ad.testing.check_gradients(LOOSE[name], 1.3)


def test_a_wrong_rule_beside_a_loose_solver_is_still_wrong():
    wrong = ad.custom_gradient(lambda x: (x, lambda grad: 1.1 * grad))
    root = lambda p: optimize.brentq(lambda x: x**3 - p, 0, 2, xtol=1e-9)
    with pytest.raises(AssertionError, match="is wrong"):
        ad.testing.check_gradients(lambda p: wrong(root(p)), 1.3)
