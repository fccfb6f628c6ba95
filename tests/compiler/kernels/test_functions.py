"""The kernels' own functions keep their stated errors, and NumPy's values at the edges."""

from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autodiff as ad
from autodiff.compiler.kernels import coefficients
from autodiff.compiler.kernels.functions import ERRORS
from tests.compiler.kernels import fits
from tests.compiler.tools import calls_of, compiled


def _erfc(x):
    return mp.erfc(x) if abs(x) < 50 else mp.mpf(0 if x > 0 else 2)


def _erfcx(x):
    if x > 1e6:
        return (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))
    return mp.erfc(x) * mp.exp(x * x)


def _log_ndtr(x):
    z = x / mp.sqrt(2)
    return mp.log1p(-_erfc(z) / 2) if x > 0 else mp.log(_erfcx(-z) / 2) - z * z


EXACT = {
    "power": lambda x, y: mp.sign(x) ** (y % 2) * abs(x) ** y if x < 0 else mp.exp(y * mp.log(x)),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: mp.exp(x * mp.ln2),
    "exp10": lambda x: mp.exp(x * mp.ln10),
    "log2": lambda x: mp.log(x, 2),
    "erf": lambda x: mp.erf(x) if abs(x) < 50 else mp.sign(x),
    "erfc": _erfc,
    "erfcx": _erfcx,
    "ndtr": lambda x: _erfc(-x / mp.sqrt(2)) / 2,
    "log_ndtr": _log_ndtr,
    "gammaln": mp.loggamma,
    "psi": mp.digamma,
}


def ufunc(name):
    return getattr(np, name, None) or getattr(special, name)


def edges(dtype):
    info = np.finfo(dtype)
    limits = [info.max, info.smallest_normal, info.smallest_subnormal]
    found = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 8, 40, 1e6, np.inf, np.nan, *limits], dtype)
    return np.concatenate([found, -found])


def points(dtype, count):
    """Every exponent, the range where results are interesting, and the hard places."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    sizes = 2.0 ** rng.uniform(-30, 21, count) * rng.choice([-1, 1], count)
    ranges = [rng.uniform(-limit, limit, count) for limit in (1, 2, 4, 10, 40, 110, 750)]
    near = [centre + sizes / 2**21 for centre in (-1, 1, 1.4616321449683622, 2)]
    zeros_of_sine = rng.integers(1, 700_000, count) * (np.pi / 2)
    known = np.concatenate([edges(dtype), np.log(edges(dtype)[12:15])])
    beside = [np.nextafter(known, dtype(side)) for side in (-np.inf, np.inf)]
    return np.concatenate(
        [any_bits, sizes, *ranges, *near, zeros_of_sine, known, *beside], dtype=dtype
    )


def arguments(name, dtype, count):
    x = points(dtype, count)
    if ufunc(name).nin == 1:
        return (x,)
    rng, pairs = np.random.default_rng(1), np.meshgrid(edges(dtype), edges(dtype))
    # Exponents that take the power anywhere in its range, whole ones, and any at all.
    far = rng.uniform(-1, 1, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
    y = np.choose(np.arange(x.size) % 3, [far, np.rint(far), rng.permutation(x)]).astype(dtype)
    return np.append(x, pairs[0]), np.append(y, pairs[1])


@cache
def reference(name, dtype, count):
    """The arguments; the library's values; and mpmath's, where both are plain numbers."""
    given = arguments(name, dtype, count)
    theirs = ufunc(name)(*[x.astype(float) for x in given])
    is_plain = np.all([np.isfinite(x) & (x != 0) for x in given], axis=0)
    is_plain &= np.isfinite(theirs.astype(dtype)) & ((theirs != 0) | (np.abs(given[0]) < 40))
    if name in ("gammaln", "psi"):
        is_plain &= given[0] > 0  # SciPy answers elsewhere
    if name == "gammaln":  # SciPy's overflows at subnormal numbers
        is_plain |= (given[0] > 0) & (given[0] < 1)
    if name == "power":
        is_plain &= theirs != 0
    exact = EXACT.get(name) or getattr(mp, name.replace("arc", "a"))
    with mp.workprec(128):
        rows = zip(*[map(mp.mpf, x[is_plain].tolist()) for x in given])
        return given, theirs.astype(dtype), is_plain, [exact(*row) for row in rows]


@np.errstate(all="ignore")
def worst_error(name, dtype, count):
    given, theirs, is_plain, exact = reference(name, dtype, count)
    function = compiled(ufunc(name))
    found = function(*given)
    assert not any(call.callback or "pointer" in call.name for call in calls_of(function.jitted))
    slack = ERRORS[name] * np.finfo(dtype).eps
    assert_allclose(found[~is_plain], theirs[~is_plain], slack, np.finfo(dtype).tiny, err_msg=name)
    is_zero = ~is_plain & (theirs == 0) & (name != "log_ndtr")
    assert_array_equal(np.signbit(found[is_zero]), np.signbit(theirs[is_zero]), name)
    below = np.nextafter(np.array([abs(float(x)) for x in exact], dtype), dtype(0))
    triples = zip(found[is_plain].tolist(), exact, np.spacing(below).tolist())
    ulps = [float(abs(ours - wanted) / unit) for ours, wanted, unit in triples]
    return np.max(ulps), [x[is_plain][np.argmax(ulps)] for x in given]


@pytest.mark.parametrize("name", ERRORS)
def test_accuracy(name):
    ulps, place = worst_error(name, np.float64, 8)
    assert ulps <= ERRORS[name], place


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_accuracy_on_each_processor(processor, dtype):
    for name, bound in ERRORS.items():
        ulps, place = worst_error(name, dtype, 100)
        assert ulps <= bound, (name, place)


@pytest.mark.slow
def test_the_coefficients_are_those_that_the_fits_give():
    assert Path(coefficients.__file__).read_text() == fits.text()


def test_whole_results_are_exact():
    base, exponent = np.meshgrid(np.arange(2.0, 41), np.arange(10.0))
    assert_array_equal(compiled(np.power)(base, exponent), base.astype(int) ** exponent.astype(int))
    assert_array_equal(compiled(np.cbrt)(base**3), base)
    k = np.arange(23.0)
    tens = [float(10**i) for i in range(23)]
    found = compiled(lambda k, x: [np.log10(x), special.exp10(k), np.log2(np.exp2(k))])(
        k, np.array(tens)
    )
    assert_array_equal(found, [k, tens, k])


@pytest.mark.parametrize("name", ["logit", "log_expit", "xlogy", "xlog1py"])
@np.errstate(all="ignore")
def test_formulas_agree_with_scipy(name):
    given = arguments(name, np.float64, 50)
    assert_allclose(compiled(ufunc(name))(*given), ufunc(name)(*given), 2e-15, 1e-300)


@pytest.mark.parametrize("exponent", [-3.5, -1.5, -0.5, 1.5, 2.5])
def test_powers_by_halves_agree_with_pow(exponent):
    special = [0.0, -0.0, -1.0, np.inf, -np.inf, np.nan]
    x = np.concatenate([special, np.geomspace(1e-80, 1e80, 1000)])
    with np.errstate(all="ignore"):
        found, expected = ad.jit(lambda x: x**exponent)(x), np.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(float).eps)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8])
@np.errstate(all="ignore")
def test_remainders_have_the_bits_of_numpys(dtype):
    rng = np.random.default_rng(0)
    y = rng.uniform(-9, 9, 3000)
    x = np.concatenate([y[:2000] * rng.integers(-(2**21), 2**21, 2000), rng.uniform(-50, 50, 1000)])
    x, y = (
        np.append(*pair).astype(dtype) for pair in zip((x, y), np.meshgrid(*[edges(float)] * 2))
    )
    every = lambda x, y: [x // y, x % y, np.fmod(x, y), np.heaviside(x, y)]
    for found, wanted in zip(compiled(every)(x, y), every(x, y)):
        assert_array_equal(found, wanted)
        assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))
