"""`math`, `cmath` and the builtins keep Python's types and errors, and our conventions."""

import cmath
import math
import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

EDGES = [0.0, -1.0, 1.0, 0.5, 800.0, math.inf, math.nan]
FUNCTIONS = [
    value
    for module in (math, cmath)
    for name, value in vars(module).items()
    if callable(value) and not name.startswith("_")
] + [abs, round, pow, divmod, min, max, float, complex, int, bool]


def outcome(function, args):
    """The types and numbers of the result, or the type of the error."""
    try:
        result = function(*args)
    except (ArithmeticError, TypeError, ValueError) as error:
        return [type(error)], []
    parts = result if isinstance(result, tuple) else (result,)
    return [type(part) for part in parts], list(parts)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_types_values_and_errors_are_pythons(function):
    pairs = [(0.0, 0.0), (-1.0, 0.5), (2.5, 1.0), (1.0, math.inf), (math.nan, 1.0), (1.0, math.nan)]
    for args in [(x,) for x in EDGES] + pairs:
        with ad.GradientTape() as tape:
            kinds, numbers = ad.differentiable(outcome)(function, tape.watch(args))
        expected_kinds, expected = outcome(function, args)
        assert kinds == expected_kinds, args
        assert_allclose([np.asarray(x) for x in numbers], expected, rtol=1e-13, err_msg=str(args))


def test_ties_share_the_gradient():
    assert ad.grad(lambda x: max(x, 0))(0.0) == 0.5
    assert ad.grad(lambda x: max(x, -x))(0.0) == 0
    assert_allclose(ad.grad(min)(np.array([1.0, 1.0, 2.0, 1.0])), [1 / 3, 1 / 3, 0, 1 / 3])


@pytest.mark.parametrize(
    "length",
    [lambda x: math.hypot(*x), lambda x: math.dist(x, (0, 0, 0)), statistics.stdev],
)
def test_a_length_has_gradient_zero_at_its_tip(length):
    assert_array_equal(ad.grad(length)(np.zeros(3)), np.zeros(3))


def test_an_infinite_slope_stays_infinite():
    assert ad.grad(math.sqrt)(0.0) == math.inf
    assert ad.grad(math.asin)(1.0) == math.inf


def test_fsum_is_exact():
    value, gradient = ad.value_and_grad(math.fsum)(np.array([1e100, 1.0, -1e100]))
    assert value == 1.0
    assert_array_equal(gradient, np.ones(3))


def test_a_python_float_yields_to_the_dtype_of_an_array():
    ones = np.ones(2, np.float32)
    assert ad.vjp(lambda x: math.exp(x) * ones, 1.0)[0].dtype == np.float32


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize("points", [(-1.0, 4.0), (4.0, -1.0)])
def test_compiled_code_raises_where_python_does(points):
    def root(x):
        try:
            return math.sqrt(x)
        except ValueError:
            return 3 * x

    slope = ad.jit(ad.grad(root))
    assert {x: slope(x) for x in points} == {-1.0: 3.0, 4.0: 0.25}
