"""Every elementwise rule and distribution against mpmath, to first and second order."""

import math

import numpy as np
import pytest
from scipy import stats

import autodiff as ad
import gradients
from autodiff.overloads.python.math import NUMPY_NAMES
from autodiff.overloads.scipy.special.distributions import _FORMULAS as UFUNC_FORMULAS
from autodiff.overloads.scipy.stats import edges, formulas
from tests.sweep import distributions, functions
from tests.sweep.known import KNOWN, points_of
from tests.sweep.oracle import faults

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = {row.name: row for row in functions.ROWS}
DISTRIBUTIONS = dict(distributions.ROWS)

# They select, copy or round, so each slope is exact and they have no tails.
PIECEWISE_LINEAR = """astype complex copysign fmax fmin fmod heaviside imag item ldexp maximum
minimum nextafter real remainder revalue sign unknown_slope where"""

# Primitives without a public name, and a row whose derivatives are theirs.
THROUGH = {
    "by_parameters": "hyp1f1",
    "carlson": "elliprd",
    "cdf_by_shapes": "gammainc",
    "cone_root": "sqrt",
    "expit_slope": "expit",
    "ive_by_order": "ive",
    "kve_by_order": "kve",
    "power_at_zero": "powm1",
    "same_quantile": "gammaincinv",
    "skewnorm_cdf": "skewnorm.cdf",
    "spherical_bessel": "spherical_jn",
    "tanh_slope": "tanh",
}
# SciPy's private ufuncs are named after the method that calls them.
THROUGH |= {f"_{name.replace('.', '_')}": name for name in DISTRIBUTIONS}
THROUGH["_cosine_invcdf"] = "cosine.ppf"


def assert_no_faults(row, **options):
    found = faults(row, **options)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", ROWS)
def test_function(name):
    assert_no_faults(points_of(ROWS[name], known=False))


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name):
    row = DISTRIBUTIONS[name]()
    assert row.points, "SciPy's value is nowhere the reference's"
    assert_no_faults(points_of(row, known=False))


def expected_failure(name):
    mark = pytest.mark.xfail(reason=KNOWN[name].reason, raises=AssertionError, strict=True)
    return pytest.param(name, marks=mark)


@pytest.mark.parametrize("fault", [*map(expected_failure, KNOWN)])
def test_known_fault(fault):
    for name in KNOWN[fault].rows:
        row = ROWS[name] if name in ROWS else DISTRIBUTIONS[name]()
        assert_no_faults(points_of(row, known=True))


@pytest.mark.parametrize("name", [name for name in distributions.REFUSED if hasattr(stats, name)])
def test_refused_distribution(name):
    dist, shapes = getattr(stats, name), distributions.REFUSED[name]
    with pytest.raises(ad.AutodiffError):
        if isinstance(dist, stats.rv_discrete):
            ad.grad(lambda some: dist.cdf(3, *some))([np.array(x, float) for x in shapes])
        else:
            ad.grad(dist.cdf)(0.3, *shapes)


@pytest.mark.parametrize("x", [0.1, 0.17, 0.25, 0.33, 0.9])
def test_kolmogorov_cdf_between_its_knots(x):
    assert ad.grad(stats.kstwo.cdf)(x, 10) == pytest.approx(stats.kstwo.pdf(x, 10), rel=1e-9)


def test_every_distribution_is_swept_or_refused():
    kinds = stats.rv_continuous, stats.rv_discrete
    names = {dist.name for dist in vars(stats).values() if isinstance(dist, kinds)}
    names -= {"trapz"}  # an older name of trapezoid
    assert not names - {name.partition(".")[0] for name in DISTRIBUTIONS} - {*distributions.REFUSED}


def one_by_one(function):
    return lambda *columns: np.array([function(*point) for point in zip(*columns)])


MATH = NUMPY_NAMES | {name: name for name in "expm1 log log1p erf erfc gamma hypot".split()}  # noqa: SIM905


@pytest.mark.parametrize(("name", "same"), [*MATH.items(), ("lgamma", "gammaln")])
def test_math(name, same):
    assert_no_faults(ROWS[same]._replace(function=one_by_one(getattr(math, name)), edges=[]))


KERNELS = "tanh expit logaddexp exp expm1 log log1p arctan arcsinh hypot erf log_softmax"


@pytest.mark.parametrize("name", KERNELS.split())
def test_compiled(name):
    def replayed(function):
        compiled = ad.jit(function)
        return lambda *args: [compiled(*args) for _ in range(3)][-1]

    assert_no_faults(ROWS[name], transform=replayed)


@pytest.mark.parametrize("transform", [lambda f: f, ad.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["tanh", "expit", "log_expit", "softplus", "expm1", "arctan"])
def test_single_precision(name, transform):
    points = [(x,) for x in functions.both(0.25, 2.0, 4.5, 10.0, 30.0)]
    row = ROWS[name]._replace(points=points + [(2.0**36,)] * (name == "arctan"))
    assert_no_faults(row, tolerances={1: 1e-5, 2: 1e-5}, dtype=np.float32, transform=transform)


def test_every_elementwise_rule_has_a_reference():
    rules = gradients.default_registry.rules
    names = {name for name, rule in rules.items() if rule.elementwise or rule.formulas}
    names = {n for n in names if rules[n].function.__module__.startswith("gradients.")}
    names |= {"airy", "ellipj", "fresnel", "pbdv", "shichi", "sici", *UFUNC_FORMULAS}
    names -= {"normal_orthant"} - {*ROWS}  # older releases of SciPy lack it
    swept = {name.partition("[")[0] for name in [*ROWS, *DISTRIBUTIONS]}
    assert set(THROUGH.values()) <= swept
    assert not names - swept - set(THROUGH) - set(PIECEWISE_LINEAR.split())


def test_every_distribution_with_a_formula_of_ours_has_a_reference():
    names = {*formulas._FORMULAS, *edges._FORMULAS, *edges._POWER_LAWS}
    assert names <= {name.partition(".")[0] for name in DISTRIBUTIONS}


def test_a_slope_that_rounds_to_zero_is_found():
    rounded = ad.custom_gradient(lambda x: (np.tanh(x), lambda g: g * (1 - np.tanh(x) ** 2)))
    assert any("tanh(21.0) by (0,)" in f for f in faults(ROWS["tanh"]._replace(function=rounded)))
