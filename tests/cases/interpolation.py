"""scipy.interpolate."""

import numpy as np
from scipy import interpolate
from scipy.interpolate import BSpline, CubicSpline, RegularGridInterpolator
from scipy.sparse.linalg import spsolve

from tests.cases import Case, Input, positive, real


def sites(count):
    """Increasing, and about one apart."""
    return Input((count,), -0.2, 0.2, lambda x: x + np.arange(count))


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


def case(name, function, *inputs, **options):
    return Case(f"scipy.interpolate.{name}", function, *inputs, float32=False, **options)


def curve(name, make, values=None):
    """A case by sites, values and places."""
    return case(name, lambda x, y, at: make(x, y)(at), sites(6), values or real(6), PLACES)


def calculus(spline, at):
    return spline(at, 1), spline.antiderivative(2)(at), spline.integrate(at[0], at[1])


def univariate(x, y, at):
    spline = interpolate.InterpolatedUnivariateSpline(x, y, k=2, ext=3)
    return spline(2 * at - 2), spline(at, 1), spline.integral(at[0], at[1])


def surface(x, y, z, at):
    spline = interpolate.RectBivariateSpline(x, y, z, ky=2)
    return spline(np.sort(at), np.sort(at)), spline.ev(at, at / 2, dy=1), spline.integral(0, 1, *at)


PLACES = Input((3,), 0.3, 4.7)
POINTS = Input((3, 2), 0.3, 2.7)
GRID = np.arange(4.0)
KNOTS = np.r_[[-1.0] * 3, 2.5, [6.0] * 3]
CLOUD = np.array([[0, 0], [3, 0.1], [0.2, 3], [3.1, 3.2], [1.4, 1.7]])
JITTER = Input((5, 2), -0.05, 0.05, lambda x: x + CLOUD)
FIXED = CubicSpline(np.arange(6), np.sin(np.arange(6)))

CASES = [
    curve("CubicSpline", CubicSpline, real(6, 2)),
    curve("CubicSpline ends", lambda x, y: CubicSpline(x, y, bc_type=("natural", (1, y[0])))),
    case(
        "CubicSpline periodic",
        lambda y, at: calculus(CubicSpline(np.arange(6), closed(y), bc_type="periodic"), at),
        real(6),
        PLACES,
    ),
    case("CubicSpline made elsewhere", lambda at: FIXED(at), PLACES),
    curve("PchipInterpolator", interpolate.PchipInterpolator),
    curve("Akima1DInterpolator", interpolate.Akima1DInterpolator),
    curve("CubicHermiteSpline", lambda x, y: interpolate.CubicHermiteSpline(x, y, y * y)),
    case(
        "PPoly",
        lambda c, x, at: calculus(interpolate.PPoly(c, -x), -at),
        real(3, 4),
        sites(5),
        PLACES,
    ),
    case("BPoly", lambda c, x, at: interpolate.BPoly(c, x)(at, 1), real(4, 4), sites(5), PLACES),
    curve("interp1d", interpolate.interp1d),
    curve(
        "interp1d extrapolate", lambda x, y: interpolate.interp1d(x, y, fill_value="extrapolate")
    ),
    curve("interp1d cubic", lambda x, y: interpolate.interp1d(x, y, "cubic"), real(2, 6)),
    curve("interp1d previous", lambda x, y: interpolate.interp1d(x, y, "previous")),
    case("BSpline", lambda t, c, at: calculus(BSpline(t - 2, c, 2), at), sites(9), real(6), PLACES),
    curve(
        "make_interp_spline",
        lambda x, y: interpolate.make_interp_spline(x, y, 4, axis=1),
        real(2, 6),
    ),
    curve(
        "make_interp_spline ends",
        lambda x, y: interpolate.make_interp_spline(x, y, bc_type=("natural", [(1, y[0])])),
    ),
    curve(
        "make_interp_spline periodic",
        lambda x, y: interpolate.make_interp_spline(x, closed(y), 2, bc_type="periodic"),
    ),
    curve("make_lsq_spline", lambda x, y: interpolate.make_lsq_spline(x, y, KNOTS, 2, 1 + y * y)),
    curve("splrep", lambda x, y: BSpline(*interpolate.splrep(x, closed(y), per=True))),
    curve("splev", lambda x, y: lambda at: interpolate.splev(at, interpolate.splrep(x, y), 1)),
    case(
        "splprep",
        lambda p, at: interpolate.splev(at / 5, interpolate.splprep(p.T, s=0)[0]),
        JITTER,
        PLACES,
    ),
    case(
        "PPoly.solve",
        lambda y: interpolate.PchipInterpolator(GRID, y).solve(y[0] + 1.7, extrapolate=False),
        sites(4),
    ),
    case(
        "make_smoothing_spline",
        lambda y, lam: interpolate.make_smoothing_spline(np.arange(5), y, lam=lam)(2.5),
        real(5),
        positive(),
    ),
    case("splint", lambda c, b: interpolate.splint(0, b, (KNOTS, c, 2)), real(7), positive()),
    case("InterpolatedUnivariateSpline", univariate, sites(6), real(6), PLACES),
    case(
        "UnivariateSpline derivative",
        lambda y, at: interpolate.UnivariateSpline(np.arange(6), y, s=0).derivative()(at),
        real(6),
        PLACES,
    ),
    curve("LSQUnivariateSpline", lambda x, y: interpolate.LSQUnivariateSpline(x, y, x[2:3], k=2)),
    curve(
        "BarycentricInterpolator",
        lambda x, y: interpolate.BarycentricInterpolator(np.arange(6), y, rng=0),
    ),
    curve("KroghInterpolator", interpolate.KroghInterpolator),
    case("RectBivariateSpline", surface, sites(5), sites(4), real(5, 4), Input((2,), 0.3, 2.7)),
    case(
        "RegularGridInterpolator",
        lambda x, z, at: RegularGridInterpolator((x, GRID), z)(at),
        sites(4),
        real(4, 4, 2),
        POINTS,
    ),
    case(
        "RegularGridInterpolator cubic",
        lambda z, at: RegularGridInterpolator((GRID, GRID), z, "cubic", solver=spsolve)(at),
        real(4, 4),
        POINTS,
    ),
    case(
        "interpn",
        lambda z, at: [
            interpolate.interpn((GRID, GRID), z, tuple(1.5 * at.T), method, False, 0.5)
            for method in ("linear", "nearest")
        ],
        real(4, 4),
        POINTS,
    ),
    case(
        "NdBSpline",
        lambda c, at: interpolate.NdBSpline((KNOTS, KNOTS), c, 2)(at, nu=(0, 1)),
        real(4, 4),
        POINTS,
    ),
    case(
        "RBFInterpolator",
        lambda y, d, at: interpolate.RBFInterpolator(y, d, smoothing=d[0] ** 2)(at),
        JITTER,
        real(5),
        POINTS,
    ),
    case(
        "LinearNDInterpolator",
        lambda y, d, at: interpolate.LinearNDInterpolator(y, d)(*at.T),
        JITTER,
        real(5),
        POINTS,
        compiles=False,
    ),
    case(
        "griddata",
        lambda d: [
            interpolate.griddata(CLOUD, d, (GRID, 1.1), m, 0) for m in ("linear", "nearest")
        ],
        real(5),
    ),
]
