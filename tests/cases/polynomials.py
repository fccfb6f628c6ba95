"""np.polynomial, and the older functions and class for polynomials."""

from functools import partial

import numpy as np
from numpy import polynomial
from numpy.polynomial import polyutils

from tests.cases import Case, Input, positive, real

S, C, X = real(), positive(3), real(2, low=-1, high=1)
NODES = real(4, low=-1, high=1)
WITH_REAL_ROOTS = Input((3,), -0.1, 0.1, lambda draw: draw + np.array([-2.0, 0.5, 1.0]))

FAMILIES = {
    "polynomial": ("poly", polynomial.Polynomial),
    "chebyshev": ("cheb", polynomial.Chebyshev),
    "legendre": ("leg", polynomial.Legendre),
    "laguerre": ("lag", polynomial.Laguerre),
    "hermite": ("herm", polynomial.Hermite),
    "hermite_e": ("herme", polynomial.HermiteE),
}

# By the end of each function's name: how to call it, and on what.
CALLS = {
    "val": (lambda f, x, c: f(x, c), X, C),
    "val2d": (lambda f, x, c: f(x, x * x, c), X, real(2, 2)),
    "val3d": (lambda f, x, c: f(x, x, x, c), X, real(2, 1, 1)),
    "grid2d": (lambda f, x, c: f(x, x, c), X, real(2, 2)),
    "grid3d": (lambda f, x, c: f(x, x, x, c), X, real(1, 2, 1)),
    "vander": (lambda f, x: f(x, 2), X),
    "vander2d": (lambda f, x: f(x, x * x, (1, 1)), X),
    "vander3d": (lambda f, x: f(x, x, x, (1, 0, 1)), X),
    "add": (lambda f, c: f(c, [1, 2]), C),
    "sub": (lambda f, c: f([1, 2], c), C),
    "mul": (lambda f, c: f(c[:2], c[1:]), C),
    "mulx": (lambda f, c: f(c), C),
    "div": (lambda f, c: f(c, c[1:]), C),
    "pow": (lambda f, c: f(c, 2), positive(2)),
    "der": (lambda f, c, s: f(c, scl=s), C, S),
    "int": (lambda f, c, s: f(c, k=s, lbnd=s), positive(2), S),
    "line": (lambda f, x: f(*x), X),
    "fromroots": (lambda f, x: f(x), X),
    "companion": (lambda f, c: f(c), C),
    "roots": (lambda f, c: f(c), WITH_REAL_ROOTS),
    "fit": (lambda f, x, y: f(x, y, 1), NODES, real(4)),
    "trim": (lambda f, c: f(c), C),
    "weight": (lambda f, x: f(x), real(2, low=-0.8, high=0.8)),
    "2poly": (lambda f, c: f(c), C),
    "valfromroots": (lambda f, x, c: f(x, c), X, C),
    "interpolate": (lambda f, s: f(lambda x: np.exp(s * x), 2), S),
}


def family_cases(family):
    module, (prefix, series) = getattr(polynomial, family), FAMILIES[family]
    calls = {prefix + ending: call for ending, call in CALLS.items()}
    calls[f"poly2{prefix}"] = CALLS["2poly"]
    for name, (call, *inputs) in calls.items():
        if hasattr(module, name):
            function = partial(call, getattr(module, name))
            yield Case(f"np.polynomial.{family}.{name}", function, *inputs, float32=False)
    evaluate = lambda x, c: series(c, domain=[0, 2]).deriv()(x)
    yield Case(f"np.polynomial.{series.__name__}", evaluate, X, C, float32=False)


def series_arithmetic(c, s):
    p = polynomial.Polynomial(c)
    return ((p * p - s) // p + s * p.integ() / 2).coef, p(p).coef


def series_conversion(c, s):
    p = polynomial.Chebyshev(c, domain=[-1, 1 + s])
    return p.convert(kind=polynomial.Polynomial).coef, p.linspace(3)


def poly1d_arithmetic(c, x):
    p = np.poly1d(c)
    return (p * p.deriv() + 2 * p.integ() - 1)(x), (p / np.poly1d(x))[1](x), p(p)[1]


CASES = [
    *(case for family in FAMILIES for case in family_cases(family)),
    Case("np.polynomial.Polynomial arithmetic", series_arithmetic, C, S, float32=False),
    Case(
        "np.polynomial.Polynomial.fit",
        lambda x, y: polynomial.Polynomial.fit(x, y, 2)(0.3),
        NODES,
        real(4),
    ),
    Case("np.polynomial.Chebyshev.convert", series_conversion, C, positive(), float32=False),
    Case("np.polynomial.polyutils.mapdomain", lambda x, d: polyutils.mapdomain(x, d, (0, 1)), C, X),
    Case("np.polynomial.polyutils.trimseq", lambda c: polyutils.trimseq(np.r_[c, 0]), C),
    Case("np.polynomial.polyutils.trimcoef", lambda c: polyutils.trimcoef(np.r_[c, 0.01], 0.1), C),
    Case("np.polyval", np.polyval, C, X, complex=True),
    Case("np.polyadd", np.polyadd, C, X),
    Case("np.polysub", np.polysub, X, C),
    Case("np.polymul", np.polymul, C, X),
    Case("np.polydiv", np.polydiv, real(4), C, float32=False),
    Case("np.polyder", np.polyder, C),
    Case("np.polyint", lambda c, s: np.polyint(c, 2, s), C, S),
    Case("np.poly", np.poly, X, complex=True),
    Case("np.roots", np.roots, WITH_REAL_ROOTS),
    Case("np.roots complex", lambda c: np.roots([c[0], 0.1, c[1], 0]), positive(2)),
    Case(
        "np.polyfit",
        lambda x, y, w: np.polyfit(x, y, 1, w=w, cov=True),
        NODES,
        real(4),
        positive(4),
    ),
    Case("np.poly1d", poly1d_arithmetic, C, positive(2)),
]
