"""Integrals: jumps, kinks, singular ends and tails have their exact slopes, and run natively."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, optimize, special

import autodiff as ad
from tests.overloads.solving.natively import assert_native

slow = pytest.mark.slow
P = 0.3
TABLE = interpolate.interp1d([0, 1.5, 2], [1, 3, 2])


def area(f, a=0, b=1, **options):
    return lambda p: integrate.quad(f, a, b, (p,), **options)[0]


JUMPS = {
    "if": (area(lambda x, p: 2 + x if x < p else 1), 1 + P),
    "where": (area(lambda x, p: np.where(x * x > p, p, 0)), 1 - 1.5 * P**0.5),
    "reversed": (area(lambda x, p: 3.0 * (x < p), 1, 0), -3),
    "at a node": (area(lambda x, p: np.sign(x - p), 0, 2 * P), -2),
    "at a named point": (lambda p: area(lambda x, p: np.sign(x - p), points=[p])(p), -2),
    "narrow pulse": (area(lambda x, p: x if abs(x - p) < 1e-4 else 0), 2e-4),
    "near a limit": (area(lambda x, p: 1.0 * (x < p), 0, P + 1e-5), 1),
    "on a limit": (lambda p: area(lambda x, p: 1.0 * (x < p), 0, p)(p), 1),
    "staircase": (area(lambda x, p: math.floor(x / p)), -6),
    "table by index": (area(lambda x, p: [1, 3, 2, 5][int(x / p)]), -2 + 2 - 9),
    "table by knots": (area(lambda x, p: np.array([1, 3, 2])[np.searchsorted([p, 0.5], x)]), -2),
    "round": (area(lambda x, p: round(x / p)), -4.5),
    "argmax": (area(lambda x, p: np.argmax(np.array([x, p, -1]))), 1),
    "through a pole": (area(lambda x, p: (x - p) / abs(x - p)), -2),
    "in a tail": (area(lambda x, p: np.exp(-x) * (x > 10 * p), 0, np.inf), -10 * np.exp(-3)),
    "where tails meet": (area(lambda x, p: np.exp(-x * x) * (x > p - P), -np.inf, np.inf), -1),
    "square wave": (
        area(lambda x, p: np.exp(-5 * x) * (x % 1 < p), 0, np.inf, full_output=1),
        np.exp(-5 * P) / (1 - np.exp(-5)),
    ),
    "two, close together": (area(lambda x, p: 1.0 * (x < p) + 2.0 * (x < P + 1e-12)), 1),
    "in an inner integral": (
        lambda p: integrate.dblquad(lambda y, x: y * (x < p), 0, 1, 0, 2)[0],
        2,
    ),
    "square": (
        lambda p: integrate.dblquad(lambda y, x: np.maximum(x, y) < p, 0, 0.6, 0, 0.6)[0],
        2 * P,
    ),
    "in a root finder": (
        area(lambda x, p: optimize.brentq(lambda y: y - (2 if x < p else 1), 0, 3)),
        1,
    ),
    "vector": (
        lambda p: integrate.quad_vec(lambda x: np.array([x, 1j]) * (x < p), 0, 1)[0].sum().real,
        P,
    ),
}

SMOOTH = {
    "half disc": (lambda r: area(lambda x, r: np.sqrt(r * r - x * x), -r, r)(r), np.pi * P),
    "edge": (area(lambda x, p: (p - x) ** 0.5 if x < p else 0), P**0.5),
    "steep edge": (area(lambda x, p: np.maximum(p - x, 0) ** 0.2), P**0.2),
    "singular limit": (area(lambda x, p: (1 - x) ** (p - 1.1)), -1 / 0.2**2),
    "slow tail": (area(lambda x, p: x ** (-1 - p), 1, np.inf), -1 / P**2),
    "overflow": (area(lambda x, p: x**3 / np.expm1(x / p), 0, np.inf), 4 * np.pi**4 / 15 * P**3),
    "special case": (
        area(lambda x, p: p if x == 0 else math.sin(p * x) / x, -1, 1),
        2 * np.sin(P) / P,
    ),
    "cancelling": (area(lambda x, p: p * np.exp(x) / p + 1), 0),
    "no kernel": (area(lambda x, p: special.j1(p * x) * p), special.j1(P)),
    "lower Fourier": (
        area(lambda x, p: np.exp(p * x), -np.inf, 0, weight="sin", wvar=2),
        4 * P / (P * P + 4) ** 2,
    ),
    "principal value": (area(lambda x, p: p * x, -1, 1, weight="cauchy", wvar=0), 2),
}


def some_slow(cases, *quick):
    return [
        pytest.param(*x, id=name, marks=() if name in quick else slow) for name, x in cases.items()
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(("model", "slope"), some_slow(JUMPS | SMOOTH, "if", "at a node", "edge"))
def test_slope(model, slope):
    assert ad.grad(model)(P) == pytest.approx(slope, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(("size", "rtol"), [(1e-6, 1e-8), (1e-12, 1e-3)])
@pytest.mark.parametrize(
    "shape",
    [lambda x, p, size: np.exp(x) + size * (x < p), lambda x, p, size: x + size if x < p else x],
)
def test_a_jump_counts_however_small(shape, size, rtol):
    assert_allclose(ad.grad(area(lambda x, p: shape(x, p, size)))(P), size, rtol)


@slow
@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x / np.sqrt(x**2),
        lambda x: x / np.hypot(x, 0),
        lambda x: np.modf(3.5 * x + 9)[0],
        lambda x: np.arctan(1 / x),
        lambda x: np.arctan(x**-1),
        lambda x: np.arctan(np.tan(3 * x)),
        lambda x: np.angle(1j * x - 1),
        lambda x: np.sqrt(1j * x - 1).imag,
        lambda x: x**40 * 1e3 + (x < 0),
        lambda x: np.sqrt(np.maximum(x, 0)) + 1e-2 * (x > 0),
    ],
)
def test_a_shifted_integrand_changes_by_its_ends(f):
    assert ad.grad(area(lambda x, p: f(x - p)))(P) == pytest.approx(f(-P) - f(1 - P))


@slow
def test_a_small_jump_that_is_all_that_one_number_does():
    found = ad.grad(area(lambda x, p: p[0] * x + 1e-10 * (x < p[1])))(np.array([1.0, P]))
    assert_allclose(found, [0.5, 1e-10], 1e-5)


@slow
def test_the_jump_of_a_gradient_that_the_callback_takes():
    force = ad.grad(lambda x: -abs(x))
    assert ad.grad(area(lambda x, p: force(x - p)))(P) == pytest.approx(2)

    def bounced(p):
        options = {"rtol": 1e-10, "atol": 1e-12}
        return integrate.solve_ivp(lambda t, y: [y[1], force(y[0])], (0, 1), [p, 0], **options).y[
            1, -1
        ]

    assert ad.grad(bounced)(P) == pytest.approx(-2 / np.sqrt(2 * P))


@slow
def test_each_narrow_component_is_found():
    knots = np.linspace(0, 1, 41) ** 3
    found = ad.grad(area(lambda x, p: np.interp(x, knots, p)))(np.ones(41))
    assert_allclose(found, np.convolve(np.diff(knots), [0.5, 0.5]), 1e-9)


@slow
@pytest.mark.parametrize(
    "kink",
    [
        lambda x, p: max(x - p, 0),
        lambda x, p: np.maximum(x - p, 0),
        lambda x, p: abs(x - p) / 2,
        lambda x, p: np.max(np.array([x, p, -1])),
        lambda x, p: np.interp(x - p, [-1, 0, 1], [0, 0, 1]),
        lambda x, p: integrate.quad(lambda y: y * abs(x - p), 0, 1)[0],
    ],
)
def test_the_second_derivative_at_a_moving_kink(kink):
    assert ad.hessian(area(kink))(P) == pytest.approx(1)


@slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(
    ("derivative", "reason"),
    [
        (ad.hessian(area(lambda x, p: x * (x < p))), "second derivative"),
        (ad.grad(area(lambda x, p: (x < p) + 2.0 * (x < P))), "same place"),
        (ad.grad(area(lambda x, p: 1.0 * np.isnan(np.sqrt(p - x)))), "no comparison"),
        (ad.grad(area(lambda x, p: 1.0 * (x < p), weight="cos", wvar=1)), "with a weight"),
        (ad.grad(area(lambda x, p: np.abs(x - p) ** -0.5)), "cannot be integrated"),
    ],
)
def test_refusals(derivative, reason):
    with pytest.raises(ad.AutodiffError, match=reason):
        derivative(P)


NATIVE = {
    "limits": lambda p: integrate.quad(lambda x: math.exp(p * x), 1, -p),
    "jump": lambda p: integrate.quad(lambda x: x if x < p else 2, 0, 1, points=[p, 0.9, 7]),
    "tails": lambda p: integrate.quad(lambda x: np.exp(-p * x * x), -np.inf, np.inf),
    "lower tail": lambda p: integrate.quad(lambda x: np.exp(x / p), -np.inf, p),
    "table": lambda p: integrate.quad(lambda x: TABLE(x) * np.interp(x, [0], [p]), 0, 1 + p),
    "empty first": lambda p: [sum(area(lambda x, p: p * x, 0, b * p)(p) for b in range(3))],
    "dblquad": lambda p: integrate.dblquad(lambda y, x: np.sin(p * x * y), 0, p, 0, lambda x: x),
    "tplquad": lambda p: integrate.tplquad(lambda z, y, x: p * x * y + z, 0, p, 0, 1, 0, 1),
}


@pytest.mark.parametrize("integral", some_slow({k: [f] for k, f in NATIVE.items()}, "limits"))
def test_no_python_runs_under_jit(integral):
    assert_native(lambda p: integral(p)[0], P)


@slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_failure_under_jit_is_scipys():
    fast = ad.jit(area(lambda x, p: np.sin(p * x), limit=3))
    fast(1.0)
    with pytest.warns(integrate.IntegrationWarning, match="subdivisions"):
        fast(500.0)
    fast = ad.jit(area(lambda x, p: math.log(x + p)))
    fast(1.0)
    with pytest.raises(ValueError, match=r"domain|positive"):
        fast(-0.2)
