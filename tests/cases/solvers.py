"""scipy.integrate and scipy.optimize."""

import math

import numpy as np
from scipy import integrate, optimize

from tests.cases import Case, Input, positive, real

TIGHT = {"rtol": 1e-9, "atol": 1e-10}
TIMES = np.array([0.0, 0.2, 0.4])
SITES = np.linspace(0, 1, 6)
SAMPLES = np.array([1.0, 0.83, 0.66, 0.57, 0.44, 0.38])


def near_one(*shape):
    return Input(shape, 0.8, 1.3)


def solver(name, function, *inputs, rtol=1e-6, **options):
    return Case(f"scipy.{name}", function, *inputs, float32=False, rtol=rtol, **options)


def decay(t, y, rate):
    return -rate * y * y


def pendulum(y, t, stiffness):
    return [y[1], -stiffness * math.sin(y[0])]


def by_method(method, rtol=1e-9):
    def run(p):
        options = {"t_eval": TIMES[-1:], "args": (p[1],), "rtol": rtol, "atol": 1e-10}
        return integrate.solve_ivp(decay, (0, 0.4), p[:1], method, **options).y

    return run


def landing(p):
    def ground(t, y):
        return y[0]

    ground.terminal = True
    flight = integrate.solve_ivp(lambda t, y: [y[1], -p[1]], (0, 9), [p[0], 0], events=ground)
    return flight.t_events[0], flight.y_events[0], flight.t[-1], flight.y[:, -1]


def between_steps(p):
    solution = integrate.solve_ivp(
        decay, (0, 0.5), [1.0], "DOP853", dense_output=True, args=(p[0],), **TIGHT
    )
    return solution.sol(p[1] / 4)


def cubic(x, p):
    return x**3 + p[0] * x - p[1]


def last_iterate(a):
    kept = []
    optimize.brentq(lambda x: kept.append(x) or x**3 + x - a, 0, 9, xtol=1e-15)
    return kept[-1]


def balance(x, p):
    return [x[0] + 0.2 * np.sin(x[1]) - p[0], x[1] + 0.1 * x[0] ** 2 - p[1]]


def bowl(x, p):
    return np.sum(np.cosh(x - p)) + 0.2 * x[0] * x[1]


def bowl_slope(x, p):
    return np.sinh(x - p) + 0.2 * x[::-1]


def misfit(x, p):
    return x[0] * np.exp(-x[1] * SITES) - SAMPLES**p


def misfit_slopes(x, p):
    return np.exp(-x[1] * SITES)[:, None] * np.stack([np.ones(6), -x[0] * SITES], axis=1)


def fields(result, *names):
    return [getattr(result, name) for name in names]


EXACT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}

CASES = [
    solver("an iterate that a callback kept", last_iterate, near_one(), compiles=False),
    solver(
        "integrate.quad",
        lambda p: integrate.quad(lambda x, a: np.exp(-a * x * p[0]), p[1], 2 * p[0], (p[2],))[0],
        near_one(3),
    ),
    solver(
        "integrate.quad infinite",
        lambda p: integrate.quad(lambda x: math.exp(-p * x * x), 0, np.inf)[0],
        near_one(),
    ),
    solver(
        "integrate.quad weight",
        lambda p: integrate.quad(lambda x: 1 / (p + x), 0, 1, weight="alg", wvar=(-0.5, 0))[0],
        near_one(),
    ),
    solver(
        "integrate.quad complex_func",
        lambda p: integrate.quad(lambda x: np.exp(1j * p * x), 0, 1, complex_func=True)[0],
        near_one(),
        complex=True,
    ),
    solver(
        "integrate.quad_vec",
        lambda p: integrate.quad_vec(lambda x: np.sin(p * x), 0, p[0])[0],
        near_one(2),
    ),
    solver(
        "integrate.dblquad",
        lambda p: integrate.dblquad(lambda y, x: p * x * y, 0, 1, 0, lambda x: p * x)[0],
        near_one(),
    ),
    solver(
        "integrate.tplquad",
        lambda p: integrate.tplquad(lambda z, y, x: x * y + z, 0, p, 0, 0.5, 0, 1)[0],
        near_one(),
    ),
    solver(
        "integrate.nquad",
        lambda p: integrate.nquad(
            lambda x, a: abs(x - 0.5) * a * p, [(0, p)], (p,), {"points": [0.5]}
        )[0],
        near_one(),
    ),
    Case(
        "scipy.integrate.fixed_quad",
        lambda p: integrate.fixed_quad(lambda x: np.sin(p[0] * x), 0, p[1])[0],
        positive(2),
    ),
    Case("scipy.integrate.trapezoid", lambda y, x: integrate.trapezoid(y, x), real(2, 4), real(4)),
    *(
        Case(
            f"scipy.integrate.{rule.__name__}",
            lambda y, x, rule=rule: rule(y, x=np.cumsum(x)),
            real(2, 6),
            positive(6),
        )
        for rule in (
            integrate.simpson,
            integrate.cumulative_trapezoid,
            integrate.cumulative_simpson,
        )
    ),
    Case("scipy.integrate.romb", integrate.romb, real(5)),
    solver(
        "integrate.odeint",
        lambda p: integrate.odeint(pendulum, [p[0], 0], TIMES, (p[1],), rtol=1e-10, atol=1e-10),
        near_one(2),
        rtol=1e-5,
    ),
    solver("integrate.solve_ivp", by_method("RK45"), near_one(2), rtol=1e-5),
    solver(
        "integrate.solve_ivp complex, by times",
        lambda y0, t: (
            integrate.solve_ivp(
                lambda t, y: 1j * t * y, (t.real, 0.5), y0, "DOP853", [t.real - 0.2], **TIGHT
            ).y
        ),
        near_one(1),
        near_one(),
        complex=True,
    ),
    solver("integrate.solve_ivp events", landing, near_one(2)),
    solver("integrate.solve_ivp dense_output", between_steps, near_one(2)),
    *(
        solver(
            f"optimize.{finder.__name__}",
            lambda p, finder=finder: finder(cubic, 0, 2, args=(p,), xtol=1e-14),
            near_one(2),
        )
        for finder in (
            optimize.brentq,
            optimize.brenth,
            optimize.bisect,
            optimize.ridder,
            optimize.toms748,
        )
    ),
    solver(
        "optimize.newton",
        lambda p: optimize.newton(cubic, 1.0, lambda x, p: 3 * x**2 + p[0], (p,), tol=1e-13),
        near_one(2),
        complex=True,
    ),
    solver(
        "optimize.newton arrays",
        lambda p: optimize.newton(lambda x: x**3 - p, np.ones(3), tol=1e-13),
        near_one(3),
    ),
    solver(
        "optimize.root_scalar",
        lambda p: optimize.root_scalar(cubic, (p,), bracket=(0, 2 * p[1])).root,
        near_one(2),
    ),
    solver(
        "optimize.fixed_point",
        lambda p: optimize.fixed_point(lambda x: np.cos(p * x[::-1]) / 3, [0.3, 0.3], xtol=1e-12),
        near_one(2),
    ),
    solver("optimize.fsolve", lambda p: optimize.fsolve(balance, p, (p,), xtol=1e-11), near_one(2)),
    solver(
        "optimize.root", lambda p: optimize.root(balance, [1, 1], (p,), tol=1e-11).x, near_one(2)
    ),
    *(
        solver(
            f"optimize.{finder.__name__}",
            lambda p, finder=finder: finder(lambda x: balance(x, p), [1.0, 1.0], f_tol=1e-12),
            near_one(2),
        )
        for finder in (
            optimize.newton_krylov,
            optimize.broyden1,
            optimize.broyden2,
            optimize.anderson,
        )
    ),
    solver(
        "optimize.minimize",
        lambda p: fields(
            optimize.minimize(bowl, [1, 1], (p,), jac=bowl_slope, tol=1e-10), "x", "fun"
        ),
        near_one(2),
        rtol=1e-4,
    ),
    solver(
        "optimize.minimize_scalar",
        lambda p: optimize.minimize_scalar(lambda x: np.exp(x) - p * x).fun,
        near_one(),
        rtol=1e-4,
    ),
    solver(
        "optimize.fminbound",
        lambda p: optimize.fminbound(lambda x: (x - p * p) ** 2, 0, 3, xtol=1e-10),
        near_one(),
        rtol=1e-4,
    ),
    *(
        solver(
            f"optimize.{name}",
            lambda p, name=name, options=options: getattr(optimize, name)(
                lambda x: np.sum((x - p) ** 2 + x), full_output=True, **options
            )[1],
            near_one(),
            rtol=1e-4,
        )
        for name, options in {
            "brent": {},
            "golden": {},
            "fmin": {"x0": [1.0], "xtol": 1e-9, "disp": False},
            "fmin_powell": {"x0": [1.0], "disp": False},
            "fmin_cg": {"x0": [2.0], "disp": False},
            "fmin_bfgs": {"x0": [2.0], "disp": False},
        }.items()
    ),
    solver(
        "optimize.least_squares",
        lambda p: fields(
            optimize.least_squares(misfit, [1, 1], misfit_slopes, args=(p,), **EXACT), "x", "cost"
        ),
        near_one(),
        rtol=1e-4,
    ),
    solver(
        "optimize.linprog",
        lambda p: fields(optimize.linprog([-3, -p[0]], [[1, p[1]], [1, 0]], [4, p[0]]), "x", "fun"),
        near_one(2),
    ),
    solver(
        "optimize.leastsq",
        lambda p: optimize.leastsq(misfit, [1, 1], (p,), misfit_slopes, ftol=1e-14, xtol=1e-14)[0],
        near_one(),
        rtol=1e-4,
    ),
    solver(
        "optimize.curve_fit",
        lambda p: optimize.curve_fit(
            lambda x, a, b: a + b * x,
            SITES * p[0],
            SAMPLES ** p[1],
            sigma=1 + SITES * p[1],
            jac=lambda x, a, b: np.stack([np.ones(6), x], axis=1),
        )[0],
        near_one(2),
    ),
]
