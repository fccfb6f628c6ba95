"""What a solver's callback may reach and do, and what is refused."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.interpolate import interp1d

import autodiff as ad

TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def final(rates, y0=1.0, end=1.0, **options):
    return integrate.solve_ivp(rates, (0, end), [y0], **{**TIGHT, **options}).y[0, -1]


def test_value_is_scipys_own_at_loose_tolerances():
    def model(k):
        return integrate.solve_ivp(lambda t, y: -k * y, (0, 2), [1.0]).y[0, -1]

    value, slope = ad.value_and_grad(model)(1.5)
    assert value == pytest.approx(model(1.5), rel=1e-14)
    assert slope == pytest.approx(-2 * math.exp(-3), rel=1e-6)


def test_values_reached_through_an_object_and_a_work_array():
    class Tank:
        def __init__(self, k):
            self.k, self.rates = k, np.zeros(1)

        def __call__(self, t, y):
            self.rates[0] = -(self.k * self.k) * y[0]
            return self.rates

    def model(k):
        return integrate.odeint(Tank(k), [1.0], [0, 1], tfirst=True, **TIGHT)[-1, 0]

    assert ad.grad(model)(0.5) == pytest.approx(-math.exp(-0.25), rel=1e-7)


def test_variables_are_reached():
    k = ad.Variable(2.0)
    with ad.GradientTape() as tape:
        root = ad.differentiable(lambda: optimize.brentq(lambda x: x * x - k * k * k, 0, 9))()
    assert tape.gradient(root, k).numpy() == pytest.approx(1.5 * math.sqrt(2))


def test_a_value_that_only_a_later_branch_uses():
    def model(p):
        first, second = p
        return final(lambda t, y: -(first if t < 0.25 else 2 * second) * y)

    value, slopes = ad.value_and_grad(model)(np.array([1.0, 2.0]))
    np.testing.assert_allclose(slopes, [-0.25 * value, -1.5 * value], rtol=1e-6)


def test_closures_made_in_a_loop_keep_their_own_values():
    def model(rates):
        return sum(final(lambda t, y: -k * y) for k in rates)  # noqa: B023

    rates = np.array([1.0, 2.0])
    np.testing.assert_allclose(ad.grad(model)(rates), -np.exp(-rates), rtol=1e-7)


def test_forcing_from_a_table():
    inflow = interp1d([0, 1, 2], [0, 2, 0])
    slope = ad.grad(lambda k: final(lambda t, y: [k * inflow(t)], end=1.5))(3.0)
    assert slope == pytest.approx(1.75, rel=1e-6)


def test_time_may_leave_as_a_plain_number():
    slope = ad.grad(lambda k: final(lambda t, y: [k * float(str(t))], rtol=1e-4))(3.0)
    assert slope == pytest.approx(0.5)


def test_the_state_may_not_leave_as_a_plain_number():
    with pytest.raises(ad.AutodiffError):
        ad.grad(lambda k: final(lambda t, y: [k * np.frombuffer(y.tobytes())[0]]))(1.0)


def test_sensitivities_are_resolved_where_the_solution_is_flat():
    slope = ad.grad(lambda a: final(lambda t, y: [a * np.sin(20 * t) ** 2], 0.0))(0.0)
    assert slope == pytest.approx(0.5 - math.sin(40) / 80, rel=1e-7)
    slope = ad.grad(lambda a: integrate.quad(lambda x: a * np.sin(90 * x) ** 2, 0, 1)[0])(0.0)
    assert slope == pytest.approx(0.5 - math.sin(180) / 360, rel=1e-7)


@pytest.mark.parametrize("method", ["RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_every_method(method):
    rate = 1e4 if method in ("Radau", "BDF", "LSODA") else 20.0

    def model(k):
        def rates(t, y):
            return [-k * y[0], rate * (y[0] - y[1])]

        return integrate.solve_ivp(rates, (0, 1), [1, 1], method, rtol=1e-6, atol=1e-9).y[1, -1]

    def exact(k):
        return (rate * np.exp(-k) - k * np.exp(-rate)) / (rate - k)

    assert ad.grad(model)(0.7) == pytest.approx(ad.grad(exact)(0.7), rel=1e-5)


def test_jacobian_by_columns_and_backward_time():
    times = -np.linspace(0, 1, 12)
    path = lambda k: integrate.odeint(lambda y, t: -k * y, 1.0, times, **TIGHT)[:, 0]
    np.testing.assert_allclose(ad.jacobian(path)(0.5), -times * np.exp(-times / 2), atol=1e-7)


def test_third_derivative_of_a_root():
    root = lambda p: optimize.brentq(lambda x: np.exp(x) - p, -5, 5)
    assert ad.grad(ad.grad(ad.grad(root)))(2.0) == pytest.approx(0.25)


def test_solvers_inside_solvers():
    def quantile(s):
        mass = lambda b: integrate.quad(lambda x: stats.norm.pdf(x, scale=s), 0, b)[0]
        return optimize.brentq(lambda b: mass(b) - 0.25, 0, 9)

    assert ad.grad(quantile)(1.5) == pytest.approx(stats.norm.ppf(0.75))


def test_shooting():
    def speed(g):
        def miss(v):
            return integrate.solve_ivp(lambda t, y: [y[1], -g], (0, 2), [0, v]).y[0, -1]

        return optimize.newton(miss, 1.0)

    assert ad.grad(speed)(9.8) == pytest.approx(1.0)


def test_what_a_callback_stores_is_that_of_the_root():
    def model(p):
        seen = {}

        def residual(x):
            seen["cube"] = x**3
            return x * x - p

        optimize.brentq(residual, 0, 9)
        return seen["cube"]

    assert ad.value_and_grad(model)(4.0) == pytest.approx((8, 3))


def test_a_history_kept_by_a_callback_is_refused():
    def model(k):
        history = []
        final(lambda t, y: history.append(k * y[0]) or -k * y)
        return sum(history)

    with pytest.raises(ad.AutodiffError):
        ad.grad(model)(1.0)


def test_a_random_callback_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ad.AutodiffError, match="different results"):
        ad.grad(lambda p: optimize.brentq(lambda x: x - p + rng.random(), -9, 9))(1.0)


def test_a_minimiser_with_nothing_watched_runs_as_it_is():
    def inner():
        return optimize.minimize(ad.value_and_grad(optimize.rosen), [0.5, 0.5], jac=True)

    def model(scale):
        result = inner()
        return scale * result.x[0], result.nfev

    slope, calls = ad.grad(model, has_aux=True)(2.0)
    assert (slope, calls) == (inner().x[0], inner().nfev)


def test_a_minimiser_on_our_own_gradient():
    def best(p):
        loss = ad.value_and_grad(lambda x: np.sum(np.exp(x) - p * x))
        return optimize.minimize(loss, [0.0], jac=True, method="L-BFGS-B", tol=1e-12).x[0]

    assert ad.grad(best)(2.0) == pytest.approx(0.5)


def test_a_kink_that_moves():
    payoff = lambda p: integrate.quad(lambda x: max(x - p, 0), 0, 1)[0]
    assert ad.grad(payoff)(0.3) == pytest.approx(-0.7)


def test_a_removable_pole_and_the_smooth_side_of_a_cut_are_no_jumps():
    sine_integral = lambda p: integrate.quad(lambda x: np.sin(x - p) / (x - p), 0, 1)[0]
    assert ad.grad(sine_integral)(0.3) == pytest.approx(np.sin(0.3) / 0.3 - np.sin(0.7) / 0.7)
    phase = lambda p: integrate.quad(lambda x: np.arctan2(x - p, 1.0), 0, 1)[0]
    assert ad.grad(phase)(0.3) == pytest.approx(-np.arctan(0.3) - np.arctan(0.7))


@pytest.mark.parametrize("ends", [(0, 1), (1, 0)])
def test_an_integral_with_many_parameters(ends):
    powers = np.arange(70)
    area = lambda c: integrate.quad(lambda x: c @ x**powers, *ends, points=[0.5])[0]
    np.testing.assert_allclose(ad.grad(area)(np.ones(70)), (ends[1] - ends[0]) / (powers + 1))


def test_a_singular_end_that_moves():
    area = lambda r: integrate.quad(lambda x: np.sqrt(r * r - x * x), 0, r)[0]
    assert ad.grad(area)(2.0) == pytest.approx(np.pi)
    with pytest.raises(ad.AutodiffError), np.errstate(all="ignore"):
        ad.grad(lambda r: integrate.quad(lambda x: (r - x) ** -0.5, 0, r)[0])(2.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "model",
    [
        lambda p: optimize.fsolve(lambda x: x * x + p, 1.0)[0],
        lambda p: optimize.brentq(lambda x: np.sign(x - p), -9, 9),
        lambda p: optimize.curve_fit(lambda x, a: a * x, [1, 2, 3], [1, p, 4])[1][0, 0],
    ],
)
def test_what_is_no_simple_root_or_only_an_estimate_is_refused(model):
    with pytest.raises(ad.AutodiffError):
        ad.grad(model)(2.0)


def test_triple_integral():
    volume = lambda p: integrate.tplquad(lambda z, y, x: p, 0, 1, 0, 1, 0, lambda x, y: x * y)[0]
    assert ad.grad(volume)(2.0) == pytest.approx(0.25)


@pytest.mark.parametrize(
    "search",
    [
        lambda f: optimize.differential_evolution(f, [(0, 3)], maxiter=2, rng=0).x[0],
        lambda f: optimize.brute(f, [(0, 3)], finish=None),
        lambda f: optimize.fmin_tnc(f, [0.0], approx_grad=True, messages=0)[0][0],
    ],
)
def test_other_searches_run_on_constants_and_refuse_watched_values(search):
    distance = lambda p: lambda x: (x[0] - p) ** 2
    assert ad.grad(lambda p: p * search(distance(2.0)))(1.0) == search(distance(2.0))
    with pytest.raises(ad.AutodiffError, match="cannot be differentiated"):
        ad.grad(lambda p: search(distance(p)))(2.0)


def test_an_event_may_be_an_object():
    class Empty:
        terminal, direction = True, -1

        def __call__(self, t, y):
            return y[0]

    def lasts(rate):
        return integrate.solve_ivp(lambda t, y: [-rate], (0, 9), [1.0], events=Empty()).t[-1]

    assert ad.value_and_grad(lasts)(2.0) == pytest.approx((0.5, -0.25))


def test_compiled_solvers_follow_new_branches_and_edited_data():
    levels = np.array([1.0, 2.0])

    def model(p):
        root = optimize.brentq(lambda x: x - (p * levels[0] if p < 1 else p**2 * levels[1]), 0, 99)
        return root * final(lambda t, y: -p * y if t < 0.5 else -levels[1] * y)

    eager = ad.value_and_grad(model)
    compiled = ad.jit(eager)
    for p in (0.5, 0.6, 1.5, 0.7, 2.0):
        levels *= 1.1
        assert compiled(p) == pytest.approx(eager(p), rel=1e-9)
