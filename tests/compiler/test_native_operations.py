"""Operations without an elementwise formula run without Python, and agree with the eager tape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, linalg, signal, sparse, special, stats
from scipy.sparse.linalg import spsolve
from scipy.spatial import distance

import autodiff as ad
from tests.compiler.tools import assert_same, calls_of, compiled

KNOTS = np.array([-1.0, -0.5, 0.1, 0.2, 0.7, 1.5])
ODD = np.array([-np.inf, -2.0, -0.0, 0.0, 0.2, 0.2, 1.0, np.inf, np.nan])
RING = np.roll(np.eye(6), 1, 0)


def as_complex(x):
    return x + 1j * x[::-1] ** 2


def hermitian(x):
    z = as_complex(x)
    return z @ z.conj().T + np.eye(len(z))


def ring(x):
    return sparse.csr_array(RING + RING.T) + sparse.diags_array(4 + x[0, :])


# Each takes a (6, 6) array. Its gradient is compiled too.
DIFFERENTIABLE = {
    "special": lambda x: (
        special.gamma(x + 2) * special.i0(x[0]) * special.polygamma(1, x[:, :1] + 2)
    ),
    "several results": lambda x: special.airy(x[::2, ::-1])[2],
    "distributions": lambda x: stats.t.logpdf(x, 3 + x[0, 0]) + stats.poisson.logpmf(2, 2 + x),
    "remainders": lambda x: x % 0.3 + np.fmod(x.T, x[0] + 2) + x // 0.25,
    "complex": lambda x: np.sqrt(np.sin(as_complex(x))) ** 1.5 + np.log(as_complex(x[0])[0]),
    "sinc and round": lambda x: np.sinc(np.maximum(x, 0)) * np.round(x, 2),
    "distances": lambda x: distance.cdist(x[:2], x[2:]),
    "prod": lambda x: np.prod(x, 1) + np.prod(x, keepdims=True) + np.nanmax(x, 0),
    "logaddexp": lambda x: np.logaddexp.reduce(x, 1) + np.logaddexp.accumulate(x, 0),
    "scans": lambda x: np.cumprod(x, 1) + np.maximum.accumulate(x) + np.cumsum(as_complex(x), 0),
    "sort": lambda x: np.sort(x, 0) + np.sort(np.maximum(x, 0)),
    "argsort": lambda x: x[np.argsort(x[0])] + x[np.argmax(x, 0)] * x.flat[np.argmin(x)],
    "interp": lambda x: np.interp(2 * x, KNOTS + x[0, 0] / 100, x[1]),
    "convolve": lambda x: (
        np.convolve(x[0, :3], x.ravel())[2:] + np.correlate(x.ravel(), x[1], "same")
    ),
    "complex convolve": lambda x: np.convolve(as_complex(x[0]), x[1:].ravel(), "valid"),
    "long convolve": lambda x: signal.convolve(np.tile(x.ravel(), 3), x.ravel()[:19] ** 2),
    "long windows": lambda x: signal.correlate2d(np.tile(x, (2, 4)), x[:4, :5], "valid"),
    "convolve2d": lambda x: signal.convolve2d(x, x[:2, :3], "same"),
    "lfilter": lambda x: signal.lfilter(x[0, :4], [2, x[1, 0], 0.1], x, 0),
    "fft": lambda x: np.fft.ifft2(np.fft.fft(x, 8, 0, "ortho") ** 2),
    "rfft": lambda x: np.fft.irfft(np.fft.rfft(x, 5, norm="forward") * np.fft.rfft(x, 4), 7, 0),
    "eigh": lambda x: np.abs(np.linalg.eigh(hermitian(x), "U")[1]) * np.linalg.eigvalsh(x),
    "scipy eigh": lambda x: linalg.eigh(x + x.T)[1] * linalg.eigh(hermitian(x))[1],
    "svd": lambda x: np.linalg.svd(x[:4], False)[2] * linalg.svd(x)[1],
    "qr": lambda x: np.linalg.qr(x.reshape(2, 6, 3))[0] @ np.linalg.qr(as_complex(x[:3]))[1],
    "eig": lambda x: np.linalg.eig(as_complex(x))[1] * np.linalg.eigvals(x).real.max(),
    "least squares": lambda x: np.linalg.lstsq(x[:, :3], x[0])[0] @ np.linalg.pinv(x[:, 3:]),
    "dct": lambda x: fft.idst(fft.dctn(x, norm="ortho") ** 2, 3, axis=0),
    "lu": lambda x: linalg.lu_solve(linalg.lu_factor(x), x[0] ** 2),
    "complex solve": lambda x: np.linalg.solve(hermitian(x), x) + np.linalg.inv(as_complex(x)),
    "banded": lambda x: (
        linalg.solve_banded((1, 1), x[:3], x) + linalg.solve_banded((2, 1), x[:4], x)
    ),
    "definite band": lambda x: linalg.solveh_banded(x[:3] + np.array([[0], [0], [5]]), x[4]),
    "expm": lambda x: linalg.expm(9 * x) + linalg.expm(as_complex(x)),
    "sparse product": lambda x: ring(x) @ x + (1j * ring(x)).T @ as_complex(x[1]),
    "sparse solve": lambda x: (
        spsolve(ring(x).tocsc(), x[1]) + spsolve(ring(x).tocsc(), x[2:4].T)[:, 0]
    ),
}
QUICK = ("special", "interp", "convolve", "rfft", "banded")


def check_native(function, points, slack=1):
    fast = compiled(function)
    for point in points:
        with np.errstate(all="ignore"):
            assert_same(fast(point), function(point), slack)
    assert [call.name for call in calls_of(fast.jitted) if call.callback] == []


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in DIFFERENTIABLE]
)
def test_values_and_gradients(name):
    def loss(x):
        y = DIFFERENTIABLE[name](x)
        return np.sum(np.real(y * (1 + 2j)) * np.cos(np.arange(y.size)).reshape(y.shape)), y

    points = np.random.default_rng(0).uniform(-1, 1, (3, 6, 6))
    check_native(ad.value_and_grad(loss, has_aux=True), points, slack=300)


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_single_precision_and_strides(name):
    x = np.random.default_rng(1).uniform(-1, 1, (12, 6)).astype(np.float32)[::-2].T
    assert_same(compiled(DIFFERENTIABLE[name])(x), DIFFERENTIABLE[name](x), 30, np.float32)


def test_truths_counts_and_indices():
    def flat(x):
        square, whole = x.reshape(3, 3), np.where(np.isfinite(x), x, 1).astype(int)
        return [
            [f(square, *axis) for f in (np.any, np.all, np.count_nonzero) for axis in ((), (-1,))],
            np.all(square > 0, axis=(0,), keepdims=True),
            [np.isclose(x, x[::-1], equal_nan=True), np.allclose(x[1], -2), np.array_equal(x, x)],
            [np.searchsorted(np.sort(x), x[::-1], side) for side in ("left", "right")],
            [np.searchsorted(KNOTS, whole), np.searchsorted(np.sort(x), 0.2)],
            [
                np.argsort(x),
                np.argsort(square, 0, stable=True),
                np.argmax(square, 1, keepdims=True),
            ],
            [whole // whole[::-1], whole % whole[::-1], whole << 2, np.cumsum(whole)],
        ]

    check_native(flat, [ODD, ODD[::-1].copy(), np.linspace(-7, 3, 9)])


@pytest.mark.slow
def test_long_searches_and_scans():
    def long(x):
        table, square = np.sort(np.tile(x[::2], 2)), np.resize(x[9:], (9, 10))
        found = [np.searchsorted(table, y, side) for y in (x, table) for side in ("left", "right")]
        return found, [f(square, axis) for f in (np.prod, np.cumprod) for axis in (0, 1)]

    noise = np.random.default_rng(0).normal(size=(2, 90))
    check_native(long, [np.append(ODD, x) for x in (*noise, np.sort(noise[0]))])


@pytest.mark.parametrize("search", [np.searchsorted, lambda x, at: np.interp(at, x, KNOTS)])
def test_a_table_that_is_no_longer_sorted_gives_what_numpy_gives(search):
    fast, keys = ad.jit(search), np.linspace(-2, 2, 9)
    fast(KNOTS, keys)
    table = KNOTS[[5, 1, 4, 0, 3, 2]]
    with pytest.warns(ad.EagerWarning, match="unsorted table"):
        for _ in range(2):
            assert_array_equal(fast(table, keys), search(table, keys))


def test_infinities_spread_as_they_do_in_numpy():
    def spread(x):
        return np.interp(x, KNOTS, x[:6]), np.interp(KNOTS, KNOTS, x[3:]), np.convolve(KNOTS, x[:2])

    check_native(spread, [np.ones(9), ODD, ODD[::-1].copy()])


@pytest.mark.parametrize("scale", [1e-9, 1, 300])
def test_the_exponential_of_a_stiff_chain_keeps_its_small_entries(scale):
    rates = scale * np.array([1e-3, 1.0, 2.0])
    found = compiled(linalg.expm)(np.diag(-rates) + np.diag(rates[:2], -1))
    assert_allclose(np.diag(found), np.exp(-rates), 1e-12)
    assert_array_equal(np.triu(found, 1), 0)


@pytest.mark.slow
def test_a_matrix_that_only_was_equal_is_factored_again():
    both = lambda x: spsolve(ring(x).tocsc(), x[1]) + spsolve(ring(x[2:]).tocsc(), x[1])
    fast = compiled(both)
    for x in np.ones((3, 6)), np.arange(18.0).reshape(3, 6):
        assert_allclose(fast(x), both(x))


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize(
    "function, error",
    [
        (lambda x: np.linalg.inv(x * 1j), np.linalg.LinAlgError),
        (lambda x: np.linalg.svd(x / x.sum()), np.linalg.LinAlgError),
        (lambda x: linalg.solve_banded((0, 1), x + np.eye(2) * x.sum(), x), np.linalg.LinAlgError),
        (lambda x: 2 ** (x.sum().astype(int) - 1), ValueError),
    ],
)
@np.errstate(all="ignore")
def test_errors_are_raised_as_without_jit(function, error):
    fast = ad.jit(function)
    fast(np.array([[1.0, 2.0], [3.0, 5.0]]))
    with pytest.raises(error):
        fast(np.zeros((2, 2)))


def test_pythons_integers_are_not_divided_by_zero():
    fast = compiled(lambda x, n: x * (7 // n + 7 % n))
    assert [fast(1.0, n) for n in (2, 3, -4)] == [4, 3, -3]
    with pytest.raises(ZeroDivisionError):
        fast(1.0, 0)


def test_scipy_can_be_set_to_raise_after_the_recording():
    fast = compiled(lambda x: special.gamma(np.where(np.log(x) < 0, 2.0, x)))
    fast(np.ones(2))
    with special.errstate(all="raise"):
        assert_array_equal(fast(np.array([1.0, 0.0])), 1)  # our own division by zero is not SciPy's
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        fast(np.array([1.0, -1.0]))
    assert_array_equal(fast(np.ones(2)), 1)
