"""Tangents and adjoints of solutions, by every kind of source and at every order."""

import numpy as np
import pytest
from scipy import linalg
from scipy.integrate import odeint, quad, solve_ivp

import autodiff as ad
from tests.overloads.solving.ode.tools import (
    TIGHT,
    assert_close,
    assert_gradient,
    assert_native,
    differences,
    slow_but,
)

TIMES = np.array([0.0, 0.3, 1.0, 2.0])


def chain(rates):
    return np.diag(-rates) + np.diag(rates[:-1], -1)


@pytest.mark.parametrize("method", slow_but(["RK45", "Radau"], "RK45"))
@pytest.mark.parametrize("size", [2, 20], ids=["tangents", "adjoint"])
def test_a_linear_chain(method, size):
    """By its rates, its start and its times."""

    def model(p):
        def rates(t, y):
            return np.concatenate([[0], p[: size - 1] * y[:-1]]) - p[:size] * y

        start, times = p[-1] * np.ones(size), p[-2] * TIMES[1:]
        options = {"rtol": 1e-7, "atol": 1e-9}
        return np.sum(solve_ivp(rates, (p[-3] - 3, 9), start, method, times, **options).y ** 2)

    def exact(p):
        steps = (t - p[-3] + 3 for t in p[-2] * TIMES[1:])
        return sum(np.sum((p[-1] * linalg.expm(t * chain(p[:size])).sum(1)) ** 2) for t in steps)

    assert_gradient(model, np.linspace(0.5, 2, size + 3), exact)


@pytest.mark.slow
def test_a_stiff_adjoint():
    scales = np.logspace(0, 6, 20)

    def model(p):
        matrix = chain(p * scales)
        options = {"rtol": 1e-7, "atol": 1e-12}
        return solve_ivp(
            lambda t, y: matrix @ y, (0, 1), np.ones(20), "BDF", [1], **options
        ).y.sum()

    exact = lambda p: linalg.expm(chain(p * scales)).sum()
    assert_gradient(model, np.ones(20), exact, rtol=1e-4)


@pytest.mark.slow
def test_thousands_of_parameters():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) / 20 for shape in [(800, 2), (2, 800)]]

    def model(weights):
        inner, outer = weights
        return np.sum(odeint(lambda y, t: outer @ np.tanh(inner @ y), [1, -1], TIMES, **TIGHT) ** 2)

    slopes = ad.jit(ad.grad(model))(weights)
    expected = differences(lambda s: model([x + s[0] * g for x, g in zip(weights, slopes)]), [0])
    assert_close(sum(np.sum(g * g) for g in slopes), expected[0], 1e-6)


def pendulum(p, times=TIMES):
    rates = lambda y, t: [y[1], -p[0] * np.sin(y[0]) - p[1] * y[1]]
    return odeint(rates, [p[2], 0], times, **TIGHT)[:, 0]


def test_jacobians_and_forward_mode():
    p, times = np.array([2.0, 0.3, 1.0]), np.linspace(0, 2, 30)
    expected = differences(lambda p: pendulum(p, times), p)
    assert_close(ad.jacobian(pendulum)(p, times), expected, 1e-6)
    assert_close(ad.jvp(lambda p: pendulum(p, times), (p,), (p,))[1], expected @ p, 1e-6)
    assert_native(lambda p: ad.jacobian(pendulum)(p, times), p)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 20], ids=["tangents", "adjoint"])
def test_second_derivatives(count):
    powers = np.arange(count)

    def model(p):
        return odeint(lambda y, t: -(p[1:] @ t**powers) * y * y, p[0], [0, 1], **TIGHT)[-1, 0]

    exact = lambda p: 1 / (1 / p[0] + np.sum(p[1:] / (powers + 1)))
    p = np.linspace(0.5, 1, count + 1)
    assert_close(ad.hessian(model)(p), ad.hessian(exact)(p), 1e-6)
    assert_native(ad.grad(lambda p: np.sum(ad.grad(model)(p))), p)


@pytest.mark.slow
def test_third_derivative():
    end = lambda k: solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], **TIGHT).y[0, -1]
    assert ad.grad(ad.grad(ad.grad(end)))(0.5) == pytest.approx(-8 / np.e)


def level(ka, ke, dose):
    rates = lambda t, y: [-ka * y[0], ka * y[0] - ke * y[1]]
    return solve_ivp(rates, (0, 2), [dose, 0], "LSODA", TIMES, **TIGHT).y[1]


@pytest.mark.slow
def test_a_solve_for_each_subject():
    doses = np.array([1.0, 2.0, 4.0])
    looped = lambda p: sum(np.sum(level(p[i], p[3], doses[i]) ** 2) for i in range(3))
    mapped = lambda p: np.sum(ad.vmap(level, (0, None, 0))(p[:3], p[3], doses) ** 2)
    for model in (looped, mapped):
        assert_gradient(model, [1.0, 1.5, 2.0, 0.3], looped)


@pytest.mark.slow
def test_a_solve_for_each_dose():
    def model(p):
        state, total = np.zeros(2), 0.0
        for day in range(4):
            state = state + np.array([p[2], 0])
            rates = lambda t, y: [-p[0] * y[0], p[0] * y[0] - p[1] * y[1] / (1 + y[1])]
            state = solve_ivp(rates, (day, day + 1), state, "DOP853", **TIGHT).y[:, -1]
            total += state[1] ** 2
        return total

    assert_gradient(model, [1.0, 0.7, 2.0], recordings=2)


def test_a_narrow_pulse_that_the_solver_was_led_to():
    def model(p):
        rate = lambda y, t: p[0] * np.exp(-100 * (t - 200) ** 2) - y / 100
        stops = [199.9, 200.0, 300]
        return odeint(rate, 1.0, [0, *stops], tcrit=stops, **TIGHT)[-1, 0]

    assert_gradient(model, [1.0])


@pytest.mark.slow
def test_events():
    def model(p):
        def ground(t, y):
            return y[0]

        ground.terminal, ground.direction = True, -1
        rates = lambda t, y: [y[1], -p[0] - p[1] * y[1] * abs(y[1])]
        found = solve_ivp(rates, (0, 9), [0, p[2]], events=[ground, lambda t, y: y[1]], **TIGHT)
        return found.t_events[0][0] + found.y_events[1][0, 0] + found.y[1, -1] * found.t[-1]

    assert_gradient(model, [9.8, 0.1, 6.0], recordings=2)


@pytest.mark.slow
def test_dense_output_at_watched_times_and_in_an_integral():
    def solution(k):
        return solve_ivp(lambda t, y: -k * y, (0, 3), [1.0], dense_output=True, **TIGHT).sol

    model = lambda p: solution(p[0])(p[1] * np.array([2.0, 1.0]))[0] @ [1, 3]
    assert_gradient(model, [0.7, 1.1], recordings=2)

    def area(k):
        curve = solution(k)
        return quad(lambda t: curve(t)[0], 0, 3)[0]

    assert_gradient(area, 0.7, lambda k: -np.expm1(-3 * k) / k, recordings=0)


@pytest.mark.parametrize("method", slow_but(["RK45", "LSODA"], "LSODA"))
@pytest.mark.parametrize(
    ("rates", "p"),
    [
        (lambda y, p: [p[0] - p[1] * np.sqrt(np.maximum(y[0], 0)), y[0]], [2.0, 0.7]),
        (lambda y, p: [p[0] - y[0], y[0] ** p[1] / (1 + y[0] ** p[1])], [2.0, 0.6]),
    ],
    ids=["tank", "hill"],
)
def test_an_infinite_jacobian_at_the_start(rates, p, method):
    def model(p, method=method, tolerance=1e-7):
        options = {"rtol": tolerance, "atol": tolerance / 100}
        return solve_ivp(lambda t, y: rates(y, p), (0, 3), [0, 0], method, [3], **options).y.sum()

    assert_gradient(model, p, lambda p: model(p, "DOP853", 1e-13))
