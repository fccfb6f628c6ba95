"""Optima on bounds and constraints have the derivative of the KKT conditions."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore:delta_grad", "ignore:The result does not depend")

P = np.array([1.0, 2.0, 0.5])
A = np.random.default_rng(0).normal(size=(7, 4))
B = np.random.default_rng(1).normal(size=7)


def differences(f, p, step=1e-5):
    return np.stack([(f(p + h) - f(p - h)) / (2 * step) for h in step * np.eye(len(p))], -1)


def assert_compiles(f, *points, rtol=1e-6):
    compiled = ad.jit(f)
    with warnings.catch_warnings(action="error", category=ad.EagerWarning):
        for p in points:
            assert_allclose(compiled(p), f(p), rtol, 1e-9)


def valley(x, p):
    return (x[0] - p[0]) ** 2 + (x[1] - p[1] * x[0]) ** 2


@pytest.mark.parametrize(
    "method", ["L-BFGS-B", "TNC", "SLSQP", "trust-constr", "Nelder-Mead", "COBYLA"]
)
def test_a_watched_bound_holds_the_optimum(method):
    def best(p):
        bounds = [(0, p[2]), (None, None)]
        return optimize.minimize(valley, [0.2, 0.2], (p,), method, bounds=bounds, tol=1e-8).x

    assert_allclose(ad.jacobian(best)(P), [[0, 0, 1], [0, 0.5, 2]], atol=1e-3)


def projection(p, method="SLSQP", form="dict"):
    """The point of a disc of radius p[2] that is nearest to p[:2]."""
    disc = {
        "dict": {"type": "ineq", "fun": lambda x, r: r * r - x @ x, "args": (p[2],)},
        "equality": {"type": "eq", "fun": lambda x: x @ x - p[2] ** 2, "jac": lambda x: 2 * x},
        "object": optimize.NonlinearConstraint(lambda x: [x @ x, x[0]], -9, [p[2] ** 2, 9]),
    }[form]
    distance = lambda x: np.sum((x - p[:2]) ** 2)
    return optimize.minimize(distance, [0.1, 0.3], method=method, constraints=disc, tol=1e-10)


def exact_projection(p):
    return p[2] * p[:2] / np.linalg.norm(p[:2])


@pytest.mark.parametrize(
    ("method", "form"),
    [
        *[("SLSQP", form) for form in ("dict", "equality", "object")],
        ("trust-constr", "object"),
        pytest.param("COBYLA", "dict", marks=pytest.mark.slow),
        pytest.param("COBYQA", "object", marks=pytest.mark.slow),
    ],
)
def test_a_curved_constraint(method, form):
    found = ad.jacobian(lambda p: projection(p, method, form).x)(P)
    assert_allclose(found, ad.jacobian(exact_projection)(P), atol=1e-4)


def test_second_derivatives_under_a_constraint():
    exact = lambda p: np.sum((exact_projection(p) - p[:2]) ** 2) + exact_projection(p)[0]
    found = ad.hessian(lambda p: (result := projection(p)).fun + result.x[0])(P)
    assert_allclose(found, ad.hessian(exact)(P), atol=1e-4)


def test_compiled_optima_follow_the_active_set():
    slope = ad.grad(lambda p: projection(p).x[0])
    assert_compiles(slope, P, 1.1 * P, np.array([0.1, 0.2, 0.5]), 0.9 * P)
    bounded = lambda p: optimize.minimize(valley, [0, 0], (p,), bounds=optimize.Bounds(-1, p[2]))
    assert_compiles(ad.grad(lambda p: bounded(p).fun), P, 1.1 * P, P[::-1] / [2, 1, 1], rtol=1e-4)


@pytest.mark.parametrize("make", [np.array, sparse.csr_array])
def test_a_watched_linear_constraint(make):
    def best(p):
        budget = optimize.LinearConstraint(make(np.array([[p[0], p[1]]])), p[2], p[2])
        return optimize.minimize(lambda x: x @ x, [0, 0], constraints=budget, tol=1e-12).x

    exact = lambda p: p[2] * p[:2] / (p[:2] @ p[:2])
    assert_allclose(ad.jacobian(best)(P), ad.jacobian(exact)(P), atol=1e-6)


@pytest.mark.parametrize(("centre", "slope"), [(1 - 1e-5, 1), (1 + 1e-5, 0)])
@pytest.mark.parametrize(
    "solve",
    [
        lambda p: optimize.minimize_scalar(lambda x: (x - p) ** 2, bounds=(0, 1)).x,
        lambda p: optimize.least_squares(lambda x: x - p, 0.5, bounds=(0, 1)).x[0],
        lambda p: optimize.curve_fit(lambda x, a: a * x, P, p * P, bounds=(0, 1))[0][0],
        lambda p: optimize.lsq_linear(np.eye(1), [p], (0, 1)).x[0],
    ],
)
def test_a_solver_that_stops_short_tells_the_sides_of_a_bound_apart(solve, centre, slope):
    assert ad.grad(solve)(centre) == pytest.approx(slope)


def test_bounds_that_the_method_ignores_are_ignored():
    best = lambda p: optimize.minimize(lambda x: (x[0] - p) ** 2, 0, (), "BFGS", bounds=[(0, 1)])
    with pytest.warns(RuntimeWarning, match="cannot handle"):
        assert ad.grad(lambda p: best(p).x[0])(1.0001) == pytest.approx(1)


@pytest.mark.parametrize(
    "solve",
    [
        lambda b: optimize.nnls(A * b[0], b)[0],
        lambda b: optimize.lsq_linear(A, b, (-0.2, b[0]), "bvls").x,
        lambda b: optimize.lsq_linear(sparse.csr_array(A) * b[0], b, (-0.2, 1), tol=1e-14).x,
    ],
)
def test_linear_least_squares(solve):
    assert_allclose(ad.jacobian(solve)(B), differences(solve, B, 1e-3), atol=2e-3)


@pytest.mark.parametrize(
    "make", [sparse.csr_array, sparse.lil_matrix, sparse.linalg.aslinearoperator]
)
def test_a_sparse_jacobian(make):
    def fit(p):
        slopes = lambda x: make(np.diag(3 * x**2))
        return optimize.least_squares(lambda x: x**3 - p, np.ones(3), slopes, (0, 1.1), gtol=1e-14)

    slope = ad.grad(lambda p: np.sum(fit(p).x))
    assert_allclose(slope(P), [1 / 3, 0, 0.5 ** (-2 / 3) / 3], atol=1e-5)
    assert_compiles(slope, P, 1.01 * P)


def production(p, **options):
    return optimize.linprog(
        [-3 * p[0], -2, 1], [[1, p[1], 0], [1, 0, 0]], [4, p[0]], [[1, 0, -1]], [p[2]], **options
    )


@pytest.mark.parametrize("field", ["x", "fun", "slack"])
def test_a_linear_programme(field):
    f = lambda p: production(p, bounds=[(0, None), (0, p[1] / 2), (None, None)])[field]
    assert_allclose(ad.jacobian(f)(P), differences(f, P), atol=1e-6)


def test_a_compiled_linear_programme_follows_its_vertex():
    assert_compiles(ad.grad(lambda p: production(p).fun), P, 1.1 * P, np.array([5.0, 2.0, 0.5]))


def test_redundant_constraints_that_do_not_move_are_harmless():
    sums = np.concatenate([np.kron(np.eye(3), np.ones(3)), np.kron(np.ones(3), np.eye(3))])
    assign = lambda cost: optimize.linprog(cost, A_eq=sparse.coo_array(sums), b_eq=np.ones(6))
    cost = np.random.default_rng(0).uniform(size=9)
    assert_allclose(ad.grad(lambda c: assign(c).fun)(cost), assign(cost).x, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        lambda p: optimize.minimize(lambda x: (x[0] - p) ** 2, [0.5], bounds=[(0, 1)]).x[0],
        lambda p: optimize.least_squares(lambda x: x - p, 0.5, bounds=(0, 1)).x[0],
        lambda p: optimize.minimize(
            lambda x: -x[0],
            [0.0],
            constraints={"type": "ineq", "fun": lambda x: [p - x[0], 1 - x[0]]},
        ).x[0],
        lambda p: optimize.nnls(np.eye(2), [p - 1, 1])[0][0],
        lambda p: optimize.linprog([-1, -1], [[1, 1], [1, 0], [0, 1]], [2, p, 1]).fun,
        lambda p: optimize.linprog([-p, -1], [[1, 1]], [1]).fun,
    ],
)
def test_a_degenerate_active_set_is_refused(model):
    with pytest.raises(ad.AutodiffError, match="degenerate active set"):
        ad.grad(model)(1.0)


@pytest.mark.parametrize(
    "estimate",
    [
        lambda p: production(p).ineqlin.marginals[0],
        lambda p: optimize.minimize(valley, [0, 0], (p,), "L-BFGS-B").hess_inv.todense()[0, 0],
        lambda p: optimize.least_squares(lambda x: x - p[1], 0.5, bounds=(0, 1)).grad[0],
    ],
)
def test_the_gradient_of_an_estimate_is_refused(estimate):
    with pytest.raises(ad.AutodiffError):
        ad.grad(estimate)(P)


def test_many_bounded_unknowns():
    target = np.sin(np.arange(1000.0))

    def best(shift):
        def cost(x):
            return np.sum((x - target - shift) ** 2) + np.sum(np.diff(x) ** 2)

        bounds = optimize.Bounds(0, np.inf)
        start = np.zeros(1000)
        return optimize.minimize(ad.value_and_grad(cost), start, jac=True, bounds=bounds, tol=1e-15)

    slope = (best(0.1 + 1e-5).x.sum() - best(0.1 - 1e-5).x.sum()) / 2e-5
    assert ad.grad(lambda shift: best(shift).x.sum())(0.1) == pytest.approx(slope, rel=1e-3)
