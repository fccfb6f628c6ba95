"""Value and gradient of a misfit through an ODE solver: plain SciPy code beside ports to the peers.

    python solvers.py [-k NAME] [--tools autodiff,eager,differences,diffrax,casadi] [--json FILE]

`autodiff` is `jit(value_and_grad(f))` of the SciPy code, and `eager` the same without `jit`.
`differences` is what SciPy's optimisers do when given no gradient. Diffrax and CasADi get the same
equations and tolerances, and the faster of their methods. Arguments move by 10% from call to call.
Times are CPU time on one core. The error is the gradient's, over its norm, against central
differences of a solution at tolerances of 1e-12.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

import numpy as np
from numpy.linalg import norm
from scipy import sparse
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import approx_fprime

RTOL, ATOL = 1e-6, 1e-9
WARM_UP, TIMED, DIRECTIONS = 3, 7, 4
COMPARISONS = [
    ("autodiff", ["diffrax", "casadi"]),  # the faster of the two
    ("autodiff", ["differences"]),
    ("eager", ["differences"]),
]


@dataclass
class Problem:
    rates: Callable  # (xp, t, y, p), where xp has sin, exp and concatenate
    start: np.ndarray
    times: np.ndarray
    parameters: np.ndarray
    method: str
    options: dict = field(default_factory=dict)

    def misfit(self, p, rtol=RTOL, atol=ATOL):
        if self.method == "odeint":
            rates = lambda y, t: self.rates(np, t, y, p)
            path = odeint(rates, self.start, self.times, rtol=rtol, atol=atol, mxstep=100_000)
        else:
            rates, span = lambda t, y: self.rates(np, t, y, p), self.times[[0, -1]]
            options = self.options | {"rtol": rtol, "atol": atol}
            path = solve_ivp(rates, span, self.start, self.method, self.times, **options).y
        return np.sum((path - 0.5) ** 2)


def predator_prey(xp, t, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]


def saturable_clearance(xp, t, y, p):
    absorbed, exchanged = p[0] * y[0], p[3] * y[1] - p[4] * y[2]
    return [-absorbed, absorbed - p[1] * y[1] / (p[2] + y[1]) - exchanged, exchanged]


def seasonal_epidemic(xp, t, y, p):
    infected = p[0] * (1 + p[1] * xp.sin(t / 58)) * y[0] * y[2]
    return [
        p[4] * y[3] - infected,
        infected - p[2] * y[1],
        p[2] * y[1] - p[3] * y[2],
        p[3] * y[2] - p[4] * y[3],
    ]


def robertson(xp, t, y, p):
    first, last = 0.04 * p[0] * y[0] - 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
    return [-first, first - last, last]


def reaction_diffusion(xp, t, u, p):
    flux = 400 * p * (u[1:] - u[:-1])
    return u * (1 - u) + xp.concatenate([flux[:1], flux[1:] - flux[:-1], -flux[-1:]])


CELLS = 200
PROBLEMS = {
    "predator_prey": Problem(
        predator_prey,
        np.array([10.0, 5]),
        np.linspace(0, 20, 21),
        np.array([1.1, 0.4, 0.1, 0.4]),
        "RK45",
    ),
    "saturable_clearance": Problem(
        saturable_clearance,
        np.array([10.0, 0, 0]),
        np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]),
        np.array([1.5, 3, 12, 0.4, 0.2]),
        "odeint",
    ),
    "seasonal_epidemic": Problem(
        seasonal_epidemic,
        np.array([0.999, 0, 0.001, 0]),
        np.arange(366.0),
        np.array([0.4, 0.2, 0.2, 0.15, 0.01]),
        "DOP853",
    ),
    "robertson": Problem(
        robertson, np.array([1.0, 0, 0]), np.r_[0, np.logspace(-1, 4, 11)], np.ones(3), "LSODA"
    ),
    "reaction_diffusion": Problem(
        reaction_diffusion,
        np.exp(-100 * (np.linspace(0, 1, CELLS) - 0.5) ** 2),
        np.linspace(0, 1, 11),
        np.ones(CELLS - 1),
        "BDF",
        {"jac_sparsity": sparse.diags([1.0, 1, 1], [-1, 0, 1], shape=(CELLS, CELLS))},
    ),
}
STIFF = ("LSODA", "BDF")


def with_value(problem):
    yield lambda p: (problem.misfit(p), None)


def with_autodiff(problem):
    import autodiff as ad

    yield ad.jit(ad.value_and_grad(problem.misfit))


def with_eager(problem):
    import autodiff as ad

    yield ad.value_and_grad(problem.misfit)


def with_differences(problem):
    yield lambda p: (None, approx_fprime(p, problem.misfit))


def with_diffrax(problem):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def misfit(p, solver, adjoint):
        term = diffrax.ODETerm(lambda t, y, p: jnp.asarray(problem.rates(jnp, t, y, p)))
        path = diffrax.diffeqsolve(
            term, solver, *problem.times[[0, -1]], None, jnp.asarray(problem.start), p,
            adjoint=adjoint, saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=diffrax.PIDController(RTOL, ATOL),
        )  # fmt: skip
        return jnp.sum((path.ys - 0.5) ** 2)

    solver = diffrax.Kvaerno5() if problem.method in STIFF else diffrax.Tsit5()
    reverse = jax.jit(
        jax.value_and_grad(lambda p: misfit(p, solver, diffrax.RecursiveCheckpointAdjoint()))
    )
    yield lambda p: jax.block_until_ready(reverse(p))
    if problem.parameters.size < 10:
        twice = lambda p: (misfit(p, solver, diffrax.ForwardMode()),) * 2
        forward = jax.jit(lambda p: jax.jacfwd(twice, has_aux=True)(p)[::-1])
        yield lambda p: jax.block_until_ready(forward(p))


def with_casadi(problem):
    import casadi

    class xp:
        sin, exp = casadi.sin, casadi.exp
        concatenate = lambda parts: casadi.vertcat(*parts)

    t, y = casadi.SX.sym("t"), casadi.SX.sym("y", problem.start.size)
    p, q = (kind.sym("p", problem.parameters.size) for kind in (casadi.SX, casadi.MX))
    rates = problem.rates(xp, t, y, p)
    equations = {
        "t": t,
        "x": y,
        "p": p,
        "ode": casadi.vertcat(*rates) if isinstance(rates, list) else rates,
    }
    options = {"reltol": RTOL, "abstol": ATOL}
    if problem.method not in STIFF:
        options |= {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}
    solve = casadi.integrator(
        "solve", "cvodes", equations, problem.times[0], problem.times, options
    )
    misfit = casadi.sumsqr(solve(x0=problem.start, p=q)["xf"] - 0.5)
    slopes = [casadi.gradient(misfit, q)]
    if problem.parameters.size < 10:
        slopes.append(casadi.jtimes(misfit, q, casadi.DM.eye(problem.parameters.size)))
    for slope in slopes:
        yield casadi.Function("gradient", [q], [misfit, slope])


def measure(function, points):
    seconds = []
    for point in points:
        start = time.process_time()
        _, gradient = function(point)
        seconds.append(time.process_time() - start)
    return {"first": seconds[0], "later": statistics.median(seconds[WARM_UP:])}, gradient


def exact_changes(problem, point, moves):
    tight = lambda p: problem.misfit(p, 1e-12, 1e-12)
    return np.array([tight(point + move) - tight(point - move) for move in moves]) / 2


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("-k", default="")
    parser.add_argument("--tools", default="autodiff,eager,differences,diffrax,casadi")
    parser.add_argument("--json")
    options = parser.parse_args()
    tools, results, rng = ["value", *options.tools.split(",")], {}, np.random.default_rng(0)
    for name, problem in PROBLEMS.items():
        if options.k not in name:
            continue
        size = problem.parameters.size
        points = problem.parameters * rng.uniform(0.9, 1.1, (WARM_UP + TIMED, size))
        directions = np.eye(size) if size < 10 else rng.normal(size=(DIRECTIONS, size))
        moves = 1e-4 * directions * points[-1]
        exact = exact_changes(problem, points[-1], moves)
        for tool in tools:
            runs = [measure(function, points) for function in globals()[f"with_{tool}"](problem)]
            row, gradient = min(runs, key=lambda run: run[0]["later"])
            line = f"first {row['first']:6.2f} s  later {row['later'] * 1e3:9.3f} ms"
            if gradient is not None:
                row["error"] = norm(moves @ np.ravel(gradient) - exact) / norm(exact)
                line += f"  error {row['error']:.0e}"
            results.setdefault(name, {})[tool] = row
            print(f"{name:21}{tool:12}{line}", flush=True)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(results, file, indent=1)
    for ours, theirs in COMPARISONS:
        if {ours, *theirs} <= set(tools):
            times = [{tool: x["later"] for tool, x in row.items()} for row in results.values()]
            ratios = [row[ours] / min(map(row.get, theirs)) for row in times]
            mean = statistics.geometric_mean(ratios)
            print(f"{ours} / {' or '.join(theirs)}: geomean {mean:.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
