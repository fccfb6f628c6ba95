"""`vmap` equals a loop and `np.stack`, whether or not it can vectorise."""

import math
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, optimize, special

import autodiff as ad
from autodiff.transforms.vmap import exploring, mapping

both_ways = pytest.mark.parametrize("prepare", [lambda f: f, ad.jit], ids=["eager", "compiled"])
POINTS = np.random.default_rng(0).normal(size=(6, 3))
TABLE = np.linspace(1, 2, 8) ** 2


@pytest.fixture(autouse=True)
def vectorise_small_batches(monkeypatch):
    monkeypatch.setattr(mapping, "FEWEST", 1)


@pytest.fixture
def never_loop(monkeypatch):
    monkeypatch.setattr(mapping, "_looped", lambda call: pytest.fail("it is not vectorised"))


def looped(f, *batches):
    return np.stack([f(*example) for example in zip(*batches)])


def branches(x):
    out = np.zeros(2)
    out[0] = math.sin(x[0]) if x[0] > 0 else x[0] * x[1]
    if x[1] > 0:
        out[1:] += np.sqrt(x[1])
    return out


def doubling(x):
    size = 0.2 + x @ x / 4
    while size < 3:
        size = 2 * size
    return size * x


def masked(x):
    y = x.copy()
    y[y < 0] = 0.0
    return y**2


def looks_up(x):
    return TABLE[int(abs(x[0]) * 3) % 8] * x[np.argmax(x)]


def solves_if_it_can(x):
    matrix = np.diag(np.maximum(x[:2], 0)) + 0.0
    return np.linalg.solve(matrix, x[1:]) if min(x[0], x[1]) > 0 else x[1:] ** 2


def writes_through_views(x):
    grid = np.outer(x, x)
    grid.T[0] *= x
    np.add.at(grid, ([0, 0, 2], [1, 1, 0]), x)
    return grid[::-1]


PURE = [
    branches,
    doubling,
    masked,
    looks_up,
    solves_if_it_can,
    writes_through_views,
    lambda x: special.logsumexp(x) * special.erf(x),
    lambda x: linalg.expm(np.outer(x, x[::-1]) / 9) @ np.sort(x),
    lambda x: np.fft.irfft(np.fft.rfft(x) ** 2) + np.interp(x[0], np.arange(-4, 4), TABLE),
]
SOLVERS = [
    lambda x: optimize.brentq(lambda z: z**3 + z - x[0], -5, 5) * x,
    lambda x: integrate.quad(lambda t: np.exp(x[0] * t), 0, x[1])[0],
    lambda x: integrate.solve_ivp(lambda t, y: x[0] * y, (0, 0.2), x[1:], rtol=1e-9).y[:, -1],
]


def squared(f):
    return lambda x: np.sum(f(x) ** 2)


@pytest.mark.parametrize("f", PURE)
def test_a_pure_function_is_vectorised(f, never_loop):
    assert_allclose(ad.vmap(f)(POINTS), looped(f, POINTS), atol=1e-13, strict=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::autodiff.EagerWarning")
@pytest.mark.parametrize("f", PURE)
def test_compiled_code_serves_other_examples(f, never_loop):
    compiled = ad.jit(ad.vmap(f))
    for points in (POINTS, POINTS[::-1].copy(), -POINTS):
        assert_allclose(compiled(points), looped(f, points), atol=1e-13)


@pytest.mark.parametrize("f", [*PURE, *[pytest.param(f, marks=pytest.mark.slow) for f in SOLVERS]])
def test_inside_and_outside_grad(f):
    wanted = looped(ad.grad(squared(f)), POINTS)
    assert_allclose(ad.vmap(ad.grad(squared(f)))(POINTS), wanted, atol=1e-9)
    assert_allclose(ad.grad(squared(ad.vmap(f)))(POINTS), wanted, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("f", SOLVERS)
def test_compiled_solvers(f):
    slopes = ad.grad(squared(f))
    inside, outside = ad.jit(ad.vmap(slopes)), ad.jit(ad.grad(squared(ad.vmap(f))))
    for points in (POINTS[:3], POINTS[3:]):
        assert_allclose(inside(points), looped(slopes, points), rtol=1e-5)
        assert_allclose(outside(points), looped(slopes, points), rtol=1e-5)


def test_the_branches_of_examples_may_change_without_a_new_recording():
    compiled = ad.jit(ad.vmap(lambda x: x**2 if x > 0 else -x))
    for x in POINTS.T:
        assert_allclose(compiled(x.copy()), np.where(x > 0, x**2, -x))
    assert len(compiled.replays) == 1


def many_branches(x, scale=1.0):
    total = 0.0
    for entry in x:
        total += entry**2 if entry < 0 else np.sin(scale * entry)
    return total


@pytest.mark.slow
@both_ways
def test_a_hundred_paths(prepare, never_loop, monkeypatch):
    monkeypatch.setattr(mapping, "can_stage", lambda: False)
    points = np.random.default_rng(0).normal(size=(1000, 7))
    assert_allclose(prepare(ad.vmap(many_branches))(points), looped(many_branches, points))


@pytest.mark.slow
def test_thousands_of_paths_are_one_staged_loop(never_loop):
    mapped = ad.vmap(lambda x, scale: (many_branches(x, scale), 2 * x[0]), in_axes=(1, None))
    compiled = ad.jit(ad.value_and_grad(lambda xs: np.sum(mapped(xs, 2.0)[0])))
    for xs in np.random.default_rng(0).normal(size=(3, 12, 100)):
        value, slope = compiled(xs)
        assert_allclose(value, np.sum(np.where(xs < 0, xs**2, np.sin(2 * xs))))
        assert_allclose(slope, np.where(xs < 0, 2 * xs, 2 * np.cos(2 * xs)))
    assert len(compiled.replays) == 1


@both_ways
def test_a_batch_is_run_in_parts_that_fit_in_memory(prepare, monkeypatch, never_loop):
    monkeypatch.setattr(exploring, "_LIVE_ENTRIES", 8)
    assert_allclose(prepare(ad.vmap(branches))(POINTS), looped(branches, POINTS))


TRANSFORMS = {
    "jacobian": ad.jacobian,
    "hessian": lambda f: ad.hessian(squared(f)),
    "hvp": lambda f: lambda x: ad.hvp(squared(f))(x, x),
    "jvp": lambda f: lambda x: ad.jvp(f, (x,), (x,))[1],
    "vjp": lambda f: lambda x: ad.vjp(f, x)[1](f(x))[0],
    "sparse": lambda f: lambda x: ad.jacobian(f, sparse=True)(x).toarray(),
    "recompute_grad": lambda f: ad.grad(squared(ad.recompute_grad(f))),
    "jit": ad.jit,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform_in_both_orders(name):
    transform, points = TRANSFORMS[name], POINTS[:4]
    wanted = looped(transform(branches), points)
    assert_allclose(ad.vmap(transform(branches))(points), wanted, atol=1e-13)
    wanted = transform(lambda xs: looped(branches, xs))(points)
    assert_allclose(transform(ad.vmap(branches))(points), wanted, atol=1e-13)


def test_sparse_results_are_stacked_as_numpy_stacks_them():
    slopes = ad.jacobian(np.cumprod, sparse=True)
    for found, x in zip(ad.vmap(slopes)(POINTS), POINTS, strict=True):
        assert_allclose(found.toarray(), slopes(x).toarray())


@both_ways
def test_nested_maps(prepare, never_loop):
    gap = lambda a, b: a[0] - b[1] if a[0] > b[1] else np.sum(a * b)
    table = prepare(ad.vmap(ad.vmap(gap, (None, 0)), (0, None), out_axes=1))(POINTS, POINTS[:4])
    assert_allclose(table, [[gap(a, b) for a in POINTS] for b in POINTS[:4]])


@both_ways
def test_axes_pytrees_and_keywords(prepare):
    def f(params, x, name, *, shift):
        return {name: params["w"] * x + params["b"] + shift, "shared": 2 * params["w"]}

    in_axes, out_axes = ({"w": None, "b": 0}, -1, None), {"y": 1, "shared": None}
    ramp = np.arange(3.0)
    found = prepare(ad.vmap(f, in_axes, out_axes))({"w": 2.0, "b": ramp}, POINTS, "y", shift=ramp)
    assert_allclose(found["y"], 2 * POINTS + 2 * ramp)
    assert found["shared"] == 4


@both_ways
def test_a_shared_argument_gets_the_sum_of_the_gradients(prepare, never_loop):
    f = lambda w, x: np.tanh(w @ x) if x[0] > 0 else w[0] * x[1]
    found = prepare(ad.grad(lambda w: np.sum(ad.vmap(f, (None, 0))(w, POINTS))))(TABLE[:3])
    assert_allclose(found, sum(ad.grad(f)(TABLE[:3], x) for x in POINTS))


def test_dtypes_and_constant_results():
    f = lambda x, n: (x * 2.0, n // 2, x > 0, 1.5)
    found = ad.vmap(f)(np.float32([1, -2]), np.int8([3, 4]))
    wanted = np.float32([2, -4]), np.int8([1, 2]), np.array([True, False]), np.full(2, 1.5)
    for pair in zip(found, wanted, strict=True):
        assert_array_equal(*pair, strict=True)


def test_an_empty_batch():
    assert ad.vmap(branches)(POINTS[:0]).shape == (0, 2)


@both_ways
def test_writes_reach_the_callers_array(prepare):
    def normalise(x):
        x /= np.sum(x**2)
        return x[0]

    found, wanted = POINTS.copy(), POINTS.copy()
    assert_allclose(prepare(ad.vmap(normalise))(found), looped(normalise, wanted))
    assert_allclose(found, wanted)


def test_a_write_to_a_copy_of_a_strided_example_stays_there():
    def f(x):
        x.ravel()[0] = 9
        return x[0]

    assert_allclose(ad.vmap(f, in_axes=1)(POINTS.copy()), POINTS[0])


def test_a_write_that_the_first_example_does_not_show():
    total = np.zeros(1)

    def running(x):
        total[0] += x
        return total[0]

    assert_allclose(ad.vmap(running)(np.arange(4.0)), [0, 1, 3, 6])


@pytest.mark.filterwarnings("error")
@both_ways
def test_no_warning_that_a_loop_would_not_give(prepare, never_loop):
    def f(x):
        with np.errstate(invalid="ignore"):
            first = np.nan_to_num(np.log(x[0]))
        return first + (np.sqrt(x[1]) if x[1] > 0 else 0.0)

    assert_allclose(prepare(ad.vmap(f))(POINTS), looped(f, POINTS))


def stateful():
    """Functions whose examples act on each other, or on the world."""
    total, seen, box, rng = np.zeros(3), [], SimpleNamespace(last=0.0), np.random.default_rng(0)
    count, numbers = 0, iter(range(99))

    def accumulates(x):
        total[:] += x
        return total.copy()

    def remembers(x):
        before, box.last = box.last, x[0]
        return before

    def counts(x):
        nonlocal count
        count += 1
        return count * x

    def prints(x):
        print(x[0])
        return x

    appends = lambda x: seen.append(x) or len(seen)
    draws, steps = lambda x: x + rng.normal(), lambda x: x * next(numbers)
    return [accumulates, remembers, counts, prints, appends, draws, steps]


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@both_ways
@pytest.mark.parametrize("which", range(len(stateful())))
def test_side_effects_happen_once_for_each_example(which, prepare, capsys):
    mapped, plain = prepare(ad.vmap(stateful()[which])), stateful()[which]
    for _ in range(2):
        found, said = mapped(POINTS), capsys.readouterr().out
        assert_allclose(found, looped(plain, POINTS))
        assert said == capsys.readouterr().out


@both_ways
def test_an_exception_of_one_example_is_raised(prepare):
    roots = prepare(ad.vmap(lambda x: math.sqrt(x)))
    assert_allclose(roots(np.array([1.0, 4.0, 9.0])), [1, 2, 3])
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        roots(np.array([1.0, 4.0, -9.0]))


def is_definite(x):
    try:
        np.linalg.cholesky(np.diag(x))
    except np.linalg.LinAlgError:
        return 0.0
    return 1.0


def catches_a_warning(x):
    with warnings.catch_warnings(action="error"):
        try:
            return np.sqrt(x[0])
        except RuntimeWarning:
            return 0.0


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@both_ways
@pytest.mark.parametrize("f", [is_definite, catches_a_warning, lambda x: len(np.unique(x))])
def test_an_operation_whose_numbers_are_not_used(prepare, f):
    mapped = prepare(ad.vmap(f))
    for points in np.array([[[1.0, 2], [3, 4]], [[1, 2], [-1, -1]]]):
        assert_allclose(mapped(points), looped(f, points))


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@both_ways
@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize(
    "f",
    [lambda x: np.where(x == 0, 0.0, np.expm1(x)), lambda x: np.exp(abs(x) if x >= 0 else -abs(x))],
)
def test_a_special_case_of_a_later_example_loses_no_slope(prepare, inside, f):
    slopes = ad.vmap(ad.grad(f)) if inside else ad.grad(lambda xs: np.sum(ad.vmap(f)(xs)))
    slopes = prepare(slopes)
    assert_allclose(slopes(np.array([1.0, 2.0, 3.0])), np.exp([1, 2, 3]))
    assert_allclose(slopes(np.array([1.0, 2.0, 0.0])), np.exp([1, 2, 0]))


def test_a_special_case_of_a_shared_value_loses_no_slope():
    def slope(f):
        return ad.grad(lambda w: np.sum(ad.vmap(f, (None, 0))(w, np.arange(3.0))))(2.0)

    found = slope(lambda w, x: np.exp(abs(gap) if (gap := w - x) >= 0 else -abs(gap)))
    assert_allclose(found, np.sum(np.exp([2, 1, 0])))
    with pytest.raises(ad.AutodiffError, match="cannot see"):
        slope(lambda w, x: np.where(np.isclose(x, w), 0.0, np.expm1(w - x)))


@both_ways
def test_a_converged_iteration_is_vectorised_under_grad(prepare, never_loop):
    def root(w, x):
        z = 1.0
        while abs(error := z * z - w * x) > 1e-13:
            z -= error / (2 * z)
        return z

    slope = prepare(ad.grad(lambda w: np.sum(ad.vmap(root, (None, 0))(w, TABLE))))(4.0)
    assert_allclose(slope, np.sum(np.sqrt(TABLE)) / 4)


@pytest.mark.parametrize("inside", [True, False])
def test_singular_points_of_later_examples(inside):
    f = lambda x: np.linalg.norm(x) ** 2 + np.sqrt(np.maximum(x[0] - 9, 0))
    points = np.array([[1.0, 2.0], [0.0, 0.0]])
    if inside:
        found = ad.vmap(ad.hessian(f))(points)[1]
    else:
        found = ad.hessian(lambda xs: np.sum(ad.vmap(f)(xs)))(points)[1, :, 1]
    assert_allclose(found, 2 * np.eye(2))


def test_a_custom_gradient_is_kept():
    @ad.custom_gradient
    def straight_through(x):
        return np.round(x), lambda g: g

    assert_allclose(ad.grad(lambda xs: np.sum(ad.vmap(straight_through)(xs)))(POINTS), 1)
    assert_allclose(ad.vmap(ad.grad(straight_through))(POINTS[0]), 1)


def test_a_variable_that_the_examples_share():
    w = ad.Variable(TABLE[:3])
    with ad.GradientTape() as tape:
        total = np.sum(ad.vmap(lambda x: (w @ x) ** 2)(POINTS))
    assert_allclose(tape.gradient(total, w).numpy(), 2 * POINTS.T @ POINTS @ TABLE[:3])


def test_it_can_be_pickled():
    assert_allclose(pickle.loads(pickle.dumps(ad.vmap(masked)))(POINTS), looped(masked, POINTS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ad.vmap(np.add)(np.ones(4), np.ones(3)), "unequal sizes, 4 and 3"),
        (lambda: ad.vmap(np.add, (0,))(POINTS, POINTS), "in_axes has 1 entries"),
        (lambda: ad.vmap(np.sin, None)(POINTS), "No argument is mapped"),
        (lambda: ad.vmap(np.sin, 2)(POINTS), r"axis 2 of an argument of shape \(6, 3\)"),
        (lambda: ad.vmap(np.add)(POINTS, 1.0), r"axis 0 of an argument of shape \(\)"),
        (lambda: ad.vmap(np.sin, ({"a": 0},))(POINTS), "nested in the same way"),
        (lambda: ad.vmap(np.sin, out_axes=None)(POINTS), "differs from one example"),
        (lambda: ad.vmap(lambda x: x[x > 0])(POINTS), "cannot be stacked"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ad.AutodiffError, match=message) as caught:
        call()
    assert isinstance(caught.value, ValueError)
