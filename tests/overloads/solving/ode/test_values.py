"""The native routines give SciPy's results, and leave its failures to SciPy."""

import _thread
import signal
import threading

import numpy as np
import pytest
from scipy import integrate, sparse
from scipy.integrate import odeint, solve_ivp
from scipy.interpolate import CubicSpline, interp1d

import autodiff as ad
from autodiff.staging import compiled
from tests.overloads.solving.ode.tools import (
    METHODS,
    assert_close,
    assert_native,
    differences,
    slow_but,
)

P = np.array([1.1, 0.4])
TIMES = np.linspace(0, 6, 7)


def oscillator(t, y, p):
    return [y[1], p[1] * (1 - y[0] ** 2) * y[1] - p[0] * y[0] + 0.1 * np.sin(t)]


def kinetics(t, y, p):
    first, last = 0.04 * p[0] * y[0] - 1e4 * y[1] * y[2], 3e7 * p[1] * y[1] ** 2
    return [-first, first - last, last]


def traced(model, p=P):
    """The model's result while `p` is watched."""
    return ad.grad(lambda p: (p[0], model(p)), has_aux=True)(p)[1]


@pytest.fixture
def without_scipy(monkeypatch):
    """Call it to make sure that SciPy takes no further step."""
    return lambda: monkeypatch.setattr(integrate.OdeSolver, "step", None)


def crossing(t, y, p):
    return y[0] - p[1]


def third_peak(t, y, p):
    return y[1]


third_peak.terminal, third_peak.direction = 2, -1


@pytest.mark.parametrize("method", slow_but(METHODS, "RK45", "LSODA"))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"t_eval": TIMES, "rtol": 1e-7, "atol": [1e-9, 1e-8]},
        {"t_span": (6, 4), "max_step": 0.1, "first_step": 0.01},
        {"t_span": (0, 30), "events": [crossing, third_peak], "dense_output": True},
    ],
)
def test_fields_are_scipys(method, options, without_scipy):
    def model(p):
        given = {"t_span": (0, 6), "y0": [1.0, 0], "method": method, "args": (p,)} | options
        found = solve_ivp(oscillator, **given)
        events = [*(found.t_events or ()), *(found.y_events or ())]
        numbers = [found.t, found.y, *events, *([found.sol([3.0, 1.5])] if found.sol else [])]
        return numbers, (found.status, found.message, found.success), found.nfev

    expected = model(P)
    without_scipy()
    numbers, outcome, calls = traced(model)
    is_explicit = method in METHODS[:3]
    for found, each in zip(numbers, expected[0], strict=True):
        assert_close(found, each, 1e-9 if is_explicit else 1e-5)
    assert outcome == expected[1]
    assert calls == expected[2] or not is_explicit


@pytest.mark.parametrize("method", slow_but(METHODS[3:], "LSODA"))
def test_stiff_values_are_within_the_tolerance(method):
    def model(p):
        options = {"rtol": 1e-6, "atol": 1e-10, "args": (p,)}
        return solve_ivp(kinetics, (0, 1e4), [1.0, 0, 0], method, [1, 1e2, 1e4], **options).y

    np.testing.assert_allclose(traced(model), model(P), 1e-5, 1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"tcrit": [2.0, 6.0]}, {"hmax": 0.05, "h0": 1e-3}, {"t": [3.0, 3, 1, 1, -2]}],
)
def test_odeint_takes_scipys_steps(options):
    model = lambda p: odeint(oscillator, [1, 0], args=(p,), tfirst=True, **{"t": TIMES} | options)
    assert_close(traced(model), model(P), 1e-7)
    assert_native(model, P)


def test_the_number_of_steps_may_vary_under_jit():
    def model(p):
        found = solve_ivp(oscillator, (0, 9 * p[0]), [1.0, 0], args=(p,))
        return found.y[0, -1] + found.y[:, -1] @ found.y[:, 0] + found.t[-1] + found.y[1].max()

    assert_native(ad.grad(model), P, recordings=2, factors=(1, 0.5, 1.5, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "hint"), [("LSODA", None), ("Radau", "jac"), ("BDF", "jac_sparsity")]
)
def test_a_large_stiff_system(method, hint):
    size = 40
    ring = sum(np.roll(np.eye(size), k, 0) for k in (-1, 1)) - 2 * np.eye(size)

    def model(p):
        options = {"rtol": 1e-6, "atol": 1e-9}
        if hint == "jac":
            options["jac"] = lambda t, y: 900 * p[0] * ring - np.diag(2 * p[1] * y)
        elif hint:
            options["jac_sparsity"] = sparse.csr_array(ring)

        def rates(t, y):
            return 900 * p[0] * (np.roll(y, 1) - 2 * y + np.roll(y, -1)) - p[1] * y * y

        return solve_ivp(rates, (0, 1), np.linspace(0, 1, size), method, [0.1, 1], **options).y

    assert_close(traced(model), model(P), 1e-5)
    assert_native(model, P)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["Radau", "BDF"])
def test_a_large_dense_stiff_system(method):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(50, 50)) - np.diag(np.logspace(1, 5, 50))

    def model(p):
        rates = lambda t, y: p[0] * matrix @ y + p[1]
        found = solve_ivp(rates, (0, 1), np.ones(50), method, [0.1, 1], rtol=1e-6, atol=1e-9)
        return found.y.sum(), found.nlu

    slopes, factorisations = ad.grad(model, has_aux=True)(P)
    assert factorisations < 1.5 * model(P)[1]
    assert_close(slopes, differences(lambda p: model(p)[0], P, 1e-2), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("table", [interp1d, CubicSpline])
def test_an_interpolated_forcing_needs_no_python(table, monkeypatch):
    forcing = table(np.arange(8.0), np.cos(np.arange(8.0)))
    model = lambda p: odeint(lambda y, t: p[0] * forcing(t) - p[1] * y, 0.0, TIMES)
    monkeypatch.setattr(compiled._Code, "__call__", None)
    assert_close(traced(model), model(P), 1e-6)
    assert_native(model, P)


def test_a_failure_is_scipys():
    def model(p):
        found = solve_ivp(lambda t, y: p[0] * y**2, (0, 1), [1.0])
        return found.status, found.success, found.message, found.t[-1]

    fast = ad.jit(model)
    for rate in (0.5, 2.0, 0.6):
        assert fast(np.array([rate])) == pytest.approx(model([rate]))


def test_warnings_and_exceptions_are_scipys():
    fast = ad.jit(lambda k: odeint(lambda y, t: [y[1], -k * y[0]], [1.0, 0], [0, 1])[-1])
    fast(1.0)
    with pytest.warns(integrate.ODEintWarning, match="Excess work"):
        fast(1e8)
    fast(2.0)
    assert not any(call.callback for call in fast.replays[0].executable.calls)
    fast = ad.jit(lambda t: solve_ivp(lambda t, y: -y, (0, 1), [1.0], t_eval=t).y)
    fast(np.array([0.2, 0.4]))
    with pytest.raises(ValueError, match="not properly sorted"):
        fast(np.array([0.4, 0.2]))


def test_an_exception_of_the_right_hand_side_is_raised():
    def model(k):
        def rates(t, y):
            if y[0] > 2:
                raise OverflowError("the tank spills")
            return [k]

        return solve_ivp(rates, (0, 1), [0.0], t_eval=[1.0]).y[0, 0]

    fast = ad.jit(ad.grad(model))
    assert fast(1.0) == pytest.approx(1)
    with pytest.raises(OverflowError, match="spills"):
        fast(3.0)


@pytest.mark.slow
def test_ctrl_c_stops_a_long_solve(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    spin = ad.jit(
        lambda k: solve_ivp(lambda t, y: [y[1], -k * y[0]], (0, 1), [1.0, 0], t_eval=[1]).y
    )
    expected = spin(1.0)
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        spin(1e24)
    assert_close(spin(1.0), expected, 0)
