"""Gradients that autodiff libraries have got wrong in public, one kind of fault per test.

The expected value is the derivative of the NumPy program as written. Where that is not enough:

* a cotangent that is exactly zero contributes zero, even if the local derivative is inf or NaN;
* at a kink the gradient is the subgradient of least norm, so ties share equally;
* a derivative that is truly infinite stays infinite.

A block under `right_or_refused()` may raise `AutodiffError`, but may not give a wrong number.
"""

import contextlib
import gc
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_close(actual, expected, rtol=1e-10, atol=1e-12):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)


def right_or_refused():
    return contextlib.suppress(ad.AutodiffError)


def test_where_ignores_unselected_branch():
    """NaN or inf in the branch that `where` drops must not reach the gradient."""

    def loss(x):
        return np.sum(np.where(x > 1, x * np.log(x), 0.0) + np.where(x < 10, np.exp(x), 1.0))

    x = np.array([-1.0, 0.0, 2.0, 1000.0])
    expected = [np.exp(-1), 1.0, np.log(2) + 1 + np.exp(2), np.log(1000) + 1]
    assert_close(ad.grad(loss)(x), expected)


def test_norm_and_abs_at_zero():
    """The 0/0 at the tip of a cone is a zero subgradient, for real and complex input."""
    rows = np.array([[0.0, 0.0], [3.0, 4.0]])
    row_norms = ad.grad(lambda x: np.sum(np.linalg.norm(x, axis=1)))
    assert_close(row_norms(rows), [[0.0, 0.0], [0.6, 0.8]])

    magnitudes = ad.grad(lambda x: np.sum(np.abs(x)))
    assert_close(magnitudes(np.array([0.0, -2.0])), [0.0, -1.0])
    assert_close(magnitudes(np.array([0.0, 3.0 + 4.0j])), [0.0, 0.6 + 0.8j])


def test_power_with_zero_base():
    """The textbook rules give 0 * inf at a zero base although the function is smooth there."""

    def cubic(x):
        return np.sum(np.array([5.0, 3.0, 2.0, 7.0]) * x ** np.arange(4))

    assert_close(ad.grad(cubic)(0.0), 3.0)
    assert_close(ad.grad(ad.grad(cubic))(0.0), 4.0)

    by_exponent = ad.grad(lambda p: np.sum(np.array([0.0, 2.0]) ** p))
    assert_close(by_exponent(np.array([1.5, 3.0])), [0.0, 8 * np.log(2)])


def test_sqrt_at_zero():
    """An infinite slope stays infinite where it is used and vanishes where it is not."""
    floor = np.array([1.0, -1.0, 1.0])
    gradient = ad.grad(lambda x: np.sum(np.maximum(np.sqrt(x), floor)))
    assert_close(gradient(np.array([0.0, 0.0, 4.0])), [0.0, np.inf, 0.25])


def test_sinc_at_and_near_zero():
    """A removable singularity: 0/0 at the point itself and cancellation next to it."""
    gradient = ad.grad(lambda x: np.sum(np.sinc(x)))
    expected = [0.0, -(np.pi**2) / 3 * 1e-9, -4 / np.pi]
    assert_close(gradient(np.array([0.0, 1e-9, 0.5])), expected, atol=1e-20)
    assert_close(ad.grad(ad.grad(np.sinc))(0.0), -(np.pi**2) / 3)


def test_products_containing_zeros():
    """Dividing a product by each factor fails on zeros, at first and at second order."""
    x = np.array([2.0, 0.0, 3.0, 0.0])
    weights = np.array([1.0, 2.0, 3.0, 4.0])
    assert_close(ad.grad(lambda x: np.sum(weights * np.cumprod(x)))(x), [1.0, 22.0, 0.0, 0.0])

    expected = [[0, 0, 0, 0], [0, 0, 0, 6], [0, 0, 0, 0], [0, 6, 0, 0]]
    assert_close(ad.hessian(np.prod)(x), expected)


def test_ties_share_equally():
    """Tied extremes split one unit of gradient, with or without an axis."""
    x = np.array([[0.0, 3.0, 3.0, 3.0], [2.0, 2.0, 0.0, 1.0]])
    row_maxima = ad.grad(lambda x: np.sum(np.max(x, axis=1)))
    assert_close(row_maxima(x), [[0, 1 / 3, 1 / 3, 1 / 3], [0.5, 0.5, 0, 0]])
    assert_close(ad.grad(np.min)(x), [[0.5, 0, 0, 0], [0, 0, 0.5, 0]])

    floored = ad.grad(lambda x: np.sum(np.maximum(x, 2.0)))
    assert_close(floored(x), [[0, 1, 1, 1], [0.5, 0.5, 0, 0]])


def test_repeated_indices():
    """Repeated reads add up; of repeated writes only the last one counts."""
    index = np.array([0, 0, 2])
    weights = np.array([1.0, 10.0, 100.0])

    def scatter(x):
        out = np.zeros(3)
        out[index] = x
        return np.sum(weights * out)

    x = np.array([4.0, 5.0, 6.0])
    assert_close(ad.grad(lambda x: np.sum(weights * x[index]))(x), [11.0, 0.0, 100.0])
    assert_close(ad.grad(scatter)(x), [0.0, 1.0, 100.0])


def test_float32_survives_broadcast_with_float64():
    """A gradient has the shape and dtype of its source, whatever the program promotes to."""
    scales = np.array([0.5, 0.25, -1.0])
    x = np.array([[1.0], [-2.0]], dtype=np.float32)
    gradient = ad.grad(lambda x: np.sum(np.max(x * scales, axis=1)))(x)
    assert_close(gradient, [[0.5], [-1.0]])
    assert gradient.dtype == np.float32


def test_integer_input_is_not_truncated():
    """An integer source must not round its gradient to integers."""
    with right_or_refused():
        gradient = ad.grad(lambda x: np.sum(x * x / 4))(np.array([1, 2, 3]))
        assert_close(gradient, [0.5, 1.0, 1.5])


def test_nested_derivatives_stay_apart():
    """Perturbation confusion: the inner function closes over the outer variable."""
    assert_close(ad.grad(lambda x: x * ad.grad(lambda y: x + y)(x))(5.0), 1.0)
    assert_close(ad.grad(lambda x: x * ad.grad(lambda y: x * y * y)(x))(2.0), 24.0)


def test_simple_eigenvector_beside_repeated_eigenvalues():
    """Repeated eigenvalues whose vectors go unused must not spoil a well separated one."""
    direction = np.array([1.0, 2.0, 3.0])

    def alignment(a):
        _, vectors = np.linalg.eigh((a + a.T) / 2)
        return np.sum(vectors[:, -1] * direction) ** 2

    expected = [[0, 0, 1], [0, 0, 2], [1, 2, 0]]
    assert_close(ad.grad(alignment)(np.diag([1.0, 1.0, 4.0])), expected)


def test_matrix_function_at_repeated_eigenvalues():
    """Here the 0/0 across a zero eigenvalue gap is not zero: masking it is silently wrong."""
    weights = np.array([[1.0, 2.0], [2.0, 5.0]])

    def weighted_exponential(a):
        values, vectors = np.linalg.eigh((a + a.T) / 2)
        return np.sum(weights * ((vectors * np.exp(values)) @ vectors.T))

    with right_or_refused():
        assert_close(ad.grad(weighted_exponential)(np.eye(2)), np.e * weights)


def test_det_of_singular_matrix():
    """The determinant is a polynomial: its gradient is the cofactor matrix, inverse or not."""
    gradient = ad.grad(np.linalg.det)
    assert_close(gradient(np.array([[1.0, 2.0], [3.0, 6.0]])), [[6.0, -3.0], [-2.0, 1.0]])
    assert_close(gradient(np.array([[0.0]])), [[1.0]])
    assert_close(gradient(np.full((3, 3), 2.0)), np.full((3, 3), 0.0))


def test_cholesky_reads_one_triangle():
    """Entries that the factorisation never reads have zero gradient."""
    a = np.array([[4.0, 2.0], [2.0, 5.0]])
    lower = np.array([[3 / 16, 0.0], [1 / 4, 1 / 4]])
    assert_close(ad.grad(lambda a: np.sum(np.linalg.cholesky(a)))(a), lower)
    assert_close(ad.grad(lambda a: np.sum(linalg.cholesky(a, lower=False)))(a), lower.T)


def test_real_fft_of_odd_length():
    """An odd length has no Nyquist bin, and samples cut off by `n` have zero gradient."""
    x = np.array([0.3, -1.2, 0.8, 2.0, -0.5, 1.1, 0.7])
    real_parts = ad.grad(lambda x: np.sum(np.real(np.fft.rfft(x))))
    assert_close(real_parts(x), [4.0] + [0.5] * 6)

    kernel = np.array([1.0, -2.0, 0.5, 3.0, 0.25])
    weights = np.array([2.0, 1.0, -1.0, 4.0, 3.0])

    def circular_filter(x):
        spectrum = np.fft.rfft(x, n=5) * np.fft.rfft(kernel)
        return np.sum(weights * np.fft.irfft(spectrum, n=5))

    expected = [weights @ np.roll(kernel, shift) for shift in range(5)] + [0.0, 0.0]
    assert_close(ad.grad(circular_filter)(x), expected)


def test_einsum_with_repeated_index():
    """An index repeated within one operand sends gradient to the diagonal only."""
    b = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    gradient = ad.grad(lambda a: np.sum(np.einsum("ii,ij->j", a, b)))
    assert_close(gradient(np.array([[1.0, 2.0], [3.0, 4.0]])), [[6.0, 0.0], [0.0, 15.0]])


def test_log_sums_with_minus_infinity():
    """Terms of zero probability have zero gradient, however the sum is bracketed."""
    x = np.array([-np.inf, -np.inf, 2.0])
    assert_close(ad.grad(special.logsumexp)(x), [0.0, 0.0, 1.0])

    pairwise = ad.grad(lambda x: np.logaddexp(np.logaddexp(x[0], x[1]), x[2]))
    assert_close(pairwise(x), [0.0, 0.0, 1.0])


def test_division_at_extreme_scales():
    """Squaring the denominator overflows or underflows although value and gradient are finite."""
    scales = np.array([1e200, 1e-200])
    gradient = ad.grad(lambda y: np.sum(scales / y))
    assert_close(gradient(scales.copy()), [-1e-200, -1e200], atol=0)


def test_constant_edited_after_use():
    """The backward pass needs each operand as it was when the operation ran."""
    weights = np.array([1.0, 2.0])
    with ad.GradientTape() as tape:
        x = tape.watch(np.array([3.0, 4.0]))
        first = np.sum(weights * x)
        weights *= 10.0
        total = first + np.sum(weights * x**2)
    weights[:] = 0.0
    assert_close(tape.gradient(total, x).numpy(), [61.0, 162.0])


def test_write_through_view():
    """A write through a view changes its base and overwrites an operand still needed."""

    def loss(x):
        y = x.copy()
        column = y.T[0]
        column[:] = column * y[:, 1]
        return np.sum(y**2)

    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    assert_close(ad.grad(loss)(x), [[8.0, 8.0], [96.0, 80.0]])


def test_empty_arrays():
    """Empty sums are 0, empty products are 1, and an empty source has an empty gradient."""

    def loss(x):
        return np.sum(x[:, None] * np.ones((3, 0))) + np.prod(x[:0]) * np.sum(x)

    assert_close(ad.grad(loss)(np.array([1.0, 2.0, 3.0])), [1.0, 1.0, 1.0])

    empty = np.ones((2, 0))
    assert_close(ad.grad(lambda x: np.sum(np.cumprod(x, axis=1)))(empty), empty)


def test_hessian_where_cotangent_is_zero():
    """Special-casing a zero must not erase its derivative: curvature at a perfect fit."""
    target = np.array([1.0, 2.0])
    hessian = ad.hessian(lambda x: np.sum((np.sqrt(x) - target) ** 2))
    assert_close(hessian(np.array([1.0, 4.0])), [[0.5, 0.0], [0.0, 0.125]])


def test_value_leaving_the_tape():
    """Converting to a plain number must not silently drop a term of the gradient."""
    with right_or_refused():
        assert_close(ad.grad(lambda x: float(x[0]) * x[1])(np.array([2.0, 3.0])), [3.0, 2.0])


def test_jit_follows_branches():
    """The branch taken while recording must not be replayed for data that takes the other."""

    def loss(x):
        if np.sum(x) > 0:
            return np.sum(x**2)
        return np.sum(-3.0 * x)

    gradient = ad.jit(ad.grad(loss))
    assert_close(gradient(np.array([1.0, 2.0])), [2.0, 4.0])
    assert_close(gradient(np.array([-1.0, -2.0])), [-3.0, -3.0])
    assert_close(gradient(np.array([3.0, 4.0])), [6.0, 8.0])


def test_jit_sees_edited_constant():
    """An array captured by a compiled function must not go stale when edited between calls."""
    weights = np.array([1.0, 2.0])
    x = np.array([3.0, 4.0])
    gradient = ad.jit(ad.grad(lambda x: np.sum(weights * x**2)))
    assert_close(gradient(x), [6.0, 16.0])

    weights[:] = [10.0, 20.0]
    with right_or_refused():
        assert_close(gradient(x), [60.0, 160.0])


def test_long_chain():
    """Neither walking nor freeing a long tape may recurse once per operation."""
    steps = 30_000

    def compound(x):
        for _ in range(steps):
            x = x + 1e-5 * x
        return x

    assert_close(ad.grad(compound)(1.0), (1 + 1e-5) ** steps, rtol=1e-9)


def test_repeated_calls_do_not_leak():
    """A finished tape frees its arrays at once, without waiting for the cycle collector."""
    x = np.linspace(0.0, 1.0, 100_000)
    gradient = ad.grad(lambda x: np.sum(np.exp(np.sin(x))))
    assert_close(gradient(x), np.cos(x) * np.exp(np.sin(x)))

    def bytes_held_after(calls):
        for _ in range(calls):
            gradient(x)
        return tracemalloc.get_traced_memory()[0]

    gc.disable()
    tracemalloc.start()
    try:
        warm = bytes_held_after(5)
        growth = bytes_held_after(30) - warm
    finally:
        tracemalloc.stop()
        gc.enable()
    assert growth < 5 * x.nbytes


def test_a_probe_for_other_frameworks_takes_the_numpy_path():
    def loss(x):
        values = x.numpy() if hasattr(x, "numpy") else x
        return np.sum(values * x)

    assert_allclose(ad.grad(loss)(np.array([1.0, 2.0])), [2.0, 4.0])


def test_an_isotropic_gaussian_is_smooth_although_its_eigenvalues_repeat():
    point = np.array([1.0, -2.0, 0.5])

    def log_density(covariance):
        return stats.multivariate_normal.logpdf(point, cov=(covariance + covariance.T) / 2)

    expected = np.outer(point, point) / 8 - np.eye(3) / 4
    assert_allclose(ad.grad(log_density)(2.0 * np.eye(3)), expected, atol=1e-12)


def test_forward_and_reverse_mode_agree_at_singular_points():
    def function(x):
        return np.where(x < 1, np.sqrt(x), 0.0) + np.where(x > 1, x * np.log(x), 0.0)

    x, ones = np.array([0.0, 0.25, 2.0]), np.ones(3)
    expected = [np.inf, 1.0, np.log(2) + 1]
    assert_allclose(ad.jvp(function, (x,), (ones,))[1], expected)
    assert_allclose(ad.vjp(function, x)[1](ones)[0], expected)


def test_a_work_array_allocated_outside_the_function():
    class Spring:
        def __init__(self):
            self.padded = np.zeros(4)
            self.interior = self.padded[1:-1]

        def energy(self, x):
            self.interior[:] = x
            return np.sum(np.diff(self.padded) ** 2)

    spring = Spring()
    assert_allclose(ad.grad(spring.energy)(np.array([1.0, 3.0])), [-2.0, 10.0])
    assert type(spring.padded) is np.ndarray
    assert_allclose(spring.padded, [0.0, 1.0, 3.0, 0.0])
    assert spring.energy(np.array([1.0, 1.0])) == 2.0
