"""scipy.special at zeros, poles and extreme scales, and what it refuses."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (special.rgamma, -2.0, 2.0),
        (special.factorial, 0.0, -np.euler_gamma),
        (lambda n: special.binom(n, 2), 1.0, 0.5),
        (lambda n: special.binom(n, 2), 1e8, 1e8 - 0.5),
        (lambda x: special.poch(x, 3), -1.0, -1.0),
        (lambda x: special.poch(x, 2), -3.0, -5.0),
        (lambda a: special.betaln(a, 1.0), 1e12, -1e-12),
        (special.zeta, 0.0, -np.log(2 * np.pi) / 2),
        (special.log_ndtr, -1e6, 1e6 + 1e-6),
        (special.erfcx, 1e8, -1e-16 / np.sqrt(np.pi)),
        (special.dawsn, 1e8, -0.5e-16),
        (special.exprel, 0.0, 0.5),
        (lambda p: special.boxcox(3.0, p), 0.0, np.log(3) ** 2 / 2),
        (lambda p: special.inv_boxcox(1.0, p), 0.0, -np.e / 2),
        (lambda y: special.xlogy(0.0, y), 0.0, 0.0),
        (lambda y: special.rel_entr(0.0, y), 0.0, 0.0),
        (special.entr, 0.0, np.inf),
        (lambda x: special.lambertw(x).real, 0.0, 1.0),
        (special.j1, 0.0, 0.5),
        (lambda x: special.spherical_jn(1, x), 0.0, 1 / 3),
        (lambda x: special.sici(x)[0], 0.0, 1.0),
        (special.spence, 1.0, -1.0),
        (special.ellipk, 0.0, np.pi / 8),
        (lambda x: special.elliprd(x, 1.0, 1.0), 1.0, -0.3),
        (lambda x: special.eval_legendre(4, x), 1.0, 10.0),
        (lambda x: special.lpmv(0, 4, x), 1.0, 10.0),
        (lambda x: special.gammainc(1.0, x), 0.0, 1.0),
        (lambda a: special.gammainc(a, 0.0), 2.0, 0.0),
        (lambda a: special.betainc(a, 2.0, 1.0), 2.0, 0.0),
        (lambda x: special.voigt_profile(x, 0.0, 1.0), 1.0, -0.5 / np.pi),
    ],
)
def test_slope_where_the_textbook_formula_fails(function, x, slope):
    assert_allclose(ad.grad(function)(x), slope, rtol=1e-11)


@pytest.mark.parametrize("a", [1e-3, 0.3, 4.0, 300.0])
@pytest.mark.parametrize("x", [1e-9, 0.05, 0.6, 1 - 1e-9])
def test_betainc_by_shape_keeps_relative_accuracy(a, x):
    """With the other shape 1, the function is a power."""
    by_a, by_b = ad.grad(special.betainc, 0)(a, 1.0, x), ad.grad(special.betaincc, 1)(1.0, a, x)
    assert_allclose(by_a, x**a * np.log(x), rtol=1e-9, atol=1e-300)
    assert_allclose(by_b, (1 - x) ** a * np.log1p(-x), rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("a", [1e-3, 0.3, 4.0, 300.0, 1e5])
@pytest.mark.parametrize("tail", [1e-40, 0.005, 0.4])
def test_gammaincc_by_shape_agrees_with_adaptive_quadrature(a, tail):
    x = special.gammainccinv(a, tail)

    def integrand(u):
        return np.exp(a * u - np.exp(u) - special.gammaln(a)) * (u - special.psi(a))

    ends = np.log(x), np.log(special.gammainccinv(a, tail * 1e-20))
    expected = integrate.quad(integrand, *ends, epsabs=0, epsrel=1e-9, limit=200)[0]
    assert_allclose(ad.grad(special.gammaincc)(a, x), expected, rtol=1e-8)


@pytest.mark.parametrize("x", [1e-6, 0.5, 30.0, 300.0])
def test_modified_bessel_functions_by_order(x):
    """Closed forms at the order 1/2, from DLMF 10.38."""
    exp1 = special.exp1(2 * x)
    by_order = np.sqrt(np.pi / (2 * x)) * exp1 * np.exp(2 * x)
    assert_allclose(ad.grad(special.kve)(0.5, x), by_order, rtol=1e-10)
    by_order = -(exp1 + special.expi(2 * x) * np.exp(-2 * x)) / np.sqrt(2 * np.pi * x)
    assert_allclose(ad.grad(special.ive)(0.5, x), by_order, rtol=1e-8)


def test_student_mixed_derivative_at_the_centre():
    by_both = ad.grad(lambda t: ad.grad(special.stdtr)(3.0, t))(0.0)
    assert_allclose(by_both, ad.grad(lambda df: ad.grad(special.stdtr, 1)(df, 0.0))(3.0))


def test_a_missing_derivative_is_refused_only_if_needed():
    def model(order, x):
        return special.struve(order, x)

    with ad.GradientTape(persistent=True) as tape:
        order, x = tape.watch(0.0), tape.watch(2.0)
        y = ad.differentiable(model)(order, x)
    assert_allclose(tape.gradient(y, x).numpy(), 2 / np.pi - special.struve(1, 2.0))
    with pytest.raises(ad.AutodiffError, match=r"(?s)struve .* its order.*struve\(order, x\)"):
        tape.gradient(y, order)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: special.iv(v + 0.5, -1.0),
        lambda v: special.jv(v, 1 + 1j).real,
        lambda v: special.kv(v, 1 + 1j).real,
        lambda v: special.zeta(v + 30j).real,
        lambda v: special.elliprc(1.0, -v),
        lambda v: special.sph_harm_y(2, 1, v, v, diff_n=1)[0].real,
    ],
)
def test_refused_outside_the_domain_of_the_formula(function):
    with pytest.raises(ad.AutodiffError, match="cannot be differentiated"):
        ad.grad(function)(1.5)


def test_array_api_mode(tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import autodiff as ad\n"
        "from scipy import ndimage, special\n"
        "import numpy as np\n"
        "slopes = ad.grad(lambda x: ndimage.gaussian_filter(x, 1).sum())(np.arange(9.0))\n"
        "assert np.allclose(slopes, 1)\n"
        "print(ad.grad(ad.grad(lambda x: special.gammaln(x) + special.polygamma(0, x)))(1.0))\n"
    )
    env = {**os.environ, "SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, script], env=env, text=True)
    assert_allclose(float(printed), special.polygamma(1, 1.0) + special.polygamma(2, 1.0))
