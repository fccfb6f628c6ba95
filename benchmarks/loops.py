"""Long Python loops: what the first and the later calls of a compiled gradient cost.

Each workload is plain Python and NumPy. Its argument moves by 10% from call to call, so branches
flip and iterations change their length. CPU times are divided by that of the plain value, and a new
recording counts. Each gradient is checked against central differences along one direction.
"""

import argparse
import math
import os
import resource
import statistics
import time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

import autodiff as ad

ITERATIONS, ORDER, TIMED = 200_000, 1000, 4


def reservoir(n, rng):
    """A branch on the state in every iteration."""
    rain = rng.gamma(0.6, 2.0, n)

    def spilled(p):
        level, total = 1.0, 0.0
        for t in range(n):
            level += rain[t] - p[0] * level
            if level > p[1]:
                total += p[2] * (level - p[1]) ** 2
                level -= 0.5 * (level - p[1]) ** 2 / (1 + level)
        return total

    return spilled, np.array([0.2, 6.0, 0.7])


def garch(n, rng):
    """Iterates over data, and appends to a list."""
    returns = rng.normal(size=n)

    def deviance(p):
        variances = [1.0]
        for r in returns[:-1]:
            variances.append(p[0] + p[1] * r * r + p[2] * variances[-1])
        return sum(math.log(v) + r * r / v for r, v in zip(returns, variances))

    return deviance, np.array([0.1, 0.1, 0.7])


def kepler(n, rng):
    """Calls a function whose `while` runs until it has converged."""
    anomalies = rng.uniform(0.1, 6, n // 4)

    def solve(mean, eccentricity):
        angle, step = mean, 1.0
        while abs(step) > 1e-12:
            step = (angle - eccentricity * math.sin(angle) - mean) / (
                1 - eccentricity * math.cos(angle)
            )
            angle -= step
        return angle

    def spread(p):
        radii = np.empty(len(anomalies))
        for i, mean in enumerate(anomalies):
            radii[i] = p[0] * (1 - p[1] * math.cos(solve(mean, p[1])))
        return radii.var()

    return spread, np.array([2.0, 0.4])


def renewal(n, rng):
    """Slices whose length follows the index."""
    days = int(math.sqrt(40 * n))

    def log_cases(p):
        weights = p[0] * np.exp(-p[1] * np.arange(days))
        cases = np.ones(days)
        for t in range(1, days):
            cases[t] = 1 + np.dot(cases[:t], weights[:t][::-1])
        return np.log(cases).sum()

    return log_cases, np.array([0.1, 0.3])


def gauss_seidel(n, rng):
    """Nested scalar loops that write in place."""
    side = int(math.sqrt(n / 10)) + 2

    def energy(source):
        u = np.zeros((side, side))
        for _ in range(10):
            for i in range(1, side - 1):
                for j in range(1, side - 1):
                    u[i, j] = (
                        u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j]
                    ) / 4
        return np.sum(u * u)

    return energy, rng.uniform(1, 2, (side, side))


def integrator_object(n, rng):
    """State in an object, small arrays, and a step that depends on the state."""

    class Pendulum:
        def __init__(self, p):
            self.p, self.state, self.t = p, np.array([1.0, 0.0]), 0.0

        def step(self):
            dt = 0.002 / (1 + self.state[1] ** 2)
            self.state[1] -= dt * (self.p[0] * np.sin(self.state[0]) + self.p[1] * self.state[1])
            self.state[0] += dt * self.state[1]
            self.t += dt

    def amplitude(p):
        pendulum = Pendulum(p)
        for _ in range(n // 2):
            pendulum.step()
        return pendulum.state @ pendulum.state + pendulum.t

    return amplitude, np.array([2.0, 0.01])


def covariances(p, n):
    return p[0] * np.exp(-p[1] * np.arange(n)) + p[2] * (np.arange(n) == 0)


def toeplitz(p, n):
    return covariances(p, n)[abs(np.arange(n)[:, None] - np.arange(n))]


def cholesky(n, rng):
    def log_determinant(p):
        a, low = toeplitz(p, n), np.zeros((n, n))
        for i in range(n):
            for j in range(i + 1):
                rest = a[i, j] - np.dot(low[i, :j], low[j, :j])
                low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
        return 2 * np.sum(np.log(np.diag(low)))

    return log_determinant, np.array([1.0, 0.05, 0.5])


def substitution(n, rng):
    b = rng.normal(size=n)

    def squared_norm(p):
        low, x = toeplitz(p, n), np.zeros(n)
        for i in range(n):
            x[i] = (b[i] - low[i, :i] @ x[:i]) / low[i, i]
        return x @ x

    return squared_norm, np.array([1.0, 0.05, 0.5])


def levinson(n, rng):
    def prediction_error(p):
        r = covariances(p, n)
        a, error = np.zeros(0), r[0]
        for k in range(1, n):
            reflection = -(r[k] + a @ r[1:k][::-1]) / error
            a = np.append(a + reflection * a[::-1], reflection)
            error *= 1 - reflection**2
        return error

    return prediction_error, np.array([1.0, 0.05, 0.5])


def jacobi(n, rng):
    """Iterates on a grid until it converges."""
    side = int(math.sqrt(n))
    source = rng.uniform(0, 1, (side - 2, side - 2))

    def energy(p):
        u, change = np.zeros((side, side)), np.inf
        while change > 1e-10:
            new = u.copy()
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            new[1:-1, 1:-1] = (around + p[0] * source) / (4 + p[1])
            change, u = np.max(np.abs(new - u)), new
        return np.sum(u * u)

    return energy, np.array([1.0, 0.01])


def diffusion(steps, rng):
    """A state of 10,000 numbers, each step of which the backward pass needs."""
    start = np.sin(np.linspace(0, 3, 10_000))

    def energy(p):
        u = p[0] * start
        for _ in range(steps):
            u[1:-1] += p[1] * (u[2:] - 2 * u[1:-1] + u[:-2]) - 1e-6 * u[1:-1] ** 3
        return u @ u

    return energy, np.array([1.0, 0.2])


LONG = [reservoir, garch, kepler, renewal, gauss_seidel, integrator_object]
TRIANGULAR = [cholesky, substitution, levinson, jacobi]


def timed(function, point):
    start = time.process_time()
    result = function(point.copy())
    return time.process_time() - start, result


def measure(function, centre, rng, later=TIMED):
    """The seconds of the plain value, of the first call and of a later one."""
    points = centre * rng.uniform(0.9, 1.1, (1 + later, *centre.shape))
    fast = ad.jit(ad.value_and_grad(function))
    seconds, results = zip(*(timed(fast, point) for point in points))
    (value, gradient), point = results[-1], points[-1]
    move = 1e-6 * point * rng.uniform(0.5, 1, centre.shape)
    plain, (above, below) = zip(*(timed(function, point + way * move) for way in (1, -1)))
    np.testing.assert_allclose(value, (above + below) / 2, rtol=1e-8)
    np.testing.assert_allclose(np.sum(gradient * move), (above - below) / 2, rtol=1e-4)
    return min(plain), seconds[0], statistics.mean(seconds[1:])


def report(name, plain, first, later):
    print(
        f"{name:19}plain {plain * 1e3:7.1f} ms   first {first:5.2f} s, {first / plain:6.2f}"
        f"   later {later / plain:6.3f}",
        flush=True,
    )
    return first / plain, later / plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", metavar="NAME", default="", help="only names that contain NAME")
    chosen = parser.parse_args().k
    ad.jit(ad.grad(np.sin))(1.0)  # loads the compiler
    rng = np.random.default_rng(0)
    for workloads, size in ((LONG, ITERATIONS), (TRIANGULAR, ORDER)):
        workloads = [workload for workload in workloads if chosen in workload.__name__]
        rows = [report(x.__name__, *measure(*x(size, rng), rng)) for x in workloads]
        for call, ratios in zip(("first", "later"), zip(*rows)):
            mean = statistics.geometric_mean(ratios)
            print(f"{call} call / plain value: geomean {mean:.3f}, worst {max(ratios):.3f}")
    for steps in (500, 100_000) if chosen in diffusion.__name__ else ():
        later = measure(*diffusion(steps, rng), rng, later=TIMED if steps < 1000 else 1)[2]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(
            f"diffusion, {steps:,} steps: {later / steps * 1e6:.1f} us a step, peak {peak:.0f} MB"
        )


if __name__ == "__main__":
    main()
