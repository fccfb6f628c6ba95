"""A call returns a view where NumPy does and a copy where NumPy does, whatever the layout."""

import copy

import numpy as np
import pytest
import scipy.fft
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_array_equal
from scipy import fft, linalg, ndimage, signal, sparse, special, stats

import autodiff as ad
from tests.follow.tools import check

pytestmark = pytest.mark.filterwarnings("ignore")


def numbers(*shape):
    return np.cos(np.arange(np.prod(shape, dtype=int))).reshape(shape) + 2


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "C": lambda: numbers(4, 4),
    "Fortran": lambda: numbers(4, 4).T,
    "strided": lambda: numbers(4, 8)[:, ::2],
    "block": lambda: numbers(4, 6)[:, 1:5],
    "Fortran block": lambda: numbers(4, 6)[:, 1:5].T,
    "reversed": lambda: numbers(4, 4)[::-1, ::-1],
    "reversed rows": lambda: numbers(4, 4)[::-1],
    "broadcast": lambda: np.broadcast_to(numbers(4), (4, 4)),
    "read-only": lambda: read_only(numbers(4, 4)),
    "complex": lambda: numbers(4, 4) * (1 + 2j),
    "single": lambda: numbers(4, 4).astype(np.float32),
    "vector": lambda: numbers(4),
    "column": lambda: numbers(4, 2)[:, 0],
    "one row": lambda: numbers(3, 4)[1:2],
    "permuted": lambda: numbers(4, 2, 2).transpose(1, 0, 2),
    "0-d": lambda: np.array(1.5),
}

CALLS = [
    # Conversions
    lambda a: [np.array(a, order=order, copy=how) for order in "CFAK" for how in (True, None)],
    lambda a: [np.array(a, ndmin=3), np.array(a, ndmin=3, copy=None), np.array([a])],
    lambda a: np.array(a, order="C", copy=False),
    lambda a: np.asarray(a, float, copy=False),
    lambda a: [np.asarray(a, float), np.asarray(a, complex), np.asanyarray(a), np.asarray(a)],
    lambda a: [np.ascontiguousarray(a), np.asfortranarray(a), np.ascontiguousarray(a, float)],
    lambda a: [np.require(a, None, needs) for needs in ("C", "F", "W", "A", "E")],
    lambda a: [np.asarray_chkfinite(a), np.float64(a), np.complex128(a), np.float32(a)],
    lambda a: [a.astype(float), a.astype(float, copy=False), np.astype(a, float, copy=False)],
    lambda a: [a.astype(kind, order) for order in "CFAK" for kind in (a.dtype, np.complex64)],
    lambda a: [a.copy(), np.copy(a), a.copy("A"), a.copy("F"), copy.copy(a), copy.deepcopy(a)],
    lambda a: [a.view(), a.view(a.dtype), a.view(np.ndarray), a.to_device("cpu")],
    lambda a: [np.zeros_like(a), np.full_like(a, a.sum()), np.full(a.shape, a)],
    lambda a: [np.asmatrix(a).A, np.matrix(a).A, np.asarray(np.asmatrix(a))],
    lambda a: [np.ma.array(a).data, np.ma.array(a, copy=True).data, np.ma.array(a).filled(0.0)],
    lambda a: np.ma.array(a).compressed(),
    # Parts of complex numbers
    lambda a: [a.real, a.imag, np.real(a), np.imag(a)],
    lambda a: [a.conj(), a.conjugate(), np.conj(a), +a, np.real_if_close(a)],
    lambda a: [np.nan_to_num(a), np.nan_to_num(a, copy=False)],
    # Shapes
    lambda a: [np.ravel(a, order) for order in "CFAK"],
    lambda a: [a.flatten(order) for order in "CFAK"],
    lambda a: [a.reshape(-1, order=order) for order in "CFA"],
    lambda a: [a.reshape(a.shape), a.reshape(-1, 1), np.reshape(a, -1, copy=True)],
    lambda a: [a.reshape(2, -1), a.reshape(2, 2, -1), a.reshape(-1, 2, order="F")],
    lambda a: np.reshape(a, -1, copy=False),
    lambda a: [a.T, np.transpose(a), np.squeeze(a), a.squeeze(), np.expand_dims(a, 0)],
    lambda a: [np.swapaxes(a, 0, 0), np.moveaxis(a, 0, -1), np.rollaxis(a, 0)],
    lambda a: [a.mT, np.rot90(a), np.rot90(a, 0), np.fliplr(a), np.flipud(a)],
    lambda a: [np.flip(a), np.atleast_1d(a), np.atleast_2d(a), np.atleast_3d(a)],
    lambda a: [np.broadcast_to(a, a.shape), np.broadcast_to(a, (2, *a.shape))],
    lambda a: np.broadcast_arrays(a, np.ones(a.shape)),
    lambda a: np.broadcast_arrays(a, 1.0)[0],
    lambda a: [sliding_window_view(a, 1, 0), as_strided(a), as_strided(a, writeable=False)],
    lambda a: [*np.meshgrid(a, copy=False), *np.meshgrid(a), *np.meshgrid(a, a, sparse=True)],
    lambda a: np.meshgrid(a, a, copy=False, sparse=True),
    # Indexing
    lambda a: [a[...], a[()], a[None], a[a.real > 2], a.flat[:], a.flat.copy(), a[True]],
    lambda a: [a[0], a[:], a[::-1], a[[0]], a[..., [0, 1]], a[np.array(0)], next(iter(a))],
    lambda a: [np.take(a, 0, 0), np.take(a, [0, 1], -1), np.compress([True], a, 0)],
    lambda a: [np.diagonal(a), np.linalg.diagonal(a), a.diagonal(1)],
    lambda a: [np.diag(a), np.diagflat(a), np.tril(a), np.triu(a, -9)],
    lambda a: [*np.split(a, 1), *np.array_split(a, 2), *np.unstack(a), *np.hsplit(a, 2)],
    lambda a: np.trim_zeros(a),
    lambda a: [np.einsum("...", a), np.einsum("...->...", a), np.einsum("...,", a, 1.0)],
    lambda a: [np.einsum("ii->i", a), np.einsum("ij->ji", a), np.einsum("ij", a, order="C")],
    # Options with which there is nothing to do
    lambda a: [np.roll(a, 0), np.tile(a, 1), np.repeat(a, 1), np.resize(a, a.shape)],
    lambda a: [np.roll(a, 0, 0), np.repeat(a, 1, 0), np.roll(a, 1, -1), np.tile(a, 2)],
    lambda a: [np.pad(a, 0), np.pad(a, 0, "edge"), np.pad(a, 1), np.pad(a, 1, "reflect")],
    lambda a: [np.concatenate([a]), np.stack([a]), np.vstack([a]), np.hstack([a]), np.block([a])],
    lambda a: [np.block(a), np.append(a, []), np.column_stack([a]), np.dstack([a]), np.r_[a]],
    lambda a: [np.delete(a, [], 0), np.insert(a, [], 0, 0), np.delete(a, 0, 0)],
    lambda a: [np.diff(a, 0), np.sum(a, ()), np.max(a, ()), np.mean(a, ()), np.prod(a, ())],
    lambda a: [a[None].sum(0), a[None].min(0), np.median(a[None].real, 0), np.cumsum(a[None], 0)],
    lambda a: [np.clip(a.real, None, None), np.round(a, 20), a**1, np.where(True, a, a)],
    lambda a: [np.sort(a[None], 0), np.partition(a[None], 0, 0), np.unwrap(a.real[None], axis=0)],
    lambda a: [np.select([True], [a]), np.choose(0, [a]), np.kron(a, 1), np.dot(a, 1)],
    lambda a: [np.linalg.matrix_power(a, 1), np.tensordot(a, 1, 0), np.outer(a, 1)],
    lambda a: [np.fft.fftshift(a, ()), np.fft.fftn(a, axes=()), fft.fftn(a, axes=())],
    lambda a: [np.polyder(a, 0), np.polyint(a, 0), np.poly1d(a).coeffs, np.polyadd(a, 0)],
    lambda a: [np.polynomial.polynomial.polyder(a, 0), np.polynomial.Polynomial(a).coef],
    lambda a: [np.apply_along_axis(lambda v: v, 0, a), np.vectorize(lambda v: v)(a)],
    lambda a: [
        np.linspace(a, a, 1),
        np.nansum(a, ()),
        np.average(a, ()),
        np.cumulative_sum(a, axis=0),
    ],
    # SciPy
    lambda a: [linalg.block_diag(a), linalg.toeplitz(a.ravel()), linalg.circulant(a.ravel())],
    lambda a: [linalg.hankel(a.ravel()), linalg.fractional_matrix_power(a, 1)],
    lambda a: [ndimage.gaussian_filter(a, 0), ndimage.uniform_filter(a, 1), ndimage.shift(a, 0)],
    lambda a: [signal.detrend(a), signal.lfilter([1], [1], a), signal.resample_poly(a, 1, 1)],
    lambda a: [special.logsumexp(a, ()), stats.trimboth(a.real, 0), stats.zscore(a)],
    lambda a: [sparse.csr_array(a).toarray(), sparse.csc_array(a).toarray()],
    lambda a: [sparse.diags(a).data, sparse.coo_array((a, ([0, 1, 2, 3], [0, 0, 1, 1]))).data],
    lambda a: sparse.csr_array((a, [0, 1, 2, 3], [0, 4])).astype(float).data,
    lambda a: sparse.csr_array((a, [0, 1, 2, 3], [0, 4]), dtype=float).data,
]


def facts(call, a):
    """What decides where a later write goes."""
    try:
        results = call(a)
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        assert not isinstance(error, ad.AutodiffError), error
        return None
    found = []
    for result in results if type(results) in (list, tuple) else [results]:
        found.append({"type": type(result), "dtype": result.dtype, "shape": result.shape})
        if isinstance(result, np.ndarray):
            found[-1] |= {
                "is": result is a,
                "shares": np.shares_memory(result, a),
                "writeable": result.flags.writeable,
                "contiguous": (result.flags.c_contiguous, result.flags.f_contiguous),
            }
    return found


@pytest.mark.parametrize("call", CALLS, ids=lambda call: f"line {call.__code__.co_firstlineno}")
def test_like_numpy(call):
    differences = []
    for name, make in LAYOUTS.items():
        expected = facts(call, make())
        for entry in expected if name == "broadcast" and expected else ():
            entry.pop("contiguous", None)  # each entry has a gradient, so no stride is zero
        if expected is not None:
            found = ad.grad(lambda a: (a.real.sum(), facts(call, a)), has_aux=True)(make())[1]
            for i, (mine, theirs) in enumerate(zip(found or [{}], expected)):
                differences += [
                    (name, i, k, mine.get(k)) for k in theirs if mine.get(k) != theirs[k]
                ]
    assert not differences


def edits_its_ravel(a):
    np.ravel(a)[0] = 7.0
    np.reshape(a, -1)[1] *= 2
    return np.sum(a**2)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name not in ("complex", "0-d")])
def test_a_write_reaches_the_caller_as_in_numpy(name):
    mine, theirs = LAYOUTS[name](), LAYOUTS[name]()
    if name == "read-only":
        with pytest.raises(ValueError, match="read-only"):
            ad.grad(edits_its_ravel)(mine)
        return
    value, gradient = ad.value_and_grad(edits_its_ravel)(mine)
    assert value == pytest.approx(edits_its_ravel(theirs))
    assert_array_equal(mine, theirs)
    original = LAYOUTS[name]()
    assert_array_equal(gradient, np.where(theirs == 7, 0, 2 * theirs * (theirs / original)))


def test_other_ways_in_keep_the_gaps():
    column = LAYOUTS["block"]()
    with ad.GradientTape() as tape:
        x = tape.watch(column)
        y = edits_its_ravel(x)
    assert_array_equal(tape.gradient(y, x).numpy(), 2 * column)
    assert_array_equal(ad.grad(ad.recompute_grad(edits_its_ravel))(column), 2 * column)
    assert_array_equal(ad.hvp(edits_its_ravel)(column, np.ones((4, 4))), 2)


@pytest.mark.parametrize("kind", [sparse.lil_array, sparse.dok_array, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"copy": True}, {"dtype": float}, {"dtype": complex}])
def test_a_sparse_matrix_shares_its_entries_as_in_scipy(kind, options):
    def total(x):
        first = kind(np.diag(x))
        second = kind(first, **options)
        second[0, 0] = x[1] ** 2
        first[1, 1] = 3.0
        return first.toarray().sum() + 2 * second.toarray().real.sum()

    check(total)


@pytest.mark.parametrize(
    "call", [linalg.qr, linalg.schur, linalg.eigh, lambda a: [fft.fft(a), linalg.pinv(a)]]
)
def test_results_of_lapack_have_its_order(call):
    for a in (numbers(3, 3) + np.eye(3), (numbers(3, 3) + np.eye(3)).T):
        assert ad.grad(lambda a: (a.sum(), facts(call, a)), has_aux=True)(a)[1] == facts(call, a)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.roll(x, 1, 0),
        lambda x: np.fft.fftshift(x),
        lambda x: np.fft.ifftshift(x, 0),
        lambda x: scipy.fft.fftshift(x),
        lambda x: np.polyval([1.0, 2.0, 3.0], x),
        lambda x: np.polyval(x[0], np.ones((2, 3), order="F")),
    ],
)
def test_fortran_order_is_kept(function):
    def f(x):
        y = function(x)
        y.ravel()[0] = 0  # writes to a copy, unless y is in C order
        return np.sum(y * y)

    x = np.asfortranarray(np.arange(1.0, 7).reshape(2, 3))
    assert ad.value_and_grad(f)(x)[0] == pytest.approx(f(x))
