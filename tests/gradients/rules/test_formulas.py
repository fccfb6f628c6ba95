"""Elementwise rules on plain arrays, against the complex step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradients import default_registry
from tests.gradients.tools import pull_back

HOLOMORPHIC = [
    getattr(np, name)
    for name, rule in default_registry.rules.items()
    if rule.holomorphic and rule.formulas and isinstance(getattr(np, name, None), np.ufunc)
]


@pytest.mark.parametrize("ufunc", HOLOMORPHIC, ids=lambda ufunc: ufunc.__name__)
def test_a_holomorphic_formula_is_the_slope_and_reads_only_what_it_names(ufunc):
    start = 1 if ufunc is np.arccosh else 0
    inputs = [start + np.array([0.2, 0.5, 0.7]), np.array([1.5, -2.0, 0.3])][: ufunc.nin]
    cotangent = np.array([1.0, -2.0, 3.0])
    for position, gradient in enumerate(pull_back(ufunc, inputs, cotangent)):
        stepped = [x + 1e-30j * (i == position) for i, x in enumerate(inputs)]
        assert_allclose(gradient, cotangent * ufunc(*stepped).imag / 1e-30, rtol=1e-13)


@pytest.mark.parametrize("ufunc", [np.maximum, np.minimum, np.fmax, np.fmin])
def test_a_tie_shares_equally(ufunc):
    assert_allclose(pull_back(ufunc, [np.ones(2), np.ones(2)], np.ones(2)), 0.5)
