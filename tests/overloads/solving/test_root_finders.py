"""Under jit, root finders take SciPy's steps with no Python, and the others compile callbacks."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import autodiff as ad
from autodiff.staging.program import Program
from tests.overloads.solving.natively import assert_native

slow = pytest.mark.slow
SITES = np.linspace(0, 1, 6)


def cubic(x, p):
    return x**3 + x - p


def slope(x, p):
    return 3 * x**2 + 1


def joint(x, p):
    return cubic(x, p), slope(x, p), 6 * x


def in_a_loop(p):
    x = p
    for _ in range(4):
        x = optimize.brentq(cubic, 0, 9, (x + p,))
    return x


def with_a_work_array(p):
    work = np.zeros(1)

    def residual(x):
        work[0] = p * x
        return work[0] + x**3 - 2

    return optimize.brentq(residual, 0, 9) + work[0]


MODELS = {
    "brentq": lambda p: optimize.brentq(cubic, 0, 2 * p, (p,)),
    "branches": lambda p: optimize.ridder(lambda x: (x if x > 1 else x * x) - p, 0, 9),
    "secant": lambda p: optimize.newton(lambda x: math.exp(x) - p, 1),
    "arrays": lambda p: optimize.newton(cubic, SITES, args=(p + SITES,)).sum(),
    "arrays by Halley": lambda p: optimize.newton(
        cubic, SITES, slope, (p + SITES,), fprime2=lambda x, p: 6 * x
    ).sum(),
    "fsolve": lambda p: optimize.fsolve(lambda x: cubic(x, p * x[::-1] + [1, 2]), [1, 1])[0],
    "fsolve of a number": lambda p: optimize.fsolve(cubic, p, p)[0],
    "root": lambda p: optimize.root(cubic, [1.0, 2], (p,), tol=1e-10).x[0],
    "in a loop": in_a_loop,
    "nested": lambda p: optimize.brentq(lambda x: optimize.newton(cubic, 1.0, args=(x,)) - p, 0, 9),
    "of an integral": lambda p: optimize.brentq(
        lambda b: integrate.quad(lambda x: np.exp(p * x), 0, b)[0] - 2, 0.1, 3
    ),
    "in an integrand": lambda p: integrate.quad(
        lambda x: optimize.brentq(cubic, 0, 9, p * x), 1, 2
    )[0],
}


@pytest.mark.parametrize(
    "name", [x if x in ("brentq", "fsolve") else pytest.param(x, marks=slow) for x in MODELS]
)
def test_no_python_runs(name):
    assert_native(MODELS[name], 1.3)


@slow
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (cubic, {"bracket": [0, 3]}),
        (cubic, {"bracket": (0, 3), "method": "bisect", "xtol": 1e-3}),
        (cubic, {"x0": 2.0}),
        (cubic, {"x0": 2.0, "x1": 3}),
        (cubic, {"x0": 2, "fprime": slope}),
        (cubic, {"x0": 2.0, "fprime": slope, "fprime2": lambda x, p: 6 * x}),
        (joint, {"x0": 2.0, "fprime": True}),
        (joint, {"x0": 2.0, "fprime": True, "fprime2": True}),
    ],
)
def test_root_scalar_reports_what_scipy_does(function, options):
    def report(p):
        found = optimize.root_scalar(function, (p,), **options)
        return found.root, found.iterations, found.function_calls, found.flag, found.method

    fast = ad.jit(report)
    for p in (1.3, 7.0):
        assert fast(p)[0] == pytest.approx(report(p)[0], rel=1e-13)
        assert fast(p)[1:] == report(p)[1:]
    assert "solver_call" not in str(ad.debug.explain(fast, 1.3))


@slow
@pytest.mark.filterwarnings("ignore:The iteration is not making good progress")
@pytest.mark.parametrize(
    "solve",
    [
        lambda f, k: optimize.brentq(f, 0, 9, (k,)),
        lambda f, k: optimize.fsolve(lambda x: [f(x[0], k), x[1] - x[0]], [3.0 * (k < 1), 1])[1],
    ],
)
def test_roots_that_cross_a_branch_are_not_recorded_again(solve):
    def residual(x, k):
        return (2 * x - 1 if x < 1 else x * x) - k

    sizes = np.linspace(0.7, 1.3, 9)
    fast = ad.jit(ad.grad(lambda p: sum(solve(residual, p * k) for k in sizes)))
    for p in np.linspace(0.8, 1.25, 12):
        slopes = np.where(p * sizes < 1, 0.5, 0.5 / np.sqrt(p * sizes))
        assert_allclose(fast(p), slopes @ sizes, 1e-6)
    assert len(fast.replays) <= 3


@slow
def test_a_work_array_ends_with_the_last_call():
    fast = ad.jit(ad.value_and_grad(with_a_work_array))
    for p in (1.3, 0.8):
        assert_allclose(fast(p), ad.value_and_grad(with_a_work_array)(p))


@slow
def test_minpack_reports_what_it_does_in_scipy():
    def report(p):
        coupled = lambda x: cubic(x, p * x[::-1] + [1, 2, 3])
        x, info, status, message = optimize.fsolve(coupled, [1.0, 1, 1], full_output=True)
        return dict(optimize.root(coupled, x + 1)), info | {
            "x": x,
            "status": status,
            "message": message,
        }

    fast = ad.jit(report)
    fast(0.5)
    for found, expected in zip(fast(0.6), report(0.6)):
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            near = value if type(value) is str else pytest.approx(value, rel=1e-5, abs=1e-8)
            assert found[key] == near, key


@slow
def test_failures_are_scipys():
    bracketed = ad.jit(lambda p: optimize.brentq(cubic, 0, 2, (p,)))
    secant = ad.jit(lambda p: optimize.newton(lambda x: x * x - p, 1.0))
    system = ad.jit(lambda p: optimize.fsolve(lambda x: x * x - p, 1.0))
    for fast in (bracketed, secant, system):
        fast(2.0)
    with pytest.raises(ValueError, match="different signs"):
        bracketed(-1.0)
    with pytest.raises(ValueError, match="is NaN"):
        bracketed(np.nan)
    with pytest.raises(RuntimeError, match="Failed to converge"):
        secant(-1.0)
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        system(-1.0)


def decay(x, p):
    return x[0] * np.exp(-x[1] * SITES) - 1 / (1 + p * SITES)


@slow
@pytest.mark.parametrize(
    "model",
    [
        lambda p: optimize.root(cubic, [1.0, 2], (p,), "lm").x[0],
        lambda p: optimize.least_squares(decay, [1, 1], args=(p,)).x[1],
        lambda p: optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), SITES, p**SITES)[0][1],
        lambda p: optimize.minimize(lambda x: np.sum(decay(x, p) ** 2), [1.0, 1], tol=1e-7).x[1],
    ],
)
def test_other_solvers_call_machine_code(model, monkeypatch):
    fast, expected = ad.jit(ad.grad(model)), ad.grad(model)(1.35)
    fast(1.3)
    monkeypatch.setattr(Program, "run", None)
    assert_allclose(fast(1.35), expected, rtol=1e-4)
