"""Draws from a seeded generator. Each is followed by another, which shows the generator's state."""

import numpy as np
from scipy import special

import autodiff as ad
from tests.cases import Case, positive, positive_definite, real, unit


def draws(name, *inputs, call=None, kinds=("Generator", "RandomState"), **options):
    def case(kind):
        def function(*args):
            rng = np.random.default_rng(3) if kind == "Generator" else np.random.RandomState(3)
            method = getattr(rng, name)
            return call(method, *args) if call else method(*args, size=(2, 3)), rng.random(1)

        return Case(f"np.random.{kind}.{name}", function, *inputs, float32=False, **options)

    return list(map(case, kinds))


def by_shapes(name, cdf, *inputs):
    """The quantile of a draw jumps with the shapes, but its derivatives are to be zero."""

    def call(method, *shapes):
        level = cdf(*shapes, method(*shapes, size=(2, 3)))
        return level - ad.stop_gradient(level) + sum(shapes)

    return draws(name, *inputs, call=call)


def shares(alpha, x):
    """The quantiles of the independent beta draws that make a Dirichlet draw of three."""
    first = special.betainc(alpha[0], alpha[1] + alpha[2], x[..., 0])
    second = special.betainc(alpha[1], alpha[2], x[..., 1] / (x[..., 1] + x[..., 2]))
    return first + 2 * second + np.sum(x, -1)


def shuffled(shuffle, x):
    y = x * x
    shuffle(y)
    return y


def from_the_module(loc, scale):
    np.random.seed(3)
    return np.random.normal(loc, scale), np.random.rand(1)


CASES = [
    *(
        case
        for name in ("normal", "laplace", "logistic", "gumbel", "lognormal")
        for case in draws(name, real(3), unit())
    ),
    *(
        case
        for name in ("exponential", "rayleigh", "weibull", "power", "pareto")
        for case in draws(name, real(3, low=1, high=3))
    ),
    *draws("uniform", unit(), real(3, low=1, high=2)),
    *draws("triangular", real(low=-1, high=0), unit(3), real(low=1, high=2)),
    *by_shapes("gamma", lambda a, scale, x: special.gammainc(a, x / scale), positive(3), unit()),
    *by_shapes("standard_gamma", special.gammainc, positive(3)),
    *by_shapes("chisquare", special.chdtr, positive(3)),
    *by_shapes("beta", special.betainc, positive(3), positive()),
    *by_shapes("f", special.fdtr, positive(3), real(low=3, high=9)),
    *by_shapes("standard_t", special.stdtr, real(3, low=1, high=9)),
    *by_shapes("dirichlet", shares, positive(3)),
    *draws(
        "multivariate_normal",
        real(2),
        positive_definite(2, 2),
        call=lambda f, m, c: f(m, c + c.T, 3),
    ),
    Case(
        "np.random.Generator.multivariate_normal cholesky",
        lambda cov: np.random.default_rng(3).multivariate_normal([0, 1], cov, method="cholesky"),
        positive_definite(2, 2),
        float32=False,
    ),
    *draws("choice", real(4)),
    *draws("permutation", real(4, 2), call=lambda permutation, x: permutation(x)),
    *draws("shuffle", real(4), call=shuffled),
    *draws("permuted", real(2, 3), call=lambda f, x: f(x, axis=1), kinds=["Generator"]),
    *draws("poisson", positive(3), call=lambda poisson, x: x * poisson(x)),
    Case("np.random.normal", from_the_module, real(), positive(), float32=False, compiles=False),
]
