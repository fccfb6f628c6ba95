"""Random compositions at a singular point: where they are smooth, no wrong number may come back.

A composition is a tree of operations on one real number. mpmath takes its one-sided limits at 0.
"""

import os
import random

import numpy as np
import pytest

import autodiff as ad

mp = pytest.importorskip("mpmath")

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = int(os.environ.get("SINGULAR_PROGRAMS", "100"))

# Each takes 0 to 0, so that every operation of a tree is at its singular point.
UNARY = """sqrt({}) cbrt({}) abs({}) abs({}) ({})**2 ({})**2 ({})**3 abs({})**1.5 sin({})
    expm1({}) (cos({})-1) (-{}) (2*{}) (0*{}) maximum({},0) minimum({},0) maximum({}-1,0)""".split()  # noqa: SIM905
BINARY = """({}+{}) ({}-{}) ({}*{}) ({}*{}) maximum({},{}) hypot({},{}) norm({},{})
    (sign({})*{})""".split()  # noqa: SIM905


def _real_sqrt(x):
    return mp.sqrt(x) if x >= 0 else mp.nan


def _extreme(choose):
    return lambda a, b: mp.nan if mp.isnan(a + b) else mp.mpf(choose(a, b))


EXACT = {name: getattr(mp, name) for name in ("sin", "cos", "expm1", "hypot", "sign")} | {
    "sqrt": _real_sqrt,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "norm": mp.hypot,
}
NUMPY = {name: getattr(np, name) for name in EXACT if name != "norm"}
NUMPY["norm"] = lambda a, b: np.linalg.norm(np.stack([a, b]))


def tree(noise, depth):
    if not depth or noise.random() < 0.1:
        return "x"
    form = noise.choice(UNARY if noise.random() < 0.6 else BINARY)
    return form.format(*[tree(noise, depth - 1) for _ in range(form.count("{}"))])


def limits(text):
    """The first and the second derivative at 0, as far as they exist and are continuous."""
    f, found = eval(f"lambda x: {text}", dict(EXACT)), []
    with mp.workdps(500):
        h = mp.mpf(10) ** -45
        for order in (1, 2):
            right, left = (mp.diff(f, side * h, order, h=h * 1e-12) for side in (1, -1))
            if not (abs(right - left) < 1e-7 and abs(right) < 1e6):
                break
            found.append(float(right))
    return found


def derivatives(f):
    def forward(g):
        return lambda x: ad.jvp(g, (x,), (1.0,))[1]

    return [(ad.grad(f), forward(f)), (ad.hessian(f), forward(ad.grad(f)))]


def test_a_smooth_composition_is_right_or_nan_or_refused():
    wrong, right, asked = [], 0, 0
    noise = random.Random(0)
    for text in dict.fromkeys(tree(noise, noise.choice([2, 3, 3, 4])) for _ in range(COUNT)):
        f = eval(f"lambda x: {text}", dict(NUMPY))
        for order, (expected, modes) in enumerate(zip(limits(text), derivatives(f)), 1):
            for mode, derivative in enumerate(modes):
                asked += 1
                try:
                    found = derivative(np.float64(0))
                except ad.AutodiffError:
                    continue
                if abs(found - expected) < 1e-5:
                    right += 1
                elif not np.isnan(found):
                    wrong.append(f"{text}, order {order}, mode {mode}: {found}, not {expected}")
    assert not wrong, f"{len(wrong)} of {asked}\n" + "\n".join(sorted(wrong, key=len)[:40])
    assert right > 0.8 * asked


@pytest.mark.parametrize("transform", [lambda f: f, ad.jit], ids=["eager", "compiled"])
def test_curvature_at_a_symmetric_corner_of_an_interpolant(transform):
    hessian = transform(ad.hessian(lambda x: np.sum(np.interp(x, [-1, 0, 2], [3, 0, 6]) ** 2)))
    for x in ([0.5, 0.2], [0.0, 0.5], [0.0, 0.0], [-0.5, 0.0], [0.0, 0.5]):
        np.testing.assert_allclose(hessian(np.array(x)), 18 * np.eye(2))


def test_a_symmetric_corner_whose_height_is_watched():
    f = lambda p: np.interp(p[0], [-1, 0, 1], p[1] * np.array([1, 0, 1])) ** 2
    np.testing.assert_allclose(ad.hessian(f)(np.array([0.0, 2.0])), [[8, 0], [0, 0]])


@pytest.mark.parametrize("transform", [lambda f: f, ad.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("at_zero", [0, 0.5, 1])
def test_two_steps_that_make_a_line(at_zero, transform):
    f = lambda x: x * np.heaviside(x, at_zero) + x * np.heaviside(-x, at_zero)
    slope = transform(ad.grad(f))
    assert [slope(np.float64(x)) for x in (1, 2, -1, 0)] == pytest.approx([1, 1, 1, 1])


def test_steps_that_make_a_kink_keep_their_slope():
    ramp = lambda x: x * np.heaviside(x, 0)
    x = ad.Variable(np.array([-1.0, 0.0, 1.0]))
    with ad.GradientTape() as tape:
        y = np.sum(ramp(ramp(x)))
    np.testing.assert_array_equal(tape.gradient(y, x), [0, 0, 1])
    slope = ad.grad(lambda x: np.sum(ramp(x) + ramp(2 * x)))(np.array([-1.0, 0.0, 1.0]))
    assert slope[0] == 0 and 0 <= slope[1] <= 3 and slope[2] == pytest.approx(3)


def test_the_log_determinant_of_a_singular_matrix_is_refused():
    slope = ad.grad(lambda a: np.linalg.slogdet(a)[1])
    compiled = ad.jit(slope)
    for _ in range(3):
        np.testing.assert_allclose(compiled(np.eye(2)), np.eye(2))
    for function in (slope, compiled):
        with pytest.raises(ad.AutodiffError, match="singular"):
            function(np.ones((2, 2)))


def test_a_symmetric_corner_that_moves():
    f = lambda shift: np.interp(0.0, np.arange(-1, 2) + shift, [1, 0, 1]) ** 2
    assert ad.hessian(f)(0.0) == pytest.approx(2)


SLOPES = np.array([1.0, 2.0, 7.0])
MEETINGS = {
    "empty range": (lambda x: np.maximum(np.minimum(x, 0), 0), 0),
    "two halves": (lambda x: abs(np.maximum(x, 0)) - abs(np.minimum(x, 0)), 1),
    "absorption": (lambda x: np.minimum(np.maximum(2 * x, -x), 2 * x), 2),
    "median": (lambda x: np.median(x * SLOPES), 2),
    "middle of a sort": (lambda x: np.sort(x * SLOPES[:, None] * [1, -3], axis=0)[1, 1], -6),
    "both extremes": (lambda x: np.max(y := x * SLOPES) + np.min(y), 8),
}


@pytest.mark.parametrize("transform", [lambda f: f, ad.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(("f", "expected"), MEETINGS.values(), ids=MEETINGS)
def test_kinks_that_cancel(f, expected, transform):
    slope = transform(ad.grad(lambda x: f(x) + x))
    assert [slope(np.float64(x)) for x in (1, 2, -1, 0)] == pytest.approx([expected + 1] * 4)


@pytest.mark.parametrize(
    ("f", "expected"),
    [(np.median, 1 / 3), (lambda x: np.sum(np.maximum(np.maximum(x, 0), 0)), 0.25)],
)
def test_kinks_that_do_not_cancel_share_their_ties_even_on_a_bare_tape(f, expected):
    with ad.GradientTape() as tape:
        x = tape.watch(np.zeros(3))
        y = f(x)
    np.testing.assert_allclose(tape.gradient(y, x), expected)


@pytest.mark.parametrize("transform", [lambda f: f, ad.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: ((x**3) ** 3) ** (1 / 9), np.nan),
        (lambda x: np.cbrt(np.cbrt((x**3) ** 3)), np.nan),
        (lambda x: ((x**9) ** (1 / 27)) ** 3, np.nan),
        (lambda x: ((x**4) ** 0.25) ** 2, 0),
        (lambda x: np.sqrt(1 + np.sqrt(np.sqrt(np.sqrt(x * x) ** 4) ** 2) ** 2), 0),
    ],
)
def test_zeros_remove_an_unknown_number_only_if_they_outweigh_its_roots(f, expected, transform):
    slope = transform(ad.grad(f))
    np.testing.assert_array_equal([slope(np.float64(0)) for _ in range(3)], expected)


@pytest.mark.parametrize("transform", [lambda f: f, ad.jit], ids=["eager", "compiled"])
def test_a_branch_that_tests_an_expression_which_it_writes_again(transform):
    f = lambda w: np.exp(abs(3 * w - 6) if 3 * w - 6 >= 0 else -abs(3 * w - 6))
    slope = transform(ad.grad(f))
    assert [slope(w) for w in (3.0, 2.0)] == pytest.approx([3 * np.exp(3), 3])
