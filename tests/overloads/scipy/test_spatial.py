"""scipy.spatial where points coincide, and rotations at the identity."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import spatial
from scipy.spatial import distance, transform
from scipy.spatial.transform import Rotation

import autodiff as ad

TWINS = np.array([[1.0, 2.0], [1.0, 2.0]])
needs_python_rotations = pytest.mark.skipif(
    not hasattr(transform, "_rotation_cy"), reason="Rotation is compiled before SciPy 1.17"
)


@pytest.mark.parametrize(
    "function",
    [
        distance.pdist,
        lambda x: distance.pdist(x, "minkowski", p=3),
        lambda x: distance.pdist(x, "mahalanobis", VI=np.eye(2)),
        lambda x: distance.pdist(x, "jensenshannon"),
        lambda x: distance.cdist(x, x, "chebyshev"),
        lambda x: distance.euclidean(*x),
        lambda x: spatial.distance_matrix(x, x),
        lambda x: spatial.KDTree(x).query(x, 2)[0],
    ],
)
def test_zero_at_the_tip(function):
    assert_allclose(ad.grad(lambda x: np.sum(function(x)))(TWINS), np.zeros((2, 2)))


def test_cosine_keeps_its_curvature_at_parallel_vectors():
    axis = np.array([1.0, 0.0])
    assert_allclose(ad.hessian(lambda u: distance.cosine(u, axis))(axis), [[0, 0], [0, 1]])


def test_a_missing_neighbour_has_no_gradient():
    tree = spatial.KDTree([[0.0, 0.0], [9.0, 9.0]])

    def nearness(x):
        return np.sum(np.exp(-tree.query(x, 2, distance_upper_bound=6)[0]))

    assert_allclose(ad.grad(nearness)(np.array([3.0, 4.0])), -np.exp(-5) * np.array([0.6, 0.8]))


def test_a_tree_does_not_leak_its_points():
    assert_allclose(ad.grad(lambda x: np.sum(spatial.cKDTree(x).data))(TWINS), np.ones((2, 2)))

    def total(x):
        return spatial.KDTree(TWINS).sparse_distance_matrix(spatial.KDTree(x), 5.0).sum()

    with pytest.raises(ad.AutodiffError, match="sparse_distance_matrix"):
        ad.grad(total)(TWINS)


@needs_python_rotations
def test_rotation_vectors_are_smooth_at_the_identity():
    there_and_back = lambda v: Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_rotvec()
    assert_allclose(ad.jacobian(there_and_back)(np.zeros(3)), np.eye(3), atol=1e-14)
    trace = lambda v: np.trace(Rotation.from_rotvec(v).as_matrix())
    assert_allclose(ad.hessian(trace)(np.zeros(3)), -2 * np.eye(3), atol=1e-14)


@needs_python_rotations
def test_from_matrix_ignores_a_stretch_of_a_rotation():
    stretch = np.array([[1.0, 2.0, 0.0], [2.0, 3.0, 1.0], [0.0, 1.0, -1.0]])
    start = Rotation.from_rotvec([0.3, -0.5, 0.9]).as_matrix()
    rotvec = lambda t: Rotation.from_matrix(start + t * start @ stretch).as_rotvec()
    assert_allclose(ad.jacobian(rotvec)(0.0), np.zeros(3), atol=1e-14)


@needs_python_rotations
@pytest.mark.parametrize("power", [-1.0, 0.0, 1.0])
def test_slope_by_the_power(power):
    vector = np.array([0.3, -0.5, 0.9])
    scaled = lambda n: (Rotation.from_rotvec(vector) ** n).as_rotvec()
    assert_allclose(ad.jacobian(scaled)(power), vector)


@needs_python_rotations
def test_the_quaternion_is_a_copy():
    def turned(vector):
        rotation = Rotation.from_rotvec(vector)
        rotation.as_quat()[:3] *= -1
        return rotation.as_rotvec()

    assert_allclose(ad.jacobian(turned)(np.array([0.3, -0.5, 0.9])), np.eye(3), atol=1e-14)
