"""Every check, on every entry of the table of cases."""

import warnings

import numpy as np
import optree
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import autodiff as ad
from tests.cases import all_cases

CASES = all_cases()
each_case = pytest.mark.parametrize("case", CASES, ids=repr)
pytestmark = pytest.mark.filterwarnings(
    "ignore::numpy.exceptions.ComplexWarning", "ignore:The result does not depend"
)


def for_some_points(check):
    """Run `check(rng)` under Hypothesis, which draws and reports the seed."""
    quick = settings(max_examples=2, deadline=None, derandomize=True, phases=[Phase.generate])
    quick(given(st.integers(0, 2**32))(lambda seed: check(np.random.default_rng(seed))))()


def floats(result):
    leaves = optree.tree_leaves(result)
    return [leaf for leaf in leaves if np.result_type(leaf).kind in "fc"]


def copies(args):
    return [np.copy(arg) if np.ndim(arg) else arg for arg in args]


def noise_like(rng, values):
    def draw(value):
        shape, dtype = np.shape(value), np.result_type(value)
        parts = rng.uniform(-1, 1, (2, *shape))
        return (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)[()]

    return [draw(value) for value in values]


def dot(first, second):
    return sum(np.sum(np.real(np.conj(a) * b)) for a, b in zip(first, second, strict=True))


def loss_of(case, weights):
    """A real number that is sensitive to every entry of the result."""

    def loss(args):
        results = [x for x in flat(case.function(*args)) if np.result_type(x).kind in "fc"]
        return sum(np.sum(np.real(np.conj(w) * x)) for w, x in zip(weights, results, strict=True))

    return loss


def flat(result):
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in flat(part)]
    return [] if result is None else [result]


def slope(function, args, direction, step=1e-4):
    """The five-point difference of `function` along `direction`."""

    def at(t):
        return np.asarray(function([x + t * step * d for x, d in zip(args, direction)]))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def assert_close(actual, expected, rtol):
    for found, wanted in zip(actual, expected, strict=True):
        assert np.shape(found) == np.shape(wanted)
        assert np.result_type(found) == np.result_type(wanted)
        scale = np.max(np.abs(wanted), initial=1.0, where=np.isfinite(wanted))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=rtol * scale)


def check_derivatives(case, dtype, rng):
    args = case.draw(rng, dtype)
    originals = copies(args)
    expected = floats(case.function(*copies(args)))
    value, _ = ad.vjp(lambda *args: flat(case.function(*args)), *copies(args))
    precise = dtype is not np.float32
    assert_close(floats(value), expected, max(case.rtol, 1e-10 if precise else 1e-4))

    loss = loss_of(case, noise_like(rng, expected))
    gradient = ad.grad(loss)(list(args))
    assert_close(args, originals, 0)
    assert [(g.shape, g.dtype) for g in gradient] == [(x.shape, x.dtype) for x in args]
    if not precise:
        wide = ad.grad(loss)([x.astype(float) for x in args])
        assert_close(gradient, [g.astype(dtype) for g in wide], max(case.rtol, 2e-3))
        return
    direction, other = noise_like(rng, args), noise_like(rng, args)
    rtol = max(case.rtol, 1e-7)
    assert_close([dot(gradient, direction)], [slope(loss, args, direction)], rtol)

    if case.order == 1:
        with pytest.raises(ad.AutodiffError):
            ad.hvp(loss)(list(args), direction)
        return
    curvature = slope(lambda x: dot(ad.grad(loss)(x), other), args, direction)
    assert_close([dot(ad.hvp(loss)(list(args), direction), other)], [curvature], rtol)


@each_case
def test_value_and_two_derivatives_in_each_dtype(case):
    def check(rng):
        for dtype in case.dtypes:
            check_derivatives(case, dtype, rng)

    for_some_points(check)


@each_case
def test_compiled_equals_eager(case):
    if not hasattr(ad, "jit"):
        pytest.skip("no compiler yet")
    rng = np.random.default_rng(0)
    args = list(case.draw(rng))
    eager = ad.value_and_grad(loss_of(case, noise_like(rng, floats(case.function(*copies(args))))))
    compiled = ad.jit(eager)
    with warnings.catch_warnings():
        warnings.simplefilter("error" if case.compiles else "ignore", ad.EagerWarning)
        compiled(args)
        nearby = [x * (1 + 1e-6 * d) for x, d in zip(args, noise_like(rng, args))]
        for point in (nearby, list(case.draw(rng))):
            assert_close(flat(compiled(point)), flat(eager(point)), max(case.rtol, 1e-10))


def test_names_are_unique():
    names = [case.name for case in CASES]
    assert sorted(name for name in set(names) if names.count(name) > 1) == []
