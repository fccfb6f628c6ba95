"""Fit the Lotka-Volterra model to the lynx and hare pelts of 1900-1920.

The model is ordinary SciPy code around `solve_ivp`. The data and their credit are in data/.
"""

import time
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import autodiff as ad

NAMES = ["alpha", "beta", "gamma", "delta", "hare in 1900", "lynx in 1900"]


def read_pelts():
    """Thousands of pelts: a row for each year, with hare and then lynx."""
    table = np.genfromtxt(Path(__file__).parent / "data/lynx_hare.csv", delimiter=",", names=True)
    return np.column_stack([table["hare"], table["lynx"]])


def growth(t, populations, alpha, beta, gamma, delta):
    hare, lynx = populations
    return [(alpha - beta * lynx) * hare, (delta * hare - gamma) * lynx]


def sum_of_squares(log_params, pelts):
    """Fitting the logarithms keeps the parameters positive and puts them on one scale."""
    params, years = np.exp(log_params), np.arange(len(pelts))
    solution = solve_ivp(
        growth,
        (0, years[-1]),
        params[4:],
        t_eval=years,
        args=tuple(params[:4]),
        rtol=1e-8,
        atol=1e-8,
    )
    return np.sum((np.log(solution.y.T) - np.log(pelts)) ** 2)


def standard_errors(log_params, pelts):
    variance = sum_of_squares(log_params, pelts) / (pelts.size - log_params.size)
    covariance = 2 * variance * np.linalg.inv(ad.hessian(sum_of_squares)(log_params, pelts))
    return np.exp(log_params) * np.sqrt(np.diag(covariance))


def timed(function, *args, **options):
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


def main():
    pelts = read_pelts()
    guess = np.log([0.5, 0.025, 0.8, 0.025, *pelts[0]])
    taped = ad.value_and_grad(sum_of_squares)
    compiled = ad.jit(taped)
    _, compile_time = timed(compiled, guess, pelts)

    gradients = {
        "differences": (sum_of_squares, None),
        "tape": (taped, True),
        "jit": (compiled, True),
    }
    fits = {
        name: timed(minimize, function, guess, (pelts,), "L-BFGS-B", jac, options={"ftol": 1e-12})
        for name, (function, jac) in gradients.items()
    }
    fit, _ = fits["jit"]
    if not fit.success:
        raise SystemExit(f"The fit failed: {fit.message}")

    print(f"Lotka-Volterra fit to {pelts.size} pelt counts, through solve_ivp\n")
    print(f"{'':14}{'estimate':>10}{'standard error':>16}")
    for name, estimate, error in zip(NAMES, np.exp(fit.x), standard_errors(fit.x, pelts)):
        print(f"{name:14}{estimate:#10.4g}{error:#16.3g}")
    print(f"\n{'gradient by':14}{'whole fit':>12}{'calls':>8}{'sum of squares':>17}")
    for name, (each, seconds) in fits.items():
        print(f"{name:14}{1000 * seconds:9.1f} ms{each.nfev:8}{each.fun:17.5f}")
    print(f"\nCompiling the solver and the model took {compile_time:.1f} s, once.")


if __name__ == "__main__":
    main()
