"""Fit the Lotka-Volterra model to the lynx and hare pelts of 1900-1920.

The model is ordinary NumPy: a Runge-Kutta loop that fills a preallocated array. The data and their
credit are in data/.
"""

import timeit
from pathlib import Path

import numpy as np
from scipy.optimize import approx_fprime, minimize

import autodiff as ad

NAMES = ["alpha", "beta", "gamma", "delta", "hare in 1900", "lynx in 1900"]
STEPS_PER_YEAR = 20


def read_pelts():
    """Thousands of pelts: a row for each year, with hare and then lynx."""
    table = np.genfromtxt(Path(__file__).parent / "data/lynx_hare.csv", delimiter=",", names=True)
    return np.column_stack([table["hare"], table["lynx"]])


def growth(populations, alpha, beta, gamma, delta):
    hare, lynx = populations
    return np.array([(alpha - beta * lynx) * hare, (delta * hare - gamma) * lynx])


def simulate(rates, start, years):
    dt = 1 / STEPS_PER_YEAR
    path = np.zeros((years * STEPS_PER_YEAR + 1, 2))
    path[0] = start
    for i in range(len(path) - 1):
        k1 = growth(path[i], *rates)
        k2 = growth(path[i] + dt / 2 * k1, *rates)
        k3 = growth(path[i] + dt / 2 * k2, *rates)
        k4 = growth(path[i] + dt * k3, *rates)
        path[i + 1] = path[i] + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path[::STEPS_PER_YEAR]


def sum_of_squares(log_params, pelts):
    """Fitting the logarithms keeps the parameters positive and puts them on one scale."""
    params = np.exp(log_params)
    model = simulate(params[:4], params[4:], len(pelts) - 1)
    return np.sum((np.log(model) - np.log(pelts)) ** 2)


def standard_errors(log_params, pelts):
    variance = sum_of_squares(log_params, pelts) / (pelts.size - log_params.size)
    covariance = 2 * variance * np.linalg.inv(ad.hessian(sum_of_squares)(log_params, pelts))
    return np.exp(log_params) * np.sqrt(np.diag(covariance))


def main():
    pelts = read_pelts()
    taped = ad.value_and_grad(sum_of_squares)
    compiled = ad.jit(taped)

    guess = np.log([0.5, 0.025, 0.8, 0.025, *pelts[0]])
    compile_time = timeit.timeit(lambda: compiled(guess, pelts), number=1)
    fit = minimize(compiled, guess, args=(pelts,), jac=True, method="BFGS")
    if not fit.success:
        raise SystemExit(f"The fit failed: {fit.message}")

    print(f"Lotka-Volterra fit to {pelts.size} pelt counts, from {fit.njev} compiled gradients\n")
    print(f"{'':14}{'estimate':>10}{'standard error':>16}")
    for name, estimate, error in zip(NAMES, np.exp(fit.x), standard_errors(fit.x, pelts)):
        print(f"{name:14}{estimate:#10.4g}{error:#16.3g}")
    print(f"\nsum of squares {fit.fun:.5f}\n\nTime of one gradient")

    methods = {
        "finite differences": lambda: approx_fprime(fit.x, sum_of_squares, 1e-8, pelts),
        "tape": lambda: taped(fit.x, pelts),
        "compiled": lambda: compiled(fit.x, pelts),
    }
    for name, gradient in methods.items():
        print(f"{name:20}{1000 * min(timeit.repeat(gradient, number=1, repeat=3)):10.3f} ms")
    print(f"Compiling took {compile_time:.1f} s, once.")


if __name__ == "__main__":
    main()
