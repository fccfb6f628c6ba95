"""Switches of a right-hand side that move with the sources."""

import math

import numpy as np
import pytest
from scipy import special
from scipy.integrate import odeint, solve_ivp

import autodiff as ad
from tests.overloads.solving.ode.tools import assert_gradient

OPTIONS = {"rtol": 1e-8, "atol": 1e-10}


def final(rates, start=0.0, end=1.0, method="RK45", **options):
    rates_of_all = lambda t, y: [rates(t, y[0])]
    return solve_ivp(rates_of_all, (0, end), [start], method, [end], **OPTIONS | options).y[0, 0]


@pytest.mark.parametrize(
    ("method", "padding"), [("LSODA", 0), ("RK45", 20)], ids=["tangents", "adjoint"]
)
def test_an_infusion_with_a_lag(method, padding):
    def model(p):
        def rate(t, y):
            return (p[2] if p[0] < t <= p[0] + p[1] else 0.0) - np.mean(p[3:]) * y

        return final(rate, end=4.0, method=method, max_step=0.5)

    def exact(p):
        k = np.mean(p[3:])
        return p[2] / k * np.expm1(k * p[1]) * np.exp(-k * (4 - p[0]))

    assert_gradient(model, [0.7, 1.3, 2.0, *[0.5] * (1 + padding)], exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (lambda p: final(lambda t, y: 1.0 * (t < p)), lambda p: p),
        (lambda p: final(lambda t, y: np.where(t < p, p, t)), lambda p: (1 + p * p) / 2),
        (lambda p: final(lambda t, y: np.heaviside(t - p, 0.5)), lambda p: 1 - p),
        (lambda p: final(lambda t, y: np.sign(t - p)), lambda p: 1 - 2 * p),
        (lambda p: final(lambda t, y: (t - p) / np.sqrt((t - p) ** 2)), lambda p: 1 - 2 * p),
        (
            lambda p: final(lambda t, y: np.arctan(1 / (t - p)) + np.arctan(t - p)),
            lambda p: -np.pi * p,
        ),
        (lambda p: final(lambda t, y: 2.0 if y < 1 else 1.0, p), lambda p: (3 + p) / 2),
        (lambda p: final(lambda t, y: 2.0 if y < p else 0.0), lambda p: p),
        (lambda p: final(lambda t, y: math.floor(t / p)), lambda p: 3 - 6 * p),
        (lambda p: final(lambda t, y: t % p < 0.1, max_step=0.05), lambda p: 1.3 - 3 * p),
        (lambda p: final(lambda t, y: 1 + 1e-10 * (t < p)), lambda p: 1e-10 * p),
        (lambda p: final(lambda t, y: max(t - p, 0)), lambda p: (1 - p) ** 2 / 2),
        (
            lambda p: final(lambda t, y: np.array([1.0, 3.0])[np.searchsorted(np.array([p]), t)]),
            lambda p: 3 - 2 * p,
        ),
        (
            lambda p: final(lambda t, y: np.interp(t, [0, p, p, 1], [1, 1, 3, 3])),
            lambda p: 3 - 2 * p,
        ),
        (lambda p: odeint(lambda y, t: 1.0 * (t < -p), 0.0, [0, -1])[1, 0], lambda p: p - 1),
    ],
)
def test_forms_of_a_switch(model, exact):
    assert_gradient(model, 0.32, exact, recordings=3)


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 20], ids=["tangents", "adjoint"])
@pytest.mark.parametrize(
    ("ramp", "steepest"),
    [
        (lambda t, y, p, k: special.expit(k * (t - p)), 1e9),
        (lambda t, y, p, k: special.erf(k * (t - p)) / 2, 1e9),
        (lambda t, y, p, k: 1 / (1 + np.exp(np.minimum(-k * (t - p), 100))), 1e9),
        (lambda t, y, p, k: 1.5 + np.tanh(k * (y - p)) / 2, 1e4),
    ],
    ids=["expit", "erf", "logistic", "level"],
)
def test_a_steep_ramp_is_not_stepped_over(ramp, steepest, padding):
    def model(p, k):
        return final(lambda t, y: ramp(t, y, np.mean(p), k), rtol=1e-3, atol=1e-6)

    slope = ad.jit(ad.grad(model))
    for k in np.geomspace(1e3, steepest, 3):
        for p in np.linspace(0.2, 0.8, 20):
            assert slope(np.full(1 + padding, p), np.array(k)).sum() == pytest.approx(-1, 1e-3)


LEVELS = np.array([1.0, 3.0, 7.0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "exact"),
    [
        (lambda t, p: np.argmax([p, t, -1]), lambda p: 3 - 2 * p),
        (lambda t, p: np.argmax([p, p, t]), lambda p: 7 - 6 * p),
        (lambda t, p: np.abs(np.array([0, p, 1]) - t).argmin(), lambda p: 4 - 3 * p),
        (lambda t, p: np.argsort([p, t, 0.5])[1], lambda p: 5 - 2 * p),
    ],
    ids=["argmax", "equal winners", "nearest", "argsort"],
)
def test_a_rate_that_is_chosen_by_rank(choice, exact):
    assert_gradient(lambda p: final(lambda t, y: LEVELS[choice(t, p)]), 0.32, exact, recordings=3)


@pytest.mark.slow
@pytest.mark.parametrize("order", [np.sort, lambda x: np.partition(x, 1)])
def test_a_second_derivative_where_sorted_entries_meet(order):
    model = lambda p: final(lambda t, y: order(np.array([t, p, 2]))[1])  # (1 + p**2) / 2
    assert ad.grad(ad.grad(model))(0.32) == pytest.approx(1, 1e-5)


@pytest.mark.slow
def test_a_jump_where_a_domain_ends_is_refused():
    model = lambda p: final(lambda t, y: np.nan_to_num(1 + np.sqrt(t - p) ** 2))
    with np.errstate(invalid="ignore"), pytest.raises(ad.AutodiffError, match="no comparison"):
        ad.grad(model)(0.32)


@pytest.mark.slow
def test_a_jump_where_a_state_leaves_zero():
    def time_filled(is_filled, lag, inflow=1.0):
        rates = lambda t, y: [inflow * (t > lag), 1.0 * is_filled(y[0])]
        return solve_ivp(rates, (0, 1), [0, 0], **OPTIONS).y[1, -1]

    assert ad.grad(time_filled, 1)(lambda y: y > 0, 0.32) == pytest.approx(-1, 1e-5)
    assert ad.grad(lambda inflow: time_filled(bool, 0.32, inflow))(2.0) == pytest.approx(0)
    with pytest.raises(ad.AutodiffError, match="no comparison"):
        ad.grad(time_filled, 1)(lambda y: y != 0, 0.32)


@pytest.mark.slow
def test_a_thermostat_holds_its_level():
    def model(p):
        return final(lambda t, y: p[0] * (y < p[1]) - p[2] * y, end=3.0, rtol=1e-5, atol=1e-7)

    assert_gradient(model, [2.0, 1.0, 0.5], lambda p: p[1], recordings=2)


@pytest.mark.slow
def test_a_thermostat_that_remembers_has_scipys_value_and_no_gradient():
    def model(levels):
        state = {"on": True}

        def rate(t, y):
            if y > levels[0]:
                state["on"] = False
            if y < levels[1]:
                state["on"] = True
            return 2.0 * state["on"] - y

        return final(rate, end=3.0, rtol=1e-3, atol=1e-3, max_step=0.2)

    levels = np.array([1.5, 1.0])
    assert ad.vjp(model, levels)[0] == pytest.approx(model(levels))
    with pytest.raises(ad.AutodiffError, match="different results"):
        ad.grad(model)(levels)


@pytest.mark.slow
def test_dry_friction_sticks():
    def model(p):
        rates = lambda t, y: [y[1], -p[1] * np.sign(y[1])]
        return solve_ivp(rates, (0, 3), [0, p[0]], t_eval=[3], atol=1e-4).y[0, 0]

    assert_gradient(model, [2.0, 1.0], lambda p: p[0] ** 2 / (2 * p[1]))


@pytest.mark.slow
def test_a_switch_that_is_crossed_again_and_again():
    def model(p):
        rates = lambda y, t: [y[1], -p[0] if y[0] > p[1] else p[2]]
        return odeint(rates, [1.0, 0], [0, 5, 10], rtol=1e-13, atol=1e-13, mxstep=9999).sum()

    assert_gradient(model, [2.0, 0.1, 1.5], rtol=1e-4)


@pytest.mark.slow
def test_a_switch_at_an_output_time_leaves_later_ones_right():
    def model(lag):
        return odeint(lambda y, t: 1.0 * (t >= lag) - y, 0.0, [0, 0.5, 1], **OPTIONS)[2, 0]

    assert_gradient(model, 0.5, lambda lag: -np.expm1(lag - 1))


@pytest.mark.slow
def test_a_table_of_daily_values():
    def model(rain):
        return final(lambda t, y: rain[min(int(t), 5)] - y, end=6.0)

    exact = lambda rain: rain @ np.diff(np.exp(np.arange(7.0) - 6))
    assert_gradient(model, np.linspace(1, 2, 6), exact)


def test_switches_that_coincide():
    def model(p):
        return final(lambda t, y: (1.0 if t > p[0] else 0.0) + (2.0 if t > p[1] else 0.0))

    assert_gradient(model, [0.4, 0.4], lambda p: 3 - p[0] - 2 * p[1])


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 20], ids=["tangents", "adjoint"])
def test_a_removable_pole_is_no_jump(padding):
    """As in the gating rates of Hodgkin and Huxley, which are all rounding error at the pole."""

    def model(p, rate=lambda v: (v - 40) / (1 - np.exp((40 - v) / 10))):
        rates = lambda y, t: [np.mean(p[1:]), np.sqrt(rate(y[0]))]
        return odeint(rates, [p[0], 0], [0, 1], rtol=1e-12, atol=1e-12)[1, 1]

    exact = lambda p: model(p, lambda v: 10 / special.exprel((40 - v) / 10))
    assert_gradient(model, [31.0, *[20.0] * (1 + padding)], exact)


@pytest.mark.slow
@pytest.mark.parametrize("late", [0.0, 0.1])
def test_a_dose_that_starts_as_an_equal_one_ends(late):
    def model(p):
        return final(lambda t, y: t * ((t < 0.5 + p[0]) + 1.0 * (t >= 0.5 + p[1])))

    assert_gradient(model, [late, late], lambda p: (p[0] - p[1]) * (0.5 + late), recordings=0)


@pytest.mark.slow
def test_two_states_that_cross_zero_together():
    def model(p):
        rates = lambda y, t: np.where(y < 0, 1.0, [2.0, 5.0])
        return odeint(rates, p, [0, 2], **OPTIONS)[1].sum()

    assert_gradient(model, [-1.0, -1.0], lambda p: p @ [2, 5])


def test_a_pulse_that_the_solver_steps_over():
    def model(p):
        start, rate = p
        return final(lambda t, y: rate if start < t < start + 1e-3 else 0.0)

    assert_gradient(model, [0.4, 2.0], lambda p: 1e-3 * p[1])


@pytest.mark.slow
def test_a_table_of_daily_values_beside_a_lag():
    def model(p):
        return final(lambda t, y: p[min(int(t), 2)] * (t > p[3]), end=3.0)

    assert_gradient(model, [1.0, 2.0, 3.0, 0.5], lambda p: p[0] * (1 - p[3]) + p[1] + p[2])


@pytest.mark.slow
def test_a_second_derivative_through_a_kink():
    model = lambda p: final(lambda t, y: np.interp(t - p, [0, 0.5], [0, 1.0]))
    assert ad.grad(ad.grad(model))(0.7) == pytest.approx(2)
