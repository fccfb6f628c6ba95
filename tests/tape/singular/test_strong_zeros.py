"""0 * inf in both orders, and curvature at kinks, in every mode of differentiation."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.spatial.distance import cdist

import autodiff as ad

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.filterwarnings("error::autodiff.EagerWarning"),
]

NAN, INF = np.nan, np.inf
TIMES = np.array([0.0, 1.0, 4.0])
DESIGN = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 3.0]])


def filled(x):
    y = np.zeros(3)
    y[1:] = x
    return np.sqrt(y * x[0])


def separations(x):
    return np.sqrt((x[:, None] - x[None]) ** 2)


# The function, the point, and the gradient of the sum of its results.
SLOPES = {
    "where": (lambda x: np.where(x > 0, np.log(x), 0), [0, 2], [0, 0.5]),
    "mask as a factor": (lambda x: (x > 1) * np.sqrt(x), [0, 4], [0, 0.25]),
    "constant factor after": (lambda x: TIMES * np.sqrt(x), [0, 0, 4], [0, INF, 1]),
    "constant factor before": (lambda x: np.sqrt(TIMES * x), [1], [1.5]),
    "constant numerator": (lambda x: (TIMES / x) ** 0.5, [1], [-1.5]),
    "two factors": (lambda x: np.sqrt(TIMES * x[0] * x[1]), [1, 1], [1.5, 1.5]),
    "maximum as a factor": (lambda x: np.sqrt(np.maximum(x[0], 0) * x[1]), [-1, 2], [0, 0]),
    "maximum after": (lambda x: np.maximum(x[0], 0) * np.sqrt(x[1]), [-1, 0], [0, 0]),
    "underflow after": (lambda x: np.exp(x[0]) * np.sqrt(x[1]), [-1000, 0], [0, 0]),
    "underflow before": (lambda x: np.sqrt(np.exp(x)), [-2000], [0]),
    "saturation": (lambda x: special.expit(-1 / x**2), [0], [0]),
    "underflow beside a pole": (lambda x: np.exp(-1 / x), [0], [0]),
    "overflow beside a pole": (lambda x: 1 / (1 + np.exp(1 / x)), [0], [0]),
    "steady pole": (lambda x: 1 / (1 + (x / TIMES) ** 2), [1], [-0.5 - 32 / 289]),
    "steady logarithm": (lambda x: np.exp(np.log(TIMES * x)), [1], [5]),
    "exponential of a logarithm": (lambda x: np.exp(np.log(x)), [0, 2], [NAN, 1]),
    "mixture": (lambda x: special.logsumexp(np.log(x) + np.log([3, 1])), [2, 0], [0.5, NAN]),
    "rounded to a pole": (lambda x: np.exp(np.log(1 - special.expit(x))), [50], [0]),
    "underflow to a pole": (lambda x: np.exp(np.log(x[0] * x[1])), [1e-200, 1e-200], [0, 0]),
    "odds and back": (lambda x: special.expit(special.logit(x)), [0], [NAN]),
    "parallel resistors": (lambda x: 1 / (1 / x + 0.5), [0, 2], [NAN, 0.25]),
    "by negative powers": (lambda x: (x**-1 + 0.5) ** -1, [0], [NAN]),
    "reciprocal of gamma": (lambda x: 1 / special.gamma(x), [0], [NAN]),
    "index": (lambda x: np.sqrt(x)[1:], [0, 4], [0, 0.25]),
    "running sum": (lambda x: np.cumsum(np.sqrt(x))[0], [4, 0], [0.25, 0]),
    "largest": (lambda x: np.max(np.sqrt(x)), [0, 4], [0, 0.25]),
    "unwritten entry": (filled, [1, 4], [2, 0.25]),
    "zero row": (lambda x: np.sqrt(DESIGN @ x), [1, 1], [0.75, 0.75]),
    "zero column": (lambda x: np.sqrt(x) @ DESIGN, [0, 0, 4], [0, INF, 1]),
    "infinite row": (lambda x: np.sqrt(DESIGN @ x), [0, 3], [INF, 0.5]),
    "diagonal": (separations, [0, 2], [-2, 2]),
    "complex": (lambda x: np.real(np.sqrt(TIMES * x * (1 + 0j))), [1], [1.5]),
    "squared distance": (lambda x: np.sqrt(np.sum(x * x)) ** 2, [0, 0], [0, 0]),
    "squared distance by a product": (lambda x: np.sqrt(x @ x) ** 2, [0, 0], [0, 0]),
    "square of a root": (lambda x: np.sqrt(x) ** 2, [0, 4], [NAN, 1]),
    "product of roots": (lambda x: np.sqrt(x) * np.sqrt(x), [0], [NAN]),
    "roots in a matrix product": (lambda x: np.sqrt(x) @ np.sqrt(x)[:, None], [0], [NAN]),
    "roots in prod": (lambda x: np.prod(np.sqrt(x) * np.ones(2)), [0], [NAN]),
    "cosine of a root": (lambda x: np.cos(np.sqrt(x)), [0], [NAN]),
    "root of a cube": (lambda x: np.cbrt(x**3), [0], [NAN]),
    "two roots": (lambda x: np.cbrt(np.cbrt(x**3)) ** 3, [0], [NAN]),
    "recomputed root": (lambda x: ad.recompute_grad(np.sqrt)(x) ** 2, [0], [NAN]),
    "recomputed and masked": (lambda x: TIMES * ad.recompute_grad(np.sqrt)(x), TIMES, [0, 0.5, 1]),
    "arccos squared": (lambda x: np.arccos(x) ** 2, [1], [NAN]),
}


def by_columns(f):
    return lambda x: np.stack([ad.jvp(f, (x,), (unit,))[1] for unit in np.eye(len(x))])


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("mode", [ad.grad, by_columns], ids=["reverse", "forward"])
@pytest.mark.parametrize(("function", "point", "expected"), SLOPES.values(), ids=SLOPES)
def test_zero_times_infinity(function, point, expected, mode, compiled):
    slope, point = mode(lambda x: np.sum(function(x))), np.array(point, float)
    if compiled:
        slope = ad.jit(slope)
        slope(point + np.linspace(-0.3, -0.1, len(point)) * (1 if point[0] == 1 else -1))
    assert_allclose(slope(point), expected, rtol=1e-12)


def test_unused_rows_of_a_jacobian_are_a_selection():
    assert_allclose(ad.jacobian(np.sqrt)(np.array([0.0, 4.0])), [[INF, 0], [0, 0.25]])
    times = np.arange(20.0)
    tall = ad.jacobian(lambda rate: times * np.sqrt(rate))
    assert_allclose(tall(0.0), np.where(times == 0, 0, INF))


def test_compiled_zeros_may_come_and_go():
    calls = ad.jit(ad.grad(lambda x, data: np.sum(np.where(x > 0, np.sqrt(data * x), 0))))
    noise = np.random.default_rng(0)
    for _ in range(40):
        x, data = noise.integers(-1, 2, 6) * 4.0, noise.integers(0, 2, 6) * 1.0
        assert_allclose(calls(x, data), (x > 0) * data / 4)
    assert len(calls.replays) <= 3


def test_a_users_rule_never_sees_a_nan_that_a_strong_zero_removes():
    seen = []

    @ad.custom_gradient
    def noted(x):
        return x, lambda grad: seen.append(np.array(grad)) or grad

    ad.grad(lambda x: np.sum(TIMES * np.sqrt(noted(x))))(TIMES)
    assert_allclose(seen, [[0, 0.5, 1]])


def matern(r):
    r = np.sqrt(5) * r
    return (1 + r + r * r / 3) * np.exp(-r)


EYE = np.eye(2)
# The function, the point, and its Hessian.
CURVATURES = {
    "norm": (lambda x: np.linalg.norm(DESIGN @ x) ** 2, [0, 0], 2 * DESIGN.T @ DESIGN),
    "norms of rows": (
        lambda x: np.linalg.norm(x[:, None] * TIMES, axis=1) ** 2,
        [0, 1],
        34 * EYE,
    ),
    "abs": (lambda x: np.abs(x) ** 2, [0, 0], 2 * EYE),
    "complex abs": (lambda x: np.abs(x[0] + 2j * x[1]) ** 2, [0, 0], np.diag([2, 8])),
    "hypot": (lambda x: np.cos(np.hypot(x[0], x[1])), [0, 0], -EYE),
    "hypot.reduce": (lambda x: np.hypot.reduce(x) ** 2, [0, 0], 2 * EYE),
    "std": (lambda x: np.std(x) ** 2, [1, 1], EYE - 0.5),
    "cdist": (lambda x: cdist(x[None], DESIGN) ** 2, [1, 0], 6 * EYE),
    "Matern of a lag": (lambda x: matern(np.abs(x)), [0, 0], -5 / 3 * EYE),
    "Matern of a distance": (lambda x: matern(np.linalg.norm(x)), [0, 0], -5 / 3 * EYE),
    "true kink": (lambda x: np.abs(x) + x**2, [0, 1], 2 * EYE),
    "true tip": (np.linalg.norm, [0, 0], 0 * EYE),
    "clip": (lambda x: np.clip(x, 0, 1) + x**2, [0, 1], 2 * EYE),
    "diagonal of abs": (lambda x: np.abs(x[:, None] - x) ** 3, [0, 1], 24 * EYE - 12),
    "diagonal of roots": (lambda x: separations(x) ** 3, [0, 1], 24 * EYE - 12),
    "diagonal of cdist": (lambda x: cdist(x[:, None], x[:, None]) ** 3, [0, 1], 24 * EYE - 12),
    "where": (lambda x: np.where(x > 0, np.log(x), 0), [0, 1], np.diag([0, -1])),
    "constant factor": (lambda x: np.sqrt(TIMES * x[0]) + x[1], [1, 1], np.diag([-0.75, 0])),
    "zero row": (lambda x: np.sqrt(DESIGN[:2] @ x), [1, 1], np.diag([-0.25, 0])),
    "two halves": (lambda x: np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2, [0, 1], 2 * EYE),
    "sort": (lambda x: np.sort(x) ** 3, [1, 1], 6 * EYE),
    "max and min": (lambda x: np.max(x) ** 2 + np.min(x) ** 2, [1, 1], 2 * EYE),
    "infinite": (lambda x: x**1.5, [0, 1], np.diag([INF, 0.75])),
}


def by_products(f):
    return lambda x: np.stack([ad.hvp(f)(x, unit) for unit in np.eye(len(x))])


def compiled_hessian(f):
    hessian = ad.jit(ad.hessian(f))
    hessian(np.array([0.3, 0.7]))
    return hessian


@pytest.mark.parametrize(
    "mode",
    [ad.hessian, by_products, lambda f: by_columns(ad.grad(f)), compiled_hessian],
    ids=["hessian", "hvp", "forward", "compiled"],
)
@pytest.mark.parametrize(("function", "point", "expected"), CURVATURES.values(), ids=CURVATURES)
def test_curvature(function, point, expected, mode):
    hessian = mode(lambda x: np.sum(function(x)))
    assert_allclose(hessian(np.array(point, float)), expected, atol=1e-12)


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "compiled"])
def test_a_nan_in_one_column_of_a_large_product_is_noticed(wrap):
    data, mask = np.ones((3, 100)), np.arange(100) != 57
    slope = wrap(ad.grad(lambda w: np.sum(mask * np.sqrt(data @ w))))
    slope(np.ones((100, 100)))
    assert_allclose(slope(np.ones((100, 100)) * mask), np.tile(0.15 * mask, (100, 1)))


def safe_sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


# Smooth functions whose kinks cancel only together, with their two derivatives at 0.
TOGETHER = {
    "sign times abs": (lambda x: np.sign(x) * np.abs(x), 1, 0),
    "signed logarithm": (lambda x: 2 * np.sign(x - 0) * np.sin(np.abs(x - 0)), 2, 0),
    "copysign": (lambda x: np.copysign(np.tanh(np.abs(x)), x), 1, 0),
    "complex sign times abs": (lambda x: np.real(np.sign(x + 0j) * np.abs(x + 0j)), 1, 0),
    "sigmoid that cannot overflow": (safe_sigmoid, 0.25, 0),
    "abs in a branch": (lambda x: np.exp(abs(x) if x >= 0 else -abs(x)), 1, 1),
    "bound in a branch": (lambda x: np.where(x > 0, np.sin(x), np.sin(np.minimum(x, 0))), 1, 0),
    "abs twice": (lambda x: np.abs(x) * np.abs(x), 0, 2),
    "Matern with abs twice": (lambda x: (1 + np.abs(x)) * np.exp(-np.abs(x)), 0, -1),
    "two halves": (lambda x: np.exp(np.maximum(x, 0) - np.maximum(-x, 0)), 1, 1),
    "abs of a square": (lambda x: np.abs(-x * x), 0, 2),
    "needless bound": (lambda x: np.maximum(x * x, 0), 0, 2),
    "product of sorted": (lambda x: np.prod(np.sort(np.stack([x, -x]))), 0, -2),
}


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(("function", "slope", "curvature"), TOGETHER.values(), ids=TOGETHER)
def test_kinks_that_cancel_together(function, slope, curvature, wrap):
    for derivative, expected in [(ad.grad(function), slope), (ad.hessian(function), curvature)]:
        derivative = wrap(derivative)
        derivative(0.5)
        with warnings.catch_warnings(action="ignore", category=ad.EagerWarning):
            assert_allclose(derivative(0.0), expected, atol=1e-9)


def test_logistic_regression_from_zero_weights():
    slope = ad.grad(lambda w: np.sum(np.log(safe_sigmoid(DESIGN @ w))))
    assert_allclose(slope(np.zeros(2)), DESIGN.sum(axis=0) / 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, np.sqrt(np.maximum(x, 0)), 0),
        lambda x: np.maximum(x, 0) * np.mean(x > 0),
        lambda x: np.where(np.abs(x) < 1, np.abs(x) ** 2, 2 * np.abs(x) - 1),
        lambda x: np.where(TIMES * x[1] >= 0, np.abs(TIMES * x[1]), 0),
    ],
)
def test_a_harmless_kink_beside_a_test_is_called_once(function):
    calls = []
    ad.grad(lambda x: calls.append(None) or np.sum(function(x)))(np.array([0.0, 2.0, -3.0]))
    assert len(calls) == 1


def test_polar_coordinates_at_the_origin():
    def height(x):
        return np.hypot(x, 2 * x) * np.sin(np.arctan2(2 * x, x))

    assert_allclose(ad.grad(height)(0.0), 2)


def test_curvature_that_rounding_hides_nearby_is_refused():
    with pytest.raises(ad.AutodiffError, match="only touched"):
        ad.hessian(lambda x: np.abs(np.cos(x) - 1))(0.0)


def test_true_kinks_that_act_on_each_other_are_no_error():
    assert np.all(np.isfinite(ad.hessian(lambda x: np.sum(np.abs(x)) ** 2)(np.zeros(3))))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sign(x) * np.maximum(np.abs(x) - 1, 0),
        lambda x: np.sign(x) * np.abs(x) ** 2,
        lambda x: np.sign(TIMES * x[1]) * np.abs(TIMES * x[1]) - TIMES * x[1],
    ],
)
def test_a_harmless_sign_of_zero_stays_compiled(function):
    slope = ad.jit(ad.grad(lambda x: np.sum(function(x))))
    for point in [0.0, 2.0], [0.5, 2.0], [0.0, 3.0]:
        point = np.array(point)
        moved = [np.sum(function(point + step)) for step in ([0, 1e-6], [0, -1e-6])]
        assert_allclose(slope(point)[1], (moved[0] - moved[1]) / 2e-6, atol=1e-6)


def test_a_masked_logarithm_leaves_the_length_of_a_selection_free():
    def loss(x):
        rows = x[x[:, 0] > 0] @ EYE
        return np.sum(np.where(rows > 0, np.log(rows), 0))

    slope, noise = ad.jit(ad.grad(loss)), np.random.default_rng(0)
    for _ in range(20):
        x = noise.integers(0, 3, (30, 2)) * 1.0
        assert_allclose(slope(x), (x[:, :1] > 0) * (x > 0) / np.maximum(x, 1))
    assert len(slope.replays) <= 3
