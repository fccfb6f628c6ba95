"""Calls whose gradient is refused. `tests/docs/test_supported.py` shows that each one is."""

import numpy as np
from scipy import (
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from scipy.optimize.elementwise import find_root

from tests.cases import Case, invertible, positive, positive_definite, real, unit
from tests.releases import in_this_release

GRID = np.linspace(0, 1, 6)
SPECIAL = """bdtrik bdtrin besselpoly btdtria btdtrib chdtriv chndtridf chndtrinc fdtridfd gdtrib
    it2i0k0 it2j0y0 it2struve0 itairy iti0k0 itj0y0 itmodstruve0 itstruve0 kolmogi
    mathieu_b mathieu_cem mathieu_modcem1 mathieu_modcem2 mathieu_modsem1
    mathieu_modsem2 mathieu_sem modfresnelm modfresnelp nbdtrik nbdtrin ncfdtr
    ncfdtri ncfdtridfd ncfdtridfn ncfdtrinc nctdtridf nctdtrinc nctdtrit obl_ang1
    obl_ang1_cv obl_cv obl_rad1 obl_rad1_cv obl_rad2 obl_rad2_cv pbvv pbwa pdtrik
    pro_ang1 pro_ang1_cv pro_cv pro_rad1 pro_rad1_cv pro_rad2 pro_rad2_cv smirnov
    smirnovi stdtridf tklmbda""".split()  # noqa: SIM905


def by_last_argument(name):
    ufunc = getattr(special, name)
    return Case(f"scipy.special.{name}", lambda t: ufunc(*[2] * (ufunc.nin - 1), t), unit())


REFUSED = [
    Case(
        "scipy.optimize.elementwise.find_root",
        lambda s: find_root(lambda x: x - s, (0, 3)).x,
        positive(),
    ),
    Case("ndarray.byteswap", lambda x: x.byteswap(), real(6)),
    Case("ndarray.getfield", lambda x: x.getfield(float), real(6)),
    Case("ndarray.setfield", lambda s: np.zeros(2).setfield(s, float), positive()),
    Case("ndarray.tobytes", lambda x: np.frombuffer(x.tobytes()), real(6)),
    Case("np.from_dlpack", lambda x: np.from_dlpack(x), real(6)),
    Case("np.frombuffer", lambda x: np.frombuffer(x), real(6)),
    Case("scipy.integrate.nsum", lambda t: integrate.nsum(lambda k: t**k, 0, 5).sum, unit()),
    Case(
        "scipy.integrate.ode",
        lambda s: integrate.ode(lambda a, b: -s * b).set_initial_value([1.0]).integrate(1.0),
        positive(),
    ),
    Case(
        "scipy.integrate.tanhsinh",
        lambda s, t: integrate.tanhsinh(lambda z: np.sin(s * z), 0, t).integral,
        positive(),
        unit(),
    ),
    Case("scipy.interpolate.AAA", lambda t, x: interpolate.AAA(GRID, x)(t), unit(), real(6)),
    Case(
        "scipy.interpolate.CloughTocher2DInterpolator",
        lambda q: interpolate.CloughTocher2DInterpolator([[0, 0], [0, 1], [1, 0], [1, 1]], q)(
            0.3, 0.4
        ),
        real(4),
    ),
    Case(
        "scipy.interpolate.NdPPoly",
        lambda m, t: interpolate.NdPPoly(m, ([0, 0.4, 0.8, 1],))([[t]]),
        real(4, 3),
        unit(),
    ),
    Case(
        "scipy.interpolate.SmoothBivariateSpline",
        lambda w: interpolate.SmoothBivariateSpline(
            np.sin(np.arange(24)), np.cos(3 * np.arange(24)), w, kx=1, ky=1, s=99
        )(0.1, 0.2),
        real(24),
    ),
    Case(
        "scipy.interpolate.bisplev",
        lambda q, t: interpolate.bisplev(
            t, 0.5, [np.r_[0, 0, 1, 1.0], np.r_[0, 0, 1, 1.0], q, 1, 1]
        ),
        real(4),
        unit(),
    ),
    Case(
        "scipy.interpolate.insert",
        lambda x: interpolate.insert(0.3, interpolate.splrep(GRID, x))[1],
        real(6),
    ),
    Case(
        "scipy.interpolate.spalde",
        lambda t, x: interpolate.spalde(t, interpolate.splrep(GRID, x)),
        unit(),
        real(6),
    ),
    Case(
        "scipy.interpolate.sproot",
        lambda x: interpolate.sproot(interpolate.splrep(GRID, x)),
        real(6),
    ),
    Case(
        "scipy.linalg.blas.dgemm",
        lambda a, b: linalg.blas.dgemm(1.0, a, b),
        invertible(3, 3),
        real(3, 3),
    ),
    Case("scipy.linalg.cossin", lambda a: linalg.cossin(a, 1, 1)[0], invertible(3, 3)),
    Case(
        "scipy.linalg.lapack.dpotrf", lambda c: linalg.lapack.dpotrf(c)[0], positive_definite(3, 3)
    ),
    Case("scipy.linalg.ordqz", lambda a, b: linalg.ordqz(a, b)[0], invertible(3, 3), real(3, 3)),
    Case("scipy.linalg.qr_delete", lambda a: linalg.qr_delete(*linalg.qr(a), 1), invertible(3, 3)),
    Case(
        "scipy.linalg.qr_insert",
        lambda a, v: linalg.qr_insert(*linalg.qr(a), v, 1),
        invertible(3, 3),
        real(3),
    ),
    Case(
        "scipy.linalg.qr_update",
        lambda a, v: linalg.qr_update(*linalg.qr(a), v, v),
        invertible(3, 3),
        real(3),
    ),
    Case("scipy.linalg.qz", lambda a, b: linalg.qz(a, b)[0], invertible(3, 3), real(3, 3)),
    Case(
        "scipy.ndimage.distance_transform_edt",
        lambda s: ndimage.distance_transform_edt(GRID > 0.1, sampling=s),
        positive(),
    ),
    Case(
        "scipy.ndimage.fourier_ellipsoid",
        lambda z, s: ndimage.fourier_ellipsoid(z, s),
        real(5, 6),
        positive(),
    ),
    Case(
        "scipy.ndimage.geometric_transform",
        lambda x: ndimage.geometric_transform(x, lambda c: (c[0] * 0.7,)),
        real(6),
    ),
    Case(
        "scipy.optimize.basinhopping",
        lambda s: optimize.basinhopping(lambda z: (z[0] - s) ** 2, [1.0], 1, seed=1).x,
        positive(),
    ),
    Case(
        "scipy.optimize.brute",
        lambda s: optimize.brute(lambda z: (z[0] - s) ** 2, [(0, 3)], Ns=4),
        positive(),
    ),
    Case(
        "scipy.optimize.diagbroyden",
        lambda s: optimize.diagbroyden(lambda z: s - z, [1.0]),
        positive(),
    ),
    Case(
        "scipy.optimize.differential_evolution",
        lambda s: (
            optimize.differential_evolution(
                lambda z: (z[0] - s) ** 2, [(0, 3)], seed=1, maxiter=3
            ).x
        ),
        positive(),
    ),
    Case(
        "scipy.optimize.direct",
        lambda s: optimize.direct(lambda z: (z[0] - s) ** 2, [(0, 3)]).x,
        positive(),
    ),
    Case(
        "scipy.optimize.dual_annealing",
        lambda s: optimize.dual_annealing(lambda z: (z[0] - s) ** 2, [(0, 3)], maxiter=2, seed=1).x,
        positive(),
    ),
    Case(
        "scipy.optimize.excitingmixing",
        lambda s: optimize.excitingmixing(lambda z: s - z, [1.0], alpha=1.0),
        positive(),
    ),
    Case(
        "scipy.optimize.fmin_cobyla",
        lambda s: optimize.fmin_cobyla(lambda z: (z[0] - s) ** 2, [1.0], []),
        positive(),
    ),
    Case(
        "scipy.optimize.fmin_ncg",
        lambda s: optimize.fmin_ncg(
            lambda z: (z[0] - s) ** 2, [1.0], lambda z: 2 * (z - s), disp=0
        ),
        positive(),
    ),
    Case(
        "scipy.optimize.fmin_slsqp",
        lambda s: optimize.fmin_slsqp(lambda z: (z[0] - s) ** 2, [1.0], iprint=0),
        positive(),
    ),
    Case(
        "scipy.optimize.fmin_tnc",
        lambda s: optimize.fmin_tnc(lambda z: ((z[0] - s) ** 2, 2 * (z - s)), [1.0], messages=0)[0],
        positive(),
    ),
    Case(
        "scipy.optimize.linearmixing",
        lambda s: optimize.linearmixing(lambda z: s - z, [1.0], alpha=1.0),
        positive(),
    ),
    Case("scipy.optimize.milp", lambda v: optimize.milp(v, bounds=(0, 1)).fun, real(3)),
    Case(
        "scipy.optimize.shgo",
        lambda s: optimize.shgo(lambda z: (z[0] - s) ** 2, [(0, 3)]).x,
        positive(),
    ),
    Case("scipy.signal.cspline2d", lambda z: signal.cspline2d(np.tile(z, (4, 4))), real(5, 6)),
    Case("scipy.signal.remez", lambda s: signal.remez(7, [0, 0.1, 0.3, 0.5], [s, 0]), positive()),
    Case("scipy.signal.sepfir2d", lambda z, v: signal.sepfir2d(z, v, v), real(5, 6), real(3)),
    Case(
        "scipy.signal.symiirorder1",
        lambda s, t, w: signal.symiirorder1(w, s, 0.1 * t),
        positive(),
        unit(),
        real(24),
    ),
    Case(
        "scipy.sparse.linalg.lobpcg",
        lambda c: sparse.linalg.lobpcg(c, np.ones((3, 1)))[0],
        positive_definite(3, 3),
    ),
    Case(
        "scipy.sparse.linalg.spilu",
        lambda a: sparse.linalg.spilu(sparse.csc_array(a)).solve(np.ones(3)),
        invertible(3, 3),
    ),
    Case(
        "scipy.spatial.Delaunay", lambda w: spatial.Delaunay(w.reshape(-1, 2)).transform, real(24)
    ),
    Case("scipy.spatial.Voronoi", lambda w: spatial.Voronoi(w.reshape(-1, 2)).vertices, real(24)),
    Case("scipy.special.airye", lambda p: special.airye(p), positive(6)),
    Case("scipy.special.assoc_legendre_p", lambda u: special.assoc_legendre_p(3, 1, u), unit(6)),
    Case("scipy.special.kelvin", lambda p: special.kelvin(p), positive(6)),
    Case("scipy.special.kolmogorov", lambda p: special.kolmogorov(p), positive(6)),
    Case("scipy.special.lqn", lambda t: special.lqn(2, t), unit()),
    Case("scipy.special.mathieu_a", lambda s: special.mathieu_a(1, s), positive()),
    Case("scipy.special.nctdtr", lambda s, x: special.nctdtr(3, s, x), positive(), real(6)),
    Case("scipy.special.riccati_jn", lambda s: special.riccati_jn(2, s), positive()),
    Case("scipy.special.roots_genlaguerre", lambda s: special.roots_genlaguerre(3, s), positive()),
    Case(
        "scipy.special.roots_jacobi", lambda s, t: special.roots_jacobi(3, s, t), positive(), unit()
    ),
    Case(
        "scipy.stats.ksone",
        lambda s, t: stats.ksone.logpdf(0.02 + t / 200, 1000, scale=1 + s / 500),
        positive(),
        unit(),
    ),
    Case(
        "scipy.stats.kstwobign",
        lambda s, t: stats.kstwobign.logpdf(0.77 + t / 200, scale=1 + s / 500),
        positive(),
        unit(),
    ),
    Case(
        "scipy.stats.landau",
        lambda s, t: stats.landau.logpdf(0.14 + t / 200, scale=1 + s / 500),
        positive(),
        unit(),
    ),
    Case(
        "scipy.stats.ncf",
        lambda s, t: stats.ncf.logpdf(0.92 + t / 200, 27, 27, 0.42 + t / 50, scale=1 + s / 500),
        positive(),
        unit(),
    ),
    Case(
        "scipy.stats.nchypergeom_fisher",
        lambda t: stats.nchypergeom_fisher.pmf(28, 140, 80, 60, 0.5 + t / 50),
        unit(),
    ),
    Case(
        "scipy.stats.nchypergeom_wallenius",
        lambda t: stats.nchypergeom_wallenius.pmf(26, 140, 80, 60, 0.5 + t / 50),
        unit(),
    ),
    Case("scipy.stats.nct", lambda t, x: stats.nct.pdf(x, 3, t), unit(), real(6)),
    Case("scipy.stats.siegelslopes", lambda x, y: stats.siegelslopes(x, y), real(6), real(6)),
    Case(
        "scipy.stats.tukeylambda",
        lambda s, t: stats.tukeylambda.logpdf(-0.05 + t / 200, 3.13 + t / 50, scale=1 + s / 500),
        positive(),
        unit(),
    ),
    Case(
        "scipy.stats.wasserstein_distance_nd",
        lambda b, m: stats.wasserstein_distance_nd(m, b),
        real(3, 3),
        real(4, 3),
    ),
    *map(by_last_argument, SPECIAL),
]
REFUSED = in_this_release(REFUSED)
