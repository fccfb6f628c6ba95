"""scipy.spatial: distances, neighbours, hulls and rotations."""

import numpy as np
from scipy import spatial
from scipy.spatial import distance, transform
from scipy.spatial.transform import Rotation

from tests.cases import Case, invertible, positive, positive_definite, real, unit

VECTOR, POINTS, TURN = positive(3), real(4, 2), real(3, low=-1.5, high=1.5)
FIXED = np.array([[0.3, -1.0], [1.2, 0.4], [-0.7, 0.1]])
TREE = spatial.cKDTree(FIXED)


def case(name, function, *inputs, float32=False, **options):
    return Case(f"scipy.spatial.{name}", function, *inputs, float32=float32, **options)


def between(name, *inputs):
    return case(f"distance.{name}", getattr(distance, name), VECTOR, VECTOR, *inputs)


def rotation(name, function, *inputs, **options):
    return case(f"transform.Rotation.{name}", function, *inputs, **options)


def paired(points):
    first, second = spatial.KDTree(points).query_pairs(9.0, output_type="ndarray").T
    return np.sum(points[first] * points[second])


def hull(points):
    found = spatial.ConvexHull(points)
    return (
        found.volume,
        found.area,
        np.sum(found.equations**3),
        found.points[np.sort(found.vertices)],
    )


def davenport(angles):
    return Rotation.from_davenport(np.eye(3), "e", angles).as_davenport(np.eye(3), "i")


def edited(vectors):
    turns = Rotation.from_rotvec(vectors)
    turns[0] = turns[1].inv()
    return turns.reduce(Rotation.from_rotvec([[0, 0, 0], [-0.5, 0, 0]])).as_matrix()


def rigid(twist, shift):
    rigid = transform.RigidTransform
    first = rigid.from_components(shift, Rotation.from_rotvec(twist[:3]))
    second = rigid.from_matrix(rigid.from_exp_coords(twist).as_matrix()).inv()
    both = rigid.from_dual_quat((first * second).as_dual_quat())
    return both.apply(shift), both.as_exp_coords()


CASES = [
    *[
        between(name, VECTOR)
        for name in (
            *("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"),
            *("seuclidean", "braycurtis", "canberra"),
        )
    ],
    between("minkowski", real(low=1.5, high=3)),
    between("mahalanobis", positive_definite(3, 3)),
    between("jensenshannon"),
    case("distance.cdist", distance.cdist, POINTS, real(3, 2), float32=True),
    case("distance.cdist wide", distance.cdist, real(4, 1024), real(4, 1024)),
    case("distance.pdist wide", lambda x: distance.pdist(x, "correlation"), real(4, 1024)),
    case("distance.cdist estimated", lambda a: distance.cdist(a, FIXED, "mahalanobis"), POINTS),
    case("distance.pdist", lambda x, w: distance.pdist(x, "minkowski", p=3, w=w), POINTS, unit(2)),
    case("distance.squareform", distance.squareform, real(6), float32=True),
    case(
        "distance.squareform of a matrix",
        lambda x: distance.squareform(distance.cdist(x, x)),
        POINTS,
    ),
    case(
        "distance.directed_hausdorff",
        lambda x: distance.directed_hausdorff(x, FIXED)[0],
        POINTS,
        compiles=False,
    ),
    case("distance_matrix", spatial.distance_matrix, POINTS, POINTS),
    case("minkowski_distance", lambda x, y: spatial.minkowski_distance(x, y, 1), POINTS, POINTS),
    case("procrustes", spatial.procrustes, POINTS, POINTS),
    case(
        "KDTree.query", lambda x, y: spatial.KDTree(x).query(y, 2), POINTS, POINTS, compiles=False
    ),
    case(
        "cKDTree.query",
        lambda x: spatial.cKDTree(x, boxsize=1).query(x, [2]),
        unit(4, 2),
        compiles=False,
    ),
    case("cKDTree.query of a constant tree", lambda x: TREE.query(x), POINTS),
    case("KDTree.query_pairs", paired, POINTS, compiles=False),
    case("ConvexHull", hull, real(6, 3), compiles=False),
]

# Before SciPy 1.17, Rotation is a compiled class, which is refused.
if hasattr(transform, "_rotation_cy"):
    CASES += [
        rotation("from_rotvec", lambda v, x: Rotation.from_rotvec(v).apply(x), TURN, real(2, 3)),
        rotation(
            "from_quat", lambda q: Rotation.from_quat(q, scalar_first=True).as_matrix(), real(4)
        ),
        rotation("from_euler", lambda a: Rotation.from_euler("zyx", a).as_rotvec(), real(2, 3)),
        rotation(
            "from_matrix",
            lambda m: Rotation.from_matrix(m).as_quat(),
            invertible(3, 3),
            compiles=False,
        ),
        rotation("from_mrp", lambda v: Rotation.from_mrp(v).as_euler("XYZ"), TURN),
        rotation("as_mrp", lambda v: (Rotation.from_rotvec(v) ** v[0]).as_mrp(), TURN),
        rotation(
            "magnitude",
            lambda u, v: (Rotation.from_rotvec(u) * Rotation.from_rotvec(v).inv()).magnitude(),
            TURN,
            unit(2, 3),
        ),
        rotation("mean", lambda v: Rotation.from_rotvec(v).mean().as_matrix(), unit(3, 3)),
        rotation(
            "align_vectors",
            lambda a, b: Rotation.align_vectors(a, b)[0].as_matrix(),
            invertible(3, 3),
            invertible(3, 3),
        ),
        case(
            "transform.Slerp",
            lambda v, t: transform.Slerp([0, 1], Rotation.from_rotvec(v))(t).as_matrix(),
            unit(2, 3),
            unit(2),
        ),
        rotation("from_davenport", davenport, unit(3)),
        rotation("reduce", edited, unit(2, 3)),
        case("transform.RigidTransform", rigid, unit(6), VECTOR),
    ]
