"""Calls that show why an overload is needed, where the table of cases does not."""

import contextlib
import heapq
import operator
import statistics

import numpy as np
from numpy.polynomial import chebyshev, polynomial, polyutils
from scipy import interpolate, linalg, signal, sparse, spatial, special, stats
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

from tests.cases import Case, Input
from tests.releases import SCIPY

NODES, VALUES = np.arange(4.0), np.array([0.5, -1.0, 2.0, 0.3])
WIDE = np.eye(2, 4)


def at(name, function, point, order=2):
    point = np.array(point, float)
    return Case(name, function, Input(point.shape, build=lambda draw: point), order=order)


@contextlib.contextmanager
def doubled(t):
    yield np.array([t, t])


def within_a_context(t):
    with doubled(t) as pair:
        return pair


def by_an_array(t):
    return np.array([t])[0]


def in_place(operation, x):
    matrix = sparse.lil_array(sparse.diags_array(x))
    return operation(matrix, matrix if operation is operator.iadd else 2.0).sum()


def projector(basis):
    return basis @ basis.T


SMOOTH = [
    # NumPy hands a list or a Python number to compiled code, to look for its class.
    at("np.reshape", lambda t: np.reshape([t, t], (2, 1)), 1),
    at("np.transpose", lambda t: np.transpose([[t, t]]), 1),
    at("np.compress", lambda t: np.compress([True], [t, t]), 1),
    at("np.clip", lambda t: np.clip(float(t), 0, 2), 1),
    at("np.array2string", lambda x: x * len(np.array2string(x, precision=1)), [1.2, 2.2]),
    at("heapq.nlargest", lambda x: heapq.nlargest(2, x, key=by_an_array), VALUES),
    at("contextmanager", within_a_context, 1),
    at("statistics.variance", lambda x: statistics.variance(x), VALUES),
    at("signal.convolve", lambda x: signal.convolve(x, WIDE, method="direct"), WIDE),
    at("signal.correlate", lambda x: signal.correlate(x, WIDE, method="direct"), WIDE),
    # The source sets the shape of a view of NODES, which `jit` cannot repeat.
    at("np.meshgrid", lambda x: np.meshgrid(NODES, x), VALUES),
    # SciPy writes each entry of the whole matrix, and checks its format at every step.
    at("lil +=", lambda x: in_place(operator.iadd, x), np.arange(1, 40), order=1),
    at("lil *=", lambda x: in_place(operator.imul, x), np.arange(1, 40), order=1),
    at("sparse.__rmul__", lambda x: VALUES[:2] * sparse.csr_matrix(x), WIDE),
    at("sparse.multiply", lambda x: sparse.csr_array(x).multiply(WIDE).toarray(), WIDE),
    # The source takes a special path, or has a slope that cancels.
    at("distance.cosine", lambda u: distance.cosine(u, [1, 0]), [1, 0]),
    at("np.sinc", np.sinc, 1e-7),
    at("np.corrcoef", lambda x: np.corrcoef(x, NODES)[0, 1], NODES),
    at("np.gradient", lambda x: np.gradient(VALUES, x), NODES),
    at("np.linalg.norm", lambda x: np.linalg.norm(x) ** 2, [0, 0]),
    at("np.linalg.pinv", np.linalg.pinv, np.eye(2)),
    at("linalg.pinv", linalg.pinv, np.eye(2)),
    at("linalg.pinvh", linalg.pinvh, np.eye(2)),
    at("linalg.polar", linalg.polar, np.eye(2)),
    at("linalg.orthogonal_procrustes", lambda a: linalg.orthogonal_procrustes(a, WIDE.T), WIDE.T),
    at("linalg.null_space", lambda a: projector(linalg.null_space(a)), WIDE),
    at("polymul", lambda c: polynomial.polyval(2, polynomial.polymul(c, [1, 2])), [1, 0]),
    at("trimcoef", lambda c: polynomial.polyval(2, polyutils.trimcoef(c)), [1, 0]),
    at("chebline", lambda t: chebyshev.chebval(2, chebyshev.chebline(1, t)), 0),
    at("polymulx", lambda c: polynomial.polyval(2, polynomial.polymulx(c)), [0]),
    at("polyint", lambda c: polynomial.polyval(2, polynomial.polyint(c)), [0]),
    at("np.poly1d", lambda c: np.poly1d(c)(2), [0, 1]),
    at("np.polydiv", lambda c: np.polyval(np.polydiv(c, [1, 0, 1])[1], 2), [1, 0, 3]),
    at("np.roots", np.roots, [1, 2, 0]),
    at("signal.normalize", lambda b: np.sum(signal.normalize(b, [2, 1])[0]), [0, 1], order=1),
    at("signal.lp2hp", lambda w: signal.lp2hp([1.0, 2], [1.0, 2, 3], w), 1),
    at("signal.lsim", lambda u: signal.lsim(([1], [1, 1, 1]), u, NODES)[1], 0 * NODES),
    at("Barycentric", interpolate.BarycentricInterpolator(NODES, VALUES, rng=0), NODES),
    at("FloaterHormann", interpolate.FloaterHormannInterpolator(NODES, VALUES, d=1), NODES),
    at("special.factorial", special.factorial, 1),
    at("distance_matrix", lambda x: spatial.distance_matrix(x, x), WIDE),
    at("special.diric", lambda x: special.diric(x, 5), 0),
    at("stats.genextreme", lambda c: stats.genextreme.logpdf(0.5, c), 0),
    at(
        "stats.multivariate_normal",
        lambda c: stats.multivariate_normal.pdf([1, 2], cov=c),
        np.eye(2),
    ),
    at("stats.norm.moment", lambda loc: stats.norm.moment(3, loc), 0),
    at("stats.yeojohnson", lambda t: stats.yeojohnson(VALUES, t), 0),
    at("stats.yeojohnson_llf", lambda x: stats.yeojohnson_llf(0.5, x), NODES, order=1),
    at("stats.boxcox_llf", lambda t: stats.boxcox_llf(t, 1 + NODES), 0),
]
"""The function is smooth there, so differences show that the overload is right."""
if SCIPY >= (1, 17):  # before, rotations were compiled code
    SMOOTH.append(
        at("Rotation.from_rotvec", lambda v: Rotation.from_rotvec(v).as_matrix(), [0, 0, 0])
    )

EXACT = [
    (at("interp1d", interpolate.interp1d(NODES, VALUES, fill_value="extrapolate"), 1, order=1), 0),
    (at("np.nanstd", np.nanstd, [1, 1], order=1), [0, 0]),
    (at("jensenshannon", lambda p: distance.jensenshannon(p, [1, 1]), [1, 1], order=1), [0, 0]),
]
"""Kinks, with their gradients."""

REFUSED = [
    at("signal.tf2zpk", lambda t: signal.tf2zpk([t, 1], [1, 1, 1])[2], 0, order=1),
    at("signal.bilinear", lambda t: signal.bilinear([t, 1], [1, 1, 1])[0][0], 0, order=1),
    at(
        "geometric_slerp", lambda t: spatial.geometric_slerp([1, 0], [np.cos(t), np.sin(t)], 0.5), 0
    ),
    at("KDTree", lambda x: (t := spatial.KDTree(x)).sparse_distance_matrix(t, 9).sum(), WIDE),
    at("stats.pmean", lambda p: stats.pmean(1 + NODES, p), 0, order=1),
]
"""The source drops a term there without a sign, so the overload refuses."""

WITNESSES = [*SMOOTH, *[case for case, _ in EXACT], *REFUSED]
