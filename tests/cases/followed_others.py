"""Interpolation, geometry and linear algebra that are differentiated by following SciPy."""

from functools import partial

import numpy as np
from scipy import (
    integrate,
    interpolate,
    linalg,
    optimize,
    sparse,
    spatial,
    stats,
)

from tests.cases import Case, invertible, positive, positive_definite, real, unit
from tests.releases import in_this_release

GRID = np.linspace(0, 1, 6)
double = partial(Case, float32=False)

CASES = [
    double("scipy.linalg.expm_cond", lambda b: linalg.expm_cond(b), real(3, 3)),
    double(
        "scipy.linalg.solve_lyapunov",
        lambda a, c: linalg.solve_lyapunov(a, c),
        invertible(3, 3),
        positive_definite(3, 3),
    ),
    double(
        "scipy.linalg.rsf2csf",
        lambda a, b: linalg.rsf2csf(np.triu(a), b),
        invertible(3, 3),
        real(3, 3),
    ),
    double(
        "scipy.linalg.clarkson_woodruff_transform",
        lambda m: linalg.clarkson_woodruff_transform(m, 2, rng=1),
        real(4, 3),
    ),
    double(
        "scipy.sparse.expand_dims",
        lambda b: sparse.expand_dims(sparse.coo_array(b), axis=0).toarray(),
        real(3, 3),
    ),
    double(
        "scipy.sparse.permute_dims",
        lambda b: sparse.permute_dims(sparse.coo_array(b), (1, 0)).toarray(),
        real(3, 3),
    ),
    double(
        "scipy.sparse.swapaxes",
        lambda b: sparse.swapaxes(sparse.coo_array(b), 0, 1).toarray(),
        real(3, 3),
    ),
    double(
        "scipy.sparse.linalg.aslinearoperator",
        lambda b, v: sparse.linalg.aslinearoperator(b).matvec(v),
        real(3, 3),
        real(3),
    ),
    double(
        "scipy.sparse.csgraph.laplacian",
        lambda c: sparse.csgraph.laplacian(c),
        positive_definite(3, 3),
    ),
    double(
        "scipy.spatial.geometric_slerp",
        lambda t, u: spatial.geometric_slerp([1.0, 0], [np.cos(t), np.sin(t)], u),
        unit(),
        unit(6),
    ),
    double(
        "scipy.spatial.minkowski_distance_p",
        lambda x, y: spatial.minkowski_distance_p(x, y, 3),
        real(6),
        real(6),
    ),
    double(
        "scipy.spatial.Rectangle",
        lambda p, x: spatial.Rectangle(p + 3, x).volume(),
        positive(6),
        real(6),
    ),
    double(
        "scipy.spatial.distance.hamming",
        lambda p: spatial.distance.hamming(GRID, GRID > 0.5, p),
        positive(6),
    ),
    double(
        "scipy.interpolate.FloaterHormannInterpolator",
        lambda t, x: interpolate.FloaterHormannInterpolator(GRID, x)(t),
        unit(),
        real(6),
    ),
    double("scipy.interpolate.Rbf", lambda u, x: interpolate.Rbf(GRID, x)(u), unit(6), real(6)),
    double(
        "scipy.interpolate.approximate_taylor_polynomial",
        lambda s, t: interpolate.approximate_taylor_polynomial(lambda z: np.sin(s * z), 0, 2, 1.0)(
            t
        ),
        positive(),
        unit(),
    ),
    double(
        "scipy.interpolate.barycentric_interpolate",
        lambda t, x: interpolate.barycentric_interpolate(GRID, x, t),
        unit(),
        real(6),
        compiles=False,
    ),
    double(
        "scipy.interpolate.krogh_interpolate",
        lambda t, x: interpolate.krogh_interpolate(GRID, x, t),
        unit(),
        real(6),
    ),
    double(
        "scipy.interpolate.lagrange",
        lambda t, v: interpolate.lagrange(GRID[:3], v)(t),
        unit(),
        real(3),
    ),
    double(
        "scipy.interpolate.make_splprep",
        lambda t, x, y: interpolate.make_splprep([x, y], u=GRID)[0](t),
        unit(),
        real(6),
        real(6),
    ),
    double(
        "scipy.interpolate.make_splrep",
        lambda t, x: interpolate.make_splrep(GRID, x)(t),
        unit(),
        real(6),
    ),
    double(
        "scipy.interpolate.pade", lambda p, t: interpolate.pade(p, 2)[0](t), positive(6), unit()
    ),
    double(
        "scipy.interpolate.pchip_interpolate",
        lambda u, x: interpolate.pchip_interpolate(GRID, x, u),
        unit(6),
        real(6),
    ),
    double(
        "scipy.interpolate.splantider",
        lambda t, x: interpolate.splev(t, interpolate.splantider(interpolate.splrep(GRID, x))),
        unit(),
        real(6),
    ),
    double(
        "scipy.interpolate.splder",
        lambda t, x: interpolate.splev(t, interpolate.splder(interpolate.splrep(GRID, x))),
        unit(),
        real(6),
    ),
    double(
        "scipy.integrate.cubature",
        lambda s: integrate.cubature(lambda z: np.sin(s * z), [0.0], [1.0]).estimate,
        positive(),
    ),
    double(
        "scipy.integrate.qmc_quad",
        lambda s: (
            integrate.qmc_quad(
                lambda z: np.sin(s * z[0]), [0], [1], n_points=8, qrng=stats.qmc.Halton(1, seed=1)
            ).integral
        ),
        positive(),
    ),
    double(
        "scipy.integrate.newton_cotes",
        lambda t: integrate.newton_cotes(np.array([0, t, 2])),
        unit(),
    ),
    double(
        "scipy.optimize.approx_fprime",
        lambda s, v: optimize.approx_fprime(v, lambda z: z @ z * s, 1e-2),
        positive(),
        real(3),
    ),
    double("scipy.optimize.rosen", lambda x: optimize.rosen(x), real(6)),
    double("scipy.optimize.rosen_der", lambda x: optimize.rosen_der(x), real(6)),
    double("scipy.optimize.rosen_hess", lambda x: optimize.rosen_hess(x), real(6)),
    double(
        "scipy.optimize.rosen_hess_prod",
        lambda x, y: optimize.rosen_hess_prod(x, y),
        real(6),
        real(6),
    ),
    double(
        "scipy.interpolate.NearestNDInterpolator",
        lambda y: interpolate.NearestNDInterpolator(np.eye(3, 2), y)(0.3, 0.6),
        real(3),
    ),
]
CASES = in_this_release(CASES)
