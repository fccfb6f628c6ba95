"""Solvers take their arguments as SciPy does, and no term of a gradient is too small to count."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy import integrate, linalg, optimize

import autodiff as ad

X = np.array([1.0, 2.0, 3.0])


def assert_like_plain(model, p=1.3):
    value, slope = ad.value_and_grad(model)(p)
    assert value == pytest.approx(model(p), rel=1e-9)
    assert slope == pytest.approx((model(p + 1e-3) - model(p - 1e-3)) / 2e-3, rel=1e-3)


def bowl(x, a, b):
    return np.sum((x - a * b) ** 2)


@pytest.mark.parametrize("make", [list, np.array])
@pytest.mark.parametrize(
    "solve",
    [
        lambda args: optimize.newton(lambda x, a, b: x * x - a * b, 1.0, args=args),
        lambda args: optimize.fixed_point(lambda x, a, b: np.cos(a * x) / b, 0.5, args=args)[()],
        lambda args: optimize.fminbound(bowl, 0, 9, args=args, xtol=1e-10),
        lambda args: optimize.fmin_bfgs(bowl, [1.0], args=args, disp=False)[0],
        lambda args: optimize.fmin_l_bfgs_b(bowl, [1.0], args=args, approx_grad=True)[0][0],
        lambda args: optimize.least_squares(lambda x, a, b: x - a * b, 1.0, args=args).x[0],
        lambda args: integrate.solve_ivp(lambda t, y, a, b: [a * b], (0, 1), [0], args=args).y[
            0, -1
        ],
        lambda args: integrate.nquad(bowl, [(0, 1)], args)[0],
        lambda args: optimize.brentq(lambda x, both: x - both[0], 0, 9, args=args),
        lambda args: optimize.fsolve(lambda x, both: x - both[0], 1.0, args=args)[0],
        lambda args: optimize.minimize(lambda x, both: bowl(x, *both), [1.0], args=args).x[0],
        lambda args: integrate.quad(lambda x, both: bowl(x, *both), 0, 1, args=args)[0],
    ],
)
def test_args_that_are_no_tuple(solve, make):
    assert_like_plain(lambda p: solve(make([p, 2.0])))


@pytest.mark.parametrize(
    "model",
    [
        lambda p: integrate.dblquad(lambda y, x: p * y * x, 0, 1, 0, 1)[0],
        lambda p: integrate.dblquad(lambda y, x: np.sin(p * y) + x, 0, p, 0, lambda x: p * x)[0],
        lambda p: integrate.nquad(lambda y, x, p: np.exp(p * y) * x, [(0, 1)] * 2, (p,))[0],
        lambda p: integrate.quad(lambda x: integrate.quad(lambda y: p * y + x, 0, x)[0], 0, 1)[0],
        lambda p: integrate.quad(lambda t: np.exp(1j * p * t), 2, 0, complex_func=True)[0].real,
        lambda p: integrate.quad(lambda t: np.exp(1j * t), 2, p, complex_func=True)[0].imag,
        lambda p: optimize.curve_fit(lambda x, a, *, c=0.1: a * x + c, X, p * X)[0][0],
        lambda p: optimize.curve_fit(partial(lambda x, a, c: a * x + c, c=0.1), X, p * X)[0][0],
    ],
)
def test_forms_of_a_call(model):
    assert_like_plain(model)


@pytest.mark.parametrize(
    "end",
    [
        lambda k, stop: integrate.odeint(lambda y, t: -k * y, 1.0, [0.0, stop])[-1, 0],
        lambda k, stop: integrate.solve_ivp(lambda t, y: -k * y, (0.0, stop), [1.0]).y[0, -1],
        lambda k, stop: integrate.quad(lambda x: -k * np.cos(x), 0.0, stop)[0],
    ],
)
def test_the_end_of_an_empty_span(end):
    assert ad.grad(lambda p: end(*p))(np.array([0.7, 0.0])) == pytest.approx([0, -0.7])


@pytest.mark.parametrize("tolerance", [1e-8, 1e-13])
def test_one_more_step_of_an_inner_iteration_is_no_jump(tolerance):
    def root(a):
        u = 0.5
        while abs(u**3 + u - a) > tolerance:
            u = u - (u**3 + u - a) / (3 * u * u + 1)
        return u

    assert_like_plain(lambda p: integrate.quad(lambda x: root(p * x), 1, 3)[0])
    assert_like_plain(lambda p: integrate.odeint(lambda y, t: root(p * y[0]), 1.0, [0, 1])[-1, 0])


def test_a_matrix_that_solves_no_riccati_equation_is_refused():
    cost = lambda q: linalg.solve_discrete_are([[-1.3]], [[0.6]], q * np.eye(1), [[1.0]])[0, 0]
    assert_like_plain(cost)
    with pytest.raises((ad.AutodiffError, np.linalg.LinAlgError), match=r"not solve|Failed|unit"):
        ad.grad(cost)(-0.3)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y, p: 1 + t + 50 * max(y - 300 - p / 4, 0),
        lambda t, y, p: 1 + 1e-3 * t + abs(np.exp(y / 100) - np.exp(3 + p / 400)),
        lambda t, y, p: 1 + (p * (y - 300.3) ** 1.5 if y > 300.3 else 0),
        lambda t, y, p: 1 + p * np.sqrt(abs(y - 300.3)) ** 2,
    ],
)
def test_rounding_at_a_kink_is_no_jump(rate):
    def model(p):
        options = {"rtol": 1e-13, "atol": 1e-13}
        return integrate.odeint(lambda y, t: rate(t, y[0], p), 300.0, [0, 0.4], **options)[-1, 0]

    assert_like_plain(model)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:The result does not depend")
@pytest.mark.parametrize(
    "solve",
    [
        lambda x, n: optimize.newton(lambda x: x**3 - 2, x, maxiter=n, disp=False),
        lambda x, n: optimize.fsolve(lambda x: x**3 - 2, x, maxfev=n + 2)[0],
        lambda x, n: optimize.brentq(lambda x: x**3 - 2, 0, x, maxiter=n, disp=False),
        lambda x, n: optimize.minimize(lambda x: np.cosh(x[0]), [x], options={"maxiter": n}).x[0],
        lambda x, n: optimize.minimize(
            lambda x: np.cosh(x[0]),
            [x],
            bounds=[(0.1, 9)],
            method="SLSQP",
            options={"maxiter": n // 2},
        ).x[0],
        lambda x, n: optimize.least_squares(lambda x: x**3 - 2, x, max_nfev=n).x[0],
    ],
)
def test_only_a_converged_solve_forgets_its_start(solve):
    assert ad.grad(solve)(3.0, 90) == 0
    with pytest.raises(ad.AutodiffError, match="converged"):
        ad.grad(solve)(3.0, 1)


@pytest.mark.parametrize(
    "model",
    [
        lambda p: integrate.quad(lambda x: np.sin(p * x * x), 0, 50, limit=2)[0],
        lambda p: optimize.minimize(lambda x: (x[0] - p) ** 2, [0], options={"odd": 1}).x[0],
        lambda p: optimize.curve_fit(lambda x, a: a * x, [1.0], [p])[0][0],
    ],
    ids=["quad", "minimize", "curve_fit"],
)
def test_warnings_name_the_line_that_they_name_without_us(model):
    def places(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(2.0)
        return {(each.filename, each.lineno) for each in caught}

    assert places(lambda p: ad.vjp(model, p)) == places(model) != set()
