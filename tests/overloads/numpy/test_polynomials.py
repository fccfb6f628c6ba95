"""A coefficient that is exactly zero keeps its gradient, although NumPy's source drops it."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Legendre, Polynomial, chebyshev, laguerre, polynomial
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad

X = 0.7

# Each is linear in `c`, so its slopes are its values at the unit vectors, less that at zero.
LINEAR = {
    "poly1d": lambda c: np.poly1d(c)(X),
    "poly1d arithmetic": lambda c: (np.poly1d(c) * np.poly1d([2, 1]) + 1).deriv()(X),
    "polymul": lambda c: np.polyval(np.polymul(c, [1, 2]), X),
    "polydiv": lambda c: np.polyval(np.polydiv(np.r_[1, 0, c], [1, 0, 0, 0])[1], X),
    "polyadd": lambda c: polynomial.polyval(X, polynomial.polyadd(c, [1])),
    "polymulx": lambda c: polynomial.polyval(X, polynomial.polymulx(c[:1])),
    "polytrim": lambda c: polynomial.polyval(X, polynomial.polytrim(c)),
    "lagline": lambda c: laguerre.lagval(X, laguerre.lagline(c[0], c[1])),
    "cheb2poly": lambda c: polynomial.polyval(X, chebyshev.cheb2poly(c)),
    "integ": lambda c: Polynomial(c[:1]).integ(2)(X),
    "integration constant": lambda c: Polynomial([0.0]).integ(2, k=c[:2])(X),
    "convert": lambda c: Chebyshev(c).convert(kind=Polynomial)(X),
    "product": lambda c: (Legendre(c) * Legendre([1, 2, 3]))(X),
}


@pytest.mark.parametrize("function", LINEAR.values(), ids=LINEAR)
def test_coefficients_that_start_at_zero(function):
    zeros = np.zeros(3)
    value, gradient = ad.value_and_grad(function)(zeros)
    assert_allclose(value, function(zeros), atol=1e-15)
    assert_allclose(gradient, [function(unit) - value for unit in np.eye(3)], atol=1e-14)


def test_a_zero_that_moves_only_to_second_order():
    assert_allclose(ad.grad(ad.grad(lambda a: np.poly1d([a * a, 1.0])(X)))(0.0), 2 * X)


def test_a_zero_that_stays_zero_is_dropped_as_in_numpy():
    def coefficients(a):
        difference = np.poly1d([a, a, 1]) - np.poly1d([a, 0, 0])
        return np.concatenate([difference.coeffs, polynomial.polyadd([a, 0], [a])])

    assert_array_equal(ad.vjp(coefficients, 2.0)[0], coefficients(2.0))
    assert_array_equal(ad.jacobian(coefficients)(2.0), [1, 0, 2])


def test_a_root_at_zero_moves():
    roots = lambda c: np.roots([1, -2, c])
    assert_array_equal(ad.vjp(roots, 0.0)[0], roots(0.0))
    assert_allclose(ad.jacobian(roots)(0.0), [-0.5, 0.5])


def test_a_root_at_infinity_is_refused():
    with pytest.raises(ad.AutodiffError, match="leading coefficient"):
        ad.grad(lambda a: np.sum(np.roots([a, 1, 2])))(0.0)
